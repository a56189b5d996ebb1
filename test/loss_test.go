package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"shardgate/internal/sandbox"
)

const (
	backdating = "UPDATE _shardgate_marks SET number = IF(number = 0, 0, number - 300000000), latest = latest - 300000000 WHERE lane <> '-' ORDER BY number"

	sumOfT, sumOfU = "SELECT SUM(balance) FROM t", "SELECT SUM(balance) FROM u"
	rowsOfLog      = "SELECT COUNT(*) FROM _shardgate_marks WHERE kind = 1"
	rowsOfLanes    = "SELECT COUNT(*) FROM _shardgate_marks WHERE lane <> '-'"
	sweepsOften    = "transactions: {keep_decisions: 100ms}"
)

// twoBanks has the tables t and u, each with twelve accounts of 100, and no commit over several shards yet.
func (s *site) twoBanks(t *testing.T, servers ...*sandbox.Server) *cluster {
	if servers == nil {
		servers = []*sandbox.Server{s.servers[0], s.servers[1], s.servers[0]}
	}
	c := s.cluster(t, bankTable+"\nu: {key: id, algorithm: mod}", servers...)
	for i := range servers {
		shard := c.shard(i)
		for _, table := range []string{"t", "u"} {
			shard.exec("CREATE TABLE "+table+" (id INT PRIMARY KEY, balance INT NOT NULL)",
				"INSERT INTO "+table+valuesUpTo(12/len(servers), fmt.Sprintf("(# - 1) * %d + %d, 100", len(servers), i)))
		}
		shard.close()
	}
	return c
}

// pay moves 1 from an account of t, whose shard decides, to each of some others.
func (c *client) pay(from int, to ...int) {
	c.t.Helper()
	c.exec("BEGIN", fmt.Sprintf("UPDATE t SET balance = balance - %d WHERE id = %d", len(to), from))
	for _, id := range to {
		c.exec(fmt.Sprint("UPDATE t SET balance = balance + 1 WHERE id = ", id))
	}
	c.exec("COMMIT")
}

// awaitTorn waits until a proxy lists a number of torn transactions, and returns their lines.
func (g *runningProxy) awaitTorn(n int) (lines []string) {
	g.Helper()
	operator := g.admin()
	defer operator.close()
	eventually(g.T, func() error {
		text := operator.text("SHOW XA TRANSACTIONS")
		lines = slices.DeleteFunc(strings.Split(text, "; "), func(line string) bool { return !strings.Contains(line, " torn ") })
		if len(lines) != n {
			return fmt.Errorf("got %q; want %d that are torn", text, n)
		}
		return nil
	})
	return lines
}

func idOf(line string) string { return strings.Fields(line)[0] }

func acceptance(id string) string { return "RESOLVE XA '" + id + "' ACCEPT" }

// tornID returns the id that the refusal of an account's row names.
func (c *client) tornID(account int) string {
	c.t.Helper()
	c.fails(refused, fmt.Sprint(balanceOf, account), "statement on t", "ACCEPT")
	_, id, _ := strings.Cut(fmt.Sprint(c.try(fmt.Sprint(balanceOf, account))), "RESOLVE XA '")
	id, _, _ = strings.Cut(id, "'")
	return id
}

// backdate makes all the marks five minutes older. No proxy may be running.
func (c *cluster) backdate() {
	c.onShards(backdating)
}

// awaitNone waits until a query counts no rows on any shard.
func (c *cluster) awaitNone(query string) {
	c.Helper()
	for i := range c.shards {
		c.shard(i).sees("0", query)
	}
}

func TestARestoredShardsLostHalvesAreRefusedUntilAccepted(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.twoBanks(t)
		g := c.serve()
		c.extra = "transactions: {snapshots: off}"
		other := c.serve()
		client, operator := g.connect(), g.admin()
		client.pay(9, 10)
		restore := c.dumpShard(1)
		client.pay(1, 0)    // its decider is lost
		client.pay(3, 4, 5) // one of its two participants is
		client.pay(6, 7)
		client.pay(9, 11)
		restoreProperly := c.dumpShard(1)

		restore()
		began := time.Now()
		other.awaitTorn(3)
		for _, line := range g.awaitTorn(3) {
			equal(t, strings.HasSuffix(line, fmt.Sprintf(" torn shard %[1]s.s1 lacks its part %[1]s.t", c.name)), true)
		}
		equal(t, time.Since(began) < 5*time.Second, true)
		equal(t, g.metric("xa_torn_transactions"), 3)
		equal(t, strings.Contains(g.get("/"), "Torn transactions: 3"), true)
		for _, proxy := range []*runningProxy{g, other} {
			session := proxy.connect()
			for _, query := range []string{
				sumOfT, balanceOf + "0", balanceOf + "1", balanceOf + "5", "SELECT id FROM t WHERE id IN (2, 7) FOR UPDATE", "UPDATE t SET balance = 0 WHERE id = 4",
				"DELETE FROM t WHERE balance = 0", "REPLACE INTO t VALUES (7, 0)", "SELECT COUNT(*) FROM t JOIN u ON t.balance = u.id",
			} {
				session.fails(refused, query, "torn", "ACCEPT")
			}
			session.expect("100; 98; 101; 101", "SELECT balance FROM t WHERE id IN (2, 9, 10, 11) ORDER BY id")
			session.expect("1200", sumOfU)
			session.exec("START TRANSACTION WITH CONSISTENT SNAPSHOT")
			session.expect("1200", sumOfU)
			session.fails(refused, sumOfT)
			session.exec("COMMIT")
		}

		restoreProperly()
		g.awaitTorn(0)
		client.expect("1200", sumOfT)
		restore()
		g.awaitTorn(3)
		client.pay(9, 10)

		// One is accepted from the middle of its lane.
		first, second, third := client.tornID(0), client.tornID(5), client.tornID(7)
		equal(t, strings.Contains(operator.text("SHOW XA TRANSACTIONS '"+second+"'"), " torn "), true)
		client.fails(1227, acceptance(second))
		client.fails(1227, "RESOLVE XA ALL ACCEPT")
		operator.fails(1397, acceptance("lost:x"))
		operator.expect(c.name+".s1 accepted "+second+" "+c.name+".t", acceptance(second))
		client.expect("299", "SELECT SUM(balance) FROM t WHERE id IN (3, 4, 5)")
		operator.expect("", acceptance(second))
		other.awaitTorn(2)

		g.stop()
		log := &transcript{}
		c.extra, c.log = "", log
		g = c.serve()
		client = g.connect()
		equal(t, client.tornID(1), first)
		client.expect("101", balanceOf+"5")
		done := []<-chan error{g.admin().start(acceptance(third)), other.admin().start(acceptance(first)), other.admin().start(acceptance(third))}
		for _, reply := range done {
			must(t, <-reply)
		}
		g.awaitTorn(0)
		equal(t, strings.Count(log.String(), "has lost commits"), 1)
		client.pay(1, 0, 2)
		client.expect("1199", sumOfT)
	})
}

func TestAPromotedReplicasLostHalvesAreNoticed(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		old, heir := servers[0], servers[1]
		must(t, heir.Follow(t.Context(), old))
		c := s.twoBanks(t, s.servers[0], old, s.servers[1])
		c.replicas = map[*sandbox.Server][]*sandbox.Server{old: {heir}}
		g, other := c.serve(), c.serve()
		client := g.connect()
		client.pay(9, 10)
		must(t, heir.AwaitReplicated(t.Context(), old))
		root(t, heir).exec("STOP REPLICA")
		client.pay(1, 0)
		client.pay(3, 4, 5)
		other.connect().pay(6, 7)
		old.Kill()
		must(t, heir.Promote(t.Context()))

		other.awaitTorn(3)
		g.awaitTorn(3)
		client.fails(refused, sumOfT)
		client.sees("1200", sumOfU)
		client.pay(9, 10) // in a new lane, or it would fail

		// A shard that cannot be read keeps its losses.
		must(t, heir.Demote(t.Context()))
		g.admin().fails(1401, "RESOLVE XA ALL ACCEPT", "still torn")
		client.fails(refused, balanceOf+"0")
		must(t, heir.Promote(t.Context()))

		operator := g.admin()
		eventually(t, func() error { return operator.try("RESOLVE XA ALL ACCEPT") })
		client.expect("1199", sumOfT)
		other.awaitTorn(0)
		other.connect().pay(1, 0, 2)
		c.serve().connect().sees("1199", sumOfT)
	})
}

func TestLossesFromBeforeTheLogAreOneEntry(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.twoBanks(t)
		c.extra = sweepsOften
		g := c.serve()
		g.connect().pay(0, 1, 2)
		restore := c.dumpShard(1)
		g.connect().pay(0, 1)
		c.awaitNone(rowsOfLog)
		whole := c.dumpShard(1)

		// The lane is still there, but not its log.
		restore()
		line := g.awaitTorn(1)[0]
		equal(t, strings.HasSuffix(line, "too old or too many to list "+c.name+".t"), true)
		g.connect().expect("1200", sumOfU)
		whole()
		g.awaitTorn(0)

		// Nor is the lane.
		g.stop()
		c.backdate()
		g = c.serve()
		c.awaitNone(rowsOfLanes)
		g.stop()
		c.extra = ""
		g = c.serve()
		g.connect().pay(3, 4)
		g.stop()
		restore()
		c.shard(1).exec(backdating)
		g = c.serve()
		client, operator := g.connect(), g.admin()
		g.awaitTorn(2)
		equal(t, idOf(operator.text("SHOW XA TRANSACTIONS '"+idOf(line)+"'")), idOf(line))
		equal(t, client.tornID(9), idOf(line))
		client.expect("1200", sumOfU)
		client.expect("101", balanceOf+"2")
		client.exec("UPDATE u SET balance = balance + 1")

		operator.expect(c.name+".s1 accepted "+idOf(line)+" "+c.name+".t", acceptance(idOf(line)))
		client.expect("198", "SELECT SUM(balance) FROM t WHERE id IN (0, 1)")
		operator.exec(acceptance(client.tornID(4)))
		client.pay(1, 0, 2)
		client.expect("1198", sumOfT)

		// What is accepted is swept like all else.
		g.stop()
		c.backdate()
		c.extra = sweepsOften
		g = c.serve()
		c.awaitNone(rowsOfLanes)
		g.admin().expect("", "RESOLVE XA ALL ACCEPT")
		g.connect().expect("1198", sumOfT)
	})
}

func TestEvidenceOutlastsTheSweeper(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.twoBanks(t)
		g := c.serve()
		restore := c.dumpShard(1)
		g.connect().pay(0, 1)
		g.stop()
		restore()
		c.backdate()
		c.extra = sweepsOften
		g = c.serve()
		client := g.connect()
		id := client.tornID(0)
		for range 3 {
			client.pay(3, 4, 5)
			c.shard(0).sees(id, "SELECT gtrid FROM _shardgate_marks WHERE kind = 1") // the later one goes
		}
		equal(t, c.serve().connect().tornID(1), id)
	})
}

func TestAPreparedBranchIsNoLoss(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable).openBank()
		log := &transcript{}
		c.extra, c.log = sweepsOften, log
		g, n := c.serveThrough()
		client := g.connect()
		client.beginTransfer()
		sprung := n.set("COMMIT", true, func(*link) { n.freeze() })
		client.start("COMMIT")
		<-sprung
		c.serve().admin().expect("", "RESOLVE XA ALL ACCEPT") // which looks at once
		c.awaitPrepared(0)
		c.awaitNone(rowsOfLog)
		equal(t, strings.Count(log.String(), "has lost commits"), 0)
		n.do(n.die)
	})
}

func TestMarksAreFoldedUnderReadersAndCommits(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.twoBanks(t)
		for i := range 4 {
			g := c.serve()
			g.connect().pay(i, i+1)
			g.stop()
		}
		c.backdate()
		log := &transcript{}
		c.log = log
		g := c.serve()
		advance, stop := g.keepBusy(3, func(c *client, session, turn int) {
			if session == 0 {
				c.expect("1200", sumOfT)
				return
			}
			equal(t, c.try(fmt.Sprintf("UPDATE t SET balance = balance + IF(id = %[1]d, 1, -1) WHERE id IN (%[1]d, %[1]d + 1)", 4*session+turn%3)), nil)
		})
		advance()
		c.extra = sweepsOften
		c.serve()
		c.serve()
		c.awaitNone("SELECT COUNT(*) FROM _shardgate_marks WHERE lane <> '-' AND latest < (UNIX_TIMESTAMP() - 200) * 1000000")
		advance()
		stop()
		c.awaitNone(rowsOfLog)
		equal(t, strings.Count(log.String(), "has lost commits"), 0)
		equal(t, g.metric("half_commit_rollbacks_total"), 0)
	})
}

func TestAMoveWaitsForTornTransactionsAndLeavesNoMarks(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.twoBanks(t)
		c.extra = sweepsOften
		g := c.serve()
		operator := g.admin()
		restore := c.dumpShard(1)
		operator.pay(0, 1, 2)
		restore()
		eventually(t, func() error { return errorUnless(g.metric("xa_torn_transactions") > 0) })
		operator.fails(refused, "RESHARD SWITCH", "torn")
		operator.fails(refused, "RESHARD FINISH", "torn")
		operator.exec("RESOLVE XA ALL ACCEPT")

		shrunk := placement{shards: "0 1", tables: c.tables}
		g.save(shrunk)
		operator.exec("RESHARD START")
		operator.completesMove()
		operator.expect("1199", sumOfT)
		g.stop()
		c.shards = c.shards[:2]
		c.backdate()
		c.servePlacement(shrunk).admin().expect("", "RESOLVE XA ALL ACCEPT")
		c.awaitNone(rowsOfLanes)
	})
}

func TestAReadThatMeetsALossFirstIsRefusedToo(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.twoBanks(t)
		g, shard := c.serve(), c.shard(1)
		client, operator := g.connect(), g.admin()
		afterAWrite := []string{"SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "BEGIN", "UPDATE t SET balance = 0 WHERE id = 11"}
		for _, opening := range [][]string{nil, {"BEGIN"}, afterAWrite} {
			client.pay(0, 1)
			client.exec(opening...)
			shard.exec("DELETE FROM _shardgate_marks")
			client.fails(refused, sumOfT, "torn")
			client.exec("ROLLBACK")
			operator.exec("RESOLVE XA ALL ACCEPT")
		}
	})
}

func TestVeryManyLossesAreListedInPart(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.twoBanks(t)
		c.extra = sweepsOften
		c.serve().stop()
		shard := c.shard(0)
		for lane, commits := range map[string]int{"a": 9000, "b": 3000} {
			var rows []string
			for n := 1; n <= commits; n++ {
				rows = append(rows, fmt.Sprintf("(1, '%[1]s', %[2]d, %[2]d, ' 1=%[2]d', '%[1]s%[2]d', ' 0,%[1]s/%[2]x/1 1,%[1]s/%[2]x/1')", lane, n))
			}
			shard.exec(fmt.Sprintf("INSERT INTO _shardgate_marks VALUES (0, '%s', 0, %[2]d, ' 1=%[2]d', NULL, NULL), %s", lane, commits, strings.Join(rows, ", ")))
		}
		g := c.serve()
		lines := g.awaitTorn(9001)
		equal(t, strings.HasSuffix(lines[9000], "too many to list "+c.name+".b"), true)
		equal(t, strings.Contains(g.get("/"), "lists 8951 more"), true)
		g.connect().expect("1200", sumOfT)
		g.admin().exec(acceptance("a17"), acceptance(idOf(lines[9000])))
		g.awaitTorn(8999)
		g.admin().exec("RESOLVE XA ALL ACCEPT")
		c.awaitNone(rowsOfLanes)
		g.admin().expect("", "RESOLVE XA ALL ACCEPT")
	})
}
