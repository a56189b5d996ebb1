package enforce

import (
	"slices"

	"shardgate/internal/index"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// sitesOf returns, for each of some values, the sites at which a table may have it. It locks nothing, so a value may be stored elsewhere meanwhile.
func (e *Enforcer) sitesOf(t *schema.Table, parts schema.Parts, values [][]wire.Value) [][]schema.Site {
	sites := make([][]schema.Site, len(values))
	for i, value := range values {
		sites[i] = sitesByKeys(t, &Row{Parts: parts, Cells: value})
	}
	x, ofValue, lead := leadFor(t, parts)
	if x == nil || !slices.ContainsFunc(sites, func(some []schema.Site) bool { return len(some) > 1 }) {
		return sites
	}
	names := make([]string, len(values))
	for i, value := range values {
		names[i] = x.EntryName((&Row{Parts: parts, Cells: value}).Get(ofValue))
	}
	entries, err := index.Peek(e.job, e.job.Snapshot.Cluster(e.database), names)
	for i := 0; err == nil && i < len(values); i++ { // without the entries, every site is asked
		listed := lead(entries[names[i]])
		sites[i] = slices.DeleteFunc(sites[i], func(site schema.Site) bool { return !slices.Contains(listed, site) })
	}
	return sites
}

// leadFor returns an index that is ready, whose value some parts of a table include, and the way from its entries to that table's sites.
func leadFor(t *schema.Table, parts schema.Parts) (_ *schema.Index, ofValue schema.Parts, lead func(*index.Entry) []schema.Site) {
	if l := t.Lineage; l != nil && t.Key == l.Root && l.Index() != nil && l.Index().Ready && slices.Contains(parts, schema.Part{Column: l.Key}) {
		return l.Index(), schema.Parts{{Column: l.Key}}, func(entry *index.Entry) []schema.Site { return entry.ChildSites(l) }
	}
	for _, x := range t.Indexes {
		if x.Ready && parts.Includes(x.Parts) {
			return x, x.Parts, func(entry *index.Entry) []schema.Site { return entry.Sites(x) }
		}
	}
	return nil, nil, nil
}

// sitesByKeys returns those that can have a row, as far as its known keys tell. Those of a global table are the home shard's.
func sitesByKeys(t *schema.Table, row *Row) []schema.Site {
	if !t.Sharded() {
		return []schema.Site{{Shard: t.Holders.First()}}
	}
	if l := t.Lineage; l != nil && l.ParentKey != nil && l.ParentKey == l.ParentRoot {
		if key := row.Get(schema.Parts{{Column: l.Key}}); key != nil {
			row = row.With(schema.Parts{{Column: l.Root}}, key)
		}
	}
	var sites []schema.Site
	for _, shard := range placesOf(t, row) {
		for _, part := range placesOf(t.Split, row) {
			sites = append(sites, schema.Site{Shard: shard, Part: part})
		}
	}
	return sites
}

// placesOf returns the shards of a table, or the parts of a split, that can have a row.
func placesOf(level *schema.Table, row *Row) []int {
	if level == nil {
		return []int{0}
	}
	var places schema.ShardSet
	key := schema.Parts{{Column: level.Key}}
	if cells := row.value(key); cells == nil || !level.AddEqual(&places, key[0].Constant(cells[0])) {
		places = level.Holders
	}
	return places.Append(nil)
}
