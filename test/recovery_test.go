package test

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"shardgate/internal/admin"
	"shardgate/internal/backend"
	"shardgate/internal/sandbox"
)

const bankTable = "t: {key: id, algorithm: mod}"

// openBank gives each shard an account with a balance of 100.
func (c *cluster) openBank() *cluster {
	for i := range c.shards {
		shard := c.shard(i)
		shard.exec("CREATE TABLE t (id INT PRIMARY KEY, balance INT NOT NULL)", fmt.Sprintf("INSERT INTO t VALUES (%d, 100)", i))
		shard.close()
	}
	return c
}

// prepared returns the names of the cluster's prepared branches.
func (c *cluster) prepared() (names []string) {
	c.Helper()
	seen := map[*sandbox.Server]bool{}
	for i, server := range c.shards {
		var cluster string
		if seen[server] || server.Root.QueryRow("SELECT cluster FROM "+c.schema(i)+"._shardgate_record").Scan(&cluster) != nil {
			continue
		}
		seen[server] = true
		must(c.T, backend.EachRow(c.Context(), server.Root, "XA RECOVER", nil, func(row []string) {
			if strings.HasPrefix(row[3], cluster) {
				names = append(names, row[3])
			}
		}))
	}
	return names
}

func (c *cluster) awaitPrepared(n int) {
	c.Helper()
	eventually(c.T, func() error {
		if names := c.prepared(); len(names) != n {
			return fmt.Errorf("%q are prepared; want %d", names, n)
		}
		return nil
	})
}

// A step is a place at which a commit over three shards can stop.
type step struct {
	prefix    string
	after     bool
	committed bool
}

var steps = []step{
	{"INSERT INTO _shardgate_decisions", false, false}, {"XA END", false, false}, {"XA PREPARE", false, false}, {"XA PREPARE", true, false},
	{"COMMIT", false, false}, {"COMMIT", true, true}, {"XA COMMIT", false, true}, {"XA COMMIT", true, true},
}

func (s step) String() string {
	return map[bool]string{false: "before ", true: "after "}[s.after] + s.prefix
}

func (s step) balances() string {
	if s.committed {
		return "80; 110; 110; 100"
	}
	return "100; 100; 100; 100"
}

func (c *client) beginTransfer() {
	c.t.Helper()
	c.exec("BEGIN", "UPDATE t SET balance = balance - 20 WHERE id = 0", "UPDATE t SET balance = balance + 10 WHERE id IN (1, 2)")
}

// atEachStep runs the steps at once, since they mostly wait.
func atEachStep(t *testing.T, test func(*testing.T, step)) {
	done := make(chan bool)
	for _, step := range steps {
		go func() { done <- t.Run(step.String(), func(t *testing.T) { test(t, step) }) }()
	}
	for range steps {
		<-done
	}
}

func TestAnotherProxyFinishesTheCommitOfADeadOne(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		atEachStep(t, func(t *testing.T, step step) {
			c := s.cluster(t, bankTable).openBank()
			g, n := c.serveThrough()
			client := g.connect()
			client.beginTransfer()
			sprung := n.set(step.prefix, step.after, func(*link) { n.die() })
			client.start("COMMIT")
			<-sprung
			c.serve().connect().expect(step.balances(), balances+" FOR UPDATE")
			c.awaitPrepared(0)
		})
	})
}

func TestAnotherProxyFinishesTheCommitOfAFrozenOne(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		atEachStep(t, func(t *testing.T, step step) {
			c := s.cluster(t, bankTable).openBank()
			g, n := c.serveThrough()
			client, other := g.connect(), c.serve().connect()
			if s.flavor == sandbox.MariaDB {
				client.exec("SET idle_transaction_timeout = 600")
			}
			client.beginTransfer()
			sprung := n.set(step.prefix, step.after, func(*link) { n.freeze() })
			reply := client.start("COMMIT")
			<-sprung
			if strings.HasPrefix(step.prefix, "INSERT") { // branches that have not heard of the commit are like any open transaction
				other.expect("100", "SELECT balance FROM t WHERE id = 0 FOR UPDATE")
			} else {
				other.expect(step.balances(), balances+" FOR UPDATE")
			}
			c.awaitPrepared(0)

			// When it wakes, it neither undoes that nor misleads its client.
			n.do(n.mend)
			if err := <-reply; (err == nil) != step.committed && errorNumber(err) != 1180 {
				t.Errorf("COMMIT gave %v", err)
			}
			other.expect(step.balances(), balances+" FOR UPDATE")
			client.sees(step.balances(), balances)
			c.awaitPrepared(0)
		})
	})
}

// doomedTransfer begins a transfer whose commit will meet a fault at a step.
func (s *site) doomedTransfer(t *testing.T, at step, fault func(*link)) (*cluster, *client) {
	c := s.cluster(t, bankTable).openBank()
	g, n := c.serveThrough()
	client := g.connect()
	client.beginTransfer()
	n.set(at.prefix, at.after, fault)
	return c, client
}

func TestTheReplyIsTrueWhenAConnectionBreaksDuringACommit(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		atEachStep(t, func(t *testing.T, step step) {
			c, client := s.doomedTransfer(t, step, (*link).cut)
			if err := client.try("COMMIT"); (err == nil) != step.committed || errorNumber(err) == 1180 {
				t.Errorf("COMMIT gave %v", err)
			}
			var seen []string
			for id := range 4 {
				seen = append(seen, client.text("SELECT balance FROM t WHERE id = ?", id))
			}
			equal(t, strings.Join(seen, "; "), step.balances())
			client.expect(step.balances(), balances+" FOR UPDATE")
			c.awaitPrepared(0)
		})
	})
}

func TestASlowCommitIsLeftAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		slow := s.spare(t)
		c := s.cluster(t, bankTable, s.servers[0], s.servers[1], slow, s.servers[0]).openBank()
		client, operator, backup := c.serve().connect(), c.serve().admin(), root(t, slow)
		const lease = "SELECT @@wait_timeout FROM t WHERE id = 3"
		withoutLease := client.text(lease)
		client.beginTransfer()
		backup.exec("FLUSH TABLES WITH READ LOCK") // XA PREPARE waits for it
		reply := client.start("COMMIT")
		var report []string
		eventually(t, func() error {
			var age float64
			report = strings.Fields(operator.text("SHOW XA TRANSACTIONS"))
			_, err := fmt.Sscan(strings.Join(report, " "), new(string), &age)
			return errors.Join(err, errorUnless(age > backend.Lease.Seconds()))
		})
		equal(t, report[len(report)-1], "undecided")
		operator.fails(1399, "RESOLVE XA '"+report[0]+"' ROLLBACK", "still being committed")
		backup.exec("UNLOCK TABLES")
		must(t, <-reply)

		client.exec("BEGIN", "UPDATE t SET balance = 0 WHERE id = 2", "UPDATE t SET balance = 0 WHERE id = 3")
		backup.exec("FLUSH TABLES WITH READ LOCK") // now it is the decider that waits
		reply = client.start("COMMIT")
		backup.exec(fmt.Sprintf("DO SLEEP(%v + 1); UNLOCK TABLES", backend.Lease.Seconds()))
		must(t, <-reply)
		client.expect("80; 110; 0; 0", balances)
		client.expect(withoutLease, lease)
	})
}

// root returns a session of a server's administrator.
func root(t *testing.T, server *sandbox.Server) *client {
	return connect(t, strings.Replace(server.DSN(""), sandbox.User, "sandbox", 1)+"?multiStatements=true")
}

var transactionID = regexp.MustCompile(`SHOW XA TRANSACTIONS '(\S+)'`)

func TestAShardThatCrashesDuringACommit(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		fragile := s.spare(t)
		crashAt := func(step step, servers ...*sandbox.Server) (*runningProxy, *client, error) {
			g, n := s.cluster(t, bankTable, servers...).openBank().serveThrough()
			client := g.connect()
			client.exec("BEGIN", "UPDATE t SET balance = 90 WHERE id = 0", "UPDATE t SET balance = 110 WHERE id = 1")
			n.set(step.prefix, step.after, func(l *link) {
				fragile.Kill()
				l.cut()
			})
			return g, client, client.try("COMMIT")
		}

		t.Log("a participant, after the decision")
		g, client, err := crashAt(step{prefix: "XA COMMIT"}, s.servers[0], fragile)
		must(t, err)
		client.fails(1429, "SELECT balance FROM t WHERE id = 1")
		client.expect("90", "SELECT balance FROM t WHERE id = 0")
		must(t, fragile.Restart(t.Context()))
		eventually(t, func() error {
			text, err := client.tryText("SELECT balance FROM t WHERE id = 1")
			if err == nil {
				equal(t, text, "110") // never the old one
			}
			return err
		})
		equal(t, g.metric(`xa_recovered_branches_total{outcome="committed"}`), 1)
		equal(t, g.metric(`commits_total{kind="two_phase"}`), 1)

		for committed, want := range map[bool][]string{false: {"rolled back", "100; 100"}, true: {"committed", "90; 110"}} {
			t.Log("the decider, with a transaction that is", want[0])
			g, client, err = crashAt(step{prefix: "COMMIT", after: committed}, fragile, s.servers[0])
			equal(t, errorNumber(err), 1180)
			id, operator := transactionID.FindStringSubmatch(err.Error())[1], g.admin()
			client.expect("100", "SELECT balance FROM t WHERE id = 1")
			mentions(t, errors.New(operator.text("SHOW XA TRANSACTIONS")), id, fmt.Sprintf("%s.s0 %[1]s.s1 unknown shard s0 decides it", g.name))
			mentions(t, errors.New(operator.text("SHOW WARNINGS")), "did not list its branches")
			equal(t, g.metric(`commits_total{kind="unknown"}`), 1)
			eventually(t, func() error { return errorUnless(g.metric("xa_oldest_unresolved_seconds") > 0) })
			must(t, fragile.Restart(t.Context()))
			g.awaitPrepared(0)
			client.sees(want[1], balances)
			operator.sees(fmt.Sprintf("%s 0 %s.s0  %s  ", id, g.name, want[0]), "SHOW XA TRANSACTIONS '"+id+"'")
			operator.expect("", "SHOW XA TRANSACTIONS")
			operator.fails(1399, "RESOLVE XA '"+id+"' "+map[bool]string{true: "ROLLBACK", false: "COMMIT"}[committed], want[0])
			eventually(t, func() error { return errorUnless(g.metric("xa_oldest_unresolved_seconds") == 0) })
		}

		t.Log("the decider, for good")
		g, client, err = crashAt(step{prefix: "COMMIT", after: true}, fragile, s.servers[0])
		id, operator := transactionID.FindStringSubmatch(err.Error())[1], g.admin()
		client.fails(1227, "RESOLVE XA '"+id+"' COMMIT", "admin: true")
		client.fails(1227, "SHOW XA TRANSACTIONS")
		operator.fails(1397, "RESOLVE XA 'x'' OR 1' COMMIT")
		operator.fails(1064, "RESOLVE XA '"+id+"'")
		operator.sees(g.name+".s1 committed", "RESOLVE XA '"+id+"' COMMIT")
		client.expect("110", "SELECT balance FROM t WHERE id = 1 FOR UPDATE")
	})
}

func errorUnless(holds bool) error {
	if holds {
		return nil
	}
	return errors.New("the condition does not hold")
}

// strand leaves a committed transfer with its branches prepared, and stops its proxy. It returns a branch's name.
func (c *cluster) strand() string {
	g, n := c.serveThrough()
	client := g.connect()
	client.beginTransfer()
	sprung := n.set("COMMIT", true, func(*link) { n.die() })
	client.start("COMMIT")
	<-sprung
	g.stop()
	c.awaitPrepared(2)
	return c.prepared()[0]
}

func TestRecoveryLeavesOthersBranchesAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		server := s.spare(t)
		ours, theirs := s.cluster(t, bankTable, server, server, server, server).openBank(), s.cluster(t, bankTable, server, server, server, server).openBank()
		theirs.strand()
		name := ours.strand()
		gtrid, bqual := name[:strings.LastIndex(name, name[:17])], name[strings.LastIndex(name, name[:17]):]
		otherGTRID := gtrid[:len(gtrid)-4] + "AAAA"
		restoredCopy := regexp.MustCompile(`:[0-9a-f]{8}:`).ReplaceAllString(bqual, ":00000000:")
		strangers := []string{"'app'", fmt.Sprintf("'%s', '%s', 1", otherGTRID, bqual), fmt.Sprintf("'%s', '%s', %d", otherGTRID, restoredCopy, 0x534701), "X'27ff00', '', 5457665"}
		for i, xid := range strangers {
			app := ours.shard(3)
			app.exec("XA START "+xid, fmt.Sprintf("INSERT INTO t VALUES (%d, 0)", 7+4*i), "XA END "+xid, "XA PREPARE "+xid)
			app.close()
		}
		g := ours.serve()
		g.connect().expect("80; 110; 110", "SELECT balance FROM t WHERE id IN (0, 1, 2) ORDER BY id FOR UPDATE")
		g.admin().sees("", "SHOW XA TRANSACTIONS")
		equal(t, len(theirs.prepared()), 2)
		equal(t, strings.Count(root(t, server).text("XA RECOVER"), "; ")+1, 2+len(strangers))
	})
}

func TestRecoveryLeavesAReadOnlyServerAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		server := s.spare(t)
		c := s.cluster(t, bankTable, server, server, s.servers[0], s.servers[0]).openBank()
		c.strand()
		root(t, server).exec("SET GLOBAL read_only = ON", "GRANT ALL ON *.* TO shardgate@'127.0.0.1'")
		g := c.serve()
		id, _, _ := strings.Cut(g.admin().text("SHOW XA TRANSACTIONS"), " ")
		g.admin().fails(1399, "RESOLVE XA '"+id+"' ROLLBACK", "is committed")
		eventually(t, func() error { return errorUnless(g.metric("xa_oldest_unresolved_seconds") > 2) })
		equal(t, len(c.prepared()), 2)
		root(t, server).exec("SET GLOBAL read_only = OFF")
		g.connect().sees("80; 110; 110; 100", balances)
	})
}

func TestDecisionsAreKeptWhileABranchMayNeedThem(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		fragile := s.spare(t)
		c := s.cluster(t, bankTable, s.servers[0], s.servers[1], fragile, s.servers[1]).openBank()
		name := c.strand()
		fragile.Kill()
		c.extra = "transactions: {keep_decisions: 100ms}"
		g, decider := c.serve(), c.shard(0)
		client := g.connect()
		const kept = "SELECT gtrid FROM _shardgate_decisions WHERE committed"
		id := decider.text(kept)
		equal(t, strings.HasPrefix(name, id), true)
		for range 3 {
			client.exec("UPDATE t SET balance = balance + 1 WHERE id IN (0, 1)")
			decider.sees(id, kept) // the later one goes
		}
		must(t, fragile.Restart(t.Context()))
		client.sees("83; 113; 110; 100", balances)
		decider.sees("", kept)
		g.admin().expect(fmt.Sprintf("%s 0 %s.s0  forgotten  ", id, c.name), "SHOW XA TRANSACTIONS '"+id+"'")
	})
}

func TestCheckReportsWhatPutsTransactionsAtRisk(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		server := s.spares(t, 1, "--innodb-doublewrite=1")[0]
		c, operator := s.cluster(t, bankTable, server, server).openBank(), root(t, server)
		check := func() (string, error) {
			_, warnings, err := admin.Check(t.Context(), c.load(c.yaml()))
			return strings.Join(warnings, "\n"), err
		}
		warnings, err := check()
		must(t, err)
		mentions(t, errors.New(warnings), "innodb_flush_log_at_trx_commit", "sync_binlog")
		operator.exec("SET GLOBAL innodb_flush_log_at_trx_commit = 1, GLOBAL sync_binlog = 1")
		warnings, err = check()
		equal(t, []any{warnings, err}, []any{"", nil})

		g, n := c.serveThrough()
		operator.exec("REVOKE PROCESS ON *.* FROM shardgate@'127.0.0.1'")
		if s.flavor == sandbox.MySQL {
			operator.exec("REVOKE XA_RECOVER_ADMIN ON *.* FROM shardgate@'127.0.0.1'", "REVOKE SELECT ON performance_schema.* FROM shardgate@'127.0.0.1'")
		}
		warnings, err = check()
		mentions(t, errors.New(warnings), "GRANT PROCESS")
		if s.flavor == sandbox.MySQL {
			mentions(t, errors.New(warnings), "data_lock_waits")
			mentions(t, err, "XA_RECOVER_ADMIN")
		}

		// A proxy that has lost them still finishes its own commits.
		n.do(n.cutAll)
		client := g.connect()
		client.sees("100; 100", balances)
		n.set("XA COMMIT", false, (*link).cut)
		client.exec("UPDATE t SET balance = 1")
		client.expect("1; 1", balances)
	})
}
