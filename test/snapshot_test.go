package test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
)

func TestReadsNeverSeeHalfATransfer(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		for mode, count := range map[string]int{"proxy": 1, "cluster": 3} {
			c := s.cluster(t, bankTable).openBank()
			c.extra = "transactions: {snapshots: " + mode + "}"
			var proxies []*runningProxy
			for range count {
				proxies = append(proxies, c.serve())
			}
			readDuringTransfers(t, proxies)
		}
	})
}

// readDuringTransfers moves money between the accounts 1 to 3. Shard 0 decides some of the transfers, but is not always read.
func readDuringTransfers(t *testing.T, proxies []*runningProxy) {
	var writers sync.WaitGroup
	var done atomic.Bool
	for seed := range 3 {
		writer, random := proxies[seed%len(proxies)].connect(), rand.New(rand.NewPCG(uint64(seed), 0))
		writers.Go(func() {
			for !done.Load() {
				ids := random.Perm(3) // in any order, as one statement locks in the shards' own
				if err := writer.try("UPDATE t SET balance = balance + CASE id WHEN ? THEN -7 WHEN 0 THEN 0 ELSE 7 END WHERE id IN (?, ?, ?)",
					ids[0]+1, ids[0]+1, ids[1]+1, seed%2*(ids[0]+1)); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	defer writers.Wait()
	defer done.Store(true)
	c := proxies[0].connect()
	for seen := map[string]bool{}; len(seen) < 100 && !t.Failed(); {
		if len(seen)%4 == 0 {
			c.exec("SET TRANSACTION READ ONLY")
		}
		text := c.text("SELECT balance FROM t WHERE id IN (1, 2, 3) ORDER BY id")
		if len(seen)%2 == 1 {
			c.exec("START TRANSACTION WITH CONSISTENT SNAPSHOT")
			text = c.text("SELECT balance FROM t WHERE id IN (1, 2)") + "; " + c.text("SELECT balance FROM t WHERE id = 3")
			c.exec("COMMIT")
		}
		var b [3]int
		_, err := fmt.Sscanf(text, "%d; %d; %d", &b[0], &b[1], &b[2])
		seen[text] = true
		if err != nil || b[0]+b[1]+b[2] != 300 {
			t.Errorf("read %s: %v", text, err)
		}
	}
}

func TestClusterSnapshotsWaitForTheCommitOfADeadProxy(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		fragile := s.spare(t)
		c := s.cluster(t, bankTable, s.servers[0], fragile, fragile, s.servers[0]).openBank()
		c.extra = "transactions: {snapshots: cluster}"
		c.strand()
		must(t, fragile.Restart(t.Context())) // which keeps only some of a prepared branch's locks
		client := c.serve().connect()
		eventually(t, func() error {
			text, err := client.tryText(balances)
			if err == nil {
				equal(t, text, "80; 110; 110; 100")
			}
			return err
		})
	})
}

func TestASnapshotTransactionMayWriteAnywhere(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, c := bank(s, t)
		c.exec("START TRANSACTION WITH CONSISTENT SNAPSHOT")
		g.connect().exec("UPDATE t SET balance = 1")
		c.expect("100; 100; 100; 100", balances)
		c.exec("UPDATE t SET balance = balance + 1 WHERE id IN (1, 2)")
		c.expect("100; 2; 2; 100", balances)
		c.exec("COMMIT")
		c.expect("1; 2; 2; 1", balances)
	})
}
