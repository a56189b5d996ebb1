package rewrite

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// insert has the statement fill a table with the target's types, so that the server converts and checks the values.
func (g *gatherer) insert(n *ast.InsertStmt) (complete completion, err error) {
	text, err := g.readInsert()
	if err != nil {
		return nil, err
	}
	t, d, tail := text.target.Table, g.plan.Database, span(g.onDuplicate(), len(g.Tokens))
	if err := cmp.Or(g.checkWritable(), checkUsable(d, t, text.target.spelled)); err != nil {
		return nil, err
	}
	if t.Definition == nil {
		return nil, missingTable(d, text.target.spelled)
	}
	g.plan.ReadsClock = true
	g.inserted(n)
	if t.Whole() {
		g.route.Pinned.Unite(&t.Holders)
	}
	if err := cmp.Or(g.finish(span(text.head.To, tail.From)), g.screenValues(tail)); err != nil {
		return nil, err
	}
	into := &plan.Into{Copy: &plan.Copy{Name: copyName(len(g.sources)), Table: t, Database: d}}
	var names, declared []string
	if into.Columns, err = insertedColumns(t.Definition, text.columns); err != nil {
		return nil, err
	}
	g.checkMembers(into.Columns)
	defaulted, computed := g.insertedDefaults(n, into.Columns)
	for _, column := range into.Columns {
		item := column.Declaration(sqltext.QuoteName(column.Name), column.Nullable || column.AutoIncrement || column.Generated)
		names, declared = append(names, column.Name), append(declared, item+g.defaultClause(into.Copy, column, defaulted))
	}
	into.Computed = computed
	into.Declared = strings.Join(declared, ", ") + ", " + plan.RowColumn + " BIGINT AUTO_INCREMENT PRIMARY KEY"
	listed := " (" + quoteAll(names) + ") "
	into.Head = plan.Join(splice(span(0, text.target.from)), plan.SQL(" %s.%s ", sqltext.QuoteName(d.Name), sqltext.QuoteName(text.target.spelled)),
		plan.Source(span(text.target.to, text.head.To)), plan.SQL("%sVALUES ", listed))
	if text.cells != nil {
		listed = " "
	}
	g.edits = append(g.edits, edit{span(text.target.from, text.body), plan.SQL(" %s%s", into.Name, listed)})
	g.result.Into, g.result.Strict = into, !n.IgnoreErr
	return func() (err error) {
		into.Tail, err = g.upsertTail(tail, t, text.target.spelled)
		return err
	}, nil
}

func insertedColumns(d *schema.Definition, names []string) (columns []*schema.Column, err error) {
	for i := range d.Columns {
		if names == nil && !d.Columns[i].Invisible {
			columns = append(columns, &d.Columns[i])
		}
	}
	for _, name := range names {
		switch column := d.Column(name); {
		case column == nil:
			return nil, wire.Errorf(mysql.ER_BAD_FIELD_ERROR, "Unknown column '%s' in 'field list'", name)
		case slices.Contains(columns, column):
			return nil, wire.Errorf(mysql.ER_FIELD_SPECIFIED_TWICE, "Column '%s' specified twice", name)
		default:
			columns = append(columns, column)
		}
	}
	return columns, nil
}

// upsertTail returns ON DUPLICATE KEY UPDATE, which runs where the query's tables are not to be had.
func (g *gatherer) upsertTail(tail sqltext.Span, t *schema.Table, name string) (plan.Template, error) {
	for i := tail.From; i < tail.To; i++ {
		isSources := !g.Is(i+1, "(", ".") && t.Definition.Column(g.Name(i)) == nil &&
			slices.ContainsFunc(g.sources, func(src *source) bool { return src.definition().Column(g.Name(i)) != nil })
		if g.Is(i, "SELECT", "RETURNING") || g.IsName(i) && isSources || g.isQualifier(i) && g.Name(g.endOfName(i)-3) != name {
			return nil, plan.ErrUpsertSource
		}
	}
	if tail.Empty() {
		return nil, nil
	}
	return plan.Wrap(" ", plan.Source(tail), ""), nil
}
