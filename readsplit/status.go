package readsplit

import (
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/wire"
)

// Status describes a backend to an operator.
type Status struct {
	Primary  bool
	Fault    error         // why it does not answer
	Lag      time.Duration // at most
	LagKnown bool
	Follows  bool   // it is a replica that is replicating, and that no operator has disabled
	Reads    bool   // whether it takes any
	Note     string // why it takes no reads or, for a primary, no writes
}

// Status returns a backend's present state.
func (s *Splitter) Status(b *backend.Backend) Status {
	m, now := s.memberOf(b), backend.Now()
	if m == nil {
		return Status{Note: "the configuration is changing"}
	}
	h, r := m.monitor.health.Load(), m.set.role.Load()
	status := Status{Primary: m.isPrimary(), Fault: h.fault}
	if status.Primary {
		status.LagKnown, status.Reads = true, h.fault == nil && (r.trouble == nil || r.readable)
		if r.trouble != nil {
			status.Note = "the shard takes no writes: " + r.trouble.Error()
		}
		return status
	}
	reason, why := m.obstacle(now, 0)
	status.Lag, status.LagKnown = m.lag(now)
	status.Follows = h.fault == nil && h.source != sourceStopped && !m.monitor.disabled.Load()
	status.Reads, status.Note = reason == Fresh, why
	if reason == Lagging && h.source == sourceStopped {
		status.Note += "; its replication is stopped"
	}
	return status
}

// SetDisabled keeps new reads from the replicas at an address, or lets them have reads again.
func (s *Splitter) SetDisabled(addr string, disabled bool) ([]*backend.Backend, error) {
	m := s.current.Load().monitorOf(addr)
	switch {
	case m == nil:
		return nil, wire.Errorf(mysql.ER_WRONG_ARGUMENTS, "There is no backend '%.100s'; SHOW SHARDS lists them", addr)
	case disabled && !slices.ContainsFunc(m.members, func(m *member) bool { return !m.isPrimary() }):
		return nil, wire.Errorf(mysql.ER_WRONG_ARGUMENTS, "'%s' is a primary; only a replica can be disabled", addr)
	}
	if m.disabled.Swap(disabled) != disabled {
		s.log.Info("an operator has switched a replica's reads", "server", addr, "disabled", disabled)
	}
	return m.server.Backends(), nil
}
