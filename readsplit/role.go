package readsplit

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"shardgate/internal/backend"
)

const (
	holdTime      = 5 * time.Second        // from when a set loses its primary, statements wait for the next
	probePatience = 200 * time.Millisecond // for which a statement that has failed waits to learn whether it has
)

// A set is shards whose backends are on the same servers.
type set struct {
	*topology
	shards  []*backend.Shard
	members []*member // as in each shard's Backends

	electing sync.Mutex
	role     atomic.Pointer[role]
}

// A role is who a set's primary is, and whether it can be used.
type role struct {
	primary  int
	identity string
	tenure   backend.Moment // when it became the primary

	trouble  error
	readable bool           // in spite of the trouble
	since    backend.Moment // when the trouble began or ended
	over     chan struct{}  // closed when there is another role
}

// claimants returns the members that say they are the primary.
//
// A replica that merely lacks read_only says no such thing. One that still has a source does
// only if someone has made it writable, and has stopped it or left nobody else with a claim.
func claimants(members []*health, incumbent int) (found []int) {
	for _, claims := range []func(int, *health) bool{
		func(i int, h *health) bool {
			return i == incumbent || h.source == noSource || h.promoted && h.source == sourceStopped
		},
		func(_ int, h *health) bool { return h.promoted },
	} {
		for i, h := range members {
			if h.writable && claims(i, h) {
				found = append(found, i)
			}
		}
		if found != nil {
			break
		}
	}
	if slices.ContainsFunc(found, func(i int) bool { return members[i].hasQuorum }) {
		return slices.DeleteFunc(found, func(i int) bool { return !members[i].hasQuorum })
	}
	return found
}

// elect works out the role from the members' health.
func (s *set) elect() {
	s.electing.Lock()
	defer s.electing.Unlock()
	var healths []*health
	for _, m := range s.members {
		healths = append(healths, m.monitor.health.Load())
	}
	last := s.role.Load()
	next := *last
	switch found, incumbent := claimants(healths, last.primary), healths[last.primary]; {
	case len(found) == 1:
		next.primary, next.identity, next.trouble = found[0], healths[found[0]].identity, nil
	case len(found) > 1:
		var addresses []string
		for _, i := range found {
			addresses = append(addresses, s.members[i].monitor.server.Addr)
		}
		next.trouble = fmt.Errorf("%s both claim to be its primary; make all but one read-only", strings.Join(addresses, " and "))
		next.readable = slices.Contains(found, last.primary)
	case incumbent.fault == nil:
		next.trouble, next.readable = errors.New("its primary is read-only, and no other backend has taken over"), true
	case len(s.members) == 1: // statements find out for themselves
		next.trouble = nil
	case !incumbent.doubted:
		next.trouble, next.readable = errors.New("its primary is down, and no other backend has taken over"), false
	}
	if next.primary != last.primary || next.identity != last.identity || fmt.Sprint(next.trouble) != fmt.Sprint(last.trouble) {
		s.install(last, next)
	}
}

func (s *set) install(last *role, next role) {
	moved := next.primary != last.primary || next.identity != last.identity
	if moved || (next.trouble == nil) != (last.trouble == nil) {
		next.since = backend.Now()
	}
	if moved {
		next.tenure = next.since
		for _, shard := range s.shards {
			shard.SetPrimary(s.topology.shards[shard.Index].backends[next.primary])
		}
		for _, m := range s.members {
			m.forgetProgress()
		}
	}
	next.over = make(chan struct{})
	s.role.Store(&next)
	close(last.over)
	switch shard := s.shards[0]; {
	case next.trouble != nil:
		s.log.Warn("a shard takes no writes", "database", shard.Database, "shard", shard.Name, "reason", next.trouble)
	case moved && (last.identity != "" || last.primary != next.primary):
		s.PrimaryChanges.Add(1)
		s.log.Warn("a shard has a new primary", "shard", shard.String())
	case last.trouble != nil:
		s.log.Info("a shard takes writes again", "shard", shard.String())
	}
}

// settled returns the role once it is without trouble, or has had it for holdTime, or the statement that waits is stopped.
func (s *set) settled(stop *backend.Stop) *role {
	for {
		r := s.role.Load()
		if r.trouble == nil || backend.Now()-r.since >= holdTime {
			return r
		}
		select {
		case <-r.over:
		case <-stop.Context().Done():
			return r
		case <-time.After(r.since + holdTime - backend.Now()):
		}
	}
}

// Primary returns a shard's primary. While it has none that will do, it waits for a short time.
// mayWrite is for a statement that writes or locks, or that starts a transaction which may come to.
func (r *Reader) Primary(shard *backend.Shard, mayWrite bool) (*backend.Backend, error) {
	set := &r.current.Load().shards[shard.Index]
	role := set.role.Load()
	if role.trouble != nil && (mayWrite || !role.readable) {
		role = set.settled(r.stop)
	}
	b := set.backends[role.primary]
	if role.trouble != nil && !role.readable {
		return nil, b.Unavailable(role.trouble)
	}
	return b, nil
}

// CheckWritable returns why a backend that Primary has returned must not be written to, if that is so.
func (s *Splitter) CheckWritable(b *backend.Backend) error {
	set := &s.current.Load().shards[b.Shard.Index]
	switch role := set.role.Load(); {
	case role.trouble != nil:
		return b.ReadOnly(role.trouble)
	case b != set.backends[role.primary]:
		return b.ReadOnly(errors.New("this transaction is on its former primary"))
	}
	return nil
}

// AwaitSwitch waits for a successor to a primary that a statement has found down or read-only. It reports
// whether the shard has a usable one that it has come by since the statement started.
func (r *Reader) AwaitSwitch(shard *backend.Shard, started backend.Moment) bool {
	set := r.current.Load().shards[shard.Index].set
	var probes []<-chan struct{}
	for _, m := range set.members {
		probes = append(probes, m.monitor.urge())
	}
	for timeout := time.After(probePatience); len(probes) > 0; {
		select {
		case <-probes[0]:
			probes = probes[1:]
		case <-timeout:
			probes = nil
		}
	}
	role := set.settled(r.stop)
	return role.trouble == nil && role.since > started
}
