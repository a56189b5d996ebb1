package resolve

import "shardgate/rewrite/internal/draft"

// Selected describes the columns of the builder's query. It returns nil unless that is one block, whose columns are known.
func Selected(b *draft.Builder) (columns []draft.Selected) {
	defer b.ReleaseParsers()
	q, err := Statement(b, b.All(), b.All())
	if err != nil {
		return nil
	}
	block := q.soleBlock(q.Tree)
	if block == nil || !block.results.complete || block.Groups != nil && block.Node.GroupBy.Rollup {
		return nil
	}
	mayLackRows := (block.Aggregates || block.AggregatedBelow || block.Opaque) && block.Groups == nil // and yet give one
	for _, o := range block.Outputs {
		ref := o.Column
		isKey := ref.Source != nil && ref.Sharded() && ref.Column.Name == ref.Table.Key.Name && !ref.Nullable && !mayLackRows
		columns = append(columns, draft.Selected{Tokens: o.Tokens, IsKey: isKey})
	}
	return columns
}
