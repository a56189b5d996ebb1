package test

import (
	"fmt"
	"testing"
	"time"

	"shardgate/internal/sandbox"
)

const promptSweeps = "transactions: {keep_decisions: 200ms}"

func (c *cluster) seesEntries(want int, condition string) {
	c.Helper()
	eventually(c.T, func() error {
		if got := c.sumOnShards("SELECT COUNT(*) FROM _shardgate_entries WHERE " + condition); got != want {
			time.Sleep(100 * time.Millisecond)
			return fmt.Errorf("%d entries have %s; want %d", got, condition, want)
		}
		return nil
	})
}

func TestTheSweeperRemovesOnlyWhatNoRowNeeds(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const tables = "t: {key: k, algorithm: mod, lookups: [tag]}\nkids: {parent: t, key: t}"
		c := s.cluster(t, tables)
		c.extra = promptSweeps
		g := c.serve()
		ops := g.admin()
		ops.exec("CREATE TABLE t (id INT PRIMARY KEY, k INT, tag VARBINARY(9))", "CREATE TABLE kids (id INT AUTO_INCREMENT PRIMARY KEY, t INT)",
			"INSERT INTO t"+valuesUpTo(70, "#, #, 'many'"), "INSERT INTO t VALUES (101, 1, 'a'), (102, 2, 'a\\0'), (103, 3, 'gone')",
			"INSERT INTO kids (t) VALUES (103), (500)")
		equal(t, c.sumOnShards("SELECT COUNT(*) FROM _shardgate_entries WHERE holders IS NULL"), 1)
		ops.exec("DELETE FROM t WHERE id BETWEEN 3 AND 70 OR id IN (101, 103)")

		c.seesEntries(0, "holders IS NULL")
		c.seesEntries(7, "TRUE") // the ids 1, 2, 102, 103 and 500, and the tags 'many' and 'a'
		ops.expect("102", "SELECT id FROM t WHERE tag = 'a\\0'")
		ops.expect("1; 2", "SELECT id FROM t WHERE tag = 'many' ORDER BY id")
		ops.expect("103; 500", "SELECT t FROM kids WHERE t IN (103, 500) ORDER BY t")
		ops.expect("", "CHECK SHARDS")

		g.setTables("t: {key: k, algorithm: mod}\nkids: {parent: t, key: t}")
		ops.exec("RELOAD CONFIG")
		c.seesEntries(5, "TRUE")
	})
}

func TestAnOldSnapshotAndALaggingReplicaOutlastTheSweeper(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		must(t, servers[1].Follow(t.Context(), servers[0]))
		c := s.cluster(t, globalPeople, servers[0], servers[0])
		c.replicas = map[*sandbox.Server][]*sandbox.Server{servers[0]: servers[1:]}
		c.extra = promptSweeps + "\nreplica_reads: {max_lag: 1m}"
		c.awaitReplicas()
		g := c.serve()
		ops, old := g.admin(), g.connect()
		ops.exec(createPeople)
		ops.addPeople(8)
		const oneHolder = "LENGTH(holders) = 3"
		staysFor := func(d time.Duration) { // several sweeps would fit in it
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
				equal(t, c.sumOnShards("SELECT COUNT(*) FROM _shardgate_entries WHERE NOT "+oneHolder), 1)
			}
		}

		old.exec("START TRANSACTION WITH CONSISTENT SNAPSHOT")
		ops.exec("DELETE FROM people WHERE id = 2", "UPDATE people SET email = 'p2@x' WHERE id = 3", "UPDATE people SET email = 'p3@x' WHERE id = 3",
			"UPDATE people SET email = 'p2@x' WHERE id = 5")
		staysFor(3 * time.Second)
		old.expect("2", "SELECT id FROM people WHERE email = 'p2@x'")
		old.exec("COMMIT")
		c.seesEntries(7, "TRUE")
		c.seesEntries(7, oneHolder)

		replica := root(t, servers[1])
		replica.exec("STOP REPLICA SQL_THREAD")
		ops.exec("DELETE FROM people WHERE id = 4", "INSERT INTO people (id, email) VALUES (9, 'p4@x')")
		staysFor(3 * time.Second)
		replica.exec("START REPLICA SQL_THREAD")
		c.seesEntries(7, oneHolder)
		ops.expect("9", "SELECT id FROM people WHERE email = 'p4@x'")
	})
}
