package xa

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A madeUpLeg waits for a lock until a time, and then works.
type madeUpLeg struct {
	name              string
	log               *eventLog
	lockedUntil       time.Duration
	takes             time.Duration
	isOld             bool
	err, unrecallable error
	cancelled         chan struct{}
}

type eventLog struct {
	mu     sync.Mutex
	began  time.Time
	events []string
}

func (l *madeUpLeg) note(event string) {
	l.log.mu.Lock()
	defer l.log.mu.Unlock()
	l.log.events = append(l.log.events, fmt.Sprintf("%04d %s %s", time.Since(l.log.began).Milliseconds(), event, l.name))
}

func (l *madeUpLeg) run() error {
	l.note("run")
	select {
	case <-time.After(max(0, l.lockedUntil-time.Since(l.log.began)) + cmp.Or(l.takes, time.Millisecond)):
		return l.err
	case <-l.cancelled:
		return ErrKilled
	}
}

func (l *madeUpLeg) isRecallable() bool     { return !l.isOld }
func (l *madeUpLeg) mayBeWaiting(bool) bool { return time.Since(l.log.began) < l.lockedUntil }

func (l *madeUpLeg) isLost(err error) bool { return errors.Is(err, errDeadlock) }

func (l *madeUpLeg) recall() error {
	l.note("recall")
	return l.unrecallable
}

func (l *madeUpLeg) cancel() (end func()) {
	l.note("cancel")
	l.cancelled <- struct{}{}
	return func() {}
}

// The times are milliseconds on a clock that is made up too.
func TestSchedules(t *testing.T) {
	errFirst, errSecond := errors.New("first"), errors.New("second")
	const second = time.Second
	for _, c := range []struct {
		name        string
		legs        []madeUpLeg
		order       Order
		isContended bool
		want        string
		err         error
	}{
		{name: "all at once", legs: []madeUpLeg{{}, {}, {}}, want: "0000 run a; 0000 run b; 0000 run c"},
		{name: "a slow shard is left to work", legs: []madeUpLeg{{takes: second}, {}}, want: "0000 run a; 0000 run b"},
		{name: "the last may wait", legs: []madeUpLeg{{}, {lockedUntil: second}}, want: "0000 run a; 0000 run b"},
		{
			name: "a wait recalls the later shards, which then go in order", legs: []madeUpLeg{{}, {lockedUntil: second},
				{takes: 2 * time.Millisecond}, {takes: 50 * time.Millisecond}},
			want: "0000 run a; 0000 run b; 0000 run c; 0000 run d; 0011 recall c; 0050 recall d; 1001 run c; 1003 run d",
		},
		{name: "older branches go in order", legs: []madeUpLeg{{}, {isOld: true}, {}, {isOld: true}}, want: "0000 run a; 0000 run c; 0001 run b; 0002 run d"},
		{
			name: "a later shard that waits too is cancelled", legs: []madeUpLeg{{lockedUntil: second}, {lockedUntil: second / 2}},
			want: "0000 run a; 0000 run b; 0010 cancel b; 0010 recall b; 1001 run b",
		},
		{
			name: "one row needs no turns", order: OneRow, legs: []madeUpLeg{{lockedUntil: second}, {isOld: true}, {}},
			want: "0000 run a; 0000 run b; 0000 run c; 0010 recall c; 1001 run c",
		},
		{name: "once", order: Once, isContended: true, legs: []madeUpLeg{{lockedUntil: second}, {}}, want: "0000 run a; 0000 run b"},
		{name: "a lost branch is the graver error", legs: []madeUpLeg{{err: errFirst}, {err: errDeadlock}}, want: "0000 run a; 0000 run b", err: errDeadlock},
		{name: "contended", isContended: true, legs: []madeUpLeg{{}, {}, {}}, want: "0000 run a; 0001 run b; 0002 run c"},
		{
			name: "the first shard's error counts", legs: []madeUpLeg{{takes: 3 * time.Millisecond, err: errFirst}, {err: errSecond}},
			want: "0000 run a; 0000 run b", err: errFirst,
		},
		{
			name: "a failure does not wait for locks", legs: []madeUpLeg{{err: errFirst}, {lockedUntil: time.Hour}},
			want: "0000 run a; 0000 run b; 0101 cancel b", err: errFirst,
		},
		{
			name: "a shard that cannot be recalled fails it", legs: []madeUpLeg{{lockedUntil: second}, {unrecallable: errSecond}},
			want: "0000 run a; 0000 run b; 0010 recall b", err: errSecond,
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			log := &eventLog{began: time.Now()}
			var legs []leg
			for i := range c.legs {
				l := &c.legs[i]
				l.name, l.log, l.cancelled = string(rune('a'+i)), log, make(chan struct{})
				legs = append(legs, l)
			}
			s := newSchedule(legs)
			s.order, s.isContended = c.order, c.isContended
			err := s.run()
			slices.Sort(log.events)
			if got := strings.Join(log.events, "; "); got != c.want || !errors.Is(err, c.err) {
				t.Errorf("%s:\n got %s, %v\nwant %s, %v", c.name, got, err, c.want, c.err)
			}
		})
	}
}
