package gather

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/route"
	"shardgate/rewrite/internal/syntax"
)

// Where a block's tables are not all together, the shards can still start on the sums over some of them. They group by every column
// of those that the rest of the statement uses. The rows of such a group have the same partners and pass the same conditions,
// so one of them can stand for all.

// collapseBelow makes such a partial, of one table and if possible of those that it is joined with on its shards.
func (g *gatherer) collapseBelow(s *resolve.Block) {
	if !g.settles || !g.mayStartGroups(s) || !g.isSteady(s.Span) {
		return
	}
	for _, lead := range s.Sources {
		if !g.isFree(lead) || lead.Table.Rule.Global {
			continue
		}
		if fused := g.fuse(lead); fused.joins != nil && g.adopt(fused, s) || g.adopt(newBelow(lead), s) {
			return
		}
	}
}

// isFree reports whether a source is a table whose fragment has no other task yet.
func (g *gatherer) isFree(src *resolve.Source) bool {
	return src.Table != nil && src.Listing == 0 && g.portion(src).collapsed == nil && g.portion(src).page == nil && len(g.searchesOf(src, g.settled...)) == 0
}

func newBelow(lead *resolve.Source) *partial {
	return &partial{sources: []*resolve.Source{lead}, lead: lead, isBelow: true}
}

// fuse returns a partial of a table and those that inner joins put at its site. Its joins start with one for each of these.
func (g *gatherer) fuse(lead *resolve.Source) *partial {
	p := newBelow(lead)
	if !lead.Sharded() || lead.Nullable || lead.Block.MergedColumns > 0 { // whose bare names the fragment would find ambiguous
		return p
	}
	beside := g.Beside(lead)
	fits := func(t term, ref resolve.ColumnRef) bool {
		return ref.Block == lead.Block && !ref.Nullable && slices.Contains(t.Direct, ref.Source) && g.isFree(ref.Source) && slices.Contains(beside, ref.Reach)
	}
	for i := 0; i < len(p.sources); i++ {
		for _, t := range g.terms {
			own, other := sidesOf(g.Query, t)
			if other.Source == p.sources[i] {
				own, other = other, own
			}
			if own.Source == p.sources[i] && route.AreTogether(own, other) && !slices.Contains(p.sources, other.Source) &&
				slices.Contains(t.Direct, own.Source) && fits(t, other) {
				p.sources, p.joins = append(p.sources, other.Source), append(p.joins, t)
			}
		}
	}
	for _, t := range g.terms {
		references := g.ReferencesIn(t.tokens)
		isBetween := references != nil && ownerOf(references) == nil && g.isOver(t.tokens, p.sources) && g.isScalar(t.tokens)
		if isBetween && g.isOver(t.tokens, t.Direct) && g.canMove(t) && !slices.Contains(p.joins, t) {
			p.joins = append(p.joins, t)
		}
	}
	return p
}

// sidesOf returns the columns that a term says are equal, if that is all it says.
func sidesOf(q *resolve.Query, t term) (left, right resolve.ColumnRef) {
	if n, ok := t.expr.(*ast.BinaryOperationExpr); ok && n.Op == opcode.EQ {
		return q.MeaningOf(n.L).Column, q.MeaningOf(n.R).Column
	}
	return left, right
}

// adopt completes a partial and gives it its sources, if it is sound and its groups can be fewer than their rows.
func (g *gatherer) adopt(p *partial, s *resolve.Block) bool {
	if !g.splitAggregates(p, s) {
		return false
	}
	var joins []sqltext.Span
	for _, t := range p.joins {
		joins = append(joins, t.tokens)
	}
	shrinks, ignored := false, slices.Concat(g.settled, p.replaced(), joins)
	for _, src := range p.sources {
		columns := g.columnsFor(src, ignored, nil)
		shrinks = shrinks || !hasUniqueKey(src, columns) && !isDetermined(g.Query, p, src)
		for _, column := range columns {
			if !p.keepApart(resolve.ColumnRef{Source: src, Column: column}) {
				return false
			}
		}
	}
	if !shrinks {
		return false
	}
	for _, src := range p.sources {
		g.portion(src).collapsed = p
	}
	for i, t := range p.joins {
		instead := plan.SQL("TRUE")
		if left, right := sidesOf(g.Query, t); i < len(p.sources)-1 {
			instead = sameRow(left.Source, right.Source)
		}
		g.settle(t.tokens, instead)
	}
	g.settled = append(g.settled, p.replaced()...)
	return true
}

// isDetermined reports whether a row of another of a partial's sources has one partner in this one at most.
func isDetermined(q *resolve.Query, p *partial, src *resolve.Source) bool {
	return slices.ContainsFunc(p.joins, func(t term) bool {
		left, right := sidesOf(q, t)
		if right.Source == src {
			left, right = right, left
		}
		return left.Source == src && isUnique(left) && right.Source != nil && !isUnique(right)
	})
}

// passesNulls reports whether an expression is NULL where all its columns are.
func passesNulls(e ast.ExprNode) bool {
	if n, ok := syntax.Bare(e).(*ast.BinaryOperationExpr); ok && (n.Op == opcode.Plus || n.Op == opcode.Minus || n.Op == opcode.Mul) {
		return passesNulls(n.L) || passesNulls(n.R)
	}
	return syntax.IsColumn(e)
}

// takeTables is takeBlock for such a partial.
func (g *gatherer) takeTables(p *partial) plan.Template {
	var tables []plan.Template
	for _, src := range p.sources {
		tables = append(tables, plan.Join(tableAs(g.SQL, src), plan.Wrap(" ", plan.Source(g.MentionOf(src.TableRef).Hints), "")))
		g.edits = append(g.edits, replaceMention(g.SQL, src, aliased(g.portion(src).copy.Name, src)))
	}
	var joins []filter
	for _, t := range p.joins {
		joins = append(joins, g.newFilter(t, g.ReferencesIn(t.tokens)))
	}
	return plan.Join(syntax.List("", tables), plan.SQL(" WHERE "), conjunction(joins))
}
