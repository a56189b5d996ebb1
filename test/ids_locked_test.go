package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestADumpWithARowToAStatementIsCheckedInFewQueries(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, network := s.cluster(t, ticketsRule).serveThrough()
		w := g.twin()
		w.agree(tickets, "INSERT INTO t"+valuesUpTo(1200, "100 + 2 * #, 1, 0"), "LOCK TABLES t WRITE")
		give := func(first, last int) { // to another shard than the even ids are on
			for id := first; id <= last; id += 2 {
				w.alike(fmt.Sprintf("INSERT INTO t VALUES (%d, 0, 0)", id))
			}
		}
		give(1, 1)
		network.do(func() { network.overhears = true })
		sent := network.sent(func() { give(3, 199) })
		extra := slices.DeleteFunc(sent, func(sql string) bool { return !strings.Contains(sql, "FORCE INDEX") && sql != "BEGIN" })
		if len(extra) == 0 || len(extra) > 25 {
			t.Errorf("99 rows took %d further queries: %q", len(extra), extra)
		}

		for _, first := range []int{201, 2185, 2491} { // among the ids that were read ahead, at their end, and after the last
			give(first, first+10)
			give(first+11, first+11)
		}
		give(301, 311)
		give(2301, 2301)
		give(2302, 2302)
		for i, change := range []string{"UPDATE t SET id = %d WHERE id = 102 + 2 * %d", "INSERT INTO t VALUES (%d, 1, %d), (1 - 3000 - %[2]d, 1, 0)"} {
			first := 3001 + 100*i
			give(first, first+10)
			w.alike(fmt.Sprintf(change, first+12, i))
			give(first+12, first+12)
		}
		w.alike("SET autocommit = 0", "DELETE FROM t WHERE id = 420")
		give(401, 411)
		w.alike("ROLLBACK", "INSERT INTO t VALUES (420, 0, 0)", "UNLOCK TABLES", "SELECT * FROM t ORDER BY id")
	})
}

func TestAnIDStaysUniqueWhenItsTableLockIsLost(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, network := s.cluster(t, ticketsRule).serveThrough()
		other, blocker := g.connect(), g.shard(1)
		other.exec(tickets)
		for id, verb := range map[int]string{10: "INSERT", 20: "INSERT IGNORE"} {
			holder, locker := g.connect(), make(chan *link, 1)
			network.set("SELECT TRUE AND GET_LOCK", false, func(l *link) { locker <- l })
			holder.exec("LOCK TABLES t WRITE")
			blocker.exec("BEGIN", "SELECT * FROM t FOR UPDATE")
			late := holder.start(fmt.Sprintf("%s INTO t VALUES (%d, 1, 0)", verb, id))
			g.awaitsRowLock("INSERT")
			(<-locker).cut()
			other.exec(fmt.Sprintf("INSERT INTO t VALUES (%d, 2, 0)", id))
			blocker.exec("COMMIT")
			equal(t, errorNumber(<-late), map[string]uint16{"INSERT": 1062}[verb])
		}
		other.expect("10 2; 20 2", "SELECT id, k FROM t ORDER BY id")
	})
}
