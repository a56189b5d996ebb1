package resolve

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/rewrite/internal/syntax"
)

// partitions returns, for each window function of a block that has been walked, the columns that it is surely partitioned by.
func (w *walker) partitions(b *Block) [][]Meaning {
	all := make([][]Meaning, len(b.windows))
	for i, spec := range b.windows {
		for _, item := range partitionOf(spec, b.Node.WindowSpecs) {
			if m := w.MeaningOf(item.Expr); m.IsColumn() && !w.hasRivalAlias(item.Expr, m, b) {
				all[i] = append(all[i], m)
			}
		}
	}
	return all
}

// partitionOf returns the items of a window's PARTITION BY, which it may inherit from a named one.
func partitionOf(spec *ast.WindowSpec, named []ast.WindowSpec) []*ast.ByItem {
	for range len(named) + 1 { // the names may form a circle
		if spec.PartitionBy != nil {
			return spec.PartitionBy.Items
		}
		parent := spec.Ref.L
		if spec.OnlyAlias {
			parent = spec.Name.L
		}
		i := slices.IndexFunc(named, func(other ast.WindowSpec) bool { return other.Name.L == parent })
		if i < 0 {
			break
		}
		spec = &named[i]
	}
	return nil
}

// hasRivalAlias reports whether the select list gives the bare name of a column to something else.
func (w *walker) hasRivalAlias(e ast.ExprNode, column Meaning, b *Block) bool {
	name, ok := syntax.Bare(e).(*ast.ColumnNameExpr)
	if !ok || name.Name.Table.O != "" {
		return false
	}
	o, isSelected := w.selected(b, name.Name.Name.O)
	return isSelected && (o == nil || !o.IsSameColumn(column))
}

// IsPartitionedBy reports whether each window of the block has a fitting column of the block's own sources in its PARTITION BY.
func (b *Block) IsPartitionedBy(fits func(Meaning) bool) bool {
	lacksOne := func(columns []Meaning) bool {
		return !slices.ContainsFunc(columns, func(m Meaning) bool { return m.Block == b && fits(m) })
	}
	return !b.Windows || b.partitions != nil && !slices.ContainsFunc(b.partitions, lacksOne)
}
