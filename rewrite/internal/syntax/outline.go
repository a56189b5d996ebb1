package syntax

import (
	"sort"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/sqltext"
)

// An Outline is the text that the parser gets: the statement's tokens with
// harmless stand-ins for its data. So the tree depends only on the shape, and the
// parser never meets a comment, a character set or a number that it would misread.
type Outline struct {
	text    []byte
	offsets []int // where each written token starts
	tokens  []int // and which token of the statement it is

	tableNames map[int]bool
	standIns   *standIns
}

// add writes token i, and returns the next one to write.
func (o *Outline) add(s *SQL, i int) (next int) {
	text, next := o.standIns.at(i)
	if next == i {
		text, next = o.spell(s.Statement, i)
	}
	o.text = append(o.text, o.standIns.before[i]...)
	if text == "" {
		return next
	}
	if touches := s.At(i-1).End == s.At(i).Start && s.Is(i, "(") || s.Is(i, ".") || s.Is(i-1, "."); !touches {
		o.text = append(o.text, ' ')
	}
	o.offsets, o.tokens = append(o.offsets, len(o.text)), append(o.tokens, i)
	o.text = append(o.text, text...)
	return next
}

// spell returns the text for a token that the parser accepts where it stands, and the next token to write.
func (o *Outline) spell(s *sqltext.Statement, i int) (text string, next int) {
	t := s.Tokens[i]
	if tagged, isTable := o.tag(s, i); isTable {
		if s.Is(i+1, "(") {
			return tagged, s.After(i + 1)
		}
		if s.Is(i+1, "=") { // MariaDB's other word for AS
			return tagged, i + 2
		}
		return tagged, i + 1
	}
	text = string(s.Bytes(t)[:min(t.End-t.Start, 1024)])
	switch {
	case IsIntroducer(s, i):
		return "'?'", i + 2
	case s.Is(i-1, "COLLATE"):
		text = "utf8mb4_bin"
	case t.Kind == sqltext.Rows:
		text = "()"
	case t.Kind == sqltext.Integer:
		text = "1"
	case t.Kind == sqltext.Number:
		text = "1.5"
	case t.Kind > sqltext.Number:
		text = "'?'"
	case s.IsName(i) && s.Is(i+1, ")") && s.Is(i-1, "USING"):
		text = "utf8mb4"
	case t.Kind == sqltext.QuotedName, isReservedByParserAlone(s, i):
		text = sqltext.QuoteName(s.Name(i))
	case t.Kind == sqltext.UserVariable:
		text = "@v"
	case t.Kind == sqltext.SystemVariable:
		text = "@@v"
	case s.Is(i, ",") && s.At(i-1).Kind >= sqltext.Marker && s.HasPhrase(i-3, "IN", "("):
		if end := endOfLiterals(s, i); s.Is(end, ")") {
			return ")", end + 1
		}
	}
	return text, i + 1
}

// isReservedByParserAlone reports whether token i is a name that the parser would take for a keyword.
// A server that reserves it too reports the syntax error itself.
func isReservedByParserAlone(s *sqltext.Statement, i int) bool {
	switch {
	case s.At(i).Kind != sqltext.Word:
		return false
	case s.Is(i+1, "("):
		return s.Is(i, "LAST_VALUE") && !isWindowCall(s, i)
	case s.Is(i, "OF"):
		return !s.Is(i-1, "UPDATE", "SHARE")
	case s.Is(i, "WINDOW"):
		return !isClauseKeyword(s, i)
	}
	return s.Is(i, "ARRAY", "CUME_DIST", "DATABASE", "DENSE_RANK", "FIRST_VALUE", "GENERATED", "GROUPS", "ILIKE", "LAG", "LAST_VALUE", "LATERAL", "LEAD",
		"NTH_VALUE", "NTILE", "OPTION", "PERCENT_RANK", "RANK", "ROW", "STORED", "TABLESAMPLE", "TIDB_CURRENT_TSO", "UNTIL", "VIRTUAL")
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
		i = s.Skip(i+1, "-")
		if s.At(i).Kind < sqltext.Marker && !s.Is(i, "NULL") {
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
