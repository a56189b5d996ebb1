package gather

import (
	"math"
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
)

// The fragments are read in rounds. The fewer rows one has, the sooner it should be read, as its keys may then restrict the others.

const (
	fewRows = 1000 // so few are not worth a question about their number
	fewKeys = 100  // likewise, if each may have several rows
)

// A progress is what a run has read so far. It tells what to read next, and what that can be restricted by.
type progress struct {
	*course
	fragments []plan.Fragment
	page      *plan.Page
	sites     [][]schema.Site // at which each fragment's rows may be

	loaded []bool
	keys   map[place]*keySet
	counts map[*plan.Copy]int // of the rows, by a fragment's first copy
}

func newProgress(c *course, g *plan.Gather) *progress {
	p := &progress{
		course: c, fragments: g.Fragments, page: g.Page, sites: make([][]schema.Site, len(g.Fragments)),
		loaded: make([]bool, len(g.Fragments)), keys: map[place]*keySet{}, counts: map[*plan.Copy]int{},
	}
	for i := range g.Fragments {
		for link := range g.Fragments[i].Links {
			p.wantKeys(link)
		}
	}
	return p
}

// nextRound returns the fragments to read next. Unless the choice is obvious, it goes by the shards' counts of rows.
func (r *Run) nextRound() ([]int, error) {
	if round := r.obviousRound(); round != nil {
		return round, nil
	}
	if r.sizes == nil {
		if err := r.measure(); err != nil {
			return nil, err
		}
	}
	return []int{r.cheapest()}, nil
}

func (p *progress) cheapest() int {
	best, least := -1, math.Inf(1)
	for i := range p.fragments {
		if p.loaded[i] {
			continue
		}
		if cost := p.costOf(i); best < 0 || cost < least {
			best, least = i, cost
		}
	}
	return best
}

func (p *progress) obviousRound() (round []int) {
	for i := range p.fragments {
		if !p.loaded[i] && (p.isSurelySmall(i) || !p.awaitsKeys(i)) {
			round = append(round, i)
		}
	}
	for i := 0; round == nil && i < len(p.fragments); i++ {
		if !p.loaded[i] && p.leads(i) {
			round = []int{i}
		}
	}
	return round
}

func (p *progress) isSurelySmall(index int) bool {
	f := &p.fragments[index]
	for link := range f.Links {
		if k := p.usable(link); k != nil && (len(k.values) == 0 || link.Own.IsUnique && len(k.values) <= fewRows) {
			return true
		}
	}
	return f.FindsFewRows()
}

// awaitsKeys reports whether one that has yet to be read could restrict a fragment.
func (p *progress) awaitsKeys(index int) bool {
	for link := range p.fragments[index].Links {
		if link.Positions != nil && !p.loaded[link.To.Fragment] {
			return true
		}
	}
	return false
}

// isAwaited reports whether a fragment's keys could restrict one that has yet to be read.
func (p *progress) isAwaited(index int) bool {
	for i := range p.fragments {
		for link := range p.fragments[i].Links {
			if !p.loaded[i] && link.To.Fragment == index && link.Positions != nil {
				return true
			}
		}
	}
	return false
}

// leads reports whether a fragment is likely to be small, and nothing speaks for another.
func (p *progress) leads(index int) bool {
	f := &p.fragments[index]
	isSmallPage := p.drives(index) && p.batch <= fewRows
	if isSmallPage && p.page.IsIndexed && p.runs == 0 { // so little is lost by trying
		return true
	}
	isNarrow := isSmallPage || slices.ContainsFunc(f.Mentions, func(m *plan.Mention) bool { return m.Narrowing == plan.ByShardKey })
	seen := slices.Clone(f.Mentions)
	for link := range f.Links {
		if k := p.usable(link); k != nil {
			isNarrow = isNarrow || len(k.values) <= fewKeys && link.Own.IsIndexed && !k.isWhole
		} else if p.isRestricted(link.To, &seen) {
			return false
		}
	}
	return isNarrow
}

// isRestricted reports whether anything but the mentions that have been seen may keep one from needing all its rows.
func (p *progress) isRestricted(m *plan.Mention, seen *[]*plan.Mention) bool {
	if slices.Contains(*seen, m) || p.loaded[m.Fragment] {
		return false
	}
	*seen = append(*seen, m)
	for i := range m.Links {
		if k := p.usable(&m.Links[i]); k != nil && !k.isWhole || p.isRestricted(m.Links[i].To, seen) {
			return true
		}
	}
	return m.Narrowing != plan.Unfiltered
}
