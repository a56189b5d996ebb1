package resolve

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/schema"
	"shardgate/rewrite/internal/syntax"
)

// A Source is one table in a FROM clause.
type Source struct {
	syntax.TableRef
	Alias    string
	Table    *schema.Table // nil for a derived table or a CTE
	Reach    int           // its index in the route, if it is sharded
	Nullable bool          // an outer join may fill its columns with NULL

	Block    *Scope // whose FROM clause it is in
	Database *schema.Database
	Cte      *cte
	Listing  listingKind // of a view of information_schema
	Inner    *Scope      // of a derived table that is one SELECT
	Query    ast.Node    // of a derived table
	names    []string    // that a derived table's column list gives

	// Columns that USING or NATURAL has merged into the other side's, so that a bare name does not mean them.
	Merged    []string
	AllMerged bool
}

// Sharded reports whether the source is a sharded table.
func (s *Source) Sharded() bool { return s.Table != nil && s.Table.Sharded() }

// Definition is nil if the source's columns are not known.
func (s *Source) Definition() *schema.Definition {
	if s.Table == nil {
		return nil
	}
	return s.Table.Definition
}

// A use is what an outer block wants of a subquery.
type use uint8

const (
	EveryRow   use = iota
	valuesOnly     // it is the operand of IN or ANY
	Existence
)

// A Scope is what names mean in one query block.
type Scope struct {
	outer   *Scope
	Sources []*Source
	Fields  []*ast.SelectField

	Node  *ast.SelectStmt // nil for an UPDATE or a DELETE
	Order *ast.OrderByClause
	Limit *ast.Limit

	Aggregates, Windows bool
	AggregatedBelow     bool // by a function that stands in a subquery
	Opaque              bool // it calls a function that may depend on other rows
	Natural             bool // it has such a join
	MergedColumns       int  // by USING, each of which a * has once
	Use                 use
}

// Resolve finds the table column that a name surely means. It returns nil where it cannot be sure.
func (s *Scope) Resolve(name *ast.ColumnName) (*Source, *schema.Column) {
	for block := s; block != nil; block = block.outer {
		if block != s && name.Table.O == "" && block.HasAlias(name.Name.L) {
			break
		}
		unsure := false
		for _, src := range block.Sources {
			if name.Table.O != "" && !strings.EqualFold(src.Alias, name.Table.O) {
				continue
			}
			column := src.Definition().Column(name.Name.O)
			switch {
			case src.Definition() == nil || name.Table.O != "" && src.Alias != name.Table.O:
				unsure = true
			case column == nil:
			case name.Table.O == "" && (src.AllMerged || schema.IndexOf(src.Merged, column.Name) >= 0):
				unsure = true
			default: // if another source has it too, the server rejects the statement
				return src, column
			}
		}
		if unsure {
			break
		}
	}
	return nil, nil
}

// HasAlias reports whether the select list gives a column the name.
func (s *Scope) HasAlias(lowerName string) bool {
	return slices.ContainsFunc(s.Fields, func(field *ast.SelectField) bool { return field.AsName.L == lowerName })
}

// ColumnOf resolves an expression that is nothing but a column.
func (s *Scope) ColumnOf(e ast.ExprNode) (*Source, *schema.Column) {
	if name, ok := syntax.Bare(e).(*ast.ColumnNameExpr); ok {
		return s.Resolve(name.Name)
	}
	return nil, nil
}

// Key returns the source whose shard key an expression is, or nil.
func (s *Scope) Key(e ast.ExprNode) *Source {
	if src, column := s.Origin(e); src != nil && column == src.Table.Key {
		return src
	}
	return nil
}
