package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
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
// forgetfulSpare starts a server that keeps its last commits in its own memory, where a kill loses them.
func (s *site) forgetfulSpare(t *testing.T, options ...string) *sandbox.Server {
	options = append(options, "--skip-log-bin", "--innodb-flush-log-at-trx-commit=0", "--innodb-flush-log-at-timeout=2700")
	if s.flavor == sandbox.MySQL {
		return s.spares(t, 1, append(options, "--innodb-log-writer-threads=OFF")...)[0]
	}

	// MariaDB maps its redo log into memory if that is in /dev/shm, as TMPDIR may be, and then loses nothing.
	server := s.spares(t, 1, options...)[0]
	server.Kill()
	onDisk, err := os.MkdirTemp("/var/tmp", "shardgate")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(onDisk) })
	redo := filepath.Join(filepath.Dir(server.Socket()), "data", "ib_logfile0")
	must(t, exec.CommandContext(t.Context(), "mv", redo, onDisk).Run())
	must(t, os.Symlink(filepath.Join(onDisk, "ib_logfile0"), redo))
	must(t, server.Restart(t.Context()))
	return server
}

// loseCounter crashes the home shard just after an insert on another, and returns the highest id of that.
// It tries again if the server has happened to write its log between the two.
func (c *cluster) loseCounter(inserter *client) (last int64) {
	home := c.shards[0]
	eventually(c.T, func() error {
		root(c.T, home).exec("SET GLOBAL innodb_flush_log_at_trx_commit = 1", "FLUSH ENGINE LOGS", "SET GLOBAL innodb_flush_log_at_trx_commit = 0")
		if err := inserter.try("INSERT INTO t (k) VALUES (1)" + strings.Repeat(", (1)", 99)); err != nil {
			return err
		}
		home.Kill()
		must(c.T, home.Restart(c.Context()))
		_, err := fmt.Sscan(c.shard(1).text("SELECT MAX(id) FROM t"), &last)
		must(c.T, err)
		return errorUnless(c.shard(0).text("SELECT last_id < ? FROM _shardgate_sequences", last) == "1")
	})
	return last
}

func TestNoIDRepeatsAfterTheCounterGoesBack(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		home := s.forgetfulSpare(t, "--auto-increment-increment=3")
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

		other := cluster.serve().connect()
		last := cluster.loseCounter(other)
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
