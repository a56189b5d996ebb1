package rewrite

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/conf"
	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
)

func resolved(t *testing.T, dialect sqltext.Dialect, text string) *resolve.Query {
	t.Helper()
	var s sqltext.Statement
	check(s.Read([]byte(text), dialect))
	b := draft.New(&s, examples.Catalog, &session.State{User: &conf.User{Name: "app"}, Database: "shop"})
	q, err := resolve.Statement(b, s.All(), s.All())
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return q
}

func describeMeaning(m resolve.Meaning) string {
	switch {
	case m.Column.Source != nil:
		return m.Column.Alias + "." + m.Column.Column.Name
	case m.Derived.Source != nil && m.Origin.Source != nil:
		return fmt.Sprintf("%s.%s from %s.%s", m.Derived.Source.Alias, m.Derived.Output.Name, m.Origin.Alias, m.Origin.Column.Name)
	case m.Derived.Source != nil:
		return m.Derived.Source.Alias + "." + m.Derived.Output.Name
	case m.Alias != nil:
		return "alias " + m.Alias.Name
	case m.MayBeAlias:
		return "perhaps an alias"
	}
	return "unsure"
}

// TestMeanings gives the meaning of the last name in each statement.
func TestMeanings(t *testing.T) {
	for text, want := range map[string]string{
		"SELECT -total AS total FROM orders WHERE total":                                      "orders.total",
		"SELECT -total AS total FROM orders GROUP BY total":                                   "orders.total",
		"SELECT -total AS total FROM orders ORDER BY total":                                   "alias total",
		"SELECT -total AS total FROM orders ORDER BY total + 0":                               "orders.total",
		"SELECT -total AS 'n' FROM orders ORDER BY n + 0":                                     "alias n",
		"SELECT -total AS total FROM orders HAVING total":                                     "perhaps an alias",
		"SELECT -total AS total FROM orders HAVING SUM(total)":                                "orders.total",
		"SELECT 1 AS id FROM orders, customers GROUP BY id":                                   "perhaps an alias",
		"SELECT c.id FROM orders, customers c GROUP BY id":                                    "alias id",
		"SELECT -total AS total FROM (SELECT total FROM orders) d GROUP BY total":             "d.total from orders.total",
		"SELECT 1 FROM (SELECT * FROM orders LIMIT 1) d WHERE total":                          "d.total",
		"SELECT 1 FROM (SELECT id, total FROM orders) d (a, b) WHERE b":                       "d.b from orders.total",
		"SELECT 1 FROM (SELECT SUM(id), customer_id k FROM orders GROUP BY k) d WHERE k":      "d.k from orders.customer_id",
		"SELECT 1 FROM customers WHERE 1 IN (SELECT total AS name FROM orders GROUP BY name)": "alias name",
		"SELECT 1 AS name FROM customers WHERE (SELECT 1 FROM orders WHERE name)":             "customers.name",
		"SELECT 1 AS n FROM customers ORDER BY (SELECT 1 FROM orders WHERE n)":                "perhaps an alias",
		"SELECT (SELECT 1 FROM (SELECT 1 + 1) d WHERE name) FROM customers":                   "customers.name",
		"SELECT (SELECT 1 FROM (SELECT 'name') d WHERE name) FROM customers":                  "unsure",
		"SELECT 1 FROM customers, LATERAL (SELECT 1 FROM orders WHERE name) d":                "customers.name",
		"SELECT 1 FROM customers, (SELECT 1 FROM orders WHERE name) d":                        "unsure",
		"SELECT 1 FROM customers RIGHT JOIN invoices USING (id) WHERE id":                     "invoices.id",
		"SELECT 1 FROM customers NATURAL JOIN invoices WHERE amount":                          "invoices.amount",
		"WITH c (k) AS (SELECT id FROM customers) SELECT 1 FROM c WHERE k":                    "c.k from customers.id",
		"WITH c (k) AS (SELECT id FROM customers) SELECT 1 FROM c, c d WHERE c.k":             "c.k",
	} {
		names := resolved(t, mysql84, text).References
		if got := describeMeaning(names[len(names)-1].Meaning); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestOnlyMariaDBSeesLaterCTEs(t *testing.T) {
	const text = "WITH RECURSIVE early AS (SELECT id FROM orders), orders AS (SELECT 1 AS id) SELECT * FROM early"
	for _, dialect := range []sqltext.Dialect{mysql84, mariadb1011} {
		if isCTE := resolved(t, dialect, text).Sources[0].CTE != nil; isCTE != dialect.MariaDB {
			t.Errorf("on version %d, orders is the CTE: %v", dialect.Version, isCTE)
		}
	}
}

func TestAggregatesOfOuterBlocks(t *testing.T) {
	for text, want := range map[string]bool{
		"SELECT (SELECT COUNT(*) FROM orders) FROM customers":                     false,
		"SELECT (SELECT SUM(total + c.id) FROM orders) FROM customers c":          false,
		"SELECT (SELECT MAX(n) FROM (SELECT 1 AS n) d) FROM customers":            false,
		"SELECT (SELECT MAX(name) FROM orders) FROM customers":                    true,
		"SELECT (SELECT id FROM orders WHERE total = COUNT(*)) FROM customers":    true,
		"SELECT 1 FROM customers WHERE 'a' = (SELECT MAX(name) FROM orders)":      false,
		"SELECT 1 FROM customers HAVING (SELECT 1 FROM orders WHERE id = SUM(1))": true,
	} {
		q := resolved(t, mysql84, text)
		if got := q.Blocks[q.Tree.(*ast.SelectStmt)].Aggregates; got != want {
			t.Errorf("%s: the outer block aggregates: %v", text, got)
		}
	}
}

func TestNestedStarsStaySmall(t *testing.T) {
	text := "SELECT *, * FROM " + strings.Repeat("(SELECT *, * FROM ", 60) + "orders" + strings.Repeat(") d", 60)
	q := resolved(t, mysql84, text)
	if outputs := q.Blocks[q.Tree.(*ast.SelectStmt)].Outputs; !outputs[0].Unknown {
		t.Errorf("got %d columns", len(outputs))
	}
}

func TestStatementsThatLockOneRow(t *testing.T) {
	for text, want := range map[string]bool{
		"UPDATE orders SET total = 1 WHERE id = 7":                        true,
		"DELETE FROM orders WHERE total > 1 AND ? = id":                   true,
		"SELECT * FROM orders WHERE id = 7 FOR UPDATE":                    true,
		"UPDATE orders SET id = 8 WHERE id = 7":                           false,
		"DELETE FROM orders WHERE id = 7 OR id = 8":                       false,
		"DELETE FROM orders WHERE id = total":                             false,
		"DELETE FROM orders WHERE id = 7 AND total IN (TABLE products)":   false,
		"DELETE FROM accounts WHERE id = 7":                               false,
		"SELECT * FROM orders o, products WHERE o.id = 7 FOR UPDATE OF o": false,
	} {
		b, err := examples.bind(mysql84, text, false)
		check(err)
		several := b.Plan.Action.(*plan.Choose).Several
		if locate, ok := several.(*plan.Locate); ok {
			several = locate.Several
		}
		merge, _ := several.(*plan.Merge)
		write, _ := b.Plan.Input().(*plan.Write)
		if got := merge != nil && merge.OneRow || write != nil && write.OneRow; got != want {
			t.Errorf("%s: got %v", text, got)
		}
	}
}
