package test

import (
	"fmt"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

// A holdup is an INSERT of two rows with generated ids, which waits for a lock when it has stored the first.
type holdup struct {
	blocker *client
	reply   <-chan error
	id      string // of the second
}

func (c *cluster) holdUp(generator *client) holdup {
	h := holdup{blocker: c.shard(1)}
	h.blocker.exec("BEGIN", "SELECT * FROM owners WHERE k = 1 FOR UPDATE")
	h.reply = generator.start("INSERT INTO t (k, v) VALUES (1, 1), (1, 2)")
	c.awaitsRowLock("INSERT")
	spy := c.shard(1)
	spy.exec("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
	h.id = spy.text("SELECT MAX(id) + 1 FROM t WHERE v = 1")
	return h
}

// holdUpWhenBusy is holdUp for an INSERT that commits by itself, as those do whose proxy has had many just before.
func (c *cluster) holdUpWhenBusy(generator *client) (h holdup) {
	home := c.shard(0)
	eventually(c.T, func() error {
		for range 50 {
			generator.exec("INSERT INTO t (k) VALUES (3)")
		}
		h = c.holdUp(generator)
		if strings.Contains(home.text("SELECT posting FROM _shardgate_pending_ids"), `"last":`+h.id+"}") {
			return nil
		}
		h.blocker.exec("COMMIT")
		must(c.T, <-h.reply)
		generator.exec("DELETE FROM t")
		return fmt.Errorf("the id %s is not pending", h.id)
	})
	return h
}

func (s *site) ownedTickets(t *testing.T) (*cluster, *runningProxy) {
	c := s.cluster(t, "t: {key: k, algorithm: mod}\nowners: {key: k, algorithm: mod}")
	g := c.serve()
	g.connect().exec("CREATE TABLE owners (k INT PRIMARY KEY)", "INSERT INTO owners VALUES (1), (2), (3), (5)",
		strings.TrimSuffix(tickets, ")")+", FOREIGN KEY (k) REFERENCES owners (k))")
	return c, g
}

func TestAGeneratedIDThatIsStoredLateYieldsToAGivenOne(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, other := s.ownedTickets(t)
		for _, isOwn := range []bool{true, false} {
			g := c.serve()
			generator, giver := g.connect(), other.connect()
			if isOwn {
				giver = g.connect()
			}
			h := c.holdUp(generator)
			giver.exec("INSERT INTO t VALUES (" + h.id + ", 2, 0)")
			h.blocker.exec("COMMIT")
			must(t, <-h.reply)
			generator.expect("1 0; 2 1", "SELECT v, id - LAST_INSERT_ID() FROM t WHERE v > 0 ORDER BY v")
			generator.expect("3 3", "SELECT COUNT(*), COUNT(DISTINCT id) FROM t")
			generator.exec("DELETE FROM t")
		}
	})
}

func TestAnInsertThatCommitsByItselfMakesWayForAGivenID(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, g := s.ownedTickets(t)
		generator := g.connect()
		for _, giver := range []*client{g.connect(), c.serve().connect()} {
			h := c.holdUpWhenBusy(generator)
			giver.exec("INSERT INTO t VALUES (" + h.id + ", 2, 0)")
			h.blocker.exec("COMMIT")
			must(t, <-h.reply)
			generator.expect("1 0; 2 1", "SELECT v, id - LAST_INSERT_ID() FROM t WHERE v > 0 ORDER BY v")
			generator.expect("0", "SELECT v FROM t WHERE id = "+h.id)
			generator.exec("DELETE FROM t")
		}
		c.shard(0).sees("", "SELECT * FROM _shardgate_pending_ids")
	})
}

func TestAnInsertThatCommitsByItselfMakesWayWithManyOthers(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const many = 45
		c, g := s.ownedTickets(t)
		giver, busy, blocker := c.serve().connect(), g.connect(), c.shard(1)
		var generators []*client
		for range many {
			generators = append(generators, g.connect())
		}
		blocker.exec("BEGIN", "SELECT * FROM owners WHERE k = 1 FOR UPDATE")
		for range 100 {
			busy.exec("INSERT INTO t (k) VALUES (3)")
		}
		last := busy.insert("INSERT INTO t (k) VALUES (3)")
		var replies []<-chan error
		for _, generator := range generators { // each sends one row back before it waits, on MariaDB
			replies = append(replies, generator.start("INSERT INTO t (k, v) VALUES (5, 1), (1, 1), (1, 1) /*M! RETURNING id */"))
		}
		blocker.sees(fmt.Sprint(many), "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND INFO LIKE 'INSERT%'")
		giver.exec("INSERT INTO t" + valuesUpTo(many, fmt.Sprint(last, " + 3 * #, 2, 0")))
		blocker.exec("COMMIT")
		stored := 0
		for _, reply := range replies {
			if err := <-reply; errorNumber(err) != 1062 { // as one gets that has run in a transaction, and has returned its ids
				must(t, err)
				stored += 3
			}
		}
		busy.expect(fmt.Sprint(0, stored), "SELECT COUNT(*) - COUNT(DISTINCT id), SUM(v) FROM t")
	})
}

func TestAnInsertThatCommitsByItselfMakesWayThoughAKillIsLost(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, giver := s.ownedTickets(t)
		g, network := c.serveThrough()
		h := c.holdUpWhenBusy(g.connect())
		lost := network.setAnywhere("KILL QUERY", false, func(l *link) { _ = l.server.Close() })
		giver.connect().exec("INSERT INTO t VALUES (" + h.id + ", 2, 0)")
		<-lost
		h.blocker.exec("COMMIT")
		must(t, <-h.reply)
		giver.connect().expect("2 0", "SELECT SUM(v > 0), COUNT(*) - COUNT(DISTINCT id) FROM t")
	})
}

func TestGivenIDsWaitForNoOtherRowOfASmallTable(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		for _, keys := range []string{"PRIMARY KEY (id), KEY (k)", "UNIQUE KEY (id), KEY (k)", "PRIMARY KEY (id, v)", "PRIMARY KEY (v, id), KEY (id)"} {
			g := s.cluster(t, ticketsRule).serve()
			giver, other := g.connect(), g.connect()
			giver.exec("CREATE TABLE t (id INT AUTO_INCREMENT, k INT, v INT, "+keys+") STATS_AUTO_RECALC = 0",
				"INSERT INTO t VALUES (1, 1, 0), (2, 1, 0), (3, 1, 0), (4, 1, 0)", "SET innodb_lock_wait_timeout = 1, sql_safe_updates = 1, max_join_size = 2")
			other.exec("BEGIN", "INSERT INTO t VALUES (1000, 1, 0)")
			giver.exec("INSERT INTO t" + valuesUpTo(60, "100 + #, 2, 0"))
			giver.exec("REPLACE INTO t" + valuesUpTo(3, "#, 2, 0"))
			giver.exec("INSERT IGNORE INTO t" + valuesUpTo(4, "#, 3, 0"))
			other.exec("COMMIT")
			other.expect("1 2; 2 63", "SELECT k, COUNT(*) FROM t GROUP BY k ORDER BY k")
		}
	})
}

func TestGivenIDsNeedAVisibleIndex(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		giver := s.cluster(t, ticketsRule).serve().connect()
		giver.exec("CREATE TABLE t (id INT AUTO_INCREMENT, k INT, PRIMARY KEY (k, id), UNIQUE KEY a (id) /*!80000 INVISIBLE */ /*M! IGNORED */)",
			"INSERT INTO t (k) VALUES (1)")
		giver.fails(1235, "INSERT INTO t VALUES (2, 1)", "visible index")
		giver.exec("ALTER TABLE t ADD KEY b (id)", "INSERT INTO t VALUES (2, 1), (3, 2)", "REPLACE INTO t VALUES (1, 2)")
		giver.fails(1062, "INSERT INTO t VALUES (2, 2)")
		giver.expect("1 2; 2 1; 3 2", "SELECT * FROM t ORDER BY id")
	})
}

func TestGivenIDsHaveALargeInsertRenumbered(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, g := s.ownedTickets(t)
		generator, blocker := g.connect(), c.shard(1)
		generator.exec("SET max_join_size = 20, sql_safe_updates = 1")
		blocker.exec("BEGIN", "SELECT * FROM owners WHERE k = 1 FOR UPDATE")
		reply := generator.start("INSERT INTO t (k, v)" + valuesUpTo(12000, "1, 1"))
		c.awaitsRowLock("INSERT")
		g.connect().exec("INSERT INTO t VALUES (2, 2, 0)")
		blocker.exec("COMMIT")
		must(t, <-reply)
		g.connect().expect("12001 12001", "SELECT COUNT(*), COUNT(DISTINCT id) FROM t")
	})
}

func TestAHomeShardThatTakesNoWritesIsNotTakenForADeadProxy(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		home := s.spare(t)
		c := s.cluster(t, ticketsRule, home, s.servers[1])
		g, giver, backup := c.serve(), c.serve().connect(), c.shard(0)
		generator := g.connect()
		generator.exec(tickets)
		giver.exec("INSERT INTO t VALUES (1, 1, 1)")
		backup.exec("BEGIN")
		eventually(t, func() error {
			backup.exec("COMMIT", "BEGIN")
			for range 50 {
				generator.exec("INSERT INTO t (k) VALUES (1)")
			}
			return errorUnless(backup.text("SELECT COUNT(*) FROM _shardgate_pending_ids FOR UPDATE") == "1") // so that it cannot be renewed
		})
		generator.exec("BEGIN", "UPDATE t SET v = 2 WHERE k = 1 AND id = 1")
		giver.fails(1205, "INSERT INTO t VALUES (1000000, 1, 0)", "has yet to store it")
		backup.exec("COMMIT")
		giver.exec("INSERT INTO t VALUES (1000000, 1, 0)")
		generator.exec("COMMIT")
	})
}

func TestManyGivenIDsLockNoGapBeyondThemselves(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, ticketsRule).serve()
		loader, other := g.connect(), g.connect()
		loader.exec(tickets, "BEGIN", "REPLACE INTO t"+valuesUpTo(400, "#, #, 0")+", (5, 5, 1)")
		other.exec("SET innodb_lock_wait_timeout = 1", "INSERT INTO t (k) VALUES (0), (1), (2), (3)")
	})
}

func TestAnIDStaysUniqueWhenTheProxyThatGeneratedItDies(t *testing.T) {
	program := build(t)
	onBoth(t, func(t *testing.T, s *site) {
		c, _ := s.ownedTickets(t)
		m := c.mortal(program)
		giver := m.connect()
		for _, holdUp := range []func(*client) holdup{c.holdUp, c.holdUpWhenBusy} {
			h := holdUp(connect(t, m.process.dsn))
			m.dies()
			giver.exec("INSERT INTO t VALUES (" + h.id + ", 2, 0)")
			h.blocker.exec("COMMIT")
			giver.expect("0", "SELECT v FROM t WHERE id = "+h.id+" FOR UPDATE")
			giver.expect("0", "SELECT COUNT(*) FROM t WHERE v > 0 FOR UPDATE")
		}
		c.shard(0).sees("", "SELECT * FROM _shardgate_pending_ids")
	})
}

func TestAnIDStaysUniqueWhenTheInsertThatGeneratedItLosesItsConnection(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, other := s.ownedTickets(t)
		g, network := c.serveThrough()
		h := c.holdUpWhenBusy(g.connect())
		network.do(network.cutAll)
		mentions(t, <-h.reply, "may or may not")
		giver := other.connect()
		giver.exec("INSERT INTO t VALUES (" + h.id + ", 2, 0)")
		h.blocker.exec("COMMIT")
		giver.expect("0", "SELECT COUNT(*) FROM t WHERE v > 0 FOR UPDATE")
	})
}

func TestAnIDIsRefusedWhileAnotherAccountMayBeStoringIt(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, _ := s.ownedTickets(t)
		account := c.name + "@'127.0.0.1'"
		for _, server := range s.servers {
			r := root(t, server)
			r.exec("CREATE USER "+account+" IDENTIFIED BY '"+s.box.Password+"'", "GRANT ALL ON `"+c.name+"\\_%`.* TO "+account)
			if s.flavor == sandbox.MySQL {
				r.exec("GRANT XA_RECOVER_ADMIN ON *.* TO " + account)
			}
		}
		other, err := c.tryServe(strings.ReplaceAll(c.yaml(), `"`+sandbox.User+":", `"`+c.name+":"))
		must(t, err)
		g, network := c.serveThrough()
		h := c.holdUpWhenBusy(g.connect())
		network.do(network.die)
		giver, insert := other.connect(), "INSERT INTO t VALUES ("+h.id+", 2, 0)"
		giver.fails(1429, insert, "another account")
		h.blocker.exec("COMMIT")
		eventually(t, func() error { return errorUnless(errorNumber(giver.try(insert)) == 1062) })
	})
}
