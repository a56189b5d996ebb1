package test

import (
	"fmt"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

// A rehearsal compares, after each of its statements, the errors or warnings and some tables with one server's.
type rehearsal struct {
	*twin
	tables []string
}

func (g *runningProxy) rehearse(tables ...string) rehearsal { return rehearsal{g.twin(), tables} }

func (s rehearsal) run(statements ...string) {
	s.Helper()
	for _, sql := range statements {
		grade, err := s.Compare(sql, false, nil)
		switch number := errorNumber(err); {
		case grade.Verdict != "same" || number == 1064:
			s.Errorf("%s %s (the server: %v)", grade.Verdict, grade.Detail, err)
		case err == nil:
			s.alike("SHOW WARNINGS")
		case number != 3008 && number != 1296 && !strings.Contains(sql, "JOIN"): // for which a server lists further errors
			s.alike("SHOW ERRORS")
		}
		for _, table := range s.tables {
			s.alike("SELECT * FROM " + table)
		}
		if s.Failed() {
			s.Fatalf("after %.300s", sql)
		}
	}
}

const people = "CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR(12) UNIQUE, a INT, b INT, n INT NOT NULL DEFAULT 0, UNIQUE KEY pair (a, b))"

func TestAUniqueKeyHoldsOverAllShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "people: {key: id, algorithm: mod}").serve()
		w := g.rehearse("people")
		w.succeed(people, "INSERT INTO people (id, email, a, b) VALUES (1, 'ann', 1, 1), (2, 'bob', 1, 2), (3, NULL, 1, NULL), (4, NULL, 1, NULL)")
		for _, row := range []string{
			"(6, 'ann', 5, 5)", "(7, 'ANN', 5, 6)", "(8, 'ánn', 5, 7)", "(9, 'bob ', 5, 8)", "(10, CONCAT('b', 'ob'), 5, 9)", "(11, 'cy', '1', 2.2)",
			"(12, 'ann', 1, 2)", "(13, 'dee', 7, 7), (14, 'dee', 7, 8)", "(15, 'eve', 8, 8), (16, 'ann', 8, 9), (1, 'fay', 9, 9)", "(17, NULL, 1, NULL)",
			"(18, 'ann         and more', 6, 1)", "(19, 'gus', 1, 1), (20, 'bob', 1, 1)",
		} {
			for _, form := range []string{"INSERT %s", "INSERT IGNORE %s", "REPLACE %s", "INSERT %s ON DUPLICATE KEY UPDATE n = n + 1",
				"INSERT %s ON DUPLICATE KEY UPDATE email = 'bob'", "INSERT IGNORE %s ON DUPLICATE KEY UPDATE a = 1, b = 2"} {
				w.run("BEGIN", fmt.Sprintf(form, "INTO people (id, email, a, b) VALUES "+row), "ROLLBACK")
			}
		}
		w.run("UPDATE people SET email = 'bob' WHERE id = 1", "UPDATE people SET email = 'cy' WHERE id = 3", "UPDATE people SET email = NULL WHERE id = 3",
			"UPDATE people SET email = 'cy' WHERE id > 2", "UPDATE IGNORE people SET email = 'cy', n = 1 WHERE id > 2", "UPDATE people SET b = 2 WHERE id = 4",
			"UPDATE people SET b = 3 - b", "UPDATE people SET b = b + 1", "UPDATE people SET b = b + 1 ORDER BY b DESC", "UPDATE people SET b = b - 1",
			"UPDATE people SET id = id + 5 WHERE email = 'ann'", "INSERT INTO people (id, email) VALUES (1, 'ann')", "UPDATE people SET email = 'x' WHERE id = 99",
			"UPDATE people p JOIN people q ON q.id = 2 SET p.email = q.email WHERE p.id = 4", "INSERT INTO people (id, email) SELECT id + 21, email FROM people ORDER BY id",
			"INSERT INTO people (id, email) VALUES (31, 'bob') ON DUPLICATE KEY UPDATE id = 31")
		// A transaction never waits for itself.
		w.run("BEGIN", "DELETE FROM people WHERE email = 'ann'", "INSERT INTO people (id, email) VALUES (41, 'ann')", "UPDATE people SET email = 'tmp' WHERE id = 41",
			"UPDATE people SET email = 'ann' WHERE email = 'bob'", "UPDATE people SET email = 'bob' WHERE email = 'tmp'", "SAVEPOINT s",
			"INSERT INTO people (id, email) VALUES (42, 'new')", "ROLLBACK TO s", "INSERT INTO people (id, email) VALUES (43, 'new')", "COMMIT",
			"INSERT INTO people (id, email) VALUES (44, 'new')")
		w.alikeWith("INSERT INTO people (id, email) VALUES (?, ?)", 45, "new")
		w.alikeWith("INSERT INTO people (id, email) VALUES (?, ?)", 45, nil)
		w.alikeWith("UPDATE people SET email = ? WHERE id = ?", "new", 45)
		w.alikeWith("UPDATE people SET email = ? WHERE id = ?", "newer", 45)
		if s.flavor == sandbox.MariaDB {
			w.run("INSERT IGNORE INTO people (id, email) VALUES (50, 'new'), (51, 'fresh') RETURNING id", "REPLACE INTO people (id, email) VALUES (52, 'new') RETURNING *")
		}
		g.expectPlaced()
	})
}

func TestAUniqueKeyComparesValuesAsTheyAreStored(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		kinds := [][]string{ // a column and its key, and two spellings of one value
			{"v DECIMAL(5,2), UNIQUE KEY k (v)", "1.5", "'1.499'"}, {"v DOUBLE, UNIQUE KEY k (v)", "0.25", "'25e-2'"},
			{"v DATETIME, UNIQUE KEY k (v)", "'2024-02-03'", "20240203000000"}, {"v TIMESTAMP NULL, UNIQUE KEY k (v)", "'2024-02-03 04:05:06'", "20240203040506"},
			{"v DATETIME(2), UNIQUE KEY k (v)", "'2024-02-03 04:05:06.50'", "'2024-02-03 04:05:06.5'"},
			{"v ENUM('x', 'y'), UNIQUE KEY k (v)", "'Y'", "2"}, {"v BINARY(3), UNIQUE KEY k (v)", "'a'", "X'610000'"},
			{"v VARCHAR(9) CHARSET latin2 COLLATE latin2_general_ci, UNIQUE KEY k (v)", "'Abc'", "'aBC '"}, {"v CHAR(4) CHARSET latin1, UNIQUE KEY k (v)", "'é'", "'E '"},
			{"v TEXT, UNIQUE KEY k (v(3))", "'a_cd'", "'A_Cx'"}, {"v INT, twice INT AS (v DIV 2) STORED, UNIQUE KEY k (twice)", "4", "5"},
			{"v INT DEFAULT 7, UNIQUE KEY k (v)", "DEFAULT", "7"}, {"v VARCHAR(3), UNIQUE KEY k (v)", "12", "'12'"},
		}
		if s.flavor == sandbox.MySQL {
			kinds = append(kinds, []string{"v VARCHAR(9), UNIQUE KEY k ((CONCAT(LEFT(v, 1), 'x')))", "'ab'", "'Ac'"})
		} else {
			kinds = append(kinds, []string{"v UUID, UNIQUE KEY k (v)", "'123e4567-e89b-12d3-a456-426614174000'", "'123E4567E89B12D3A456426614174000'"})
		}
		var rules []string
		for i := range kinds {
			rules = append(rules, fmt.Sprintf("t%d: {key: id, algorithm: mod}", i))
		}
		g := s.cluster(t, strings.Join(rules, "\n")).serve()
		w := g.rehearse()
		for i, kind := range kinds {
			w.tables = []string{fmt.Sprint("t", i)}
			fill := strings.NewReplacer("$t", w.tables[0], "$1", kind[1], "$2", kind[2]).Replace
			w.succeed(fill("CREATE TABLE $t (id INT PRIMARY KEY, n INT, "+kind[0]+")"), fill("INSERT INTO $t (id, v) VALUES (1, $1), (2, NULL)"))
			for _, sql := range []string{"INSERT INTO $t (id, v) VALUES (3, $2)", "INSERT IGNORE INTO $t (id, v) VALUES (3, $2)", "UPDATE $t SET v = $2 WHERE id = 2",
				"INSERT INTO $t (id, v) VALUES (3, $2) ON DUPLICATE KEY UPDATE n = 1", "REPLACE INTO $t (id, v) VALUES (3, $2)"} {
				w.run(fill(sql))
			}
		}
	})
}

func TestTheSecondWriterOfAValueWaitsForTheFirst(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "people: {key: id, algorithm: mod}")
		first, second := c.serve().connect(), c.serve().connect()
		first.exec(people)
		for i, level := range []string{"READ COMMITTED", "REPEATABLE READ"} {
			for _, session := range []*client{first, second} {
				session.exec("SET SESSION TRANSACTION ISOLATION LEVEL " + level)
			}
			insert := func(id int) string {
				return fmt.Sprintf("INSERT INTO people (id, email) VALUES (%d, 'v%d')", 10*i+id, i)
			}
			race := func(write, rival, end string) error {
				first.exec("BEGIN", write)
				outcome := second.start(rival)
				c.awaitsRowLock("")
				first.exec(end)
				return <-outcome
			}
			remove := fmt.Sprintf("DELETE FROM people WHERE id = %d", 10*i+2)
			must(t, race(insert(1), insert(2), "ROLLBACK"))
			equal(t, errorNumber(race(remove, insert(3), "ROLLBACK")), 1062)
			first.exec(remove)
			equal(t, errorNumber(race(insert(2), insert(3), "COMMIT")), 1062)
			must(t, race(remove, insert(3), "COMMIT"))
		}
		first.expect("2", "SELECT COUNT(*) FROM people")
	})
}
