package xa

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"shardgate/internal/backend"
)

const debtPatience = 5 * time.Second

// A debt is a branch that this proxy has had to leave prepared, though its transaction is or may be committed.
// Plain reads would not see its changes, so those that must see them wait until recovery has finished it.
type debt struct {
	xid
	shard        *backend.Shard
	among        []*backend.Shard // all the transaction's
	acknowledged bool             // the client has been told that it is committed

	paid        chan struct{}
	unreachable chan error // from recovery to a statement that waits
}

type debts struct {
	mu  sync.Mutex // for changes
	all atomic.Pointer[[]*debt]
}

func (s *debts) list() []*debt {
	if all := s.all.Load(); all != nil {
		return *all
	}
	return nil
}

func (s *debts) add(d *debt) {
	d.paid, d.unreachable = make(chan struct{}), make(chan error)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all.Store(new(append(slices.Clone(s.list()), d)))
}

func (s *debts) on(shards []*backend.Shard) []*debt {
	return slices.DeleteFunc(slices.Clone(s.list()), func(d *debt) bool { return !slices.Contains(shards, d.shard) })
}

// discharge removes those of the given debts that are paid.
func (s *debts) discharge(given []*debt, isPaid func(*debt) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range given {
		if i := slices.Index(s.list(), d); i >= 0 && isPaid(d) {
			s.all.Store(new(slices.Delete(slices.Clone(s.list()), i, i+1)))
			d.shard.NoteChange()
			close(d.paid)
		}
	}
}

// fail tells the statements that wait for some debts that their shard cannot be reached.
func (s *debts) fail(given []*debt, cause error) {
	for _, d := range given {
		for waiting := true; waiting; {
			select {
			case d.unreachable <- cause:
			default:
				waiting = false
			}
		}
	}
}

// hiding returns a debt that keeps acknowledged changes from a read of the shards or, for
// a snapshot, one that may show it half a transaction.
func (s *debts) hiding(shards []*backend.Shard, snapshot bool) *debt {
	for _, d := range s.list() {
		if slices.Contains(shards, d.shard) && (d.acknowledged || snapshot && shareTwo(shards, d.among)) {
			return d
		}
	}
	return nil
}

// awaitDebts returns once hiding finds none.
func (c *Coordinator) awaitDebts(ctx context.Context, shards []*backend.Shard, snapshot bool) error {
	for d := c.debts.hiding(shards, snapshot); d != nil; d = c.debts.hiding(shards, snapshot) {
		c.urge(d.shard)
		select {
		case <-d.paid:
		case <-ctx.Done():
			return context.Cause(ctx)
		case cause := <-d.unreachable:
			return d.shard.Unavailable(cause)
		case <-time.After(debtPatience):
			return d.shard.Unavailable(errors.New("it has yet to finish transaction '" + d.gtrid + "'; see SHOW XA TRANSACTIONS"))
		}
	}
	return nil
}
