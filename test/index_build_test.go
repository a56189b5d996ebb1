package test

import (
	"fmt"
	"strings"
	"testing"
)

const (
	localPeople  = "people: {key: id, algorithm: mod, unique: local}"
	globalPeople = "people: {key: id, algorithm: mod}"
	createPeople = "CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR(40), n INT NOT NULL DEFAULT 0, UNIQUE KEY email (email))"
)

// indexStates returns the name and state of each index.
func (c *client) indexStates() string {
	var states []string
	for row := range strings.SplitSeq(c.text("SHOW SHARD INDEXES"), "; ") {
		for _, state := range []string{"building", "ready", "failed"} {
			if strings.Contains(row, " "+state+" ") {
				states = append(states, strings.Fields(row)[2]+" "+state)
			}
		}
	}
	return strings.Join(states, "; ")
}

func (c *client) seesIndexes(want string) {
	c.t.Helper()
	eventually(c.t, func() error {
		if got := c.indexStates(); got != want {
			return fmt.Errorf("the indexes are %q; want %q: %s", got, want, c.text("SHOW SHARD INDEXES"))
		}
		return nil
	})
}

// sumOnShards adds up the answers to a query.
func (c *cluster) sumOnShards(query string) (sum int) {
	for _, answer := range c.onShards(query) {
		var n int
		_, err := fmt.Sscan(answer, &n)
		must(c.T, err)
		sum += n
	}
	return sum
}

func (c *cluster) countEntries() int { return c.sumOnShards("SELECT COUNT(*) FROM _shardgate_entries") }

func (c *client) addPeople(n int) {
	for first := 0; first < n; first += 5000 {
		var rows []string
		for id := first; id < min(n, first+5000); id++ {
			rows = append(rows, fmt.Sprintf("(%d, 'p%d@x')", id, id))
		}
		c.exec("INSERT INTO people (id, email) VALUES " + strings.Join(rows, ", "))
	}
}

// setTables gives the proxy's file other rules.
func (g *runningProxy) setTables(tables string) {
	g.tables = tables
	g.rewrite(g.yaml())
}

func TestAReloadBuildsAnIndex(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, localPeople)
		var log strings.Builder
		c.log = &log
		g := c.serve()
		ops := g.admin()
		ops.exec(createPeople)
		ops.addPeople(100)
		ops.exec("INSERT INTO people (id, email) VALUES (100, NULL), (101, NULL), (102, 'P7@X')")

		t.Log("a duplicate fails it, and no row is dropped")
		g.setTables(globalPeople)
		ops.fails(1210, "RELOAD CONFIG", "was reloaded", "7@", "unique key email")
		equal(t, ops.indexStates(), "email failed")
		ops.expect("103", "SELECT COUNT(*) FROM people")

		t.Log("it is tried again by itself")
		ops.exec("DELETE FROM people WHERE id = 102")
		ops.seesIndexes("email ready")
		equal(t, c.countEntries(), 100)

		t.Log("one that was given up is built anew")
		g.setTables(localPeople)
		ops.exec("RELOAD CONFIG", "INSERT INTO people (id, email) VALUES (103, 'late@x')")
		equal(t, ops.indexStates(), "")
		g.setTables(globalPeople)
		ops.exec("RELOAD CONFIG")
		equal(t, ops.indexStates(), "email ready")
		equal(t, c.countEntries(), 101)
		g.stop()
		equal(t, strings.Contains(log.String(), "rows contradict a key") && !strings.Contains(log.String(), "7@"), true)
	})
}

func TestABuildMeetsOlderTransactions(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, localPeople+"\nlines: {key: k, algorithm: mod}\nother: {key: id, algorithm: mod}")
		g := c.serve()
		ops, old, idle := g.admin(), g.connect(), g.connect()
		ops.exec(createPeople, "CREATE TABLE `lines` (k INT, tag INT, n INT, KEY (n))", "CREATE TABLE other (id INT PRIMARY KEY)",
			"INSERT INTO `lines` VALUES (1, 1, 1), (2, 2, 2)")
		ops.addPeople(20)
		idle.exec("BEGIN", "INSERT INTO other VALUES (1), (2)")
		old.exec("BEGIN", "INSERT INTO people (id, email) VALUES (50, 'first@x')", "UPDATE `lines` SET tag = 7 WHERE k = 1", "SAVEPOINT a",
			"UPDATE people SET email = 'second@x' WHERE id = 50")

		g.reload(strings.NewReplacer(", unique: local", "", "{key: k,", "{lookups: [tag], key: k,").Replace(g.yaml()))
		eventually(t, func() error { return errorUnless(strings.Contains(ops.text("SHOW SHARD INDEXES"), "waiting for a transaction")) })
		equal(t, ops.indexStates(), "tag building; email building")
		old.exec("ROLLBACK TO a", "COMMIT")
		ops.seesIndexes("tag ready; email ready")
		equal(t, c.sumOnShards("SELECT COUNT(*) FROM _shardgate_entries WHERE value LIKE '%first@x' OR value = X'0237'"), 2)
		idle.exec("COMMIT")
	})
}
