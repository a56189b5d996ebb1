package schema

import (
	"fmt"
	"slices"
)

// HasSameKeys reports whether a write must keep the same constraints in a table, named in lower case, by another version of the database.
func (d *Database) HasSameKeys(other *Database, table string) bool {
	return slices.Equal(d.Tables[table].constraints(), other.Tables[table].constraints())
}

// constraints describes those that the proxy has a part in. t may be nil.
func (t *Table) constraints() (all []string) {
	if t == nil || t.Definition == nil {
		return nil
	}
	for _, r := range slices.Concat(t.References, t.Referrers) {
		if r.Crosses && r.IsEnforced() {
			all = append(all, fmt.Sprint(r.From.Name(), r.ForeignKey))
		}
	}
	for _, x := range t.Indexes {
		all = append(all, x.ID)
	}
	for _, key := range t.Definition.Uniques {
		if t.isLoose(key) {
			all = append(all, fmt.Sprint(key.Items))
		}
	}
	for _, l := range t.Heirs {
		all = append(all, l.Child.Name())
	}
	if l := t.Lineage; l != nil {
		all = append(all, fmt.Sprint(l.Root.Declared, l.Root.Collation, l.ParentKey != nil))
	}
	return all
}
