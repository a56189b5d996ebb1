package xa

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/readsplit"
)

// Transaction is one session's transaction, or the lack of one. It is for one goroutine.
type Transaction struct {
	Clock
	coordinator *Coordinator
	session     *session.State
	Statement   Statement

	next            plan.Characteristics // for the next transaction only
	characteristics plan.Characteristics // of the open one
	branches        []branch             // the decider first
	gtrid           string               // empty until there is an XA branch
	spread          time.Time            // when it came to have several branches
	early           earlyRow
	savepoints      []string
	depth           int    // how many calls of Together are under way
	snapshot        bool   // all its branches were opened at once
	skews           []skew // between its snapshots
	wariness        wariness
	parts           map[*backend.Conn]partsWritten // not in the branches, which the watch reads during a step
	doomed          error                          // it has been rolled back, but the client has yet to say so

	pinned pins

	// HoldsTables keeps its reads on the primaries, where its locks are.
	HoldsTables bool

	step       step
	reader     readsplit.Reader
	attempt    attempt
	chosen     []*backend.Backend
	asReplicas []*backend.Backend // those among them that were chosen as replicas
}

type branch struct {
	conn     *backend.Conn
	xid      string // as SQL; empty for a plain transaction
	replica  bool
	locks    bool // it may hold some
	wrote    bool
	numbered bool // see numberBranches
	reads    int  // in its connection's transcript, before the running statement

	exceedsEntries bool // it has, or may have, other locks or writes than the entries that it has stored

	view   *view // nil unless it has a snapshot that must fit the others
	writes marks.Footprint
}

// NewTransaction returns the transaction state of a new session.
func (c *Coordinator) NewTransaction(s *session.State, clientLeft func() bool) *Transaction {
	stop := backend.NewStop()
	return &Transaction{
		Clock:       Clock{coordinator: c, session: s, clientLeft: clientLeft, stop: stop},
		coordinator: c, session: s, reader: c.splitter.NewReader(s, stop),
	}
}

// branchOn returns the shard's first branch that will do. A READ ONLY transaction may have one on a replica, and then one on the primary.
func (t *Transaction) branchOn(shard *backend.Shard, needsPrimary bool) *branch {
	for i := range t.branches {
		if b := &t.branches[i]; b.conn.Shard == shard && (!needsPrimary || !b.replica) {
			return b
		}
	}
	return nil
}

func (t *Transaction) branchOf(conn *backend.Conn) *branch {
	return &t.branches[slices.IndexFunc(t.branches, func(b branch) bool { return b.conn == conn })]
}

// HasBranches reports whether the transaction has touched any shard.
func (t *Transaction) HasBranches() bool { return len(t.branches) > 0 }

// Holds reports whether the transaction has touched a shard.
func (t *Transaction) Holds(shard *backend.Shard) bool { return t.branchOn(shard, false) != nil }

func connsOf(branches []branch) []*backend.Conn {
	conns := make([]*backend.Conn, len(branches))
	for i, b := range branches {
		conns[i] = b.conn
	}
	return conns
}

// plain returns connections as branches without XA, for broadcast.
func plain(conns []*backend.Conn) []branch {
	branches := make([]branch, len(conns))
	for i, conn := range conns {
		branches[i].conn = conn
	}
	return branches
}

// only returns nil if it keeps none, which callers test for.
func only[T any](items []T, keep func(T) bool) (kept []T) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

func shardsOf(branches []branch) []*backend.Shard {
	shards := make([]*backend.Shard, len(branches))
	for i, b := range branches {
		shards[i] = b.conn.Shard
	}
	return shards
}

func inLockOrder(shards []*backend.Shard) []*backend.Shard {
	return slices.SortedFunc(slices.Values(shards), func(a, b *backend.Shard) int {
		x, y := a.Identity(), b.Identity()
		return cmp.Or(strings.Compare(x.Cluster, y.Cluster), x.Number-y.Number)
	})
}
