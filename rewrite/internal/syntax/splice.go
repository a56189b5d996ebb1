package syntax

import (
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// Direction returns an item for ORDER BY.
func Direction(value plan.Template, descending bool) plan.Template {
	if descending {
		return plan.Wrap("", value, " DESC")
	}
	return value
}

// An Edit replaces some tokens or, if its span is empty, inserts before a token.
type Edit struct {
	Span sqltext.Span
	With plan.Template
}

// Replace returns the edit that puts a template in the place of some tokens.
func Replace(tokens sqltext.Span, with plan.Template) Edit { return Edit{tokens, with} }

// Insertion returns the edit that puts a template before a token.
func Insertion(at int, with plan.Template) Edit { return Edit{Span(at, at), with} }

// Splice returns the template for a span with edits. An edit outside the span, or inside an earlier edit, is dropped.
func Splice(whole sqltext.Span, edits ...[]Edit) plan.Template {
	all := slices.Concat(edits...)
	slices.SortStableFunc(all, func(a, b Edit) int { return a.Span.From - b.Span.From })
	t := plan.Template{}
	keepUpTo := func(end int) {
		if whole.From < end {
			t = append(t, plan.Piece{Kind: plan.Keep, Span: Span(whole.From, end)})
		}
	}
	for _, e := range all {
		if e.Span.From < whole.From || e.Span.To > whole.To {
			continue
		}
		keepUpTo(e.Span.From)
		t, whole.From = append(t, e.With...), e.Span.To
	}
	keepUpTo(whole.To)
	return t
}

// List joins templates with commas. lead comes before the first, if there is one.
func List(lead string, items []plan.Template) (t plan.Template) {
	for _, item := range items {
		t, lead = append(t, plan.Wrap(lead, item, "")...), ", "
	}
	return t
}

// Qualified returns a column's name after that of its table.
func Qualified(alias string, column *schema.Column) string {
	return sqltext.QuoteName(alias) + "." + sqltext.QuoteName(column.Name)
}
