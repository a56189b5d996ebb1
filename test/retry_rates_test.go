package test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// maxRetryRate is the share of transactions that may get error 1213 because the data is sharded.
const maxRetryRate = 0.005

// A retryCount is how often some transactions have got error 1213.
type retryCount struct{ transactions, failed, failedAgain atomic.Int64 }

func (r *retryCount) rate() float64 { return float64(r.failed.Load()) / float64(r.transactions.Load()) }

func (r *retryCount) String() string {
	return fmt.Sprintf("%d of %d got error 1213 (%.2f%%), and %d of their retries", r.failed.Load(), r.transactions.Load(), 100*r.rate(), r.failedAgain.Load())
}

// run runs a script, and once more with the same choices after error 1213. It returns any other error.
func (r *retryCount) run(c *client, s script, seed uint64) error {
	r.transactions.Add(1)
	for _, failures := range []*atomic.Int64{&r.failed, &r.failedAgain} {
		t := newTeller(seed)
		t.conn = c.conn
		s(t)
		if errorNumber(t.err) != deadlock {
			return t.err
		}
		failures.Add(1)
	}
	return nil
}

// keepRunning has each of some clients repeat a script until isOver, and counts in r.
func (r *retryCount) keepRunning(group *sync.WaitGroup, clients []*client, scriptOf func(client int) script, isOver func() bool) {
	for i, c := range clients {
		s, random := scriptOf(i), rand.New(rand.NewPCG(*seed, streams.Add(1)))
		group.Go(func() {
			for !isOver() && !c.t.Failed() {
				if err := r.run(c, s, random.Uint64()); err != nil {
					c.t.Error(err)
				}
			}
		})
	}
}

var streams atomic.Uint64 // of random numbers

// connectMany spreads sessions over some addresses.
func connectMany(t *testing.T, n int, dsns ...string) (clients []*client) {
	for i := range n {
		clients = append(clients, connect(t, dsns[i%len(dsns)]))
	}
	return clients
}

// The accounts are in pairs, and the transactions read the pairs between which the transfers go. Any other two would meet fewer.
func TestFewReadersOfTwoAccountsMustRetry(t *testing.T) {
	const accounts, enough = 1000, 4000
	anyPair := func(t *teller) (a, b int) {
		a = t.random.IntN(accounts)
		return a, a ^ 1
	}
	transfer := transaction(func(t *teller) {
		a, b := anyPair(t)
		t.ask("UPDATE t SET balance = balance + 1 WHERE id = ?", min(a, b))
		t.ask("UPDATE t SET balance = balance - 1 WHERE id = ?", max(a, b))
	})
	readTwo := transaction(func(t *teller) {
		a, b := anyPair(t)
		first := t.numbers("SELECT balance FROM t WHERE id = ?", a)
		t.expect(-sumOf(first), "SELECT balance FROM t WHERE id = ?", b)
	})
	readAlone := oneOf(func(t *teller) { t.expect(0, "SELECT SUM(balance) FROM t") }, func(t *teller) {
		a, b := anyPair(t)
		t.expect(0, "SELECT SUM(balance) FROM t WHERE id IN (?, ?)", a, b)
	})
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable)
		dsns := []string{c.serve().dsn(), c.serve().dsn()}
		connect(t, dsns[0]).exec("CREATE TABLE t (id INT PRIMARY KEY, balance INT NOT NULL)",
			"INSERT INTO t VALUES "+rowsOf(accounts, func(id int) string { return fmt.Sprint(id, ", 0") }))
		var transfers, transactions, statements retryCount
		var clients sync.WaitGroup
		isOver := func() bool { return transactions.transactions.Load() >= enough }
		transfers.keepRunning(&clients, connectMany(t, 8, dsns...), func(int) script { return transfer }, isOver)
		transactions.keepRunning(&clients, connectMany(t, 4, dsns...), func(int) script { return readTwo }, isOver)
		statements.keepRunning(&clients, connectMany(t, 2, dsns...), func(int) script { return readAlone }, isOver)
		clients.Wait()
		t.Logf("\ntransactions that read two accounts: %v\nlone statements: %v\ntransfers: %v", &transactions, &statements, &transfers)
		equal(t, transactions.rate() < maxRetryRate, true)
		equal(t, statements.failed.Load()+transfers.failed.Load(), 0)
	})
}

// rowsOf returns what follows VALUES.
func rowsOf(n int, row func(i int) string) string {
	rows := make([]string, n)
	for i := range rows {
		rows[i] = "(" + row(i) + ")"
	}
	return strings.Join(rows, ", ")
}

func TestFewOrdersAndPaymentsMustRetry(t *testing.T) {
	const enough = 3000
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, wholesaleTables)
		proxies := []string{c.serve().dsn(), c.serve().dsn()}
		openWholesale(connect(t, proxies[0]))
		openWholesale(connect(t, c.oracleDSN()))
		count := func(level string, dsns ...string) *retryCount {
			r, terminals := &retryCount{}, connectMany(t, 2*warehouses, dsns...)
			for _, terminal := range terminals {
				terminal.exec("SET SESSION TRANSACTION ISOLATION LEVEL " + level)
				defer terminal.close()
			}
			var clients sync.WaitGroup
			r.keepRunning(&clients, terminals, func(i int) script { return warehouse(i / 2).serve }, func() bool { return r.transactions.Load() >= enough })
			clients.Wait()
			return r
		}
		for _, level := range []string{"REPEATABLE READ", "READ COMMITTED"} {
			sharded, plain := count(level, proxies...), count(level, c.oracleDSN())
			t.Logf("%s\ntwo proxies: %v\none server: %v", level, sharded, plain)
			equal(t, sharded.rate()-plain.rate() < maxRetryRate, true)
		}
	})
}
