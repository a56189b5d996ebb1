package reshard

import (
	"context"

	"shardgate/internal/backend"
	"shardgate/internal/wire"
)

// An audit compares strays with their receipts. To need little memory, it first compares the sums of their hashes, in buckets.
// Only the buckets that differ are then compared row by row. Most that do lack a copy, which harms nobody.

const (
	buckets         = 1 << 16
	receiptsPerPass = 2_000_000
)

// sharingReceipts returns the leftovers of the same table and shard as one.
func (rc *receipts) sharingReceipts(l *leftover) []*leftover {
	return keep(rc.leftovers, func(other *leftover) bool { return other.table == l.table && other.shard == l.shard })
}

// A bucket is the hashes that leave one remainder.
type bucket struct {
	balance  uint64 // the sum of the receipts', less that of the strays'
	receipts int
}

// findUnreceipted returns the strays that have no receipt, among the leftovers of one table and shard.
func (rc *receipts) findUnreceipted(ctx context.Context, group []*leftover) (map[*leftover][]tuple, error) {
	all, found := make([]bucket, buckets), map[*leftover][]tuple{}
	err := rc.eachReceipted(ctx, group[0].table, group[0].shard, func(hash uint64, deleted bool) {
		if b := &all[hash%buckets]; deleted {
			b.balance -= hash
		} else {
			b.balance, b.receipts = b.balance+hash, b.receipts+1
		}
	})
	if err == nil {
		err = rc.eachHashed(ctx, group, func(_ *leftover, _ []wire.Value, hash uint64) { all[hash%buckets].balance -= hash })
	}
	for next := 0; err == nil && next < buckets; {
		chosen := map[uint64]bool{}
		for held := 0; next < buckets && held < receiptsPerPass; next++ {
			if all[next].balance != 0 {
				chosen[uint64(next)], held = true, held+all[next].receipts
			}
		}
		if len(chosen) > 0 {
			err = rc.compareBuckets(ctx, group, chosen, found)
		}
	}
	return found, err
}

// compareBuckets adds to found the strays of some buckets that have no receipt.
func (rc *receipts) compareBuckets(ctx context.Context, group []*leftover, chosen map[uint64]bool, found map[*leftover][]tuple) error {
	t, copies := group[0].table, map[uint64]int32{}
	if err := rc.eachReceipted(ctx, t, group[0].shard, func(hash uint64, deleted bool) {
		switch {
		case !chosen[hash%buckets]:
		case !deleted:
			copies[hash]++
		case copies[hash] > 1:
			copies[hash]--
		default:
			delete(copies, hash)
		}
	}); err != nil {
		return err
	}
	return rc.eachHashed(ctx, group, func(l *leftover, primary []wire.Value, hash uint64) {
		if chosen[hash%buckets] && copies[hash] == 0 && len(found[l]) <= maxWritten {
			found[l] = append(found[l], tupleOf(t.primary, primary))
		}
	})
}

// eachHashed visits a group's strays. The evicted ones come last, so that it misses none on its way there, and count as the first leftover's.
func (rc *receipts) eachHashed(ctx context.Context, group []*leftover, visit func(l *leftover, primary []wire.Value, hash uint64)) error {
	t := group[0].table
	visitAt := func(l *leftover) func([]wire.Value) error {
		return func(cells []wire.Value) error {
			visit(l, cells, hashOf(cells[len(t.primary):]))
			return nil
		}
	}
	selected := exports(t.primary, t.stored)
	for _, l := range group {
		if err := rc.eachStray(ctx, t, l.place, region{"TRUE", true}, selected, visitAt(l)); err != nil {
			return err
		}
	}
	first := group[0]
	return backend.UnlessAbsent(scan(ctx, rc.links[first.shard].writer, "SELECT "+selected+" FROM "+rc.sqlName(evictedFrom(t, first.shard)), visitAt(first)))
}
