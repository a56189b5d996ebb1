package rewrite

import "github.com/pingcap/tidb/pkg/parser/ast"

func (a *analysis) walk(tree ast.StmtNode) {
	if do, ok := tree.(*ast.DoStmt); ok {
		a.expressions(do, &scope{})
	} else {
		a.query(tree, nil)
	}
}

type cte struct {
	name  string
	query int // the parenthesis that opens it
	tree  ast.Node
}

// query walks a SELECT or a set operation.
func (a *analysis) query(node ast.Node, outer *scope) {
	defer func(n int) { a.ctes = a.ctes[:n] }(len(a.ctes))
	switch n := node.(type) {
	case *ast.SelectStmt:
		a.with(n.With)
		a.block(n, outer)
	case *ast.SubqueryExpr:
		a.query(n.Query, outer)
	case *ast.SetOprStmt:
		a.with(n.With)
		a.query(n.SelectList, outer)
		a.order(n.OrderBy, &scope{})
	case *ast.SetOprSelectList:
		a.with(n.With)
		for _, operand := range n.Selects {
			a.query(operand, outer)
		}
		a.order(n.OrderBy, &scope{})
	default:
		a.fail(errNotParsed)
	}
}

func (a *analysis) with(clause *ast.WithClause) {
	if clause == nil {
		return
	}
	for _, n := range clause.CTEs {
		defined := &cte{name: n.Name.O, query: a.start(n.Query), tree: n.Query}
		if clause.IsRecursive {
			a.ctes = append(a.ctes, defined)
		}
		a.query(n.Query, nil)
		a.ctes = append(a.ctes, defined)
	}
}

func (a *analysis) block(n *ast.SelectStmt, outer *scope) {
	s := &scope{outer: outer, node: n, order: n.OrderBy, limit: n.Limit}
	a.blocks[n] = s
	if n.From != nil {
		s.sources = a.join(n.From.TableRefs, s)
	}
	if n.Fields != nil {
		s.fields = n.Fields.Fields
		a.expressions(n.Fields, s)
	}
	a.where(n.Where, s)
	if n.GroupBy != nil {
		a.expressions(n.GroupBy, s)
	}
	if n.Having != nil {
		a.expressions(n.Having, s)
	}
	for i := range n.WindowSpecs {
		a.expressions(&n.WindowSpecs[i], s)
	}
	for _, row := range n.Lists {
		a.expressions(row, s)
	}
	a.order(n.OrderBy, s)
}

func (a *analysis) order(clause *ast.OrderByClause, s *scope) {
	if clause != nil {
		a.expressions(clause, s)
	}
}

func (a *analysis) where(e ast.ExprNode, s *scope) {
	if e != nil {
		a.expressions(e, s)
		a.restrict(e, s, s.sources)
		a.conditions = append(a.conditions, condition{expr: e, scope: s, restricted: flatten(s.sources, false), intact: flatten(s.sources, true)})
	}
}

// blockOf returns the block of a subquery that is one SELECT, or nil.
func (a *analysis) blockOf(e ast.ExprNode) *scope {
	if subquery, ok := e.(*ast.SubqueryExpr); ok {
		if n, ok := subquery.Query.(*ast.SelectStmt); ok && n.Kind == ast.SelectStmtKindSelect {
			return a.blocks[n]
		}
	}
	return nil
}
