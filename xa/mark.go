package xa

import (
	"cmp"
	"errors"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
	"shardgate/internal/wire"
)

// Statement is what a transaction must know of the one that its session is running.
type Statement interface {
	// AddTouches adds the rows of a shard that the statement may read or write, or only those that it may write.
	AddTouches(to *marks.Footprint, shard *backend.Shard, onlyWrites bool)
	// IsAtEntries reports whether its present step touches entries of global indexes, and no rows.
	IsAtEntries() bool
	// Serving returns the shards that serve one of the statement's databases. A shard that a move is still filling is not among them.
	Serving(database string) []*backend.Shard
}

// A marking is the marks of one commit.
type marking struct {
	lanes *marks.Lanes
	lane  *marks.Lane
	marks map[marks.Peer]marks.Mark
	peers map[*backend.Conn]marks.Peer
}

// newMarking takes a lane for a commit's branches. If it ends well, the lane must be given back.
func (t *Transaction) newMarking(gtrid string, branches []branch) (*marking, error) {
	lanes := t.coordinator.lanes
	m, writes := &marking{lanes: lanes, peers: map[*backend.Conn]marks.Peer{}}, marks.Writes{}
	var movers []marks.Peer
	for _, b := range only(branches, func(b branch) bool { return b.wrote }) {
		peer := marks.PeerOf(b.conn.Shard)
		if peer.Cluster == "" {
			return nil, b.conn.Backend.Unavailable(errBarred)
		}
		m.peers[b.conn], writes[peer] = peer, b.writes
		if t.mayHaveMovedRows(b) {
			movers = append(movers, peer)
		}
	}
	m.lane = lanes.Take(writes)
	m.marks = m.lane.Mark(gtrid, writes, movers...)
	return m, nil
}

// alsoOpen has a branch's mark open another table, which then cannot be locked until the branch ends. That saves a statement.
func (m *marking) alsoOpen(b branch, table string) {
	mark := m.marks[m.peers[b.conn]]
	mark.SQL += ", gtrid = (SELECT NULL FROM " + table + " WHERE FALSE)" // which a head's is in any case
	m.marks[m.peers[b.conn]] = mark
}

// markUnprepared gives their marks to some writers that will each commit in one phase.
func (c *commit) markUnprepared(m *marking, writers []branch) error {
	return c.watched(writers, func() (first error) {
		for _, b := range writers {
			b.conn.Post(m.statements(b)...)
		}
		for _, b := range writers {
			first = cmp.Or(first, m.await(b))
		}
		return first
	})
}

var errBarred = errors.New("it has been taken out of use")

// statements returns a branch's mark, or nothing if it has not written.
func (m *marking) statements(b branch) []string {
	if !b.wrote {
		return nil
	}
	return []string{b.conn.PastSnapshot(m.marks[m.peers[b.conn]].SQL)}
}

// await reads the replies to a branch's mark, and to all that has been sent after it.
func (m *marking) await(b branch) (first error) {
	if b.wrote {
		var reply wire.OK
		reply, first = b.conn.Await()
		if first == nil && reply.AffectedRows != m.marks[m.peers[b.conn]].Rows {
			m.lanes.Retire()
			first = wire.Errorf(mysql.ER_LOCK_DEADLOCK,
				"The transaction has been rolled back, as shard %s has lost earlier commits; try restarting transaction", b.conn.Shard.Name)
		}
	}
	for b.conn.Busy() {
		_, err := b.conn.Await()
		first = cmp.Or(first, err)
	}
	return first
}
