package gather

import (
	"slices"

	"shardgate/internal/index"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// lookUp is bySite by a global index. It returns nil if that cannot be used, or could spare too few of the sites.
func (r *Run) lookUp(k *keySet, way plan.Way, among []schema.Site) map[schema.Site][]string {
	if way.Index == nil || !r.MayLookUp() || r.Tx.MayLockReads() || len(k.values) == 0 || len(k.values) >= min(len(among), plan.MaxSought) {
		return nil
	}
	var sought []plan.Sought
	values := k.sorted()
	for _, value := range values {
		cell, ok := way.Index.Parts[0].Sought(k.column.Constant(&wire.Value{Data: []byte(value)}))
		if !ok {
			return nil
		}
		sought = append(sought, way.SoughtFor(r.Plan.Database, []wire.Value{cell}))
	}
	if !index.AreWithinReach(r.Job, sought) {
		return nil
	}
	entries, err := index.PeekWithin(r.Job, sought)
	if err != nil { // the fragment's own queries meet whatever lasts of it
		return nil
	}
	entries.Place(sought)
	r.Unsure = append(slices.Clip(r.Unsure), sought...)
	literals := map[schema.Site][]string{}
	for i, s := range sought {
		for _, site := range s.Sites {
			literals[site] = append(literals[site], k.literal(values[i]))
		}
	}
	return literals
}
