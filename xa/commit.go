package xa

import (
	"cmp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/wire"
)

// commit commits the transaction, if there is one. On an error it has been rolled back, unless the error says otherwise.
func (t *Transaction) commit() error {
	if t.doomed != nil {
		return t.doomed
	}
	var ended []branch
	var err error
	if writers := only(t.branches, func(b branch) bool { return b.wrote }); writers != nil {
		ended, err = t.commitWriters(writers)
	}
	// Branches that only read keep their locks until the outcome is settled.
	rest := only(t.branches, func(b branch) bool { return !slices.Contains(connsOf(ended), b.conn) })
	if err == nil {
		finish(rest, inOnePhase)
	} else {
		finish(rest, rollBack)
	}
	for _, b := range t.branches {
		if b.locks { // even a write that changed nothing has seen the row
			t.reader.NoteWrite(b.conn.Shard)
		}
	}
	t.close()
	return t.explainStop(err)
}

// confirmLocks returns an error if a branch that has only locked rows has been lost, and with it the locks that the writes rely on.
// The branches of a step's own transaction have answered a moment ago.
func (t *Transaction) confirmLocks() error {
	if t.step.implicit {
		return nil
	}
	return askEach(connsOf(only(t.branches, func(b branch) bool { return b.locks && !b.wrote })), (*backend.Conn).Ping)
}

// commitWriters returns the branches that it has ended.
func (t *Transaction) commitWriters(writers []branch) (ended []branch, err error) {
	if err := t.checkWritable(connsOf(writers)...); err != nil {
		return nil, err
	}
	if err := t.confirmLocks(); err != nil {
		return nil, err
	}
	if err := confirmWritable(connsOf(writers)); err != nil {
		return nil, err
	}
	if last, entries := splitOffEntries(writers); entries != nil {
		return writers, t.commitEntriesFirst(entries, last)
	}
	if len(writers) > 1 {
		c := commit{Coordinator: t.coordinator, of: t, gtrid: t.gtrid, decider: t.branches[0]}
		c.participants = only(writers, func(b branch) bool { return b.xid != "" })
		c.readers = only(t.branches[1:], func(b branch) bool { return !b.wrote })
		return c.all(), c.run()
	}
	done := func() {}
	if t.mayHaveMovedRows(writers[0]) {
		if done, err = t.markMove(writers[0]); err != nil {
			return nil, err
		}
	}
	return writers, t.commitInOnePhase(writers[0], done)
}

// commitInOnePhase ends a branch, and calls done if that has committed.
func (t *Transaction) commitInOnePhase(b branch, done func()) error {
	err := broadcast([]branch{b}, inOnePhase)
	switch {
	case err == nil:
		done()
		t.coordinator.Counts.OnePhase.Add(1)
		return t.coordinator.confirmCommit(b.conn)
	case b.conn.Lost():
		err = t.coordinator.unknownOutcome(err)
	}
	b.conn.Close()
	return err
}

func inOnePhase(b branch) []string {
	if b.xid == "" {
		return []string{"COMMIT"}
	}
	return []string{"XA END " + b.xid, "XA COMMIT " + b.xid + " ONE PHASE"}
}

func rollBack(b branch) []string {
	if b.xid == "" {
		return []string{"ROLLBACK"}
	}
	return []string{"XA END " + b.xid, "XA ROLLBACK " + b.xid} // the first fails once the branch is prepared, or dead
}

// finish ends branches, and returns those for which the last statement failed. It closes their
// connections: resetting one that holds a prepared branch can lose the branch on MariaDB.
func finish(branches []branch, statements func(branch) []string) (failed []branch) {
	startFinishing(branches, statements)
	for _, b := range branches {
		var err error
		for b.conn.Busy() {
			_, err = b.conn.Await()
		}
		if err != nil {
			b.conn.Close()
			failed = append(failed, b)
		}
	}
	return failed
}

// startFinishing sends the statements of finish ahead. It leaves out the branches that have been sent theirs.
func startFinishing(branches []branch, statements func(branch) []string) {
	for _, b := range branches {
		if !b.conn.Busy() {
			b.conn.PostLast(statements(b)...)
		}
	}
}

// A commit in two phases is of the decider, and of the XA branches that wrote.
type commit struct {
	*Coordinator
	of           *Transaction
	gtrid        string
	decider      branch
	participants []branch
	readers      []branch // which the caller finishes
	marking      *marking
}

func (c *commit) all() []branch { return append([]branch{c.decider}, c.participants...) }

// run ends all the branches, or leaves them to recovery.
//
// All the while their connections are under a lease. If this proxy freezes, the servers
// end them, which rolls back the decider unless it has committed, and recovery can go ahead.
func (c *commit) run() error {
	all := c.all()
	if err := c.prepare(); err != nil {
		c.leaveToRecovery(finish(all, unlessDemoted(rollBack)))
		return err
	}
	if c.barrier != nil {
		defer c.barrier.admitCommit(shardsOf(all))()
	}
	if err := c.decide(); err != nil {
		c.leaveToRecovery(finish(c.participants, unlessDemoted(rollBack))) // it reaches none if the outcome is unknown
		return err
	}
	c.Counts.TwoPhase.Add(1)
	startFinishing(c.readers, inOnePhase)
	unfinished := finish(c.participants, unlessDemoted(func(b branch) []string { return []string{"XA COMMIT " + b.xid} }))
	if unfinished == nil {
		c.lanes.Give(c.marking.lane)
	}
	c.owe(unfinished, true)
	c.leaveToRecovery(unfinished)
	return nil
}

// prepare inserts the decision row, uncommitted, before any branch is prepared. So whoever
// finds a prepared branch finds that row locked, committed or gone for good, and never guesses.
func (c *commit) prepare() (err error) {
	if c.of.hasEarlyRow(c.participants) {
		c.decider.conn.PrependLease()
		c.participants[0].conn.PrependLease()
	} else if err := c.insertDecision(); err != nil {
		return err
	}
	if c.marking, err = c.of.newMarking(c.gtrid, c.all()); err != nil {
		return err
	}
	if err := c.watched(c.all(), c.markAndPrepare); err != nil {
		return err
	}
	return confirmWritable(connsOf(c.participants))
}

func (c *commit) markAndPrepare() error {
	for _, b := range c.participants {
		b.conn.Post(append(c.marking.statements(b), "XA END "+b.xid, "XA PREPARE "+b.xid)...)
	}
	c.decider.conn.Post(c.marking.statements(c.decider)...)
	first := c.marking.await(c.decider)
	return keepingAlive([]branch{c.decider}, func() error {
		for _, b := range c.participants {
			first = cmp.Or(first, c.marking.await(b))
		}
		return first
	})
}

// watched runs work as a step under the watch: unlike one server's COMMIT, a write can queue behind a lock that waits for this transaction.
func (c *commit) watched(on []branch, work func() error) error {
	t := c.of
	outer := t.step
	defer func() { t.step = outer }()
	t.step = step{use: Write, conns: connsOf(on), repeatable: outer.repeatable && !t.attempt.inTransaction && t.session.Autocommit}
	watched := t.forWatch()
	watched.commits = true
	if err := t.startWatch(watched); err != nil {
		return err
	}
	return t.outcome(work())
}

func (c *commit) insertDecision() error {
	insert := decisionRow(c.gtrid, c.participants)
	if c.of.early.wasTried { // no branch is prepared yet, so only this transaction can have made the row
		insert += " ON DUPLICATE KEY UPDATE branches = VALUES(branches), decided_at = VALUES(decided_at)"
	}
	err := c.watched([]branch{c.decider}, func() error {
		c.decider.conn.PostLeased(insert)
		for _, b := range c.participants {
			b.conn.StartLease()
		}
		return keepingAlive(c.participants, c.awaitDecisionRow)
	})
	if err != nil {
		return err
	}
	return confirmSent(connsOf(c.participants)) // so that none is prepared before all have a lease
}

// awaitDecisionRow reads the decider's replies to its lease and to the INSERT.
func (c *commit) awaitDecisionRow() error {
	decider := c.decider.conn
	_, errLease := decider.Await()
	wasOpen := decider.InTransaction() // or the INSERT has started a transaction of its own
	_, err := decider.Await()
	if err := cmp.Or(errLease, err); err != nil || wasOpen {
		return err
	}
	return wire.Errorf(mysql.ER_XA_RBROLLBACK, "The transaction was rolled back by shard %s", decider.Shard.Name)
}

// decide commits the decider. If it cannot tell whether that has happened, it closes the participants' connections.
func (c *commit) decide() error {
	decider := c.decider.conn
	decider.Prepend(passDoor(decider.Shard))
	decider.PostLast("COMMIT")
	_, failure := decider.Await()
	if failure == nil {
		failure = decider.ConfirmWritable() // if it has been demoted, only its successor knows
	}
	if failure == nil {
		return nil
	}
	decider.Close()
	switch c.awaitOutcome(c.of.stop.Context(), c.gtrid, c.participants[0].conn.Shard) {
	case committed:
		return nil
	case rolledBack:
		return failure
	}
	for _, b := range c.participants {
		b.conn.Close()
	}
	c.owe(c.participants, false)
	c.Counts.Unknown.Add(1)
	return wire.Errorf(mysql.ER_ERROR_DURING_COMMIT,
		"The outcome of the transaction is unknown: it will be committed on all its shards or on none. "+
			"An admin can look it up with SHOW XA TRANSACTIONS '%s'. %v", c.gtrid, failure)
}

func (c *commit) leaveToRecovery(branches []branch) {
	for _, b := range branches {
		if b.xid != "" {
			c.log.Warn("leaving an XA branch to recovery", "transaction", c.gtrid, "shard", b.conn.Backend.String())
			c.urge(b.conn.Shard)
		}
	}
}

func (c *commit) owe(branches []branch, acknowledged bool) {
	for _, b := range branches {
		c.inDoubt.add(&inDoubtBranch{xid: newXID(c.gtrid, b.conn), shard: b.conn.Shard, among: shardsOf(c.all()), acknowledged: acknowledged})
	}
}

// Rollback rolls back the transaction, if there is one. It cannot fail: a connection that does not confirm is closed.
func (t *Transaction) Rollback() {
	t.dropBranches()
	t.close()
}

// dropBranches rolls back on the shards, but leaves the session in its transaction.
func (t *Transaction) dropBranches() {
	finish(t.branches, rollBack)
	t.release()
}

func (t *Transaction) release() {
	for _, b := range t.branches {
		if b.conn.Pinned {
			b.conn.Autocommit()
		}
		b.conn.Release()
	}
	clear(t.branches)
	t.branches, t.gtrid, t.early, t.skews, t.attempt.runs.answers = t.branches[:0], "", earlyRow{}, nil, nil
	t.parts = nil
	t.wariness.end()
}

func (t *Transaction) close() {
	t.release()
	t.savepoints, t.snapshot, t.doomed = nil, false, nil
	t.characteristics = plan.Characteristics{}
	t.session.InTransaction, t.session.ReadOnly = false, false
}
