package gather

import (
	"slices"

	"shardgate/internal/plan"
)

const (
	scanFactor  = 20 // a shard reads so many rows in the time that one takes to move
	passedOver  = 3  // rows that a shard reads by an index for each that it sends
	unknownRows = 1e6
)

// guess returns how many of a table's rows a shard may have to read for a mention, where it cannot be asked.
func guess(m *plan.Mention, total float64) float64 {
	switch m.Narrowing {
	case plan.ByUniqueKey:
		return min(total, 1)
	case plan.ByIndex, plan.ByShardKey:
		return min(total, 10+total/100)
	case plan.Filtered:
		return total / 3
	}
	return total
}

func (all sizes) of(m *plan.Mention) size {
	s, isKnown := all[m]
	if !isKnown {
		s.total = unknownRows
		if !m.Table.Sharded() { // it would be, if it were large
			s.total /= 100
		}
		s.scanned = guess(m, s.total)
		s.matching = s.scanned * m.Share
	}
	s.total = max(s.total, s.scanned, 1)
	return s
}

// costOf estimates the time that a fragment would take if it were read now, as a number of rows moved.
func (p *progress) costOf(index int) float64 {
	f, sites := &p.fragments[index], float64(len(p.sites[index]))
	seen, share, total, scanned := slices.Clone(f.Mentions), 1.0, 0.0, 0.0
	for _, m := range f.Mentions {
		s := p.sizes.of(m)
		share, total, scanned = share*p.shareOf(m, &seen), max(total, s.total), max(scanned, s.scanned)
	}
	rows := share * total
	for link := range f.Links {
		if link.Own.IsIndexed && (link.IsBeside || p.usable(link) != nil) {
			scanned = min(scanned, passedOver*rows)
		}
	}
	if batch := float64(p.batch) * sites; p.drives(index) && batch < rows {
		if p.page.IsIndexed {
			scanned *= batch / rows
		}
		rows = batch
	} else if share > 0.99 { // it is unlikely to restrict another, and could gain by waiting
		rows *= 4
	}
	for _, joined := range seen[len(f.Mentions):] { // on the shard
		if s := p.sizes.of(joined); s.total > total {
			scanned += min(s.scanned, rows*passedOver)
		}
	}
	return rows + scanned/scanFactor
}

// shareOf estimates the share of a mention's rows that pass its filters and what its links would now ask of them.
func (p *progress) shareOf(m *plan.Mention, seen *[]*plan.Mention) float64 {
	own := p.sizes.of(m)
	share := own.matching / own.total
	for i := range m.Links {
		link := &m.Links[i]
		if k := p.usable(link); k != nil {
			share *= p.shareWithKeys(own, link, float64(len(k.values)))
		} else if link.IsBeside && !slices.Contains(*seen, link.To) {
			*seen = append(*seen, link.To)
			partners := 1.0
			if !link.Other.IsUnique { // of which one is enough
				partners = max(1, p.sizes.of(link.To).total/own.total)
			}
			share *= min(1, partners*p.shareOf(link.To, seen))
		}
	}
	return share
}

// shareWithKeys takes a link for a foreign key: the side that is unique tells how many values there are.
func (p *progress) shareWithKeys(own size, link *plan.Link, keys float64) float64 {
	other := p.sizes.of(link.To)
	switch {
	case link.Own.IsUnique:
		return min(1, keys/own.total)
	case link.Other.IsUnique:
		return min(1, keys/other.total)
	}
	copied := float64(p.counts[p.fragments[link.To.Fragment].Copies[0]])
	return min(1, max(keys/min(own.total, other.total), copied/other.total))
}
