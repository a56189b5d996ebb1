package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
)

// Changing is the tables that may have an [Intent]. It is immutable, and nil nearly always.
type Changing map[schema.TableName]bool

// Changing returns what is known now, not when the snapshot was made: it comes with each poll, and waits for no refresh.
func (s *Snapshot) Changing() Changing { return s.sightings.tables() }

// sightings has the tables that were seen in IntentTable. A poll only adds to them, since it asks only one shard.
type sightings struct {
	mu      sync.Mutex
	seen    map[schema.TableName]time.Time // when the latest look that found the table began
	current atomic.Pointer[Changing]
}

func (s *sightings) tables() Changing {
	if tables := s.current.Load(); tables != nil {
		return *tables
	}
	return nil
}

// add takes up what a look at a database has found.
func (s *sightings) add(database string, tables []string, began time.Time) {
	if tables == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seen == nil {
		s.seen = map[schema.TableName]time.Time{}
	}
	for _, table := range tables {
		if name := (schema.TableName{Database: database, Table: table}); s.seen[name].Before(began) {
			s.seen[name] = began
		}
	}
	s.publish()
}

// replace is add for a look at all the shards, after which what it has not found is forgotten.
func (s *sightings) replace(database string, tables []string, began time.Time) {
	s.add(database, tables, began)
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.seen, func(name schema.TableName, at time.Time) bool { return name.Database == database && at.Before(began) })
	s.publish()
}

func (s *sightings) publish() {
	if len(s.seen) == 0 {
		s.current.Store(nil)
		return
	}
	tables := Changing{}
	for name := range s.seen {
		tables[name] = true
	}
	s.current.Store(&tables)
}

// pollOtherShards has the shards on other servers, in turn, tell which tables are changing while the home shard does not.
func (k *schemaTracker) pollOtherShards(ctx context.Context) {
	var asking sync.Map // by shard
	var asks guard.Group
	defer asks.Wait()
	for turn := 0; ctx.Err() == nil; time.Sleep(pollInterval / 2) {
		cluster := k.cluster.Load()
		if len(cluster.Shards) < 2 || backend.Now()-backend.Moment(k.polled.Load()) < NoticeTime*2/3 {
			continue
		}
		for range cluster.Shards[1:] {
			turn = turn%(len(cluster.Shards)-1) + 1
			shard := cluster.Shards[turn]
			if _, isBusy := asking.Load(shard); !isBusy && shard.SeemsUp() && shard.Primary().Server != cluster.Shards[schema.Home].Primary().Server {
				asking.Store(shard, true)
				asks.Go(func() {
					defer asking.Delete(shard)
					cluster.pollChanging(ctx, shard)
				})
				break
			}
		}
	}
}

func (c *Cluster) pollChanging(ctx context.Context, shard *backend.Shard) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var tables []string
	began := time.Now()
	_ = listAll(ctx, shard, "SELECT name FROM "+shard.Table(IntentTable), nil, func(row []string) { tables = append(tables, row[0]) }) // the next may do better
	c.tracker.catalog.sightings.add(c.Database.Name, tables, began)
}

// intentRows is what a refresh has found in IntentTable.
type intentRows struct {
	began     time.Time
	tables    []string
	notices   map[string]string // the table, by maker
	abandoned []error
}

// readIntents lists the schema changes under way. They are read after the tables, so that a table which is still being made is known as such.
func (iv *inventory) readIntents(ctx context.Context) error {
	iv.intents = intentRows{began: time.Now(), notices: map[string]string{}}
	var mu sync.Mutex
	errs := guard.Each(iv.up(), func(_ int, shard *backend.Shard) error {
		err := listAll(ctx, shard, "SELECT name, maker, intent IS NULL FROM "+shard.Table(IntentTable), nil, func(row []string) {
			mu.Lock()
			defer mu.Unlock()
			iv.intents.tables = append(iv.intents.tables, row[0])
			if row[2] == "1" {
				iv.intents.notices[row[1]] = row[0]
			}
		})
		return backend.UnlessAbsent(err) // as in format 1
	})
	slices.Sort(iv.intents.tables)
	iv.intents.tables = slices.Compact(iv.intents.tables)
	if iv.mayRecord() {
		iv.findAbandoned(ctx)
	}
	return errors.Join(errs...)
}

func (iv *inventory) findAbandoned(ctx context.Context) {
	for _, table := range iv.intents.tables {
		intent, _, _ := iv.intentAccess().Abandoned(ctx, table) // a shard that fails is reported otherwise
		if intent != nil {
			iv.intents.abandoned = append(iv.intents.abandoned, fmt.Errorf("database %s: %s", iv.file.Name, intent.Explanation()))
		}
	}
}

// intentAccess needs the home shard to be up.
func (cs *census) intentAccess() Intents { return Intents{cs.next.Cluster, cs.up()} }

// removeStaleNotices deletes the notices of makers that have died before they stored an intent.
func (iv *inventory) removeStaleNotices(ctx context.Context) {
	for maker, table := range iv.intents.notices {
		gate, _ := iv.intentAccess().GateOf(ctx, table)
		if gate == GateOpen && iv.mayRecord() {
			iv.intentAccess().RemoveNotice(table, maker)
		}
	}
}
