package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"golang.org/x/sync/semaphore"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A schemaTracker keeps one logical database in step with its shards.
type schemaTracker struct {
	catalog *Catalog
	file    conf.Database
	shards  map[string]*backend.Shard

	cluster   atomic.Pointer[Cluster]
	sessions  atomic.Pointer[sessionDefaults]
	revision  atomic.Int64
	polled    atomic.Int64 // when the last poll that the home shard has answered began, as a backend.Moment
	unsettled atomic.Bool  // something is waiting for a shard to come up
	announced atomic.Pointer[time.Time]
	lacks     atomic.Pointer[string] // a shard that the record names, and the file does not

	turn       *semaphore.Weighted // held through a sync, and guards what follows; no mutex, so that a waiter can give up
	lastSync   time.Time           // when it began
	fileDone   bool                // the file's rules have been recorded; from then on only the record counts
	basis      *basis
	routers    map[string]*schema.Table // by location, since a ring takes a while to build
	collations []string                 // that the server has been found to weigh rightly
	logged     map[string]bool
	cleared    map[string]bool // the shards that have nothing left of an earlier format

	// What the last refresh found, for shards that are down at the next.
	knownBarred map[string]bool
	knownSpread map[string]string
}

type syncMode int

const (
	dryRun   syncMode = iota // changes nothing, and reports every fault
	start                    // reports every fault
	lenient                  // a fault disables only what it concerns
	announce                 // like lenient, and raises the revision
)

func newSchemaTracker(c *Catalog, file conf.Database, fleet *backend.Fleet) *schemaTracker {
	k := &schemaTracker{catalog: c, turn: semaphore.NewWeighted(1), routers: map[string]*schema.Table{}, cleared: map[string]bool{}}
	k.take(file, fleet)
	k.announced.Store(&time.Time{})
	k.lacks.Store(new(""))
	k.disable(errors.New("none of its shards has been reached"))
	return k
}

// take gives the tracker a file, whose rules the next sync records.
func (k *schemaTracker) take(file conf.Database, fleet *backend.Fleet) {
	k.file, k.fileDone, k.shards = file, false, map[string]*backend.Shard{}
	for _, shard := range fleet.ShardsOf(file.Name) {
		k.shards[shard.Name] = shard
	}
}

func (k *schemaTracker) disable(reason error) {
	k.basis = nil
	k.unsettled.Store(true)
	k.cluster.Store(&Cluster{tracker: k, Database: &schema.Database{
		Name:        k.file.Name,
		Unavailable: wire.Errorf(mysql.ER_CONNECT_TO_FOREIGN_DATA_SOURCE, "Database %s is unavailable: %v", k.file.Name, reason),
	}})
}

// inTurn calls work once no sync is under way. If ctx ends before work does, the watch makes up for it.
func (k *schemaTracker) inTurn(ctx context.Context, work func() error) error {
	defer func() {
		if ctx.Err() != nil {
			k.unsettled.Store(true)
		}
	}()
	if err := k.turn.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("the shards of %s are still being read: %w", k.cluster.Load().Database.Name, err)
	}
	defer k.turn.Release(1)
	return work()
}

// recheck syncs, unless a sync has begun since it was asked to.
func (k *schemaTracker) recheck(ctx context.Context, asked time.Time) {
	_ = k.inTurn(ctx, func() error { // what fails has been logged
		if !k.lastSync.Before(asked) {
			return nil
		}
		return k.syncInTurn(ctx, lenient)
	})
}

func (k *schemaTracker) sync(ctx context.Context, mode syncMode) error {
	return k.inTurn(ctx, func() error { return k.syncInTurn(ctx, mode) })
}

func (k *schemaTracker) syncInTurn(ctx context.Context, mode syncMode) error {
	began := time.Now()
	s := k.refresh(ctx)
	if s.mayChangeShards(mode) {
		s = k.migrate(ctx, s)
	}
	if s.mayChangeShards(mode) {
		s.clearEarlierFormats(ctx)
	}
	if s.needsRecording(mode) {
		s = k.record(ctx, s, mode)
	}
	faults := errors.Join(s.faults...)
	if faults != nil && mode == start || mode == dryRun || ctx.Err() != nil {
		return errors.Join(faults, ctx.Err())
	}
	k.lastSync = began
	k.report(s)
	k.lacks.Store(&s.lacks)
	k.barShards(s)
	if s.err == nil && s.next.Move != nil {
		s.reopen(ctx)
	}
	k.unsettled.Store(s.err != nil || s.waiting)
	if s.err == nil {
		k.catalog.sightings.replace(k.file.Name, s.intents.tables, s.intents.began)
		k.adopt(s)
		s.removeStaleNotices(ctx)
	} else if _, isFault := errors.AsType[fault](s.err); isFault {
		k.disable(s.err)
		k.catalog.publish()
	}
	if mode == announce {
		return s.err
	}
	return nil
}

// barShards takes effect even if the refresh has no result, as when every shard is outdated.
func (k *schemaTracker) barShards(s *refresh) {
	k.knownBarred = s.barred
	for name, reason := range s.down {
		if s.barred[name] {
			k.shards[name].Bar(reason)
		}
	}
}

// record stores what a refresh has found. It looks again under a lock first, as another proxy may be at it too.
func (k *schemaTracker) record(ctx context.Context, s *refresh, mode syncMode) *refresh {
	if s.err = k.catalog.recording.Acquire(ctx, 1); s.err != nil {
		return s
	}
	defer k.catalog.recording.Release(1)
	unlock, err := lockRecord(ctx, s.leader())
	if err != nil {
		s.err = fmt.Errorf("locking the record on %s: %w", s.leader(), err)
		return s
	}
	defer unlock()
	if !s.isStillAsRead(ctx, s.leader()) {
		s = k.refresh(ctx)
		if !s.needsRecording(mode) {
			return s
		}
	}
	if mode == announce || !reflect.DeepEqual(s.next, s.stored) {
		s.next.Revision++
		k.revision.Store(s.next.Revision)
	}
	if err := s.store(ctx); err != nil {
		s.err = err
		if backend.ErrorNumber(err) != 0 { // the server is up, and refuses
			s.faults = append(s.faults, err)
		}
	}
	now := time.Now()
	k.announced.Store(&now)
	return s
}

// A basis is all that a published database was made from.
type basis struct {
	record   *record
	contents *contents
	unusable map[string]string
	shards   map[string]*backend.Shard
}

func (b *basis) equals(other *basis) bool {
	return other != nil && reflect.DeepEqual(b.record, other.record) && reflect.DeepEqual(b.contents, other.contents) &&
		maps.Equal(b.unusable, other.unusable) && maps.Equal(b.shards, other.shards)
}

// adopt publishes what a refresh has found, if that is news.
func (k *schemaTracker) adopt(s *refresh) {
	k.fileDone, k.knownSpread = k.fileDone || s.tables.fileApplies, s.tables.spread
	k.revision.Store(max(k.revision.Load(), s.next.Revision))
	if k.catalog.profile.Load() == nil {
		k.catalog.profile.Store(s.profile)
	}
	cluster := &Cluster{tracker: k, Database: s.tables.database, Move: s.move, record: s.next, builds: s.builds}
	for _, m := range s.next.Shards {
		cluster.Shards = append(cluster.Shards, k.shards[m.Name])
	}
	next := &basis{s.next, s.contents, map[string]string{}, k.shards}
	for name, t := range s.tables.database.Tables {
		if t.Unusable != nil {
			next.unusable[name] = t.Unusable.Error()
		}
	}
	if next.equals(k.basis) {
		s.admit(k.catalog.current.Load().Version)
		return
	}
	k.basis = next
	k.catalog.publishAfter(func(version uint64) {
		s.admit(version)
		for _, shard := range cluster.Shards {
			shard.NoteChange()
		}
		k.cluster.Store(cluster)
	})
	for _, shard := range k.shards { // only now is every new write checked against it
		shard.SetGeneration(s.next.Generation)
	}
}

// admit tells each shard what it is in the given version of the catalog.
func (cs *census) admit(version uint64) {
	members := cs.next.members()
	for name, shard := range cs.shards {
		switch i := members.index(name); {
		case i < 0:
			shard.Dismiss(version)
		case members.Shards[i].Pending || cs.barred[name] && cs.down[name] != nil:
			shard.Bar(cs.down[name])
		default:
			shard.Admit(backend.Identity{Cluster: cs.next.Cluster, Number: members.Shards[i].Number, Epoch: cs.next.Epoch}, version)
		}
	}
}

// report logs each problem when it first appears.
func (k *schemaTracker) report(s *refresh) {
	current := map[string]bool{}
	for _, problem := range s.problems() {
		current[problem.Error()] = true
		if !k.logged[problem.Error()] {
			k.catalog.log.Warn("part of a database is unavailable", "database", k.file.Name, "reason", problem)
		}
	}
	if len(current) == 0 && len(k.logged) > 0 {
		k.catalog.log.Info("the whole database is available", "database", k.file.Name)
	}
	k.logged = current
}
