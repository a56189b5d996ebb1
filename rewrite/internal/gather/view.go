package gather

import (
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// expandViews returns the edits that put a derived table in the place of each view that no one shard can answer.
func expandViews(g *gatherer) (edits []syntax.Edit, err error) {
	for _, src := range g.Sources {
		view := src.Definition()
		if view == nil || view.Query == "" {
			continue
		}
		v := newViewText(src)
		if g.Dialect.Misreads(v.Text) {
			return nil, wire.Refuse("the view "+src.Spelled+" in this session", "its character set or sql_mode would change the view's text",
				"connect with utf8mb4, and without NO_BACKSLASH_ESCAPES")
		}
		if !g.Dialect.MariaDB && v.wouldGarbleSeparator() {
			return nil, wire.Refuse("the view "+src.Spelled, "its SEPARATOR has no exact form in the character set that it was made with",
				"create it again with utf8mb4")
		}
		hasForeignCTE := src.Database.Name != g.Session.Database && v.Find(v.All(), "WITH") < len(v.Tokens)
		if g.portion(src).target || hasForeignCTE {
			return nil, src.Table.Unusable
		}
		if err := checkViewUse(g.Builder, src); err != nil {
			return nil, err
		}
		table := plan.Wrap(" (", v.writeOut(g.Query), ") AS "+sqltext.QuoteName(src.Alias))
		if !g.Dialect.MariaDB { // which keeps a view's column list apart from its query
			var names []string
			for _, column := range view.Columns {
				names = append(names, column.Name)
			}
			table = plan.Wrap("", table, " ("+sqltext.QuoteNames(names)+")")
		}
		edit := replaceMention(g.SQL, src, table)
		for isAloneInParentheses(g.SQL, edit.Span) { // which MySQL does not allow around a derived table
			edit.Span = syntax.Span(edit.Span.From-1, edit.Span.To+1)
		}
		edits = append(edits, edit)
	}
	return edits, nil
}

func isAloneInParentheses(s *syntax.SQL, table sqltext.Span) bool {
	return !s.Is(table.From, "TABLE") && s.Is(table.From-1, "(") && s.Is(table.To, ")")
}

// checkViewUse returns the errors that no server will, as none gets the view's name.
func checkViewUse(b *draft.Builder, src *resolve.Source) error {
	if hints := b.MentionOf(src.TableRef).Hints; !hints.Empty() {
		index := "(null)"
		if first := b.Find(hints, "(") + 1; b.IsName(first) {
			index = b.Name(first)
		}
		return wire.Errorf(mysql.ER_KEY_DOES_NOT_EXITS, "Key '%s' doesn't exist in table '%s'", index, src.Alias)
	}
	for _, base := range draft.BasesOf(src.Database, src.Table) {
		if err := b.CheckNotHidden(src.Database, base, "the view "+src.Spelled); err != nil {
			return err
		}
	}
	return nil
}

// A viewText is the query of a view, as a server has printed it, while it is being made part of a statement.
type viewText struct {
	*syntax.SQL
	source  *resolve.Source
	before  map[int]plan.Template // what is put before a token, or at the end
	dropped map[int]bool
}

func newViewText(src *resolve.Source) *viewText {
	return &viewText{SQL: resolve.ViewQuery(src.Database, src.Table), source: src, before: map[int]plan.Template{}, dropped: map[int]bool{}}
}

// wouldGarbleSeparator reports whether GROUP_CONCAT may have a separator beyond ASCII that keepCollations would have MySQL misread.
func (v *viewText) wouldGarbleSeparator() bool {
	view := v.source.Definition()
	isConverted := func(c schema.Column) bool {
		return c.Collation == view.Collation && !strings.HasPrefix(c.Collation, "utf8")
	}
	for i, t := range v.Tokens {
		if v.Is(i-1, "SEPARATOR") && !sqltext.IsASCII(v.Bytes(t)) {
			return slices.ContainsFunc(view.Columns, isConverted)
		}
	}
	return false
}

// writeOut returns the query in words that mean in a statement what they mean in the view.
func (v *viewText) writeOut(q *resolve.Query) (t plan.Template) {
	v.keepCollations(q)
	v.dropRollupCalls()
	if v.source.Database.Name != q.Session.Database {
		v.qualifyTables()
	}
	end := len(v.Tokens)
	if q.Dialect.MariaDB && v.Find(v.All(), "ORDER") < end && v.FindKeyword(v.All(), "LIMIT") == end { // or it would ignore the order
		v.insert(end, plan.SQL(" LIMIT %s", sqltext.NoLimit))
	}
	var done int32
	for i, token := range v.Tokens {
		if v.before[i] == nil && !v.dropped[i] {
			continue
		}
		t = append(append(t, plan.Piece{Text: string(v.Text[done:token.Start])}), v.before[i]...)
		done = token.Start
		if v.dropped[i] {
			done = token.End
		}
	}
	return plan.Join(t, plan.SQL("%s", v.Text[done:]), v.before[end])
}

func (v *viewText) insert(at int, t plan.Template) { v.before[at] = append(v.before[at], t...) }

// qualifyTables puts the name of the view's database before its tables.
func (v *viewText) qualifyTables() {
	d := v.source.Database
	for i := range syntax.TableNames(v.Statement, v.All()) {
		if !v.Is(i+1, ".", "(") && d.Table(v.Name(i)).Definition != nil {
			v.insert(i, plan.SQL("%s.", sqltext.QuoteName(d.Name)))
		}
	}
}

// dropRollupCalls leaves only the argument of the functions that MySQL prints for ROLLUP, and cannot read.
func (v *viewText) dropRollupCalls() {
	for i := range v.Tokens {
		if !v.Is(i, "ROLLUP_GROUP_ITEM", "ROLLUP_SUM_SWITCHER") || !v.Is(i+1, "(") {
			continue
		}
		arguments := v.Inside(i + 1)
		v.dropped[i] = true
		for n := v.Find(arguments, ","); n < arguments.To; n++ {
			v.dropped[n] = true
		}
	}
}

// keepCollations gives the columns that are made of literals the collation of the connection that made the view.
// One that is compared with another column stays as it is, since that column's collation decides.
func (v *viewText) keepCollations(q *resolve.Query) {
	view := v.source.Definition()
	verb := v.Find(v.All(), "SELECT")
	list := syntax.Span(verb+1, v.FindKeyword(syntax.Span(verb, len(v.Tokens)), "FROM", "UNION", "INTERSECT", "EXCEPT"))
	for v.Is(list.From, "DISTINCT", "STRAIGHT_JOIN", "HIGH_PRIORITY", "SQL_SMALL_RESULT", "SQL_BIG_RESULT", "SQL_BUFFER_RESULT", "SQL_NO_CACHE", "SQL_CACHE") {
		list.From++
	}
	items := v.Split(list)
	if view.Collation == "" || len(items) != len(view.Columns) {
		return
	}
	before, after := resolve.Collate(view.Collation)
	keys := slices.Concat(v.Items(v.Clause("GROUP")), v.Items(v.Clause("ORDER")))
	for i, item := range items {
		column, as := &view.Columns[i], item.To-2
		isPlain := v.IsName(item.From) && v.EndOfName(item.From) == as
		if isPlain || !v.Is(as, "AS") || column.Collation != view.Collation || meetsColumn(q, resolve.ColumnRef{Source: v.source, Column: column}) {
			continue
		}
		selected := syntax.Span(item.From, as)
		for _, e := range append([]sqltext.Span{selected}, keys...) {
			if slices.Equal(v.Source(e), v.Source(selected)) {
				v.insert(e.From, plan.Template{{Kind: plan.ForView, Table: v.source.Table, Text: before}})
				v.insert(e.To, plan.Template{{Kind: plan.ForView, Table: v.source.Table, Text: after}})
			}
		}
	}
}

// meetsColumn reports whether a condition of the statement compares a column with another.
func meetsColumn(q *resolve.Query, ref resolve.ColumnRef) bool {
	meets := func(term ast.ExprNode) bool {
		n, ok := term.(*ast.BinaryOperationExpr)
		return ok && syntax.IsColumn(n.L) && syntax.IsColumn(n.R) && (q.OriginOf(n.L) == ref || q.OriginOf(n.R) == ref)
	}
	return slices.ContainsFunc(q.Conditions, func(c resolve.Condition) bool {
		return c.Using[0].Origin == ref || c.Using[1].Origin == ref || c.Expr != nil && slices.ContainsFunc(syntax.Terms(c.Expr, opcode.LogicAnd, nil), meets)
	})
}
