package readsplit

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/wire"
)

const (
	probeInterval     = 100 * time.Millisecond
	loneProbeInterval = 500 * time.Millisecond // for a server whose shards have no replicas
	probeTimeout      = time.Second
	surveyInterval    = time.Second // for what seldom changes

	// Only a new connection shows that an address has passed to another server.
	redialInterval         = 5 * time.Second
	troubledRedialInterval = 250 * time.Millisecond
)

// A monitor probes one server, on a connection of its own.
type monitor struct {
	*topology
	server   *backend.Server
	members  []*member
	health   atomic.Pointer[health]
	disabled atomic.Bool
	urged    chan struct{}
	probed   atomic.Pointer[chan struct{}] // closed when the next probe to start has been acted on

	conn             *backend.Conn
	dialed, surveyed backend.Moment
}

// health is what the last probe has found.
type health struct {
	fault      error // nil if the server answered
	doubted    bool  // the fault leaves open whether the server is there
	wentSilent bool  // the fault is a query that timed out, so other connections may have been lost too

	identity   string
	mariaDB    bool
	writable   bool
	promoted   bool // it has been made writable while the monitor watched, and not by a restart
	source     source
	hasQuorum  bool // in Group Replication
	filters    filters
	outOfOrder bool // as a replica, it may commit in another order than its source
}

// source is the state of a server's own replication.
type source uint8

const (
	noSource source = iota // or the account may not ask
	sourceStopped
	sourceRunning
)

// newMonitor goes on from the server's last one, if it had any.
func newMonitor(t *topology, server *backend.Server, last *monitor) *monitor {
	m := &monitor{topology: t, server: server, urged: make(chan struct{}, 1)}
	m.health.Store(&health{})
	if last != nil {
		m.health.Store(last.health.Load())
		m.disabled.Store(last.disabled.Load())
		m.conn, m.dialed, last.conn = last.conn, last.dialed, nil
	}
	m.probed.Store(new(make(chan struct{})))
	return m
}

func (m *monitor) run(ctx context.Context) {
	interval := loneProbeInterval
	if slices.ContainsFunc(m.members, func(member *member) bool { return len(member.set.members) > 1 }) {
		interval = min(probeInterval, m.beatInterval())
	}
	for ticks := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		case <-m.urged:
		}
		probed := *m.probed.Swap(new(make(chan struct{})))
		m.probe()
		for _, member := range m.members {
			member.set.elect()
		}
		close(probed)
		if m.disabled.Load() && !slices.ContainsFunc(m.members, (*member).isPrimary) {
			m.server.CloseIdle()
		}
	}
}

// urge has the server probed now, and returns a channel that is closed once it has been.
func (m *monitor) urge() <-chan struct{} {
	probed := *m.probed.Load()
	select {
	case m.urged <- struct{}{}:
	default:
	}
	return probed
}

func (m *monitor) probe() {
	last, start := m.health.Load(), time.Now()
	m.redial()
	hadConn := m.conn != nil
	h, err := m.ask(*last)
	if err != nil && hadConn && time.Since(start) < probeTimeout { // perhaps only the connection has broken
		h, err = m.ask(health{})
	}
	// A server is given up only when it has let a query time out, and then a login.
	timedOut := err != nil && time.Since(start) >= probeTimeout
	m.server.SetSilent(timedOut && !hadConn && last.fault != nil)
	if err != nil {
		for _, member := range m.members {
			member.forgetProgress()
		}
		h = health{fault: err, doubted: timedOut && hadConn || !timedOut && backend.IsRefusal(err)}
	}
	if err == nil && last.wentSilent {
		m.server.DistrustIdle()
	}
	h.wentSilent = timedOut && hadConn
	m.server.SetDown(h.fault != nil && !h.doubted)
	m.health.Store(&h)
	if (h.fault == nil) != (last.fault == nil) {
		if h.fault != nil {
			m.log.Warn("a server does not answer", "server", m.server.Addr, "reason", err)
		} else {
			m.log.Info("a server answers again", "server", m.server.Addr)
		}
	}
}

// redial makes a connection only to drop it. If it leads to another server, that ends all those to the last.
func (m *monitor) redial() {
	interval := redialInterval
	if slices.ContainsFunc(m.members, func(member *member) bool { return member.set.role.Load().trouble != nil }) {
		interval = troubledRedialInterval
	}
	if m.conn == nil || backend.Now()-m.dialed < interval {
		return
	}
	m.dialed = backend.Now()
	guard.Go(func() {
		if conn, err := m.members[0].backend.Dial(false); err == nil {
			conn.Quit()
		}
	})
}

// ask returns the health that follows on h.
func (m *monitor) ask(h health) (_ health, err error) {
	fresh := m.conn == nil
	if fresh {
		if m.conn, err = m.members[0].backend.Dial(false); err != nil {
			return h, err
		}
		h, m.dialed = health{identity: m.conn.Identity, mariaDB: m.conn.IsMariaDB()}, backend.Now()
		for _, member := range m.members {
			member.forgetProgress()
		}
	}
	m.conn.SetDeadline(time.Now().Add(probeTimeout))
	answer, err := m.value("SELECT " + backend.Writable)
	if writable := answer == "1"; writable != h.writable || fresh {
		h.writable, h.promoted, m.surveyed = writable, writable && !fresh, -surveyInterval
	}
	for _, member := range m.members {
		if len(member.set.members) == 1 {
			continue
		}
		if since := backend.Now() - m.surveyed; since >= surveyInterval || h.writable && !member.isPrimary() && since >= probeInterval/2 {
			m.survey(&h)
		}
		if !member.isPrimary() {
			member.lacksTables.Store(member.isFiltered(&h.filters))
			member.readBeat(h.filters.present)
		}
	}
	if err == nil && m.conn.Lost() {
		err = errors.New("the connection was lost")
	}
	if err != nil {
		m.conn.Close()
		m.conn = nil
	}
	return h, err
}

// survey takes what a server refuses to say for the plainest case.
func (m *monitor) survey(h *health) {
	m.surveyed = backend.Now()
	status := "SHOW ALL SLAVES STATUS"
	if !h.mariaDB {
		status = "SHOW REPLICA STATUS"
		quorum, _ := m.value("SELECT 2 * SUM(MEMBER_STATE IN ('ONLINE', 'RECOVERING')) > COUNT(*) FROM performance_schema.replication_group_members")
		outOfOrder, _ := m.value("SELECT @@replica_parallel_workers > 1 AND NOT @@replica_preserve_commit_order")
		h.hasQuorum, h.outOfOrder = quorum == "1", outOfOrder == "1"
	}
	result, _ := m.conn.Fetch(wire.Query{SQL: []byte(status)})
	h.source, h.filters = noSource, filters{}
	for _, channel := range result.Rows {
		h.source = max(h.source, sourceStopped)
		for i, column := range result.Columns {
			name, value := string(column.Name), string(channel[i].Data)
			h.filters.note(name, value)
			if strings.HasSuffix(name, "_Running") && value != "No" {
				h.source = sourceRunning
			}
		}
	}
}

// value returns the one value of a query, or "" if it has no row.
func (m *monitor) value(query string) (string, error) {
	result, err := m.conn.Fetch(wire.Query{SQL: []byte(query + " LIMIT 1")})
	if err != nil || len(result.Rows) == 0 {
		return "", err
	}
	return string(result.Rows[0][0].Data), nil
}
