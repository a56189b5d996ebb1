package read

import (
	"fmt"
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/route"
	"shardgate/rewrite/internal/syntax"
)

// maxSortItems bounds the columns that a merge compares, as relating them takes quadratic time.
const maxSortItems = 1000

// cancelling has the aggregates that further rows can leave as they are, without being irrelevant to them.
var cancelling = []string{"SUM", "AVG", "BIT_XOR", "STD", "STDDEV", "STDDEV_POP", "STDDEV_SAMP", "VARIANCE", "VAR_POP", "VAR_SAMP"}

// A merger plans how one SELECT runs on several shards.
type merger struct {
	*route.Routing
	block   *resolve.Block
	outputs []output
	groups  []output // the items of GROUP BY
	labels  []syntax.Edit
	result  plan.Merge
	hidden  []plan.Template // what is added to the select list
	edits   []syntax.Edit
	bounds  plan.Template // a further condition, for the second phase of a page
}

// planMerge returns how the shards' results make up that of a SELECT. If they do not, it notes why and returns nil.
func planMerge(r *route.Routing, n *ast.SelectStmt, labels []syntax.Edit, locks bool) *plan.Merge {
	m := &merger{Routing: r, block: r.Blocks[n], labels: labels}
	r.RequireAnchor(m.block)
	switch {
	case n.GroupBy != nil && n.GroupBy.Rollup:
		r.NeedsOneShard("ROLLUP", "its totals have rows of several shards")
	case max(len(m.block.Groups), len(m.block.Orders)) > maxSortItems || n.Distinct && len(m.block.Fields) > maxSortItems:
		r.NeedsOneShard(fmt.Sprintf("sorting or grouping by more than %d items", maxSortItems), "each is a further column to fetch")
	}
	var ok bool
	m.result.Limit, ok = r.Limit(r.Clause("LIMIT"))
	if !ok || (n.Limit == nil) != m.result.Limit.Count.Empty() {
		r.NeedsOneShard("WITH TIES, or OFFSET or FETCH without a count", "only a number of rows can be merged")
	}
	if r.Refusal != nil {
		return nil
	}
	m.listOutputs()
	m.fixColumns(locks)
	if n.Distinct && slices.ContainsFunc(m.outputs, output.isBit) {
		r.NeedsOneShard("DISTINCT of a BIT column", "beside a further column, a server sends it as a number")
	}
	m.groups = m.byItems(m.block.Groups)
	order := m.byItems(m.block.Orders)
	if n.Distinct {
		m.checkDistinctOrder(order)
	}
	if m.block.Windows {
		m.checkWindows(n, order)
	}
	if r.Refusal != nil {
		return nil
	}
	m.result.NoPaging = "the rows are groups"
	switch {
	case !n.Distinct && slices.ContainsFunc(m.groups, m.tellsSite): // each group is whole on one shard
		if n.OrderBy == nil && r.Dialect.MariaDB && !m.block.Windows { // where GROUP BY sorts
			order = m.groups
		}
		m.sortBy(order)
	case n.Distinct && n.GroupBy == nil && !m.block.Aggregates && m.isDistinctByShard(order):
		m.sortBy(order)
	case n.Distinct || n.GroupBy != nil || m.block.Aggregates:
		m.group(n, m.groups, order)
	default:
		m.page(n, order, locks)
	}
	if r.Refusal != nil {
		return nil
	}
	if locks && !n.Distinct && m.block.Aggregates && m.Mentions(m.All(), cancelling...) { // so that a second run shows whether it has found further rows
		m.hide(plan.SQL("COUNT(*)"))
	}
	m.result.OneRow = locks && r.LocksOneRow(m.block)
	m.result.SkipsLocked = n.LockInfo != nil &&
		(n.LockInfo.LockType == ast.SelectLockForUpdateSkipLocked || n.LockInfo.LockType == ast.SelectLockForShareSkipLocked)
	m.result.Part, m.result.Hidden = m.part(), len(m.hidden)
	return &m.result
}

func (m *merger) tellsSite(o output) bool {
	return m.TellsSite(resolve.Meaning{Column: resolve.ColumnRef{Source: o.source, Column: o.column}, Derived: o.derived})
}

// part returns the client's statement with the hidden columns and the edits so far.
func (m *merger) part(more ...syntax.Edit) plan.Template {
	var columns plan.Template
	for i, value := range m.hidden {
		columns = append(columns, plan.Wrap(", ", value, " AS "+draft.HiddenName(i))...)
	}
	// Groups always get a LIMIT, which keeps sql_select_limit from cutting a shard's share short.
	if limit := m.Clause("LIMIT"); !limit.Empty() || m.result.Grouping != nil {
		more = append(more, syntax.Replace(limit, plan.Template{{Text: " LIMIT "}, {Kind: plan.RowLimit}}))
	}
	return syntax.Splice(m.All(), m.labels, []syntax.Edit{syntax.Insertion(m.selectList().To, columns)}, m.PartEdits(m.block, m.bounds), m.edits, more)
}

func (m *merger) selectList() sqltext.Span {
	return syntax.Span(m.FieldSpan(m.block.Fields[0]).From, m.FieldSpan(m.block.Fields[len(m.block.Fields)-1]).To)
}

// hide adds a column that the client will not see, and returns its place among those.
func (m *merger) hide(value plan.Template) int {
	m.hidden = append(m.hidden, value)
	return len(m.hidden) - 1
}

// extend returns the edit that adds items to an ORDER BY or GROUP BY clause, making it if need be.
func (m *merger) extend(keyword string, items []plan.Template) syntax.Edit {
	clause, lead := m.Clause(keyword), ", "
	if clause.Empty() {
		lead = " " + keyword + " BY "
	}
	return syntax.Insertion(clause.To, syntax.List(lead, items))
}
