package test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"shardgate/internal/sandbox"
	"shardgate/internal/sqldiff"
)

// rowsLike joins n copies of a text, each with its number in the place of #.
func rowsLike(n int, text string) string {
	copies := make([]string, n)
	for i := range copies {
		copies[i] = strings.ReplaceAll(text, "#", fmt.Sprint(i+1))
	}
	return strings.Join(copies, ", ")
}

func TestARowThatChangesNothingIsNotTakenForANewOne(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, `orders: {key: customer, algorithm: mod}
			items: {parent: orders, key: order_id}
			owners: {key: id, algorithm: mod}
			people: {key: id, algorithm: mod}`)
		g := c.serve()
		pair, err := sqldiff.NewPair(c.oracleDSN()+"?clientFoundRows=true", g.dsn("clientFoundRows=true"))
		must(t, err)
		t.Cleanup(pair.Close)
		w := rehearsal{&twin{T: t, Pair: pair}, []string{"orders", "items", "owners", "pets", "people"}}
		w.succeed(people, "CREATE TABLE orders (id INT PRIMARY KEY, customer INT, n INT)", "CREATE TABLE items (id INT PRIMARY KEY, order_id INT)",
			"CREATE TABLE owners (id INT PRIMARY KEY)", "CREATE TABLE pets (owner INT, FOREIGN KEY (owner) REFERENCES owners (id) ON DELETE CASCADE)")
		w.run("INSERT INTO orders VALUES (1, 1, 0)", "INSERT INTO items VALUES (1, 1)", "INSERT INTO orders VALUES (1, 5, 0) ON DUPLICATE KEY UPDATE n = 0",
			"INSERT INTO owners VALUES (1), (2)", "INSERT INTO pets VALUES (1), (2)", "REPLACE INTO owners VALUES (1)", "REPLACE INTO owners VALUES (2), (3)",
			"INSERT INTO people (id, email) VALUES (1, 'a')", "INSERT INTO people (id, email) VALUES (5, LOWER('A')) ON DUPLICATE KEY UPDATE n = n")
		c.shard(1).expect("1", "SELECT _shardgate_root FROM items")
		g.expectPlaced()
		c.shard(1).exec("UPDATE items SET _shardgate_root = 5")
		if report := g.admin().text("CHECK SHARDS"); !strings.Contains(report, "apart from parent") {
			t.Errorf("a wrong root goes unnoticed: %q", report)
		}
	})
}

func TestAnUpsertLeavesItsRivalInItsPlace(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: k, algorithm: mod}\npeople: {key: id, algorithm: mod}").serve()
		w, c := g.rehearse("t", "people"), g.connect()
		w.succeed(people, "CREATE TABLE t (id INT, k INT, w INT UNIQUE, s CHAR(3) UNIQUE, PRIMARY KEY (k, id))")
		w.run("INSERT INTO t VALUES (1, 5, 16, 'abc'), (2, 2, 3, 'a')", "INSERT IGNORE INTO t VALUES (1, 2, 16, NULL) ON DUPLICATE KEY UPDATE k = VALUES(k), s = 'a'",
			"INSERT INTO people (id, email) VALUES (1, 'm'), (5, 'b')")
		g.expectPlaced()
		c.fails(1235, "INSERT INTO people (id, email) VALUES (1, 'b') ON DUPLICATE KEY UPDATE id = id + 8, email = CONCAT(email, 'x')", "")
		w.succeed("CREATE TRIGGER keeps BEFORE DELETE ON people FOR EACH ROW SIGNAL SQLSTATE '45000'")
		w.run("INSERT IGNORE INTO people (id, email) VALUES (1, LOWER('M'))", "INSERT INTO people (id, email) VALUES (9, LOWER('M'))",
			"INSERT INTO people (id, email) VALUES (2, LOWER('M'))", "INSERT INTO people (id, email) VALUES (2, LOWER('N')) ON DUPLICATE KEY UPDATE n = 1")
		c.fails(1235, "INSERT INTO people (id, email) VALUES (1, LOWER('M')) ON DUPLICATE KEY UPDATE n = 1", "DELETE trigger")
	})
}

func TestNoDisguiseTakesARowPastItsConstraints(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.setGlobal(t, "log_bin_trust_function_creators = ON")
		g := s.cluster(t, "people: {key: id, algorithm: mod}\nparted: {key: id, algorithm: mod, split: 2}").serve()
		w, c := g.rehearse("people", "pets"), g.connect()
		w.succeed(people, "CREATE TABLE pets (owner INT, FOREIGN KEY (owner) REFERENCES people (id) ON DELETE CASCADE)",
			"INSERT INTO people (id, email) VALUES (1, 'a')", "INSERT INTO pets VALUES (1)")
		c.exec("CREATE TEMPORARY TABLE pets (owner INT)")
		c.fails(1235, "DELETE FROM people", "temporary")
		if s.flavor == sandbox.MariaDB {
			c.exec("CREATE TABLE parted (id INT PRIMARY KEY)", "CREATE TABLE pieces (whole INT, FOREIGN KEY (whole) REFERENCES parted (id))")
			g.connect().fails(1235, "DELETE IGNORE FROM parted ORDER BY id LIMIT 1", "LIMIT")
			w.succeed("CREATE FUNCTION strip(INOUT x VARCHAR(12)) RETURNS INT BEGIN SET x = REPLACE(x, '.', ''); RETURN 1; END",
				"CREATE TRIGGER strips BEFORE INSERT ON people FOR EACH ROW SET NEW.n = strip(NEW.email)")
		}
		w.run("INSERT INTO people (id, email) VALUES (6, 'a.')")
	})
}

func TestAWholeChildGetsConsecutiveIDs(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "people: {key: id, algorithm: mod}").serve()
		c := g.connect()
		c.exec(people, "CREATE TABLE pets (id INT AUTO_INCREMENT PRIMARY KEY, owner INT, batch INT, FOREIGN KEY (owner) REFERENCES people (id))",
			"INSERT INTO people (id) VALUES (1)")
		var outcomes []<-chan error
		for batch := range 4 {
			rows := rowsLike(2500, fmt.Sprintf("(1, %d)", batch))
			if batch%2 == 1 {
				rows = rowsLike(100, fmt.Sprintf("(0 + 1, %d)", batch))
			}
			outcomes = append(outcomes, g.connect().start("INSERT INTO pets (owner, batch) VALUES "+rows))
		}
		for _, outcome := range outcomes {
			must(t, <-outcome)
		}
		c.expect("4", "SELECT COUNT(*) FROM (SELECT 1 FROM pets GROUP BY batch HAVING MAX(id) - MIN(id) + 1 = COUNT(*)) consecutive")
		c.fails(1452, "INSERT INTO pets (owner) VALUES (0 + 1), (0 + 1), (1 + 1)", "")
	})
}

func TestUpsertsOfOneValueTakeTurns(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "tags: {key: id, algorithm: mod}").serve()
		c := g.connect()
		c.exec("CREATE TABLE tags (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(9) UNIQUE, n INT)")
		var clients sync.WaitGroup
		for range 4 {
			other := g.connect()
			clients.Go(func() {
				for i := range 20 {
					if err := other.try(fmt.Sprintf("INSERT INTO tags (name, n) VALUES (LOWER('T%d'), 1) ON DUPLICATE KEY UPDATE n = n + 1", i)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		clients.Wait()
		c.expect("20", "SELECT COUNT(*) FROM tags WHERE n = 4")
	})
}

func TestManyRowsMeetTheirRivalsAndManyLeavesGo(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "people: {key: id, algorithm: mod}\ntree: {key: id, algorithm: mod}").serve()
		w := g.rehearse("people", "tree")
		w.succeed(people, "CREATE TABLE tree (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE)")
		const into = "INTO people (id, email, n) VALUES "
		w.run("INSERT "+into+rowsLike(500, "(2 * #, 'e#', 0)"),
			"INSERT "+into+rowsLike(1000, "(10000 + #, 'e#', #)")+" ON DUPLICATE KEY UPDATE email = VALUES(email), n = VALUES(n)",
			"INSERT INTO tree VALUES (0, NULL)", "INSERT INTO tree VALUES "+rowsLike(1000, "(#, 0)"), "DELETE FROM tree WHERE id > 500", "DELETE FROM tree WHERE id = 0")
		w.alike("INSERT IGNORE "+into+rowsLike(1200, "(20000 + #, 'e#', 0)"), "SELECT * FROM people")
		g.expectPlaced()
	})
}

func TestSetNullCanSaveARowFromALaterCascade(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w := s.cluster(t, "p: {key: id, algorithm: mod}\nc: {key: id, algorithm: mod}").serve().rehearse("p", "c")
		w.succeed("CREATE TABLE p (id INT PRIMARY KEY, code INT UNIQUE)", `CREATE TABLE c (id INT PRIMARY KEY, n INT,
			FOREIGN KEY (n) REFERENCES p (code) ON DELETE SET NULL, FOREIGN KEY (n) REFERENCES p (id) ON DELETE CASCADE)`)
		w.run("INSERT INTO p VALUES (1, 5), (5, 1)", "INSERT INTO c VALUES (1, 5), (2, 1)", "DELETE FROM p ORDER BY id")
	})
}

func TestOneRowsDeletionCanChangeTheNext(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "p: {key: id, algorithm: mod}\nc: {key: id, algorithm: mod}\nm: {key: k, algorithm: mod}").serve()
		w := g.rehearse("p", "c", "m")
		const columns = "(id INT PRIMARY KEY, a INT UNIQUE, k INT, q INT, "
		w.succeed("CREATE TABLE p (id INT PRIMARY KEY, k INT, UNIQUE (id, k))",
			"CREATE TABLE c "+columns+"FOREIGN KEY (k) REFERENCES c (a) ON DELETE SET NULL, FOREIGN KEY (q, k) REFERENCES p (id, k) ON DELETE CASCADE)",
			"CREATE TABLE m "+columns+"FOREIGN KEY (k) REFERENCES m (a) ON DELETE SET NULL, FOREIGN KEY (q) REFERENCES p (id) ON DELETE CASCADE)",
			"INSERT INTO p VALUES (6, 1)", "SET foreign_key_checks = 0", "INSERT INTO c VALUES (11, 1, 1, 6), (15, 8, 1, 6)", "SET foreign_key_checks = 1")
		// The second row of c is saved. That of m changes shard, and must still go.
		const fill = "INSERT INTO m VALUES (11, 1, NULL, 6), (15, 8, 1, 6)"
		w.run(fill, "DELETE FROM m WHERE id = 11", "DELETE FROM m", fill, "DELETE FROM m ORDER BY id DESC", fill)
		for _, sql := range []string{"DELETE FROM m WHERE q = 6", "DELETE FROM m ORDER BY id LIMIT 2", "DELETE IGNORE FROM m"} {
			g.connect().fails(refused, sql, "a later one")
		}
		w.run("DELETE FROM p")
	})
}

func TestARowIsCheckedIndexByIndex(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w := s.cluster(t, "own: {key: id, algorithm: mod}\ng: {global: true}\nc: {key: id, algorithm: mod}").serve().rehearse("own", "c")
		w.succeed("CREATE TABLE own (id INT PRIMARY KEY, code INT UNIQUE, FOREIGN KEY (id) REFERENCES own (code))", "CREATE TABLE g (id INT PRIMARY KEY)",
			"CREATE TABLE c (id INT PRIMARY KEY, g INT UNIQUE, name CHAR(1) UNIQUE, at TIMESTAMP NULL UNIQUE, FOREIGN KEY (g) REFERENCES g (id))")
		w.run("INSERT INTO own VALUES (5, 5)", "INSERT INTO own VALUES (5, 4 + 1)", "INSERT IGNORE INTO own VALUES (5, 4 + 1)",
			"INSERT INTO c VALUES (1, NULL, 'a', '2024-01-01')", "INSERT INTO c VALUES (2, 7, 'a', NULL)",
			"INSERT INTO c VALUES (3, NULL, 'b', NULL), (2, NULL, 'c', '2024-01-01')")
	})
}

func TestErrorsAboutASplitTableAreTheServersOwn(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: id, algorithm: mod, split: 2}\nu: {key: id, algorithm: mod}").serve()
		w := g.rehearse("u")
		w.succeed("CREATE TABLE t (id INT AUTO_INCREMENT, k INT, PRIMARY KEY (id, k))", "CREATE TABLE u (id INT PRIMARY KEY, s CHAR(1), n INT, UNIQUE (s, n))")
		g.connect().fails(refused, "UPDATE IGNORE t SET id = 8 WHERE t.id = 2 ORDER BY id LIMIT 2", "IGNORE")
		w.run("INSERT INTO u VALUES (1, '', 0)", "UPDATE u SET id = 2", "INSERT INTO u VALUES (1, 'a', 0)", "UPDATE u SET s = '' WHERE id = 1")
	})
}

func TestAKeyWithTheIDPassesBetweenRowsInOrder(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w := s.cluster(t, "t: {key: owner, algorithm: mod}").serve().rehearse("t")
		w.succeed("CREATE TABLE t (id INT AUTO_INCREMENT, k INT, owner INT, a INT, PRIMARY KEY (id, k), UNIQUE (k, a))")
		w.run("INSERT INTO t VALUES (13, 3, 1, 5), (13, 4, 2, 2)", "UPDATE t SET k = k + 1 ORDER BY id, k", "UPDATE t SET k = k + 1 ORDER BY id, k DESC")
	})
}
