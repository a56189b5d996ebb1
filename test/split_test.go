package test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

const splitTables = `users: {key: id, algorithm: mod}
	clicks: {key: user_id, algorithm: mod, split: 3}
	visits: {key: user_id, algorithm: mod, split: 3}
	orders: {key: user_id, algorithm: mod, split: {tables: 2, key: id, algorithm: mod, name: "o{nn}", numbering: consecutive, first: 1}}
	items: {key: user_id, algorithm: mod, split: {tables: 2, key: order_id, algorithm: mod}}
	kinds: {global: true}`

// A splitBench has two shards, with splitTables in them and on the oracle.
type splitBench struct {
	*runningProxy
	*twin
	proxy, oracle *client
}

func openSplitBench(t *testing.T, s *site) splitBench {
	c := s.cluster(t, splitTables, s.servers...)
	c.extra = "merge: {two_phase_offset: 20, max_memory_bytes: 65536}"
	g := c.serve()
	b := splitBench{g, g.twin(), g.connect(), connect(t, g.oracleDSN())}
	b.same("CREATE TABLE users (id INT PRIMARY KEY)", "CREATE TABLE kinds (id INT PRIMARY KEY)",
		`CREATE TABLE clicks (id BIGINT AUTO_INCREMENT PRIMARY KEY, user_id INT NOT NULL, kind INT, n INT, note VARCHAR(200), UNIQUE KEY once (user_id, n),
			CONSTRAINT by_user FOREIGN KEY (user_id) REFERENCES users (id), CONSTRAINT of_kind FOREIGN KEY (kind) REFERENCES kinds (id), CONSTRAINT small CHECK (n < 1000), CHECK (n > -5))`,
		"CREATE TABLE visits (user_id INT NOT NULL, n INT, FOREIGN KEY (user_id, n) REFERENCES clicks (user_id, n) ON DELETE CASCADE)",
		"CREATE TABLE orders (user_id INT, id INT, total INT, PRIMARY KEY (user_id, id))",
		"CREATE TABLE items (user_id INT, order_id INT, n INT, CONSTRAINT of_order FOREIGN KEY (user_id, order_id) REFERENCES orders (user_id, id))",
		"INSERT INTO kinds VALUES (0), (1), (2)")
	for _, c := range []*client{b.proxy, b.oracle} {
		c.fill("users", 20, func(i int) string { return fmt.Sprint(i) })
		c.fill("clicks", 600, func(i int) string {
			return fmt.Sprint(i+1, ", ", i%20, ", ", i%3, ", ", i/20, ", REPEAT(", i*7%600, ", 60)")
		})
		c.fill("visits", 40, func(i int) string { return fmt.Sprint(i%20, ", ", i/20) })
		c.fill("orders", 30, func(i int) string { return fmt.Sprint(i%5, ", ", i, ", ", i%7) })
		c.fill("items", 50, func(i int) string { return fmt.Sprint(i%25%5, ", ", i%25, ", ", i) })
	}
	return b
}

// saysAlike checks that statements give the oracle's very words, as rows or as an error.
func (b splitBench) saysAlike(statements ...string) {
	b.proxy.t.Helper()
	for _, sql := range statements {
		if got, want := fmt.Sprint(b.proxy.tryText(sql)), fmt.Sprint(b.oracle.tryText(sql)); got != want || strings.Contains(want, "Error 1064") {
			b.proxy.t.Errorf("%s:\n got %s\nwant %s", sql, got, want)
		}
	}
}

func TestSplitTables(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		b := openSplitBench(t, s)
		b.checkRoutes()
		b.checkReads()
		b.checkNames()
		b.checkWrites()
		b.checkSnapshots()
		b.checkLocksAndLoads()
		b.checkSchemaChanges()
		b.checkAudit()
	})
}

func (b splitBench) checkRoutes() {
	b.runningProxy.Helper()
	equal(b.runningProxy.T, b.onShards("SHOW TABLES LIKE 'o%'"), []string{"o01; o02", "o03; o04"})
	for _, sql := range []string{
		"SELECT * FROM clicks WHERE user_id = 7", "SELECT c.id FROM users u LEFT JOIN clicks c ON c.user_id = u.id WHERE u.id = 7",
		"SELECT COUNT(*) FROM clicks JOIN orders USING (user_id) WHERE user_id = 2 AND orders.id = 7", "UPDATE clicks SET user_id = 7, note = '' WHERE user_id = 7",
		"SELECT i.n FROM orders o JOIN items i ON i.user_id = o.user_id AND i.order_id = o.id WHERE o.user_id = 2 AND o.id = 7", "INSERT INTO clicks (user_id) VALUES (7)",
	} {
		if plan := b.proxy.text("EXPLAIN ROUTE " + sql); !strings.HasPrefix(plan, "direct") || strings.Contains(plan, "; direct") {
			b.runningProxy.Errorf("the plan of %s is %s", sql, plan)
		}
	}
	b.proxy.planSays("SELECT * FROM clicks JOIN visits USING (user_id)", "merge")
	b.proxy.planSays("SELECT i.n FROM orders o JOIN items i ON i.user_id = o.user_id AND i.order_id = o.id", "merge")
	b.proxy.planSays("SELECT i.n FROM orders JOIN items i USING (user_id)", "gather")
	b.proxy.planSays("SELECT id FROM clicks ORDER BY id LIMIT 500, 3", "two-phase, as")
	if rules := b.admin().text("SHOW SHARD RULES"); !strings.Contains(rules, "mod of id into 2 tables on each shard, o01 to o04") || strings.Contains(rules, " o01 mod") {
		b.runningProxy.Errorf("the rules are %s", rules)
	}
}

func (b splitBench) checkReads() {
	b.alike("SELECT * FROM clicks", "SELECT * FROM clicks ORDER BY note, id", // more than the merge may hold in memory
		"SELECT id FROM clicks ORDER BY id DESC LIMIT 411, 3", "SELECT user_id, n FROM clicks ORDER BY user_id, n LIMIT 100, 50", "SELECT 1 FROM clicks LIMIT 250",
		"SELECT SQL_CALC_FOUND_ROWS 1 FROM clicks WHERE kind = 1 LIMIT 2", "SELECT FOUND_ROWS()", "SELECT user_id, COUNT(*), COUNT(DISTINCT total) FROM orders GROUP BY user_id",
		"SELECT DISTINCT user_id FROM orders", "SELECT COUNT(DISTINCT user_id) FROM orders", "SELECT id FROM orders WHERE user_id = 1 ORDER BY id FOR UPDATE",
		"SELECT o.id, i.n FROM orders o LEFT JOIN items i ON i.user_id = o.user_id AND i.order_id = o.id", "SELECT o.id, i.n FROM orders o JOIN items i USING (user_id) WHERE user_id = 3",
		"SELECT u.id, (SELECT MAX(n) FROM clicks WHERE clicks.user_id = u.id) FROM users u", "SELECT (SELECT MAX(n) FROM clicks WHERE user_id = 3)",
		"SELECT "+b.name+".clicks.n FROM "+b.name+".clicks FORCE INDEX (of_kind) WHERE kind = 2", "SELECT MAX(n), SUM(n) FROM clicks WHERE n < 0",
		"CREATE VIEW busy AS SELECT clicks.user_id, COUNT(*) AS n FROM clicks JOIN visits v USING (user_id) GROUP BY clicks.user_id", "SELECT * FROM busy WHERE user_id < 5",
		"CREATE TABLE copied AS SELECT id, n FROM clicks WHERE kind = 0", "SELECT * FROM copied", "CREATE TABLE similar LIKE orders", "DESCRIBE similar")
	if b.flavor == "mysql" {
		b.alike("TABLE visits")
	}
}

func (b splitBench) checkNames() {
	const here = " WHERE TABLE_SCHEMA = DATABASE() "
	b.saysAlike("SHOW FULL TABLES", "SHOW CREATE TABLE visits", "SHOW CREATE TABLE items", "DESCRIBE orders", "SHOW COLUMNS FROM orders FROM "+b.name,
		"SELECT TABLE_NAME, COUNT(*) FROM information_schema.COLUMNS"+here+"GROUP BY 1 ORDER BY 1", "SELECT TABLE_NAME, INDEX_NAME, COLUMN_NAME FROM information_schema.STATISTICS"+here+"ORDER BY 1, 2, 3",
		"SELECT TABLE_NAME, CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE"+here+"ORDER BY 1, 2, 3",
		"SELECT CONSTRAINT_NAME FROM information_schema.CHECK_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = DATABASE() ORDER BY 1",
		"ANALYZE TABLE orders", "SELECT TABLE_NAME, TABLE_ROWS FROM information_schema.TABLES"+here+"AND TABLE_NAME LIKE 'o%'",
		"INSERT INTO clicks (user_id, n) VALUES (7, 0)", "INSERT INTO clicks (user_id, n) VALUES (7, 1000)", "INSERT INTO clicks (user_id, n) VALUES (7, -7)", "INSERT INTO clicks (user_id) VALUES (77)",
		"INSERT INTO visits VALUES (7, 777)", "INSERT INTO items VALUES (1, 2, 3)", "DELETE FROM users WHERE id = 5", "DELETE FROM kinds WHERE id = 1",
		"INSERT IGNORE INTO orders VALUES (1, 1, 0)", "SHOW WARNINGS", "UPDATE orders SET total = 'o01' WHERE user_id = 1 AND id = 1", "CREATE TABLE orders (id INT)",
		"SELECT * FROM clicks_1", "SELECT * FROM o03", "DESCRIBE o01", "INSERT INTO clicks_0 (user_id) VALUES (1)", "TRUNCATE TABLE clicks_0", "SELECT clicks_0.id FROM clicks WHERE user_id = 7")
	for _, sql := range []string{"SHOW INDEX FROM orders", "SHOW CREATE VIEW busy", "SELECT VIEW_DEFINITION FROM information_schema.VIEWS", "SHOW TABLE STATUS"} {
		if text := b.proxy.text(sql); regexp.MustCompile(`\bo0\d|(clicks|visits)_\d`).MatchString(text) || !regexp.MustCompile(`orders|clicks`).MatchString(text) {
			b.runningProxy.Errorf("%s gives %s", sql, text)
		}
	}
	b.proxy.fails(refused, "CREATE TABLE clicks_2 (id INT)", "split of clicks")
	b.proxy.fails(refused, "CREATE PROCEDURE peek() SELECT * FROM clicks_0")

	raw := b.raw()
	for _, sql := range []string{"SELECT n FROM clicks WHERE user_id = 7", "SELECT n FROM clicks ORDER BY id", "SELECT clicks.n FROM clicks JOIN orders ON total = kind"} {
		raw.send(mysql.COM_QUERY, []byte(sql))
		columns, _, _, err := raw.result()
		must(b.runningProxy.T, err)
		equal(b.runningProxy.T, fmt.Sprintf("%s %s %s", columns[0].Schema, columns[0].Table, columns[0].OriginalTable), b.name+" clicks clicks")
	}
	raw.send(mysql.COM_FIELD_LIST, []byte("orders\x00"))
	for packet := raw.read(); !wire.IsEOF(packet); packet = raw.read() {
		column, _, err := wire.ParseField(packet)
		must(b.runningProxy.T, err)
		equal(b.runningProxy.T, fmt.Sprintf("%s %s", column.Table, column.OriginalTable), "orders orders")
	}
}

func (b splitBench) checkWrites() {
	w := writeBench{twin: b.twin}
	w.agree("SELECT * FROM orders",
		"UPDATE orders SET id = id + 101 WHERE id > 24", "UPDATE orders SET id = 40 WHERE user_id = 2 AND id = 27", "UPDATE orders SET id = 27, total = 9 WHERE id = 27",
		"UPDATE orders SET user_id = user_id + 1, id = id + 7 WHERE id > 24", "DELETE FROM orders WHERE orders.id > 24 ORDER BY orders.id LIMIT 3", "DELETE FROM orders WHERE user_id = 1",
		"INSERT INTO orders VALUES (1, 50, 0), (1, 1, 0)", "INSERT INTO orders VALUES (1, 50, 0), (1, 1, 0) ON DUPLICATE KEY UPDATE orders.total = orders.total + 9",
		"INSERT INTO orders SELECT user_id, id + 100, n FROM clicks WHERE n = 3", "UPDATE orders SET total = (SELECT MAX(id) FROM orders WHERE user_id = 1 AND id = 6) WHERE user_id = 1 AND id = 1")
	w.agree("SELECT * FROM visits", "DELETE FROM clicks WHERE n = 1", "DELETE v FROM visits v JOIN clicks c USING (user_id, n) WHERE c.kind = 1")
	b.alike("INSERT INTO orders VALUES (1, 50, 0), (1, 1, 0)", "SELECT * FROM orders") // in autocommit too, the parts of one shard change together
	b.proxy.fails(refused, "INSERT INTO orders VALUES (1, 1, 0) ON DUPLICATE KEY UPDATE id = 2", "split key")

	id := b.proxy.insert("INSERT INTO clicks (user_id, n) VALUES (1, 100), (3, 100), (4, 100)")
	b.proxy.expect(fmt.Sprintf("%d; %d; %d", id, id+1, id+2), "SELECT id FROM clicks WHERE n = 100 AND id > 600 ORDER BY user_id")
	b.proxy.exec("DELETE FROM clicks WHERE n = 100")
}

// checkSnapshots reads the parts of one shard while amounts move between them.
func (b splitBench) checkSnapshots() {
	const sum = "SELECT SUM(total) FROM orders WHERE user_id = 1"
	want, writer, writers := b.proxy.text(sum), b.connect(), newCrowd(b.runningProxy.T)
	writers.repeat(func(int) error {
		return writer.tryAll("UPDATE orders SET total = total + IF(id = 1, 1, -1) WHERE user_id = 1 AND id IN (1, 6)",
			"UPDATE orders SET total = total + IF(id = 1, -1, 1) WHERE user_id = 1 AND id IN (1, 6)")
	})
	writers.await(1)
	for range 40 {
		b.proxy.expect(want, sum)
		b.proxy.expect(want, sum+" LOCK IN SHARE MODE")
	}
	writers.stop()
}

func (b splitBench) checkLocksAndLoads() {
	b.setGlobal(b.runningProxy.T, "local_infile = ON")
	b.alike(file(b.runningProxy.T, "1\t60\t1\n1\t61\t1\n2\t60\t1\n1\t1\t1\n")+"INTO TABLE orders", "SELECT * FROM orders")
	for _, mode := range []string{"READ", "WRITE"} {
		const write = "UPDATE orders SET total = total WHERE user_id = 1 AND id = 61"
		b.proxy.exec("LOCK TABLES orders " + mode)
		b.saysAlike("SELECT COUNT(*) FROM orders")
		done := b.connect().start(write)
		b.isWaiting(write, done)
		b.proxy.exec("UNLOCK TABLES")
		must(b.runningProxy.T, <-done)
	}
}

func (b splitBench) checkSchemaChanges() {
	for sql, reason := range map[string]string{
		"ALTER TABLE orders DROP COLUMN id": "split key", "ALTER TABLE orders MODIFY id SMALLINT": "split key", "RENAME TABLE orders TO sales": "stranded",
	} {
		b.proxy.fails(refused, sql, reason)
	}
	b.proxy.fails(1062, "CREATE UNIQUE INDEX one ON orders (user_id, total)")
	b.proxy.fails(1452, "ALTER TABLE visits ADD FOREIGN KEY (user_id, n) REFERENCES orders (user_id, id)")
	b.shard(1).exec("INSERT INTO items_1 VALUES (1, 1, NULL)")
	const change = "ALTER TABLE items MODIFY n INT NOT NULL, ADD extra INT"
	before := b.everythingOnShards()
	if err := b.proxy.try(change); errorNumber(err) != 1138 && errorNumber(err) != 1265 {
		b.runningProxy.Errorf("a change that the last physical table rejects gives %v", err)
	}
	equal(b.runningProxy.T, b.everythingOnShards(), before)
	b.proxy.expect("1 1 NULL", "SELECT * FROM items WHERE n IS NULL")
	b.proxy.exec("DELETE FROM items WHERE n IS NULL")
	b.alike(change, "SELECT * FROM items", "ALTER TABLE items DROP FOREIGN KEY of_order", "DROP INDEX of_order ON items", "ALTER TABLE visits DROP FOREIGN KEY visits_ibfk_1",
		"ALTER TABLE clicks DROP CONSTRAINT small, DROP CONSTRAINT of_kind", "INSERT INTO clicks VALUES (900, 7, 9, 1000, '')", "INSERT INTO visits VALUES (7, 777)",
		"TRUNCATE TABLE items", "SELECT COUNT(*) FROM items", "DROP TABLE items, visits", "SELECT * FROM visits",
		"CREATE TABLE visits AS SELECT user_id, n FROM clicks WHERE n < 3", "SELECT * FROM visits", "DROP TABLE visits")
	equal(b.runningProxy.T, b.onShards("SHOW TABLES LIKE '%i%s\\_%'"), slices.Repeat([]string{"clicks_0; clicks_1; clicks_2"}, 2))
}

func (b splitBench) checkAudit() {
	ops := b.admin()
	ops.expect("", "CHECK SHARDS")
	b.shard(1).exec("INSERT INTO o03 VALUES (1, 99, 0)", "CREATE INDEX stray ON clicks_2 (note)")
	ops.expect(b.name+" clicks schema drift s1 (clicks_2) index stray is BTREE note here, and missing on s0 (clicks_0); "+
		b.name+" orders misplaced s1 (o03) the row with user_id = 1, id = 99 does not belong in this physical table", "CHECK SHARDS")
}

func TestAJoinToASplitTableChangesEachRowOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, `p: {key: k, algorithm: mod}
			x: {key: k, algorithm: mod, split: {tables: 2, key: id, algorithm: mod}}`, s.servers...).serve()
		w := g.twin()
		w.agree("CREATE TABLE p (k INT PRIMARY KEY, z INT)", "CREATE TABLE x (id INT, k INT, v INT, PRIMARY KEY (id, k))",
			"INSERT INTO p"+valuesUpTo(3, "#, 0"), "INSERT INTO x"+valuesUpTo(8, "#, # % 3, 0"))
		for _, change := range []string{
			"UPDATE p JOIN x ON x.k = p.k SET z = z + 1", "UPDATE x LEFT JOIN p ON x.k = p.k SET z = z + 1",
			"UPDATE p JOIN x ON x.k = p.k SET z = z + 1 WHERE p.k = 1 AND x.id = 4", "UPDATE p JOIN x ON x.k = p.k SET v = v + z + 1",
			"DELETE p, x FROM p JOIN x ON x.k = p.k WHERE p.k = 1", "DELETE p FROM p JOIN x ON x.k = p.k",
		} {
			w.agree("BEGIN", change, "SELECT * FROM p ORDER BY k", "SELECT * FROM x ORDER BY id", "ROLLBACK")
		}
	})
}
