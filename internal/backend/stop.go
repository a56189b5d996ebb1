package backend

import (
	"context"
	"sync/atomic"
	"time"
)

// A Stop ends the waits of one session's statement, from any goroutine: those for a place in a pool,
// and those on each connection that it has borrowed. A nil Stop is never pulled.
type Stop struct {
	state   atomic.Pointer[stopState]
	stalled atomic.Int64 // when the silence watch last found the session waiting, as a Moment
	lastCut atomic.Int64 // and when it last cut one of its connections
}

type stopState struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	pulled   Moment        // zero until then
	patience time.Duration // with a server that is at work for the statement
}

// NewStop returns a Stop that has not been pulled.
func NewStop() *Stop {
	s := &Stop{}
	s.Reset()
	return s
}

// Reset readies the Stop for the next statement.
func (s *Stop) Reset() {
	ctx, cancel := context.WithCancelCause(context.Background())
	s.state.Store(&stopState{ctx: ctx, cancel: cancel})
}

// Pull ends the waits. A connection whose server is at work for the statement has patience to answer, and is then cut.
// It must not be called together with Reset.
func (s *Stop) Pull(cause error, patience time.Duration) {
	next := *s.state.Load()
	next.pulled, next.patience = Now(), patience
	next.cancel(cause)
	s.state.Store(&next)
}

// Context ends when the Stop is pulled.
func (s *Stop) Context() context.Context {
	if s == nil {
		return context.Background()
	}
	return s.state.Load().ctx
}

// Err returns why the Stop has been pulled, or nil.
func (s *Stop) Err() error {
	if ctx := s.Context(); ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return nil
}

func (s *Stop) pulled() (when Moment, patience time.Duration) {
	if s == nil {
		return 0, 0
	}
	state := s.state.Load()
	if Moment(s.lastCut.Load()) > state.pulled { // the transaction is lost, so there is nothing to be patient for
		return state.pulled, 0
	}
	return state.pulled, state.patience
}

func (s *Stop) noteCut() {
	if s != nil {
		s.lastCut.Store(int64(Now()))
	}
}

func (s *Stop) noteStall(now Moment) {
	if s != nil {
		s.stalled.Store(int64(now))
	}
}

func (s *Stop) hasStalled(since Moment) bool {
	return s != nil && Moment(s.stalled.Load()) > max(since, 0)
}

// Context ends when the Stop of the connection's borrower is pulled.
func (c *Conn) Context() context.Context { return c.socket.stop.Load().Context() }

// lendTo makes the connection's waits end with a borrower's Stop.
func (c *Conn) lendTo(stop *Stop) {
	if c != nil {
		c.socket.stop.Store(stop)
	}
}
