package resolve

import (
	"slices"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/syntax"
)

// An Item is one of GROUP BY or ORDER BY.
type Item struct {
	Meaning    // of Output, or else of Expr
	Expr       ast.ExprNode
	Tokens     sqltext.Span // of Expr
	Descending bool

	Output   *Output // the column of the result that it names or numbers, or nil
	Constant bool    // it is a literal, which does nothing there
	Doubt    error   // why the proxy cannot be sure what it stands for, or nil
}

// items walks the items of a block's GROUP BY or ORDER BY.
func (w *walker) items(list []*ast.ByItem, s *scope) (items []Item) {
	keyword := "ORDER"
	if s.place == inGroupBy {
		keyword = "GROUP"
	}
	spans := w.itemSpans(s.block, keyword)
	for i, n := range list {
		w.expressions(n.Expr, s)
		item := Item{Meaning: w.MeaningOf(n.Expr), Expr: n.Expr, Descending: n.Desc}
		if len(spans) == len(list) {
			item.Tokens = spans[i]
			w.findOutput(&item, s)
		} else {
			item.Doubt = RefuseSpread("this "+keyword+" BY", "the proxy cannot tell its items apart")
		}
		if item.Output != nil {
			item.Meaning = item.Output.Meaning
		} else if item.Doubt != nil {
			item.Meaning = Meaning{}
		}
		items = append(items, item)
	}
	return items
}

func (w *walker) itemSpans(b *Block, keyword string) []sqltext.Span {
	if b.Node != nil && b.Node.Kind != ast.SelectStmtKindSelect {
		return nil
	}
	clause := w.ClauseIn(b.Span, keyword)
	if w.HasPhrase(clause.To-2, "WITH", "ROLLUP") {
		clause.To -= 2
	}
	return w.Items(clause)
}

// findOutput notes the column of the result that an item names or numbers, if it does.
func (w *walker) findOutput(item *Item, s *scope) {
	switch n := syntax.Bare(item.Expr).(type) {
	case *ast.PositionExpr, ast.ValueExpr:
		w.findPosition(item, s.block)
	case *ast.UnaryOperationExpr:
		if _, isLiteral := syntax.Bare(n.V).(ast.ValueExpr); isLiteral && n.Op == opcode.Minus {
			item.Doubt = RefuseSpread("a negative number in ORDER BY or GROUP BY", "servers differ on whether it is a position")
		}
	case *ast.ColumnNameExpr:
		if n.Name.Table.O == "" {
			w.findNamed(item, n.Name, s)
		}
	}
}

// findNamed follows the rules for a bare name: ORDER BY prefers the select list, and GROUP BY the sources.
func (w *walker) findNamed(item *Item, name *ast.ColumnName, s *scope) {
	o, isSelected := w.selected(s.block, name.Name.O)
	isTheColumn := o != nil && o.IsSameColumn(item.Meaning)
	hasRival := s.place == inGroupBy && !isTheColumn && (item.IsColumn() || item.MayBeAlias)
	switch {
	case !isSelected, hasRival && item.Column.Source != nil:
	case hasRival: // whether a derived table's column comes first depends on the server's plan
		item.Doubt = RefuseSpread("grouping by "+name.Name.O, "it may be both a column and an alias")
	case o == nil:
		item.Doubt = RefuseSpread("ordering or grouping by "+name.Name.O, "several columns have that name")
	default:
		item.Output = o
		if !isTheColumn {
			w.names[name].Meaning = Meaning{Block: s.block, Alias: o}
		}
	}
}

func (w *walker) findPosition(item *Item, b *Block) {
	at := item.Tokens.From
	for w.Is(at, "(", "+") {
		at++
	}
	switch w.At(at).Kind {
	case sqltext.Integer:
	case sqltext.Marker:
		item.Doubt = RefuseSpread("a parameter in ORDER BY or GROUP BY", "servers differ on whether it is a position")
		return
	default:
		item.Constant = true
		return
	}
	w.Guard(at)
	position, _ := strconv.Atoi(w.Name(at)) // one that overflows is past the end too
	switch before := b.Outputs[:min(position, len(b.Outputs))]; {
	case !b.results.complete && slices.ContainsFunc(before, func(o *Output) bool { return o.Unknown }):
		item.Doubt = RefuseSpread("a position after this *", "the proxy cannot count its columns")
	case position == 0 || position > len(before):
		item.Doubt = wire.Errorf(mysql.ER_BAD_FIELD_ERROR, "Unknown column '%s' in 'order clause'", w.Name(at))
	default:
		item.Output = before[position-1]
	}
}
