package index

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A build has three steps. After the fence, every write looks after the index. After the older writes have ended, a snapshot has
// every row that no such write has stored. Those rows are then entered. All that it does can be repeated, so one that is cut short starts again.

// awaitInterval is the time between two looks at a build that another session is running.
const awaitInterval = 20 * time.Millisecond

// Await returns once a table's indexes are ready, and those of its parent have its rows. It builds them itself, unless another session is at it.
// If rows defeat a unique one, it returns the server's error for that duplicate. The caller must hold no lock on the table.
func Await(ctx context.Context, c *catalog.Cluster, table string) error {
	isWanted := func(b catalog.Build) bool {
		return b.Index != nil && b.State != catalog.Ready && slices.Contains(b.Tables, strings.ToLower(table))
	}
	for setbacks := 0; ; pause(ctx, awaitInterval) {
		c = c.Now()
		builds := selected(c.Builds(), isWanted)
		if builds == nil || ctx.Err() != nil {
			return context.Cause(ctx)
		}
		faults, err := build(ctx, c, selected(builds, func(b catalog.Build) bool { return b.Owner() == builds[0].Owner() }))
		switch {
		case faults != nil:
			return faults[0].refusal(c.Profile().Dialect.MariaDB)
		case err == nil && !slices.ContainsFunc(c.Now().Builds(), isWanted):
			return nil
		case errors.Is(err, catalog.ErrLockTaken):
		case err == nil || errors.Is(err, catalog.ErrOvertaken) || backend.IsRerouted(err):
			setbacks++
			if setbacks == maxSetbacks {
				return c.Shards[schema.Home].Unavailable(catalog.ErrOvertaken)
			}
		default:
			return err
		}
	}
}

const maxSetbacks = 20

func selected(builds []catalog.Build, wanted func(catalog.Build) bool) (some []catalog.Build) {
	for _, b := range builds {
		if wanted(b) {
			some = append(some, b)
		}
	}
	return some
}

// build runs some builds of one owner, and records their outcomes. It returns what has defeated any of them.
func build(ctx context.Context, c *catalog.Cluster, builds []catalog.Build) (faults []Fault, err error) {
	owner := strings.ToLower(builds[0].Owner().Name())
	release, err := c.TryLock(ctx, "build "+owner)
	if err != nil {
		return nil, err
	}
	defer release()
	if c.IsBehind(ctx) { // the last holder may have done the work
		return nil, catalog.ErrOvertaken
	}
	s, err := openSurvey(ctx, c)
	if err != nil {
		return nil, err
	}
	defer s.close()
	s.progress = progress{owner: owner, written: time.Now(), Note: "waiting for the writes that were planned before it"}
	defer func() { s.endReport(ctx, err) }()
	if err := s.awaitFence(ctx); err != nil {
		return nil, err
	}
	s.progress.Note = ""
	settled := map[*schema.Table]bool{}
	for i := range builds {
		b, before := &builds[i], builds[i]
		s.progress.Key, s.progress.Rows = b.Key, 0
		if !settled[b.Table] {
			settled[b.Table], err = true, s.awaitWriters(ctx, b.Table)
		}
		if err == nil {
			b.State, b.Note = catalog.Ready, ""
			err = s.run(ctx, *b, func(f Fault) error {
				b.State, b.Note, faults = catalog.Failed, f.Detail, append(faults, f)
				return errEnough
			})
		}
		switch {
		case err == nil:
		case !errors.Is(err, errEnough):
			return nil, err
		case b.Note == before.Note:
			return faults, nil
		default: // a reader has been ended, so the others start again
			_, err = c.Settle(ctx, builds[i:i+1])
			return faults, err
		}
	}
	return nil, s.finish(ctx, builds)
}

// awaitFence shows that it is waiting, if that takes long.
func (s *survey) awaitFence(ctx context.Context) error {
	waiting := *s
	defer time.AfterFunc(reportInterval, func() { waiting.report(ctx) }).Stop()
	return s.cluster.AwaitFence(ctx)
}

func (s *survey) run(ctx context.Context, b catalog.Build, found func(Fault) error) error {
	if b.Reference != nil {
		return s.findOrphans(ctx, b.Reference, found)
	}
	return s.eachBatch(ctx, sourceOf(b.Index, b.Heir), func(pairs []pair) error {
		entries, names := Entries{}, make([]string, len(pairs))
		for i, p := range pairs {
			names[i] = entries.Add(b.Index, p.value, holderOf(b.Index, p))
		}
		if err := s.fill(ctx, entries); err != nil {
			return err
		}
		s.report(ctx)
		if b.Heir != nil {
			return nil
		}
		return s.findDuplicates(ctx, b.Index, pairs, func(i int) *Entry { return entries[names[i]] }, found)
	})
}

// holderOf gives the root of an heir a NULL for any key of its parent's split.
func holderOf(x *schema.Index, p pair) []wire.Value {
	if x.Table.Split != nil && len(p.keys) == 1 {
		return []wire.Value{p.keys[0], {Null: true}}
	}
	return p.keys
}

// finish seals the shards through the connections that it began with. So no server has lost entries by a restart.
func (s *survey) finish(ctx context.Context, builds []catalog.Build) error {
	for i, shard := range s.cluster.Shards {
		if err := s.cluster.SealBuilds(ctx, s.readers[i], shard); err != nil {
			return explain(shard, err)
		}
	}
	if err := s.checkCurrent(); err != nil {
		return err
	}
	if _, err := s.cluster.Settle(ctx, builds); err != nil {
		return fmt.Errorf("recording the build: %w", err)
	}
	return nil
}
