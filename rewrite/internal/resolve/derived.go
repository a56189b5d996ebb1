package resolve

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/schema"
	"shardgate/rewrite/internal/syntax"
)

// Origin is column, but also looks into derived tables, where removing that column's rows below does what removing them above would.
func (s *Scope) Origin(e ast.ExprNode) (*Source, *schema.Column) {
	column, ok := syntax.Bare(e).(*ast.ColumnNameExpr)
	if !ok {
		return nil, nil
	}
	if src, found := s.Resolve(column.Name); src != nil {
		return src, found
	}
	table, name := column.Name.Table.O, column.Name.Name.O
	for _, derived := range s.Sources {
		if derived.Inner == nil || table != "" && table != derived.Alias || table == "" && (derived.AllMerged || schema.IndexOf(derived.Merged, name) >= 0) {
			continue
		}
		if src, found := derived.selected(name); src != nil && derived.Inner.passes(src, found) {
			return src, found
		}
	}
	return nil, nil
}

// selected returns the table's column that a derived table has under a name.
func (s *Source) selected(name string) (*Source, *schema.Column) {
	own := &Scope{Sources: s.Inner.Sources}
	for i, field := range s.Inner.Fields {
		switch {
		case field.WildCard == nil && s.names == nil && strings.EqualFold(syntax.NameOf(field), name), field.WildCard == nil && i == schema.IndexOf(s.names, name):
			return own.Origin(field.Expr)
		case field.WildCard == nil:
		case s.names != nil:
			return nil, nil
		default:
			src, column := own.Origin(&ast.ColumnNameExpr{Name: &ast.ColumnName{Table: field.WildCard.Table, Name: ast.NewCIStr(name)}})
			if src != nil && !column.Invisible {
				return src, column
			}
		}
	}
	return nil, nil
}

// passes reports whether each row of a block's result depends only on rows with one value of a column.
func (s *Scope) passes(src *Source, column *schema.Column) bool {
	if s.IsRowByRow() {
		return true
	}
	equalMeansSame := column.KeyKind() != "" && column.Collation == ""
	return equalMeansSame && s.IsGroupedBy(func(other *Source, c *schema.Column) bool { return other == src && c == column })
}

// IsRowByRow reports whether each row of the block's result comes from one row of its join alone.
func (s *Scope) IsRowByRow() bool {
	return !s.Aggregates && !s.Windows && !s.Opaque && s.Limit == nil && s.Node.GroupBy == nil
}

// IsGroupedBy reports whether a block's groups stand each by itself, and one of the items of GROUP BY is a fitting column.
func (s *Scope) IsGroupedBy(fits func(*Source, *schema.Column) bool) bool {
	n := s.Node
	return n.GroupBy != nil && !n.GroupBy.Rollup && n.Limit == nil && !s.Windows && !s.Opaque && slices.ContainsFunc(n.GroupBy.Items, func(item *ast.ByItem) bool {
		src, column := (&Scope{Sources: s.Sources}).ColumnOf(item.Expr)
		return src != nil && fits(src, column) && !slices.ContainsFunc(s.Fields, func(field *ast.SelectField) bool {
			return strings.EqualFold(field.AsName.O, column.Name) && !s.isColumn(field.Expr, src, column)
		})
	})
}

func (s *Scope) isColumn(e ast.ExprNode, src *Source, column *schema.Column) bool {
	other, c := s.ColumnOf(e)
	return other == src && c == column
}

// Flatten returns sources, and those inside them that origin could return. With intact, it leaves out what an outer join may have filled with NULL.
func Flatten(sources []*Source, intact bool) (all []*Source) {
	for _, src := range sources {
		if intact && src.Nullable {
			continue
		}
		if all = append(all, src); src.Inner != nil {
			all = append(all, Flatten(src.Inner.Sources, intact)...)
		}
	}
	return all
}

// Ref is Origin as one value.
func (s *Scope) Ref(e ast.ExprNode) ColumnRef {
	src, column := s.Origin(e)
	return ColumnRef{src, column}
}
