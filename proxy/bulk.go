package proxy

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/job"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/internal/write"
)

// maxBulkStepBytes is the size of text and values from which a step takes no further row.
const maxBulkStepBytes = 1 << 20

// A bulk is MariaDB's COM_STMT_BULK_EXECUTE while it runs, in steps that are ordinary prepared statements.
//
// As on a server, the rows of an INSERT or REPLACE are one atomic statement, so a step takes as many as it can.
// Each row of an UPDATE or DELETE is a statement of its own, and those before a failure stay.
type bulk struct {
	*client
	statement *preparedStatement
	text      *bulkText
	rows      wire.Bulk

	values     []wire.Value // of the row that was read last
	indicators []wire.Indicator

	total               job.Outcome
	records, duplicates uint64
	matched, changed    uint64
	generatedID         uint64 // the first
}

func (c *client) executeBulk(body []byte) error {
	if !c.dialect.MariaDB {
		return errUnknownCommand(wire.ComStmtBulkExecute)
	}
	s, rest, err := c.prepared.find(body)
	if err != nil {
		return err
	}
	defer c.prepared.dropLongData(s)
	b := bulk{client: c, statement: s, values: make([]wire.Value, len(s.params)), indicators: make([]wire.Indicator, len(s.params))}
	b.rows, err = wire.ParseBulk(rest, s.params)
	switch {
	case err != nil:
		return err
	case s.fault != nil || s.longData != nil:
		return wire.Errorf(mysql.ER_WRONG_ARGUMENTS, "Incorrect arguments to mysqld_stmt_bulk_execute")
	case !s.suits(c.currentDialect()):
		return errOtherMode
	}
	if b.text, err = readBulkText(&s.text); err != nil {
		return err
	}
	return b.execute()
}

func (b *bulk) execute() error {
	first, rows, err := b.nextStep()
	if err != nil {
		return err
	}
	if !b.rows.More() {
		return b.runStep(first)
	}
	if b.text.inserts {
		err = b.job.Tx.Together(func() error { return b.addSteps(first, rows) })
		b.job.Tx.Rest()
	} else {
		err = b.addSteps(first, rows)
	}
	b.total.Info = b.info()
	b.job.Outcome, b.session.LastInsertID = b.total, cmp.Or(b.generatedID, b.session.LastInsertID)
	return err
}

// addSteps runs a step, and all that follow it.
func (b *bulk) addSteps(q wire.Query, rows uint64) error {
	for {
		err := b.addStep(q, rows)
		if err != nil || !b.rows.More() {
			return err
		}
		q, rows, err = b.nextStep()
		if err != nil {
			return err
		}
	}
}

func (b *bulk) info() []byte {
	switch warnings := b.total.Diagnostics.Count; {
	case b.text.inserts:
		return fmt.Appendf(nil, "Records: %d  Duplicates: %d  Warnings: %d", b.records, b.duplicates, warnings)
	case b.text.Is(0, "UPDATE"):
		return fmt.Appendf(nil, "Rows matched: %d  Changed: %d  Warnings: %d", b.matched, b.changed, warnings)
	}
	return nil
}

// nextStep returns the statement for the next rows, and their count.
func (b *bulk) nextStep() (q wire.Query, rows uint64, err error) {
	q.SQL = slices.Clone(b.text.Text[:b.text.from])
	for valueBytes, isFull := 0, false; b.rows.More() && !isFull; rows++ {
		before := b.rows
		b.rows.Next(b.values, b.indicators)
		alone := b.goesAlone()
		if rows > 0 && alone {
			b.rows = before
			break
		} else if rows > 0 {
			q.SQL = append(q.SQL, ',')
		}
		if err := b.text.appendRow(&q, b.values, b.indicators); err != nil {
			return q, 0, err
		}
		for _, v := range b.values {
			valueBytes += len(v.Data)
		}
		isFull = alone || len(q.Params)+len(b.values) > math.MaxUint16 || len(q.SQL)+valueBytes >= maxBulkStepBytes
	}
	q.SQL = append(q.SQL, b.text.Text[b.text.to:]...)
	return q, rows, nil
}

// goesAlone reports whether the last row needs a step of its own. Without a strict sql_mode, only an INSERT of one row rejects a forbidden NULL.
func (b *bulk) goesAlone() bool {
	isLenient := b.text.Dialect.Mode&sqltext.Strict == 0
	return !b.text.repeatable || isLenient && slices.Contains(b.indicators, wire.IsNull)
}

func (b *bulk) runStep(q wire.Query) error {
	const bytesPerValue = 64
	account := b.job.Memory
	defer account.Release(account.Mark())
	if err := account.Reserve(2*len(q.SQL) + bytesPerValue*len(q.Params)); err != nil {
		return err
	}
	s := sqltext.Statement{Memory: account}
	if err := s.Read(q.SQL, b.text.Dialect); err != nil {
		return err
	}
	return b.run(&s, b.statement.database, q.Params, true)
}

// addStep runs one of several steps, and adds its outcome to the total.
func (b *bulk) addStep(q wire.Query, rows uint64) (err error) {
	j, earlierID := &b.job, b.session.LastInsertID
	j.Reset()
	if b.text.returnsRows() {
		err = b.continueResult(q)
	} else {
		err = b.runStep(q)
	}
	if err != nil {
		return err
	}
	if b.generatedID == 0 {
		b.total.InsertID = j.InsertID
	}
	if b.text.inserts && b.session.LastInsertID != earlierID { // which changes only when the whole statement has ended
		b.generatedID, b.session.LastInsertID = cmp.Or(b.generatedID, b.session.LastInsertID), earlierID
	}
	b.records, b.duplicates = b.records+rows, b.duplicates+write.Duplicates(j)
	matched, changed := write.Updated(j)
	b.matched, b.changed = b.matched+matched, b.changed+changed
	b.total.HasRows, b.total.Sent = j.HasRows, b.total.Sent+j.Sent
	b.total.AffectedRows += j.AffectedRows
	b.total.Diagnostics.Merge(j.Diagnostics)
	return nil
}

// continueResult runs a step with RETURNING. All steps make one result, so only the first passes its columns on.
func (b *bulk) continueResult(q wire.Query) error {
	spool, err := b.job.NewSpool()
	if err != nil {
		return err
	}
	defer spool.Close()
	b.job.Sink = spool
	err = b.runStep(q)
	b.job.Sink = b.conn
	if err = cmp.Or(err, spool.WriteEOF(0, 0), spool.Replay()); err != nil {
		return err
	}
	for isColumn := true; isColumn; {
		payload, err := spool.ReadPacket()
		if err != nil {
			return err
		}
		isColumn = !wire.IsEOF(payload)
		if !b.total.HasRows {
			_ = b.conn.WritePacket(payload) // a fault shows when it is flushed
		}
	}
	_, err = b.unspool(spool, math.MaxUint64)
	return err
}
