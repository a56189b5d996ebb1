// Package catalog knows where every table lives and what it looks like.
//
// The record that the shards store routes; the file gives addresses, and may change the
// record only in ways that strand no row. Statements work from an immutable [Snapshot].
// Each proxy watches the record's revision, which every schema change raises.
package catalog

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sequence"
)

// NoticeTime is by when every live proxy has seen a new revision, or a change of the latch.
const NoticeTime = 120 * time.Millisecond

const (
	pollInterval    = 50 * time.Millisecond
	retryInterval   = 500 * time.Millisecond // while a shard has yet to be reached
	unevenInterval  = time.Second            // while only some shards have a column
	refreshInterval = 10 * time.Second       // for changes made behind the proxy's back
	probeTimeout    = 2 * time.Second
	storeTimeout    = time.Minute
	maxRecheckPause = 10 * time.Second // that a statement waits for the shards to be read
	maxReloadPause  = time.Second      // that statements wait for a reload under way
)

// Catalog keeps the snapshot up to date.
type Catalog struct {
	log      *slog.Logger
	trackers atomic.Pointer[[]*schemaTracker]
	current  atomic.Pointer[Snapshot]
	reload   atomic.Pointer[chan struct{}] // closed when the reload under way ends
	profile  atomic.Pointer[Profile]
	traits   atomic.Pointer[traits] // of the first server that was reached
	doubts   doubts

	sightings sightings
	poster    *sequence.Poster

	name string // tells this proxy from others

	publishing sync.Mutex
	earlier    []*Snapshot         // on which writes are still counted, the oldest first
	recording  *semaphore.Weighted // one change of a record at a time, as each holds a control connection
}

// Snapshot is the catalog at one moment, and the plans made from it.
type Snapshot struct {
	schema.Catalog
	Version   uint64
	Plans     *plan.Cache
	clusters  map[*schema.Database]*Cluster
	sightings *sightings
	writes    atomic.Int64 // see BeginWrite
}

// Cluster returns the shards of one of the snapshot's databases.
func (s *Snapshot) Cluster(d *schema.Database) *Cluster { return s.clusters[d] }

// Cluster is one logical database with the means to reach it.
type Cluster struct {
	Database *schema.Database
	Shards   []*backend.Shard // as in Database.Shards
	Move     *Move            // nil unless one is under way

	tracker   *schemaTracker
	record    *record // nil if the database is unavailable
	builds    []Build
	sequences sync.Map // *schema.Table → sequence.Source
}

// Announce tells every proxy that the schema has changed, and returns once they have had time to see it.
func (c *Cluster) Announce(ctx context.Context) error {
	err := c.tracker.sync(ctx, announce)
	time.Sleep(time.Until(c.tracker.announced.Load().Add(NoticeTime)))
	return err
}

func newCatalog(config *conf.Config, fleet *backend.Fleet, log *slog.Logger) *Catalog {
	c := &Catalog{log: log, name: rand.Text()[:10], recording: semaphore.NewWeighted(1), poster: sequence.NewPoster(log)}
	var trackers []*schemaTracker
	for _, d := range config.Databases {
		trackers = append(trackers, newSchemaTracker(c, d, fleet))
	}
	c.trackers.Store(&trackers)
	c.publish()
	return c
}

// Open reads the shards and records the file's placement. It fails if the file and
// the shards contradict each other, but not because a shard is down.
func Open(ctx context.Context, config *conf.Config, fleet *backend.Fleet, log *slog.Logger) (*Catalog, error) {
	c := newCatalog(config, fleet, log)
	if err := c.syncAll(ctx, dryRun); err != nil { // nothing is recorded unless the whole file is acceptable
		return nil, err
	}
	return c, c.syncAll(ctx, start)
}

func (c *Catalog) all() []*schemaTracker { return *c.trackers.Load() }

func (c *Catalog) syncAll(ctx context.Context, mode syncMode) error {
	return errors.Join(guard.Each(c.all(), func(_ int, k *schemaTracker) error { return k.sync(ctx, mode) })...)
}

// Watch keeps the catalog up to date until ctx ends.
func (c *Catalog) Watch(ctx context.Context) {
	crew := guard.NewCrew(ctx)
	defer crew.Stop()
	for watched, ticks := map[*schemaTracker]bool{}, time.Tick(pollInterval); ctx.Err() == nil; <-ticks {
		for _, k := range c.all() {
			if !watched[k] {
				watched[k] = true
				crew.Go(k.watch)
				crew.Go(k.pollOtherShards)
				crew.Go(k.keepMonths)
				crew.Go(k.vouch)
				crew.Go(k.keepCounters)
			}
		}
	}
	c.poster.Stop()
}

// Current returns the latest snapshot. If a schema change is known to be loading, it waits for that.
func (c *Catalog) Current() *Snapshot {
	if done := c.reload.Load(); done != nil {
		select {
		case <-*done:
		case <-time.After(maxReloadPause):
			c.reload.CompareAndSwap(done, nil)
		}
	}
	return c.current.Load()
}

// Recheck looks for changes that were made behind the proxy's back, unless it has just done so.
// After maxRecheckPause, or when ctx ends, it leaves that to Watch.
func (c *Catalog) Recheck(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, maxRecheckPause)
	defer cancel()
	asked := time.Now()
	var group guard.Group
	for _, k := range c.all() {
		group.Go(func() { k.recheck(ctx, asked) })
	}
	group.Wait()
}

// Lacks reports whether a configuration has a shard that the proxy needs, and that its present one does not.
func (c *Catalog) Lacks(config func() *conf.Config) bool {
	return slices.ContainsFunc(c.all(), func(k *schemaTracker) bool {
		shard := backend.Shard{Database: k.cluster.Load().Database.Name, Name: *k.lacks.Load()}
		return shard.Name != "" && shard.IsIn(config())
	})
}

// Profile describes the servers. It is nil until one has been reached.
func (c *Catalog) Profile() *Profile { return c.profile.Load() }

func (c *Catalog) publish() { c.publishAfter(func(uint64) {}) }

// publishAfter makes a new snapshot, once change has been told its version.
func (c *Catalog) publishAfter(change func(version uint64)) {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	next := &Snapshot{Plans: plan.NewCache(), clusters: map[*schema.Database]*Cluster{}, sightings: &c.sightings}
	if last := c.current.Load(); last != nil {
		next.Version = last.Version + 1
	}
	change(next.Version)
	if profile := c.profile.Load(); profile != nil {
		next.Listings = profile.listings
	}
	for _, k := range c.all() {
		cluster := k.cluster.Load()
		next.Databases = append(next.Databases, cluster.Database)
		next.clusters[cluster.Database] = cluster
	}
	if last := c.current.Swap(next); last != nil {
		c.earlier = append(c.earlier, last)
		c.forgetUnused()
	}
}
