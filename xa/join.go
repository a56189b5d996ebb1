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
func (t *Transaction) connect(shards []*backend.Shard, need backend.Need) error {
	s := &t.step
	if slices.ContainsFunc(t.branches, func(b branch) bool { return b.conn.IsFenced() }) {
		t.Doom(errors.New("the placement of rows has changed since it began"))
	}
	if t.doomed != nil && s.use > Peek {
		return t.doomed
	}
	if s.use > Peek {
		if err := t.coordinator.awaitInDoubt(t.stop.Context(), shards, false); err != nil {
			return err
		}
	}
	if t.staysOutside(shards) {
		return t.borrowAlone(shards, need)
	}
	if s.use >= Write && !t.mayWriteTo(shards) {
		return errMultiShardWrite
	}
	if t.characteristics.Isolation != repeatableRead && s.use > Peek {
		t.leaveReplicas()
	}
	opened, err := t.join(shards, need)
	if err != nil {
		return err
	}
	for _, shard := range shards {
		b := t.branchOn(shard, t.needsPrimary())
		if !b.replica && b.conn.Backend != shard.Primary() {
			s.conns = s.conns[:0]
			cause := t.checkWritable(b.conn)
			t.Doom(cause)
			if t.attempt.untouched { // so nothing is lost, and the statement can run again
				return cause
			}
			return t.doomed
		}
		s.conns = append(s.conns, b.conn)
		if isNew := slices.Contains(opened, shard); !b.conn.Pinned && (isNew || t.isDispensable(*b)) {
			s.recallable = append(s.recallable, b.conn)
		}
		if err := b.conn.Adapt(need); err != nil {
			return err
		}
	}
	return nil
}

// staysOutside reports whether a step runs on connections that belong to no transaction.
// One that needs no transaction uses the session's only if that has a branch on all its shards, or one is pinned.
func (t *Transaction) staysOutside(shards []*backend.Shard) bool {
	if !t.session.InTransaction {
		return true
	}
	if t.step.use > Peek {
		return t.canStepAside(shards)
	}
	held := 0
	for _, shard := range shards {
		if t.Holds(shard) {
			held++
		}
	}
	return held == 0 || held < len(shards) && t.pinned == nil
}

func (t *Transaction) borrowAlone(shards []*backend.Shard, need backend.Need) error {
	s := &t.step
	chosen, err := t.choose(shards, t.objection(len(shards)))
	if err != nil {
		return err
	}
	need.MayBlock, need.Underway = s.use >= Share, t.HasBranches() || t.HoldsTables
	s.borrowed, err = t.pinned.borrow(s.borrowed, chosen, need)
	s.conns = append(s.conns, s.borrowed...)
	return err
}

var errMultiShardWrite = wire.Refuse("writing to several shards in one statement or transaction", "transactions.multi_shard_writes is false",
	"restrict it to one shard by the shard key")

// CheckSpread refuses a write that may reach so many shards, if transactions.multi_shard_writes forbids that.
func (t *Transaction) CheckSpread(shards int) error {
	if shards > 1 && !t.coordinator.config.Load().Transactions.MultiShardWrites {
		return errMultiShardWrite
	}
	return nil
}

// mayWriteTo applies transactions.multi_shard_writes.
func (t *Transaction) mayWriteTo(shards []*backend.Shard) bool {
	if t.coordinator.config.Load().Transactions.MultiShardWrites {
		return true
	}
	return len(shards) == 1 && !slices.ContainsFunc(t.branches, func(b branch) bool { return b.wrote && b.conn.Shard != shards[0] })
}

// isDispensable reports whether a branch could be rolled back and started again unseen: it has no locks, and no snapshot to keep.
func (t *Transaction) isDispensable(b branch) bool {
	return !b.locks && !b.wrote && t.characteristics.Isolation != repeatableRead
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

// takeNumber has MariaDB give an id to a branch that has only shared locks, without
// which a deadlock could not be traced to it. It locks a gap that nobody inserts into.
const takeNumber = "SELECT id FROM " + backend.RecordTable + " WHERE id = 0 LIMIT 1 FOR UPDATE"

func (t *Transaction) numberBranches() {
	if !t.needsNumbers() {
		return
	}
	for i := range t.branches {
		if b := &t.branches[i]; b.locks && !b.numbered && b.conn.IsMariaDB() {
			b.conn.PostAndForget(takeNumber)
			b.numbered = true
		}
	}
}

func (t *Transaction) needsNumbers() bool {
	return t.step.use >= Share && len(t.branches) > 1 && !t.session.ReadOnly
}

// join opens a branch on each of the shards that has none, and returns those.
func (t *Transaction) join(shards []*backend.Shard, need backend.Need) ([]*backend.Shard, error) {
	missing := only(shards, func(s *backend.Shard) bool { return t.branchOn(s, t.needsPrimary()) == nil })
	if missing == nil {
		return nil, nil
	}
	if t.snapshot {
		return nil, wire.Refuse("another database inside WITH CONSISTENT SNAPSHOT", "the snapshot is of the default database",
			"USE that database, then start the transaction")
	}
	before := len(t.branches)
	if before == 0 && t.pinned != nil { // it must be the decider, as MySQL has no temporary tables in XA
		first := t.pinned[0].Shard
		missing = append([]*backend.Shard{first}, only(missing, func(s *backend.Shard) bool { return s != first })...)
	}
	if err := t.borrowBranches(missing, t.objection(len(shards)), need); err != nil {
		return nil, err
	}
	if err := t.start(t.branches[before:]); err != nil {
		t.discardFrom(before)
		return nil, err
	}
	return missing, nil
}

// start starts branches. That costs no round trip, except where a write would commit by itself after a start that failed.
func (t *Transaction) start(branches []branch) error {
	var unsafe []*backend.Conn
	for _, b := range branches {
		if !b.conn.Begin(t.opening(b)) {
			unsafe = append(unsafe, b.conn)
		}
	}
	return confirmSent(unsafe)
}

// discardFrom closes the branches from one on.
func (t *Transaction) discardFrom(first int) {
	for _, b := range t.branches[first:] {
		b.conn.Close()
		b.conn.Release()
	}
	t.branches = t.branches[:first]
	if first == 0 {
		t.gtrid = ""
	}
}

// borrowBranches adds branches that have yet to be started.
func (t *Transaction) borrowBranches(shards []*backend.Shard, objection readsplit.Reason, need backend.Need) error {
	chosen, err := t.choose(shards, objection)
	if err != nil {
		return err
	}
	need.Manual, need.MayBlock, need.Patient = true, len(t.branches) == 0, len(t.branches) > 0
	need.Underway = need.Patient || t.HoldsTables
	conns, err := t.pinned.borrow(nil, chosen, need)
	for _, conn := range conns {
		t.addBranch(conn)
	}
	return err
}

// needsPrimary reports whether the statement cannot use a branch that is on a replica already.
func (t *Transaction) needsPrimary() bool {
	return t.step.use >= Share || t.attempt.wantsPrimary || t.session.ReadsPrimary || t.pinned != nil
}

func (t *Transaction) addBranch(conn *backend.Conn) {
	b := branch{conn: conn, replica: t.isReplica(conn)}
	conn.Transcript.Reset()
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
