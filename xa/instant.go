package xa

import (
	"errors"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
	"shardgate/internal/plan"
)

// Under READ COMMITTED, a query that takes no locks sees one instant of its shard. Most commits within a shard leave no marks, so nothing
// could prove that two queries have seen the same one. All that a step reads without locks must therefore be in one query for each shard.
// Only a gather can do that. It reads the heads in the same query, so commits need not be held back for as long as that runs.

// maxVainScoutings is how often a gather may find that keys have changed under it. It then does without them.
const maxVainScoutings = 5

var errNeedsGather = errors.Join(ErrAgain, plan.NeedsGather("this statement on several physical tables of one shard under READ COMMITTED",
	"it would not see one state of them", "give the split's key, or use REPEATABLE READ"))

// A gathered write finds its rows by reading them, and so only reads them again.
var errWritesOnce = errors.Join(ErrAgain, plan.NeedsGather("this write to a table with a FULLTEXT index under READ COMMITTED",
	"it may have to be undone and repeated, on which MariaDB can crash", "give the shard key, or use REPEATABLE READ"))

// GuardsCommittedReads reports whether the open transaction is under READ COMMITTED, and its plain reads are kept from seeing half of a commit.
func (t *Transaction) GuardsCommittedReads() bool {
	return t.coordinator.checksMarks && t.characteristics.Isolation == readCommitted
}

// WantsGather reports whether a plain read takes too long for commits to be held back meanwhile.
func (t *Transaction) WantsGather() bool { return t.attempt.runs.wantsInstant }

// NeedsOneQuery reports whether a gather must send each shard one query for all that it reads without locks.
func (t *Transaction) NeedsOneQuery() bool {
	s := &t.step
	return s.bracket != nil && s.search.IsGather && (s.search.Several || t.attempt.runs.wantsInstant)
}

func (t *Transaction) willReadInstant() bool { return t.NeedsOneQuery() && t.step.use.isPlainRead() }

// HeadsWithin directly precedes those queries. For each connection, it returns the heads that its query must fill, or nil.
func (t *Transaction) HeadsWithin(conns []*backend.Conn) []*marks.Heads {
	b, all := t.step.bracket, make([]*marks.Heads, len(conns))
	if !t.willReadInstant() {
		return all
	}
	b.isInstant, b.before = true, slices.DeleteFunc(anew(b.before), func(v *view) bool { return !slices.Contains(conns, v.conn) })
	if len(conns) < 2 {
		return all
	}
	if t.attempt.runs.wantsHush {
		t.attempt.hush.end()
		b.hushCommits(0)
	}
	for _, v := range b.before {
		v.heads = marks.NewHeads(marks.PeerOf(v.conn.Shard))
		all[slices.Index(conns, v.conn)] = v.heads
	}
	return all
}

// MayScout reports whether such a gather may read some tables beforehand, for the keys by which to restrict the others.
func (t *Transaction) MayScout() bool { return t.attempt.vainScoutings < maxVainScoutings }

// ScoutedInVain returns the step's error if further keys have appeared since.
func (t *Transaction) ScoutedInVain() error {
	t.attempt.vainScoutings++
	return ErrAgain
}
