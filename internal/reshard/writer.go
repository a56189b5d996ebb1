package reshard

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// The rows that wait to be inserted are sent when they have so many bytes, for all targets together.
const batchBytes = 1 << 20

// headBytes is room for the start of an INSERT, with the names of its columns.
const headBytes = 64 << 10

const withoutWaiting = "/*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */ "

// A rowWriter inserts copies and deletes strays, in transactions that have a mark and a receipt.
type rowWriter struct {
	*journal
	receipts *receipts
}

// delete deletes the rows that a condition names by their primary keys, and returns how many they were.
func (rw *rowWriter) delete(ctx context.Context, t *table, p place, condition string) (deleted int64, err error) {
	rows := rw.sqlName(p) + " FORCE INDEX (PRIMARY) WHERE " + condition // a scan would meet clients' locks
	err = rw.change(ctx, p, func(writer *sql.Conn) error {
		if err := rw.lockToDelete(ctx, t, p.shard, rows); err != nil {
			return err
		}
		result, err := writer.ExecContext(ctx, withoutWaiting+"DELETE FROM "+rw.sqlName(p)+" USING "+rows)
		if err == nil {
			deleted, err = result.RowsAffected()
		}
		return err
	})
	return deleted, err
}

// lockToDelete locks some rows, and writes their receipt if the move keeps any.
func (rw *rowWriter) lockToDelete(ctx context.Context, t *table, shard int, rows string) error {
	writer, locked := rw.links[shard].writer, " FROM "+rows+" FOR UPDATE NOWAIT"
	if rw.Switched || rw.Positions == nil {
		return exec(ctx, writer, "SELECT COUNT(*)"+locked)
	}
	r := receipt{deleted: true}
	if err := scan(ctx, writer, "SELECT "+exports(t.stored)+locked, func(cells []wire.Value) error {
		r.add(cells)
		return nil
	}); err != nil {
		return err
	}
	return rw.receipts.writeReceipt(ctx, t, shard, r)
}

// A batch is the rows that wait to be inserted at one target.
type batch struct {
	values []byte // each row's start with a comma
	receipt
}

func (rw *rowWriter) insertBatch(ctx context.Context, t *table, p place, b batch) error {
	return rw.change(ctx, p, func(writer *sql.Conn) error {
		if err := exec(ctx, writer, withoutWaiting+"INSERT INTO "+rw.sqlName(p)+" ("+names(t.stored)+") VALUES "+string(b.values[1:])); err != nil {
			return err
		}
		return rw.receipts.writeReceipt(ctx, t, p.shard, b.receipt)
	})
}

// insert copies a region's rows to their targets, which must not have them.
func (rw *rowWriter) insert(ctx context.Context, t *table, r region) (copied int64, err error) {
	batches, size, subqueries := map[place]batch{}, 0, 0
	flush := func() error {
		for p, b := range batches {
			if err := rw.insertBatch(ctx, t, p, b); err != nil {
				return fmt.Errorf("copying rows of %s to shard %s: %w", t.own.Name(), rw.Shards[p.shard].Name, err)
			}
		}
		clear(batches)
		size, subqueries = 0, 0
		return nil
	}
	add := func(target place, cells []wire.Value) error {
		b, separator := batches[target], byte('(')
		b.values = append(b.values, ',')
		for i, column := range t.stored {
			if err := column.CheckExported(&cells[i]); err != nil {
				return failf("the row of %s with %w cannot be copied exactly; change its %s, then RESHARD RESUME: %w",
					t.own.Name(), t.describe(cells), column.Name, private(wire.AsError(err).Message))
			}
			subqueries += column.Subqueries(&cells[i])
			b.values, separator = column.Literal(append(b.values, separator), &cells[i]), ','
		}
		if l := rw.links[target.shard]; len(b.values)+headBytes > l.maxPacket {
			return failf("the row of %s with %w is too large to copy; raise max_allowed_packet on %s to %d, then RESHARD RESUME",
				t.own.Name(), t.describe(cells), l.backends[0].Server.Addr, len(b.values)+batchBytes+headBytes)
		}
		size += len(b.values) - len(batches[target].values)
		b.values = append(b.values, ')')
		b.add(cells)
		batches[target], copied = b, copied+1
		if size >= batchBytes || subqueries >= schema.MaxSubqueries {
			return flush()
		}
		return nil
	}
	for i := 0; err == nil && i < len(t.sources); i++ {
		err = rw.eachLeaver(ctx, t, t.sources[i], r, exports(t.stored), add)
		if err == nil && (i == len(t.sources)-1 || slices.ContainsFunc(t.targets, t.isShared)) {
			err = flush()
		}
	}
	return copied, err
}

// change does some work in a transaction that starts with a mark, by which followers know to skip it.
//
// In a deadlock a server may pick a client as the victim, so the mover waits for no lock where it can avoid that.
// MySQL has no INSERT that does not wait; rows in the order of their keys at least cannot cross a client's scan.
func (rw *rowWriter) change(ctx context.Context, p place, work func(writer *sql.Conn) error) (err error) {
	writer, shard, row := rw.links[p.shard].writer, rw.Shards[p.shard], copiedRow
	if rw.desired.isEnding() {
		row = markRow
	}
	defer func() {
		if err != nil {
			_ = exec(ctx, writer, "ROLLBACK") // a broken connection has done so
		}
	}()
	if err := exec(ctx, writer, "BEGIN"); err != nil {
		return err
	}
	if err := rw.writeMark(ctx, writer, shard.Primary(), row); err != nil {
		return err
	}
	number := rw.mark.Number
	if err := work(writer); err != nil {
		return err
	}
	if err := rw.CheckPrimary(ctx, writer, shard); err != nil {
		return err
	}
	if err := exec(ctx, writer, "COMMIT"); err != nil {
		return err
	}
	if row == copiedRow {
		rw.Copied[shard.Name] = number
	}
	return nil
}
