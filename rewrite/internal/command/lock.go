package command

import (
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// LockTables plans LOCK TABLES and UNLOCK TABLES.
func LockTables(b *draft.Builder) (plan.Action, error) {
	if !b.Is(1, "TABLE", "TABLES") {
		return b.Unsupported(b.Phrase(syntax.Span(0, min(2, len(b.Tokens)))) + " statements"), nil
	}
	b.Plan.Reusable = false
	action, items := &plan.LockTables{}, b.Split(syntax.Span(2, len(b.Tokens)))
	if b.Is(0, "UNLOCK") != (items == nil) || b.Is(len(b.Tokens)-1, ",") {
		return nil, b.SyntaxError(2)
	}
	for _, item := range items {
		name, err := b.TableAt(item.From)
		if err != nil {
			return nil, err
		}
		mode := b.Find(syntax.Span(name.To, item.To), "READ", "WRITE")
		writes := b.Is(mode, "WRITE")
		switch {
		case mode == item.To || b.Skip(mode+1, "LOCAL") != item.To:
			return nil, b.SyntaxError(mode)
		case name.Definition == nil:
			return nil, draft.MissingTable(b.Plan.Database, name.Spelled)
		case writes && b.Session.User.ReadOnly:
			return nil, b.CheckWritable()
		case !name.Temporary:
			for _, t := range append(draft.BasesOf(b.Plan.Database, name.Table), name.Table) {
				action.Locks = withLock(action.Locks, t, writes)
			}
		}
	}
	action.Unlocks = items == nil
	return action, nil
}

func withLock(locks []plan.TableLock, t *schema.Table, writes bool) []plan.TableLock {
	if i := slices.IndexFunc(locks, func(l plan.TableLock) bool { return l.Table == t }); i >= 0 {
		locks[i].Writes = locks[i].Writes || writes
		return locks
	}
	return append(locks, plan.TableLock{Table: t, Writes: writes})
}
