package ddl

import (
	"errors"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Changes take turns by a named lock on the home shard. The change whose turn it is may be waiting for a transaction, and that for
// a session's LOCK TABLES. No server would see the deadlock if that session then waited for the turn, so it gives way to a stalled change.

// stalledRounds is after how many attempts at its locks a change counts as stalled.
const stalledRounds = 3

var errStalledTurn = errors.New("the change whose turn it is has stalled")

func (w *waiter) turnLock(suffix string) string {
	return sqltext.QuoteText(schema.ChangeLockName(w.shards[schema.Home].Shard.Identity().Cluster) + suffix)
}

func (w *waiter) stalledLock() string { return w.turnLock(":stalled") }

// inTurn waits for the turn, and keeps it while apply runs.
func (w *waiter) inTurn(apply func() error) error {
	home := w.shards[schema.Home].Conn
	defer releaseNamed(home, w.turnLock(""))
	err := w.patiently(func(int) error {
		err := takeNamed(home, "GET_LOCK("+w.turnLock("")+", 1)")
		if isLockConflict(err) && w.job.Held.Locked != nil && isLockConflict(takeNamed(home, "IS_FREE_LOCK("+w.stalledLock()+")")) {
			return errStalledTurn
		}
		return err
	})
	switch {
	case errors.Is(err, errStalledTurn):
		return wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT, "Lock wait timeout exceeded; another schema change is waiting, perhaps for this session's LOCK TABLES")
	case isLockConflict(err):
		return wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT, "Lock wait timeout exceeded; another schema change is under way")
	case err != nil:
		return err
	}
	w.hasTurn = true
	return apply()
}

// markStalled tells those who wait for the turn that the change cannot get its locks, until unmark is called.
func (w *waiter) markStalled() (unmark func()) {
	home := w.shards[schema.Home].Conn
	_ = takeNamed(home, "GET_LOCK("+w.stalledLock()+", 0)") // the next attempt finds out about a lost connection
	return func() { releaseNamed(home, w.stalledLock()) }
}
