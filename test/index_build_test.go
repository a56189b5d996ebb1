package test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

const (
	localPeople  = "people: {key: id, algorithm: mod, unique: local}"
	globalPeople = "people: {key: id, algorithm: mod}"
	createPeople = "CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR(40), n INT NOT NULL DEFAULT 0, UNIQUE KEY email (email))"

	buildersInsert = "/*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */ INSERT INTO _shardgate_entries"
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
		eventually(t, func() error {
			return errorUnless(strings.Contains(ops.text("SHOW SHARD INDEXES"), "waiting for a transaction"))
		})
		equal(t, ops.indexStates(), "tag building; email building")
		old.exec("ROLLBACK TO a", "COMMIT")
		ops.seesIndexes("tag ready; email ready")
		equal(t, c.sumOnShards("SELECT COUNT(*) FROM _shardgate_entries WHERE value LIKE '%first@x' OR value = X'0237'"), 2)
		idle.exec("COMMIT")
	})
}

func TestABuildWaitsForAPreparedBranchThroughARestart(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		server := s.spare(t)
		c := s.cluster(t, localPeople, s.servers[0], server)
		g := c.serve()
		ops, branch := g.admin(), c.shard(1)
		ops.exec(createPeople)
		ops.addPeople(20)
		branch.exec("XA START 'x'", "INSERT INTO people (id, email) VALUES (21, 'prepared@x')", "XA END 'x'", "XA PREPARE 'x'")
		branch.close()
		g.tables = globalPeople
		g.reload(g.yaml())
		isWaiting := func() error {
			return errorUnless(strings.Contains(ops.text("SHOW SHARD INDEXES"), "waiting for a transaction"))
		}
		eventually(t, isWaiting)

		server.Kill()
		eventually(t, func() error { return errorUnless(strings.Contains(ops.text("SHOW SHARD INDEXES"), "trying again")) })
		must(t, server.Restart(t.Context()))
		eventually(t, isWaiting)
		c.shard(1).exec("XA COMMIT 'x'")
		ops.seesIndexes("email ready")
		ops.expect("21", "SELECT id FROM people WHERE email = 'prepared@x'")
	})
}

func TestABuildUnderUpdatesOutlastsItsBuilder(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const people = 3000
		c := s.cluster(t, "people: {key: k, algorithm: mod, unique: local}")
		doomed, n := c.serveThrough()
		ops := doomed.admin()
		ops.exec("CREATE TABLE people (k INT, id INT, email VARCHAR(40), UNIQUE KEY email (email), PRIMARY KEY (k, id))",
			"INSERT INTO people"+valuesUpTo(people, "#, #, 'p#'"))

		sprung := n.setAnywhere(buildersInsert, true, func(*link) { n.die() })
		c.tables = "people: {key: k, algorithm: mod}"
		file, err := os.ReadFile(doomed.path)
		must(t, err)
		doomed.reload(strings.Replace(string(file), ", unique: local", "", 1))
		<-sprung
		doomed.stop()

		blocker := c.shard(3) // so that the clients are at work before the next builder gets far
		blocker.exec("BEGIN", "SELECT * FROM people WHERE k = 3 FOR UPDATE")
		clients, proxies := newCrowd(t), []*runningProxy{c.serve(), c.serve()}
		for i, g := range proxies {
			client := g.connect()
			clients.repeat(func(round int) error {
				k := 4 + (2*round+i)%(people-4)
				return client.tryAll(fmt.Sprintf("UPDATE people SET email = 'q%d-%d' WHERE k = %d", i, round, k),
					fmt.Sprintf("UPDATE people SET id = -id WHERE k = %d", people-k+3),
					fmt.Sprintf("INSERT INTO people VALUES (%d, %[1]d, 'new%[1]d')", people+1+2*round+i))
			})
		}
		clients.await(3)
		blocker.exec("ROLLBACK")
		ops = proxies[0].admin()
		ops.seesIndexes("email ready")
		clients.await(3)
		clients.stop()
		ops.expect("", "CHECK SHARDS")
		ops.fails(1062, "INSERT INTO people VALUES (0, 0, 'p1')")
	})
}

func TestTheNewKeyOfADeadProxyIsWithdrawn(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, globalPeople)
		ops := c.serve().admin()
		ops.exec("CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR(40))")
		ops.addPeople(8)
		doomed, n := c.serveThrough()
		sprung := n.setAnywhere(buildersInsert, true, func(*link) { n.freeze() })
		doomed.connect().start("CREATE UNIQUE INDEX email ON people (email)")
		<-sprung
		ops.seesIndexes("email building")
		n.do(n.die)
		ops.seesIndexes("")
		eventually(t, func() error { return ops.try("INSERT INTO people VALUES (11, 'p2@x')") })
	})
}

func TestAFrozenProxyCannotWritePastABuild(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, localPeople)
		g := c.serve()
		ops, idle := g.admin(), g.connect()
		ops.exec(createPeople, "CREATE TABLE other (id INT)")
		ops.addPeople(20)
		frozen, n := c.serveThrough()
		late := frozen.connect()
		late.exec("UPDATE people SET n = 1")
		idle.exec("BEGIN", "INSERT INTO other VALUES (1)")

		sprung := n.set("INSERT INTO people", false, func(*link) { n.freeze() })
		done := late.start("INSERT INTO people (id, email) VALUES (21, 'p2@x')")
		<-sprung
		g.tables = globalPeople
		g.reload(g.yaml())
		ops.seesIndexes("email ready")
		n.do(n.mend)
		equal(t, <-done != nil, true)
		ops.expect("20", "SELECT COUNT(*) FROM people")
		idle.exec("COMMIT")
		eventually(t, func() error {
			return errorUnless(errorNumber(late.try("INSERT INTO people (id, email) VALUES (21, 'p2@x')")) == 1062)
		})
	})
}

func TestAWriteThatWasPlannedBeforeAnIndexIsWaitedFor(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, localPeople)
		g, other := c.serve(), c.serve()
		ops, holder := g.admin(), c.shard(1)
		ops.exec(createPeople)
		ops.addPeople(8)
		holder.exec("DO GET_LOCK('" + c.name + "', 0)")
		root(t, c.shards[1]).exec("USE "+c.schema(1), "CREATE TRIGGER slow BEFORE INSERT ON people FOR EACH ROW SET NEW.n = GET_LOCK('"+c.name+"', 60)")
		done := other.connect().start("INSERT INTO people (id, email) VALUES (9, 'slow@x')")
		root(t, c.shards[1]).sees("1", "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE STATE = 'User lock' AND DB = '"+c.schema(1)+"'")

		g.tables = globalPeople
		g.reload(g.yaml())
		eventually(t, func() error { return errorUnless(strings.Contains(ops.text("SHOW SHARD INDEXES"), "planned before")) })
		holder.close()
		must(t, <-done)
		ops.seesIndexes("email ready")
		equal(t, c.countEntries(), 9)
	})
}

func TestCheckShardsFindsWhatContradictsKeys(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, globalPeople+`
			orders: {key: k, algorithm: mod}
			items: {parent: orders, key: o}`).serve()
		ops := g.admin()
		ops.exec(createPeople, "CREATE TABLE orders (id INT PRIMARY KEY, k INT, person INT, CONSTRAINT whose FOREIGN KEY (person) REFERENCES people (id))",
			"CREATE TABLE items (id INT AUTO_INCREMENT PRIMARY KEY, o INT)")
		ops.addPeople(8)
		ops.exec("INSERT INTO orders VALUES (1, 1, 2), (2, 2, 3)", "INSERT INTO items (o) VALUES (1), (2), (77)")
		equal(t, ops.indexStates(), "PRIMARY ready; whose ready; email ready")
		ops.expect("", "CHECK SHARDS")

		g.shard(1).exec("INSERT INTO people (id, email) VALUES (9, 'direct@x')")
		g.shard(3).exec("SET foreign_key_checks = 0", "DELETE FROM people WHERE id = 3")
		g.shard(2).exec("UPDATE items SET o = 1")
		ops.findsFaults(g, "CHECK SHARDS",
			"items apart from parent s2 the rows with o = '1' are not placed with their parent in orders",
			"items not indexed s2 the index PRIMARY of orders does not lead to the row with o = '1'",
			"orders orphan s2 the rows with person = '3' have no parent in people, by the foreign key whose",
			"people not indexed s1 the index email of people does not lead to the row with email = 'direct@x'")
		ops.seesIndexes("PRIMARY ready; whose failed; email ready")
		ops.expect("9", "SELECT id FROM people WHERE email = 'direct@x'")

		g.shard(2).exec("INSERT INTO people (id, email) VALUES (10, 'direct@x')")
		ops.exec("CHECK SHARDS people")
		ops.seesIndexes("PRIMARY ready; whose failed; email failed")
		ops.findsFaults(g, "CHECK SHARDS people", "people duplicate s1, s2 several rows have email = 'direct@x', of the unique key email")
		ops.expect("9; 10", "SELECT id FROM people WHERE email = 'direct@x' ORDER BY id")
	})
}

func TestAShardThatHasLostEntriesHasThemBuiltAgain(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, localPeople)
		g := c.serve()
		ops, shard := g.admin(), c.shard(2)
		ops.exec(createPeople)
		ops.addPeople(40)
		earlier := shard.text("SELECT CONCAT('revision = ', revision, ', placement = ', QUOTE(placement)) FROM _shardgate_record")
		g.setTables(globalPeople)
		ops.exec("RELOAD CONFIG")
		g.stop()

		shard.exec("UPDATE _shardgate_record SET "+earlier, "DELETE FROM _shardgate_entries", "DELETE FROM _shardgate_move")
		ops = c.serve().admin()
		for id := range 40 {
			ops.expect(fmt.Sprint(id), fmt.Sprintf("SELECT id FROM people WHERE email = 'p%d@x'", id))
		}
		ops.seesIndexes("email ready")
		equal(t, c.countEntries(), 40)
	})
}

func TestATornTransactionKeepsIndexesFromRouting(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, globalPeople)
		g := c.serve()
		ops := g.admin()
		ops.exec(createPeople)
		restore := c.dumpShard(2)
		ops.exec("INSERT INTO people (id, email)" + valuesUpTo(40, "4 * # + 1, 'p#'"))
		restore()
		g.awaitTorn(1)
		ops.seesIndexes("email building")
		ops.exec("RESOLVE XA ALL ACCEPT")
		ops.seesIndexes("email ready")
		equal(t, c.countEntries(), 40)
	})
}

func TestAnIndexIsKeptUpUntilNoProxyRoutesByIt(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, globalPeople)
		g := c.serve()
		ops := g.admin()
		ops.exec(createPeople)
		slow, n := c.serveThrough()
		slow.connect().expect("0", "SELECT COUNT(*) FROM people")
		n.do(n.freeze)
		g.setTables(localPeople)
		ops.exec("RELOAD CONFIG", "INSERT INTO people (id, email) VALUES (1, 'a')", "INSERT INTO people (id, email) VALUES (2, 'a')")
		equal(t, c.countEntries(), 1)
		n.do(n.mend)
		c.shard(0).sees("0", "SELECT placement LIKE '%retiring%' FROM _shardgate_record")
		ops.exec("CREATE TABLE brings_a_refresh (id INT)", "INSERT INTO people (id, email) VALUES (3, 'b')")
		equal(t, c.countEntries(), 1)
	})
}

func TestAStoreOfFormat2IsMigrated(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, localPeople)
		g := c.serve()
		g.connect().exec(createPeople, "INSERT INTO people (id, email)"+valuesUpTo(9, "#, 'p#'"))
		g.stop()
		for i := range c.shards {
			c.shard(i).exec("DROP TABLE _shardgate_entries",
				"UPDATE _shardgate_record SET format = 2, placement = JSON_REMOVE(CONVERT(placement USING utf8mb4), '$.entries', '$.existing')")
		}
		old := c.shard(1)
		old.exec("SELECT GET_LOCK(CONCAT('shardgate:', cluster, ':', epoch, ':', CONNECTION_ID()), 0) FROM _shardgate_record")

		c.tables = globalPeople
		ops := c.serve().admin()
		equal(t, old.try("DO 1") != nil, true)
		c.expectOnShards("3 2", formatOfShard)
		c.expectOnShards(tablesOfFormat3, ownTablesOfShard)
		ops.seesIndexes("email ready")
		ops.fails(1062, "INSERT INTO people (id, email) VALUES (10, 'p1')")
		equal(t, slices.Contains(c.onShards("SELECT COUNT(*) FROM _shardgate_move WHERE name = 'migrated'"), "1"), false)
	})
}
