package test

import (
	"slices"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

const halfOfACommit = "only a part of another's commit"

// transfer moves 1 between two accounts, in one commit.
func (c *client) transfer(from, to string) {
	c.t.Helper()
	c.exec("BEGIN", "UPDATE t SET balance = balance - 1 WHERE id = "+from, "UPDATE t SET balance = balance + 1 WHERE id = "+to, "COMMIT")
}

// widerBank has the accounts 0 to 7, a proxy for a writer and one for a reader.
func widerBank(s *site, t *testing.T) (writer *client, g *runningProxy) {
	c := s.cluster(t, bankTable).openBank()
	writer = c.serve().connect()
	writer.exec("INSERT INTO t VALUES (4, 100), (5, 100), (6, 100), (7, 100)")
	return writer, c.serve()
}

const (
	balanceOf = "SELECT balance FROM t WHERE id = "
	sumOfAll  = "SELECT SUM(balance) FROM t"
)

func TestATransactionSeesACommitOnAllItsShardsOrOnNone(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		writer, g := widerBank(s, t)
		c := g.connect()

		t.Log("a commit of other rows does no harm, until those are read too")
		c.exec("BEGIN", "SAVEPOINT early")
		c.expect("100", balanceOf+"0")
		writer.transfer("4", "5")
		c.expect("100", balanceOf+"1")
		c.expect("101", balanceOf+"5")
		equal(t, g.metric("half_commits_met_total"), 0)
		c.expect("99", balanceOf+"4")
		equal(t, g.metric("half_commits_met_total"), 1)
		writer.transfer("4", "5")
		c.expect("99; 101", "SELECT balance FROM t WHERE id IN (4, 5) ORDER BY id")
		c.exec("UPDATE t SET balance = 0", "ROLLBACK TO early", "COMMIT")

		t.Log("a sum after a point read")
		c.exec("BEGIN")
		c.expect("100", "SELECT balance FROM t WHERE id = ?", 0)
		writer.transfer("4", "6")
		c.expect("800", sumOfAll)
		c.exec("COMMIT")

		t.Log("the snapshot that is behind has given an answer that no longer holds")
		c.exec("BEGIN", "UPDATE t SET balance = 0 WHERE id = 3")
		c.expect("100", balanceOf+"0")
		writer.transfer("0", "1")
		c.fails(1213, balanceOf+"1", halfOfACommit)
		c.expect("100", balanceOf+"3")
		equal(t, g.metric("half_commit_rollbacks_total"), 1)

		t.Log("the retry succeeds, on any session, though the same happens again")
		for _, retry := range []*client{c, g.connect()} {
			retry.exec("BEGIN", "UPDATE t SET balance = 0 WHERE id = 3")
			first, second := retry.text(balanceOf+"0"), writer.text(balanceOf+"1")
			writer.transfer("0", "1")
			retry.expect(second, balanceOf+"1")
			retry.expect(first, balanceOf+"0")
			retry.exec("ROLLBACK")
		}
	})
}

func TestASnapshotThatHasLocksBesideItIsNeverReopened(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		writer, g := widerBank(s, t)
		for _, start := range [][]string{
			{"BEGIN", balanceOf + "0", "UPDATE t SET balance = balance WHERE id = 0"},
			{"BEGIN", "SELECT (SELECT balance FROM t WHERE id = 4) FROM t WHERE id = 0 FOR UPDATE"},
		} {
			c := g.connect()
			c.exec(start...)
			writer.transfer("4", "5")
			c.fails(1213, sumOfAll, halfOfACommit)
			c.exec(start...)
			writer.transfer("4", "5")
			c.expect("800", sumOfAll)
			c.exec("COMMIT")
		}
	})
}

func TestARetryOpensTheSnapshotsOfAllItsDatabases(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		ours, theirs := s.cluster(t, bankTable).openBank(), s.cluster(t, bankTable).openBank()
		g, err := ours.tryServe(ours.yaml() + theirs.databaseYAML())
		must(t, err)
		writer, c, other := g.connect(), g.connect(), "SELECT balance FROM "+theirs.name+".t WHERE id = 0"
		readAndTransfer := func() {
			c.exec("BEGIN", balanceOf+"0")
			writer.exec("BEGIN", "UPDATE t SET balance = balance - 1 WHERE id = 0", "UPDATE "+theirs.name+".t SET balance = balance + 1 WHERE id = 0", "COMMIT")
		}
		readAndTransfer()
		c.fails(1213, other, halfOfACommit)
		readAndTransfer()
		c.expect("101", other)
	})
}

// Each case has two reads on the shards 0 and 1, and between them a commit that changes what both give, however indirectly.
func TestEveryKindOfWriteLeavesItsMark(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, `p: {key: k, algorithm: mod, unique: local}
			child: {key: k, algorithm: mod}
			audit: {key: k, algorithm: mod}
			copied: {key: k, algorithm: mod}
			fired: {key: k, algorithm: mod}
			words: {key: w, algorithm: hash}
			parts: {key: k, algorithm: mod, split: 2}
			g: {global: true}`)
		s.setGlobal(t, "log_bin_trust_function_creators = ON")
		writer := c.serve().connect()
		writer.exec("CREATE TABLE p (k INT PRIMARY KEY, u INT UNIQUE, n INT)", "CREATE TABLE audit (k INT, n INT)", "CREATE TABLE fired (k INT, n INT)",
			"CREATE TABLE child (k INT, n INT, FOREIGN KEY (k) REFERENCES p (k) ON DELETE CASCADE)", "CREATE TABLE words (w VARCHAR(9) PRIMARY KEY, n INT)",
			"CREATE TABLE parts (k INT PRIMARY KEY, n INT)", "CREATE TABLE g (k INT PRIMARY KEY, n INT)", "CREATE TABLE whole (k INT PRIMARY KEY, n INT)",
			"CREATE TRIGGER fires AFTER INSERT ON fired FOR EACH ROW INSERT INTO audit VALUES (NEW.k, 1)", "CREATE VIEW v AS SELECT k, n FROM p",
			"CREATE TABLE report (n INT)", "CREATE TABLE copied (k INT, n INT)",
			"CREATE TRIGGER copies BEFORE INSERT ON copied FOR EACH ROW BEGIN DECLARE x INT; SELECT n INTO x FROM p WHERE k = NEW.k; SET NEW.n = x; END",
			"CREATE VIEW onwhole AS SELECT n FROM whole", "CREATE PROCEDURE bump(x INT) UPDATE p SET n = n + 1 WHERE k = x",
			"CREATE PROCEDURE fetching(x INT) SELECT n FROM p WHERE k = x", "CREATE FUNCTION total() RETURNS INT READS SQL DATA RETURN (SELECT SUM(n) FROM whole)",
			"INSERT INTO p VALUES (0, 0, 0), (1, 1, 0), (4, 4, 0), (5, 5, 0), (8, 8, 0), (9, 9, 0), (12, 12, 0), (13, 13, 0)",
			"INSERT INTO child VALUES (4, 0), (5, 0)", "INSERT INTO parts VALUES (0, 0), (1, 0), (16, 0)", "INSERT INTO g VALUES (0, 0)", "INSERT INTO whole VALUES (0, 0)",
			"INSERT INTO words VALUES ('a', 0), ('b', 0), ('c', 0), ('d', 0), ('e', 0), ('f', 0)")
		const bump0 = "UPDATE p SET n = n + 1 WHERE k = 0"
		const p0, p1, bump1 = "SELECT n FROM p WHERE k = 0", "SELECT n FROM p WHERE k = 1", "UPDATE p SET n = n + 1 WHERE k = 1"
		for _, test := range [][]string{
			{"SELECT n FROM p WHERE k = 20", "SELECT n FROM p WHERE k = '21'", "INSERT INTO p VALUES (20, 20, 0), (10 + 11, 21, 0)"},
			{p0, p1, "UPDATE p SET n = n + 1 WHERE u < 2"},
			{p0, p1, "UPDATE p SET n = n + 1 WHERE k = 0 OR k = 1"},
			{p0, p1, "UPDATE p SET n = n + 1 WHERE k BETWEEN 0 AND 1"},
			{p0, p1, "UPDATE p SET n = n + 1 WHERE k IN (0, 1) ORDER BY k LIMIT 2"},
			{p0, p1, "UPDATE v SET n = n + 1 WHERE k IN (0, 1)"},
			{p0, p1, "INSERT INTO p VALUES (24, 0, 0), (25, 1, 0) ON DUPLICATE KEY UPDATE n = n + 1"},
			{p0, p1, "CALL bump(0)", "CALL bump(1)"},
			{p0, "CALL fetching(1)", "CALL bump(0)", "CALL bump(1)"},
			{"CALL fetching(0)", "CALL fetching(1)", "CALL bump(0)", "CALL bump(1)"},
			{p0, "SELECT (SELECT n FROM p WHERE k = 1) FROM p WHERE k = 5 FOR UPDATE", "CALL bump(0)", "CALL bump(1)"},
			{p0, "SET @n = (SELECT n FROM p WHERE k = 1)", "CALL bump(0)", "CALL bump(1)"},
			{"SELECT n FROM p WHERE k = 8", "SELECT n FROM p WHERE k = 9", "REPLACE INTO p VALUES (28, 8, 0), (29, 9, 0)"},
			{"SELECT n FROM p WHERE k = 32", "SELECT n FROM p WHERE k = 33", "UPDATE p SET k = 32 WHERE k = 12", "UPDATE p SET k = 33 WHERE k = 13"},
			{"SELECT n FROM parts WHERE k = 16", "SELECT n FROM parts WHERE k = 17", "UPDATE parts SET k = k + 1 WHERE k = 16"},
			{"SELECT n FROM child WHERE k = 4", "SELECT n FROM child WHERE k = 5", "DELETE FROM p WHERE k IN (4, 5)"},
			{"SELECT n FROM audit WHERE k = 0", "SELECT n FROM audit WHERE k = 1", "INSERT INTO fired VALUES (0, 0), (1, 0)"},
			{"SELECT n FROM audit WHERE k = 4", "SELECT n FROM audit WHERE k = 5", "INSERT INTO audit SELECT k + 4, n FROM p WHERE k IN (0, 1)"},
			{"SELECT n FROM parts WHERE k = 0", "SELECT n FROM parts WHERE k = 1", "UPDATE parts SET n = n + 1"},
			{"SELECT g.n FROM p, g WHERE p.k = 0", "SELECT g.n FROM p, g WHERE p.k = 1", "UPDATE g SET n = n + 1"},
			{p1, "SELECT n FROM onwhole", bump1, "UPDATE whole SET n = n + 1"},
			{p1, "INSERT INTO report VALUES (total())", bump1, "UPDATE whole SET n = n + 1"},
			{p1, "INSERT INTO copied VALUES (0, 0)", bump0, bump1},
			{p1, "SELECT total()", bump1, "UPDATE whole SET n = n + 1"},
			{"SELECT n FROM words WHERE w = 'A'", "SELECT n FROM words WHERE w IN ('B', 'C', 'D', 'E', 'F')", "UPDATE words SET n = 1 WHERE w IN ('a', 'b', 'c', 'd', 'e', 'f')"},
		} {
			g := c.serve() // which has yet to grow wary
			reader := g.connect()
			reader.exec("BEGIN", test[0])
			writer.exec(slices.Concat([]string{"BEGIN"}, test[2:], []string{"COMMIT"})...)
			if _, err := reader.tryText(test[1]); errorNumber(err) != 1213 {
				t.Errorf("%q: got %v; want error 1213", test, err)
			}
			reader.close()
			g.stop()
		}
	})
}

func TestOneShardHearsNothingOfMarks(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, n := s.cluster(t, bankTable).openBank().serveThrough()
		c := g.connect()
		for _, level := range []string{"REPEATABLE READ", "READ COMMITTED"} {
			statements := []string{balanceOf + "1", "BEGIN", balanceOf + "1", balanceOf + "5 FOR UPDATE", "UPDATE t SET balance = balance + 1 WHERE id = 1", "COMMIT"}
			c.exec("SET SESSION TRANSACTION ISOLATION LEVEL " + level)
			c.exec(statements...)
			equal(t, n.sent(func() { c.exec(statements...) }), statements)
		}
	})
}

func TestMarksAreReadAndWrittenUnderAnySettings(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		writer, g := widerBank(s, t)
		settings := []string{"sql_select_limit = 1", "max_join_size = 2", "sql_safe_updates = 1", "sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'",
			"unique_checks = 0, foreign_key_checks = 0", "NAMES latin1", "character_set_results = NULL", "character_set_results = utf16", "character_set_connection = utf16"}
		if s.flavor == sandbox.MariaDB {
			settings = append(settings, "innodb_snapshot_isolation = ON")
		}
		for _, setting := range settings {
			c, other := g.connect(), g.connect()
			if err := c.try("SET " + setting); errorNumber(err) == refused && strings.Contains(setting, "utf16") {
				continue
			} else if err != nil {
				t.Fatal(setting, err)
			}
			c.exec("BEGIN", balanceOf+"0")
			other.transfer("4", "5") // in the lane that c gets next
			writer.transfer("4", "5")
			c.exec(balanceOf+"1", "UPDATE t SET balance = balance - 1 WHERE id = 0", "UPDATE t SET balance = balance + 1 WHERE id = 1", "COMMIT")
			writer.expect("800", sumOfAll)
		}
		equal(t, g.metric("half_commits_met_total"), 0)
	})
}

func TestReadsLeaveAReplicaThatHasHalfOfACommit(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 4)
		cluster := s.cluster(t, bankTable, servers[0], servers[1]).openBank()
		cluster.replicas, cluster.extra = map[*sandbox.Server][]*sandbox.Server{}, roomy+", own_writes: off}"
		for i, primary := range servers[:2] {
			must(t, servers[2+i].Follow(t.Context(), primary))
			cluster.replicas[primary] = servers[2+i : 3+i]
		}
		writer, g := cluster.serve().connect(), cluster.serve()
		writer.exec("INSERT INTO t VALUES (2, 100), (3, 100)")
		c := g.connect()
		const who = "SELECT @@server_id, balance FROM t WHERE id IN (0, 1) ORDER BY id"
		onReplicas := id(servers[2]) + " 100; " + id(servers[3]) + " 100"
		c.sees("400", sumOfAll)
		c.sees(onReplicas, who)

		root(t, servers[2]).exec("STOP REPLICA")
		writer.transfer("2", "3")
		c.sees("101", balanceOf+"3")
		c.expect(onReplicas, who) // which has not been written
		c.expect("400", sumOfAll)
		equal(t, g.metric(`reads_total{reason="lag",target="primary"}`) >= 2, true)

		c.exec("START TRANSACTION READ ONLY")
		c.expect("100", balanceOf+"0")
		c.expect("101", balanceOf+"3")
		c.expect("99", balanceOf+"2")
		c.exec("COMMIT", "START TRANSACTION READ ONLY")
		c.expect("100", balanceOf+"2")
		c.fails(1213, balanceOf+"3", halfOfACommit)
		c.exec("START TRANSACTION READ ONLY")
		c.expect("99", balanceOf+"2")
		c.expect("101", balanceOf+"3")
	})
}

// A named lock takes a session to the primaries, and so does a locking read.
func TestAReadOnlyTransactionKeepsItsStateWhenItLeavesAReplica(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		cluster := s.cluster(t, bankTable, servers[0]).openBank()
		cluster.replicas, cluster.extra = map[*sandbox.Server][]*sandbox.Server{servers[0]: servers[1:]}, roomy+", own_writes: off}"
		must(t, servers[1].Follow(t.Context(), servers[0]))
		g := cluster.serve()
		writer, c := g.connect(), g.connect()
		writer.exec("INSERT INTO t VALUES (1, 100), (2, 100)")
		c.sees(id(servers[1])+" 300", "SELECT @@server_id, SUM(balance) FROM t")
		const lock, unlock = "DO GET_LOCK('report', 0)", "DO RELEASE_LOCK('report')"
		root(t, servers[1]).exec("STOP REPLICA")
		writer.transfer("0", "1")

		c.exec("START TRANSACTION READ ONLY")
		c.expect("100", balanceOf+"2")
		c.exec(lock)
		writer.expect("0", "SELECT IS_FREE_LOCK('report')")
		c.expect("101", balanceOf+"1")
		c.exec(unlock)
		c.expect("99", balanceOf+"0")

		c.exec("COMMIT", "START TRANSACTION READ ONLY")
		c.expect("100", balanceOf+"0")
		c.exec(lock)
		c.fails(1213, balanceOf+"1", halfOfACommit)
		c.exec(unlock, "START TRANSACTION READ ONLY")
		c.expect("99", balanceOf+"0")
		c.exec(lock)
		c.expect("101", balanceOf+"1")

		c.exec(unlock, "COMMIT", "START TRANSACTION READ ONLY")
		c.expect("99", balanceOf+"0")

		c = g.connect()
		c.exec("START TRANSACTION READ ONLY")
		c.expect("100", balanceOf+"0")
		c.fails(1213, "SELECT ("+balanceOf+"1) FROM t WHERE id = 2 LOCK IN SHARE MODE", halfOfACommit)
	})
}
