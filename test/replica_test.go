package test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"shardgate/internal/sandbox"
)

// replicated makes a bank of two shards, both on the first of the servers, which the others follow.
func (s *site) replicated(t *testing.T, servers []*sandbox.Server) *cluster {
	for _, replica := range servers[1:] {
		must(t, replica.Follow(t.Context(), servers[0]))
	}
	return s.bankOn(t, servers, servers[0], servers[0])
}

func (s *site) bankOn(t *testing.T, set []*sandbox.Server, shards ...*sandbox.Server) *cluster {
	c := s.cluster(t, bankTable, shards...).openBank()
	c.replicas = map[*sandbox.Server][]*sandbox.Server{set[0]: set[1:]}
	return c
}

// A sandbox's server has its port for an id.
const whoAnswers = "SELECT @@server_id FROM t WHERE id = 0"

func id(server *sandbox.Server) string { return fmt.Sprint(server.Port) }

// answerers returns how many of n runs of a query each server has answered.
func (c *client) answerers(n int, query string, args ...any) map[string]int {
	c.t.Helper()
	counts := map[string]int{}
	for range n {
		counts[c.text(query, args...)]++
	}
	return counts
}

// awaitStatus waits until the line of SHOW SHARDS for a server of the first shard has the given parts.
func (g *runningProxy) awaitStatus(server *sandbox.Server, parts ...string) {
	g.Helper()
	operator := g.admin()
	defer operator.close()
	eventually(g.T, func() error {
		_, line, _ := strings.Cut(operator.text("SHOW SHARDS"), " s0 "+server.Addr())
		line, _, _ = strings.Cut(line, "; "+g.name)
		for _, part := range parts {
			if !strings.Contains(line, part) {
				return fmt.Errorf("the status %q lacks %q", line, part)
			}
		}
		return nil
	})
}

// roomy keeps a busy machine from making replicas look late, where a test is not about that.
const roomy = "replica_reads: {max_lag: 30s"

func TestWhereReadsGo(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 3)
		cluster, primary, a, b := s.replicated(t, servers), id(servers[0]), id(servers[1]), id(servers[2])
		cluster.extra = roomy + "}"
		g := cluster.serve()
		c, operator := g.connect(), g.admin()
		eventually(t, func() error {
			return errorUnless(len(c.answerers(20, whoAnswers)) == 2 && c.answerers(20, whoAnswers)[primary] == 0)
		})
		if got := c.answerers(1000, "SELECT @@server_id FROM t WHERE id = ?", 1); got[a]+got[b] <= 900 || min(got[a], got[b]) < 100 {
			t.Errorf("the replicas %s and %s did not share the reads: %v", a, b, got)
		}
		equal(t, g.metric(`reads_total{reason="fresh",target="replica"}`) > 900, true)
		equal(t, g.metric(fmt.Sprintf(`backend_lag_seconds{backend="%s/%s",database="%s",shard="s0"}`, servers[1].Addr(), g.schema(0), g.name)) < 30, true)

		c.fails(1227, "DISABLE BACKEND '"+servers[2].Addr()+"'")
		operator.fails(1210, "DISABLE BACKEND '"+servers[0].Addr()+"'", "primary")
		operator.fails(1210, "ENABLE BACKEND 'nowhere:1'", "SHOW SHARDS")
		operator.exec("DISABLE BACKEND '" + servers[2].Addr() + "'")
		g.awaitStatus(servers[2], "replica up", " 0 0 no it is disabled")
		g.awaitStatus(servers[0], "primary up 0.000", "yes")
		c.sees(a, whoAnswers)

		const both = "SELECT @@server_id FROM t ORDER BY id"
		for script, want := range map[string]string{
			both: a + "; " + a,
			"SELECT /*+ PRIMARY */ @@server_id FROM t WHERE id = 0":                                                                 primary,
			"/*+ primary */ " + both:                                                                                                primary + "; " + primary,
			"SELECT /*+ NO_RANGE_OPTIMIZATION(t PRIMARY) */ @@server_id FROM t WHERE id = 0":                                        a,
			"SELECT /*+ NO_ICP(t) PRIMARY */ @@server_id FROM t WHERE id = 0 | SHOW WARNINGS":                                       "",
			whoAnswers + " LOCK IN SHARE MODE":                                                                                      primary,
			"SELECT @@server_id":                                                                                                    primary,
			"BEGIN | " + whoAnswers:                                                                                                 primary,
			"SET autocommit = 0 | " + whoAnswers:                                                                                    primary,
			"START TRANSACTION READ ONLY | " + whoAnswers + " | " + both:                                                            a + "; " + a,
			"SET SESSION TRANSACTION READ ONLY | SET autocommit = 0 | " + whoAnswers:                                                a,
			"START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT | " + both:                                                       primary + "; " + primary,
			"START TRANSACTION READ ONLY | " + both + " | /*+ PRIMARY */ " + whoAnswers:                                             primary,
			"SET TRANSACTION ISOLATION LEVEL SERIALIZABLE | START TRANSACTION READ ONLY | " + whoAnswers:                            primary,
			"SET shardgate_route = 'PRIMARY' | " + whoAnswers:                                                                       primary,
			"SET shardgate_route = primary | SET @@shardgate_route = DEFAULT | " + whoAnswers:                                       a,
			"SET shardgate_max_lag = 0.000001 | " + whoAnswers:                                                                      primary,
			"SET shardgate_max_lag = '1500ms', shardgate_route = 'primary' | SELECT @@shardgate_max_lag, @@session.shardgate_route": "1.5 primary",
		} {
			session, statements := g.connect(), strings.Split(script, " | ")
			session.exec(statements[:len(statements)-1]...)
			session.expect(want, statements[len(statements)-1])
			session.close()
		}
		c.fails(1231, "SET shardgate_route = 'near'", "'auto'")
		c.fails(1231, "SET shardgate_max_lag = -1")
		c.exec("START TRANSACTION READ ONLY", whoAnswers)
		c.fails(1792, "UPDATE t SET balance = 0 WHERE id = 0")
		c.exec("COMMIT")
		operator.exec("ENABLE BACKEND '" + servers[2].Addr() + "'")
		c.sees(b, whoAnswers)

		cluster.extra = roomy + ", multi_shard: false}"
		c = cluster.serve().connect()
		c.sees(a, whoAnswers)
		c.expect(primary+"; "+primary, both)
	})
}

func delay(s *site, seconds int) string {
	if s.flavor == sandbox.MariaDB {
		return fmt.Sprintf("STOP SLAVE; CHANGE MASTER TO MASTER_DELAY = %d; START SLAVE", seconds)
	}
	return fmt.Sprintf("STOP REPLICA; CHANGE REPLICATION SOURCE TO SOURCE_DELAY = %d; START REPLICA", seconds)
}

func TestNoReadIsOlderThanMaxLag(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers, link := s.spares(t, 2), newNetwork(t)
		relayed := *servers[0]
		_, err := fmt.Sscanf(link.listen(servers[0].Addr()), "127.0.0.1:%d", &relayed.Port)
		must(t, errors.Join(err, servers[1].Follow(t.Context(), &relayed)))
		c, replica, operator := s.bankOn(t, servers, servers[0], servers[0]), servers[1], root(t, servers[1])
		proxies, writer := []*runningProxy{c.serve(), c.serve()}, c.shard(0) // whose writes are no proxy's own
		clients := []*client{proxies[0].connect(), proxies[1].connect()}
		for i, fault := range []struct{ cause, repair func() }{
			{func() { operator.exec("STOP REPLICA") }, func() { operator.exec("START REPLICA") }},
			{func() { operator.exec(delay(s, 60)) }, func() { operator.exec(delay(s, 0)) }},
			{func() { link.do(link.freeze) }, func() { link.do(link.mend) }},
			{replica.Process().Freeze, replica.Process().Thaw},
		} {
			for _, client := range clients {
				client.sees(id(replica), whoAnswers)
			}
			fault.cause()
			writer.exec(fmt.Sprintf("UPDATE t SET balance = %d", i))
			time.Sleep(time.Second) // max_lag itself: from here on, the old balance would be wrong
			for _, client := range clients {
				equal(t, client.answerers(50, "SELECT balance, @@server_id FROM t WHERE id = 0"), map[string]int{fmt.Sprint(i, " ", id(servers[0])): 50})
			}
			proxies[0].awaitStatus(replica, " no ")
			if i == 0 {
				proxies[0].awaitStatus(replica, "over max_lag; its replication is stopped")
				proxies[0].connect("shardgate_max_lag=600").expect("100", "SELECT balance FROM t WHERE id = 0")
			}
			fault.repair()
		}
		clients[0].sees(id(replica), whoAnswers)
	})
}

// writeThenRead runs n pairs, of which some commit across shards, and returns how many of the reads each server has answered.
func writeThenRead(t *testing.T, writer, reader *client, account, n int) map[string]int {
	counts := map[string]int{}
	for i := range n {
		read := account + i%2
		writer.exec(fmt.Sprintf("REPLACE INTO t VALUES (%d, %d)%s", read, i, []string{"", fmt.Sprintf(", (%d, %d)", account, i)}[i%20/19]))
		balance, server, _ := strings.Cut(reader.text(fmt.Sprint("SELECT balance, @@server_id FROM t WHERE id = ", read)), " ")
		counts[server]++
		if balance != fmt.Sprint(i) {
			t.Fatalf("server %s gave %q after %d was written", server, balance, i)
		}
	}
	return counts
}

func TestOwnWritesAreSeen(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		c, replica, operator := s.replicated(t, servers), id(servers[1]), root(t, servers[1])
		start := func(mode string) (*runningProxy, *client) {
			c.extra = "replica_reads: {max_lag: 10m, own_writes: " + mode + "}"
			g := c.serve()
			client := g.connect()
			client.sees(replica, whoAnswers)
			return g, client
		}
		shared, a := start("proxy")
		private, b := start("session")
		_, careless := start("off")

		// Heartbeats come once a second, so these reads can have reached the replica only by GTID.
		for _, pair := range [][2]*client{{a, shared.connect()}, {b, b}} {
			eventually(t, func() error { return errorUnless(writeThenRead(t, pair[0], pair[1], 10, 100)[replica] > 50) })
		}

		// A replica that keeps stopping for moments is sometimes ahead of a read, and sometimes behind it.
		ctx, stop := context.WithCancel(t.Context())
		var stutter sync.WaitGroup
		stutter.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
				if operator.try("FLUSH TABLES WITH READ LOCK; DO SLEEP(0.3); UNLOCK TABLES") != nil {
					return
				}
			}
		})
		t.Log(writeThenRead(t, a, shared.connect(), 10, 5000), writeThenRead(t, b, b, 20, 5000))
		stop()
		stutter.Wait()

		other := private.connect()
		other.sees("4999 "+replica, "SELECT balance, @@server_id FROM t WHERE id = 21")
		operator.exec("STOP REPLICA")
		careless.exec("UPDATE t SET balance = 1 WHERE id = 0")
		careless.expect("100", "SELECT balance FROM t WHERE id = 0")
		b.exec("BEGIN", "UPDATE t SET balance = 2 WHERE id IN (0, 1)", "COMMIT", "START TRANSACTION READ ONLY")
		b.expect("2; 2", "SELECT balance FROM t WHERE id < 2")
		other.expect("100; 100", "SELECT balance FROM t WHERE id < 2")
		b.exec("COMMIT")
		careless.exec("ALTER TABLE t ADD added INT")
		other.sees("NULL", "SELECT added FROM t WHERE id = 0")
	})
}

func TestOwnWritesAreSeenWithoutGTIDs(t *testing.T) {
	t.Parallel()
	s := sites[0].start(t)
	servers := s.spares(t, 2, "--gtid-mode=OFF")
	root(t, servers[1]).exec(fmt.Sprintf(`CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = %d, SOURCE_USER = 'sandbox',
		SOURCE_PASSWORD = '%s', GET_SOURCE_PUBLIC_KEY = 1; SET GLOBAL super_read_only = ON; START REPLICA`, servers[0].Port, s.box.Password))
	cluster := s.bankOn(t, servers, servers[0], servers[0])
	cluster.extra = roomy + "}"
	c := cluster.serve().connect()
	c.sees(id(servers[1]), whoAnswers)
	equal(t, writeThenRead(t, c, c, 10, 200)[id(servers[0])] > 0, true)
	c.sees(id(servers[1]), whoAnswers)
}

// keepBusy runs work again and again on each of n sessions, until stop is called. advance waits until it has run some more.
func (g *runningProxy) keepBusy(n int, work func(c *client, session, turn int)) (advance, stop func()) {
	var sessions sync.WaitGroup
	var stopped atomic.Bool
	turns := make([]atomic.Int64, n)
	for i := range n {
		c := g.connect()
		sessions.Go(func() {
			for !stopped.Load() {
				work(c, i, int(turns[i].Add(1)))
			}
		})
	}
	stop = func() {
		stopped.Store(true)
		sessions.Wait()
	}
	g.Cleanup(stop)
	return func() {
		for i := range turns {
			goal := turns[i].Load() + 20
			eventually(g.T, func() error { return errorUnless(turns[i].Load() > goal) })
		}
	}, stop
}

func TestReadsOutliveTheirReplica(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		c, replica := s.replicated(t, servers), servers[1]
		c.extra = roomy + "}"
		g := c.serve()
		watcher := g.connect()
		advance, stop := g.keepBusy(4, func(c *client, session, _ int) {
			query, args := []string{"SELECT SUM(balance) FROM t", "SELECT 2 * balance + SLEEP(0.01) FROM t WHERE id = 1"}[session%2], []any{}
			if session >= 2 {
				query, args = query+" LIMIT ?", []any{1}
			}
			if text, err := c.tryText(query, args...); text != "200" {
				t.Errorf("%s: got %q, %v", query, text, err)
			}
		})
		for _, fault := range []struct{ cause, repair func() }{
			{replica.Process().Freeze, replica.Process().Thaw},
			{replica.Kill, func() { must(t, replica.Restart(t.Context())) }}, // it comes back without read_only, but is no primary
		} {
			watcher.sees(id(replica), whoAnswers)
			advance()
			inTransaction := g.connect()
			inTransaction.exec("START TRANSACTION READ ONLY")
			inTransaction.expect(id(replica), whoAnswers)
			fault.cause()
			advance()
			inTransaction.fails(1430, whoAnswers) // its snapshot has gone
			g.awaitStatus(replica, "replica down NULL", "does not answer")
			fault.repair()
		}
		watcher.sees(id(replica), whoAnswers)
		stop()
		watcher.exec("UPDATE t SET balance = 0")
		equal(t, g.metric("statement_retries_total") > 0, true)

		// One that falls behind finishes what it is running.
		watcher.sees(id(replica), whoAnswers)
		watcher.exec("START TRANSACTION READ ONLY")
		watcher.expect(id(replica), whoAnswers)
		g.admin().exec("DISABLE BACKEND '" + replica.Addr() + "'")
		root(t, replica).exec("STOP REPLICA")
		g.awaitStatus(replica, "disabled")
		watcher.expect(id(replica), whoAnswers)
	})
}

func TestReadsLeaveAReplicaThatIsFullOrStale(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		cluster, primary, replica := s.replicated(t, servers), id(servers[0]), id(servers[1])
		cluster.extra = roomy + "}\npool: {max_connections: 2}"
		g := cluster.serve()
		c, repeatable, committed := g.connect(), g.connect(), g.connect()
		c.sees(replica, whoAnswers)
		committed.exec("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
		for _, holder := range []*client{repeatable, committed} {
			holder.exec("START TRANSACTION READ ONLY")
			holder.expect(replica, whoAnswers)
		}
		c.expect(primary, whoAnswers)

		root(t, servers[1]).exec("STOP REPLICA")
		c.exec("UPDATE t SET balance = 7 WHERE id = 0")
		committed.expect("7", "SELECT balance FROM t WHERE id = 0")
		repeatable.expect("100", "SELECT balance FROM t WHERE id = 0")
		repeatable.exec("SET shardgate_route = 'primary'")
		repeatable.expect(primary, whoAnswers)
	})
}
