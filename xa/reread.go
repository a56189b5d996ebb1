package xa

import (
	"slices"
	"time"

	"shardgate/internal/backend"
)

// A deadlock's victim loses its snapshots with its locks. If it had only read before its statement, it reads the same
// again from new ones. Where that gives the same rows, the client has seen nothing of the old, and the statement can run again.

// noteReads notes how far the transaction has read, and whether that is all that it would lose in a rollback.
func (t *Transaction) noteReads() {
	a := &t.attempt
	a.hasOnlyRead, a.hasSnapshot, a.reads = t.doomed == nil && !t.snapshot, false, nil
	for i := range t.branches {
		b := &t.branches[i]
		b.reads = b.conn.Transcript.Len()
		if !t.isDispensable(*b) && (b.locks || b.wrote || b.replica || b.reads < 0) {
			a.hasOnlyRead = false
		}
		a.hasSnapshot = a.hasSnapshot || b.reads > 0
	}
}

// record has a connection keep a transcript, if the step reads from a snapshot.
func (t *Transaction) record(b *branch) {
	switch {
	case !t.step.use.isPlainRead() || t.characteristics.Isolation != repeatableRead:
	case b.locks || t.snapshot:
		b.conn.Transcript.Break()
	default:
		b.conn.Record(true)
	}
}

// ForbidReread is for a step whose queries have effects, or read the clock.
func (t *Transaction) ForbidReread() {
	for _, conn := range t.step.conns {
		conn.Transcript.Break()
	}
}

// canReread reports whether the step, as a victim, would have something to read again.
func (t *Transaction) canReread() bool { return t.step.repeatable && t.attempt.hasSnapshot }

// reopen rolls back a victim's branches, and starts them anew. Their snapshots travel with the rollbacks,
// to be older than the commit of whoever has waited for the locks. Unless reread follows and succeeds, Rest ends the transaction.
func (t *Transaction) reopen() {
	startFinishing(t.branches, rollBack)
	t.attempt.reads, t.early, t.skews = nil, earlyRow{}, nil
	for i := range t.branches {
		b := &t.branches[i]
		// With autocommit off, no BEGIN is needed. After a rollback that had failed, one would commit.
		b.conn.Prepend(only(t.opening(*b), func(sql string) bool { return sql != "BEGIN" })...)
		if b.reads > 0 {
			b.conn.PostAndForget(openSnapshot)
		}
		t.attempt.reads = append(t.attempt.reads, b.conn.Transcript.Take(b.reads))
		b.locks, b.wrote, b.numbered = false, false, false
		if b.view != nil {
			b.view.heads = nil
		}
	}
	finish(t.branches, rollBack)
}

// reread repeats what each branch had read before reopen, and reports whether nothing has changed.
func (t *Transaction) reread() bool {
	reads := t.attempt.reads
	isForeign := func(r backend.Transcript) bool { return r.Len() > 0 && r.Settings.ID() != t.session.Settings.ID() }
	if reads == nil || slices.ContainsFunc(reads, isForeign) {
		return false
	}
	conns, err := t.Enter(shardsOf(t.branches), Reread, Search{}, time.Time{}, t.step.catalog)
	if err != nil {
		return false
	}
	isSame := make([]bool, len(reads))
	err = t.Leave(t.FanOut(conns, Once, func(i int) (err error) {
		isSame[i], err = conns[i].Repeat(reads[i])
		return err
	}))
	if err != nil || slices.Contains(isSame, false) {
		return false
	}
	t.noteReads()
	return true
}
