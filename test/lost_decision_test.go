package test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

// loseDecision commits a transfer on its decider and on shard 1, cuts off the XA COMMIT of shard 2, and restores the decider from before.
// No proxy is left running. It returns the transaction's id.
func (c *cluster) loseDecision() (id string) {
	c.serve().stop() // which gives the shards their records
	restore := c.dumpShard(0)
	c.strand()
	id = c.shard(0).text("SELECT gtrid FROM _shardgate_decisions")
	c.commitBranch(id, 1)
	restore()
	return id
}

// commitBranch sends one shard the XA COMMIT that its proxy would have.
func (c *cluster) commitBranch(id string, shard int) {
	for _, name := range c.prepared() {
		if bqual := strings.TrimPrefix(name, id); strings.Split(bqual, ":")[1] == fmt.Sprint(shard) {
			operator := root(c.T, c.shards[shard])
			operator.sees("0", "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE ID = "+strings.Split(bqual, ":")[3])
			eventually(c.T, func() error { return operator.try(fmt.Sprintf("XA COMMIT '%s', '%s', %d", id, bqual, 0x534701)) })
			c.shard(shard).sees("110", balances)
		}
	}
}

func TestRecoveryFollowsAPeerThatHasCommitted(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable, s.servers[0], s.servers[1], s.servers[0]).openBank()
		id := c.loseDecision()
		g := c.serve()
		c.awaitPrepared(0)
		equal(t, c.onShards(balances), []string{"100", "110", "110"})
		c.shard(0).expect(id+" 1", "SELECT gtrid, committed FROM _shardgate_decisions")
		g.admin().fails(1399, "RESOLVE XA '"+id+"' ROLLBACK")
	})
}

func TestRecoveryWaitsForAPeerThatIsDown(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		spares := s.spares(t, 3)
		decider, peer, holder := spares[0], spares[1], spares[2]
		c := s.cluster(t, bankTable, decider, peer, holder).openBank()
		id := c.loseDecision()
		peer.Kill()
		g := c.serve()
		operator := g.admin()
		eventually(t, func() error { return errorUnless(g.metric("xa_oldest_unresolved_seconds") > 2) })
		mentions(t, errors.New(operator.text("SHOW XA TRANSACTIONS")), id, "unknown shard s1 may have committed it")
		c.shard(0).expect("", "SELECT gtrid FROM _shardgate_decisions")

		t.Log("the peer's word is enough while the decider is down")
		root(t, holder).exec("SET GLOBAL read_only = ON") // which keeps recovery from acting
		decider.Kill()
		must(t, peer.Restart(t.Context()))
		eventually(t, func() error {
			return errorUnless(strings.Contains(operator.text("SHOW XA TRANSACTIONS '"+id+"'"), ".s2 committed"))
		})
		operator.fails(1399, "RESOLVE XA '"+id+"' ROLLBACK", "is committed")
		root(t, holder).exec("SET GLOBAL read_only = OFF")
		c.shard(2).sees("110", balances)
	})
}

// The proxy is frozen from the decider's COMMIT on. Meanwhile another commits one branch, and the decider is restored.
func TestACoordinatorFollowsAPeerThatHasCommitted(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable, s.servers[0], s.servers[1], s.servers[0]).openBank()
		g, n := c.serveThrough()
		client := g.connect()
		client.beginTransfer()
		sprung := n.set("COMMIT", true, func(*link) {
			n.cutAll()
			n.freeze()
		})
		reply := client.start("COMMIT")
		<-sprung
		decider := c.shard(0)
		decider.sees("80", balances)
		c.commitBranch(decider.text("SELECT gtrid FROM _shardgate_decisions"), 1)
		decider.exec("DELETE FROM _shardgate_decisions", "DELETE FROM _shardgate_marks", "UPDATE t SET balance = 100")
		n.do(n.mend)
		must(t, <-reply)
		c.awaitPrepared(0)
		equal(t, c.onShards(balances), []string{"100", "110", "110"})
	})
}
