package gather

import (
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
)

// maxJoined bounds the tables that a fragment's query gets for its links, which a shard's optimizer must put in order.
const maxJoined = 8

var unrestricted = plan.SQL("TRUE")

// asksFor returns one for each site that may have rows of a fragment, with all that its links can now say about them.
func (r *Run) asksFor(index int) (asks []*ask) {
	f := &r.Fragments[index]
	possible, conditions := slices.Clone(r.shards.sites[index]), map[schema.Site]plan.Template{}
	var joins plan.Template
	seen := slices.Clone(f.Mentions)
	for link := range f.Links {
		k := r.usable(link)
		if k == nil {
			joins = append(joins, r.joinOnShard(link, &seen)...)
			continue
		}
		k.isUsed = true
		literals := r.lookUp(k, link.Way, possible)
		if literals == nil {
			literals = k.bySite(link.Keyed, possible)
		}
		possible = slices.DeleteFunc(possible, func(site schema.Site) bool { return literals[site] == nil })
		for _, site := range possible {
			conditions[site] = append(conditions[site], isAmong(link, literals[site]))
		}
	}
	for _, site := range possible {
		asks = append(asks, &ask{fragment: index, site: site, restriction: plan.Join(conditions[site], joins, unrestricted)})
	}
	if asks == nil && slices.Contains(f.Partials, nil) { // only a shard can tell their types
		return []*ask{{fragment: index, site: r.shards.anySite(index), restriction: plan.SQL("FALSE")}}
	}
	return asks
}

// asksForAll is asksFor without any links.
func (r *Run) asksForAll(index int) (asks []*ask) {
	for _, site := range r.shards.sites[index] {
		asks = append(asks, &ask{fragment: index, site: site, restriction: unrestricted})
	}
	return asks
}

// isAmong returns a condition that is followed by AND.
func isAmong(link *plan.Link, literals []string) plan.Piece {
	if literals == nil {
		return plan.Piece{Text: "FALSE AND "}
	}
	return plan.Piece{Text: link.Own.SQL + " IN (" + strings.Join(literals, ", ") + ") AND "}
}

// joinOnShard returns a condition, followed by AND, with which a shard follows a link by itself. It is nil unless that could remove rows.
func (r *Run) joinOnShard(link *plan.Link, seen *[]*plan.Mention) plan.Template {
	if !link.IsBeside || slices.Contains(*seen, link.To) || len(*seen) > maxJoined {
		return nil
	}
	*seen = append(*seen, link.To)
	where := slices.Clip(link.To.Where)
	for i := range link.To.Links {
		next := &link.To.Links[i]
		if k := r.usable(next); k == nil {
			where = append(where, r.joinOnShard(next, seen)...)
		} else if !k.isWhole {
			k.isUsed = true
			where = append(where, isAmong(next, k.literals()))
		}
	}
	if len(where) == 0 {
		return nil
	}
	return plan.Join(plan.SQL("%s IN (SELECT %s FROM ", link.Own.SQL, link.Other.SQL), link.To.From, plan.Wrap(" WHERE ", where, "TRUE) AND "))
}

// isWhole reports whether nothing that has been read, and no filter, keeps a fragment from having all the rows of its tables.
func (r *Run) isWhole(index int) bool {
	f, seen := &r.Fragments[index], []*plan.Mention(nil)
	return !r.drives(index) && !f.Exists && f.Limit.Count.Empty() &&
		!slices.ContainsFunc(f.Mentions, func(m *plan.Mention) bool { return r.isRestricted(m, &seen) })
}
