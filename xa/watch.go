package xa

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/session"
	"shardgate/internal/wire"
)

const watchInterval = 50 * time.Millisecond

var errClientLeft = wire.Errorf(mysql.ER_QUERY_INTERRUPTED, "Query execution was interrupted, as the client has closed its connection")

// The watch looks at the sessions that have been busy lately, and finds the statements that last. It never waits for a server.
// A session that stays busy stays listed, so most statements take no lock but their session's own.
type watch struct {
	mu     sync.Mutex
	listed []*Clock

	suspects  atomic.Pointer[[]suspect]
	suspicion chan struct{}

	anyLasts atomic.Bool                              // some step could be in a deadlock through a metadata lock
	queued   atomic.Pointer[map[*backend.Server]bool] // the servers on which statements queue for such locks
}

// Clock is the part of a session that other goroutines see: the watch, and those who KILL it. It ends a statement that is to stop.
type Clock struct {
	coordinator *Coordinator
	session     *session.State // of which only the id is read
	clientLeft  func() bool

	started atomic.Int64 // the Moment of the client's statement; 0 between statements; negated once it is stopped or exempt
	listed  atomic.Bool
	wasBusy atomic.Bool // it has begun a step since the last inspection
	stop    *backend.Stop

	mu            sync.Mutex // never held during I/O
	exemption     *exemption
	running       bool
	step          watchedStep
	serial        uint64 // of the last step to start
	inspected     uint64
	lastsSince    backend.Moment
	interrupted   error
	givesWay      bool // its step is being cancelled as a deadlock's victim
	cancelled     backend.Moment
	cancellations []*cancellation
}

// A watchedStep is what the watch needs to know of a running step.
type watchedStep struct {
	use             Use
	conns, borrowed []*backend.Conn
	workbench       *backend.Conn
	commits         bool // it is a step of a commit in two phases, before the decision
	repeatable      bool
	rereads         bool // so it needs its connections to be repeated

	// Of its statement and its transaction:
	began          backend.Moment
	branches       []branch
	spread         time.Time
	hasPinned      bool
	isOneOfSeveral bool
}

// startWatch begins a step, unless the client's statement has been stopped.
func (w *Clock) startWatch(step watchedStep) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.started.Load() < 0 && w.exemption == nil {
		return w.stop.Err()
	}
	w.running, w.step, w.interrupted = true, step, nil
	w.serial++
	return nil
}

// stopWatch ends a step, and returns why it has been interrupted, if it has.
func (w *Clock) stopWatch() error {
	w.mu.Lock()
	cause, cancellations := w.interrupted, w.cancellations
	if w.givesWay {
		cause = cmp.Or(cause, error(errDeadlock))
	}
	w.running, w.step, w.interrupted, w.givesWay, w.cancellations = false, watchedStep{}, nil, false, nil
	w.mu.Unlock()
	endCancellations(cancellations)
	return cause
}

func (w *watch) list(sessions ...*Clock) {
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
	defer func() { c.watch.list(only(sessions, (*Clock).staysListed)...) }() // even after a panic
	for _, clock := range sessions {
		suspects = clock.inspect(suspects)
	}
	c.watch.suspects.Store(&suspects)
	if suspects != nil {
		nudge(c.watch.suspicion)
	}
}

// inspect acts on a statement that lasts, and appends it to the suspects if it is one.
func (w *Clock) inspect(suspects []suspect) []suspect {
	c := w.coordinator
	w.mu.Lock()
	defer w.mu.Unlock()
	if started := backend.Moment(w.started.Load()); c.isOverdue(started) && w.halt(started, errTimeout) {
		c.Counts.Timeouts.Add(1)
	}
	now := backend.Now()
	switch {
	case w.serial != w.inspected:
		w.inspected, w.lastsSince = w.serial, now
		w.wasBusy.Store(true)
	case !w.running || w.interrupted != nil:
	case !w.step.commits && w.clientLeft():
		c.Counts.AbandonedByTheirClients.Add(1)
		w.interrupt(errClientLeft)
	case w.cancellations != nil && now-w.cancelled > cancelPatience:
		w.interrupt(cmp.Or(w.stop.Err(), error(errDeadlock)))
	case w.cancellations == nil && w.isSuspect(now-w.lastsSince):
		return append(suspects, w.asSuspect())
	}
	return suspects
}

// staysListed takes an idle session off the list. If it starts a statement just then, exactly one of the two lists it again.
func (w *Clock) staysListed() bool {
	if w.started.Load() != 0 || w.wasBusy.Swap(false) {
		return true
	}
	w.listed.Store(false)
	return w.started.Load() != 0 && !w.listed.Swap(true)
}

// isSuspect reports whether a step that has lasted for a time may be in a deadlock that no server sees.
func (w *Clock) isSuspect(lasted time.Duration) bool {
	s, watch := &w.step, &w.coordinator.watch
	spansConnections := len(w.step.branches) > 1 || len(s.borrowed) > 1
	if lasted >= metadataPatience/2 && (spansConnections || w.step.isOneOfSeveral && len(w.step.branches) > 0) {
		watch.anyLasts.Store(true)
		if len(*watch.queued.Load()) > 0 {
			return true
		}
	}
	return s.use >= Share && len(w.step.branches) > 1 && !s.commits
}

// A suspect is a lasting step that has several connections, or is one of several that stand for one statement.
type suspect struct {
	name        string      // unique among all proxies, and greater for a better victim
	connections []string    // each a shard's label, a colon and an id
	sacrifice   func() bool // reports whether the step was still running
}

// rank is greater for a better victim: first those whose statements can run again unseen, and among equals the younger.
func (w *Clock) rank() uint64 {
	switch {
	case w.step.repeatable:
		return 1<<63 | uint64(backend.TimeOf(w.step.began).UnixNano()) // which stays when it runs again, so none starves
	case len(w.step.branches) < 2:
		return uint64(backend.TimeOf(w.lastsSince).UnixNano())
	}
	return uint64(w.step.spread.UnixNano())
}

func (w *Clock) asSuspect() suspect {
	serial := w.serial
	s := suspect{name: fmt.Sprintf("%016x:%s:%x:%x", w.rank(), w.coordinator.id, w.session.ID, serial)}
	for _, b := range append(plain(w.step.borrowed), w.step.branches...) {
		if b.conn.Backend == b.conn.Shard.Primary() {
			s.connections = append(s.connections, fmt.Sprintf("%s:%d", label(b.conn.Shard), b.conn.ID))
		}
	}
	s.sacrifice = func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		stillRuns := w.running && w.serial == serial && w.interrupted == nil && !w.givesWay
		if stillRuns && w.step.rereads {
			w.givesWay = true
			w.cancelStep(errDeadlock)
		} else if stillRuns {
			w.interrupt(errDeadlock)
		}
		return stillRuns
	}
	return s
}
