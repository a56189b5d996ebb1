package read

import (
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
)

// A server orders SELECT DISTINCT by what it does not select as it finds that in any one of the rows that have become one.
// So does a merge, unless the selected columns leave no choice.

// checkDistinctOrder leaves an order that the server may reject to a gather, since the hidden columns would make it valid.
func (m *merger) checkDistinctOrder(order []output) {
	isUnselected := func(o output) bool { return m.indexOf(m.outputs, o) < 0 && !m.usesOnlySelected(o.tokens) }
	if !m.Dialect.MariaDB && m.hasOnlyFullGroupBy() && slices.ContainsFunc(order, isUnselected) {
		m.NeedsOneShard("DISTINCT ordered by something that it does not select", "ONLY_FULL_GROUP_BY may forbid that")
	}
}

func (m *merger) hasOnlyFullGroupBy() bool { return m.Dialect.Mode&sqltext.OnlyFullGroupBy != 0 }

// usesOnlySelected reports whether all the columns in an expression are in the select list by themselves.
func (m *merger) usesOnlySelected(tokens sqltext.Span) bool {
	return !m.HasSubquery(tokens) && !slices.ContainsFunc(m.ReferencesIn(tokens), func(r *resolve.Reference) bool {
		if r.Alias != nil {
			return !m.usesOnlySelected(r.Alias.Tokens)
		}
		return !slices.ContainsFunc(m.block.Outputs, func(o *resolve.Output) bool { return o.IsSameColumn(r.Meaning) })
	})
}

// isFixedBySelected reports whether an expression is only about tables whose primary keys are selected.
func (m *merger) isFixedBySelected(o output) bool {
	isOpen := func(r *resolve.Reference) bool { return !m.selectsRowOf(r.Column.Source) }
	return !o.volatile && !o.windowed && !m.HasSubquery(o.tokens) && !o.tokens.Empty() && !slices.ContainsFunc(m.ReferencesIn(o.tokens), isOpen)
}

// selectsRowOf reports whether the select list has a primary key that tells a source's rows apart over all sites.
func (m *merger) selectsRowOf(src *resolve.Source) bool {
	if src == nil || src.Definition().Primary == nil {
		return false
	}
	d := src.Definition()
	isMissing := func(name string) bool {
		column := d.Column(name)
		return column.KeyKind() == "" || m.indexOf(m.outputs, columnOutput(src, column)) < 0
	}
	isOutside := func(key *schema.Column) bool { return !slices.Contains(d.Primary, key.Name) }
	return !slices.ContainsFunc(d.Primary, isMissing) && !slices.ContainsFunc(src.Table.KeyColumns(), isOutside)
}

// isDistinctByShard reports whether no two shards have an equal row, and the hidden columns of an order keep none apart.
func (m *merger) isDistinctByShard(order []output) bool {
	keepsRowsApart := func(o output) bool {
		if o.windowed {
			return o.position == 0
		}
		isOwnKey := o.column != nil && resolve.FamilyOf(o.column) != resolve.Texts && m.indexOf(m.outputs, o) >= 0
		return !isOwnKey && !m.isFixedBySelected(o)
	}
	return slices.ContainsFunc(m.outputs, m.tellsSite) && !slices.ContainsFunc(order, keepsRowsApart)
}

// groupBySelected has each shard send a distinct row once, where the hidden columns of an order would keep its repeats apart.
// It leaves out long values, of which GROUP BY may compare only the start.
func (g *grouper) groupBySelected(order []output) {
	varies := func(o output) bool {
		return g.indexOf(g.outputs, o) < 0 && (o.volatile || !g.usesOnlySelected(o.tokens))
	}
	mayBeLong := func(o output) bool {
		return g.HasSubquery(o.tokens) || slices.ContainsFunc(o.columns, func(c *schema.Column) bool { return !resolve.CanBeCursor(c) })
	}
	if g.hasOnlyFullGroupBy() || !slices.ContainsFunc(order, varies) || slices.ContainsFunc(g.outputs, mayBeLong) {
		return
	}
	for _, o := range g.outputs {
		g.finerBy = append(g.finerBy, plan.SQL("%d", o.position))
	}
}
