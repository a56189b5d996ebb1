package resolve

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/sqltext"
)

// A Block is one SELECT, or the outermost part of a write.
type Block struct {
	Node *ast.SelectStmt // nil for a write
	// Span has its tokens from the select list on, or all of a write.
	// The last block of a set operation takes in the ORDER BY and LIMIT of the whole.
	Span sqltext.Span
	Use  Use

	Sources        []*Source
	Fields         []*ast.SelectField
	Outputs        []*Output
	Groups, Orders []Item
	Limit          *ast.Limit

	Aggregates, Windows bool
	AggregatedBelow     bool // by a function that stands in a subquery
	Opaque              bool // it calls a function that may depend on other rows
	Natural             bool // it has such a join
	MergedColumns       int  // by USING, each of which a * has once

	results    results
	windows    []*ast.WindowSpec // of each window function
	partitions [][]Meaning       // for each of those
}

// A Use is what an outer block wants of a subquery.
type Use uint8

// The values of Use.
const (
	EveryRow   Use = iota
	ValuesOnly     // it is the operand of IN or ANY
	Existence
)

// IsRowByRow reports whether each row of the block's result comes from one row of its join alone.
func (b *Block) IsRowByRow() bool {
	return !b.Aggregates && !b.Windows && !b.Opaque && b.Limit == nil && b.Groups == nil
}

// IsDividedBy reports whether each row of the block's result, before any DISTINCT, depends only on rows that are equal in a fitting column.
func (b *Block) IsDividedBy(fits func(Meaning) bool) bool {
	if b.Opaque || b.Limit != nil || !b.IsPartitionedBy(fits) {
		return false
	}
	if b.Groups == nil {
		return !b.Aggregates
	}
	return !b.Node.GroupBy.Rollup && slices.ContainsFunc(b.Groups, func(item Item) bool { return item.Block == b && fits(item.Meaning) })
}

// Passes reports whether each row of the block's result depends only on rows that are equal in a column.
func (b *Block) Passes(ref ColumnRef) bool {
	return b.IsRowByRow() || ref.Column.KeyKind() != "" && b.IsDividedBy(func(m Meaning) bool { return m.Base == ref })
}

// hasAlias reports whether the select list may give a column the name. It serves before the outputs are known.
func (b *Block) hasAlias(lowerName string) bool {
	const anyString = "?" // as the outline has it
	return slices.ContainsFunc(b.Fields, func(field *ast.SelectField) bool { return field.AsName.L == lowerName || field.AsName.L == anyString })
}

// BlockOf returns the block of a subquery that is one SELECT, or nil.
func (q *Query) BlockOf(e ast.ExprNode) *Block {
	if subquery, ok := e.(*ast.SubqueryExpr); ok {
		return q.soleBlock(subquery.Query)
	}
	return nil
}
