package resolve

import (
	"sort"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/syntax"
)

// FieldSpan returns the tokens of an item in a select list, with its alias.
func (q *Query) FieldSpan(field *ast.SelectField) sqltext.Span {
	start := q.TokenAt(field.Offset)
	return syntax.Span(start, q.FindKeyword(syntax.Span(start, len(q.Tokens)),
		",", ")", "FROM", "WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "FOR", "LOCK", "UNION", "INTERSECT", "EXCEPT", "ON", "INTO", "RETURNING"))
}

// valueSpan is FieldSpan without the alias.
func (q *Query) valueSpan(field *ast.SelectField) sqltext.Span {
	tokens := q.FieldSpan(field)
	if field.AsName.O != "" {
		tokens.To--
		if q.Is(tokens.To-1, "AS") {
			tokens.To--
		}
	}
	return tokens
}

func (q *Query) blockSpan(b *Block) sqltext.Span {
	start := q.TokenAt(b.Fields[0].Offset)
	return syntax.Span(start, min(q.Find(syntax.Span(start, len(q.Tokens)), ")", "UNION", "INTERSECT", "EXCEPT", "RETURNING"), q.OnDuplicate()))
}

// ReferencesIn returns the names of columns in a span.
func (q *Query) ReferencesIn(tokens sqltext.Span) []*Reference {
	from := func(at int) int {
		return sort.Search(len(q.References), func(i int) bool { return q.References[i].At >= at })
	}
	if from(tokens.From) >= from(tokens.To) {
		return nil
	}
	return q.References[from(tokens.From):from(tokens.To)]
}

// Labels keeps the names of the columns whose expressions the shards get in other words, by substitutions or by the given edits.
func (q *Query) Labels(made ...syntax.Edit) []syntax.Edit {
	changed := map[int]bool{}
	for _, e := range made {
		changed[e.Span.From] = true
	}
	for _, sub := range q.Plan.Substitutions {
		changed[sub.Span.From] = true
	}
	var edits []syntax.Edit
	for _, s := range q.Blocks {
		for _, field := range s.Fields {
			if _, isColumn := syntax.Bare(field.Expr).(*ast.ColumnNameExpr); len(changed) == 0 || isColumn || field.WildCard != nil || field.AsName.O != "" {
				continue
			}
			whole := q.FieldSpan(field)
			for i := whole.From; i < whole.To; i++ {
				if changed[i] {
					edits = append(edits, syntax.Insertion(whole.To, plan.Template{{Text: " AS "}, {Kind: plan.Label, Span: whole}}))
					break
				}
			}
		}
	}
	return edits
}

// EndOfCondition returns the token after the condition of WHERE or ON that a span starts in, or the end of the span.
func (q *Query) EndOfCondition(within sqltext.Span) int {
	for {
		end := q.FindKeyword(within, ",", ")", "}", "JOIN", "INNER", "CROSS", "LEFT", "RIGHT", "NATURAL", "STRAIGHT_JOIN", "ON", "USING", "SET",
			"WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "FOR", "LOCK", "UNION", "INTERSECT", "EXCEPT", "INTO", "RETURNING")
		if end == within.To || !q.Is(end, "LEFT", "RIGHT") || !q.Is(end+1, "(") {
			return end
		}
		within.From = end + 1
	}
}
