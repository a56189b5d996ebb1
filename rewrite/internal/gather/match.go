package gather

import (
	"slices"
	"strconv"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// A copy has no FULLTEXT index, nor the other rows on which relevance depends. So the shards compute each MATCH.
// Unless they settle its whole condition, they send it as a further column, which the statement reads in its place.

var relevance = &schema.Column{Type: "double", Declared: "double"}

// checkSearches refuses a MATCH that the sites of its table cannot compute.
func checkSearches(q *resolve.Query) error {
	for _, s := range q.Searches {
		if err := q.CheckSearch(s); err != nil {
			return err
		}
		if s.Source.Listing != 0 || !standsByItself(q, s.Words) {
			return wire.Refuse("this MATCH over several shards", "the table's shard must compute it by itself", "give its words as a string or a parameter")
		}
	}
	for i := range q.Tokens {
		isKnown := func(s resolve.Search) bool { return hasToken(s.Tokens, i) }
		if q.HasPhrase(i, "AGAINST", "(") && q.Mentions(syntax.Span(0, i), "MATCH") && !slices.ContainsFunc(q.Searches, isKnown) {
			return resolve.RefuseSpread("MATCH in this clause", "the proxy does not read its columns")
		}
	}
	return nil
}

// standsByItself reports whether the words of a search are the same in a fragment as in the statement.
func standsByItself(q *resolve.Query, words sqltext.Span) bool {
	hasVariable := slices.ContainsFunc(q.Tokens[words.From:words.To], func(t sqltext.Token) bool { return t.Kind == sqltext.UserVariable })
	return !q.HasSubquery(words) && !q.Calls(words, sqltext.Volatile) && (!hasVariable || !q.Assigns())
}

// searchesOf returns those on a source's columns that stand outside some spans.
func (g *gatherer) searchesOf(src *resolve.Source, ignored ...sqltext.Span) []resolve.Search {
	if g.Searches == nil {
		return nil
	}
	isIgnored := g.covered(ignored)
	return slices.DeleteFunc(slices.Clone(g.Searches), func(s resolve.Search) bool { return s.Source != src || isIgnored[s.Tokens.From] })
}

// sendSearches returns the further columns of a source's fragment, which follow those that it has, and their types.
func (g *gatherer) sendSearches(src *resolve.Source) (selected []plan.Template, types []*schema.Column) {
	for i, s := range g.searchesOf(src, g.settled...) {
		selected, types = append(selected, plan.Wrap("CAST(", plan.Source(s.Tokens), " AS BINARY)")), append(types, relevance)
		column := sqltext.QuoteName(src.Alias) + "." + plan.PartialPrefix + strconv.Itoa(len(g.portion(src).fetched)+i)
		g.settle(s.Tokens, plan.SQL("COALESCE(%s, 0e0)", column)) // as for the row that an outer join makes up
	}
	return selected, types
}
