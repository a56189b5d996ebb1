package rewrite

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/schema"
)

// A source is one table in a FROM clause.
type source struct {
	alias    string
	table    *schema.Table // nil for a derived table or a CTE
	reach    int           // its index in the route, if it is sharded
	nullable bool          // an outer join may fill its columns with NULL

	block        *scope // whose FROM clause it is in
	database     *schema.Database
	spelled      string
	at           int // its first token
	aliased      bool
	takesNoAlias bool // it is the one table of a DELETE, which on MariaDB can have none
	cte          *cte
	listing      listingKind // of a view of information_schema
	inner        *scope      // of a derived table that is one SELECT
	query        ast.Node    // of a derived table
	names        []string    // that a derived table's column list gives

	// Columns that USING or NATURAL has merged into the other side's, so that a bare name does not mean them.
	merged    []string
	allMerged bool

	fixed   []string // columns that equal a constant in every row that matters
	matches []match
}

// A match says that a column equals one of another source, of the same kind, in every row that matters.
type match struct {
	column string
	other  *source
}

func (s *source) sharded() bool { return s.table != nil && s.table.Sharded() }

// definition is nil if the source's columns are not known.
func (s *source) definition() *schema.Definition {
	if s.table == nil {
		return nil
	}
	return s.table.Definition
}

// A use is what an outer block wants of a subquery.
type use uint8

const (
	everyRow   use = iota
	valuesOnly     // it is the operand of IN or ANY
	existence
)

// A scope is what names mean in one query block.
type scope struct {
	outer   *scope
	sources []*source
	fields  []*ast.SelectField

	node  *ast.SelectStmt // nil for an UPDATE or a DELETE
	order *ast.OrderByClause
	limit *ast.Limit

	aggregates, windows bool
	aggregatedBelow     bool // by a function that stands in a subquery
	opaque              bool // it calls a function that may depend on other rows
	natural             bool // it has such a join
	mergedColumns       int  // by USING, each of which a * has once
	use                 use
}

// resolve finds the table column that a name surely means. It returns nil where it cannot be sure.
func (s *scope) resolve(name *ast.ColumnName) (*source, *schema.Column) {
	for block := s; block != nil; block = block.outer {
		if block != s && name.Table.O == "" && block.hasAlias(name.Name.L) {
			break
		}
		unsure := false
		for _, src := range block.sources {
			if name.Table.O != "" && !strings.EqualFold(src.alias, name.Table.O) {
				continue
			}
			column := src.definition().Column(name.Name.O)
			switch {
			case src.definition() == nil || name.Table.O != "" && src.alias != name.Table.O:
				unsure = true
			case column == nil:
			case name.Table.O == "" && (src.allMerged || schema.IndexOf(src.merged, column.Name) >= 0):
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

func (s *scope) hasAlias(lowerName string) bool {
	return slices.ContainsFunc(s.fields, func(field *ast.SelectField) bool { return field.AsName.L == lowerName })
}

// column resolves an expression that is nothing but a column.
func (s *scope) column(e ast.ExprNode) (*source, *schema.Column) {
	if name, ok := bare(e).(*ast.ColumnNameExpr); ok {
		return s.resolve(name.Name)
	}
	return nil, nil
}

// key returns the source whose shard key an expression is, or nil.
func (s *scope) key(e ast.ExprNode) *source {
	if src, column := s.origin(e); src != nil && column == src.table.Key {
		return src
	}
	return nil
}

// bare strips what a server's parser drops: parentheses and plus signs.
func bare(e ast.ExprNode) ast.ExprNode {
	for {
		if parentheses, ok := e.(*ast.ParenthesesExpr); ok {
			e = parentheses.Expr
		} else if sign, ok := e.(*ast.UnaryOperationExpr); ok && sign.Op == opcode.Plus {
			e = sign.V
		} else {
			return e
		}
	}
}
