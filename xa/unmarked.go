package xa

import (
	"cmp"
	"context"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
)

// The branches that a proxy of format 1 has left prepared have no marks, so nothing tells a reader that it would see half of their
// commits. A proxy therefore looks for them before it first reads a shard, and has statements wait until recovery has finished them.

// findUnmarked does so for those of some shards that are up, unless it has been done.
func (c *Coordinator) findUnmarked(ctx context.Context, shards []*backend.Shard) error {
	due := only(shards, func(shard *backend.Shard) bool {
		return !shard.IsVetted.Load() && shard.SeemsUp() && shard.Identity().Cluster != ""
	})
	if due == nil {
		return nil
	}
	return cmp.Or(guard.Each(due, func(_ int, shard *backend.Shard) error {
		if err := c.addUnmarked(ctx, shard); err != nil && !isDenied(err) { // which recovery reports
			return shard.Unavailable(err)
		}
		shard.IsVetted.Store(true)
		return nil
	})...)
}

func (c *Coordinator) addUnmarked(ctx context.Context, shard *backend.Shard) error {
	listed, _, err := listPrepared(ctx, []*backend.Shard{shard})
	if err != nil {
		return err
	}
	q := c.newInquiry()
	for _, b := range listed {
		commit, err := uncommittedMarks(ctx, shard, b.gtrid)
		if err != nil {
			return err
		}
		if commit.Lane == "" && c.inDoubt.find(func(d *inDoubtBranch) bool { return d.xid == b.xid }) == nil {
			o, _ := q.askDecider(ctx, b.gtrid, primary.outcomeOf) // without an answer it may have committed
			c.inDoubt.add(&inDoubtBranch{xid: b.xid, shard: shard, acknowledged: o == committed, isUnmarked: o != rolledBack})
		}
	}
	return nil
}

// awaitUnmarked follows the taking of connections, by which a shard that has come late is known to serve.
func (t *Transaction) awaitUnmarked(shards []*backend.Shard) error {
	c := t.coordinator
	if !slices.ContainsFunc(shards, c.mayHaveUnmarked) {
		return nil
	}
	ctx := t.stop.Context()
	isAlone := len(shards) == 1 && !t.session.InTransaction
	if err := c.findUnmarked(ctx, shards); err != nil && !isAlone {
		return err
	}
	return c.awaitBranches(ctx, func(d *inDoubtBranch) bool {
		return d.isUnmarked && slices.Contains(shards, d.shard) && (d.acknowledged || !isAlone)
	})
}

func (c *Coordinator) mayHaveUnmarked(shard *backend.Shard) bool {
	return !shard.IsVetted.Load() || c.inDoubt.find(func(d *inDoubtBranch) bool { return d.isUnmarked && d.shard == shard }) != nil
}
