package gather

import (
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
	"shardgate/rewrite/internal/syntax"
)

// An upsert is the ON DUPLICATE KEY UPDATE of an INSERT whose rows a query gives. It runs on each row's shard, where the query's tables
// are not to be had. So it can use only those of their columns that are in the new row.
type upsert struct {
	*resolve.Query
	target   draft.TableName
	inserted []*schema.Column
	block    *resolve.Block // whose sources it sees, or nil
}

// upsertTail returns ON DUPLICATE KEY UPDATE and RETURNING, for an INSERT of the rows of the copy.
func upsertTail(g *gatherer, n *ast.InsertStmt, text *dml.InsertText, inserted []*schema.Column) (plan.Template, error) {
	tail := text.Tail
	switch {
	case tail.Empty():
		return nil, nil
	case g.Mentions(tail, "SELECT"):
		return nil, plan.ErrUpsertSource
	case text.IsListed:
		return plan.Wrap(" ", plan.Source(tail), ""), nil
	}
	u := upsert{Query: g.Query, target: text.Target, inserted: inserted}
	if query, ok := n.Select.(*ast.SelectStmt); ok && query.GroupBy == nil && !g.Blocks[query].Aggregates {
		u.block = g.Blocks[query]
	}
	var edits []syntax.Edit
	for _, assignment := range g.Split(syntax.Span(g.Skip(tail.From, "ON", "DUPLICATE", "KEY", "UPDATE"), text.Returning.From)) {
		more, err := u.replaceSources(assignment)
		if err != nil {
			return nil, err
		}
		edits = append(edits, more...)
	}
	return plan.Wrap(u.rowAlias(edits != nil)+" ", syntax.Splice(tail, edits), ""), nil
}

// replaceSources returns the edits that put the new row's values in the place of the query's columns.
func (u upsert) replaceSources(assignment sqltext.Span) (edits []syntax.Edit, err error) {
	equals := u.Find(assignment, "=", ":=")
	assigned, value := u.target.Definition.Column(u.Name(equals-1)), syntax.Span(equals+1, assignment.To)
	if err := u.checkInTarget(syntax.Span(assignment.From, equals)); err != nil {
		return nil, err
	}
	for i := value.From; i < value.To; i++ {
		name := syntax.Span(i, u.EndOfName(i))
		if u.Is(i-2, "VALUES", "VALUE") && u.Is(i-1, "(") {
			if err := u.checkInTarget(name); err != nil {
				return nil, err
			}
		}
		if !u.IsName(i) || u.Is(i-1, ".") || u.Is(name.To, "(") || u.Is(i-2, "VALUES", "VALUE", "DEFAULT") && u.Is(i-1, "(") {
			continue
		}
		source, err := u.sourceOf(name)
		if err != nil {
			return nil, err
		}
		if !source.IsColumn() {
			continue
		}
		place := u.placeOf(source, func(column *schema.Column) bool { return name == value && column == assigned })
		if place < 0 {
			return nil, plan.ErrUpsertSource
		}
		edits = append(edits, syntax.Replace(name, u.newValue(place)))
	}
	return edits, nil
}

// checkInTarget rejects a name that is no column of the target. MariaDB would not look at it before there is a row to insert.
func (u upsert) checkInTarget(name sqltext.Span) error {
	isOthers := name.To > name.From+1 && !u.IsSameName(u.Name(name.To-3), u.target.Spelled)
	if u.Dialect.MariaDB && (isOthers || u.target.Definition.Column(u.Name(name.To-1)) == nil) {
		return wire.Errorf(mysql.ER_BAD_FIELD_ERROR, "Unknown column '%s' in 'field list'", u.Source(name))
	}
	return nil
}

// sourceOf returns the meaning of a name if it is a column of the query's.
func (u upsert) sourceOf(name sqltext.Span) (m resolve.Meaning, err error) {
	table, column := "", u.Name(name.To-1)
	if name.To > name.From+1 {
		table = u.Name(name.To - 3)
	}
	if table != "" && u.IsSameName(table, u.target.Spelled) {
		return m, nil
	}
	// After a word, or first in these calls, a bare name may be a keyword such as DAY.
	isOperand := table != "" || u.At(name.From-1).Kind == sqltext.Symbol && !u.Is(name.From-1, ")") &&
		!u.Is(name.From-2, "EXTRACT", "TIMESTAMPADD", "TIMESTAMPDIFF", "GET_FORMAT")
	if u.block != nil && isOperand {
		m = u.ColumnIn(u.block, table, column)
	}
	isTargets := table == "" && u.target.Definition.Column(column) != nil
	switch {
	case isTargets && m.IsColumn():
		return m, wire.Errorf(mysql.ER_NON_UNIQ_ERROR, "Column '%s' in field list is ambiguous", column)
	case !isTargets && !m.IsColumn() && (table != "" || u.isSomeSources(column)):
		return m, plan.ErrUpsertSource
	}
	return m, nil
}

func (u upsert) isSomeSources(column string) bool {
	for _, b := range u.Blocks {
		if u.ColumnIn(b, "", column).IsColumn() {
			return true
		}
	}
	return false
}

// placeOf returns the place of an inserted column that can stand for one of the query's, or -1.
// It must hold the value unchanged, unless the value is only stored in that same column.
func (u upsert) placeOf(source resolve.Meaning, isOnlyStored func(*schema.Column) bool) int {
	outputs := u.block.Outputs
	if u.Triggered || len(outputs) != len(u.inserted) || slices.ContainsFunc(outputs, func(o *resolve.Output) bool { return o.Unknown }) {
		return -1
	}
	for i, column := range u.inserted {
		if outputs[i].IsSameColumn(source) && !column.AutoIncrement && !column.Generated && (isOnlyStored(column) || holdsUnchanged(column, source)) {
			return i
		}
	}
	return -1
}

func holdsUnchanged(column *schema.Column, source resolve.Meaning) bool {
	from := source.Column
	if from.Source == nil {
		return false
	}
	mayBeNull := from.Nullable || from.Column.Nullable
	return from.Column.Declared == column.Declared && from.Column.Collation == column.Collation && (column.Nullable || !mayBeNull)
}

func (u upsert) newValue(place int) plan.Template {
	if u.Dialect.MariaDB {
		return plan.SQL(" VALUES(%s)", sqltext.QuoteName(u.inserted[place].Name))
	}
	return plan.SQL(" %s", draft.HiddenName(place))
}

// rowAlias names the new row's columns on MySQL, which warns of VALUES().
func (u upsert) rowAlias(isUsed bool) string {
	if !isUsed || u.Dialect.MariaDB {
		return ""
	}
	names := make([]string, len(u.inserted))
	for i := range names {
		names[i] = draft.HiddenName(i)
	}
	return " AS " + schema.OwnPrefix + "new (" + strings.Join(names, ", ") + ")"
}
