package xa

import (
	"errors"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
)

// A REPEATABLE READ transaction opens a shard's snapshot when it first reads there, and sends nothing extra while that is its only one.
// With a second, it learns which commits lie between the two. Those do no harm until it has read what one of them wrote on both.
// Then the snapshot that is behind must be opened anew, and must give the same answers as before to all that has been asked of it.

// alignBranches precedes a step that reads from the transaction's snapshots.
func (t *Transaction) alignBranches() (err error) {
	s, w := &t.step, &t.wariness
	isWary := !s.implicit && !t.snapshot && w.begin(t.coordinator, t.attempt.shape, s.conns[0].Shard.Database)
	if isWary && s.use.isPlainRead() {
		err = t.openEverywhere()
	} else if isWary { // a procedure may open its snapshot only after it has waited for a lock
		w.isDue = true
	}
	snapshots := branchSnapshots{Transaction: t}
	if err == nil {
		err = snapshots.succeedReplicas()
	}
	if err == nil {
		w.noteRead(s.conns)
		for _, conn := range s.conns {
			t.Statement.AddTouches(&t.branchOf(conn).viewed().reads, conn.Shard, false)
		}
		err = snapshots.alignIfNeeded(openPatience)
	}
	switch {
	case errors.Is(err, ErrHalf):
		w.noteFailure(shardsOf(t.branches))
	case err != nil: // some snapshot may be gone
		s.conns = s.conns[:0]
		t.Doom(err)
	case len(s.conns) > 1:
		s.recallable = s.recallable[:0] // which would end their snapshots
	}
	return err
}

func (b *branch) viewed() *view {
	if b.view == nil {
		b.view = &view{conn: b.conn, isNew: true}
	}
	return b.view
}

// openEverywhere opens the snapshots of a wary transaction, on all the shards that can be had at once.
// It tries to leave no commit at all between them, but does not insist, since most would do no harm.
func (t *Transaction) openEverywhere() error {
	for _, database := range t.wariness.databases {
		_, _ = t.join(only(t.Statement.Serving(database), func(shard *backend.Shard) bool { // without them, it goes on as any other
			return shard.SeemsUp() && !shard.Primary().Server.IsFull() && !t.coordinator.mayHaveUnmarked(shard)
		}), t.need(t.step.catalog))
	}
	for i := range t.branches {
		v := t.branches[i].viewed()
		defer func(reads marks.Footprint) { v.reads = reads }(v.reads)
		v.reads = marks.Everything()
	}
	if err := (&branchSnapshots{Transaction: t}).alignIfNeeded(commitPatience); !errors.Is(err, ErrHalf) {
		return err
	}
	return nil
}

// openDueSnapshots follows a statement, which may have been a wary transaction's first read.
func (t *Transaction) openDueSnapshots() {
	if !t.wariness.isDue {
		return
	}
	t.wariness.isDue = false
	if err := t.openEverywhere(); err != nil {
		t.Doom(err)
	}
}

// branchSnapshots are those of a transaction, while they are being aligned.
type branchSnapshots struct {
	*Transaction
	earlier map[*view]backend.Transcript // what the views that have been reopened had read
}

func (s *branchSnapshots) alignIfNeeded(patience time.Duration) error {
	count, hasNew := 0, false
	for _, b := range s.branches {
		if b.view != nil {
			count, hasNew = count+1, hasNew || b.view.heads == nil
		}
	}
	var err error
	if count > 1 && (hasNew || doing(s.skews, anyHalf) != nil) || s.earlier != nil {
		err = s.align(patience)
	}
	for _, b := range s.branches {
		if b.view != nil {
			b.view.isNew = false
		}
	}
	return err
}

func (s *branchSnapshots) align(patience time.Duration) error {
	a := alignment{Coordinator: s.coordinator, stop: s.stop, owner: s, patience: patience, skews: s.skews, isRetry: s.wariness.isRetry}
	for _, b := range s.branches {
		if b.view != nil {
			a.views = append(a.views, b.view)
		}
	}
	err := a.run()
	s.skews = a.skews
	if err != nil {
		return err
	}
	transcripts := map[*backend.Conn]backend.Transcript{}
	for v, transcript := range s.earlier {
		transcripts[v.conn] = transcript
	}
	return askEach(only(connsOfViews(a.views), func(conn *backend.Conn) bool { return transcripts[conn].Settings != nil }), func(conn *backend.Conn) error {
		conn.Record(true)
		defer conn.Record(false)
		isSame, err := conn.Repeat(transcripts[conn])
		if !isSame && !conn.Lost() {
			return ErrHalf
		}
		return err
	})
}

func (s *branchSnapshots) canReopen(v *view) (can, isFree bool) {
	b, transcript := s.branchOf(v.conn), &v.conn.Transcript
	isFree = transcript.Len() == 0
	can = !b.locks && !b.wrote && !s.snapshot && (isFree || transcript.Len() > 0 && transcript.Settings.ID() == s.session.Settings.ID())
	return can, can && isFree
}

func (s *branchSnapshots) reopen(v *view) {
	s.takeTranscript(v)
	b := *s.branchOf(v.conn)
	v.conn.Prepend(append(rollBack(b), s.opening(b)...)...)
}

func (s *branchSnapshots) takeTranscript(v *view) {
	if n := v.conn.Transcript.Len(); n > 0 {
		if s.earlier == nil {
			s.earlier = map[*view]backend.Transcript{}
		}
		s.earlier[v] = v.conn.Transcript.Take(n)
	}
}

// AlignsSnapshots reports whether the next plain read is from snapshots that outlast it, and that are kept in line as above.
func (t *Transaction) AlignsSnapshots() bool {
	return t.coordinator.checksMarks && t.KeepsGapLocks() && !t.MayLockReads()
}
