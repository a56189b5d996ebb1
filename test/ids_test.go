package test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
)

const numbered = "CREATE TABLE t (id BIGINT PRIMARY KEY AUTO_INCREMENT, k INT NOT NULL DEFAULT 0, v INT, UNIQUE (k, v))"

func TestOneProxyNumbersRowsAsOneServerDoes(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		for _, rule := range []string{"{key: k, algorithm: mod}", "{key: id, algorithm: hash, unique: local}", "{global: true}", "{shard: s1}"} {
			g := s.cluster(t, "t: "+rule).serve()
			c, oracle := g.connect(), connect(t, g.oracleDSN())
			for _, query := range []string{
				numbered + " AUTO_INCREMENT = 10", "INSERT INTO t (k) VALUES (1)", "INSERT INTO t (k) VALUES (3), (2), (1)",
				"INSERT INTO t VALUES (NULL, 1, 1), (0, 2, 2), (DEFAULT, 3, 3)", "INSERT INTO t VALUES (100, 1, 4)", "INSERT INTO t SET k = 2",
				"INSERT INTO t VALUES (50, 1, 5), (-3, 2, 5), (40, 3, 5)", "INSERT INTO t VALUES ('0', 1, 6)", "INSERT INTO t VALUES (150 + 50, 1, 7)",
				"INSERT INTO t (k, v) VALUES (1, LAST_INSERT_ID())", "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'", "INSERT INTO t VALUES (0, 1, 8)",
				"ALTER TABLE t AUTO_INCREMENT = 1000", "INSERT INTO t (k) VALUES (1)",
			} {
				got, want := c.insert(query), oracle.insert(query)
				if got != want {
					t.Errorf("%s: %s: got id %d; want %d", rule, query, got, want)
				}
				c.expect(oracle.text("SELECT LAST_INSERT_ID()"), "SELECT LAST_INSERT_ID()")
			}
			c.expect(oracle.text("SELECT * FROM t ORDER BY id"), "SELECT * FROM t ORDER BY id")
			c.exec("TRUNCATE t")
			equal(t, c.insert("INSERT INTO t (k) VALUES (?)", 1), 1)
		}
	})
}

func TestRowsThatAreNotInsertedDoNotSetTheLastID(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: k, algorithm: mod}").serve().connect()
		c.exec(numbered, "INSERT INTO t (k, v) VALUES (1, 1), (2, 2)")
		equal(t, c.insert("INSERT IGNORE INTO t (k, v) VALUES (2, 2)"), 0)
		equal(t, c.insert("INSERT INTO t (k, v) VALUES (2, 2) ON DUPLICATE KEY UPDATE v = 3"), 2)
		c.fails(1062, "INSERT INTO t (k, v) VALUES (4, 4), (1, 1)")
		c.expect("1", "SELECT LAST_INSERT_ID()")
		id := c.insert("INSERT IGNORE INTO t (k, v) VALUES (1, 1), (3, 9), (0, 9)")
		c.expect(fmt.Sprint(id, " ", id), "SELECT id, LAST_INSERT_ID() FROM t WHERE k = 3")
		c.exec("UPDATE t SET id = 500 WHERE k = 3")
		equal(t, c.insert("INSERT INTO t (k) VALUES (1)"), 501)

		c.exec("DROP TABLE t", "CREATE TABLE t (id TINYINT PRIMARY KEY AUTO_INCREMENT, k INT, v INT)", "INSERT INTO t VALUES (1, 0, 0)")
		c.fails(1366, "INSERT INTO t VALUES (127, 0, 'x')")
		c.exec("UPDATE t SET id = 127 WHERE id = 127") // neither has stored the last id
		equal(t, c.insert("INSERT INTO t (k) VALUES (1)"), 2)
		c.exec("INSERT INTO t (id, k) VALUES (126, 0)", "INSERT INTO t (k) VALUES (1)")
		c.fails(1467, "INSERT INTO t (k) VALUES (2)")
	})
}

func TestIDsAreUniqueAcrossProxiesAndRestarts(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: k, algorithm: mod}")
		proxies := []*runningProxy{c.serve(), c.serve()}
		proxies[0].connect().exec(numbered)
		var writers sync.WaitGroup
		for i := range 4 {
			writer := proxies[i%2].connect()
			writers.Go(func() {
				for n := range 50 {
					if err := writer.try("INSERT INTO t (k, v) VALUES (?, ?), (?, ?)", n, i, n+1, -i-1); err != nil {
						t.Error(err)
					}
				}
			})
		}
		writers.Wait()

		// Each proxy has a block by now. An explicit id just ahead of one's next must be passed over.
		a, b := proxies[0].connect(), proxies[1].connect()
		for round := range 4 {
			a, b = b, a
			for range 8 {
				a.exec("INSERT INTO t (k) VALUES (0)")
			}
			explicit := max(a.insert("INSERT INTO t (k) VALUES (0)"), b.insert("INSERT INTO t (k) VALUES (0)")) + int64(1+1000*(round%2))
			b.exec(fmt.Sprintf("INSERT INTO t (id, k) VALUES (%d, 1)", explicit))
			for _, client := range []*client{a, b} {
				if id := client.insert("INSERT INTO t (k) VALUES (2)"); id <= explicit {
					t.Errorf("generated %d after %d was inserted", id, explicit)
				}
			}
		}
		highest := a.text("SELECT id FROM t ORDER BY id DESC LIMIT 1")
		a.exec("DELETE FROM t WHERE id = " + highest)
		proxies[0].stop()
		proxies[1].stop()
		after := c.serve().connect()
		after.expect("1", "SELECT ? > "+highest, after.insert("INSERT INTO t (k) VALUES (3)"))
		seen := map[string]bool{}
		for id := range strings.SplitSeq(after.text("SELECT id FROM t"), "; ") {
			seen[id] = true
		}
		equal(t, len(seen), 400+4*13)
	})
}
