package marks

import (
	"maps"
	"slices"
	"time"
)

// Retention is for how long the heads of a lane outlast its use, and the log a commit. It is far above LaneRest, as clocks differ.
const Retention = 2 * time.Minute

// A Survey is the heads of the shards that could be read. It tells which of their marks are no longer needed.
type Survey struct {
	heads   map[Peer]*Heads
	hasLeft func(Peer) bool
	gaps    map[gapName]Gap
}

type gapName struct {
	ahead, behind Peer
	lane          string
}

// NewSurvey compares the heads of some shards. hasLeft reports whether any other is gone for good.
func NewSurvey(all []*Heads, hasLeft func(Peer) bool) *Survey {
	s := &Survey{heads: map[Peer]*Heads{}, hasLeft: hasLeft, gaps: map[gapName]Gap{}}
	for _, ahead := range all {
		s.heads[ahead.Of] = ahead
		for _, behind := range all {
			for _, gap := range ahead.GapsTo(behind) {
				s.gaps[gapName{gap.Ahead, gap.Behind, gap.Lane}] = gap
			}
		}
	}
	return s
}

// IsWhole reports whether a commit of one shard's log is known to be on all its others. The log may have been read later than the heads.
func (s *Survey) IsWhole(c Commit, on Peer) bool {
	head, hasHead := s.heads[on].Lanes[c.Lane]
	if !hasHead {
		head = s.heads[on].Folded
	}
	if c.Number > head.Latest {
		return false
	}
	for peer, count := range c.Counts {
		gap, hasGap := s.gaps[gapName{on, peer, c.Lane}]
		if s.IsUnknown(peer) || hasGap && count > gap.Had || s.areUnexplained(on, peer) {
			return false
		}
	}
	return true
}

// IsUnknown reports whether a shard still exists, and has not been read.
func (s *Survey) IsUnknown(p Peer) bool { return s.heads[p] == nil && !s.hasLeft(p) }

func (s *Survey) areUnexplained(a, b Peer) bool {
	_, isAhead := s.gaps[gapName{a, b, ""}]
	_, isBehind := s.gaps[gapName{b, a, ""}]
	return isAhead || isBehind
}

// Foldable returns each shard's lanes that no shard has used since a cut-off, apart from those that reach into some clusters.
//
// It also spares the clusters that have a gap from before the cut-off. GapsTo takes the oldest of the lanes that only one shard has
// for those that the other has folded, so none may be folded that is younger than one which the other has never had.
func (s *Survey) Foldable(cutOff int64, spared map[string]bool) map[Peer][]string {
	spared = maps.Collect(maps.All(spared))
	for _, gap := range s.gaps {
		if gap.Latest < cutOff {
			spared[gap.Ahead.Cluster], spared[gap.Behind.Cluster] = true, true
		}
	}
	kept := map[string]bool{}
	for on, heads := range s.heads {
		for lane, head := range heads.Lanes {
			hasUnknownPeer := slices.ContainsFunc(slices.Collect(maps.Keys(head.Counts())), s.IsUnknown)
			kept[lane] = kept[lane] || head.Latest >= cutOff || spared[on.Cluster] || hasUnknownPeer
		}
	}
	foldable := map[Peer][]string{}
	for on, heads := range s.heads {
		for lane := range heads.Lanes {
			if !kept[lane] {
				foldable[on] = append(foldable[on], lane)
			}
		}
	}
	return foldable
}
