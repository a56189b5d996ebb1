package xa

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
)

const bulkPrefix = "lost:"

var bulkForm = regexp.MustCompile(`^` + bulkPrefix + `[a-z2-7]{16}:\d{1,4}:[a-z2-7]{16}:\d{1,4}$`)

type pair struct{ ahead, behind marks.Peer }

// bulkID names all of the pair's lost commits that are not listed one by one.
func (p pair) bulkID() string {
	return fmt.Sprintf("%s%s:%d:%s:%d", bulkPrefix, p.behind.Cluster, p.behind.Number, p.ahead.Cluster, p.ahead.Number)
}

// A tear is the commits that one shard has, and another has lost.
type tear struct {
	pair
	ahead, behind *backend.Shard
	heads         *marks.Heads       // of the one that is ahead
	gaps          map[string]lostGap // by lane
	bulk          marks.Writes       // the tables of the gaps whose commits are not listed; nil if there are none
	accepted      map[commitName]bool
	floor         int64 // the one that is behind has folded its lanes up to this number, so it has their commits
	since         time.Time
}

type lostGap struct {
	marks.Gap
	commits  []marks.Commit // all of them, or nil
	tables   marks.Writes   // that they may have written, if they are not listed
	evidence string         // the name under which those are kept, if the log lacks some of the commits
}

type commitName struct {
	lane   string
	number int64
}

func (t *tear) unaccepted(gap lostGap) []marks.Commit {
	if leavesOnlyEntries(gap) {
		return nil
	}
	return only(gap.commits, func(c marks.Commit) bool { return !t.accepted[commitName{c.Lane, c.Number}] })
}

// isOfEntries reports whether all that it has left is entries without their rows.
func (t *tear) isOfEntries() bool {
	return len(only(slices.Collect(maps.Values(t.gaps)), leavesOnlyEntries)) == len(t.gaps)
}

// lastUnlisted returns a bound on the gtrids of the commits that are not listed, and that the shard which is behind has decided.
func (t *tear) lastUnlisted() string {
	var latest int64
	for _, gap := range t.gaps {
		if gap.Lane == "" {
			latest = max(latest, t.heads.Folded.Latest)
		} else if gap.commits == nil {
			latest = max(latest, gap.Latest)
		}
	}
	return gtridsUpTo(t.behind, time.UnixMicro(latest).Add(time.Second))
}

// explains reports whether all the commits of a gap are the tear's, which may be nil. The gap may be between older states of its shards.
func (t *tear) explains(gap marks.Gap) bool {
	if t == nil {
		return false
	}
	if lost, isKnown := t.gaps[gap.Lane]; isKnown {
		return lost.Had <= gap.Had && gap.Has <= lost.Has
	}
	_, hasLostFolded := t.gaps[""]
	_, isUnfolded := t.heads.Lanes[gap.Lane]
	return hasLostFolded && !isUnfolded && t.floor < gap.Latest && gap.Latest < t.heads.Folded.Latest
}

// isWithin reports whether another tear of the pair, which may be nil, has all the commits of this one.
func (t *tear) isWithin(other *tear) bool {
	for _, gap := range t.gaps {
		if !other.explains(gap.Gap) {
			return false
		}
	}
	return true
}

type tears map[pair]*tear

func (ts tears) inOrder() []*tear {
	return slices.SortedFunc(maps.Values(ts), func(a, b *tear) int { return strings.Compare(a.bulkID(), b.bulkID()) })
}

func (ts tears) areOfEntries() bool { return len(only(ts.inOrder(), (*tear).isOfEntries)) == len(ts) }

// newTo returns the tears that have commits which some others lack.
func (ts tears) newTo(known tears) []*tear {
	return only(ts.inOrder(), func(t *tear) bool { return !t.isWithin(known[t.pair]) })
}
