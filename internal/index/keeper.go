package index

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/guard"
	"shardgate/readsplit"
)

const (
	keepInterval  = 100 * time.Millisecond
	troublePause  = time.Second
	leastRetry    = 2 * time.Second // after a build has failed
	sweepInterval = 10 * time.Minute

	// restFactor is how many times as long as it has worked a failed build or a sweep rests.
	restFactor = 20
)

// Keeper is one proxy's part in looking after the indexes: it builds and sweeps those that no other does.
type Keeper struct {
	Catalog  *catalog.Catalog
	Splitter *readsplit.Splitter
	Config   func() *conf.Config
	IsTorn   func(database string) bool
	Log      *slog.Logger
}

// Run keeps the indexes until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	crew := guard.NewCrew(ctx)
	defer crew.Stop()
	for kept := map[string]bool{}; ctx.Err() == nil; pause(ctx, keepInterval) {
		snapshot := k.Catalog.Current()
		for _, d := range snapshot.Databases {
			if c := snapshot.Cluster(d); !kept[d.Name] {
				kept[d.Name] = true
				attempts := map[string]attempt{}
				buildNext := func(ctx context.Context, c *catalog.Cluster) error { return k.buildNext(ctx, c, attempts) }
				crew.Go(k.repeating(c, "an index cannot be built", buildNext))
				crew.Go(k.repeating(c, "the record of the indexes cannot be changed", k.tend))
				crew.Go(k.repeating(c, "stale entries cannot be swept", k.sweep))
			}
		}
	}
}

// repeating returns a loop that calls work with the latest version of a cluster, and logs each new trouble.
func (k *Keeper) repeating(c *catalog.Cluster, trouble string, work func(context.Context, *catalog.Cluster) error) func(context.Context) {
	now := c.Follow()
	return func(ctx context.Context) {
		for logged := ""; ctx.Err() == nil; pause(ctx, keepInterval) {
			c := now()
			if c.Database.Unavailable != nil {
				continue
			}
			err := work(ctx, c)
			if err == nil || ctx.Err() != nil || errors.Is(err, catalog.ErrLockTaken) || errors.Is(err, catalog.ErrOvertaken) || backend.IsRerouted(err) {
				continue
			}
			if err.Error() != logged {
				logged = err.Error()
				k.Log.Warn(trouble, "database", c.Database.Name, "reason", err)
			}
			pause(ctx, troublePause)
		}
	}
}

// tend keeps the indexes from routing while a shard has lost a part of a commit, and withdraws the pending keys of the dead.
func (k *Keeper) tend(ctx context.Context, c *catalog.Cluster) error {
	if k.IsTorn(c.Database.Name) && slices.ContainsFunc(c.Builds(), func(b catalog.Build) bool { return b.State == catalog.Ready }) {
		_, err := c.Rebuild(ctx, "")
		return err
	}
	return c.WithdrawAbandoned(ctx)
}

// An attempt is this proxy's last at a build that has not become ready.
type attempt struct {
	since int64
	next  time.Time
}

// buildNext takes each table's due builds in turn. It leaves pending keys to their makers, and waits for schema changes to end.
func (k *Keeper) buildNext(ctx context.Context, c *catalog.Cluster, attempts map[string]attempt) (err error) {
	changing := c.Latest().Changing()
	isInFlux := func(table string) bool {
		t := c.Database.Table(table)
		return changing[c.Database.NameOf(t)] || t.Unusable != nil
	}
	due := selected(c.Builds(), func(b catalog.Build) bool {
		last, isKnown := attempts[b.Key]
		if b.State == catalog.Ready {
			delete(attempts, b.Key)
		} else if b.State == catalog.Failed && !isKnown { // by another
			last = attempt{b.Since, time.Now().Add(leastRetry)}
			attempts[b.Key] = last
		}
		isResting := last.since == b.Since && time.Now().Before(last.next)
		return b.State != catalog.Ready && !isResting && (b.Index == nil || !b.Index.Pending) && !slices.ContainsFunc(b.Tables, isInFlux)
	})
	if k.IsTorn(c.Database.Name) {
		return nil
	}
	if due == nil && c.IsUnfenced() && !slices.ContainsFunc(c.Builds(), func(b catalog.Build) bool { return b.State == catalog.Building }) {
		pause(ctx, troublePause) // whoever has raised the generation is probably at it
		if c = c.Now(); c.Database.Unavailable == nil && c.IsUnfenced() {
			return c.FinishFence(ctx)
		}
	}
	for len(due) > 0 {
		owner, began := due[0].Owner(), time.Now()
		builds := selected(due, func(b catalog.Build) bool { return b.Owner() == owner })
		due = due[len(builds):]
		faults, failure := build(ctx, c, builds)
		for _, b := range builds {
			if faults != nil && b.State == catalog.Failed {
				if _, isKnown := attempts[b.Key]; !isKnown {
					k.Log.Warn("rows contradict a key; see SHOW SHARD INDEXES", "database", c.Database.Name, "table", owner.Name())
				}
				attempts[b.Key] = attempt{b.Since, time.Now().Add(max(leastRetry, restFactor*time.Since(began)))}
			}
		}
		if failure == nil { // the cluster has changed
			return err
		}
		if err == nil || errors.Is(err, catalog.ErrLockTaken) {
			err = failure
		}
	}
	return err
}

// sweep waits for its time, and then sweeps every index. Nothing is swept during a move.
func (k *Keeper) sweep(ctx context.Context, c *catalog.Cluster) error {
	interval := func() time.Duration { return min(k.Config().Transactions.KeepDecisions, sweepInterval) }
	for began := time.Now(); ctx.Err() == nil && time.Since(began) < interval(); {
		pause(ctx, min(interval(), time.Second))
	}
	c = c.Now()
	if c.Database.Unavailable != nil || c.Move != nil || !c.MayHaveEntries() || k.IsTorn(c.Database.Name) {
		return nil
	}
	release, err := c.TryLock(ctx, "sweep")
	if err != nil {
		return err
	}
	defer release()
	ids, err := storedIDs(ctx, c)
	for len(ids) > 0 && err == nil {
		var hasMore bool
		hasMore, err = k.sweepOne(ctx, c.Now(), ids[0])
		if !hasMore {
			ids = ids[1:]
		}
	}
	if err == nil {
		pause(ctx, interval()/2) // with the lock, so that several proxies do not sweep more often than one
	}
	return err
}

func (k *Keeper) sweepOne(ctx context.Context, c *catalog.Cluster, id string) (hasMore bool, err error) {
	if c.Database.Unavailable != nil || c.Move != nil {
		return false, catalog.ErrOvertaken
	}
	s, err := openSurvey(ctx, c)
	if err != nil {
		return false, err
	}
	hasMore, err = s.sweepIndex(ctx, id, func(ctx context.Context) error { return k.awaitReaders(ctx, c) })
	s.close()
	pause(ctx, min(restFactor*s.worked, sweepInterval))
	return hasMore, err
}

// awaitReaders returns once no replica and no transaction can show a row that the primaries no longer have.
// A replica that is further behind than max_lag takes no new reads.
func (k *Keeper) awaitReaders(ctx context.Context, c *catalog.Cluster) error {
	var all []*backend.Backend
	began := time.Now()
	pause(ctx, catalog.NoticeTime) // for the proxies that still route by an index that has gone
	for _, shard := range c.Shards {
		for _, b := range shard.Backends() {
			for b != shard.Primary() && ctx.Err() == nil && time.Since(began) < k.Config().ReplicaReads.MaxLag+troublePause {
				if status := k.Splitter.Status(b); status.LagKnown && status.Lag < time.Since(began) {
					break
				}
				pause(ctx, keepInterval)
			}
			if b == shard.Primary() || k.Splitter.Status(b).Fault == nil {
				all = append(all, b)
			}
		}
	}
	return awaitOlder(ctx, c, all, false)
}

// AwaitBuilds waits until some builds have ended, or ctx. It returns the notes of those that have failed, and whether any is still running.
func AwaitBuilds(ctx context.Context, c *catalog.Cluster, isWanted func(catalog.Build) bool) (failures []string, isRunning bool) {
	for ; ; pause(ctx, awaitInterval) {
		builds := selected(c.Now().Builds(), isWanted)
		isRunning = slices.ContainsFunc(builds, func(b catalog.Build) bool { return b.State == catalog.Building })
		if isRunning && ctx.Err() == nil {
			continue
		}
		for _, b := range builds {
			if b.State == catalog.Failed {
				failures = append(failures, strings.Join([]string{b.Owner().Name(), b.Note}, ": "))
			}
		}
		return failures, isRunning
	}
}
