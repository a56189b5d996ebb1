package route

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/rewrite/internal/resolve"
)

// addsUp reports whether a derived table's rows are those that each shard would give it, taken together.
func (r *Routing) addsUp(inner *resolve.Block) bool {
	if inner.Node.Distinct || inner.Node.OrderBy != nil { // which the outer block may inherit
		return false
	}
	return inner.IsRowByRow() && slices.ContainsFunc(inner.Sources, r.IsAnchor) ||
		inner.IsGroupedBy(func(ref resolve.ColumnRef) bool {
			return IsSoleKey(ref) && r.IsAnchor(ref.Source)
		})
}

// A following has, for each reach, those that follow it directly.
type following map[int][]int

// selectedColumn returns the column that is all that a subquery selects, row by row, if there is one.
func (r *Routing) selectedColumn(e ast.ExprNode) resolve.ColumnRef {
	s := r.BlockOf(e)
	if s == nil || !s.IsRowByRow() || s.Node.Having != nil {
		return resolve.ColumnRef{}
	}
	return s.SoleOrigin()
}

// equate notes that two columns are equal in every row that matters, if that puts their rows on one shard.
func (r *Routing) equate(left, right resolve.ColumnRef, restricted []*resolve.Source) {
	if AreTogether(left, right) {
		r.followers.equate(left.Source, right.Source, restricted)
	}
}

func (f following) equate(left, right *resolve.Source, restricted []*resolve.Source) {
	if slices.Contains(restricted, left) {
		f[right.Reach] = append(f[right.Reach], left.Reach)
	}
	if slices.Contains(restricted, right) {
		f[left.Reach] = append(f[left.Reach], right.Reach)
	}
}

// of returns the reaches that follow leader, directly or not, and leader itself first.
func (f following) of(leader int) []int {
	found, seen := []int{leader}, map[int]bool{leader: true}
	for i := 0; i < len(found); i++ {
		for _, follower := range f[found[i]] {
			if !seen[follower] {
				found, seen[follower] = append(found, follower), true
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
	if src.Inner != nil {
		return !src.Nullable && r.addsUp(src.Inner)
	}
	return src.Sharded() && !src.Nullable && len(r.Beside(src)) == len(r.Route.Tables)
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
