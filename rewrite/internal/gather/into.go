package gather

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/dml"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/screen"
	"shardgate/rewrite/internal/syntax"
)

// planInsert has the statement fill a table with the target's types, so that the server converts and checks the values.
func planInsert(g *gatherer, n *ast.InsertStmt, text *dml.InsertText) (complete completion, err error) {
	t, d, tail := text.Target.Table, g.Plan.Database, syntax.Span(g.OnDuplicate(), len(g.Tokens))
	if err := cmp.Or(g.CheckWritable(), draft.CheckUsable(d, t, text.Target.Spelled)); err != nil {
		return nil, err
	}
	if t.Definition == nil {
		return nil, draft.MissingTable(d, text.Target.Spelled)
	}
	g.Plan.ReadsClock = true
	if t.Whole() {
		g.Route.Pinned.Unite(&t.Holders)
	}
	if err := screen.Values(g.Builder, tail); err != nil {
		return nil, err
	}
	into := &plan.Into{Copy: &plan.Copy{Name: copyName(len(g.Sources)), Table: t, Database: d}}
	var names, declared []string
	if into.Columns, err = dml.InsertedColumns(t.Definition, text.Columns); err != nil {
		return nil, err
	}
	checkMembers(g, into.Columns)
	defaulted, computed := insertedDefaults(g.Query, n, into.Columns)
	for _, column := range into.Columns {
		item := column.Declaration(sqltext.QuoteName(column.Name), column.Nullable || column.AutoIncrement || column.Generated)
		names, declared = append(names, column.Name), append(declared, item+defaultClause(g, into.Copy, column, defaulted))
	}
	into.Computed = computed
	into.Declared = strings.Join(declared, ", ") + ", " + plan.RowColumn + " BIGINT AUTO_INCREMENT PRIMARY KEY"
	listed := " (" + sqltext.QuoteNames(names) + ") "
	into.Head = plan.Join(syntax.Splice(syntax.Span(0, text.Target.From)), plan.SQL(" %s.%s ", sqltext.QuoteName(d.Name), sqltext.QuoteName(text.Target.Spelled)),
		plan.Source(syntax.Span(text.Target.To, text.Head.To)), plan.SQL("%sVALUES ", listed))
	if text.Cells != nil {
		listed = " "
	}
	g.edits = append(g.edits, syntax.Replace(syntax.Span(text.Target.From, text.Body), plan.SQL(" %s%s", into.Name, listed)))
	g.result.Into, g.result.Strict = into, !n.IgnoreErr
	return func() (err error) {
		into.Tail, err = upsertTail(g, tail, t, text.Target.Spelled)
		return err
	}, nil
}

// upsertTail returns ON DUPLICATE KEY UPDATE, which runs where the query's tables are not to be had.
func upsertTail(g *gatherer, tail sqltext.Span, t *schema.Table, name string) (plan.Template, error) {
	for i := tail.From; i < tail.To; i++ {
		isSources := !g.Is(i+1, "(", ".") && t.Definition.Column(g.Name(i)) == nil &&
			slices.ContainsFunc(g.copied, func(src *resolve.Source) bool { return src.Definition().Column(g.Name(i)) != nil })
		if g.Is(i, "SELECT", "RETURNING") || g.IsName(i) && isSources || g.IsQualifier(i) && g.Name(g.EndOfName(i)-3) != name {
			return nil, plan.ErrUpsertSource
		}
	}
	if tail.Empty() {
		return nil, nil
	}
	return plan.Wrap(" ", plan.Source(tail), ""), nil
}
