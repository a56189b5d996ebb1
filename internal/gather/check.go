package gather

import (
	"context"
	"fmt"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// isUnlogged has a true first column in a session whose temporary tables stay out of the binlog. On a replica, they would be errant transactions.
// The second column is true if they do for now, on a MariaDB server that is read-only.
const isUnlogged = `SELECT NOT @@log_bin OR @@binlog_format = 'ROW' OR @@binlog_format = 'MIXED' AND VERSION() NOT LIKE '%MariaDB%',
	VERSION() LIKE '%MariaDB%' AND @@read_only LIMIT 1`

func checkBinlog(conn *backend.Conn) error {
	if conn.IsUnlogged() {
		return nil
	}
	result, err := conn.Fetch(wire.Query{SQL: []byte(isUnlogged)})
	if err != nil {
		return err
	}
	staysOut, isOutForNow := string(result.Rows[0][0].Data) == "1", string(result.Rows[0][1].Data) == "1"
	if !staysOut && isOutForNow {
		return nil
	}
	if !staysOut {
		err = conn.Exec("SET SESSION binlog_format = 'ROW'")
	}
	if err == nil {
		conn.NoteUnlogged()
	}
	if err == nil || conn.Lost() {
		return err
	}
	return wire.Refuse("bringing rows of several shards together on "+conn.Backend.Server.Addr, "its temporary tables would be written to its binlog",
		"set binlog_format = ROW there")
}

// Check returns a warning for each backend that cannot be a workbench.
func Check(ctx context.Context, fleet *backend.Fleet) (warnings []string) {
	for _, shard := range fleet.Shards() {
		for _, b := range shard.Backends() {
			if ctx.Err() != nil {
				return warnings
			}
			conn, err := b.Dial(false)
			if err != nil {
				continue // the check of the catalog reports it
			}
			if err = checkBinlog(conn); err == nil {
				err = conn.Exec("CREATE TEMPORARY TABLE " + schema.OwnPrefix + "check (id INT PRIMARY KEY) ENGINE = InnoDB")
			}
			conn.Quit()
			if err != nil {
				warnings = append(warnings, fmt.Sprintf("%s cannot run joins and subqueries over several shards, which need temporary tables: %v", b, err))
			}
		}
	}
	return warnings
}
