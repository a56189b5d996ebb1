package route

import (
	"slices"

	"shardgate/internal/plan"
	"shardgate/rewrite/internal/resolve"
)

// addsUp reports whether a derived table's rows are those that each shard would give it, taken together.
func (r *Routing) addsUp(inner *resolve.Block) bool {
	if inner.Node.OrderBy != nil { // which the outer block may inherit
		return false
	}
	selectsKey := func(o *resolve.Output) bool { return o.Block == inner && r.TellsSite(o.Meaning) }
	if inner.Node.Distinct && !slices.ContainsFunc(inner.Outputs, selectsKey) {
		return false
	}
	return slices.ContainsFunc(inner.Sources, r.IsAnchor) && inner.IsDividedBy(r.TellsSite)
}

// TellsSite reports whether a column is the key of an anchor, so that rows which are equal in it come from one site.
func (r *Routing) TellsSite(m resolve.Meaning) bool {
	if d := m.Derived; d.Source != nil {
		return r.IsAnchor(d.Source) && d.Output.Block == d.Source.Inner && r.TellsSite(d.Output.Meaning)
	}
	return IsSoleKey(m.Column) && r.IsAnchor(m.Column.Source)
}

// A following has, for each reach, those that follow it directly.
type following map[int][]int

// follow notes that the rows of one column matter only where it equals another, if that puts them on one shard or in one part.
func (r *Routing) follow(follower, leader resolve.ColumnRef) {
	if AreTogether(follower, leader) {
		r.followers.add(follower.Reach, leader.Reach)
	}
	if areInOnePart(follower, leader) {
		r.partFollowers.add(follower.Reach, leader.Reach)
	}
}

// add keeps the followers in order, so that a plan does not depend on the order in which they were found.
func (f following) add(follower, leader int) {
	if i, isKnown := slices.BinarySearch(f[leader], follower); !isKnown {
		f[leader] = slices.Insert(f[leader], i, follower)
	}
}

// of returns the reaches that follow leader, directly or not, and leader itself first.
func (f following) of(leader int) []int { return closure(f, leader) }

// closure returns the start, and then all that the edges of a graph lead to from there.
func closure[T comparable](edges map[T][]T, start T) []T {
	found, seen := []T{start}, map[T]bool{start: true}
	for i := 0; i < len(found); i++ {
		for _, next := range edges[found[i]] {
			if !seen[next] {
				found, seen[next] = append(found, next), true
			}
		}
	}
	return found
}

func (r *Routing) closeFollows() {
	for leader, reach := range r.Route.Tables {
		if len(reach.Filters) == 0 && reach.Lookup == nil {
			continue
		}
		for _, follower := range r.followers.of(leader)[1:] {
			sharesPart := r.Route.Tables[follower].Table.Split != nil && r.keepsToPart(leader, follower)
			r.Route.Follows = append(r.Route.Follows, plan.Follow{Follower: follower, Leader: leader, SharesPart: sharesPart})
		}
	}
}

// IsAnchor reports whether each row of the outermost join has a row of this source, and
// needs nothing from another site than that row's. The sites' results then add up to the whole.
func (r *Routing) IsAnchor(src *resolve.Source) bool {
	is, isKnown := r.anchors[src]
	switch {
	case isKnown || src.Nullable:
		return is
	case src.Inner != nil:
		is = r.addsUp(src.Inner)
	default:
		is = src.Sharded() && len(r.Beside(src)) == len(r.Route.Tables)
	}
	r.anchors[src] = is
	return is
}

// Beside returns the reaches whose rows matter only at the site of a sharded source's row, its own among them.
func (r *Routing) Beside(src *resolve.Source) []int {
	return slices.DeleteFunc(r.followers.of(src.Reach), func(follower int) bool { return !r.keepsToPart(src.Reach, follower) })
}

// RequireAnchor keeps the statement to one site unless a source of the block is an anchor.
func (r *Routing) RequireAnchor(s *resolve.Block) {
	if r.Route.Pinned.Len() > 0 {
		r.NeedsOneShard("a join or subquery with a table that lives on one shard", "the other shards cannot see its rows")
	} else if !slices.ContainsFunc(s.Sources, r.IsAnchor) {
		r.NeedsOneShard("this join or subquery", "it is not on the keys of co-located tables, so the rows that it combines may be on different shards")
	}
}

// IsDeterminedBy reports whether the join gives each combination of the known sources' rows at most one row of another.
func (r *Routing) IsDeterminedBy(s *resolve.Source, known []*resolve.Source) bool {
	if s.Definition() == nil || s.Definition().Primary == nil {
		return false
	}
	for _, name := range s.Definition().Primary {
		if !slices.ContainsFunc(r.matches[s], func(m match) bool { return m.column == name && slices.Contains(known, m.other) }) {
			return false
		}
	}
	return true
}
