package gather

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// divide makes a fragment for each mention of a table, or for each block whose groups the shards can start on.
func (g *gatherer) divide(writes bool) error {
	g.copied = slices.DeleteFunc(slices.Clone(g.Sources), func(src *resolve.Source) bool { return src.Table == nil })
	g.result.Route, g.result.Judge = g.Route, len(g.Databases) <= 1 && g.Route.Pinned.Len() <= 1 && !draft.IsInformationSchema(g.Session.Database)
	g.result.Peeks, g.result.IsFlat = !writes && len(g.Tables) == 0, len(g.Blocks) <= 1
	g.pushes = !g.Assigns() && !g.HasSetVar()
	if err := g.lock(writes); err != nil {
		return err
	}
	g.settles = g.result.Judge && g.pushes && !writes && !g.result.Locks &&
		!slices.ContainsFunc(g.copied, func(src *resolve.Source) bool { return showsPlan(g.Query, src.Block) })
	g.terms = listTerms(g.Query)
	if g.result.Judge && !writes && g.hasLiteralsOnlyInConditions() {
		g.result.Verdict = &plan.Verdict{}
	}
	g.shrink()
	for _, src := range g.copied {
		switch collapsed := g.portion(src).collapsed; {
		case src.Listing != 0:
			addListing(g, src)
		case collapsed == nil:
			g.addTable(src)
		case src == collapsed.sources[0]:
			g.addPartial(collapsed)
		}
		if page := g.portion(src).page; page != nil {
			g.result.Page, page.Fragment = &page.Page, g.portion(src).fragment
		}
	}
	g.describeMentions()
	return nil
}

// shrink finds all the ways to copy fewer rows. Those that take in more come first: a whole block, then a whole subquery, then single terms.
// A page goes before the partials below its join, since its table must keep its rows apart.
func (g *gatherer) shrink() {
	absorbable := g.absorbable()
	for _, b := range g.blocksWithTables() {
		isAbsorbed := slices.ContainsFunc(absorbable, func(t term) bool { return hasToken(t.tokens, b.Span.From) })
		if !isAbsorbed && g.portion(b.Sources[0]).collapsed == nil {
			g.collapse(b)
		}
	}
	for _, t := range absorbable {
		g.absorb(t)
	}
	g.findRequired()
	for _, t := range g.terms {
		g.learn(t)
		g.indexer.noteComparisons(t)
	}
	g.closeLinks()
	g.findPage()
	for _, b := range g.blocksWithTables() {
		g.collapseBelow(b)
	}
	g.indexer.root = g.indexer.chooseRoot()
}

// blocksWithTables returns those of the copied sources, each before any in its conditions.
func (g *gatherer) blocksWithTables() (blocks []*resolve.Block) {
	for _, src := range g.copied {
		if !slices.Contains(blocks, src.Block) {
			blocks = append(blocks, src.Block)
		}
	}
	return blocks
}

// topBlock returns the statement's outermost block if it is one SELECT, or nil.
func (g *gatherer) topBlock() *resolve.Block {
	if n, ok := g.Tree.(*ast.SelectStmt); ok && n.Kind == ast.SelectStmtKindSelect {
		return g.Blocks[n]
	}
	return nil
}

// hasLiteralsOnlyInConditions reports whether all the statements of this shape get one description from a server, and one verdict on their grouping.
func (g *gatherer) hasLiteralsOnlyInConditions() bool {
	var harmless []sqltext.Span
	for _, t := range g.terms {
		if !g.HasSubquery(t.tokens) {
			harmless = append(harmless, t.tokens)
		}
	}
	for _, b := range g.Blocks {
		harmless = append(harmless, g.ClauseIn(b.Span, "LIMIT"))
		if b.Use == resolve.Existence && b.IsRowByRow() {
			harmless = append(harmless, syntax.Span(b.Span.From, g.Find(b.Span, "FROM")))
		}
	}
	isHarmless := g.covered(harmless)
	for i, token := range g.Tokens {
		if token.Kind >= sqltext.Marker && !isHarmless[i] {
			return false
		}
	}
	return g.Plan.Reusable && len(g.Tables) > 0 && !slices.ContainsFunc(g.Plan.Substitutions, func(s plan.Substitution) bool {
		return !s.Physical && len(s.With) > 0 && !isHarmless[s.Span.From]
	})
}
