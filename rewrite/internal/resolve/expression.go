package resolve

import (
	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/syntax"
)

// A Reference is the name of a column in an expression.
type Reference struct {
	*ast.ColumnNameExpr
	Scope *Scope
	At    int
}

// expressions walks all the expressions below a node of one block.
func (w *walker) expressions(node ast.Node, s *Scope) {
	uses := map[ast.ExprNode]use{}
	node.Accept(syntax.Visitor(func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.SubqueryExpr:
			if w.query(n, s); w.BlockOf(n) != nil {
				w.BlockOf(n).Use = uses[n]
			}
			return false
		case *ast.PatternInExpr:
			uses[n.Sel] = valuesOnly
		case *ast.CompareSubqueryExpr:
			uses[n.R] = valuesOnly
		case *ast.ExistsSubqueryExpr:
			uses[n.Sel] = Existence
		case *ast.ColumnNameExpr:
			w.References = append(w.References, Reference{n, s, w.Start(n)})
		case *ast.ColumnName:
			if n.Schema.O == "" {
				w.dotted[[2]string{n.Table.O, n.Name.O}] = true
			}
		case *ast.AggregateFuncExpr:
			markAggregated(n, s)
		case *ast.WindowFuncExpr:
			s.Windows = true
		case *ast.MatchAgainst:
			w.needsOneShard("MATCH", "relevance depends on all the rows")
		case *ast.FuncCallExpr:
			if !w.isRowLocal(n) {
				s.Opaque, w.Opaque = true, append(w.Opaque, w.Start(n))
			}
		}
		return true
	}))
}

// markAggregated notes the block that an aggregate belongs to. One in a subquery
// that names only outer columns aggregates the outer block.
func markAggregated(call *ast.AggregateFuncExpr, s *Scope) {
	s.Aggregates = true
	own := Scope{Sources: s.Sources}
	hasColumns, hasOwnColumn := false, false
	call.Accept(syntax.Visitor(func(node ast.Node) bool {
		if name, ok := node.(*ast.ColumnName); ok {
			src, _ := own.Resolve(name)
			hasColumns, hasOwnColumn = true, hasOwnColumn || src != nil
		}
		return true
	}))
	for outer := s.outer; outer != nil && hasColumns && !hasOwnColumn; outer = outer.outer {
		outer.Aggregates, outer.AggregatedBelow = true, true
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
