package audit

import (
	"context"
	"fmt"
	"slices"

	"shardgate/internal/schema"
)

// checkPlaces finds rows on shards that the rule does not put them on. No write through a proxy does that, even for a moment.
func (a *audit) checkPlaces(ctx context.Context) error {
	for _, c := range a.copies {
		if a.table.Strays.Has(c.site.Shard) {
			continue // the move checks those
		}
		misplaced, names, where := everything, rowKey(c.Definition), "on this shard"
		if t := a.table.With(c.Definition); t.Sharded() {
			if t.Key == nil || t.ValidateKey() != nil || a.table.Key != nil && !slices.EqualFunc(t.KeyColumns(), a.table.KeyColumns(), sameKind) {
				continue // that is drift, or makes the table unusable
			}
			misplaced, names = "NOT ("+t.OwnsAt(c.site, "")+")", slices.Clip(names)
			for _, key := range t.KeyColumns() {
				names = append(names, key.Name)
			}
			if t.Split != nil {
				where = "in this physical table"
			}
		} else if t.Holders.Has(c.site.Shard) {
			continue
		} else if names == nil && c.Columns != nil {
			names = []string{c.Columns[0].Name}
		}
		if err := c.eachChunk(ctx, chunkKey(c.Definition), func(chunk string) error {
			query := fmt.Sprintf("SELECT %s FROM %s WHERE %s AND %s LIMIT %d", labelOf(c.Definition, names), c.sql, chunk, misplaced, MaxPerKind+1)
			rows, err := c.confirmed(ctx, chunk, query)
			for i := 0; err == nil && i < len(rows); i++ {
				err = a.add(Misplaced, c.place, "the row with %s does not belong %s", rows[i][0], where)
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

func sameKind(a, b *schema.Column) bool { return b != nil && a.KeyKind() == b.KeyKind() }
