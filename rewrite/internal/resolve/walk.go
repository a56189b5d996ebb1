package resolve

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/rewrite/internal/syntax"
)

func (w *walker) walk(tree ast.StmtNode) {
	switch n := tree.(type) {
	case *ast.DoStmt:
		w.expressions(n, w.emptyScope())
	case *ast.InsertStmt:
		w.insert(n)
	case *ast.UpdateStmt:
		s := w.change(n.With, n.TableRefs, n.Where, n.Order)
		w.Top.Limit = n.Limit
		for _, assignment := range n.List {
			w.expressions(assignment, s)
		}
	case *ast.DeleteStmt:
		w.change(n.With, n.TableRefs, n.Where, n.Order)
		w.Top.Limit, w.Targets = n.Limit, w.deletedFrom(n)
	default:
		w.query(tree, nil)
	}
}

// emptyScope is for expressions whose names mean nothing that a later step needs.
func (w *walker) emptyScope() *scope { return &scope{block: &Block{}} }

// query walks a SELECT or a set operation.
func (w *walker) query(node ast.Node, outer *scope) {
	defer func(before []*CTE) { w.ctes = before }(w.ctes)
	var order *ast.OrderByClause
	switch n := node.(type) {
	case *ast.SelectStmt:
		w.with(n.With)
		w.block(n, outer)
	case *ast.SubqueryExpr:
		w.query(n.Query, outer)
	case *ast.SetOprStmt:
		w.with(n.With)
		w.query(n.SelectList, outer)
		order = n.OrderBy
	case *ast.SetOprSelectList:
		w.with(n.With)
		for _, operand := range n.Selects {
			w.query(operand, outer)
		}
		order = n.OrderBy
	default:
		w.fail(syntax.ErrNotParsed)
	}
	if order != nil {
		w.expressions(order, w.emptyScope())
	}
}

func (w *walker) block(n *ast.SelectStmt, outer *scope) {
	b := &Block{Node: n, Limit: n.Limit}
	w.Blocks[n] = b
	if n.From != nil {
		b.Sources = w.join(n.From.TableRefs, &scope{block: b, outer: outer})
	}
	in := func(p place) *scope { return &scope{block: b, sources: b.Sources, place: p, outer: outer} }
	if n.Fields != nil && n.Kind != ast.SelectStmtKindValues {
		b.Fields = n.Fields.Fields
		b.Span = w.blockSpan(b)
		w.expressions(n.Fields, in(inSelectList))
		w.listOutputs(b)
	}
	w.where(n.Where, in(inCondition))
	if n.GroupBy != nil {
		b.Groups = w.items(n.GroupBy.Items, in(inGroupBy))
	}
	if n.Having != nil {
		w.condition(n.Having.Expr, in(inHaving))
	}
	for i := range n.WindowSpecs {
		w.expressions(&n.WindowSpecs[i], in(inOrderBy))
	}
	for _, row := range n.Lists {
		w.expressions(row, in(inSelectList))
	}
	if n.OrderBy != nil {
		b.Orders = w.items(n.OrderBy.Items, in(inOrderBy))
	}
	b.partitions = w.partitions(b)
}

func (w *walker) where(e ast.ExprNode, s *scope) {
	if e != nil {
		w.condition(e, s)
		c := newCondition(s.sources)
		c.Expr = e
		w.Conditions = append(w.Conditions, c)
	}
}

func (w *walker) insert(n *ast.InsertStmt) {
	if n.Select != nil {
		w.query(n.Select, nil)
	}
	for _, e := range slices.Concat(n.Lists...) {
		w.expressions(e, w.emptyScope())
	}
	for _, assignment := range n.OnDuplicate {
		w.expressions(assignment, w.emptyScope())
	}
}

// change walks the parts that UPDATE and DELETE have in common, and returns their scope.
func (w *walker) change(with *ast.WithClause, tables *ast.TableRefsClause, where ast.ExprNode, order *ast.OrderByClause) *scope {
	w.with(with)
	w.Top = &Block{Span: w.All()}
	w.Top.Sources = w.join(tables.TableRefs, &scope{block: w.Top})
	s := &scope{block: w.Top, sources: w.Top.Sources}
	w.where(where, s)
	if order != nil {
		w.Top.Orders = w.items(order.Items, s)
	}
	return s
}

// deletedFrom returns the targets of a DELETE.
func (w *walker) deletedFrom(n *ast.DeleteStmt) []*Source {
	sources := w.Top.Sources
	if !n.IsMultiTable {
		sources[0].TakesNoAlias = !sources[0].Aliased
		return sources
	}
	for _, t := range n.Tables.Tables {
		syntax.Untag(&t.Name)
		w.qualified[[2]string{t.Schema.O, t.Name.O}] = true
	}
	return slices.DeleteFunc(slices.Clone(sources), func(src *Source) bool {
		return !slices.ContainsFunc(n.Tables.Tables, func(t *ast.TableName) bool { return strings.EqualFold(t.Name.O, src.Alias) })
	})
}

// AssignedTo returns the tables that an assignment may be to. A name that is not surely one table's is taken for each table's that has it.
func AssignedTo(name *ast.ColumnName, b *Block) []*Source {
	return slices.DeleteFunc(slices.Clone(b.Sources), func(src *Source) bool {
		isNamed := name.Table.O == "" || strings.EqualFold(name.Table.O, src.Alias)
		return src.Table == nil || !isNamed || src.Definition().Column(name.Name.O) == nil && len(b.Sources) > 1
	})
}
