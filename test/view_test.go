package test

import (
	"testing"

	"shardgate/internal/sandbox"
)

func TestWritesThroughAViewOfOneTable(t *testing.T) {
	onBank(t, func(g *runningProxy, w *twin) {
		w.succeed("CREATE VIEW everyone AS SELECT * FROM accounts",
			"CREATE VIEW rich (number, note) AS SELECT a.id, a.balance FROM accounts a WHERE a.balance > 5",
			"CREATE VIEW doubled AS SELECT number, note, note * 2 AS twice FROM rich", "CREATE VIEW totals AS SELECT COUNT(*) AS n FROM accounts",
			"CREATE VIEW checked AS SELECT * FROM accounts WHERE balance > 0 WITH CHECK OPTION", "CREATE VIEW amounts AS SELECT amount FROM entries",
			"CREATE VIEW percent AS SELECT id, rate AS p FROM rates", "CREATE VIEW some_parts AS SELECT id AS n FROM parts WHERE id > 1")
		for _, sql := range []string{
			"UPDATE everyone SET balance = id * 2", "UPDATE rich SET note = note + 1 WHERE number = 1 OR number = 3",
			"UPDATE rich r SET r.note = r.note + number",
			"UPDATE doubled SET note = twice ORDER BY twice DESC LIMIT 1", "INSERT INTO rich VALUES (6, 1), (7, 9)",
			"INSERT INTO rich (note, number) SELECT 8, id + 7 FROM rates",
			"INSERT INTO rich SET number = 7, note = 1 ON DUPLICATE KEY UPDATE note = rich.note + VALUES(note)", "REPLACE everyone (id) VALUES (2)",
			"UPDATE rich SET number = number + 21",
			"DELETE FROM " + g.name + ".doubled WHERE twice < 17", "DELETE FROM rich WHERE EXISTS (SELECT 1 FROM rates WHERE rate = rich.note)",
			"UPDATE percent SET p = p + 1",
			"UPDATE rich SET balance = 0", "UPDATE doubled SET twice = 0", "INSERT INTO doubled (number) VALUES (50)", "DELETE FROM totals",
			"INSERT INTO amounts VALUES (1)", "CREATE VIEW turned AS SELECT what, account FROM history", "INSERT INTO turned () VALUES (41, 42)",
			"UPDATE checked SET note = 'checked'", "CREATE VIEW dated AS SELECT id, balance AS day FROM accounts",
			"UPDATE dated SET day = EXTRACT(DAY FROM '2024-01-01' + INTERVAL day DAY) WHERE id = 6",
			"UPDATE rates JOIN rich r ON r.number > rates.id SET r.note = r.note + rate",
			"UPDATE rich, everyone e, rates SET rate = e.balance WHERE e.id = rich.number AND e.id = 6", "INSERT INTO history VALUES (26, ''), (1, '')",
			"DELETE doubled FROM doubled JOIN history ON account = doubled.number",
			"INSERT INTO some_parts VALUES (1), (2), (3)", "DELETE FROM some_parts WHERE n < 3", "SELECT * FROM parts", "DELETE FROM checked WHERE id < 2",
		} {
			w.alike(sql, "SELECT * FROM accounts")
		}
		w.alikeWith("UPDATE rich SET note = ? WHERE number > ?", 77, 0)
		g.connect().fails(refused, "UPDATE checked SET balance = 0", "CHECK OPTION")
	})
}

func TestInsertsThroughAViewAreHeldToItsColumns(t *testing.T) {
	onBank(t, func(g *runningProxy, w *twin) {
		w.succeed("CREATE VIEW twice AS SELECT id, balance, balance AS again FROM accounts", "CREATE VIEW everyone AS SELECT * FROM accounts",
			"CREATE VIEW turned AS SELECT what, account FROM history")
		w.alike("INSERT INTO twice (id) VALUES (77)", "INSERT INTO twice SET id = 78, again = 3", "INSERT INTO twice (id, balance, again) VALUES (79, 1, 2)",
			"INSERT INTO turned VALUES ('a', 1)", "INSERT INTO turned VALUES ()", "INSERT INTO turned () VALUES (), ()", "INSERT INTO turned VALUES ('b', 2)",
			"INSERT INTO everyone VALUES ()", "INSERT INTO everyone (note) VALUES ('')")
		const unknown = "UPDATE twice SET balance = 1 WHERE twice.note = ''"
		equal(t, g.connect().try(unknown).Error(), connect(t, g.oracleDSN()).try(unknown).Error())
	})
}

func TestAWriteThroughAViewSparesTheRowsThatItHides(t *testing.T) {
	onBank(t, func(g *runningProxy, w *twin) {
		w.succeed("CREATE VIEW few AS SELECT * FROM accounts WHERE id < 3", "CREATE VIEW of_few AS SELECT * FROM few",
			"CREATE VIEW blank AS SELECT * FROM history WHERE what = ''")
		w.alike("INSERT INTO few (id) VALUES (4) ON DUPLICATE KEY UPDATE balance = 1", "REPLACE INTO blank VALUES (1, ''), (2, ''), (4, '')")
		for _, sql := range []string{"REPLACE INTO few VALUES (4, 9, '')", "REPLACE INTO of_few VALUES (5, 9, '')"} {
			if g.flavor == sandbox.MariaDB {
				w.alike(sql)
			} else {
				g.connect().fails(refused, sql, "hides")
			}
		}
		w.alike("DELETE FROM few USING few JOIN history ON account = few.id")
	})
}

func TestASubqueryReadsTheTargetThroughAView(t *testing.T) {
	onBank(t, func(_ *runningProxy, w *twin) {
		w.succeed("CREATE VIEW few AS SELECT * FROM accounts WHERE id < 3", "CREATE VIEW of_few AS SELECT id + 0 AS id FROM few",
			"CREATE ALGORITHM = TEMPTABLE VIEW buffered AS SELECT * FROM few", "CREATE VIEW highest AS SELECT MAX(id) AS id FROM few")
		for _, source := range []string{"few", "of_few", "buffered", "highest", "(SELECT id FROM few) d"} {
			w.alike("BEGIN", "UPDATE accounts SET balance = 1 WHERE id IN (SELECT id FROM "+source+")",
				"INSERT INTO accounts (id) VALUES ((SELECT MAX(id) + 9 FROM "+source+"))",
				"DELETE FROM accounts WHERE id IN (SELECT id FROM "+source+")", "SELECT * FROM accounts", "ROLLBACK")
		}
	})
}

func TestACTEDoesNotCaptureAViewsTable(t *testing.T) {
	onBank(t, func(g *runningProxy, w *twin) {
		w.succeed("CREATE VIEW few AS SELECT * FROM accounts WHERE id < 4", "CREATE VIEW of_few AS SELECT * FROM few",
			"CREATE VIEW percent AS SELECT * FROM rates", "INSERT INTO history VALUES (1, ''), (2, ''), (5, '')")
		w.alike("WITH accounts AS (SELECT * FROM accounts WHERE id = 1) SELECT id FROM few", "WITH rates AS (SELECT 5 AS id, 6 AS rate) SELECT * FROM percent",
			"WITH few AS (SELECT 1 AS id), accounts AS (SELECT 2 AS id) SELECT * FROM of_few",
			"WITH accounts (id, n) AS (SELECT 1, 2) SELECT few.id, accounts.n, (SELECT MAX(n) FROM accounts) FROM few JOIN accounts USING (id)",
			"WITH RECURSIVE accounts (id) AS (SELECT 2 UNION SELECT id + 1 FROM accounts WHERE id < 5) SELECT id FROM of_few JOIN accounts USING (id)",
			"DELETE FROM history WHERE account IN (WITH accounts AS (SELECT 1 AS id, 0 AS balance, '' AS note) SELECT id FROM few)")
		c := g.connect()
		c.fails(refused, "CREATE VIEW v AS WITH accounts AS (SELECT 1 AS id) SELECT id FROM "+g.name+".accounts")
		c.fails(refused, "CREATE PROCEDURE p() WITH plain AS (SELECT 1 AS id) SELECT id FROM "+g.name+".plain", "CTE")
		w.alike("CREATE VIEW v AS WITH accounts AS (SELECT id FROM " + g.name + ".accounts) SELECT COUNT(*) AS n FROM history")
	})
}

func TestAViewKeepsTheBytesOfItsLiterals(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: id, algorithm: mod}").serve()
		w := g.twin()
		w.succeed("SET NAMES utf8mb4", "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9) COLLATE utf8mb4_bin, b VARBINARY(9), n INT)",
			"INSERT INTO t (id, s, b) VALUES (1, '👍', 'ÿ'), (2, '?', 0xff), (3, '????', '?'), (4, 'é', 0xe9), (5, '', 'é')",
			"CREATE VIEW liked AS SELECT * FROM t WHERE s = '👍' WITH CHECK OPTION", "CREATE VIEW bytes AS SELECT * FROM t WHERE b IN (_binary'ÿ', _binary 0xff)",
			"CREATE VIEW listed AS SELECT id, '👍' AS s, _binary'ÿ' AS b, HEX(_latin1'é') AS h, _binary'a' = 'A' AS same FROM t",
			"SET NAMES latin1", "CREATE VIEW narrow AS SELECT id, n, LENGTH('\xe9') AS l, '\xe9' = '\xc9' AS same FROM t WHERE b = '\xe9' OR s = _utf8mb4'👍'",
			"SET NAMES utf8mb3", "CREATE VIEW basic AS SELECT * FROM t WHERE s IN ('é', _utf8mb4'👍')", "SET NAMES utf8mb4")
		w.alike("SELECT * FROM listed")
		for _, view := range []string{"liked", "bytes", "narrow", "basic"} {
			w.alike("SELECT * FROM "+view, "BEGIN", "UPDATE "+view+" SET n = 1", "SELECT * FROM t", "DELETE FROM "+view, "SELECT * FROM t", "ROLLBACK")
		}
		w.alike("SET NAMES utf8mb3", "SELECT id FROM basic", "SET NAMES latin1", "SELECT id FROM narrow")
		g.connect("charset=utf8mb3").fails(refused, "SELECT id FROM liked", "utf8mb4")
	})
}

func TestASeparatorThatAViewHasInLatin1IsRightOrRefused(t *testing.T) {
	onBank(t, func(g *runningProxy, w *twin) {
		w.succeed("SET NAMES latin1", "CREATE VIEW listed AS SELECT GROUP_CONCAT(id ORDER BY id SEPARATOR '\xe9') AS ids FROM accounts", "SET NAMES utf8mb4")
		if g.flavor == sandbox.MariaDB {
			w.alike("SELECT * FROM listed")
		} else {
			g.connect().fails(refused, "SELECT * FROM listed", "SEPARATOR")
		}
	})
}
