package conf

import (
	"reflect"
	"strings"
	"testing"
)

func loadRule(t *testing.T, rule string) (*Config, error) {
	return load(t, strings.Replace(sample(t), "audit: {shard: s1}", "audit: "+rule, 1))
}

func TestLookupsParentsAndIDs(t *testing.T) {
	for rule, want := range map[string]Table{
		"{key: id, algorithm: mod, ids: time}":                       {Key: "id", Algorithm: "mod", TimeIDs: true},
		"{key: id, algorithm: mod, lookups: [Code, [region, ' n']]}": {Key: "id", Algorithm: "mod", Lookups: [][]string{{"code"}, {"region", "n"}}},
		"{parent: customers, key: c, ids: time, lookups: [id]}":      {Key: "c", Parent: "customers", TimeIDs: true, Lookups: [][]string{{"id"}}},
	} {
		config, err := loadRule(t, rule)
		if err != nil {
			t.Fatal(err)
		}
		want.Name = "audit"
		if got := *config.Databases[0].Table("audit"); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v; want %+v", rule, got, want)
		}
	}
}

func TestMistakesInLookupsParentsAndIDs(t *testing.T) {
	for rule, want := range map[string]string{
		"{key: id, algorithm: mod, ids: snowflake}":    `"ids" is "snowflake"`,
		"{global: true, ids: time}":                    `"ids" applies only to a table with a key`,
		"{shard: s1, lookups: [a]}":                    `"lookups" applies only to a table with a key`,
		"{key: id, algorithm: mod, lookups: a}":        "must be a list",
		"{key: id, algorithm: mod, lookups: [[]]}":     `each item of "lookups" must be a column`,
		"{key: id, algorithm: mod, lookups: [[a, A]]}": "different columns",
		"{parent: customers}":                          `needs "key"`,
		"{parent: customers, key: c, algorithm: mod}":  `"algorithm" applies only to a table without a parent`,
		"{parent: customers, key: c, global: true}":    "must have only one of",
		"{parent: products, key: c}":                   `"products", which needs a rule with "key"`,
		"{parent: custmers, key: c}":                   `"custmers", which needs a rule with "key"`,
		"{parent: audit, key: c}":                      "go round in a circle",
	} {
		if _, err := loadRule(t, rule); err == nil || !strings.Contains(err.Error(), "c.yaml:26: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v; want %s", rule, err, want)
		}
	}
}
