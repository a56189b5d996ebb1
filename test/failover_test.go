package test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"

	"shardgate/internal/admin"
	"shardgate/internal/sandbox"
)

const whoIsPrimary = "/*+ PRIMARY */ " + whoAnswers

// handOver is a planned switch of primary.
func handOver(t *testing.T, from, to *sandbox.Server, between func()) {
	must(t, errors.Join(from.Demote(t.Context()), to.AwaitReplicated(t.Context(), from)))
	between()
	must(t, to.Promote(t.Context()))
}

// keepWriting inserts rows from several sessions. Single statements must all succeed. audit checks that what was acknowledged is there.
func (g *runningProxy) keepWriting() (advance, audit func()) {
	var mu sync.Mutex
	var acknowledged, total int
	advance, stop := g.keepBusy(4, func(c *client, session, turn int) {
		id, rows := 100*turn+10*session, 2
		one, other := fmt.Sprintf("INSERT INTO t VALUES (%d, 1)", id), fmt.Sprintf("(%d, 1)", id+1)
		var err error
		switch session {
		case 0:
			rows, err = 1, c.try(one)
		case 1:
			err = c.try(one + ", " + other)
		case 2:
			rows, err = 1, c.try("INSERT INTO numbered () VALUES ()")
		default:
			for _, statement := range []string{"BEGIN", one, "INSERT INTO t VALUES " + other, "COMMIT"} {
				if err == nil {
					err = c.try(statement)
				}
			}
			if number := errorNumber(err); number == 1290 || number == 1402 { // it was under way
				rows, err = 0, c.try("ROLLBACK")
			}
		}
		if err != nil {
			g.Errorf("session %d: %v", session, err)
		}
		mu.Lock()
		defer mu.Unlock()
		acknowledged += rows
	})
	return advance, func() {
		stop()
		c := g.connect()
		for _, query := range []string{"SELECT COUNT(*) FROM t WHERE id >= 100", "SELECT COUNT(*) FROM numbered"} {
			var n int
			must(g.T, c.conn.QueryRowContext(g.Context(), query).Scan(&n))
			total += n
		}
		equal(g.T, total, acknowledged)
	}
}

func (c *cluster) serveNumbered() *runningProxy {
	c.tables += "\nnumbered: {key: id, algorithm: mod}"
	g := c.serve()
	g.connect().exec("CREATE TABLE numbered (id INT PRIMARY KEY AUTO_INCREMENT)")
	return g
}

func TestAPlannedSwitchLosesNoWrite(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		must(t, servers[1].Follow(t.Context(), servers[0]))
		g := s.bankOn(t, servers, servers[0], s.servers[0]).serveNumbered()
		c := g.connect()
		advance, audit := g.keepWriting()
		for range 2 {
			advance()
			handOver(t, servers[0], servers[1], func() {
				g.awaitStatus(servers[0], "primary", "read-only")
				c.expect("100", "SELECT balance FROM t WHERE id = 0") // reads go on
			})
			advance()
			c.expect(id(servers[1]), whoIsPrimary)
			must(t, servers[0].Follow(t.Context(), servers[1]))
			g.awaitStatus(servers[0], "replica up", " yes")
			servers = []*sandbox.Server{servers[1], servers[0]}
		}
		audit()
		equal(t, g.metric("primary_changes_total"), 2)
		g.awaitPrepared(0)
	})
}

func TestADemotedPrimaryFinishesNoBranch(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		old, heir := servers[0], servers[1]
		g, n := s.replicated(t, servers).serveThrough()
		c := g.connect()
		c.sees(id(heir), whoAnswers)
		sprung := n.set("COMMIT", false, func(*link) { equal(t, old.Demote(t.Context()), nil) })
		done := c.start("UPDATE t SET balance = balance + 1 WHERE id IN (0, 1)")
		<-sprung
		handOver(t, old, heir, func() {})
		must(t, <-done)
		c.expect("202", "SELECT /*+ PRIMARY */ SUM(balance) FROM t WHERE id IN (0, 1)")
		must(t, old.Follow(t.Context(), heir))
		must(t, old.AwaitReplicated(t.Context(), heir))
		g.awaitPrepared(0)
	})
}

func TestTheHomeShardFailsOverAndLosesItsCounter(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		old, heir := servers[0], servers[1]
		must(t, heir.Follow(t.Context(), old))
		cluster := s.bankOn(t, servers, old, s.servers[0])
		cluster.tables += "\nu: {key: k, algorithm: mod}"
		g := cluster.serve()
		c := g.connect()
		c.exec("CREATE TABLE u (id INT PRIMARY KEY AUTO_INCREMENT, k INT NOT NULL)", "INSERT INTO u (k) VALUES (1)")
		must(t, heir.AwaitReplicated(t.Context(), old))
		root(t, heir).exec("STOP REPLICA")
		last := cluster.serve().connect().insert("INSERT INTO u (k) VALUES (1)"+strings.Repeat(", (1)", 99)) + 99
		old.Kill()
		g.awaitStatus(old, "down")
		g.connect("charset=utf8mb4").expect("100", "SELECT balance FROM t WHERE id = ?", 1) // the other shard is served

		must(t, heir.Promote(t.Context()))
		c.sees(id(heir), whoIsPrimary)
		equal(t, c.insert("INSERT INTO u (k) VALUES (0), (0)") > last, true)
	})
}

func TestAFailoverWithABranchPrepared(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		options := []string{"--rpl-semi-sync-master-wait-point=AFTER_SYNC", "--rpl-semi-sync-slave-enabled"}
		enable := "SET GLOBAL rpl_semi_sync_master_timeout = 1000000000, GLOBAL rpl_semi_sync_master_enabled = ON"
		if s.flavor == sandbox.MySQL {
			options = []string{"--plugin-load=semisync_source.so;semisync_replica.so", "--rpl-semi-sync-replica-enabled"}
			enable = strings.ReplaceAll(enable, "master", "source")
		}
		servers := s.spares(t, 2, options...)
		old, heir := servers[0], servers[1]
		root(t, old).exec(enable)
		must(t, heir.Follow(t.Context(), old))
		c := s.bankOn(t, servers, s.servers[0], old, old, s.servers[0])
		c.strand()
		must(t, heir.AwaitReplicated(t.Context(), old))
		old.Kill()

		const whoHasShard1 = "SELECT @@server_id, balance FROM t WHERE id = 1 FOR UPDATE"
		g := c.serve()
		client := g.connect()
		client.fails(1429, whoHasShard1, "no other backend has taken over") // it promotes nobody
		equal(t, strings.Count(root(t, heir).text("XA RECOVER"), "; "), 1)
		must(t, heir.Promote(t.Context()))
		client.expect(id(heir)+" 110", whoHasShard1)
		c.serve().connect().sees("80; 110; 110; 100", balances) // though the file names the old one

		must(t, old.Restart(t.Context()))
		eventually(t, func() error { return errorUnless(strings.Contains(g.admin().text("SHOW SHARDS"), "both claim")) })
		client.fails(1290, "UPDATE t SET balance = 0 WHERE id = 1", old.Addr(), heir.Addr())
		client.exec("UPDATE t SET balance = 0 WHERE id = 0")
		_, _, err := admin.Check(t.Context(), c.load(c.yaml()))
		mentions(t, err, "both claim")
		must(t, old.Demote(t.Context()))
		client.exec("UPDATE t SET balance = 1 WHERE id = 1")
		client.expect(id(heir)+" 1", whoHasShard1)
	})
}

func TestAFrozenPrimaryIsReplaced(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		g := s.replicated(t, servers).serve()
		c, stuck := g.connect(), g.connect()
		stuck.exec("BEGIN", "UPDATE t SET balance = 1 WHERE id = 1")
		must(t, servers[1].AwaitReplicated(t.Context(), servers[0]))
		servers[0].Process().Freeze()
		reply := stuck.start("UPDATE t SET balance = 2 WHERE id = 1")
		root(t, servers[1]).exec("STOP REPLICA SQL_THREAD", "SET GLOBAL read_only = OFF")
		g.awaitStatus(servers[1], "primary up")
		c.exec("UPDATE t SET balance = balance + 1")
		c.expect("101; 101", balances)
		equal(t, errorNumber(<-reply), 1430)
		stuck.fails(1402, "COMMIT")
	})
}

func TestANewServerBehindTheSameAddress(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		c := s.replicated(t, servers)
		c.replicas, c.tables = nil, c.tables+"\nnumbered: {key: id, algorithm: mod}"
		g, n := c.serveThrough()
		session := g.connect()
		session.exec("CREATE TABLE numbered (id INT PRIMARY KEY AUTO_INCREMENT)")
		advance, stop := g.keepBusy(2, func(c *client, _, _ int) {
			if err := c.try("UPDATE t SET balance = balance + 1 WHERE id = 1"); err != nil {
				t.Error(err)
			}
		})
		advance()
		handOver(t, servers[0], servers[1], func() {})
		n.do(func() { // the connections to the old one stay up
			for address := range n.targets {
				n.targets[address] = servers[1].Addr()
			}
		})
		advance()
		stop()
		session.exec("INSERT INTO numbered () VALUES (), ()")
		equal(t, session.answerers(10, whoAnswers), map[string]int{id(servers[1]): 10})
	})
}

func TestGroupReplication(t *testing.T) {
	t.Parallel()
	s := sites[0].start(t)
	servers := s.spares(t, 3, "--plugin-load=group_replication.so", "--report-host=127.0.0.1", "--group-replication-start-on-boot=OFF",
		"--group-replication-group-name="+uuid.NewString(), "--group-replication-member-expel-timeout=0", "--group-replication-recovery-get-public-key")
	for i, server := range servers {
		// This stack goes through the server's own port, which is on loopback only.
		root(t, server).exec(fmt.Sprintf(`SET GLOBAL group_replication_communication_stack = 'MYSQL', GLOBAL group_replication_local_address = '%s',
			GLOBAL group_replication_group_seeds = '%s', GLOBAL group_replication_bootstrap_group = %v;
			CHANGE REPLICATION SOURCE TO SOURCE_USER = 'sandbox', SOURCE_PASSWORD = '%s' FOR CHANNEL 'group_replication_recovery';
			START GROUP_REPLICATION; SET GLOBAL group_replication_bootstrap_group = OFF`, server.Addr(), servers[0].Addr(), i == 0, s.box.Password))
		root(t, server).sees(fmt.Sprint(i+1), "SELECT SUM(MEMBER_STATE = 'ONLINE') FROM performance_schema.replication_group_members")
	}
	c := s.bankOn(t, servers, s.servers[0], servers[0], servers[0], s.servers[0])
	g := c.serve()
	client := g.connect()
	const whoHasShard1 = "SELECT @@server_id FROM t WHERE id = 1"
	client.sees(id(servers[2]), whoHasShard1)
	root(t, servers[0]).exec("DO group_replication_set_as_primary('" + root(t, servers[1]).text("SELECT @@server_uuid") + "')")
	client.exec("UPDATE t SET balance = 100 + id")
	client.expect(id(servers[1]), whoHasShard1+" FOR UPDATE")
	g.stop()

	c.shards[1], c.shards[2] = servers[1], servers[1]
	c.replicas[servers[1]] = []*sandbox.Server{servers[0], servers[2]}
	c.strand()
	servers[1].Kill()
	c.serve().connect().sees("80; 111; 112; 103", balances+" FOR UPDATE")
}
