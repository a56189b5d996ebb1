package rewrite

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// An edit replaces some tokens or, if its span is empty, inserts before a token.
type edit struct {
	span sqltext.Span
	with plan.Template
}

func insertion(at int, with plan.Template) edit { return edit{span(at, at), with} }

// splice returns the template for a span with edits. An edit outside the span, or inside an earlier edit, is dropped.
func splice(whole sqltext.Span, edits ...[]edit) plan.Template {
	all := slices.Concat(edits...)
	slices.SortStableFunc(all, func(a, b edit) int { return a.span.From - b.span.From })
	t := plan.Template{}
	keepUpTo := func(end int) {
		if whole.From < end {
			t = append(t, plan.Piece{Kind: plan.Keep, Span: span(whole.From, end)})
		}
	}
	for _, e := range all {
		if e.span.From < whole.From || e.span.To > whole.To {
			continue
		}
		keepUpTo(e.span.From)
		t, whole.From = append(t, e.with...), e.span.To
	}
	keepUpTo(whole.To)
	return t
}

// labels keeps the names of the columns whose expressions the shards get in other words, by substitutions or by the given edits.
func (a *analysis) labels(made ...edit) []edit {
	changed := map[int]bool{}
	for _, e := range made {
		changed[e.span.From] = true
	}
	for _, sub := range a.plan.Substitutions {
		changed[sub.Span.From] = true
	}
	var edits []edit
	for _, s := range a.blocks {
		for _, field := range s.fields {
			if _, isColumn := bare(field.Expr).(*ast.ColumnNameExpr); len(changed) == 0 || isColumn || field.WildCard != nil || field.AsName.O != "" {
				continue
			}
			whole := a.fieldSpan(field)
			for i := whole.From; i < whole.To; i++ {
				if changed[i] {
					edits = append(edits, insertion(whole.To, plan.Template{{Text: " AS "}, {Kind: plan.Label, Span: whole}}))
					break
				}
			}
		}
	}
	return edits
}

// list joins templates with commas. lead comes before the first, if there is one.
func list(lead string, items []plan.Template) (t plan.Template) {
	for _, item := range items {
		t, lead = append(t, plan.Wrap(lead, item, "")...), ", "
	}
	return t
}

func quoteAll(names []string) string { return sqltext.QuoteNames(names) }

func qualified(alias string, column *schema.Column) string {
	return sqltext.QuoteName(alias) + "." + sqltext.QuoteName(column.Name)
}
