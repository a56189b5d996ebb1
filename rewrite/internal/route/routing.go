// Package route finds which sites hold the rows that matter to a query, and whether their results add up.
package route

import (
	"shardgate/internal/plan"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// A Routing is what a query's conditions say about the sites of the rows that matter.
type Routing struct {
	*resolve.Query
	Route   plan.Route
	Refusal error // why the statement cannot be spread, or nil

	Requalified []syntax.Edit // each names a part before a column, where the table takes no alias
	keyLists    []syntax.Edit // each replaces an IN list by a shard's part of it

	followers, partFollowers following
	dependents               dependents
	anchors                  map[*resolve.Source]bool // the answers of IsAnchor so far

	Fixed   map[*resolve.Source][]string // columns that equal a constant in every row that matters
	matches map[*resolve.Source][]match
}

// Of finds the route of a query, and gives its split tables the names of their parts.
func Of(q *resolve.Query) (*Routing, error) {
	r := &Routing{
		Query: q, Refusal: q.Obstacle, followers: following{}, partFollowers: following{},
		dependents: dependents{}, anchors: map[*resolve.Source]bool{},
		Fixed: map[*resolve.Source][]string{}, matches: map[*resolve.Source][]match{},
	}
	for _, t := range q.Tables {
		if t.Sharded() {
			r.Route.Tables = append(r.Route.Tables, plan.Reach{Table: t})
		} else if t.Whole() {
			r.Route.Pinned.Unite(&t.Holders)
		}
	}
	for _, s := range q.Searches {
		if s.Source != nil && s.Source.Sharded() {
			r.Route.Searches = append(r.Route.Searches, s.Words)
		}
	}
	for _, c := range q.Conditions {
		r.restrict(c)
	}
	r.tieSubqueries()
	r.carry()
	r.findLookups()
	r.closeFollows()
	if q.Plan.Splits == nil {
		return r, nil
	}
	r.sharePartFilters()
	return r, r.nameParts()
}

// NeedsOneShard notes a reason why the statement cannot be spread. The first one is reported.
func (r *Routing) NeedsOneShard(construct, reason string) {
	if r.Refusal == nil {
		r.Refusal = resolve.RefuseSpread(construct, reason)
	}
}
