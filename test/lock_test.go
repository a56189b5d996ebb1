package test

import (
	"errors"
	"strings"
	"testing"
)

// isWaiting waits until SHOW PROCESSLIST has a statement, and checks that it has not ended.
func (g *runningProxy) isWaiting(sql string, done <-chan error) {
	g.Helper()
	c := g.connect()
	eventually(g.T, func() error {
		if list := c.text("SHOW FULL PROCESSLIST"); !strings.Contains(list, " 1 executing "+sql) && len(done) == 0 {
			return errors.New(list)
		}
		return nil
	})
	if len(done) > 0 {
		g.Fatalf("%s has not waited: %v", sql, <-done)
	}
}

func TestNamedLocksHoldAcrossProxies(t *testing.T) {
	onStore(t, func(g *runningProxy, w *twin) {
		w.alike("SELECT GET_LOCK('a', 0), GET_LOCK('a', 0), GET_LOCK(CONCAT('b'), 0), IS_FREE_LOCK('a'), IS_FREE_LOCK('A')", "SELECT IS_USED_LOCK('a') = CONNECTION_ID(), IS_USED_LOCK('c') IS NULL",
			"SELECT RELEASE_LOCK('a'), RELEASE_LOCK('c')", "SET @x = GET_LOCK('c', 1)", "SELECT @x, RELEASE_ALL_LOCKS() = 3", "SELECT GET_LOCK(REPEAT('x', 200), 0)", "SELECT GET_LOCK(NULL, 0)")
		far := g.serve()
		holder, near, other := g.connect(), g.connect(), far.connect()
		holder.expect("1", "SELECT GET_LOCK(?, ?)", "job", 0)
		holder.exec("BEGIN", "UPDATE orders SET total = 1", "ROLLBACK", "BEGIN", "UPDATE orders SET total = 1", "COMMIT")
		near.expect(holder.text("SELECT CONNECTION_ID()"), "SELECT IS_USED_LOCK('job')")
		other.expect("0 0 0", "SELECT GET_LOCK('job', 0), RELEASE_LOCK('job'), IS_FREE_LOCK('job')")
		other.fails(refused, "SELECT GET_LOCK(name, 0) FROM customers")
		other.fails(refused, "SELECT "+strings.Repeat("IS_USED_LOCK(", 100)+"'a'"+strings.Repeat(")", 100))
		const take = "DO GET_LOCK(CONCAT('j', 'ob'), 60)"
		done := other.start(take)
		far.isWaiting(take, done)
		holder.close()
		must(g.T, <-done)
		near.expect("0", "SELECT IS_FREE_LOCK('job')")
		other.expect("1", "SELECT RELEASE_LOCK('job')")
		server := `{server="` + g.servers[0].Addr() + `"}`
		equal(g.T, far.metric("pool_idle_connections"+server), far.metric("pool_open_connections"+server))
	})
}

func TestASessionEndsWithTheConnectionThatHasItsLocks(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: id, algorithm: mod}")
		holder, home := c.serve().connect(), c.shard(0)
		holder.exec("DO GET_LOCK('a', 0)")
		home.exec("KILL " + home.text("SELECT IS_USED_LOCK(CONCAT('shardgate:client:', LEFT(SHA2(CONCAT(DATABASE(), ':61'), 256), 40)))"))
		eventually(t, func() error {
			if err := holder.try("DO 1"); err != nil {
				mentions(t, err, "onnection")
				return nil
			}
			return errors.New("it goes on without its lock")
		})
	})
}

func TestLockTables(t *testing.T) {
	onStore(t, func(g *runningProxy, w *twin) {
		w.alike("LOCK TABLES orders READ, items WRITE, notes WRITE, products WRITE", "SELECT COUNT(*) FROM orders JOIN items ON order_id = id", "UPDATE items SET product = 1",
			"UPDATE orders SET total = 0", "SELECT * FROM orders FOR UPDATE", "SELECT * FROM customers", "INSERT INTO products VALUES (9, 'x')", "ALTER TABLE items DISABLE KEYS",
			"LOCK TABLES nothing READ", "SET autocommit = 0", "LOCK TABLES tags WRITE", "DELETE FROM tags", "UNLOCK TABLES", "ROLLBACK",
			"SELECT * FROM tags", "LOCK TABLES tags READ", "BEGIN", "INSERT INTO tags VALUES ('a', 1)", "UNLOCK TABLES", "ROLLBACK", "SELECT * FROM tags", "SET autocommit = 1")
		far := g.serve()
		holder, other := g.connect(), far.connect()
		const read, write, lock = "SELECT total FROM orders WHERE customer = 3", "UPDATE orders SET total = 7 WHERE customer = 2", "LOCK TABLES orders WRITE"

		holder.exec("LOCK TABLES orders READ")
		other.exec(read)
		done := other.start(write)
		far.isWaiting(write, done)
		holder.exec(read, "UNLOCK TABLES")
		must(g.T, <-done)

		other.exec("BEGIN", write)
		done = holder.start(lock)
		g.isWaiting(lock, done)
		other.exec(read, "COMMIT")
		must(g.T, <-done)

		other.exec("SET lock_wait_timeout = 1", "SELECT * FROM customers")
		other.fails(1205, read)
		other.exec("SET lock_wait_timeout = DEFAULT")
		done = other.start(read)
		far.isWaiting(read, done)
		holder.close()
		must(g.T, <-done)
	})
}

func TestLockTablesNeverWaitsForItself(t *testing.T) {
	onStore(t, func(g *runningProxy, w *twin) {
		w.alike("SET lock_wait_timeout = 5", "CREATE VIEW numbers AS SELECT id FROM orders", "LOCK TABLES numbers READ, orders WRITE", "UPDATE orders SET total = 3", "UNLOCK TABLES",
			"ALTER TABLE items ADD FOREIGN KEY (product) REFERENCES products (id) ON DELETE CASCADE",
			"LOCK TABLES products WRITE, items READ", "INSERT INTO products VALUES (9, '')", "LOCK TABLES products READ, items WRITE, customers READ",
			"UPDATE items SET product = (SELECT MAX(id) FROM products)", "DELETE items FROM items JOIN products ON product = id WHERE line", "UNLOCK TABLES")
		c := g.connect()
		c.exec("SET lock_wait_timeout = 5", "LOCK TABLES orders WRITE, customers READ, products WRITE, items READ")
		for _, sql := range []string{"UPDATE orders JOIN customers ON customers.id = customer SET total = 5", "DELETE FROM products", "ALTER TABLE products ADD more INT"} {
			c.fails(refused, sql, "own lock")
		}
	})
}

func TestLockTablesHoldsThroughViews(t *testing.T) {
	onStore(t, func(g *runningProxy, _ *twin) {
		holder, other := g.connect(), g.connect()
		holder.exec("CREATE TABLE plain (id INT)", "CREATE VIEW shown AS SELECT id FROM plain")
		other.exec("SET lock_wait_timeout = 1")
		holder.exec("LOCK TABLES plain WRITE")
		other.fails(1205, "INSERT INTO shown VALUES (1)")
		holder.exec("LOCK TABLES shown WRITE", "INSERT INTO shown VALUES (1)")
		other.fails(1205, "SELECT * FROM plain")
	})
}

func TestKillReachesEveryShardAndKeepsTheTransaction(t *testing.T) {
	onStore(t, func(g *runningProxy, _ *twin) {
		victim, killer := g.connect(), g.connect()
		id := victim.text("SELECT CONNECTION_ID()")
		victim.exec("BEGIN", "DELETE FROM tags")
		for _, slow := range []string{"SELECT id FROM orders WHERE SLEEP(9) = 0", "UPDATE orders SET total = SLEEP(9 * (customer = 3))"} {
			done := victim.start(slow)
			g.isWaiting(slow, done)
			killer.exec("SET @id = "+id, "KILL QUERY @id")
			equal(g.T, errorNumber(<-done), 1317)
		}
		victim.expect("0 20000.00", "SELECT (SELECT COUNT(*) FROM tags), SUM(total) FROM orders")
		mentions(g.T, errors.New(killer.text("SHOW PROCESSLIST")), id+" app 127.0.0.1:", g.name+" Sleep ")
		ops := g.admin()
		killer.fails(1095, "KILL "+ops.text("SELECT CONNECTION_ID()"))
		equal(g.T, strings.Contains(killer.text("SHOW PROCESSLIST"), "ops"), false)
		ops.exec("KILL " + id)
		killer.expect("3", "SELECT COUNT(*) FROM tags FOR UPDATE")
		killer.fails(1317, "KILL CONNECTION_ID()")
		equal(g.T, killer.try("DO 1") != nil, true)
	})
}
