package test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

// A placement is what resharding changes of a file.
type placement struct {
	name   string
	shards string // their numbers, each perhaps with *weight
	tables string
}

// yamlOf returns the cluster's file with another placement.
func (c *cluster) yamlOf(p placement) string {
	other := *c
	other.tables = p.tables
	var kept []string
	for line := range strings.Lines(other.yaml()) {
		if _, rest, isShard := strings.Cut(line, "- {name: s"); isShard {
			shards := strings.Fields(p.shards)
			i := slices.IndexFunc(shards, func(shard string) bool { return shard[0] == rest[0] })
			if i < 0 {
				continue
			}
			if _, weight, ok := strings.Cut(shards[i], "*"); ok {
				line = strings.Replace(line, ", replicas", ", weight: "+weight+", replicas", 1)
			}
		}
		kept = append(kept, line)
	}
	return strings.Join(kept, "")
}

func (c *cluster) servePlacement(p placement) *runningProxy {
	c.Helper()
	g, err := c.tryServe(c.yamlOf(p))
	must(c.T, err)
	return g
}

func (g *runningProxy) save(p placement) { must(g.T, os.WriteFile(g.path, []byte(g.yamlOf(p)), 0o600)) }

// reaches waits for a state of the move, and returns all that SHOW RESHARD says then.
func (c *client) reaches(state string) (status string) {
	c.t.Helper()
	eventually(c.t, func() (err error) {
		status, err = c.tryText("SHOW RESHARD")
		if err == nil && !strings.HasPrefix(status, state+" ") {
			err = fmt.Errorf("SHOW RESHARD says %q; want %s", status, state)
			if strings.HasPrefix(status, "failed") {
				c.t.Fatal(err)
			}
		}
		return err
	})
	return status
}

// agree is same for statements whose order counts, or that may fail on both sides.
func (w *twin) agree(statements ...string) {
	w.Helper()
	for _, sql := range statements {
		if grade, _ := w.Compare(sql, true, nil); grade.Verdict != "same" {
			w.Fatalf("%s: %.300s\n%s", grade.Verdict, sql, grade.Detail)
		}
	}
}

var depotSchema = []string{
	"CREATE TABLE products (id INT PRIMARY KEY, name VARCHAR(20))",
	"CREATE TABLE customers (id INT PRIMARY KEY, visits INT NOT NULL DEFAULT 0)",
	`CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, customer INT NOT NULL, total INT, UNIQUE (customer, id),
		FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE)`,
	`CREATE TABLE items (customer INT, order_id INT, n INT, product INT, PRIMARY KEY (order_id, n, customer),
		FOREIGN KEY (customer, order_id) REFERENCES orders (customer, id) ON DELETE CASCADE,
		FOREIGN KEY (product) REFERENCES products (id) ON DELETE SET NULL ON UPDATE CASCADE)`,
	"CREATE TABLE notes (id INT AUTO_INCREMENT PRIMARY KEY, author VARCHAR(20) NOT NULL, topic INT NOT NULL)",
}

var depotQueries = []string{
	"SELECT * FROM products ORDER BY id", "SELECT * FROM customers ORDER BY id", "SELECT * FROM orders ORDER BY id",
	"SELECT * FROM items ORDER BY order_id, n", "SELECT * FROM notes ORDER BY id",
	"SELECT COUNT(*), SUM(total), COUNT(DISTINCT customer) FROM orders WHERE total < 0 OR total >= 0",
	"SELECT id FROM orders ORDER BY id LIMIT 100, 5",
	"SELECT COUNT(*) FROM orders WHERE customer IN (1, 2, 3, 4, 5, 6, 7)",
	"SELECT COUNT(*), SUM(total) FROM customers c LEFT JOIN orders o ON o.customer = c.id",
	"SELECT COUNT(*), MAX(n) FROM (SELECT customer, COUNT(*) n FROM orders GROUP BY customer) d",
	"SELECT COUNT(*) FROM notes n JOIN orders o ON o.id = n.id",
	"SELECT topic, COUNT(*) * 2 FROM notes GROUP BY topic HAVING COUNT(*) > 1 ORDER BY topic",
	"SELECT p.id, COUNT(i.n) FROM products p LEFT JOIN items i ON i.product = p.id GROUP BY p.id ORDER BY p.id",
}

// A depot has rows that refer to each other, and changes them in every way.
type depot struct {
	*twin
	random *rand.Rand
	lastID int
}

func (s *depot) add(customers int) {
	var people, orders, items, notes []string
	for range customers {
		s.lastID++
		id := s.lastID
		people, notes = append(people, fmt.Sprintf("(%d, 0)", id)), append(notes, fmt.Sprintf("(%d, 'author %d', %d)", id, id%17, id%29))
		orders = append(orders, fmt.Sprintf("(%d, %d, 5), (%d, %[2]d, 7)", 2*id, id, 2*id+1))
		items = append(items, fmt.Sprintf("(%d, %d, 1, %d), (%[1]d, %[2]d, 2, NULL)", id, 2*id, id))
	}
	for i, rows := range [][]string{people, orders, items, notes} {
		if i == 2 {
			s.agree("INSERT INTO products VALUES " + strings.Join(people, ", "))
		}
		s.agree("INSERT INTO " + []string{"customers", "orders", "items", "notes"}[i] + " VALUES " + strings.Join(rows, ", "))
	}
}

func (s *depot) churn() {
	s.Helper()
	some := func() int { return 1 + s.random.IntN(s.lastID) }
	s.add(6)
	for range 3 {
		s.agree(fmt.Sprint("DELETE FROM customers WHERE id = ", some()), fmt.Sprint("DELETE FROM products WHERE id = ", some()),
			fmt.Sprint("UPDATE products SET id = id + 10000 WHERE id = ", some()), fmt.Sprint("DELETE FROM orders WHERE id = ", 2*some()),
			fmt.Sprintf("UPDATE notes SET author = 'other %d', topic = %[1]d WHERE id = %d", some(), some()))
	}
	s.agree("BEGIN", "UPDATE orders SET total = total + 1 WHERE id % 3 = 0 OR total < 0", "UPDATE customers SET visits = visits + 1", "COMMIT",
		"BEGIN", "DELETE FROM orders", "ROLLBACK")
	s.agree(depotQueries...)
}

func depotTables(customers, notes string) string {
	rest := strings.Replace(customers, "key: id", "key: customer", 1)
	return "products: {global: true}\ncustomers: " + customers + "\norders: " + rest + "\nitems: " + rest + "\nnotes: " + notes
}

func TestEveryKindOfMove(t *testing.T) {
	const mod, hash = "{key: id, algorithm: mod}", "{key: id, algorithm: hash, virtual_nodes: 64}"
	const byAuthor, atHome = "{key: author, algorithm: hash, virtual_nodes: 64}", "{shard: s0}"
	ranges := func(bound int, last string) string {
		return fmt.Sprintf("{key: id, algorithm: range, ranges: [{below: %d, shard: s0}, {shard: %s}]}", bound, last)
	}
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "")
		c.extra = "merge: {two_phase_offset: 10}"
		g := c.servePlacement(placement{shards: "0"})
		ops, shop := g.admin(), &depot{twin: g.twin(), random: rand.New(rand.NewPCG(*seed, 0))}
		shop.agree(depotSchema...)
		shop.add(100)
		ops.expect("", "SHOW RESHARD")
		for _, p := range []placement{
			{"whole tables are sharded", "0 1", depotTables(mod, "{shard: s1}")},
			{"mod gets a shard", "0 1 2", depotTables(mod, byAuthor)},
			{"a new algorithm, and a shard more on a ring", "0 1 2 3", depotTables(hash, byAuthor)},
			{"a ring loses a shard and changes a weight; a new key", "0 2*3 3", depotTables(hash, "{key: topic, algorithm: mod}")},
			{"ranges; mod loses a shard", "0 2", depotTables(ranges(40, "s2"), "{key: topic, algorithm: mod}")},
			{"new bounds on a shard that comes back; a table becomes global", "0 1", depotTables(ranges(90, "s1"), "{global: true}")},
			{"whole again, and no longer global", "0 1", strings.Replace(depotTables(atHome, mod), "{global: true}", atHome, 1)},
		} {
			t.Log(p.name)
			g.save(p)
			ops.exec("RESHARD PLAN", "RESHARD START")
			shop.churn()
			ops.reaches("ready")
			shop.churn()
			ops.expect("", "CHECK SHARDS")
			ops.exec("RESHARD SWITCH")
			shop.churn()
			ops.expect("", "CHECK SHARDS")
			ops.exec("RESHARD FINISH")
			ops.reaches("done")
			shop.agree(depotQueries...)
			ops.expect("", "CHECK SHARDS")
		}
		equal(t, c.onShards("SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME NOT LIKE '%shardgate%' ORDER BY 1"), []string{"customers; items; notes; orders; products", "notes", "", ""})
	})
}
