package reshard

import (
	"context"
	"errors"
	"slices"

	"shardgate/internal/wire"
)

// An audit compares strays with their receipts. To need little memory, it first compares the sums of their hashes, in buckets.
// Only the buckets that differ are then compared row by row. Most that do lack a copy, which harms nobody.

const (
	buckets        = 1 << 16
	maxAuditedRows = 2_000_000 // in the buckets that differ
)

var errManyDiffer = errors.New("too many differ from what the move has copied")

// audit lists as written directly those of some leftovers' strays for which no receipt stands.
func (m *mover) audit(ctx context.Context, leftovers []*leftover) error {
	var done []*leftover
	for _, l := range leftovers {
		if slices.Contains(done, l) {
			continue
		}
		group := keep(m.leftovers, func(other *leftover) bool { return other.table == l.table && other.shard == l.shard })
		done = append(done, group...)
		found, err := m.findUnreceipted(ctx, group)
		for _, l := range group {
			switch {
			case errors.Is(err, errManyDiffer), err != nil && isLasting(err) && m.wish.isEnding(): // which must end even so
				m.Doubted[l.name] = "the binary log does not tell which were written directly, and they cannot be compared with what the move has copied"
			case err != nil:
				return err
			default:
				m.addWritten(l, found[l])
			}
		}
	}
	return nil
}

// findUnreceipted takes the leftovers of one table and shard.
func (m *mover) findUnreceipted(ctx context.Context, group []*leftover) (map[*leftover][]tuple, error) {
	t, shard, balance := group[0].table, group[0].shard, make([]uint64, buckets)
	err := m.eachReceipted(ctx, t, shard, func(hash uint64, deleted bool) {
		if deleted {
			balance[hash%buckets] -= hash
		} else {
			balance[hash%buckets] += hash
		}
	})
	if err == nil {
		err = m.eachHashed(ctx, group, func(_ *leftover, _ []wire.Value, hash uint64) { balance[hash%buckets] -= hash })
	}
	if err != nil || slices.Max(balance) == 0 {
		return nil, err
	}

	copies, isFull := map[uint64]int32{}, false
	if err := m.eachReceipted(ctx, t, shard, func(hash uint64, deleted bool) {
		switch isFull = isFull || len(copies) == maxAuditedRows; {
		case balance[hash%buckets] == 0 || isFull:
		case !deleted:
			copies[hash]++
		case copies[hash] > 1:
			copies[hash]--
		default:
			delete(copies, hash)
		}
	}); err != nil {
		return nil, err
	}
	if isFull {
		return nil, errManyDiffer
	}
	found := map[*leftover][]tuple{}
	return found, m.eachHashed(ctx, group, func(l *leftover, primary []wire.Value, hash uint64) {
		if balance[hash%buckets] != 0 && copies[hash] == 0 && len(found[l]) <= maxWritten {
			found[l] = append(found[l], tupleOf(t.primary, primary))
		}
	})
}

// eachHashed visits a group's strays. The evicted ones come last, so that it misses none on its way there, and count as the first leftover's.
func (m *mover) eachHashed(ctx context.Context, group []*leftover, visit func(l *leftover, primary []wire.Value, hash uint64)) error {
	t := group[0].table
	visitAt := func(l *leftover) func([]wire.Value) error {
		return func(cells []wire.Value) error {
			visit(l, cells, hashOf(cells[len(t.primary):]))
			return nil
		}
	}
	selected := exports(t.primary, t.stored)
	for _, l := range group {
		if err := m.eachStray(ctx, t, l.place, region{"TRUE", true}, selected, visitAt(l)); err != nil {
			return err
		}
	}
	first := group[0]
	return unlessAbsent(scan(ctx, m.links[first.shard].writer, "SELECT "+selected+" FROM "+m.sqlName(evictedFrom(t, first.shard)), visitAt(first)))
}
