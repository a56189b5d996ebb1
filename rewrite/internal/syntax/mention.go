package syntax

import (
	"strconv"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/sqltext"
)

// PositionTag marks names in the outline. The parser does not say where a table's name stands, so each is tagged with the number of
// its first token. So is the alias of a derived table that has a list of columns, in the place of that list, which the parser rejects.
const PositionTag = "\x01"

// TableNames returns the tokens at which those names start in FROM clauses.
func TableNames(s *sqltext.Statement, within sqltext.Span) map[int]bool {
	type level struct{ isTable, isQuery, inFrom bool }
	found, levels, expected := map[int]bool{}, []level{{}}, false
	for i := within.From; i < within.To; i++ {
		top, wasExpected := &levels[len(levels)-1], expected
		expected = false
		switch {
		case s.Is(i, "("):
			levels, expected = append(levels, level{isTable: wasExpected, inFrom: wasExpected}), wasExpected
		case s.Is(i, ")"):
			levels = levels[:max(1, len(levels)-1)]
			if alias := s.Skip(i+1, "AS"); top.isTable && top.isQuery && hasColumnList(s, alias) {
				found[alias] = true
			}
		case s.Is(i-1, "FOR") || s.Is(i, "FOR") && !s.Is(i+1, "UPDATE", "SHARE"): // an index hint, or a lock
		case s.Is(i, "SELECT", "DELETE", "WITH", "VALUES"):
			top.isQuery, top.inFrom = true, false
		case s.Is(i, "TABLE"), s.Is(i, "UPDATE") && !s.Is(i-1, "KEY"), s.Is(i, "FROM") && top.isQuery, s.Is(i, "USING") && top.isQuery && !s.Is(i+1, "("):
			top.inFrom, expected = true, true
		case s.Is(i, ",", "JOIN", "STRAIGHT_JOIN"):
			expected = top.inFrom
		case s.Is(i, "WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "FOR", "SET", "UPDATE") && isClauseKeyword(s, i) && !s.Is(i-1, "CHARACTER"):
			top.inFrom = false
		case s.Is(i, "LOW_PRIORITY", "IGNORE", "{"), s.Is(i-1, "{"), s.HasPhrase(i, "LATERAL", "("): // { OJ ... } is ODBC's outer join
			expected = wasExpected
		case wasExpected && s.IsName(i) && !s.Is(i, "DUAL") && !s.Is(i+1, "("):
			found[i] = true
		}
	}
	return found
}

// IsKeywordAfterTable reports whether token i is a word that can follow a table and precede a parenthesis.
func IsKeywordAfterTable(s *sqltext.Statement, i int) bool {
	return s.Is(i, "ON", "USING", "JOIN", "STRAIGHT_JOIN", "WHERE", "HAVING", "UNION", "INTERSECT", "EXCEPT")
}

// tag returns the outline's text for token i if that ends the name of a table.
func (o *Outline) tag(s *sqltext.Statement, i int) (text string, isTable bool) {
	first := i
	if s.Is(i-1, ".") {
		first -= 2
	}
	if !o.tableNames[first] || !s.IsName(i) || s.Is(i+1, ".") {
		return "", false
	}
	return sqltext.QuoteName(s.Name(i) + PositionTag + strconv.Itoa(first)), true
}

// Untag restores a name, and returns its first token, or 0 if it has no tag.
func Untag(name *ast.CIStr) (at int) {
	if i := strings.LastIndex(name.O, PositionTag); i >= 0 {
		at, _ = strconv.Atoi(name.O[i+1:]) // tag wrote it
		*name = ast.NewCIStr(name.O[:i])
	}
	return at
}

// A Mention is the parts of a table's place in a FROM clause.
type Mention struct{ Name, Partitions, Hints sqltext.Span }

// Whole returns all the tokens of the mention.
func (m Mention) Whole() sqltext.Span { return Span(m.Name.From, m.Hints.To) }

// A TableRef is the name of a table in a FROM clause.
type TableRef struct {
	Spelled      string
	At           int // its first token
	Aliased      bool
	TakesNoAlias bool // it is the one table of a DELETE, which on MariaDB can have none
}

// MentionOf finds what follows a table's name.
func (s *SQL) MentionOf(src TableRef) (m Mention) {
	i := s.EndOfName(src.At)
	m.Name, m.Partitions = Span(src.At, i), Span(i, i)
	if s.Is(i, "PARTITION") {
		m.Partitions.To = s.After(i + 1)
	}
	i = m.Partitions.To
	if src.Aliased {
		i = s.Skip(s.Skip(i, "AS"), "=") + 1
	}
	for m.Hints = Span(i, i); s.Is(m.Hints.To, "USE", "IGNORE", "FORCE"); {
		m.Hints.To = s.After(s.Find(Span(m.Hints.To, len(s.Tokens)), "("))
	}
	return m
}

// EndOfName returns the token after a name with its qualifiers.
func (s *SQL) EndOfName(i int) int {
	for s.Is(i+1, ".") {
		i += 2
	}
	return i + 1
}

// hasColumnList reports whether token i, which follows a derived table, is an alias with a list of columns.
func hasColumnList(s *sqltext.Statement, i int) bool {
	return s.IsName(i) && s.Is(i+1, "(") && (s.Is(i-1, "AS") || !IsKeywordAfterTable(s, i))
}
