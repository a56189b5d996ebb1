package test

import (
	"strings"
	"testing"

	"shardgate/internal/admin"
)

const ordersRule = "orders: {key: id, algorithm: mod}"

// refusesFile checks that neither a start nor check accepts a file, and that both say why.
func (c *cluster) refusesFile(yaml string, parts ...string) {
	c.Helper()
	g, err := c.tryServe(yaml)
	if err == nil {
		g.stop()
	}
	mentions(c.T, err, parts...)
	_, _, err = admin.Check(c.Context(), c.load(yaml))
	mentions(c.T, err, parts...)
}

// withOrders makes two shards that have the table orders before any proxy has seen them.
func (s *site) withOrders(t *testing.T) *cluster {
	c := s.cluster(t, ordersRule, s.servers...)
	c.shard(0).exec("CREATE TABLE orders (id INT PRIMARY KEY)", "INSERT INTO orders VALUES (2), (4)")
	c.shard(1).exec("CREATE TABLE orders (id INT PRIMARY KEY)", "INSERT INTO orders VALUES (1)")
	return c
}

func (c *cluster) yamlWith(tables string) string {
	return c.yamlOf(placement{shards: "0 1", tables: tables})
}

func TestAMisspeltRuleStopsTheStart(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.withOrders(t)
		misspelt := c.yamlWith("order: {key: id, algorithm: mod}")
		c.refusesFile(misspelt, ".orders: it has no rule", "shard s1", "no table is named order)")
		c.refusesFile(c.yamlWith(c.name+"."+ordersRule), ".orders: it has no rule", "leave out the database")
		c.refusesFile(c.yamlWith(""), ".orders: it has no rule")
		c.refusesFile(c.yamlWith("orders: {shard: s0}"), ".orders:", "strand rows that are on shard s1")
		equal(t, c.onShards("SHOW TABLES"), []string{"orders", "orders"})

		g := c.serve()
		app := g.connect()
		app.expect("3", "SELECT COUNT(*) FROM orders")
		g.rewrite(misspelt)
		mentions(t, g.Reload(t.Context()), ".orders: the file has no rule")
		for _, statement := range []string{"RESHARD PLAN", "RESHARD START"} {
			mentions(t, g.admin().try(statement), "orders: the file has no rule", "{shard: s0}")
		}
		app.expect("3", "SELECT COUNT(*) FROM orders")

		// An empty table keeps its rule too, until the file says where it is to be whole.
		app.exec("DELETE FROM orders")
		c.refusesFile(misspelt, ".orders: the file has no rule")
		g.reload(c.yamlWith("orders: {shard: s0}"))
		app.exec("INSERT INTO orders VALUES (1)")
		equal(t, c.onShards("SELECT id FROM orders"), []string{"1", ""})
	})
}

func TestAMisspeltRuleOfEmptyTablesStopsTheStart(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.withOrders(t)
		c.onShards("DELETE FROM orders")
		c.refusesFile(c.yamlWith("order: {key: id, algorithm: mod}"), ".orders: it has no rule", "{shard: s0}")
		c.serve().connect().exec("INSERT INTO orders VALUES (1)")
		equal(t, c.onShards("SELECT id FROM orders"), []string{"", "1"})
	})
}

func TestAMisspeltRuleThatIsRecordedCanBeCorrected(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.withOrders(t)
		c.serve().stop()
		c.onShards(`UPDATE _shardgate_record SET placement = REPLACE(placement, '"orders"', '"order"')`)
		c.refusesFile(strings.Replace(c.yaml(), "orders:", "order:", 1), ".orders: it has no rule")
		c.shard(0).exec("INSERT INTO orders VALUES (3)") // as a proxy that lacked the rule would
		c.refusesFile(c.yaml(), "strand rows that are on shard s0", "load them through the proxy")
		c.shard(0).exec("DELETE FROM orders WHERE id = 3")
		c.serve().connect().expect("3", "SELECT COUNT(*) FROM orders")
	})
}

func TestATableWithoutARuleIsNotServedFromOneOfItsShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "", s.servers...)
		g := c.serve()
		app, ops := g.connect(), g.admin()
		app.exec("CREATE TABLE orders (id INT PRIMARY KEY)", "INSERT INTO orders VALUES (2)", "CREATE TABLE notes (id INT)")
		c.shard(1).exec("CREATE TABLE orders (id INT PRIMARY KEY)", "INSERT INTO orders VALUES (1)", "CREATE VIEW seen AS SELECT 1")
		ops.exec("CHECK SHARDS")
		mentions(t, app.try("SELECT COUNT(*) FROM orders"), "no rule", "shard s1")
		mentions(t, app.try("INSERT INTO orders VALUES (3)"), "no rule")
		app.expect("0", "SELECT COUNT(*) FROM notes")
		g.reload(c.yamlWith(ordersRule))
		app.expect("2", "SELECT COUNT(*) FROM orders")
	})
}
