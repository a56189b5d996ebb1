package test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

// TestAMoveOnServersSetUpOtherwise has one spare server, whose settings each case changes.
func TestAMoveOnServersSetUpOtherwise(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		server := s.spare(t)
		forms := []string{"binlog_row_image = MINIMAL, GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10"}
		if s.flavor == sandbox.MySQL {
			forms = []string{"binlog_row_value_options = PARTIAL_JSON", "binlog_row_image = MINIMAL, GLOBAL binlog_transaction_compression = ON"}
		}
		for i, form := range forms {
			root(t, server).exec("SET GLOBAL " + form)
			t.Run(fmt.Sprint("cascades in form ", i), func(t *testing.T) { followsCascades(t, s, server) })
		}
		t.Run("keys that change", func(t *testing.T) {
			takesNoClientsWriteForDirect(s.cluster(t, "", server, server, server), "INT", "#", "owner + 1")
		})
		t.Run("changes without rows", func(t *testing.T) { doubtsWhatTheLogLacks(t, s, server) })
		t.Run("a gap in another log", func(t *testing.T) { readsTheLogsThatHaveNoGap(t, s, server) })
		t.Run("limits and zones", func(t *testing.T) { copiesWholeRows(t, s, server) })
	})
}

func followsCascades(t *testing.T, s *site, server *sandbox.Server) {
	const tables = ringTable + "\nkinds: {global: true}"
	g := s.cluster(t, "", server, server).servePlacement(placement{shards: "0", tables: tables})
	g.save(placement{shards: "0 1", tables: tables})
	ops, w := g.admin(), g.twin()
	const all = "SELECT id, n, kind, doc FROM t ORDER BY id"
	w.agree("CREATE TABLE kinds (id INT PRIMARY KEY, doc JSON)", "INSERT INTO kinds"+valuesUpTo(3, `#, JSON_OBJECT('a', 1, 'b', REPEAT('x', 200))`),
		"CREATE TABLE t (id INT, n INT, kind INT, doc JSON, PRIMARY KEY (id, n), FOREIGN KEY (kind) REFERENCES kinds (id) ON UPDATE CASCADE)",
		"INSERT INTO t"+valuesUpTo(30, `#, 0, 1 + # % 3, JSON_OBJECT('a', 1, 'b', REPEAT('x', 200))`))
	ops.exec("RESHARD START")
	ops.reaches("ready")
	w.agree("UPDATE t SET n = 1, doc = JSON_SET(doc, '$.a', 2) WHERE kind = 3", "UPDATE kinds SET id = 11, doc = JSON_SET(doc, '$.a', 2) WHERE id = 1")
	eventually(t, func() error { return ops.try("RESHARD SWITCH") })
	w.agree(all, "UPDATE t SET n = n + 2, doc = JSON_SET(doc, '$.a', 3)", "UPDATE kinds SET id = 12 WHERE id = 2")

	moved := g.shard(1).text("SELECT MIN(id) FROM t")
	g.shard(0).exec("UPDATE t SET doc = JSON_SET(doc, '$.a', 4) WHERE id = " + moved)
	ops.haltsAt("RESHARD FINISH", "those with (`id` <=> "+moved+" AND")
	g.shard(0).exec("DELETE FROM t WHERE id = " + moved)
	ops.exec("RESHARD FINISH")
	ops.reaches("done")
	w.agree(all)
}

func doubtsWhatTheLogLacks(t *testing.T, s *site, server *sandbox.Server) {
	c, sharded := s.cluster(t, "", server, server), placement{shards: "0 1", tables: bankTable}
	g := c.servePlacement(placement{shards: "0"})
	g.save(sharded)
	ops, old := g.admin(), root(t, server)
	create := "CREATE TABLE t (id INT PRIMARY KEY, body TEXT /*M! COMPRESSED */, v INT)"
	ops.exec(create, "INSERT INTO t"+valuesUpTo(10, "#, 'text', 0"), "CREATE VIEW seen AS SELECT id, v FROM t", "RESHARD START")
	ops.reaches("ready")
	ops.exec("UPDATE t SET v = 1, body = REPEAT('long', 100) WHERE id = 1")
	c.shard(1).sees("1", "SELECT SUM(v) FROM t")
	old.exec("USE "+c.schema(0), "SET binlog_format = STATEMENT", "UPDATE seen SET v = 1")
	c.shard(1).sees("5", "SELECT SUM(v) FROM t")
	eventually(t, func() error { return ops.try("RESHARD SWITCH") })

	old.exec("UPDATE t SET v = 5 WHERE id = 3")
	g.stop()
	old.purgesLogs()
	ops = c.servePlacement(sharded).admin()
	ops.haltsAt("RESHARD FINISH", "does not reach back to the switch", "`id` IN (3)")
	old.expect("3 5", "SELECT id, v FROM t WHERE id % 2 = 1")

	ops.exec("RESHARD DISCARD")
	old.exec("INSERT INTO t VALUES (11, '', 5)")
	ops.haltsAt("RESHARD FINISH", "tells of a change to the table")
	ops.exec("RESHARD DISCARD", "RESHARD FINISH")
	ops.reaches("done")
	ops.expect("10 10", "SELECT COUNT(*), SUM(v) FROM t")
}

// purgesLogs deletes the binary logs that the server has now. A file stays for as long as it is being read.
func (c *client) purgesLogs() {
	c.t.Helper()
	last := func() string {
		files := strings.Split(c.text("SHOW BINARY LOGS"), "; ")
		return strings.Fields(files[len(files)-1])[0]
	}
	present := last()
	eventually(c.t, func() error {
		c.exec("FLUSH BINARY LOGS")
		c.exec("PURGE BINARY LOGS TO '" + last() + "'")
		return errorUnless(!strings.Contains(c.text("SHOW BINARY LOGS"), present))
	})
}

func readsTheLogsThatHaveNoGap(t *testing.T, s *site, server *sandbox.Server) {
	c := s.cluster(t, "", server, s.servers[0])
	g := c.servePlacement(placement{shards: "0"})
	g.save(placement{shards: "0 1", tables: bankTable})
	ops := g.admin()
	ops.exec(directTable, "INSERT INTO t VALUES (1, 0)", "RESHARD START")
	ops.reaches("ready")
	ops.exec("RESHARD PAUSE")
	root(t, server).purgesLogs()
	c.shard(1).exec("UPDATE t SET v = 5")
	ops.exec("RESHARD RESUME")
	mentions(t, errors.New(ops.reaches("failed")), "`id` IN (1)")

	ops.exec("RESHARD DISCARD", "RESHARD RESUME")
	ops.reaches("ready")
	root(t, s.servers[0]).exec("USE "+c.schema(1), "SET binlog_format = STATEMENT", "UPDATE t SET v = 6")
	mentions(t, errors.New(ops.reaches("failed")), "may have rows that are no copies")
	c.shard(1).expect("6", "SELECT v FROM t")
}

func copiesWholeRows(t *testing.T, s *site, server *sandbox.Server) {
	c := s.cluster(t, "", server, s.servers[0])
	var columns []string
	for i := range 120 {
		columns = append(columns, fmt.Sprintf("c%d INT DEFAULT 0", i))
	}
	c.shard(0).exec("CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP NULL, name VARCHAR(9), "+strings.Join(columns, ", ")+")",
		"INSERT INTO t (id, at, name, c119)"+valuesUpTo(300, "#, FROM_UNIXTIME(1000000000), 'é中', 1"))
	root(t, server).exec("SET GLOBAL sql_select_limit = 100, GLOBAL time_zone = '+09:00', GLOBAL character_set_server = latin1, GLOBAL sql_safe_updates = ON")
	g := c.servePlacement(placement{shards: "0"})
	g.save(placement{shards: "0 1", tables: bankTable})
	ops := g.admin()
	ops.exec("RESHARD START")
	ops.completesMove()
	c.shard(1).expect("150 1000000000 C3A9E4B8AD", "SELECT SUM(c119), MAX(UNIX_TIMESTAMP(at)), MAX(HEX(name)) FROM t")
}

func TestFinishDropsNoColumnThatTheMoveDoesNotKnow(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "").servePlacement(placement{shards: "0 1", tables: bankTable})
		g.save(placement{shards: "0", tables: bankTable})
		ops, old := g.admin(), g.shard(1)
		ops.exec(directTable, "INSERT INTO t"+valuesUpTo(4, "#, 0"))
		ops.switches()
		old.exec("ALTER TABLE t ADD extra INT DEFAULT 7")
		_ = ops.try("RESHARD FINISH") // on a busy machine it returns before it stops
		eventually(t, func() error { return errorUnless(strings.Contains(ops.text("SHOW RESHARD"), "has the column extra")) })
		old.expect("14", "SELECT SUM(extra) FROM t")
		old.exec("ALTER TABLE t DROP extra")
		ops.exec("RESHARD FINISH")
		ops.reaches("done")
	})
}

func TestAMoveKeepsTheTypesWithinJSON(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, ops := s.growing(t, bankTable)
		w := g.twin()
		w.agree("CREATE TABLE t (id INT PRIMARY KEY, doc JSON)", "INSERT INTO t"+valuesUpTo(6, "#, JSON_OBJECT('p', 19.99, 'n', CAST(# AS UNSIGNED))"))
		ops.exec("RESHARD START")
		ops.reaches("ready")
		w.agree("UPDATE t SET doc = JSON_SET(doc, '$.p', CAST('2026-01-02 03:04:05' AS DATETIME)) WHERE id > 3")
		ops.completesMove()
		w.agree("SELECT id, doc, JSON_TYPE(JSON_EXTRACT(doc, '$.p')), JSON_TYPE(JSON_EXTRACT(doc, '$.n')) FROM t ORDER BY id")
	})
}

func TestAMoveChangesNoGeneratedValue(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, ops := s.growing(t, bankTable)
		ops.exec("SET time_zone = '+09:00'", "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP NULL, h INT AS (HOUR(at)) STORED)",
			"INSERT INTO t (id, at)"+valuesUpTo(6, "#, '2026-01-01 12:00'"), "RESHARD START")
		eventually(t, func() error { return errorUnless(!strings.HasPrefix(ops.text("SHOW RESHARD"), "copying")) })
		mentions(t, errors.New(ops.text("SHOW RESHARD")), "failed", "STORED column")
		ops.exec("RESHARD CANCEL")
		ops.reaches("cancelled")
		g.connect().expect("6", "SELECT COUNT(*) FROM t WHERE h = 12")
	})
}
