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
	last             int
	hasOne, hasOther bool
}

// NotePart notes that the step writes to a part of a split table.
func (t *Transaction) NotePart(conn *backend.Conn, part int) {
	if len(t.step.borrowed) > 0 {
		return
	}
	p := &t.branchOf(conn).parts
	*p = partsWritten{last: part, hasOne: true, hasOther: p.hasOther || p.hasOne && p.last != part}
}

func (b branch) mayHaveMovedRows() bool {
	const move = schema.AddsRows | schema.RemovesRows
	return b.parts.hasOther && slices.ContainsFunc(b.writes.Tables(), func(t marks.Touch) bool { return t.Changes&move == move })
}

// markMove gives such a commit its marks, and has it wait at the door. If it then succeeds, done must follow.
func (t *Transaction) markMove(b branch) (done func(), err error) {
	c := commit{Coordinator: t.coordinator, of: t}
	m, err := newMarking(c.lanes, newGTRID(b.conn.Shard), []branch{b})
	if err != nil {
		return nil, err
	}
	err = c.watched([]branch{b}, func() error {
		b.conn.Post(m.statements(b)...)
		return m.await(b)
	})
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
