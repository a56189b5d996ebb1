package backend

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

const (
	// shedPatience is how long a newcomer waits at a queue that has let someone's time run out.
	shedPatience = 100 * time.Millisecond
	// maxOvertaking is from how far back in a queue, and how often, its head can be overtaken.
	maxOvertaking = 64
)

// Places is a queue for a number of places, which can be changed. Unlike a semaphore, it takes no lock while nobody waits.
//
// Once a wait has timed out, it turns newcomers away quickly until one finds a place free. So
// an overload leaves no long queue behind, while a burst that the queue can absorb fails nobody.
type Places struct {
	Waits, Refusals atomic.Uint64
	Waited          atomic.Int64 // nanoseconds

	size, taken       atomic.Int64
	shedding, crowded atomic.Bool // the latter while the queue is not empty

	mu        sync.Mutex
	queue     []*waiter
	overtaken int       // how often its head has been
	spare     sync.Pool // of waiters, since with many clients nearly every statement queues
}

type waiter struct {
	places int64         // 0 once it has given up
	wants  *Backend      // or nil
	wake   chan struct{} // gets a value when it is admitted
	timer  *time.Timer
}

// NewPlaces returns a queue for n places.
func NewPlaces(n int) *Places {
	p := &Places{}
	p.spare.New = func() any { return &waiter{wake: make(chan struct{}, 1), timer: time.NewTimer(time.Hour)} }
	p.Resize(n)
	return p
}

// Size returns the number of places.
func (p *Places) Size() int { return int(p.size.Load()) }

// Resize changes it. Places that are in use are withdrawn as they are given back.
func (p *Places) Resize(n int) {
	p.size.Store(int64(n))
	p.give(0)
}

func (p *Places) tryTake(n int64) bool {
	taken := !p.crowded.Load() && p.takeIfFree(n)
	if taken && p.shedding.Load() {
		p.shedding.Store(false)
	}
	return taken
}

func (p *Places) takeIfFree(n int64) bool {
	for taken := p.taken.Load(); taken+n <= p.size.Load(); taken = p.taken.Load() {
		if p.taken.CompareAndSwap(taken, taken+n) {
			return true
		}
	}
	return false
}

func (p *Places) give(n int64) {
	p.taken.Add(-n)
	if p.crowded.Load() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.admit()
	}
}

// handOver gives back a place that comes with a connection to b. Someone near the head of the queue
// who wants b gets it first, since changing a connection's database costs a round trip.
func (p *Places) handOver(b *Backend) {
	p.taken.Add(-1)
	if !p.crowded.Load() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	near := p.queue[:min(len(p.queue), maxOvertaking)]
	i := slices.IndexFunc(near, func(w *waiter) bool { return w.wants == b && w.places == 1 })
	if i > 0 && p.overtaken < maxOvertaking && p.takeIfFree(1) {
		near[i].wake <- struct{}{}
		copy(near[1:], near[:i])
		p.queue, p.overtaken = p.queue[1:], p.overtaken+1
	}
	p.admit()
}

// admit hands the free places to those at the head of the queue.
func (p *Places) admit() {
	for len(p.queue) > 0 && (p.queue[0].places == 0 || p.takeIfFree(p.queue[0].places)) {
		p.queue[0].wake <- struct{}{}
		p.queue, p.overtaken = p.queue[1:], 0
	}
	p.crowded.Store(len(p.queue) > 0)
}

func (p *Places) wait(n int64, wants *Backend, patience time.Duration, stop *Stop) bool {
	start, w := Now(), p.spare.Get().(*waiter)
	w.places, w.wants = n, wants
	p.Waits.Add(1)
	defer func() { p.Waited.Add(int64(Now() - start)) }()

	p.mu.Lock()
	p.queue = append(p.queue, w)
	p.crowded.Store(true) // before admit looks, so that either it sees a place come back, or its giver sees the queue
	p.admit()
	p.mu.Unlock()

	w.timer.Reset(patience)
	select {
	case <-w.wake:
		w.timer.Stop()
		p.spare.Put(w)
		return true
	case <-w.timer.C:
	case <-stop.Context().Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	admitted := len(w.wake) > 0
	w.places = 0
	p.admit()
	return admitted
}

// waitInEarnest is a wait whose failure fails the statement. A patient one is not cut short under overload.
func (p *Places) waitInEarnest(n int64, wants *Backend, patience time.Duration, isPatient bool, stop *Stop) bool {
	if p.shedding.Load() && !isPatient {
		patience = min(patience, shedPatience)
	}
	taken := p.wait(n, wants, patience, stop)
	if !taken && stop.Err() == nil {
		p.shedding.Store(true)
		p.Refusals.Add(1)
	}
	return taken
}

// Take reports whether it has got a place in time. If so, Give must follow.
func (p *Places) Take(patience time.Duration) bool { return p.TakeUnless(nil, patience) }

// TakeUnless is Take for a statement, which gives up when it is stopped.
func (p *Places) TakeUnless(stop *Stop, patience time.Duration) bool {
	return p.tryTake(1) || p.waitInEarnest(1, nil, patience, false, stop)
}

// Give gives a place back.
func (p *Places) Give() { p.give(1) }

// Busy is the error for a statement that has found no place. Its SQLSTATE does not say, as that of its number would, that the client's connection has failed.
func Busy(format string, args ...any) error {
	return &wire.Error{Code: mysql.ER_CON_COUNT_ERROR, State: mysql.DEFAULT_MYSQL_STATE, Message: fmt.Sprintf(format, args...)}
}
