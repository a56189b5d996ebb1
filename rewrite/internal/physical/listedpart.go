package physical

import (
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// PartsOn returns the names of a split table's physical tables on a shard, in lower case.
func PartsOn(t *schema.Table, shard int) (names []string) {
	for part := range t.Parts() {
		names = append(names, strings.ToLower(t.NameAt(schema.Site{Shard: shard, Part: part})))
	}
	return names
}

// StrangersOn returns the physical tables on a shard that only the other side of a move has, in lower case.
func StrangersOn(d *schema.Database, shard int) (names []string) {
	for _, t := range d.OtherSplits {
		names = append(names, PartsOn(t, shard)...)
	}
	for i := 0; names != nil && i < len(d.Splits); i++ {
		own := PartsOn(d.Splits[i], shard)
		names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(own, name) })
	}
	return names
}

// WithoutParts returns SQL for a column of information_schema on a shard, with logical names for those of physical tables and their constraints.
func WithoutParts(column string, d *schema.Database, shard int) string {
	name := sqltext.QuoteName(column)
	value := name
	replace := func(in, from, to string) string {
		return fmt.Sprintf("REPLACE(%s, %s, %s)", in, from, sqltext.QuoteText(to))
	}
	var cases string
	for _, t := range d.Splits {
		switch first := t.NameAt(schema.Site{Shard: shard}); column {
		case "TABLE_NAME", "REFERENCED_TABLE_NAME":
			cases += " WHEN " + IsAmong(name, PartsOn(t, shard)) + " THEN " + sqltext.QuoteText(t.Name())
		case "CONSTRAINT_NAME":
			for _, infix := range schema.GeneratedInfixes {
				prefix := sqltext.QuoteText(first + infix)
				cases += " WHEN LOCATE(" + prefix + ", " + name + ") = 1 THEN " + replace(name, prefix, t.Name()+infix)
			}
			suffix := sqltext.QuoteText(t.SuffixAt(schema.Site{Shard: shard}))
			cases += " WHEN LOCATE(" + suffix + ", " + name + ") > 0 THEN " + replace(name, suffix, "")
		case "VIEW_DEFINITION":
			part, logical := sqltext.QuoteName(first), sqltext.QuoteName(t.Name())
			value = replace(replace(value, sqltext.QuoteText(part+" "+logical), logical), sqltext.QuoteText(part+" `"), logical+" `")
		}
	}
	if cases == "" {
		return value
	}
	return "CASE" + cases + " ELSE " + value + " END"
}

// IsAmong returns the condition that a column has one of the names, or "" if there are none.
func IsAmong(column string, lowerNames []string) string {
	quoted := make([]string, len(lowerNames))
	for i, name := range lowerNames {
		quoted[i] = sqltext.QuoteText(name)
	}
	if len(quoted) == 0 {
		return ""
	}
	return "(LOWER(" + column + ") IN (" + strings.Join(quoted, ", ") + "))"
}
