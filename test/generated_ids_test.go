package test

import (
	"fmt"
	"strings"
	"testing"
)

func TestGeneratedIDsFollowTheStepAndTheOffset(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, ticketsRule).serve()
		c, oracle := g.connect(), connect(t, g.oracleDSN())
		for _, query := range []string{
			tickets, "SET auto_increment_increment = 3", "INSERT INTO t (k) VALUES (1), (2), (3)", "INSERT INTO t VALUES (20, 1, 1)",
			"INSERT IGNORE INTO t (k) VALUES (2), (1)", "SET auto_increment_increment = 10, auto_increment_offset = 5", "INSERT INTO t (k) VALUES (1), (2)",
		} {
			equal(t, c.insert(query), oracle.insert(query))
		}
		c.expect(oracle.text("SELECT * FROM t ORDER BY id"), "SELECT * FROM t ORDER BY id")
	})
}

// The home shard has a server of its own here, which is restarted as if it had lost its last commits.
func TestNoIDRepeatsAfterTheCounterGoesBack(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		home := s.spares(t, 1, "--auto-increment-increment=3")[0]
		cluster := s.cluster(t, ticketsRule, home, s.servers[0])
		toOther := newNetwork(t)
		g, err := cluster.tryServe(toOther.reroute(cluster.yaml(), s.servers[0]))
		must(t, err)
		t.Cleanup(func() { toOther.do(toOther.die) })
		c := g.connect()
		c.exec(tickets)
		first := c.insert("INSERT INTO t (k) VALUES (1), (0), (1)")
		c.expect("3", "SELECT @@auto_increment_increment") // from which a driver computes the keys of a batch
		c.expect(fmt.Sprint(first, "; ", first+3, "; ", first+6), "SELECT id FROM t ORDER BY id")

		other, counters := cluster.serve().connect(), cluster.shard(0)
		id, holder, _ := strings.Cut(counters.text("SELECT last_id, holder FROM _shardgate_sequences"), " ")
		last := other.insert("INSERT INTO t (k) VALUES (1)"+strings.Repeat(", (1)", 99)) + 99*3
		counters.exec(fmt.Sprintf("UPDATE _shardgate_sequences SET last_id = %s, holder = '%s'", id, holder))
		root(t, home).exec("FLUSH ENGINE LOGS")
		home.Kill()
		must(t, home.Restart(t.Context()))

		toOther.do(toOther.die)
		c.sees("1", "SELECT COUNT(*) FROM t WHERE k = 0")
		c.fails(1429, "INSERT INTO t (k) VALUES (0)", "every shard")
		toOther.do(toOther.mend)
		for _, client := range []*client{c, other} {
			eventually(t, func() error { return client.try("INSERT INTO t (k) VALUES (0)") })
			client.expect("1", fmt.Sprint("SELECT LAST_INSERT_ID() > ", last))
		}
		c.sees("0", "SELECT COUNT(*) - COUNT(DISTINCT id) FROM t")
	})
}

func TestAWaitForTheCounterEndsWithTheStatementsTime(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		cluster := s.cluster(t, ticketsRule)
		cluster.serve().connect().exec(tickets, "INSERT INTO t (k) VALUES (1)")
		cluster.extra = "limits: {statement_timeout: 500ms}"
		g, holder := cluster.serve(), cluster.shard(0)
		holder.exec("BEGIN", "SELECT * FROM _shardgate_sequences FOR UPDATE")
		for _, waiting := range []<-chan error{g.connect().start("INSERT INTO t (k) VALUES (1)"), g.connect().start("INSERT INTO t (k) VALUES (2)")} {
			mentions(t, <-waiting, "statement_timeout")
		}
	})
}

func TestRowNumbersInMessagesNeedNoEnglish(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w := s.cluster(t, "t: {key: id, algorithm: mod}").serve().twin()
		w.alike("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(2))", "SET lc_messages = 'de_DE'")
		w.alikeWithWarnings("INSERT INTO t VALUES (1, 1), (2, 2), (3, 300)", "INSERT IGNORE INTO t VALUES (1, 1), (2, 2), (3, 300)")
	})
}
