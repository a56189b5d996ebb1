package test

import (
	"fmt"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"golang.org/x/sync/errgroup"

	"shardgate/internal/sandbox"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

func onStore(t *testing.T, test func(*runningProxy, *twin)) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, storeTables).serve()
		test(g, g.openStore())
	})
}

func TestVariablesThatQueriesSet(t *testing.T) {
	onStore(t, func(g *runningProxy, w *twin) {
		for _, sql := range []string{
			"SELECT @a := total, @b := status FROM orders WHERE customer = 3 AND id = 31", "SELECT COUNT(*), MAX(total) INTO @a, @b FROM orders WHERE id > 7",
			"SELECT name, id FROM customers ORDER BY id DESC LIMIT 1 INTO @a, @b", "SELECT SUM(total) FROM orders WHERE id < 50 INTO @a",
			"SELECT id INTO @a FROM orders WHERE id = 77 FOR UPDATE", "SELECT id INTO @a FROM orders WHERE id < 0", "SELECT text INTO @b FROM notes WHERE id = 2",
			"SET @a = (SELECT MIN(id) FROM orders o JOIN items ON order_id = o.id WHERE product = 4), @b := @a", "SET @a = (SELECT id FROM orders)",
			"SELECT id INTO @a FROM orders WHERE id > 8 ORDER BY id",
			"SET @a = @b := 1.50", "DO @a := 1e0, @b := X'ff'", "SET @a = 0", "SELECT @a := @a + 1 AS n, id FROM customers WHERE id > @a - 100 ORDER BY id",
			"UPDATE orders SET total = (@a := @a + 1) WHERE id < 40 ORDER BY id", "SELECT id, total FROM orders", "DELETE FROM notes WHERE id = (@b := 1)",
		} {
			w.alike(sql, "SELECT @a, HEX(@b), ROW_COUNT()", "SELECT id FROM orders WHERE id = @a")
		}
		if g.flavor == sandbox.MySQL {
			w.alike("SELECT id FROM orders WHERE id = 78 FOR UPDATE INTO @a", "SELECT @a")
		}
		g.connect().expect("NULL NULL", "SELECT @a, @b")
	})
}

func TestSessionFunctionsAnywhere(t *testing.T) {
	onStore(t, func(_ *runningProxy, w *twin) {
		for _, sql := range []string{
			"SELECT id FROM orders WHERE id < 30", "SELECT id FROM orders ORDER BY id LIMIT 5, 3", "SELECT SQL_CALC_FOUND_ROWS id FROM orders WHERE total > 9 ORDER BY id LIMIT 2",
			"SELECT SQL_CALC_FOUND_ROWS id FROM orders WHERE customer = 2 ORDER BY id LIMIT 2", "SELECT SQL_CALC_FOUND_ROWS status FROM orders GROUP BY status ORDER BY 1 LIMIT 1",
			"SELECT SQL_CALC_FOUND_ROWS o.id FROM orders o LEFT JOIN items i ON order_id = o.id ORDER BY o.id LIMIT 3", "SELECT SQL_CALC_FOUND_ROWS * FROM items LIMIT 0",
			"SELECT SQL_CALC_FOUND_ROWS id FROM orders ORDER BY id LIMIT 5000, 2",
		} {
			w.alike(sql, "SELECT FOUND_ROWS()", "SELECT id FROM orders WHERE id = FOUND_ROWS()")
		}
		for _, sql := range []string{
			"SELECT LAST_INSERT_ID(7), LAST_INSERT_ID()", "UPDATE notes SET id = LAST_INSERT_ID(id + 10) WHERE id = 2", "SET last_insert_id = 3",
			"UPDATE tags SET n = LAST_INSERT_ID(n + 1) WHERE name = 'other'", "UPDATE orders SET total = LAST_INSERT_ID(id) WHERE id = 150",
			"INSERT INTO orders (id, customer) VALUES (11, 1) ON DUPLICATE KEY UPDATE id = LAST_INSERT_ID(id)", "UPDATE products SET name = LAST_INSERT_ID(id) WHERE id = 4",
			"INSERT INTO notes VALUES (1, 'x') ON DUPLICATE KEY UPDATE id = LAST_INSERT_ID(id)", "INSERT INTO notes (text) VALUES (LAST_INSERT_ID())",
		} {
			w.alike(sql, "SELECT LAST_INSERT_ID(), ROW_COUNT(), @@identity")
		}
		w.alike("SET NAMES latin1", "SELECT COLLATION(USER()), COERCIBILITY(CURRENT_USER), CHARSET(DATABASE()), CONCAT(DATABASE(), 'a', @@character_set_client)",
			"SELECT 1 / 0, id FROM customers", "SHOW COUNT(*) ERRORS", "SELECT nothing", "SHOW COUNT(*) WARNINGS", "SELECT @@error_count")
	})
}

func TestEveryFormOfSet(t *testing.T) {
	onStore(t, func(g *runningProxy, w *twin) {
		const write = "UPDATE tags SET n = n + 1"
		w.alike("SET @@"+session.ReadOnlyVariable(sqltext.Dialect{MariaDB: g.flavor == sandbox.MariaDB})+" = 1", "BEGIN", write, "ROLLBACK", "BEGIN", write, "COMMIT",
			"SET NAMES latin1, sql_mode = (SELECT CONCAT(@@sql_mode, ',ANSI_QUOTES')), @x = 2", `SELECT "id", @x FROM notes`, "SET CHARACTER SET DEFAULT, sql_mode = DEFAULT")
		if g.flavor == sandbox.MariaDB {
			w.alike("SET STATEMENT div_precision_increment = 1 FOR SELECT id / 3 FROM customers", "SELECT 1 / 3", "BEGIN", "SELECT @@in_transaction", "COMMIT")
		}
		w.alike("SET collation_server = latin1_bin", "SET character_set_server = ascii", "SET sql_big_selects = 1", "SET max_join_size = 1000000",
			"SELECT @@collation_server, @@sql_big_selects, @@character_set_database FROM notes", "SET SESSION TRANSACTION READ ONLY", "LOCK TABLES tags WRITE")
		c := g.connect()
		if g.flavor == sandbox.MariaDB {
			c.expect("1", "SET STATEMENT sql_mode = '' FOR SELECT COUNT(*) > 0 FROM orders")
			for _, setting := range []string{"sql_mode = 'NO_BACKSLASH_ESCAPES'", "sql_mode = 'ANSI_QUOTES'", "character_set_client = gbk", "autocommit = 0"} {
				c.fails(refused, "SET STATEMENT "+setting+` FOR SELECT "é\n"`)
			}
			c.expect(`1 a \`, `SELECT @@autocommit, "a", '\\'`)
		}
		c.exec("BEGIN", write, "COMMIT RELEASE")
		equal(g.T, c.try("SELECT 1") != nil, true)
		g.connect().expect("3", "SELECT MIN(n) FROM tags")
	})
}

func TestPrepareInSQL(t *testing.T) {
	onStore(t, func(g *runningProxy, w *twin) {
		w.alike("PREPARE one FROM 'SELECT id, CAST(? AS CHAR(20)) FROM orders WHERE customer = ? ORDER BY id LIMIT ?'", "SET @s = 'it''s \\\\ é', @c = 3, @n = 2",
			"EXECUTE ONE USING @s, @c, @n", "EXECUTE one USING @unset, @unset, @n", "EXECUTE one USING @s", "EXECUTE two",
			"SET @text = CONCAT('INSERT INTO tags ', 'VALUES (?, 1-?)'), @n = -4", "PREPARE two FROM @text", "EXECUTE two USING @s, @n", "SELECT * FROM tags",
			"PREPARE star FROM 'SELECT * FROM customers'", "ALTER TABLE customers ADD more INT", "EXECUTE star", "DEALLOCATE PREPARE star", "DROP PREPARE star",
			"PREPARE two FROM 'SELECT nothing FROM orders'", "EXECUTE two", "PREPARE two FROM 'EXECUTE two'", "PREPARE ddl FROM 'CREATE INDEX i ON tags (n)'", "EXECUTE ddl")
		if g.flavor == sandbox.MariaDB {
			w.alike("EXECUTE IMMEDIATE CONCAT('SELECT COUNT(*) FROM orders ', 'WHERE id < ?') USING 4 + 4")
		}
		c := g.connect()
		c.exec("PREPARE named FROM 'SELECT ? \"alias\"'", "SET @s = 'value'")
		c.expect("value", "EXECUTE named USING @s")
		w.alike("PREPARE plain FROM 'SELECT name FROM customers WHERE id = 3'", "SET NAMES latin1, sql_mode = 'ANSI_QUOTES'", "EXECUTE plain", "SET NAMES utf8mb4, sql_mode = DEFAULT")
		before := g.metric("merged_rows_total")
		w.alike("SET @n = 9", "EXECUTE one USING @s, @c, @n")
		equal(g.T, g.metric("merged_rows_total"), before)
	})
}

func TestTemporaryTables(t *testing.T) {
	onStore(t, func(g *runningProxy, w *twin) {
		w.alike("CREATE TEMPORARY TABLE picked (id INT PRIMARY KEY AUTO_INCREMENT, why VARCHAR(9) DEFAULT 'x', at DATETIME(2))", "INSERT INTO picked (why) VALUES ('a'), ('b')",
			"SELECT o.id, why FROM orders o JOIN picked USING (id)", "BEGIN", "UPDATE orders SET total = 0 WHERE customer IN (1, 2)",
			"INSERT INTO picked (id) SELECT id FROM orders WHERE total = 0", "DELETE FROM items WHERE order_id IN (SELECT id FROM picked)", "COMMIT", "SELECT COUNT(*) FROM items",
			"BEGIN", "CREATE TEMPORARY TABLE sums SELECT status, SUM(total) AS total FROM orders GROUP BY status", "DELETE FROM picked", "SELECT * FROM sums", "ROLLBACK",
			"SELECT * FROM picked", "ALTER TABLE picked ADD more INT DEFAULT 4", "SELECT more, name FROM picked JOIN customers USING (id)", "DESCRIBE picked",
			"CREATE TEMPORARY TABLE orders (x INT)", "INSERT INTO orders VALUES (1)", "SELECT * FROM orders", "SHOW TABLES", "CREATE TEMPORARY TABLE copied LIKE items")
		other := g.connect()
		other.fails(1146, "SELECT * FROM picked")
		other.expect("200", "SELECT COUNT(*) FROM orders")
		w.alike("DROP TABLE orders", "SELECT COUNT(*) FROM orders", "DROP TEMPORARY TABLE orders", "DROP TEMPORARY TABLE IF EXISTS picked, sums, nothing", "TRUNCATE copied", "SELECT * FROM picked")

		raw := g.raw()
		_, err := raw.query("CREATE TEMPORARY TABLE mine (id INT)")
		must(g.T, err)
		raw.send(mysql.COM_RESET_CONNECTION)
		raw.read()
		_, err = raw.query("SELECT * FROM mine")
		equal(g.T, wire.Code(err), 1146)
	})
}

func TestTemporaryTablesAreKnownInFull(t *testing.T) {
	onStore(t, func(_ *runningProxy, w *twin) {
		w.alike("SET NAMES latin1, sql_mode = 'ANSI_QUOTES,STRICT_ALL_TABLES'",
			"CREATE TEMPORARY TABLE t (id INT PRIMARY KEY, e ENUM('a', '\xe9') DEFAULT '\xe9', n INT DEFAULT -7, s CHAR(5) NOT NULL DEFAULT 'a'' b', x INT DEFAULT (1 + 2), b BIT(2) DEFAULT b'10')",
			"INSERT INTO t (id, n, s, b) SELECT id, 0, '', 0 FROM customers", "SELECT e, total FROM t JOIN orders USING (id)",
			"UPDATE t JOIN orders USING (id) SET e = DEFAULT, n = DEFAULT, s = DEFAULT, b = DEFAULT", `SELECT *, "id" FROM t`,
			"BEGIN", "DELETE FROM t WHERE id > 1", "CREATE TEMPORARY TABLE u (id INT)", `SELECT "e" FROM t`, "COMMIT")
	})
}

func TestTemporaryTablesThatHideOthers(t *testing.T) {
	onStore(t, func(g *runningProxy, w *twin) {
		w.alike("CREATE TEMPORARY TABLE items (x INT)", "DROP TEMPORARY TABLE items, nothing", "SELECT COUNT(*) FROM items")
		c := g.connect()
		c.exec("CREATE VIEW named AS SELECT id FROM customers", "CREATE PROCEDURE noted() SELECT COUNT(*) FROM notes",
			"CREATE TEMPORARY TABLE Orders (x INT)", "CREATE TEMPORARY TABLE customers (id INT)", "CREATE TEMPORARY TABLE notes (id INT)")
		for _, sql := range []string{
			"SELECT COUNT(*) FROM orders", "DROP TEMPORARY TABLE IF EXISTS ORDERS", "SELECT * FROM named", "CALL noted", "CREATE TEMPORARY TABLE tags SELECT * FROM tags",
		} {
			c.fails(refused, sql, "temporary table")
		}
		unparsed := map[sandbox.Flavor]string{
			sandbox.MySQL: "SELECT COUNT(*) FROM notes a, notes2 b FOR UPDATE OF a FOR SHARE OF b", sandbox.MariaDB: "SELECT COUNT(*) FROM notes OFFSET 0 ROWS",
		}
		c.exec("CREATE TEMPORARY TABLE notes2 (id INT)")
		c.expect("0", unparsed[g.flavor])
	})
}

func TestCreateTableFromAQuery(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w := s.cluster(t, storeTables+"\nspent: {key: customer, algorithm: mod}").serve().openStore()
		w.alike("CREATE TABLE spent (note INT DEFAULT 3, PRIMARY KEY (customer)) SELECT SUM(total) AS total, customer FROM orders GROUP BY customer", "SELECT * FROM spent",
			"CREATE TABLE names AS (SELECT name FROM customers WHERE id > 4)", "SELECT * FROM names", "CREATE TABLE IF NOT EXISTS names SELECT name FROM customers",
			"SELECT COUNT(*) FROM names", "CREATE TABLE failed (UNIQUE (status)) SELECT status FROM orders", "SHOW TABLES",
			"CREATE TABLE copied SELECT * FROM orders ORDER BY id DESC LIMIT 3", "SHOW CREATE TABLE copied", "SELECT * FROM copied",
			"BEGIN", "DELETE FROM tags", "CREATE TEMPORARY TABLE failed (UNIQUE (status)) SELECT status FROM orders", "ROLLBACK", "SELECT * FROM tags", "SELECT * FROM failed")
	})
}

func TestStatementsThatTheParserRejects(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, storeTables+"\nplaces: {key: id, algorithm: mod}").serve()
		w := g.openStore()
		const tags = " JSON_TABLE(p.doc, '$.tags[*]' COLUMNS (n FOR ORDINALITY, tag INT PATH '$')) j"
		w.alike("CREATE TABLE places (id INT PRIMARY KEY, at POINT NOT NULL, doc JSON, twice INT DEFAULT (1 + 1), SPATIAL INDEX (at))",
			`INSERT INTO places (id, at, doc) VALUES (1, POINT(1, 2), '{"tags": [1, 2]}'), (2, POINT(3, 4), '{"tags": [2]}'), (3, POINT(0, 0), '{}')`,
			"SELECT id, ST_AsText(at), twice FROM places", "SELECT id, j.* FROM places p,"+tags+" ORDER BY id, n", "SELECT tag, COUNT(*) FROM places p JOIN"+tags+" GROUP BY tag",
			"SELECT p.id, c.name FROM places p LEFT JOIN"+tags+" ON TRUE LEFT JOIN customers c ON c.id = tag", "SELECT n FROM places p,"+tags+" WHERE id = 2",
			"SELECT name FROM JSON_TABLE('[3, 4]', '$[*]' COLUMNS (id INT PATH '$')) j JOIN customers USING (id)", "SELECT id FROM customers WHERE name SOUNDS LIKE 'Nam'",
			"SELECT * FROM JSON_TABLE((SELECT JSON_ARRAYAGG(id) FROM places), '$[*]' COLUMNS (id INT PATH '$')) j", "UPDATE places p,"+tags+" SET twice = tag WHERE n = 1")
		if s.flavor == sandbox.MySQL {
			w.alike("INSERT INTO tags VALUES ('other', 5), ('more', 6) AS new ON DUPLICATE KEY UPDATE n = new.n + tags.n", "SELECT * FROM tags",
				"SELECT id, JSON_VALUE(doc, '$.tags[0]' RETURNING SIGNED DEFAULT 0 ON EMPTY) FROM places")
			return
		}
		for _, sql := range []string{
			"INSERT INTO orders (customer, total) VALUES (3, 1), (2, 2), (1, 3), (3, 4) RETURNING id, twice", "REPLACE INTO customers VALUES (2, 'a', ''), (1, 'b', '') RETURNING *",
			"INSERT INTO products VALUES (8, 'x'), (7, 'y') RETURNING id + 1",
		} {
			equal(t, w.check(sql, true, nil), true)
		}
		w.alike("DELETE FROM orders WHERE total < 30 RETURNING id, total", "DELETE FROM products WHERE id > 3 RETURNING name", "SELECT COUNT(*) FROM orders",
			"SELECT GROUP_CONCAT(id ORDER BY id LIMIT 3) FROM orders")
		equal(t, g.onShards("SELECT COUNT(*) FROM products"), []string{"4", "4", "4", "4"})
	})
}

func TestTwoThousandSessionsShareSixteenConnections(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: id, algorithm: mod}")
		c.extra = "pool: {max_connections: 16, wait_timeout: 1m}"
		g := c.serve()
		g.connect().exec("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (0), (1), (2), (3)")
		sessions := make([]*client, 2000)
		everyone := func(do func(*client, int)) {
			var group errgroup.Group
			group.SetLimit(64)
			for i := range sessions {
				group.Go(func() error {
					do(sessions[i], i)
					return nil
				})
			}
			must(t, group.Wait())
		}
		for i := range sessions {
			sessions[i] = g.connect()
		}
		zone := func(i int) string { return fmt.Sprintf("+%02d:%02d", i%12, i%60) }
		everyone(func(c *client, i int) {
			equal(t, c.try(fmt.Sprintf("SET time_zone = '%s', group_concat_max_len = %d", zone(i), 1000+i)), nil)
			if i%3 > 0 {
				equal(t, c.try("SELECT id + ? INTO @mine FROM t WHERE id = ?", i-i%4, i%4), nil)
			}
		})
		everyone(func(c *client, i int) {
			got, err := c.tryText("SELECT @@time_zone, @@group_concat_max_len, @mine + 0 FROM t WHERE id = ?", i/4%4)
			want := fmt.Sprint(zone(i), " ", 1000+i, " ", map[bool]any{true: i, false: "NULL"}[i%3 > 0])
			equal(t, fmt.Sprint(got, err), fmt.Sprint(want, nil))
		})
		for _, server := range s.servers {
			if open := g.metric(`pool_open_connections{server="` + server.Addr() + `"}`); open > 16 {
				t.Errorf("%v connections are open", open)
			}
		}
	})
}
