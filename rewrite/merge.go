package rewrite

import (
	"fmt"
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// maxSortItems bounds the columns that a merge compares, as relating them takes quadratic time.
const maxSortItems = 1000

// A merger plans how one SELECT runs on several shards.
type merger struct {
	*analysis
	block   *scope
	outputs []output
	groups  []output // the items of GROUP BY
	labels  []edit
	result  plan.Merge
	hidden  []plan.Template // what is added to the select list
	edits   []edit
	bounds  plan.Template // a further condition, for the second phase of a page
}

// merge returns how the shards' results make up that of a SELECT. If they do not, it notes why and returns nil.
func (a *analysis) merge(n *ast.SelectStmt, labels []edit, locks bool) *plan.Merge {
	m := &merger{analysis: a, block: a.blocks[n], labels: labels}
	a.requireAnchor(m.block)
	switch {
	case m.block.windows:
		a.needsOneShard("window functions", "a window may hold rows of several shards")
	case n.GroupBy != nil && n.GroupBy.Rollup:
		a.needsOneShard("ROLLUP", "its totals have rows of several shards")
	case n.GroupBy != nil && len(n.GroupBy.Items) > maxSortItems || n.OrderBy != nil && len(n.OrderBy.Items) > maxSortItems || n.Distinct && len(m.block.fields) > maxSortItems:
		a.needsOneShard(fmt.Sprintf("sorting or grouping by more than %d items", maxSortItems), "each is a further column to fetch")
	}
	var ok bool
	if m.result.Limit, ok = a.limit(a.clause("LIMIT")); !ok || (n.Limit == nil) != m.result.Limit.Count.Empty() {
		a.needsOneShard("FETCH FIRST", "only LIMIT can be merged")
	}
	if a.refusal != nil {
		return nil
	}
	m.listOutputs()
	m.fixColumns(locks)
	var order []output
	if n.GroupBy != nil {
		m.groups = m.byItems("GROUP", n.GroupBy.Items)
	}
	if n.OrderBy != nil {
		order = m.byItems("ORDER", n.OrderBy.Items)
	}
	if a.refusal != nil {
		return nil
	}
	m.result.NoPaging = "the rows are groups"
	switch {
	case !n.Distinct && slices.ContainsFunc(m.groups, m.isAnchorKey): // each group is whole on one shard
		if n.OrderBy == nil && a.Dialect.MariaDB { // where GROUP BY sorts
			order = m.groups
		}
		m.sortBy(order)
	case n.Distinct && n.GroupBy == nil && !m.block.aggregates && m.isDistinctByShard(order):
		m.sortBy(order)
	case n.Distinct || n.GroupBy != nil || m.block.aggregates:
		m.group(n, m.groups, order)
	default:
		m.page(n, order, locks)
	}
	if a.refusal != nil {
		return nil
	}
	m.result.Part, m.result.Hidden = m.part(), len(m.hidden)
	return &m.result
}

func (m *merger) isAnchorKey(o output) bool {
	return o.column != nil && o.source.table.IsSoleKey(o.column) && m.isAnchor(o.source)
}

// isDistinctByShard reports whether no two shards have an equal row, and the hidden columns of an order keep none apart.
func (m *merger) isDistinctByShard(order []output) bool {
	return slices.ContainsFunc(m.outputs, m.isAnchorKey) &&
		!slices.ContainsFunc(order, func(o output) bool {
			return o.column == nil || familyOf(o.column) == texts || m.indexOf(m.outputs, o) < 0
		})
}

// part returns the client's statement with the hidden columns and the edits so far.
func (m *merger) part(more ...edit) plan.Template {
	var columns plan.Template
	for i, value := range m.hidden {
		columns = append(columns, plan.Wrap(", ", value, " AS "+hiddenName(i))...)
	}
	// Groups always get a LIMIT, which keeps sql_select_limit from cutting a shard's share short.
	if limit := m.clause("LIMIT"); !limit.Empty() || m.result.Grouping != nil {
		more = append(more, edit{limit, plan.Template{{Text: " LIMIT "}, {Kind: plan.RowLimit}}})
	}
	return splice(m.All(), m.labels, []edit{insertion(m.selectList().To, columns)}, m.partEdits(m.block, m.bounds), m.edits, more)
}

func (m *merger) selectList() sqltext.Span {
	return span(m.fieldSpan(m.block.fields[0]).From, m.fieldSpan(m.block.fields[len(m.block.fields)-1]).To)
}

// hide adds a column that the client will not see, and returns its place among those.
func (m *merger) hide(value plan.Template) int {
	m.hidden = append(m.hidden, value)
	return len(m.hidden) - 1
}

func hiddenName(i int) string { return fmt.Sprint(schema.OwnPrefix, i) }

// extend returns the edit that adds items to an ORDER BY or GROUP BY clause, making it if need be.
func (m *merger) extend(keyword string, items []plan.Template) edit {
	clause, lead := m.clause(keyword), ", "
	if clause.Empty() {
		lead = " " + keyword + " BY "
	}
	return insertion(clause.To, list(lead, items))
}
