// Package read plans a query that the shards answer: one by itself, or several whose rows are merged.
package read

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/rewrite/internal/route"
	"shardgate/rewrite/internal/syntax"
)

// Plan plans a query that changes no rows.
func Plan(r *route.Routing) (plan.Action, error) {
	read := &plan.Direct{NoTables: len(r.Tables) == 0}
	if err := noteLocks(r, &read.Access); err != nil {
		return nil, err
	}
	stars, err := evenOut(r.Query)
	if err != nil {
		return nil, err
	}
	expectWidth(r.Query, r.Tree)
	labels := append(r.Labels(), stars...)
	if labels != nil {
		r.Plan.Direct = syntax.Splice(r.All(), labels)
	}
	var merge *plan.Merge
	if n, ok := r.Tree.(*ast.SelectStmt); !ok || n.Kind != ast.SelectStmtKindSelect || r.Is(0, "(") {
		r.NeedsOneShard("UNION, INTERSECT, EXCEPT, TABLE, DO or a query in parentheses", "only a plain SELECT can be merged")
	} else if len(r.Route.Tables) > 0 || r.Route.Pinned.Len() > 1 {
		merge = planMerge(r, n, labels, read.Locks)
	}
	if merge == nil {
		return &plan.Choose{Route: r.Route, One: read, Several: &plan.Replan{Why: r.Refusal}}, nil
	}
	merge.Access = read.Access
	tree := &plan.Choose{Route: r.Route, One: read, Several: merge}
	if read.Locks {
		return r.LocateByID(r.Blocks[r.Tree.(*ast.SelectStmt)], tree), nil
	}
	return tree, nil
}

// noteLocks notes a locking read. Sessions exclude each other from a global table's
// row only if they lock the same copy, which is the home shard's.
func noteLocks(r *route.Routing, read *plan.Access) error {
	exclusive := false
	for n, block := range r.Blocks {
		lock := n.LockInfo
		locks := lock != nil && lock.LockType != ast.SelectLockNone
		if locks && len(lock.Tables) > 0 && len(lock.Tables) < len(block.Sources) || !locks && len(block.Sources) > 0 {
			r.Plan.Search.Unlocked = true
		}
		if locks {
			read.Locks = true
			shared := slices.Contains([]ast.SelectLockType{
				ast.SelectLockForShare, ast.SelectLockForShareNoWait, ast.SelectLockForShareSkipLocked,
			}, lock.LockType)
			read.Shares = read.Shares || shared
			for _, src := range r.Blocks[n].Sources {
				named := len(lock.Tables) == 0 || slices.ContainsFunc(lock.Tables, func(t *ast.TableName) bool { return r.IsSameName(t.Name.O, src.Alias) })
				exclusive = exclusive || !shared && named && src.Table != nil && src.Table.Rule.Global
			}
		}
	}
	if !exclusive {
		return nil
	}
	r.Route.Pinned.Add(schema.Home)
	if len(r.Route.Tables) > 0 || r.Route.Pinned.Len() > 1 {
		return plan.NeedsGather("FOR UPDATE of a global table in a join", "it would lock one copy of the row only",
			"lock that table in a statement of its own, or name the others with FOR UPDATE OF")
	}
	return nil
}
