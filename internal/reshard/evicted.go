package reshard

import (
	"cmp"
	"context"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A stray that is in the way of a client's write is moved to a table beside its own, which the shard has from the first
// such write. One that was written directly halts the move there, as it would have in its place.

// evictedFrom returns where a shard keeps a table's evicted rows.
func evictedFrom(t *table, shard int) place { return place{shard, t.own.EvictedName()} }

// readEvicted returns those of a leftover's evicted rows that meet a condition.
func (sc *scope) readEvicted(ctx context.Context, l *leftover, condition string) (rows []stray, err error) {
	t := l.table
	query := "SELECT " + exports(t.primary) + ", " + schema.Digest(t.stored) + " FROM " + sc.sqlName(evictedFrom(t, l.shard)) + " WHERE " + condition
	err = scan(ctx, sc.links[l.shard].writer, query, func(cells []wire.Value) error {
		rows = append(rows, t.strayOf(cells))
		return nil
	})
	return rows, backend.UnlessAbsent(err)
}

// checkEvicted halts at the evicted rows that meet a condition, and differ from those served.
func (dw *watcher) checkEvicted(ctx context.Context, l *leftover, condition, reason string) error {
	rows, err := dw.readEvicted(ctx, l, condition)
	if err != nil {
		return err
	}
	served, err := dw.servedDigests(ctx, l.table, primariesOf(rows))
	rows = keep(rows, func(s stray) bool { return !served[s.digest] })
	if err != nil || rows == nil {
		return err
	}
	return dw.haltAt(l.table, evictedFrom(l.table, l.shard), primariesOf(rows), reason+", and were taken out of "+l.place.name+" to make room for others")
}

// countEvicted returns how many rows each table of evicted ones has.
func (sc *scope) countEvicted(ctx context.Context) (map[place]int, error) {
	counts := map[place]int{}
	for _, t := range sc.tables {
		for shard := range sc.Shards {
			if p := evictedFrom(t, shard); sc.links[shard] != nil {
				n, err := sc.countRows(ctx, p)
				if err == nil {
					counts[p] = n
				} else if backend.UnlessAbsent(err) != nil {
					return nil, err
				}
			}
		}
	}
	return counts, nil
}

// dropEvicted drops those tables, unless they have grown since they were counted.
func (sc *scope) dropEvicted(ctx context.Context, counts map[place]int) error {
	for p, checked := range counts {
		if err := sc.drop(ctx, p, func() error {
			n, err := sc.countRows(ctx, p)
			if n > checked {
				return cmp.Or(err, errChanged)
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

func (sc *scope) countRows(ctx context.Context, p place) (n int, err error) {
	err = sc.links[p.shard].writer.QueryRowContext(ctx, "SELECT COUNT(*) FROM "+sc.sqlName(p)).Scan(&n)
	return n, err
}
