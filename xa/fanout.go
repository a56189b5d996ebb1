package xa

import (
	"cmp"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/plan"
	"shardgate/internal/wire"
)

// Order says how a step takes its shards' locks. See schedule.go.
type Order uint8

// The values of Order.
const (
	LockOrder Order = iota
	OneRow          // it can conflict on one shard only, so no shard need wait for its turn
	Once            // it has its locks already, so the work is neither ordered nor ever done again
	Aside           // it takes no locks, and leaves nothing that the step depends on
)

// OrderFor returns OneRow or LockOrder.
func OrderFor(oneRow bool) Order {
	if oneRow {
		return OneRow
	}
	return LockOrder
}

// FanOut does some work on each of the step's given connections, which are in their shards' order, and returns the first error.
//
// Each shard's work runs on a goroutine of its own. A connection that is listed several times does its work in turn.
// Unless the order is Once, work that takes locks may be rolled back and done again, so it must leave its result
// where a second run replaces it.
func (t *Transaction) FanOut(conns []*backend.Conn, order Order, work func(i int) error) error {
	if err := t.confirmSnapshots(); err != nil { // first, as commits wait for that, and the work may take long
		return err
	}
	var legs []leg
	for first := 0; first < len(conns); {
		l := &shardLeg{of: t, conn: conns[first], backend: conns[first].Backend, work: work, first: first}
		for first < len(conns) && conns[first] == l.conn {
			first++
		}
		l.end = first
		legs = append(legs, l)
	}
	var err error
	switch {
	case len(legs) == 0:
	case len(legs) == 1:
		err = legs[0].run()
	case t.step.use < Share || order == Aside:
		err = cmp.Or(guard.Each(legs, func(_ int, l leg) error { return l.run() })...)
	default:
		err = t.takeLocks(legs, order)
	}
	if order != Aside {
		t.step.asked = append(t.step.asked, conns...)
	}
	return err
}

func (t *Transaction) takeLocks(legs []leg, order Order) error {
	contended := t.coordinator.contention.of(t.attempt.shape)
	s := newSchedule(legs)
	s.order = order
	s.isContended = backend.Now() < backend.Moment(contended.Load())
	err := s.run()
	if s.hasWaited {
		contended.Store(int64(backend.Now() + contentionMemory))
	}
	return err
}

// contentionMemory is how long statements go through their shards in order, after one of their shape has had to.
const contentionMemory = time.Second

// byShape has a number for each hash of statements' shapes.
type byShape [1024]atomic.Int64

var shapeSeed = maphash.MakeSeed()

func (c *byShape) of(shape []byte) *atomic.Int64 {
	const telling = 128 // bytes, after which INSERTs into one table differ only in their number of rows
	return &c[maphash.Bytes(shapeSeed, shape[:min(len(shape), telling)])%uint64(len(c))]
}

// A shardLeg is the work from first up to end, on one connection.
type shardLeg struct {
	of         *Transaction
	conn       *backend.Conn
	backend    *backend.Backend // the connection's, which may be asked about it after it has been lent again
	work       func(i int) error
	first, end int
}

func (l *shardLeg) run() error {
	for i := l.first; i < l.end; i++ {
		if err := l.work(i); err != nil {
			return err
		}
	}
	return nil
}

func (l *shardLeg) isRecallable() bool {
	return slices.Contains(l.of.step.recallable, l.conn) && !slices.Contains(l.of.step.asked, l.conn)
}

func (l *shardLeg) mayBeWaiting(isLong bool) bool {
	return l.backend.MayWaitForRow(l.conn.ID) || isLong && l.backend.WaitsForTable(l.conn.ID)
}

func (l *shardLeg) isLost(err error) bool {
	return wire.Code(err) == mysql.ER_LOCK_DEADLOCK || l.conn.Lost()
}

// recall rolls back the branch and starts it again. ROLLBACK TO SAVEPOINT would keep the locks.
func (l *shardLeg) recall() error {
	t, conn := l.of, l.conn
	if err := t.CheckTime(); err != nil {
		return err
	}
	b := *t.branchOn(conn.Shard, true)
	conn.Drain()
	if failed := finish([]branch{b}, rollBack); failed != nil {
		return conn.Settle()
	}
	if err := t.start([]branch{b}); err != nil {
		return err
	}
	if t.step.use == Share && t.needsNumbers() && conn.IsMariaDB() {
		conn.Prepend(takeNumber)
	}
	if t.step.bracket != nil {
		conn.Prepend(openSnapshot) // see openBracket
		conn.Digest.Sum = 0
	}
	if t.step.undoable {
		conn.Prepend(string(plan.SetSavepoint) + undoPoint)
	}
	return nil
}

func (l *shardLeg) cancel() (end func()) {
	c := l.of.coordinator.cancel(l.conn)
	return func() {
		l.conn.Drain() // or it would count as one that is closed anyway
		endCancellations([]*cancellation{c})
	}
}
