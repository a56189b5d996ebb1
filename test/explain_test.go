package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/sandbox"
	"shardgate/internal/wire"
)

const explainedTables = `
	customers: {key: id, algorithm: mod}
	orders: {key: customer_id, algorithm: mod}
	clicks: {key: customer_id, algorithm: mod, split: {tables: 2, key: id, algorithm: mod}}
	visits: {key: customer_id, algorithm: mod}
	items: {parent: orders, key: order_id}
	products: {global: true}
	audit: {shard: s1}`

// An explainedShop has all its rows on shard s1, and each table's in one physical table, so that one server makes the same plans.
type explainedShop struct {
	*runningProxy
	app, oracle *client
}

func (s *site) explainedShop(t *testing.T) *explainedShop {
	c := s.cluster(t, strings.TrimSpace(explainedTables))
	c.extra = "users: [{name: app, password: secret}, {name: reader, password: secret, read_only: true}, {name: ops, password: secret, admin: true}]"
	g := c.serve()
	shop := &explainedShop{g, g.connect(), connect(t, c.oracleDSN())}
	shop.both(
		"CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(20), email VARCHAR(20), UNIQUE KEY (email))",
		"CREATE TABLE orders (id INT PRIMARY KEY AUTO_INCREMENT, customer_id INT NOT NULL, total INT, KEY (customer_id))",
		`CREATE TABLE clicks (id INT, customer_id INT, page VARCHAR(20), PRIMARY KEY (id, customer_id),
			CONSTRAINT by_whom FOREIGN KEY (customer_id) REFERENCES customers (id))`,
		"CREATE TABLE items (id INT PRIMARY KEY, order_id INT, n INT, KEY (order_id))",
		"CREATE TABLE products (id INT PRIMARY KEY, name VARCHAR(20))",
		"CREATE TABLE audit (id INT PRIMARY KEY, name VARCHAR(20))",
		"CREATE VIEW big AS SELECT id, customer_id, total FROM orders WHERE total > 1",
		"INSERT INTO customers VALUES (1, 'a', 'a@'), (5, 'b', 'b@'), (9, 'c', 'c@')",
		"INSERT INTO orders VALUES (1, 1, 1), (2, 5, 5), (3, 1, 9)",
		"INSERT INTO clicks VALUES (1, 1, 'p'), (3, 1, 'q'), (5, 5, 'r')",
		"INSERT INTO items VALUES (1, 1, 1), (2, 2, 2), (3, 1, 3)",
		"INSERT INTO products VALUES (1, 'a'), (2, 'b')",
		"INSERT INTO audit VALUES (1, 'a'), (2, 'b')",
	)
	return shop
}

func (s *explainedShop) both(queries ...string) {
	s.app.exec(queries...)
	s.oracle.exec(queries...)
}

// heads returns what a server takes before a statement: those that only plan it, and those that run it.
func (s *explainedShop) heads() (planning, running []string) {
	if s.flavor == sandbox.MariaDB {
		return []string{"EXPLAIN", "DESC EXTENDED", "DESCRIBE PARTITIONS", "EXPLAIN FORMAT=JSON"}, []string{"ANALYZE", "ANALYZE FORMAT=JSON"}
	}
	return []string{"EXPLAIN", "DESC FORMAT=TREE", "DESCRIBE FORMAT = 'traditional'", "EXPLAIN FORMAT=JSON"},
		[]string{"EXPLAIN ANALYZE", "EXPLAIN ANALYZE FORMAT=TREE"}
}

// figure matches a number that is no part of a name: an estimate or a time.
var figure = regexp.MustCompile(`\b\d[\d.]*(e-?\d+)?[KM]?\b`)

// planOf returns the answer to an EXPLAIN and its warnings, or its error's number.
func planOf(c *client, query string, args ...any) string {
	text, err := c.tryText(query, args...)
	if err != nil {
		return fmt.Sprint("error ", errorNumber(err))
	}
	return text + "\n" + c.text("SHOW WARNINGS")
}

func (s *explainedShop) samePlan(query string, args ...any) {
	s.Helper()
	got, want := planOf(s.app, query, args...), planOf(s.oracle, query, args...)
	if figure.ReplaceAllString(got, "0") != figure.ReplaceAllString(want, "0") || strings.HasPrefix(want, "error") && got != want {
		s.Errorf("%s:\n got %s\nwant %s", query, got, want)
	}
}

// contents returns all the rows, and what the shards keep about ids and indexes.
func (s *explainedShop) contents() (all []string) {
	for _, table := range []string{"customers", "orders", "clicks", "items", "products", "audit"} {
		all = append(all, s.app.text("SELECT * FROM "+table+" ORDER BY id"))
	}
	return append(all, s.onShards("SELECT COUNT(*) FROM _shardgate_entries")...)
}

func TestExplainOfOneShardIsTheServersOwn(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		shop := s.explainedShop(t)
		before := shop.contents()
		planning, running := shop.heads()
		reads := []string{
			"SELECT * FROM customers WHERE id = 5",
			"SELECT name FROM customers WHERE email = 'b@'",
			"SELECT 'it''s', a.name FROM audit a STRAIGHT_JOIN products p ON p.id = a.id WHERE a.name <> '`" + shop.schema(1) + "`, " + shop.schema(1) + "'",
			"SELECT c.page FROM clicks c FORCE INDEX (by_whom) WHERE customer_id = 1 AND id IN (1, 3) AND page <> 'it''s clicks_1 \\\\' FOR UPDATE",
			"(SELECT 1) UNION (SELECT id FROM audit)",
		}
		writes := []string{
			"UPDATE orders SET total = total + 1 WHERE customer_id = 1 AND id = 3",
			"DELETE FROM clicks WHERE customer_id = 1 AND clicks.id = 3 AND page <> 'clicks_1'",
			"INSERT INTO orders (customer_id) VALUES (1), (5)",
			"REPLACE INTO customers VALUES (13, 'd', 'd@')",
			"INSERT INTO audit SELECT id + 2, name FROM products",
		}
		for _, head := range planning {
			for _, statement := range slices.Concat(reads, writes) {
				shop.samePlan(head + " " + statement)
			}
			shop.samePlan(head+" SELECT name FROM customers WHERE id = ? AND name > ?", 5, "a")
			shop.samePlan(head+" DELETE FROM orders WHERE customer_id = ? AND id = ?", 1, 3)
		}
		for _, statement := range reads {
			shop.samePlan(running[0] + " " + statement)
		}
		shop.both("PREPARE p FROM 'EXPLAIN SELECT name FROM customers WHERE id = ?'", "SET @id = 5")
		shop.samePlan("EXECUTE p USING @id")
		for _, mode := range []string{"sql_mode = 'ANSI_QUOTES'", "sql_quote_show_create = 0"} {
			shop.both("SET " + mode)
			shop.samePlan(planning[1] + " " + reads[3])
			shop.samePlan("EXPLAIN FORMAT=JSON " + reads[3])
		}
		if s.flavor == sandbox.MySQL {
			shop.both("SET explain_json_format_version = 2")
			shop.samePlan("EXPLAIN FORMAT=JSON " + writes[1])
			shop.samePlan("EXPLAIN FORMAT=JSON " + reads[3])
		}
		for _, other := range []string{
			"DESCRIBE clicks", "EXPLAIN clicks page", "DESC " + shop.name + ".items 'o%'", "DESC extended", "EXPLAIN FORMAT=nope SELECT 1", "EXPLAIN DO 1",
			"EXPLAIN SHOW TABLES", "EXPLAIN SELECT * FROM nope", "EXPLAIN SELECT nope FROM clicks", "EXPLAIN EXTENDED SELECT 1", "ANALYZE FORMAT=JSON",
			"EXPLAIN SELECT nope FROM orders o JOIN customers c ON c.id = o.total", "EXPLAIN SELECT * FROM _shardgate_entries", "EXPLAIN DELETE FROM clicks_0",
			"EXPLAIN FOR SCHEMA " + shop.name + " SELECT * FROM customers WHERE id = 5",
		} {
			shop.samePlan(other)
		}
		equal(t, shop.contents(), before)
		equal(t, shop.app.insert("INSERT INTO orders (customer_id) VALUES (1)"), 4)
	})
}

func TestExplainOfSeveralShardsSaysWhatItIsOf(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		shop := s.explainedShop(t)
		before := shop.contents()
		planning, running := shop.heads()
		physical := regexp.MustCompile(shop.name + `_\d|clicks_\d|\$[0-9a-f]{8}|_shardgate_[a-z]`)
		for _, c := range []struct{ statement, table, note string }{
			{"SELECT * FROM clicks c JOIN customers ON customers.id = c.customer_id WHERE page > ?", "customers", "s0 for one of the 8 queries whose rows are merged"},
			{"SELECT COUNT(*) FROM big WHERE customer_id IN (2, 3, ?)", "orders", "s1 for one of the 3 queries"},
			{"SELECT name FROM customers WHERE id > ? ORDER BY id LIMIT 5000, 3", "customers", "the start of the page"},
			{"SELECT * FROM items JOIN orders ON orders.id = items.order_id WHERE n > ?", "items", "whose rows are merged"},
			{"SELECT * FROM customers c JOIN clicks ON c.name = page WHERE customer_id = 1 AND clicks.id > ?", "clicks", "s1 for fragment"},
			{"UPDATE clicks SET page = 'x' WHERE id > ?", "clicks", "s0 for one of the 8 parts of the write"},
			{"UPDATE big SET total = ?", "orders", "parts of the write"},
			{"UPDATE orders SET customer_id = 2 WHERE customer_id = ?", "orders", "s1 for fragment"},
			{"DELETE FROM products WHERE id > ?", "products", "one of the 4 copies"},
			{"INSERT INTO clicks VALUES (7, 2, 'a'), (8, ?, 'b')", "clicks", "s1 for one of the 2 parts"},
			{"INSERT INTO items VALUES (7, 1, ?)", "items", "placed when it runs"},
			{"INSERT INTO orders (customer_id) SELECT id FROM customers WHERE id > ?", "customers", "fragment"},
		} {
			heads := planning
			if strings.HasPrefix(c.statement, "SELECT") {
				heads = slices.Concat(planning, running)
			}
			for _, head := range heads {
				for _, plan := range []string{planOf(shop.app, head+" "+strings.Replace(c.statement, "?", "1", 1)), planOf(shop.app, head+" "+c.statement, 1)} {
					_, note, _ := strings.Cut(plan, "Note 1105 ")
					isNoted := strings.Contains(note, c.note) && strings.Contains(note, "EXPLAIN ROUTE")
					if !isNoted || physical.MatchString(plan) || head == "EXPLAIN" && !strings.Contains(plan, " "+c.table+" ") {
						t.Errorf("%s %s: %s", head, c.statement, plan)
					}
				}
			}
		}
		equal(t, shop.contents(), before)
	})
}

func TestExplainKeepsToTheSessionAndItsRights(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		shop := s.explainedShop(t)
		app, before := shop.app, shop.contents()
		_, running := shop.heads()
		for _, head := range append(running, "EXPLAIN ROUTE ANALYZE") {
			for _, write := range []string{
				"DELETE FROM audit", "UPDATE big SET total = 0", "INSERT INTO customers (id) VALUES (2)", "UPDATE orders SET customer_id = 2",
				"REPLACE INTO audit SELECT id, 'x' FROM customers", "DELETE FROM products",
			} {
				app.fails(refused, head+" "+write, "ANALYZE of a write")
			}
		}
		app.fails(refused, "EXPLAIN ROUTE ANALYZE DROP TABLE audit", "no query")
		app.fails(refused, "EXPLAIN ROUTE ANALYZE EXECUTE p", "no query")
		app.fails(refused, "EXPLAIN FOR CONNECTION 1", "PROCESSLIST")
		app.fails(refused, "EXPLAIN SELECT * FROM information_schema.TABLES", "EXPLAIN ROUTE")
		app.fails(mysql.ER_DBACCESS_DENIED_ERROR, "EXPLAIN SELECT * FROM mysql.user")
		app.fails(mysql.ER_BAD_DB_ERROR, "EXPLAIN SELECT * FROM "+shop.schema(0)+".customers")
		if s.flavor == sandbox.MySQL {
			app.fails(refused, "EXPLAIN FORMAT=JSON INTO @plan SELECT 1", "INTO")
			app.fails(mysql.ER_BAD_DB_ERROR, "EXPLAIN FOR SCHEMA "+shop.schema(0)+" SELECT * FROM customers")
		}
		equal(t, shop.contents(), before)

		reader := connect(t, "reader"+strings.TrimPrefix(shop.dsn(), "app"))
		reader.exec("EXPLAIN SELECT * FROM orders", running[0]+" SELECT * FROM orders", "EXPLAIN ROUTE ANALYZE SELECT * FROM orders")
		for _, query := range []string{"EXPLAIN DELETE FROM orders", "DESC UPDATE big SET total = 1", "EXPLAIN ROUTE ANALYZE SELECT * FROM orders FOR UPDATE"} {
			reader.fails(mysql.ER_TABLEACCESS_DENIED_ERROR, query)
		}

		shop.both("BEGIN", "UPDATE customers SET name = 'own' WHERE id = 5", running[0]+" SELECT @name := name FROM customers WHERE id = 5")
		app.expect("own", "SELECT @name")
		shop.both("EXPLAIN DELETE FROM customers", "ROLLBACK", "START TRANSACTION READ ONLY")
		shop.samePlan("EXPLAIN DELETE FROM orders")
		shop.both("COMMIT", "CREATE TEMPORARY TABLE scrap (id INT PRIMARY KEY)")
		shop.samePlan("EXPLAIN DELETE FROM scrap WHERE id = 1")
		shop.both("LOCK TABLES audit WRITE")
		shop.samePlan("EXPLAIN DELETE FROM audit WHERE id = 1")
		shop.samePlan("EXPLAIN SELECT * FROM orders")
		shop.both("UNLOCK TABLES")

		app.exec("START TRANSACTION /*!40108 WITH CONSISTENT SNAPSHOT */") // as mydumper estimates a table's rows
		estimate := app.text("EXPLAIN SELECT /*!40001 SQL_NO_CACHE */ `id` FROM `" + shop.name + "`.`clicks`")
		equal(t, strings.HasPrefix(estimate, "1 SIMPLE clicks "), true)
		app.exec("COMMIT")

		app.exec(running[0] + " SELECT GET_LOCK('explained', 0)")
		app.expect("1", "SELECT IS_USED_LOCK('explained') = CONNECTION_ID()")
	})
}

// TestTheCorpusCanBeExplained has each read and write explained, on split tables. It must fail only as on one server, or where it would be refused.
func TestTheCorpusCanBeExplained(t *testing.T) {
	readOrWrite := regexp.MustCompile(`(?ms)^(?:SELECT|WITH|TABLE|\(|INSERT|REPLACE|UPDATE|DELETE).*?;$`)
	onBoth(t, func(t *testing.T, s *site) {
		for _, set := range []string{"shop", "visits", "loans"} {
			dir := filepath.Join("corpus", set)
			rules, err := os.ReadFile(filepath.Join(dir, "tables.yaml"))
			must(t, err)
			g := s.cluster(t, unsplitRule.ReplaceAllString(strings.TrimPrefix(string(rules), "tables:\n"), ": {split: 3, $1")).serve()
			g.loadCorpus(dir)
			app, oracle := g.connect(), connect(t, g.oracleDSN())
			hidden := g.name + `_\d|\$[0-9a-f]{8}|_shardgate_[a-z]`
			for table := range strings.SplitSeq(app.text("SHOW TABLES"), "; ") {
				hidden += `|\b` + table + `_\d`
			}
			physical, explained := regexp.MustCompile(hidden), 0
			files, _ := filepath.Glob(filepath.Join(dir, "*.sql"))
			for _, file := range slices.DeleteFunc(files, func(file string) bool { return filepath.Base(file) == "data.sql" }) {
				text, err := os.ReadFile(file)
				must(t, err)
				for _, statement := range readOrWrite.FindAllString(strings.ReplaceAll(string(text), set+".", g.name+"."), -1) {
					got, want := planOf(app, "EXPLAIN FORMAT=JSON "+statement), planOf(oracle, "EXPLAIN FORMAT=JSON "+statement)
					switch {
					case want == "error 1064": // it is for the other server
					case got == want && strings.HasPrefix(got, "error"), strings.Contains(statement, "information_schema"):
					case strings.HasPrefix(got, "error") && got == planOf(app, "EXPLAIN ROUTE "+statement):
					case !strings.HasPrefix(got, "{") || !strings.HasPrefix(want, "{") || physical.MatchString(got):
						t.Errorf("%s: %s\n got %.200s\nwant %.200s", physical.FindString(got), statement, got, want)
					default:
						explained++
					}
				}
			}
			t.Logf("%s: %d statements are explained", set, explained)
			equal(t, explained > 10, true)
		}
	})
}

func TestExplainGoesWhereItsStatementWould(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		cluster := s.replicated(t, servers)
		cluster.extra = roomy + "}"
		c := cluster.serve().connect()
		c.sees(id(servers[1]), whoAnswers)
		isExplainedOn := func(server *sandbox.Server, statement string) bool {
			return !strings.Contains(c.text("EXPLAIN "+statement+" WHERE @@server_id = "+id(server)), "Impossible WHERE")
		}
		equal(t, []bool{isExplainedOn(servers[0], "SELECT * FROM t"), isExplainedOn(servers[1], "SELECT * FROM t")}, []bool{false, true})
		equal(t, isExplainedOn(servers[0], "SELECT /*+ PRIMARY */ * FROM t"), true)
		equal(t, isExplainedOn(servers[0], "UPDATE t SET balance = 1"), true)
	})
}

func TestExplainInAMoveHasLogicalNames(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		shop := s.explainedShop(t)
		ops := shop.admin()
		shop.addShard(s.servers[0])
		shop.save(placement{shards: "0 1 2 3 4", tables: shop.tables})
		ops.exec("RESHARD START")
		ops.reaches("ready")
		for _, statement := range []string{"SELECT * FROM clicks", "DELETE FROM clicks", "SELECT * FROM customers WHERE email = 'b@'"} {
			plan := planOf(shop.app, "EXPLAIN FORMAT=JSON "+statement)
			if !strings.Contains(plan, "Note 1105") || regexp.MustCompile(shop.name+`_\d|clicks_\d`).MatchString(plan) {
				t.Errorf("%s: %s", statement, plan)
			}
		}
	})
}

func TestPreparedExplainHasTheServersColumns(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		shop := s.explainedShop(t)
		proxied, direct := shop.rawPair(0)
		planning, running := shop.heads()
		describe := func(c *rawClient, sql string) (packets []string) {
			c.send(mysql.COM_STMT_PREPARE, []byte(sql))
			head, err := wire.ParsePrepared(c.read())
			must(t, err)
			for _, n := range []int{head.Params, head.Columns} {
				for i := 0; n > 0 && i <= n; i++ {
					column, _ := wire.ParseColumn(c.read()) // the last is an EOF
					packets = append(packets, string(column.Name))
				}
			}
			return packets
		}
		for _, head := range slices.Concat(planning, running) {
			for _, statement := range []string{"SELECT * FROM big WHERE total > ?", "SELECT ? FROM audit JOIN clicks ON page = name WHERE page > ?"} {
				equal(t, describe(proxied, head+" "+statement), describe(direct, head+" "+statement))
			}
		}
		_, err := shop.app.conn.PrepareContext(t.Context(), "EXPLAIN SELECT nope FROM clicks")
		equal(t, errorNumber(err), mysql.ER_BAD_FIELD_ERROR)
	})
}

// An analyzedStep is a row of EXPLAIN ROUTE ANALYZE.
type analyzedStep struct {
	plan, shard, sql     string
	queries, rows, bytes int
	ms                   float64
}

func (c *client) analyze(statement string, args ...any) (steps []analyzedStep) {
	c.t.Helper()
	rows, err := c.conn.QueryContext(c.t.Context(), "EXPLAIN ROUTE ANALYZE "+statement, args...)
	must(c.t, err)
	defer rows.Close()
	for rows.Next() {
		var s analyzedStep
		must(c.t, rows.Scan(&s.plan, &s.shard, &s.sql, &s.queries, &s.rows, &s.bytes, &s.ms))
		steps = append(steps, s)
	}
	must(c.t, rows.Err())
	return steps
}

func TestExplainRouteAnalyzeCountsEachStep(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		shop := s.explainedShop(t)
		app := shop.app
		app.exec("INSERT INTO customers VALUES (2, 'd', 'd@'), (3, 'e', 'e@')",
			"CREATE TABLE visits (id INT PRIMARY KEY AUTO_INCREMENT, customer_id INT NOT NULL)", "INSERT INTO visits VALUES (2, 1)")
		// expect takes a pattern for the steps between the first and the total, each as "plan [shard] queries rows".
		expect := func(want string, answered int, statement string, args ...any) {
			t.Helper()
			steps := app.analyze(statement, args...)
			var lines []string
			var sum analyzedStep
			for _, step := range steps[1 : len(steps)-1] {
				lines = append(lines, fmt.Sprintf("%s [%s] %d %d", step.plan, step.shard, step.queries, step.rows))
				sum.queries, sum.rows, sum.bytes = sum.queries+step.queries, sum.rows+step.rows, sum.bytes+step.bytes
				if step.queries > 0 && (step.bytes == 0 || step.ms == 0 || step.sql == "") || strings.Contains(step.sql, shop.name+"_") {
					t.Errorf("%s: %+v", statement, step)
				}
			}
			pattern := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(want))
			if got := strings.Join(lines, " | "); !regexp.MustCompile("^" + pattern + "$").MatchString(got) {
				t.Errorf("%s:\n got %s\nwant %s", statement, got, want)
			}
			total := steps[len(steps)-1]
			equal(t, total.plan, "total (rows in the answer: "+strconv.Itoa(answered)+")")
			equal(t, []int{total.queries, total.rows, total.bytes}, []int{sum.queries, sum.rows, sum.bytes})
		}
		expect("direct [s1] 1 2", 2, "SELECT * FROM orders WHERE customer_id = 1")
		expect("compute the keys [s0] 1 1 | direct [s1] 1 1", 1, "SELECT * FROM big WHERE customer_id = ? + 1", 4)
		expect("merge: order, take 2 [s0, s1, s2, s3] 4 4", 2, "SELECT * FROM customers ORDER BY name LIMIT 2")
		expect("merge: aggregate [s1] 2 2", 1, "SELECT COUNT(*) FROM clicks WHERE customer_id = 1")
		expect("*1. probe and count* [s0, s1, s2, s3] 4 0 | *2. order, take 3* 4 0", 0, "SELECT name FROM customers ORDER BY id LIMIT 5000, 3")
		expect("look up customers by email [s?] 1 1 | direct [s2] 1 1", 1, "SELECT * FROM customers WHERE email = 'd@'")
		expect("look up * 2 | merge: concatenate [s2, s3] 2 2 | confirm * 2", 2, "SELECT * FROM customers WHERE email IN ('d@', 'e@')")
		expect("*check the statement [s1] 1 0 | *fragment 1* [s1] 1 1 | *fragment 2* [s1] 1 1 | *answer from the copies [s?] 1 1", 1,
			"SELECT * FROM orders o JOIN customers c ON c.id = o.total WHERE customer_id = 5")

		const size = 100_000
		if got := app.analyze("SELECT REPEAT('x', ?) FROM customers WHERE id = 2", size)[1].bytes; got < size || got > size+1000 {
			t.Errorf("a row of %d bytes counts as %d", size, got)
		}
		app.exec("BEGIN", "UPDATE customers SET name = 'own' WHERE id = 3")
		expect("look up customers by email [s?] 1 1 | *snapshots* | direct [s3] 1 1", 1, "SELECT * FROM customers WHERE email = 'e@' AND name = 'own'")
		expect("find the ids* [s0, s1, s2, s3] 2 1 | direct [s1] 1 1", 1, "SELECT * FROM visits WHERE id = 2 FOR UPDATE")
		app.exec("ROLLBACK")
		app.fails(mysql.ER_BAD_FIELD_ERROR, "EXPLAIN ROUTE ANALYZE SELECT nope FROM customers")
		app.expect("e", "SELECT name FROM customers WHERE id = 3")
		expect("direct [s3] *", 0, "SELECT name INTO @name FROM customers WHERE id = 3")
		app.expect("e", "SELECT @name")
	})
}
