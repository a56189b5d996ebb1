package test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
)

// replyTo returns the reply to a statement that has been started. It fails the test if none comes.
func replyTo(t *testing.T, reply <-chan error) error {
	t.Helper()
	select {
	case err := <-reply:
		return err
	case <-time.After(30 * time.Second):
		t.Fatal("the statement hangs")
		return nil
	}
}

func hasSprung(sprung <-chan struct{}) bool {
	select {
	case <-sprung:
		return true
	default:
		return false
	}
}

// mostlyWaiting runs subtests at once, since they spend their time waiting.
func mostlyWaiting(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

func TestACommitEndsTruthfullyWhenAConnectionGoesSilent(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		atEachStep(t, func(t *testing.T, step step) {
			c, client := s.doomedTransfer(t, step, (*link).mute)
			if err := replyTo(t, client.start("COMMIT")); (err == nil) != step.committed && errorNumber(err) != 1180 {
				t.Errorf("COMMIT gave %v", err)
			}
			client.sees(step.balances(), balances) // the barrier has been given back
			client.expect(step.balances(), balances+" FOR UPDATE")
			c.awaitPrepared(0)
		})
	})
}

func TestASilentConnectionIsCutAndLosesItsLocks(t *testing.T) {
	const update = "UPDATE t SET balance = 0 WHERE id = 1"
	onBoth(t, func(t *testing.T, s *site) {
		tests := map[string]func(*testing.T){}
		for _, silent := range []struct {
			at        step
			statement string
			number    uint16
		}{
			{step{prefix: "SELECT cluster, shard, IF(gate"}, update, 1429},
			{step{prefix: "XA START", after: true}, update, 1430},
			{step{prefix: "UPDATE", after: true}, update, 1430},
			{step{prefix: "SELECT REPEAT", after: true}, "SELECT REPEAT('x', 1000000) FROM t WHERE id = 0", 1430},
			{step{prefix: "ROLLBACK"}, "ROLLBACK", 0},
		} {
			tests[silent.at.String()] = func(t *testing.T) {
				g, n := s.cluster(t, bankTable, s.servers...).openBank().serveThrough()
				client := g.connect()
				client.exec("BEGIN", "UPDATE t SET balance = 0 WHERE id = 0")
				n.set(silent.at.prefix, silent.at.after, (*link).mute)
				equal(t, errorNumber(replyTo(t, client.start(silent.statement))), silent.number)
				client.exec("ROLLBACK")
				client.expect("100; 100", balances+" FOR UPDATE")
			}
		}
		tests["a control connection"] = func(t *testing.T) {
			c := s.cluster(t, bankTable+"\nnumbered: {key: id, algorithm: mod}", s.servers...).openBank()
			g, n := c.serveThrough()
			client := g.connect()
			client.exec("CREATE TABLE numbered (id INT PRIMARY KEY AUTO_INCREMENT)")
			sprung := n.setAnywhere("UPDATE `"+c.schema(0)+"`.`_shardgate_", true, (*link).mute)
			_ = replyTo(t, client.start("INSERT INTO numbered () VALUES ()")) // it may fail, or try again
			<-sprung
			client.exec("INSERT INTO numbered () VALUES ()")
		}
		tests["a statement that times out first"] = func(t *testing.T) {
			c := s.cluster(t, bankTable, s.servers...).openBank()
			c.extra = "limits: {statement_timeout: 1s}"
			g, n := c.serveThrough()
			client := g.connect()
			sprung := n.set("UPDATE", true, (*link).mute)
			for !hasSprung(sprung) { // on a busy machine, its time may be up before it is sent
				client.exec("BEGIN")
				equal(t, errorNumber(replyTo(t, client.start(update))), 3024)
			}
			c.shard(1).expect("100", "SELECT balance FROM t FOR UPDATE")
		}
		tests["honest waits"] = func(t *testing.T) {
			g := s.cluster(t, bankTable, s.servers...).openBank().serve()
			holder := g.connect()
			holder.exec("BEGIN", update)
			waiter := g.connect().start("UPDATE t SET balance = balance + 1")
			holder.exec("SELECT REPEAT('x', 100000) FROM t WHERE id = 1 UNION ALL SELECT SLEEP(5) FROM t WHERE id = 1") // a pause among rows
			holder.exec("COMMIT")
			must(t, replyTo(t, waiter))
			holder.expect("101; 1", balances)
		}
		mostlyWaiting(t, tests)
	})
}

func TestAFirewallThatForgetsAllConnectionsCostsOneStatement(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, n := s.cluster(t, bankTable).openBank().serveThrough()
		var clients []*client
		for range 5 { // they fill the pools
			clients = append(clients, g.connect())
			clients[len(clients)-1].exec("BEGIN", balances)
		}
		for _, client := range clients[1:] {
			client.exec("COMMIT")
		}
		clients[0].exec("UPDATE t SET balance = 0")
		n.do(n.muteAll)
		equal(t, errorNumber(replyTo(t, clients[0].start("UPDATE t SET balance = 1"))), 1430)
		for _, client := range clients[1:] {
			must(t, replyTo(t, client.start("UPDATE t SET balance = balance + 1")))
		}
		clients[1].expect("104; 104; 104; 104", balances)
	})
}

func TestAKillThatHangsDelaysNoOtherTimeOut(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable, s.servers...).openBank()
		c.extra = "limits: {statement_timeout: 1s}"
		g, n := c.serveThrough()
		other := g.connect()
		sprung := n.setAnywhere("SELECT IS_USED_LOCK('shardgate:", false, (*link).mute)
		first := g.connect().start("SELECT SLEEP(20) FROM t WHERE id = 0")
		<-sprung
		other.fails(3024, "SELECT SLEEP(4) FROM t WHERE id = 1")
		equal(t, errorNumber(replyTo(t, first)), 3024)
	})
}

func TestKillAndTheTimeOutEndEveryWait(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		slow := s.spare(t)
		c := s.cluster(t, bankTable, s.servers[0], slow).openBank()
		const pool = "pool: {max_connections: 2, wait_timeout: 1h}\n"
		c.extra = pool
		g, backup := c.serve(), root(t, slow)
		victim, killer, hogs := g.connect(), g.connect(), []*client{g.connect(), g.connect()}
		id := victim.text("SELECT CONNECTION_ID()")
		kill := func(statement string) {
			eventually(t, func() error { return errorUnless(strings.Contains(killer.text("SHOW PROCESSLIST"), statement)) })
			killer.exec("KILL QUERY " + id)
		}
		waitInTurn := func(stopped uint16, stop func(statement string)) {
			t.Log("for a place in the pool")
			const read = "SELECT balance FROM t WHERE id = 1"
			for _, hog := range hogs {
				hog.exec("BEGIN", read)
			}
			reply := victim.start(read)
			stop(read)
			equal(t, errorNumber(replyTo(t, reply)), stopped)
			for _, hog := range hogs {
				hog.exec("ROLLBACK")
			}

			for ids, want := range map[string]uint16{"0, 1": stopped, "1": 1180} {
				t.Log("for the commit of", ids)
				victim.exec("BEGIN", fmt.Sprintf("UPDATE t SET balance = balance + 1 WHERE id IN (%s)", ids))
				backup.exec("FLUSH TABLES WITH READ LOCK")
				reply = victim.start("COMMIT")
				backup.sees("1", "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE INFO = 'COMMIT' OR INFO LIKE 'INSERT INTO _shardgate_marks%'")
				stop("COMMIT")
				equal(t, errorNumber(replyTo(t, reply)), want)
				backup.exec("UNLOCK TABLES")
				victim.expect("100", "SELECT balance FROM t WHERE id = 0 FOR UPDATE")
				backup.exec("DO (SELECT balance FROM " + c.schema(1) + ".t FOR UPDATE)")
			}
		}
		waitInTurn(1317, kill)
		g.extra = pool + "limits: {statement_timeout: 2s}"
		g.reload(g.yaml())
		waitInTurn(3024, func(string) {})
		c.awaitPrepared(0)
	})
}

func TestALoginEndsWithItsStatement(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, n := s.cluster(t, bankTable).openBank(), newNetwork(t)
		c.extra = "limits: {statement_timeout: 1s}"
		g, err := c.tryServe(strings.ReplaceAll(n.reroute(c.yaml(), c.backends()...), c.schema(1), c.schema(1)+"?timeout=1h"))
		must(t, err)
		defer n.do(n.mend)
		app := g.connect("clientFoundRows=true") // for which the pool has no connection
		n.do(n.freeze)
		equal(t, errorNumber(replyTo(t, app.start("UPDATE t SET balance = 0 WHERE id = 1"))), 3024)
	})
}
