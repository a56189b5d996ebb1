package rewrite

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

const (
	maxCopyIndexes = 16
	indexedPrefix  = 190 // characters of a text, which any index has room for
)

// addCopy adds the copy of a source to the fragment that is being made. Names in the ignored spans need no column.
func (g *gatherer) addCopy(f *plan.Fragment, src *source, ignored ...sqltext.Span) *plan.Copy {
	p, starred := g.portion(src), g.isStarred(src)
	if p.copy == nil {
		p.copy = &plan.Copy{}
	}
	c := p.copy
	c.Name, c.Table, c.Database = copyName(slices.Index(g.sources, src)), src.table, src.database
	named := g.namesFor(src, ignored)
	needed := c.Columns // by a write
	c.Columns = nil
	for i := range src.definition().Columns {
		if column := &src.definition().Columns[i]; named[strings.ToLower(column.Name)] || starred && !column.Invisible || slices.Contains(needed, column) {
			c.Columns = append(c.Columns, column)
		}
	}
	c.Declared = g.declare(src, starred)
	for _, earlier := range f.Copies {
		p.offset += len(earlier.Columns)
	}
	p.fragment, f.Copies = len(g.result.Fragments), append(f.Copies, c)
	return c
}

// namesFor returns all the names that could mean a column of a source. Leaving
// one of those out of its copy could make the name mean an outer table's column.
func (g *gatherer) namesFor(src *source, ignored []sqltext.Span) map[string]bool {
	named := map[string]bool{}
	for i := range g.Tokens {
		if g.IsName(i) && !g.Is(i+1, ".") && (!g.Is(i-1, ".") || strings.EqualFold(g.Name(i-2), src.alias)) &&
			!slices.ContainsFunc(ignored, func(s sqltext.Span) bool { return s.Contains(span(i, i+1)) }) {
			named[strings.ToLower(g.Name(i))] = true
		}
	}
	return named
}

// isStarred reports whether a block uses a source's columns without naming them.
func (g *gatherer) isStarred(src *source) bool {
	s := src.block
	if s.natural || s.node != nil && s.node.Kind == ast.SelectStmtKindTable {
		return true
	}
	unused := s.use == existence && s.isRowByRow() && s.node.Having == nil && s.node.OrderBy == nil
	return slices.ContainsFunc(s.fields, func(field *ast.SelectField) bool {
		star := field.WildCard
		return star != nil && !unused && (star.Table.O == "" || strings.EqualFold(star.Table.O, src.alias))
	})
}

// declare returns the columns and keys of a copy. It computes nothing but what an UPDATE would.
func (g *gatherer) declare(src *source, starred bool) string {
	p := g.portion(src)
	var items []string
	allNullable := g.misreadsNulls() && !p.target && !g.mentions(g.All(), "GROUP") // whose columns may depend on a key
	for _, column := range p.copy.Columns {
		nullable := column.Nullable || p.collapsed != nil && src.nullable || starred && column.Invisible || allNullable
		item := column.Declaration(sqltext.QuoteName(column.Name), nullable) + g.defaultClause(p.copy, column, p.defaulted)
		if p.target && column.StampsUpdates {
			item += fmt.Sprintf(" ON UPDATE CURRENT_TIMESTAMP(%d)", column.Precision)
		}
		if item += invisibleIf(starred && column.Invisible); column.ChecksJSON {
			item += " CHECK (JSON_VALID(" + sqltext.QuoteName(column.Name) + "))"
		}
		items = append(items, item)
	}
	items = append(items, plan.RowColumn+" BIGINT NOT NULL DEFAULT 0"+invisibleIf(starred))
	if p.target {
		items = append(items, plan.ChangedColumn+" DATETIME NULL ON UPDATE CURRENT_TIMESTAMP")
	}
	primary, leading := plan.RowColumn, map[string]bool{}
	for _, unique := range g.uniquesOf(src) {
		leading[unique.Columns[0]] = true
		switch {
		case unique.Name == "PRIMARY" && allNullable:
			items = append(items, "UNIQUE ("+quoteAll(unique.Columns)+")")
		case unique.Name == "PRIMARY":
			primary = quoteAll(unique.Columns)
		default:
			items = append(items, "UNIQUE "+sqltext.QuoteName(unique.Name)+" ("+quoteAll(unique.Columns)+")")
		}
	}
	for _, column := range p.joinedOn {
		family, name := familyOf(column), sqltext.QuoteName(column.Name)
		if leading[column.Name] || len(leading) >= maxCopyIndexes || !slices.Contains(p.copy.Columns, column) || family == incomparable ||
			slices.Contains(g.unindexed, columnRef{src, column}) {
			continue
		}
		if leading[column.Name] = true; (family == texts || family == byteStrings) && column.Length > indexedPrefix {
			name += fmt.Sprintf("(%d)", indexedPrefix/4)
		}
		if column.Length > 0 || family != texts && family != byteStrings {
			items = append(items, "INDEX ("+name+")")
		}
	}
	return strings.Join(items, ", ") + ", PRIMARY KEY (" + primary + ")"
}

// uniquesOf returns the unique keys that a copy can have. A server needs them to tell which columns depend on those of GROUP BY.
func (g *gatherer) uniquesOf(src *source) []schema.Unique {
	p, d := g.portion(src), src.definition()
	return slices.DeleteFunc(slices.Clone(d.Uniques), func(unique schema.Unique) bool {
		has := func(column *schema.Column) bool { return column != nil && slices.Contains(unique.Columns, column.Name) }
		placed := !slices.ContainsFunc(src.table.KeyColumns(), func(key *schema.Column) bool { return !has(key) })
		holds := !src.sharded() || placed || has(d.AutoIncrement()) && (!g.result.Judge || p.renumbered)
		return !holds || unique.Partial || p.collapsed != nil || slices.ContainsFunc(unique.Columns, func(name string) bool {
			column := d.Column(name)
			return !slices.Contains(p.copy.Columns, column) || column.Length > 4*indexedPrefix || column.Invisible ||
				p.target && column.Generated // which in a copy does not follow an UPDATE
		})
	})
}

func invisibleIf(starred bool) string {
	if starred {
		return " INVISIBLE"
	}
	return ""
}

// misreadsNulls reports whether the server would take a NULL on the right of INTERSECT or EXCEPT for the last row of a
// left side that is NOT NULL, as MySQL 9.6 does. The answer would then depend on the order in which the shards' rows came.
func (g *gatherer) misreadsNulls() bool {
	return !g.Dialect.MariaDB && g.Dialect.Version >= 90000 && g.mentions(g.All(), "INTERSECT", "EXCEPT")
}
