package ddl

import (
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// A server cannot have both LOCK TABLES and XA on one connection, so the session's locks are held by others.
// A READ lock is the servers' own. A WRITE lock would shut out the session itself: in its place stands
// the table's gate, and the servers' lock is taken only to wait for those who are past that.

// LockTables takes all of its locks or none. It lets go after each second of waiting, since no server would see a deadlock.
func LockTables(j *job.Job, l *plan.LockTables) error {
	if !l.Unlocks || j.Held.Locked != nil {
		if err := j.Tx.CommitImplicitly(); err != nil {
			return err
		}
	}
	j.UnlockTables()
	if l.Unlocks {
		return nil
	}
	if j.Session.Settings.ReadOnly && slices.ContainsFunc(l.Locks, func(lock plan.TableLock) bool { return lock.Writes }) {
		return wire.Errorf(mysql.ER_CANT_EXECUTE_IN_READ_ONLY_TRANSACTION, "Cannot execute statement in a READ ONLY transaction.")
	}
	locker := &tableLocker{Job: j, locks: l.Locks, isOverdue: j.LockDeadline()}
	err := j.Patiently(lockPause, func() (bool, error) {
		err := locker.try()
		if isLockConflict(err) {
			j.UnlockTables()
			locker.retries = min(locker.retries+1, maxLockRetries)
			return false, nil
		}
		return true, err
	})
	if err == nil {
		err = locker.checkFinished()
	}
	if err != nil {
		j.UnlockTables()
		return err
	}
	j.Held.Locked, j.Tx.HoldsTables = map[schema.TableName]bool{}, true
	for _, lock := range l.Locks {
		j.Held.Locked[j.Plan.Database.NameOf(lock.Table)] = lock.Writes
	}
	return nil
}

// maxLockRetries bounds the seconds for which one attempt keeps its gates closed.
const maxLockRetries = 5

// A tableLocker is LOCK TABLES while it runs.
type tableLocker struct {
	*job.Job
	locks     []plan.TableLock
	isOverdue func() bool
	retries   int
}

// try leaves its connections among the session's Lockers, also if it fails.
func (l *tableLocker) try() error {
	home, err := l.borrow(schema.Home)
	if err != nil {
		return err
	}
	written := l.gates(true)
	err = closeGates(home.Conn, written...)
	if err == nil && written != nil {
		err = announce(l.Job)
	}
	if err != nil {
		return err
	}
	shards := shardConns{home}
	for number := 1; number < len(l.Cluster().Shards); number++ {
		if !slices.ContainsFunc(l.locks, func(lock plan.TableLock) bool { return lock.Table.Holders.Has(number) }) {
			continue
		}
		on, err := l.borrow(number)
		if err != nil {
			return err
		}
		shards = append(shards, on)
	}
	if written != nil {
		err = l.drain(shards, written)
	}
	if err != nil {
		return err
	}
	return l.lockForReading(shards)
}

func (l *tableLocker) borrow(number int) (*shardConn, error) {
	need := backend.Need{Catalog: l.Snapshot.Version, Settings: session.None.With(ownVariables(l.Statement.Dialect))}
	conn, err := l.Tx.BorrowApart(l.Cluster().Shards[number], need)
	if err != nil {
		return nil, err
	}
	l.Held.Lockers = append(l.Held.Lockers, conn)
	return &shardConn{Conn: conn, job: l.Job, number: number}, nil
}

// gates returns the tables that are to be locked for writing, or the others, in locking order.
func (l *tableLocker) gates(writes bool) (tables []string) {
	for _, lock := range l.locks {
		if lock.Writes == writes {
			tables = append(tables, l.Plan.Database.NameOf(lock.Table).Table)
		}
	}
	slices.Sort(tables)
	return tables
}

// list gives each connection the locks of one mode.
func (l *tableLocker) list(shards shardConns, mode string) {
	for _, on := range shards {
		on.locks = nil
		for _, lock := range l.locks {
			isRead := !lock.Writes && lock.Table.ViewText == "" // a view's tables are listed too, and may be written
			isWanted := lock.Writes && mode == "WRITE" || isRead && mode == "READ"
			for part := 0; isWanted && lock.Table.Holders.Has(on.number) && part < lock.Table.Parts(); part++ {
				on.addLock(lock.Table.NameAt(schema.Site{Shard: on.number, Part: part}), mode)
			}
		}
	}
}

// drain waits for the transactions that are past the gates, shuts those, and then waits for any that had queued behind it.
func (l *tableLocker) drain(shards shardConns, gates []string) error {
	l.list(shards, "WRITE")
	err := lockAllWithin(shards, l.retries, l.isOverdue)
	if err != nil {
		return err
	}
	shutGates(shards[schema.Home].Conn, gates...)
	unlockAll(shards)
	err = lockAll(shards)
	unlockAll(shards)
	return err
}

// lockForReading takes the READ locks, and gives back the connections that hold nothing.
func (l *tableLocker) lockForReading(shards shardConns) error {
	l.list(shards, "READ")
	err := lockAll(shards)
	for _, on := range shards {
		if err == nil && (on.isLocked || on.number == schema.Home) {
			err = l.checkUnclaimed(on)
		}
	}
	if err != nil {
		return err
	}
	l.Held.Lockers = nil
	for _, on := range shards {
		if on.isLocked || on.number == schema.Home {
			l.Held.Lockers = append(l.Held.Lockers, on.Conn)
		} else {
			on.Release()
		}
	}
	return nil
}

// checkUnclaimed fails if a table that is locked for reading is being altered, or has another session's WRITE lock, which is nothing but its gate.
func (l *tableLocker) checkUnclaimed(on *shardConn) error {
	var tests []string
	for _, table := range l.gates(false) {
		tests = append(tests, "IS_FREE_LOCK("+alteringLock(on.Conn, table)+")")
		if on.number == schema.Home {
			tests = append(tests, "IS_FREE_LOCK("+job.GateLock(on.Shard, table)+")")
		}
	}
	if tests == nil {
		return nil
	}
	return takeNamed(on.Conn, strings.Join(tests, " AND "))
}

// checkFinished refuses a table whose change was interrupted, since the holder of a lock passes no gate. None can be under way now.
func (l *tableLocker) checkFinished() error {
	for _, lock := range l.locks {
		if !mayHaveIntent(l.Job, lock.Table) {
			continue
		}
		intent, err := l.Cluster().Intents().Find(l.Tx.Context(), strings.ToLower(lock.Table.Name()))
		if err != nil {
			return err
		} else if intent != nil {
			return intent.Refusal()
		}
	}
	return nil
}
