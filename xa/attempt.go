package xa

import (
	"errors"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/readsplit"
)

// maxAttempts is how often a statement may be run. The last attempt uses no replica.
const maxAttempts = 3

// maxRestarts is how often it may also be run again as the victim of a deadlock. Each time, another transaction has got further.
const maxRestarts = 100

// An attempt is one run of a client's statement, and what it must go back to if there is to be another.
type attempt struct {
	number        int
	started       backend.Moment
	wantsPrimary  bool
	shunsReplicas bool               // as they have not come to one state
	replicas      []*backend.Backend // that it has used as replicas; one may since have become the primary

	shape    []byte // of the statement
	restarts int    // after deadlocks
	isFinal  bool   // it has done something that cannot be done again

	runs          runs
	vainScoutings int
	wasSuspended  bool  // between two runs
	hush          *hush // which may last for the next run too, so that the two can agree

	untouched             bool // the session had no branch
	inTransaction         bool
	next, characteristics plan.Characteristics
	savepoints            []string

	hasOnlyRead bool                 // its branches could be opened anew, as reread.go tells
	hasSnapshot bool                 // so that some of them would have to read again
	reads       []backend.Transcript // of each, from then until it has
}

// Start precedes each of the client's statements. Rest must follow.
func (t *Transaction) Start(now backend.Moment, s *sqltext.Statement) {
	t.startClock(now)
	t.attempt = attempt{
		number: 1, started: now, wantsPrimary: s.WantsPrimary, shape: s.Shape, replicas: t.attempt.replicas[:0],
		untouched: len(t.branches) == 0 && t.doomed == nil, inTransaction: t.session.InTransaction,
		next: t.next, characteristics: t.characteristics, savepoints: t.savepoints,
	}
	t.noteReads()
}

// ForbidRetry notes that the statement is about to do something that must not be done twice.
func (t *Transaction) ForbidRetry() { t.attempt.isFinal = true }

// Retry is for a read or write that has failed before the client has heard anything of it. It reports whether that
// has had no effect and could now succeed: because a replica is to blame, the shard has a new primary, or it was a deadlock's victim.
func (t *Transaction) Retry(err error) bool {
	a, blamed := &t.attempt, backend.Blame(err)
	switch code := wire.Code(err); {
	case a.isFinal || errors.Is(err, ErrHalf) || t.stop.Err() != nil:
		return false
	case code == mysql.ER_LOCK_DEADLOCK || code == mysql.ER_CHECKREAD:
		return t.retryAfterConflict()
	case a.number == maxAttempts || blamed == nil:
		return false
	case !a.untouched && (code != mysql.ER_CONNECT_TO_FOREIGN_DATA_SOURCE || t.doomed != nil):
		return false
	case slices.Contains(a.replicas, blamed) && blamed != blamed.Shard.Primary():
		t.reader.NoteFailure(blamed)
	case code == mysql.ER_QUERY_ON_FOREIGN_DATA_SOURCE || backend.IsRerouted(err):
		return false
	default:
		if a.untouched { // it must hold no locks while it waits
			t.dropBranches()
		}
		if !t.reader.AwaitSwitch(blamed.Shard, a.started) {
			return false
		}
	}
	t.Restart()
	a.number++
	t.coordinator.Counts.Retries.Add(1)
	return true
}

// retryAfterConflict is Retry for a statement whose branches have been rolled back.
func (t *Transaction) retryAfterConflict() bool {
	a := &t.attempt
	if !a.hasOnlyRead || a.restarts == maxRestarts {
		return false
	}
	if a.hasSnapshot && !t.reread() {
		return false
	}
	a.untouched = !a.hasSnapshot // only reread leaves it branches
	t.Restart()
	a.restarts++
	t.coordinator.Counts.Retries.Add(1)
	return true
}

// Restart is for a statement that has had no effect, and is to run again.
func (t *Transaction) Restart() {
	t.attempt.replicas = t.attempt.replicas[:0]
	if a := &t.attempt; a.untouched {
		t.Rollback()
		t.next, t.characteristics, t.savepoints = a.next, a.characteristics, a.savepoints
		t.session.InTransaction, t.session.ReadOnly = a.inTransaction, a.characteristics.Access == readOnly
	}
}

// objection returns why the statement cannot use replicas, if it reads.
func (t *Transaction) objection(shards int) readsplit.Reason {
	switch use := t.step.use; {
	case use < Read || use > Reread:
		return readsplit.Locking
	case t.attempt.wantsPrimary || t.pinned != nil || t.HoldsTables:
		return readsplit.Requested
	case t.session.InTransaction && (t.snapshot || !t.session.ReadOnly && !t.step.implicit):
		return readsplit.InTransaction
	case t.attempt.number == maxAttempts:
		return readsplit.Unavailable
	case t.attempt.shunsReplicas || t.session.InTransaction && t.wariness.shunsReplicas:
		return readsplit.Lagging
	}
	return t.reader.Objection(shards)
}

// choose returns a backend for each shard, valid until the next call.
func (t *Transaction) choose(shards []*backend.Shard, objection readsplit.Reason) (_ []*backend.Backend, err error) {
	use := t.step.use
	if use >= Read && use <= Lock {
		t.chosen = t.reader.Replicas(t.chosen[:0], shards, objection)
	} else {
		t.chosen = append(t.chosen[:0], make([]*backend.Backend, len(shards))...)
	}
	t.asReplicas = t.asReplicas[:0]
	for i, replica := range t.chosen {
		if replica != nil {
			t.asReplicas, t.attempt.replicas = append(t.asReplicas, replica), append(t.attempt.replicas, replica)
		} else if t.chosen[i], err = t.reader.Primary(shards[i], use >= Share || use == Define || t.session.InTransaction && !t.session.ReadOnly); err != nil {
			return nil, err
		}
	}
	return t.chosen, nil
}

// UsesReplicas reports whether the client's statement, or its transaction, has read from one.
func (t *Transaction) UsesReplicas() bool {
	return len(t.attempt.replicas) > 0 || slices.ContainsFunc(t.branches, func(b branch) bool { return b.replica })
}

// isReplica is for a connection to one of the backends that choose has just returned.
func (t *Transaction) isReplica(conn *backend.Conn) bool {
	return slices.Contains(t.asReplicas, conn.Backend)
}

// markConflict marks, for Retry, a conflict that one server might not have had, as it runs a statement in one piece.
func (t *Transaction) markConflict(err error) error {
	s, code := &t.step, wire.Code(err)
	isVictim := errors.Is(err, errDeadlock) || code == mysql.ER_LOCK_DEADLOCK && len(s.conns) > 1 && !errors.Is(err, ErrHalf)
	isOutdated := code == mysql.ER_CHECKREAD && !t.attempt.inTransaction && t.session.Autocommit
	if isVictim && s.repeatable || isOutdated {
		return s.conns[0].Backend.Conflict(err)
	}
	return err
}

// checkWritable returns an error unless each connection is to its shard's one primary.
func (t *Transaction) checkWritable(conns ...*backend.Conn) error {
	for _, conn := range conns {
		if err := t.reader.CheckWritable(conn.Backend); err != nil {
			return err
		}
	}
	return nil
}
