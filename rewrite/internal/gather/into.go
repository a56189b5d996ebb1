package gather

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
	"shardgate/rewrite/internal/dml"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/screen"
	"shardgate/rewrite/internal/syntax"
)

// planInsert has the statement fill a table with the target's types, so that the server converts and checks the values.
func planInsert(g *gatherer, n *ast.InsertStmt, text *dml.InsertText) (complete completion, err error) {
	t, d, tail := text.Target.Table, g.Plan.Database, text.Tail
	if err := cmp.Or(g.CheckWritable(), draft.CheckUsable(d, t, text.Target.Spelled)); err != nil {
		return nil, err
	}
	if t.Definition == nil {
		return nil, draft.MissingTable(d, text.Target.Spelled)
	}
	if g.SetsInsertID > 0 && g.SetsInsertID < tail.From {
		return nil, wire.Refuse("LAST_INSERT_ID(expr) in the rows of this INSERT", "they are computed in a copy, which has ids of its own",
			"call it in a statement of its own")
	}
	g.Plan.ReadsClock = true
	if t.Whole() {
		g.Route.Pinned.Unite(&t.Holders)
	}
	if err := screen.Values(g.Builder, tail); err != nil {
		return nil, err
	}
	g.Plan.Reusable = !text.IsListed // the shape of its rows does not show their DEFAULTs
	into := &plan.Into{Ignores: n.IgnoreErr, IsListed: text.IsListed, Copy: &plan.Copy{Name: copyName(len(g.Sources), t.Name()), Table: t, Database: d}}
	into.HidesID = !text.IsListed && (d.HasTriggers(t) || g.OnDuplicate() < len(g.Tokens))
	var names, declared []string
	into.Columns, err = dml.InsertedColumns(t.Definition, text.Columns)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(checkOwnColumns(g.Query, text, into.Columns), checkSources(g.Query, text)); err != nil {
		return nil, err
	}
	checkMembers(g, into.Columns)
	defaulted, computed := insertedDefaults(g.Query, text, into.Columns)
	for _, column := range into.Columns {
		isFilledLater := column.AutoIncrement || column.Generated || g.Triggered
		item := column.Declaration(sqltext.QuoteName(column.Name), column.Nullable || isFilledLater)
		names, declared = append(names, column.Name), append(declared, item+defaultClause(g, into.Copy, column, defaulted))
	}
	into.Computed = computed
	into.Declared = strings.Join(declared, ", ") + ", " + plan.RowColumn + " BIGINT AUTO_INCREMENT PRIMARY KEY"
	listed := " (" + sqltext.QuoteNames(names) + ") "
	table := sqltext.QuoteName(d.Name) + "." + sqltext.QuoteName(text.Target.Spelled)
	if returned := text.Returning; !returned.Empty() {
		into.NoRows = plan.Wrap("SELECT ", plan.Source(syntax.Span(returned.From+1, returned.To)), " FROM "+table+" LIMIT 0")
	}
	into.Head = plan.Join(syntax.Splice(syntax.Span(0, text.Target.From)), plan.SQL(" %s ", table),
		plan.Source(syntax.Span(text.Target.To, text.Head.To)), plan.SQL("%sVALUES ", listed))
	if text.Cells != nil {
		listed = " "
	}
	g.edits = append(g.edits, syntax.Replace(syntax.Span(text.Target.From, text.Body), plan.SQL(" %s%s", into.Name, listed)))
	g.result.Into, g.result.Strict = into, !n.IgnoreErr
	return func() (err error) {
		into.Tail, err = upsertTail(g, n, text, into.Columns)
		return err
	}, nil
}

// checkSources fails where a server would for the query or the subqueries of an INSERT, which the shards get only the rows of.
func checkSources(q *resolve.Query, text *dml.InsertText) error {
	if text.IsListed {
		return cmp.Or(checkViewsSpareTarget(q, text.Target.Table), checkTriggersSpareSources(q))
	}
	missing := dml.MissingValue(q.SQL, text.Target.Definition, text.Columns)
	isTable := text.Target.Definition.Engine != ""                             // the catalog has no defaults for a view's computed columns
	if q.Dialect.MariaDB && isTable && text.Columns != nil && missing != nil { // even if there is no row, or a trigger would give the value
		return wire.Errorf(mysql.ER_NO_DEFAULT_FOR_FIELD, "Field '%s' doesn't have a default value", missing.Name)
	}
	return checkTriggersSpareSources(q)
}

// checkOwnColumns refuses listed values that refer to their row's columns in a way that the copy could not follow.
func checkOwnColumns(q *resolve.Query, text *dml.InsertText, copied []*schema.Column) error {
	for _, r := range q.References {
		column := text.Target.Definition.Column(r.Name.Name.O)
		if text.IsListed && mayBeOfNewRow(r) && column != nil && (r.Name.Table.O != "" || !slices.Contains(copied, column)) {
			return wire.Refuse("a value that refers to "+column.Name+" in this INSERT", "its rows are computed apart from their table", "write out the value")
		}
	}
	return nil
}
