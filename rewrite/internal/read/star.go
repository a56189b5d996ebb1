package read

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/route"
	"shardgate/rewrite/internal/syntax"
)

// evenOut names the columns of each * while only some shards have a new one, so that all give the same.
// Where it cannot, it refuses the statement, which is then gathered: the copies have the catalog's columns.
func evenOut(r *route.Routing) (edits []syntax.Edit, err error) {
	isUneven := func(src *resolve.Source) bool { return src.Definition().IsUneven() }
	if !slices.ContainsFunc(r.Sources, isUneven) {
		return nil, nil
	}
	for n, block := range r.Blocks {
		if !slices.ContainsFunc(block.Sources, isUneven) {
			continue
		}
		if n.Kind != ast.SelectStmtKindSelect || block.Natural {
			return nil, draft.ErrUnevenStar
		}
		written, all := writeOutStars(r, block)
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
	if locks || m.Plan.Splits != nil || !m.Clause("ORDER").Empty() && slices.ContainsFunc(m.Tables, func(t *schema.Table) bool { return t.Rule.Ranges != nil }) {
		edits, _ := writeOutStars(m.Routing, m.block)
		m.labels = slices.Concat(m.labels, edits)
	}
}

// writeOutStars reports false if it has left some *, whose columns it cannot list.
func writeOutStars(r *route.Routing, block *resolve.Scope) (edits []syntax.Edit, all bool) {
	all = true
	for _, field := range block.Fields {
		if field.WildCard == nil {
			continue
		}
		star := merger{Routing: r, block: block}
		star.expand(field.WildCard)
		var columns []plan.Template
		for _, o := range star.outputs {
			columns = append(columns, o.value)
		}
		if len(columns) == 0 || star.outputs[0].unknown {
			all = false
		} else {
			edits = append(edits, syntax.Replace(r.FieldSpan(field), syntax.List(" ", columns)))
		}
	}
	return edits, all
}
