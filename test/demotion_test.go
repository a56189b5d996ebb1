package test

import (
	"testing"

	"shardgate/internal/sandbox"
)

const writesNothing = "DELETE FROM t WHERE id = 100"

func TestADemotionThatWaitsForStatementsOfSeveralStepsEnds(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		old := s.spare(t)
		c := s.cluster(t, bankTable, old, old).openBank()
		g := c.serve()
		a, b, operator := g.connect(), g.connect(), root(t, old)
		const patient = "SET innodb_lock_wait_timeout = 1000"
		a.exec(patient)
		b.exec(patient)
		const demotionWaits = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE INFO LIKE 'SET GLOBAL read_only%'"
		demote := func(then func()) {
			demoted := root(t, old).start("SET GLOBAL read_only = ON")
			operator.sees("1", demotionWaits)
			then()
			must(t, replyTo(t, demoted))
			operator.exec("SET GLOBAL read_only = OFF")
			g.connect().sees("", writesNothing)
		}

		t.Log("a commit in two phases, for which another statement waits")
		a.exec("BEGIN", "UPDATE t SET balance = 1")
		waiter := b.start("UPDATE t SET balance = balance + 0 WHERE id = 0")
		c.awaitRunning(1, "balance + 0")
		var commit <-chan error
		demote(func() { commit = a.start("COMMIT") })
		equal(t, errorNumber(replyTo(t, commit)), 1213)
		_ = replyTo(t, waiter) // it changes nothing
		a.expect("100; 100", balances+" FOR UPDATE")

		t.Log("two changes of one row's key")
		holder := c.shard(1)
		holder.exec("BEGIN", "SELECT * FROM t FOR UPDATE")
		first, second := a.start("UPDATE t SET id = id + 1 WHERE id = 1"), b.start("UPDATE t SET id = id + 1 WHERE id = 1")
		c.awaitRunning(2, "FOR UPDATE")
		demote(func() { holder.exec("ROLLBACK") })
		for _, reply := range []<-chan error{first, second} {
			if err := replyTo(t, reply); err != nil && errorNumber(err) != 1290 {
				t.Error(err)
			}
		}
		a.expect("2 200", "SELECT COUNT(*), SUM(balance) FROM t")

	})
}

func TestAChangeOfAKeyFollowsASwitchToTheServerThatGatheredIt(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		old, heir := servers[0], servers[1]
		c := s.replicated(t, servers)
		c.extra = roomy + "}"
		g, n := c.serveThrough()
		a := g.connect()
		a.sees(id(heir), whoAnswers)
		sprung := n.set("DELETE FROM `t`", false, func(*link) { equal(t, old.Demote(t.Context()), nil) })
		moved := a.start("UPDATE t SET id = id + 7 WHERE id = 0")
		<-sprung
		handOver(t, old, heir, func() {})
		must(t, replyTo(t, moved))
		a.expect(id(heir), "SELECT @@server_id FROM t WHERE id = 7 FOR UPDATE")
	})
}

func TestADemotedPrimaryAcknowledgesNoWriteOfAPrivilegedAccount(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		server := s.spare(t)
		operator, account := root(t, server), sandbox.User+"@'127.0.0.1'"
		privilege, defaultRole := "CONNECTION_ADMIN", "SET DEFAULT ROLE mighty TO "
		if s.flavor == sandbox.MariaDB {
			privilege, defaultRole = "READ_ONLY ADMIN", "SET DEFAULT ROLE mighty FOR "
		}
		operator.exec("CREATE ROLE mighty", "GRANT "+privilege+" ON *.* TO mighty", "GRANT mighty TO "+account, defaultRole+account)
		c := s.cluster(t, bankTable, server, s.servers[0]).openBank()
		g, n := c.serveThrough()
		client := g.connect()
		const one, other = "UPDATE t SET balance = balance + 1 WHERE id = 0", "UPDATE t SET balance = balance + 1 WHERE id = 1"
		for _, write := range []struct {
			demotedAt  string
			statements []string
			number     uint16
		}{
			{"UPDATE", []string{one}, 1180},
			{"COMMIT", []string{"BEGIN", one, "COMMIT"}, 1180},
			{"XA PREPARE", []string{"BEGIN", other, one, "COMMIT"}, 1290},
			{"COMMIT", []string{"BEGIN", one, other, "COMMIT"}, 1180},
		} {
			last := len(write.statements) - 1
			client.exec(write.statements...) // as long as it is the primary
			client.exec(write.statements[:last]...)
			n.set(write.demotedAt, false, func(*link) { equal(t, server.Demote(t.Context()), nil) })
			client.fails(write.number, write.statements[last])
			operator.exec("SET GLOBAL read_only = OFF")
			client.sees("", writesNothing)
			c.awaitPrepared(0)
		}
	})
}
