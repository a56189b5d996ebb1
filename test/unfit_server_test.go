package test

import (
	"fmt"
	"strings"
	"testing"

	"shardgate/internal/admin"
	"shardgate/internal/sandbox"
)

// isRefusedAtStart checks that serve and check both fail with a cause.
func (c *cluster) isRefusedAtStart(cause ...string) {
	c.Helper()
	_, err := c.tryServe(c.yaml())
	mentions(c.T, err, cause...)
	_, _, err = admin.Check(c.Context(), c.load(c.yaml()))
	mentions(c.T, err, cause...)
}

func TestGaleraIsRefusedAtStart(t *testing.T) {
	t.Parallel()
	s := sites[1].start(t)
	port, err := sandbox.FreePort()
	must(t, err)
	node := s.spares(t, 1, "--wsrep-on=ON", "--wsrep-provider=/usr/lib/galera/libgalera_smm.so", "--wsrep-cluster-address=gcomm://",
		"--wsrep-node-address=127.0.0.1", fmt.Sprintf("--wsrep-provider-options=gcache.size=4M;gmcast.listen_addr=tcp://127.0.0.1:%d", port))[0]
	s.cluster(t, bankTable, s.servers[0], node).isRefusedAtStart(node.Addr(), "Galera")
}

func TestAReaderWithOnlyInnoDBReadOnlyClaimsNoRole(t *testing.T) {
	t.Parallel()
	s := sites[1].start(t)
	reader := s.spares(t, 1, "--innodb-read-only")[0]
	c := s.bankOn(t, []*sandbox.Server{s.servers[0], reader}, s.servers[0], s.servers[1])
	must(t, reader.CreateDatabase(t.Context(), c.schema(0)))
	client := c.serve().connect()
	client.exec("UPDATE t SET balance = 1")
	client.expect("1; 1", balances)
}

func TestAnImpatientServer(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		server := s.spares(t, 1, "--wait-timeout=2", "--loose-idle-transaction-timeout=2", "--innodb-rollback-on-timeout")[0]
		c := s.cluster(t, bankTable, server, s.servers[0]).openBank()
		g := c.serve()

		t.Log("keeps the idle connections of a client that is busy")
		locker, writer := g.connect(), g.connect()
		locker.expect("1", "SELECT GET_LOCK('mine', 0)")
		writer.exec("BEGIN", "UPDATE t SET balance = 1 WHERE id = 0", "SELECT SLEEP(3.5) FROM t WHERE id = 1", "COMMIT")
		locker.expect("1", "SELECT RELEASE_LOCK('mine')")

		t.Log("ends a transaction that has waited for a lock, and the next can begin")
		locker.exec("BEGIN", "UPDATE t SET balance = 2 WHERE id = 0")
		writer.exec("SET innodb_lock_wait_timeout = 1", "BEGIN", "UPDATE t SET balance = 3 WHERE id = 1")
		writer.fails(1205, "UPDATE t SET balance = 3 WHERE id = 0")
		writer.exec("BEGIN", "COMMIT")
		locker.exec("COMMIT")
		writer.expect("2; 100", balances)

		if s.flavor == sandbox.MySQL {
			t.Log("is refused if the account could not recover a commit")
			root(t, server).exec("REVOKE XA_RECOVER_ADMIN ON *.* FROM " + sandbox.User + "@'127.0.0.1'")
			c.isRefusedAtStart(server.Addr(), "XA_RECOVER_ADMIN")
		}
	})
}

func TestAReplicaThatFiltersOutAShardTakesNoReads(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		c := s.replicated(t, servers)
		must(t, servers[1].AwaitReplicated(t.Context(), servers[0]))
		g := c.serve()
		client, replica := g.connect(), root(t, servers[1])
		filter := func(database string) {
			change := "CHANGE REPLICATION FILTER REPLICATE_IGNORE_DB = (" + database + ")"
			if s.flavor == sandbox.MariaDB {
				change = "SET GLOBAL replicate_ignore_db = '" + database + "'"
			}
			replica.exec("STOP REPLICA", change, "START REPLICA")
		}
		filter("unrelated")
		eventually(t, func() error { // for longer than the proxy takes to learn of a filter
			return errorUnless(client.answerers(15, "SELECT SLEEP(0.1), @@server_id FROM t WHERE id = 1")["0 "+id(servers[1])] == 15)
		})
		ignoreTable := "CHANGE REPLICATION FILTER REPLICATE_IGNORE_TABLE = (" + c.schema(1) + ".t)"
		if s.flavor == sandbox.MariaDB {
			ignoreTable = "SET GLOBAL replicate_ignore_table = '" + c.schema(1) + ".t'"
		}
		replica.exec("STOP REPLICA", ignoreTable, "START REPLICA")
		g.awaitStatus(servers[1], "a replication filter")
		client.exec("UPDATE t SET balance = 2 WHERE id = 1")
		equal(t, client.answerers(20, "SELECT balance FROM t WHERE id = 1")["2"], 20)
		replica.exec("STOP REPLICA", strings.Replace(ignoreTable, c.schema(1), "unrelated", 1), "START REPLICA")
		g.awaitStatus(servers[1], "replica up", "yes")

		filter(c.schema(1))
		client.exec("UPDATE t SET balance = 1 WHERE id = 1")
		eventually(t, func() error {
			return errorUnless(client.answerers(20, "SELECT SLEEP(0.1), balance FROM t WHERE id = 1")["0 1"] == 20)
		})
	})
}
