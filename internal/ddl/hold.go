package ddl

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"shardgate/internal/guard"
	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// lockAll takes each connection's locks, all or none. Each must wait for a lock no longer than a second.
func lockAll(shards shardConns) error {
	failures := guard.Each(shards, func(_ int, on *shardConn) error { return on.lock() })
	err := cmp.Or(failures...)
	if i := slices.IndexFunc(failures, func(err error) bool { return err != nil && !isLockConflict(err) }); i >= 0 {
		err = failures[i]
	}
	if err != nil {
		unlockAll(shards)
	}
	return err
}

// lockAllWithin is lockAll with further tries. Between them, the transactions that it has stopped on some shards can end.
func lockAllWithin(shards shardConns, retries int, isOverdue func() bool) error {
	err := lockAll(shards)
	for ; isLockConflict(err) && retries > 0 && !isOverdue(); retries-- {
		time.Sleep(job.GatePause)
		err = lockAll(shards)
	}
	return err
}

func unlockAll(shards shardConns) {
	guard.Each(shards, func(_ int, on *shardConn) error {
		if on.isLocked && on.Exec("UNLOCK TABLES") != nil {
			on.Close()
		}
		on.isLocked = false
		return nil
	})
}

// lock does without autocommit for the moment, since only then does MariaDB wait for a prepared branch whose connection has gone.
func (on *shardConn) lock() error {
	if on.locks == nil {
		return nil
	}
	on.Post("SET autocommit = 0", "LOCK TABLES "+strings.Join(on.locks, ", "), "SET autocommit = 1")
	_, errBefore := on.Await()
	_, err := on.Await()
	_, errAfter := on.Await()
	if errAfter != nil {
		on.Close()
	}
	on.isLocked = err == nil
	return cmp.Or(errBefore, err, errAfter)
}

// addLock adds an item to LOCK TABLES, unless it has the table.
func (on *shardConn) addLock(table, mode string) {
	name := sqltext.QuoteName(table)
	if !slices.Contains(on.locks, name+" WRITE") && !slices.Contains(on.locks, name+" READ") {
		on.locks = append(on.locks, name+" "+mode)
	}
}

// A gateSet is the logical tables whose gates a change closes while it locks their physical ones.
type gateSet struct {
	changed, related []string
	watched          []string // those that are to get an intent, also if the session has their gates already
	drains           bool     // no statement that was planned before the change may run after it
}

// A holder keeps other sessions away from a change's tables.
type holder struct {
	job     *job.Job
	shards  shardConns
	wait    *waiter
	intents *intentLog

	gates []string // that it may have closed
}

// plan lists the locks for some targets. DDL that makes foreign keys anew, or drops them, also locks the tables at their
// other ends, so those are held too. On MySQL, any DDL locks a table's children.
func (h *holder) plan(targets []*target, remakesKeys bool) (g gateSet) {
	for _, t := range targets {
		t.on.addLock(t.name, "WRITE")
		g.changed = h.withGate(g.changed, t.name)
		g.watched = append(g.watched, logicalName(h.job.Plan.Database, t.name).Table)
	}
	g.watched = slices.Compact(g.watched)
	for _, t := range targets {
		for _, relative := range t.relatives() {
			isChild := slices.ContainsFunc(t.children, func(key reference) bool { return key.child == relative })
			switch mayWrite, isOwn := h.job.Held.Locked[logicalName(h.job.Plan.Database, relative)]; {
			case !remakesKeys && (!isChild || h.job.Statement.Dialect.MariaDB):
			case isOwn && !mayWrite:
				t.on.addLock(relative, "READ")
			default:
				t.on.addLock(relative, "WRITE")
			}
			if !slices.Contains(g.changed, logicalName(h.job.Plan.Database, relative).Table) {
				g.related = h.withGate(g.related, relative)
			}
		}
	}
	return g
}

// planWithParents is plan for a change that also reads all the physical tables of some parents.
func (h *holder) planWithParents(targets, parents []*target, remakesKeys bool) gateSet {
	targets = slices.Clone(targets)
	for _, t := range parents {
		if mayWrite, isOwn := h.job.Held.Locked[logicalName(h.job.Plan.Database, t.name)]; isOwn && !mayWrite {
			t.on.addLock(t.name, "READ")
		} else {
			targets = append(targets, t)
		}
	}
	return h.plan(targets, remakesKeys)
}

func logicalName(d *schema.Database, physical string) schema.TableName {
	return schema.TableName{Database: d.Name, Table: strings.ToLower(d.LogicalName(physical))}
}

// withGate adds a table to a list of gates, unless the session has its gate already.
func (h *holder) withGate(gates []string, physical string) []string {
	name := logicalName(h.job.Plan.Database, physical)
	if _, isOwn := h.job.Held.Locked[name]; isOwn || name == h.job.Gates.Filling || slices.Contains(gates, name.Table) {
		return gates
	}
	return append(gates, name.Table)
}

// take holds the tables on all shards, until release.
func (h *holder) take(g gateSet) error {
	return h.wait.patiently(func(round int) error {
		err := h.tryToTake(g, round)
		if err != nil {
			h.release()
		}
		return err
	})
}

// tryToTake has the proxies read the catalog for its gates only from the second round on. Most tables are free at once, but a
// busy one never is: some transaction always has it on one shard, and wants it on another that is locked already.
func (h *holder) tryToTake(g gateSet, round int) error {
	home := h.shards[0].Conn
	h.gates = slices.Concat(g.changed, g.related)
	err := closeGates(home, g.changed...)
	for i := 0; err == nil && round > 0 && i < len(g.related); i++ {
		err = closeGates(home, g.related[i])
		if isLockConflict(err) { // the session that has it may be waiting for this one
			err = nil
		}
	}
	var heard time.Time
	if err == nil {
		heard, err = h.intents.notify(g.watched)
	}
	if err == nil && round > 0 {
		err = announce(h.job)
	}
	for _, on := range h.shards {
		err = cmp.Or(err, on.adapt(ownVariables(h.job.Statement.Dialect)))
	}
	if err != nil {
		return err
	}
	time.Sleep(time.Until(heard))
	err = lockAllWithin(h.shards, min(round, maxLockRetries), func() bool { return h.wait.isOverdue() || h.job.Tx.Context().Err() != nil })
	if err != nil {
		return err
	}
	shutGates(home, g.changed...)
	if g.drains { // those that have queued behind the locks
		unlockAll(h.shards)
		err = lockAll(h.shards)
	}
	return err
}

// release ends a hold, if there is one.
func (h *holder) release() {
	unlockAll(h.shards)
	openGates(h.shards[0].Conn, h.gates...)
	h.gates = nil
	h.intents.withdrawNotices()
}

// forget is release for a hold whose locks no later one is to take.
func (h *holder) forget() {
	h.release()
	h.unlock()
}

// unlock gives up the servers' locks for good, and leaves the gates as they are.
func (h *holder) unlock() {
	unlockAll(h.shards)
	for _, on := range h.shards {
		on.locks = nil
	}
}

// planHold lists the locks for all the physical tables that there are of some tables.
func (c *change) planHold(tables ...*schema.Table) (gateSet, error) {
	var all []*target
	for _, table := range tables {
		targets, err := c.targetsOf(table, table.Name())
		if err != nil {
			return gateSet{}, err
		}
		all = append(all, slices.DeleteFunc(targets, func(t *target) bool { return !t.exists() })...)
	}
	return c.hold.plan(all, false), nil
}

// awaitIdle waits until a table can be held, for a statement that would otherwise queue for it with everybody else behind.
func awaitIdle(j *job.Job, table *schema.Table) error {
	shards := table.Holders
	shards.Add(schema.Home)
	return changeSchema(j, scope{shards: shards}, nil, func(c *change) error {
		g, err := c.planHold(table)
		if err != nil {
			return err
		}
		defer c.hold.release()
		g.watched = nil
		return c.hold.take(g)
	})
}
