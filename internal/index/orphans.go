package index

import (
	"context"
	"fmt"
	"slices"

	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// FindOrphans finds the values of a foreign key that its parent has on no shard.
func FindOrphans(ctx context.Context, c *catalog.Cluster, r *schema.Reference, found func(Fault) error) error {
	return check(ctx, c, func(s *survey) error { return s.findOrphans(ctx, r, found) })
}

func (s *survey) findOrphans(ctx context.Context, r *schema.Reference, found func(Fault) error) error {
	children, parents := source{table: r.From, value: r.FromParts}, source{table: r.To, value: r.ToParts}
	isOrphan := func(_ pair, parent *pair) bool { return parent == nil }
	return s.findMisfits(ctx, children, parents, isOrphan, func(p pair) error {
		detail := fmt.Sprintf("the rows with %s have no parent in %s, by the foreign key %s", describe(r.FromParts, p.value), r.Parent, r.Name)
		return found(Fault{Sites: []schema.Site{p.site}, Detail: detail})
	})
}

// FindApart finds the rows of a table that are on another shard than their parents, or have another root, by which a move would part them.
func FindApart(ctx context.Context, c *catalog.Cluster, l *schema.Lineage, found func(Fault) error) error {
	root := schema.Parts{{Column: l.Root}}
	children := source{l.Child, schema.Parts{{Column: l.Key}}, root}
	parents := source{l.Parent, schema.Parts{{Column: l.ParentKey}}, schema.Parts{{Column: l.ParentRoot}}}
	isApart := func(child pair, parent *pair) bool {
		hasRoot := parent != nil && l.Parent.Key == l.ParentRoot && !parent.keys[0].Null
		return parent != nil && parent.site.Shard != child.site.Shard ||
			hasRoot && (child.keys[0].Null || root.Canonical(child.keys) != root.Canonical(parent.keys))
	}
	return check(ctx, c, func(s *survey) error {
		return s.findMisfits(ctx, children, parents, isApart, func(p pair) error {
			detail := fmt.Sprintf("the rows with %s are not placed with their parent in %s", describe(children.value, p.value), l.Parent.Name())
			return found(Fault{Sites: []schema.Site{p.site}, Detail: detail})
		})
	})
}

// findMisfits visits the children for which isMisfit holds, once for each value of a batch. Its parent is nil if there is none.
func (s *survey) findMisfits(ctx context.Context, children, parents source, isMisfit func(child pair, parent *pair) bool, found func(pair) error) error {
	return s.eachBatch(ctx, children, func(pairs []pair) error {
		seen := map[string]bool{}
		pairs = slices.DeleteFunc(pairs, func(p pair) bool {
			value := schema.Pack(p.value)
			isRepeated := seen[value]
			seen[value] = true
			return isRepeated
		})
		for some := range slices.Chunk(pairs, namesPerQuery) {
			known, err := s.parentsOf(ctx, parents, some)
			for i := 0; err == nil && i < len(some); i++ {
				if isMisfit(some[i], known[schema.Pack(some[i].value)]) {
					err = s.confirmMisfit(ctx, children, parents, some[i], isMisfit, found)
				}
			}
			if err != nil {
				return err
			}
		}
		s.report(ctx)
		return nil
	})
}

// parentsOf returns the parents of some children, by their packed values. One that is spelt otherwise is found when its child is confirmed.
func (s *survey) parentsOf(ctx context.Context, parents source, children []pair) (map[string]*pair, error) {
	known, values := map[string]*pair{}, map[schema.Site][][]wire.Value{}
	for _, child := range children {
		for _, site := range parents.sitesOf(child.value) {
			values[site] = append(values[site], child.value)
		}
	}
	return known, s.glance(ctx, func(l *look) error {
		for site, some := range values {
			rows, err := l.find(parents, []schema.Site{site}, parents.value.Among(some), "")
			if err != nil {
				return err
			}
			for i := range rows {
				known[schema.Pack(rows[i].value)] = &rows[i]
			}
		}
		return nil
	})
}

// sitesOf returns those that may have a value: none if the table is missing, and one if the value has its keys.
func (from source) sitesOf(value []wire.Value) []schema.Site {
	if from.value == nil {
		return nil
	}
	var keys []wire.Value
	for _, key := range from.table.KeyParts() {
		i := slices.Index(from.value, key)
		if i < 0 {
			return from.sites()
		}
		keys = append(keys, value[i])
	}
	site, err := from.table.SiteOfCells(keys)
	if err != nil {
		return from.sites()
	}
	return []schema.Site{site}
}

func (s *survey) confirmMisfit(ctx context.Context, children, parents source, child pair, isMisfit func(pair, *pair) bool, found func(pair) error) error {
	var isConfirmed bool
	read := func(l *look) error {
		isConfirmed = false
		rows, err := l.find(children, []schema.Site{child.site}, children.value.Equal(child.value), " LIMIT 1")
		if rows == nil {
			return err
		}
		child = rows[0]
		rows, err = l.find(parents, parents.sitesOf(child.value), parents.value.Equal(child.value), " LIMIT 1")
		isConfirmed = rows == nil && isMisfit(child, nil) || rows != nil && isMisfit(child, &rows[0])
		return err
	}
	err := s.glance(ctx, read)
	if err == nil && isConfirmed {
		err = s.confirm(ctx, read)
	}
	if err != nil || !isConfirmed {
		return err
	}
	return found(child)
}
