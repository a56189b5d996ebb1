package resolve

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/rewrite/internal/syntax"
)

// inserted walks the values of an INSERT.
func (w *walker) inserted(n *ast.InsertStmt) {
	if n.Select != nil {
		w.query(n.Select, nil)
	}
	for _, e := range slices.Concat(n.Lists...) {
		w.expressions(e, &Scope{})
	}
	for _, assignment := range n.OnDuplicate {
		w.expressions(assignment, &Scope{})
	}
}

// changed walks the parts that UPDATE and DELETE have in common.
func (w *walker) changed(with *ast.WithClause, tables *ast.TableRefsClause, where ast.ExprNode, order *ast.OrderByClause) *Scope {
	w.with(with)
	s := &Scope{Order: order}
	s.Sources = w.join(tables.TableRefs, s)
	w.where(where, s)
	w.order(order, s)
	return s
}

// AssignedTo returns the tables that an assignment may be to. A name that is not surely one table's is taken for each table's that has it.
func AssignedTo(name *ast.ColumnName, s *Scope) []*Source {
	return slices.DeleteFunc(slices.Clone(s.Sources), func(src *Source) bool {
		return src.Table == nil || name.Table.O != "" && !strings.EqualFold(name.Table.O, src.Alias) || src.Definition().Column(name.Name.O) == nil && len(s.Sources) > 1
	})
}

// deletedFrom returns the targets of a DELETE.
func (w *walker) deletedFrom(n *ast.DeleteStmt, s *Scope) []*Source {
	if !n.IsMultiTable {
		s.Sources[0].TakesNoAlias = !s.Sources[0].Aliased
		return s.Sources
	}
	for _, t := range n.Tables.Tables {
		syntax.Untag(&t.Name)
		w.qualified[[2]string{t.Schema.O, t.Name.O}] = true
	}
	return slices.DeleteFunc(slices.Clone(s.Sources), func(src *Source) bool {
		return !slices.ContainsFunc(n.Tables.Tables, func(t *ast.TableName) bool { return strings.EqualFold(t.Name.O, src.Alias) })
	})
}
