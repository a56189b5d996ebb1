package audit

import (
	"context"
	"errors"
	"strings"

	"shardgate/internal/index"
)

// isSound reports whether the catalog's definition of a table stands for every shard's, as package index takes it to.
func (a *audit) isSound() bool {
	return a.table.Definition != nil && a.table.Unusable == nil && a.counts[Drift] == 0 && a.counts[Unfinished] == 0
}

func (a *audit) addFault(kind Kind, f index.Fault) error {
	var places []string
	for _, site := range f.Sites {
		place := a.cluster.Database.Shards[site.Shard]
		if a.table.Split != nil {
			place += " (" + a.table.NameAt(site) + ")"
		}
		places = append(places, place)
	}
	return a.add(kind, strings.Join(places, ", "), "%s", f.Detail)
}

// checkCrossingKeys finds the orphans of the foreign keys that the proxy enforces.
func (a *audit) checkCrossingKeys(ctx context.Context) error {
	for _, r := range a.table.References {
		if !a.isSound() || !r.Crosses || !r.IsEnforced() || r.To.Unusable != nil {
			continue
		}
		if err := index.FindOrphans(ctx, a.cluster, r, func(f index.Fault) error { return a.addFault(Orphan, f) }); err != nil {
			return err
		}
	}
	return nil
}

// checkLineage finds the rows that do not live with their parents.
func (a *audit) checkLineage(ctx context.Context) error {
	l := a.table.Lineage
	hasParent := l != nil && l.ParentKey != nil && a.table.Key == l.Root && l.Parent.Unusable == nil
	if !a.isSound() || !hasParent {
		return nil
	}
	return index.FindApart(ctx, a.cluster, l, func(f index.Fault) error { return a.addFault(Apart, f) })
}

// checkIndexes finds duplicates, and rows that their indexes do not lead to. Those have the table's indexes built again.
func (a *audit) checkIndexes(ctx context.Context) (err error) {
	for _, b := range a.cluster.Builds() {
		if err != nil || !a.isSound() || b.Table != a.table || b.Index == nil || b.Index.Pending {
			continue
		}
		err = index.Verify(ctx, a.cluster, b, func(f index.Fault) error {
			if f.Duplicate != nil {
				return a.addFault(Duplicate, f)
			}
			return a.addFault(Unindexed, f)
		})
	}
	if a.counts[Unindexed] > 0 && (err == nil || errors.Is(err, errCut)) {
		_, err = a.cluster.Rebuild(ctx, a.name)
	}
	return err
}
