package test

import (
	"fmt"
	"testing"

	"shardgate/internal/sandbox"
)

// expectPlaced checks that every row is on the shard that its key leads to.
func (g *runningProxy) expectPlaced() {
	g.Helper()
	g.admin().expect("", "CHECK SHARDS")
}

// alikeWith is alike for a prepared statement.
func (w *twin) alikeWith(sql string, args ...any) {
	w.Helper()
	if grade, _ := w.Compare(sql, false, args); grade.Verdict != "same" {
		w.Errorf("%s %v: %s %s", sql, args, grade.Verdict, grade.Detail)
	}
}

func TestUpsertsAsORMsWriteThem(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, `t: {key: owner, algorithm: mod}
			users: {key: id, algorithm: mod, split: 2}
			tags: {key: name, algorithm: hash}`).serve()
		w, c := g.twin(), g.connect()
		w.succeed("CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, owner INT NOT NULL, n INT)", "CREATE TABLE tags (name VARCHAR(9) PRIMARY KEY, n INT)",
			"CREATE TABLE users (id INT PRIMARY KEY AUTO_INCREMENT, n INT)",
			"INSERT INTO t VALUES (1, 1, 0), (2, 2, 0), (3, 3, 0)", "INSERT INTO users VALUES (1, 0), (2, 0)", "INSERT INTO tags VALUES ('a', 0), ('b', 0)")
		upserts := []string{
			"t VALUES (1, 1, 5) %s id = 1, owner = 1, n = 5", "t VALUES (1, 2, 6) %s id = '1', owner = 2, n = 6", "t VALUES (9, 3, 1) %s id = 9, owner = 3",
			"t VALUES (2, 7, 1), (3, 3, 1) %s `t`.`id` = `t`.`id`, owner = (VALUES(`owner`)), n = n + 1", "t VALUES (3, 3, 1) %s owner = owner + 4",
			"t VALUES (3, 0, 1) %s owner = IF(n > 100, VALUES(owner), owner), n = 8", "users VALUES (2, 1) %s id = 2, n = 3",
			"tags VALUES ('A', 1) %s name = 'A'", "tags VALUES ('a', 1), ('b', 2), ('c', 3) %s name = COALESCE(UPPER(VALUES(name)), name)",
			"tags VALUES ('d', LAST_INSERT_ID(1)) %s n = LAST_INSERT_ID(n + 1)", "tags VALUES ('d', LAST_INSERT_ID(1)) %s n = LAST_INSERT_ID(n + 1)",
			"tags VALUES ('a', 1), ('b', 1), ('c', 1), ('d', 1) %s n = LAST_INSERT_ID(LAST_INSERT_ID() * 2 + n)",
			"users VALUES (2, 1), (1, 1) %s id = LAST_INSERT_ID(id), n = n + 1", "t VALUES (3, 1, 1), (2, 2, 1) %s id = LAST_INSERT_ID(id), n = n + 1",
			"t VALUES (3, 3, 1) %s id = IFNULL(VALUES(id), id)", "users SELECT 2, 1 %s n = 2, n = IF(n, n, LAST_INSERT_ID(n))",
			"users VALUES (LAST_INSERT_ID(), 1) %s n = LAST_INSERT_ID(n + 1)", "t VALUES (3, 3, 1) %s owner = 4 * 1000000000000 * 1000000000000",
		}
		if s.flavor == sandbox.MySQL {
			upserts = append(upserts, "t VALUES (1, 3, 1), (2, 0, 2) AS new %s id = new.id, owner = `new`.`owner`",
				"t (n, owner, id) VALUES (7, 1, 1), (7, 2, 2) AS new (x, y, z) %s id = z, owner = new.y, n = x",
				"t SET id = 2, owner = 5 AS new (owner, id) %s id = new.owner, owner = new.id")
		} else {
			upserts = append(upserts, "t VALUES (3, 3, 1) %s owner = owner + 4 RETURNING *")
		}
		for _, upsert := range upserts {
			w.alike("INSERT INTO "+fmt.Sprintf(upsert, "ON DUPLICATE KEY UPDATE"), "SELECT LAST_INSERT_ID()",
				"SELECT * FROM t", "SELECT * FROM tags", "SELECT * FROM users")
		}
		w.alikeWith("INSERT INTO t VALUES (?, ?, ?) ON DUPLICATE KEY UPDATE id = ?, owner = ?, n = ?", 9, 2, 4, 9, 2, 4)
		w.alikeWith("INSERT INTO tags VALUES (?, ?) ON DUPLICATE KEY UPDATE name = ?, n = ?", "B", 4, "B", 4)

		for sql, reason := range map[string]string{
			"INSERT INTO t VALUES (9, 2, 1) ON DUPLICATE KEY UPDATE owner = 3":                        "another shard",
			"INSERT INTO t VALUES (9, 1, 1) ON DUPLICATE KEY UPDATE owner = 3":                        "another shard",
			"INSERT IGNORE INTO t VALUES (50, 0, 1), (9, 2, 1) ON DUPLICATE KEY UPDATE owner = n + 1": "another shard",
			"INSERT INTO t VALUES (9, 2, 1) ON DUPLICATE KEY UPDATE id = 60":                          "AUTO_INCREMENT",
			"INSERT INTO users VALUES (1, 1) ON DUPLICATE KEY UPDATE id = id + 8":                     "AUTO_INCREMENT",
		} {
			c.fails(refused, sql, reason)
		}
		if s.flavor == sandbox.MariaDB {
			c.exec("SET sql_mode = SIMULTANEOUS_ASSIGNMENT")
			c.fails(refused, "INSERT INTO t VALUES (9, 2, 1) ON DUPLICATE KEY UPDATE owner = owner + 1")
		}
		w.alike("SELECT * FROM t", "SELECT * FROM tags")
		g.expectPlaced()
	})
}

func TestKeysThatOnlyAServerCanConvert(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, `t: {key: id, algorithm: mod}
			texts: {key: k, algorithm: hash}
			days: {key: day, algorithm: range, ranges: [{below: 2020-01-01, shard: s1}, {shard: s2}]}`).serve()
		w := g.twin()
		w.succeed("CREATE TABLE t (n INT NOT NULL DEFAULT 7, id INT, note VARCHAR(9) DEFAULT 'none')",
			"CREATE TABLE texts (k VARCHAR(12))", "CREATE TABLE days (day DATE NOT NULL)")
		for _, mode := range []string{"DEFAULT", "''"} {
			w.succeed("SET @a = 0, @b = 0, sql_mode = " + mode)
			for _, rows := range []string{"(1, '41abc', 'a'), (2, 2, DEFAULT)", "(1, 0x10, 'b')", "(DEFAULT, '', DEFAULT)",
				"(3, n + 1, 'c')", "(NULL, 1, 'd'), (1, 2, 'd')",
				"(1, '2.5', 'e'), (1, 1e30, 'e')", "(@a := 5, @a + 1, 'f'), (@a := @a * 2, @a, 'f')", "(@b := 1, 1, 'g'), (@b := @b + 1, 2, 'g')"} {
				w.alike("INSERT INTO t VALUES "+rows, "SELECT ROW_COUNT(), @a, @b", "SELECT * FROM t")
			}
			w.alike("INSERT IGNORE INTO t SET id = 'x'", "SHOW WARNINGS", "SELECT * FROM t WHERE id = 0",
				"INSERT INTO texts VALUES (CAST(0.1 AS FLOAT))", "INSERT INTO texts VALUES (1e0 / 3), (2e-5), (1.50)", "SELECT * FROM texts",
				"INSERT INTO days VALUES ('0000-00-00'), ('2021-01-01')", "INSERT INTO days VALUES (0)", "INSERT INTO days VALUES ('never')",
				"INSERT INTO days VALUES ('2021-02-30')", "UPDATE days SET day = '0000-00-00' WHERE day > '2020-01-01'")
			for _, condition := range []string{"= '0000-00-00'", "< '1000-01-01'", "<= '0001-01-01'", "IS NULL",
				"= 0", "BETWEEN '0000-00-00' AND '2019-01-01'"} {
				w.alike("SELECT * FROM days WHERE day " + condition)
			}
		}
		w.alike("ALTER TABLE texts ADD e ENUM('a')", "INSERT INTO texts SELECT 'k', 'no member'", "SELECT k, e + 0 FROM texts", "ALTER TABLE texts DROP e")
		w.alikeWith("INSERT INTO t VALUES (?, ?, ?)", 1, "5 apples", "h")
		w.alikeWith("INSERT INTO texts VALUES (?)", 1.0/3)
		w.alike("SELECT * FROM t", "SELECT * FROM texts")
		if s.flavor == sandbox.MariaDB {
			w.alike("INSERT INTO t SELECT n, id + 1, note FROM t WHERE id < 0 RETURNING id, n + 1",
				"INSERT INTO t VALUES (1, 0x11, 'i'), (1, 2, 'i') RETURNING *")
			w.alikeWith("INSERT INTO t SELECT 1, ?, 'j' RETURNING id", 3)
		}
		g.expectPlaced()
	})
}

func TestAnUpsertsSubqueryRunsOnItsRowsShard(t *testing.T) {
	onBank(t, func(g *runningProxy, w *twin) {
		const counted = " ON DUPLICATE KEY UPDATE balance = (SELECT COUNT(*) FROM entries WHERE account = 1)"
		w.succeed("INSERT INTO entries VALUES (1, 1, 1), (2, 1, 2), (3, 2, 3)")
		w.alike("INSERT INTO accounts (id) VALUES (1)"+counted,
			"INSERT INTO accounts (id) VALUES (2), (3), (9) ON DUPLICATE KEY UPDATE balance = (SELECT rate + accounts.id FROM rates)")
		w.alikeWith("INSERT INTO accounts SET id = ? ON DUPLICATE KEY UPDATE note = (SELECT MAX(amount) FROM entries WHERE account = ?)", 2, 2)
		for _, sql := range []string{
			"INSERT INTO accounts (id) VALUES (2)" + counted, "INSERT INTO accounts (id) VALUES (1), (2)" + counted,
			"INSERT INTO accounts (id) VALUES (1) ON DUPLICATE KEY UPDATE balance = (SELECT COUNT(*) FROM entries)",
			"INSERT INTO entries VALUES (3, 1, 0) ON DUPLICATE KEY UPDATE amount = (SELECT balance FROM accounts WHERE id = 1)", // whose old row is elsewhere
		} {
			g.connect().fails(refused, sql, "subquery")
		}
	})
}

func TestAnInsertReportsTheIDOfALastRowThatChangesNothing(t *testing.T) {
	onBank(t, func(g *runningProxy, w *twin) {
		const update = " ON DUPLICATE KEY UPDATE amount = VALUES(amount)"
		w.succeed("INSERT INTO entries VALUES (2, 1, 7), (3, 2, 3)")
		proxied, direct := g.connect(), connect(t, g.oracleDSN())
		for _, sql := range []string{
			"INSERT INTO entries VALUES (2, 1, 1), (3, 2, 3)" + update, "INSERT INTO entries VALUES (2, 1, 1), (3, 2, 3)" + update,
			"INSERT INTO entries VALUES (2, 1, 2), (3, 3, 3)" + update,
			"INSERT IGNORE INTO entries VALUES (4, 1, 1), (3, 2, 1)", "INSERT IGNORE INTO entries VALUES (5, 1, 1), (3, 3, 1)",
			"INSERT INTO entries SELECT id + 10, id, 1 FROM accounts" + update, "INSERT INTO entries SELECT id + 20, id, 1 FROM accounts ORDER BY id",
		} {
			equal(t, proxied.insert(sql), direct.insert(sql))
		}
	})
}
