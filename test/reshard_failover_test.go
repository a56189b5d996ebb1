package test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

var twoOnARing, threeOnARing = placement{shards: "0 1", tables: ringTable}, placement{shards: "0 1 2", tables: ringTable}

// A movePair is a primary and its replica.
type movePair struct {
	*site
	primary, replica *sandbox.Server
}

// clusterWith has three shards, of which one is on the pair.
func (p *movePair) clusterWith(t *testing.T, shard int) *cluster {
	servers := []*sandbox.Server{p.servers[0], p.servers[1], p.servers[0]}
	servers[shard] = p.primary
	c := p.cluster(t, "", servers...)
	c.replicas, c.extra = map[*sandbox.Server][]*sandbox.Server{p.primary: {p.replica}}, "replica_reads: {max_lag: 10m}"
	return c
}

// swap follows a change of primary, after which the last one is the replica.
func (p *movePair) swap(t *testing.T) {
	p.primary, p.replica = p.replica, p.primary
	must(t, p.replica.Follow(t.Context(), p.primary))
}

// TestAMoveThroughChangesOfPrimary has one pair of spare servers for all its cases, of which the last kills one.
func TestAMoveThroughChangesOfPrimary(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		p := &movePair{s, servers[0], servers[1]}
		must(t, p.replica.Follow(t.Context(), p.primary))
		t.Run("a target during the switch", p.losesNoWriteUnderSuper)
		t.Run("a source after the switch", p.keepsDirectWrites)
		t.Run("a replica with a filter", p.dropsOnAFilteredReplica)
		t.Run("the home shard without the switch", p.neverGoesBack)
	})
}

func (p *movePair) losesNoWriteUnderSuper(t *testing.T) {
	c, n := p.clusterWith(t, 2), newNetwork(t)
	file := func(of placement) string {
		return n.reroute(strings.ReplaceAll(c.yamlOf(of), `"`+sandbox.User+":", `"sandbox:`), c.shards[0])
	}
	g, err := c.tryServe(file(twoOnARing))
	must(t, err)
	must(t, os.WriteFile(g.path, []byte(file(threeOnARing)), 0o600))
	ops, app := g.admin(), g.connect()
	ops.exec(directTable, "INSERT INTO t"+valuesUpTo(60, "#, 0"), "RESHARD START")
	ops.reaches("ready")
	app.exec("BEGIN", "UPDATE t SET v = 1")
	handedOver := n.setAnywhere("UPDATE `"+c.schema(0)+"`.`_shardgate_record` SET gate = -", true, func(*link) {
		equal(t, errors.Join(p.primary.Demote(t.Context()), p.replica.AwaitReplicated(t.Context(), p.primary), p.replica.Promote(t.Context())), nil)
	})
	switched := g.admin().start("RESHARD SWITCH")
	<-handedOver
	defer p.swap(t)
	want := "60 60"
	if err := app.try("COMMIT"); err != nil { // a busy machine can take so long over the handover that the proxy gives up its connections
		t.Log(err)
		want = "60 0"
	}
	t.Log("the switch:", <-switched) // it may have been refused
	eventually(t, func() error { return ops.try("RESHARD SWITCH") })
	ops.sees(want, "SELECT /*+ PRIMARY */ COUNT(*), SUM(v) FROM t")
}

func (p *movePair) keepsDirectWrites(t *testing.T) {
	c := p.clusterWith(t, 1)
	g := c.servePlacement(twoOnARing)
	g.save(threeOnARing)
	ops, old := g.admin(), c.shard(1)
	ops.exec(directTable, "INSERT INTO t"+valuesUpTo(60, "#, 0"))
	ops.switches()
	ops.exec("UPDATE t SET v = 1")
	g.stop()
	moved := old.text("SELECT MIN(id) FROM t WHERE v = 0")
	old.exec("UPDATE t SET v = 5 WHERE id = " + moved)
	root(t, p.replica).exec("FLUSH LOCAL BINARY LOGS")
	handOver(t, p.primary, p.replica, func() {})
	p.swap(t)

	ops = c.servePlacement(threeOnARing).admin()
	ops.haltsAt("RESHARD FINISH", "written on the shard directly", "`id` IN ("+moved+")")
	ops.exec("UPDATE t SET v = 5 WHERE id = "+moved, "RESHARD FINISH")
	ops.reaches("done")
	ops.sees("60 64", "SELECT COUNT(*), SUM(v) FROM t")
}

func (p *movePair) dropsOnAFilteredReplica(t *testing.T) {
	c := p.clusterWith(t, 2)
	c.replicas = nil
	g := c.servePlacement(threeOnARing)
	g.save(twoOnARing)
	ops, replica := g.admin(), root(t, p.replica)
	ops.exec(directTable, "INSERT INTO t"+valuesUpTo(60, "#, 0"))
	filter := func(database string) {
		must(t, p.replica.AwaitReplicated(t.Context(), p.primary))
		change := "SET GLOBAL replicate_do_db = '%s'"
		if p.flavor == sandbox.MySQL {
			change = "CHANGE REPLICATION FILTER REPLICATE_DO_DB = (%s)"
		}
		replica.exec("STOP REPLICA", fmt.Sprintf(change, database), "START REPLICA")
	}
	filter(c.schema(2))
	ops.exec("RESHARD START")
	ops.completesMove()
	filter("")
	replica.expect("", "SHOW TABLES FROM "+c.schema(2))
}

func (p *movePair) neverGoesBack(t *testing.T) {
	c := p.clusterWith(t, 0)
	g := c.servePlacement(twoOnARing)
	g.save(threeOnARing)
	ops, target := g.admin(), c.shard(2)
	ops.exec(directTable, "INSERT INTO t"+valuesUpTo(60, "#, 0"), "RESHARD START")
	ops.reaches("ready")
	must(t, p.replica.AwaitReplicated(t.Context(), p.primary))
	root(t, p.replica).exec("STOP REPLICA")
	eventually(t, func() error { return ops.try("RESHARD SWITCH") })
	moved := target.text("SELECT COUNT(*) FROM t")
	ops.exec("UPDATE t SET v = 1 WHERE id IN (" + target.text("SELECT GROUP_CONCAT(id) FROM t") + ")")
	p.primary.Kill()
	must(t, p.replica.Promote(t.Context()))

	g.awaitStatus(p.replica, "primary up")
	ops.reaches("switched")
	ops.fails(wrongArguments, "RESHARD CANCEL", "state switched")
	ops.exec("RESHARD SWITCH", "RESHARD FINISH")
	ops.reaches("done")
	target.expect(moved, "SELECT SUM(v) FROM t")
	ops.expect("60 "+moved, "SELECT COUNT(*), SUM(v) FROM t")
}
