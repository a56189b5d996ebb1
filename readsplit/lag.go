package readsplit

import (
	"context"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/guard"
)

const (
	beatTimeout = 5 * time.Second
	// probation is for how long a replica that has failed or fallen behind must do neither, before it takes reads again.
	probation = 2 * time.Second
)

// A member is one server of a set.
type member struct {
	set     *set
	index   int
	backend *backend.Backend
	monitor *monitor

	beat         atomic.Int64 // when the last heartbeat that it has was sent; 0 if none is known
	benchedUntil atomic.Int64
	lacksTables  atomic.Bool // a filter may keep changes of some from it
	chase        chase
}

func (m *member) isPrimary() bool { return m.set.role.Load().primary == m.index }

// lag returns the most that the member can be behind.
func (m *member) lag(now backend.Moment) (lag time.Duration, known bool) {
	beat := backend.Moment(m.beat.Load())
	return max(0, now-beat), beat > 0
}

func (m *member) forgetProgress() {
	m.beat.Store(0)
	m.chase.reached.Store(0)
}

func (m *member) bench() { m.benchedUntil.Store(int64(backend.Now() + probation)) }

// beatTables returns the member's tables of heartbeats. The first shard's speaks for all, unless a filter may keep some from a replica.
func (m *member) beatTables(filtered bool) (tables []string) {
	for _, shard := range m.set.shards {
		tables = append(tables, m.set.topology.shards[shard.Index].backends[m.index].Table(catalog.HeartbeatTable))
		if !filtered {
			break
		}
	}
	return tables
}

// readBeat reads the member's latest heartbeat on its monitor's connection, and benches the member if it lags.
func (m *member) readBeat(filtered bool) {
	sent := int64(math.MaxInt64)
	for _, table := range m.beatTables(filtered) {
		text, _ := m.monitor.value("SELECT sent FROM " + table + " WHERE proxy = '" + m.set.id + "'") // lag is then unknown
		own, _ := strconv.ParseInt(text, 10, 64)
		sent = min(sent, own)
	}
	if backend.Moment(sent) < m.set.role.Load().tenure { // a former primary's says nothing of this one
		sent = 0
	}
	m.beat.Store(sent)
	if lag, known := m.lag(backend.Now()); known && lag > m.set.settings.MaxLag {
		m.bench()
	}
}

func (t *topology) beatInterval() time.Duration {
	return min(max(t.settings.MaxLag/4, 10*time.Millisecond), time.Second)
}

// keepBeating writes this proxy's own row, so that other proxies' clocks and pauses never matter.
func (s *set) keepBeating(ctx context.Context) {
	for ticks, swept := time.Tick(s.beatInterval()), false; ctx.Err() == nil; {
		if s.write(ctx, beatTimeout, "REPLACE INTO", "SELECT ?, ?, UTC_TIMESTAMP() FROM DUAL WHERE "+backend.Writable, s.id, int64(backend.Now())) && !swept {
			swept = s.write(ctx, beatTimeout, "DELETE FROM", "WHERE written_at < UTC_TIMESTAMP() - INTERVAL 1 DAY AND "+backend.Writable)
		}
		select {
		case <-ctx.Done():
		case <-ticks:
		}
	}
}

func (t *topology) removeBeats() {
	var work guard.Group
	for _, s := range t.sets {
		if len(s.members) > 1 {
			work.Go(func() {
				s.write(context.Background(), probeTimeout, "DELETE FROM", "WHERE proxy = ? AND "+backend.Writable, s.id)
			})
		}
	}
	work.Wait()
}

// write reports whether it has succeeded. If not, the replicas' lag shows it.
func (s *set) write(ctx context.Context, timeout time.Duration, verb, rest string, args ...any) bool {
	r := s.role.Load()
	if r.trouble != nil || s.shards[0].Identity().Cluster == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	primary := s.members[r.primary]
	anyFiltered := slices.ContainsFunc(s.members, func(m *member) bool { return m.monitor.health.Load().filters.present })
	for i, table := range primary.beatTables(anyFiltered) {
		control := s.topology.shards[s.shards[i].Index].backends[r.primary].Leased
		if _, err := control.ExecContext(ctx, verb+" "+table+" "+rest, args...); err != nil {
			return false
		}
	}
	return true
}
