package xa

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/wire"
)

const watchInterval = 50 * time.Millisecond

var errClientLeft = wire.Errorf(mysql.ER_QUERY_INTERRUPTED, "Query execution was interrupted, as the client has closed its connection")

// The watch looks at the sessions that have been busy lately, and finds the statements that last. It never waits for a server.
// A session that stays busy stays listed, so most statements take no lock but their session's own.
type watch struct {
	mu     sync.Mutex
	listed []*Transaction

	suspects  atomic.Pointer[[]suspect]
	suspicion chan struct{}

	anyLasts atomic.Bool                              // some step could be in a deadlock through a metadata lock
	queued   atomic.Pointer[map[*backend.Server]bool] // the servers on which statements queue for such locks
}

// watched is what a session shares with the watch. A step is what lies between Enter and Leave.
// While one runs, the watch may also read its connections and branches.
type watched struct {
	started atomic.Int64 // the Moment of the client's statement; 0 between statements; negated once it is stopped or exempt
	listed  atomic.Bool
	wasBusy atomic.Bool // it has begun a step since the last inspection
	stop    *backend.Stop

	mu            sync.Mutex // never held during I/O
	exemption     *exemption
	running       bool
	serial        uint64 // of the last step to start
	inspected     uint64
	lastsSince    backend.Moment
	interrupted   error
	cancelled     backend.Moment
	cancellations []*cancellation
}

// startWatch begins a step, unless the client's statement has been stopped.
func (t *Transaction) startWatch() error {
	w := &t.watched
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.started.Load() < 0 && w.exemption == nil {
		return w.stop.Err()
	}
	w.running, w.interrupted = true, nil
	w.serial++
	return nil
}

// stopWatch ends a step, and returns why it has been interrupted, if it has.
func (t *Transaction) stopWatch() error {
	w := &t.watched
	w.mu.Lock()
	cause, cancellations := w.interrupted, w.cancellations
	w.running, w.interrupted, w.cancellations = false, nil, nil
	w.mu.Unlock()
	endCancellations(cancellations)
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
	defer func() { c.watch.list(only(sessions, (*Transaction).staysListed)...) }() // even after a panic
	for _, t := range sessions {
		suspects = t.inspect(suspects)
	}
	c.watch.suspects.Store(&suspects)
	if suspects != nil {
		nudge(c.watch.suspicion)
	}
}

// inspect acts on a statement that lasts, and appends it to the suspects if it is one.
func (t *Transaction) inspect(suspects []suspect) []suspect {
	c, w := t.coordinator, &t.watched
	w.mu.Lock()
	defer w.mu.Unlock()
	if started := backend.Moment(w.started.Load()); c.isOverdue(started) && t.halt(started, errTimeout) {
		c.Counts.Timeouts.Add(1)
	}
	now := backend.Now()
	switch {
	case w.serial != w.inspected:
		w.inspected, w.lastsSince = w.serial, now
		w.wasBusy.Store(true)
	case !w.running || w.interrupted != nil:
	case !t.step.commits && t.clientLeft():
		c.Counts.AbandonedByTheirClients.Add(1)
		t.interrupt(errClientLeft)
	case w.cancellations != nil && now-w.cancelled > cancelPatience:
		t.interrupt(w.stop.Err())
	case w.cancellations == nil && t.isSuspect(now-w.lastsSince):
		return append(suspects, t.asSuspect())
	}
	return suspects
}

// staysListed takes an idle session off the list. If it starts a statement just then, exactly one of the two lists it again.
func (t *Transaction) staysListed() bool {
	w := &t.watched
	if w.started.Load() != 0 || w.wasBusy.Swap(false) {
		return true
	}
	w.listed.Store(false)
	return w.started.Load() != 0 && !w.listed.Swap(true)
}

// isSuspect reports whether a step that has lasted for a time may be in a deadlock that no server sees.
func (t *Transaction) isSuspect(lasted time.Duration) bool {
	s, watch := &t.step, &t.coordinator.watch
	spansConnections := len(t.branches) > 1 || len(s.borrowed) > 1
	if lasted >= metadataPatience/2 && (spansConnections || t.depth > 0 && len(t.branches) > 0) {
		watch.anyLasts.Store(true)
		if len(*watch.queued.Load()) > 0 {
			return true
		}
	}
	return s.use >= Share && len(t.branches) > 1 && !s.commits
}

// A suspect is a lasting step that has several connections, or is one of several that stand for one statement.
type suspect struct {
	name        string      // unique among all proxies, and greater for a better victim
	connections []string    // each a shard's label, a colon and an id
	sacrifice   func() bool // reports whether the step was still running
}

// rank is greater for a better victim: first those whose statements can run again unseen, and among equals the younger.
func (t *Transaction) rank() uint64 {
	switch {
	case t.step.repeatable:
		return 1<<63 | uint64(backend.TimeOf(t.attempt.started).UnixNano()) // which stays when it runs again, so none starves
	case len(t.branches) < 2:
		return uint64(backend.TimeOf(t.watched.lastsSince).UnixNano())
	}
	return uint64(t.spread.UnixNano())
}

func (t *Transaction) asSuspect() suspect {
	w := &t.watched
	serial := w.serial
	s := suspect{name: fmt.Sprintf("%016x:%s:%x:%x", t.rank(), t.coordinator.id, t.session.ID, serial)}
	for _, b := range append(plain(t.step.borrowed), t.branches...) {
		if b.conn.Backend == b.conn.Shard.Primary() {
			s.connections = append(s.connections, fmt.Sprintf("%s:%d", label(b.conn.Shard), b.conn.ID))
		}
	}
	s.sacrifice = func() bool {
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
