package xa

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
)

// Under READ COMMITTED, a step on the transaction's own connections sees the commits that a shard had when it began, and none that
// the shard lacks when it ends. So the heads are read before and after it. It may have seen half of any commit that is
// after on one shard, and not before on another. If that could matter, it is undone and run again, and keeps its locks.
// runs.go says which run stands.
//
// A gather's plain read needs no before and after, as it can send each shard one query, with the heads in it. See instant.go.

// Search describes how a step finds its rows.
type Search struct {
	plan.Search
	IsOn    bool // it does so by conditions, unlike an INSERT
	Several bool // it has more than one query for some shard
	Varies  bool // so two runs would differ in any case
	OneRow  bool // it locks one row at most, which is all the answer if it is found

	IsGather    bool // so it can make one of those queries that take no locks
	StaysInside bool // it is part of a write, or another connection might queue behind someone who waits for this transaction
}

// A bracket is the run that is under way.
type bracket struct {
	*Transaction
	before []*view // nil if it is not judged by the marks
	skews  []skew
	began  backend.Moment

	isInstant bool // before is the very state that the step has read
}

// needsBracket reports whether the step has connections of its transaction, and can be misled by a commit.
func (t *Transaction) needsBracket() bool {
	s := &t.step
	return t.characteristics.Isolation == readCommitted && len(s.borrowed) == 0 && s.use > Peek && s.search.IsOn && !s.search.IsLoose &&
		(len(s.conns) > 1 || s.search.Several)
}

// canStepAside reports whether a plain read of a READ COMMITTED transaction can have snapshots of its own, on borrowed connections.
// It then needs no bracket, but cannot see the transaction's writes.
func (t *Transaction) canStepAside(shards []*backend.Shard) bool {
	s := &t.step
	isNeeded := t.GuardsCommittedReads() && s.use.isPlainRead() && (len(shards) > 1 || s.search.Several)
	return isNeeded && t.pinned == nil && !s.search.StaysInside && !slices.ContainsFunc(t.branches, func(b branch) bool {
		if !b.conn.Backend.Server.HasRoomFor(shards) {
			return true
		}
		return slices.Contains(shards, b.conn.Shard) && b.writes.ChangesTo(t.readsOn(b.conn.Shard)) != 0
	})
}

// openBracket must precede the step's savepoint. A rollback to one that InnoDB has not heard of would free all locks.
func (t *Transaction) openBracket() error {
	s, last := &t.step, &t.attempt.runs
	readsUnlocked := s.use.isPlainRead() || !s.search.OneRow && (s.search.Unlocked || s.search.Subqueries)
	if readsUnlocked && s.search.Several && !s.search.IsGather {
		return errNeedsGather
	}
	if s.use >= Write && s.search.WritesOnce && !s.search.OneRow {
		return errWritesOnce
	}
	b := &bracket{Transaction: t}
	s.bracket = b
	if last.count > 0 || !s.search.OneRow {
		b.before = t.viewsOfStep()
	}
	if last.wantsHush && last.fitsHush() && !t.attempt.hush.isOn() && !t.willReadInstant() {
		b.hushCommits(3 * last.shortest)
	}
	for i := 0; i < len(b.before) && !t.willReadInstant(); i++ {
		b.before[i].askHeads()
	}
	for _, conn := range s.conns {
		conn.Digest = backend.Digest{IsOn: true}
	}
	b.began = backend.Now()
	return nil
}

// hushCommits waits for the commits that are under way, and holds back further ones for some time more.
// A step that locks rows may come to wait for one that it holds back, so it has little time to spare.
func (b *bracket) hushCommits(needed time.Duration) {
	c, limit := b.coordinator, hushLimit
	if b.step.use >= Share {
		limit /= 8
	}
	b.attempt.hush = c.startHush(b.stop.Context(), shardsOfViews(b.before), true, min(limit+needed, commitPatience))
	for began := backend.Now(); backend.Now()-began < limit/2; pauseAfter(began) {
		if readHeads(b.before) != nil || c.skewsBetween(b.before, b.before) == nil { // a fault shows again
			return
		}
	}
}

// IsProvisional reports whether the step may turn out to need another run, after it has given rows.
func (t *Transaction) IsProvisional() bool { return t.step.bracket != nil }

// EndSearch is for a step that has read all its rows, and has more to do. Leave does it otherwise.
func (t *Transaction) EndSearch() error { return t.closeBracket(nil) }

// closeBracket returns the outcome of the step's search.
func (t *Transaction) closeBracket(err error) error {
	s := &t.step
	if s.bracket == nil {
		return err
	}
	b, answers := s.bracket, map[*backend.Conn]uint64{}
	s.bracket = nil
	for _, conn := range s.conns {
		answers[conn], conn.Digest = conn.Digest.Sum, backend.Digest{}
	}
	if err == nil {
		err = b.judge(answers)
	}
	if !errors.Is(err, ErrAgain) {
		t.attempt.hush.end()
		t.attempt.runs = runs{} // a statement may have further searches
	}
	return err
}

func (b *bracket) judge(answers map[*backend.Conn]uint64) error {
	s, a, took := &b.step, &b.attempt, backend.Now()-b.began
	if s.search.OneRow && b.hasFound(answers) {
		return nil
	}
	after, err := b.look()
	if err != nil {
		return err
	}
	misleads, loses := b.harms()
	torn := doing(b.skews, misleads)
	r := run{
		Search: s.search, locks: s.use >= Share, isAlone: !a.inTransaction && b.session.Autocommit,
		answers: answers, took: took, isJudged: b.before != nil, isMisled: torn != nil, mayLose: doing(torn, loses) != nil,
	}
	if a.runs.stands(r, backend.Now()) {
		return nil
	}
	a.runs.add(r, backend.Now())
	if torn != nil {
		b.coordinator.Counts.HalvesMet.Add(1)
		a.hush.end() // it has been in vain, and the commits must finish
	}
	return b.awaitWhole(after, torn, misleads)
}

func (b *bracket) hasFound(answers map[*backend.Conn]uint64) bool {
	s := &b.step
	if s.use >= Write {
		return len(s.unchanged) < len(s.conns)
	}
	return slices.ContainsFunc(s.conns, func(conn *backend.Conn) bool { return answers[conn] != 0 })
}

// harms returns when a commit can have misled the step, and when it can have done so even though two runs agree.
func (b *bracket) harms() (misleads, loses harm) {
	s := &b.step
	if s.use < Share || s.search.Unlocked || s.search.Blurs {
		return anyHalf, anyHalf
	}
	brings, takes := ^(s.search.Ignores | schema.RemovesRows), ^(s.search.Ignores | schema.AddsRows)
	return func(seen, missed schema.Changes) bool { return seen != 0 && missed&brings != 0 },
		func(seen, missed schema.Changes) bool { return seen&takes != 0 && missed&brings != 0 }
}

// look reads the heads after the step, and finds the commits that it may have seen in part.
func (b *bracket) look() (after []*view, err error) {
	meetsMoves := b.step.use >= Share && b.step.search.Several
	if len(b.before) < 2 && !meetsMoves {
		return nil, nil
	}
	after = b.before
	if !b.isInstant {
		after = anew(b.before)
		if err := readHeads(after); err != nil {
			return nil, err
		}
	}
	b.skews = b.coordinator.skewsBetween(after, b.before)
	if meetsMoves {
		b.skews = append(b.skews, movesBetween(after, b.before)...)
	}
	return after, cmp.Or(explain(b.skews, nil), b.refuseLost(shardsOfViews(after)))
}

// anew returns views for a later state on the same connections.
func anew(views []*view) []*view {
	later := make([]*view, len(views))
	for i, v := range views {
		later[i] = &view{conn: v.conn, reads: v.reads}
	}
	return later
}

// awaitWhole waits until every shard has the commits that the step has met, and returns ErrAgain.
// An UPDATE would pass over the rows of one that is still prepared.
func (b *bracket) awaitWhole(after []*view, torn []skew, misleads harm) error {
	c, last := b.coordinator, &b.attempt.runs
	for began := backend.Now(); ; pauseAfter(began) {
		if err := b.CheckTime(); err != nil {
			return err
		}
		if last.isOverdue(backend.Now()) || backend.Now()-began > openPatience {
			return ErrHalf
		}
		if torn == nil {
			return ErrAgain
		}
		now := anew(after)
		if err := readHeads(now); err != nil {
			return err
		}
		skews := c.skewsBetween(after, now)
		if err := explain(skews, b.skews); err != nil {
			return err
		}
		if torn = doing(skews, misleads); torn == nil {
			return ErrAgain
		}
		c.urgeIfStranded(torn, backend.Now()-began)
	}
}

// standBy undoes a step that is to run again, and keeps its locks if it can.
func (t *Transaction) standBy(inTransaction bool) {
	s := &t.step
	if s.undoable && inTransaction {
		t.undo(ErrAgain)
	}
	if s.implicit {
		t.suspend(t.doomed == nil && (s.undoable || s.use < Write))
	}
}

// suspend leaves a statement's own transaction. If it keeps the branches, the next run takes them up, or Rest ends them.
func (t *Transaction) suspend(keepsBranches bool) {
	t.carryOver(t.characteristics)
	t.attempt.wasSuspended = true
	if t.attempt.runs.wantsGapLocks {
		t.next.Isolation, keepsBranches = repeatableRead, false
	}
	if !keepsBranches {
		t.Rollback()
	}
	t.characteristics = plan.Characteristics{}
	t.session.InTransaction, t.session.ReadOnly = false, false
}

// endRuns follows a statement. One that has failed between two runs leaves nothing of them behind.
func (t *Transaction) endRuns() {
	t.attempt.hush.end()
	if t.attempt.wasSuspended && !t.session.InTransaction {
		t.next = plan.Characteristics{}
		t.Rollback()
	}
}
