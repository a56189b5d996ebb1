package ddl

import (
	"context"
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/catalog"
	"shardgate/internal/index"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// This file has global indexes built for a change. A build waits for other sessions' statements, so it runs outside the change's turn.

// A buildFirst ends a change that has done nothing yet, and can do without a hold once the indexes of some unique keys are built.
type buildFirst struct{ keys []schema.Unique }

func (*buildFirst) Error() string { return "the indexes of the new unique keys have yet to be built" }

// preferBuilds lets a change that only adds indexes run online, if ready global ones prove its unique keys. It asks for any that could.
func (a *alteration) preferBuilds() error {
	r := a.trials[a.targets[0]]
	if !a.plan.OnlyUniques || a.plan.OnlyIndexes || !r.hadRow || r.copies || a.Held.Locked != nil || a.intents.stored != nil {
		return nil
	}
	now := a.Cluster().Now().Database.Table(a.plan.Name)
	_, after := r.tables(a.plan)
	var unbuilt []schema.Unique
	for _, key := range r.after.Uniques {
		needed := schema.NewIndex(after, key.Name, r.after.PartsOfKey(key), true)
		isProven := slices.ContainsFunc(now.Indexes, func(x *schema.Index) bool { return x.ID == needed.ID && x.Ready })
		switch {
		case r.before.HasUnique(key.Name) || isProven:
		case catalog.PendingIndex(now, key.Name, key.Items) == nil:
			return nil
		default:
			unbuilt = append(unbuilt, key)
		}
	}
	if unbuilt != nil {
		return &buildFirst{unbuilt}
	}
	proven := *a.plan
	proven.OnlyIndexes, proven.JudgesRows = true, false
	a.plan = &proven
	return nil
}

// buildAndRepeat has writers enforce some keys, builds their indexes, and runs the statement again.
func buildAndRepeat(j *job.Job, d *plan.Define, keys []schema.Unique) error {
	err := awaitIdle(j, d.Table) // the build would wait for the same transactions, but without lock_wait_timeout
	if err != nil {
		return err
	}
	for _, key := range keys {
		withdraw, err := j.Cluster().AddPending(j.Tx.Context(), d.Name, key.Name, key.Items)
		if err != nil {
			return err
		}
		defer withdraw()
	}
	err = index.Await(j.Tx.Context(), j.Cluster(), d.Name)
	if err != nil {
		return err
	}
	return repeat(j)
}

// changesValues reports whether the change leaves the table a global index whose entries no longer fit its rows.
func (r *trial) changesValues(d *plan.Define) bool {
	before, after := r.tables(d)
	for _, x := range after.NeededIndexes() {
		for _, old := range before.NeededIndexes() {
			if old.ID == x.ID && !slices.EqualFunc(old.Parts, x.Parts, func(was, is schema.Part) bool { return r.keepsPart(d, was, is) }) {
				return true
			}
		}
	}
	return false
}

// addsIndex reports whether the table needs a global index after the change that it did not before.
func (r *trial) addsIndex(d *plan.Define) bool {
	before, after := r.tables(d)
	return slices.ContainsFunc(after.NeededIndexes(), func(x *schema.Index) bool {
		return !slices.ContainsFunc(before.NeededIndexes(), func(old *schema.Index) bool { return old.ID == x.ID })
	})
}

// distrustIndexes keeps those of a held table from routing until they have been built again.
func (c *change) distrustIndexes(table string) error {
	ctx, cancel := context.WithTimeout(context.Background(), controlTimeout)
	defer cancel()
	c.needsBuild = true
	_, err := c.Cluster().Rebuild(ctx, table)
	return err
}

// awaitIndexes follows a change that stands. Without its indexes the table is only slower, and they are then built in the background.
func awaitIndexes(j *job.Job, d *plan.Define) {
	if j.Held.Locked != nil {
		return
	}
	err := index.Await(j.Tx.Context(), j.Cluster(), d.Name)
	if err != nil {
		message := fmt.Sprintf("The global indexes of %s are not ready yet: %s", d.Name, wire.AsError(err).Message)
		j.Diagnostics.Add(session.Condition{Level: "Warning", Code: mysql.ER_NOT_SUPPORTED_YET, Message: message})
	}
}
