package test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/sandbox"
)

const contestTables = `people: {key: id, algorithm: mod, lookups: []}
teams: {key: region, algorithm: mod}
tasks: {parent: teams, key: team}
posts: {key: id, algorithm: hash, lookups: [author]}
seats: {key: aisle, algorithm: mod}`

const everyPair = 45 // turns, of a change and a fault

// A contest is clients of two proxy processes who fight over a few values and parents, while those fail and the indexes change.
type contest struct {
	*chaos
	edits map[string]bool // that the proxies' files have

	// The mutex of the chaos guards these.
	tally map[string]int
	phase string
}

func TestChaosOfKeys(t *testing.T) {
	program := build(t)
	onBoth(t, func(t *testing.T, s *site) {
		c := &contest{chaos: &chaos{random: rand.New(rand.NewPCG(*seed, 0))}, edits: map[string]bool{}, tally: map[string]int{}}
		c.cluster = s.replicatedCluster(t, contestTables, s.lossless()...)
		c.servers, c.extra = slices.Clone(c.shards[:2]), "limits: {statement_timeout: "+chaosTimeout.String()+"}"
		c.proxies = []*process{c.spawn(program), c.spawn(program)}
		for _, statement := range contestSchema {
			_, err := c.proxies[0].db.Exec(statement)
			must(t, err)
		}
		c.awaitReplicas()

		ctx, stop := context.WithCancel(t.Context())
		var clients sync.WaitGroup
		defer c.logTally()
		defer clients.Wait()
		defer stop()
		for i := range uint64(6) {
			clients.Go(func() { c.keepFighting(ctx, c.proxies[i%2], i+1) })
		}
		c.takeTurns(max(5, *faults*everyPair/fullFaults))
	})
}

func (c *contest) logTally() {
	for _, outcome := range slices.Sorted(maps.Keys(c.tally)) {
		c.Logf("%7d %s", c.tally[outcome], outcome)
	}
}

// takeTurns causes a fault in each of some changes, and audits the tables after each. It ends with a failover.
func (c *contest) takeTurns(turns int) {
	changes := []struct {
		name string
		run  func(fault func())
	}{
		{"no change", func(fault func()) { fault() }},
		{"a unique key that comes or goes", c.toggleUniqueKey},
		{"a lookup that comes or goes", c.toggleLookup},
		{"a move", c.move},
		{"a handover", c.handOver},
	}
	for turn := range turns {
		change := changes[turn%len(changes)]
		c.enter(fmt.Sprintf("in turn %d, with %s", turn, change.name))
		fault, began := "", time.Now()
		change.run(func() {
			at := c.commitStepOr(&trap{prefix: "UPDATE", after: true}, &trap{prefix: "DELETE", after: true}, &trap{prefix: "INSERT", after: true})
			fault = c.causeFault(turn+int(*seed)-1, at)
		})
		c.Logf("%s and %s: %.1f s", change.name, fault, time.Since(began).Seconds())
		c.inspect()
	}
	c.enter("in the failover")
	c.failOver()
	c.inspect()
}

func (c *contest) enter(phase string) {
	c.awaitProgress()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.phase = phase
}

// insist repeats a statement through a proxy until it succeeds, or has one of some errors.
func (c *contest) insist(p *process, statement string, numbers ...uint16) (text string) {
	c.Helper()
	eventually(c.T, func() (err error) {
		text, err = textOf(p.db.Query(statement))
		if err == nil || slices.Contains(numbers, errorNumber(err)) {
			return nil
		}
		return fmt.Errorf("%s: %w", statement, err)
	})
	return text
}

func (c *contest) hasUniqueBadges() bool {
	return strings.Contains(c.insist(c.proxies[0], "SHOW CREATE TABLE people"), "by_badge")
}

// toggleUniqueKey runs its statement again after the fault, as an operator must. The badges may not be unique.
func (c *contest) toggleUniqueKey(fault func()) {
	const duplicateKeyName, duplicateValue, noSuchKey = 1061, 1062, 1091
	statement := "CREATE UNIQUE INDEX by_badge ON people (badge)"
	if c.hasUniqueBadges() {
		statement = "DROP INDEX by_badge ON people"
	} else {
		c.insist(c.proxies[0], "UPDATE people SET badge = NULL")
	}
	p := c.proxies[c.random.IntN(2)]
	var changing sync.WaitGroup
	changing.Go(func() { _, _ = p.db.Exec(statement) }) // the fault may fail it
	fault()
	changing.Wait()
	c.insist(p, statement, duplicateKeyName, duplicateValue, noSuchKey)
	c.Log(statement, "has left the key:", c.hasUniqueBadges())
}

// edit replaces some text in both proxies' files, or puts it back.
func (c *contest) edit(old, replacement string) {
	c.edits[old] = !c.edits[old]
	if !c.edits[old] {
		old, replacement = replacement, old
	}
	for _, p := range c.proxies {
		path := p.command[len(p.command)-1]
		text, err := os.ReadFile(path)
		must(c.T, errors.Join(err, errorUnless(strings.Contains(string(text), old))))
		must(c.T, os.WriteFile(path, []byte(strings.ReplaceAll(string(text), old, replacement)), 0o600))
	}
}

func (c *contest) toggleLookup(fault func()) {
	c.edit("lookups: []", "lookups: [nick]")
	c.insist(c.proxies[0], "RELOAD CONFIG")
	fault()
	c.insist(c.proxies[1], "RELOAD CONFIG")
}

// move gives people, teams with their tasks, and seats another algorithm.
func (c *contest) move(fault func()) {
	c.edit("algorithm: mod", "algorithm: hash, virtual_nodes: 64")
	c.reach("RESHARD START", "copying", "ready")
	faultsEarly := c.random.IntN(2) == 0
	if faultsEarly {
		fault()
	}
	c.reach("DO 0", "ready")
	c.reach("RESHARD SWITCH", "switched")
	if !faultsEarly {
		fault()
	}
	c.awaitProgress()
	c.reach("RESHARD FINISH", "done")
}

// reach repeats a statement until the move has one of some states. The mover yields to locks, and
// these clients are never without, so they are held back if it takes long.
func (c *contest) reach(statement string, states ...string) {
	began, holdBack, letGo := time.Now(), sync.OnceFunc(c.recess.Lock), func() {}
	defer func() { letGo() }()
	eventually(c.T, func() error {
		if time.Since(began) > 3*time.Second {
			holdBack()
			letGo = c.recess.Unlock
		}
		_, err := c.proxies[0].db.Exec(statement)
		status := c.insist(c.proxies[1], "SHOW RESHARD")
		if state, _, _ := strings.Cut(status, " "); !slices.Contains(states, state) {
			time.Sleep(50 * time.Millisecond) // spares the machine
			return errors.Join(err, fmt.Errorf("SHOW RESHARD says %q; want %s", status, states))
		}
		return nil
	})
}

func (c *contest) handOver(fault func()) {
	i := c.random.IntN(2)
	primary, replica := c.servers[i], c.replicas[c.servers[i]][0]
	handOver(c.T, primary, replica, func() {})
	must(c.T, primary.Follow(c.Context(), replica))
	c.replace(primary, replica)
	c.replicas[replica] = []*sandbox.Server{primary}
	fault()
}

// failOver kills a primary in a commit, once its replica acknowledges those.
func (c *contest) failOver() {
	primary := c.servers[c.random.IntN(2)]
	replica := c.replicas[primary][0]
	must(c.T, c.awaitAcks(primary, true))
	c.awaitProgress()
	at := c.commitStepOr()
	at.spring = func(*link) { primary.Kill() }
	<-c.proxies[0].network.lay(at)
	c.applyRelayLog(c.T, replica)
	must(c.T, replica.Promote(c.Context()))
	c.replace(primary, replica)
}

func (c *contest) replace(primary, successor *sandbox.Server) {
	delete(c.replicas, primary)
	for _, servers := range [][]*sandbox.Server{c.servers, c.shards} {
		for i := range servers {
			if servers[i] == primary {
				servers[i] = successor
			}
		}
	}
}

// inspect holds the clients back, reads the shards themselves, and seeks each row through both proxies.
func (c *contest) inspect() {
	c.awaitProgress()
	c.recess.Lock()
	defer c.recess.Unlock()
	c.awaitPrepared(0)
	c.awaitReplicas()
	for table, keys := range contestKeys {
		if table == "people" && c.hasUniqueBadges() {
			keys = strings.Replace(keys, "| badge", "badge |", 1)
		}
		unique, others, _ := strings.Cut(keys, "|")
		for _, column := range strings.Fields(unique + others) {
			for value, ids := range c.holders(table, column) {
				if len(ids) > 1 && slices.Contains(strings.Fields(unique), column) {
					c.Errorf("%s: the %s %s of %s is held by %s", c.phase, column, value, table, ids)
				}
				c.seek(table, column, value, ids)
			}
		}
	}
	for _, r := range contestReferences {
		parents := c.holders(r[2], "id")
		for key, ids := range c.holders(r[0], r[1]) {
			if parents[key] == nil {
				c.Errorf("%s: the %s %s have no %s %s", c.phase, r[0], ids, r[1], key)
			}
		}
	}
	equal(c.T, len(c.holders("seats", "label")), seatCount)
	equal(c.T, c.insist(c.proxies[c.random.IntN(2)], "CHECK SHARDS"), "")
	if c.Failed() {
		c.FailNow()
	}
}

// holders returns the ids of the rows that have each value of a column.
func (c *contest) holders(table, column string) map[string][]string {
	ids := map[string][]string{}
	for i, server := range c.shards {
		query := fmt.Sprintf("SELECT LOWER(%s), id FROM %s.%s WHERE %[1]s IS NOT NULL LOCK IN SHARE MODE", column, c.schema(i), table)
		must(c.T, backend.EachRow(c.Context(), server.Root, query, nil, func(row []string) { ids[row[0]] = append(ids[row[0]], row[1]) }))
	}
	return ids
}

func (c *contest) seek(table, column, value string, ids []string) {
	if column == "email" {
		value = "'" + value + "'"
	}
	for i, form := range []string{"SELECT /*+ PRIMARY */ id FROM %s WHERE %s = %s", "SELECT id FROM %s WHERE %s = %s FOR UPDATE"} {
		query := fmt.Sprintf(form, table, column, value)
		found := strings.Split(c.insist(c.proxies[i], query), "; ")
		if !slices.Equal(slices.Sorted(slices.Values(found)), slices.Sorted(slices.Values(ids))) {
			c.Errorf("%s: %s gives %s; want %s", c.phase, query, found, ids)
		}
	}
}
