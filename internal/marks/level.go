package marks

import "maps"

// Heads change in two ways other than by commits. Neither touches a lane that is in use.

// NewHead returns one for a shard.
func NewHead(on Peer, latest int64, counts Counts) Head {
	return Head{Latest: latest, on: on, counts: counts.Text(on)}
}

// Text returns the head's counts as its shard stores them.
func (h Head) Text() string { return h.counts }

// Fold returns the folded row that stands for some of the lanes too, all of which are from before a cut-off.
func (h *Heads) Fold(lanes []string, cutOff int64) Head {
	sums := h.Folded.Counts()
	for _, lane := range lanes {
		for peer, count := range h.Lanes[lane].Counts() {
			sums[peer] += Digest(lane, count)
		}
	}
	return NewHead(h.Of, max(h.Folded.Latest, cutOff), sums)
}

// Level returns the heads, by lane, with which a shard would count as having the commits of a gap from h.
//
// They keep their latest numbers, and a new one gets a number that no commit has. So a proxy that still uses the lane
// does not find the head that it left, and cannot hide what the shard lacks of another peer.
func (h *Heads) Level(behind *Heads, gap Gap) map[string]Head {
	if gap.Lane == "" {
		return h.levelFolded(behind)
	}
	head, exists := behind.Lanes[gap.Lane]
	if !exists {
		head.Latest = gap.Latest + 1
	}
	counts := head.Counts()
	counts[h.Of] = gap.Has
	return map[string]Head{gap.Lane: NewHead(behind.Of, head.Latest, counts)}
}

// levelFolded moves all that h has folded into the other's sum, and adds what only the other has folded.
func (h *Heads) levelFolded(behind *Heads) map[string]Head {
	changed := map[string]Head{}
	for lane, head := range behind.Lanes {
		counts := head.Counts()
		if _, isOnBoth := h.Lanes[lane]; !isOnBoth && head.Latest <= h.Folded.Latest && counts[h.Of] != 0 {
			delete(counts, h.Of)
			changed[lane] = NewHead(behind.Of, head.Latest, counts)
		}
	}
	sums := behind.Folded.Counts()
	sums[h.Of] = h.Folded.Counts()[behind.Of]
	for lane, head := range h.Lanes {
		if _, isOnBoth := behind.Lanes[lane]; !isOnBoth && head.Latest <= behind.Folded.Latest {
			sums[h.Of] += Digest(lane, head.Counts()[behind.Of])
		}
	}
	changed[FoldedLane] = NewHead(behind.Of, behind.Folded.Latest, sums)
	return changed
}

// IsBefore reports whether a shard has gone back behind some heads that it had.
func (h *Heads) IsBefore(had *Heads) bool {
	for lane, old := range had.Lanes {
		head, exists := h.Lanes[lane]
		if !exists {
			head = h.Folded
		}
		if head.Latest < old.Latest {
			return true
		}
	}
	return h.Folded.Latest < had.Folded.Latest
}

// MayHaveFolded reports whether a shard can have had a commit, and no longer have its lane.
func (h *Heads) MayHaveFolded(c Commit) bool {
	_, hasLane := h.Lanes[c.Lane]
	return !hasLane && c.Number < h.Folded.Latest
}

// SumsWith reports whether the folded sums of two shards agree.
func (h *Heads) SumsWith(other *Heads) bool {
	_, isExplained := h.foldedApart(other)
	return isExplained
}

// HasFolded reports whether a shard's sum proves that it has a commit which another has only prepared. c is from the other's log.
func (h *Heads) HasFolded(c Commit, holder *Heads) bool {
	counts := holder.Lanes[c.Lane].Counts()
	maps.Copy(counts, c.Counts)
	finished := &Heads{Of: holder.Of, Lanes: maps.Clone(holder.Lanes), Folded: holder.Folded}
	finished.Lanes[c.Lane] = NewHead(holder.Of, c.Number, counts)
	through, isExplained := h.foldedApart(finished)
	return h.MayHaveFolded(c) && isExplained && through >= c.Number
}
