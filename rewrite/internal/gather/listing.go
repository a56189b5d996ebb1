package gather

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/physical"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// totals are the columns of TABLES that add up over a sharded table's shards.
var totals = []string{"TABLE_ROWS", "DATA_LENGTH", "INDEX_LENGTH", "DATA_FREE"}

// addListing adds the fragments that fill the copy of a view of information_schema.
func addListing(g *gatherer, src *resolve.Source) {
	p, view, named := g.portion(src), src.Definition(), g.namesFor(src, nil)
	namesTotal := slices.ContainsFunc(totals, func(name string) bool { return named[strings.ToLower(name)] })
	adds := view.Name == "TABLES" && (isStarred(g.SQL, src) || named["auto_increment"] || namesTotal)
	if adds {
		p.copy = &plan.Copy{Columns: []*schema.Column{view.Column("TABLE_SCHEMA"), view.Column("TABLE_NAME")}}
		p.filters = slices.DeleteFunc(p.filters, func(f filter) bool {
			return slices.ContainsFunc(f.columns, func(c *schema.Column) bool { return !slices.Contains(p.copy.Columns, c) })
		})
	}
	c := g.addCopy(&plan.Fragment{}, src)
	switch src.Listing {
	case resolve.OfServer:
		addShare(g, src, src.Database, schema.Home, "TRUE")
	case resolve.WithoutRows:
		addShare(g, src, src.Database, schema.Home, "FALSE")
	default:
		for _, d := range g.Catalog.Databases {
			for shard := 0; g.Session.MayUse(d.Name) && shard < len(d.Shards); shard++ {
				if condition := shareOf(view, d, shard, adds); condition != "" {
					addShare(g, src, d, shard, condition)
				}
			}
		}
	}
	table := c.Name
	if adds {
		table = addUp(c)
	}
	g.edits = append(g.edits, replaceMention(g.SQL, src, aliased(table, src)))
	for _, r := range g.References {
		if draft.IsInformationSchema(r.Name.Schema.O) && r.Name.Table.O == src.Alias {
			g.edits = append(g.edits, syntax.Replace(syntax.Span(r.At, r.At+2), plan.SQL(" ")))
		}
	}
}

func addShare(g *gatherer, src *resolve.Source, d *schema.Database, shard int, condition string) {
	c := g.portion(src).copy
	logical, exported := []string{"1"}, []string{"1"}
	for i, column := range c.Columns {
		logical = append(logical[:i], logicalValue(g.Builder, src.Definition().Name, column, d, shard)+" AS "+sqltext.QuoteName(column.Name))
		exported = append(exported[:i], column.Export(syntax.Qualified(src.Alias, column), false))
	}
	g.result.Fragments = append(g.result.Fragments, plan.Fragment{
		Database: d, Copies: []*plan.Copy{c}, Reach: -1, Holders: schema.Only(shard), Listing: true,
		SQL: plan.Join(
			plan.SQL("SELECT %s FROM (SELECT %s FROM information_schema.%s WHERE %s) AS %s WHERE ",
				strings.Join(exported, ", "), strings.Join(logical, ", "), src.Definition().Name, condition, sqltext.QuoteName(src.Alias)),
			conjunction(g.portion(src).filters), plan.Template{{Text: "TRUE LIMIT "}, {Kind: plan.RowLimit}}),
	})
}

func namesSchema(c schema.Column) bool {
	return strings.HasSuffix(c.Name, "_SCHEMA") || c.Name == "SCHEMA_NAME"
}

// logicalValue uses REPLACE, whose result keeps the column's collation.
func logicalValue(b *draft.Builder, view string, column *schema.Column, d *schema.Database, shard int) string {
	switch name := sqltext.QuoteName(column.Name); {
	case namesSchema(*column):
		return fmt.Sprintf("IF(%s = DATABASE(), REPLACE(%[1]s, %[1]s, %s), NULL)", name, sqltext.QuoteText(d.Name))
	case column.Name == "DEFINER":
		return fmt.Sprintf("REPLACE(%s, %[1]s, %s)", name, sqltext.QuoteText(b.Session.User.Name+"@%"))
	case column.Name == "ORDINAL_POSITION" && view == "COLUMNS":
		return physical.PositionWithoutRoot(d)
	case column.Name == "UNIQUE_CONSTRAINT_NAME":
		return physical.ParentKeyName(d, shard)
	case column.Name == "VIEW_DEFINITION":
		return fmt.Sprintf("REPLACE(%s, CONCAT('`', DATABASE(), '`.'), %s)",
			physical.WithoutParts(column.Name, d, shard), sqltext.QuoteText(sqltext.QuoteName(d.Name)+"."))
	default:
		return physical.WithoutParts(column.Name, d, shard)
	}
}

// shareOf returns the condition for the rows of a view that a shard is to list, or "" if there are none.
// Each object is listed by its first holder, and with everyPart a sharded table by all, in all its parts.
func shareOf(view *schema.Definition, d *schema.Database, shard int, everyPart bool) string {
	inDatabase := view.Columns[slices.IndexFunc(view.Columns, namesSchema)].Name + " = DATABASE()"
	if view.Name == "COLUMNS" || view.Name == "COLUMNS_EXTENSIONS" {
		inDatabase += " AND COLUMN_NAME <> '" + schema.RootColumn + "'"
	}
	ofTables := func(column string) string {
		listed, elsewhere := []string(nil), physical.StrangersOn(d, shard)
		for _, name := range slices.Sorted(maps.Keys(d.Tables)) {
			t, stored, n := d.Tables[name], []string{name}, 0
			if t.Split != nil {
				stored, elsewhere = physical.PartsOn(t, shard), append(elsewhere, name)
			}
			if everyPart && t.Sharded() {
				n = len(stored)
			} else if t.Holders.First() == shard {
				n = 1
			}
			listed, elsewhere = append(listed, stored[:n]...), append(elsewhere, stored[n:]...)
		}
		if shard == schema.Home { // which also has those that are too new for the catalog
			return fmt.Sprintf("%s AND LOCATE('%s', %s) <> 1 AND NOT %s",
				inDatabase, schema.OwnPrefix, column, cmp.Or(physical.IsAmong(column, elsewhere), "FALSE"))
		} else if listed != nil {
			return inDatabase + " AND " + physical.IsAmong(column, listed)
		}
		return ""
	}
	switch table := cmp.Or(view.Column("TABLE_NAME"), view.Column("EVENT_OBJECT_TABLE")); {
	case table != nil:
		return ofTables(table.Name)
	case view.Name == "CHECK_CONSTRAINTS" && ofTables("TABLE_NAME") != "":
		return inDatabase + " AND CONSTRAINT_NAME IN (SELECT CONSTRAINT_NAME FROM information_schema.TABLE_CONSTRAINTS WHERE " + ofTables("TABLE_NAME") + ")"
	case shard == schema.Home:
		return inDatabase
	}
	var routines []string
	for name, program := range d.Programs {
		if program.Shard == d.Shards[shard] && program.Table == "" {
			routines = append(routines, name.Name)
		}
	}
	if routines == nil || view.Column("SPECIFIC_NAME") == nil {
		return ""
	}
	return inDatabase + " AND " + physical.IsAmong("SPECIFIC_NAME", routines)
}

// addUp returns a derived table with one row for each table in a copy of TABLES.
func addUp(c *plan.Copy) string {
	var columns []string
	for _, column := range c.Columns {
		value := "MAX(" + sqltext.QuoteName(column.Name) + ")"
		if slices.Contains(totals, column.Name) {
			value = "CAST(SUM(" + column.Name + ") AS UNSIGNED)"
		}
		columns = append(columns, value+" AS "+sqltext.QuoteName(column.Name))
	}
	return fmt.Sprintf("(SELECT %s FROM %s AS part GROUP BY CAST(part.TABLE_SCHEMA AS BINARY), CAST(part.TABLE_NAME AS BINARY))",
		strings.Join(columns, ", "), c.Name)
}
