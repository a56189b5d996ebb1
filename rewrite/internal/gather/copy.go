package gather

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// addCopy adds the copy of a source to the fragment that is being made.
func (g *gatherer) addCopy(f *plan.Fragment, src *resolve.Source) *plan.Copy {
	p := g.portion(src)
	if p.copy == nil {
		p.copy = &plan.Copy{}
	}
	c := p.copy
	c.Table, c.Database, c.Columns = src.Table, src.Database, g.columnsFor(src, g.settled, c.Columns)
	c.Declared = g.declare(src, isStarred(g.SQL, src))
	c.Name = copyName(slices.Index(g.Sources, src), c.Declared)
	for _, earlier := range f.Copies {
		p.offset += len(earlier.Columns)
	}
	p.fragment, f.Copies = len(g.result.Fragments), append(f.Copies, c)
	return c
}

// copyName differs with a copy's declaration, so that a workbench can keep those of many statements.
func copyName(n int, declared string) string {
	return fmt.Sprintf("%scopy_%d_%04x", schema.OwnPrefix, n, uint16(crc32.ChecksumIEEE([]byte(declared))))
}

// columnsFor returns the columns of a source that the statement uses outside some spans, and those that a write needs.
func (g *gatherer) columnsFor(src *resolve.Source, ignored []sqltext.Span, needed []*schema.Column) (columns []*schema.Column) {
	named, starred := g.namesFor(src, ignored), isStarred(g.SQL, src)
	for i := range src.Definition().Columns {
		if column := &src.Definition().Columns[i]; named[strings.ToLower(column.Name)] || starred && !column.Invisible || slices.Contains(needed, column) {
			columns = append(columns, column)
		}
	}
	return columns
}

// namesFor returns all the names that could mean a column of a source. Leaving
// one of those out of its copy could make the name mean an outer table's column.
func (g *gatherer) namesFor(src *resolve.Source, ignored []sqltext.Span) map[string]bool {
	isIgnored := g.covered(ignored)
	for i := 0; g.settles && i < len(g.References); i++ { // a name that is ambiguous after all does not get past the judge
		if r := g.References[i]; r.IsColumn() && r.Column.Source != src {
			isIgnored[g.EndOfName(r.At)-1] = true
		}
	}
	named := map[string]bool{}
	for i := range g.Tokens {
		mayBeOwn := g.IsName(i) && !g.Is(i+1, ".") && (!g.Is(i-1, ".") || strings.EqualFold(g.Name(i-2), src.Alias))
		if mayBeOwn && !isIgnored[i] && !g.Is(i-1, "AS") {
			named[strings.ToLower(g.Name(i))] = true
		}
	}
	return named
}

// isStarred reports whether a block uses a source's columns without naming them.
func isStarred(sql *syntax.SQL, src *resolve.Source) bool {
	s := src.Block
	if s.Natural || s.Node != nil && s.Node.Kind == ast.SelectStmtKindTable {
		return true
	}
	if s.Node == nil && sql.Is(0, "DELETE") {
		return sql.HasStar(sql.Clause("RETURNING"))
	}
	unused := s.Use == resolve.Existence && s.IsRowByRow() && s.Node.Having == nil && s.Node.OrderBy == nil
	return slices.ContainsFunc(s.Fields, func(field *ast.SelectField) bool {
		star := field.WildCard
		return star != nil && !unused && (star.Table.O == "" || strings.EqualFold(star.Table.O, src.Alias))
	})
}

// declare returns the columns and keys of a copy. It computes nothing but what an UPDATE would.
func (g *gatherer) declare(src *resolve.Source, starred bool) string {
	p := g.portion(src)
	var items []string
	allNullable := misreadsNulls(g.SQL) && !p.target && !g.Mentions(g.All(), "GROUP") // whose columns may depend on a key
	for _, column := range p.copy.Columns {
		nullable := column.Nullable || p.collapsed != nil && !p.collapsed.isBelow && src.Nullable || starred && column.Invisible || allNullable
		item := column.Declaration(sqltext.QuoteName(column.Name), nullable) + defaultClause(g, p.copy, column, p.defaulted)
		if p.target && column.StampsUpdates {
			item += fmt.Sprintf(" ON UPDATE CURRENT_TIMESTAMP(%d)", column.Precision)
		}
		item += invisibleIf(starred && column.Invisible)
		if column.ChecksJSON {
			item += " CHECK (JSON_VALID(" + sqltext.QuoteName(column.Name) + "))"
		}
		items = append(items, item)
	}
	items = append(items, plan.RowColumn+" BIGINT NOT NULL DEFAULT 0"+invisibleIf(starred))
	if p.target {
		items = append(items, plan.ChangedColumn+" DATETIME NULL ON UPDATE CURRENT_TIMESTAMP")
	}
	primary, uniques := plan.RowColumn, g.uniquesOf(src)
	for _, unique := range uniques {
		switch {
		case unique.Name == "PRIMARY" && allNullable:
			items = append(items, "UNIQUE ("+sqltext.QuoteNames(unique.Columns)+")")
		case unique.Name == "PRIMARY":
			primary = sqltext.QuoteNames(unique.Columns)
		default:
			items = append(items, "UNIQUE "+sqltext.QuoteName(unique.Name)+" ("+sqltext.QuoteNames(unique.Columns)+")")
		}
	}
	indexes := g.indexer.indexesOf(src, uniques)
	p.copy.HasIndexes = indexes != nil || slices.ContainsFunc(uniques, func(u schema.Unique) bool { return len(u.Columns) > 1 })
	needsRowsByNumber := p.target || p.collapsed != nil && (len(p.collapsed.sources) > 1 || !p.collapsed.isBelow && src.Nullable)
	for _, x := range indexes {
		if primary == plan.RowColumn && !needsRowsByNumber && !allNullable && !showsPlan(g.Query, src.Block) && x.canLeadPrimary() {
			primary = x.String() + ", " + plan.RowColumn
		} else {
			items = append(items, "INDEX ("+x.String()+")")
		}
	}
	return strings.Join(items, ", ") + ", PRIMARY KEY (" + primary + ")"
}

// uniquesOf returns the unique keys that a copy can have. A server needs them to tell which columns depend on those of GROUP BY.
func (g *gatherer) uniquesOf(src *resolve.Source) []schema.Unique {
	p, d := g.portion(src), src.Definition()
	return slices.DeleteFunc(slices.Clone(d.Uniques), func(unique schema.Unique) bool {
		has := func(column *schema.Column) bool { return column != nil && slices.Contains(unique.Columns, column.Name) }
		placed := !slices.ContainsFunc(src.Table.KeyColumns(), func(key *schema.Column) bool { return !has(key) })
		holds := !src.Sharded() || placed || has(d.AutoIncrement()) && (!g.result.Judge || p.renumbered)
		return !holds || p.isKept || unique.Partial || p.collapsed != nil || slices.ContainsFunc(unique.Columns, func(name string) bool {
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
func misreadsNulls(s *syntax.SQL) bool {
	return !s.Dialect.MariaDB && s.Dialect.Version >= 90000 && s.Mentions(s.All(), "INTERSECT", "EXCEPT")
}
