package xa

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
	"shardgate/internal/wire"
)

// losses are the commits that some shard has lost while its peers have them. A value is never changed, and nil stands for none.
// The auditor derives them from the marks; see audit.go.
type losses struct {
	tears   tears
	open    map[string]*loss // by id: those that have not been accepted
	written marks.Index[loss]
}

// A loss is one torn transaction, or all those between two shards that cannot be told apart.
type loss struct {
	id     string
	writes marks.Writes
	tears  []*tear
	isBulk bool
}

func newLosses(all tears) *losses {
	if len(all) == 0 {
		return nil
	}
	l := &losses{tears: all, open: map[string]*loss{}}
	for _, t := range all.inOrder() {
		for _, gap := range t.gaps {
			for _, commit := range t.unaccepted(gap) {
				l.add(loss{id: commit.GTRID, writes: commit.Writes}, t)
			}
		}
		if t.bulk != nil {
			l.add(loss{id: t.bulkID(), writes: t.bulk, isBulk: true}, t)
		}
	}
	return l
}

func (l *losses) add(found loss, in *tear) {
	if l.open[found.id] == nil {
		l.open[found.id] = &found
		l.written.Add(found.writes, &found)
	}
	l.open[found.id].tears = append(l.open[found.id].tears, in)
}

// lacks reports whether a gap is not known to be a loss.
func (l *losses) lacks(gap marks.Gap) bool {
	return l == nil || !l.tears[pair{gap.Ahead, gap.Behind}].explains(gap)
}

// refuse returns an error if a statement could touch rows of a shard that a lost commit has written.
func (l *losses) refuse(shard *backend.Shard, touched marks.Footprint) error {
	peer := marks.PeerOf(shard)
	for _, touch := range touched {
		if met := l.written.Find(peer, touch); met != nil {
			return wire.Refuse("this statement on "+cmp.Or(touch.Table, "these tables")+" for now",
				fmt.Sprintf("it could touch rows of the torn transaction '%s', of which %s", met.id, met.whoLacks()),
				remedy(met.id)+"; SHOW XA TRANSACTIONS lists all that are torn")
		}
	}
	return nil
}

func remedy(id string) string {
	return fmt.Sprintf("give that shard its missing commits, or have an admin run RESOLVE XA '%s' ACCEPT", id)
}

// mayHide returns the id of an entry whose unlisted commits can include a transaction that its decider has lost, if there is one.
func (l *losses) mayHide(gtrid string, decider *backend.Shard) string {
	for _, t := range l.allTears().inOrder() {
		if t.bulk != nil && t.behind == decider && gtrid <= t.lastUnlisted() {
			return t.bulkID()
		}
	}
	return ""
}

func (l *losses) allTears() tears {
	if l == nil {
		return nil
	}
	return l.tears
}

func (l *losses) unaccepted() map[string]*loss {
	if l == nil {
		return nil
	}
	return l.open
}

// areOpenOn reports whether a shard lacks a commit whose loss has not been accepted.
func (l *losses) areOpenOn(shard *backend.Shard) bool {
	for _, open := range l.unaccepted() {
		if slices.ContainsFunc(open.tears, func(t *tear) bool { return t.behind == shard }) {
			return true
		}
	}
	return false
}

func (l *loss) whoLacks() string {
	var names []string
	for _, t := range l.tears {
		names = append(names, t.behind.Database+"."+t.behind.Name)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if len(names) > 1 {
		return "shards " + strings.Join(names, " and ") + " lack their parts"
	}
	return "shard " + names[0] + " lacks its part"
}

// annotate makes a report say that its transaction is torn.
func (l *loss) annotate(r *Report, shards map[marks.Peer]*backend.Shard) {
	r.Outcome, r.Note = Torn, l.whoLacks()
	if l.isBulk {
		r.Note += fmt.Sprintf(" of commits that %s.%s has, and that are too old or too many to list", l.tears[0].ahead.Database, l.tears[0].ahead.Name)
	}
	for _, t := range l.tears {
		r.Age, r.Lacking = max(r.Age, time.Since(t.since)), append(r.Lacking, t.behind)
	}
	r.Lacking = slices.Compact(inLockOrder(r.Lacking))
	tables := map[string]bool{}
	for peer, footprint := range l.writes {
		for i := 0; shards[peer] != nil && i < len(footprint); i++ {
			tables[shards[peer].Database+"."+cmp.Or(footprint[i].Table, "*")] = true
		}
	}
	r.Tables = slices.Sorted(maps.Keys(tables))
}

// TornCount returns how many entries of Unresolved are torn.
func (c *Coordinator) TornCount() int { return len(c.losses.Load().unaccepted()) }

// IsTorn reports whether a shard of a database has or lacks a part of a torn transaction.
func (c *Coordinator) IsTorn(database string) bool {
	for _, l := range c.losses.Load().unaccepted() {
		if slices.ContainsFunc(l.tears, func(t *tear) bool { return t.ahead.Database == database || t.behind.Database == database }) {
			return true
		}
	}
	return false
}
