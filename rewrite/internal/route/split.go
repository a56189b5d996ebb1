package route

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/rewrite/internal/resolve"
)

// A split table is routed twice: to shards by its key, and to parts by the key of its split. A statement that is
// spread runs once on each part of its anchor, so any other split table must have its rows that matter in the same part.

// restrictParts learns what a term says about the key of a source's split, if that is not its shard key.
func (r *Routing) restrictParts(term ast.ExprNode, key routedKey) {
	if t := key.table; t.Split != nil && !t.IsSoleKey(t.Key) {
		key.table = t.Split
		if f := r.filter(term, key); f != nil {
			reach := &r.Route.Tables[key.source.Reach]
			reach.PartFilters = append(reach.PartFilters, f)
		}
	}
}

// areInOnePart reports whether two columns are the keys of splits that are alike.
func areInOnePart(a, b resolve.ColumnRef) bool {
	return a.Database == b.Database && a.Table.SplitAlike(b.Table) && a.Column == a.Table.Split.Key && b.Column == b.Table.Split.Key
}

// sharePartFilters gives each split the filters of the keys that its own must equal.
func (r *Routing) sharePartFilters() {
	all, before := r.Route.Tables, slices.Clone(r.Route.Tables)
	share := func(key *schema.Column, filters []*plan.Filter, follower int) {
		if own := all[follower].Table.Split.Key; key.KeyKind() != schema.TimeKey || key.Type == own.Type && key.Precision == own.Precision {
			all[follower].PartFilters = append(slices.Clip(all[follower].PartFilters), filters...)
		}
	}
	for leader, reach := range before {
		t, byValue := reach.Table, r.followers.of(leader)
		for _, follower := range byValue {
			if other := all[follower].Table; other.Split != nil && other.IsSoleKey(other.Key) {
				share(t.Key, reach.Filters, follower)
			}
		}
		if t.IsSoleKey(t.Key) {
			reach.PartFilters = reach.Filters
		}
		for _, follower := range r.partFollowers.of(leader)[1:] {
			share(t.Split.Key, reach.PartFilters, follower)
		}
	}
}

// keepsToPart reports whether a mention that follows another from shard to shard needs no other part than that one's.
func (r *Routing) keepsToPart(leader, follower int) bool {
	t, other := r.Route.Tables[leader].Table, r.Route.Tables[follower].Table
	byShardKeys := t.IsSoleKey(t.Key) && other.IsSoleKey(other.Key)
	return other.Split == nil || t.SplitAlike(other) && (byShardKeys || slices.Contains(r.partFollowers.of(leader), follower))
}

// HasSplit reports whether the statement names a split table.
func (r *Routing) HasSplit() bool {
	return slices.ContainsFunc(r.Route.Tables, func(reach plan.Reach) bool { return reach.Table.Split != nil })
}
