package test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"shardgate/internal/admin"
)

const (
	ownTablesOfShard = "SELECT SUBSTRING(TABLE_NAME, 12) FROM information_schema.TABLES " +
		"WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME LIKE '\\_shardgate%' ORDER BY 1"
	tablesOfFormat1 = "decisions; gate; heartbeats; locks; move; record; sequences; waits"
	tablesOfFormat3 = "decisions; entries; heartbeats; intents; locks; marks; move; pending_ids; record; sequences; waits"

	formatOfShard = "SELECT format, epoch FROM _shardgate_record"
	movesOne      = "UPDATE t SET balance = balance + IF(id = 0, -1, 1) WHERE id IN (0, 1)"
	shutOut       = "this proxy does not have the new one"
)

// bankOfRelease has a bank served by the first release, whose statements do not wait long for a placement.
func (c *cluster) bankOfRelease(program string) *release {
	c.extra += "\npool: {wait_timeout: 700ms}"
	defer func() { c.extra = "" }()
	return c.serveRelease(program, placement{shards: "0 1 2 3"[:2*len(c.shards)-1], tables: bankTable})
}

func (c *cluster) expectOnShards(want, query string) {
	c.Helper()
	equal(c.T, c.onShards(query), slices.Repeat([]string{want}, len(c.shards)))
}

func (c *cluster) expectMigrated() {
	c.Helper()
	c.expectOnShards("3 3", formatOfShard)
	c.expectOnShards(tablesOfFormat3, ownTablesOfShard)
}

func (r *release) logs(part string) {
	r.Helper()
	eventually(r.T, func() error {
		text, err := os.ReadFile(r.output.Name())
		return errors.Join(err, errorUnless(strings.Contains(string(text), part)))
	})
}

func TestTheFirstReleaseIsShutOut(t *testing.T) {
	program := buildFirstRelease(t)
	onBoth(t, func(t *testing.T, s *site) {
		for _, isFrozen := range []bool{false, true} {
			c := s.cluster(t, bankTable).openBank()
			old := c.bankOfRelease(program)
			open, clients := connect(t, old.dsn), newCrowd(t)
			open.exec("BEGIN", "UPDATE t SET balance = balance - 5 WHERE id = 2", "UPDATE t SET balance = balance + 5 WHERE id = 3")
			for range 3 {
				busy := connect(t, old.dsn)
				clients.repeat(func(int) error {
					_ = busy.try(movesOne) // the balances tell
					return nil
				})
			}
			clients.await(5)
			if isFrozen {
				old.Freeze()
			}

			today := c.serve().connect()
			today.expect("400", "SELECT SUM(balance) FROM t")
			left := today.text(balances + " FOR UPDATE")
			old.Thaw()
			clients.await(2)
			clients.stop()
			equal(t, open.try("COMMIT") != nil, true)
			late := connect(t, old.dsn)
			late.fails(1429, movesOne, shutOut)
			late.fails(1429, "UPDATE t SET balance = 0 WHERE id = 2", shutOut)
			old.logs("set up by a newer shardgate")
			today.expect(left, balances+" FOR UPDATE")
			equal(t, strings.HasSuffix(left, "; 100; 100"), true)
			c.awaitPrepared(0)

			old.Kill()
			output, err := exec.Command(program, "serve", "--config", old.path).CombinedOutput()
			mentions(t, fmt.Errorf("%w: %s", err, output), "exit status 1", "its format is 3, and this one reads 1")
		}
	})
}

func TestAMigrationFromTheFirstReleaseMayStopAnywhere(t *testing.T) {
	program := buildFirstRelease(t)
	onBoth(t, func(t *testing.T, s *site) {
		for _, stopsAt := range []string{"CREATE TABLE", "ALTER TABLE", "DELETE FROM", "UPDATE `", "KILL", "DROP TABLE"} {
			c := s.cluster(t, bankTable, s.servers[0], s.servers[1]).openBank()
			old := c.bankOfRelease(program)
			client := connect(t, old.dsn)
			client.exec(movesOne)
			notes, _, err := admin.Check(t.Context(), c.load(c.yaml()))
			must(t, err)
			mentions(t, errors.New(strings.Join(notes, "\n")), "has format 1")
			c.expectOnShards(tablesOfFormat1, ownTablesOfShard)

			n := newNetwork(t)
			if stopsAt == "DELETE FROM" {
				stopsAt += " `" + c.schema(0) // the decider's
			}
			sprung := n.setAnywhere(stopsAt, false, func(*link) { n.die() })
			dead, err := c.tryServe(n.reroute(c.yaml(), c.backends()...))
			must(t, err)
			<-sprung
			dead.stop()
			if strings.HasPrefix(stopsAt, "DELETE") {
				client.fails(1136, movesOne) // its connections are not needed to stop it
			}

			var starts sync.WaitGroup
			proxies := make([]*runningProxy, 2)
			for i := range proxies {
				starts.Go(func() { proxies[i] = c.serve() })
			}
			starts.Wait()
			equal(t, client.try("UPDATE t SET balance = 0 WHERE id = 1") != nil, true)
			for _, g := range proxies {
				g.connect().exec(movesOne)
				g.stop()
			}
			equal(t, c.onShards(balances), []string{"97", "103"})
			c.expectMigrated()
			old.Kill()
		}
	})
}

// strandRelease has the first release die in a transfer.
func (c *cluster) strandRelease(program string, stop step) {
	old := c.bankOfRelease(program)
	client := connect(c.T, old.dsn)
	client.beginTransfer()
	sprung := old.network.set(stop.prefix, stop.after, func(*link) { old.network.die() })
	client.start("COMMIT")
	<-sprung
	old.Kill()
	c.awaitPrepared(2)
}

func TestNoHalfOfACommitOfTheFirstReleaseShowsWhenAShardComesLate(t *testing.T) {
	program := buildFirstRelease(t)
	onBoth(t, func(t *testing.T, s *site) {
		late := s.spare(t)
		for _, which := range []int{0, 1} { // the decider, and a branch
			servers := slices.Repeat(s.servers[:1], 4)
			servers[which] = late
			c := s.cluster(t, bankTable, servers...).openBank()
			c.strandRelease(program, step{"COMMIT", true, true})
			late.Kill()
			client := c.serve().connect()
			client.expect("100", balanceOf+"3")
			restarted := make(chan error)
			go func() { restarted <- late.Restart(t.Context()) }()
			var sum string
			eventually(t, func() (err error) {
				sum, err = client.tryText(sumOfAll)
				return err
			})
			equal(t, sum, "400")
			must(t, <-restarted)
		}
	})
}

func TestBranchesThatHoldTheGateOfTheFirstRelease(t *testing.T) {
	program := buildFirstRelease(t)
	onBoth(t, func(t *testing.T, s *site) {
		for _, stop := range []step{{"COMMIT", true, true}, {"COMMIT", false, false}} {
			c := s.cluster(t, bankTable).openBank()
			c.extra = "transactions: {snapshots: cluster}"
			c.strandRelease(program, stop)
			today := c.serve().admin()
			today.expect(stop.balances(), balances)
			c.awaitPrepared(0)
			today.exec("CREATE TABLE brings_a_refresh (id INT)")
			c.expectMigrated()
		}
	})
}

func TestAShardOfTheFirstReleaseThatComesLate(t *testing.T) {
	program := buildFirstRelease(t)
	onBoth(t, func(t *testing.T, s *site) {
		late := s.spare(t)
		c := s.cluster(t, bankTable, s.servers[0], late).openBank()
		c.bankOfRelease(program).Kill()
		restore := c.dumpShard(1)

		t.Log("it is down at the start")
		late.Kill()
		client := c.serve().connect()
		client.exec("UPDATE t SET balance = 50 WHERE id = 0")
		must(t, late.Restart(t.Context()))
		client.sees("100", "SELECT balance FROM t WHERE id = 1")
		c.expectMigrated()

		t.Log("it is restored under a running proxy")
		restore()
		late.Kill()
		must(t, late.Restart(t.Context()))
		client.sees("100", "SELECT balance FROM t WHERE id = 1")
		c.expectMigrated()
		client.exec(movesOne)
		client.expect("49; 101", balances)

		t.Log("a dump is loaded over it")
		shard := c.shard(1)
		shard.exec("UPDATE _shardgate_record SET format = 1, epoch = 1")
		shard.sees("3 3", formatOfShard)
		shard.expect("0", "SELECT COUNT(*) FROM _shardgate_marks")
	})
}

func TestAReplicaOfTheFirstReleaseTakesNoReads(t *testing.T) {
	program := buildFirstRelease(t)
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		primary, replica := servers[0], servers[1]
		c := s.replicated(t, servers)
		c.bankOfRelease(program).Kill()
		c.shard(0).exec("DELETE FROM _shardgate_heartbeats")
		must(t, replica.AwaitReplicated(t.Context(), primary))
		root(t, replica).exec("STOP REPLICA")
		c.extra = roomy + "}"
		g := c.serve()
		client := g.connect()
		const sum = "SELECT SUM(balance), MIN(@@server_id), MAX(@@server_id) FROM t"
		onPrimary := fmt.Sprintf("200 %s %[1]s", id(primary))
		client.expect(onPrimary, sum)

		t.Log("even if it has a heartbeat, as when another proxy has migrated the shard since")
		follower, leader := root(t, replica), c.shard(0)
		follower.exec("/*!80000 SET GLOBAL super_read_only = OFF */")
		beats := c.schema(0) + "._shardgate_heartbeats"
		eventually(t, func() error {
			if beat := leader.text("SELECT CONCAT(QUOTE(proxy), ',', sent) FROM _shardgate_heartbeats ORDER BY written_at DESC LIMIT 1"); beat != "" {
				follower.exec("SET sql_log_bin = 0; REPLACE INTO " + beats + " VALUES (" + beat + ", NOW())")
			}
			client.expect(onPrimary, sum)
			return errorUnless(g.metric(`reads_total{reason="fresh",target="replica"}`) > 0)
		})
		follower.exec("DELETE FROM "+beats, "START REPLICA")
		client.sees(fmt.Sprintf("200 %s %[1]s", id(replica)), sum)
	})
}
