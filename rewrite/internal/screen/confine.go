package screen

import (
	"cmp"
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
)

var errNotConfined = wire.Refuse("assignments, named locks or stored functions in this statement",
	"one server must do them, and see all the rows", "use them in a statement of their own, or restrict it to one shard")

// needs is what a statement does that ties it to one connection.
type needs struct {
	plan.SessionEffects
	calls     draft.Dependencies // of its stored functions
	callsSome bool
}

// Confine keeps an action to one connection if it must be, and refuses those that cannot be.
func Confine(b *draft.Builder, action plan.Action) error {
	if b.Plan.Effects == nil && b.Functions == nil {
		return nil
	}
	n := &needs{*cmp.Or(b.Plan.Effects, &plan.SessionEffects{}), *cmp.Or(b.Functions, &draft.Dependencies{}), b.Functions != nil}
	if n.NamedLocks {
		first := b.Catalog.Databases[0]
		if b.Plan.Database != nil && b.Plan.Database != first || n.callsSome && b.Session.Database != first.Name {
			return errNotConfined
		}
		b.Plan.Database = first
		n.calls.Shards.Add(schema.Home)
	}
	var part any = action
	if mutate, ok := action.(*plan.Mutate); ok {
		part = mutate.Input
	}
	anyShardWillDo := !n.NamedLocks && n.calls.Tables == nil
	var fits bool
	switch a := part.(type) {
	case *plan.Choose:
		fits = n.keepToOneSite(a)
	case *plan.Insert:
		suitsCopies := n.Variables == nil && !n.callsSome && (!n.InsertID || b.SetsInsertID > b.OnDuplicate())
		fits = anyShardWillDo && (!a.Table.Rule.Global || suitsCopies)
	case *plan.Gather:
		readsListings := slices.ContainsFunc(a.Fragments, func(f plan.Fragment) bool { return f.Listing })
		fits = anyShardWillDo && (!n.callsSome || len(b.Databases) == 1 && !readsListings)
	case *plan.Set:
		fits = anyShardWillDo && len(a.Own) == 0
	case *plan.Call:
		fits = !n.NamedLocks && (n.calls.Shards.Len() == 0 || a.Key == nil && n.calls.Shards == schema.Only(a.Shard))
	case *plan.Expand, *plan.Load: // what they become is planned in its turn
		fits, b.Plan.Effects = true, nil
	case *plan.Define:
		fits = b.Plan.Effects == nil && n.calls.Tables == nil
	}
	if !fits {
		return &plan.GatherNeeded{Why: errNotConfined}
	}
	return nil
}

// keepToOneSite has a read or a write gathered where its values lead to several sites. It reports false if it cannot run at all.
func (n *needs) keepToOneSite(c *plan.Choose) bool {
	c.Route.Pinned.Unite(&n.calls.Shards)
	onlyCounts := n.Variables == nil && !n.InsertID && !n.NamedLocks && !n.callsSome
	if merge, ok := c.Several.(*plan.Merge); ok && onlyCounts && merge.Grouping == nil && !merge.Locks {
		merge.Sequence, merge.Paging, merge.NoPaging = nil, nil, "all the rows are counted"
		return true
	}
	c.Several = &plan.Replan{Why: errNotConfined}
	switch one := c.One.(type) {
	case *plan.Direct:
		one.NoTables, one.Shares = one.NoTables && n.calls.Tables == nil, one.Shares || n.calls.Tables != nil
		return !one.Variables
	case *plan.Mutate:
		if write, ok := one.Input.(*plan.Write); ok && n.InsertID { // which is then read back in any case
			write.InsertID = plan.NeverGenerated
		}
	}
	return true
}
