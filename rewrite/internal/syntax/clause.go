package syntax

import (
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
)

// OnDuplicate returns the token at which ON DUPLICATE KEY UPDATE starts, or the end.
func (s *SQL) OnDuplicate() int {
	i := len(s.Tokens)
	if s.Is(0, "INSERT", "REPLACE") {
		for i = s.Find(s.All(), "ON"); i < len(s.Tokens) && !s.HasPhrase(i+1, "DUPLICATE", "KEY"); {
			i = s.Find(Span(i+1, len(s.Tokens)), "ON")
		}
	}
	return i
}

// Clause returns the tokens of a clause of the outermost block, with its keywords.
// If there is no such clause, the span is empty and lies where it would be.
func (s *SQL) Clause(keyword string) sqltext.Span { return s.ClauseIn(s.All(), keyword) }

// clauseKeywords start the clauses after FROM, in their order.
var clauseKeywords = [...]string{"WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "FOR", "LOCK", "RETURNING", "INTO"}

// clauses has a block's span for each of clauseKeywords.
type clauses [len(clauseKeywords)]sqltext.Span

// ClauseIn is Clause for any block.
func (s *SQL) ClauseIn(block sqltext.Span, keyword string) sqltext.Span {
	if s.clauses[block] == nil {
		if s.clauses == nil {
			s.clauses = map[sqltext.Span]*clauses{}
		}
		s.clauses[block] = s.findClauses(block)
	}
	return s.clauses[block][slices.Index(clauseKeywords[:], keyword)]
}

func (s *SQL) findClauses(block sqltext.Span) *clauses {
	var found clauses
	start := s.findClause(block, clauseKeywords[:])
	for n, keyword := range clauseKeywords {
		end := start
		if start < block.To && s.isKeyword(start, keyword) {
			end = s.findClause(Span(start+1, block.To), clauseKeywords[n+1:])
		}
		found[n], start = Span(start, end), end
	}
	return &found
}

// findClause returns the first token of a span that starts a clause with one of the keywords, or the span's end.
func (s *SQL) findClause(within sqltext.Span, keywords []string) int {
	for {
		i := s.FindKeyword(within, keywords...)
		// An INTO counts only after FROM.
		isEarly := s.Is(i, "INTO") && (EndOfInto(s.Statement, i) == i || s.Is(EndOfInto(s.Statement, i), "FROM"))
		if i == within.To || !isEarly {
			return i
		}
		within.From = i + 1
	}
}

// FindKeyword is Find for the keywords of clauses. It passes over the same words in other roles, and takes OFFSET and FETCH for LIMIT.
func (s *SQL) FindKeyword(within sqltext.Span, keywords ...string) int {
	for i := within.From; i < within.To; i = s.After(i) {
		if s.isKeyword(i, keywords...) {
			return i
		}
	}
	return within.To
}

func (s *SQL) isKeyword(i int, keywords ...string) bool {
	isListed := s.Is(i, keywords...) || s.Is(i, "OFFSET", "FETCH") && slices.Contains(keywords, "LIMIT")
	return isListed && isClauseKeyword(s.Statement, i)
}

// isClauseKeyword reports whether a word that can start a clause does so at token i.
func isClauseKeyword(s *sqltext.Statement, i int) bool {
	switch {
	case s.Is(i, "ORDER", "GROUP"): // an index hint may say FOR ORDER BY, and a percentile WITHIN GROUP
		return s.Is(i+1, "BY") && !s.Is(i-1, "FOR")
	case s.Is(i, "FOR"):
		return s.Is(i+1, "UPDATE", "SHARE")
	case s.Is(i, "WINDOW"):
		return s.HasPhrase(i+2, "AS", "(")
	case s.Is(i, "OFFSET"):
		return s.Is(i+2, "ROW", "ROWS") && s.At(i+1).Kind >= sqltext.Marker && !s.Is(i+3, "EXAMINED")
	}
	return true
}

// Items returns the expressions of a GROUP BY or ORDER BY clause, without their directions.
func (s *SQL) Items(clause sqltext.Span) []sqltext.Span {
	items := s.Split(Span(clause.From+2, clause.To))
	for i := range items {
		if s.Is(items[i].To-1, "ASC", "DESC") {
			items[i].To--
		}
	}
	return items
}

// Limit reads a LIMIT clause, and reports whether it has one of the usual forms.
func (s *SQL) Limit(clause sqltext.Span) (plan.Limit, bool) {
	first, second := Span(clause.From+1, clause.From+2), Span(clause.From+3, clause.From+4)
	switch length := clause.To - clause.From; {
	case length > 0 && s.Is(clause.From, "OFFSET", "FETCH"):
		limit, end := s.standardLimit(clause.From)
		return limit, s.Dialect.MariaDB && end == clause.To && s.Is(end-1, "ONLY") && !limit.Count.Empty()
	case length == 2:
		return plan.Limit{Count: first}, true
	case length == 4 && s.Is(first.To, ","):
		return plan.Limit{Offset: first, Count: second}, true
	case length == 4 && s.Is(first.To, "OFFSET"):
		return plan.Limit{Offset: second, Count: first}, true
	}
	return plan.Limit{}, clause.Empty()
}

// standardLimit reads OFFSET n ROWS and FETCH FIRST n ROWS ONLY or WITH TIES from token i on, and returns the token after them.
func (s *SQL) standardLimit(i int) (limit plan.Limit, end int) {
	if s.Is(i, "OFFSET") {
		limit.Offset, i = Span(i+1, i+2), i+3
	}
	if !s.Is(i, "FETCH") || !s.Is(i+1, "FIRST", "NEXT") {
		return limit, i
	}
	rows := i + 2
	if s.At(rows).Kind >= sqltext.Marker {
		limit.Count, rows = Span(rows, rows+1), rows+1
	}
	switch {
	case !s.Is(rows, "ROW", "ROWS"):
		return limit, i
	case s.Is(rows+1, "ONLY"):
		return limit, rows + 2
	}
	return limit, s.Skip(rows+1, "WITH", "TIES")
}

// Assignments returns what follows the SET of an UPDATE.
func (s *SQL) Assignments() sqltext.Span {
	set := s.Find(s.All(), "SET")
	for s.Is(set-1, "CHARACTER") {
		set = s.Find(Span(set+1, len(s.Tokens)), "SET")
	}
	return Span(set+1, s.Clause("WHERE").From)
}
