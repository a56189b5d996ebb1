package catalog

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"shardgate/internal/schema"
)

// LeftOut is the foreign keys that the shards have not been given, under `foreign_keys: unenforced`, by their tables in lower case.
type LeftOut map[string][]schema.ForeignKey

// with returns what an edit makes of a copy.
func (all LeftOut) with(edit func(LeftOut)) LeftOut {
	edited := LeftOut{}
	for name, keys := range all {
		edited[name] = slices.Clone(keys)
	}
	edit(edited)
	maps.DeleteFunc(edited, func(_ string, keys []schema.ForeignKey) bool { return len(keys) == 0 })
	if len(edited) == 0 {
		return nil // as it is read back
	}
	return edited
}

// EditLeftOut changes the record of those keys. edit may be called twice, and must not write to a key's lists of columns.
func (c *Cluster) EditLeftOut(ctx context.Context, edit func(LeftOut)) error {
	c = c.Now()
	if c.record == nil || reflect.DeepEqual(c.record.LeftOut.with(edit), c.record.LeftOut) {
		return nil
	}
	_, err := c.edit(ctx, func(r *record) error {
		r.LeftOut = r.LeftOut.with(edit)
		return nil
	})
	return err
}

// noteLeftOut gives the tables that exist their keys.
func (s *refresh) noteLeftOut(context.Context) error {
	for name, keys := range s.next.LeftOut {
		if t := s.tables.database.Table(name); t.Definition != nil {
			t.LeftOut = keys
		}
	}
	return nil
}

// keyNotes returns what `check` has to say on the keys of a table.
func keyNotes(database string, t *schema.Table) (notes []string) {
	for _, columns := range t.Rule.Lookups {
		for _, name := range columns {
			if t.Definition != nil && t.Definition.Column(name) == nil {
				notes = append(notes, fmt.Sprintf("table %s.%s has no column %s, so that item of its lookups has no effect", database, t.Name(), name))
			}
		}
	}
	for _, key := range t.LeftOut {
		if !t.Rule.UnenforcedForeignKeys {
			notes = append(notes, fmt.Sprintf("table %s.%s lacks its foreign key %s, which was left out; a start or a reload adds it if the rows allow",
				database, t.Name(), key.Name))
		}
	}
	return notes
}
