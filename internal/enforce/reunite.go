package enforce

import (
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// PlaceByKeys gives the rows of a site that have some keys those keys as their roots, and so moves them and their descendants.
func (e *Enforcer) PlaceByKeys(l *schema.Lineage, site schema.Site, keys []wire.Value) error {
	key, root := schema.Part{Column: l.Key}, schema.Part{Column: l.Root}
	s := Search{Table: l.Child, Parts: l.Child.WatchedParts(), Use: xa.Lock}
	var groups []group
	for _, value := range keys {
		q := Query{site, key.Equals(value) + " AND " + l.IsNotPlacedByKey()}
		groups, s.Queries = append(groups, group{Query: q, cells: []wire.Value{value}}), append(s.Queries, q)
	}
	groups, err := e.fill(s, groups)
	if groups == nil || err != nil {
		return err
	}
	return e.reassign(l.Child, schema.Parts{root}, groups)
}
