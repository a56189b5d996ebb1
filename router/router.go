// Package router says on which shard a key lives. It does no I/O.
//
// Placement is stored data: docs/placement.md specifies it to the byte, and it
// never changes. Shards are identified by their index in the list given to [New].
package router

import (
	"fmt"

	"shardgate/conf"
)

// Router places the rows of one sharded table. It is safe for concurrent use.
type Router struct{ algorithm algorithm }

type algorithm interface {
	shard(key Key) (int, bool)
	// predicate is SQL that holds for the rows of a shard, given SQL for the key.
	predicate(key keySQL, shard int) string
}

// New returns the router for a table that has an algorithm. Of shards, only names and weights count.
func New(table conf.Table, shards []conf.Shard) (*Router, error) {
	if len(shards) == 0 {
		return nil, fmt.Errorf("router: table %s has no shards", table.Name)
	}
	switch table.Algorithm {
	case "mod":
		return &Router{mod(len(shards))}, nil
	case "range":
		r, err := newRanges(table.Ranges, shards)
		if err != nil {
			return nil, fmt.Errorf("router: table %s: %w", table.Name, err)
		}
		return &Router{r}, nil
	case "hash":
		if r := newRing(table.VirtualNodes, shards); len(r) > 0 {
			return &Router{r}, nil
		}
	}
	return nil, fmt.Errorf("router: table %s is not sharded by mod, range or a ring with points", table.Name)
}

// Shard returns the shard that holds key. There is none for a key past the last
// range, or of a kind that the algorithm does not take.
func (r *Router) Shard(key Key) (shard int, ok bool) { return r.algorithm.shard(key) }

// Share returns the part of all keys that a shard holds, from 0 to 1. Ranges have none to speak of.
func (r *Router) Share(shard int) (share float64, ok bool) {
	switch a := r.algorithm.(type) {
	case mod:
		return 1 / float64(a), true
	case ring:
		return a.share(shard), true
	}
	return 0, false
}

// Between calls visit for each shard, perhaps more than once, that can hold a key
// from low to high inclusive. It reports false, and visits none, if any shard can.
func (r *Router) Between(low, high Key, visit func(shard int)) bool {
	if ranges, ok := r.algorithm.(ranges); ok {
		ranges.between(low, high, visit)
		return true
	}
	const fewKeys = 64
	isWide := low.value <= high.value && high.value-low.value >= fewKeys
	if low.kind != integer || low.negative || high.negative || isWide {
		return false
	}
	for n := low.value; n >= low.value && n <= high.value; n++ { // the first test ends an overflow
		shard, _ := r.Shard(Uint(n))
		visit(shard)
	}
	return true
}

// Predicate returns a SQL condition that holds for exactly the rows that belong on
// shard. column is SQL for the key. collationName is that of a text key,
// "binary" for a byte string, UUID or address, "datetime" for a time, and empty for an integer.
func (r *Router) Predicate(column, collationName string, shard int) string {
	return r.algorithm.predicate(keySQL{column, collationName}, shard)
}

type keySQL struct{ column, collation string }
