package resolve

import (
	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/rewrite/internal/syntax"
)

func (w *walker) walk(tree ast.StmtNode) {
	switch n := tree.(type) {
	case *ast.DoStmt:
		w.expressions(n, &Scope{})
	case *ast.InsertStmt:
		w.inserted(n)
	case *ast.UpdateStmt:
		w.Top = w.changed(n.With, n.TableRefs, n.Where, n.Order)
		w.Top.Limit = n.Limit
		for _, assignment := range n.List {
			w.expressions(assignment, w.Top)
		}
	case *ast.DeleteStmt:
		w.Top = w.changed(n.With, n.TableRefs, n.Where, n.Order)
		w.Top.Limit, w.Targets = n.Limit, w.deletedFrom(n, w.Top)
	default:
		w.query(tree, nil)
	}
}

type cte struct {
	Name  string
	Query int // the parenthesis that opens it
	Tree  ast.Node
}

// query walks a SELECT or a set operation.
func (w *walker) query(node ast.Node, outer *Scope) {
	defer func(n int) { w.ctes = w.ctes[:n] }(len(w.ctes))
	switch n := node.(type) {
	case *ast.SelectStmt:
		w.with(n.With)
		w.block(n, outer)
	case *ast.SubqueryExpr:
		w.query(n.Query, outer)
	case *ast.SetOprStmt:
		w.with(n.With)
		w.query(n.SelectList, outer)
		w.order(n.OrderBy, &Scope{})
	case *ast.SetOprSelectList:
		w.with(n.With)
		for _, operand := range n.Selects {
			w.query(operand, outer)
		}
		w.order(n.OrderBy, &Scope{})
	default:
		w.fail(syntax.ErrNotParsed)
	}
}

func (w *walker) with(clause *ast.WithClause) {
	if clause == nil {
		return
	}
	for _, n := range clause.CTEs {
		defined := &cte{Name: n.Name.O, Query: w.Start(n.Query), Tree: n.Query}
		if clause.IsRecursive {
			w.ctes = append(w.ctes, defined)
		}
		w.query(n.Query, nil)
		w.ctes = append(w.ctes, defined)
	}
}

func (w *walker) block(n *ast.SelectStmt, outer *Scope) {
	s := &Scope{outer: outer, Node: n, Order: n.OrderBy, Limit: n.Limit}
	w.Blocks[n] = s
	if n.From != nil {
		s.Sources = w.join(n.From.TableRefs, s)
	}
	if n.Fields != nil {
		s.Fields = n.Fields.Fields
		w.expressions(n.Fields, s)
	}
	w.where(n.Where, s)
	if n.GroupBy != nil {
		w.expressions(n.GroupBy, s)
	}
	if n.Having != nil {
		w.expressions(n.Having, s)
	}
	for i := range n.WindowSpecs {
		w.expressions(&n.WindowSpecs[i], s)
	}
	for _, row := range n.Lists {
		w.expressions(row, s)
	}
	w.order(n.OrderBy, s)
}

func (w *walker) order(clause *ast.OrderByClause, s *Scope) {
	if clause != nil {
		w.expressions(clause, s)
	}
}

func (w *walker) where(e ast.ExprNode, s *Scope) {
	if e != nil {
		w.expressions(e, s)
		w.Conditions = append(w.Conditions, Condition{Expr: e, Scope: s, Direct: s.Sources, Restricted: Flatten(s.Sources, false), Intact: Flatten(s.Sources, true)})
	}
}

// BlockOf returns the block of a subquery that is one SELECT, or nil.
func (q *Query) BlockOf(e ast.ExprNode) *Scope {
	if subquery, ok := e.(*ast.SubqueryExpr); ok {
		if n, ok := subquery.Query.(*ast.SelectStmt); ok && n.Kind == ast.SelectStmtKindSelect {
			return q.Blocks[n]
		}
	}
	return nil
}
