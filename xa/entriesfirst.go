package xa

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/marks"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// An entry of a global index may be there without its row, but no row without its entries. So a transaction that has rows
// on one shard only need not prepare: its entries commit first, and then its rows. Until then those are locked, and
// whoever the entries lead to them waits. It leaves marks like any other, so a shard that loses an entry is found out.

// maxEntryShards keeps the tables of such a commit within a row of the log, by which leavesOnlyEntries knows it.
const maxEntryShards = 16

func holdsOnlyEntries(b branch) bool { return !b.touchedRows }

// splitOffEntries returns the writer that is to commit last, and the others, if those hold nothing but entries.
func splitOffEntries(writers []branch) (last branch, entries []branch) {
	i := max(0, slices.IndexFunc(writers, func(b branch) bool { return b.touchedRows }))
	entries = slices.Delete(slices.Clone(writers), i, i+1)
	if len(entries) > maxEntryShards || len(only(entries, holdsOnlyEntries)) < len(entries) {
		return branch{}, nil
	}
	return writers[i], entries
}

// commitEntriesFirst ends all the branches.
func (t *Transaction) commitEntriesFirst(entries []branch, last branch) error {
	c, all := commit{Coordinator: t.coordinator, of: t}, append(slices.Clone(entries), last)
	began := time.Now()
	m, err := c.markUnprepared(t.gtrid, all)
	if err == nil && time.Since(began) > marks.LaneRest { // no lease has ended it, and its lane may have been folded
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
	return !hasRows(writes[gap.Ahead]) && len(only(slices.Collect(maps.Values(writes)), hasRows)) <= 1
}
