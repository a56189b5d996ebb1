package route

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// restrict learns from a condition that removes rows of the given sources. Every
// filter and equality used here fails for a NULL key, which is what makes it sound
// on the nullable side of a join.
func (r *Routing) restrict(c resolve.Condition) {
	if c.Expr == nil {
		r.equateColumns(c.Using[0], c.Using[1], c)
		return
	}
	restricted := c.Restricted
	for _, term := range syntax.Terms(c.Expr, opcode.LogicAnd, nil) {
		switch n := term.(type) {
		case *ast.BinaryOperationExpr:
			if n.Op == opcode.EQ {
				r.equateColumns(r.OriginOf(n.L), r.OriginOf(n.R), c)
				r.noteFixed(n.L, n.R, c)
				r.noteFixed(n.R, n.L, c)
			}
		case *ast.PatternInExpr:
			if selected := r.selectedKey(n.Sel); selected != nil && !n.Not {
				r.equate(keyed(r.OriginOf(n.Expr)), selected, []*resolve.Source{selected})
			}
		}
		for _, src := range restricted {
			if !src.Sharded() {
				continue
			}
			r.restrictParts(term, src)
			if f := r.filter(term, routedKey{src, src.Table}); f != nil {
				reach := &r.Route.Tables[src.Reach]
				reach.Filters = append(reach.Filters, f)
			}
		}
	}
}

// equateColumns learns from an equality whose sides may be columns.
func (r *Routing) equateColumns(left, right resolve.ColumnRef, c resolve.Condition) {
	if left.Source == nil || right.Source == nil {
		return
	}
	if left.Column == left.Table.Key && right.Column == right.Table.Key {
		r.equate(left.Source, right.Source, c.Restricted)
	}
	r.equateParts(left, right, c.Restricted)
	if left.Column.KeyKind() == "" || left.Column.KeyKind() != right.Column.KeyKind() {
		return
	}
	for _, pair := range [][2]resolve.ColumnRef{{left, right}, {right, left}} {
		if one, other := pair[0], pair[1]; slices.Contains(c.Direct, one.Source) {
			r.matches[one.Source] = append(r.matches[one.Source], match{one.Column.Name, other.Source})
		}
	}
}

// noteFixed records that one side of an equality is a column, and the other a constant, if they are.
func (r *Routing) noteFixed(e, value ast.ExprNode, c resolve.Condition) {
	if src, column := r.ColumnOf(e); slices.Contains(c.Direct, src) && !r.operand(value).Empty() {
		r.Fixed[src] = append(r.Fixed[src], column.Name)
	}
}

// A routedKey is the key of a source's table, or that of its split.
type routedKey struct {
	source *resolve.Source
	table  *schema.Table
}

func (r *Routing) isKey(e ast.ExprNode, key routedKey) bool {
	return r.OriginOf(e) == resolve.ColumnRef{Source: key.source, Column: key.table.Key}
}

// filter returns what a condition says about a key, or nil.
func (r *Routing) filter(condition ast.ExprNode, key routedKey) *plan.Filter {
	switch n := condition.(type) {
	case *ast.BinaryOperationExpr:
		if n.Op == opcode.LogicAnd || n.Op == opcode.LogicOr {
			return r.combination(n, key)
		}
		if r.isKey(n.L, key) {
			return r.comparison(n.Op, r.operand(n.R), key, false)
		}
		if r.isKey(n.R, key) {
			return r.comparison(n.Op, r.operand(n.L), key, true)
		}
	case *ast.BetweenExpr:
		if from, to := r.operand(n.Left), r.operand(n.Right); !n.Not && r.isKey(n.Expr, key) && !from.Empty() && !to.Empty() {
			return &plan.Filter{Op: plan.Between, Table: key.table, Values: []sqltext.Span{from, to}}
		}
	case *ast.PatternInExpr:
		if !n.Not && n.Sel == nil {
			return r.list(n, key)
		}
	}
	return nil
}

func (r *Routing) combination(n *ast.BinaryOperationExpr, key routedKey) *plan.Filter {
	f := &plan.Filter{Op: plan.AllOf, Table: key.table}
	if n.Op == opcode.LogicOr {
		f.Op = plan.AnyOf
	}
	for _, term := range syntax.Terms(n, n.Op, nil) {
		if child := r.filter(term, key); child != nil {
			f.Children = append(f.Children, child)
		} else if f.Op == plan.AnyOf {
			return nil
		}
	}
	if f.Children == nil {
		return nil
	}
	return f
}

func (r *Routing) comparison(op opcode.Op, value sqltext.Span, key routedKey, reversed bool) *plan.Filter {
	if value.Empty() {
		return nil
	}
	f := &plan.Filter{Op: plan.Between, Table: key.table, Values: []sqltext.Span{value, {}}, Exclusive: op == opcode.LT || op == opcode.GT}
	switch op {
	case opcode.EQ, opcode.NullEQ:
		return &plan.Filter{Op: plan.In, Table: key.table, Values: f.Values[:1], MatchesNulls: op == opcode.NullEQ}
	case opcode.GT, opcode.GE, opcode.LT, opcode.LE:
		if isUpper := op == opcode.LT || op == opcode.LE; isUpper != reversed {
			slices.Reverse(f.Values)
		}
		return f
	}
	return nil
}

func (r *Routing) list(n *ast.PatternInExpr, key routedKey) *plan.Filter {
	f := &plan.Filter{Op: plan.In, Table: key.table}
	if row, ok := n.Expr.(*ast.RowExpr); ok {
		position := slices.IndexFunc(row.Values, func(e ast.ExprNode) bool { return r.isKey(e, key) })
		for _, item := range n.List {
			values, ok := item.(*ast.RowExpr)
			if !ok || position < 0 || position >= len(values.Values) {
				return nil
			}
			f.Values = append(f.Values, r.operand(values.Values[position]))
		}
		return f
	}
	open := r.Start(n.List[0]) - 1
	if !r.isKey(n.Expr, key) || !r.HasPhrase(open-1, "IN", "(") {
		return nil
	}
	f.Values = r.Split(r.Inside(open)) // from the tokens, as the outline keeps only the first literal
	if !slices.ContainsFunc(f.Values, func(value sqltext.Span) bool { return value.To-value.From > 2 }) {
		r.keyLists = append(r.keyLists, syntax.Replace(r.Inside(open), plan.Template{{Kind: plan.KeyList, Filter: f}}))
	}
	return f
}

// operand returns the tokens of a literal or parameter, or an empty span for any other expression.
func (r *Routing) operand(e ast.ExprNode) sqltext.Span {
	e = syntax.Bare(e)
	first := r.Start(e)
	end := first + 1
	switch n := e.(type) {
	case ast.ValueExpr: // parameters too
		if syntax.IsIntroducer(r.Statement, first) {
			end++
		}
	case *ast.UnaryOperationExpr:
		if _, ok := n.V.(ast.ValueExpr); !ok || n.Op != opcode.Minus {
			return sqltext.Span{}
		}
		end++
	case *ast.FuncCallExpr:
		if n.FnName.L != ast.DateLiteral && n.FnName.L != ast.TimestampLiteral {
			return sqltext.Span{}
		}
		end++
	default:
		return sqltext.Span{}
	}
	if r.At(end).Kind == sqltext.String { // 'a' 'b' is one literal
		return sqltext.Span{}
	}
	return syntax.Span(first, end)
}

// A match says that a column equals one of another source, of the same kind, in every row that matters.
type match struct {
	column string
	other  *resolve.Source
}
