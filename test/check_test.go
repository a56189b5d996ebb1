package test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// A crowd is clients that keep working until they are stopped. Any error of theirs fails the test.
type crowd struct {
	t      *testing.T
	ctx    context.Context
	cancel func()
	work   sync.WaitGroup
	rounds []*atomic.Int64
}

func newCrowd(t *testing.T) *crowd {
	c := &crowd{t: t}
	c.ctx, c.cancel = context.WithCancel(t.Context())
	return c
}

func (c *crowd) repeat(round func(n int) error) {
	rounds := new(atomic.Int64)
	c.rounds = append(c.rounds, rounds)
	c.work.Go(func() {
		for ; c.ctx.Err() == nil; rounds.Add(1) {
			if err := round(int(rounds.Load())); err != nil {
				c.t.Error(err)
				c.cancel()
			}
		}
	})
}

// await returns once every client has made n more rounds.
func (c *crowd) await(n int64) {
	var goals []int64
	for _, rounds := range c.rounds {
		goals = append(goals, rounds.Load()+n)
	}
	for i, rounds := range c.rounds {
		eventually(c.t, func() error { return errorUnless(rounds.Load() >= goals[i] || c.ctx.Err() != nil) })
	}
}

func (c *crowd) stop() {
	c.cancel()
	c.work.Wait()
}

func (c *client) tryAll(queries ...string) error {
	for _, query := range queries {
		if err := c.try(query); err != nil {
			return fmt.Errorf("%s: %w", query, err)
		}
	}
	return nil
}

// numbers is a table of n from 0 to 11999, which is more than two chunks.
const numbers = `(SELECT a.d + 10 * b.d + 100 * c.d + 1000 * e.d AS n FROM ` + digits + ` a, ` + digits + ` b, ` + digits + ` c,
	(SELECT d FROM ` + digits + ` x UNION SELECT 10 UNION SELECT 11) e) numbers`

const digits = "(SELECT 0 AS d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)"

func (c *client) findsFaults(g *runningProxy, query string, want ...string) {
	c.t.Helper()
	for i := range want {
		want[i] = g.name + " " + want[i]
	}
	if got := c.text(query); got != strings.Join(want, "; ") {
		c.t.Errorf("%s:\n got %s\nwant %s", query, strings.ReplaceAll(got, "; "+g.name, "\n     "+g.name), strings.Join(want, "\n     "))
	}
}

func TestShowShardRules(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, `a: {key: id, algorithm: mod}
			b: {key: id, algorithm: mod}
			g: {global: true}
			h: {key: id, algorithm: hash}
			r: {key: id, algorithm: range, ranges: [{below: 10, shard: s1}, {shard: s0}]}
			w: {shard: s1}`, s.servers...).serve()
		c := g.admin()
		for _, table := range []string{"a", "b", "h", "r", "unlisted"} {
			c.exec("CREATE TABLE " + table + " (id INT PRIMARY KEY)")
		}
		c.findsFaults(g, "SHOW SHARD RULES", "a mod id a s0 50%, s1 50%  ", "b mod id a s0 50%, s1 50%  ", "g global   s0 100%, s1 100% it does not exist yet ",
			"h hash id h s0 50.3%, s1 49.7%  ", "r range id r s1 below 10, s0 the rest  ", "unlisted whole   s0 100%  ", "w whole   s1 100% it does not exist yet ")
		c.fails(1064, "SHOW SHARD", "RULES")
		c.fails(1064, "CHECK SHARDS a b", "CHECK SHARDS [table]")
		c.fails(1146, "CHECK SHARDS `no'such`")
		c.fails(1146, "CHECK SHARDS _shardgate_record")
		user := g.connect()
		for _, statement := range []string{"SHOW SHARD RULES", "SHOW SHARD POSITIONS", "CHECK SHARDS"} {
			user.fails(1227, statement)
		}
	})
}

func TestCheckShardsFindsEachKindOfFault(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, `orders: {key: customer, algorithm: mod}
			log: {key: k, algorithm: mod}
			mails: {key: address, algorithm: hash}
			products: {global: true}
			tags: {global: true}`, s.servers[0], s.servers[1], s.servers[0]).serve()
		c, shards := g.admin(), []*client{g.shard(0), g.shard(1), g.shard(2)}
		c.exec("CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, customer INT, CHECK (customer < 9))", "CREATE TABLE log (k INT, v INT, KEY (v))",
			"CREATE TABLE mails (address VARCHAR(20))", "CREATE TABLE tags (`it's?` TEXT)", "CREATE TABLE notes (id INT)",
			"CREATE TABLE products (kind VARCHAR(9), id INT, price FLOAT, PRIMARY KEY (kind, id))", "INSERT INTO tags VALUES ('a'), ('a')", "INSERT INTO mails VALUES ('é''?')")
		for i, shard := range shards {
			shard.exec(fmt.Sprintf("INSERT INTO orders SELECT 3 * n + %d + 1, %[1]d FROM %s WHERE n < 5100", i, numbers),
				"INSERT INTO products SELECT CONCAT('é''?', n % 2), n, 1 FROM "+numbers+" WHERE n < 5100")
		}
		shards[0].exec("INSERT INTO log SELECT 0, NULLIF(n % 9000, 7) FROM " + numbers + " WHERE n < 5100")
		c.findsFaults(g, "CHECK SHARDS")

		shards[0].exec("UPDATE orders SET customer = 1 WHERE id IN (14998, 15001)", "INSERT INTO log VALUES (1, NULL), (2, 5099)",
			"UPDATE products SET price = 1.0000001 WHERE id = 5099")
		shards[1].exec("INSERT INTO orders VALUES (15300, 1)", "DELETE FROM products WHERE id = 2", "INSERT INTO products VALUES ('z', 1, 1)",
			"CREATE TABLE notes (id INT)", "INSERT INTO notes VALUES (8)", "DELETE FROM tags LIMIT 1")
		shards[2].exec("ALTER TABLE products ADD x INT NOT NULL, ADD INDEX i (price, id DESC)", "DROP TABLE log")
		c.findsFaults(g, "CHECK SHARDS",
			"log schema drift s2 the table is missing; s0 has it",
			"log misplaced s0 the row with k = 1 does not belong on this shard", "log misplaced s0 the row with k = 2 does not belong on this shard",
			"notes misplaced s1 the row with id = 8 does not belong on this shard",
			"orders misplaced s0 the row with id = 14998, customer = 1 does not belong on this shard",
			"orders misplaced s0 the row with id = 15001, customer = 1 does not belong on this shard",
			"orders duplicate s1, s2 each has a row with id = 15300, of the unique key PRIMARY",
			"products schema drift s2 column x is "+map[bool]string{true: "int", false: "int(11)"}[s.flavor == "mysql"]+" NOT NULL here, and missing on s0",
			"products schema drift s2 index i is BTREE price id DESC here, and missing on s0",
			`products copy differs s1 the row with kind = 'é\'?0', id = 2 is missing; s0 has it`,
			`products copy differs s1 the row with kind = 'z', id = 1 is not on s0`,
			`products copy differs s1 the row with kind = 'é\'?1', id = 5099 has other values than on s0`,
			`products copy differs s2 the row with kind = 'é\'?1', id = 5099 has other values than on s0`,
			"tags copy differs s1 the rows differ: 1 here, 2 on s0")

		for _, shard := range shards {
			shard.exec("INSERT INTO mails VALUES ('x')")
		}
		equal(t, strings.Count(c.text("CHECK SHARDS "+g.name+".MAILS"), "misplaced"), 2)
		shards[1].exec("UPDATE orders SET customer = 0")
		equal(t, strings.Count(c.text("CHECK SHARDS orders"), "misplaced"), 100)
		c.expect("Warning 1172 Table orders has more faults of the kind 'misplaced' than the 100 that are listed", "SHOW WARNINGS")
	})
}

func TestCheckShardsRaisesNoFalseAlarmUnderWrites(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "orders: {key: customer, algorithm: mod}\nproducts: {global: true}\ntags: {global: true}", s.servers...)
		c.extra = "transactions: {snapshots: off}"
		g, other := c.serve(), c.serve()
		admin := g.admin()
		admin.exec("CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, customer INT)", "CREATE TABLE products (id INT PRIMARY KEY, n INT)", "CREATE TABLE tags (n INT)",
			"INSERT INTO orders VALUES (1, 0), (2, 0)", "INSERT INTO products VALUES (1, 0)", "INSERT INTO tags VALUES (0)")
		writers := newCrowd(t)
		defer writers.stop()
		a, b, d, e := other.connect(), other.connect(), other.connect(), g.connect()
		writers.repeat(func(int) error { return a.tryAll("UPDATE products SET n = n + 1") })
		writers.repeat(func(int) error { return e.tryAll("TRUNCATE tags", "INSERT INTO tags VALUES (1), (2)") })
		writers.repeat(func(n int) error {
			return b.tryAll("BEGIN", fmt.Sprint("DELETE FROM orders WHERE id = 1 AND customer = ", n), fmt.Sprintf("INSERT INTO orders VALUES (1, %d)", n+1), "COMMIT")
		})
		writers.repeat(func(n int) error {
			return d.tryAll(fmt.Sprint("DELETE FROM orders WHERE id = 2 AND customer = ", n), fmt.Sprintf("INSERT INTO orders VALUES (2, %d)", n+1))
		})
		for range 6 {
			writers.await(1)
			admin.findsFaults(g, "CHECK SHARDS")
		}
	})
}

func TestCheckShardsWaitsOutACommitThatIsHalfDone(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "products: {global: true}", s.servers...)
		dying, n := c.serveThrough()
		client := dying.connect()
		client.exec("CREATE TABLE products (id INT PRIMARY KEY)")
		g := c.serve()
		admin := g.admin()
		sprung := n.set("COMMIT", true, func(*link) { n.die() })
		client.start("INSERT INTO products VALUES (1)")
		<-sprung
		admin.findsFaults(g, "CHECK SHARDS")
		equal(t, c.onShards("SELECT id FROM products"), []string{"1", "1"})
	})
}

func TestCheckShardsStopsOnKillOrALostClient(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, _ := bank(s, t)
		blocker, admin, killer := g.shard(1), g.admin(), g.admin()
		blocker.exec("LOCK TABLES t WRITE")
		waiting := "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE STATE LIKE 'Waiting for table%' AND INFO LIKE '%`" + g.schema(1) + "`%'"
		watcher := g.shard(1)

		id := admin.text("SELECT CONNECTION_ID()")
		reply := admin.start("CHECK SHARDS")
		watcher.sees("1", waiting)
		killer.exec("KILL QUERY " + id)
		equal(t, errorNumber(<-reply), 1317)
		watcher.sees("0", waiting)

		ctx, leave := context.WithCancel(t.Context())
		go func() { _, _ = admin.conn.ExecContext(ctx, "CHECK SHARDS") }() // the driver closes the connection
		watcher.sees("1", waiting)
		leave()
		watcher.sees("0", waiting)
	})
}
