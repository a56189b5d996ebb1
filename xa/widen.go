package xa

import (
	"cmp"
	"slices"

	"shardgate/internal/backend"
)

// A gather's plain read learns from its first rows which shards it needs next. So it can begin on some, and come to others later.
// A REPEATABLE READ transaction does that with further steps. A step with snapshots of its own is widened: it opens more,
// and then sees from the marks whether they all fit together.

// MayWiden reports whether the next plain read is likely to be able to come to further shards in one of those ways.
func (t *Transaction) MayWiden() bool {
	c, hasWritten := t.coordinator, slices.ContainsFunc(t.branches, func(b branch) bool { return b.wrote })
	switch {
	case t.pinned != nil || t.HoldsTables || t.MayLockReads() || t.next.Isolation != "" || t.next.Access != "":
		return false
	case !c.checksMarks && c.barrier != nil: // which keeps together only snapshots that are opened at once
		return false
	}
	return t.Repeatable() || t.GuardsCommittedReads() && !hasWritten
}

// KeepsSnapshots reports whether a further step would read from the same snapshots as this one.
func (t *Transaction) KeepsSnapshots() bool {
	return len(t.step.borrowed) == 0 && !t.step.implicit && t.characteristics.Isolation == repeatableRead
}

// IsUntouched reports whether the transaction has no branch, so that Restart would bring it back to where it is now.
func (t *Transaction) IsUntouched() bool {
	return t.attempt.untouched && !t.attempt.isFinal && !t.HasBranches()
}

// Widen returns connections to further shards for the running step. ConfirmWidened must follow their first queries.
// After ErrAgain, the step must be left, and begin anew with those shards.
func (t *Transaction) Widen(shards []*backend.Shard) ([]*backend.Conn, error) {
	s := &t.step
	if !t.canWiden(shards) {
		return nil, ErrAgain
	}
	all := append(shardsOf(plain(s.conns)), shards...)
	if err := cmp.Or(t.refuseLost(shards), t.coordinator.awaitInDoubt(t.stop.Context(), shards, false)); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(all, t.coordinator.mayHaveUnmarked) { // which must be waited for before any snapshot is opened
		return nil, ErrAgain
	}
	usesReplicas := slices.ContainsFunc(s.conns, func(conn *backend.Conn) bool { return conn.Backend != conn.Shard.Primary() })
	if usesReplicas && t.objection(len(s.conns)) != t.objection(len(all)) {
		return nil, ErrAgain
	}
	chosen, err := t.choose(shards, t.objection(len(all)))
	if err != nil {
		return nil, err
	}
	need := t.need(s.catalog)
	need.Patient, need.Underway = true, true
	conns, err := backend.Borrow(nil, chosen, need)
	if err != nil {
		return nil, err
	}
	prepend(conns, ownSnapshots{t}.opening()...)
	s.giveClock(conns)
	old := s.conns
	s.conns, s.borrowed = slices.Concat(s.conns, conns), slices.Concat(s.borrowed, conns) // the watch has the old lists
	for t.coordinator.checksMarks && len(s.views) < len(s.conns) {                        // a step on one shard has had no use for its heads
		v := &view{conn: s.conns[len(s.views)]}
		v.askHeads()
		s.views = append(s.views, v)
	}
	old[0].Flush()
	return conns, t.watchMore(s.conns, s.borrowed)
}

// canWiden is false where a pool is full, as those who have filled it may be waiting for the connections that the step has.
func (t *Transaction) canWiden(shards []*backend.Shard) bool {
	s := &t.step
	if len(s.borrowed) == 0 || !s.snapshot || s.confirm != nil || !t.MayWiden() {
		return false
	}
	return !slices.ContainsFunc(shards, func(shard *backend.Shard) bool {
		return slices.ContainsFunc(shard.Backends(), func(b *backend.Backend) bool { return !b.Server.HasRoom(len(shards)) })
	})
}

// ConfirmWidened returns ErrAgain if the step's snapshots show a part of some commit. No reply may be awaited.
func (t *Transaction) ConfirmWidened() error {
	s, c := &t.step, t.coordinator
	if err := confirmSent(s.conns); err != nil {
		return err
	}
	skews := c.skewsBetween(s.views, s.views)
	for i := 0; skews != nil && i < len(s.views); i++ {
		s.views[i].reads = t.readsOn(s.views[i].conn.Shard)
	}
	if err := explain(skews, nil); err != nil {
		return err
	}
	if doing(skews, anyHalf) != nil {
		c.Counts.HalvesMet.Add(1)
		return ErrAgain
	}
	return t.refuseLost(shardsOf(plain(s.conns)))
}

// watchMore gives the watch the step's new lists of connections, unless the old ones have been cancelled or interrupted.
func (w *Clock) watchMore(conns, borrowed []*backend.Conn) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := cmp.Or(w.interrupted, w.stop.Err()); err != nil {
		return err
	}
	w.step.conns, w.step.borrowed = conns, borrowed
	return nil
}
