package test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/wire"
)

const keyedTables = `orders: {key: customer, algorithm: hash}
items: {parent: orders, key: order_id}
notes: {parent: items, key: item}
logs: {key: id, algorithm: mod, split: 2}
regions: {global: true}
far: {shard: s1}
away: {shard: s1}`

// A pair is a session of a proxy, and one of a plain server.
type pair struct {
	*runningProxy
	proxy, oracle *client
}

func (g *runningProxy) pair() pair { return pair{g, g.connect(), connect(g.T, g.oracleDSN())} }

func (p pair) exec(statements ...string) {
	p.Helper()
	p.oracle.exec(statements...)
	p.proxy.exec(statements...)
}

func (p pair) read(queries ...string) {
	p.Helper()
	for _, sql := range queries {
		p.proxy.expect(p.oracle.text(sql), sql)
	}
}

// reject checks that each statement fails with the server's own error, and leaves the shards as they were.
func (p pair) reject(statements ...string) {
	p.Helper()
	before := p.everythingOnShards()
	for _, sql := range statements {
		want, got := p.oracle.try(sql), p.proxy.try(sql)
		namesCopy := want != nil && strings.Contains(want.Error(), "#sql")
		if want == nil || errorNumber(got) != errorNumber(want) || got.Error() != want.Error() && !namesCopy || strings.Contains(got.Error(), "_shardgate_") {
			p.Errorf("%s:\n got %v\nwant %v", sql, got, want)
		}
	}
	equal(p.T, p.everythingOnShards(), before)
}

// showsKeys compares the definitions of some tables, and what information_schema has on all keys.
func (p pair) showsKeys(tables ...string) {
	p.Helper()
	for _, table := range tables {
		p.read("SHOW CREATE TABLE " + table)
	}
	p.read(`SELECT CONSTRAINT_NAME, UNIQUE_CONSTRAINT_NAME, TABLE_NAME, REFERENCED_TABLE_NAME, DELETE_RULE FROM information_schema.REFERENTIAL_CONSTRAINTS
		WHERE CONSTRAINT_SCHEMA = DATABASE() ORDER BY 1`, `SELECT TABLE_NAME, CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME
		FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = DATABASE() ORDER BY 1, 2, 3`)
}

func TestSchemaChangesAroundForeignKeysThatCrossShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		p := s.cluster(t, keyedTables, s.servers[0], s.servers[1]).serve().pair()
		p.exec("CREATE TABLE near (id INT PRIMARY KEY, n INT)")
		p.reject("CREATE TABLE far (id INT, n INT, FOREIGN KEY (n) REFERENCES near (n))",
			"CREATE TABLE far (n BIGINT, CONSTRAINT k FOREIGN KEY (n) REFERENCES near (id))",
			"CREATE TABLE logs (id INT, n INT, FOREIGN KEY (n) REFERENCES away (id))", "CREATE TABLE far (n INT, FOREIGN KEY (n) REFERENCES orders (id))",
			"CREATE TABLE regions (n INT, FOREIGN KEY (n) REFERENCES near (nothing))")
		p.exec("CREATE TABLE far (id INT PRIMARY KEY, near INT, n INT, CONSTRAINT to_near FOREIGN KEY (near) REFERENCES near (ID))",
			"CREATE TABLE logs (id INT PRIMARY KEY, far INT, n INT, CONSTRAINT to_far FOREIGN KEY (far) REFERENCES far (id))",
			"CREATE TABLE regions (id INT PRIMARY KEY, log INT, far INT, FOREIGN KEY (log) REFERENCES logs (id) ON DELETE SET NULL)",
			"SET foreign_key_checks = 0", "INSERT INTO near VALUES (1, 1)", "INSERT INTO far VALUES (1, 1, 1), (2, 1, 2)",
			"INSERT INTO logs VALUES (1, 1, 2), (2, 2, 3), (3, 1, 4), (4, NULL, 9)", "INSERT INTO regions VALUES (1, 1, 1), (2, 2, 2), (3, 3, NULL), (4, 4, 2)",
			"SET foreign_key_checks = 1")
		p.showsKeys("far", "logs", "regions")
		p.reject("DROP TABLE near", "TRUNCATE near", "DROP TABLE logs", "TRUNCATE logs", "DROP TABLE far", "ALTER TABLE near MODIFY id BIGINT",
			"ALTER TABLE far MODIFY near BIGINT", "ALTER TABLE near DROP id", "ALTER TABLE far DROP FOREIGN KEY nothing", "DROP INDEX to_far ON logs",
			"ALTER TABLE logs ADD FOREIGN KEY (n) REFERENCES logs (id)", "ALTER TABLE logs ADD FOREIGN KEY (n) REFERENCES near (n)",
			"ALTER TABLE far ADD FOREIGN KEY (n) REFERENCES near (id)", "ALTER TABLE regions ADD m INT DEFAULT 7, ADD FOREIGN KEY (m) REFERENCES logs (id)")
		w := p.twin()
		w.alike("ALTER TABLE logs MODIFY n BIGINT", "ALTER TABLE far MODIFY n BIGINT",
			"ALTER TABLE regions ADD CONSTRAINT also FOREIGN KEY (far) REFERENCES far (id)",
			"ALTER TABLE far ADD log INT DEFAULT 3, ADD CONSTRAINT to_log FOREIGN KEY (log) REFERENCES logs (id)",
			"ALTER TABLE far RENAME COLUMN id TO number", "ALTER TABLE near CHANGE id code INT, RENAME TO nearby", "RENAME TABLE far TO away")
		p.showsKeys("away", "logs", "regions")
		p.shardsAgreeOn("regions")
		p.exec("ALTER TABLE away DROP FOREIGN KEY to_log", "SET foreign_key_checks = 0", "ALTER TABLE regions ADD FOREIGN KEY (id) REFERENCES nearby (code)",
			"SET foreign_key_checks = 1", "DROP TABLE regions, logs, away, nearby")
		p.read("SHOW TABLES")
	})
}

func TestClientsDoNotSeeTheColumnOfTheRoot(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		p := s.cluster(t, keyedTables, s.servers[0], s.servers[1]).serve().pair()
		rootsAre := func(want string) {
			t.Helper()
			types := p.onShards("SELECT DISTINCT COLUMN_TYPE FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() AND COLUMN_NAME = '_shardgate_root'")
			equal(t, types, []string{want, want})
		}
		p.exec("CREATE TABLE items (id INT PRIMARY KEY, order_id INT, item INT CHECK (item > 0), s VARCHAR(9) DEFAULT 'é')",
			"CREATE TABLE notes SELECT 1 AS item LIMIT 0", "CREATE TABLE orders (id INT PRIMARY KEY, customer VARCHAR(9))")
		rootsAre("varchar(9)")
		p.exec("ALTER TABLE orders MODIFY customer VARCHAR(20)", "ALTER TABLE items ADD late INT")
		rootsAre("varchar(20)")
		p.read("SHOW CREATE TABLE notes")
		p.exec("CREATE TABLE plain LIKE items", "DROP TABLE notes", "CREATE TABLE notes LIKE plain", "CREATE TABLE chosen SELECT * FROM items",
			"CREATE TEMPORARY TABLE brief LIKE notes")
		for _, table := range []string{"items", "notes", "plain", "chosen", "brief"} {
			p.read("SHOW CREATE TABLE "+table, "DESCRIBE "+table, "SHOW COLUMNS FROM "+table+" LIKE '%o%'")
		}
		const columns = " FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() AND "
		p.read("SELECT TABLE_NAME, COLUMN_NAME, ORDINAL_POSITION" + columns + "TABLE_NAME <> 'brief' ORDER BY 1, 3")
		equal(t, p.onShards("SELECT COUNT(*)"+columns+"COLUMN_NAME = '_shardgate_root'"), []string{"2", "2"})
		raw := p.raw()
		raw.send(mysql.COM_FIELD_LIST, []byte("items\x00"))
		var fields []string
		for packet := raw.read(); !wire.IsEOF(packet); packet = raw.read() {
			column, _, err := wire.ParseField(packet)
			must(t, err)
			fields = append(fields, string(column.Name))
		}
		equal(t, fields, []string{"id", "order_id", "item", "s", "late"})
		p.changesNothing(p.proxy, mysql.ER_BAD_FIELD_ERROR, "SELECT _shardgate_root FROM items", "UPDATE items SET `_SHARDGATE_ROOT` = 1",
			"INSERT INTO notes (_shardgate_root) VALUES (1)",
			"ALTER TABLE items DROP _shardgate_root", "CREATE INDEX i ON items (_shardgate_root)", "CREATE VIEW v AS SELECT i._shardgate_root FROM items i",
			"PREPARE p FROM 'SELECT _shardgate_root FROM items'")
	})
}

func TestAChangeCannotMakeDuplicatesAcrossShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		p := s.cluster(t, "t: {key: id, algorithm: mod}", s.servers[0], s.servers[1]).serve().pair()
		p.exec("CREATE TABLE t (id INT, s VARCHAR(9) COLLATE utf8mb4_bin, a INT, b INT, d DECIMAL(4, 2), UNIQUE s (s), UNIQUE d (d), UNIQUE ab (a, b))",
			"INSERT INTO t VALUES (1, 'a', 1, 1, 1.1), (2, 'A', 1, 2, 1.2), (3, NULL, NULL, 3, NULL), (4, NULL, NULL, 4, NULL)")
		before := p.everythingOnShards()
		for _, change := range []string{"MODIFY s VARCHAR(9) COLLATE utf8mb4_general_ci", "MODIFY d INT", "ADD x INT DEFAULT 5, ADD UNIQUE (x, a)", "ADD UNIQUE (a)",
			"ADD g INT AS (a + 1) STORED UNIQUE", "DROP KEY ab, DROP b, ADD UNIQUE ab (a)"} {
			p.oracle.fails(1062, "ALTER TABLE t "+change)
			p.proxy.fails(1062, "ALTER TABLE t "+change)
		}
		equal(t, p.everythingOnShards(), before)
		p.reject("CREATE UNIQUE INDEX one ON t (a)")
		p.exec("ALTER TABLE t ADD PRIMARY KEY (b)", "ALTER TABLE t MODIFY d DECIMAL(4, 1)", "CREATE UNIQUE INDEX two ON t (s(1), a)")
		p.read("SHOW CREATE TABLE t")
	})
}

func TestAChangeCannotPartChildrenFromTheirParents(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		p := s.cluster(t, keyedTables, s.servers[0], s.servers[1]).serve().pair()
		const orders, fill = "CREATE TABLE orders (id INT PRIMARY KEY, customer INT, n INT)", "INSERT INTO orders VALUES (1, 1, 1), (2, 2, 2), (3, 3, 3), (4, 4, 4)"
		areJoined := func() {
			t.Helper()
			p.read("SELECT o.id, i.id, n.id FROM orders o JOIN items i ON i.order_id = o.id JOIN notes n ON n.item = i.id ORDER BY 1",
				"SELECT id FROM items WHERE order_id = 2", "SELECT id FROM items WHERE order_id = 3", "SELECT id FROM notes WHERE item = 14")
			p.admin().expect("", "CHECK SHARDS")
		}
		p.exec(orders, "CREATE TABLE items (id INT PRIMARY KEY, order_id INT, n INT)", "CREATE TABLE notes (id INT, item INT)", fill,
			"INSERT INTO items VALUES (11, 1, 0), (12, 2, 0), (13, 3, 0), (14, 4, 0), (15, NULL, 0)", "INSERT INTO notes VALUES (1, 11), (2, 12), (3, 13), (4, 14)")
		p.changesNothing(p.proxy, refused, "ALTER TABLE items DROP order_id", "ALTER TABLE items CHANGE order_id o INT, CHANGE n order_id INT",
			"ALTER TABLE items MODIFY order_id TINYINT", "ALTER TABLE items MODIFY order_id INT NOT NULL", "ALTER TABLE items MODIFY order_id VARCHAR(9)",
			"ALTER TABLE orders DROP PRIMARY KEY", "ALTER TABLE orders DROP PRIMARY KEY, ADD PRIMARY KEY (n)", "ALTER TABLE items MODIFY id TINYINT",
			"ALTER TABLE orders MODIFY customer VARCHAR(9)")
		p.exec("ALTER TABLE orders MODIFY customer BIGINT, MODIFY id BIGINT", "UPDATE orders SET customer = 1 << 40 WHERE id = 2")
		areJoined()
		p.exec("TRUNCATE orders")
		areJoined()
		p.exec("INSERT INTO orders VALUES (1, 4, 1), (2, 3, 2), (3, 2, 3), (4, 1, 4)")
		areJoined()
		p.exec("DROP TABLE orders")
		p.read("SELECT id FROM items WHERE order_id = 2", "SELECT id FROM notes WHERE item = 13")
		p.proxy.fails(refused, "CREATE TABLE orders (id INT PRIMARY KEY, customer VARCHAR(9))", "empty items first")
		p.exec(orders, fill)
		areJoined()
	})
}

func TestAUniqueIndexIsBuiltBesideWriters(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, n := s.cluster(t, "t: {key: id, algorithm: mod, lookups: [d]}", s.servers[0], s.servers[1]).serveThrough()
		p := g.pair()
		p.exec("CREATE TABLE t (id INT PRIMARY KEY, email VARCHAR(20), d DATETIME)",
			"INSERT INTO t VALUES (1, 'a', '2020-01-01 10:00'), (2, 'b', '2020-01-02 10:00'), (4, 'a', NULL)")
		p.reject("CREATE UNIQUE INDEX email ON t (email)")
		p.exec("INSERT INTO t VALUES (3, 'b', NULL)", "DELETE FROM t WHERE id > 2")

		advance, stop := g.keepBusy(2, func(c *client, session, turn int) {
			must(t, c.try("INSERT INTO t (id, email) VALUES (?, ?)", 10+2*turn+session, fmt.Sprint(session, "-", turn)))
		})
		advance()
		sent := n.sent(func() { p.exec("CREATE UNIQUE INDEX email ON t (email)") })
		advance()
		stop()
		copiesRows := func(sql string) bool {
			return strings.HasPrefix(sql, "INSERT INTO _shardgate_trial") && !strings.HasSuffix(sql, "LIMIT 1")
		}
		equal(t, slices.ContainsFunc(sent, copiesRows), false)
		p.proxy.expect("1", "SELECT COUNT(*) = COUNT(DISTINCT email) FROM t")
		p.reject("INSERT INTO t (id, email) VALUES (4, 'a')")
		equal(t, slices.ContainsFunc(n.sent(func() { p.exec("ALTER TABLE t MODIFY d DATE") }), copiesRows), true)
		p.read("SELECT id FROM t WHERE d = '2020-01-01'", "SELECT id FROM t WHERE d = '2020-01-02'")
		g.admin().expect("", "CHECK SHARDS")
	})
}

func TestNoOrphanSlipsInBesideANewForeignKey(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "parent: {key: id, algorithm: mod}\nchild: {key: id, algorithm: mod}", s.servers[0], s.servers[1])
		g, ddl := c.serve(), c.serve().connect()
		ddl.exec("CREATE TABLE parent (id INT PRIMARY KEY)", "CREATE TABLE child (id INT PRIMARY KEY, parent INT)")
		var stays atomic.Bool // the key is there, so an orphan is left as evidence
		advance, stop := g.keepBusy(3, func(c *client, session, turn int) {
			id := 10*turn + 2*session
			c.exec(fmt.Sprintf("INSERT INTO parent VALUES (%d)", id), fmt.Sprintf("INSERT INTO child VALUES (%d + 1, %[1]d)", id))
			if stays.Load() {
				c.fails(mysql.ER_ROW_IS_REFERENCED_2, fmt.Sprint("DELETE FROM parent WHERE id = ", id))
				return
			}
			c.exec("BEGIN")
			err := c.try(fmt.Sprint("DELETE FROM parent WHERE id = ", id))
			if err == nil {
				err = c.try(fmt.Sprint("DELETE FROM child WHERE id = 1 + ", id))
			}
			c.exec(map[bool]string{true: "COMMIT", false: "ROLLBACK"}[err == nil])
		})
		advance()
		ddl.exec("ALTER TABLE child ADD FOREIGN KEY (parent) REFERENCES parent (id)")
		stays.Store(true)
		advance()
		stop()
		ddl.expect("0", "SELECT COUNT(*) FROM child c LEFT JOIN parent p ON p.id = c.parent WHERE p.id IS NULL")
	})
}

func TestKeysThatWereLeftOutAreAddedByAReload(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const tables = "parent: {key: id, algorithm: mod}\nchild: {key: id, algorithm: mod, lookups: [absent]%s}"
		c := s.cluster(t, fmt.Sprintf(tables, ", foreign_keys: unenforced"), s.servers[0], s.servers[1])
		g := c.serve()
		p := g.pair()
		p.exec("CREATE TABLE parent (id INT PRIMARY KEY)", "CREATE TABLE child (id INT, old INT, FOREIGN KEY (old) REFERENCES parent (id))", "DROP TABLE child",
			"CREATE TABLE child (id INT, a INT, b INT, FOREIGN KEY (a) REFERENCES parent (id) ON DELETE CASCADE)",
			"ALTER TABLE child ADD CONSTRAINT gone FOREIGN KEY (b) REFERENCES parent (id)", "ALTER TABLE child DROP FOREIGN KEY gone",
			"ALTER TABLE child RENAME COLUMN a TO up", "INSERT INTO parent VALUES (1)", "INSERT INTO child VALUES (2, 1, 9)")
		p.proxy.exec("INSERT INTO child VALUES (1, 2, 9)")
		config := c.load(c.yaml())
		fleet, err := backend.NewFleet(config)
		must(t, err)
		defer fleet.Close()
		notes, err := catalog.Check(t.Context(), config, fleet)
		must(t, err)
		equal(t, notes, []string{"table " + c.name + ".child has no column absent, so that item of its lookups has no effect"})

		before := g.everythingOnShards()
		c.tables = fmt.Sprintf(tables, "")
		g.rewrite(c.yaml())
		mentions(t, g.Reload(t.Context()), "child_ibfk_1", "a foreign key constraint fails")
		equal(t, g.everythingOnShards(), before)
		p.proxy.exec("INSERT INTO child VALUES (3, 2, 9)", "DELETE FROM child WHERE up = 2")
		g.reload(c.yaml())
		p.read("SELECT CONSTRAINT_NAME, COLUMN_NAME FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = DATABASE() ORDER BY 1")
		p.reject("INSERT INTO child VALUES (1, 2, 9)")
		p.exec("DELETE FROM parent", "ALTER TABLE child DROP FOREIGN KEY child_ibfk_1")
		p.read("SELECT COUNT(*) FROM child")
		g.reload(c.yaml())
		p.exec("INSERT INTO child VALUES (1, 2, 9)")
	})
}

func TestChildrenCanComeBeforeTheTableOfTheirParent(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		p := s.cluster(t, keyedTables, s.servers[0], s.servers[1]).serve().pair()
		p.exec("CREATE TABLE notes (id INT, item INT)", "INSERT INTO notes VALUES (1, 1), (2, 2), (3, 3), (4, 4), (5, 9)",
			"CREATE TABLE items (id INT PRIMARY KEY, order_id VARCHAR(9))", "INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, 'B'), (4, 'c'), (5, 'd'), (6, NULL)",
			"CREATE TABLE orders (customer VARCHAR(9) PRIMARY KEY)", "INSERT INTO orders VALUES ('a'), ('b'), ('c')")
		p.read("SELECT customer, i.id, n.id FROM orders o JOIN items i ON i.order_id = o.customer JOIN notes n ON n.item = i.id ORDER BY 2")
		p.exec("ALTER TABLE items MODIFY order_id VARCHAR(20)", "INSERT INTO items VALUES (9, 'longer than any')")
		for _, key := range []string{"a", "b", "c", "d", "longer than any"} {
			p.read("SELECT id FROM items WHERE order_id = '" + key + "' ORDER BY 1")
		}
		p.admin().expect("", "CHECK SHARDS")
	})
}
