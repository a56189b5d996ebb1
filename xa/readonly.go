package xa

import (
	"slices"

	"shardgate/internal/backend"
	"shardgate/readsplit"
)

// A READ ONLY transaction's snapshots may be on replicas. When one of them has to go to the primary, what it has read is read there again.

// succeedReplicas is for a step that reads a shard's primary, as it needs a lock or the session's own connection, after the transaction
// has read a replica. A client that asks for the primary by a hint or a setting wants its later state, and gets that beside the replica's.
func (s *branchSnapshots) succeedReplicas() error {
	if s.attempt.wantsPrimary || s.session.ReadsPrimary {
		return nil
	}
	for _, primary := range s.step.conns {
		old := *s.branchOn(primary.Shard, false)
		if old.conn == primary || old.view == nil || s.branchOf(primary).view != nil {
			continue
		}
		s.wariness.needsPrimaries = true
		if can, _ := s.canReopen(old.view); !can {
			return ErrHalf
		}
		s.endReplica(old)
		s.branches = slices.DeleteFunc(s.branches, func(b branch) bool { return b.conn == old.conn })
		old.view.conn, old.view.isNew, s.branchOf(primary).view = primary, true, old.view
	}
	return nil
}

// endReplica ends a branch, and keeps what its view has read.
func (s *branchSnapshots) endReplica(b branch) {
	s.takeTranscript(b.view)
	finish([]branch{b}, rollBack)
	b.conn.Release()
	b.view.heads = nil
}

// leaveReplicas is for replicas that have not come to one state. The snapshots on the primaries are opened by the reopening that follows.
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
	b, primary := s.branchOf(replica), s.branches[last].conn
	s.endReplica(*b)
	b.conn, b.replica, v.conn, s.branches = primary, false, primary, s.branches[:last]
	if i := slices.Index(s.step.conns, replica); i >= 0 {
		s.step.conns[i] = primary
	}
	return s.start([]branch{*b})
}
