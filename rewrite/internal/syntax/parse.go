package syntax

import (
	"errors"
	"sort"
	"sync"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	parsermysql "github.com/pingcap/tidb/pkg/parser/mysql"
	_ "github.com/pingcap/tidb/pkg/parser/test_driver"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// maxParsedTokens bounds the parser's memory and depth. Lists of literals count as one.
const maxParsedTokens = 100_000

// bytesPerParsedToken is what a token of the outline takes in the tree, on the stack of its visitors and in the plan.
const bytesPerParsedToken = 512

var (
	parsers       = sync.Pool{New: func() any { return parser.New() }}
	ErrNotParsed  = errors.New("the parser rejects the statement")
	errTooComplex = wire.Errorf(mysql.ER_TOO_BIG_SELECT,
		"The statement has more than %d tokens besides its lists of values; send it in smaller parts", maxParsedTokens)
)

// An Outline is the text that the parser gets: the statement's tokens with
// harmless stand-ins for its data. So the tree depends only on the shape, and the
// parser never meets a comment, a character set or a number that it would misread.
type Outline struct {
	text    []byte
	offsets []int // where each written token starts
	tokens  []int // and which token of the statement it is

	tableNames map[int]bool
	cuts       map[int]cut // by the first token that is left out
}

// Parse returns the tree of a span, and the outline that leads from its nodes to their tokens.
func (s *SQL) Parse(within sqltext.Span) (tree ast.StmtNode, o *Outline, err error) {
	o = &Outline{tableNames: TableNames(s.Statement, within), cuts: map[int]cut{}}
	for i, reserved := within.From, 0; i < within.To; {
		if len(o.tokens) == maxParsedTokens {
			return nil, nil, errTooComplex
		}
		if err := s.Memory.Cover(&reserved, len(o.tokens)*bytesPerParsedToken+4*len(o.text)); err != nil {
			return nil, nil, err
		}
		i = o.add(s.Statement, i)
	}
	defer func() {
		if recover() != nil {
			err = ErrNotParsed
		}
	}()
	var mode parsermysql.SQLMode
	if s.Dialect.Mode&sqltext.PipesAsConcat != 0 {
		mode |= parsermysql.ModePipesAsConcat
	}
	if s.Dialect.Mode&sqltext.HighNotPrecedence != 0 {
		mode |= parsermysql.ModeHighNotPrecedence
	}
	if s.Dialect.Mode&sqltext.IgnoreSpace != 0 {
		mode |= parsermysql.ModeIgnoreSpace
	}
	engine := parsers.Get().(*parser.Parser)
	engine.SetSQLMode(mode)
	tree, err = engine.ParseOneStmt(string(o.text), "", "")
	if len(o.tokens) < 1000 { // a parser keeps its last tree, and its stack
		s.parsers = append(s.parsers, engine)
	}
	if err != nil {
		return nil, nil, ErrNotParsed
	}
	return tree, o, nil
}

// ReleaseParsers must wait until the trees are done with: a parser's next run writes to nodes of its last.
func (s *SQL) ReleaseParsers() {
	for _, engine := range s.parsers {
		parsers.Put(engine)
	}
}

// add writes token i, and returns the next one to write.
func (o *Outline) add(s *sqltext.Statement, i int) int {
	if next, isLeftOut := o.leaveOut(s, i); isLeftOut {
		return next
	}
	t := s.Tokens[i]
	if touches := s.At(i-1).End == t.Start && s.Is(i, "(") || s.Is(i, ".") || s.Is(i-1, "."); !touches {
		o.text = append(o.text, ' ')
	}
	o.offsets, o.tokens = append(o.offsets, len(o.text)), append(o.tokens, i)
	text := string(s.Bytes(t)[:min(t.End-t.Start, 1024)])
	switch tagged, isTable := o.tag(s, i); {
	case isTable:
		if text = tagged; s.Is(i+1, "(") {
			i = s.After(i+1) - 1
		}
	case s.HasPhrase(i, "JSON_TABLE", "("):
		text = "(VALUES ROW"
	case IsIntroducer(s, i):
		text, i = "'?'", i+1
	case t.Kind == sqltext.Rows:
		text = "()"
	case t.Kind == sqltext.Integer:
		text = "1"
	case t.Kind == sqltext.Number:
		text = "1.5"
	case t.Kind > sqltext.Number && !s.Is(i-1, "COLLATE"):
		text = "'?'"
	case s.Is(i-1, "COLLATE"):
		text = "utf8mb4_bin"
	case s.IsName(i) && s.Is(i+1, ")") && (s.Is(i-1, "USING", "CHARSET") || s.HasPhrase(i-2, "CHARACTER", "SET")):
		text = "utf8mb4"
	case t.Kind == sqltext.QuotedName:
		text = sqltext.QuoteName(s.Name(i))
	case t.Kind == sqltext.UserVariable:
		text = "@v"
	case t.Kind == sqltext.SystemVariable:
		text = "@@v"
	case s.Is(i, ",") && s.At(i-1).Kind >= sqltext.Marker && s.HasPhrase(i-3, "IN", "("):
		if end := endOfLiterals(s, i); s.Is(end, ")") {
			text, i = ")", end
		}
	}
	o.text = append(o.text, text...)
	return i + 1
}

// A cut replaces the rest of a call's arguments, and its closing parenthesis.
type cut struct {
	with string
	next int
}

// leaveOut skips what the parser rejects and planning does not need, if that starts at token i.
func (o *Outline) leaveOut(s *sqltext.Statement, i int) (next int, isLeftOut bool) {
	if c, isCut := o.cuts[i]; isCut {
		o.text = append(o.text, c.with...)
		return c.next, true
	}
	if s.Is(i, "JSON_TABLE", "JSON_VALUE", "GROUP_CONCAT") && s.Is(i+1, "(") {
		arguments := s.Inside(i + 1)
		from, with := s.Find(arguments, ","), "))"
		if s.Is(i, "JSON_VALUE") {
			from, with = s.Find(Span(from+2, arguments.To), "RETURNING", "NULL", "ERROR", "DEFAULT"), ")"
		} else if s.Is(i, "GROUP_CONCAT") {
			from, with = s.Find(arguments, "LIMIT"), ")"
		}
		if from < arguments.To {
			o.cuts[from] = cut{with, arguments.To + 1}
		}
	}
	if s.HasPhrase(i, "SOUNDS", "LIKE") {
		return i + 1, true
	}
	next = EndOfInto(s, i)
	return next, next > i
}

// IsIntroducer reports whether token i names the character set of the literal after it.
func IsIntroducer(s *sqltext.Statement, i int) bool {
	t, next := s.At(i), s.At(i+1)
	if t.Kind != sqltext.Word || next.Kind < sqltext.String || next.Kind == sqltext.Rows || s.Is(i-1, ".") {
		return false
	}
	return s.Text[t.Start] == '_' || s.Is(i, "N") && t.End == next.Start
}

func endOfLiterals(s *sqltext.Statement, i int) int {
	for s.Is(i, ",") {
		if i = s.Skip(i+1, "-"); s.At(i).Kind < sqltext.Marker && !s.Is(i, "NULL") {
			return -1
		}
		i++
	}
	return i
}

// TokenAt returns the statement's token at an offset into the outline.
func (o *Outline) TokenAt(offset int) int {
	return o.tokens[min(sort.SearchInts(o.offsets, offset), len(o.tokens)-1)]
}

// Start returns the first token of an expression.
func (o *Outline) Start(node ast.Node) int { return o.TokenAt(node.OriginTextPosition()) }

// A Visitor calls itself for each node of a tree, and goes below those for which it returns true.
type Visitor func(ast.Node) bool

// Enter implements ast.Visitor.
func (v Visitor) Enter(n ast.Node) (ast.Node, bool) { return n, !v(n) }

// Leave implements ast.Visitor.
func (v Visitor) Leave(n ast.Node) (ast.Node, bool) { return n, true }
