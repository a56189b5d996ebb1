package test

import (
	"errors"
	"testing"

	"shardgate/internal/sandbox"
)

// A gappyMove is one from two shards to three, all on a server whose logs the test purges.
type gappyMove struct {
	*runningProxy
	ops    *client
	server *sandbox.Server
	grown  placement
}

func (s *site) gappyMove(t *testing.T, server *sandbox.Server, furtherColumns string) *gappyMove {
	const tables = "kinds: {global: true}\nt: {key: id, algorithm: mod}"
	m := &gappyMove{server: server, grown: placement{shards: "0 1 2", tables: tables}}
	m.runningProxy = s.cluster(t, "", server, server, server).servePlacement(placement{shards: "0 1", tables: tables})
	m.save(m.grown)
	m.ops = m.admin()
	m.ops.exec("CREATE TABLE kinds (id INT PRIMARY KEY)", "INSERT INTO kinds"+valuesUpTo(12, "#"),
		"CREATE TABLE t (id INT PRIMARY KEY, kind INT, v INT"+furtherColumns+", FOREIGN KEY (kind) REFERENCES kinds (id) ON DELETE CASCADE ON UPDATE CASCADE)",
		"INSERT INTO t (id, kind, v)"+valuesUpTo(12, "#, #, 0"), "RESHARD START")
	m.ops.reaches("ready")
	return m
}

// inAGap runs a statement on a shard directly, and leaves the move paused, with no log that tells of it.
func (m *gappyMove) inAGap(shard int, statement string) {
	m.ops.reaches("ready")
	m.ops.exec("RESHARD PAUSE")
	m.stop()
	m.shard(shard).exec(statement)
	root(m.T, m.server).purgesLogs()
	m.runningProxy = m.servePlacement(m.grown)
	m.ops = m.admin()
}

func (m *gappyMove) failsAt(id string) {
	m.Helper()
	mentions(m.T, errors.New(m.ops.reaches("failed")), "written on the shard directly", "`id` IN ("+id+")")
}

func TestAMoveFindsDirectWritesOfWhichNoLogTells(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		server := s.spare(t)
		t.Run("no false alarm", func(t *testing.T) { goesOnAfterAGap(s.gappyMove(t, server, "")) })
		t.Run("in a gap", func(t *testing.T) { keepsWritesOfAGap(s.gappyMove(t, server, "")) })
		t.Run("without rows", func(t *testing.T) {
			for _, m := range []*gappyMove{s.gappyMove(t, server, ""), s.gappyMove(t, server, ", body TEXT /*M! COMPRESSED */")} {
				m.ops.exec("UPDATE t SET v = 1")
				m.shard(0).sees("1", "SELECT v FROM t WHERE id = 3")
				direct := root(t, server)
				direct.exec("USE " + m.schema(0))
				if direct.try("SELECT body FROM t") != nil {
					direct.exec("SET binlog_format = STATEMENT")
				}
				direct.exec("UPDATE t SET v = 5 WHERE id = 3")
				m.failsAt("3")
				direct.expect("5", "SELECT v FROM t WHERE id = 3")
			}
		})
	})
}

// goesOnAfterAGap has every way in which copies change without the mover, and then lets them go stale in a gap.
func goesOnAfterAGap(m *gappyMove) {
	m.ops.exec("DELETE FROM kinds WHERE id = 3", "UPDATE kinds SET id = 90 WHERE id = 9")
	m.shard(2).exec("DELETE FROM t WHERE id = 11", "UPDATE t SET v = 5 WHERE id = 5")
	m.failsAt("5")
	m.ops.exec("UPDATE t SET v = 5 WHERE id = 5", "RESHARD RESUME")
	m.shard(2).sees("2; 5; 8; 11", "SELECT id FROM t ORDER BY id")
	m.inAGap(1, "UPDATE t SET v = 7 WHERE id % 2 = 1") // these are served, and no copies
	m.ops.exec("RESHARD RESUME")
	m.ops.reaches("ready")
	m.shard(2).sees("0; 7; 0; 7", "SELECT v FROM t ORDER BY id")
	m.ops.completesMove()
	m.shard(2).expect("", "SHOW TABLES LIKE '%receipts'")
}

func keepsWritesOfAGap(m *gappyMove) {
	m.inAGap(2, "UPDATE t SET v = NULL WHERE id = 5")
	m.ops.exec("RESHARD RESUME")
	m.failsAt("5")
	m.shard(0).exec("UPDATE t SET v = NULL WHERE id = 3") // which has not been found, and is not given up
	m.ops.exec("RESHARD DISCARD", "RESHARD RESUME")
	m.failsAt("3")
	m.shard(0).expect("3", "SELECT id FROM t WHERE v IS NULL")
	m.ops.exec("RESHARD DISCARD", "RESHARD RESUME")
	m.shard(0).sees("", "SELECT id FROM t WHERE v IS NULL")
	m.shard(2).sees("", "SELECT id FROM t WHERE v IS NULL")

	m.inAGap(2, "INSERT INTO t"+valuesUpTo(1001, "100#, NULL, 0")) // too many to list
	m.ops.exec("RESHARD RESUME")
	mentions(m.T, errors.New(m.ops.reaches("failed")), "more than 1000")
	m.ops.exec("RESHARD DISCARD")
	m.shard(2).expect("1005", "SELECT SUM(LENGTH(hashes)) DIV 16 FROM _shardgate_receipts WHERE name = 't'")
	m.ops.exec("RESHARD RESUME")

	m.inAGap(2, "INSERT INTO t VALUES (20, NULL, 9)")
	m.ops.haltsAt("RESHARD CANCEL", "`id` IN (20)")
	m.shard(2).expect("9", "SELECT v FROM t WHERE id = 20")
}
