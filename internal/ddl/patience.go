package ddl

import (
	"context"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/guard"
	"shardgate/internal/job"
	"shardgate/internal/wire"
)

// DDL never waits long for a lock at a stretch. Whoever has the lock may be waiting behind it on another
// connection or shard, where no server sees the deadlock. So it lets go, pauses, and tries again.

const (
	lockPause   = 4 * job.GatePause // between attempts, in which those at a gate get through
	longestWait = 30 * time.Second  // at a stretch
)

func isLockConflict(err error) bool {
	code := wire.Code(err)
	return code == mysql.ER_LOCK_WAIT_TIMEOUT || code == mysql.ER_LOCK_DEADLOCK
}

// isOverdue reports whether the change has run out of patience. One that cannot be undone has more.
func (c *change) isOverdue() bool {
	return time.Since(c.started) >= c.patience && (!c.isCommitted || c.hasGivenUp())
}

// patiently repeats an attempt that fails for a lock, and that has then had no effect. Rounds count from 0.
func (c *change) patiently(attempt func(round int) error) error {
	unmark := func() {}
	defer func() { unmark() }()
	for round := 0; ; round++ {
		if round == stalledRounds && c.hasTurn {
			unmark = c.markStalled()
		}
		err := c.stoppable(func() error { return attempt(round) })
		if !isLockConflict(err) {
			return err
		} else if c.isOverdue() {
			return job.ErrLockTimeout
		}
		if err := c.Tx.CheckClient(); err != nil && !c.isCommitted {
			return err
		}
		time.Sleep(lockPause)
	}
}

// stoppable lets KILL end some work, unless it is too late to give the change up.
func (c *change) stoppable(work func() error) error {
	if c.isCommitted {
		return work()
	}
	stopped := c.Tx.Context()
	if stopped.Err() != nil {
		return context.Cause(stopped)
	}
	ended := make(chan struct{})
	var canceller guard.Group
	var atRisk []*shardConn
	canceller.Go(func() {
		select {
		case <-stopped.Done():
			atRisk = c.cancelUntil(ended)
		case <-ended:
		}
	})
	err := work()
	close(ended)
	canceller.Wait() // so that no later query is hit
	for _, on := range atRisk {
		on.Close()
	}
	if err != nil && stopped.Err() != nil {
		return context.Cause(stopped)
	}
	return err
}

// cancelUntil stops query after query. It returns the connections that a KILL may yet reach.
func (c *change) cancelUntil(ended <-chan struct{}) (atRisk []*shardConn) {
	for {
		for _, on := range c.shards {
			if isOver := on.Canceller()(); !isOver {
				atRisk = append(atRisk, on)
			}
		}
		select {
		case <-ended:
			return atRisk
		case <-time.After(lockPause):
		}
	}
}
