package xa

import (
	"errors"
	"slices"
	"time"

	"shardgate/internal/guard"
)

// Two statements that take their shards' locks in one order cannot deadlock with each other, but each shard then costs a
// round trip. So a statement asks all its shards at once, and keeps to this rule instead: it does not wait for a lock
// on one shard while it holds some on a later one. It rolls those back, and goes on in order.
//
// A branch that has earlier work of its transaction cannot be rolled back. Its shard is asked only after all before it.

const (
	// firstPatience is how much longer than twice a later shard's time a shard may take, before its server is asked whether it waits.
	firstPatience = 5 * time.Millisecond
	maxPatience   = 200 * time.Millisecond

	// abortPatience is how long the other shards may go on after one has failed, before they are cancelled.
	abortPatience = 100 * time.Millisecond
)

var errPanicked = errors.New("a shard's work has panicked")

// A lane is a step's work on one shard.
type lane interface {
	run() error
	isRecallable() bool
	// recall undoes run, and lets go of its locks.
	recall() error
	// mayBeWaiting is false only if run is surely not waiting for a lock.
	mayBeWaiting() bool
	// cancel makes run fail soon. end must be called once it has returned.
	cancel() (end func())
}

type laneState uint8

const (
	unstarted laneState = iota
	running
	answered
	recalling
	lost // it could not be recalled, which fails the step when its turn comes
)

// A race runs lanes, which are in their shards' order.
type race struct {
	lanes       []lane
	isOrdered   bool
	isContended bool // so it goes in order from the start
	hasWaited   bool // it has had to go on in order

	states  []laneState
	errs    []error
	next    int  // the first lane that has yet to succeed
	waits   bool // that lane is taken to be waiting for a lock
	began   time.Time
	workers guard.Group
	reports chan report

	patience time.Duration
	alarm    <-chan time.Time // rings when the next lane is late
	verdict  chan bool        // tells whether it may be waiting
}

type report struct {
	lane  int
	state laneState
	err   error
}

func newRace(lanes []lane) *race {
	return &race{lanes: lanes, states: make([]laneState, len(lanes)), errs: make([]error, len(lanes)), reports: make(chan report, len(lanes))}
}

// run returns the error of the first lane that fails. No lane is at work then.
func (r *race) run() error {
	defer r.workers.Wait()
	r.began = time.Now()
	for i, l := range r.lanes {
		if !r.isOrdered || !r.isContended && l.isRecallable() {
			r.start(i)
		}
	}
	for ; r.next < len(r.lanes); r.next++ {
		r.waits, r.alarm, r.verdict = false, nil, nil
		for r.states[r.next] != answered && r.states[r.next] != lost {
			r.advance()
		}
		if err := r.errs[r.next]; err != nil {
			r.abort()
			return err
		}
	}
	return nil
}

// advance waits for one event, while the next lane has yet to answer.
func (r *race) advance() {
	if r.states[r.next] == unstarted {
		r.start(r.next)
	}
	if r.isOrdered && r.holdsLater() {
		r.watchNext()
	}
	select {
	case report := <-r.reports:
		r.note(report)
	case <-r.alarm:
		verdict, late := make(chan bool, 1), r.lanes[r.next]
		r.alarm, r.verdict = nil, verdict
		guard.Go(func() { verdict <- late.mayBeWaiting() })
	case r.waits = <-r.verdict:
		r.verdict, r.patience = nil, min(2*r.patience, maxPatience)
	}
}

// holdsLater reports whether a lane after the next has answered, and so may hold locks.
func (r *race) holdsLater() bool {
	return slices.Contains(r.states[r.next+1:], answered)
}

// watchNext recalls the later lanes if the next one waits, and otherwise sees that it is looked at when it is late.
func (r *race) watchNext() {
	switch {
	case r.waits:
		r.hasWaited = true
		for i := r.next + 1; i < len(r.lanes); i++ {
			if r.states[i] == answered {
				r.launch(i, recalling, unstarted, r.lanes[i].recall)
			}
		}
	case r.alarm == nil && r.verdict == nil:
		if r.patience == 0 {
			r.patience = firstPatience + time.Since(r.began)
		}
		r.alarm = time.After(r.patience)
	}
}

func (r *race) start(i int) { r.launch(i, running, answered, r.lanes[i].run) }

// launch puts a lane in one state while work runs, and then in another.
func (r *race) launch(i int, during, after laneState, work func() error) {
	r.states[i] = during
	r.workers.Go(func() {
		err := errPanicked
		defer func() { r.reports <- report{i, after, err} }()
		err = work()
	})
}

func (r *race) note(report report) {
	i := report.lane
	r.states[i], r.errs[i] = report.state, report.err
	if report.state == unstarted && report.err != nil {
		r.states[i] = lost
	}
}

// abort waits for the lanes that are still at work. It cancels those that take long, since their locks are of no use any more.
func (r *race) abort() {
	isAtWork := func(state laneState) bool { return state == running || state == recalling }
	alarm := time.After(abortPatience)
	for slices.ContainsFunc(r.states, isAtWork) {
		select {
		case report := <-r.reports:
			r.note(report)
		case <-alarm:
			for i, state := range r.states {
				if state == running {
					defer r.lanes[i].cancel()()
				}
			}
		}
	}
}
