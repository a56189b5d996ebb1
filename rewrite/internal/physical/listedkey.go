package physical

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// PositionWithoutRoot returns SQL for the ORDINAL_POSITION of COLUMNS, in which schema.RootColumn does not count.
func PositionWithoutRoot(d *schema.Database) string {
	var later []string
	for _, name := range slices.Sorted(maps.Keys(d.Tables)) {
		if t := d.Tables[name]; t.HasRoot() {
			at := slices.IndexFunc(t.Definition.Columns, func(c schema.Column) bool { return c.Name == schema.RootColumn })
			later = append(later, fmt.Sprintf("%s AND ORDINAL_POSITION > %d", IsAmong("TABLE_NAME", []string{name}), at+1))
		}
	}
	if later == nil {
		return "ORDINAL_POSITION"
	}
	return "ORDINAL_POSITION - (" + strings.Join(later, " OR ") + ")"
}

// ParentKeyName returns SQL for the UNIQUE_CONSTRAINT_NAME of REFERENTIAL_CONSTRAINTS, which a shard that lacks the parent does not know.
func ParentKeyName(d *schema.Database, shard int) string {
	var cases string
	for _, name := range slices.Sorted(maps.Keys(d.Tables)) {
		t := d.Tables[name]
		for _, r := range t.References {
			if r.ToParts == nil || r.To.Holders.Has(shard) {
				continue
			}
			if key := keyStartingWith(r.To.Definition, r.ParentColumns); key != "" {
				constraint := strings.ToLower(t.ConstraintAt(schema.Site{Shard: shard}, r.Name))
				cases += " WHEN " + IsAmong("TABLE_NAME", PartsOn(t, shard)) + " AND " + IsAmong("CONSTRAINT_NAME", []string{constraint}) +
					" THEN " + sqltext.QuoteText(key)
			}
		}
	}
	if cases == "" {
		return "UNIQUE_CONSTRAINT_NAME"
	}
	return "CASE" + cases + " ELSE UNIQUE_CONSTRAINT_NAME END"
}

func keyStartingWith(d *schema.Definition, columns []string) string {
	for _, key := range d.Uniques {
		if len(key.Columns) >= len(columns) && slices.EqualFunc(key.Columns[:len(columns)], columns, strings.EqualFold) {
			return key.Name
		}
	}
	return ""
}
