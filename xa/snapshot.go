package xa

import (
	"context"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/wire"
	"shardgate/readsplit"
)

const (
	openPatience   = 5 * time.Second // then the read fails
	repeatableRead = "REPEATABLE READ"
	serializable   = "SERIALIZABLE"

	openSnapshot = "SELECT id FROM " + backend.RecordTable + " LIMIT 1" // as any first read does
)

var errNoSnapshot = wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT, "No consistent snapshot could be opened in time, as a shard is slow to finish a commit; try again")

// A fence lets snapshots be opened only while no commit is half done on their shards.
type fence interface {
	// announceCommit is called before the branches are prepared.
	announceCommit(gtrid string, branches []branch) error
	// admitCommit is called before the decision, and leave after the last branch has committed.
	admitCommit(shards []*backend.Shard) (leave func())
	// admitOpening is called before snapshots are opened. leave then reports whether commits were kept out throughout.
	admitOpening(ctx context.Context, shards []*backend.Shard) (leave func() bool, err error)
}

func shareTwo(some, others []*backend.Shard) bool {
	i := slices.IndexFunc(some, func(s *backend.Shard) bool { return slices.Contains(others, s) })
	return i >= 0 && slices.ContainsFunc(some[i+1:], func(s *backend.Shard) bool { return slices.Contains(others, s) })
}

// BeginSnapshot commits any open transaction and starts one WITH CONSISTENT SNAPSHOT on all the shards.
func (t *Transaction) BeginSnapshot(shards []*backend.Shard, access string, catalog uint64) error {
	if err := t.Begin(access); err != nil || t.characteristics.Isolation != repeatableRead { // at other levels, a server too has no such snapshot
		return err
	}
	t.step.use = Read
	err := t.coordinator.awaitInDoubt(t.stop.Context(), shards, false)
	if err == nil {
		err = t.borrowBranches(shards, readsplit.InTransaction, t.need(catalog))
	}
	t.snapshot = true
	if err == nil {
		err = t.coordinator.openSnapshots(t.stop.Context(), t.branches, func(b branch) []string {
			if b.xid == "" {
				return append(t.setCharacteristics(), "START TRANSACTION WITH CONSISTENT SNAPSHOT")
			}
			return append(t.opening(b), openSnapshot) // XA has no such clause
		})
	}
	if err != nil {
		t.Rollback()
	}
	return err
}

// openSnapshots runs statements that open a snapshot on each branch, at a moment when no commit is half done on their shards.
func (c *Coordinator) openSnapshots(ctx context.Context, branches []branch, statements func(branch) []string) error {
	if c.fence == nil || len(branches) == 1 {
		return broadcast(branches, statements)
	}
	leave, err := c.enterFence(ctx, shardsOf(branches))
	if err != nil {
		return err
	}
	err = broadcast(branches, statements)
	if !leave() && err == nil {
		return errNoSnapshot
	}
	return err
}

// enterFence waits until no commit is half done on the shards, and keeps others from being so until leave is called.
func (c *Coordinator) enterFence(ctx context.Context, shards []*backend.Shard) (leave func() bool, err error) {
	for {
		if err := c.awaitInDoubt(ctx, shards, true); err != nil {
			return nil, err
		}
		leave, err = c.fence.admitOpening(ctx, shards)
		if err != nil || c.inDoubt.hiding(shards, true) == nil {
			return leave, err
		}
		leave() // the in-doubt branch is of a commit that has just left
	}
}

// ownSnapshot returns the statements that open a snapshot for one read.
func (t *Transaction) ownSnapshot() []string {
	statements := []string{"SET TRANSACTION ISOLATION LEVEL " + repeatableRead, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"}
	if t.session.Settings.Isolation == repeatableRead {
		return statements[1:]
	}
	return statements
}

// startSnapshots has a read's own snapshots sent with its first queries. FanOut must follow those, and confirms them.
func (t *Transaction) startSnapshots() (err error) {
	s := &t.step
	if s.leaveFence, err = t.coordinator.enterFence(t.stop.Context(), shardsOf(plain(s.conns))); err != nil {
		return err
	}
	prepend(s.conns, t.ownSnapshot()...)
	return nil
}

func (t *Transaction) confirmSnapshots() error {
	s := &t.step
	if s.leaveFence == nil {
		return nil
	}
	err := confirmSent(s.conns)
	if !s.leaveFence() && err == nil {
		err = errNoSnapshot
	}
	s.leaveFence = nil
	return err
}
