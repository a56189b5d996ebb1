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

func (c *change) turnLock(suffix string) string {
	return sqltext.QuoteText(schema.ChangeLockName(c.shards[schema.Home].Shard.Identity().Cluster) + suffix)
}

func (c *change) stalledLock() string { return c.turnLock(":stalled") }

func (c *change) inTurn(apply func(*change) error) error {
	home := c.shards[schema.Home].Conn
	defer releaseNamed(home, c.turnLock(""))
	err := c.patiently(func(int) error {
		err := takeNamed(home, "GET_LOCK("+c.turnLock("")+", 1)")
		if isLockConflict(err) && c.Held.Locked != nil && isLockConflict(takeNamed(home, "IS_FREE_LOCK("+c.stalledLock()+")")) {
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
	c.hasTurn = true
	return apply(c)
}

// markStalled tells those who wait for the turn that the change cannot get its locks, until unmark is called.
func (c *change) markStalled() (unmark func()) {
	home := c.shards[schema.Home].Conn
	_ = takeNamed(home, "GET_LOCK("+c.stalledLock()+", 0)") // the next attempt finds out about a lost connection
	return func() { releaseNamed(home, c.stalledLock()) }
}
