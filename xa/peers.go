package xa

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
)

// A decider that has been restored, or replaced by a replica that was behind, can lack the row of a commit.
// So its word is not enough for a rollback. The marks in a prepared branch name all the shards that the transaction wrote to,
// and its place in a lane. A shard whose committed head has reached that place has committed it,
// since a lane goes on only after a commit that has finished everywhere.

// A testimony is what the shards that a transaction wrote to say of it.
type testimony struct {
	writers      []marks.Peer // none for a branch without marks, as those of format 1 are
	hasCommitted bool         // one of them
	obstacle     error        // why one cannot be asked, unless that is the decider
}

// askPeers gets the testimony for a branch that a shard has, or had.
func (q *inquiry) askPeers(ctx context.Context, gtrid string, holder *backend.Shard) (t testimony) {
	var commit marks.Commit
	err := q.unlessDown(holder, func() (err error) {
		commit, err = uncommittedMarks(ctx, holder, gtrid)
		return err
	})
	if err != nil {
		return testimony{obstacle: peerObstacle(holder.Name, err)}
	}
	for peer := range commit.Writes {
		t.writers = append(t.writers, peer)
	}
	slices.SortFunc(t.writers, func(a, b marks.Peer) int { return a.Number - b.Number })
	for _, peer := range t.writers {
		shard := q.shardAt(labelOf(peer))
		if shard == nil {
			t.obstacle = peerObstacle(labelOf(peer), errors.New("it is not one that this proxy has reached"))
			continue
		}
		latest, err := q.latestIn(ctx, shard, commit.Lane)
		if latest >= commit.Number {
			t.hasCommitted, t.obstacle = true, nil
			break
		}
		if err != nil && shard != q.shardAt(gtrid) {
			t.obstacle = peerObstacle(shard.Name, err)
		}
	}
	return t
}

// peerObstacle hides the cause's type, which would be taken for a fault of the decider.
func peerObstacle(shard string, cause error) error {
	return fmt.Errorf("shard %s may have committed it, and cannot be asked: %s", shard, cause.Error())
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

// latestIn returns the number of the last commit of a lane that a shard has committed, or 0.
func (q *inquiry) latestIn(ctx context.Context, shard *backend.Shard, lane string) (latest int64, err error) {
	err = q.onPrimary(ctx, shard, func(ctx context.Context, p primary) error {
		query := "SELECT IFNULL(MAX(latest), 0) FROM " + p.Table(marks.Table) + " WHERE kind = " + marks.HeadKind + " AND lane = ?"
		return p.QueryRowContext(ctx, query, lane).Scan(&latest)
	})
	return latest, err
}

// AwaitUnmarked has statements wait for the committed branches that proxies of format 1 have left prepared.
// Those have no marks, so nothing else would keep a reader from seeing half of them. It is for a proxy that is about to serve.
func (c *Coordinator) AwaitUnmarked(ctx context.Context) {
	for _, server := range c.fleet.Servers() {
		shards := c.primariesOn(server)
		if shards == nil || !shards[0].SeemsUp() {
			continue
		}
		listed, _, _ := listPrepared(ctx, shards) // recovery reports what is in the way
		q := c.newInquiry()
		for _, b := range listed {
			commit, err := uncommittedMarks(ctx, b.shard, b.gtrid)
			if err != nil || commit.Lane != "" {
				continue
			}
			if o, _ := q.askDecider(ctx, b.gtrid, primary.outcomeOf); o == committed {
				c.inDoubt.add(&inDoubtBranch{xid: b.xid, shard: b.shard, acknowledged: true})
			}
		}
	}
}
