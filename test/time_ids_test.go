package test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	timedRule  = "t: {key: k, algorithm: mod, ids: time}"
	timedTable = "CREATE TABLE t (id BIGINT PRIMARY KEY AUTO_INCREMENT, k INT NOT NULL)"
	oneSecond  = 1 << 31 // in time ids
)

func timeOfID(id int64) time.Time { return time.Unix(id/oneSecond+1577836800, 0) }

// awaitCounters waits until some shards' counters of t have been checked since their servers started.
func (c *cluster) awaitCounters(shards ...int) {
	for _, i := range shards {
		c.shard(i).sees("1", "SELECT COUNT(last_id) FROM _shardgate_sequences WHERE name = 't' AND holder LIKE '%+'")
	}
}

func TestTimeIDs(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, timedRule).serve()
		a, b := g.connect(), g.serve().connect()
		a.fails(refused, strings.Replace(timedTable, "BIGINT", "INT", 1), "ids: time", "make it BIGINT")
		a.exec(timedTable)
		a.fails(refused, "ALTER TABLE t MODIFY id INT AUTO_INCREMENT", "ids: time")
		before := time.Now().Truncate(time.Second)
		if at := timeOfID(a.insert("INSERT INTO t (k) VALUES (0)")); at.Before(before) || at.After(time.Now()) {
			t.Errorf("an id of %v was generated at %v", at, before)
		}

		const counted = "SELECT COUNT(*), MIN(id) = LAST_INSERT_ID(), MAX(id) - MIN(id), MAX(id % 65535) FROM t WHERE id >= LAST_INSERT_ID()"
		rows := func(n int) string { return "INSERT INTO t (k) VALUES (0)" + strings.Repeat(", (1)", n-1) }
		b.exec("SET auto_increment_increment = 65535, auto_increment_offset = 7")
		for range 2 { // the second does not fit in the rest of the first one's second
			b.exec(rows(1500))
			b.expect(fmt.Sprint("1500 1 ", 1499*65535, " 7"), counted)
		}
		b.fails(refused, rows(2000), "at most 1792 rows")
		b.exec("SET auto_increment_increment = 1, auto_increment_offset = 1")

		// A counter that is ahead of the clock is what a clock that steps back leaves, too.
		given := a.insert("INSERT INTO t (k) VALUES (0)")
		b.fails(1062, fmt.Sprintf("INSERT INTO t VALUES (%d, 1)", given))
		given += 3600*oneSecond + 5<<27
		b.exec(fmt.Sprintf("INSERT INTO t VALUES (%d, 1), (5, 2)", given))
		for _, c := range []*client{a, b, g.serve().connect()} {
			if id := c.insert("INSERT INTO t (k) VALUES (3)"); id <= given {
				t.Errorf("generated %d after %d was inserted", id, given)
			}
		}
		a.expect("1", "SELECT COUNT(*) = COUNT(DISTINCT id) FROM t")
	})
}

func TestTimeIDsAreTurnedOnAndOffUnderLoad(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		plainRule := strings.Replace(timedRule, ", ids: time", "", 1)
		c := s.cluster(t, plainRule+"\nsmall: {key: id, algorithm: mod}")
		g, other := c.serve(), c.serve()
		a := g.connect()
		a.exec(timedTable, "CREATE TABLE small (id INT PRIMARY KEY AUTO_INCREMENT)")
		g.rewrite(strings.Replace(c.yaml(), "small: {", "small: {ids: time, ", 1))
		mentions(t, g.Reload(t.Context()), "small", "make it BIGINT")

		var writers sync.WaitGroup
		done := make(chan struct{})
		for k, writer := range []*client{g.connect(), other.connect()} {
			writers.Go(func() {
				for ticks := time.Tick(5 * time.Millisecond); ; <-ticks {
					select {
					case <-done:
						return
					default:
					}
					if err := writer.try("INSERT INTO t (k) VALUES (?), (?)", k, k+2); err != nil {
						t.Error(err)
					}
				}
			})
		}
		last := a.insert("INSERT INTO t (k) VALUES (0)")
		for _, rule := range []string{timedRule, plainRule, timedRule} {
			g.reload(strings.Replace(c.yaml(), plainRule, rule, 1))
			id := a.insert("INSERT INTO t (k) VALUES (0)")
			if id <= last || timeOfID(id).Before(time.Now().Add(-time.Minute)) {
				t.Errorf("under %s, id %d has followed %d", rule, id, last)
			}
			last = id
		}
		close(done)
		writers.Wait()
		a.expect("1", "SELECT COUNT(*) = COUNT(DISTINCT id) FROM t")
	})
}

func TestTimeIDsOutlastTheHomeShard(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		c := s.cluster(t, timedRule, servers[0], servers[0], servers[1], servers[1])
		g := c.serve()
		a, last := g.connect(), int64(0)
		insert := func(through *client) {
			t.Helper()
			id := through.insert("INSERT INTO t (k) VALUES (2), (3)")
			if id <= last {
				t.Errorf("id %d has followed %d", id, last)
			}
			last = id + 1
		}
		untilTheBandIs := func(band int64) {
			t.Helper()
			eventually(t, func() error {
				insert(a)
				return errorUnless(last>>27%16 == band)
			})
		}
		a.exec(timedTable)
		c.awaitCounters(0, 1, 2)
		insert(a)

		servers[0].Process().Freeze()
		untilTheBandIs(2)
		servers[0].Process().Thaw()
		untilTheBandIs(0)

		// A spare counter is checked again as soon as its server has restarted, and knows of the ids that are given.
		holder := c.shard(2).text("SELECT SUBSTRING_INDEX(holder, ':', 1) FROM _shardgate_sequences")
		must(t, servers[1].Restart(t.Context()))
		c.shard(2).sees("0", "SELECT holder LIKE '"+holder+":%' FROM _shardgate_sequences")
		last += 3600 * oneSecond
		a.sees("1", "SELECT COUNT(*) > 0 FROM t")
		a.exec(fmt.Sprintf("INSERT INTO t VALUES (%d, 0)", last))

		servers[0].Kill()
		untilTheBandIs(2)
		g.stop()
		late := c.serve().connect()
		insert(late)

		// That takes every shard, though.
		must(t, servers[1].Restart(t.Context()))
		late.sees("1", "SELECT COUNT(*) > 0 FROM t WHERE k = 2")
		late.fails(1429, "INSERT INTO t (k) VALUES (2)")
		must(t, servers[0].Restart(t.Context()))
		late.sees("1", "SELECT COUNT(*) > 0 FROM t")
		insert(late)
		late.expect("1", "SELECT COUNT(*) = COUNT(DISTINCT id) FROM t")
	})
}

func TestTimeIDsOutlastAMove(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "")
		g := c.servePlacement(placement{shards: "0 1 2", tables: timedRule})
		a, admin, last := g.connect(), g.admin(), int64(0)
		a.exec(timedTable)
		c.awaitCounters(0, 1, 2)
		g.save(placement{shards: "0 1 3", tables: timedRule})
		for _, step := range [][2]string{{"START", "ready"}, {"SWITCH", "switched"}, {"FINISH", "done"}} {
			admin.exec("RESHARD " + step[0])
			admin.reaches(step[1])
			id := a.insert("INSERT INTO t (k) VALUES (0), (1), (2)")
			if id <= last {
				t.Errorf("after %s, id %d has followed %d", step[0], id, last)
			}
			last = id + oneSecond
			a.exec(fmt.Sprintf("INSERT INTO t VALUES (%d, 2)", last))
		}
		c.shard(3).expect("1", "SELECT last_id >= ? FROM _shardgate_sequences", last) // in the place of shard 2
		a.expect("12", "SELECT COUNT(DISTINCT id) FROM t")
	})
}
