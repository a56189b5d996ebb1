package rewrite

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

func TestTheManualSaysWhatRunsWhere(t *testing.T) {
	manual, err := os.ReadFile("../docs/sql.md")
	claims := regexp.MustCompile("(?m)^\\| `(.+)` \\| (direct|merge|write|gather|refused)").FindAllSubmatch(manual, -1)
	if len(claims) < 20 {
		t.Fatalf("found %d claims: %v", len(claims), err)
	}
	for _, claim := range claims {
		rows, err := examples.explain(mysql84, string(claim[1]))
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

func TestRoutingACachedStatementAllocatesNothing(t *testing.T) {
	for _, text := range []string{
		"SELECT name FROM customers WHERE id = 7", "SELECT * FROM shop.accounts WHERE email = 'Alice@example.com'",
		"SELECT * FROM invoices WHERE id BETWEEN 100 AND '150' OR id IN (101, 102)", "UPDATE orders SET total = 1 WHERE customer_id = -4",
		"INSERT INTO customers VALUES (1, 'a'), (4, 'b')",
		"SELECT * FROM clicks JOIN customers c ON c.id = customer_id WHERE c.id = 7",
		"DELETE FROM parcels WHERE customer_id = 1 AND parcels.order_id = 2",
		"INSERT INTO clicks VALUES (1, 7), (2, 7)",
	} {
		b, err := examples.bind(mysql84, text, false)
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
			case *plan.Choose:
				sites = b.Sites(&action.Route)
			case *plan.Mutate:
				_, err = batch.Survey(b, action.Input.(*plan.Insert), nil), batch.Divide(0, 1)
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
	for _, line := range exampleLines(f) {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, dialect := range []sqltext.Dialect{mysql84, mariadb1011} {
			if _, err := examples.explain(dialect, text); err != nil && wire.Code(err) == 0 {
				t.Errorf("the error has no number: %v", err)
			}
		}
	})
}
