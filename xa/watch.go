package xa

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/wire"
)

const watchInterval = 50 * time.Millisecond

var errClientLeft = wire.Errorf(mysql.ER_QUERY_INTERRUPTED, "Query execution was interrupted, as the client has closed its connection")

// The watch looks at the sessions that have been busy lately, and finds the statements that last.
// A session that stays busy stays listed, so most statements take no lock but their session's own.
type watch struct {
	mu     sync.Mutex
	listed []*Transaction

	suspects  atomic.Pointer[[]suspect]
	suspicion chan struct{}
}

// watched is what a session shares with the watch. While a statement runs, the watch may also read its connections and branches.
type watched struct {
	mu          sync.Mutex
	listed      bool
	running     bool
	serial      uint64 // of the last statement to start
	inspected   uint64
	interrupted error
	started     backend.Moment
	overdue     bool // it is being cancelled for that
}

func (t *Transaction) startWatch() {
	w := &t.watched
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running, w.interrupted, w.started, w.overdue = true, nil, t.attempt.started, false
	if w.serial++; !w.listed {
		w.listed = true
		t.coordinator.watch.list(t)
	}
}

// stopWatch returns why the statement has been interrupted, if it has.
func (t *Transaction) stopWatch() error {
	w := &t.watched
	w.mu.Lock()
	defer w.mu.Unlock()
	cause := w.interrupted
	w.running, w.interrupted = false, nil
	return cause
}

func (w *watch) list(sessions ...*Transaction) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listed = append(w.listed, sessions...)
}

func (c *Coordinator) inspect() {
	c.watch.mu.Lock()
	sessions := c.watch.listed
	c.watch.listed = nil
	c.watch.mu.Unlock()
	var suspects []suspect
	c.watch.list(only(sessions, func(t *Transaction) bool {
		w := &t.watched
		w.mu.Lock()
		defer w.mu.Unlock()
		switch lasts := w.serial == w.inspected; {
		case !lasts || w.interrupted != nil:
		case !w.running:
			w.listed = false
		case t.clientLeft():
			c.Counts.AbandonedByTheirClients.Add(1)
			t.interrupt(errClientLeft)
		case !w.overdue && c.isOverdue(w.started):
			w.overdue = true
			c.Counts.Timeouts.Add(1)
			serial := w.serial
			guard.Go(func() { t.cancel(serial, errTimeout) })
		case t.statement.use >= Share && len(t.branches) > 1:
			suspects = append(suspects, t.asSuspect())
		}
		w.inspected = w.serial
		return w.listed
	})...)
	c.watch.suspects.Store(&suspects)
	if suspects != nil {
		nudge(c.watch.suspicion)
	}
}

// Interrupt fails the statement that is running on the shards, if there is one. It is for any goroutine.
func (t *Transaction) Interrupt(cause error) {
	t.watched.mu.Lock()
	defer t.watched.mu.Unlock()
	if t.watched.running && t.watched.interrupted == nil {
		t.interrupt(cause)
	}
}

// interrupt ends the running statement's connections. They are never used again, so no later statement can be hit.
func (t *Transaction) interrupt(cause error) {
	t.watched.interrupted = cause
	for _, conn := range t.busyConns() {
		kill := conn.Interrupt()
		t.coordinator.kills.Add(1)
		guard.Go(func() {
			defer t.coordinator.kills.Add(-1)
			ctx, cancel := context.WithTimeout(context.Background(), outcomeTimeout)
			defer cancel()
			_ = kill(ctx) // it may have ended by itself, and otherwise will
		})
	}
}

func (t *Transaction) busyConns() []*backend.Conn {
	if t.statement.workbench != nil {
		return append(slices.Clip(t.statement.conns), t.statement.workbench)
	}
	return t.statement.conns
}

// A suspect is a lasting statement of a transaction over several shards, which may be in a deadlock that no server sees.
type suspect struct {
	name        string      // unique among all proxies, and greater for a younger transaction
	connections []string    // each a shard's label, a colon and an id
	sacrifice   func() bool // reports whether the statement was still running
}

func (t *Transaction) asSuspect() suspect {
	serial := t.watched.serial
	s := suspect{name: fmt.Sprintf("%016x:%s:%x:%x", t.spread.UnixNano(), t.coordinator.id, t.session.ID, serial)}
	for _, b := range t.branches {
		if !b.replica {
			s.connections = append(s.connections, fmt.Sprintf("%s:%d", label(b.conn.Shard), b.conn.ID))
		}
	}
	s.sacrifice = func() bool {
		w := &t.watched
		w.mu.Lock()
		defer w.mu.Unlock()
		stillRuns := w.running && w.serial == serial && w.interrupted == nil
		if stillRuns {
			t.interrupt(errDeadlock)
		}
		return stillRuns
	}
	return s
}
