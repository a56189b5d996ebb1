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

// A lane is a step's work on one shard.
type lane interface {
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

type laneState uint8

const (
	unstarted laneState = iota
	running
	answered
	recalling
	stuck // it could not be recalled, which fails the step when its turn comes
)

// A slot is a lane, and how far it has come.
type slot struct {
	lane
	recallable bool
	state      laneState
	err        error
	endCancel  func() // while it is being cancelled
}

// A schedule runs lanes, which are in their shards' order.
type schedule struct {
	slots       []slot
	order       Order
	isContended bool // so it goes in order from the start
	hasWaited   bool // it has had to go on in order

	next    int  // the first lane that has yet to succeed
	waits   bool // that lane has been found waiting for a lock
	workers guard.Group
	reports chan report

	patience time.Duration
	alarm    <-chan time.Time // rings when it is time to ask
	verdict  chan []int       // gives the lanes that wait, if the next one does
}

type report struct {
	lane int
	err  error
}

func newSchedule(lanes []lane) *schedule {
	s := &schedule{reports: make(chan report, len(lanes))}
	for _, l := range lanes {
		s.slots = append(s.slots, slot{lane: l, recallable: l.isRecallable()})
	}
	return s
}

// run returns the error of the first lane that fails. No lane is at work then.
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

// later returns the lanes after the next that are in a state, and can be recalled.
func (s *schedule) later(state laneState) (lanes []int) {
	for i := s.next + 1; i < len(s.slots) && s.order != Once; i++ {
		if l := &s.slots[i]; l.state == state && l.endCancel == nil && l.recallable {
			lanes = append(lanes, i)
		}
	}
	return lanes
}

// advance waits for one event, while the next lane has yet to answer.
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
		if l := &s.slots[report.lane]; l.state == answered && errors.Is(l.err, errCancelled) {
			s.recall(report.lane)
		}
	case <-s.alarm:
		s.alarm, s.verdict = nil, s.ask()
	case waiting := <-s.verdict:
		s.verdict, s.patience = nil, min(2*s.patience, maxPatience)
		s.heed(waiting)
	}
}

// ask finds out in the background whether the next lane waits for a lock, and if so which of the later ones do too.
func (s *schedule) ask() chan []int {
	verdict, isLong := make(chan []int, 1), s.patience == maxPatience
	places := append([]int{s.next}, s.later(running)...)
	lanes := make([]lane, len(places))
	for i, place := range places {
		lanes[i] = s.slots[place].lane
	}
	guard.Go(func() {
		waits := make([]bool, len(lanes))
		waits[0] = lanes[0].mayBeWaiting(isLong)
		guard.Each(lanes[1:], func(i int, l lane) error {
			waits[i+1] = waits[0] && l.mayBeWaiting(isLong)
			return nil
		})
		verdict <- only(places, func(place int) bool { return waits[slices.Index(places, place)] })
	})
	return verdict
}

// heed cancels the later lanes that wait too. They would otherwise keep the locks that they have taken so far.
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

func (s *schedule) launch(i int, state laneState, work func() error) {
	s.slots[i].state = state
	s.workers.Go(func() {
		err := errPanicked
		defer func() { s.reports <- report{i, err} }()
		err = work()
	})
}

var errCancelled = errors.New("a shard's work has been cancelled")

// note records that a lane's work has returned.
func (s *schedule) note(r report) {
	l := &s.slots[r.lane]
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

// abort waits for the lanes that are still at work, and cancels those that take long, since their locks are of no use any more.
// It returns the cause, unless a lane has failed in a way that ends the whole transaction.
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
