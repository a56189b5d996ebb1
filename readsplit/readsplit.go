// Package readsplit knows each backend's health, role and lag, and picks one for a statement.
// It is not for use outside shardgate.
//
// A monitor probes each server. The shards of a database that are on the same servers form
// a set, which has one primary and one heartbeat. All times are this proxy's own, so no
// clocks need agree: a replica that has a heartbeat has all that was committed before it was sent.
// What is not known counts against a replica, and the proxy never promotes one.
package readsplit

import (
	"context"
	"crypto/rand"
	"log/slog"
	"slices"
	"sync/atomic"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/guard"
)

// Splitter is what the sessions of one proxy share.
type Splitter struct {
	Reads          [Reasons]atomic.Uint64 // of one shard each
	PrimaryChanges atomic.Uint64

	id      string
	fleet   *backend.Fleet
	log     *slog.Logger
	current atomic.Pointer[topology]
	changes chan change
}

// A topology is the fleet's backends at one time, and the settings.
type topology struct {
	*Splitter
	settings conf.ReplicaReads
	monitors []*monitor
	sets     []*set
	listed   []*backend.Shard
	shards   []shard // by Index
}

type shard struct {
	*set
	backends  []*backend.Backend
	lastWrite atomic.Int64 // a backend.Moment, as is every atomic.Int64 of this package
}

type change struct {
	settings conf.ReplicaReads
	done     chan struct{}
}

// Open probes every server once, so that each shard has its present primary. Run or Close must follow.
func Open(settings conf.ReplicaReads, fleet *backend.Fleet, log *slog.Logger) *Splitter {
	s := &Splitter{id: rand.Text(), fleet: fleet, log: log, changes: make(chan change)}
	s.current.Store(s.survey(settings, &topology{}))
	return s
}

// survey returns the topology that follows another, whose monitors have stopped.
func (s *Splitter) survey(settings conf.ReplicaReads, last *topology) *topology {
	shards := s.fleet.Listed()
	t := &topology{Splitter: s, settings: settings, listed: shards, shards: make([]shard, max(len(last.shards), shards[len(shards)-1].Index+1))}
	for i := range last.shards { // a statement may still ask for one that has left
		t.shards[i].set, t.shards[i].backends = last.shards[i].set, last.shards[i].backends
	}
	for _, server := range s.fleet.Servers() {
		t.monitors = append(t.monitors, newMonitor(t, server, last.monitorOf(server.Addr)))
	}
	for _, shard := range shards {
		i := shard.Index
		t.shards[i].backends = shard.Backends()
		t.shards[i].set = t.setFor(shard, last)
		t.shards[i].shards = append(t.shards[i].shards, shard)
	}
	var probes guard.Group
	for _, m := range t.monitors {
		if m.health.Load().fault == nil { // one that is known to be in trouble must not hold up the others
			probes.Go(m.probe)
		}
	}
	probes.Wait()
	for _, set := range t.sets {
		set.elect()
		for _, shard := range set.shards {
			if primary := t.shards[shard.Index].backends[set.role.Load().primary]; primary != shard.Primary() {
				shard.SetPrimary(primary)
			}
		}
	}
	return t
}

func (t *topology) setFor(shard *backend.Shard, last *topology) *set {
	backends := t.shards[shard.Index].backends
	for _, set := range t.sets {
		if set.shards[0].Database == shard.Database &&
			slices.EqualFunc(set.members, backends, func(m *member, b *backend.Backend) bool { return m.backend.Server == b.Server }) {
			return set
		}
	}
	set, r := &set{topology: t}, role{}
	if i := slices.Index(backends, shard.Primary()); i >= 0 && slices.Contains(last.listed, shard) {
		r = *last.shards[shard.Index].role.Load()
		r.primary = i
	}
	r.over = make(chan struct{})
	set.role.Store(&r)
	for i, b := range backends {
		m := &member{set: set, index: i, backend: b, monitor: t.monitorOf(b.Server.Addr)}
		set.members, m.monitor.members = append(set.members, m), append(m.monitor.members, m)
	}
	t.sets = append(t.sets, set)
	return set
}

func (t *topology) monitorOf(addr string) *monitor {
	if i := slices.IndexFunc(t.monitors, func(m *monitor) bool { return m.server.Addr == addr }); i >= 0 {
		return t.monitors[i]
	}
	return nil
}

// memberOf returns nil for a backend that has just come or gone.
func (s *Splitter) memberOf(b *backend.Backend) *member {
	if t := s.current.Load(); b.Shard.Index < len(t.shards) {
		if state := &t.shards[b.Shard.Index]; slices.Contains(state.backends, b) {
			return state.members[slices.Index(state.backends, b)]
		}
	}
	return nil
}

// Update takes up new settings and the fleet's present backends. It returns once statements go by them.
func (s *Splitter) Update(ctx context.Context, settings conf.ReplicaReads) {
	t, shards := s.current.Load(), s.fleet.Listed()
	if settings == t.settings && slices.Equal(shards, t.listed) &&
		!slices.ContainsFunc(shards, func(shard *backend.Shard) bool {
			return !slices.Equal(shard.Backends(), t.shards[shard.Index].backends)
		}) {
		return
	}
	c := change{settings, make(chan struct{})}
	select {
	case s.changes <- c:
		<-c.done
	case <-ctx.Done():
	}
}

// Run probes the servers and writes heartbeats until ctx ends.
func (s *Splitter) Run(ctx context.Context) {
	defer s.Close()
	for {
		last := s.current.Load()
		stop := last.start(ctx)
		select {
		case <-ctx.Done():
			stop()
			last.removeBeats()
			return
		case c := <-s.changes:
			stop()
			guard.Try(func() { s.current.Store(s.survey(c.settings, last)) })
			for _, shard := range s.fleet.Shards() {
				shard.NoteChange() // in place of the writes that the last one has noted
			}
			if s.current.Load() != last {
				last.close()
			}
			close(c.done)
		}
	}
}

func (t *topology) start(ctx context.Context) (stop func()) {
	crew := guard.NewCrew(ctx)
	for _, m := range t.monitors {
		crew.Go(m.run)
	}
	for _, set := range t.sets {
		if len(set.members) > 1 {
			crew.Go(set.keepBeating)
		}
	}
	return crew.Stop
}

// Close ends the connections of a splitter. Run does so itself when it returns.
func (s *Splitter) Close() { s.current.Load().close() }

func (t *topology) close() {
	for _, m := range t.monitors {
		if m.conn != nil {
			m.conn.Quit()
		}
	}
}
