package reshard

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"shardgate/internal/catalog"
	"shardgate/internal/index"
	"shardgate/internal/schema"
)

// checkUniques looks for duplicates in the unique keys that are to hold over all shards, and may not do so yet.
// Their indexes are built only after the switch, when it would be too late to refuse.
func checkUniques(ctx context.Context, m *catalog.Move, serving *catalog.Cluster) error {
	for _, name := range slices.Sorted(maps.Keys(serving.Database.Tables)) {
		t := serving.Database.Tables[name]
		if t.Key == nil || m.To.Table(name).Rule.LocalUnique {
			continue
		}
		enforced := *t
		enforced.Rule.LocalUnique = false
		for _, x := range enforced.NeededIndexes() {
			if !x.Unique || slices.ContainsFunc(t.Indexes, func(built *schema.Index) bool { return built.ID == x.ID && built.Ready }) {
				continue
			}
			fault, err := index.FindDuplicate(ctx, serving, t, x.Name, x.Parts)
			if fault != nil {
				return fmt.Errorf("table %s: %w; change or delete all but one, or give the table \"unique: local\"", t.Name(), private(fault.Detail))
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}
