package test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"shardgate/internal/sandbox"
)

const ticketsRule = "t: {key: k, algorithm: mod}"

const tickets = "CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, k INT NOT NULL, v INT)"

// alikeWithWarnings compares each statement, its warnings, and the table that it leaves.
func (w *twin) alikeWithWarnings(statements ...string) {
	w.Helper()
	for _, sql := range statements {
		w.alike(sql, "SHOW WARNINGS", "SELECT * FROM t")
		if w.Failed() {
			w.Fatalf("after %.200s", sql)
		}
	}
}

// awaitsRowLock waits until a statement on the cluster's shards is waiting for a row.
func (c *cluster) awaitsRowLock(statement string) {
	c.Helper()
	query := fmt.Sprintf("SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB LIKE '%s\\_%%' AND INFO LIKE '%s%%' AND TIME > 0", c.name, statement)
	onServers := []*client{root(c.T, c.servers[0]), root(c.T, c.servers[1])}
	eventually(c.T, func() error {
		if onServers[0].text(query) == "0" && onServers[1].text(query) == "0" {
			return fmt.Errorf("no %s waits", statement)
		}
		return nil
	})
}

func TestAGivenIDIsUniqueOverAllShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.setGlobal(t, "local_infile = ON")
		for _, rule := range []string{
			ticketsRule, "t: {key: id, algorithm: mod, split: {key: k, algorithm: mod, tables: 3}}",
			"t: {key: k, algorithm: mod, split: {key: id, algorithm: mod, tables: 2}}",
		} {
			w := s.cluster(t, rule).serve().twin()
			w.alike(tickets, "INSERT INTO t VALUES (1, 1, 1), (2, 2, 2), (3, 3, 3), (-4, 4, 4)")
			w.alikeWithWarnings(
				"INSERT INTO t VALUES (1, 2, 0)", "INSERT INTO t VALUES (1, 5, 0)", "INSERT INTO t SET k = 3, id = -4", "INSERT INTO t VALUES (10, 1, 0), (1 + 1, 3, 0)",
				"INSERT INTO t VALUES (11, 1, 0), (11, 2, 0)", "INSERT IGNORE INTO t VALUES (1, 2, 0)",
				"INSERT IGNORE INTO t VALUES (12, 3, 0), (2, 1, 0), (12, 1, 0), (13, 1, 0)",
				"REPLACE INTO t VALUES (1, 2, 5)", "REPLACE INTO t VALUES (2, 3, 6), (14, 0, 6), (14, 1, 7), (3, 3, 8), (14, 2, 9)",
				"INSERT INTO t VALUES (1, 3, 7) ON DUPLICATE KEY UPDATE v = v + VALUES(v)",
				"INSERT INTO t VALUES (1, 3, 1), (15, 1, 1), (15, 2, 1), (1, 0, 1) ON DUPLICATE KEY UPDATE v = v + VALUES(v)",
				"INSERT INTO t VALUES (1, 7, 0) ON DUPLICATE KEY UPDATE v = k, k = VALUES(k)",
				"INSERT INTO t VALUES (16, 0, 0), (2, 0, 0), (16, 1, 1) ON DUPLICATE KEY UPDATE id = VALUES(id), k = VALUES(k), v = VALUES(v)",
				"UPDATE t SET id = 1 WHERE id = 2", "UPDATE t SET id = 1 WHERE id = 2 AND k = 0", "UPDATE t SET id = 17 WHERE id IN (1, 2)",
				"UPDATE t SET id = 17 WHERE id = 2 AND k = 0", "UPDATE t SET id = 17, v = 3 WHERE id = 17 AND k = 0", "UPDATE t SET id = id - 1 WHERE id = 13",
				"UPDATE t SET id = id + 1 WHERE id > 10 ORDER BY id", "UPDATE t SET id = id + 1 WHERE id > 10 ORDER BY id DESC",
				"UPDATE t SET id = 1, k = 2 WHERE id = 13",
				"INSERT INTO t SELECT id, k + 1, v FROM t WHERE id = 3", "INSERT IGNORE INTO t SELECT id + 1, k + 2, v FROM t ORDER BY id",
				"REPLACE INTO t SELECT id, k + 1, v FROM t",
				file(t, "1\t2\t0\n30\t1\t0\n30\t2\t0\n")+"INTO TABLE t", file(t, "1\t2\t0\n31\t1\t0\n31\t2\t0\n")+"REPLACE INTO TABLE t",
				"SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'", "INSERT INTO t VALUES (0, 1, 0)", "INSERT INTO t VALUES (0, 2, 0)",
				"BEGIN", "INSERT INTO t VALUES (40, 1, 0)", "INSERT INTO t VALUES (41, 1, 0), (40, 2, 0)", "DELETE FROM t WHERE id = 40",
				"INSERT INTO t VALUES (40, 2, 0)", "COMMIT",
			)
			w.alike("UPDATE t JOIN (SELECT 3 AS n) d SET t.id = d.n WHERE t.id = 40", "UPDATE t a JOIN t b ON b.id = 3 SET a.id = 1 WHERE a.id = 40")
			if s.flavor == sandbox.MariaDB {
				w.alike("INSERT IGNORE INTO t VALUES (40, 3, 0) RETURNING id", "REPLACE INTO t VALUES (40, 3, 0), (42, 0, 0) RETURNING id, k")
			}
			w.alike("INSERT INTO t"+valuesUpTo(300, "1000 + # * 2, #, 0"), "INSERT INTO t"+valuesUpTo(300, "1599 + #, # + 1, 1"),
				"INSERT IGNORE INTO t"+valuesUpTo(300, "1500 + #, #, 2"), "REPLACE INTO t"+valuesUpTo(100, "700 + # * 9, #, 3"), "SELECT * FROM t")
		}
	})
}

func TestAKeyOfAnIDAndOtherColumnsHoldsOverAllShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, ticketsRule).serve()
		w := g.twin()
		w.alike("CREATE TABLE t (id INT AUTO_INCREMENT, k INT NOT NULL, day DATE, tag VARCHAR(9) DEFAULT 'a', UNIQUE KEY entry (id, day, tag))")
		w.alikeWithWarnings(
			"INSERT INTO t VALUES (1, 1, '2024-01-01', 'a'), (1, 2, '2024-01-02', 'a'), (1, 3, NULL, 'a'), (1, 0, NULL, 'a')",
			"INSERT INTO t (id, k, day) VALUES (1, 3, '2024-01-01')", "INSERT IGNORE INTO t VALUES (1, 3, '2024-01-02', 'A'), (1, 3, '2024-01-02', 0)",
			"REPLACE INTO t VALUES (1, 0, '2024-01-01', 'a')", "UPDATE t SET day = '2024-01-01' WHERE k = 2", "UPDATE t SET day = '2024-01-03' WHERE k = 2",
		)
		c := g.connect()
		c.fails(refused, "INSERT INTO t VALUES (1, 1, DATE('2024-01-01 10:00'), 'a')", "plain values")
		c.fails(1062, "INSERT INTO t VALUES (1, 1, '2024-01-01 10:00', 'a')")
		equal(t, errorNumber(c.try("INSERT INTO t VALUES (?, ?, ?, ?)", 1, 1, "2024-01-01", "a")), 1062)
		w.alike("SELECT * FROM t")
	})
}

func TestARivalIsMetWithItsParentsAndChildren(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, ticketsRule+"\nowners: {key: k, algorithm: mod}\nnotes: {key: k, algorithm: mod}").serve()
		w := g.twin()
		w.alike("CREATE TABLE owners (k INT PRIMARY KEY)", "INSERT INTO owners VALUES (1), (2), (3)",
			"CREATE TABLE t (id INT AUTO_INCREMENT, k INT, v INT, at TIMESTAMP NULL, PRIMARY KEY (k, id), UNIQUE (id), FOREIGN KEY (k) REFERENCES owners (k))",
			"CREATE TABLE notes (k INT, id INT, FOREIGN KEY (k, id) REFERENCES t (k, id))",
			"SET time_zone = '+03:00'", "INSERT INTO t VALUES (1, 1, 1, '2024-01-01'), (2, 1, 2, NULL)", "INSERT INTO notes VALUES (1, 2)")
		const moves = " ON DUPLICATE KEY UPDATE k = VALUES(k)"
		w.alikeWithWarnings("INSERT INTO t (id, k) VALUES (1, 2)", "INSERT IGNORE INTO t (id, k) VALUES (3, 2), (1, 2), (4, 1)",
			"INSERT INTO t (id, k) VALUES (1, 2), (5, 2) ON DUPLICATE KEY UPDATE v = v + 1", "INSERT INTO t (id, k) VALUES (1, 3)"+moves)
		w.alike("INSERT INTO t (id, k) VALUES (1, 4)"+moves, "INSERT INTO t (id, k) VALUES (2, 2)"+moves, "REPLACE INTO t (id, k) VALUES (2, 2)",
			"INSERT INTO t (id, k) VALUES (6, 9)", "SELECT * FROM t")
		c := g.connect()
		equal(t, errorNumber(c.try("INSERT INTO t (id, k) VALUES (?, ?)", 1, 2)), 1062)
		equal(t, c.insert("INSERT INTO t (id, k) VALUES (?, ?) ON DUPLICATE KEY UPDATE id = LAST_INSERT_ID(id), v = ?", 1, 2, 9), 1)
		c.expect("3 9 1", "SELECT k, v, LAST_INSERT_ID() FROM t WHERE id = 1")
	})
}

func TestAGivenIDWaitsOnlyForItsRival(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, ticketsRule)
		first := c.serve()
		a := first.connect()
		a.exec(tickets)
		b, other := c.serve().connect(), first.connect()
		for i, level := range []string{"REPEATABLE READ", "READ COMMITTED"} {
			a.exec("SET SESSION TRANSACTION ISOLATION LEVEL " + level)
			b.exec("SET SESSION TRANSACTION ISOLATION LEVEL " + level)
			id := 100 * (i + 1)
			insert := func(k int) string { return fmt.Sprintf("INSERT INTO t VALUES (%d, %d, 0)", id, k) }

			a.exec("BEGIN", insert(1))
			other.exec("SET innodb_lock_wait_timeout = 1", "INSERT INTO t (k) VALUES (0), (1), (2), (3)")
			other.exec(fmt.Sprintf("INSERT INTO t VALUES (%d, 2, 0)", id-1))
			waiting := b.start(insert(2))
			c.awaitsRowLock("%SELECT")
			a.exec("UPDATE t SET v = 1 WHERE id = "+fmt.Sprint(id), "COMMIT")
			equal(t, errorNumber(<-waiting), 1062)

			a.exec("BEGIN", "DELETE FROM t WHERE k = 1 AND id = "+fmt.Sprint(id))
			waiting = b.start(insert(2))
			if i == 0 {
				c.awaitsRowLock("%SELECT")
			}
			a.exec("ROLLBACK")
			equal(t, errorNumber(<-waiting), 1062)
		}
		a.exec("BEGIN", "INSERT INTO t VALUES (900, 1, 0)")
		waiting := b.start("INSERT INTO t VALUES (900, 2, 0)")
		a.exec("ROLLBACK")
		must(t, <-waiting)
		a.expect("2", "SELECT k FROM t WHERE id = 900")
	})
}

func TestOfRacersForAnIDOneSucceeds(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, ticketsRule)
		first := c.serve()
		first.connect().exec(tickets)
		second := c.serve()
		racers := []*client{first.connect(), second.connect(), first.connect(), second.connect()}
		racers[0].exec("INSERT INTO t" + valuesUpTo(30, "1000 + #, 3, 0"))
		for id := 1; id <= 30; id++ {
			outcomes := make([]error, len(racers))
			var racing sync.WaitGroup
			for k, racer := range racers {
				statement := fmt.Sprintf("INSERT INTO t VALUES (%d, %d, 0)", id, k)
				if k == 3 && rand.IntN(2) == 0 {
					statement = fmt.Sprintf("UPDATE t SET id = %d WHERE k = 3 AND id = 1000 + %[1]d", id)
				}
				racing.Go(func() { outcomes[k] = racer.try(statement) })
			}
			racing.Wait()
			winners := 0
			for _, err := range outcomes {
				if err == nil {
					winners++
				} else if errorNumber(err) != 1062 {
					t.Errorf("id %d: %v", id, err)
				}
			}
			equal(t, winners, 1)
		}
		racers[0].expect("30 30", "SELECT COUNT(*), COUNT(DISTINCT id) FROM t WHERE id < 1000")
	})
}

func TestIDsThatNeedNoCheckAreWrittenWithoutOne(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, network := s.cluster(t, ticketsRule+"\nkeyed: {key: id, algorithm: mod}").serveThrough()
		c := g.connect()
		c.exec(tickets, strings.Replace(tickets, " t ", " keyed ", 1), "INSERT INTO t VALUES (1, 1, 1)", "INSERT INTO keyed VALUES (9, 1, 1)")
		eventually(t, func() error { // once the proxy is busy with them
			for range 10 {
				c.exec("INSERT INTO t (k) VALUES (1)")
			}
			sent := network.sent(func() { c.exec("INSERT INTO t (k) VALUES (1)") })
			return errorUnless(!slices.Contains(sent, "BEGIN"))
		})
		for _, statement := range []string{"INSERT INTO keyed (k) VALUES (1)", "INSERT INTO keyed VALUES (5, 1, 1)", "UPDATE t SET id = 1, v = 2 WHERE k = 1 AND id = 1"} {
			sent := strings.Join(network.sent(func() { c.exec(statement) }), "; ")
			if strings.Contains(sent, "BEGIN") {
				t.Errorf("%s has sent %s", statement, sent)
			}
		}
	})
}

func TestManyIDsMeetARivalThatIsBeingDeleted(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, ticketsRule)
		g, network := c.serveThrough()
		loader := g.connect()
		loader.exec(tickets)
		rival := c.shard(0) // as another proxy would write to it
		sprung := network.set("INSERT", false, func(*link) { rival.exec("INSERT INTO t VALUES (1, 0, 0)", "BEGIN", "DELETE FROM t WHERE id = 1") })
		reply := loader.start("INSERT INTO t" + valuesUpTo(400, "#, #, 0"))
		<-sprung
		c.awaitsRowLock("%SELECT")
		rival.exec("ROLLBACK")
		equal(t, errorNumber(<-reply), 1062)
		loader.expect("1", "SELECT COUNT(*) FROM t")
	})
}

func TestManyIDsMeetARivalThatItsTransactionBringsBack(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, ticketsRule)
		g, network := c.serveThrough()
		loader := g.connect()
		loader.exec(tickets)
		rival := c.shard(0) // as another proxy would write to it
		for _, way := range [][2]string{{"DO 0", "#"}, {"BEGIN", "#"}, {"BEGIN", "#0"}} {
			id := strings.ReplaceAll(way[1], "#", "101")
			loader.exec(way[0])
			sprung := network.set("INSERT", false, func(*link) {
				rival.exec("BEGIN", "INSERT INTO t VALUES ("+id+", 0, 0)", "SAVEPOINT kept", "DELETE FROM t WHERE id = "+id)
			})
			reply := loader.start("INSERT INTO t" + valuesUpTo(400, way[1]+", #, 0"))
			<-sprung
			c.awaitsRowLock("%SELECT")
			rival.exec("ROLLBACK TO kept", "COMMIT")
			equal(t, errorNumber(<-reply), 1062)
			loader.expect("1", "SELECT COUNT(*) FROM t")
			loader.exec("COMMIT", "TRUNCATE t")
		}
	})
}

func TestAnIDIsLookedForOnTheNewPrimary(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		old, successor := servers[0], servers[1]
		must(t, successor.Follow(t.Context(), old))
		c := s.cluster(t, ticketsRule, s.servers[0], old)
		c.replicas = map[*sandbox.Server][]*sandbox.Server{old: {successor}}
		g, network := c.serveThrough()
		app := g.connect()
		app.exec(tickets)
		for id, rows := range []string{" VALUES (1, 0, 0)", valuesUpTo(100, "1 + #, 0, 0")} {
			must(t, successor.AwaitReplicated(t.Context(), old))
			rival := connect(t, successor.DSN(c.schema(1))) // as a proxy would that has heard of the change
			// The network stands still meanwhile, so this one cannot hear.
			network.set("INSERT", false, func(*link) {
				must(t, errors.Join(old.Demote(t.Context()), successor.AwaitReplicated(t.Context(), old), successor.Promote(t.Context())))
				rival.exec(fmt.Sprintf("INSERT INTO t VALUES (%d, 1, 0)", id+1))
			})
			app.fails(1062, "INSERT INTO t"+rows)
			must(t, old.Follow(t.Context(), successor))
			old, successor = successor, old
		}
		app.expect("1 1; 2 1", "SELECT id, k FROM t ORDER BY id FOR UPDATE")
	})
}
