package test

import (
	"fmt"
	"testing"
)

func TestStraysAreFoundByAnyKindOfKey(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, ops := s.growing(t, "kinds: {global: true}\nsorts: {global: true}\nt: {key: owner, algorithm: mod, unique: local}")
		w := g.twin()
		w.agree("CREATE TABLE kinds (id INT PRIMARY KEY)", "INSERT INTO kinds"+valuesUpTo(100, "#"),
			"CREATE TABLE sorts (id INT PRIMARY KEY, kind INT, FOREIGN KEY (kind) REFERENCES kinds (id) ON DELETE CASCADE)", "INSERT INTO sorts"+valuesUpTo(100, "#, #"),
			`CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, owner INT, day DATE, room INT, token BINARY(4) UNIQUE, url TEXT, n INT,
				twice INT AS (n * 2) STORED UNIQUE, sort INT, UNIQUE (day, room), UNIQUE (url(100)), FOREIGN KEY (sort) REFERENCES sorts (id))`,
			"INSERT INTO t (id, owner, day, room, token, url, n, sort)"+valuesUpTo(100, "#, #, '2024-01-01', #, CHAR(200, #), CONCAT(#, REPEAT('x', 200)), #, #"))
		ops.exec("RESHARD START")
		ops.reaches("ready")
		ops.exec("RESHARD SWITCH")
		w.agree("SET lc_messages = 'de_DE'")
		row := 3 // the row 6n+3 has gone from s1 to s0, and the owner 1 is on s1
		for _, statement := range []string{
			"INSERT INTO t (id, owner, day, room) VALUES (1000 + %d, 1, '2024-01-01', %[1]d)",
			"INSERT INTO t (id, owner, token) VALUES (1000 + %d, 1, CHAR(200, %[1]d))",
			"INSERT INTO t (id, owner, url) VALUES (1000 + %d, 1, CONCAT(%[1]d, REPEAT('x', 150)))", "INSERT INTO t (id, owner, n) VALUES (1000 + %d, 1, %[1]d)",
			"INSERT INTO t (id, owner) VALUES (%d, 1)", "UPDATE t SET room = %d WHERE owner = 1 AND id = 1", "UPDATE t SET token = CHAR(200, %d) WHERE id = 1",
			"DELETE FROM kinds WHERE id = %d", "DELETE s FROM sorts s JOIN kinds k ON k.id = s.kind WHERE k.id = %d", "REPLACE INTO sorts VALUES (%d, 1)",
		} {
			w.same(fmt.Sprint("DELETE FROM t WHERE id = ", row), fmt.Sprintf(statement, row))
			row += 6
		}
		w.alike(fmt.Sprintf("INSERT INTO t (id, owner) VALUES (%d, 1)", row), "UPDATE t SET room = 7 WHERE id = 1", "DELETE FROM kinds WHERE id = 7")
		ops.exec("RESHARD FINISH")
		ops.reaches("done")
		w.agree("SELECT * FROM t ORDER BY id")
	})
}
