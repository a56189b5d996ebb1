package gather

import (
	"cmp"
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
	possible, conditions := slices.Clone(r.sites[index]), map[schema.Site]plan.Template{}
	var joins plan.Template
	seen := slices.Clone(f.Mentions)
	lists := keyLists{}
	for _, link := range r.bySelectivity(f.Mentions...) {
		k := r.usable(link.Link)
		if k == nil {
			joins = append(joins, r.joinOnShard(link.Link, &seen)...)
			continue
		}
		isSought := lists.admit(link, k)
		k.isUsed = true
		literals := r.lookUp(k, link.Way, possible)
		if literals == nil {
			literals = k.bySite(link.Keyed, possible)
		}
		possible = slices.DeleteFunc(possible, func(site schema.Site) bool { return literals[site] == nil })
		for _, site := range possible {
			conditions[site] = append(conditions[site], isAmong(link.Link, literals[site], isSought))
		}
	}
	for _, site := range possible {
		asks = append(asks, &ask{fragment: index, site: site, restriction: plan.Join(conditions[site], joins, unrestricted)})
	}
	// Without rows, it still takes a shard to tell the types of sums, and to check the values that the judge has not seen.
	hasValues := slices.ContainsFunc(f.Mentions, func(m *plan.Mention) bool { return m.Where != nil })
	if asks == nil && (slices.Contains(f.Partials, nil) || hasValues && r.Verdict != nil && len(r.shards.enteredSites(index)) > 0) {
		return []*ask{{fragment: index, site: r.shards.anySite(index), restriction: plan.SQL("FALSE")}}
	}
	return asks
}

// asksForAll is asksFor without any links.
func (r *Run) asksForAll(index int) (asks []*ask) {
	for _, site := range r.sites[index] {
		asks = append(asks, &ask{fragment: index, site: site, restriction: unrestricted})
	}
	return asks
}

// An ownedLink is one of a mention's.
type ownedLink struct {
	*plan.Link
	of   *plan.Mention
	rank float64 // the share of the mention's rows that its keys would let pass, and one more if no index starts with its column
}

// bySelectivity returns the links of some mentions, first those whose keys would remove the most rows.
// Of the lists for one column it keeps the shortest, which has mostly been restricted by the others.
func (p *progress) bySelectivity(mentions ...*plan.Mention) (links []ownedLink) {
	for _, m := range mentions {
		for i := range m.Links {
			link := ownedLink{&m.Links[i], m, 1}
			k := p.usable(link.Link)
			if k != nil && p.hasShorterList(m, i) {
				continue
			} else if k != nil {
				link.rank = p.shareWithKeys(p.sizes.of(m), link.Link, float64(len(k.values)))
			}
			if !link.Own.IsIndexed {
				link.rank++
			}
			links = append(links, link)
		}
	}
	slices.SortStableFunc(links, func(a, b ownedLink) int { return cmp.Compare(a.rank, b.rank) })
	return links
}

func (p *progress) hasShorterList(m *plan.Mention, index int) bool {
	own := len(p.usable(&m.Links[index]).values)
	for i := range m.Links {
		k := p.usable(&m.Links[i])
		if k != nil && m.Links[i].Own == m.Links[index].Own && cmp.Or(len(k.values)-own, i-index) < 0 {
			return true
		}
	}
	return false
}

// keyLists chooses the lists of keys by which a shard may seek rows in an index. It would try
// each combination of those on one index's columns, so it gets further ones only to test rows with.
type keyLists map[*plan.Mention]struct{ combinations, longest int }

func (all keyLists) admit(link ownedLink, k *keySet) bool {
	sought := all[link.of]
	sought.combinations, sought.longest = max(sought.combinations, 1)*len(k.values), max(sought.longest, len(k.values))
	if sought.combinations > max(fewRows, 4*sought.longest) {
		return false
	}
	all[link.of] = sought
	return true
}

// isAmong returns a condition that is followed by AND.
func isAmong(link *plan.Link, literals []string, isSought bool) plan.Piece {
	condition := link.Own.SQL + " IN (" + strings.Join(literals, ", ") + ")"
	switch {
	case literals == nil:
		condition = "FALSE"
	case !isSought:
		condition = "(" + condition + ") IS TRUE"
	}
	return plan.Piece{Text: condition + " AND "}
}

// joinOnShard returns a condition, followed by AND, with which a shard follows a link by itself. It is nil unless that could remove rows.
func (p *progress) joinOnShard(link *plan.Link, seen *[]*plan.Mention) plan.Template {
	if !link.IsBeside || slices.Contains(*seen, link.To) || len(*seen) > maxJoined {
		return nil
	}
	*seen = append(*seen, link.To)
	where, lists := slices.Clip(link.To.Where), keyLists{}
	for _, next := range p.bySelectivity(link.To) {
		if k := p.usable(next.Link); k == nil {
			where = append(where, p.joinOnShard(next.Link, seen)...)
		} else if !k.isWhole {
			k.isUsed = true
			where = append(where, isAmong(next.Link, k.literals(), lists.admit(next, k)))
		}
	}
	if len(where) == 0 {
		return nil
	}
	return plan.Join(plan.SQL("%s IN (SELECT %s FROM ", link.Own.SQL, link.Other.SQL), link.To.From, plan.Wrap(" WHERE ", where, "TRUE) AND "))
}

// isWhole reports whether nothing that has been read, and no filter, keeps a fragment from having all the rows of its tables.
func (p *progress) isWhole(index int) bool {
	f, seen := &p.fragments[index], []*plan.Mention(nil)
	return !p.drives(index) && !f.Exists && f.Limit.Count.Empty() && f.Partials == nil &&
		!slices.ContainsFunc(f.Mentions, func(m *plan.Mention) bool { return p.isRestricted(m, &seen) })
}
