package test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
)

const tallies = "CREATE TABLE t (id INT PRIMARY KEY, tree INT, n INT NOT NULL DEFAULT 0, KEY (tree))"

func (c *cluster) serveTallies() *runningProxy {
	g := c.serve()
	g.connect().exec(tallies, "INSERT INTO t (id, tree) VALUES (0, 1), (1, 1), (2, 1), (3, 1), (7, 7), (8, 9), (9, 9), (10, 9), (11, 9)")
	return g
}

func TestStatementsOverTheSameShardsDoNotDeadlock(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable)
		proxies := []*runningProxy{c.serveTallies(), c.serve()}
		const add, rounds = "UPDATE t SET n = n + 1 WHERE id < 4", 10
		works := [][]string{
			{add},
			{"BEGIN", add, "COMMIT"},
			{"BEGIN", "SELECT * FROM t WHERE id < 4 FOR UPDATE", add, "COMMIT"},
			{"BEGIN", "SELECT * FROM t WHERE id = 2", add, "COMMIT"},
			{"SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "BEGIN", "SELECT * FROM t", "SAVEPOINT s", add, "COMMIT"},
			{"INSERT INTO t (id) VALUES (0), (1), (2), (3) ON DUPLICATE KEY UPDATE n = n + 1"},
		}
		var clients sync.WaitGroup
		for i, work := range works {
			session := proxies[i%2].connect()
			clients.Go(func() {
				for _, statement := range slices.Repeat(work, rounds) {
					if err := session.try(statement); err != nil {
						t.Errorf("%s: %v", statement, err)
					}
				}
			})
		}
		clients.Wait()
		proxies[0].connect().expect(fmt.Sprint(len(works)*rounds), "SELECT DISTINCT n FROM t WHERE id < 4")
	})
}

func TestAStatementThatWaitsLetsGoOfLaterShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, bankTable).serveTallies()
		holder, waiter := g.connect(), g.connect()
		holder.exec("BEGIN", "UPDATE t SET n = 10 WHERE id = 0", "UPDATE t SET n = 10 WHERE id = 11") // so the last shard waits too, with id 3 locked
		waiter.exec("BEGIN", "SAVEPOINT early")
		done := waiter.start("UPDATE t SET n = 2 * n + 1")
		g.awaitsRecall("2 * n")
		holder.exec("UPDATE t SET n = 20 WHERE id = 3", "COMMIT")
		must(t, <-done)
		waiter.expect("21; 1; 1; 41", "SELECT n FROM t WHERE id < 4 ORDER BY id")
		waiter.exec("ROLLBACK TO early", "COMMIT")
		waiter.expect("10; 0; 0; 20", "SELECT n FROM t WHERE id < 4 ORDER BY id")
		equal(t, g.metric("deadlocks_total"), 0)
	})
}

// awaitsRecall returns once a statement waits on the first shard, and no row is locked that it finds on the others.
func (c *cluster) awaitsRecall(marker string) {
	c.shard(0).sees("1", "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE db = DATABASE() AND TIME > 0 AND LOCATE('"+marker+"', info)")
	c.awaitRunning(1, marker)
	for id := 1; id < len(c.shards); id++ {
		behind := c.shard(id)
		eventually(c.T, func() error { return behind.try("SELECT * FROM t WHERE id = ? FOR UPDATE NOWAIT", id) })
	}
}

func TestAWaitForATableLetsGoOfLaterShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, bankTable).serveTallies()
		locker, waiter := g.shard(0), g.connect()
		locker.exec("LOCK TABLES t READ")
		done := waiter.start("UPDATE t SET n = n + 7")
		g.awaitsRecall("n + 7")
		locker.exec("UNLOCK TABLES")
		must(t, <-done)
		waiter.expect("7", "SELECT DISTINCT n FROM t")
	})
}

func TestAStrangersWaitRecallsNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable)
		c.serveTallies().stop()
		g, network := c.serveThrough()
		holder, stranger, session := g.shard(0), g.shard(0), g.connect()
		holder.exec("BEGIN", "UPDATE t SET n = 1 WHERE id = 8")
		waits := stranger.start("UPDATE t SET n = 2 WHERE id = 8")
		g.awaitsRowLock("UPDATE")
		sent := network.sent(func() { session.exec("UPDATE t SET n = 1 + SLEEP(IF(id = 0, 0.3, 0)) WHERE id IN (0, 1)") })
		equal(t, strings.Count(strings.Join(sent, ";"), "UPDATE t"), 2)
		holder.exec("COMMIT")
		must(t, <-waits)
	})
}

func TestAWaiterGivesWayToTheHolderThatNeedsItsGaps(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, bankTable).serveTallies()
		holder, waiter := g.connect(), g.connect()
		const lock = "SELECT id FROM t FORCE INDEX (tree) WHERE tree = 7 ORDER BY id FOR UPDATE"
		holder.exec("BEGIN", lock)
		waiter.exec("BEGIN")
		seen := make(chan string)
		go func() {
			text, err := waiter.tryText(lock)
			seen <- fmt.Sprint(text, err)
		}()
		g.awaitsRowLock("SELECT id")
		holder.exec("INSERT INTO t (id, tree) VALUES (4, 7)", "COMMIT")
		equal(t, <-seen, "4; 7<nil>")
		waiter.exec("DELETE FROM t WHERE tree = 7", "ROLLBACK")
		waiter.expect("2", "SELECT COUNT(*) FROM t WHERE tree = 7")
	})
}

func TestAFailedStatementDoesNotWaitForItsOtherShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, bankTable).serveTallies()
		holder, session := g.connect(), g.connect()
		holder.exec("BEGIN", "INSERT INTO t (id) VALUES (15)")
		session.exec("SET innodb_lock_wait_timeout = 1000", "BEGIN", "UPDATE t SET n = 5 WHERE id = 0")
		session.fails(1062, "INSERT INTO t (id) VALUES (0), (13), (15)")
		session.exec("COMMIT")
		holder.exec("ROLLBACK")
		session.expect("0 5", "SELECT id, n FROM t WHERE n > 0 OR id > 11")
	})
}

func TestGathersThatWaitForLocksLeaveRoomForOthers(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable)
		c.extra = "gather: {max_concurrent: 2}"
		g := c.serveTallies()
		const join = "SELECT a.id FROM t a JOIN t b ON b.id = a.tree WHERE a.id = 0"
		holder := g.connect()
		holder.exec("BEGIN", join+" FOR UPDATE")
		var waiters []<-chan error
		for range 4 {
			waiters = append(waiters, g.connect().start(join+" FOR UPDATE"))
		}
		g.awaitRunning(len(waiters), "FOR UPDATE")
		holder.expect("0", join)
		g.connect().expect("1", "SELECT COUNT(*) FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE()")
		holder.exec("COMMIT")
		for _, done := range waiters {
			must(t, <-done)
		}
	})
}

func TestAWriteBehindAStartThatFailedIsNotCommitted(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable)
		c.serveTallies().stop()
		g, network := c.serveThrough()
		session := g.connect()
		for _, start := range []string{"BEGIN", "XA START"} {
			session.exec("UPDATE t SET n = 0") // which leaves connections on which a start is not awaited
			network.set(start, false, func(l *link) { l.garbles = true })
			if session.try("UPDATE t SET n = 1") == nil {
				t.Errorf("the UPDATE has succeeded without its %s", start)
			}
			session.expect("0", "SELECT SUM(n) FROM t")
		}
	})
}

func TestOnlyThePlannerHasAStatementGathered(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable)
		c.serveTallies().stop()
		c.extra = "transactions: {multi_shard_writes: false}"
		g := c.serve()
		session := g.connect()
		for _, write := range []string{"UPDATE t SET n = 1 WHERE tree = 7", "DELETE FROM t WHERE tree = 7 LIMIT 1", "UPDATE t SET id = 12 WHERE id = 7"} {
			session.fails(refused, write, "multi_shard_writes")
		}
		session.expect("7 0", "SELECT id, n FROM t WHERE tree = 7")
		before := g.metric("gathered_rows_total")
		session.fails(refused, "SELECT * FROM t WHERE id = 1 AND n IN (SELECT 1 FROM t WHERE id = 1 LIMIT 1)", "doesn't yet support")
		equal(t, g.metric("gathered_rows_total"), before)
	})
}

func TestLongValuesAreGroupedAndMoved(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w := s.cluster(t, bankTable).serve().twin()
		w.alike("CREATE TABLE t (id INT PRIMARY KEY, s LONGTEXT, b LONGBLOB)",
			"INSERT INTO t VALUES (0, REPEAT('a', 70000), REPEAT('x', 300000)), (1, REPEAT('b', 70000), REPEAT('y', 300000)), (4, REPEAT('c', 70000), REPEAT('x', 300000))",
			"SELECT DISTINCT s FROM t", "SELECT COUNT(*) FROM t GROUP BY b",
			"INSERT INTO t VALUES (2, '', REPEAT(X'00', 34000000))", "BEGIN",
			"SELECT LENGTH(a.b), SHA2(IF(o.id = 0, a.b, ''), 224) FROM t a JOIN t o ON o.id = a.id - 2 WHERE a.id = 2",
			"UPDATE t SET id = 3 WHERE id = 2", "COMMIT", "SELECT id, SHA2(b, 224) FROM t")
	})
}

func TestAPreparedReadThatWaitsForItsTableHoldsUpNoCommit(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, bankTable+"\nother: {key: id, algorithm: mod}").serveTallies()
		reader, writer, locker := g.connect(), g.connect(), g.shard(3)
		writer.exec("CREATE TABLE other (id INT PRIMARY KEY)")
		locker.exec("LOCK TABLES t WRITE")
		seen := make(chan string)
		go func() {
			text, err := reader.tryText("SELECT COUNT(*) FROM t WHERE n = ?", 0)
			seen <- fmt.Sprint(text, err)
		}()
		locker.sees("1", "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE db = DATABASE() AND state LIKE '%metadata lock'")
		writer.exec("INSERT INTO other VALUES (1), (2)")
		locker.exec("UNLOCK TABLES")
		equal(t, <-seen, "9<nil>")
	})
}
