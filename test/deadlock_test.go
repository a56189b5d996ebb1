package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/sandbox"
)

// awaitRunning returns once n statements with a marker are running on the cluster's shards, as they do for long only when they wait.
func (c *cluster) awaitRunning(n int, marker string) {
	c.Helper()
	eventually(c.T, func() error {
		total := 0
		for i, server := range c.shards {
			var running int
			if err := server.Root.QueryRow("SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE db = ? AND LOCATE(?, info)", c.schema(i), marker).Scan(&running); err != nil {
				return err
			}
			total += running
		}
		return errorUnless(total == n)
	})
}

// A ring of transactions is in a deadlock: each takes something, and then wants what the next has taken.
type ring struct {
	name, begin, take, want string
	ids                     []int
}

func TestADeadlockAcrossShardsHasOneVictim(t *testing.T) {
	const update, share = "UPDATE t SET balance = 0 WHERE id = %d", "SELECT * FROM t WHERE id = %d LOCK IN SHARE MODE"
	rings := []ring{
		{"two servers", "BEGIN", update, update, []int{0, 1}},
		{"one server", "BEGIN", update, update, []int{0, 2}},
		{"four transactions", "BEGIN", update, update, []int{0, 1, 2, 3}},
		{"new rows", "BEGIN", "INSERT INTO t VALUES (%d, 0)", update, []int{5, 6}},
		{"locking reads", "BEGIN", "SELECT * FROM t WHERE id = %d FOR UPDATE", share, []int{1, 2}},
		{"shared locks", "BEGIN", share, update, []int{0, 1, 2}},
		{"serializable", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; BEGIN", "SELECT * FROM t WHERE id = %d", update, []int{2, 3}},
		{"a local one between", "BEGIN", update, update, []int{0, 4, 1}},
	}
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable).openBank()
		proxies := []*runningProxy{c.serve(), c.serve()}
		proxies[0].connect().exec("INSERT INTO t VALUES (4, 100)")
		for _, r := range rings {
			for last := range proxies {
				r.run(t, proxies[:last+1])
			}
		}
		equal(t, proxies[0].metric("deadlocks_total")+proxies[1].metric("deadlocks_total"), float64(len(rings)*len(proxies)))
	})
}

func (r ring) run(t *testing.T, proxies []*runningProxy) {
	clients := make([]*client, len(r.ids))
	for i, id := range r.ids {
		clients[i] = proxies[i%len(proxies)].connect()
		defer clients[i].close()
		clients[i].exec(append(strings.Split(r.begin, "; "), fmt.Sprintf(r.take, id))...)
	}
	outcomes := make(chan uint16)
	for i, client := range clients {
		go func() {
			number := errorNumber(client.try(fmt.Sprintf(r.want, r.ids[(i+1)%len(r.ids)])))
			if number == 0 { // the victim's locks must go without its help
				number = errorNumber(client.try("ROLLBACK"))
			}
			outcomes <- number
		}()
	}
	var numbers []uint16
	for range clients {
		numbers = append(numbers, <-outcomes)
	}
	slices.Sort(numbers)
	if !slices.Equal(numbers, append(make([]uint16, len(clients)-1), 1213)) {
		t.Errorf("%s, through %d proxies: got the errors %d", r.name, len(proxies), numbers)
	}
}

func TestPlainWaitsAreLeftAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable).openBank()
		proxies := []*runningProxy{c.serve(), c.serve()}
		holder, first, second := proxies[0].connect(), proxies[0].connect(), proxies[1].connect()
		holder.exec("BEGIN", "UPDATE t SET balance = 1 WHERE id = 3", "SELECT * FROM t WHERE id = 0 LOCK IN SHARE MODE", "INSERT INTO t VALUES (4, 0)", "COMMIT",
			"BEGIN", "SELECT * FROM t WHERE id = 0 LOCK IN SHARE MODE")
		first.exec("BEGIN", "UPDATE t SET balance = 2 WHERE id = 1")
		second.exec("BEGIN", "SELECT * FROM t WHERE id = 4 LOCK IN SHARE MODE") // on the holder's shard, but in nobody's way
		replies := []<-chan error{first.start("UPDATE t SET balance = 22 WHERE id = 0"), second.start("UPDATE t SET balance = 22 WHERE id = 1")}
		c.awaitRunning(2, "balance = 22")

		// A real deadlock, found meanwhile, shows that both proxies have looked.
		ring{"beside plain waits", "BEGIN", "UPDATE t SET balance = 0 WHERE id = %d", "UPDATE t SET balance = 0 WHERE id = %d", []int{2, 3}}.run(t, proxies)
		holder.exec("COMMIT")
		must(t, <-replies[0])
		first.exec("COMMIT")
		must(t, <-replies[1])
		second.exec("COMMIT")
		holder.expect("22; 22; 100; 1; 0", balances)
	})
}

func TestAClientThatVanishesFreesItsLocks(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable).openBank()
		g := c.serve()
		holder, heir := g.connect(), g.connect("innodb_lock_wait_timeout=20")
		holder.exec("BEGIN", "UPDATE t SET balance = 1 WHERE id = 3")
		const begin, take = "BEGIN", "UPDATE t SET balance = 2 WHERE id IN (0, 1)"
		for _, statements := range [][]string{
			{begin, take, "INSERT INTO t VALUES (7, 7)", "UPDATE t SET balance = 777 WHERE id = 3"},
			{begin, take, "SELECT SLEEP(777)"},
			{"UPDATE t SET balance = 777"},
		} {
			vanishing := g.raw()
			for _, statement := range statements[:len(statements)-1] {
				_, err := vanishing.query(statement)
				must(t, err)
			}
			vanishing.send(mysql.COM_QUERY, []byte(statements[len(statements)-1]))
			c.awaitRunning(1, "777")
			if s.flavor == sandbox.MySQL { // with or without a farewell
				vanishing.send(mysql.COM_QUIT)
			}
			vanishing.Close()
			heir.expect("100; 100; 100", "SELECT balance FROM t WHERE id IN (0, 1, 2, 7) FOR UPDATE")
			c.awaitRunning(0, "777")
		}
		equal(t, g.metric("abandoned_statements_total"), 3)
	})
}

func TestAVictimInTheMiddleOfAResult(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, older := modTable(s, t, "CREATE TABLE t (id INT PRIMARY KEY, pad VARCHAR(2000))")
		for id := range 100 {
			older.exec(fmt.Sprintf("INSERT INTO t VALUES (%d, REPEAT('x', 2000))", 4*id))
		}
		older.exec("INSERT INTO t (id) VALUES (1), (2)", "BEGIN", "UPDATE t SET pad = '' WHERE id IN (396, 2)")
		younger := g.connect()
		younger.exec("BEGIN", "UPDATE t SET pad = '' WHERE id = 1")
		reply := younger.start("SELECT * FROM t FOR UPDATE")
		older.exec("UPDATE t SET pad = '' WHERE id = 1")
		equal(t, errorNumber(<-reply), 1213)
		younger.expect("1", "SELECT id FROM t WHERE id = 1")
	})
}

func TestDeadlocksAreFoundWhileTheHomeShardIsDown(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		home := s.spare(t)
		c := s.cluster(t, bankTable, home, s.servers[0], s.servers[1]).openBank()
		proxies := []*runningProxy{c.serve(), c.serve()}
		home.Kill()
		const update = "UPDATE t SET balance = 0 WHERE id = %d"
		ring{"without a home", "BEGIN", update, update, []int{1, 2}}.run(t, proxies)
	})
}

func TestWaitersForALockLeaveConnectionsForItsHolder(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable).openBank()
		c.extra = "pool: {max_connections: 16, wait_timeout: 30s}"
		g := c.serve()
		holder := g.connect()
		holder.exec("BEGIN", "UPDATE t SET balance = 0 WHERE id = 0")
		var replies []<-chan error
		for range 20 {
			replies = append(replies, g.connect().start("UPDATE t SET balance = balance + 1 WHERE id = 0"))
		}
		eventually(t, func() error { return errorUnless(g.metric(`pool_waits_total{server="`+c.shards[0].Addr()+`"}`) >= 5) })
		holder.exec("UPDATE t SET balance = 0 WHERE id = 2", "COMMIT") // on the same server
		for _, reply := range replies {
			must(t, <-reply)
		}
		holder.expect("20; 100; 0; 100", balances)
	})
}
