package ddl

import (
	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"slices"
)

// A shardConn is the connection on which DDL or LOCK TABLES works on a shard.
type shardConn struct {
	*backend.Conn
	job          *job.Job
	number       int
	locks        []string // the items of LOCK TABLES that hold its tables
	isLocked     bool
	replacements []*backend.Conn // that have taken the place of lost connections
}

// shardConns has one connection for each shard of a statement.
type shardConns []*shardConn

// at returns the connection to a shard that is among them.
func (shards shardConns) at(number int) *shardConn {
	return shards[slices.IndexFunc(shards, func(on *shardConn) bool { return on.number == number })]
}

func (shards shardConns) releaseReplacements() {
	for _, on := range shards {
		for _, conn := range on.replacements {
			conn.Release()
		}
	}
}

// ownVariables let the proxy's SQL name any column and copy any row unchanged, and keep it from waiting long for a lock.
func ownVariables(d sqltext.Dialect) map[string]string {
	variables := map[string]string{
		"character_set_client": "'utf8mb4'", "character_set_results": "'utf8mb4'", "collation_connection": "'utf8mb4_general_ci'",
		"sql_mode": "'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'", "sql_quote_show_create": "1", "sql_big_selects": "1",
		"lock_wait_timeout": "1", "innodb_lock_wait_timeout": "1", "sort_buffer_size": "262144",
	}
	if d.MariaDB {
		variables["check_constraint_checks"], variables["max_statement_time"] = "0", "0"
	} else {
		variables["max_execution_time"] = "0"
	}
	return variables
}

// adapt gives a connection the session's variables, with some changes.
func (on *shardConn) adapt(changes map[string]string) error {
	settings := on.job.Session.Settings.With(changes)
	if on.replacements != nil && !on.job.Now().IsZero() && !settings.Has("timestamp") { // which Enter has given the others
		settings = settings.With(map[string]string{"timestamp": session.Timestamp(on.job.Now())})
	}
	return on.Adapt(on.need(settings))
}

func (on *shardConn) need(settings *session.Settings) backend.Need {
	return backend.Need{Settings: settings, FoundRows: on.job.Session.FoundRows, Catalog: on.job.Snapshot.Version}
}

// ask runs SQL of the proxy's own, and returns its rows as text.
func (on *shardConn) ask(sql string) (rows [][]string, err error) {
	err = on.adapt(ownVariables(on.job.Statement.Dialect))
	if err != nil {
		return nil, err
	}
	return textRows(on.Conn, sql)
}

// exec is ask for SQL without a result.
func (on *shardConn) exec(sql string) error {
	_, err := on.ask(sql)
	return err
}

// execUnchecked is exec without the server's checks of foreign keys.
func (on *shardConn) execUnchecked(sql string) error {
	variables := ownVariables(on.job.Statement.Dialect)
	variables["foreign_key_checks"] = "0"
	err := on.adapt(variables)
	if err != nil {
		return err
	}
	return on.Exec(sql)
}

func textRows(conn *backend.Conn, sql string) (rows [][]string, err error) {
	result, err := conn.Fetch(wire.Query{SQL: []byte(sql)})
	for _, cells := range result.Rows {
		row := make([]string, len(cells))
		for i, cell := range cells {
			row[i] = string(cell.Data)
		}
		rows = append(rows, row)
	}
	return rows, err
}

// allRows ends a query that the session's sql_select_limit must not cut short.
const allRows = " LIMIT " + sqltext.NoLimit

// reconnect replaces a connection, and ends it on its server too, which may not have noticed the loss.
func (on *shardConn) reconnect() error {
	kill := on.Interrupt()
	on.Close()
	kill() // if the server is down, it has ended already
	on.isLocked = false
	conn, err := on.job.Tx.BorrowApart(on.Shard, on.need(on.job.Session.Settings))
	if err != nil {
		return err
	}
	on.Conn, on.replacements = conn, append(on.replacements, conn)
	return nil
}
