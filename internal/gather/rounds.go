package gather

import (
	"math"
	"slices"

	"shardgate/internal/plan"
)

// The fragments are read in rounds. The fewer rows one has, the sooner it should be read, as its keys may then restrict the others.

const (
	fewRows = 1000 // so few are not worth a question about their number
	fewKeys = 100  // likewise, if each may have several rows
)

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
	best, least := -1, math.Inf(1)
	for i := range r.Fragments {
		if r.loaded[i] {
			continue
		}
		if cost := r.costOf(i); best < 0 || cost < least {
			best, least = i, cost
		}
	}
	return []int{best}, nil
}

func (r *Run) obviousRound() (round []int) {
	for i := range r.Fragments {
		if !r.loaded[i] && (r.isSurelySmall(i) || !r.awaitsKeys(i)) {
			round = append(round, i)
		}
	}
	for i := 0; round == nil && i < len(r.Fragments); i++ {
		if !r.loaded[i] && r.leads(i) {
			round = []int{i}
		}
	}
	return round
}

func (r *Run) isSurelySmall(index int) bool {
	f := &r.Fragments[index]
	for link := range f.Links {
		if k := r.usable(link); k != nil && (len(k.values) == 0 || link.Own.IsUnique && len(k.values) <= fewRows) {
			return true
		}
	}
	return f.FindsFewRows()
}

// awaitsKeys reports whether one that has yet to be read could restrict a fragment.
func (r *Run) awaitsKeys(index int) bool {
	for link := range r.Fragments[index].Links {
		if link.Positions != nil && !r.loaded[link.To.Fragment] {
			return true
		}
	}
	return false
}

// isAwaited reports whether a fragment's keys could restrict one that has yet to be read.
func (r *Run) isAwaited(index int) bool {
	for i := range r.Fragments {
		for link := range r.Fragments[i].Links {
			if !r.loaded[i] && link.To.Fragment == index && link.Positions != nil {
				return true
			}
		}
	}
	return false
}

// leads reports whether a fragment is likely to be small, and nothing speaks for another.
func (r *Run) leads(index int) bool {
	f := &r.Fragments[index]
	isSmallPage := r.drives(index) && r.batch <= fewRows
	if isSmallPage && r.Page.IsIndexed && r.runs == 0 { // so little is lost by trying
		return true
	}
	isNarrow := isSmallPage || slices.ContainsFunc(f.Mentions, func(m *plan.Mention) bool { return m.Narrowing == plan.ByShardKey })
	seen := slices.Clone(f.Mentions)
	for link := range f.Links {
		if k := r.usable(link); k != nil {
			isNarrow = isNarrow || len(k.values) <= fewKeys && link.Own.IsIndexed && !k.isWhole
		} else if r.isRestricted(link.To, &seen) {
			return false
		}
	}
	return isNarrow
}

// isRestricted reports whether anything but the mentions that have been seen may keep one from needing all its rows.
func (r *Run) isRestricted(m *plan.Mention, seen *[]*plan.Mention) bool {
	if slices.Contains(*seen, m) || r.loaded[m.Fragment] {
		return false
	}
	*seen = append(*seen, m)
	for i := range m.Links {
		if k := r.usable(&m.Links[i]); k != nil && !k.isWhole || r.isRestricted(m.Links[i].To, seen) {
			return true
		}
	}
	return m.Narrowing != plan.Unfiltered
}
