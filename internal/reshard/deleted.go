package reshard

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/wire"
)

// After the switch, a program that deletes an original on its shard directly takes the row for gone, and the proxies serve it still.
// FINISH halts at such rows too.

// untold stands in the progress for deleted rows that it does not list.
const untold tuple = ""

// listDirectDeletes takes the deletions of strays from the changes, and puts those whose rows are still served in the progress.
func (dw *watcher) listDirectDeletes(ctx context.Context, l *leftover) error {
	rows, isChanged := dw.logs.changed[l.deleted]
	// The operator has been told to delete the rows at which the move has halted, and those may be any of a doubted leftover.
	if !isChanged || dw.HasHalted && dw.Doubted[l.name] != "" {
		delete(dw.logs.changed, l.deleted)
		return nil
	}
	served, err := dw.stillServed(ctx, l, slices.Collect(maps.Keys(rows)))
	if err != nil {
		return err
	}
	if dw.HasHalted {
		served = slices.DeleteFunc(served, func(row tuple) bool { return slices.Contains(dw.Written[l.name], l.table.primaryOf(row)) })
	}
	all := slices.Compact(slices.Sorted(slices.Values(append(served, dw.Deleted[l.name]...))))
	if rows == nil || len(all) > maxWritten {
		all = []tuple{untold}
	}
	if len(all) > 0 {
		dw.warnOfDirectWrites(l)
		dw.Deleted[l.name] = all
	}
	delete(dw.logs.changed, l.deleted)
	return nil
}

// stillServed returns those of some keyed rows that statements find elsewhere, and that a leftover has neither in its place nor among its evicted rows.
func (dw *watcher) stillServed(ctx context.Context, l *leftover, rows []tuple) (served []tuple, err error) {
	t := l.table
	elsewhere := keep(t.own.places, func(p place) bool { return p != l.place })
	for _, condition := range conditions(t.keyed, rows) {
		present, err := dw.findWritten(ctx, l, condition, true)
		if err != nil {
			return nil, err
		}
		if err := dw.eachServed(ctx, t, elsewhere, condition, exports(t.keyed), func(cells []wire.Value) {
			if row := tupleOf(t.keyed, cells); !slices.Contains(present, t.primaryOf(row)) {
				served = append(served, row)
			}
		}); err != nil {
			return nil, err
		}
	}
	return served, nil
}

// primaryOf returns the primary key with which a keyed row starts.
func (t *table) primaryOf(keyed tuple) tuple {
	return tuple(strings.Join(keyed.literals()[:len(t.primary)], "\n") + "\n")
}

// settleDirectDeletes halts at the rows that were deleted from a leftover directly, unless they have been deleted through a proxy too.
func (dw *watcher) settleDirectDeletes(ctx context.Context, l *leftover) error {
	const advice = "Delete them through the proxy, or let them stay with RESHARD DISCARD; then RESHARD FINISH"
	subject := "rows that were deleted from table " + l.place.name + " on shard " + dw.From.Shards[l.shard] + " directly"
	if slices.Contains(dw.Deleted[l.name], untold) {
		return halt{fmt.Errorf("%s may still be served, and they are kept. They are too many to list, or the binary log does not name them. "+
			"Delete any such through the proxy; then RESHARD DISCARD and RESHARD FINISH", subject)}
	}
	rows, err := dw.stillServed(ctx, l, dw.Deleted[l.name])
	if err != nil {
		return err
	}
	if rows == nil {
		delete(dw.Deleted, l.name)
		return nil
	}
	dw.Deleted[l.name] = rows
	return halt{fmt.Errorf("%s are still served, and they are kept. %s. They include those with %w", subject, advice, l.table.describeFirst(rows))}
}
