package syntax

import (
	"errors"
	"sync"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	parsermysql "github.com/pingcap/tidb/pkg/parser/mysql"
	_ "github.com/pingcap/tidb/pkg/parser/test_driver" // the parser's only implementation of literals

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// maxParsedTokens bounds the parser's memory and depth. Lists of literals count as one.
const maxParsedTokens = 100_000

// bytesPerParsedToken is what a token of the outline takes in the tree, on the stack of its visitors and in the plan.
const bytesPerParsedToken = 512

// ErrNotParsed says that a statement has no tree, or none that can be trusted.
var ErrNotParsed = errors.New("the parser rejects the statement")

var (
	parsers       = sync.Pool{New: func() any { return parser.New() }}
	errTooComplex = wire.Errorf(mysql.ER_TOO_BIG_SELECT,
		"The statement has more than %d tokens besides its lists of values; send it in smaller parts", maxParsedTokens)
)

// Parse returns the tree of a span, and the outline that leads from its nodes to their tokens.
func (s *SQL) Parse(within sqltext.Span) (tree ast.StmtNode, o *Outline, err error) {
	o = &Outline{tableNames: TableNames(s.Statement, within), standIns: newStandIns(s)}
	for i, reserved := within.From, 0; i < within.To; {
		if len(o.tokens) == maxParsedTokens {
			return nil, nil, errTooComplex
		}
		if err := s.Memory.Cover(&reserved, len(o.tokens)*bytesPerParsedToken+4*len(o.text)); err != nil {
			return nil, nil, err
		}
		i = o.add(s, i)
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
	o.standIns.removeNoTable(tree)
	return tree, o, nil
}

// ReleaseParsers must wait until the trees are done with: a parser's next run writes to nodes of its last.
func (s *SQL) ReleaseParsers() {
	for _, engine := range s.parsers {
		parsers.Put(engine)
	}
}

// A Visitor calls itself for each node of a tree, and goes below those for which it returns true.
type Visitor func(ast.Node) bool

// Enter implements ast.Visitor.
func (v Visitor) Enter(n ast.Node) (ast.Node, bool) { return n, !v(n) }

// Leave implements ast.Visitor.
func (v Visitor) Leave(n ast.Node) (ast.Node, bool) { return n, true }
