package rewrite

import (
	"errors"
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// query plans a statement that needs the parser: SELECT, DO, UPDATE or DELETE.
func (p *planner) query() (plan.Action, error) {
	returning := p.clause("RETURNING")
	if !p.Is(0, "DELETE") {
		returning.From = len(p.Tokens)
	}
	tree, o, err := p.parse(span(0, returning.From))
	var action plan.Action
	if err == nil {
		switch a := p.newAnalysis(o); n := tree.(type) {
		case *ast.UpdateStmt:
			action, err = a.update(n)
		case *ast.DeleteStmt:
			action, err = a.delete(n, !returning.Empty())
		default:
			action, err = a.read(tree)
		}
	}
	if errors.Is(err, errNotParsed) {
		return p.byTokens(p.All())
	}
	return action, err
}

func (a *analysis) read(tree ast.StmtNode) (plan.Action, error) {
	a.walk(tree)
	if err := a.finish(a.All()); err != nil {
		return nil, err
	}
	read := &readDraft{NoTables: len(a.tables) == 0}
	if err := a.locks(read); err != nil {
		return nil, err
	}
	stars, err := a.evenOut()
	if err != nil {
		return nil, err
	}
	a.expectWidth(tree)
	labels := append(a.labels(), stars...)
	if labels != nil {
		a.plan.Direct = splice(a.All(), labels)
	}
	if n, ok := tree.(*ast.SelectStmt); !ok || n.Kind != ast.SelectStmtKindSelect || a.Is(0, "(") {
		a.needsOneShard("UNION, INTERSECT, EXCEPT, TABLE, DO or a query in parentheses", "only a plain SELECT can be merged")
	} else if len(a.route.Tables) > 0 || a.route.Pinned.Len() > 1 {
		read.merge = a.merge(n, labels, read.Locks)
	}
	read.route, read.refusal = a.route, a.refusal
	return read, nil
}

// locks notes a locking read. Sessions exclude each other from a global table's
// row only if they lock the same copy, which is the home shard's.
func (a *analysis) locks(read *readDraft) error {
	exclusive := false
	for n := range a.blocks {
		if lock := n.LockInfo; lock != nil && lock.LockType != ast.SelectLockNone {
			read.Locks = true
			shared := slices.Contains([]ast.SelectLockType{
				ast.SelectLockForShare, ast.SelectLockForShareNoWait, ast.SelectLockForShareSkipLocked,
			}, lock.LockType)
			read.Shares = read.Shares || shared
			for _, src := range a.blocks[n].sources {
				named := len(lock.Tables) == 0 || slices.ContainsFunc(lock.Tables, func(t *ast.TableName) bool { return a.isSameName(t.Name.O, src.alias) })
				exclusive = exclusive || !shared && named && src.table != nil && src.table.Rule.Global
			}
		}
	}
	if !exclusive {
		return nil
	}
	if a.route.Pinned.Add(schema.Home); len(a.route.Tables) > 0 || a.route.Pinned.Len() > 1 {
		return wire.Refuse("FOR UPDATE of a global table in a join", "it would lock one copy of the row only",
			"lock that table in a statement of its own, or name the others with FOR UPDATE OF")
	}
	return nil
}
