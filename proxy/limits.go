package proxy

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/wire"
)

const (
	// adminReserve is how many connections are accepted past limits.max_connections, so that an admin can still log in.
	adminReserve = 8
	reapInterval = 100 * time.Millisecond
	readingGrace = 5 * time.Second // in which the client of an overdue statement may read up to its error
)

var (
	errTooManyConnections = wire.Errorf(mysql.ER_CON_COUNT_ERROR, "Too many connections; see limits.max_connections")
	errSlowLogin          = wire.Errorf(mysql.ER_NET_READ_INTERRUPTED, "The login has taken longer than limits.login_timeout")
	errIdleTransaction    = wire.Errorf(wire.CodeIdleTooLong,
		"The transaction was rolled back and the connection closed, as it was idle for longer than limits.idle_transaction_timeout")
	errShutdown = wire.Errorf(mysql.ER_SERVER_SHUTDOWN, "Server shutdown in progress")
)

// A census counts the connections, and those that have logged in by user.
type census struct {
	sockets atomic.Int64

	mu       sync.Mutex
	sessions int
	ordinary int // the sessions that did not log in as admins
	byUser   map[string]int
}

// room returns how many sockets may be open. A reload can put the limit below the number of sessions, which must not lock the admins out.
func (n *census) room(limit int) int64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	return int64(max(limit, n.ordinary) + adminReserve)
}

// enrol counts the session as a user's, if there is room.
func (c *client) enrol(user *conf.User) error {
	c.withdraw()
	n := &c.census
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.sessions >= c.config.Limits.MaxConnections && !user.Admin:
		return c.metrics.hit(connectionLimit, errTooManyConnections)
	case n.byUser[user.Name] >= user.MaxConnections && user.MaxConnections > 0:
		return c.metrics.hit(userConnectionLimit, wire.Errorf(mysql.ER_USER_LIMIT_REACHED,
			"User '%s' has exceeded the 'max_connections' resource (current value: %d)", user.Name, user.MaxConnections))
	}
	n.sessions, c.enrolled = n.sessions+1, user
	n.byUser[user.Name]++
	if !user.Admin {
		n.ordinary++
	}
	return nil
}

func (c *client) withdraw() {
	if n := &c.census; c.enrolled != nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.byUser[c.enrolled.Name]--
		if !c.enrolled.Admin {
			n.ordinary--
		}
		n.sessions, c.enrolled = n.sessions-1, nil
	}
}

// reap ends the idle sessions that have held a transaction for too long and, during a shutdown, all that hold none.
// It also ends those that keep an overdue statement on its backend connections by not reading its rows,
// and those that hold memory for a large packet which they do not send.
func (s *Server) reap(ctx context.Context) {
	var refusals uint64
	for ticks, last := time.Tick(reapInterval), backend.Now(); ctx.Err() == nil; <-ticks {
		limits, draining, now := &s.config.Load().Limits, s.draining.Load(), backend.Now()
		limit, timeout := limits.IdleTransactionTimeout, limits.StatementTimeout
		if !draining && now-last < min(cmp.Or(limit, time.Hour)/8, cmp.Or(timeout, time.Hour)/8, 5*time.Second) { // there may be many to look at
			continue
		}
		last = now
		patience := wire.ReadPatience
		if n := s.memory.Refusals.Load(); n != refusals {
			refusals, patience = n, pressedPatience
		}
		for _, found := range s.sessions.Range {
			c := found.(*client)
			a := &c.activity
			a.mu.Lock()
			switch {
			case a.statement != nil && timeout > 0 && now-a.since > timeout+min(timeout, readingGrace):
				c.conn.StopSpilling()
			case a.dismissal == nil && c.conn.Stall() > patience:
				a.dismissal = errStalled
				c.conn.StopReading()
			case a.statement != nil || a.dismissal != nil:
			case a.holds && limit > 0 && now-a.since > limit:
				a.dismissal = s.metrics.hit(idleTransactionLimit, errIdleTransaction)
				c.conn.StopReading()
			case !a.holds && draining:
				a.dismissal = errShutdown
				c.conn.StopReading()
			}
			a.mu.Unlock()
		}
	}
}
