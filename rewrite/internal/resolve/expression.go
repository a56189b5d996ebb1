package resolve

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/syntax"
)

// expressions walks all the expressions below a node of one block.
func (w *walker) expressions(node ast.Node, s *scope) {
	uses := map[ast.ExprNode]Use{}
	node.Accept(syntax.Visitor(func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.SubqueryExpr:
			w.query(n, s)
			if b := w.BlockOf(n); b != nil {
				b.Use = uses[n]
			}
			return false
		case *ast.PatternInExpr:
			uses[n.Sel] = ValuesOnly
			w.membership(Membership{Node: n, Negated: n.Not, sought: n.Expr, subquery: n.Sel}, s)
		case *ast.CompareSubqueryExpr:
			uses[n.R] = ValuesOnly
			if n.Op == opcode.EQ && !n.All || n.Op == opcode.NE && n.All {
				w.membership(Membership{Node: n, Negated: n.All, sought: n.L, subquery: n.R}, s)
			}
		case *ast.ExistsSubqueryExpr:
			uses[n.Sel] = Existence
		case *ast.ColumnNameExpr:
			w.reference(n.Name, w.Start(n), s)
		case *ast.ColumnName:
			if n.Schema.O == "" {
				w.dotted[[2]string{n.Table.O, n.Name.O}] = true
			}
		case *ast.AggregateFuncExpr:
			w.aggregate(n, s)
			return false
		case *ast.WindowFuncExpr:
			s.block.Windows, s.block.windows = true, append(s.block.windows, &n.Spec)
		case *ast.MatchAgainst:
			w.search(n, s)
		case *ast.BinaryOperationExpr:
			w.markOperands(n)
		case *ast.UnaryOperationExpr:
			if n.Op == opcode.Not || n.Op == opcode.Not2 {
				w.markTested(n.V)
			}
		case *ast.FuncCallExpr:
			if !w.isRowLocal(n) {
				s.block.Opaque, w.Opaque = true, append(w.Opaque, w.Start(n))
			}
		}
		return true
	}))
}

// reference notes the name of a column that starts at a token.
func (w *walker) reference(name *ast.ColumnName, at int, s *scope) *Reference {
	r := &Reference{Meaning: w.lookUp(name, s), Name: name, At: at, In: s.block}
	w.References, w.names[name] = append(w.References, r), r
	return r
}

// aggregate walks the call of an aggregate function, and notes the blocks that it may belong to. It is an outer
// block's if it names only outer columns, or stands where its own block allows none.
func (w *walker) aggregate(call *ast.AggregateFuncExpr, s *scope) {
	inside, first := *s, len(w.References)
	if s.place == inHaving {
		inside.place = inOrderBy
	}
	for _, argument := range call.Args {
		w.expressions(argument, &inside)
	}
	if call.Order != nil {
		w.expressions(call.Order, &inside)
	}
	s.block.Aggregates = true
	names := w.References[first:]
	isOwn := len(names) == 0 || slices.ContainsFunc(names, func(r *Reference) bool { return r.Block == s.block })
	if s.outer == nil || isOwn && s.place.allowsAggregates() {
		return
	}
	s.block.Opaque, w.Opaque = true, append(w.Opaque, w.Start(call))
	for outer := s.outer; outer != nil; outer = outer.outer {
		if outer.place.allowsAggregates() {
			outer.block.Aggregates, outer.block.AggregatedBelow = true, true
		}
	}
}

func (w *walker) isRowLocal(n *ast.FuncCallExpr) bool {
	switch n.FnName.L {
	case ast.DateLiteral, ast.TimeLiteral, ast.TimestampLiteral, ast.InsertFunc, ast.CharFunc:
	case "rand":
		if len(n.Args) > 0 {
			w.needsOneShard("RAND with a seed", "its sequence runs through all the rows")
			return false
		}
	default:
		if class := sqltext.FunctionOf([]byte(n.FnName.L)); class == sqltext.Unknown || class == sqltext.Aggregate {
			w.needsOneShard("the function "+n.FnName.O, "the proxy does not know that it depends on one row alone")
			return false
		}
	}
	return true
}
