package rewrite

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// evenOut names the columns of each * while only some shards have a new one, so that all give the same.
// Where it cannot, it refuses the statement, which is then gathered: the copies have the catalog's columns.
func (a *analysis) evenOut() (edits []edit, err error) {
	isUneven := func(src *source) bool { return src.definition().IsUneven() }
	if !slices.ContainsFunc(a.sources, isUneven) {
		return nil, nil
	}
	for n, block := range a.blocks {
		if !slices.ContainsFunc(block.sources, isUneven) {
			continue
		}
		if n.Kind != ast.SelectStmtKindSelect || block.natural {
			return nil, errUnevenStar
		}
		written, all := a.writeOutStars(block)
		if !all {
			return nil, errUnevenStar
		}
		edits = append(edits, written...)
	}
	return edits, nil
}

var errUnevenStar = wire.Refuse("this * or NATURAL JOIN during a schema change", "the shards have different columns", "name the columns")

// hasStar reports whether a span that has not been parsed has a * that stands for columns.
func (p *planner) hasStar(within sqltext.Span) bool {
	for i := within.From; i < within.To; i++ {
		if p.Is(i, "*") && (i+1 == within.To || p.Is(i+1, ",", "FROM")) {
			return true
		}
	}
	return false
}

// fixColumns does the same at all times where the shards may be read in turn,
// since rows have been sent by the time that one is found to differ.
func (m *merger) fixColumns(locks bool) {
	if locks || m.plan.Splits != nil || !m.clause("ORDER").Empty() && slices.ContainsFunc(m.tables, func(t *schema.Table) bool { return t.Rule.Ranges != nil }) {
		edits, _ := m.writeOutStars(m.block)
		m.labels = slices.Concat(m.labels, edits)
	}
}

// writeOutStars reports false if it has left some *, whose columns it cannot list.
func (a *analysis) writeOutStars(block *scope) (edits []edit, all bool) {
	all = true
	for _, field := range block.fields {
		if field.WildCard == nil {
			continue
		}
		star := merger{analysis: a, block: block}
		star.expand(field.WildCard)
		var columns []plan.Template
		for _, o := range star.outputs {
			columns = append(columns, o.value)
		}
		if len(columns) == 0 || star.outputs[0].unknown {
			all = false
		} else {
			edits = append(edits, edit{a.fieldSpan(field), list(" ", columns)})
		}
	}
	return edits, all
}
