package xa

import (
	"cmp"
	"errors"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/wire"
)

// Leave ends a step. If it failed, it is undone on all its shards. It returns what to tell the client.
func (t *Transaction) Leave(err error) error {
	s := &t.step
	err = cmp.Or(err, t.confirmSnapshots())
	inTransaction := len(s.borrowed) == 0 && len(s.conns) > 0
	hasSteppedAside := len(s.borrowed) > 0 && s.use > Peek && t.session.InTransaction
	for _, conn := range s.conns {
		if inTransaction || conn.Pinned {
			conn.Drain()
		}
		conn.StopCharging()
		conn.Record(false)
	}
	err = t.closeBracket(err)
	lostDecider := t.awaitEarlyRow()
	err = t.outcome(cmp.Or(lostDecider, err))
	for _, conn := range s.conns {
		s.restore(conn)
		if inTransaction && (err == nil || s.keepsPart) && s.use >= Write && !slices.Contains(s.unchanged, conn) {
			t.branchOn(conn.Shard, true).wrote = true
		}
	}
	err = t.giveBack(err)
	switch {
	case s.implicit && err == nil:
		err = t.commit()
	case errors.Is(err, ErrAgain):
		t.standBy(inTransaction)
	case errors.Is(err, ErrHalf):
		t.coordinator.Counts.HalvesRefused.Add(1)
		t.Rollback()
	case s.opens && wire.Code(err) == mysql.ER_CANT_EXECUTE_IN_READ_ONLY_TRANSACTION: // which on a server comes before the start
		t.carryOver(t.characteristics)
		t.Rollback()
	case wire.Code(err) == mysql.ER_LOCK_DEADLOCK && inTransaction && t.canReread():
		t.reopen()
	case s.implicit || wire.Code(err) == mysql.ER_LOCK_DEADLOCK && (inTransaction || hasSteppedAside):
		t.Rollback()
	case lostDecider != nil:
		t.Doom(err)
	case err != nil && inTransaction:
		t.ForbidReread()
		t.undo(err)
	case err == nil && s.unneeded != nil:
		t.freeUnneeded()
	}
	s.conns, s.borrowed, s.opens, s.implicit = s.conns[:0], s.borrowed[:0], false, false
	return err
}

// freeUnneeded starts those branches anew. If one is lost over that, it is missed when it is next needed.
func (t *Transaction) freeUnneeded() {
	var branches []branch
	for _, conn := range t.step.unneeded {
		b := t.branchOn(conn.Shard, true)
		b.locks, b.numbered = false, false
		branches = append(branches, *b)
	}
	finish(branches, rollBack)
	_ = t.start(branches)
}

// restore ends the step's snapshot and its clock on a connection.
func (s *step) restore(conn *backend.Conn) {
	if conn.Busy() || conn.Lost() {
		return
	}
	if s.snapshot {
		conn.Prepend("COMMIT")
	}
	if !s.clock.IsZero() {
		conn.Prepend("SET timestamp = DEFAULT")
	}
	if conn.Pinned { // any other is sent them with its next statement, or when it is released
		conn.Flush()
	}
}

// giveBack releases the connections on which the step has run outside any transaction, and returns its outcome.
func (t *Transaction) giveBack(err error) error {
	s := &t.step
	for _, conn := range s.borrowed {
		if err == nil && (s.use >= Write || s.use == Define) {
			err = t.coordinator.confirmCommit(conn)
		}
		if conn.Lost() && s.use >= Write && isCutShort(err) {
			err = wire.Errorf(wire.Code(err), "%v; the statement may or may not have been committed", err)
		}
		if s.use >= Write {
			t.reader.NoteWrite(conn.Shard)
		} else if s.use == Define {
			conn.Shard.NoteChange()
		}
		conn.Release()
	}
	return err
}

// outcome ends the watch over a step, and returns the step's error. A write that has succeeded
// stands even if it was overdue, but a read may have been cut short without an error, as SLEEP is.
func (t *Transaction) outcome(err error) error {
	s := &t.step
	err = cmp.Or(t.stopWatch(), t.explainStop(err))
	switch {
	case err == nil && s.use < Write && t.started.Load() < 0 && errors.Is(t.CheckTime(), errTimeout):
		return errTimeout
	case err != nil && len(s.conns) > 0:
		return t.markConflict(err)
	}
	return err
}

// isCutShort reports whether an error may stand for a reply that never came.
func isCutShort(err error) bool {
	code := wire.Code(err)
	return code == mysql.ER_QUERY_ON_FOREIGN_DATA_SOURCE || code == mysql.ER_QUERY_INTERRUPTED || code == wire.CodeQueryTimeout
}

// MayEndTransaction reports whether a server can roll back the whole transaction with an error, as some settings make it do.
func MayEndTransaction(err error) bool {
	code := wire.Code(err)
	return code == mysql.ER_CHECKREAD || code == mysql.ER_LOCK_WAIT_TIMEOUT || code == mysql.ER_LOCK_TABLE_FULL
}

// undo takes back a failed step, or dooms the transaction if a shard has lost more than that.
// If a server has ended the transaction as one server would, the session is simply left outside it.
func (t *Transaction) undo(cause error) {
	s, isSound := &t.step, true
	if s.undoable {
		isSound = broadcast(plain(s.conns), toAll(string(plan.RollbackSavepoint)+undoPoint)) == nil
	}
	isSound = askEach(s.conns, (*backend.Conn).Ping) == nil && isSound
	hasEnded := slices.ContainsFunc(s.conns, func(conn *backend.Conn) bool { return !conn.Lost() && !conn.InTransaction() })
	switch {
	case hasEnded && MayEndTransaction(cause):
		t.Rollback()
	case hasEnded || !isSound:
		t.Doom(cause)
	}
}

// Doom rolls back, but keeps the session in its transaction, so that what follows cannot run in autocommit.
func (t *Transaction) Doom(cause error) {
	t.Rollback()
	t.session.InTransaction = true
	t.doomed = wire.Errorf(mysql.ER_XA_RBROLLBACK, "The transaction has been rolled back; send ROLLBACK and run it again. Cause: %v", cause)
}

// Abandon closes every connection that the session holds, whatever state it is in.
func (t *Transaction) Abandon() {
	for _, conn := range t.step.conns {
		conn.StopCharging()
	}
	_ = t.stopWatch() // nobody is left to tell
	t.stopClock()
	if confirm := t.step.confirm; confirm != nil {
		_ = confirm(errClientLeft) // which leaves the barrier
	}
	for _, b := range append(plain(t.step.borrowed), t.branches...) {
		b.conn.Close()
		b.conn.Release()
	}
	for _, conn := range t.pinned {
		conn.Close()
	}
	t.step, t.branches, t.early = step{}, nil, earlyRow{}
}
