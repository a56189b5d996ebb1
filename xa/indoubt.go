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
	isUnmarked   bool             // see unmarked.go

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

// hides reports whether a branch keeps acknowledged changes from a read of the shards or, for a snapshot, may show it half a transaction.
func (d *inDoubtBranch) hides(shards []*backend.Shard, snapshot bool) bool {
	return slices.Contains(shards, d.shard) && (d.acknowledged || snapshot && shareTwo(shards, d.among))
}

// awaitInDoubt returns once no branch hides anything.
func (c *Coordinator) awaitInDoubt(ctx context.Context, shards []*backend.Shard, snapshot bool) error {
	return c.awaitBranches(ctx, func(d *inDoubtBranch) bool { return d.hides(shards, snapshot) })
}

func (s *inDoubtSet) find(matters func(*inDoubtBranch) bool) *inDoubtBranch {
	all := s.list()
	if i := slices.IndexFunc(all, matters); i >= 0 {
		return all[i]
	}
	return nil
}

func (c *Coordinator) awaitBranches(ctx context.Context, matters func(*inDoubtBranch) bool) error {
	for d := c.inDoubt.find(matters); d != nil; d = c.inDoubt.find(matters) {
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
