package test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

const clubTables = `members: {key: id, algorithm: mod, lookups: [phone, [region, number], born]}
	carts: {parent: members, key: member_id}
	items: {parent: carts, key: cart_id}
	coupons: {parent: carts, key: cart_id}
	tickets: {key: member_id, algorithm: mod, split: {tables: 2, key: seat, algorithm: mod}, lookups: [id]}
	copies: {key: id, algorithm: mod}`

// club has 24 members. Some rows lack their parents, and some values have passed from row to row, so that entries are stale.
var club = []string{
	`CREATE TABLE members (id INT PRIMARY KEY, email VARCHAR(40) COLLATE utf8mb4_general_ci UNIQUE, phone VARBINARY(8), region INT, number BIGINT, born DATE,
		url VARCHAR(90) COLLATE utf8mb4_general_ci, friend VARCHAR(40) COLLATE utf8mb4_general_ci, n INT NOT NULL DEFAULT 0,
		UNIQUE (url(4)), KEY (phone), KEY (region, number), KEY (born))`,
	"CREATE TABLE carts (id INT PRIMARY KEY, member_id INT, n INT NOT NULL DEFAULT 0, KEY (member_id))",
	"CREATE TABLE items (id INT AUTO_INCREMENT PRIMARY KEY, cart_id INT, n INT NOT NULL DEFAULT 0, KEY (cart_id))",
	"CREATE TABLE coupons (cart_id INT, code INT PRIMARY KEY, KEY (cart_id))",
	"CREATE TABLE tickets (id INT AUTO_INCREMENT PRIMARY KEY, member_id INT NOT NULL, seat INT NOT NULL, n INT NOT NULL DEFAULT 0)",
	"CREATE TABLE copies (id INT PRIMARY KEY, n INT)",
	"INSERT INTO members (id, email, phone, region, number, born, url, friend)" +
		valuesUpTo(24, "#, 'm#', NULLIF(# DIV 2, 3), # % 3, NULLIF(# DIV 3, 2), '2000-01-01' + INTERVAL # DIV 2 DAY, '#.org/a', CONCAT('M', 25 - #)"),
	"INSERT INTO carts (id, member_id)" + valuesUpTo(24, "#, NULLIF(# * 7 % 27, 1)"),
	"INSERT INTO items (id, cart_id)" + valuesUpTo(40, "#, NULLIF(# * 5 % 28, 2)"),
	"INSERT INTO coupons" + valuesUpTo(14, "2 * #, #"),
	"INSERT INTO tickets (id, member_id, seat)" + valuesUpTo(24, "#, # * 3 % 13, # DIV 2"),
	"UPDATE members SET email = NULL WHERE id IN (5, 6, 7)", "UPDATE members SET email = 'm5' WHERE id = 6", "UPDATE members SET email = 'm6' WHERE id = 5",
	"UPDATE members SET email = 'x' WHERE id = 8", "UPDATE members SET email = 'm8' WHERE id = 7",
	"UPDATE members SET email = NULL WHERE id = 7", "UPDATE members SET email = 'm8' WHERE id = 8",
}

// A seeker makes statements that find rows by indexes and parents.
type seeker struct{ generator }

func (g *seeker) number() string {
	n := int64(g.IntN(30) - 1)
	switch g.IntN(12) {
	case 0:
		return g.param(nil, "NULL")
	case 1:
		return g.param(fmt.Sprint(n), fmt.Sprintf("'%d'", n))
	case 2:
		return g.pick("2.5", "4.0", "1 + 2", "3e0", "@five", "' 7'")
	}
	return g.param(n, fmt.Sprint(n))
}

func (g *seeker) text(format string) string {
	text := fmt.Sprintf(format, g.IntN(27))
	switch g.IntN(12) {
	case 0:
		return g.param(nil, "NULL")
	case 1:
		text = strings.ToUpper(text) + "  "
	case 2:
		return g.pick("CONCAT('"+text+"')", "_utf8mb4'"+text+"'", "BINARY '"+text+"'", "'"+text+"' COLLATE utf8mb4_bin")
	}
	return g.param(text, "'"+text+"'")
}

func (g *seeker) compares(column string, value func() string) string {
	switch g.IntN(6) {
	case 0:
		return column + " IN (" + value() + ", " + value() + ", " + value() + ")"
	case 1:
		return value() + " <=> " + column
	}
	return column + " = " + value()
}

func (g *seeker) ofMember() string {
	small := func() string { return g.pick("0", "1", "2", "3", "NULL") }
	switch g.IntN(12) {
	case 0:
		return "(" + g.ofMember() + g.pick(" OR ", " OR ", " AND ") + g.ofMember() + ")"
	case 1:
		return g.compares("m.id", g.number)
	case 2:
		return g.compares("m.phone", func() string { return fmt.Sprintf(g.pick("'%d'", "'%d'", "%d", "'%d '"), g.IntN(14)) })
	case 3:
		return g.compares("m.region", small) + " AND " + g.compares("m.number", small)
	case 4:
		return fmt.Sprintf(g.pick("(m.number, m.region) IN ((%s, %s), (%s, %s))", "((m.region, m.number) = (%s, %s) OR (%s, %s) <=> (m.region, m.number))"),
			small(), small(), small(), small())
	case 5:
		return g.compares("m.born", func() string {
			return fmt.Sprintf(g.pick("'2000-01-%02d'", "DATE '2000-01-%02d'", "200001%02d", "'2000-01-%02d 00:00:00'"), 1+g.IntN(15))
		})
	case 6:
		return g.compares("m.url", func() string { return g.text("%d.org/a") })
	}
	return g.compares("m.email", func() string { return g.text("m%d") })
}

func (g *seeker) query() string {
	shape := g.pick(
		"SELECT * FROM members m WHERE ?m", "SELECT * FROM members m WHERE ?m", "SELECT id FROM members m WHERE ?m AND id % 2 = 0 FOR UPDATE",
		"SELECT COUNT(*), MAX(id) FROM members m WHERE ?m", "SELECT COUNT(DISTINCT region) FROM members m WHERE ?m",
		"UPDATE members m SET n = n + 1 WHERE ?m", "UPDATE members m SET n = n WHERE ?m", "UPDATE members m SET n = n + 1 WHERE ?m ORDER BY id LIMIT 1",
		"REPLACE INTO copies SELECT id, n FROM members m WHERE ?m", "DELETE x FROM copies x JOIN members m USING (id) WHERE ?m",
		"SELECT * FROM members m JOIN carts c ON c.member_id = m.id LEFT JOIN items i ON i.cart_id = c.id WHERE ?m",
		"SELECT c.id, m.id FROM carts c LEFT JOIN members m ON c.member_id = m.id AND ?m WHERE ?c",
		"SELECT m.id, f.id FROM members m JOIN members f ON f.email = m.friend WHERE ?m",
		"SELECT m.id, t.id FROM members m JOIN tickets t ON t.member_id = m.id WHERE ?m",
		"SELECT id FROM members m WHERE ?m UNION SELECT id FROM carts c WHERE ?c",
		"SELECT * FROM (SELECT * FROM members) m WHERE ?m",
		"SELECT * FROM carts c WHERE ?c", "SELECT * FROM items i WHERE ?i", "SELECT * FROM items i WHERE ?i LOCK IN SHARE MODE",
		"UPDATE items i SET n = n + 1 WHERE ?i", "UPDATE items i JOIN carts c ON c.id = i.cart_id SET i.n = c.n + i.n + 1 WHERE ?c",
		"SELECT * FROM items i LEFT JOIN carts c ON c.id = i.cart_id WHERE ?i", "SELECT * FROM items i NATURAL JOIN coupons WHERE ?i",
		"SELECT * FROM items i JOIN coupons u USING (cart_id) WHERE ?i", "SELECT i.*, c.* FROM items i JOIN carts c ON c.id = i.id WHERE ?i",
		"SELECT id FROM items i WHERE NOT EXISTS (SELECT * FROM carts WHERE carts.id = i.cart_id) AND id > 3",
		"SELECT c.id, COUNT(*) FROM carts c JOIN items i ON c.id = i.cart_id JOIN coupons u ON u.cart_id = c.id WHERE ?c GROUP BY c.id",
		"SELECT * FROM tickets t WHERE ?t", "SELECT * FROM tickets t WHERE ?t FOR UPDATE", "UPDATE tickets t SET n = n + 1 WHERE ?t",
		"SELECT t.id, m.email FROM tickets t JOIN members m ON m.id = t.member_id WHERE ?t")
	return regexp.MustCompile(`\?\w`).ReplaceAllStringFunc(shape, func(of string) string {
		if of == "?m" {
			return g.ofMember()
		}
		columns := map[string][]string{"?c": {"c.id", "c.member_id"}, "?i": {"i.cart_id"}, "?t": {"t.id"}}[of]
		return g.compares(g.pick(columns...), g.number)
	})
}

// seek compares n statements outside a transaction, and as many at each isolation level.
func (w *twin) seek(n int) {
	g := seeker{generator{Rand: rand.New(rand.NewPCG(*seed, 1))}}
	w.same("SET @five = 5, sql_mode = ''")
	for _, level := range []string{"", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"} {
		for i := range n {
			if level != "" && i%4 == 0 {
				w.same("COMMIT", "SET TRANSACTION ISOLATION LEVEL "+level, "BEGIN")
			}
			sql, args := g.statement(g.query)
			w.check(sql, false, args)
		}
		w.same("COMMIT")
	}
	w.same("SELECT * FROM members", "SELECT * FROM items", "SELECT * FROM tickets", "SELECT * FROM copies")
	w.answered(1)
}

func TestRowsAreFoundByIndexesAndParents(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w := s.cluster(t, clubTables).serve().twin()
		w.succeed(club...)
		w.seek(80 * *rounds)
		w.same("SET sql_select_limit = 0", "UPDATE members SET n = n + 1 WHERE email IN ('m1', 'm2')", "SELECT id FROM members WHERE email = 'm3' LIMIT 1")
		w.same("SET sql_select_limit = DEFAULT", "SELECT @id := id FROM members WHERE email = 'm8'", "SELECT @id",
			"SELECT SQL_CALC_FOUND_ROWS id FROM members WHERE phone = '5' ORDER BY id LIMIT 1", "SELECT FOUND_ROWS() + 0")
		w.same("LOCK TABLES members WRITE", "SELECT id FROM members WHERE email = 'm8'", "UPDATE members SET n = 0 WHERE phone = '5'", "UNLOCK TABLES")
		w.same("START TRANSACTION READ ONLY", "SELECT id FROM members WHERE phone = '5'", "SELECT id FROM members WHERE phone = '6' LOCK IN SHARE MODE", "COMMIT")
		if s.flavor == sandbox.MariaDB {
			w.same("DELETE FROM members WHERE email = 'm8' RETURNING id", "DELETE FROM items WHERE cart_id = 5 RETURNING *")
		}
	})
}

func TestAStatementByAValueNeedsTwoShardsOfEight(t *testing.T) { needTwoShardsOf(t, 8) }

func TestAStatementByAValueNeedsTwoShardsOfSixtyFour(t *testing.T) { needTwoShardsOf(t, 64) }

func needTwoShardsOf(t *testing.T, shards int) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, clubTables, slices.Repeat(s.servers[:2], shards/2)...)
		g := c.serve()
		w, app := g.twin(), g.connect()
		w.succeed(club...)
		w.succeed("INSERT INTO members (id, email)"+valuesUpTo(5, "100 + #, 'm11'")+" ON DUPLICATE KEY UPDATE n = 0", // which must leave no false leads
			"INSERT IGNORE INTO members (id, email) VALUES (101, 'm12'), (102, 'm11')", "INSERT IGNORE INTO members (id, email) VALUES (103, 'm12')")
		w.same("SET lock_wait_timeout = 1")
		var lockers []*client
		for i := range c.shards {
			lockers = append(lockers, c.shard(i))
		}
		for _, sql := range []string{
			"SELECT * FROM members WHERE email = 'M11'", "SELECT * FROM members WHERE email = 'nobody'", "UPDATE members SET n = 1 WHERE email = 'm12'",
			"SELECT * FROM members WHERE region = 1 AND number = 4 FOR UPDATE", "DELETE FROM items WHERE cart_id = 5", "SELECT * FROM items WHERE cart_id = 99",
			"SELECT * FROM carts c JOIN items i ON i.cart_id = c.id JOIN members m ON m.id = c.member_id WHERE c.id = 7",
			"SELECT * FROM tickets WHERE id = 9 FOR UPDATE",
		} {
			needed := slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(` s\d+ `).FindAllString(app.text("EXPLAIN ROUTE "+sql), -1))))
			if len(needed) > 2 {
				t.Fatalf("%s needs%v", sql, needed)
			}
			for i, locker := range lockers {
				if !slices.Contains(needed, fmt.Sprintf(" s%d ", i)) {
					locker.exec("LOCK TABLES members WRITE, carts WRITE, items WRITE, tickets_0 WRITE, tickets_1 WRITE, _shardgate_entries WRITE")
				}
			}
			w.succeed(sql, "BEGIN", sql, "COMMIT")
			for _, locker := range lockers {
				locker.exec("UNLOCK TABLES")
			}
		}
	})
}

// pass gives a member's email to another.
func (c *client) pass(email string, from, to int) {
	c.t.Helper()
	c.exec("BEGIN", fmt.Sprint("UPDATE members SET email = NULL WHERE id = ", from),
		fmt.Sprintf("UPDATE members SET email = '%s' WHERE id = %d", email, to), "COMMIT")
}

func TestALookupKeepsToItsTransaction(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, clubTables).serve()
		a, b := g.connect(), g.connect()
		a.exec(club...)
		const byEmail, byPhone = "SELECT id FROM members WHERE email = ?", "SELECT id FROM members WHERE phone = ? ORDER BY id"
		for i, begin := range []string{"BEGIN", "START TRANSACTION READ ONLY", "START TRANSACTION WITH CONSISTENT SNAPSHOT"} {
			email, fresh, id := fmt.Sprint("m", 10+i), fmt.Sprint("new", i), 100+4*i
			a.exec(begin)
			a.expect(fmt.Sprint(10+i), byEmail, email)
			b.pass(email, 10+i, 13+i)
			a.expect(fmt.Sprint(10+i), byEmail, email)
			a.exec("COMMIT")
			a.expect(fmt.Sprint(13+i), byEmail, email)

			a.exec(begin)
			a.expect("", byPhone, fresh)
			b.exec(fmt.Sprintf("INSERT INTO members (id, phone) VALUES (%d, '%s'), (%[1]d + 1, '%s'), (%[1]d + 2, '%s')", id, fresh))
			a.expect("", byPhone, fresh)
			a.exec("COMMIT")
		}
		for _, level := range []string{"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"} {
			a.exec("SET TRANSACTION ISOLATION LEVEL "+level, "BEGIN")
			a.expect("", byEmail, "own")
			a.exec("INSERT INTO members (id, email, phone) VALUES (201, 'own', 'own'), (202, NULL, 'own'), (203, NULL, NULL), (204, NULL, NULL)")
			a.expect("201", byEmail, "own")
			a.expect("201; 202", byPhone, "own")
			for id := 201; id <= 204; id++ { // one of them on the connection that has just peeked
				b.expect("", byEmail, "own")
				b.expect("", "SELECT id FROM members WHERE id = ?", id)
				b.expect("", "SELECT id FROM members WHERE email = 'nobody' OR id = ?", id)
			}
			a.exec("ROLLBACK")
		}

		// A row that it has changed is one that it sees, though its snapshot is older.
		a.exec("BEGIN")
		a.expect("", byEmail, "late")
		b.exec("INSERT INTO members (id, email) VALUES (203, 'late')")
		a.exec("UPDATE members SET n = 1 WHERE email = 'late'")
		if got, err := a.tryText(byEmail, "late"); got != "203" && errorNumber(err) != 1213 {
			t.Errorf("got %q, %v", got, err)
		}
		a.exec("ROLLBACK")
	})
}

func TestALockingLookupKeepsItsValueOut(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, clubTables).serve()
		a, b := g.connect(), g.connect()
		a.exec(club...)
		a.exec("DELETE FROM members WHERE id = 20")
		for i, pair := range [][2]string{
			{"SELECT id FROM members WHERE email = 'new' FOR UPDATE", "INSERT INTO members (id, email) VALUES (101, 'new')"},
			{"UPDATE members SET n = 1 WHERE email = 'm20'", "INSERT INTO members (id, email) VALUES (102, 'm20')"},
			{"SELECT id FROM members WHERE phone = '4' LOCK IN SHARE MODE", "INSERT INTO members (id, phone) VALUES (103, '4')"},
		} {
			a.exec("BEGIN", pair[0])
			done := b.start(pair[1])
			g.awaitsRowLock("INSERT")
			if i == 0 { // which must not wait for that entry
				b := g.connect()
				b.expect("", "SELECT id FROM members WHERE email = 'new' FOR UPDATE SKIP LOCKED")
				b.expect("", "SELECT id FROM members WHERE email = 'new' FOR UPDATE NOWAIT")
			}
			a.exec("COMMIT")
			must(t, <-done)
		}
	})
}

func TestLookupsTakeEveryKindOfValue(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		kinds := map[string][]string{
			"BIGINT UNSIGNED": {"18446744073709551615", "0", "'9007199254740993'"}, "TINYINT": {"-128", "-1", "127"},
			"DATETIME(3)": {"'2020-01-02 03:04:05.600'", "'2020-01-02'", "TIMESTAMP '2020-01-03 00:00:01'"}, "BINARY(2)": {"X'6100'", "'ab'", "X'0000'"},
			"CHAR(4) CHARSET latin1": {"'é'", "'A '", "''"}, "VARCHAR(40) COLLATE utf8mb4_bin": {"'🙂'", "'a '", "'" + strings.Repeat("long", 10) + "'"},
			"DECIMAL(4, 1)": {"1.50", "2", "'3'"}, "ENUM('x', 'y', 'z')": {"'X'", "2", "'z'"},
		}
		if s.flavor == sandbox.MariaDB {
			kinds["UUID"] = []string{"'123e4567-e89b-12d3-a456-426655440000'", "'F81D4FAE7DEC41D0A76500A0C91E6B00'", "X'123e4567e89b12d3a456426655440001'"}
			kinds["INET6"] = []string{"'2001:db8::'", "'0:0:0:0:0:0:0:1'", "'::ffff:1.2.3.4'"}
		}
		var columns, queries []string
		rows := [][]string{{"1"}, {"2"}, {"3"}}
		for kind, values := range kinds {
			name := fmt.Sprint("c", len(columns))
			columns = append(columns, name+" "+kind+" UNIQUE")
			for i, value := range values {
				rows[i], queries = append(rows[i], value), append(queries, fmt.Sprintf("SELECT id FROM t WHERE %s = %s", name, value))
			}
			queries = append(queries, fmt.Sprintf("SELECT a.id FROM t a JOIN t b USING (%s) WHERE b.id = 2", name))
		}
		w := s.cluster(t, "t: {key: id, algorithm: mod}").serve().twin()
		w.succeed("CREATE TABLE t (id INT PRIMARY KEY, " + strings.Join(columns, ", ") + ")")
		for _, row := range rows {
			w.succeed("INSERT INTO t VALUES (" + strings.Join(row, ", ") + ")")
		}
		w.succeed(queries...)
	})
}

func TestAWriteByAValueIsAWriteToOneShard(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, relayTables)
		c.serve().connect().startRelay()
		c.extra = "transactions: {multi_shard_writes: false}"
		app := c.serve().connect()
		for _, column := range []string{"token", "team"} {
			for value := range 4 {
				app.exec(fmt.Sprintf("UPDATE runners SET n = n + 1 WHERE %s = %d", column, value))
			}
		}
		app.expect("6", "SELECT SUM(n) FROM runners")
		app.fails(refused, "UPDATE runners SET n = 0 WHERE token IN (1, 2)", "multi_shard_writes")
	})
}
