package xa

import (
	"slices"
	"sync/atomic"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
)

// killPatience is how long a step that has ended waits for the answer to a KILL QUERY.
const killPatience = stopPatience

// A cancellation keeps sending KILL QUERY for one connection of a step, which may have further queries, until the step has ended.
// Each connection has its own, so that a frozen server delays no other.
type cancellation struct {
	conn    *backend.Conn
	state   atomic.Int32
	ended   chan struct{} // closed by the session
	stopped chan struct{} // closed when run has returned
}

// cancelStep has the servers stop the running step. It needs the clock's lock, and waits for nothing.
func (w *Clock) cancelStep(cause error) {
	conns := w.busyConns()
	if len(conns) == 0 {
		w.interrupt(cause)
		return
	}
	w.cancelled = backend.Now()
	for _, conn := range conns {
		w.cancellations = append(w.cancellations, w.coordinator.cancel(conn))
	}
}

// cancel starts a cancellation. endCancellations must follow.
func (c *Coordinator) cancel(conn *backend.Conn) *cancellation {
	next := &cancellation{conn: conn, ended: make(chan struct{}), stopped: make(chan struct{})}
	kill := conn.CancellerIf(next.maySend)
	c.goKill(func() { next.run(kill) })
	return next
}

// The states of a cancellation.
const (
	killNotSent = iota
	killSent    // and it may still arrive
	killsForbidden
)

func (c *cancellation) maySend() bool { return c.state.CompareAndSwap(killNotSent, killSent) }

// forbid reports whether no KILL can arrive any more.
func (c *cancellation) forbid() bool { return c.state.CompareAndSwap(killNotSent, killsForbidden) }

func (c *cancellation) run(kill backend.Kill) {
	defer close(c.stopped)
	for kill() {
		c.state.CompareAndSwap(killSent, killNotSent)
		select {
		case <-c.ended:
			return
		case <-time.After(watchInterval):
		}
	}
}

// endCancellations closes each connection whose next statement a KILL QUERY could still hit.
func endCancellations(all []*cancellation) {
	for _, c := range all {
		close(c.ended)
	}
	for _, c := range all {
		isClosedAnyway := c.conn.Lost() || c.conn.Busy()
		if isClosedAnyway || c.forbid() {
			continue
		}
		select {
		case <-c.stopped:
		case <-time.After(killPatience):
		}
		if !c.forbid() {
			c.conn.Close()
		}
	}
}

// interrupt ends the running step's connections. They are never used again, so no later statement can be hit. It needs the clock's lock.
func (w *Clock) interrupt(cause error) {
	w.interrupted = cause
	for _, conn := range w.busyConns() {
		kill := conn.Interrupt()
		w.coordinator.goKill(func() { kill() })
	}
}

// goKill runs a kill in the background. A shutdown waits for it, or its statement would outlive the process.
func (c *Coordinator) goKill(kill func()) {
	c.kills.Add(1)
	guard.Go(func() {
		defer c.kills.Add(-1)
		kill()
	})
}

func (w *Clock) busyConns() []*backend.Conn {
	if w.step.workbench != nil {
		return append(slices.Clip(w.step.conns), w.step.workbench)
	}
	return w.step.conns
}
