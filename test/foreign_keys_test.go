package test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

func TestForeignKeysActAcrossShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		placements := [][2]string{
			{"{key: id, algorithm: mod}", "{key: id, algorithm: mod}"}, {"{key: tag, algorithm: hash, split: 2}", "{key: pid, algorithm: mod}"},
			{"{shard: s1}", "{global: true}"}, {"{global: true}", "{key: pid, algorithm: hash}"}, {"{key: id, algorithm: mod}", "{shard: s0}"},
		}
		var rules []string
		for i, p := range placements {
			rules = append(rules, fmt.Sprintf("p%d: %s\nc%[1]d: %[3]s", i, p[0], p[1]))
		}
		g := s.cluster(t, strings.Join(rules, "\n")).serve()
		w := g.rehearse()
		for i := range placements {
			w.tables = []string{fmt.Sprint("p", i), fmt.Sprint("c", i)}
			fill := strings.NewReplacer("$p", w.tables[0], "$c", w.tables[1]).Replace
			w.succeed(fill("CREATE TABLE $p (id INT PRIMARY KEY, tag VARCHAR(5) NOT NULL, n INT, UNIQUE KEY both_ (id, tag))"),
				fill(`CREATE TABLE $c (id INT PRIMARY KEY, pid INT, tag VARCHAR(5), keeps INT, loses INT, seen TIMESTAMP NULL ON UPDATE CURRENT_TIMESTAMP,
					CONSTRAINT $c_a FOREIGN KEY (pid, tag) REFERENCES $p (id, tag) ON DELETE CASCADE ON UPDATE CASCADE,
					CONSTRAINT $c_b FOREIGN KEY (keeps) REFERENCES $p (id),
					CONSTRAINT $c_c FOREIGN KEY (loses) REFERENCES $p (id) ON DELETE SET NULL ON UPDATE SET NULL)`),
				fill("INSERT INTO $p VALUES (1, 'a', 0), (2, 'b', 0), (3, 'c', 0), (4, 'd', 0), (5, 'e', 0)"))
			const into = " INTO $c (id, pid, tag, keeps, loses) VALUES "
			for _, sql := range []string{
				"INSERT" + into + "(1, 2, 'b', NULL, 3), (2, 2, 'B', 4, 5), (3, 1, 'a', NULL, 1), (4, 9, NULL, NULL, NULL), (5, 5, 'e', NULL, 3)",
				"INSERT" + into + "(6, 1, 'b', NULL, NULL)", "INSERT" + into + "(6, 1, 'a', NULL, NULL), (7, 1, 'a', 4 + 5, NULL)",
				"INSERT IGNORE" + into + "(6, 1, 'a', NULL, NULL), (7, 1, 'a', 9, NULL), (1, 1, 'a', 1, 1)",
				"UPDATE $c SET keeps = 9 WHERE id = 2", "UPDATE $c SET keeps = 4 WHERE id < 3", "DELETE FROM $p WHERE id = 4", "UPDATE $p SET id = 14 WHERE id = 4",
				"UPDATE $p SET n = 1", "UPDATE $p SET tag = CONCAT(tag, 'x') WHERE id < 3", "UPDATE $p SET id = id + 5.2 WHERE id = 2", "DELETE FROM $p WHERE id = 3",
				"REPLACE INTO $p VALUES (1, 'ax', 2)", "REPLACE INTO $p VALUES (4, 'd', 2)", "INSERT INTO $p VALUES (5, 'e', 0) ON DUPLICATE KEY UPDATE n = 7",
				"INSERT" + into + "(5, 5, 'e', 9, 9) ON DUPLICATE KEY UPDATE keeps = 5", "INSERT" + into + "(5, 5, 'e', NULL, NULL) ON DUPLICATE KEY UPDATE keeps = 9",
				"DELETE FROM $p", "SET foreign_key_checks = 0", "INSERT" + into + "(8, 8, 'z', 8, 8)", "DELETE FROM $p WHERE id = 4", "SET foreign_key_checks = 1",
				"UPDATE $c SET keeps = NULL, seen = seen", "DELETE FROM $p",
			} {
				if strings.HasPrefix(sql, "UPDATE $c") || strings.Contains(sql, "UPDATE keeps") {
					sql = strings.Replace(sql, " keeps = ", " seen = seen, keeps = ", 1)
				}
				w.run(fill(sql))
			}
		}
	})
}

func TestCascadesFollowChainsAndCycles(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, `tree: {key: id, algorithm: mod}
			strict: {key: id, algorithm: mod}
			owners: {key: id, algorithm: mod}
			pets: {key: owner, algorithm: mod}
			tags: {key: id, algorithm: mod}`).serve()
		w := g.rehearse("tree", "strict", "owners", "pets", "tags")
		w.succeed("CREATE TABLE tree (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE ON UPDATE CASCADE)",
			"CREATE TABLE strict (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES strict (id))", "CREATE TABLE owners (id INT PRIMARY KEY)",
			"CREATE TABLE pets (id INT AUTO_INCREMENT PRIMARY KEY, owner INT, name CHAR(3), UNIQUE KEY name (name, id), "+
				"FOREIGN KEY (owner) REFERENCES owners (id) ON DELETE CASCADE ON UPDATE CASCADE)",
			"CREATE TABLE tags (id INT PRIMARY KEY, pet INT, FOREIGN KEY (pet) REFERENCES pets (id) ON DELETE CASCADE)")
		chain := []string{"(1, NULL)"}
		for id := 2; id <= 17; id++ {
			chain = append(chain, fmt.Sprintf("(%d, %d)", id, id-1))
		}
		w.run("INSERT INTO tree VALUES "+strings.Join(chain, ", "), "DELETE FROM tree WHERE id = 1", "DELETE FROM tree WHERE id = 2", "DELETE FROM tree WHERE id = 3",
			"DELETE FROM tree WHERE id > 3", "INSERT INTO tree VALUES (21, 22), (22, NULL)", "INSERT INTO tree VALUES (21, 21), (22, 21), (23, 20 + 2)",
			"UPDATE tree SET id = 30 WHERE id = 22", "UPDATE tree SET id = 30 WHERE id = 23", "UPDATE tree SET up = 30 WHERE id = 21", "DELETE FROM tree WHERE id = 22",
			"INSERT INTO strict VALUES (1, NULL), (2, 1), (3, 2), (9, 9)", "DELETE FROM strict WHERE id < 9", "DELETE IGNORE FROM strict WHERE id < 9",
			"DELETE FROM strict WHERE id < 9 ORDER BY id DESC", "DELETE FROM strict",
			// A cascade that a server could do by itself reaches rows whose children are elsewhere.
			"INSERT INTO owners VALUES (1), (2)", "INSERT INTO pets VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 2, 'c')", "INSERT INTO tags VALUES (2, 1), (3, 2), (4, 3)",
			"UPDATE owners SET id = 3 WHERE id = 2", "UPDATE owners SET id = id + 2 ORDER BY id DESC", "DELETE FROM owners WHERE id = 3",
			"DELETE owners FROM owners JOIN pets ON owner = owners.id")
		g.expectPlaced()
	})
}

func TestForeignKeysAreCheckedWhereInnoDBChecksThem(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, `nodes: {key: k, algorithm: mod}
			slots: {key: id, algorithm: mod}
			kinds: {global: true}
			parts: {key: id, algorithm: mod, split: 2}`).serve()
		w := g.rehearse("nodes", "slots", "parts")
		w.succeed(`CREATE TABLE nodes (id INT PRIMARY KEY, k INT NOT NULL, a INT, p INT, UNIQUE KEY (k, a),
				FOREIGN KEY (a, p) REFERENCES nodes (k, a) ON DELETE SET NULL ON UPDATE RESTRICT)`,
			"CREATE TABLE slots (id INT, k INT, a INT UNIQUE, name INT UNIQUE, n INT, PRIMARY KEY (k, id), FOREIGN KEY (a, k) REFERENCES nodes (k, a))",
			"SET foreign_key_checks = 0", "INSERT INTO nodes VALUES (1, 1, 2, NULL), (2, 4, 1, 2), (3, 3, 4, 1)", "SET foreign_key_checks = 1",
			"INSERT INTO slots VALUES (1, 1, NULL, 7, 0)")
		// The key on a, which ends with the primary key, serves the foreign key. So that is checked before the name.
		w.run("INSERT INTO slots VALUES (2, 3, 9, 7, 0) ON DUPLICATE KEY UPDATE n = 1")
		w.succeed("CREATE TABLE kinds (id INT, k INT, PRIMARY KEY (id, k))", "INSERT INTO kinds VALUES (1, 1)",
			"CREATE TABLE parts (id INT, kind INT UNIQUE, k INT, PRIMARY KEY (k, id), FOREIGN KEY (kind, k) REFERENCES kinds (id, k))",
			"INSERT INTO parts VALUES (1, 1, 1)")
		w.run("INSERT INTO parts VALUES (2, 1, 2)")
		// A foreign key is not checked for the rows that its own action updates, though that leaves an orphan.
		w.run("DELETE IGNORE FROM nodes WHERE id = 1", "DELETE FROM nodes WHERE id = 3")
	})
}

func TestForeignKeysThatTheProxyCannotJudgeAreRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "tags: {key: id, algorithm: mod}\nuses: {key: post, algorithm: mod}\nsized: {key: id, algorithm: mod}").serve()
		w, c := g.rehearse("tags", "uses", "sized"), g.connect()
		w.succeed("CREATE TABLE tags (id INT PRIMARY KEY, name INT NOT NULL UNIQUE, slug INT UNIQUE, size ENUM('s', 'm') UNIQUE)",
			"CREATE TABLE uses (post INT, tag INT, PRIMARY KEY (post, tag), FOREIGN KEY (tag) REFERENCES tags (name) ON UPDATE CASCADE)",
			`CREATE TABLE sized (id INT PRIMARY KEY, longer ENUM('s', 'm', 'l'), swapped ENUM('m', 's'),
				FOREIGN KEY (longer) REFERENCES tags (size), FOREIGN KEY (swapped) REFERENCES tags (size))`,
			"INSERT INTO tags VALUES (12, 1, 1, 's'), (24, 2, 2, NULL), (36, 3, 3, NULL), (1, 4, 4, NULL)", "INSERT INTO uses VALUES (1, 1), (1, 2), (1, 4)")
		for _, sql := range []string{
			"UPDATE IGNORE tags SET name = 1 WHERE id = 24", "UPDATE IGNORE tags SET name = 1, id = 48 WHERE id = 24",
			"INSERT IGNORE INTO tags (id, name) VALUES (24, 9) ON DUPLICATE KEY UPDATE name = 1",
		} {
			c.fails(1235, sql, "IGNORE")
		}
		w.run("UPDATE IGNORE tags SET name = 1 WHERE id = 36", "UPDATE IGNORE tags SET slug = 1 WHERE id = 24", "UPDATE IGNORE tags SET name = 5 WHERE id = 24",
			"UPDATE IGNORE tags SET name = 1 WHERE id = 1", "INSERT INTO sized VALUES (1, 's', NULL)", "INSERT INTO sized VALUES (2, 'm', NULL)")
		c.fails(1235, "INSERT INTO sized VALUES (3, NULL, 'm')", "members")
		w.succeed("DELETE FROM uses", "DELETE FROM sized")
		c.fails(1235, "DELETE FROM tags WHERE id = 12", "members")
	})
}

func TestAParentAndItsNewChildWaitForEachOther(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "p: {key: id, algorithm: mod}\nc: {key: id, algorithm: mod}")
		first, second := c.serve().connect(), c.serve().connect()
		first.exec("CREATE TABLE p (id INT PRIMARY KEY)", "CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)")
		for _, level := range []string{"READ COMMITTED", "REPEATABLE READ"} {
			for _, session := range []*client{first, second} {
				session.exec("SET SESSION TRANSACTION ISOLATION LEVEL " + level)
			}
			race := func(write, rival string) error {
				first.exec("INSERT IGNORE INTO p VALUES (1)", "BEGIN", write)
				outcome := second.start(rival)
				c.awaitsRowLock("")
				first.exec("COMMIT")
				defer first.expect("0", "SELECT COUNT(*) FROM c")
				return <-outcome
			}
			equal(t, errorNumber(race("DELETE FROM p WHERE id = 1", "INSERT INTO c VALUES (2, 1)")), 1452)
			must(t, race("INSERT INTO c VALUES (2, 1)", "DELETE FROM p WHERE id = 1"))
			must(t, race("INSERT INTO c VALUES (2, 1)", "REPLACE INTO p VALUES (1)"))
		}
	})
}

func TestRowsLiveWithTheirParents(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, `orders: {key: customer, algorithm: mod}
			items: {parent: orders, key: order_id}
			notes: {parent: items, key: item_id}`)
		g := c.serve()
		w := g.rehearse("orders", "items", "notes")
		w.succeed("CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, customer INT)",
			"CREATE TABLE items (id INT AUTO_INCREMENT PRIMARY KEY, order_id INT, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE)",
			"CREATE TABLE notes (id INT PRIMARY KEY, item_id INT, body CHAR(3) UNIQUE)")
		const joined = "SELECT COUNT(*) FROM orders JOIN items ON order_id = orders.id JOIN notes ON item_id = items.id"
		for _, sql := range []string{
			"INSERT INTO notes VALUES (1, 1, 'a'), (2, 2, 'b'), (3, NULL, 'c'), (4, 1 + 2, 'd')", "SET foreign_key_checks = 0",
			"INSERT INTO items VALUES (1, 1), (2, 2), (3, 3)", "INSERT INTO orders VALUES (1, 1), (2, 2), (3, NULL)", "SET foreign_key_checks = 1",
			"INSERT INTO items VALUES (4, 9)", "UPDATE items SET order_id = 2 WHERE id = 1", "UPDATE notes SET item_id = 3 WHERE id = 3",
			"UPDATE orders SET customer = 7 WHERE id = 2", "UPDATE orders SET id = 8 WHERE id = 2", "UPDATE items SET order_id = NULL WHERE id = 2",
			"INSERT INTO items VALUES (2, 1) ON DUPLICATE KEY UPDATE order_id = 1", "REPLACE INTO items VALUES (3, 8)", "DELETE FROM orders WHERE id = 8",
			"INSERT INTO items VALUES (1, 1)", "INSERT IGNORE INTO items VALUES (1, 3), (3, 3)", "INSERT INTO notes SELECT id + 10, id, NULL FROM items",
		} {
			w.run(sql)
			together := 0
			for _, count := range c.onShards(joined) {
				n, err := strconv.Atoi(count)
				must(t, err)
				together += n
			}
			connect(t, c.oracleDSN()).expect(fmt.Sprint(together), joined)
		}
		g.expectPlaced()
	})
}

func TestStoredProgramsCannotEvadeTheProxysConstraints(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.setGlobal(t, "log_bin_trust_function_creators = ON")
		g := s.cluster(t, "people: {key: id, algorithm: mod}\nvisits: {key: person, algorithm: mod}").serve()
		w, c := g.rehearse("people", "visits", "whole"), g.connect()
		w.succeed(people, "CREATE TABLE visits (id INT PRIMARY KEY, person INT, host INT, FOREIGN KEY (host) REFERENCES people (id) ON DELETE CASCADE)",
			"CREATE TABLE whole (person INT, FOREIGN KEY (person) REFERENCES people (id))", "CREATE VIEW through AS SELECT * FROM whole",
			"CREATE TRIGGER lower_ BEFORE INSERT ON people FOR EACH ROW SET NEW.email = REPLACE(NEW.email, '.', '')",
			"CREATE TRIGGER counts AFTER INSERT ON visits FOR EACH ROW UPDATE people SET n = n + 1 WHERE id = NEW.person")
		w.run("INSERT INTO people (id, email) VALUES (1, 'a.b'), (2, 'c')", "INSERT INTO people (id, email) VALUES (3, 'ab.')", "INSERT INTO visits VALUES (1, 1, 2)")
		c.fails(1235, "CREATE PROCEDURE rename_(k INT) UPDATE people SET email = 'x' WHERE id = k", "people")
		c.fails(1235, "INSERT INTO visits VALUES (2, 1, 1 + @@SESSION.Foreign_key_checks)", "@@foreign_key_checks")
		w.succeed("CREATE TRIGGER asks BEFORE INSERT ON whole FOR EACH ROW SET NEW.person = IF(@@foreign_key_checks, NEW.person, NULL)")
		c.fails(1235, "INSERT INTO whole VALUES (1)", "@@foreign_key_checks")
		c.fails(1235, "INSERT INTO through VALUES (1)", "whole")
		w.succeed("CREATE TRIGGER forgets AFTER DELETE ON visits FOR EACH ROW UPDATE people SET n = n - 1 WHERE id = OLD.person")
		c.fails(1235, "DELETE FROM people WHERE id = 2", "triggers")
		w.run("DELETE FROM visits", "DELETE FROM people WHERE id = 2")
	})
}
