package test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"shardgate/internal/admin"
	"shardgate/internal/collation"
	"shardgate/internal/sqltext"
	"shardgate/router"
)

// checkPredicate checks that each shard has exactly the rows for which its SQL predicate holds on the oracle.
func (g *runningProxy) checkPredicate(table, collationName string) {
	g.Helper()
	database := g.load(g.yaml()).Databases[0]
	oracle := connect(g.T, g.oracleDSN())
	for _, rule := range database.Tables {
		if rule.Name != table {
			continue
		}
		r, err := router.New(rule, database.Shards)
		must(g.T, err)
		for shard, got := range g.onShards("SELECT n FROM " + table + " ORDER BY n") {
			if want := oracle.text("SELECT n FROM " + table + " WHERE " + r.Predicate("k", collationName, shard) + " ORDER BY n"); got != want || got == "" {
				g.Errorf("%s %s: shard %d has %.200q; its predicate selects %.200q", table, collationName, shard, got, want)
			}
		}
	}
}

func TestRowsLandWhereTheSQLPredicateSays(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const numbers = "[{below: -100, shard: s2}, {below: 0, shard: s0}, {below: 100, shard: s1}, {below: 9223372036854775807, shard: s3}, {shard: s0}]"
		const dates = "[{below: 2024-01-01, shard: s1}, {below: '2024-01-02 12:00:00.5', shard: s0}, {below: 2024-01-04, shard: s3}, {shard: s2}]"
		random := rand.New(rand.NewPCG(3, 4))
		integer := func() string {
			return []string{fmt.Sprint(random.IntN(600) - 300), fmt.Sprint(int64(random.Uint64())), fmt.Sprint(random.Uint64()), fmt.Sprintf("'%d'", random.IntN(300)),
				fmt.Sprintf("%d.5", random.IntN(300)-150), fmt.Sprintf("%d.5e0", random.IntN(300)), "NULL", "DEFAULT", "-9223372036854775808"}[random.IntN(9)]
		}
		moment := func() string {
			at := time.Date(2023, 12, 31, 0, 0, 0, 0, time.UTC).Add(time.Duration(random.IntN(10)) * 12 * time.Hour).Add(time.Duration(random.IntN(3)-1) * time.Second)
			return []string{at.Format("'2006-01-02 15:04:05'"), at.Format("'2006-01-02'"), at.Format("20060102150405"), at.Format("'06/1/2 15:4:5'"), "NULL"}[random.IntN(5)]
		}
		binary := func() string {
			return []string{fmt.Sprintf("X'%02x00'", random.IntN(256)), fmt.Sprintf("'é%d'", random.IntN(9999)), fmt.Sprintf("UNHEX(LEFT(SHA2(%d, 256), 32))", random.IntN(99)), "NULL"}[random.IntN(4)]
		}
		tables := []struct {
			rule, column, collation string
			value                   func() string
		}{
			{"mod", "BIGINT DEFAULT 7", "", integer}, {"mod", "BIGINT UNSIGNED", "", integer}, {"mod", "TINYINT NOT NULL", "", integer},
			{"hash", "BIGINT", "", integer}, {"hash", "INT(8) ZEROFILL", "", integer}, {"range, ranges: " + numbers, "BIGINT", "", integer},
			{"range, ranges: " + dates, "DATETIME(3)", "", moment}, {"range, ranges: " + dates, "DATE", "", moment},
			{"hash", "BINARY(4)", "binary", binary}, {"hash, virtual_nodes: 16", "VARBINARY(16)", "binary", binary},
		}
		var yaml string
		for i, table := range tables {
			yaml += fmt.Sprintf("t%d: {key: k, algorithm: %s}\n", i, table.rule)
		}
		g := s.cluster(t, yaml).serve()
		for i, table := range tables {
			var rows []string
			for n := range 300 {
				rows = append(rows, fmt.Sprintf("(%d, %s)", n, table.value()))
			}
			for _, c := range []*client{g.connect(), connect(t, g.oracleDSN())} {
				c.exec("SET sql_mode = ''", fmt.Sprintf("CREATE TABLE t%d (n INT, k %s)", i, table.column), fmt.Sprintf("INSERT INTO t%d VALUES %s", i, strings.Join(rows, ", ")))
			}
			all := fmt.Sprintf("SELECT n, k FROM t%d ORDER BY n", i)
			g.connect().expect(connect(t, g.oracleDSN()).text(all), all)
			g.checkPredicate(fmt.Sprint("t", i), table.collation)
		}
	})
}

// awkward has characters that collations fold, expand, ignore or pad with.
var awkward = []rune("aAsSßyY~eéÉèæÆoöøØiIıİlL·  \t\u00a0\u00ad\u0301\x00'\\ÿµкКйи中国한ｶカか€🙂🙃ﬁǆ")

func TestStringsThatACollationHoldsEqualShareAShard(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		var yaml string
		for _, name := range collation.Names() {
			yaml += name + ": {key: k, algorithm: hash}\n"
		}
		g := s.cluster(t, yaml).serve()
		proxy, oracle := g.connect(), connect(t, g.oracleDSN())
		for _, name := range collation.Names() {
			if s.flavor == "mariadb" && strings.Contains(name, "0900") {
				continue // it has no such collation
			}
			random := rand.New(rand.NewPCG(5, 6))
			var keys, rows []string
			for len(rows) < 600 {
				key := make([]rune, random.IntN(4))
				for i := range key {
					key[i] = awkward[random.IntN(len(awkward))]
				}
				if _, ok := collation.Named(name).AppendCanonical(nil, []byte(string(key))); ok {
					keys = append(keys, string(sqltext.Dialect{}.AppendQuoted(nil, []byte(string(key)))))
					rows = append(rows, fmt.Sprintf("(%d, %s)", len(rows), keys[len(rows)]))
				}
			}
			for _, c := range []*client{proxy, oracle} {
				c.exec(fmt.Sprintf("CREATE TABLE %s (n INT, k VARCHAR(5) COLLATE %[1]s)", name), "INSERT INTO "+name+" VALUES "+strings.Join(rows, ", "))
			}
			g.checkPredicate(name, name)
			queries := []string{"SELECT a.n, b.n FROM " + name + " a JOIN " + name + " b ON a.k = b.k WHERE a.n < 200 ORDER BY 1, 2"}
			for _, key := range keys[:40] {
				queries = append(queries, "SELECT n FROM "+name+" WHERE k = "+key+" ORDER BY n")
			}
			for _, query := range queries {
				proxy.expect(oracle.text(query), query)
			}
		}
	})
}

func TestKeysInOtherCharacterSets(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: k, algorithm: hash}").serve()
		utf8, latin1, gbk := g.connect(), g.connect("charset=latin1"), g.connect("charset=gbk")
		utf8.exec("CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, n INT)")
		latin1.exec("INSERT INTO t VALUES ('Ren\xe9', 1), ('\xc3\xa9', 2)")
		gbk.exec("INSERT INTO t VALUES ('\xd6\xd0', 3), ('\x95\x5c', 4)") // the last ends in the byte of a backslash
		for key, n := range map[string]string{"rene": "1", "Ã©": "2", "中": "3", "昞": "4"} {
			utf8.expect(n, "SELECT n FROM t WHERE k = ?", key)
		}
		latin1.expect("2", "SELECT n FROM t WHERE k = '\xc3\xa9'")
		gbk.expect("4", "SELECT n FROM t WHERE k = '\x95\x5c'")
	})
}

func TestRulesThatWouldStrandRowsAreRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, `m: {key: id, algorithm: mod}
			h: {key: id, algorithm: hash}
			r: {key: id, algorithm: range, ranges: [{below: 10, shard: s0}, {below: 20, shard: s1}]}
			g: {global: true}
			p: {shard: s2}
			vacant: {key: id, algorithm: mod}`)
		g := c.serve()
		client := g.connect()
		for _, table := range []string{"m", "h", "r", "g", "p", "plain"} {
			client.exec("CREATE TABLE "+table+" (id INT, other INT)", "INSERT INTO "+table+" VALUES (1, 2), (2, 3), (3, 4), (14, 5)")
		}
		client.exec("CREATE TABLE vacant (id INT, other INT)")
		client.fails(1526, "INSERT INTO r VALUES (5, 0), (20, 0)")
		equal(t, c.onShards("SHOW TABLES LIKE 'p%'"), []string{"plain", "", "p", ""})
		g.stop()

		good, stranger := c.yaml(), s.cluster(t, "")
		stranger.serve().stop()
		c.addShard(s.servers[0])
		fifth := c.yaml()
		lines := strings.SplitAfter(c.databaseYAML(), "\n")[2:]
		change := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(good) }
		for yaml, parts := range map[string][]string{
			change("m: {key: id, algorithm: mod", "m: {key: id, algorithm: hash"): {".m:", "strand"},
			change("m: {key: id", "m: {key: other"):                               {".m:", "strand"},
			change("m: {key: id, algorithm: mod}", ""):                            {".m:", "strand"},
			change("algorithm: hash", "algorithm: hash, virtual_nodes: 9"):        {".h:", "strand"},
			change("{name: s1,", "{name: s1, weight: 2,"):                         {".h:", "strand"},
			change("below: 10", "below: 11"):                                      {".r:", "strand"},
			change("global: true", "shard: s1"):                                   {".g:", "strand"},
			change("p: {shard: s2}", "p: {shard: s3}"):                            {".p:", "strand"},
			change("vacant:", "plain:"):                                           {".plain:", "strand"},
			change("p: {shard: s2}", "p: {shard: s2}\n      plain: {global: on}"): {".plain:", "differ"},
			change(lines[3], ""):                                                  {"lacks shard s3", "g, h, m"},
			change(lines[0], lines[1], lines[1], lines[0]):                        {".m:", "strand"},
			fifth: {".m:", ".h:", ".g:"},
			change(c.schema(1), c.schema(3), c.schema(3), c.schema(1)): {"shard s1", "leads to shard s3"},
			change(c.schema(2), c.schema(4)):                           {"shard s2", "without the shard's record"},
			change(c.schema(2), stranger.schema(2)):                    {"shard s2", "another cluster"},
			change(c.schema(2), "nowhere"):                             {"shard s2", "database"},
		} {
			_, err := c.tryServe(yaml)
			mentions(t, err, parts...)
			_, _, err = admin.Check(t.Context(), c.load(yaml))
			mentions(t, err, parts...)
			if err != nil && strings.Contains(err.Error(), s.box.Password) {
				t.Errorf("%v shows the password", err)
			}
		}

		// The refusals have changed nothing, and what strands no row is accepted. A proxy with the old file follows the record.
		old, err := c.tryServe(good)
		must(t, err)
		newer, err := c.tryServe(change("{below: 20, shard: s1}", "{below: 20, shard: s1}, {shard: s3}", "vacant: {key: id", "Later: {global: true}\n      vacant: {key: other"))
		must(t, err)
		newer.connect().exec("INSERT INTO r VALUES (20, 0)", "INSERT INTO vacant VALUES (0, 1)", "CREATE TABLE later (id INT)")
		old.connect().sees("20", "SELECT id FROM r WHERE id = 20")
		old.connect().sees("0", "SELECT id FROM vacant WHERE other = 1")
		equal(t, c.shard(3).text("SELECT id FROM r UNION SELECT id FROM later"), "20")
	})
}

func TestTablesThatHoldRowsAreCheckedBeforeTheyAreRecorded(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: id, algorithm: mod}\ng: {global: true}\nlate: {key: id, algorithm: mod}", s.servers...)
		even, odd := c.shard(0), c.shard(1)
		for _, shard := range []*client{even, odd} {
			shard.exec("CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, u INT, UNIQUE KEY u (u))", "CREATE TABLE g (id INT)", "INSERT INTO g VALUES (1)")
		}
		even.exec("INSERT INTO t (id) VALUES (2), (3)", "INSERT INTO g VALUES (2)", "CREATE VIEW partial AS SELECT id FROM t")
		odd.exec("INSERT INTO t (id) VALUES (41)")
		_, err := c.tryServe(c.yaml())
		mentions(t, err, ".g:", "differ")
		even.exec("DELETE FROM g WHERE id = 2")
		_, err = c.tryServe(c.yaml())
		mentions(t, err, ".t:", "strand rows that are on shard s0")
		even.exec("DELETE FROM t WHERE id = 3")
		notes, _, err := admin.Check(t.Context(), c.load(c.yaml()))
		must(t, err)
		equal(t, len(notes), 1)
		even.expect("g; partial; t", "SHOW TABLES") // nothing has been recorded so far

		client := c.serve().connect()
		equal(t, client.insert("INSERT INTO t (u) VALUES (1)"), 42)
		client.expect("2; 41; 42", "SELECT id FROM t ORDER BY id")
		client.expect("3", "SELECT COUNT(*) FROM partial")
		client.fails(1146, "SELECT * FROM late")
		even.exec("CREATE TABLE late (id INT)")
		odd.exec("CREATE TABLE late (id INT)", "INSERT INTO late VALUES (1)")
		client.expect("1", "SELECT * FROM late")

		even.exec("UPDATE _shardgate_record SET format = 4")
		_, err = c.tryServe(c.yaml())
		mentions(t, err, "newer shardgate")
	})
}
