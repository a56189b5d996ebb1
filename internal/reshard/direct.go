package reshard

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// No proxy writes to a stray, but a program that is connected to a shard directly can. Then that row is no copy.
// So from the first copy to the end of the move, the binary logs are read for such writes. A stray is known to be a copy
// if they tell of none to it, or if it equals the row that statements see. For what a log does not tell, see receipt.go.

// maxWritten bounds the rows of a leftover that the progress lists. Past it, all its strays are doubted instead.
const maxWritten = 1000

// listDirectWrites takes from the changes those rows that are strays, or were, and puts them in the progress.
func (m *mover) listDirectWrites(ctx context.Context) error {
	for _, l := range m.leftovers {
		if err := m.listDirectDeletes(ctx, l); err != nil {
			return err
		}
		if err := m.listWritten(ctx, l); err != nil {
			return err
		}
	}
	return nil
}

func (m *mover) listWritten(ctx context.Context, l *leftover) error {
	if m.changed.has(l.untold) {
		if err := m.audit(ctx, []*leftover{l}); err != nil {
			return err
		}
		delete(m.changed, l.untold)
	}
	for _, s := range []*selector{l.written, l.updated} {
		rows, isChanged := m.changed[s]
		if !isChanged {
			continue
		}
		var written []tuple
		for _, condition := range conditions(s.columns, slices.Collect(maps.Keys(rows))) {
			found, err := m.findWritten(ctx, l, condition, s == l.written)
			if err != nil {
				return err
			}
			written = append(written, found...)
		}
		if rows == nil {
			m.Doubted[l.name] = "the binary log tells of a change to the table, and not of its rows"
		}
		m.addWritten(l, written)
		delete(m.changed, s)
	}
	return nil
}

func (m *mover) addWritten(l *leftover, rows []tuple) {
	switch all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(m.Written[l.name], rows)))); {
	case len(all) > maxWritten:
		m.Doubted[l.name] = fmt.Sprintf("more than %d have been written on the shard directly", maxWritten)
	case len(all) > 0:
		m.warnOfDirectWrites(l)
		m.Written[l.name] = all
	}
}

// findWritten returns the primary keys of a leftover's strays that meet a condition. It looks for evicted ones last, so it misses none on its way there.
func (m *mover) findWritten(ctx context.Context, l *leftover, condition string, orEvicted bool) ([]tuple, error) {
	strays, err := m.readStrays(ctx, l, region{condition: condition})
	if err != nil || !orEvicted {
		return primariesOf(strays), err
	}
	evicted, err := m.readEvicted(ctx, l, condition)
	return primariesOf(append(strays, evicted...)), err
}

// warnOfDirectWrites logs only the first of a leftover.
func (m *mover) warnOfDirectWrites(l *leftover) {
	if m.Written[l.name] == nil && m.Deleted[l.name] == nil {
		m.Log.Warn("rows that no statement sees are being written on a shard directly", "database", m.From.Name, "table", l.name)
	}
}

// settleDirectWrites deletes the strays that were written directly and are copies all the same. It halts at any other.
func (m *mover) settleDirectWrites(ctx context.Context) error {
	for _, l := range m.leftovers {
		if err := m.settleDirectDeletes(ctx, l); err != nil {
			return err
		}
		if err := m.settleWritten(ctx, l); err != nil {
			return err
		}
	}
	return nil
}

func (m *mover) settleWritten(ctx context.Context, l *leftover) error {
	reason := "they have been written on the shard directly"
	if l.cascaded != nil && !m.Switched {
		reason += ", or changed by a foreign key while the log was not read"
	}
	var kept []tuple
	for _, condition := range conditions(l.table.primary, m.Written[l.name]) {
		strays, err := m.readStrays(ctx, l, region{condition: condition})
		if err != nil {
			return err
		}
		others, err := m.removeCopies(ctx, l, strays)
		if err == nil {
			err = m.checkEvicted(ctx, l, condition, reason)
		}
		if err != nil {
			return err
		}
		kept = append(kept, others...)
	}
	if kept != nil {
		m.Written[l.name] = kept
		return m.haltAt(l.table, l.place, kept, reason)
	}
	delete(m.Written, l.name)
	return nil
}

// checkUnwritten returns errChanged if some copies may have been written directly, up to now, without the mover having dealt with that.
// It leaves all other changes in the logs, as it is called while the last ones are being copied.
func (m *mover) checkUnwritten(ctx context.Context, leftovers []*leftover) error {
	for _, f := range m.followers {
		here := keep(leftovers, func(l *leftover) bool { return m.links[l.shard] == f.link })
		if here == nil {
			continue
		}
		if err := m.writeMark(ctx, f.writer, f.backends[0], markRow); err != nil { // the reader may be in a snapshot
			return err
		}
		if err := m.await(ctx, f, m.mark); err != nil {
			return err
		}
		for _, l := range here {
			f.peek(l.written, m.changed)
			f.peek(l.updated, m.changed)
			f.peek(l.untold, m.changed)
			if err := m.listWritten(ctx, l); err != nil {
				return err
			}
			if m.Written[l.name] != nil || m.Doubted[l.name] != "" {
				return errChanged
			}
		}
	}
	return nil
}

// checkCopies halts a move before it overwrites what has been written to its copies directly.
func (m *mover) checkCopies(ctx context.Context) error {
	if err := m.listDirectWrites(ctx); err != nil {
		return err
	}
	for _, l := range m.leftovers {
		if reason := m.Doubted[l.name]; reason != "" {
			return halt{fmt.Errorf("%s may have rows that are no copies: %s. Save what you need of them; then RESHARD DISCARD and RESHARD RESUME",
				l.name, reason)}
		}
		for _, row := range m.Written[l.name] {
			m.changed.add(l.table.byPrimary, row)
		}
	}
	return m.settleDirectWrites(ctx)
}
