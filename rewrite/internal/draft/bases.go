package draft

import (
	"maps"
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/syntax"
)

// BasesOf returns the tables and views that a view reads, at any depth.
func BasesOf(d *schema.Database, view *schema.Table) []*schema.Table {
	if view.ViewText == "" {
		return nil
	}
	all := []*schema.Table{view}
	for n := 0; n < len(all); n++ {
		var query sqltext.Statement
		_ = query.Read([]byte(all[n].ViewText), sqltext.Dialect{}) // a table has no text, and so no tokens
		for _, i := range slices.Sorted(maps.Keys(syntax.TableNames(&query, query.All()))) {
			if base := d.Table(query.Name(i)); base.Definition != nil && !slices.Contains(all, base) {
				all = append(all, base)
			}
		}
	}
	return all[1:]
}
