package ddl

import (
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/wire"
)

// This file takes the gates of tables, at which job.AwaitTables has the statements of other sessions wait.

// takeNamed evaluates calls of GET_LOCK or IS_FREE_LOCK, and fails unless their result is true.
func takeNamed(conn *backend.Conn, calls string) error {
	result, err := conn.Fetch(wire.Query{SQL: []byte("SELECT " + calls + " LIMIT 1")})
	if err == nil && string(result.Rows[0][0].Data) != "1" {
		return job.ErrLockTimeout
	}
	return err
}

// releaseNamed gives up named locks, which the connection need not have. If that fails, it closes the connection.
func releaseNamed(conn *backend.Conn, locks ...string) {
	if locks != nil && conn.Exec(backend.Do("RELEASE_LOCK("+strings.Join(locks, "), RELEASE_LOCK(")+")")) != nil {
		conn.Close()
	}
}

// closeGates takes the gates of tables and leaves them ajar. It waits a second for each.
func closeGates(home *backend.Conn, tables ...string) error {
	calls := []string{"TRUE"}
	for _, table := range tables {
		calls = append(calls, "GET_LOCK("+job.GateLock(home.Shard, table)+", 1)", "GET_LOCK("+job.AjarLock(home.Shard, table)+", 1)")
	}
	return takeNamed(home, strings.Join(calls, " AND "))
}

// shutGates stops even the transactions that were under way when the gates were closed.
func shutGates(home *backend.Conn, tables ...string) {
	releaseNamed(home, lockNames(job.AjarLock, home, tables)...)
}

func openGates(home *backend.Conn, tables ...string) {
	shutGates(home, tables...) // first, or the next to close one would find it ajar
	releaseNamed(home, lockNames(job.GateLock, home, tables)...)
}

func lockNames(name func(*backend.Shard, string) string, home *backend.Conn, tables []string) (names []string) {
	for _, table := range tables {
		names = append(names, name(home.Shard, table))
	}
	return names
}
