package xa

import (
	"cmp"
	"slices"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/session"
)

// Use says what a step does on its shards.
type Use uint8

// The values of Use, from the least that a step can need to the most.
const (
	Define Use = iota // like Peek, and it is not interrupted, since it could not be undone
	Peek              // it needs no transaction, and starts none
	Read              // it reads, from one snapshot where the session has no transaction
	Scan              // like Read, and it waits for nothing before its first reply, so its snapshots can travel with its queries
	Reread            // like Read, with several queries to a shard that must see the same rows; see Repeatable
	Share             // it reads and takes shared locks
	Lock              // it reads and takes exclusive locks
	Write             // it changes rows
	Atomic            // it changes rows, and may be undone after it has succeeded, even on one shard
)

func (u Use) isPlainRead() bool { return u >= Read && u <= Reread }

const undoPoint = "_shardgate_statement"

// A step is what lies between Enter and Leave. Most statements have one.
type step struct {
	conns      []*backend.Conn
	unchanged  []*backend.Conn
	unneeded   []*backend.Conn
	recallable []*backend.Conn // those whose branches have nothing but what this step does
	asked      []*backend.Conn // those that have had work which cannot be done again
	use        Use
	catalog    uint64
	borrowed   []*backend.Conn // those that belong to no transaction
	opens      bool            // it has started the transaction
	implicit   bool            // the transaction is the statement's own
	undoable   bool            // its branches have a savepoint from before it
	keepsPart  bool
	snapshot   bool
	clock      time.Time // the NOW() that its connections have been given, if any
	repeatable bool      // its statement could be rolled back and run again unseen

	search  Search
	bracket *bracket
	views   []*view           // of its own snapshots, as far as their heads have been asked for
	confirm func(error) error // while its snapshots have yet to be confirmed; it takes the outcome of opening them
}

// Enter returns a connection for each shard, valid until Leave, which must follow unless there is an error.
// Unless now is zero, it is the NOW() of all the shards.
func (t *Transaction) Enter(shards []*backend.Shard, use Use, search Search, now time.Time, catalog uint64) ([]*backend.Conn, error) {
	s, scans := &t.step, use == Scan
	if scans {
		use = Read
	}
	*s = step{use: use, search: search, catalog: catalog, conns: s.conns[:0], borrowed: s.borrowed[:0], unchanged: s.unchanged[:0], recallable: s.recallable[:0], asked: s.asked[:0]}
	if err := t.refuseLost(shards); err != nil {
		return nil, err
	}
	s.repeatable = t.attempt.hasOnlyRead && !t.attempt.isFinal && t.pinned == nil
	t.openIfNeeded(len(shards) > 1)
	if t.locksReads() && (use == Read || use == Reread) {
		s.use = Share
	}
	err := t.connect(shards, t.need(catalog))
	if err == nil && use > Peek {
		err = t.awaitUnmarked(shards)
	}
	if err == nil {
		err = t.guardReads(scans)
	}
	if err == nil {
		err = t.refuseLost(shards)
	}
	if err == nil {
		t.noteUse()
	}
	if err == nil && (s.use >= Write || s.use == Define) {
		err = t.readyToWrite()
	}
	if err == nil {
		err = t.setClock(now)
	}
	if err == nil && use == Define {
		t.Exempt()
		err = t.CheckTime()
	} else if err == nil {
		t.sendEarlyRow()
		err = t.startWatch(t.forWatch())
	}
	if err != nil {
		return nil, t.Leave(err)
	}
	return s.conns, nil
}

// openIfNeeded starts the session's transaction if autocommit is off, or one of the step's own if it needs that to be atomic.
func (t *Transaction) openIfNeeded(spansShards bool) {
	s := &t.step
	if s.use <= Peek || t.session.InTransaction {
		return
	}
	if t.session.Autocommit && spansShards && s.use < Share { // it gets a snapshot, which suits any characteristics
		t.next = plan.Characteristics{}
	}
	needsOwn := t.next != plan.Characteristics{} || spansShards && s.use >= Share || s.use == Atomic || t.HasBranches()
	s.implicit = t.session.Autocommit && needsOwn
	s.opens = s.implicit || !t.session.Autocommit
	if s.opens {
		t.open("")
	}
}

func (t *Transaction) locksReads() bool {
	return t.session.InTransaction && t.characteristics.Isolation == serializable
}

// MayLockReads reports whether the next plain read may wait for row locks.
func (t *Transaction) MayLockReads() bool {
	if t.session.InTransaction {
		return t.locksReads()
	}
	return cmp.Or(t.next.Isolation, t.session.Settings.Isolation) == serializable
}

// refuseLost returns an error if the step could touch what a commit has written of which a shard has lost its part.
// It must also follow each comparison of heads that lets a step pass, since that leaves out a loss which was found meanwhile.
func (t *Transaction) refuseLost(shards []*backend.Shard) (err error) {
	lost := t.coordinator.losses.Load()
	for i := 0; lost != nil && err == nil && t.step.use != Peek && i < len(shards); i++ {
		err = lost.refuse(shards[i], t.readsOn(shards[i]))
	}
	return err
}

// guardReads keeps the step from seeing half of a commit; see snapshot.go.
func (t *Transaction) guardReads(scans bool) error {
	s := &t.step
	switch {
	case len(s.borrowed) > 0 && s.use.isPlainRead():
		return ownSnapshots{t}.open(scans || s.search.IsGather)
	case len(s.borrowed) > 0 || !t.coordinator.checksMarks:
	case t.characteristics.Isolation == repeatableRead && (s.use.isPlainRead() || s.use >= Share && s.search.Unlocked):
		return t.alignBranches()
	case t.needsBracket():
		return t.openBracket()
	}
	return nil
}

// noteUse notes on the step's branches what it is about to do there.
func (t *Transaction) noteUse() {
	s := &t.step
	if len(s.borrowed) > 0 {
		return
	}
	for _, conn := range s.conns {
		b := t.branchOf(conn)
		t.record(b)
		b.locks, b.numbered = b.locks || s.use >= Share, b.numbered || s.use >= Lock
		storesEntries := s.use == Write && t.Statement.IsAtEntries()
		b.exceedsEntries = b.exceedsEntries || conn.Pinned || s.use >= Share && !storesEntries
		if s.use >= Write {
			t.Statement.AddTouches(&b.writes, conn.Shard, true)
		}
	}
	t.numberBranches()
}

// readyToWrite gives the step's connections a savepoint, or gets word that they take writes.
func (t *Transaction) readyToWrite() error {
	s := &t.step
	if err := t.checkWritable(s.conns...); err != nil {
		return err
	}
	mayKeepLocks := s.bracket != nil && (t.attempt.runs.count > 0 || s.search.Several) // for another run
	s.undoable = s.use >= Write && (len(s.conns) > 1 || s.use == Atomic) && (!s.implicit || mayKeepLocks)
	if s.undoable {
		prepend(s.conns, string(plan.SetSavepoint)+undoPoint)
	}
	return confirmWritable(s.borrowed) // on these, the statement commits by itself
}

// setClock gives all the step's connections one NOW().
func (t *Transaction) setClock(now time.Time) error {
	s := &t.step
	if now.IsZero() || t.session.Settings.Has("timestamp") {
		return nil
	}
	s.clock = now
	s.giveClock(s.conns)
	if s.use >= Write || s.use == Define {
		return confirmSent(s.borrowed)
	}
	return nil
}

func (s *step) giveClock(conns []*backend.Conn) {
	if !s.clock.IsZero() {
		prepend(conns, "SET timestamp = "+session.Timestamp(s.clock))
	}
}

// forWatch describes the step that is about to run.
func (t *Transaction) forWatch() watchedStep {
	s := &t.step
	conns := s.conns
	if t.early.isDue {
		conns = connsOf(t.branches)
	}
	return watchedStep{
		use: s.use, conns: conns, borrowed: s.borrowed, repeatable: s.repeatable, rereads: t.canReread(),
		began: t.attempt.started, branches: t.branches, spread: t.spread, hasPinned: t.pinned != nil, isOneOfSeveral: t.depth > 0,
	}
}

func (t *Transaction) need(catalog uint64) backend.Need {
	return backend.Need{Settings: t.session.Settings, FoundRows: t.session.FoundRows, Catalog: catalog, Stop: t.stop}
}

// Repeatable reports whether the next statement can have one snapshot per shard for all its queries.
func (t *Transaction) Repeatable() bool {
	if t.session.InTransaction {
		return t.characteristics.Isolation == repeatableRead
	}
	return t.session.Autocommit || cmp.Or(t.next.Isolation, t.session.Settings.Isolation) == repeatableRead
}

// Unchanged notes that a write found no row on a connection, which then need not be prepared.
func (t *Transaction) Unchanged(conn *backend.Conn) {
	t.step.unchanged = append(t.step.unchanged, conn)
}

// Unneeded notes that the step can do without the locks that it has taken on a connection. Leave frees them if it can.
func (t *Transaction) Unneeded(conn *backend.Conn) {
	if s := &t.step; !s.implicit && slices.Contains(s.recallable, conn) {
		s.unneeded = append(s.unneeded, conn)
	}
}

// KeepsGapLocks reports whether the next statement would lock the gap where it finds no row, and keep that after it has ended.
func (t *Transaction) KeepsGapLocks() bool {
	isolation := cmp.Or(t.characteristics.Isolation, t.next.Isolation, t.session.Settings.Isolation)
	return !t.session.CommitsByItself() && (isolation == repeatableRead || isolation == serializable)
}

// KeepsPart notes that the statement may have written even if it fails, as a procedure can.
func (t *Transaction) KeepsPart() { t.step.keepsPart = true }
