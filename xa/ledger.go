package xa

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
	"shardgate/internal/sqltext"
)

const (
	ledgerTimeout = 10 * time.Second
	ledgerBatch   = 1000 // rows of one statement

	isFoldedRow = "kind = " + marks.HeadKind + " AND lane = '" + marks.FoldedLane + "' AND number = 0"
)

var errOvertaken = errors.New("its marks have changed meanwhile")

// A ledger is a local transaction that changes a shard's marks, other than by a commit.
//
// It locks the folded row first, which no commit touches, so that proxies take turns and each sees what the last has left.
// It then changes only rows that it has seen, by their keys, and so locks no gap in which a commit would insert.
type ledger struct {
	primary
	trimmed marks.Trimmed
}

// inLedger commits what work has done, unless that fails. The connection is on the lease, and waits a second for a lock.
func inLedger(ctx context.Context, shard *backend.Shard, work func(context.Context, ledger) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	l := ledger{primary: primary{Backend: shard.Primary()}}
	l.Conn, err = l.Leased.Conn(ctx)
	if err != nil {
		return err
	}
	defer rollBackAndClose(l.Conn, controlTimeout)
	if err := l.begin(ctx); err != nil {
		return err
	}
	if err := work(ctx, l); err != nil {
		return err
	}
	if err := l.confirm(ctx); err != nil { // read_only does not stop an account with SUPER
		return err
	}
	return execAll(ctx, l.Conn, "COMMIT")
}

// inLedger does nothing if the shard has been restored since the reading.
func (r reading) inLedger(ctx context.Context, work func(context.Context, ledger) error) error {
	if err := onPrimary(ctx, r.from.Shard, r.checkCurrent); err != nil { // a ledger begins by making the folded row
		return err
	}
	return inLedger(ctx, r.from.Shard, func(ctx context.Context, l ledger) error {
		if err := r.checkCurrent(ctx, l.primary); err != nil {
			return err
		}
		return work(ctx, l)
	})
}

func (r reading) checkCurrent(ctx context.Context, p primary) error {
	now, err := p.heads(ctx)
	if err == nil && now.IsBefore(r.Heads) {
		return errOvertaken
	}
	return err
}

func (l *ledger) begin(ctx context.Context) error {
	if err := l.confirm(ctx); err != nil {
		return err
	}
	err := l.QueryRowContext(ctx, l.selectMarks("1", isFoldedRow)).Scan(new(int))
	if errors.Is(err, sql.ErrNoRows) {
		err = execAll(ctx, l.Conn, "INSERT IGNORE INTO "+l.Table(marks.Table)+" VALUES "+headRow(marks.FoldedLane, marks.Head{}))
	}
	if err == nil {
		err = execAll(ctx, l.Conn, "BEGIN")
	}
	if err == nil {
		l.trimmed, err = l.primary.trimmed(ctx, " FOR UPDATE")
	}
	return err
}

func (p primary) selectMarks(columns, condition string) string {
	return "SELECT " + columns + " FROM " + p.Table(marks.Table) + " FORCE INDEX (PRIMARY) WHERE " + condition
}

// trimmed returns what is remembered of the log's deleted rows.
func (p primary) trimmed(ctx context.Context, locking string) (marks.Trimmed, error) {
	var text sql.NullString
	err := p.QueryRowContext(ctx, p.selectMarks("writes", isFoldedRow)+locking).Scan(&text)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return nil, err
	}
	return marks.ParseTrimmed(text.String, marks.PeerOf(p.Shard))
}

func quote(text string) string { return sqltext.QuoteBytes([]byte(text)) }

func headRow(lane string, head marks.Head) string {
	return fmt.Sprintf("(%s, %s, 0, %d, %s, NULL, NULL)", marks.HeadKind, quote(lane), head.Latest, quote(head.Text()))
}

// setHead gives a lane a new head, unless a commit has changed that since some heads were read.
func (l ledger) setHead(ctx context.Context, read *marks.Heads, lane string, head marks.Head) error {
	old, exists := read.Lanes[lane]
	if lane == marks.FoldedLane {
		old, exists = read.Folded, true
	}
	switch {
	case !exists:
		return l.change(ctx, 1, "INSERT INTO "+l.Table(marks.Table)+" VALUES "+headRow(lane, head))
	case old.Latest == head.Latest && old.Text() == head.Text():
		return nil
	}
	return l.change(ctx, 1, fmt.Sprintf("UPDATE %s SET latest = %d, counts = %s WHERE kind = %s AND lane = %s AND number = 0 AND latest = %d",
		l.Table(marks.Table), head.Latest, quote(head.Text()), marks.HeadKind, quote(lane), old.Latest))
}

// remove deletes a row for each of some values, as SQL. condition ends with the name of their column.
func (l ledger) remove(ctx context.Context, condition string, values []string) error {
	table := l.Table(marks.Table)
	return l.change(ctx, len(values), "DELETE "+table+" FROM "+sqltext.ByKey(table+" FORCE INDEX (PRIMARY)", condition, values))
}

// change runs a statement that must affect a number of rows.
func (l ledger) change(ctx context.Context, rows int, statement string) error {
	result, err := l.ExecContext(ctx, statement)
	if err != nil {
		return err
	}
	affected, err := result.RowsAffected()
	if err == nil && affected != int64(rows) {
		return errOvertaken
	}
	return err
}
