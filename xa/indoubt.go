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

const inDoubtPatience = 5 * time.Second

// An inDoubtBranch is one that this proxy has had to leave prepared, though its transaction is or may be committed.
// Plain reads would not see its changes, so those that must see them wait until recovery has finished it.
type inDoubtBranch struct {
	xid
	shard        *backend.Shard
	among        []*backend.Shard // all the transaction's
	acknowledged bool             // the client has been told that it is committed

	finished    chan struct{}
	unreachable chan error // from recovery to a statement that waits
}

type inDoubtSet struct {
	mu  sync.Mutex // for changes
	all atomic.Pointer[[]*inDoubtBranch]
}

func (s *inDoubtSet) list() []*inDoubtBranch {
	if all := s.all.Load(); all != nil {
		return *all
	}
	return nil
}

func (s *inDoubtSet) add(d *inDoubtBranch) {
	d.finished, d.unreachable = make(chan struct{}), make(chan error)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all.Store(new(append(slices.Clone(s.list()), d)))
}

func (s *inDoubtSet) on(shards []*backend.Shard) []*inDoubtBranch {
	return slices.DeleteFunc(slices.Clone(s.list()), func(d *inDoubtBranch) bool { return !slices.Contains(shards, d.shard) })
}

// discharge removes those of the given branches that are finished.
func (s *inDoubtSet) discharge(given []*inDoubtBranch, isFinished func(*inDoubtBranch) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range given {
		if i := slices.Index(s.list(), d); i >= 0 && isFinished(d) {
			s.all.Store(new(slices.Delete(slices.Clone(s.list()), i, i+1)))
			d.shard.NoteChange()
			close(d.finished)
		}
	}
}

// fail tells the statements that wait for some in-doubt branches that their shard cannot be reached.
func (s *inDoubtSet) fail(given []*inDoubtBranch, cause error) {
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

// hiding returns an in-doubt branch that keeps acknowledged changes from a read of the shards or, for
// a snapshot, one that may show it half a transaction.
func (s *inDoubtSet) hiding(shards []*backend.Shard, snapshot bool) *inDoubtBranch {
	for _, d := range s.list() {
		if slices.Contains(shards, d.shard) && (d.acknowledged || snapshot && shareTwo(shards, d.among)) {
			return d
		}
	}
	return nil
}

// awaitInDoubt returns once hiding finds none.
func (c *Coordinator) awaitInDoubt(ctx context.Context, shards []*backend.Shard, snapshot bool) error {
	for d := c.inDoubt.hiding(shards, snapshot); d != nil; d = c.inDoubt.hiding(shards, snapshot) {
		c.urge(d.shard)
		select {
		case <-d.finished:
		case <-ctx.Done():
			return context.Cause(ctx)
		case cause := <-d.unreachable:
			return d.shard.Unavailable(cause)
		case <-time.After(inDoubtPatience):
			return d.shard.Unavailable(errors.New("it has yet to finish transaction '" + d.gtrid + "'; see SHOW XA TRANSACTIONS"))
		}
	}
	return nil
}
