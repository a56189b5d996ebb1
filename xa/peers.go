package xa

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/marks"
)

// A decider that has been restored, or replaced by a replica that was behind, can lack the row of a commit.
// So its word is not enough for a rollback. The marks in a prepared branch name all the shards that the transaction wrote to,
// and its place in a lane. A shard whose committed head has reached that place has committed it,
// since a lane goes on only after a commit that has finished everywhere.

var (
	errPeerIsUp = errors.New("is not lost")
	errFolded   = errors.New("it is so old that its shards no longer tell whether they have committed it; look at their rows, and finish it with RESOLVE XA")
)

// A testimony is what the shards that a transaction wrote to say of it.
type testimony struct {
	writers      []marks.Peer // none for a branch without marks, as those of format 1 are
	hasCommitted bool         // one of them
	obstacle     error        // why some cannot be asked, other than the decider

	mayHaveFolded bool // one of them, so that its lack of a head says nothing
	sumsDiffer    bool // and neither does its sum
}

// askPeers gets the testimony for a branch that a shard has, or had.
func (q *inquiry) askPeers(ctx context.Context, gtrid string, holder *backend.Shard) (t testimony) {
	var commit marks.Commit
	var own *marks.Heads
	err := q.unlessDown(holder, func() (err error) {
		commit, err = uncommittedMarks(ctx, holder, gtrid)
		if err == nil && commit.Lane != "" {
			own, err = committedHeads(ctx, holder.Primary())
		}
		return err
	})
	if err != nil {
		return testimony{obstacle: q.peerObstacle(holder, err)}
	}
	for peer := range commit.Writes {
		t.writers = append(t.writers, peer)
	}
	slices.SortFunc(t.writers, func(a, b marks.Peer) int { return a.Number - b.Number })
	for _, peer := range t.writers {
		shard := q.shardAt(labelOf(peer))
		if shard == nil {
			t.addObstacle(fmt.Errorf("shard %s may have committed it, and is not one that this proxy has reached", labelOf(peer)))
			continue
		}
		all, err := q.headsOn(ctx, shard, shard == q.shardAt(gtrid))
		for _, heads := range all {
			t.hear(heads, commit, own)
		}
		if t.hasCommitted {
			t.obstacle = nil
			break
		}
		if err != nil && shard != q.shardAt(gtrid) {
			t.addObstacle(q.peerObstacle(shard, err))
		}
	}
	return t
}

// hear takes what some heads say of a commit that a holder has prepared.
func (t *testimony) hear(heads *marks.Heads, commit marks.Commit, holder *marks.Heads) {
	switch {
	case heads.Lanes[commit.Lane].Latest >= commit.Number:
		t.hasCommitted = true
	case heads.Of == holder.Of || !heads.MayHaveFolded(commit):
	case heads.HasFolded(commit, holder):
		t.hasCommitted = true
	default:
		t.mayHaveFolded, t.sumsDiffer = true, t.sumsDiffer || !heads.SumsWith(holder)
	}
}

// addObstacle keeps the one that even an admin must wait for.
func (t *testimony) addObstacle(err error) {
	if !errors.Is(t.obstacle, errPeerIsUp) {
		t.obstacle = err
	}
}

// peerObstacle hides the cause's type, which would be taken for a fault of the decider.
func (c *Coordinator) peerObstacle(shard *backend.Shard, cause error) error {
	if c.isOnlyDelayed(shard, cause) {
		return fmt.Errorf("shard %s may have committed it, and %w: %s", shard.Name, errPeerIsUp, cause.Error())
	}
	return fmt.Errorf("shard %s may have committed it, and cannot be asked: %s", shard.Name, cause.Error())
}

// isOnlyDelayed reports whether an error is that of a shard which is read-only or slow.
func (c *Coordinator) isOnlyDelayed(shard *backend.Shard, err error) bool {
	return errors.Is(err, errReadOnly) || errors.Is(err, context.DeadlineExceeded) && c.splitter.Status(shard.Primary()).Fault == nil
}

// uncommittedMarks returns what a transaction's branch has written to the log, or nothing. Its head leads there, so the log is not scanned.
func uncommittedMarks(ctx context.Context, shard *backend.Shard, gtrid string) (commit marks.Commit, err error) {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	b := shard.Primary()
	table := b.Table(marks.Table)
	query := "SELECT " + marks.LogColumns + " FROM (SELECT lane AS head, latest AS reached FROM " + table + " WHERE kind = " + marks.HeadKind + ") heads " +
		"STRAIGHT_JOIN " + table + " ON kind = " + marks.LogKind + " AND lane = head AND number = reached WHERE gtrid = ?"
	var damage error
	err = backend.EachRow(ctx, b.Probes, query, []any{gtrid}, func(row []string) { commit, damage = marks.ParseCommit(row, marks.PeerOf(shard)) })
	return commit, errors.Join(backend.UnlessAbsent(err), damage)
}

// headsOn returns the heads of all a shard's backends that answer, as a commit is final on whichever it is found.
// Only a writable primary can say that there is none, so the error is that one's.
// Only that speaks for the decider: what a demoted one has committed may never reach its successor, and no other shard need follow it yet.
func (q *inquiry) headsOn(ctx context.Context, shard *backend.Shard, isDecider bool) (all []*marks.Heads, err error) {
	var asked *backend.Backend
	err = q.onPrimary(ctx, shard, func(ctx context.Context, p primary) error {
		heads, err := p.heads(ctx)
		all, asked = append(all, heads), p.Backend
		return err
	})
	others := only(shard.Backends(), func(b *backend.Backend) bool { return b != asked && !q.silent[b] && !isDecider })
	if err != nil && !errors.Is(err, errReadOnly) {
		others = only(others, func(b *backend.Backend) bool { return b != shard.Primary() })
	}
	found := make([]*marks.Heads, len(others))
	faults := guard.Each(others, func(i int, b *backend.Backend) (err error) {
		found[i], err = committedHeads(ctx, b)
		return err
	})
	for i, b := range others {
		q.silent[b] = faults[i] != nil
	}
	return only(append(all, found...), func(h *marks.Heads) bool { return h != nil }), err
}

func committedHeads(ctx context.Context, b *backend.Backend) (*marks.Heads, error) {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	return queryHeads(ctx, b.Control, b)
}
