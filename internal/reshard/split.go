package reshard

import (
	"fmt"
	"slices"

	"shardgate/internal/catalog"
	"shardgate/internal/schema"
)

// A move that changes a split changes the names of physical tables. What stays through it must not refer to one that goes.

// checkKeptReferences checks the foreign keys of a table's physical tables that both sides have.
func checkKeptReferences(m *catalog.Move, t *schema.Table) error {
	old := m.From.Table(t.Name())
	oldSites, before, after := old.Sites(), newSide(old), newSide(t)
	for _, key := range t.Definition.ForeignKeys {
		oldParent, parent := m.From.Table(key.Parent), m.To.Table(key.Parent)
		for _, site := range t.Sites() {
			i := slices.Index(before.places, after.placeAt(site))
			if i >= 0 && oldParent.NameAt(old.ParentSite(oldSites[i], oldParent)) != parent.NameAt(t.ParentSite(site, parent)) {
				return fmt.Errorf("its foreign key %s refers to a physical table of %s that would change; drop it first, and add it again afterwards",
					key.Name, key.Parent)
			}
		}
	}
	return nil
}

// checkViewSources checks a view, which on its shard names the first physical table of each table that it reads.
func checkViewSources(m *catalog.Move, view *schema.Table) error {
	first := schema.Site{Shard: view.Holders.First()}
	for _, t := range tablesIn(schema.Program{Text: view.ViewText}, m.To) {
		if m.From.Table(t.Name()).NameAt(first) != t.NameAt(first) {
			return fmt.Errorf("it is a view of %s, whose physical tables would change; drop it first, and create it again afterwards", t.Name())
		}
	}
	return nil
}
