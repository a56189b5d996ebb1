package schema

import (
	"testing"

	"shardgate/internal/sqltext"
)

func TestPlanNamesRenameOnlyTheDatabase(t *testing.T) {
	d := &Database{Name: "shop", Tables: map[string]*Table{"orders": {}}}
	for _, c := range []struct{ physical, statement, plan, want string }{
		{"eu-1", "SELECT 1", "eu-1.o.id,const,eu-1.o.total", "shop.o.id,const,shop.o.total"},
		{"s1", "SELECT 1", "`s1`.`f`(`s1`.`g`(`s1`.`o`.`id`))", "`shop`.`f`(`shop`.`g`(`shop`.`o`.`id`))"},
		{"s1", "SELECT 1", `{"ref": ["s1.o.id"], "schema_name": "s1", "key": "s1"}`, `{"ref": ["shop.o.id"], "schema_name": "shop", "key": "s1"}`},
		{"s1", "SELECT 1", `{"c": "\"it's\" = \"s1\".\"o\".\"a\" or 'a\\' s1.o.a'"}`, `{"c": "\"it's\" = \"shop\".\"o\".\"a\" or 'a\\' s1.o.a'"}`},
		{"s1", "SELECT 1", "as1.id = és1.id and `it's` = s1.o.a and 's1.o.a'", "as1.id = és1.id and `it's` = shop.o.a and 's1.o.a'"},
		{"s1", "SELECT 1 FROM orders s1", "s1.id = `s1`.`s1`.`id` from `s1`.`orders` `s1`", "s1.id = `shop`.`s1`.`id` from `shop`.`orders` `s1`"},
		{"orders", "TABLE orders", "`orders`.`orders`.`id` from `orders`.`orders`", "`shop`.`orders`.`id` from `shop`.`orders`"},
	} {
		var s sqltext.Statement
		if err := s.Read([]byte(c.statement), sqltext.Dialect{}); err != nil {
			t.Fatal(err)
		}
		if got := d.PlanNames(c.physical, &s).Logical(c.plan); got != c.want {
			t.Errorf("got %s; want %s", got, c.want)
		}
	}
}
