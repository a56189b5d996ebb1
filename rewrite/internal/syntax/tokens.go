// Package syntax finds the parts of a statement, by its tokens or with the parser, and splices its text. It knows no catalog.
package syntax

import (
	"bytes"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser"

	"shardgate/internal/sqltext"
)

// NamesAt returns the list of names in the parentheses at token i.
func (s *SQL) NamesAt(i int) (names []string) {
	for _, item := range s.Split(s.Inside(i)) {
		names = append(names, s.Name(item.From))
	}
	return names
}

// ChangesSchema reports whether the statement is DDL.
func (s *SQL) ChangesSchema() bool {
	return s.Is(0, "CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "OPTIMIZE")
}

// OnlyAdds reports whether a write changes no row that is there already.
func (s *SQL) OnlyAdds() bool {
	return s.Is(0, "INSERT", "LOAD") && !s.Mentions(s.All(), "UPDATE", "REPLACE")
}

// IsQualifier reports whether token i is the first of several names joined by dots.
func (s *SQL) IsQualifier(i int) bool {
	return s.IsName(i) && s.Is(i+1, ".") && !s.Is(i-1, ".")
}

// MayDefineCTE reports whether token i may be the name in the definition of a CTE.
func (s *SQL) MayDefineCTE(i int) bool {
	return s.Is(i-1, "WITH", "RECURSIVE", ",") && s.IsName(i) && (s.HasPhrase(i+1, "AS", "(") || s.Is(i+1, "(") && s.HasPhrase(s.After(i+1), "AS", "("))
}

// IsSequence reports whether token i is the VALUE of NEXT VALUE FOR, or of its like.
func (s *SQL) IsSequence(i int) bool {
	return s.HasPhrase(i, "VALUE", "FOR") && s.Is(i-1, "NEXT", "PREVIOUS")
}

// ReadsTables reports whether a span has a subquery that may name a table.
func (s *SQL) ReadsTables(within sqltext.Span) bool {
	return s.Mentions(within, "FROM", "TABLE") && s.HasSubquery(within)
}

// EndOfInto returns the token after the INTO at i and its user variables, or i if no such thing stands there.
func EndOfInto(s *sqltext.Statement, i int) int {
	for lead := "INTO"; s.Is(i, lead) && s.At(i+1).Kind == sqltext.UserVariable; lead = "," {
		i += 2
	}
	return i
}

// HasStar reports whether a span that has not been parsed has a * that stands for columns.
func (s *SQL) HasStar(within sqltext.Span) bool {
	for i := within.From; i < within.To; i++ {
		if s.Is(i, "*") && (i+1 == within.To || s.Is(i+1, ",", "FROM")) {
			return true
		}
	}
	return false
}

// SQL is a statement, with the means to find its parts.
type SQL struct {
	*sqltext.Statement
	clauses map[sqltext.Span]*clauses // of the blocks that have been asked about
	parsers []*parser.Parser
}

// New starts on a statement. Whoever parses it must call ReleaseParsers.
func New(s *sqltext.Statement) *SQL { return &SQL{Statement: s} }

// Phrase returns the tokens of a span in upper case, one space apart.
func (s *SQL) Phrase(within sqltext.Span) string {
	var words []string
	for _, t := range s.Tokens[within.From:within.To] {
		words = append(words, strings.ToUpper(string(s.Bytes(t))))
	}
	return strings.Join(words, " ")
}

// Mentions reports whether any of the keywords stands in a span, at any depth.
func (s *SQL) Mentions(within sqltext.Span, words ...string) bool {
	for i := within.From; i < within.To; i++ {
		if s.Is(i, words...) {
			return true
		}
	}
	return false
}

// RefersTo reports whether a span has the given name, quoted or not.
func (s *SQL) RefersTo(within sqltext.Span, name string) bool {
	for i := within.From; i < within.To; i++ {
		if s.IsName(i) && bytes.EqualFold(s.Unquote(s.Tokens[i]), []byte(name)) {
			return true
		}
	}
	return false
}

// HasSubquery reports whether a span has a query.
func (s *SQL) HasSubquery(within sqltext.Span) bool { return s.Mentions(within, "SELECT", "TABLE") }

// HasSetVar reports whether the statement has the optimizer hint SET_VAR.
func (s *SQL) HasSetVar() bool {
	return slices.ContainsFunc(s.Hints, func(hint sqltext.Token) bool {
		return strings.Contains(strings.ToUpper(string(s.Bytes(hint))), "SET_VAR")
	})
}

// Span returns the tokens from one up to, but without, another.
func Span(from, to int) sqltext.Span { return sqltext.Span{From: from, To: to} }

// SyntaxError returns a server's error for a statement that goes wrong at a token.
func (s *SQL) SyntaxError(at int) error {
	if at >= len(s.Tokens) {
		return sqltext.SyntaxError(s.Text, len(s.Text))
	}
	return sqltext.SyntaxError(s.Text, int(s.Tokens[at].Start))
}

// AnyString stands for any string in isExactly.
const AnyString = "'...'"

// IsExactly reports whether the statement consists of the given words.
func (s *SQL) IsExactly(words ...string) bool {
	for i, word := range words {
		if !s.Is(i, word) && (word != AnyString || s.At(i).Kind != sqltext.String) {
			return false
		}
	}
	return len(words) == len(s.Tokens)
}
