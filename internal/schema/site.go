package schema

import (
	"cmp"
	"fmt"
	"slices"

	"shardgate/internal/sqltext"
)

// Site is one physical table: a shard, and which of the table's parts there.
type Site struct{ Shard, Part int }

// Compare puts sites in locking order.
func (s Site) Compare(other Site) int { return cmp.Or(s.Shard-other.Shard, s.Part-other.Part) }

// Sites returns all the table's physical tables, in locking order.
func (t *Table) Sites() (sites []Site) {
	for _, shard := range t.Holders.Append(nil) {
		for part := range t.Parts() {
			sites = append(sites, Site{shard, part})
		}
	}
	return sites
}

// NameAt returns the name of a physical table. By month, that may be one which is yet to be made.
func (t *Table) NameAt(site Site) string {
	switch {
	case t.Split == nil:
		return t.Name()
	case t.Rule.Split.Numbering == "":
		return t.physical.names[site.Part]
	}
	return t.physical.names[max(0, slices.Index(t.shards, site.Shard))*t.Parts()+site.Part]
}

// KeyColumns returns the columns that decide a row's site: the shard key, and then any split's, which may be the same.
func (t *Table) KeyColumns() []*Column {
	switch {
	case t.Key == nil:
		return nil
	case t.Split == nil:
		return []*Column{t.Key}
	}
	return []*Column{t.Key, t.Split.Key}
}

// IsKey reports whether a column is among the KeyColumns.
func (t *Table) IsKey(c *Column) bool { return c != nil && slices.Contains(t.KeyColumns(), c) }

// KeyedBy returns those of the table's Levels that have a column as their key.
func (t *Table) KeyedBy(c *Column) []*Table {
	if !t.IsKey(c) {
		return nil
	}
	return slices.DeleteFunc(t.Levels(), func(level *Table) bool { return level.Key != c })
}

// IsSoleKey reports whether rows that are equal in a column are at one site.
func (t *Table) IsSoleKey(c *Column) bool {
	return c != nil && c == t.Key && (t.Split == nil || c == t.Split.Key)
}

// SiteOf places a row of a sharded table, given the values of its KeyColumns.
func (t *Table) SiteOf(values []Constant) (site Site, err error) {
	site.Shard, err = t.Place(values[0])
	if err == nil && t.Split != nil {
		site.Part, err = t.Split.Place(values[1])
	}
	return site, err
}

// OwnsAt returns SQL that holds for the rows of a sharded table that belong at a site.
// qualifier comes before each column's name: it is empty, or ends in a dot.
func (t *Table) OwnsAt(site Site, qualifier string) string {
	index := slices.Index(t.shards, site.Shard)
	if index < 0 {
		return "FALSE"
	}
	var collation string
	if kind := t.Key.KeyKind(); kind != IntegerKey {
		collation = string(kind)
	}
	owns := t.router.Predicate(qualifier+sqltext.QuoteName(t.Key.Name), collation, index)
	if t.placesNullAsZero() {
		waiting, _ := t.Place(Constant{Kind: Null})
		owns = fmt.Sprintf("IF(%s%s IS NULL, %t, %s)", qualifier, RootColumn, waiting == site.Shard, owns)
	}
	if t.Split == nil {
		return owns
	}
	return "(" + owns + " AND " + t.Split.OwnsAt(Site{Shard: site.Part}, qualifier) + ")"
}

// NotStray is OwnsAt for a site that may have strays, and TRUE for any other.
func (t *Table) NotStray(site Site, qualifier string) string {
	if !t.Sharded() || !t.Strays.Has(site.Shard) {
		return "TRUE"
	}
	return t.OwnsAt(site, qualifier)
}
