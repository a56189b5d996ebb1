package read

import (
	"cmp"
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// evenOut names the columns of each * while only some shards have a new one, so that all give the same.
// Where it cannot, it refuses the statement, which is then gathered: the copies have the catalog's columns.
func evenOut(q *resolve.Query) (edits []syntax.Edit, err error) {
	isUneven := func(src *resolve.Source) bool { return src.Definition().IsUneven() }
	if !slices.ContainsFunc(q.Sources, isUneven) {
		return nil, nil
	}
	for n, block := range q.Blocks {
		if !slices.ContainsFunc(block.Sources, isUneven) {
			continue
		}
		if n.Kind != ast.SelectStmtKindSelect || block.Natural {
			return nil, draft.ErrUnevenStar
		}
		written, all := writeOutStars(q, block)
		if !all {
			return nil, draft.ErrUnevenStar
		}
		edits = append(edits, written...)
	}
	return edits, nil
}

// fixColumns does the same at all times where the shards may be read in turn,
// since rows have been sent by the time that one is found to differ.
func (m *merger) fixColumns(locks bool) {
	hasRanges := slices.ContainsFunc(m.Tables, func(t *schema.Table) bool { return t.Rule.Ranges != nil })
	if locks || m.Plan.Splits != nil || m.block.Orders != nil && hasRanges {
		edits, _ := writeOutStars(m.Query, m.block)
		m.labels = slices.Concat(m.labels, edits)
	}
}

// writeOutStars reports false if it has left some *, whose columns it cannot list.
func writeOutStars(q *resolve.Query, block *resolve.Block) (edits []syntax.Edit, all bool) {
	all = true
	for rest := block.Outputs; len(rest) > 0; {
		first := rest[0]
		var columns []plan.Template
		for ; len(rest) > 0 && rest[0].Field == first.Field; rest = rest[1:] {
			if first.Expr == nil && !first.Unknown {
				columns = append(columns, starValue(rest[0]))
			}
		}
		if columns != nil {
			edits = append(edits, syntax.Replace(q.FieldSpan(first.Field), syntax.List(" ", columns)))
		}
		all = all && !first.Unknown
	}
	return edits, all
}

// starValue returns the name of a column that a * stands for.
func starValue(o *resolve.Output) plan.Template {
	src := cmp.Or(o.Column.Source, o.Derived.Source)
	return plan.SQL("%s.%s", sqltext.QuoteName(src.Alias), sqltext.QuoteName(o.Name))
}
