package test

import "testing"

func TestAWriteLockStopsCascadesAndReadLocks(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "top: {global: true}\nparent: {key: id, algorithm: mod}\nt: {key: id, algorithm: mod}").serve()
		holder, other := g.connect(), g.serve().connect()
		holder.exec("CREATE TABLE top (id INT PRIMARY KEY)",
			"CREATE TABLE parent (id INT PRIMARY KEY, top INT, FOREIGN KEY (top) REFERENCES top (id) ON DELETE CASCADE)",
			"CREATE TABLE t (id INT, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE)",
			"INSERT INTO top VALUES (1)", "INSERT INTO parent VALUES (1, 1), (2, 1)", "INSERT INTO t VALUES (1), (2)", "LOCK TABLES t WRITE")
		other.exec("SET lock_wait_timeout = 1", "SELECT * FROM parent")
		for _, sql := range []string{"DELETE FROM parent WHERE id = 1", "REPLACE INTO parent VALUES (2, 1)", "DELETE FROM top", "LOCK TABLES t READ"} {
			other.fails(1205, sql)
		}
		holder.expect("2", "SELECT COUNT(*) FROM t")
	})
}

func TestAWriteLockStopsAStatementThatHadBegun(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, holder := bank(s, t)
		far := g.serve()
		for _, slow := range []string{"INSERT INTO t VALUES (5 + SLEEP(1.5), 0)", "INSERT INTO t SELECT 6, SLEEP(1.5)"} {
			done := far.connect().start(slow)
			far.isWaiting(slow, done)
			holder.exec("LOCK TABLES t WRITE")
			count := holder.text("SELECT COUNT(*) FROM t")
			holder.exec("DO SLEEP(2)") // past the end of the statement's own
			holder.expect(count, "SELECT COUNT(*) FROM t")
			holder.exec("UNLOCK TABLES")
			must(t, <-done)
		}
		holder.expect("6", "SELECT COUNT(*) FROM t")
	})
}

func TestTheHolderOfAReadLockReadsPastWaitingDDL(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, holder := bank(s, t)
		holder.exec("CREATE TABLE whole (id INT)", "SET lock_wait_timeout = 20")
		for ddl, table := range map[string]string{"ALTER TABLE t ADD more INT": "t", "ALTER TABLE whole ADD more INT": "whole", "OPTIMIZE TABLE t": "t"} {
			holder.exec("LOCK TABLES " + table + " READ")
			done := g.connect().start(ddl)
			g.shard(0).sees("1", "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND STATE LIKE '%metadata lock'")
			holder.expect("0", "SELECT COUNT(*) FROM "+table+" WHERE id < 0")
			holder.exec("UNLOCK TABLES")
			must(t, <-done)
		}
	})
}
