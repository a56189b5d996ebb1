package xa

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
	"shardgate/internal/wire"
	"shardgate/readsplit"
)

// Under "snapshots: cluster", no step sees half of a commit. The marks tell whether it would, in one of three ways:
//
//   - A read on borrowed connections opens snapshots of its own, and aligns them: see below, and align.go.
//   - A REPEATABLE READ transaction aligns each new snapshot with those that it has: see repeatable.go.
//   - Any other step of a READ COMMITTED transaction has no snapshot. It is judged afterwards, and may run again: see bracket.go.
//
// Under "snapshots: proxy", only the barrier keeps this proxy's commits apart from the opening of snapshots.

const (
	openPatience   = 5 * time.Second // then the read fails
	readCommitted  = "READ COMMITTED"
	repeatableRead = "REPEATABLE READ"
	serializable   = "SERIALIZABLE"

	openSnapshot = "SELECT id FROM " + backend.RecordTable + " LIMIT 1" // as any first read does
)

var errNoSnapshot = wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT, "No consistent snapshot could be opened in time, as a shard is slow to finish a commit; try again")

// BeginSnapshot commits any open transaction and starts one WITH CONSISTENT SNAPSHOT on all the shards.
func (t *Transaction) BeginSnapshot(shards []*backend.Shard, access string, catalog uint64) error {
	if err := t.Begin(access); err != nil || t.characteristics.Isolation != repeatableRead { // at other levels, a server too has no such snapshot
		return err
	}
	t.step = step{use: Read, catalog: catalog}
	err := t.coordinator.awaitInDoubt(t.stop.Context(), shards, false)
	if err == nil {
		err = t.borrowBranches(shards, readsplit.InTransaction, t.need(catalog))
	}
	if err == nil {
		err = t.awaitUnmarked(shards)
	}
	if err == nil {
		err = t.openAllSnapshots()
	}
	t.snapshot = true
	if err != nil {
		t.Rollback()
	}
	return err
}

func (t *Transaction) openAllSnapshots() error {
	c := t.coordinator
	if c.checksMarks && len(t.branches) > 1 {
		if err := t.start(t.branches); err != nil {
			return err
		}
		for i := range t.branches {
			t.branches[i].viewed().reads = marks.Everything()
		}
		return (&branchSnapshots{Transaction: t}).alignIfNeeded(openPatience)
	}
	leave := func() bool { return true }
	if c.barrier != nil && len(t.branches) > 1 {
		var err error
		if leave, err = c.enterBarrier(t.stop.Context(), shardsOf(t.branches)); err != nil {
			return err
		}
	}
	err := broadcast(t.branches, func(b branch) []string {
		if b.xid == "" {
			return append(t.setCharacteristics(), "START TRANSACTION WITH CONSISTENT SNAPSHOT")
		}
		return append(t.opening(b), openSnapshot) // XA has no such clause
	})
	if !leave() && err == nil {
		return errNoSnapshot
	}
	return err
}

// enterBarrier waits until no commit of this proxy is half done on the shards, and keeps others from being so until leave is called.
func (c *Coordinator) enterBarrier(ctx context.Context, shards []*backend.Shard) (leave func() bool, err error) {
	for {
		if err := c.awaitInDoubt(ctx, shards, true); err != nil {
			return nil, err
		}
		leave, err = c.barrier.admitOpening(ctx, shards)
		if err != nil || c.inDoubt.find(func(d *inDoubtBranch) bool { return d.hides(shards, true) }) == nil {
			return leave, err
		}
		leave() // the in-doubt branch is of a commit that has just left
	}
}

// ownSnapshots are those of one read, on connections that it has borrowed.
type ownSnapshots struct{ *Transaction }

func (o ownSnapshots) opening() []string {
	statements := []string{"SET TRANSACTION ISOLATION LEVEL " + repeatableRead, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"}
	if o.session.Settings.Isolation == repeatableRead {
		return statements[1:]
	}
	return statements
}

// open opens them. With scans set, they may travel with the first queries instead; FanOut must follow those, and confirms them.
func (o ownSnapshots) open(scans bool) (err error) {
	s, c := &o.step, o.coordinator
	usesReplicas := slices.ContainsFunc(s.conns, o.isReplica)
	isGuarded := len(s.conns) > 1 && (c.checksMarks || c.barrier != nil && !usesReplicas)
	if !isGuarded && s.use != Reread {
		return nil
	}
	s.snapshot = true
	prepend(s.conns, o.opening()...)
	switch isCalm := !c.foreignCommits.isRecent() && !c.skewedReads.isRecent(); {
	case !isGuarded:
		return nil
	case !c.checksMarks:
		s.confirm, err = o.behindBarrier()
	case scans && isCalm:
		s.confirm = o.hopeful(usesReplicas)
	default:
		return o.align()
	}
	if err != nil || scans {
		return err
	}
	return o.confirmSnapshots()
}

func (o ownSnapshots) behindBarrier() (confirm func(error) error, err error) {
	leave, err := o.coordinator.enterBarrier(o.stop.Context(), shardsOf(plain(o.step.conns)))
	if err != nil {
		return nil, err
	}
	return func(err error) error {
		if !leave() && err == nil {
			return errNoSnapshot
		}
		return err
	}, nil
}

// hopeful saves a round trip by reading the heads in front of the queries. If they differ after all, the connections are lost with those.
func (o ownSnapshots) hopeful(usesReplicas bool) (confirm func(error) error) {
	c, views, leave := o.coordinator, make([]*view, len(o.step.conns)), func() {}
	for i, conn := range o.step.conns {
		views[i] = &view{conn: conn}
		views[i].askHeads()
	}
	o.step.views = views
	if !usesReplicas {
		leave = c.barrier.tryOpening(o.stop.Context(), shardsOfViews(views))
	}
	return func(err error) error {
		leave()
		if err == nil && c.skewsBetween(views, views) != nil {
			c.skewedReads.note()
			return ErrAgain
		}
		return cmp.Or(err, o.refuseLost(shardsOfViews(views)))
	}
}

func (o ownSnapshots) align() error {
	a := alignment{Coordinator: o.coordinator, stop: o.stop, owner: o, patience: openPatience, views: o.viewsOfStep()}
	err := a.run()
	o.step.views = a.views
	if a.skews != nil || a.began != 0 {
		a.skewedReads.note()
	}
	return err
}

func (ownSnapshots) canReopen(*view) (can, isFree bool) { return true, true }

func (o ownSnapshots) reopen(v *view) {
	opening := o.opening()
	if len(opening) > 1 { // START would commit by itself, but SET does not
		v.conn.Prepend("COMMIT")
	}
	v.conn.Prepend(opening...)
}

func (o ownSnapshots) leaveReplicas([]*view) error {
	o.attempt.shunsReplicas = true
	return ErrAgain
}

// viewsOfStep returns a new view for each of the step's connections, with what the statement may read there.
func (t *Transaction) viewsOfStep() []*view {
	views := make([]*view, len(t.step.conns))
	for i, conn := range t.step.conns {
		views[i] = &view{conn: conn, reads: t.readsOn(conn.Shard), isNew: true}
	}
	return views
}

func (t *Transaction) readsOn(shard *backend.Shard) (reads marks.Footprint) {
	t.Statement.AddTouches(&reads, shard, false)
	return reads
}

// confirmSnapshots reads the replies to the opening of the step's snapshots, if those are still due.
func (t *Transaction) confirmSnapshots() error {
	confirm := t.step.confirm
	if confirm == nil {
		return nil
	}
	err := confirmSent(t.step.conns)
	t.step.confirm = nil
	return confirm(err)
}
