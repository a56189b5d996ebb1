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
	// A shard's server is asked whether it waits after firstPatience, and then ever more rarely.
	firstPatience = 10 * time.Millisecond
	maxPatience   = 160 * time.Millisecond

	// abortPatience is how long the other shards may go on after one has failed, before they are cancelled.
	abortPatience = 100 * time.Millisecond
)

var errPanicked = errors.New("a shard's work has panicked")

// A leg is a step's work on one shard.
type leg interface {
	run() error
	// isLost reports whether an error of run has ended the shard's branch.
	isLost(err error) bool
	isRecallable() bool
	// recall undoes run, and lets go of its locks.
	recall() error
	// mayBeWaiting reports whether run waits for a lock. Once it isLong, the rarer kinds are looked for too.
	mayBeWaiting(isLong bool) bool
	// cancel makes run fail soon. end must be called once it has returned.
	cancel() (end func())
}

type legState uint8

const (
	unstarted legState = iota
	running
	answered
	recalling
	stuck // it could not be recalled, which fails the step when its turn comes
)

// A slot is a leg, and how far it has come.
type slot struct {
	leg
	recallable bool
	state      legState
	err        error
	endCancel  func() // while it is being cancelled
}

// A schedule runs legs, which are in their shards' order.
type schedule struct {
	slots       []slot
	order       Order
	isContended bool // so it goes in order from the start
	hasWaited   bool // it has had to go on in order

	next    int  // the first leg that has yet to succeed
	waits   bool // that leg has been found waiting for a lock
	workers guard.Group
	reports chan report

	patience time.Duration
	alarm    <-chan time.Time // rings when it is time to ask
	verdict  chan []int       // gives the legs that wait, if the next one does
}

type report struct {
	leg int
	err error
}

func newSchedule(legs []leg) *schedule {
	s := &schedule{reports: make(chan report, len(legs))}
	for _, l := range legs {
		s.slots = append(s.slots, slot{leg: l, recallable: l.isRecallable()})
	}
	return s
}

// run returns the error of the first leg that fails. No leg is at work then.
func (s *schedule) run() error {
	defer s.workers.Wait()
	for i := range s.slots {
		if s.startsAtOnce(&s.slots[i]) {
			s.start(i)
		}
	}
	for ; s.next < len(s.slots); s.next++ {
		s.waits, s.alarm, s.verdict, s.patience = false, nil, nil, firstPatience
		next := &s.slots[s.next]
		for next.state != answered && next.state != stuck {
			s.advance()
		}
		if next.err != nil {
			return s.abort(next.err)
		}
	}
	return nil
}

func (s *schedule) startsAtOnce(l *slot) bool {
	if l.recallable {
		return s.order == Once || !s.isContended
	}
	return s.order != LockOrder
}

// later returns the legs after the next that are in a state, and can be recalled.
func (s *schedule) later(state legState) (legs []int) {
	for i := s.next + 1; i < len(s.slots) && s.order != Once; i++ {
		if l := &s.slots[i]; l.state == state && l.endCancel == nil && l.recallable {
			legs = append(legs, i)
		}
	}
	return legs
}

// advance waits for one event, while the next leg has yet to answer.
func (s *schedule) advance() {
	if s.slots[s.next].state == unstarted {
		s.start(s.next)
	}
	if s.waits {
		for _, i := range s.later(answered) {
			s.recall(i)
		}
	}
	mayHoldLater := s.later(running) != nil || s.later(answered) != nil
	if mayHoldLater && s.alarm == nil && s.verdict == nil {
		s.alarm = time.After(s.patience)
	}
	select {
	case report := <-s.reports:
		s.note(report)
		if l := &s.slots[report.leg]; l.state == answered && errors.Is(l.err, errCancelled) {
			s.recall(report.leg)
		}
	case <-s.alarm:
		s.alarm, s.verdict = nil, s.ask()
	case waiting := <-s.verdict:
		s.verdict, s.patience = nil, min(2*s.patience, maxPatience)
		s.heed(waiting)
	}
}

// ask finds out in the background whether the next leg waits for a lock, and if so which of the later ones do too.
func (s *schedule) ask() chan []int {
	verdict, isLong := make(chan []int, 1), s.patience == maxPatience
	places := append([]int{s.next}, s.later(running)...)
	legs := make([]leg, len(places))
	for i, place := range places {
		legs[i] = s.slots[place].leg
	}
	guard.Go(func() {
		waits := make([]bool, len(legs))
		waits[0] = legs[0].mayBeWaiting(isLong)
		guard.Each(legs[1:], func(i int, l leg) error {
			waits[i+1] = waits[0] && l.mayBeWaiting(isLong)
			return nil
		})
		verdict <- only(places, func(place int) bool { return waits[slices.Index(places, place)] })
	})
	return verdict
}

// heed cancels the later legs that wait too. They would otherwise keep the locks that they have taken so far.
func (s *schedule) heed(waiting []int) {
	if waiting == nil {
		return
	}
	s.waits, s.hasWaited = true, true
	for _, i := range s.later(running) {
		if slices.Contains(waiting, i) {
			s.slots[i].endCancel = s.slots[i].cancel()
		}
	}
}

func (s *schedule) start(i int)  { s.launch(i, running, s.slots[i].run) }
func (s *schedule) recall(i int) { s.launch(i, recalling, s.slots[i].recall) }

func (s *schedule) launch(i int, state legState, work func() error) {
	s.slots[i].state = state
	s.workers.Go(func() {
		err := errPanicked
		defer func() { s.reports <- report{i, err} }()
		err = work()
	})
}

var errCancelled = errors.New("a shard's work has been cancelled")

// note records that a leg's work has returned.
func (s *schedule) note(r report) {
	l := &s.slots[r.leg]
	l.err = r.err
	switch {
	case l.state == recalling && r.err == nil:
		l.state = unstarted
	case l.state == recalling:
		l.state = stuck
	case l.endCancel != nil:
		l.endCancel()
		l.state, l.endCancel = answered, nil
		if r.err == nil || !l.isLost(r.err) { // even a success may have been cut short
			l.err = errCancelled
		}
	default:
		l.state = answered
	}
}

// abort waits for the legs that are still at work, and cancels those that take long, since their locks are of no use any more.
// It returns the cause, unless a leg has failed in a way that ends the whole transaction.
func (s *schedule) abort(cause error) error {
	isAtWork := func(l slot) bool { return l.state == running || l.state == recalling }
	alarm := time.After(abortPatience)
	for slices.ContainsFunc(s.slots, isAtWork) {
		select {
		case report := <-s.reports:
			s.note(report)
		case <-alarm:
			for i := range s.slots {
				if l := &s.slots[i]; l.state == running && l.endCancel == nil {
					l.endCancel = l.cancel()
				}
			}
		}
	}
	for _, l := range s.slots {
		if l.err != nil && !errors.Is(l.err, errCancelled) && l.isLost(l.err) {
			return l.err
		}
	}
	return cause
}
