package test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"shardgate/internal/admin"
	"shardgate/internal/sandbox"
)

const rowsOfDecisions = "SELECT COUNT(*) FROM _shardgate_decisions WHERE gtrid <> ''"

// awaitSweeps waits until shard 0 has trimmed some new commits of u. They write to the accounts that are given.
func (c *cluster) awaitSweeps(client *client, accounts string) {
	c.Helper()
	shard := c.shard(0)
	for range 3 {
		client.exec("UPDATE u SET balance = balance + 1 WHERE id IN (" + accounts + ")")
		shard.sees("0", rowsOfLog+" AND writes LIKE '%,u/%'")
	}
}

func TestMendingByTheBinaryLogUnderAProxy(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		server := s.spare(t)
		c := s.twoBanks(t, s.servers[0], server, s.servers[1])
		client, dump, reader := "mariadb", "mariadb-dump", "mariadb-binlog"
		dumping, reading := []string{"--single-transaction", "--flush-logs", "--databases", c.schema(1)}, []string{"--read-from-remote-server"}
		if s.flavor == sandbox.MySQL {
			client, dump, reader = "mysql", "mysqldump", "mysqlbinlog"
			dumping, reading = append(dumping, "--set-gtid-purged=OFF"), append(reading, "--skip-gtids")
		}
		g := c.serve()
		g.connect().pay(1, 0)
		g.stop()
		backup := runTool(t, server.Tool(t.Context(), dump, dumping...), nil)
		owner := root(t, server)
		files := strings.Split(owner.text("SHOW BINARY LOGS"), "; ")
		c.extra = sweepsOften
		g = c.serve()
		c.awaitNone(rowsOfLog)
		c.awaitNone(rowsOfDecisions)
		g.connect().pay(3, 4)
		events := runTool(t, server.Tool(t.Context(), reader, append(reading, strings.Fields(files[len(files)-1])[0])...), nil)
		if s.flavor != sandbox.MySQL {
			owner.exec("SET GLOBAL gtid_strict_mode = 0")
		}

		owner.exec("SET GLOBAL read_only = ON")
		runTool(t, server.Tool(t.Context(), client), backup)
		owner.exec("SET GLOBAL read_only = OFF") // too early, so that the sweeper could get at it
		g.awaitTorn(1)
		c.awaitSweeps(g.connect(), "0, 2")
		runTool(t, server.Tool(t.Context(), client, "--binary-mode"), events)
		g.awaitTorn(0)
		g.connect().expect("1200", sumOfT)
	})
}

func TestMendingBelievesAReadOnlyPeer(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		peer := s.spare(t)
		c := s.cluster(t, bankTable, s.servers[0], peer, s.servers[0]).openBank()
		rollback := "RESOLVE XA '" + c.loseDecision() + "' ROLLBACK"
		shard := root(t, peer)
		shard.exec("SET GLOBAL read_only = ON", "USE "+c.schema(1))
		shard.exec("UPDATE _shardgate_marks SET latest = latest - 1 WHERE kind = 0") // as if it had not committed
		c.serve().admin().fails(1399, rollback, "s1", "is not lost")
		shard.exec("UPDATE _shardgate_marks SET latest = latest + 1 WHERE kind = 0")
		c.shard(2).sees("110", balances)
	})
}

func TestMendingABranchWhosePeersHaveFoldedIt(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		old, heir := servers[0], servers[1]
		must(t, heir.Follow(t.Context(), old))
		c := s.cluster(t, bankTable, s.servers[0], old, s.servers[1]).openBank()
		g, n := c.serveThrough()
		payer := g.connect()
		payer.beginTransfer()
		sprung := n.set("COMMIT", true, func(*link) { n.die() })
		payer.start("COMMIT")
		<-sprung
		g.stop()
		must(t, heir.AwaitReplicated(t.Context(), old))
		root(t, heir).exec("STOP REPLICA")
		g = c.serve()
		c.awaitPrepared(0)
		g.stop()
		c.backdate()
		c.extra = sweepsOften
		g = c.serve()
		c.awaitNone(rowsOfLanes)
		c.awaitNone(rowsOfDecisions)
		g.stop()
		old.Kill()
		must(t, heir.Promote(t.Context()))
		c.shards[1] = heir

		// The branch could not be backdated, so the fold moves forward. A sum that is off stands for further commits.
		peers := []*client{c.shard(0), c.shard(2)}
		for _, peer := range peers {
			peer.exec("UPDATE _shardgate_marks SET latest = latest + 300000000, counts = CONCAT(counts, ' 1=7') WHERE lane = '-'")
		}
		g = c.serve()
		eventually(t, func() error { return errorUnless(g.metric("xa_oldest_unresolved_seconds") > 1) })
		mentions(t, errors.New(g.admin().text("SHOW XA TRANSACTIONS")), "unknown it is so old", "RESOLVE XA")
		peers[0].exec("UPDATE _shardgate_marks SET counts = LEFT(counts, LENGTH(counts) - 4) WHERE lane = '-'")
		c.shard(1).sees("110", balances)
	})
}

func TestMendingAnOldLossLeavesOtherTablesAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.twoBanks(t)
		c.extra = sweepsOften
		g := c.serve()
		client := g.connect()
		client.exec("UPDATE u SET balance = balance + 1 WHERE id IN (0, 1)")
		restore := c.dumpShard(1)
		client.pay(1, 0)
		c.awaitNone(rowsOfLog)
		restore()
		line := g.awaitTorn(1)[0]
		equal(t, strings.HasSuffix(line, "to list "+c.name+".t"), true)
		c.awaitSweeps(client, "0, 1")
		c.serve().connect().expect("1208", sumOfU)
		g.admin().fails(1399, "RESOLVE XA '"+idOf(line)+"' ROLLBACK", "is torn", "ACCEPT")
		g.admin().exec(acceptance(idOf(line)))
		c.awaitNone("SELECT COUNT(*) FROM _shardgate_marks WHERE kind = 3")
	})
}

func TestATornTransactionIsCalledSoEverywhere(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.twoBanks(t)
		log := &transcript{}
		c.log = log
		g := c.serve()
		operator := g.admin()
		restore := c.dumpShard(1)
		operator.pay(1, 0)
		restore()
		id := idOf(g.awaitTorn(1)[0])
		operator.fails(1399, "RESOLVE XA '"+id+"' COMMIT", "is torn", "ACCEPT")
		operator.fails(1399, "RESOLVE XA '"+id+"' ROLLBACK", "is torn", "ACCEPT")
		mentions(t, errors.New(operator.text("CHECK SHARDS")), c.name+" t torn s1", id)
		_, warnings, _ := admin.Check(t.Context(), c.load(c.yaml()))
		mentions(t, errors.New(fmt.Sprint(warnings)), id+"' is torn")

		operator.expect(fmt.Sprintf("%s.s1 accepted %s %[1]s.t", c.name, id), acceptance(id))
		mentions(t, errors.New(log.String()), "accepted by hand", id, c.name+".t")
		mentions(t, errors.New(operator.text("SHOW XA TRANSACTIONS '"+id+"'")), " committed")
		operator.expect("", "CHECK SHARDS")

		const complaint = "cannot be checked for lost commits"
		before := strings.Count(log.String(), complaint) // the restore has dropped the table for a moment
		c.shard(2).exec("INSERT INTO _shardgate_marks VALUES (0, 'a', 0, 1, 'damaged', NULL, NULL)")
		operator.exec("RESOLVE XA ALL ACCEPT", "RESOLVE XA ALL ACCEPT")
		equal(t, strings.Count(log.String(), complaint)-before, 1)
	})
}
