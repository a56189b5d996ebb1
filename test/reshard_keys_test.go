package test

import (
	"fmt"
	"strings"
	"testing"
)

var familySchema = []string{
	"CREATE TABLE regions (id INT PRIMARY KEY)",
	"CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR(20) UNIQUE, region INT, FOREIGN KEY (region) REFERENCES regions (id) ON DELETE SET NULL)",
	"CREATE TABLE orders (id INT PRIMARY KEY, person INT, code INT UNIQUE, FOREIGN KEY (person) REFERENCES people (id) ON DELETE CASCADE)",
	`CREATE TABLE items (id INT PRIMARY KEY, o INT, at TIMESTAMP NOT NULL DEFAULT '2020-01-01' ON UPDATE CURRENT_TIMESTAMP,
		FOREIGN KEY (o) REFERENCES orders (id) ON DELETE CASCADE)`,
	"CREATE TABLE notes (id INT PRIMARY KEY, item INT)",
	"INSERT INTO regions" + valuesUpTo(3, "#"),
	"INSERT INTO people" + valuesUpTo(40, "#, 'p#', 1 + # % 3"),
	"INSERT INTO orders" + valuesUpTo(80, "#, 1 + # % 40, #") + ", (99, NULL, 99)",
	"INSERT INTO items (id, o)" + valuesUpTo(600, "#, 1 + # % 80") + ", (998, NULL), (999, 99)",
	"INSERT INTO notes" + valuesUpTo(100, "#, # * 7") + ", (999, 999)",
}

// familyRound changes every table of familySchema, by each kind of key.
func (w *twin) familyRound(n int) {
	w.Helper()
	id := 1000 + n
	w.agree(fmt.Sprintf("INSERT INTO people VALUES (%d, 'n%[1]d', 1)", id), fmt.Sprintf("INSERT INTO people VALUES (%d, 'n%d', 1)", id+5000, id),
		fmt.Sprintf("INSERT INTO orders VALUES (%d, %[1]d, %[1]d)", id), fmt.Sprintf("INSERT INTO orders VALUES (%d, -1, NULL)", id+5000),
		fmt.Sprintf("INSERT INTO notes VALUES (%d, %[1]d)", id), fmt.Sprintf("INSERT INTO items (id, o) VALUES (%d, %[1]d)", id),
		fmt.Sprintf("UPDATE orders SET person = %d WHERE code = %d", id, 1+n*7%80), fmt.Sprintf("DELETE FROM people WHERE email = 'n%d'", id-3),
		fmt.Sprintf("SELECT id FROM items WHERE o = %d ORDER BY id", 1+n*7%80))
}

func (w *twin) agreeOnFamily() {
	w.Helper()
	for _, table := range []string{"people", "orders", "items", "notes"} {
		w.agree("SELECT * FROM " + table + " ORDER BY id")
	}
	w.agree("SELECT n.id, o.person FROM orders o JOIN items i ON i.o = o.id JOIN notes n ON n.item = i.id ORDER BY n.id",
		"SELECT id FROM people WHERE email IN ('p7', 'p8', 'p9', 'n1001') ORDER BY id", "SELECT id FROM notes WHERE item IN (7, 693, 999) ORDER BY id")
}

func TestMovesCarryKeysAndAdoptChildren(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const (
			sharded = "people: {key: id, algorithm: hash}\norders: {key: person, algorithm: hash}\n"
			family  = sharded + "items: {parent: orders, key: o}\nnotes: {parent: items, key: item}"
			rootsOn = "SELECT COUNT(*) FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() AND COLUMN_NAME = '_shardgate_root'"
		)
		g := s.cluster(t, "").servePlacement(placement{shards: "0 1", tables: "items: {key: id, algorithm: mod}"})
		ops, w, round := g.admin(), g.twin(), 0
		w.agree(familySchema...)
		workUntil := func(state string) {
			t.Helper()
			eventually(t, func() error {
				round++
				w.familyRound(round)
				if status := ops.text("SHOW RESHARD"); !strings.HasPrefix(status, state) {
					return fmt.Errorf("SHOW RESHARD says %q; want %s", status, state)
				}
				return nil
			})
			w.agreeOnFamily()
		}
		move := func(p placement, roots int) {
			t.Helper()
			t.Log(p.name)
			g.save(p)
			ops.exec("RESHARD PLAN", "RESHARD START")
			workUntil("ready")
			ops.exec("RESHARD SWITCH")
			workUntil("switched")
			ops.exec("RESHARD FINISH")
			workUntil("done")
			eventually(t, func() error { return errorUnless(!strings.Contains(ops.indexStates(), "building")) })
			equal(t, strings.Contains(ops.indexStates(), "failed"), false)
			ops.expect("", "CHECK SHARDS")
			equal(t, g.sumOnShards(rootsOn), roots)
		}

		g.save(placement{shards: "0 1", tables: family})
		ops.fails(wrongArguments, "RELOAD CONFIG", "move it with RESHARD")
		ops.exec("RESHARD START")
		workUntil("ready")
		ops.exec("RESHARD CANCEL")
		workUntil("cancelled")
		equal(t, g.sumOnShards(rootsOn), 0)

		move(placement{"tables are sharded and adopted", "0 1", family}, 4)
		move(placement{"a shard comes, and one goes", "0 2 3", family}, 6)
		g.save(placement{shards: "0 2 3", tables: strings.Replace(family, "key: person", "key: code", 1)})
		ops.fails(wrongArguments, "RESHARD PLAN", "carry the person of orders", "make it whole")
		move(placement{"children leave their parents", "0 2 3", sharded + "items: {key: id, algorithm: hash}\nnotes: {shard: s2}"}, 0)
	})
}

func TestAMoveAdoptsChildrenOnOneShardAndUnderASplitParent(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const tables = "orders: {key: who, algorithm: hash, split: 2}\nitems: {parent: orders, key: o}"
		g := s.cluster(t, "").servePlacement(placement{shards: "0"})
		ops, w := g.admin(), g.twin()
		w.agree("CREATE TABLE orders (id INT PRIMARY KEY, who VARCHAR(9))", "CREATE TABLE items (id INT PRIMARY KEY, o INT)",
			"INSERT INTO orders"+valuesUpTo(20, "#, 'é#'")+", (21, NULL)", "INSERT INTO items"+valuesUpTo(50, "#, # % 23"))
		for _, shards := range []string{"0", "0 1 2"} {
			g.save(placement{shards: shards, tables: tables})
			ops.exec("RESHARD START")
			ops.completesMove()
			ops.seesIndexes("PRIMARY ready; PRIMARY ready")
			w.agree("SELECT * FROM items i JOIN orders o ON o.id = i.o ORDER BY i.id", "SELECT id FROM items WHERE o IN (3, 21, 22) ORDER BY id")
		}
		w.agree("INSERT INTO orders VALUES (22, 'late')", "SELECT * FROM items i JOIN orders o ON o.id = i.o ORDER BY i.id")
		ops.expect("", "CHECK SHARDS")
	})
}

func TestAMoveIsRefusedIfRowsDefeatAUniqueKey(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "").servePlacement(placement{shards: "0 1", tables: localPeople})
		ops := g.admin()
		ops.exec(createPeople, "INSERT INTO people (id, email) VALUES (1, 'twice'), (2, 'twice'), (3, NULL), (4, NULL)")
		g.save(placement{shards: "0 1 2", tables: globalPeople})
		ops.fails(wrongArguments, "RESHARD START", "email = 'twice'")
		ops.exec("DELETE FROM people WHERE id = 2", "RESHARD PLAN")
	})
}
