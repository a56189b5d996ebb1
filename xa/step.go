package xa

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// Use says what a step does on its shards.
type Use uint8

// The values of Use, from the least that a step can need to the most.
const (
	Define Use = iota // like Peek, and it is not interrupted, since it could not be undone
	Peek              // it needs no transaction, and starts none
	Read              // it reads, from one snapshot where the session has no transaction
	Scan              // like Read, and it waits for nothing before its first reply, so its snapshots can travel with its queries
	Reread            // like Read, with several queries to a shard that must see the same rows; see Repeatable
	Share             // it reads and takes shared locks
	Lock              // it reads and takes exclusive locks
	Write             // it changes rows
	Atomic            // it changes rows, and may be undone after it has succeeded, even on one shard
)

const undoPoint = "_shardgate_statement"

// A step is what lies between Enter and Leave. Most statements have one.
type step struct {
	conns      []*backend.Conn
	unchanged  []*backend.Conn
	recallable []*backend.Conn // those whose branches have nothing but what this step is about to do
	workbench  *backend.Conn
	use        Use
	borrowed   []*backend.Conn // those that belong to no transaction
	opens      bool            // it has started the transaction
	implicit   bool            // the transaction is the statement's own
	undoable   bool            // its branches have a savepoint from before it
	keepsPart  bool
	commits    bool // it is the first step of a commit in two phases
	snapshot   bool
	clock      bool
	repeatable bool // its statement could be rolled back and run again unseen

	leaveFence func() bool // while its snapshots have yet to be confirmed
}

// Enter returns a connection for each shard, valid until Leave, which must follow unless there is an error.
// Unless now is zero, it is the NOW() of all the shards.
func (t *Transaction) Enter(shards []*backend.Shard, use Use, now time.Time, catalog uint64) ([]*backend.Conn, error) {
	s, scans := &t.step, use == Scan
	if scans {
		use = Read
	}
	*s = step{use: use, conns: s.conns[:0], borrowed: s.borrowed[:0], unchanged: s.unchanged[:0], recallable: s.recallable[:0]}
	s.repeatable = t.attempt.holdsNothing && !t.attempt.isFinal && t.pinned == nil
	t.openIfNeeded(len(shards) > 1)
	if t.locksReads() && (use == Read || use == Reread) {
		s.use = Share
	}
	err := t.connect(shards, t.need(catalog))
	if err == nil {
		err = t.ready(scans)
	}
	if err == nil {
		err = t.setClock(now)
	}
	if err == nil && use == Define {
		t.Exempt()
		err = t.CheckTime()
	} else if err == nil {
		err = t.startWatch()
	}
	if err != nil {
		return nil, t.Leave(err)
	}
	return s.conns, nil
}

// openIfNeeded starts the session's transaction if autocommit is off, or one of the step's own if it needs that to be atomic.
func (t *Transaction) openIfNeeded(spansShards bool) {
	s := &t.step
	if s.use <= Peek || t.session.InTransaction {
		return
	}
	if t.session.Autocommit && spansShards && s.use < Share { // it gets a snapshot, which suits any characteristics
		t.next = plan.Characteristics{}
	}
	needsOwn := t.next != plan.Characteristics{} || spansShards && s.use >= Share || s.use == Atomic
	s.implicit = t.session.Autocommit && needsOwn
	s.opens = s.implicit || !t.session.Autocommit
	if s.opens {
		t.open("")
	}
}

func (t *Transaction) locksReads() bool {
	return t.session.InTransaction && t.characteristics.Isolation == serializable
}

// MayLockReads reports whether the next plain read may wait for row locks.
func (t *Transaction) MayLockReads() bool {
	if t.session.InTransaction {
		return t.locksReads()
	}
	return cmp.Or(t.next.Isolation, t.session.Settings.Isolation) == serializable
}

// ready gives the step's connections what its use needs: a snapshot, a savepoint, or word that they take writes.
func (t *Transaction) ready(scans bool) error {
	s := &t.step
	switch {
	case s.use >= Write || s.use == Define:
		return t.readyToWrite()
	case t.session.InTransaction || s.use != Read && s.use != Reread:
	case len(s.conns) > 1 && t.coordinator.fence != nil && !slices.ContainsFunc(s.conns, t.isReplica):
		s.snapshot = true
		if err := t.startSnapshots(); err != nil || scans {
			return err
		}
		return t.confirmSnapshots()
	case s.use == Reread:
		s.snapshot = true
		prepend(s.conns, t.ownSnapshot()...)
	}
	return nil
}

func (t *Transaction) readyToWrite() error {
	s := &t.step
	if err := t.checkWritable(s.conns...); err != nil {
		return err
	}
	s.undoable = s.use >= Write && (len(s.conns) > 1 || s.use == Atomic) && !s.implicit
	if s.undoable {
		prepend(s.conns, string(plan.SetSavepoint)+undoPoint)
	}
	return confirmWritable(s.borrowed) // on these, the statement commits by itself
}

// setClock gives all the step's connections one NOW().
func (t *Transaction) setClock(now time.Time) error {
	s := &t.step
	s.clock = !now.IsZero() && !t.session.Settings.Has("timestamp")
	if !s.clock {
		return nil
	}
	prepend(s.conns, "SET timestamp = "+session.Timestamp(now))
	if s.use >= Write || s.use == Define {
		return confirmSent(s.borrowed)
	}
	return nil
}

func (t *Transaction) need(catalog uint64) backend.Need {
	return backend.Need{Settings: t.session.Settings, FoundRows: t.session.FoundRows, Catalog: catalog, Stop: t.watched.stop}
}

// Repeatable reports whether the next statement can have one snapshot per shard for all its queries.
func (t *Transaction) Repeatable() bool {
	if t.session.InTransaction {
		return t.characteristics.Isolation == repeatableRead
	}
	return t.session.Autocommit || cmp.Or(t.next.Isolation, t.session.Settings.Isolation) == repeatableRead
}

// Unchanged notes that a write found no row on a connection, which then need not be prepared.
func (t *Transaction) Unchanged(conn *backend.Conn) {
	t.step.unchanged = append(t.step.unchanged, conn)
}

// KeepsPart notes that the statement may have written even if it fails, as a procedure can.
func (t *Transaction) KeepsPart() { t.step.keepsPart = true }

// Leave ends a step. If it failed, it is undone on all its shards. It returns what to tell the client.
func (t *Transaction) Leave(err error) error {
	s := &t.step
	err = cmp.Or(err, t.confirmSnapshots())
	inTransaction := len(s.borrowed) == 0 && len(s.conns) > 0
	for _, conn := range s.conns {
		if inTransaction || conn.Pinned {
			conn.Drain()
		}
		conn.StopCharging()
	}
	err = t.outcome(err)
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
	case s.opens && wire.Code(err) == mysql.ER_CANT_EXECUTE_IN_READ_ONLY_TRANSACTION: // which on a server comes before the start
		t.carryOver(t.characteristics)
		t.Rollback()
	case s.implicit || wire.Code(err) == mysql.ER_LOCK_DEADLOCK && inTransaction:
		t.Rollback()
	case err != nil && inTransaction:
		t.undo(err)
	}
	s.conns, s.borrowed, s.opens, s.implicit = s.conns[:0], s.borrowed[:0], false, false
	return err
}

// restore ends the step's snapshot and its clock on a connection.
func (s *step) restore(conn *backend.Conn) {
	if conn.Busy() || conn.Lost() {
		return
	}
	if s.snapshot {
		conn.Prepend("COMMIT")
	}
	if s.clock {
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
	case err == nil && s.use < Write && t.watched.started.Load() < 0 && errors.Is(t.CheckTime(), errTimeout):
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

// mayEndTransaction reports whether a server can roll back the whole transaction with an error, as some settings make it do.
func mayEndTransaction(err error) bool {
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
	case hasEnded && mayEndTransaction(cause):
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
	if leave := t.step.leaveFence; leave != nil {
		leave()
	}
	for _, b := range append(plain(t.step.borrowed), t.branches...) {
		b.conn.Close()
		b.conn.Release()
	}
	for _, conn := range t.pinned {
		conn.Close()
	}
	t.step, t.branches = step{}, nil
}
