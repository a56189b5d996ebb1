package test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// insertApart returns an INSERT of a person whose entry is on another shard than the row.
func insertApart(app *client, n *network, id int) (insert, email string) {
	for try := 0; ; try++ {
		email = fmt.Sprintf("p%d.%d@x", id, try)
		insert = fmt.Sprintf("INSERT INTO people (id, email) VALUES (%d, '%s')", id, email)
		sent := n.sent(func() { app.exec("BEGIN", insert, "ROLLBACK") })
		if slices.ContainsFunc(sent, func(sql string) bool { return strings.HasPrefix(sql, "XA START") }) {
			return insert, email
		}
	}
}

func TestAnInsertOnOneShardIsNotPrepared(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, n := s.cluster(t, globalPeople).serveThrough()
		app := g.connect()
		app.exec(createPeople, "INSERT INTO people (id)"+valuesUpTo(8, "#"))
		prepares := func(statements ...string) bool {
			return strings.Contains(strings.Join(n.sent(func() { app.exec(statements...) }), "\n"), "XA PREPARE")
		}
		equal(t, prepares("INSERT INTO people (id, email)"+valuesUpTo(20, "12 * # + 1, 'a#'")), false)
		equal(t, prepares("BEGIN", "UPDATE people SET email = CONCAT('b', id) WHERE id IN (13, 25, 37, 49)", "COMMIT"), true)
		equal(t, prepares("INSERT INTO people (id, email)"+valuesUpTo(20, "1000 + #, 'c#'")), true)
		// Whoever gets a lock that the transaction had must find its rows.
		insert, _ := insertApart(app, n, 2000)
		equal(t, prepares("BEGIN", "SELECT n FROM people WHERE id < 9 FOR UPDATE", insert, "COMMIT"), true)
		insert, email := insertApart(app, n, 2001)
		equal(t, prepares("BEGIN", "SELECT n FROM people WHERE email = '"+email+"' FOR UPDATE", insert, "COMMIT"), true)
		g.admin().expect("", "CHECK SHARDS")
	})
}

func TestACommitThatFailsAfterItsEntriesLosesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, globalPeople)
		log := &transcript{}
		c.extra, c.log = sweepsOften, log
		g, n := c.serveThrough()
		other := c.serve().admin()
		app := g.connect()
		app.exec(createPeople)
		for i, cut := range []struct {
			step
			number uint16
		}{
			{step{"COMMIT", false, false}, 1430}, {step{"COMMIT", true, false}, 1430},
			{step{"XA END", false, false}, 1180}, {step{"XA COMMIT", true, true}, 1180},
		} {
			insert, email := insertApart(app, n, 12*i)
			n.set(cut.prefix, cut.after, (*link).cut)
			app.fails(cut.number, insert)
			again := other.try(fmt.Sprintf("INSERT INTO people (id, email) VALUES (%d, '%s')", 12*i+1, email))
			equal(t, errorNumber(again) == 1062, cut.committed)
			other.expect("1", "SELECT COUNT(*) FROM people WHERE email = '"+email+"'")
			other.expect("", "SHOW XA TRANSACTIONS")
			other.expect("", "CHECK SHARDS")
			equal(t, other.indexStates(), "email ready")
		}
		c.awaitNone(rowsOfLog) // which takes heads that are level again
		equal(t, strings.Count(log.String(), "has lost commits"), 0)
	})
}

func TestARivalWaitsForTheRowOfACommittedEntry(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, globalPeople)
		c.extra = sweepsOften
		g, n := c.serveThrough()
		other := c.serve()
		app, rival, ops := g.connect(), other.connect(), other.admin()
		app.exec(createPeople)
		earlier, _ := insertApart(app, n, 12)
		insert, email := insertApart(app, n, 0)
		app.exec(earlier)
		sprung := n.set("COMMIT", true, func(*link) { n.freeze() })
		first := app.start(insert)
		<-sprung
		equal(t, c.countEntries(), 2)
		second := rival.start("INSERT INTO people (id, email) VALUES (1, '" + email + "')")
		c.awaitsRowLock("SELECT")
		c.shard(0).sees("0", rowsOfLog) // so it does not count as a shard that lacks commits
		ops.exec("START TRANSACTION WITH CONSISTENT SNAPSHOT")
		ops.expect("", "SELECT id FROM people WHERE email = '"+email+"'")
		ops.exec("COMMIT")
		n.do(n.mend)
		must(t, <-first)
		equal(t, errorNumber(<-second), 1062)
		ops.expect("", "CHECK SHARDS")
	})
}

func TestAShardThatLosesOneEntryIsFoundOut(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, globalPeople)
		g, n := c.serveThrough()
		ops := g.admin()
		ops.exec(createPeople)
		var restores []func()
		for i := range c.shards {
			restores = append(restores, c.dumpShard(i))
		}
		insert, email := insertApart(ops, n, 0)
		ops.exec(insert)
		restores[slices.Index(c.onShards("SELECT COUNT(*) FROM _shardgate_entries"), "1")]()
		g.awaitTorn(1)
		ops.seesIndexes("email building")
		ops.exec("RESOLVE XA ALL ACCEPT")
		ops.fails(1062, "INSERT INTO people (id, email) VALUES (1, '"+email+"')")
	})
}

func TestAShardThatLosesOneUpdateOfAValueIsFoundOut(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, globalPeople)
		g, n := c.serveThrough()
		ops := g.admin()
		ops.exec(createPeople, "INSERT INTO people (id, email) VALUES (12, 'old')")
		_, email := insertApart(ops, n, 0)
		restore := c.dumpShard(0)
		ops.exec("UPDATE people SET email = '" + email + "' WHERE id = 12")
		restore()
		g.awaitTorn(1)
	})
}

func TestPositionsAreNotBetweenAnEntryAndItsRow(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, globalPeople)
		g, n := c.serveThrough()
		app, ops := g.connect(), c.serve().admin()
		app.exec(createPeople)
		insert, _ := insertApart(app, n, 0)
		sprung := n.set("COMMIT", true, func(*link) { n.freeze() })
		inserted := app.start(insert)
		<-sprung
		asked := ops.start("SHOW SHARD POSITIONS")
		root(t, c.shards[0]).sees("1", "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE STATE LIKE '%metadata lock' AND INFO LIKE 'LOCK TABLES `"+c.schema(0)+"`%'")
		n.do(n.mend)
		must(t, errors.Join(<-inserted, <-asked))
	})
}
