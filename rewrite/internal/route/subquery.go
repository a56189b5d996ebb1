package route

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// tieSubqueries finds the subqueries whose rows matter only if they equal an outer column, though their WHERE does not say so.
//
// Without its other rows, an IN is still true where it was. But it may be false where it was NULL.
// So either it must stand where those two mean the same, or neither side may be NULL.
func (r *Routing) tieSubqueries() {
	ignoresNull := map[ast.ExprNode]bool{}
	for _, c := range r.Conditions {
		if c.Expr != nil && r.Memberships != nil {
			markOperands(c.Expr, ignoresNull)
		}
	}
	for _, m := range r.Memberships {
		for _, c := range r.ComparisonsOf(m) {
			needsOnlyEqual := ignoresNull[m.Node] && !m.Negated || c.Selected.IsNeverNull() && isNeverNullIn(m, c.Sought)
			if needsOnlyEqual && c.Sought.Base.Source != nil && c.Selected.Block.Passes(c.Selected.Base) {
				r.tie(c.Selected.Base, c.Sought.Base)
			}
		}
	}
	for n, b := range r.Blocks {
		if n.Having != nil && b.Groups != nil {
			r.tieGroups(b)
		}
	}
}

// markOperands marks what a condition is made of by AND and OR.
func markOperands(e ast.ExprNode, marked map[ast.ExprNode]bool) {
	e = syntax.Bare(e)
	if n, ok := e.(*ast.BinaryOperationExpr); ok && (n.Op == opcode.LogicAnd || n.Op == opcode.LogicOr) {
		markOperands(n.L, marked)
		markOperands(n.R, marked)
	} else {
		marked[e] = true
	}
}

// isNeverNullIn also minds the NULLs that come after the join: those of ROLLUP, and those beside an aggregate of no rows.
func isNeverNullIn(m resolve.Membership, column resolve.Meaning) bool {
	if !column.IsNeverNull() {
		return false
	}
	b := column.Block
	addsNulls := b.Groups == nil && b.Aggregates || b.Groups != nil && b.Node.GroupBy.Rollup
	return m.Filters == b || !addsNulls
}

// tieGroups learns from the equalities in HAVING that have a column of GROUP BY on one side.
func (r *Routing) tieGroups(b *resolve.Block) {
	own := resolve.Flatten(b.Sources, false)
	for _, e := range r.equalities(b.Node.Having.Expr) {
		for _, pair := range e.bothWays() {
			if slices.Contains(own, pair[0].Source) && !slices.Contains(own, pair[1].Source) && b.Passes(pair[0]) {
				r.tie(pair[0], pair[1])
			}
		}
	}
}

// demandedPartners returns the equalities that some row of a term's subquery must meet if the term is to hold.
// The first column of each is the outer one, if either is.
func (r *Routing) demandedPartners(term ast.ExprNode) (all []equality) {
	if n, ok := term.(*ast.ExistsSubqueryExpr); ok {
		b := r.BlockOf(n.Sel)
		if n.Not || b == nil || b.Aggregates || b.Opaque || b.Node.Having != nil || b.Node.Where == nil {
			return nil
		}
		for _, e := range r.equalities(b.Node.Where) {
			both := e.bothWays()
			all = append(all, both[:]...)
		}
		return all
	}
	i := slices.IndexFunc(r.Memberships, func(m resolve.Membership) bool { return m.Node == term && !m.Negated })
	if i < 0 {
		return nil
	}
	for _, c := range r.ComparisonsOf(r.Memberships[i]) {
		all = append(all, equality{c.Sought.Base, c.Selected.Base})
	}
	return all
}
