package catalog

import (
	"slices"

	"shardgate/internal/schema"
)

// A retiringRule is what a table's rule said of its indexes before a reload. Proxies that have yet to learn of that
// still route by those, so the others go on entering values, without enforcing anything, until a fence has passed.
type retiringRule struct {
	Table       string     `json:"table"` // in lower case
	LocalUnique bool       `json:"local_unique,omitempty"`
	Lookups     [][]string `json:"lookups,omitempty"`
	Until       int64      `json:"until"` // a generation
}

// indexes returns those that the rule calls for and the table no longer has.
func (rule retiringRule) indexes(t *schema.Table) []*schema.Index {
	if t.Key == nil {
		return nil
	}
	old := *t
	old.Rule.LocalUnique, old.Rule.Lookups = rule.LocalUnique, rule.Lookups
	return slices.DeleteFunc(old.NeededIndexes(), func(x *schema.Index) bool {
		return slices.ContainsFunc(t.Indexes, func(kept *schema.Index) bool { return kept.ID == x.ID })
	})
}

// recordRetiring notes the rules that this refresh replaces, and forgets those that every proxy has left behind.
func (s *refresh) recordRetiring() {
	var rules []retiringRule
	for _, rule := range s.next.Retiring {
		if rule.Until > s.next.Fenced {
			rules = append(rules, rule)
		}
	}
	for _, name := range s.next.Existing {
		if s.stored == nil || !slices.Contains(s.stored.Existing, name) {
			continue
		}
		old := s.stored.Tables[name]
		rule := retiringRule{name, old.LocalUnique, old.Lookups, s.stored.Generation + 1}
		if t := s.tables.database.Table(name); t.Unusable == nil && len(rule.indexes(t)) > 0 {
			rules, s.next.Generation = append(rules, rule), rule.Until
		}
	}
	s.next.Retiring = rules
}

// addTo gives the table those indexes, which neither route nor are unique.
func (rule retiringRule) addTo(d *schema.Database) {
	t := d.Table(rule.Table)
	for _, x := range rule.indexes(t) {
		x.Table, x.Unique = t, false
		t.Indexes = append(t.Indexes, x)
	}
}
