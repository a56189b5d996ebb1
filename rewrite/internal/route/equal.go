package route

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// An equality is two columns that are equal, and so are not NULL.
type equality [2]resolve.ColumnRef

// bothWays returns it, and its mirror image.
func (e equality) bothWays() [2]equality { return [2]equality{e, {e[1], e[0]}} }

// equalities returns those that hold wherever a condition does. Of an OR, they are the ones that all its arms have.
func (r *Routing) equalities(condition ast.ExprNode) (all []equality) {
	n, ok := syntax.Bare(condition).(*ast.BinaryOperationExpr)
	if !ok {
		return nil
	}
	switch n.Op {
	case opcode.EQ:
		for _, pair := range pairs(n.L, n.R) {
			if left, right := r.MeaningOf(pair[0]).Base, r.MeaningOf(pair[1]).Base; left.Source != nil && right.Source != nil {
				all = append(all, equality{left, right})
			}
		}
	case opcode.LogicAnd:
		for _, term := range syntax.Terms(n, n.Op, nil) {
			all = append(all, r.equalities(term)...)
		}
	case opcode.LogicOr:
		arms := syntax.Terms(n, n.Op, nil)
		all = r.equalities(arms[0])
		for i := 1; i < len(arms) && len(all) > 0; i++ {
			others := r.equalities(arms[i])
			all = slices.DeleteFunc(all, func(e equality) bool { return !slices.Contains(others, e) && !slices.Contains(others, e.bothWays()[1]) })
		}
	}
	return all
}

// pairs returns the two sides of an equality or, if they are rows, their items side by side.
func pairs(left, right ast.ExprNode) (all [][2]ast.ExprNode) {
	these, isRow := syntax.Bare(left).(*ast.RowExpr)
	those, isRowToo := syntax.Bare(right).(*ast.RowExpr)
	if !isRow || !isRowToo || len(these.Values) != len(those.Values) {
		return [][2]ast.ExprNode{{left, right}}
	}
	for i := range these.Values {
		all = append(all, [2]ast.ExprNode{these.Values[i], those.Values[i]})
	}
	return all
}

// equate learns from an equality of a condition.
func (r *Routing) equate(e equality, c resolve.Condition) {
	if e[0].Source == nil || e[1].Source == nil {
		return
	}
	for _, pair := range e.bothWays() {
		one, other := pair[0], pair[1]
		if slices.Contains(c.Restricted, one.Source) {
			r.tie(one, other)
		}
		if kind := one.Column.KeyKind(); kind != "" && kind == other.Column.KeyKind() && slices.Contains(c.Direct, one.Source) {
			r.matches[one.Source] = append(r.matches[one.Source], match{one.Column.Name, other.Source})
		}
	}
}

// noteFixed records the columns that a term makes equal to constants.
func (r *Routing) noteFixed(term ast.ExprNode, c resolve.Condition) {
	n, ok := term.(*ast.BinaryOperationExpr)
	if !ok || n.Op != opcode.EQ {
		return
	}
	for _, pair := range slices.Concat(pairs(n.L, n.R), pairs(n.R, n.L)) {
		if src, column := r.ColumnOf(pair[0]); slices.Contains(c.Direct, src) && !r.literal(pair[1]).Empty() {
			r.Fixed[src] = append(r.Fixed[src], column.Name)
		}
	}
}

// A match says that a column equals one of another source, of the same kind, in every row that matters.
type match struct {
	column string
	other  *resolve.Source
}
