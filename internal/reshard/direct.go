package reshard

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
)

// No proxy writes to a stray, but a program that is connected to a shard directly can. Then that row is no copy.
// So from the first copy to the end of the move, the binary logs are read for such writes. A stray is known to be a copy
// if they tell of none to it, or if it equals the row that statements see. For what a log does not tell, see receipt.go.

// maxWritten bounds the rows of a leftover that the progress lists. Past it, all its strays are doubted instead.
const maxWritten = 1000

// A watcher finds the strays that were written directly, and halts the move before one of them is lost.
type watcher struct {
	*journal
	logs     *logReader
	rows     *rowWriter
	receipts *receipts
	log      *slog.Logger
}

// listDirectWrites takes from the changes those rows that are strays, or were, and puts them in the progress.
func (dw *watcher) listDirectWrites(ctx context.Context) error {
	for _, l := range dw.leftovers {
		if err := dw.listDirectDeletes(ctx, l); err != nil {
			return err
		}
		if err := dw.listWritten(ctx, l); err != nil {
			return err
		}
	}
	return nil
}

func (dw *watcher) listWritten(ctx context.Context, l *leftover) error {
	if dw.logs.changed.has(l.untold) {
		if err := dw.audit(ctx, []*leftover{l}); err != nil {
			return err
		}
		delete(dw.logs.changed, l.untold)
	}
	for _, s := range []*selector{l.written, l.updated} {
		rows, isChanged := dw.logs.changed[s]
		if !isChanged {
			continue
		}
		var written []tuple
		for _, condition := range conditions(s.columns, slices.Collect(maps.Keys(rows))) {
			found, err := dw.findWritten(ctx, l, condition, s == l.written)
			if err != nil {
				return err
			}
			written = append(written, found...)
		}
		if rows == nil {
			dw.Doubted[l.name] = "the binary log tells of a change to the table, and not of its rows"
		}
		dw.addWritten(l, written)
		delete(dw.logs.changed, s)
	}
	return nil
}

func (dw *watcher) addWritten(l *leftover, rows []tuple) {
	switch all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(dw.Written[l.name], rows)))); {
	case len(all) > maxWritten:
		dw.Doubted[l.name] = fmt.Sprintf("more than %d have been written on the shard directly", maxWritten)
	case len(all) > 0:
		dw.warnOfDirectWrites(l)
		dw.Written[l.name] = all
	}
}

// findWritten returns the primary keys of a leftover's strays that meet a condition. It looks for evicted ones last, so it misses none on its way there.
func (dw *watcher) findWritten(ctx context.Context, l *leftover, condition string, orEvicted bool) ([]tuple, error) {
	strays, err := dw.readStrays(ctx, l, region{condition: condition})
	if err != nil || !orEvicted {
		return primariesOf(strays), err
	}
	evicted, err := dw.readEvicted(ctx, l, condition)
	return primariesOf(append(strays, evicted...)), err
}

// warnOfDirectWrites logs only the first of a leftover.
func (dw *watcher) warnOfDirectWrites(l *leftover) {
	if dw.Written[l.name] == nil && dw.Deleted[l.name] == nil {
		dw.log.Warn("rows that no statement sees are being written on a shard directly", "database", dw.From.Name, "table", l.name)
	}
}

// settleDirectWrites deletes the strays that were written directly and are copies all the same. It halts at any other.
func (dw *watcher) settleDirectWrites(ctx context.Context) error {
	for _, l := range dw.leftovers {
		if err := dw.settleDirectDeletes(ctx, l); err != nil {
			return err
		}
		if err := dw.settleWritten(ctx, l); err != nil {
			return err
		}
	}
	return nil
}

func (dw *watcher) settleWritten(ctx context.Context, l *leftover) error {
	reason := "they have been written on the shard directly"
	if l.cascaded != nil && !dw.Switched {
		reason += ", or changed by a foreign key while the log was not read"
	}
	var kept []tuple
	for _, condition := range conditions(l.table.primary, dw.Written[l.name]) {
		strays, err := dw.readStrays(ctx, l, region{condition: condition})
		if err != nil {
			return err
		}
		others, err := dw.rows.removeCopies(ctx, l, strays)
		if err == nil {
			err = dw.checkEvicted(ctx, l, condition, reason)
		}
		if err != nil {
			return err
		}
		kept = append(kept, others...)
	}
	if kept != nil {
		dw.Written[l.name] = kept
		return dw.haltAt(l.table, l.place, kept, reason)
	}
	delete(dw.Written, l.name)
	return nil
}

// checkUnwritten returns errChanged if some copies may have been written directly, up to now, without the mover having dealt with that.
// It leaves all other changes in the logs, as it is called while the last ones are being copied.
func (dw *watcher) checkUnwritten(ctx context.Context, leftovers []*leftover) error {
	for _, f := range dw.logs.followers {
		here := keep(leftovers, func(l *leftover) bool { return dw.links[l.shard] == f.link })
		if here == nil {
			continue
		}
		if err := dw.writeMark(ctx, f.writer, f.backends[0], markRow); err != nil { // the reader may be in a snapshot
			return err
		}
		if err := dw.logs.await(ctx, f, dw.mark); err != nil {
			return err
		}
		for _, l := range here {
			f.peek(l.written, dw.logs.changed)
			f.peek(l.updated, dw.logs.changed)
			f.peek(l.untold, dw.logs.changed)
			if err := dw.listWritten(ctx, l); err != nil {
				return err
			}
			if dw.Written[l.name] != nil || dw.Doubted[l.name] != "" {
				return errChanged
			}
		}
	}
	return nil
}

// checkCopies halts a move before it overwrites what has been written to its copies directly.
func (dw *watcher) checkCopies(ctx context.Context) error {
	if err := dw.listDirectWrites(ctx); err != nil {
		return err
	}
	for _, l := range dw.leftovers {
		if reason := dw.Doubted[l.name]; reason != "" {
			return halt{fmt.Errorf("%s may have rows that are no copies: %s. Save what you need of them; then RESHARD DISCARD and RESHARD RESUME",
				l.name, reason)}
		}
		for _, row := range dw.Written[l.name] {
			dw.logs.changed.add(l.table.byPrimary, row)
		}
	}
	return dw.settleDirectWrites(ctx)
}

// audit lists as written directly those of some leftovers' strays for which no receipt stands.
func (dw *watcher) audit(ctx context.Context, leftovers []*leftover) error {
	var done []*leftover
	for _, l := range leftovers {
		if slices.Contains(done, l) {
			continue
		}
		group := dw.receipts.sharingReceipts(l)
		done = append(done, group...)
		found, err := dw.receipts.findUnreceipted(ctx, group)
		for _, l := range group {
			switch {
			case err != nil && isLasting(err) && dw.desired.isEnding(): // which must end even so
				dw.Doubted[l.name] = "the binary log does not tell which were written directly, and they cannot be compared with what the move has copied"
			case err != nil:
				return err
			default:
				dw.addWritten(l, found[l])
			}
		}
	}
	return nil
}
