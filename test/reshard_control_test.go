package test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

const wrongArguments = 1210

func TestMovesThatAreRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.setGlobal(t, "log_bin_trust_function_creators = ON")
		c := s.cluster(t, "")
		g := c.servePlacement(placement{shards: "0 1", tables: bankTable})
		ops := g.admin()
		ops.exec("CREATE TABLE t (id INT PRIMARY KEY, balance INT)", "INSERT INTO t"+valuesUpTo(30, "#, #"), "CREATE TABLE keyless (id INT)",
			"CREATE TABLE watched (id INT PRIMARY KEY, n INT)", "CREATE TRIGGER counts BEFORE INSERT ON watched FOR EACH ROW SET NEW.n = 1",
			"CREATE TABLE used (id INT PRIMARY KEY)", "CREATE PROCEDURE uses() DELETE FROM used", "CREATE TABLE taken (id INT PRIMARY KEY)")
		c.shard(1).exec("CREATE TABLE taken (id INT PRIMARY KEY)")
		ops.exec("CREATE TABLE t_1 (name TEXT)", "CREATE TABLE stamped (id INT PRIMARY KEY, at DATETIME DEFAULT NOW() ON UPDATE NOW())")
		const mod = ": {key: id, algorithm: mod"
		for want, p := range map[string]placement{
			"no primary key":            {shards: "0 1", tables: bankTable + "\nkeyless" + mod + "}"},
			"has the trigger counts":    {shards: "0 1", tables: bankTable + "\nwatched" + mod + "}"},
			"the procedure uses names":  {shards: "0 1", tables: bankTable + "\nused" + mod + "}"},
			"a table t_1 already":       {shards: "0 1", tables: "t" + mod + ", split: 2}"},
			"nope as the":               {shards: "0 1", tables: "t" + mod + ", split: {tables: 2, key: nope}}"},
			"ON UPDATE would change it": {shards: "0 1", tables: bankTable + "\nstamped" + mod + ", split: {algorithm: month, key: at, from: 2026-01}}"},
			"a table taken already":     {shards: "0 1", tables: bankTable + "\ntaken" + mod + "}"},
			"s0 is the home shard":      {shards: "1 2", tables: bankTable},
			"would have no such column": {shards: "0 1", tables: "t: {key: nothing, algorithm: mod}"},
		} {
			g.save(p)
			ops.fails(wrongArguments, "RESHARD PLAN", want)
			ops.fails(wrongArguments, "RESHARD START", want)
		}
		g.save(placement{shards: "0 1", tables: "t: {key: id, algorithm: range, ranges: [{below: 20, shard: s0}]}"})
		ops.fails(wrongArguments, "RESHARD PLAN", "has no place")
		g.save(placement{shards: "0 1", tables: bankTable})
		ops.fails(wrongArguments, "RESHARD START", "RELOAD CONFIG takes it up")
		ops.fails(wrongArguments, "RESHARD SWITCH", "no move is under way")
		ops.fails(1064, "RESHARD NOW", "RESHARD PLAN, START")
		g.connect().fails(1227, "RESHARD PLAN", "admin: true")
		ops.expect("", "SHOW RESHARD")
		equal(t, c.onShards("SHOW TABLES")[2], "")
	})
}

func TestAMoveThatFailsOrIsCancelledLosesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const tables = "t: {key: id, algorithm: mod, unique: local}"
		g, ops := s.growing(t, tables)
		ops.exec("CREATE TABLE t (id INT PRIMARY KEY, name INT UNIQUE)", "INSERT INTO t"+valuesUpTo(30, "#, #"), "UPDATE t SET name = 2 WHERE id = 5",
			"CREATE PROCEDURE greet() SELECT 'hello'")
		contents := func() []string {
			return slices.Concat(g.onShards("SHOW TABLES"), []string{g.shard(0).text("SELECT * FROM t ORDER BY id"), g.shard(1).text("SELECT * FROM t ORDER BY id")})
		}
		before := contents()
		ops.fails(wrongArguments, "RELOAD CONFIG", "move them with RESHARD")
		ops.expect(strings.ReplaceAll("# t s0 s1 5; # t s0 s2 5; # t s1 s0 5; # t s1 s2 5", "#", g.name), "RESHARD PLAN")
		ops.exec("RESHARD START")
		mentions(t, errors.New(ops.reaches("failed")), "Duplicate entry '2'", "RESHARD RESUME")
		ops.fails(wrongArguments, "RESHARD SWITCH", "state failed")
		ops.fails(wrongArguments, "RESHARD START", "a move is under way")
		for _, ddl := range []string{"ALTER TABLE t ADD x INT", "TRUNCATE t", "DROP TABLE t", "CREATE INDEX i ON t (name)", "DROP PROCEDURE greet"} {
			ops.fails(refused, ddl, "being resharded")
		}
		_, err := g.tryServe(g.yamlOf(placement{shards: "0 1 2 3", tables: tables}))
		mentions(t, err, "rows of t are being moved")
		ops.exec("RESHARD CANCEL")
		ops.reaches("cancelled")
		equal(t, contents(), before)

		ops.exec("RESHARD START")
		ops.reaches("failed")
		ops.exec("UPDATE t SET name = 5 WHERE id = 5", "RESHARD RESUME")
		ops.reaches("ready")
		ops.fails(wrongArguments, "RESHARD FINISH", "state ready")
		g.shard(1).exec("ALTER TABLE t ADD x INT")
		mentions(t, errors.New(ops.reaches("failed")), "the definition of t has been changed")
		g.shard(1).exec("ALTER TABLE t DROP x", "TRUNCATE t")
		ops.exec("RESHARD RESUME")
		ops.completesMove()
		ops.expect("15 240", "SELECT COUNT(*), SUM(name) FROM t")
		g.shard(2).expect("hello", "CALL greet()")

		g.shard(0).exec("INSERT INTO t VALUES (1000, 1000)")
		g.save(placement{shards: "0 1", tables: tables})
		ops.exec("RESHARD START")
		mentions(t, errors.New(ops.reaches("failed")), "would be lost")
		ops.exec("RESHARD CANCEL")
		ops.reaches("cancelled")
		g.shard(0).expect("1000", "SELECT MAX(id) FROM t")
	})
}

func TestASwitchWaitsForTransactionsAndSparesSessions(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, ops := s.growing(t, bankTable)
		ops.exec("CREATE TABLE t (id INT PRIMARY KEY, balance INT)", "INSERT INTO t"+valuesUpTo(12, "#, 0"))
		keeper, slow := g.connect(), g.connect()
		keeper.exec("CREATE TEMPORARY TABLE mine (id INT)", "INSERT INTO mine VALUES (2)", "DO GET_LOCK('job', 0)")
		byID, err := keeper.conn.PrepareContext(t.Context(), "SELECT balance FROM t WHERE id = ?")
		must(t, err)
		ops.exec("RESHARD START")
		ops.reaches("ready")
		slow.exec("BEGIN", "UPDATE t SET balance = 1 WHERE id = 2")
		switched := g.admin().start("RESHARD SWITCH")
		g.shard(0).sees("1", "SELECT value LIKE '%stayed open%' FROM _shardgate_move WHERE name = 'progress'")
		slow.exec("UPDATE t SET balance = 1 WHERE id = 5", "COMMIT")
		must(t, <-switched)
		keeper.expect("1 0", "SELECT COUNT(*), IS_FREE_LOCK('job') FROM mine")
		balance, err := textOf(byID.Query(5))
		must(t, err)
		equal(t, balance, "1")
	})
}

func TestAShardLeavesThroughARestart(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, fewer := s.cluster(t, "t: {key: id, algorithm: hash}"), placement{shards: "0 1 2", tables: "t: {key: id, algorithm: hash}"}
		g := c.serve()
		g.save(fewer)
		g.admin().exec("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t"+valuesUpTo(100, "#"), "RESHARD START", "RESHARD PAUSE")
		g.stop()
		g = c.servePlacement(fewer)
		ops := g.admin()
		ops.expect("100", "SELECT COUNT(*) FROM t")
		ops.exec("RELOAD CONFIG", "RESHARD RESUME")
		ops.completesMove()
		ops.expect("100", "SELECT COUNT(*) FROM t")
		c.shard(3).expect("", "SHOW TABLES")
		eventually(t, func() error { return errorUnless(!strings.Contains(ops.text("SHOW SHARDS"), " s3 ")) })
		_, err := c.tryServe(c.yaml())
		mentions(t, err, "would strand its rows")
	})
}

func TestAProxyTakesUpANewShardWhileOneOfItsBackendsIsDown(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		replica := s.spare(t)
		c := s.cluster(t, "", s.servers[0], s.servers[1])
		c.replicas = map[*sandbox.Server][]*sandbox.Server{s.servers[1]: {replica}}
		c.createDatabase(replica, c.schema(1))
		must(t, replica.Demote(t.Context()))
		one, two := placement{shards: "0", tables: bankTable}, placement{shards: "0 1", tables: bankTable}
		first, second := c.servePlacement(one), c.servePlacement(one)
		first.save(two)
		first.admin().exec("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)", "RESHARD START")
		replica.Kill()
		second.save(two)
		first.admin().completesMove()
		second.connect().sees("2", "SELECT COUNT(*) FROM t")
	})
}

func TestAMoveWaitsForReplicasAndOutlivesAFailover(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		primary, replica := servers[0], servers[1]
		must(t, replica.Follow(t.Context(), primary))
		c := s.cluster(t, "", primary, primary, s.servers[0])
		c.replicas, c.extra = map[*sandbox.Server][]*sandbox.Server{primary: {replica}}, "replica_reads: {max_lag: 200ms}"
		g := c.servePlacement(placement{shards: "0 1", tables: "t: {key: id, algorithm: hash}"})
		ops := g.admin()
		ops.exec("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t"+valuesUpTo(100, "#, 0"))
		g.awaitStatus(replica, "replica up 0.", " yes")
		blocker := connect(t, replica.DSN(c.schema(0)))
		blocker.exec("LOCK TABLES _shardgate_heartbeats READ")
		g.awaitStatus(replica, " no ")
		g.save(placement{shards: "0 1 2", tables: "t: {key: id, algorithm: hash}"})
		ops.exec("RESHARD START")
		eventually(t, func() error {
			return errorUnless(strings.Contains(ops.text("SHOW RESHARD"), "waiting for the replica"))
		})
		c.shard(2).expect("0", "SELECT COUNT(*) FROM t")
		blocker.exec("UNLOCK TABLES")
		ops.reaches("ready")

		ops.exec("RESHARD PAUSE", "UPDATE t SET v = 1")
		blocker.sees(c.shard(0).text("SELECT SUM(v) FROM t"), "SELECT SUM(v) FROM t")
		ops.exec("INSERT INTO t VALUES (101, 0)", "CREATE TABLE last (id INT)")
		blocker.sees("last", "SHOW TABLES LIKE 'last'")
		primary.Kill()
		must(t, replica.Promote(t.Context()))
		eventually(t, func() error { return ops.try("RESHARD RESUME") })
		eventually(t, func() error { return ops.try("RESHARD SWITCH") })
		ops.expect("101 100", "SELECT COUNT(*), SUM(v) FROM t")
	})
}

func TestOldCopiesAreRemovedPastClientsLocks(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, ops := s.growing(t, "t: {key: id, algorithm: mod}")
		ops.exec("CREATE TABLE t (id INT PRIMARY KEY, n INT)", "INSERT INTO t"+valuesUpTo(60, "#, #"), "RESHARD START")
		ops.reaches("ready")
		ops.exec("RESHARD SWITCH")
		app := g.connect()
		app.exec("BEGIN", "UPDATE t SET n = 0 WHERE id IN (6, 7)")
		ops.exec("RESHARD FINISH")
		g.shard(0).sees("0", "SELECT COUNT(*) FROM t WHERE id % 3 != 0")
		g.shard(1).sees("0", "SELECT COUNT(*) FROM t WHERE id % 3 != 1")
		app.exec("COMMIT")
		ops.reaches("done")
		ops.expect("60 2", "SELECT COUNT(*), SUM(id != n) FROM t")
	})
}
