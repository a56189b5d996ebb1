package readsplit

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
)

// ownWritePatience is how long a read waits for a replica to get a write, before it goes to the primary.
const ownWritePatience = 50 * time.Millisecond

// A chase finds out sooner than a heartbeat would that a replica has the latest writes: in each round it
// reads the primary's GTIDs, and has the replica wait for them. Writes pay nothing, and reads share rounds.
type chase struct {
	reached atomic.Int64 // the replica has all that was committed before this moment
	futile  atomic.Bool  // the last round has failed, so no read waits for the next

	mu      sync.Mutex
	running bool
	next    chan struct{} // closed at the end of a round that has yet to start
}

// has reports whether the member is known to have all that was committed before a moment.
func (m *member) has(moment backend.Moment) bool {
	return backend.Moment(max(m.beat.Load(), m.chase.reached.Load())) >= moment
}

// catchUp asks for a round. It returns a channel that is closed at its end, or nil if it is not worth waiting for.
func (m *member) catchUp() <-chan struct{} {
	c := &m.chase
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next == nil {
		c.next = make(chan struct{})
	}
	if !c.running {
		c.running = true
		guard.Go(m.runRounds)
	}
	if c.futile.Load() {
		return nil
	}
	return c.next
}

func (m *member) runRounds() {
	c := &m.chase
	for {
		c.mu.Lock()
		round := c.next
		c.next, c.running = nil, round != nil
		c.mu.Unlock()
		if round == nil {
			return
		}
		start, r := backend.Now(), m.set.role.Load()
		reached := false
		guard.Try(func() { reached = m.awaitPosition(m.set.members[r.primary].backend) && r == m.set.role.Load() })
		c.futile.Store(!reached)
		if reached {
			c.reached.Store(int64(start))
		}
		close(round)
		if !reached {
			time.Sleep(start + ownWritePatience - backend.Now()) // without GTIDs, it fails at once
		}
	}
}

func (m *member) awaitPosition(primary *backend.Backend) bool {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	ask, await := "SELECT IF(@@gtid_mode = 'ON', @@global.gtid_executed, '')", "SELECT WAIT_FOR_EXECUTED_GTID_SET(?, ?)"
	if m.monitor.health.Load().mariaDB {
		ask, await = "SELECT @@gtid_binlog_pos", "SELECT MASTER_GTID_WAIT(?, ?)"
	}
	var position string
	var timedOut sql.Null[int]
	return primary.Control.QueryRowContext(ctx, ask).Scan(&position) == nil && position != "" &&
		m.backend.Control.QueryRowContext(ctx, await, position, ownWritePatience.Seconds()).Scan(&timedOut) == nil && timedOut.Valid && timedOut.V == 0
}
