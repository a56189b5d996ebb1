package reshard

import (
	"cmp"
	"context"

	"shardgate/readsplit"
)

// A journal is the state that the parts of a mover share. [journal.save] stores what the next mover needs of it.
type journal struct {
	scope
	progress
	desired   desiredState
	mark      mark // the last that has been written
	leftovers []*leftover
	splitter  *readsplit.Splitter
}

// save writes the progress, and reads the desired state.
func (j *journal) save(ctx context.Context) error {
	if len(j.Todo) == 0 {
		j.Rate = 0
	}
	err := j.links.checkRoles()
	if err == nil {
		err = j.write(ctx, j.home(), j.Home())
	}
	if err == nil {
		j.desired, _, err = readState(ctx, j.home(), j.Home())
	}
	return err
}

// checkPrimaries checks that every server is still its shard's primary, by its own word and by the proxy's, and not past this stage.
func (j *journal) checkPrimaries(ctx context.Context) error {
	for i, shard := range j.Shards {
		if j.links[i] == nil {
			continue
		}
		if err := cmp.Or(j.splitter.CheckWritable(shard.Primary()), j.CheckPrimary(ctx, j.links[i].writer, shard)); err != nil {
			return err
		}
	}
	return j.links.checkRoles()
}

// plan replaces the tasks by a pass over every table for each of some verbs.
func (j *journal) plan(verbs ...verb) {
	j.Todo, j.Cursor = nil, ""
	for _, v := range verbs {
		for _, name := range j.Tables {
			j.Todo = append(j.Todo, task{v, name})
		}
	}
}

func (j *journal) doubtAll() {
	for _, name := range j.Tables {
		j.doubt(name)
	}
}
