package gather

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

const (
	maxCopyIndexes = 16
	indexedPrefix  = 190 // characters of a text, which any index has room for
)

// addCopy adds the copy of a source to the fragment that is being made. Names in the ignored spans need no column.
func (g *gatherer) addCopy(f *plan.Fragment, src *resolve.Source, ignored ...sqltext.Span) *plan.Copy {
	p, starred := g.portion(src), isStarred(g.SQL, src)
	if p.copy == nil {
		p.copy = &plan.Copy{}
	}
	c := p.copy
	c.Name, c.Table, c.Database = copyName(slices.Index(g.copied, src)), src.Table, src.Database
	named := namesFor(g.SQL, src, ignored)
	needed := c.Columns // by a write
	c.Columns = nil
	for i := range src.Definition().Columns {
		if column := &src.Definition().Columns[i]; named[strings.ToLower(column.Name)] || starred && !column.Invisible || slices.Contains(needed, column) {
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
func namesFor(sql *syntax.SQL, src *resolve.Source, ignored []sqltext.Span) map[string]bool {
	named := map[string]bool{}
	for i := range sql.Tokens {
		if sql.IsName(i) && !sql.Is(i+1, ".") && (!sql.Is(i-1, ".") || strings.EqualFold(sql.Name(i-2), src.Alias)) &&
			!slices.ContainsFunc(ignored, func(s sqltext.Span) bool { return s.Contains(syntax.Span(i, i+1)) }) {
			named[strings.ToLower(sql.Name(i))] = true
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
		nullable := column.Nullable || p.collapsed != nil && src.Nullable || starred && column.Invisible || allNullable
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
	primary, leading := plan.RowColumn, map[string]bool{}
	for _, unique := range g.uniquesOf(src) {
		leading[unique.Columns[0]] = true
		switch {
		case unique.Name == "PRIMARY" && allNullable:
			items = append(items, "UNIQUE ("+sqltext.QuoteNames(unique.Columns)+")")
		case unique.Name == "PRIMARY":
			primary = sqltext.QuoteNames(unique.Columns)
		default:
			items = append(items, "UNIQUE "+sqltext.QuoteName(unique.Name)+" ("+sqltext.QuoteNames(unique.Columns)+")")
		}
	}
	for _, column := range g.worthIndexing(src) {
		family, name := resolve.FamilyOf(column), sqltext.QuoteName(column.Name)
		if leading[column.Name] || len(leading) >= maxCopyIndexes || !slices.Contains(p.copy.Columns, column) || family == resolve.Incomparable ||
			slices.Contains(g.unindexed, resolve.ColumnRef{Source: src, Column: column}) {
			continue
		}
		leading[column.Name] = true
		if (family == resolve.Texts || family == resolve.ByteStrings) && column.Length > indexedPrefix {
			name += fmt.Sprintf("(%d)", indexedPrefix/4)
		}
		if column.Length > 0 || family != resolve.Texts && family != resolve.ByteStrings {
			items = append(items, "INDEX ("+name+")")
		}
	}
	return strings.Join(items, ", ") + ", PRIMARY KEY (" + primary + ")"
}

// worthIndexing returns the columns by which the statement looks up a source's rows, less any that must stay without an index.
func (g *gatherer) worthIndexing(src *resolve.Source) []*schema.Column {
	columns := g.portion(src).joinedOn
	if !showsPlan(g.Query, src.Block) {
		return columns
	}
	return slices.DeleteFunc(slices.Clone(columns), func(column *schema.Column) bool {
		return !slices.ContainsFunc(src.Definition().Indexes, func(index []string) bool { return len(index) > 0 && index[0] == column.Name })
	})
}

// showsPlan reports whether a block's outcome depends on the indexes that a server finds, so that its copies must have only the tables' own.
// A function that sets variables shows how often it is called. And beside an aggregate of no rows, MariaDB makes
// a correlated subquery NULL if an index tells it that there are none, and runs it otherwise.
func showsPlan(q *resolve.Query, b *resolve.Block) bool {
	if q.Functions != nil && q.Functions.Variables != nil {
		return true
	}
	if !q.Dialect.MariaDB || b.Node == nil || !b.Aggregates || b.Groups != nil {
		return false
	}
	selected := q.ReferencesIn(syntax.Span(b.Span.From, q.Find(b.Span, "FROM")))
	return slices.ContainsFunc(selected, func(r *resolve.Reference) bool { return r.Block == b && r.In != b })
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
