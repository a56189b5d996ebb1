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

// Use says what a statement does on its shards.
type Use uint8

// The values of Use, from the least that a statement can need to the most.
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

// A statement is what lies between Enter and Leave.
type statement struct {
	conns     []*backend.Conn
	unchanged []*backend.Conn
	workbench *backend.Conn
	use       Use
	borrowed  []*backend.Conn // those that belong to no transaction
	opens     bool            // it has started the transaction
	implicit  bool            // the transaction is the statement's own
	undoable  bool            // its branches have a savepoint from before it
	keepsPart bool
	commits   bool // it is the first step of a commit in two phases
	snapshot  bool
	clock     bool

	leaveFence func() bool // while its snapshots have yet to be confirmed
}

// Enter returns a connection for each shard, valid until Leave, which must follow unless there is an error.
// Unless now is zero, it is the NOW() of all the shards.
func (t *Transaction) Enter(shards []*backend.Shard, use Use, now time.Time, catalog uint64) ([]*backend.Conn, error) {
	s, several, scans := &t.statement, len(shards) > 1, use == Scan
	if scans {
		use = Read
	}
	*s = statement{use: use, conns: s.conns[:0], borrowed: s.borrowed[:0], unchanged: s.unchanged[:0]}
	need := t.need(catalog)
	if use > Peek && !t.session.InTransaction {
		if t.session.Autocommit && several && use < Share { // it gets a snapshot, which suits any characteristics
			t.next = plan.Characteristics{}
		}
		s.implicit = t.session.Autocommit && (t.next != plan.Characteristics{} || several && use >= Share || use == Atomic)
		if s.opens = s.implicit || !t.session.Autocommit; s.opens {
			t.open("")
		}
	}
	if (use == Read || use == Reread) && t.session.InTransaction && t.characteristics.Isolation == "SERIALIZABLE" {
		s.use = Share
	}
	err := t.connect(shards, need)
	if err == nil && (use >= Write || use == Define) {
		err = t.checkWritable(s.conns...)
		for i := 0; err == nil && i < len(s.borrowed); i++ { // on these, the statement commits by itself
			err = s.borrowed[i].ConfirmWritable()
		}
	}
	switch {
	case err != nil:
	case !t.session.InTransaction && (use == Read || use == Reread) && several && t.coordinator.fence != nil && !slices.ContainsFunc(s.conns, t.isReplica):
		if s.snapshot, err = true, t.startSnapshots(); err == nil && !scans {
			err = t.confirmSnapshots()
		}
	case !t.session.InTransaction && use == Reread:
		s.snapshot, err = true, broadcast(plain(s.conns), toAll(t.ownSnapshot()...))
	case use >= Write && (several || use == Atomic) && !s.implicit:
		err = broadcast(plain(s.conns), toAll(string(plan.SetSavepoint)+undoPoint))
		s.undoable = err == nil
	}
	if s.clock = err == nil && !now.IsZero() && !need.Settings.Has("timestamp"); s.clock {
		err = broadcast(plain(s.conns), toAll("SET timestamp = "+session.Timestamp(now)))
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
	t.statement.unchanged = append(t.statement.unchanged, conn)
}

// KeepsPart notes that the statement may have written even if it fails, as a procedure can.
func (t *Transaction) KeepsPart() { t.statement.keepsPart = true }

// Leave ends a statement. If it failed, it is undone on all its shards. It returns what to tell the client.
func (t *Transaction) Leave(err error) error {
	s := &t.statement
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
		switch {
		case conn.Busy() || conn.Lost():
		case s.snapshot && s.clock:
			conn.PostAndForget("COMMIT", "SET timestamp = DEFAULT")
		case s.snapshot:
			conn.PostAndForget("COMMIT")
		case s.clock:
			conn.PostAndForget("SET timestamp = DEFAULT")
		}
		if inTransaction && (err == nil || s.keepsPart) && s.use >= Write && !slices.Contains(s.unchanged, conn) {
			t.branchOn(conn.Shard, true).wrote = true
		}
	}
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

// outcome ends the watch over a step, and returns the step's error. A write that has succeeded
// stands even if it was overdue, but a read may have been cut short without an error, as SLEEP is.
func (t *Transaction) outcome(err error) error {
	s := &t.statement
	err = cmp.Or(t.stopWatch(), t.explainStop(err))
	switch {
	case err == nil && s.use < Write && t.watched.started.Load() < 0 && errors.Is(t.CheckTime(), errTimeout):
		return errTimeout
	case err != nil && len(s.conns) > 0:
		return t.retryIfOurs(err, s.conns[0])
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

// undo takes back a failed statement, or dooms the transaction if a shard has lost more than that.
// If a server has ended the transaction as one server would, the session is simply left outside it.
func (t *Transaction) undo(cause error) {
	isSound := true
	if t.statement.undoable {
		isSound = broadcast(plain(t.statement.conns), toAll(string(plan.RollbackSavepoint)+undoPoint)) == nil
	}
	for _, conn := range t.statement.conns {
		lost := conn.Ping()
		hasEnded := lost == nil && conn.End.Status&mysql.SERVER_STATUS_IN_TRANS == 0
		if hasEnded && mayEndTransaction(cause) {
			t.Rollback()
			return
		}
		isSound = isSound && lost == nil && !hasEnded
	}
	if !isSound {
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
	for _, conn := range t.statement.conns {
		conn.StopCharging()
	}
	_ = t.stopWatch() // nobody is left to tell
	t.stopClock()
	if leave := t.statement.leaveFence; leave != nil {
		leave()
	}
	for _, b := range append(plain(t.statement.borrowed), t.branches...) {
		b.conn.Close()
		b.conn.Release()
	}
	for _, conn := range t.pinned {
		conn.Close()
	}
	t.statement, t.branches = statement{}, nil
}
