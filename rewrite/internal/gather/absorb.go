package gather

import (
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
)

// A term with subqueries is absorbed if it is about the row of one table, and that row's site has all else that it needs.
// It is then that table's filter, and the tables in it get no copies.

// absorbable returns the outermost such terms.
func (g *gatherer) absorbable() (found []term) {
	for _, t := range g.terms {
		if !g.HasSubquery(t.tokens) || slices.ContainsFunc(found, func(outer term) bool { return outer.tokens.Contains(t.tokens) }) || !g.canAbsorb(t) {
			continue
		}
		found = append(slices.DeleteFunc(found, func(inner term) bool { return t.tokens.Contains(inner.tokens) }), t)
	}
	return found
}

func (g *gatherer) canAbsorb(t term) bool {
	outward := outwardFrom(g.Query, t.tokens)
	owner := ownerOf(outward)
	if owner == nil || !g.maySettle(t, owner) || !g.canMove(t) {
		return false
	}
	isRenamed := slices.ContainsFunc(outward, func(r *resolve.Reference) bool { return r.Column.Source == nil })
	for _, b := range g.Blocks {
		hidesOwner := slices.ContainsFunc(b.Sources, func(src *resolve.Source) bool { return g.IsSameName(src.Alias, owner.Alias) })
		if isRenamed && hidesOwner && hasToken(t.tokens, b.Span.From) {
			return false
		}
	}
	var beside []int
	if owner.Sharded() {
		beside = g.Beside(owner)
	}
	return !slices.ContainsFunc(g.Sources, func(src *resolve.Source) bool {
		isAtSite := isWhereverIs(src, owner) || src.Sharded() && slices.Contains(beside, src.Reach)
		return hasToken(t.tokens, src.At) && !isAtSite
	})
}

// outwardFrom returns the names in a span that do not surely mean something inside it.
func outwardFrom(q *resolve.Query, tokens sqltext.Span) []*resolve.Reference {
	return slices.DeleteFunc(slices.Clone(q.ReferencesIn(tokens)), func(r *resolve.Reference) bool {
		return r.Block != nil && r.Block.Node != nil && hasToken(tokens, r.Block.Span.From)
	})
}

// isWhereverIs reports whether each shard of another source has all the rows of one.
func isWhereverIs(src, other *resolve.Source) bool {
	if src.Table == nil || src.Listing != 0 || src.Database != other.Database {
		return false
	}
	return src.Table.Rule.Global || src.Table.Whole() && other.Table.Whole() && src.Table.Holders == other.Table.Holders
}

func (g *gatherer) absorb(t term) {
	outward := outwardFrom(g.Query, t.tokens)
	owner, f := ownerOf(outward), g.newFilter(t, outward)
	if g.isCollapsed(owner, t.tokens) {
		return
	}
	f.hasSubquery = true
	g.portion(owner).filters = append(g.portion(owner).filters, f)
	g.noteOtherTerm(t, owner)
	g.settle(t.tokens, plan.SQL("TRUE"))
	g.copied = slices.DeleteFunc(g.copied, func(src *resolve.Source) bool { return hasToken(t.tokens, src.At) })
	g.terms = slices.DeleteFunc(g.terms, func(other term) bool { return t.tokens.Contains(other.tokens) })
}
