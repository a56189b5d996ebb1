package test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"shardgate/internal/admin"
)

const storeTables = `orders: {key: customer, algorithm: mod}
	items: {key: order_id, algorithm: mod}
	customers: {key: id, algorithm: mod}
	tags: {key: name, algorithm: hash}
	products: {global: true}
	notes: {shard: s1}
	flags: {shard: s2}`

// openStore makes 200 orders of 20 customers, with two items each, on the oracle too.
func (g *runningProxy) openStore() *twin {
	w := g.twin()
	rows := func(n int, row func(int) string) string {
		all := make([]string, n)
		for i := range all {
			all[i] = "(" + row(i) + ")"
		}
		return " VALUES " + strings.Join(all, ", ")
	}
	w.same("CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(20), city CHAR(3))",
		`CREATE TABLE orders (id INT PRIMARY KEY AUTO_INCREMENT, customer INT NOT NULL, status ENUM('new', 'paid') DEFAULT 'new', total DECIMAL(8, 2),
			changed DATETIME(3) NULL ON UPDATE CURRENT_TIMESTAMP(3), twice DECIMAL(9, 2) AS (total * 2), INDEX (customer))`,
		"CREATE TABLE items (order_id INT, line INT, product INT, PRIMARY KEY (order_id, line))",
		"CREATE TABLE products (id INT PRIMARY KEY, name VARCHAR(20))", "CREATE TABLE tags (name VARCHAR(20) PRIMARY KEY, n INT)",
		"CREATE TABLE notes (id INT PRIMARY KEY AUTO_INCREMENT, text VARCHAR(20))", "CREATE TABLE flags (id INT, secret INT INVISIBLE)",
		"INSERT INTO customers"+rows(20, func(i int) string { return fmt.Sprintf("%d, 'Name%[1]d', 'c%d'", i, i%3) }),
		"INSERT INTO orders (id, customer, status, total)"+rows(200, func(i int) string { return fmt.Sprintf("%d, %d, %d, %d.5", i+1, i/10, 1+i%2, i) }),
		"INSERT INTO items"+rows(400, func(i int) string { return fmt.Sprintf("%d, %d, %d", i/2+1, i%2, i%5) }),
		"INSERT INTO products"+rows(5, func(i int) string { return fmt.Sprintf("%d, 'p%[1]d'", i) }),
		"INSERT INTO tags VALUES ('NAME1', 1), ('näme2', 2), ('other', 3)", "INSERT INTO notes VALUES (1, 'one'), (2, 'two')",
		"INSERT INTO flags (id, secret) VALUES (2, 9), (2, 9), (3, NULL)")
	return w
}

const itemsOfCustomer = "SELECT o.id, i.line FROM orders o JOIN items i ON i.order_id = o.id WHERE o.customer = 7"

func TestGatherMovesLittle(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, storeTables).serve()
		w := g.openStore()
		w.same("CREATE VIEW paid (number, buyer) AS SELECT id, customer FROM orders WHERE status = 'paid'")
		for query, most := range map[string]float64{
			itemsOfCustomer: 10 + 20,
			"SELECT i.line FROM items i JOIN orders o ON i.order_id = o.id JOIN customers c ON c.id = o.customer WHERE c.name = 'Name3'": 1 + 10 + 20,
			"SELECT t.n, c.id FROM tags t JOIN customers c ON c.name = t.name WHERE t.n < 3":                                             2 + 2,
			"SELECT c.id, t.n FROM customers c LEFT JOIN tags t ON c.name = t.name WHERE c.id = 2":                                       1 + 1,
			"SELECT status, SUM(total) / COUNT(*) FROM orders GROUP BY status HAVING AVG(total) > 100":                                   2 * 4,
			"SELECT p.name, COUNT(*) + 1 FROM items i JOIN products p ON p.id = i.product GROUP BY p.id HAVING COUNT(*) > 1":             5 * 4,
			"SELECT id FROM customers WHERE id < 2 AND id < (SELECT AVG(total) FROM orders)":                                             2 + 4,
			"SELECT o.id, i.line FROM orders o LEFT JOIN items i ON i.order_id = o.id ORDER BY o.total DESC LIMIT 2":                     2*4 + 16,
			"SELECT name FROM products WHERE id IN (SELECT product FROM items)":                                                          5 + 5*4,
			"SELECT EXISTS (SELECT * FROM orders WHERE total > 3)":                                                                       4,
			"SELECT n.text, f.* FROM notes n JOIN flags f USING (id) WHERE secret = 9":                                                   2 + 1,
			"SELECT line FROM paid JOIN items ON order_id = number WHERE buyer = 7":                                                      5 + 10,
			"SELECT COUNT(*) FROM (SELECT * FROM orders WHERE total > 1) q":                                                              0,
			"SELECT number FROM paid ORDER BY number DESC LIMIT 3":                                                                       0,
			"SELECT RANK() OVER (ORDER BY number), (SELECT MAX(id) FROM products) FROM paid WHERE buyer = 7":                             0,
		} {
			before := g.metric("gathered_rows_total")
			w.same(query)
			if moved := g.metric("gathered_rows_total") - before; moved > most || most > 0 && moved == 0 {
				t.Errorf("%s moved %v rows; want at most %v", query, moved, most)
			}
		}
	})
}

func TestGatheredReads(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, storeTables).serve()
		w := g.openStore()
		w.same("CREATE VIEW spend AS SELECT customer, SUM(total) AS s FROM orders GROUP BY customer",
			"CREATE VIEW best AS SELECT c.name, s FROM spend JOIN customers c ON c.id = customer ORDER BY s DESC",
			"SELECT * FROM best a JOIN best b ON a.s < b.s WHERE a.name = 'Name17'",
			"WITH RECURSIVE r (n) AS (SELECT MIN(id) FROM orders UNION SELECT id FROM r JOIN orders ON id = n * 2) SELECT * FROM r a JOIN r b ON b.n = a.n * 4",
			"WITH a AS (SELECT customer FROM orders WHERE id < 30), b AS (SELECT * FROM a UNION SELECT customer + 1 FROM a) SELECT (SELECT MAX(customer) FROM b), b.* FROM b",
			"SELECT * FROM notes NATURAL LEFT JOIN flags", "SELECT id FROM customers c WHERE EXISTS (SELECT 1 FROM items WHERE order_id = id AND line = product)",
			"SELECT "+g.name+".orders.twice FROM "+g.name+".orders USE INDEX (customer), items FORCE INDEX FOR JOIN (PRIMARY) WHERE order_id = id AND line < 1",
			"SELECT o.id, DATABASE() IS NULL, NOW(6) = (SELECT NOW(6) FROM items LIMIT 1) FROM orders o WHERE changed IS NULL AND id < 3",
			"SET @n = 3, sql_select_limit = 500, NAMES latin1", "SELECT t.name, c.name FROM tags t, customers c WHERE t.n = @n - c.id",
			"SET SESSION TRANSACTION READ ONLY", "START TRANSACTION READ ONLY", itemsOfCustomer, "COMMIT", "SET SESSION TRANSACTION READ WRITE",
			"BEGIN", "INSERT INTO items VALUES (71, 9, 0)", "DELETE FROM orders WHERE id = 72", itemsOfCustomer, itemsOfCustomer+" FOR UPDATE", "ROLLBACK")
		equal(t, w.check("SELECT * FROM best", true, nil), true)
		equal(t, w.check("SELECT text, ? FROM notes JOIN flags USING (id) WHERE id > ?", false, []any{"x", int64(1)}), true)

		c, oracle := g.connect(), connect(t, g.oracleDSN())
		for _, query := range []string{
			"SELECT id FROM orders JOIN customers ON total = 1", "SELECT nothing FROM notes JOIN flags", "SELECT (SELECT id FROM orders WHERE id < 30)",
			"SELECT text FROM notes, flags, missing", "SELECT status, SUM(total) + 1 FROM orders HAVING nothing", "UPDATE orders JOIN items ON order_id = id SET total = 1e9",
		} {
			_, want := oracle.tryText(query)
			_, got := c.tryText(query)
			if errorNumber(want) == 0 || errorNumber(got) != errorNumber(want) || strings.Contains(got.Error(), "_shardgate") {
				t.Errorf("%s: got %v; want %v", query, got, want)
			}
		}
		c.fails(1288, "UPDATE spend SET s = 1")

		raw := g.raw()
		raw.send(3, []byte("SELECT n.text AS label FROM notes n JOIN flags USING (id)"))
		columns, _, _, err := raw.result()
		must(t, err)
		equal(t, fmt.Sprintf("%s %s %s %s", columns[0].Schema, columns[0].Table, columns[0].OriginalTable, columns[0].OriginalName), g.name+" n notes text")
	})
}

func TestGatheredWrites(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, storeTables).serve()
		w := g.openStore()
		w.same("SET timestamp = 1700000000.25, time_zone = '+03:00'")
		for _, statement := range []string{
			"UPDATE orders SET customer = customer + 1, total = customer WHERE id % 3 = 0", "UPDATE orders SET status = DEFAULT ORDER BY total DESC, id LIMIT 5",
			"UPDATE items SET order_id = order_id + 1 ORDER BY order_id DESC", "UPDATE tags SET name = CONCAT(name, 'é')",
			"UPDATE orders o JOIN customers c ON c.id = o.id SET o.total = c.id, c.city = 'x' WHERE c.id < 5",
			"UPDATE flags JOIN notes USING (id) SET secret = LENGTH(text)", "DELETE flags FROM flags JOIN orders USING (id) WHERE total > 2",
			"DELETE o, i FROM orders o JOIN items i ON i.order_id = o.id WHERE o.customer = 3", "DELETE FROM i USING items i, notes n WHERE n.id = i.order_id",
			"UPDATE products p SET name = (SELECT COUNT(*) FROM items WHERE product = p.id)", "DELETE FROM products WHERE id IN (SELECT id FROM flags)",
			"REPLACE INTO tags SELECT city, COUNT(*) FROM customers GROUP BY city", "INSERT IGNORE INTO tags SELECT city, 'no number' FROM customers WHERE id IN (1, 7)",
			"INSERT INTO tags SELECT name, id FROM customers ORDER BY id ON DUPLICATE KEY UPDATE n = VALUES(n) + tags.n",
			"INSERT INTO tags SET name = (SELECT MAX(text) FROM notes), n = 1.5", "INSERT INTO notes (text) SELECT name FROM customers ORDER BY id DESC LIMIT 3",
			"INSERT INTO products SELECT id + 10, name FROM customers WHERE id < 0",
		} {
			w.same(statement, "SELECT ROW_COUNT()")
			for _, table := range []string{"orders", "items", "customers", "tags", "products", "notes", "(SELECT id, secret FROM flags) f"} {
				w.same("SELECT * FROM " + table)
			}
		}
		w.same("SELECT LAST_INSERT_ID()")
		copies := g.onShards("SELECT * FROM products")
		equal(t, copies[1:], copies[:3])

		c := g.connect()
		first := c.insert("INSERT INTO orders (customer, total) SELECT id, -1 FROM customers ORDER BY id")
		c.expect(fmt.Sprint(first, first+19, first), "SELECT MIN(id), MAX(id), LAST_INSERT_ID() FROM orders WHERE total = -1")
		c.exec("UPDATE orders SET id = id + 5000 ORDER BY id LIMIT 1")
		equal(t, c.insert("INSERT INTO orders (customer) VALUES (1)") > 5000, true)

		// A failure undoes the statement on every shard, and nothing else.
		const state = "SELECT COUNT(*), SUM(id) FROM customers"
		before := c.text(state)
		for _, opening := range []string{"DO 0", "BEGIN"} {
			c.exec(opening, "UPDATE notes SET text = 'kept'")
			c.fails(1062, "UPDATE customers SET id = IF(id = 0, 101, 19) WHERE id IN (0, 2)")
			c.fails(1062, "INSERT INTO customers (id) SELECT IF(id = 9, 3, id + 100) FROM orders WHERE id < 10")
			c.exec("COMMIT")
			c.expect(before, state)
		}
		c.expect("kept", "SELECT DISTINCT text FROM notes")

		c.exec("CREATE TABLE wide (id INT PRIMARY KEY AUTO_INCREMENT, body MEDIUMTEXT)", "INSERT INTO wide (body) SELECT REPEAT('é', 50000) FROM orders LIMIT 60")
		c.expect("60 6000000", "SELECT COUNT(*), SUM(LENGTH(body)) FROM wide")

		c.exec("DELETE FROM orders WHERE customer > 19", "ALTER TABLE orders ADD FOREIGN KEY (customer) REFERENCES customers (id) ON UPDATE CASCADE")
		orders := c.text("SELECT id FROM orders WHERE customer = 4 ORDER BY id")
		c.exec("UPDATE customers SET id = 101 WHERE id = 4")
		c.expect(orders, "SELECT id FROM orders WHERE customer = 101 ORDER BY id")
		c.expect("1 0", "SELECT MAX(customer = 101), MAX(customer = 4) FROM orders")
	})
}

func TestGatheredWritesLockWhatTheyRead(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, storeTables).serve()
		g.openStore()
		c, other := g.connect(), g.connect()
		c.exec("BEGIN", "INSERT INTO tags SELECT status, 1 FROM orders WHERE customer = 2 AND id = 21")
		_, err := other.tryText("SELECT id FROM orders WHERE customer = 2 AND id = 21 FOR UPDATE NOWAIT")
		equal(t, errorNumber(err) == 3572 || errorNumber(err) == 1205, true)
		c.exec("ROLLBACK")

		var writers sync.WaitGroup
		for range 4 {
			writer := g.connect()
			writers.Go(func() {
				for range 10 {
					equal(t, writer.try("UPDATE tags t JOIN notes n ON n.id = 1 SET t.n = t.n + n.id"), nil)
				}
			})
		}
		writers.Wait()
		c.expect("41; 42; 43", "SELECT n FROM tags ORDER BY n")
	})
}

func TestGatherIsBounded(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		server := s.spare(t)
		cluster := s.cluster(t, storeTables, server, server, server)
		cluster.extra = "gather: {max_rows: 300, max_bytes: 4000, max_concurrent: 1}\npool: {wait_timeout: 1s}"
		g := cluster.serve()
		g.openStore()
		c, operator := g.connect(), root(t, server)
		c.fails(1104, "SELECT COUNT(*) FROM items JOIN notes ON line + order_id < id", "items", "300 rows", "gather.max_rows")
		c.fails(1104, "SELECT o.*, COUNT(*) OVER () FROM orders o", "orders", "gather.max_bytes")
		c.fails(1104, "INSERT INTO flags SELECT a.id FROM customers a, customers b", "gather.max_rows")

		const slow = "SELECT SLEEP(600) FROM notes JOIN flags USING (id)"
		const sleepers = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE INFO LIKE 'SELECT SLEEP%'"
		for _, end := range []string{"KILL QUERY ", "KILL ", "hang up"} {
			victim := g.raw()
			victim.send(3, []byte("SELECT CONNECTION_ID()"))
			_, rows, _, err := victim.result()
			must(t, err)
			victim.send(3, []byte(slow))
			operator.sees("1", sleepers)
			if end == "hang up" {
				c.fails(1040, itemsOfCustomer, "gather.max_concurrent")
				victim.Close()
			} else {
				c.exec(end + string(rows[0][1:]))
			}
			if end == "KILL QUERY " {
				_, _, _, err = victim.result()
				mentions(t, err, "interrupted")
			}
			operator.sees("0", sleepers)
			c.sees("20", "SELECT COUNT(*) FROM ("+itemsOfCustomer+") q")
		}
		c.fails(1094, "KILL 99999")
		c.fails(1095, "KILL "+g.admin().text("SELECT CONNECTION_ID()"))
		if s.flavor == "mysql" { // only the two of the last statement are kept, for the next of its shape
			operator.sees("2", "SELECT COUNT(*) FROM information_schema.INNODB_TEMP_TABLE_INFO")
		}
	})
}

func TestGatherPrefersAReplicaAndKeepsOutOfBinlogs(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		primary, replica := servers[0], servers[1]
		cluster := s.replicated(t, servers)
		cluster.extra = roomy + "}"
		g := cluster.serve()
		c, operator := g.connect(), root(t, replica)
		const whoGathers = "SELECT DISTINCT @@server_id FROM t a JOIN t b ON b.id = a.id + 1"
		c.sees(id(replica), whoGathers)
		c.exec("BEGIN", "UPDATE t a JOIN t b ON b.id = a.id + 1 SET a.balance = @@server_id WHERE a.id = 0")
		c.expect(id(replica), "SELECT MAX(a.balance) FROM t a JOIN t b ON b.id = a.id + 1")
		c.exec("COMMIT")
		must(t, replica.AwaitReplicated(t.Context(), primary))
		equal(t, strings.Contains(operator.text("SHOW BINLOG EVENTS"), "_shardgate_copy"), false)

		root(t, primary).exec("SET GLOBAL binlog_format = STATEMENT")
		cluster.replicas = nil
		_, warnings, _ := admin.Check(t.Context(), cluster.load(cluster.yaml()))
		equal(t, strings.Contains(strings.Join(warnings, "\n"), "its temporary tables would be written to its binlog"), true)
		cluster.serve().connect().fails(refused, whoGathers, "binlog_format")
	})
}

// MySQL 9.6 itself gets these wrong, so it is no oracle for them.
func TestSetOperationsTakeNoNullForAnotherRow(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		app := s.cluster(t, "a: {key: id, algorithm: mod}\nb: {key: id, algorithm: mod}").serve().connect()
		app.exec("CREATE TABLE a (id INT PRIMARY KEY, x INT NOT NULL)", "CREATE TABLE b (id INT PRIMARY KEY, x INT)",
			"INSERT INTO a VALUES (1, 1), (2, 2), (3, 3)", "INSERT INTO b VALUES (0, NULL), (1, 1)")
		for _, column := range []string{"id", "x"} {
			app.expect("1", "SELECT "+column+" FROM a INTERSECT SELECT x FROM b")
			app.expect("2; 3", "SELECT "+column+" FROM a EXCEPT SELECT x FROM b ORDER BY 1")
		}
	})
}
