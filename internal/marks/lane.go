package marks

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// LaneRest is how long a lane's head may go unwritten on a shard. After that its proxy writes it no more, so others may fold it.
const LaneRest = 30 * time.Second

// Lanes are those of one proxy, from its start to its end.
type Lanes struct {
	prefix string

	mu     sync.Mutex
	free   []*Lane // the one that was used last is used next, so that they stay few
	made   int
	oldest int // those that were made before it are not used again
}

// A Lane knows its heads, since nobody else writes them.
type Lane struct {
	name   string
	serial int
	number int64
	heads  map[Peer]*ownHead
}

type ownHead struct {
	latest  int64
	counts  Counts
	written time.Time
}

// NewLanes returns those of a proxy that starts.
func NewLanes() *Lanes { return &Lanes{prefix: rand.Text()[:16] + "."} }

// IsOwn reports whether a lane is one of these.
func (ls *Lanes) IsOwn(lane string) bool { return strings.HasPrefix(lane, ls.prefix) }

// Take returns a lane for one commit.
func (ls *Lanes) Take(writes Writes) *Lane {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for len(ls.free) > 0 {
		l := ls.free[len(ls.free)-1]
		ls.free = ls.free[:len(ls.free)-1]
		if l.serial >= ls.oldest && !l.hasRested(writes) {
			return l
		}
	}
	ls.made++
	return &Lane{name: ls.prefix + strconv.Itoa(ls.made), serial: ls.made, heads: map[Peer]*ownHead{}}
}

func (l *Lane) hasRested(on Writes) bool {
	for peer := range on {
		if head := l.heads[peer]; head != nil && time.Since(head.written) > LaneRest {
			return true
		}
	}
	return time.Since(time.UnixMicro(l.number)) > LaneRest
}

// Give frees a lane whose commit is on all its shards. Any other is never used again, so its heads go on telling what became of that commit.
func (ls *Lanes) Give(l *Lane) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.free = append(ls.free, l)
}

// Retire ends the use of all the lanes that there are. It is for when a shard may have lost some of their commits.
func (ls *Lanes) Retire() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.free, ls.oldest = nil, ls.made+1
}

// Mark is the statement for one branch of a commit.
type Mark struct {
	SQL string

	// Rows is how many it must affect. It affects fewer if the shard does not have the head that the lane
	// left there. The commit must then fail, or it would hide that the shard has lost others.
	Rows uint64
}

// Mark advances the lane by a commit, and returns the statement for each of its shards.
// Movers are those within which it may have moved a row, and which count it as shared with themselves.
func (l *Lane) Mark(gtrid string, writes Writes, movers ...Peer) map[Peer]Mark {
	now, all := time.Now(), make(map[Peer]Mark, len(writes))
	l.number = max(l.number+1, now.UnixMicro())
	texts := map[string]string{} // of the writes, by cluster
	for shard := range writes {
		const inserted, updated = 1, 2
		head, rows := l.heads[shard], uint64(inserted+updated)
		if head == nil {
			head, rows = &ownHead{counts: Counts{}}, inserted+inserted
			l.heads[shard] = head
		}
		raised := Counts{}
		for peer := range writes {
			if peer != shard || slices.Contains(movers, shard) {
				head.counts[peer]++
				raised[peer] = head.counts[peer]
			}
		}
		if texts[shard.Cluster] == "" {
			texts[shard.Cluster] = writes.Text(shard)
		}
		all[shard] = Mark{Rows: rows, SQL: fmt.Sprintf("INSERT INTO "+Table+" VALUES ("+HeadKind+", '%[1]s', 0, %[2]d, '%[3]s', NULL, NULL), "+
			"("+LogKind+", '%[1]s', %[2]d, %[2]d, '%[4]s', '%[5]s', '%[6]s') "+
			"ON DUPLICATE KEY UPDATE counts = IF(latest = %[7]d, '%[3]s', counts), latest = IF(latest = %[7]d, %[2]d, latest)",
			l.name, l.number, head.counts.Text(shard), raised.Text(shard), gtrid, texts[shard.Cluster], head.latest)}
		head.latest, head.written = l.number, now
	}
	return all
}
