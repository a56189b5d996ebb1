package xa

import (
	"errors"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
	"shardgate/readsplit"
)

// A REPEATABLE READ transaction opens a shard's snapshot when it first reads there, and sends nothing extra while that is its only one.
// With a second, it learns which commits lie between the two. Those do no harm until it has read what one of them wrote on both.
// Then the snapshot that is behind must be opened anew, and must give the same answers as before to all that has been asked of it.

// alignBranches precedes a step that reads from the transaction's snapshots.
func (t *Transaction) alignBranches() error {
	s := &t.step
	isWary := !s.implicit && !t.snapshot && t.wariness.begin(t.coordinator, t.attempt.shape)
	if isWary && s.use.isPlainRead() { // a procedure may open its snapshot only after it has waited for a lock
		t.joinAll()
	}
	t.wariness.noteRead(s.conns)
	for _, conn := range s.conns {
		b := t.branchOf(conn)
		if b.view == nil {
			b.view = &view{conn: conn, isNew: true}
		}
		t.Statement.AddTouches(&b.view.reads, conn.Shard, false)
	}
	err := t.alignViews()
	switch {
	case errors.Is(err, ErrHalf):
		t.wariness.noteFailure()
	case err != nil: // some snapshot may be gone
		s.conns = s.conns[:0]
		t.Doom(err)
	case len(s.conns) > 1:
		s.recallable = s.recallable[:0] // which would end their snapshots
	}
	return err
}

// joinAll has the snapshots of all the database's shards opened together, as far as those can be had at once.
func (t *Transaction) joinAll() {
	shards := t.Statement.Serving(t.step.conns[0].Shard.Database)
	_, _ = t.join(only(shards, func(shard *backend.Shard) bool { // without them, it goes on as any other
		return shard.SeemsUp() && !shard.Primary().Server.IsFull()
	}), t.need(t.step.catalog))
	t.viewEverything()
}

func (t *Transaction) viewEverything() {
	for i := range t.branches {
		b := &t.branches[i]
		b.view = &view{conn: b.conn, reads: marks.Everything(), isNew: true}
	}
}

func (t *Transaction) alignViews() error {
	count, hasNew := 0, false
	for _, b := range t.branches {
		if b.view != nil {
			count, hasNew = count+1, hasNew || b.view.heads == nil
		}
	}
	var err error
	if count > 1 && (hasNew || doing(t.skews, anyHalf) != nil) {
		err = (&branchSnapshots{Transaction: t}).align()
	}
	for _, b := range t.branches {
		if b.view != nil {
			b.view.isNew = false
		}
	}
	return err
}

// branchSnapshots are those of a transaction, while they are being aligned.
type branchSnapshots struct {
	*Transaction
	earlier map[*view]backend.Transcript // what the views that have been reopened had read
}

func (s *branchSnapshots) align() error {
	a := alignment{Coordinator: s.coordinator, stop: s.stop, owner: s, skews: s.skews, isRetry: s.wariness.isRetry}
	for _, b := range s.branches {
		if b.view != nil {
			a.views = append(a.views, b.view)
		}
	}
	if err := a.run(); err != nil {
		return err
	}
	s.skews = a.skews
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

// leaveReplicas is for a READ ONLY transaction. Its snapshots on the primaries are opened by the reopening that follows.
func (s *branchSnapshots) leaveReplicas(views []*view) error {
	s.attempt.shunsReplicas = true
	for _, v := range only(views, (*view).isOnReplica) {
		if can, _ := s.canReopen(v); !can || s.branchOn(v.conn.Shard, true) != nil {
			return ErrHalf
		}
		if err := s.moveToPrimary(v); err != nil {
			return err
		}
	}
	return nil
}

func (s *branchSnapshots) moveToPrimary(v *view) error {
	replica, last := v.conn, len(s.branches)
	if err := s.borrowBranches([]*backend.Shard{replica.Shard}, readsplit.Lagging, s.need(s.step.catalog)); err != nil {
		return err
	}
	s.takeTranscript(v)
	b, primary := s.branchOf(replica), s.branches[last].conn
	finish([]branch{*b}, rollBack)
	replica.Release()
	b.conn, b.replica, v.conn, v.heads, s.branches = primary, false, primary, nil, s.branches[:last]
	if i := slices.Index(s.step.conns, replica); i >= 0 {
		s.step.conns[i] = primary
	}
	return s.start([]branch{*b})
}
