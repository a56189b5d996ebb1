package test

import (
	"errors"
	"strings"
	"testing"
)

const directTable = "CREATE TABLE t (id INT PRIMARY KEY, v INT)"

// switches takes a move from its start to the state switched.
func (c *client) switches() {
	c.t.Helper()
	c.exec("RESHARD START")
	c.reaches("ready")
	eventually(c.t, func() error { return c.try("RESHARD SWITCH") })
}

// haltsAt gives FINISH or CANCEL, and expects it to stop with a message that has some parts.
func (c *client) haltsAt(statement string, parts ...string) {
	c.t.Helper()
	err := c.try(statement)
	if err == nil { // it has taken too long to wait for
		eventually(c.t, func() error {
			err = errors.New(c.text("SHOW RESHARD"))
			if strings.HasPrefix(err.Error(), "done") || strings.HasPrefix(err.Error(), "cancelled") {
				c.t.Fatalf("%s has not stopped: %v", statement, err)
			}
			return errorUnless(strings.Contains(err.Error(), "they are kept"))
		})
	}
	mentions(c.t, err, append(parts, "they are kept", statement)...)
}

func TestFinishKeepsWhatWasWrittenToTheOldServer(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, sharded := s.cluster(t, ""), placement{shards: "0 1", tables: bankTable}
		g := c.servePlacement(placement{shards: "0"})
		g.save(sharded)
		ops, old := g.admin(), c.shard(0)
		ops.exec(directTable, "INSERT INTO t"+valuesUpTo(20, "#, 0"))
		ops.switches()
		ops.exec("UPDATE t SET v = 1", "DELETE FROM t WHERE id = 7")
		old.exec("INSERT INTO t VALUES (101, 5), (102, 5)", "UPDATE t SET v = 5 WHERE id = 3")
		g.stop()
		old.exec("UPDATE t SET v = 5 WHERE id = 5")

		ops = c.servePlacement(sharded).admin()
		ops.haltsAt("RESHARD FINISH", "table t on shard s0", "`id` IN (3,5,101)")
		ops.reaches("switched")
		ops.haltsAt("RESHARD FINISH")
		old.expect("3; 5; 101; 102", "SELECT id FROM t WHERE v = 5 ORDER BY id")

		ops.exec("INSERT INTO t VALUES (101, 5)", "UPDATE t SET v = 5 WHERE id = 3")
		ops.haltsAt("RESHARD FINISH", "`id` IN (5)")
		old.exec("DELETE FROM t WHERE id = 5")
		ops.exec("RESHARD FINISH")
		ops.reaches("done")
		ops.expect("21 33", "SELECT COUNT(*), SUM(v) FROM t")
		ops.expect("", "CHECK SHARDS")
	})
}

func TestFinishDropsNoTableThatWasWrittenTo(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const tables = "t: {key: name, algorithm: hash}\nkinds: {global: true}"
		g := s.cluster(t, "").servePlacement(placement{shards: "0 1", tables: tables})
		g.save(placement{shards: "0", tables: tables})
		ops, old := g.admin(), g.shard(1)
		ops.exec("CREATE TABLE t (name VARCHAR(9) PRIMARY KEY)", "INSERT INTO t"+valuesUpTo(20, "'é#'"), "CREATE TABLE kinds (id INT PRIMARY KEY)")
		ops.switches()
		old.exec("INSERT INTO kinds VALUES (1)")
		ops.haltsAt("RESHARD FINISH", "table kinds on shard s1")
		old.expect("1", "SELECT id FROM kinds")

		ops.exec("RESHARD DISCARD") // which gives up only what has been found so far
		old.exec("INSERT INTO t VALUES ('late')")
		ops.haltsAt("RESHARD FINISH", "table t on shard s1", "late")
		ops.exec("RESHARD DISCARD", "RESHARD FINISH")
		ops.reaches("done")
		old.expect("", "SHOW TABLES")
		ops.expect("20", "SELECT COUNT(*) FROM t")
	})
}

func TestAMoveKeepsWhatWasWrittenToANewPlace(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, ops := s.growing(t, bankTable)
		target := g.shard(2)
		ops.exec(directTable, "INSERT INTO t"+valuesUpTo(20, "#, 0"), "RESHARD START")
		ops.reaches("ready")
		target.exec("INSERT INTO t VALUES (101, 5)")
		target.sees("1", "SELECT COUNT(*) FROM t WHERE id = 101")
		mentions(t, errors.New(ops.reaches("failed")), "table t on shard s2", "RESHARD RESUME")
		ops.exec("UPDATE t SET v = 1")
		ops.haltsAt("RESHARD CANCEL", "`id` IN (101)")
		target.expect("5", "SELECT v FROM t WHERE id = 101")

		ops.exec("RESHARD DISCARD", "RESHARD RESUME")
		ops.reaches("ready")
		target.expect("7 7", "SELECT COUNT(*), SUM(v) FROM t")
		g.shard(0).exec("UPDATE t SET v = 5 WHERE id = 3") // a copy among the shard's own rows
		ops.reaches("failed")
		ops.haltsAt("RESHARD CANCEL", "table t on shard s0")
		ops.exec("UPDATE t SET v = 5 WHERE id = 3", "RESHARD CANCEL")
		ops.reaches("cancelled")
		ops.expect("20 24", "SELECT COUNT(*), SUM(v) FROM t")
		target.expect("", "SHOW TABLES")
	})
}

func TestOnlyAdminsSeeTheRowsAtWhichAMoveStops(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const tables = "t: {key: id, algorithm: mod, unique: local}"
		c, log := s.cluster(t, ""), &transcript{}
		c.log = log
		g := c.servePlacement(placement{shards: "0 1", tables: tables})
		g.save(placement{shards: "0 1 2", tables: tables})
		ops := g.admin()
		hides := func(value, shown string) {
			t.Helper()
			mentions(t, errors.New(ops.text("SHOW RESHARD")), value)
			eventually(t, func() error {
				return errorUnless(strings.Contains(g.get("/"), shown) && strings.Contains(log.String(), shown))
			})
			for place, text := range map[string]string{"status page": g.get("/"), "log": log.String()} {
				if strings.Contains(text, value) {
					t.Errorf("the %s shows %s", place, value)
				}
			}
		}
		ops.exec("CREATE TABLE t (id INT, email VARCHAR(30) UNIQUE, PRIMARY KEY (id, email))",
			"INSERT INTO t VALUES (2, 'ann@example.org')", "INSERT INTO t VALUES (5, 'ann@example.org')", "RESHARD START")
		ops.reaches("failed")
		hides("ann@example.org", "would collide")

		ops.exec("DELETE FROM t WHERE id = 5", "RESHARD RESUME")
		ops.reaches("ready")
		c.shard(2).exec("INSERT INTO t VALUES (8, 'bob@example.org')")
		ops.reaches("failed")
		hides("bob@example.org", "they are kept")
	})
}
