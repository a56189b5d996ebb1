package test

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

var reads = flag.Int("reads", 0, "how many reads the tests of torn reads check on each server, at least")

// replicatedCluster makes four shards on two new servers, each with a replica. All start read-only, as docs/replicas.md advises.
func (s *site) replicatedCluster(t *testing.T, tables string, options ...string) *cluster {
	servers := s.spares(t, 4, append(options, "--read-only")...)
	replicas := map[*sandbox.Server][]*sandbox.Server{}
	for i, primary := range servers[:2] {
		must(t, primary.Promote(t.Context()))
		must(t, servers[2+i].Follow(t.Context(), primary))
		replicas[primary] = []*sandbox.Server{servers[2+i]}
	}
	c := s.cluster(t, tables, servers[0], servers[1], servers[0], servers[1])
	c.replicas = replicas
	c.awaitReplicas()
	return c
}

func (c *cluster) awaitReplicas() {
	for primary, replicas := range c.replicas {
		must(c.T, replicas[0].AwaitReplicated(c.Context(), primary))
	}
}

// loadVault starts two proxies, and the load on them.
func (c *cluster) loadVault() (*vaultLoad, []*runningProxy) {
	proxies := []*runningProxy{c.serve(), c.serve()}
	load := newVaultLoad(c.T, proxies[0].dsn(), proxies[1].dsn())
	c.awaitReplicas()
	proxies[1].connect().sees("0", "SELECT SUM(n) FROM purses")
	load.start()
	return load, proxies
}

func TestNoKindOfReadIsTorn(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		load, _ := s.replicatedCluster(t, vaultTables).loadVault()
		load.awaitChecked(max(*reads, 2000))
		load.awaitEach(wasChecked)
		load.finish()
		load.allowOnlyRetries()
	})
}

func TestNoKindOfReadIsTornInAMove(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.replicatedCluster(t, vaultTables)
		load, proxies := c.loadVault()
		c.addShard(c.shards[0])
		for _, g := range proxies {
			g.save(placement{shards: "0 1 2 3 4", tables: vaultTables})
		}
		operator := proxies[0].admin()
		for _, phase := range [][2]string{{"START", "ready"}, {"SWITCH", "switched"}, {"FINISH", "done"}} {
			if err := operator.try("RESHARD " + phase[0]); err != nil { // on a busy machine, the transactions or the last copies are too slow for a switch
				mentions(t, err, "has not switched")
				load.recess.Lock()
				err = operator.try("RESHARD " + phase[0])
				load.recess.Unlock()
				must(t, err)
			}
			operator.followMove(phase[1])
			load.awaitChecked(load.checked() + max(*reads/50, 500))
		}
		load.awaitEach(wasChecked)
		load.finish()
		load.allowOnlyRetries()
		operator.expect("", "CHECK SHARDS")
	})
}

// followMove waits for a state for as long as the move gets on, since each of its chunks also copies all the rows that have changed.
func (c *client) followMove(state string) {
	for last := ""; !strings.HasPrefix(last, state+" "); {
		eventually(c.t, func() error {
			status := c.text("SHOW RESHARD")
			step := strings.Join(strings.Fields(status)[:4], " ")
			if step == last {
				return fmt.Errorf("SHOW RESHARD keeps saying %q; want %s", status, state)
			}
			last = step
			return nil
		})
	}
}

// This shows that the checks of the other tests can fail.
func TestEveryKindOfReadIsTornWithoutSnapshots(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.replicatedCluster(t, vaultTables)
		c.extra = "transactions: {snapshots: off}"
		load, _ := c.loadVault()
		defer load.logScores()
		defer load.stop()
		load.awaitEach(func(s *score) bool { return s.torn > 0 })
	})
}
