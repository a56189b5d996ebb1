package dml

import (
	"cmp"
	"slices"
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// A simpleView selects rows and columns of one table.
type simpleView struct {
	base      *schema.Table
	columns   []viewColumn
	condition string           // empty if it has all the rows
	tested    []*schema.Column // by that
	qualifier string           // of the table's columns in its SQL
}

type viewColumn struct {
	name string
	base *schema.Column // nil if it is computed
	sql  string
}

func (v *simpleView) column(name string) *viewColumn {
	i := slices.IndexFunc(v.columns, func(c viewColumn) bool { return strings.EqualFold(c.name, name) })
	if i < 0 {
		return nil
	}
	return &v.columns[i]
}

// readSimpleView reads a view's query as a server has written it out. It returns nil for any other kind of view,
// and for one whose text would mean something else in the given dialect. alias is the one that the table is to have, if any.
func readSimpleView(d *schema.Database, view *schema.Table, alias string, dialect sqltext.Dialect) *simpleView {
	s := resolve.ViewQuery(d, view)
	from := s.Find(s.All(), "FROM")
	where := s.Find(syntax.Span(from, len(s.Tokens)), "WHERE", "ORDER")
	items := s.Split(syntax.Span(1, from))
	v := &simpleView{base: d.Table(s.Name(from + 1))}
	v.qualifier = cmp.Or(alias, v.base.Name())
	isOneTable := s.IsName(from+1) && where-from <= 3 && v.base.Definition != nil && !s.HasSubquery(syntax.Span(1, len(s.Tokens)))
	if !s.Is(0, "SELECT") || !isOneTable || dialect.Misreads(s.Text) || len(items) != len(view.Definition.Columns) ||
		s.Find(s.All(), "GROUP", "HAVING", "ORDER", "LIMIT") < len(s.Tokens) {
		return nil
	}
	for i, item := range items {
		if s.Is(item.To-2, "AS") {
			item.To -= 2
		}
		column := viewColumn{name: view.Definition.Columns[i].Name, sql: v.requalified(s, item)}
		if s.IsName(item.From) && s.EndOfName(item.From) == item.To {
			column.base = v.base.Definition.Column(s.Name(item.To - 1))
		}
		if column.base == nil {
			column.sql = "(" + column.sql + ")"
		}
		v.columns = append(v.columns, column)
	}
	if where < len(s.Tokens) {
		v.condition = v.requalified(s, syntax.Span(where+1, len(s.Tokens)))
	}
	for i := range v.base.Definition.Columns {
		if column := &v.base.Definition.Columns[i]; s.RefersTo(syntax.Span(where, len(s.Tokens)), column.Name) {
			v.tested = append(v.tested, column)
		}
	}
	return v
}

// requalified returns a part of the view's query, with the qualifier in the place of its own.
func (v *simpleView) requalified(s *syntax.SQL, within sqltext.Span) string {
	var sql []byte
	done := s.At(within.From).Start
	for i := within.From; i < within.To; i++ {
		if s.IsQualifier(i) {
			sql = sqltext.AppendName(append(sql, s.Text[done:s.At(i).Start]...), v.qualifier)
			done = s.At(i).End
		}
	}
	return string(sql) + string(s.Text[done:s.At(within.To-1).End])
}
