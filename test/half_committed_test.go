package test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"shardgate/internal/sandbox"
)

const committedReads = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"

// A forest has trees whose rows are on any shard. Tree 7 has one row, of 10, on the last.
func forest(s *site, t *testing.T, rule string) (g *runningProxy, writer *client) {
	c := s.cluster(t, "leaves: {key: k, algorithm: mod"+rule+"}\nnames: {key: tree, algorithm: hash}")
	writer = c.serve().connect()
	writer.exec(committedReads, "CREATE TABLE leaves (k INT PRIMARY KEY, id INT, tree INT, n INT, seen INT DEFAULT 0, KEY (tree))", "CREATE TABLE names (tree INT PRIMARY KEY)",
		"INSERT INTO names VALUES (7)")
	return c.serve(), writer
}

// meetsCommit runs a statement that has to wait for the row with one key, while its writer gives 4 of its 10 to a new row with another.
func meetsCommit(g *runningProxy, writer, c *client, old, added int, statement string) string {
	g.Helper()
	writer.exec("DELETE FROM leaves", fmt.Sprintf("INSERT INTO leaves (k, tree, n) VALUES (%d, 7, 10)", old),
		"BEGIN", fmt.Sprintf("UPDATE leaves SET n = 6 WHERE k = %d", old))
	answer := make(chan string)
	go func() {
		text, err := c.tryText(statement)
		if err != nil {
			text = err.Error()
		}
		answer <- text
	}()
	g.awaitLockWait()
	writer.exec(fmt.Sprintf("INSERT INTO leaves (k, tree, n) VALUES (%d, 7, 4)", added), "COMMIT")
	return <-answer
}

// awaitLockWait waits until one statement is left running on the shards, and waits for a row.
func (c *cluster) awaitLockWait() {
	c.Helper()
	onServers := []*client{root(c.T, c.servers[0]), root(c.T, c.servers[1])}
	running := "FROM information_schema.PROCESSLIST WHERE db LIKE '" + c.name + `\_%' AND info LIKE '%leaves%'`
	waiting := "SELECT COUNT(*) FROM performance_schema.data_lock_waits JOIN performance_schema.threads ON thread_id = requesting_thread_id " +
		"WHERE processlist_id IN (SELECT id " + running + ")"
	eventually(c.T, func() error {
		var counts []string
		for _, server := range onServers {
			counts = append(counts, server.text("SELECT COUNT(*) "+running))
		}
		i := slices.Index(counts, "1")
		if i < 0 || counts[1-i] != "0" {
			return fmt.Errorf("%v statements run", counts)
		}
		if c.flavor == sandbox.MySQL { // whose status leaves out a transaction that has only shared locks
			return errorUnless(onServers[i].text(waiting) != "0")
		}
		status := onServers[i].text("SHOW ENGINE INNODB STATUS")
		return errorUnless(regexp.MustCompile("TRX HAS BEEN WAITING.*\n.*`" + c.name + "_").MatchString(status))
	})
	onServers[0].close()
	onServers[1].close()
}

func TestALockingStatementThatMeetsACommitRunsAgain(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		for _, layout := range []struct {
			rule       string
			old, added int
		}{{"", 3, 0}, {", split: {tables: 2, algorithm: quotient}", 7, 0}, {", split: {tables: 2, algorithm: quotient}", 7, 3}} {
			g, writer := forest(s, t, layout.rule)
			c := g.connect()
			c.exec(committedReads)
			for _, begin := range []string{"BEGIN", "DO 0"} {
				for _, test := range [][3]string{
					{"SELECT SUM(n) FROM leaves WHERE tree = 7 FOR UPDATE", "10", "4 0; 6 0"},
					{"SELECT n FROM leaves WHERE tree = 7 ORDER BY n LOCK IN SHARE MODE", "4; 6", "4 0; 6 0"},
					{"SELECT SUM(n) FROM leaves JOIN names USING (tree) WHERE tree = 7 FOR UPDATE", "10", "4 0; 6 0"},
					{"UPDATE leaves SET seen = seen + 1 WHERE tree = 7", "", "4 1; 6 1"},
					{"UPDATE leaves JOIN names USING (tree) SET seen = seen + 1 WHERE tree = 7", "", "4 1; 6 1"},
					{"SELECT SUM(n), LENGTH(UUID()) FROM leaves WHERE tree = 7 FOR UPDATE", "10 36", "4 0; 6 0"},
					{"UPDATE leaves SET seen = CEIL(RAND() / 2 + 0.1) WHERE tree = 7", "", "4 1; 6 1"},
					{"DELETE FROM leaves WHERE tree = 7", "", ""},
				} {
					c.exec(begin)
					got := meetsCommit(g, writer, c, layout.old, layout.added, test[0])
					c.exec("COMMIT")
					if rows := writer.text("SELECT n, seen FROM leaves ORDER BY n"); got != test[1] || rows != test[2] {
						t.Errorf("%v, %s; %s: got %q, and then the rows %q", layout, begin, test[0], got, rows)
					}
				}
			}
		}
	})
}

// This is why a locking statement need not prove that it has missed no new row of a commit within one shard.
func TestOneServersLockingScanSeesPartOfACommit(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, _ := forest(s, t, "")
		writer, c := g.shard(0), g.shard(0)
		writer.exec(committedReads)
		c.exec(committedReads)
		equal(t, meetsCommit(g, writer, c, 4, 0, "SELECT SUM(n) FROM leaves WHERE tree = 7 FOR UPDATE"), "6")
	})
}

func TestAStatementByIDFindsARowThatMovesPastIt(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "leaves: {key: k, algorithm: mod}")
		g := c.serve()
		writer, other := g.connect(), g.connect()
		writer.exec(committedReads, "CREATE TABLE leaves (id INT PRIMARY KEY AUTO_INCREMENT, k INT, n INT)", "INSERT INTO leaves VALUES (1, 3, 0)",
			"BEGIN", "UPDATE leaves SET n = 1 WHERE k = 3")
		other.exec(committedReads)
		done := other.start("UPDATE leaves SET n = n + 10 WHERE id = 1")
		c.awaitLockWait()
		writer.exec("UPDATE leaves SET k = 0 WHERE k = 3", "COMMIT")
		must(t, <-done)
		writer.expect("0 11", "SELECT k, n FROM leaves")
	})
}

func only(all []string, keep func(string) bool) []string {
	return slices.DeleteFunc(all, func(s string) bool { return !keep(s) })
}

func TestALargeResultIsWithheldUntilItStands(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, writer := forest(s, t, "")
		c := g.connect()
		c.exec(committedReads, "BEGIN")
		got := meetsCommit(g, writer, c, 3, 0, "SELECT n, REPEAT('x', 1000000) FROM leaves WHERE tree = 7 ORDER BY n FOR UPDATE")
		equal(t, strings.ReplaceAll(got, strings.Repeat("x", 1_000_000), "x"), "4 x; 6 x")
	})
}

func TestAnUpdateOfOtherColumnsDoesNotRepeatALockingStatement(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, writer := forest(s, t, "")
		c := g.connect()
		c.exec(committedReads)
		for matches, assignment := range []string{"n = 1", "tree = 7"} {
			writer.exec("DELETE FROM leaves", "INSERT INTO leaves (k, tree, n) VALUES (0, 8, 0), (3, 7, 0)", "BEGIN", "UPDATE leaves SET n = 1 WHERE k = 3")
			done := c.start("UPDATE leaves SET seen = 1 WHERE tree = 7")
			g.awaitLockWait()
			writer.exec("UPDATE leaves SET "+assignment+" WHERE k = 0", "COMMIT")
			must(t, <-done)
			writer.expect(fmt.Sprint(1+matches), "SELECT SUM(seen) FROM leaves")
			equal(t, g.metric("half_commits_met_total"), float64(matches))
		}
	})
}

func TestALockingReadOfAnExtremeLocksOnlyThatAndSeesAWholeCommit(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, writer := forest(s, t, "")
		c := g.connect()
		writer.exec("INSERT INTO leaves (k, tree) VALUES (0, 1), (4, 5), (8, 0), (3, 10)", "SET innodb_lock_wait_timeout = 1")
		c.exec("BEGIN", "SELECT MAX(k) FROM leaves FOR UPDATE")
		writer.exec("UPDATE leaves SET n = 1 WHERE k = 0")
		c.exec("COMMIT", committedReads)

		writer.exec("BEGIN", "UPDATE leaves SET tree = 2 WHERE k = 3")
		done := make(chan bool)
		go func() {
			defer close(done)
			c.expect("10", "SELECT MAX(tree) FROM leaves FOR UPDATE")
		}()
		g.awaitLockWait()
		writer.exec("UPDATE leaves SET tree = 10 WHERE k = 0", "COMMIT")
		<-done
	})
}

func TestInsertSelectTakesNoLocksUnderReadCommitted(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		writer, g := widerBank(s, t)
		c := g.connect()
		writer.exec("BEGIN", "UPDATE t SET balance = 0 WHERE id IN (1, 2)")
		c.exec("SET innodb_lock_wait_timeout = 1")
		c.fails(1205, "INSERT INTO t SELECT 8, SUM(balance) FROM t")
		c.exec(committedReads, "INSERT INTO t SELECT 8, SUM(balance) FROM t", "BEGIN", "DELETE FROM t WHERE id = 3", "INSERT INTO t SELECT 9, SUM(balance) FROM t")
		c.expect("800; 1500", "SELECT balance FROM t WHERE id > 7 ORDER BY id")
		c.fails(1205, "INSERT INTO t SELECT 10, SUM(balance) FROM t FOR UPDATE")
	})
}

// The writer's second shard commits only when the reader has met the half.
func TestOneQueryForEachShardTellsOfHalfACommit(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		cluster := s.cluster(t, bankTable).openBank()
		writing, n := cluster.serveThrough()
		g := cluster.serve()
		writer, c := writing.connect(), g.connect()
		c.exec(committedReads, "BEGIN", "INSERT INTO t VALUES (4, 0)")
		for zero, args := range map[string][]any{"0": nil, "?": {0}} {
			writer.exec("BEGIN", "UPDATE t SET balance = balance - 1 WHERE id = 0", "UPDATE t SET balance = balance + 1 WHERE id = 1")
			isHalf, before := make(chan bool), g.metric("half_commits_met_total")
			n.set("XA COMMIT", false, func(*link) {
				close(isHalf)
				eventually(t, func() error { return errorUnless(g.metric("half_commits_met_total") > before) })
			})
			done := writer.start("COMMIT")
			<-isHalf
			c.expect("400", "SELECT SUM(a.balance) FROM t a LEFT JOIN t b ON b.id = a.balance WHERE a.id >= "+zero, args...)
			must(t, <-done)
		}
	})
}

// Each run takes longer than commits can be held back, and one comes before its end.
func TestALongReadCommittedStatementOutlastsCommits(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		cluster := s.cluster(t, bankTable, s.servers...).openBank()
		writer := cluster.serve().connect()
		g, n := cluster.serveThrough()
		c, queries := g.connect(), map[bool]int{} // by whether they are unions
		c.exec(committedReads, "BEGIN", "INSERT INTO t VALUES (2, 0)")
		drag := func(*link) {
			time.Sleep(1100 * time.Millisecond)
			writer.transfer("0", "1")
		}
		dragLast := func(sql string) {
			if isUnion := strings.Contains(sql, "UNION"); strings.Contains(sql, "SUM(") && !strings.Contains(sql, "_copy_") {
				queries[isUnion]++
				if queries[isUnion]%2 == 0 {
					n.lay(&trap{after: true, spring: drag})
				}
			}
		}
		n.watch(dragLast)
		c.expect("200", sumOfAll)
		n.watch(nil)
		equal(t, queries[true], 2)
	})
}
