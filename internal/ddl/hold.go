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
func lockAll(shards []*shardConn) error {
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
func lockAllWithin(shards []*shardConn, retries int, isOverdue func() bool) error {
	err := lockAll(shards)
	for ; isLockConflict(err) && retries > 0 && !isOverdue(); retries-- {
		time.Sleep(job.GatePause)
		err = lockAll(shards)
	}
	return err
}

func unlockAll(shards []*shardConn) {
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

// A hold is the logical tables whose gates a change closes while it locks their physical ones.
type hold struct {
	changed, related []string
	watched          []string // those that are to get an intent, also if the session has their gates already
}

// planHold lists the locks for some targets. DDL that makes foreign keys anew, or drops them, also locks the tables at their
// other ends, so those are held too. On MySQL, any DDL locks a table's children.
func (c *change) planHold(targets []*target, remakesKeys bool) (h hold) {
	for _, t := range targets {
		t.on.addLock(t.name, "WRITE")
		h.changed = c.withGate(h.changed, t.name)
		h.watched = append(h.watched, c.logicalName(t.name).Table)
	}
	h.watched = slices.Compact(h.watched)
	for _, t := range targets {
		for _, relative := range t.relatives() {
			isChild := slices.ContainsFunc(t.children, func(key reference) bool { return key.child == relative })
			switch mayWrite, isOwn := c.Held.Locked[c.logicalName(relative)]; {
			case !remakesKeys && (!isChild || c.Statement.Dialect.MariaDB):
			case isOwn && !mayWrite:
				t.on.addLock(relative, "READ")
			default:
				t.on.addLock(relative, "WRITE")
			}
			if !slices.Contains(h.changed, c.logicalName(relative).Table) {
				h.related = c.withGate(h.related, relative)
			}
		}
	}
	return h
}

func (c *change) logicalName(physical string) schema.TableName {
	d := c.Plan.Database
	return schema.TableName{Database: d.Name, Table: strings.ToLower(d.LogicalName(physical))}
}

// withGate adds a table to a list of gates, unless the session has its gate already.
func (c *change) withGate(gates []string, physical string) []string {
	name := c.logicalName(physical)
	if _, isOwn := c.Held.Locked[name]; isOwn || name == c.Gates.Filling || slices.Contains(gates, name.Table) {
		return gates
	}
	return append(gates, name.Table)
}

// take holds the tables on all shards, until release.
func (c *change) take(h hold) error {
	return c.patiently(func(round int) error {
		err := c.tryToTake(h, round)
		if err != nil {
			c.release()
		}
		return err
	})
}

// tryToTake has the proxies read the catalog for its gates only from the second round on. Most tables are free at once, but a
// busy one never is: some transaction always has it on one shard, and wants it on another that is locked already.
func (c *change) tryToTake(h hold, round int) error {
	home := c.shards[0].Conn
	c.gates = slices.Concat(h.changed, h.related)
	err := closeGates(home, h.changed...)
	for i := 0; err == nil && round > 0 && i < len(h.related); i++ {
		err = closeGates(home, h.related[i])
		if isLockConflict(err) { // the session that has it may be waiting for this one
			err = nil
		}
	}
	var heard time.Time
	if err == nil {
		heard, err = c.notify(h.watched)
	}
	if err == nil && round > 0 {
		err = announce(c.Job)
	}
	for _, on := range c.shards {
		err = cmp.Or(err, c.adapt(on, ownVariables(c.Statement.Dialect)))
	}
	if err != nil {
		return err
	}
	time.Sleep(time.Until(heard))
	err = lockAllWithin(c.shards, min(round, maxLockRetries), func() bool { return c.isOverdue() || c.Tx.Context().Err() != nil })
	if err == nil {
		shutGates(home, h.changed...)
	}
	return err
}

// release ends a hold, if there is one.
func (c *change) release() {
	unlockAll(c.shards)
	openGates(c.shards[0].Conn, c.gates...)
	c.gates = nil
	c.withdrawNotices()
}

// awaitIdle waits until a table can be held, for a statement that would otherwise queue for it with everybody else behind.
func awaitIdle(j *job.Job, table *schema.Table) error {
	shards := table.Holders
	shards.Add(schema.Home)
	return changeSchema(j, scope{shards: shards}, nil, func(c *change) error {
		targets, err := c.targetsOf(table, table.Name())
		if err != nil {
			return err
		}
		defer c.release()
		h := c.planHold(slices.DeleteFunc(targets, func(t *target) bool { return !t.exists() }), false)
		h.watched = nil
		return c.take(h)
	})
}
