package gather

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// A server rejects some writes that read a table which they change. It would not notice with a copy, or with a view that is written out.

// checkTriggersSpareSources refuses an INSERT whose triggers may write to a table that it reads.
func checkTriggersSpareSources(q *resolve.Query) error {
	for _, src := range q.Sources {
		if src.Table == nil {
			continue
		}
		for _, t := range append(draft.BasesOf(src.Database, src.Table), src.Table) {
			if slices.Contains(q.WrittenByTriggers, t) {
				return wire.Refuse("an INSERT that reads "+t.Name(), "a trigger may write to that table, which a server does not allow",
					"read the rows first, then insert them")
			}
		}
	}
	return nil
}

// checkViewsSpareTarget refuses, on MySQL, a write with a subquery that reads its target through a view.
func checkViewsSpareTarget(q *resolve.Query, target *schema.Table) error {
	for _, src := range q.Sources {
		if !q.Dialect.MariaDB && src.Block != q.Top && readsUnbuffered(src.Database, src.Table, target) && !isInDerived(q, src) {
			return wire.Refuse("a subquery of the view "+src.Spelled+" in a write to "+target.Name(),
				"the view reads that table, which MySQL does not allow", "put the view into a derived table")
		}
	}
	return nil
}

// readsUnbuffered reports whether a view reads a table, and would be merged into a statement with it.
func readsUnbuffered(d *schema.Database, view, table *schema.Table) bool {
	if view == nil || view.Definition == nil || view.Definition.Query == "" || view.Definition.Buffered {
		return false
	}
	s := resolve.ViewQuery(d, view)
	if s.Find(s.All(), "DISTINCT", "GROUP", "HAVING", "LIMIT", "UNION", "INTERSECT", "EXCEPT") < len(s.Tokens) ||
		s.Calls(syntax.Span(0, s.Find(s.All(), "FROM")), sqltext.Aggregate) || s.Mentions(s.All(), "OVER") {
		return false
	}
	for i := range syntax.TableNames(s.Statement, s.All()) {
		if base := d.Table(s.Name(i)); base == table || base != view && readsUnbuffered(d, base, table) {
			return true
		}
	}
	return false
}

// isInDerived reports whether a source stands within a derived table or a CTE, whose rows a server can buffer.
func isInDerived(q *resolve.Query, src *resolve.Source) (is bool) {
	q.Tree.Accept(syntax.Visitor(func(outer ast.Node) bool {
		switch outer.(type) {
		case *ast.TableSource, *ast.WithClause:
			outer.Accept(syntax.Visitor(func(n ast.Node) bool {
				is = is || n == ast.Node(src.Block.Node)
				return true
			}))
			return false
		}
		return true
	}))
	return is
}
