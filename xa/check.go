package xa

import (
	"context"

	"shardgate/internal/backend"
)

// risks are the values of server settings that can lose or tear a transaction.
var risks = []struct{ condition, warning string }{
	{"@@innodb_flush_log_at_trx_commit NOT IN (1, 3)",
		"innodb_flush_log_at_trx_commit is not 1, so a crash can lose one shard's part of a committed transaction"},
	{"@@log_bin AND @@sync_binlog <> 1", "sync_binlog is not 1, so after a power failure its binary log and replicas can lack committed transactions"},
	{"@@log_bin AND @@global.binlog_format <> 'ROW'", "binlog_format is not ROW, so XA transactions are not safe to replicate"},
	{"CONCAT(@@innodb_doublewrite) IN ('0', 'OFF', 'DETECT_ONLY')", "innodb_doublewrite is off, so a power failure can tear a page"},
}

// Check looks at the servers. Its error is that of Admit, and the warnings are of what puts transactions at risk or lets deadlocks last.
func Check(ctx context.Context, fleet *backend.Fleet, multiShardWrites bool) (warnings []string, err error) {
	for _, b := range onePerAccount(fleet) {
		if len(fleet.Shards()) == 1 {
			break
		}
		for _, warning := range checkServer(ctx, b) {
			warnings = append(warnings, b.Server.Addr+": "+warning)
		}
	}
	return warnings, Admit(ctx, fleet, multiShardWrites)
}

// checkServer says nothing of one that cannot be reached, which the catalog reports.
func checkServer(ctx context.Context, b *backend.Backend) (warnings []string) {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	for _, risk := range risks {
		if holds(ctx, b, risk.condition) {
			warnings = append(warnings, risk.warning)
		}
	}
	const undetected = ", so deadlocks across shards last until innodb_lock_wait_timeout; "
	if denies(ctx, b, "SELECT COUNT(*) FROM information_schema.INNODB_TRX") {
		warnings = append(warnings, "the account cannot list transactions"+undetected+"GRANT PROCESS ON *.*")
	}
	if holds(ctx, b, "VERSION() NOT LIKE '%MariaDB%'") {
		if denies(ctx, b, "SELECT COUNT(*) FROM performance_schema.data_lock_waits") {
			warnings = append(warnings, "the account cannot list lock waits"+undetected+"GRANT SELECT ON performance_schema.data_lock_waits")
		}
		if holds(ctx, b, "NOT @@performance_schema") {
			warnings = append(warnings, "performance_schema is off"+undetected+"turn it on")
		}
	}
	return warnings
}
