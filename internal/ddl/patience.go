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

// A waiter waits for a change's locks, and for its turn.
type waiter struct {
	*progress
	job    *job.Job
	shards shardConns

	started  time.Time
	patience time.Duration // with locks
	givesUp  time.Time     // on a shard that fails once the change is committed; zero until one does
	hasTurn  bool
}

func isLockConflict(err error) bool {
	code := wire.Code(err)
	return code == mysql.ER_LOCK_WAIT_TIMEOUT || code == mysql.ER_LOCK_DEADLOCK
}

// isOverdue reports whether the change has run out of patience. One that cannot be undone has more.
func (w *waiter) isOverdue() bool {
	return time.Since(w.started) >= w.patience && (!w.isCommitted || w.hasGivenUp())
}

// patiently repeats an attempt that fails for a lock, and that has then had no effect. Rounds count from 0.
func (w *waiter) patiently(attempt func(round int) error) error {
	unmark := func() {}
	defer func() { unmark() }()
	for round := 0; ; round++ {
		if round == stalledRounds && w.hasTurn {
			unmark = w.markStalled()
		}
		err := w.stoppable(func() error { return attempt(round) })
		if !isLockConflict(err) {
			return err
		} else if w.isOverdue() {
			return job.ErrLockTimeout
		}
		if err := w.job.Tx.CheckClient(); err != nil && !w.isCommitted {
			return err
		}
		time.Sleep(lockPause)
	}
}

// stoppable lets KILL end some work, unless it is too late to give the change up.
func (w *waiter) stoppable(work func() error) error {
	if w.isCommitted {
		return work()
	}
	stopped := w.job.Tx.Context()
	if stopped.Err() != nil {
		return context.Cause(stopped)
	}
	ended := make(chan struct{})
	var canceller guard.Group
	var atRisk shardConns
	canceller.Go(func() {
		select {
		case <-stopped.Done():
			atRisk = w.shards.cancelUntil(ended)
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
func (shards shardConns) cancelUntil(ended <-chan struct{}) (atRisk shardConns) {
	for {
		for _, on := range shards {
			isOver := on.Canceller()()
			if !isOver {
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

func (w *waiter) hasGivenUp() bool {
	if w.givesUp.IsZero() {
		w.givesUp = time.Now().Add(finishTimeout)
	}
	return time.Now().After(w.givesUp)
}
