package route

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// soleID returns the AUTO_INCREMENT primary key, which the proxy keeps unique, of a block that is the whole statement and has one table.
func (r *Routing) soleID(b *resolve.Block) (id resolve.ColumnRef, exists bool) {
	hasSubquery := len(r.Blocks) > 1 || len(r.Blocks) == 1 && b.Node == nil
	if hasSubquery || len(b.Sources) != 1 || !b.Sources[0].Sharded() || r.Functions != nil {
		return id, false
	}
	id = resolve.ColumnRef{Source: b.Sources[0], Column: b.Sources[0].Definition().AutoIncrement()}
	return id, id.Column != nil && slices.Equal(id.Definition().Primary, []string{id.Column.Name})
}

// LocksOneRow reports whether a block finds at most one row over all shards, as its conditions fix the id.
func (r *Routing) LocksOneRow(b *resolve.Block) bool {
	id, exists := r.soleID(b)
	return exists && slices.Contains(r.Fixed[id.Source], id.Column.Name)
}

// LocateByID gives the tree of a block that locks rows a Locate, if the block lists their ids.
func (r *Routing) LocateByID(b *resolve.Block, tree *plan.Choose) *plan.Choose {
	id, exists := r.soleID(b)
	if !exists || id.Table.IsKey(id.Column) || b.Aggregates {
		return tree
	}
	for _, c := range r.Conditions {
		for _, term := range syntax.Terms(c.Expr, opcode.LogicAnd, nil) {
			if ids := r.listed(term, id); ids != nil {
				tree.Several = &plan.Locate{Table: id.Table, IDs: ids, Deletes: r.Targets != nil, One: tree.One, Several: tree.Several}
				return tree
			}
		}
	}
	return tree
}

// listed returns the values of which a condition demands one for a column, or nil.
func (r *Routing) listed(condition ast.ExprNode, column resolve.ColumnRef) []sqltext.Span {
	switch n := condition.(type) {
	case *ast.BinaryOperationExpr:
		for _, pair := range slices.Concat(pairs(n.L, n.R), pairs(n.R, n.L)) {
			if value := r.literal(pair[1]); n.Op == opcode.EQ && r.OriginOf(pair[0]) == column && !value.Empty() {
				return []sqltext.Span{value}
			}
		}
	case *ast.PatternInExpr:
		if n.Not || n.Sel != nil || r.OriginOf(n.Expr) != column {
			return nil
		}
		if open := r.Start(n.List[0]) - 1; r.HasPhrase(open-1, "IN", "(") {
			return r.Split(r.Inside(open)) // from the tokens, as the outline keeps only the first literal
		}
	}
	return nil
}
