package gather

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// A filter is a condition on the row of one table, which its shards apply.
type filter struct {
	sql     plan.Template // in the names of that table
	span    sqltext.Span  // of the term that it is, or that implies it
	columns []*schema.Column
	equals  *schema.Column // that it compares with a list of values, if it does

	isImplied, hasSubquery bool
}

// learn finds the filters and links in a term.
func (g *gatherer) learn(t term) {
	g.findLinks(t)
	pushed := g.push(t)
	g.noteOtherTerm(t, pushed)
	if pushed == nil && t.expr != nil && len(t.operands(g.Query, opcode.LogicOr)) > 1 {
		g.pushImplied(t)
	}
}

// noteOtherTerm notes that a term removes rows of the sources whose filter it is not. owner may be nil.
func (g *gatherer) noteOtherTerm(t term, owner *resolve.Source) {
	for _, src := range t.Restricted {
		g.portion(src).hasOtherTerms = g.portion(src).hasOtherTerms || src != owner
	}
}

// push makes a term the filter of a source if that is safe, and returns the source.
func (g *gatherer) push(t term) *resolve.Source {
	references := g.ReferencesIn(t.tokens)
	owner := ownerOf(references)
	if owner == nil || !g.isScalar(t.tokens) || !g.canMove(t) || !t.mayRemoveEarly(owner) || g.isCollapsed(owner, t.tokens) {
		return nil
	}
	f, isEquality := g.newFilter(t, references), false
	if n, ok := t.expr.(*ast.BinaryOperationExpr); ok && n.Op == opcode.EQ && len(f.columns) == 1 && (syntax.IsColumn(n.L) || syntax.IsColumn(n.R)) {
		f.equals, isEquality = f.columns[0], true
	} else if n, ok := t.expr.(*ast.PatternInExpr); ok && !n.Not && len(f.columns) == 1 && syntax.IsColumn(n.Expr) {
		f.equals = f.columns[0]
	}
	g.portion(owner).filters = append(g.portion(owner).filters, f)
	if g.maySettle(t, owner) && !isEquality { // from which a server draws conclusions about other terms
		g.settle(t.tokens, plan.SQL("TRUE"))
	}
	return owner
}

// ownerOf returns the one table that some names are all from, or nil.
func ownerOf(references []*resolve.Reference) *resolve.Source {
	if len(references) == 0 || slices.ContainsFunc(references, func(r *resolve.Reference) bool { return r.Origin.Source != references[0].Origin.Source }) {
		return nil
	}
	return references[0].Origin.Source
}

// newFilter returns a term with some of its names made those of their Origins.
func (g *gatherer) newFilter(t term, references []*resolve.Reference) filter {
	f := filter{span: t.tokens}
	var edits []syntax.Edit
	for _, r := range references {
		f.columns = append(f.columns, r.Origin.Column)
		edits = append(edits, syntax.Replace(syntax.Span(r.At, g.EndOfName(r.At)), plan.SQL(" %s", syntax.Qualified(r.Origin.Alias, r.Origin.Column))))
	}
	f.sql = plan.Wrap("(", syntax.Splice(t.tokens, edits), ")")
	return f
}

// maySettle reports whether every row that a term will meet has passed it, once it is a source's filter.
func (g *gatherer) maySettle(t term, owner *resolve.Source) bool {
	return g.settles && owner.Listing == 0 && slices.Contains(t.Intact, owner)
}

// settle takes a term that the shards apply out of the statement, so that its columns need not move.
func (g *gatherer) settle(term sqltext.Span, instead plan.Template) {
	g.settled, g.edits = append(g.settled, term), append(g.edits, syntax.Replace(term, plan.Wrap(" ", instead, " ")))
}

// pushImplied gives each source what the arms of an OR have to say about it alone.
func (g *gatherer) pushImplied(t term) {
	var tried []*resolve.Source
	for _, r := range g.ReferencesIn(t.tokens) {
		src := r.Origin.Source
		if src == nil || slices.Contains(tried, src) || g.isCollapsed(src, t.tokens) {
			continue
		}
		tried = append(tried, src)
		if f := g.implied(t, src); f.sql != nil {
			f.span, f.isImplied = t.tokens, true
			g.portion(src).filters = append(g.portion(src).filters, f)
		}
	}
}

// implied returns a filter that a source's row passes whenever a term holds. It has no SQL if there is none.
func (g *gatherer) implied(t term, src *resolve.Source) (f filter) {
	operator, operands := " OR ", t.operands(g.Query, opcode.LogicOr)
	if len(operands) == 1 {
		operator, operands = " AND ", t.operands(g.Query, opcode.LogicAnd)
	}
	if len(operands) == 1 {
		references := g.ReferencesIn(t.tokens)
		if ownerOf(references) == src && g.isScalar(t.tokens) && g.canMove(t) && t.mayRemoveEarly(src) && !g.mayOverflow(t.tokens) {
			return g.newFilter(t, references)
		}
		return f
	}
	for _, operand := range operands {
		switch part := g.implied(operand, src); {
		case part.sql == nil && operator == " OR ":
			return filter{}
		case part.sql == nil:
		case f.sql == nil:
			f = part
		default:
			f.sql, f.columns = append(append(f.sql, plan.Piece{Text: operator}), part.sql...), append(f.columns, part.columns...)
		}
	}
	if f.sql != nil {
		f.sql = plan.Wrap("(", f.sql, ")")
	}
	return f
}

// isCollapsed reports whether a source's fragment applies a term already.
func (g *gatherer) isCollapsed(src *resolve.Source, term sqltext.Span) bool {
	collapsed := g.portion(src).collapsed
	return collapsed != nil && !collapsed.isBelow && collapsed.rows.Contains(term)
}

// conjunction returns some filters, each followed by AND.
func conjunction(filters []filter) (t plan.Template) {
	for _, f := range filters {
		t = append(append(t, f.sql...), plan.Piece{Text: " AND "})
	}
	return t
}
