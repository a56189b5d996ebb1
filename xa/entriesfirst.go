package xa

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/catalog"
	"shardgate/internal/marks"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// An entry of a global index may be there without its row, but no row without its entries. So a transaction that inserts rows
// on one shard only need not prepare: its entries commit first, and then its rows. Until then those are locked, and
// whoever the entries lead to them waits. It leaves marks like any other, so a shard that loses an entry is found out.
//
// It has no lease, since a proxy that freezes in it holds only the locks of an open transaction.
// And it is only for inserts, as a shard that loses its rows looks just like one that never committed them.
// A lost update could bring back a value that another row has taken since.

// maxEntryShards keeps what such a commit has written within the 4 KiB of a row of the log, where leavesOnlyEntries needs it.
const maxEntryShards = 16

// splitOffEntries returns the writer that is to commit last, and the others. Those are nil unless they can commit first.
func splitOffEntries(writers []branch) (last branch, entries []branch) {
	exceeds := func(b branch) bool { return b.exceedsEntries }
	i := max(0, slices.IndexFunc(writers, exceeds))
	if len(writers) < 2 || len(writers) > maxEntryShards+1 || slices.ContainsFunc(writers[i+1:], exceeds) || !onlyAdds(writers[i].writes) {
		return branch{}, nil
	}
	return writers[i], slices.Concat(writers[:i], writers[i+1:])
}

func onlyAdds(f marks.Footprint) bool {
	return !slices.ContainsFunc(f, func(t marks.Touch) bool { return t.Changes != schema.AddsRows })
}

// commitEntriesFirst ends all the branches.
func (t *Transaction) commitEntriesFirst(entries []branch, last branch) error {
	c, all := commit{Coordinator: t.coordinator, of: t}, append(slices.Clone(entries), last)
	began := time.Now()
	m, err := t.newMarking(t.gtrid, all)
	if err == nil {
		m.alsoOpen(last, catalog.DecisionTable) // so that a pause waits for it, as for a commit in two phases
		err = c.markUnprepared(m, all)
	}
	if err == nil && time.Since(began) > marks.LaneRest { // others may have folded its lane by now
		err = wire.Errorf(mysql.ER_LOCK_DEADLOCK, "The transaction has been rolled back, as its commit has stalled; try restarting transaction")
	}
	if err != nil {
		finish(all, rollBack)
		return err
	}
	if c.barrier != nil {
		defer c.barrier.admitCommit(shardsOf(all))()
	}
	entries[0].conn.Prepend(passDoor(entries[0].conn.Shard))
	err = broadcast(entries, inOnePhase)
	for _, b := range entries {
		if err = cmp.Or(err, b.conn.ConfirmWritable()); err != nil {
			b.conn.Close()
		}
	}
	if err != nil {
		finish([]branch{last}, rollBack)
		return err
	}
	return t.commitInOnePhase(last, func() { c.lanes.Give(m.lane) })
}

// leavesOnlyEntries reports whether a gap may be what such a commit leaves if it fails halfway. That is no loss, and its lane is not used again.
func leavesOnlyEntries(gap lostGap) bool {
	if len(gap.commits) != 1 || gap.commits[0].Number != gap.Latest {
		return false
	}
	hasRows := func(f marks.Footprint) bool {
		return len(f) == 0 || slices.ContainsFunc(f, func(t marks.Touch) bool { return t.Table != schema.EntryTable })
	}
	writes := gap.commits[0].Writes
	rows := only(slices.Collect(maps.Values(writes)), hasRows)
	return !hasRows(writes[gap.Ahead]) && (rows == nil || len(rows) == 1 && onlyAdds(rows[0]))
}
