package xa

import (
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
	"shardgate/internal/schema"
)

// A row that goes from one physical table of a shard to another can slip past a locking statement, which reads those one by one,
// and it can do so in every run. So a commit that may have moved one leaves marks even if it has no other shard. It counts as its own peer.

// partsWritten tells whether a branch has written to more than one part of the split tables.
type partsWritten struct {
	last       int
	areSeveral bool
}

// NotePart notes that the step writes to a part of a split table.
func (t *Transaction) NotePart(conn *backend.Conn, part int) {
	if len(t.step.borrowed) > 0 {
		return
	}
	if t.parts == nil {
		t.parts = map[*backend.Conn]partsWritten{}
	}
	p, hasOne := t.parts[conn]
	t.parts[conn] = partsWritten{last: part, areSeveral: p.areSeveral || hasOne && p.last != part}
}

func (t *Transaction) mayHaveMovedRows(b branch) bool {
	const move = schema.AddsRows | schema.RemovesRows
	return t.parts[b.conn].areSeveral && slices.ContainsFunc(b.writes.Tables(), func(table marks.Touch) bool { return table.Changes&move == move })
}

// markMove gives such a commit its marks, and has it wait at the door. If it then succeeds, done must follow.
func (t *Transaction) markMove(b branch) (done func(), err error) {
	c := commit{Coordinator: t.coordinator, of: t}
	m, err := t.newMarking(newGTRID(b.conn.Shard), []branch{b})
	if err == nil {
		err = c.markUnprepared(m, []branch{b})
	}
	if err != nil {
		return nil, err
	}
	b.conn.Prepend(passDoor(b.conn.Shard))
	return func() { c.lanes.Give(m.lane) }, nil
}

// movesBetween returns such commits that lie between two views of each shard.
func movesBetween(after, before []*view) (skews []skew) {
	for i, later := range after {
		for _, gap := range later.heads.GapsTo(before[i].heads) {
			skews = append(skews, skew{Gap: gap, ahead: later, behind: before[i]})
		}
	}
	return skews
}
