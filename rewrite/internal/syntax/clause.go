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
		if start < block.To && s.Is(start, keyword) {
			end = s.findClause(Span(start+1, block.To), clauseKeywords[n+1:])
		}
		found[n], start = Span(start, end), end
	}
	return &found
}

// findClause returns the first token of a span that starts a clause with one of the keywords, or the span's end.
func (s *SQL) findClause(within sqltext.Span, keywords []string) int {
	for {
		i := s.Find(within, keywords...)
		// An index hint may say FOR JOIN, FOR ORDER BY or FOR GROUP BY. An INTO counts only after FROM.
		isEarly := s.Is(i, "INTO") && (EndOfInto(s.Statement, i) == i || s.Is(EndOfInto(s.Statement, i), "FROM"))
		isHint := s.Is(i-1, "FOR") || s.Is(i, "FOR") && !s.Is(i+1, "UPDATE", "SHARE")
		if i == within.To || !isEarly && !isHint {
			return i
		}
		within.From = i + 1
	}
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
	case length == 2:
		return plan.Limit{Count: first}, true
	case length == 4 && s.Is(first.To, ","):
		return plan.Limit{Offset: first, Count: second}, true
	case length == 4 && s.Is(first.To, "OFFSET"):
		return plan.Limit{Offset: second, Count: first}, true
	}
	return plan.Limit{}, clause.Empty()
}

// Assignments returns what follows the SET of an UPDATE.
func (s *SQL) Assignments() sqltext.Span {
	set := s.Find(s.All(), "SET")
	for s.Is(set-1, "CHARACTER") {
		set = s.Find(Span(set+1, len(s.Tokens)), "SET")
	}
	return Span(set+1, s.Clause("WHERE").From)
}
