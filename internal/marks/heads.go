package marks

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"shardgate/internal/sqltext"
)

// The head of a lane that is no longer used is folded: deleted, and added to one row that stands for all such lanes.
// That row has a sum of digests for each peer. So folding leaves a shard's total for a peer as it is,
// each shard can fold by itself, and two shards have the same commits just if their totals are equal.

// FoldedLane is the lane of that row. Its latest number is above those of the lanes that it stands for.
const FoldedLane = "-"

// Digest returns what a lane's count for a peer adds to the total.
func Digest(lane string, count uint64) uint64 {
	if count == 0 {
		return 0
	}
	var buffer [48]byte
	return xxhash.Sum64(binary.BigEndian.AppendUint64(append(buffer[:0], lane...), count))
}

// HeadsWidth is how many columns HeadsQuery has.
const HeadsWidth = 3

// HeadsQuery returns the query whose rows go to [Heads.Add]. table names Table.
func HeadsQuery(table string) string {
	return "SELECT lane, latest, counts FROM " + table + " WHERE kind = " + HeadKind + " LIMIT " + sqltext.NoLimit
}

// Heads are those of one shard at one moment.
type Heads struct {
	Of     Peer
	Lanes  map[string]Head
	Folded Head
	totals Counts
}

// Head is that of one lane.
type Head struct {
	Latest int64 // the number of its last commit on this shard
	on     Peer
	counts string // which most readers never look at
}

// Counts returns how many of the lane's commits the shard has shared with each peer.
func (h Head) Counts() Counts {
	counts, _ := ParseCounts(h.counts, h.on) // Add has checked it
	return counts
}

// NewHeads returns those of a shard that has none.
func NewHeads(of Peer) *Heads { return &Heads{Of: of, Lanes: map[string]Head{}, totals: Counts{}} }

// Add takes a row of HeadsQuery.
func (h *Heads) Add(row []string) error {
	latest, err := strconv.ParseInt(row[1], 10, 64)
	if err != nil {
		return ErrDamaged
	}
	lane, head := row[0], Head{Latest: latest, on: h.Of, counts: row[2]}
	if lane == FoldedLane {
		h.Folded = head
		return eachCount(head.counts, h.Of, func(peer Peer, sum uint64) { h.totals[peer] += sum })
	}
	h.Lanes[lane] = head
	return eachCount(head.counts, h.Of, func(peer Peer, count uint64) { h.totals[peer] += Digest(lane, count) })
}

// Gap is some commits of one lane that wrote to two shards, and that only one of them has.
type Gap struct {
	Ahead, Behind Peer
	Lane          string // empty if nothing is known of the commits, as their lanes have been folded
	Had, Has      uint64 // the counts of the shard that is behind, and of the one that is ahead
	Latest        int64  // of the lane, on the one that is ahead
}

// GapsTo returns the commits that h has, and another shard lacks.
func (h *Heads) GapsTo(behind *Heads) (gaps []Gap) {
	if h.totals[behind.Of] == behind.totals[h.Of] {
		return nil
	}
	foldedThrough, isExplained := h.foldedApart(behind)
	if !isExplained && h.Folded.Latest >= behind.Folded.Latest {
		gaps = append(gaps, Gap{Ahead: h.Of, Behind: behind.Of})
	}
	for lane, head := range h.Lanes {
		other, isOnBoth := behind.Lanes[lane]
		has, had := head.Counts()[behind.Of], other.Counts()[h.Of]
		if has > had && (isOnBoth || head.Latest > foldedThrough) {
			gaps = append(gaps, Gap{Ahead: h.Of, Behind: behind.Of, Lane: lane, Had: had, Has: has, Latest: head.Latest})
		}
	}
	return gaps
}

// foldedApart is about the lanes that only one of two shards has a head for. The other has either folded them or never had them.
// It finds the number up to which they must have been folded for the folded sums to be equal. If there is none, it returns its best guess.
func (h *Heads) foldedApart(other *Heads) (through int64, isExplained bool) {
	type term struct {
		latest int64
		digest uint64
	}
	var terms []term
	collect := func(own, peer *Heads, sign uint64) {
		for lane, head := range own.Lanes {
			if _, isOnBoth := peer.Lanes[lane]; !isOnBoth {
				terms = append(terms, term{head.Latest, sign * Digest(lane, head.Counts()[peer.Of])})
			}
		}
	}
	const plus, minus = 1, ^uint64(0)
	collect(h, other, plus)
	collect(other, h, minus)
	slices.SortFunc(terms, func(a, b term) int { return cmp.Compare(a.latest, b.latest) })
	difference := h.Folded.Counts()[other.Of] - other.Folded.Counts()[h.Of]
	for i := 0; difference != 0 && i < len(terms); i++ {
		through, difference = terms[i].latest, difference+terms[i].digest
	}
	if difference != 0 {
		return other.Folded.Latest, false
	}
	return through, true
}
