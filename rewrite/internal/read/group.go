package read

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// A grouper plans a query whose groups can have rows on several shards. Each shard
// sends its partial groups sorted by their keys, so the proxy folds them as they stream past.
type grouper struct {
	*merger
	plan.Grouping
	shardOrder []plan.Template // the items of the shards' ORDER BY
	finerBy    []plan.Template // what the shards group by besides
	selected   map[int]plan.Aggregate
}

func (m *merger) group(n *ast.SelectStmt, keys, order []output) {
	g := &grouper{merger: m, selected: map[int]plan.Aggregate{}}
	g.Distinct = n.Distinct && !m.block.Aggregates
	switch {
	case n.Having != nil:
		m.NeedsOneShard("HAVING", "it must see whole groups; grouping by the shard key would give it those")
	case n.Distinct && n.GroupBy != nil, n.GroupBy != nil && keys == nil:
		m.NeedsOneShard("GROUP BY together with DISTINCT, or by a constant", "the proxy groups once, by columns")
	case m.block.AggregatedBelow:
		m.NeedsOneShard("an aggregate of outer columns inside a subquery", "it would cover one shard's rows")
	case slices.ContainsFunc(m.outputs, func(o output) bool { return o.unknown }):
		m.NeedsOneShard("grouping with this *", "the proxy cannot list its columns")
	case n.GroupBy == nil && m.block.Aggregates && !slices.ContainsFunc(m.outputs, func(o output) bool { return o.aggregated }):
		m.NeedsOneShard("an aggregate that only ORDER BY has", "servers differ on whether it makes the rows one group")
	case g.Distinct:
		keys = m.outputs
	}
	if m.Refusal != nil {
		return
	}
	g.Visible, g.Finer = len(m.outputs), slices.ContainsFunc(slices.Concat(m.outputs, order), g.needsFinerGroups)
	inOrder := g.sortGroups(keys, order)
	for _, o := range m.outputs {
		g.HasPlain = g.HasPlain || !o.aggregated
		if o.aggregated {
			g.selected[o.position] = g.aggregate(o, o.position-1-len(m.outputs))
		}
	}
	if !inOrder && keys != nil {
		for _, o := range order {
			g.Resort = append(g.Resort, g.resortKey(o, keys))
		}
	}
	if !inOrder && g.Distinct {
		g.groupBySelected(order)
	}
	if g.HasPlain && keys == nil {
		g.RowCount = m.hide(plan.SQL("COUNT(*)"))
	}
	// The weights of 'a' and 'a ' differ, so with those hidden columns a shard's DISTINCT may keep both.
	mayRepeat := g.Distinct && slices.ContainsFunc(m.result.Order, func(k plan.SortKey) bool { return k.Form != plan.Plain })
	g.LimitsShards = inOrder && !g.Finer && !mayRepeat
	m.edits = append(m.edits, m.extend("GROUP", g.finerBy))
	if g.shardOrder != nil {
		m.edits = append(m.edits, syntax.Replace(m.Clause("ORDER"), syntax.List(" ORDER BY ", g.shardOrder)))
	}
	m.result.Grouping = &g.Grouping
}

// sortGroups has the shards sort by all the keys. If the client's order is made of
// keys alone, or of what they fix, it puts those first and reports true.
func (g *grouper) sortGroups(keys, order []output) (inOrder bool) {
	inOrder = !slices.ContainsFunc(order, func(o output) bool { return g.indexOf(keys, o) < 0 && (!g.Distinct || !g.isFixedBySelected(o)) })
	var sorted []output
	if inOrder {
		sorted = order
	}
	for _, key := range keys {
		if key.volatile || key.aggregated {
			g.NeedsOneShard("grouping by an aggregate, or by a value that changes from call to call", "the shards could not say which group a row is in")
		}
		if g.indexOf(sorted, key) < 0 {
			sorted = append(slices.Clip(sorted), key)
		}
	}
	for _, key := range sorted {
		g.sortShardsBy(key)
	}
	g.Keys = len(sorted)
	return inOrder
}

func (g *grouper) sortShardsBy(o output) plan.SortKey {
	key, item := g.groupKey(o)
	g.result.Order, g.shardOrder = append(g.result.Order, key), append(g.shardOrder, syntax.Direction(item, o.descending))
	return key
}

// groupKey returns the key that tells values apart as GROUP BY does, and the item of ORDER BY that sorts by it.
func (g *grouper) groupKey(o output) (plan.SortKey, plan.Template) {
	if o.column != nil && resolve.FamilyOf(o.column) == resolve.Timestamps && !g.Dialect.MariaDB { // MySQL groups by the wall clock
		o.value, o.column = plan.Wrap("CAST(", o.value, " AS DATETIME(6))"), nil
	}
	if !g.Distinct {
		o = ofGroup(o)
	}
	key := g.sortKey(o)
	if o.column != nil {
		return key, columnOutput(o.source, o.column).value
	}
	return key, plan.SQL("%s", draft.HiddenName(key.Column))
}

// resortKey returns the key by which the proxy sorts whole groups.
func (g *grouper) resortKey(o output, keys []output) plan.SortKey {
	if !o.aggregated {
		if g.indexOf(keys, o) >= 0 {
			o = ofGroup(o)
		}
		return g.sortKey(o)
	}
	a, found := g.selected[g.indexOf(g.outputs, o)+1]
	if !found {
		a = g.aggregate(o, g.hide(o.value))
	}
	key := plan.SortKey{Column: a.Column}
	if a.Function == plan.Min || a.Function == plan.Max {
		_, column := g.ColumnOf(o.expr.(*ast.AggregateFuncExpr).Args[0])
		if column != nil && column.Collation != "" && resolve.FamilyOf(column) != resolve.Texts {
			g.NeedsOneShard("ordering by MIN or MAX of an ENUM or SET", "the server's own order depends on its plan")
		}
		key = a.Key
	}
	key.Descending = o.descending
	return key
}
