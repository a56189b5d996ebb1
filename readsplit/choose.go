package readsplit

import (
	"math/rand/v2"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/session"
)

// Reason says why a read went where it did. All but Fresh lead to the primary.
type Reason uint8

// The values of Reason.
const (
	Fresh Reason = iota
	noReplicas
	Unavailable
	Lagging
	ownWrite
	Requested
	Locking
	InTransaction
	MultiShard
	Reasons // is their number
)

func (r Reason) String() string {
	return [Reasons]string{"fresh", "no_replicas", "unavailable", "lag", "own_write", "requested", "locking", "transaction", "multi_shard"}[r]
}

// Reader is one session's use of the replicas. It is for one goroutine.
type Reader struct {
	*Splitter
	session *session.State
	stop    *backend.Stop
	writes  map[*backend.Shard]backend.Moment
	picks   []pick
}

type pick struct {
	member   *member
	backend  *backend.Backend
	reason   Reason
	need     backend.Moment
	caughtUp <-chan struct{}
}

// NewReader returns that of a new session.
func (s *Splitter) NewReader(state *session.State, stop *backend.Stop) Reader {
	return Reader{Splitter: s, session: state, stop: stop}
}

// NoteWrite must be called after each commit, or attempt at one, and before the client hears of it.
func (r *Reader) NoteWrite(shard *backend.Shard) {
	switch t := r.current.Load(); {
	case len(t.shards[shard.Index].backends) == 1:
	case t.settings.OwnWrites == "proxy":
		last, now := &t.shards[shard.Index].lastWrite, int64(backend.Now())
		for seen := last.Load(); seen < now && !last.CompareAndSwap(seen, now); {
			seen = last.Load()
		}
	case t.settings.OwnWrites == "session":
		if r.writes == nil {
			r.writes = map[*backend.Shard]backend.Moment{}
		}
		r.writes[shard] = backend.Now()
	}
}

// Replicas appends, for each shard of a read, the replica that is to answer, or nil for the primary.
// objection is Fresh, or the reason for which the statement itself cannot use a replica.
func (r *Reader) Replicas(chosen []*backend.Backend, shards []*backend.Shard, objection Reason) []*backend.Backend {
	r.picks = r.picks[:0]
	for _, shard := range shards {
		switch {
		case len(shard.Backends()) == 1:
			r.picks = append(r.picks, pick{reason: noReplicas})
		case objection != Fresh:
			r.picks = append(r.picks, pick{reason: objection})
		default:
			r.picks = append(r.picks, r.pick(shard))
		}
	}
	r.awaitOwnWrites()
	for _, p := range r.picks {
		r.Reads[p.reason].Add(1)
		if p.reason == Fresh {
			chosen = append(chosen, p.backend)
		} else {
			chosen = append(chosen, nil)
		}
	}
	return chosen
}

// Objection returns what the settings have against a replica for a read of so many shards.
func (r *Reader) Objection(shards int) Reason {
	switch {
	case r.session.ReadsPrimary:
		return Requested
	case shards > 1 && !r.current.Load().settings.MultiShard:
		return MultiShard
	}
	return Fresh
}

// pick draws a replica by lot. Those with less load and lag have more tickets, and those with the session's writes come first.
func (r *Reader) pick(shard *backend.Shard) pick {
	state, now := &r.current.Load().shards[shard.Index], backend.Now()
	p := pick{reason: Unavailable, need: max(shard.LastChange(), backend.Moment(state.lastWrite.Load()), r.writes[shard])}
	var tickets float64
	for _, m := range state.members {
		if reason, _ := m.obstacle(now, r.session.MaxLag); reason != Fresh {
			if p.reason == Unavailable {
				p.reason = reason
			}
			continue
		}
		if m.monitor.server.IsFull() && !shard.Primary().Server.IsFull() {
			continue
		}
		lag, _ := m.lag(now)
		own := 1 / float64(1+m.monitor.server.Lent()) / (1 + 4*float64(lag)/float64(state.settings.MaxLag))
		switch has := m.has(p.need); {
		case has && p.reason != Fresh:
			p.reason, tickets = Fresh, 0
		case !has && p.reason == Fresh:
			continue
		case !has:
			p.reason = ownWrite
		}
		tickets += own
		if rand.Float64()*tickets <= own {
			p.member, p.backend = m, state.backends[m.index]
		}
	}
	if p.reason == ownWrite {
		p.caughtUp = p.member.catchUp()
	}
	return p
}

func (r *Reader) awaitOwnWrites() {
	var deadline time.Time
	for i := range r.picks {
		p := &r.picks[i]
		if p.caughtUp == nil {
			continue
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(ownWritePatience)
		}
		select {
		case <-p.caughtUp:
		case <-time.After(time.Until(deadline)):
		}
		if p.member.has(p.need) {
			p.reason = Fresh
		}
	}
}

// obstacle says why a member takes no reads from a session that allows maxLag, or the configured lag if that is 0.
func (m *member) obstacle(now backend.Moment, maxLag time.Duration) (reason Reason, why string) {
	configured, h := m.set.settings.MaxLag, m.monitor.health.Load()
	if maxLag == 0 {
		maxLag = configured
	}
	switch lag, known := m.lag(now); {
	case m.isPrimary():
		return Unavailable, "it is the primary"
	case m.monitor.disabled.Load():
		return Unavailable, "it is disabled"
	case h.fault != nil:
		return Unavailable, "it does not answer"
	case m.lacksTables.Load():
		return Unavailable, "a replication filter may leave out some of its tables"
	case h.outOfOrder:
		return Lagging, "replica_preserve_commit_order is off, so its lag cannot be known"
	case !known:
		return Lagging, "no heartbeat has reached it"
	case lag > maxLag:
		return Lagging, "its lag is over max_lag"
	case maxLag <= configured && now < backend.Moment(m.benchedUntil.Load()):
		return Lagging, "it has lagged or failed in the last 2 s"
	}
	return Fresh, ""
}

// NoteFailure keeps reads from a replica that has failed one.
func (s *Splitter) NoteFailure(b *backend.Backend) {
	if m := s.memberOf(b); m != nil {
		m.bench()
		m.monitor.urge()
	}
}

// Workplaces returns the backends that could do work which needs none of their rows, the best first: the
// shards' replicas that take reads, if those are allowed, and then the primaries. Each kind is in random order.
func (r *Reader) Workplaces(shards []*backend.Shard, allowsReplicas bool) []*backend.Backend {
	var replicas, primaries []*backend.Backend
	for _, i := range rand.Perm(len(shards)) {
		state := &r.current.Load().shards[shards[i].Index]
		members := state.members
		for _, n := range rand.Perm(len(members)) {
			if reason, _ := members[n].obstacle(backend.Now(), r.session.MaxLag); reason == Fresh && allowsReplicas && !r.session.ReadsPrimary {
				replicas = append(replicas, state.backends[n])
			}
		}
		primaries = append(primaries, shards[i].Primary())
	}
	return append(replicas, primaries...)
}
