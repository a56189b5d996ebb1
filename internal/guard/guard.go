// Package guard starts goroutines whose panics do not end the process.
//
// A panic goes to whoever waits for the goroutine's result. If nobody does, it is counted and
// logged to slog's default logger. Work that is meant to last is then started again.
package guard

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

// restartPause keeps work that panics every time from filling the log.
const restartPause = time.Second

// Panics counts those that this process has survived.
var Panics atomic.Uint64

// Try runs work on this goroutine, and reports whether it has returned rather than panicked.
func Try(work func()) (returned bool) {
	defer func() {
		if fault := recover(); fault != nil {
			Panics.Add(1)
			slog.Error("a bug interrupted background work", "panic", fault, "stack", string(debug.Stack()))
		}
	}()
	work()
	return true
}

// Go starts work that nobody waits for.
func Go(work func()) { go Try(work) }

// Keep runs work until it returns or ctx ends, starting it again after each panic.
func Keep(ctx context.Context, work func(context.Context)) {
	for !Try(func() { work(ctx) }) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(restartPause):
		}
	}
}

// A Crew is lasting work that is stopped together.
type Crew struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// NewCrew returns a crew whose work ends with ctx at the latest. Stop must follow.
func NewCrew(ctx context.Context) *Crew {
	c := &Crew{}
	c.ctx, c.cancel = context.WithCancel(ctx)
	return c
}

// Go starts work under Keep.
func (c *Crew) Go(work func(context.Context)) { c.running.Go(func() { Keep(c.ctx, work) }) }

// Stop ends the work, and waits for it.
func (c *Crew) Stop() {
	c.cancel()
	c.running.Wait()
}

// A Group is a sync.WaitGroup that hands a panic on to the caller of Wait, whose results would be incomplete.
type Group struct {
	running sync.WaitGroup
	fault   atomic.Pointer[string]
}

// Go starts a part of the work.
func (g *Group) Go(part func()) {
	g.running.Go(func() {
		defer func() {
			if fault := recover(); fault != nil {
				g.fault.CompareAndSwap(nil, new(fmt.Sprintf("%v\n%s", fault, debug.Stack())))
			}
		}()
		part()
	})
}

// Wait returns once all parts have, and panics if one did.
func (g *Group) Wait() {
	g.running.Wait()
	if fault := g.fault.Swap(nil); fault != nil {
		panic(*fault)
	}
}

// Each calls do for all items at once, and returns their errors in the items' order. It hands a panic on as a Group does.
func Each[T any](items []T, do func(i int, item T) error) []error {
	errs := make([]error, len(items))
	var group Group
	for i, item := range items {
		group.Go(func() { errs[i] = do(i, item) })
	}
	group.Wait()
	return errs
}
