package read

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// checkWindows keeps a statement to one site unless each partition of its windows, and each group in that, is whole at one.
func (m *merger) checkWindows(n *ast.SelectStmt, order []output) {
	switch {
	case !m.block.IsPartitionedBy(m.TellsSite):
		m.NeedsOneShard("window functions", "a window may hold rows of several shards, unless it is partitioned by the shard key")
	case (n.GroupBy != nil || m.block.Aggregates) && (n.Distinct || !slices.ContainsFunc(m.groups, m.tellsSite)):
		m.NeedsOneShard("window functions over groups", "a window must see whole groups")
	case n.Distinct && !m.isDistinctByShard(order):
		m.NeedsOneShard("window functions with this DISTINCT", "the proxy would have to compute them twice")
	}
}

// windowKey is sortKey for a value that has a window function. Computed again, that might break
// its ties otherwise, so the key is the very column by which the shards sort.
func (m *merger) windowKey(o output) plan.SortKey {
	key := plan.SortKey{Column: o.position - 1 - len(m.outputs), Form: plan.Unweighed, Descending: o.descending}
	if o.position == 0 {
		key.Column = m.hide(o.value)
		m.edits = append(m.edits, syntax.Replace(o.item, plan.SQL(" %s", draft.HiddenName(key.Column))))
	} else if slices.ContainsFunc(m.outputs[o.position:], func(later output) bool { return later.unknown }) {
		m.NeedsOneShard("ordering by a window function before this *", "the proxy cannot count its columns")
	}
	return key
}
