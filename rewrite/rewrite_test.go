package rewrite

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"shardgate/conf"
	"shardgate/internal/admin"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

var update = flag.Bool("update", false, "rewrite the golden plans")

const goldenFile = "testdata/plans.txt"

// shop is the catalog that testdata/plans.txt describes.
var shop = func() *schema.Catalog {
	d := &schema.Database{Name: "shop", Shards: []string{"s0", "s1", "s2"}, Tables: map[string]*schema.Table{}}
	var members []conf.Shard
	for i, name := range d.Shards {
		d.All.Add(i)
		members = append(members, conf.Shard{Name: name, Weight: 1})
	}
	integer := func(name string) schema.Column { return schema.Column{Name: name, Type: "bigint"} }
	text := func(name string) schema.Column {
		return schema.Column{Name: name, Type: "varchar", Length: 40, Collation: "utf8mb4_general_ci"}
	}
	id := schema.Column{Name: "id", Type: "bigint", AutoIncrement: true}
	ranges := []conf.Range{{Below: "100", Shard: "s0"}, {Below: "200", Shard: "s1"}, {Shard: "s2"}}
	for _, table := range []struct {
		rule    conf.Table
		columns []schema.Column
	}{
		{conf.Table{Name: "customers", Key: "id", Algorithm: "mod"}, []schema.Column{integer("id"), text("name")}},
		{conf.Table{Name: "orders", Key: "customer_id", Algorithm: "mod"}, []schema.Column{id, integer("customer_id"), integer("total")}},
		{conf.Table{Name: "invoices", Key: "id", Algorithm: "range", Ranges: ranges}, []schema.Column{integer("id"), integer("amount")}},
		{conf.Table{Name: "accounts", Key: "email", Algorithm: "hash", VirtualNodes: 64}, []schema.Column{text("email"), integer("id")}},
		{
			conf.Table{Name: "clicks", Key: "customer_id", Algorithm: "mod", Split: conf.Split{Algorithm: "hash", Key: "customer_id", Name: "clicks_{n}", Tables: 2}},
			[]schema.Column{integer("id"), integer("customer_id")},
		},
		{
			conf.Table{Name: "parcels", Key: "customer_id", Algorithm: "mod", Split: conf.Split{Algorithm: "mod", Key: "order_id", Name: "parcels_{n}", Tables: 2, Numbering: "consecutive"}},
			[]schema.Column{integer("order_id"), integer("customer_id")},
		},
		{conf.Table{Name: "products", Global: true}, []schema.Column{integer("id"), text("sku")}},
		{conf.Table{Name: "audit", Shard: "s1"}, []schema.Column{integer("id")}},
	} {
		t, err := schema.NewTable(table.rule, members, d)
		if err != nil {
			panic(err)
		}
		d.Tables[table.rule.Name] = t.With(&schema.Definition{
			Name: table.rule.Name, Engine: "InnoDB", Columns: table.columns,
			Primary: []string{table.columns[0].Name}, Indexes: [][]string{{table.columns[0].Name}, {table.columns[min(1, len(table.columns)-1)].Name}},
		})
		if t.Split != nil {
			d.Splits = append(d.Splits, d.Tables[table.rule.Name])
		}
	}
	return &schema.Catalog{Databases: []*schema.Database{d}}
}()

func bind(text string, gathered bool) (*plan.Binding, error) {
	settings := session.None.With(map[string]string{"character_set_client": "'utf8mb4'", "collation_connection": "'utf8mb4_bin'"})
	state := &session.State{User: &conf.User{Name: "app"}, Database: "shop", Settings: settings}
	s := &sqltext.Statement{}
	if err := s.Read([]byte(text), sqltext.Dialect{Version: 80402, Mode: sqltext.UTF8}); err != nil {
		return nil, err
	}
	p, err := Plan(s, shop, state, gathered)
	b := &plan.Binding{Session: state, Tuning: conf.Merge{TwoPhaseOffset: 1000}}
	b.Bind(p, s, nil, false)
	return b, err
}

func explain(text string) (rows [][]string, err error) {
	for _, gathered := range []bool{false, true} {
		b, unplanned := bind(text, gathered)
		if unplanned != nil || b.Plan == nil {
			return nil, cmp.Or(unplanned, err)
		}
		if expand, ok := b.Plan.Action.(*plan.Expand); ok {
			return explain(string(b.Query(expand.SQL, 0).SQL))
		}
		if rows, err = admin.ExplainRoute(b, true); wire.Code(err) != 1235 {
			break
		}
	}
	return rows, err
}

// goldenLines returns the lines of the golden file, less the indented answers.
func goldenLines(t testing.TB) (whole string, lines []string) {
	text, err := os.ReadFile(goldenFile)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(line, " ") {
			lines = append(lines, strings.TrimSuffix(line, "\n"))
		}
	}
	return string(text), lines
}

func TestTheManualSaysWhatRunsWhere(t *testing.T) {
	manual, err := os.ReadFile("../docs/sql.md")
	claims := regexp.MustCompile("(?m)^\\| `(.+)` \\| (direct|merge|write|gather|refused)").FindAllSubmatch(manual, -1)
	if len(claims) < 20 {
		t.Fatalf("found %d claims: %v", len(claims), err)
	}
	for _, claim := range claims {
		rows, err := explain(string(claim[1]))
		got := fmt.Sprint(err)
		if wire.Code(err) == 1235 {
			got = "refused"
		} else if err == nil {
			got = rows[0][0]
		}
		if !strings.HasPrefix(got, string(claim[2])) {
			t.Errorf("%s: %s; the manual says %s", claim[1], got, claim[2])
		}
	}
}

func TestGoldenPlans(t *testing.T) {
	want, lines := goldenLines(t)
	var got strings.Builder
	for _, line := range lines {
		block := line + "\n"
		if line != "" && !strings.HasPrefix(line, "#") {
			rows, err := explain(line)
			if err != nil {
				block += fmt.Sprintf("  error %d: %v\n", wire.Code(err), err)
			}
			for i, row := range rows {
				if i == 0 || row[0] != rows[i-1][0] {
					block += "  " + row[0] + "\n"
				}
				sql := row[2]
				if sql == line {
					sql = "(as written)"
				} else if i > 0 && sql == rows[i-1][2] {
					sql = "(as above)"
				}
				block += fmt.Sprintf("    %s: %s\n", row[1], sql)
			}
		}
		if got.WriteString(block); !*update && !strings.Contains(want, block) {
			t.Errorf("got:\n%s", block)
		}
	}
	if *update {
		if err := os.WriteFile(goldenFile, []byte(got.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if got.String() != want {
		t.Errorf("%s is out of date; run with -update and read the change", goldenFile)
	}
}

func TestRoutingACachedStatementAllocatesNothing(t *testing.T) {
	for _, text := range []string{
		"SELECT name FROM customers WHERE id = 7", "SELECT * FROM shop.accounts WHERE email = 'Alice@example.com'",
		"SELECT * FROM invoices WHERE id BETWEEN 100 AND '150' OR id IN (101, 102)", "UPDATE orders SET total = 1 WHERE customer_id = -4",
		"INSERT INTO customers VALUES (1, 'a'), (4, 'b')",
		"SELECT * FROM clicks JOIN customers c ON c.id = customer_id WHERE c.id = 7",
		"DELETE FROM parcels WHERE customer_id = 1 AND parcels.order_id = 2",
		"INSERT INTO clicks VALUES (1, 7), (2, 7)",
	} {
		b, err := bind(text, false)
		if err != nil {
			t.Fatal(err)
		}
		cache, s, raw := plan.NewCache(), b.Statement, []byte(text)
		cache.Put(plan.Scope{}, s, b.Plan)
		var batch plan.Batch
		var sites []schema.Site
		allocations := testing.AllocsPerRun(100, func() {
			err = s.Read(raw, s.Dialect)
			b.Bind(cache.Get(plan.Scope{}, s), s, nil, false)
			switch action := b.Plan.Action.(type) {
			case *plan.Read:
				sites = b.Sites(&action.Route)
			case *plan.Write:
				sites = b.Sites(&action.Route)
			case *plan.Insert:
				_, err = batch.Survey(b, action, nil), batch.Divide(0, 1)
				sites = batch.Sites()
			}
			b.Query(b.Plan.Direct, 0)
			batch.Release()
			b.Release()
		})
		if allocations > 0 || err != nil || len(sites) != 1 {
			t.Errorf("%s: %v allocations, sites %v, %v", text, allocations, sites, err)
		}
	}
}

func FuzzPlan(f *testing.F) {
	_, lines := goldenLines(f)
	for _, line := range lines {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := explain(text); err != nil && wire.Code(err) == 0 {
			t.Errorf("the error has no number: %v", err)
		}
	})
}
