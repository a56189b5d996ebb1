package xa

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/wire"
)

// KILL and limits.statement_timeout hold for the whole of a client's statement, from Start to Rest. They pull the
// session's Stop, which ends its waits for a pool, a primary or a snapshot, lets no further step enter, and cuts
// any connection that keeps it waiting. A step that is running is first cancelled on its servers; see cancel.go.

const (
	cancelPatience = 5 * time.Second        // in which a server may undo a cancelled step, so that the transaction stays
	stopPatience   = 500 * time.Millisecond // for all other waits of a statement that has been stopped
)

// ErrKilled is the error of a statement that KILL has stopped.
var ErrKilled = wire.Errorf(mysql.ER_QUERY_INTERRUPTED, "Query execution was interrupted")

var errTimeout = wire.Errorf(wire.CodeQueryTimeout, "Query execution was interrupted, as it has run for longer than limits.statement_timeout")

// An exemption is what KILL can do to a statement that must not be cut short.
type exemption struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// startClock begins a client's statement. It takes no lock if the session has been busy lately.
func (w *Clock) startClock(now backend.Moment) {
	w.stopClock()
	w.started.Store(int64(now))
	if !w.listed.Load() && !w.listed.Swap(true) {
		w.coordinator.watch.list(w)
	}
}

// stopClock ends a client's statement, so that nothing meant for it can reach the next.
func (w *Clock) stopClock() {
	if w.started.Swap(0) >= 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.exemption = nil
	w.stop.Reset()
}

// Exempt keeps the time-out and KILL from cutting the rest of the client's statement short, since it could not be undone.
// KILL then only ends Context. If the statement has been stopped already, it stays so.
func (w *Clock) Exempt() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.settle() {
		ctx, cancel := context.WithCancelCause(context.Background())
		w.exemption = &exemption{ctx, cancel}
	}
}

// Resume starts a further part of a statement that was exempt, which KILL can stop again, but the time-out cannot.
// It returns why the part before has been stopped, if it has.
func (w *Clock) Resume() error {
	const never = backend.Moment(math.MaxInt64) // so it is not overdue
	stopped := context.Cause(w.Context())
	w.startClock(never)
	return stopped
}

// settle reports whether a client's statement is under way that has been neither stopped nor exempted. The caller does one of these.
func (w *Clock) settle() bool {
	started := w.started.Load()
	return started > 0 && w.started.CompareAndSwap(started, -started)
}

// Context ends when KILL or the time-out stops the client's statement. Its cause is the error for the client.
func (w *Clock) Context() context.Context {
	if e := w.exemption; e != nil {
		return e.ctx
	}
	return w.stop.Context()
}

// Stop returns what ends the statement's waits in a queue.
func (w *Clock) Stop() *backend.Stop { return w.stop }

// CheckTime returns an error if the statement has been stopped. It is for long work outside Enter and Leave.
func (w *Clock) CheckTime() error { return w.stop.Err() }

func (c *Coordinator) isOverdue(started backend.Moment) bool {
	limit := c.config.Load().Limits.StatementTimeout
	return limit > 0 && started > 0 && backend.Now()-started > limit
}

// halt stops the client's statement that began at a moment, and reports whether it was still there to be stopped. It needs the clock's lock.
func (w *Clock) halt(started backend.Moment, cause error) bool {
	if w.exemption != nil {
		w.exemption.cancel(cause)
	}
	if started <= 0 || !w.started.CompareAndSwap(int64(started), -int64(started)) {
		return false
	}
	patience := stopPatience
	if w.running && w.hasSomethingToUndo() {
		patience = cancelPatience
	}
	w.stop.Pull(cause, patience)
	if w.running && w.interrupted == nil {
		w.cancelStep(cause)
	}
	return true
}

// hasSomethingToUndo reports whether cutting the running step's connections would lose more than its rows.
func (w *Clock) hasSomethingToUndo() bool {
	return len(w.step.branches) > 0 || w.step.hasPinned || w.step.use >= Write
}

// Cancel stops the client's statement, which keeps its transaction if the servers answer. It is for any goroutine.
func (w *Clock) Cancel() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.halt(backend.Moment(w.started.Load()), ErrKilled)
}

// Interrupt fails the client's statement, at the price of its connections. It is for any goroutine.
func (w *Clock) Interrupt(cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running && w.interrupted == nil {
		w.interrupt(cause)
	}
	w.halt(backend.Moment(w.started.Load()), cause)
}

// explainStop replaces an error that stopping the statement has caused with the reason for that.
func (w *Clock) explainStop(err error) error {
	if err == nil || errors.Is(err, errClientLeft) {
		return err
	}
	switch cause, code := w.stop.Err(), wire.Code(err); {
	case cause == nil:
		return err
	case code == mysql.ER_QUERY_INTERRUPTED, code == mysql.ER_QUERY_ON_FOREIGN_DATA_SOURCE, code == mysql.ER_CONNECT_TO_FOREIGN_DATA_SOURCE:
		return cause
	}
	return err
}

// Poll calls attempt, with pauses, until it is done or fails. KILL, the time-out and the loss of the client end it too.
// It stands outside Enter and Leave.
func (t *Transaction) Poll(pause time.Duration, attempt func() (done bool, err error)) error {
	t.step = step{}
	w := &t.Clock
	if err := w.startWatch(t.forWatch()); err != nil {
		return err
	}
	for {
		done, err := attempt()
		w.mu.Lock()
		interrupted := w.interrupted != nil
		w.mu.Unlock()
		if done || err != nil || interrupted {
			return cmp.Or(w.stopWatch(), err)
		}
		time.Sleep(pause)
	}
}
