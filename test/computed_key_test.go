package test

import (
	"strings"
	"testing"
)

func TestKeysThatAreNoPlainLiteralsReachOneShard(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, `  seats: {key: k, algorithm: mod}
  tags: {key: name, algorithm: hash}
  days: {key: day, algorithm: range, ranges: [{below: 2020-01-01, shard: s0}, {shard: s1}]}
`)
		app, oracle := c.serve().connect(), connect(t, c.oracleDSN())
		for _, conn := range []*client{app, oracle} {
			conn.exec("SET NAMES utf8mb4 COLLATE utf8mb4_general_ci",
				"CREATE TABLE seats (k INT, id INT, PRIMARY KEY (k, id))", "INSERT INTO seats VALUES (0, 1), (6, 1), (7, 1), (7, 2), (8, 1)",
				"CREATE TABLE tags (name VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY)", "INSERT INTO tags VALUES ('a'), ('b'), ('7'), ('07'), ('7 x'), ('é')",
				"CREATE TABLE days (day DATE PRIMARY KEY)", "INSERT INTO days VALUES ('2019-01-01'), ('2999-01-01')",
				"SET @seven = 7, @a = 'A', @exact = 'a' COLLATE utf8mb4_bin", "DO LAST_INSERT_ID(7)")
		}
		for _, test := range []struct {
			query  string
			spread bool
		}{
			{query: "SELECT id FROM seats WHERE (k, id) = (7, 1)"},
			{query: "SELECT id FROM seats WHERE (id, k) IN ((1, 7), (2, 3 + 4))"},
			{query: "SELECT id FROM seats WHERE k = @seven"},
			{query: "SELECT id FROM seats WHERE k IN (@seven, 7)"},
			{query: "SELECT id FROM seats WHERE k = LAST_INSERT_ID()"},
			{query: "SELECT id FROM seats WHERE (@seven - 5) * 3 + 1 = k AND id > 0"},
			{query: "SELECT id FROM seats WHERE k = @unset"},
			{query: "SELECT name FROM tags WHERE name = N'a'"},
			{query: "SELECT name FROM tags WHERE name = @a"},
			{query: "SELECT name FROM tags WHERE name = LOWER('É')"},
			{query: "SELECT name FROM tags WHERE name = LEFT('ab', 1)"},
			{query: "SELECT day FROM days WHERE day > NOW() - INTERVAL 1 DAY"},
			{query: "SELECT name FROM tags WHERE name = @seven", spread: true},
			{query: "SELECT name FROM tags WHERE name = @exact", spread: true},
			{query: "SELECT id FROM seats WHERE k = 0 + '7 x'", spread: true},
			{query: "SELECT id FROM seats WHERE k = 15 / 2", spread: true},
			{query: "SELECT id FROM seats WHERE k = FLOOR(RAND()) + 7", spread: true},
		} {
			query := test.query + " ORDER BY 1"
			app.expect(oracle.text(query), query)
			if route := app.text("EXPLAIN ROUTE " + query); strings.Contains(route, "merge") != test.spread {
				t.Errorf("%s:\n%s", query, route)
			}
		}
		app.expect("1", "SELECT id FROM seats WHERE k = ? + 1 AND id = ?", 6, 1)
		app.expect("a", "SELECT name FROM tags WHERE name = LOWER(?)", "A")
		app.fails(1690, "SELECT id FROM seats WHERE k = 18446744073709551615 + @seven")
		app.exec("BEGIN", "DELETE FROM seats WHERE k = @seven + 1", "UPDATE seats SET k = 9 WHERE k = @seven - 1", "COMMIT")
		app.expect("23", "SELECT SUM(k) FROM seats")

		averages := "SELECT " + strings.Repeat("AVG(k), ", 600) + "(SELECT COUNT(*) FROM tags) FROM seats"
		oracle.exec("DELETE FROM seats WHERE k = 8", "UPDATE seats SET k = 9 WHERE k = 6")
		app.expect(oracle.text(averages), averages)
	})
}

func TestAKeyGetsNoGarbledDefault(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: k, algorithm: hash}\nu: {key: k, algorithm: hash}\nv: {key: k, algorithm: hash}").serve()
		w, c := g.twin(), g.connect()
		w.succeed("SET NAMES utf8mb4", "CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_bin DEFAULT '👍', n INT)",
			"CREATE TABLE u (k VARBINARY(9) DEFAULT 0xff0061, n INT)", "CREATE TABLE v (k VARCHAR(9) COLLATE utf8mb4_bin DEFAULT 'é', n INT)")
		c.fails(refused, "INSERT INTO t (n) VALUES (1)", "default")
		c.fails(refused, "INSERT INTO u VALUES ('a', 1), (DEFAULT, 2)", "default")
		w.alike("INSERT INTO t VALUES ('👍', 1)", "INSERT INTO v (n) VALUES (1)", "SELECT * FROM t", "SELECT * FROM u", "SELECT * FROM v")
	})
}
