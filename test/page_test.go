package test

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// fill inserts the rows that format makes of the numbers below n.
func (c *client) fill(table string, n int, format func(i int) string) {
	rows := make([]string, n)
	for i := range rows {
		rows[i] = "(" + format(i) + ")"
	}
	c.exec("INSERT INTO " + table + " VALUES " + strings.Join(rows, ", "))
}

// moves returns how many rows the shards sent while work ran.
func (g *runningProxy) moves(work func()) int {
	total := func() int {
		n, err := strconv.ParseFloat(regexp.MustCompile(`\nshardgate_merged_rows_total (\S+)`).FindStringSubmatch(g.get("/metrics"))[1], 64)
		must(g.T, err)
		return int(n)
	}
	before := total()
	work()
	return total() - before
}

func (c *client) planSays(query, part string) {
	c.t.Helper()
	if plan := c.text("EXPLAIN ROUTE " + query); !strings.Contains(plan, part) {
		c.t.Errorf("the plan of %s lacks %q: %s", query, part, plan)
	}
}

func TestPagesMoveFewRows(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, `t: {key: id, algorithm: mod}
			r: {key: id, algorithm: range, ranges: [{below: 100, shard: s3}, {below: 5000, shard: s1}, {below: 5010, shard: s0}, {shard: s2}]}`).serve()
		c := g.connect()
		for _, table := range []string{"t", "r"} {
			c.exec("CREATE TABLE " + table + " (id INT PRIMARY KEY, tenth INT, KEY (tenth))")
			c.fill(table, 10_000, func(i int) string { return fmt.Sprint(i, ", ", i/10) })
		}
		for _, page := range []struct {
			query, want, plan string
			most              int
		}{
			{"SELECT id FROM t ORDER BY id LIMIT 9000, 2", "9000; 9001", "two-phase, as", 400},
			{"SELECT id FROM r ORDER BY tenth DESC LIMIT 4995, 2", "5004; 5003", "two-phase, as", 400},
			{"SELECT id FROM t ORDER BY tenth LIMIT 10000, 2", "", "two-phase, as", 100},
			{"SELECT id FROM t ORDER BY tenth LIMIT 995, 2", "995; 996", "cheaper to skip", 4 * 997},
			{"SELECT id FROM t ORDER BY -id LIMIT 1000, 1", "8999", "by an expression", 4 * 1001},
			{"SELECT id FROM t WHERE id > 7000 ORDER BY id LIMIT 3", "7001; 7002; 7003", "order, take 3", 4 * 3},
			{"SELECT id FROM r WHERE id > 97 ORDER BY id LIMIT 1, 3", "99; 100; 101", "one shard after another", 4},
			{"SELECT id FROM r ORDER BY id DESC LIMIT 2", "9999; 9998", "one shard after another", 2},
			{"SELECT tenth, COUNT(*) FROM t GROUP BY tenth ORDER BY 1 DESC LIMIT 1", "999 10", "group, take 1", 4},
		} {
			c.planSays(page.query, page.plan)
			if moved := g.moves(func() { c.expect(page.want, page.query) }); moved > page.most {
				t.Errorf("%s moved %d rows; want at most %d", page.query, moved, page.most)
			}
		}

		const deep = "SELECT id FROM t ORDER BY id LIMIT 9000, 1"
		c.exec("BEGIN", "DELETE FROM t WHERE id < 5")
		c.planSays(deep, "two-phase, as")
		c.expect("9005", deep)
		c.exec("ROLLBACK", "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
		c.planSays(deep, "two-phase, as") // outside a transaction, the snapshot is the proxy's own
		c.exec("BEGIN", "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
		c.planSays(deep, "no snapshot")
		c.expect("9000", deep)
	})
}

func TestPagesWithTiesFitTogether(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		cluster := s.cluster(t, "t: {key: k, algorithm: mod, unique: local}")
		cluster.extra = "merge: {two_phase_offset: 40}"
		c := cluster.serve().connect()
		c.exec("CREATE TABLE t (id INT PRIMARY KEY, k INT, v INT, KEY (v))")
		c.fill("t", 300, func(i int) string { return fmt.Sprint(i/4, ", ", i%4, ", NULLIF(", i/4%3, ", 1)") }) // each id is on every shard
		for _, order := range []string{"v", "v DESC", "id"} {
			var pages []string
			for offset := 0; offset < 300; offset += 7 {
				pages = append(pages, c.text("SELECT id, k FROM t ORDER BY "+order+" LIMIT ?, 7", offset))
			}
			c.expect(strings.Join(pages, "; "), "SELECT id, k FROM t ORDER BY "+order+" LIMIT 300")
		}
	})
}

func TestADeepPageIsOfOneSnapshot(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		for _, snapshots := range []string{"proxy", "off"} {
			cluster := s.cluster(t, "t: {key: k, algorithm: mod}")
			cluster.extra = "transactions: {snapshots: " + snapshots + "}"
			g := cluster.serve()
			c, writer := g.connect(), g.connect()
			c.exec("CREATE TABLE t (id INT, k INT, place INT, PRIMARY KEY (id, k), KEY (place))")
			c.fill("t", 3000, func(i int) string { return fmt.Sprint(i, ", ", i%4, ", ", i) })

			// Rows jump about before the page, so their number there never changes, but any two looks at them differ.
			var done atomic.Bool
			var moves atomic.Int32
			var writing sync.WaitGroup
			writing.Go(func() {
				for n := 0; !done.Load(); n = int(moves.Add(1)) {
					if err := writer.try("UPDATE t SET place = IF(place < 1250, 2499, 0) WHERE k = ? AND id < 400", n%4); err != nil {
						t.Error(err)
						return
					}
				}
			})
			for reads := 0; (reads < 30 || moves.Load() < 30) && !t.Failed(); reads++ {
				c.expect("2500; 2501", "SELECT id FROM t ORDER BY place LIMIT 2500, 2")
			}
			done.Store(true)
			writing.Wait()
		}
	})
}

func TestAJobQueueHandsOutEachRowOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, c := modTable(s, t, "CREATE TABLE t (id INT PRIMARY KEY)")
		for _, order := range []string{"", "ORDER BY id"} {
			const jobs = 200
			c.fill("t", jobs, strconv.Itoa)
			var workers sync.WaitGroup
			var handed [jobs]atomic.Int32
			var finished atomic.Int32
			for range 3 {
				worker := g.connect()
				workers.Go(func() {
					for finished.Load() < jobs && !t.Failed() {
						worker.exec("BEGIN")
						ids := strings.FieldsFunc(worker.text("SELECT id FROM t "+order+" LIMIT 7 FOR UPDATE SKIP LOCKED"), func(r rune) bool { return r == ';' || r == ' ' })
						for _, id := range ids {
							n, _ := strconv.Atoi(id)
							handed[n].Add(1)
							worker.exec("DELETE FROM t WHERE id = " + id)
						}
						worker.exec("COMMIT")
						finished.Add(int32(len(ids)))
					}
				})
			}
			workers.Wait()
			for id := range handed {
				equal(t, handed[id].Load(), 1)
			}
		}

		// Without an order, it locks only the rows that it returns.
		c.fill("t", 8, strconv.Itoa)
		c.exec("BEGIN")
		ids := c.text("SELECT id FROM t LIMIT 3 FOR UPDATE SKIP LOCKED") + "; " + g.connect().text("SELECT id FROM t LIMIT 8 FOR UPDATE SKIP LOCKED")
		equal(t, slices.Sorted(strings.SplitSeq(ids, "; ")), strings.Split("0 1 2 3 4 5 6 7", " "))
	})
}

func TestMemoryForMergingIsLimitedInBytes(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		cluster := s.cluster(t, "t: {key: id, algorithm: mod}")
		cluster.extra = "merge: {max_memory_bytes: 20000}"
		c := cluster.serve().connect()
		c.exec("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT)")
		c.fill("t", 3000, func(i int) string { return fmt.Sprint(i, ", ", i/2, ", ", i/3) })
		c.fails(1038, "SELECT a, SUM(b) FROM t GROUP BY a ORDER BY 2", "merge.max_memory_bytes")
		c.fails(1038, "SELECT COUNT(DISTINCT a), COUNT(DISTINCT b) FROM t")

		// These stream, or keep only the best rows.
		c.expect("1499 1998", "SELECT a, SUM(b) FROM t GROUP BY a ORDER BY 2 DESC, 1 DESC LIMIT 1")
		c.expect("1500", "SELECT COUNT(DISTINCT a) FROM t")
		equal(t, strings.Count(c.text("SELECT a, COUNT(DISTINCT b), SUM(DISTINCT b) FROM t GROUP BY a ORDER BY a"), ";"), 1499)
		equal(t, strings.Count(c.text("SELECT DISTINCT b FROM t"), ";"), 999)
	})
}

func TestNamesAndSpellingsInMergedQueries(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: id, algorithm: mod}\ng: {global: true}").serve()
		w, c := g.twin(), g.connect()
		w.same("CREATE TABLE t (id INT PRIMARY KEY, v INT, d DECIMAL(12,5), s VARCHAR(9), dt DATETIME, j JSON)", "CREATE TABLE g (v INT PRIMARY KEY)",
			"INSERT INTO g VALUES (1), (2), (3), (5)", `INSERT INTO t VALUES (1, 5, 1, '10', '2024-01-01 01:00:00', '1'), (2, 1, 2, '1e1', '2024-01-01 02:00:00', '1'),
			(3, 2, 0.5, '9', NULL, '[]'), (4, 1, 3, 'a', '2023-05-05', NULL), (6, NULL, 1, 'A', '2022-01-01', NULL), (7, 3, 4, NULL, NULL, NULL)`)
		// The shards cannot give this order, and its plan must not serve the like below.
		route := c.text("EXPLAIN ROUTE SELECT DISTINCT v % 2 FROM t ORDER BY v % 3")
		equal(t, strings.HasPrefix(route, "gather") || strings.Contains(route, "sort in memory"), true)
		queries := []string{
			"SELECT SUM(DISTINCT s) FROM t WHERE id <> 2", "SELECT SUM(CAST(1e36 AS DECIMAL(40, 0)) / v) FROM t",
			"SELECT DISTINCT v % 2 FROM t ORDER BY v % 2", "SELECT DISTINCT v FROM t ORDER BY v IS NULL, v", "SELECT DISTINCT id, j FROM t ORDER BY id DESC",
			"SELECT AVG(v)FROM t", "SELECT*FROM t WHERE(v>0)ORDER BY v,id LIMIT 2", "SELECT`id`FROM t WHERE(v>0)ORDER BY`id`LIMIT 1000,2",
			"SELECT id, 'v' FROM t ORDER BY v, id", "SELECT id, 'w' FROM t ORDER BY v, id", "SELECT v, COUNT(*) FROM t GROUP BY v ORDER BY `COUNT(*)`, v",
			"SELECT DATE(dt) AS day, COUNT(*) FROM t GROUP BY day ORDER BY day IS NULL, day", "SELECT YEAR(dt), COUNT(*) FROM t GROUP BY YEAR(dt) ORDER BY YEAR(t.`dt`)",
			"SELECT id, -v AS v FROM t ORDER BY v + 0, id", "SELECT v, SUM(d) AS d FROM t GROUP BY v ORDER BY SUM(d), v",
			"SELECT DATE(dt) AS dt, COUNT(*) FROM t GROUP BY DATE(dt) ORDER BY 1",
			"SELECT AVG(ROUND(d / 7, 5)), AVG(CAST(d / 7 AS DECIMAL(10, 5))) FROM t", "SELECT SUM(x.q), AVG(x.q) FROM t JOIN (SELECT v, v / 7 AS q FROM g) x USING (v)",
		}
		if s.flavor == "mariadb" {
			queries = append(queries, "SELECT id, COUNT(*) FROM t GROUP BY id DESC LIMIT 3", "SELECT v, COUNT(*) FROM t GROUP BY v LIMIT 3")
			w.same("ALTER TABLE t ADD u UUID", "UPDATE t SET u = CONCAT(id, '0000000-0000-1000-8000-00000000000', 9 - id)")
			queries = append(queries, "SELECT MAX(COALESCE(u, u)) FROM t", "SELECT id FROM t GROUP BY id ORDER BY MAX(u)", "SELECT id FROM (SELECT * FROM t) d ORDER BY u")
		}
		for _, query := range queries {
			if !w.check(query, true, nil) {
				t.Errorf("not the same: %s", query)
			}
		}
	})
}

func TestAggregatesAtTheirEdges(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: id, algorithm: mod}").serve()
		w := g.twin()
		w.same("CREATE TABLE t (id INT PRIMARY KEY, v DECIMAL(20,5), n INT, x DOUBLE, name VARCHAR(9), long_text TEXT)",
			"INSERT INTO t (id, v, n, x, name) VALUES (1, 1, 1, 1e15, 'b'), (2, 1, 1, 1e15, 'a'), (3, 0, 1, 0, 'a'), (5, NULL, NULL, NULL, NULL)",
			"SELECT AVG(v), AVG(-v), AVG(n), SUM(n / 3), AVG(v / 3), SUM(x / 3), SUM(id > 1) FROM t",
			"SELECT COUNT(DISTINCT id % 4), SUM(n / 3), AVG(v / 3) FROM t",
			"ALTER TABLE t MODIFY v DOUBLE(8,2)", "UPDATE t SET v = v / 4", "SELECT AVG(v), SUM(v * 1.5), AVG(v * 1.5) FROM t",
			"SELECT COUNT(DISTINCT id % 4), SUM(v * 1.5) FROM t", "ALTER TABLE t MODIFY v DECIMAL(20,5)",
			"SELECT 'none', COUNT(DISTINCT name), SUM(DISTINCT n), BIT_AND(n), MIN(name) FROM t WHERE id < 0",
			"SELECT COUNT(*), AVG(v), MAX(name), BIT_AND(n) FROM t WHERE id < 0", "SELECT COUNT(DISTINCT name) FROM t WHERE id < 0 LIMIT 0",
			"SELECT name, COUNT(*) FROM t GROUP BY name ORDER BY NULL", "SELECT COUNT(*) FROM t ORDER BY 1",
			"SET div_precision_increment = 9", "SELECT AVG(n * id), AVG(v) FROM t",
			"SET sql_mode = ''", "SELECT name, MAX(id) FROM t WHERE v = 0",
			"SET sql_select_limit = 1", "SELECT name, COUNT(*) AS n FROM t GROUP BY name ORDER BY n DESC", "SELECT COUNT(DISTINCT name) FROM t")
		w.same("SET character_set_results = binary, sql_select_limit = DEFAULT")
		equal(t, w.check("SELECT id FROM t ORDER BY UPPER(name) DESC, id", true, nil), true)
		c := g.connect()
		c.exec("SET sql_mode = 'ONLY_FULL_GROUP_BY'")
		c.fails(1140, "SELECT name, COUNT(DISTINCT name) FROM t")
		raw := g.raw()
		raw.send(3, []byte("SELECT SUM(x), AVG(x * 3), SUM(x * 0 + 0.25) FROM t"))
		_, rows, _, err := raw.result()
		must(t, err)
		equal(t, string(rows[0]), "\x042e15\x042e15\x040.75")

		// A server sorts by a prefix of a long text. That must never show as a group in two parts.
		longText := func(i int) string {
			return fmt.Sprintf("%d, 0, 0, 0, '', CONCAT(REPEAT('x', 5000), %d)", 100+i, (40-i)/4%3)
		}
		c.fill("t", 40, longText)
		connect(t, g.oracleDSN()).fill("t", 40, longText)
		w.same("SELECT COUNT(DISTINCT long_text) FROM t")
		equal(t, w.check("SELECT id FROM t WHERE id >= 100 ORDER BY long_text, id", true, nil), true)
		w.same("SET max_sort_length = 32768, sort_buffer_size = 8388608, sql_select_limit = DEFAULT")
		equal(t, w.check("SELECT id FROM t ORDER BY long_text, id", true, nil), true)
		w.same("SELECT COUNT(DISTINCT long_text) FROM t")
	})
}
