package xa

import (
	"errors"
	"slices"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/readsplit"
)

// connect gives the statement its connections: borrowed ones, or those of the transaction's branches.
func (t *Transaction) connect(shards []*backend.Shard, need backend.Need) (err error) {
	s := &t.statement
	if slices.ContainsFunc(t.branches, func(b branch) bool { return b.conn.IsFenced() }) {
		t.Doom(errors.New("the placement of rows has changed since it began"))
	}
	if t.doomed != nil && s.use > Peek {
		return t.doomed
	}
	if s.use > Peek {
		if err := t.coordinator.awaitDebts(t.watched.stop.Context(), shards, false); err != nil {
			return err
		}
	}
	if !t.session.InTransaction || s.use <= Peek && slices.ContainsFunc(shards, func(s *backend.Shard) bool { return !t.Holds(s) }) && t.pinned == nil ||
		s.use <= Peek && !slices.ContainsFunc(shards, t.Holds) {
		var chosen []*backend.Backend
		if chosen, err = t.choose(shards, t.objection(len(shards))); err == nil {
			need.MayBlock, need.Underway = s.use >= Share, t.HasBranches() || t.HoldsTables
			s.borrowed, err = t.borrow(s.borrowed, chosen, need)
			s.conns = append(s.conns, s.borrowed...)
		}
		return err
	}
	if s.use >= Write && !t.coordinator.config.Load().Transactions.MultiShardWrites &&
		(len(shards) > 1 || slices.ContainsFunc(t.branches, func(b branch) bool { return b.wrote && b.conn.Shard != shards[0] })) {
		return wire.Refuse("writing to several shards in one statement or transaction", "transactions.multi_shard_writes is false",
			"restrict it to one shard by the shard key")
	}
	if t.characteristics.Isolation != repeatableRead && s.use > Peek {
		t.leaveReplicas()
	}
	if err := t.join(shards, need); err != nil {
		return err
	}
	for _, shard := range shards {
		b := t.branchOn(shard, s.use > Peek && t.needsPrimary())
		if !b.replica && b.conn.Backend != shard.Primary() {
			s.conns = s.conns[:0]
			cause := t.checkWritable(b.conn)
			if t.Doom(cause); t.attempt.untouched { // so nothing is lost, and the statement can run again
				return cause
			}
			return t.doomed
		}
		s.conns = append(s.conns, b.conn)
		b.locks, b.numbered = b.locks || s.use >= Share, b.numbered || s.use >= Lock
		if err := b.conn.Adapt(need); err != nil {
			return err
		}
	}
	return t.numberBranches()
}

// leaveReplicas is for a transaction that has no snapshot to keep, so that each of its reads is as fresh as any other.
func (t *Transaction) leaveReplicas() {
	onReplica := func(b branch) bool { return b.replica }
	left := only(t.branches, onReplica)
	finish(left, rollBack)
	for _, b := range left {
		b.conn.Release()
	}
	t.branches = slices.DeleteFunc(t.branches, onReplica)
}

// numberBranches has MariaDB give an id to branches that have only shared locks, without
// which a deadlock could not be traced to them. It locks a gap that nobody inserts into.
func (t *Transaction) numberBranches() error {
	if t.statement.use < Share || len(t.branches) == 1 || t.session.ReadOnly {
		return nil
	}
	for i := range t.branches {
		if b := &t.branches[i]; b.locks && !b.numbered && b.conn.Boot != "" {
			if err := b.conn.Exec("SELECT id FROM " + backend.RecordTable + " WHERE id = 0 LIMIT 1 FOR UPDATE"); err != nil {
				t.statement.conns = t.statement.conns[:0]
				t.Doom(err)
				return err
			}
			b.numbered = true
		}
	}
	return nil
}

// join opens a branch on each of the shards that has none.
func (t *Transaction) join(shards []*backend.Shard, need backend.Need) error {
	missing := only(shards, func(s *backend.Shard) bool { return t.branchOn(s, t.needsPrimary()) == nil })
	if missing == nil {
		return nil
	}
	if t.snapshot {
		return wire.Refuse("another database inside WITH CONSISTENT SNAPSHOT", "the snapshot is of the default database",
			"USE that database, then start the transaction")
	}
	before := len(t.branches)
	if before == 0 && t.pinned != nil { // it must be the decider, as MySQL has no temporary tables in XA
		first := t.pinned[0].Shard
		missing = append([]*backend.Shard{first}, only(missing, func(s *backend.Shard) bool { return s != first })...)
	}
	err := t.borrowBranches(missing, t.objection(len(shards)), need)
	if err != nil {
		return err
	}
	// The replies are awaited: after a start that failed, a write would commit by itself.
	if err = broadcast(t.branches[before:], t.opening); err != nil {
		for _, b := range t.branches[before:] {
			b.conn.Close()
			b.conn.Release()
		}
		if t.branches = t.branches[:before]; before == 0 {
			t.gtrid = ""
		}
	}
	return err
}

// borrowBranches adds branches that have yet to be started.
func (t *Transaction) borrowBranches(shards []*backend.Shard, objection readsplit.Reason, need backend.Need) error {
	chosen, err := t.choose(shards, objection)
	if err != nil {
		return err
	}
	need.MayBlock, need.Patient = len(t.branches) == 0, len(t.branches) > 0
	need.Underway = need.Patient || t.HoldsTables
	conns, err := t.borrow(nil, chosen, need)
	for _, conn := range conns {
		t.addBranch(conn)
	}
	return err
}

// needsPrimary reports whether the statement cannot use a branch that is on a replica already.
func (t *Transaction) needsPrimary() bool {
	return t.statement.use >= Share || t.attempt.wantsPrimary || t.session.ReadsPrimary || t.pinned != nil
}

func (t *Transaction) addBranch(conn *backend.Conn) {
	b := branch{conn: conn, replica: t.isReplica(conn)}
	if len(t.branches) == 1 {
		t.spread = time.Now()
	}
	if len(t.branches) > 0 && !t.session.ReadOnly {
		if t.gtrid == "" {
			t.gtrid = newGTRID(t.branches[0].conn.Shard)
		}
		b.xid = newXID(t.gtrid, conn).String()
	}
	t.branches = append(t.branches, b)
}

// opening returns the statements that start a branch, and catch it up on savepoints.
func (t *Transaction) opening(b branch) (statements []string) {
	statements = t.setCharacteristics()
	if b.xid == "" {
		statements = append(statements, "BEGIN")
	} else {
		statements = append(statements, "XA START "+b.xid)
	}
	for _, name := range t.savepoints {
		statements = append(statements, string(plan.SetSavepoint)+sqltext.QuoteName(name))
	}
	return statements
}

func (t *Transaction) setCharacteristics() []string {
	if c := t.characteristics; c != t.defaults() {
		return []string{"SET TRANSACTION ISOLATION LEVEL " + c.Isolation + ", " + c.Access}
	}
	return nil
}
