package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// twoTables has a bank on one shard, with the even accounts in t0 and the odd ones in t1. The writer has a proxy of its own.
func twoTables(s *site, t *testing.T) (writer *client, g *runningProxy, n *network) {
	cluster := s.cluster(t, "t: {key: id, algorithm: mod, split: {tables: 2, algorithm: quotient, name: 't{n}'}}", s.servers[0])
	cluster.extra = "gather: {max_rows: 20}"
	writer = cluster.serve().connect()
	writer.exec("CREATE TABLE t (id INT PRIMARY KEY, balance INT)", "INSERT INTO t VALUES (0, 100), (1, 100), (2, 0)")
	g, n = cluster.serveThrough()
	return writer, g, n
}

// Commits that undo each other would show every run of several queries the same wrong sum.
func TestAReadCommittedStatementSeesOneStateOfAllItsTables(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		writer, g, n := twoTables(s, t)
		c := g.connect()
		c.exec(committedReads)
		seesaw := func(sql string) {
			if strings.Contains(sql, "`t0`") {
				writer.transfer("1", "0")
			}
			if strings.Contains(sql, "`t1`") {
				writer.transfer("0", "1")
			}
		}
		for _, test := range [][3]string{{"DO 0", "200", "200 0"}, {"UPDATE t SET balance = 7 WHERE id = 2", "207", "200 7"}} {
			c.exec("BEGIN", test[0])
			n.watch(seesaw)
			c.expect(test[1], sumOfAll)
			c.expect(test[1], "SELECT SUM(balance) FROM t WHERE id < ?", 3)
			c.expect(test[1], "SELECT SUM(balance + FLOOR(RAND())) FROM t")
			c.expect(test[1], "SELECT SUM(DISTINCT balance + id * 1000) - 3000 FROM t HAVING RAND() < 2")
			c.expect(test[2], "SELECT a.balance + b.balance, c.balance FROM t a JOIN t b ON b.id = a.id + 1 JOIN t c ON c.id = b.id + 1")
			c.expect("200", "SELECT (SELECT balance FROM t WHERE id = 0) + (SELECT balance FROM t WHERE id = 1) FROM t WHERE id = 2 FOR UPDATE")
			c.exec("INSERT INTO t SELECT 4, SUM(balance) FROM t")
			c.expect(test[1], balanceOf+"4")
			n.watch(nil)
			c.exec("ROLLBACK")
		}
	})
}

func TestASubqueryOfALockingStatementSeesOneStateOfASplitTable(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const rule = ": {key: id, algorithm: mod, split: {tables: 2, algorithm: quotient}}\n"
		cluster := s.cluster(t, "t"+rule+"copies"+rule, s.servers[0])
		writer := cluster.serve().connect()
		writer.exec("CREATE TABLE t (id INT PRIMARY KEY, balance INT)", "CREATE TABLE copies LIKE t", "INSERT INTO t VALUES (0, 100), (1, 100)",
			"INSERT INTO copies VALUES (0, 0), (1, 0)")
		g, n := cluster.serveThrough()
		c := g.connect()
		c.exec(committedReads)
		isLocked := false
		seesaw := func(sql string) {
			isLocked = isLocked || strings.Contains(sql, "SHARE MODE")
			for table, accounts := range map[string][2]string{"`t_0`": {"1", "0"}, "`t_1`": {"0", "1"}} {
				if strings.Contains(sql, table) && !isLocked {
					writer.transfer(accounts[0], accounts[1])
				}
			}
		}
		const ofAccount = "(SELECT balance FROM t WHERE t.id = copies.id)"
		n.watch(seesaw)
		c.expect("200", "SELECT SUM("+ofAccount+") FROM copies FOR UPDATE")
		c.exec("UPDATE copies SET balance = " + ofAccount)
		c.expect("200", "SELECT SUM(balance) FROM copies")
	})
}

func TestAReadOfManyPhysicalTablesAfterAWriteIsRightOrRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		cluster := s.cluster(t, "t: {key: id, algorithm: mod, split: 64}", s.servers[0])
		cluster.extra = "gather: {max_rows: 3}"
		w := cluster.serve().twin()
		w.same("CREATE TABLE t (id INT PRIMARY KEY, n INT, y YEAR)", "INSERT INTO t VALUES (0, 0, 0), (1, 0, 1999), (2, 0, 0), (3, 0, NULL)",
			committedReads, "BEGIN", "UPDATE t SET n = 1", "SELECT MIN(y), MAX(y) FROM t WHERE id < 3", "SELECT @@sql_mode FROM t WHERE y = 1999", "COMMIT")
		c := cluster.serve().connect()
		c.exec(committedReads, "BEGIN", "UPDATE t SET n = 2")
		c.fails(1104, "SELECT id FROM t", "REPEATABLE READ")
		c.fails(1235, "SELECT COUNT(*) FROM t WHERE CONCAT(n) <> '"+strings.Repeat("a", 1_100_000)+"'", "max_allowed_packet")
		err := c.try("SELECT COUNT(*) FROM t WHERE n IN (0"+strings.Repeat(", ?", 1100)+")", slices.Repeat([]any{1}, 1100)...)
		mentions(t, err, "1235", "placeholders")
		c.exec("COMMIT")
		c.expect("8", "SELECT SUM(n) FROM t")
	})
}

// The table has more rows than may be gathered. Account 0 points to another by its balance, and to the next just before each of the first queries.
func TestAReadCommittedJoinFollowsKeysThatChange(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		writer, g, n := twoTables(s, t)
		for id := 100; id < 130; id++ {
			writer.exec(fmt.Sprintf("INSERT INTO t VALUES (%d, %d)", id, -id))
		}
		c, changes := g.connect(), 0
		c.exec(committedReads, "BEGIN", "UPDATE t SET balance = 7 WHERE id = 2")
		n.watch(func(sql string) {
			if strings.Contains(sql, "UNION ALL") && changes < 3 {
				changes++
				writer.exec("UPDATE t SET balance = balance + 1 WHERE id = 0")
			}
		})
		c.expect("103 -103", "SELECT a.balance, b.balance FROM t a LEFT JOIN t b ON b.id = a.balance WHERE a.id = 0")
		c.expect("103 -103", "SELECT a.balance, b.balance FROM t a LEFT JOIN t b ON b.id = a.balance WHERE a.id = ?", 0)
	})
}

// The row is always in the table that is not being asked, for some runs in a row.
func TestALockingStatementFindsARowThatKeepsMovingWithinAShard(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		writer, g, n := twoTables(s, t)
		c := g.connect()
		c.exec(committedReads)
		for _, move := range [][]string{
			{"UPDATE t SET id = <to> WHERE id = <from>"},
			{"BEGIN", "DELETE FROM t WHERE id = <from>", "INSERT INTO t VALUES (<to>, 7)", "COMMIT"},
		} {
			for _, begin := range []string{"DO 0", "BEGIN"} {
				writer.exec("DELETE FROM t", "INSERT INTO t VALUES (0, 7)")
				at, moves := 0, 0
				dodge := func(sql string) {
					if moves < 6 && strings.Contains(sql, fmt.Sprintf("`t%d`", at)) {
						for _, statement := range move {
							writer.exec(strings.NewReplacer("<from>", fmt.Sprint(at), "<to>", fmt.Sprint(1-at)).Replace(statement))
						}
						at, moves = 1-at, moves+1
					}
				}
				n.watch(dodge)
				c.exec(begin, "UPDATE t SET balance = 8 WHERE balance = 7", "COMMIT")
				n.watch(nil)
				writer.expect("8", sumOfAll)
			}
		}
	})
}

func TestOnlyAMoveWithinAShardLeavesMarks(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		_, g, n := twoTables(s, t)
		c := g.connect()
		marks := func(statements ...string) int {
			return len(only(n.sent(func() { c.exec(statements...) }), func(sql string) bool { return strings.Contains(sql, "_shardgate_marks") }))
		}
		equal(t, marks("BEGIN", "INSERT INTO t VALUES (4, 0), (5, 0)", "UPDATE t SET balance = 1", "COMMIT", "DELETE FROM t WHERE id > 3"), 0)
		equal(t, marks("BEGIN", "DELETE FROM t WHERE id = 2", "INSERT INTO t VALUES (4, 0)", "COMMIT"), 0)
		equal(t, marks("UPDATE t SET id = 5 WHERE id = 4"), 1)
		g.admin().expect("", "CHECK SHARDS")
	})
}

// A row is inserted before each run of the statement.
func TestALockingStatementOutlastsInsertsThatNeverCease(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		writer, g, n := twoTables(s, t)
		c, rows := g.connect(), 0
		writer.exec("DELETE FROM t")
		insertFirst := func(sql string) {
			if strings.HasPrefix(sql, "UPDATE") && strings.Contains(sql, "`t0`") {
				rows++
				writer.exec(fmt.Sprintf("INSERT INTO t VALUES (%d, 0)", rows))
			}
		}
		n.watch(insertFirst)
		c.exec(committedReads)
		for _, begin := range []string{"DO 0", "BEGIN"} {
			c.exec(begin, "UPDATE t SET balance = balance + 1", "COMMIT")
			writer.expect("1 1", "SELECT MIN(balance), MAX(balance) FROM t")
			writer.exec("DELETE FROM t")
		}
	})
}
