package audit

import (
	"context"
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

const (
	chunkRows  = 5000
	everything = "TRUE"
)

// rowKey returns columns that tell a table's rows apart, or nil.
func rowKey(d *schema.Definition) []string {
	if d.Primary != nil {
		return d.Primary
	}
	for _, unique := range d.Uniques {
		if !unique.Partial && !slices.ContainsFunc(unique.Columns, func(name string) bool { return d.Column(name) == nil || d.Column(name).Nullable }) {
			return unique.Columns
		}
	}
	return nil
}

// chunkKey returns the columns to walk a table by: its row key, or the first column of an index. Only that can be NULL.
func chunkKey(d *schema.Definition) (columns []*schema.Column) {
	names := rowKey(d)
	for _, index := range d.Indexes {
		if names == nil && len(index) > 0 {
			names = index[:1]
		}
	}
	for _, name := range names {
		if d.Column(name) == nil {
			return nil
		}
		columns = append(columns, d.Column(name))
	}
	return columns
}

// eachChunk calls visit with SQL conditions. Any row, also of another copy, meets exactly one of them.
func (c *tableCopy) eachChunk(ctx context.Context, key schema.ChunkKey, visit func(chunk string) error) error {
	if key == nil {
		return visit(everything)
	}
	first := sqltext.QuoteName(key[0].Name)
	if key[0].Nullable {
		if err := visit(first + " IS NULL"); err != nil {
			return err
		}
	}
	for from := first + " IS NOT NULL"; ; {
		ends, err := c.rows(ctx, key.EndQuery(c.sql, from, chunkRows))
		if err != nil {
			return err
		}
		if ends == nil {
			return visit(from)
		}
		chunk, rest := key.Cut(from, valuesOf(ends[0]))
		if rest == from {
			return visit(from)
		}
		if err := visit(chunk); err != nil {
			return err
		}
		from = rest
	}
}

func valuesOf(row []string) []wire.Value {
	values := make([]wire.Value, len(row))
	for i, text := range row {
		values[i].Data = []byte(text)
	}
	return values
}
