package test

import (
	"errors"
	"os"
	"testing"
)

func TestFinishKeepsADirectWriteThatWasInAWritesWay(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "")
		g := c.servePlacement(placement{shards: "0"})
		g.save(placement{shards: "0 1", tables: "t: {key: owner, algorithm: mod, unique: local}"})
		ops, old := g.admin(), c.shard(0)
		ops.exec("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, owner INT, email VARCHAR(9) UNIQUE, day DATE, twice INT AS (owner * 2))",
			"INSERT INTO t (owner, email)"+valuesUpTo(10, "#, '#@x'"))
		ops.switches()
		old.exec("SET sql_mode = ''", "INSERT INTO t (id, owner, email, day) VALUES (50, 1, 'ann@x', '0000-00-00')")
		ops.exec("DELETE FROM t WHERE owner = 3", "INSERT INTO t (id, owner, email) VALUES (60, 2, '3@x'), (61, 2, 'ann@x')")

		ops.haltsAt("RESHARD FINISH", "table _shardgate_evicted_t on shard s0", "`id` IN (50)")
		old.expect("1 ann@x 0000-00-00", "SELECT owner, email, day FROM _shardgate_evicted_t WHERE id = 50")
		ops.exec("SET sql_mode = ''", "INSERT INTO t (id, owner, email, day) VALUES (50, 1, 'ann@x', '0000-00-00')", "RESHARD FINISH")
		ops.reaches("done")
		ops.expect("12", "SELECT COUNT(*) FROM t")
		old.expect("", "SHOW TABLES LIKE '%evicted%'")
	})
}

func TestAPausedMoveKeepsADirectWriteThatWasInAWritesWay(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, ops := s.growing(t, "kinds: {global: true}\nt: {key: id, algorithm: mod}")
		ops.exec("CREATE TABLE kinds (id INT PRIMARY KEY)", "INSERT INTO kinds VALUES (1), (2)",
			"CREATE TABLE t (id INT PRIMARY KEY, kind INT, v INT, FOREIGN KEY (kind) REFERENCES kinds (id))",
			"INSERT INTO t"+valuesUpTo(7000, "#, 1, 0"), "RESHARD START")
		ops.reaches("ready")
		ops.exec("RESHARD PAUSE")
		ops.reaches("paused")
		g.shard(0).exec("UPDATE t SET v = 5 WHERE id = 3")
		ops.exec("BEGIN", "UPDATE t SET kind = 2", "DELETE FROM kinds WHERE id = 1", "COMMIT", "RESHARD RESUME")
		mentions(t, errors.New(ops.reaches("failed")), "_shardgate_evicted_t on shard s0", "`id` IN (3)")
		g.shard(0).expect("1167 5", "SELECT COUNT(*), SUM(v) FROM _shardgate_evicted_t")

		ops.exec("RESHARD DISCARD", "RESHARD RESUME")
		ops.completesMove()
		ops.expect("7000 14000 0", "SELECT COUNT(*), SUM(kind), SUM(v) FROM t")
		equal(t, g.shard(0).text("SHOW TABLES LIKE '%evicted%'")+g.shard(1).text("SHOW TABLES LIKE '%evicted%'"), "")
	})
}

func TestFinishStopsAtRowsThatWereDeletedDirectly(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "")
		g := c.servePlacement(placement{shards: "0"})
		g.save(placement{shards: "0 1", tables: bankTable})
		ops, old := g.admin(), c.shard(0)
		ops.exec(directTable, "INSERT INTO t"+valuesUpTo(3000, "#, 0"))
		ops.switches()
		old.exec("DELETE FROM t WHERE id IN (2, 3, 5)")
		ops.haltsAt("RESHARD FINISH", "deleted from table t on shard s0", "`id` IN (3,5)")
		ops.exec("DELETE FROM t WHERE id = 3")
		ops.haltsAt("RESHARD FINISH", "`id` IN (5)")
		ops.exec("DELETE FROM t WHERE id = 5")

		old.exec("DELETE FROM t WHERE id > 100")
		ops.haltsAt("RESHARD FINISH", "too many to list")
		ops.exec("DELETE FROM t WHERE id > 100", "RESHARD DISCARD", "RESHARD FINISH")
		ops.reaches("done")
		ops.expect("97", "SELECT COUNT(*) FROM t")
	})
}

func TestFinishStopsAtDirectStatementsAndTakesItsOwnAdvice(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "")
		g := c.servePlacement(placement{shards: "0"})
		g.save(placement{shards: "0 1", tables: "t: {shard: s1}\nu: {shard: s1}"})
		ops, old := g.admin(), c.shard(0)
		ops.exec(directTable, "CREATE TABLE u LIKE t", "INSERT INTO t VALUES (3, 0)", "INSERT INTO u VALUES (1, 0)")
		ops.switches()
		old.exec("TRUNCATE u")
		ops.haltsAt("RESHARD FINISH", "deleted from table u on shard s0")
		ops.exec("RESHARD DISCARD", "UPDATE t SET v = 1")
		old.exec("ALTER TABLE t COMMENT 'old'")
		ops.haltsAt("RESHARD FINISH", "delete them on the shard", "`id` IN (3)")
		old.exec("DELETE FROM t WHERE id = 3")
		ops.exec("RESHARD FINISH")
		ops.reaches("done")
		ops.expect("3 1; 1 0", "SELECT * FROM t UNION ALL SELECT * FROM u")
	})
}

func TestCopyingOverwritesNoDirectWriteOfTheSameMoment(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, n := s.cluster(t, ""), newNetwork(t)
		yaml := func(shards string) string {
			return n.reroute(c.yamlOf(placement{shards: shards, tables: bankTable}), c.backends()...)
		}
		g, err := c.tryServe(yaml("0"))
		must(t, err)
		must(t, os.WriteFile(g.path, []byte(yaml("0 1")), 0o600))
		ops, target := g.admin(), c.shard(1)
		ops.exec(directTable, "INSERT INTO t VALUES (1, 0)", "RESHARD START")
		const readsCopy = "SELECT CAST(`id` AS BINARY)"
		for _, moment := range []string{readsCopy, readsCopy + ", CAST(`v` AS BINARY) FROM `" + c.schema(1)} { // the second locks it, to delete it
			ops.reaches("ready")
			target.sees(ops.text("SELECT v FROM t"), "SELECT v FROM t")
			var written error
			sprung := n.setAnywhere(moment, false, func(*link) { written = target.try("UPDATE t SET v = 50") })
			ops.exec("UPDATE t SET v = v + 1")
			mentions(t, errors.New(ops.reaches("failed")), "`id` IN (1)")
			<-sprung
			n.do(func() { must(t, written) })
			target.expect("50", "SELECT v FROM t")
			ops.exec("RESHARD DISCARD", "RESHARD RESUME")
		}
	})
}

func TestAStrayPassesForNoDuplicateInAComputedKey(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		_, ops := s.growing(t, "t: {key: id, algorithm: mod, unique: local}")
		ops.exec("CREATE TABLE t (id INT PRIMARY KEY, url TEXT, hash BINARY(32) AS (UNHEX(SHA2(url, 256))) STORED UNIQUE, "+
			"n INT, twice INT AS (n * 2) STORED UNIQUE)", "INSERT INTO t (id, url, n)"+valuesUpTo(9, "#, '/#', #"))
		ops.switches()
		ops.exec("DELETE FROM t WHERE id = 3") // which has left its original on s1
		ops.fails(refused, "INSERT INTO t (id, url) VALUES (13, '/3')", "key hash", "being resharded")
		ops.fails(refused, "UPDATE t SET url = '/3' WHERE id = 1", "being resharded")
		ops.fails(1062, "INSERT INTO t (id, n) VALUES (13, 1)")
		ops.fails(1062, "INSERT INTO t (id) VALUES (1)")
	})
}

func TestRowsThatClientsMoveAreNoDirectWrites(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		takesNoClientsWriteForDirect(s.cluster(t, ""), "VARCHAR(20) CHARSET latin1", "'é#'", "CONCAT(owner, 'x')")
		takesNoClientsWriteForDirect(s.cluster(t, ""), "INT", "#", "IF(owner IS NULL, id, NULL)")
	})
}

// takesNoClientsWriteForDirect moves rows onto their own strays, by keys whose shard the binary log does not tell.
func takesNoClientsWriteForDirect(c *cluster, kind, first, next string) {
	const tables = "t: {key: owner, algorithm: hash}"
	g := c.servePlacement(placement{shards: "0 1", tables: tables})
	g.save(placement{shards: "0*3 1", tables: tables})
	ops, w := g.admin(), g.twin()
	change := func() {
		w.agree("UPDATE t SET owner = "+next, "UPDATE t SET v = v + 1", "UPDATE t SET owner = "+next, "UPDATE t SET v = v + 1")
	}
	w.agree("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, owner "+kind+", v INT)", "INSERT INTO t"+valuesUpTo(60, "#, "+first+", 0"))
	ops.exec("RESHARD START")
	ops.reaches("ready")
	change()
	eventually(c.T, func() error { return ops.try("RESHARD SWITCH") })
	change()
	ops.exec("RESHARD FINISH")
	ops.reaches("done")
	w.agree("SELECT * FROM t ORDER BY id")
}

func TestAStrayIsEvictedUnderAnySettings(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, ops := s.growing(t, "t: {key: id, algorithm: mod, unique: local}")
		w := g.twin()
		w.agree("CREATE TABLE t (id INT, at TIMESTAMP DEFAULT '2026-01-01', email VARCHAR(9) UNIQUE, größe ENUM('a'), PRIMARY KEY (id, at))",
			"INSERT IGNORE INTO t (id, email, größe)"+valuesUpTo(9, "#, '#@x', 'invalid'"))
		ops.switches()
		w.agree("SET NAMES latin1, time_zone = '+09:00', sql_mode = 'ANSI,TRADITIONAL', sql_select_limit = 0, sql_safe_updates = 1",
			"DELETE FROM t WHERE id = 3", "INSERT INTO t (id, email) VALUES (13, '3@x')", "SELECT id, at, email FROM t ORDER BY id LIMIT 20")
		ops.exec("RESHARD FINISH")
		ops.reaches("done")
	})
}
