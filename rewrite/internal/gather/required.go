package gather

import (
	"slices"

	"shardgate/rewrite/internal/resolve"
)

// ORMs write LEFT JOIN, and then a WHERE that rejects the rows without a partner. The keys of such a join restrict both its sides.

// findRequired notes the sources that an outer join may fill with NULL, but not in a row that is kept.
func (g *gatherer) findRequired() {
	for hasGrown := true; hasGrown; {
		hasGrown = false
		for _, t := range g.terms {
			if t.expr == nil || !g.holdsInEveryRow(t) {
				continue
			}
			for _, src := range rejectedBy(g.Query, t) {
				if p := g.portion(src); src.Nullable && src.Block == t.Direct[0].Block && !p.isRequired {
					p.isRequired, hasGrown = true, true
				}
			}
		}
	}
}

// holdsInEveryRow reports whether a term is one of WHERE, or of the join that brings in a required source.
func (g *gatherer) holdsInEveryRow(t term) bool {
	if len(t.Direct) == 0 || t.Direct[0].Block.Node == nil {
		return false
	}
	isWhere := t.expr != nil && t.Expr == t.Direct[0].Block.Node.Where
	return isWhere || slices.ContainsFunc(t.Direct, func(src *resolve.Source) bool { return g.portion(src).isRequired })
}

// rejectedBy returns the tables for whose NULLs a term surely fails.
func rejectedBy(q *resolve.Query, t term) []*resolve.Source {
	if left, right := sidesOf(q, t); left.Source != nil && right.Source != nil {
		return []*resolve.Source{left.Source, right.Source}
	}
	references := q.ReferencesIn(t.tokens)
	if owner := ownerOf(references); owner != nil && references[0].Column.Source == owner && rejectsNulls(t.expr) && !q.HasSubquery(t.tokens) {
		return []*resolve.Source{owner}
	}
	return nil
}

// restrictedBy returns the sources whose rows matter only if they pass an equality of a term.
func (g *gatherer) restrictedBy(t term) []*resolve.Source {
	if g.holdsInEveryRow(t) {
		return resolve.Flatten(t.Direct[0].Block.Sources, false)
	}
	return t.Restricted
}
