package test

import (
	"fmt"
	"strings"
	"testing"
)

// The old rows are on other shards than the new, and locked, since the transaction has deleted them.
func TestRowsAreLoadedAgainUnderTheirIDsInFewQueries(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const rows = 2000
		server := s.spare(t)
		app := s.cluster(t, "t: {key: k, algorithm: mod}", server, server, server).serve().connect()
		load := func(shift int) string {
			var values []string
			for id := 1; id <= rows; id++ {
				values = append(values, fmt.Sprintf("(%d, %d)", id, id+shift))
			}
			return "INSERT INTO t VALUES " + strings.Join(values, ", ")
		}
		selects := func() (n int) {
			must(t, server.Root.QueryRow("SHOW GLOBAL STATUS LIKE 'Com_select'").Scan(new(string), &n))
			return n
		}
		app.exec("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, k INT NOT NULL)", load(0), "BEGIN", "DELETE FROM t WHERE id < 2000")
		app.fails(1062, load(1), "'2000'")
		app.exec("DELETE FROM t")
		before := selects()
		app.exec(load(1), "COMMIT")
		if n := selects() - before; n > rows {
			t.Errorf("%d rows took %d queries", rows, n)
		}
		app.expect("2000 2000 1", "SELECT COUNT(*), COUNT(DISTINCT id), MIN(k - id) FROM t")
	})
}

func TestEmptyTablesAreFilledWithoutChecksAsByADump(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w := s.cluster(t, "t: {key: k, algorithm: mod}\nu: {key: k, algorithm: mod}").serve().twin()
		w.succeed("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, k INT NOT NULL)", "CREATE TABLE u LIKE t", "SET unique_checks = 0, foreign_key_checks = 0",
			"LOCK TABLES t WRITE", "INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)", "UNLOCK TABLES", "INSERT INTO u VALUES (1, 1)", "UPDATE u SET k = 2",
			"SELECT * FROM t JOIN u USING (k)", "SELECT @@unique_checks")
		// A server scans so small a table by its other index, and a probe then meets the statement's own rows.
		w.succeed("CREATE INDEX k ON u (k)", "DELETE FROM u", "INSERT INTO u"+valuesUpTo(80, "#, #"))
		w.succeed("DELETE FROM u", "ALTER TABLE u DROP PRIMARY KEY, ADD KEY (id), ADD v INT NOT NULL, ADD PRIMARY KEY (v, id)", "INSERT INTO u"+valuesUpTo(80, "#, #, 0"))
		w.agree("INSERT INTO t VALUES (1, 2)", "SET unique_checks = 1", "INSERT IGNORE INTO t VALUES (3, 1), (50, 1), (50, 2)")
	})
}
