package test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
)

func bank(s *site, t *testing.T) (*runningProxy, *client) {
	g := s.cluster(t, bankTable).openBank().serve()
	return g, g.connect()
}

const balances = "SELECT balance FROM t ORDER BY id"

func TestOnlyCommitsWithSeveralWritersNeedADecision(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, c := bank(s, t)
		const decisions = "SELECT committed, LENGTH(branches) - LENGTH(REPLACE(branches, ' ', '')) + 1 FROM _shardgate_decisions"
		c.exec("BEGIN", "UPDATE t SET balance = 1 WHERE id = 1", "COMMIT")
		c.exec("BEGIN", "SELECT * FROM t", "UPDATE t SET balance = 2 WHERE id = 2", "COMMIT")
		c.exec("UPDATE t SET balance = 3 WHERE balance = 2")
		c.exec("BEGIN", "UPDATE t SET balance = 0", "ROLLBACK")
		equal(t, g.onShards(decisions), []string{"", "", "", ""})
		c.exec("BEGIN", "UPDATE t SET balance = 4 WHERE id = 3", "UPDATE t SET balance = 5 WHERE id IN (0, 2)", "SELECT * FROM t", "COMMIT")
		equal(t, g.onShards(decisions), []string{"", "", "", "1 2"})
		equal(t, g.onShards(balances), []string{"5", "1", "5", "4"})
	})
}

func TestATransactionThatLosesAShardCommitsNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, c := bank(s, t)
		for _, lost := range []int{0, 1} { // the decider, then a branch
			c.exec("BEGIN", "UPDATE t SET balance = 0")
			g.killConnections(lost)
			c.fails(1430, "COMMIT")
			c.expect("100; 100; 100; 100", balances+" FOR UPDATE")

			c.exec("BEGIN", "UPDATE t SET balance = 0")
			g.killConnections(lost)
			c.fails(1430, fmt.Sprint("UPDATE t SET balance = 1 WHERE id = ", lost))
			c.fails(1402, "UPDATE t SET balance = 1 WHERE id = 3", "ROLLBACK")
			for _, query := range []string{"BEGIN", "TRUNCATE t", "SAVEPOINT a", "DELETE FROM t", "COMMIT"} {
				c.fails(1402, query)
			}
			c.expect("100; 100; 100; 100", balances+" FOR UPDATE")
		}
	})
}

func TestADeadlockOnOneShardRollsBackAll(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, a := bank(s, t)
		b := g.connect()
		a.exec("INSERT INTO t VALUES (4, 100)", "BEGIN", "UPDATE t SET balance = 1 WHERE id = 1", "UPDATE t SET balance = 1 WHERE id = 0")
		b.exec("BEGIN", "UPDATE t SET balance = 2 WHERE id = 2", "UPDATE t SET balance = 2 WHERE id = 4")
		var errA error
		var waiting sync.WaitGroup
		waiting.Go(func() { errA = a.try("UPDATE t SET balance = 1 WHERE id = 4") })
		errB := b.try("UPDATE t SET balance = 2 WHERE id = 0")
		waiting.Wait()
		equal(t, errorNumber(errA)+errorNumber(errB), 1213)
		a.exec("COMMIT")
		b.exec("COMMIT")
		want := "1; 1; 100; 100; 1"
		if errA != nil {
			want = "2; 100; 2; 100; 2"
		}
		a.expect(want, balances)
	})
}

func TestASingleShardTransactionSendsOnlyTheClientsStatements(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, n := s.cluster(t, bankTable).openBank().serveThrough()
		c := g.connect()
		statements := []string{"BEGIN", "SELECT * FROM t WHERE id = 1 LOCK IN SHARE MODE", "UPDATE t SET balance = 1 WHERE id = 1", "INSERT INTO t (`id`, `balance`) VALUES (5,0)", "COMMIT"}
		c.exec("BEGIN", statements[1], "COMMIT") // which opens a connection
		equal(t, n.sent(func() { c.exec(statements...) }), statements)
	})
}

func TestACommitFailsIfLocksThatItReliesOnAreLost(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, c := bank(s, t)
		c.exec("BEGIN", "UPDATE t SET balance = 0 WHERE id = 0", "SELECT * FROM t WHERE id = 1 FOR UPDATE")
		g.killConnections(1)
		c.fails(1430, "COMMIT")
		c.expect("100; 100; 100; 100", balances+" FOR UPDATE")
	})
}

func TestWritesToSeveralShardsCanBeRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		cluster := s.cluster(t, bankTable+"\ng: {global: true}").openBank()
		cluster.extra = "transactions: {multi_shard_writes: false}"
		c := cluster.serve().connect()
		c.exec("CREATE TABLE g (id INT)")
		for _, query := range []string{"UPDATE t SET balance = 0", "INSERT INTO t VALUES (4, 0), (5, 0)", "DELETE FROM t WHERE id IN (0, 1)", "INSERT INTO g VALUES (1)"} {
			c.fails(refused, query, "multi_shard_writes")
		}
		c.exec("BEGIN", "SELECT * FROM t FOR UPDATE", "UPDATE t SET balance = 1 WHERE id = 1", "INSERT INTO t VALUES (5, 5), (9, 9)")
		c.fails(refused, "UPDATE t SET balance = 2 WHERE id = 2", "multi_shard_writes")
		c.exec("COMMIT")
		c.expect("100; 1; 100; 100; 5; 9", balances)
		c.fails(refused, "XA START 'mine'", "BEGIN")
	})
}

func TestAStatementHasOneNow(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: id, algorithm: mod}\ne: {key: at, algorithm: range, ranges: [{below: 2001-01-01, shard: s0}, {shard: s2}]}").serve()
		c := g.connect()
		c.exec("CREATE TABLE t (id INT PRIMARY KEY, at DATETIME(6) DEFAULT NOW(6))", "INSERT INTO t (id) VALUES (0), (1), (2), (3)")
		for _, query := range []string{"SELECT at FROM t", "SELECT NOW(6) FROM t"} {
			times := strings.Split(c.text(query), "; ")
			equal(t, times, []string{times[0], times[0], times[0], times[0]})
		}
		c.expect("1", "SELECT NOW(6) > at FROM t WHERE id = 1") // the clock runs again
		c.exec("CREATE TABLE e (at DATETIME(6) DEFAULT NOW(6), also DATETIME(6))", "INSERT INTO e (also) VALUES (NOW(6))", "INSERT INTO e VALUES (NOW(6), NOW(6))")
		equal(t, g.onShards("SELECT at = also FROM e"), []string{"", "", "1; 1", ""})
	})
}

func TestCopiesOfAGlobalTableStayIdentical(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "g: {global: true}")
		proxies := []*runningProxy{c.serve(), c.serve()}
		client := proxies[0].connect()
		client.exec(`CREATE TABLE g (id INT PRIMARY KEY AUTO_INCREMENT, n BIGINT NOT NULL DEFAULT 0, u CHAR(36) DEFAULT (UUID()), r DOUBLE,
			tag VARCHAR(50) DEFAULT (CONCAT('it''s ', UUID())), made DATETIME(6) DEFAULT NOW(6), changed TIMESTAMP(6) NULL ON UPDATE CURRENT_TIMESTAMP(6), UNIQUE (u))`,
			"INSERT INTO g () VALUES (), ()", "INSERT INTO g (u, r, made) VALUES (UUID(), RAND(), NOW(6)), (DEFAULT, RAND(), DEFAULT)", "INSERT INTO g SET n = 1",
			"UPDATE g SET u = UUID(), r = RAND() WHERE id > 1", "UPDATE g SET n = 5 ORDER BY RAND() LIMIT 2", "DELETE FROM g WHERE id > 3 LIMIT 1",
			"INSERT INTO g (id) VALUES (1), (2), (9) ON DUPLICATE KEY UPDATE u = UUID(), r = RAND()", "REPLACE INTO g (id) VALUES (3)",
			"ALTER TABLE g ADD added DATETIME(6) DEFAULT NOW(6)")
		client.expect("5 5 1 5", "SELECT COUNT(*), COUNT(DISTINCT u), COUNT(DISTINCT r) = COUNT(r) AND MAX(r) < 1 AND MIN(r) >= 0, "+
			"SUM(u REGEXP '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' AND tag LIKE 'it''s %') FROM g")
		client.exec("UPDATE g SET made = SYSDATE(6)", "UPDATE g SET n = @@server_id", "UPDATE g SET u = DEFAULT", "UPDATE g SET n = UUID_SHORT() % 1000")
		client.fails(refused, "ALTER TABLE g ADD x CHAR(36) DEFAULT (UUID())")

		// These do not commute, so every copy must get them in one order.
		var writers sync.WaitGroup
		for i := range 4 {
			writer := proxies[i%2].connect()
			writers.Go(func() {
				for range 10 {
					if err := errors.Join(writer.try("UPDATE g SET n = (n * 3 + ?) % 1000003", i), writer.try("INSERT INTO g (n) VALUES (?)", i)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		writers.Wait()
		copies := c.onShards("SELECT * FROM g ORDER BY id")
		equal(t, copies, []string{copies[0], copies[0], copies[0], copies[0]})

		c.shard(2).exec("DELETE FROM g WHERE id = 1")
		client.fails(1194, "DELETE FROM g", "copies differ")
		client.expect("45", "SELECT COUNT(*) FROM g")
	})
}

// Each ? becomes a small number.
var transactionStatements = []string{
	"BEGIN", "BEGIN", "COMMIT", "COMMIT", "ROLLBACK", "ROLLBACK", "COMMIT AND CHAIN", "ROLLBACK AND CHAIN", "SET autocommit = 0", "SET autocommit = 1",
	"START TRANSACTION READ ONLY", "START TRANSACTION READ WRITE", "START TRANSACTION WITH CONSISTENT SNAPSHOT",
	"SET TRANSACTION READ ONLY", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
	"SET SESSION TRANSACTION READ ONLY", "SET SESSION TRANSACTION READ WRITE", "SET SESSION TRANSACTION READ WRITE", "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
	"SAVEPOINT a", "SAVEPOINT b", "SAVEPOINT A", "ROLLBACK TO a", "ROLLBACK TO SAVEPOINT b", "RELEASE SAVEPOINT a",
	"INSERT INTO t VALUES (?, 1)", "INSERT INTO t VALUES (?, 1), (?, 2), (?, 3)", "INSERT INTO t VALUES (?, 1), (?, 2)", "REPLACE INTO t VALUES (?, 4), (?, 5)",
	"UPDATE t SET balance = balance + 1 WHERE id = ?", "UPDATE t SET balance = IF(id = ?, NULL, balance + 1)", "DELETE FROM t WHERE id IN (?, ?, ?)",
	"SELECT balance FROM t WHERE id = ?", "SELECT * FROM t ORDER BY id", "SELECT * FROM t ORDER BY id FOR UPDATE", "SELECT * FROM t WHERE id IN (?, ?) ORDER BY id LOCK IN SHARE MODE",
	"SELECT @@autocommit", "TRUNCATE other", "CREATE TABLE other (id INT)", "ALTER TABLE missing ADD c INT", "TRUNCATE missing", "DROP TABLE missing",
}

func TestGeneratedTransactions(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, bankTable+"\nmissing: {key: id, algorithm: mod}").serve()
		sides := []*client{connect(t, g.oracleDSN()), g.connect()}
		for _, c := range sides {
			c.exec("CREATE TABLE t (id INT PRIMARY KEY, balance INT NOT NULL)", "CREATE TABLE other (id INT)")
		}
		random := rand.New(rand.NewPCG(*seed, 0))
		var history []string
		for range 1500 * *rounds {
			statement := transactionStatements[random.IntN(len(transactionStatements))]
			for strings.Contains(statement, "?") {
				statement = strings.Replace(statement, "?", fmt.Sprint(random.IntN(12)), 1)
			}
			var answers [2]string
			for i, c := range sides {
				text, err := c.tryText(statement)
				answers[i] = fmt.Sprint(errorNumber(err), " ", text)
				if err != nil && strings.Contains(statement, "missing") {
					answers[i] = "an error" // in a read-only session, there are two to choose from
				}
			}
			history = append(history, statement+" → "+answers[0])
			if answers[0] != answers[1] {
				t.Fatalf("%s\nbut the proxy gave %s", strings.Join(history[max(0, len(history)-15):], "\n"), answers[1])
			}
		}
	})
}
