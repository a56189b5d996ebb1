package readsplit

import (
	"context"
	"fmt"

	"shardgate/internal/backend"
)

// Check says what would keep replicas from taking reads, or a failover from being safe. It is for a splitter that is not run.
func (s *Splitter) Check(ctx context.Context) (warnings []string, problems []error) {
	for _, set := range s.current.Load().sets {
		if r := set.role.Load(); r.trouble != nil {
			problems = append(problems, fmt.Errorf("shard %s of %s takes no writes: %w", set.shards[0].Name, set.shards[0].Database, r.trouble))
		}
	}
	for _, m := range s.current.Load().monitors {
		for _, member := range m.members {
			if m.conn != nil && len(member.set.members) > 1 {
				for _, warning := range member.check(ctx) {
					warnings = append(warnings, m.server.Addr+": "+warning)
				}
				break
			}
		}
	}
	return warnings, problems
}

func (m *member) check(ctx context.Context) (warnings []string) {
	ctx, cancel := context.WithTimeout(ctx, beatTimeout)
	defer cancel()
	h, control := m.monitor.health.Load(), m.backend.Control
	holds := func(condition string) (is bool) {
		return control.QueryRowContext(ctx, "SELECT "+condition).Scan(&is) == nil && is
	}
	status, grant := "SHOW REPLICA STATUS", "REPLICATION CLIENT"
	if h.mariaDB {
		grant = "REPLICA MONITOR"
	}
	for _, risk := range []struct {
		found   bool
		warning string
	}{
		{backend.EachRow(ctx, control, status, nil, func([]string) {}) != nil,
			"the account cannot tell a writable replica from a primary; GRANT " + grant + " ON *.*"},
		{h.writable && !m.isPrimary(), "it is not the primary, but read_only is off"},
		{h.outOfOrder, "replica_preserve_commit_order is off, so as a replica it takes no reads"},
		{holds("@@gtid_mode <> 'ON'"), "gtid_mode is not ON, so more reads after writes go to the primary"},
		{holds("@@rpl_semi_sync_master_enabled AND @@rpl_semi_sync_master_wait_point <> 'AFTER_SYNC'") ||
			holds("@@rpl_semi_sync_source_enabled AND @@rpl_semi_sync_source_wait_point <> 'AFTER_SYNC'"),
			"the wait point of semi-synchronous replication is not AFTER_SYNC, so a failover can tear a transaction"},
		{m.monitor.server.IgnoresReadOnly(),
			"read_only does not stop the account, so each commit takes two more round trips; revoke SUPER, READ_ONLY ADMIN and CONNECTION_ADMIN"},
	} {
		if risk.found {
			warnings = append(warnings, risk.warning)
		}
	}
	return warnings
}
