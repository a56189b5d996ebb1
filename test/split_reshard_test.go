package test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestMovesOfSplitTables(t *testing.T) {
	mod := func(split string) string { return "{key: id, algorithm: mod, split: " + split + "}" }
	const plain, across = "{key: id, algorithm: mod}", "{tables: 2, algorithm: quotient, numbering: interleaved}"
	tables := func(customers, notes, tags string) string { return depotTables(customers, notes) + "\ntags: " + tags }
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "", s.servers[0], s.servers[1], s.servers[0])
		c.extra = "merge: {two_phase_offset: 10}"
		g := c.servePlacement(placement{shards: "0 1", tables: tables(plain, "{shard: s0}", plain)})
		ops, shop := g.admin(), &depot{twin: g.twin(), random: rand.New(rand.NewPCG(*seed, 0))}
		shop.agree(depotSchema...)
		shop.agree("ALTER TABLE notes ADD CONSTRAINT has_topic CHECK (topic >= 0)", "CREATE VIEW people AS SELECT id FROM customers",
			"CREATE TABLE tags (id INT PRIMARY KEY, name CHAR(1) NOT NULL)", "INSERT INTO tags VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')")
		shop.add(40)
		last := tables(mod("3"), mod(across), plain)
		for i, p := range []placement{
			{"tables are split", "0 1", tables(mod("2"), mod(across), mod("{tables: 2, key: name}, unique: local"))},
			{"a shard more, with more parts, other numbers, and no split", "0 1 2", last},
		} {
			t.Log(p.name)
			g.save(p)
			if i == 0 {
				mentions(t, ops.try("RESHARD PLAN"), "people", "view of customers")
				shop.agree("DROP VIEW people")
			}
			ops.exec("RESHARD START")
			for _, step := range [][2]string{{"ready", "RESHARD SWITCH"}, {"switched", "RESHARD FINISH"}} {
				ops.reaches(step[0])
				if i > 0 { // only then are there strays among the rows
					shop.churn()
				}
				shop.agree("SHOW TABLES", "SELECT COUNT(*) FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE()", "SELECT * FROM customers_1", "SELECT * FROM customers_2")
				ops.exec(step[1])
			}
			ops.reaches("done")
			shop.agree(depotQueries[:5]...)
			shop.agree("SELECT * FROM tags ORDER BY id", "INSERT INTO orders VALUES (9999, 9999, 0)", "INSERT INTO notes VALUES (9999, '', -1)")
		}
		ops.expect("", "CHECK SHARDS")
		shop.agree("ALTER TABLE notes DROP CONSTRAINT has_topic", "ALTER TABLE items DROP FOREIGN KEY items_ibfk_2")
		equal(t, c.onShards("SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME RLIKE '^(customers|tags)' ORDER BY 1"),
			slices.Repeat([]string{"customers_0; customers_1; customers_2; tags"}, 3))
		equal(t, c.onShards("SHOW TABLES LIKE 'notes%'"), []string{"notes_0; notes_3", "notes_1; notes_4", "notes_2; notes_5"})

		g.save(placement{shards: "0 1 2", tables: strings.Replace(last, "split: 3", `split: {tables: 3, name: "c{n}"}`, 1)})
		mentions(t, ops.try("RESHARD PLAN"), "orders", "refers to a physical table of customers")
	})
}
