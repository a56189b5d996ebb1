package test

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	ledgerAccounts = 2000
	ledgerTables   = "t: {key: id, algorithm: hash}\nentries: {key: account, algorithm: hash}"
	mover          = "/*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */ " // how its writes start
)

var fourShards, fiveShards = placement{shards: "0 1 2 3", tables: ledgerTables}, placement{shards: "0 1 2 3 4", tables: ledgerTables}

// A ledger is transfers and totals through two proxy processes, while a fifth shard is added.
type ledger struct {
	*chaos
	faulty bool // statements may fail, or wait
	stop   func()

	slowest atomic.Int64
	totals  atomic.Int64
}

func newLedger(t *testing.T, s *site, program string, faulty bool) *ledger {
	l := &ledger{faulty: faulty, chaos: &chaos{servers: s.servers, outcomes: map[int64]error{}, cluster: s.cluster(t, ledgerTables)}}
	l.extra = "transactions: {snapshots: cluster}"
	l.proxies = []*process{l.spawn(program), l.spawn(program)}
	l.addShard(s.servers[0])
	l.openAccounts(ledgerAccounts)
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for i := range uint64(4) {
		random := rand.New(rand.NewPCG(*seed, i))
		clients.Go(func() { l.repeat(ctx, l.proxies[i%2], func(db *sql.DB) error { return l.transfer(db, random) }) })
	}
	for _, p := range l.proxies {
		clients.Go(func() { l.repeat(ctx, p, l.total) })
	}
	l.stop = func() {
		cancel()
		clients.Wait()
	}
	t.Cleanup(l.stop)
	return l
}

func (l *ledger) repeat(ctx context.Context, p *process, work func(*sql.DB) error) {
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if err := work(p.db); err != nil && !l.faulty {
			l.Errorf("a statement has failed: %v", err)
		}
	}
}

func (l *ledger) timed(statement func() error) error {
	start := time.Now()
	err := statement()
	for took, slowest := int64(time.Since(start)), l.slowest.Load(); took > slowest && !l.slowest.CompareAndSwap(slowest, took); {
		slowest = l.slowest.Load()
	}
	return err
}

// transfer locks its accounts in one order, so it has no cause to fail.
func (l *ledger) transfer(db *sql.DB, random *rand.Rand) error {
	id := l.lastID.Add(1)
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // it does nothing after a commit
	for i, amount := range []int{-2, 1, 1} {
		account := i*ledgerAccounts/3 + random.IntN(ledgerAccounts/3)
		for _, statement := range []string{
			fmt.Sprintf("UPDATE t SET balance = balance + %d WHERE id = %d", amount, account), fmt.Sprintf("INSERT INTO entries VALUES (%d, %d, %d)", id, account, amount),
		} {
			if err := l.timed(func() error { _, err := tx.Exec(statement); return err }); err != nil {
				return err
			}
		}
	}
	if err = l.timed(tx.Commit); err == nil {
		l.acked.Add(1)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outcomes[id] = err
	return err
}

func (l *ledger) total(db *sql.DB) error {
	return l.timed(func() error {
		got, err := textOf(db.Query("SELECT COUNT(*), SUM(balance), SUM(balance - (SELECT IFNULL(SUM(amount), 0) FROM entries WHERE account = id)) FROM t"))
		l.totals.Add(1)
		if err == nil && got != fmt.Sprint(ledgerAccounts, " 0 0") {
			l.Errorf("the totals are %s", got)
		}
		return err
	})
}

func (l *ledger) edit(p *process, to placement) {
	old, err := os.ReadFile(p.command[3])
	must(l.T, err)
	listen, _, _ := strings.Cut(string(old), "\n")
	_, rest, _ := strings.Cut(l.yamlOf(to), "\n")
	must(l.T, os.WriteFile(p.command[3], []byte(listen+"\n"+p.network.reroute(rest, l.servers...)), 0o600))
}

// ask repeats a statement until a proxy answers it. With faults, one that was cut off may have had its effect.
func (l *ledger) ask(p *process, statement string) (answer string) {
	l.Helper()
	eventually(l.T, func() (err error) {
		answer, err = textOf(p.db.Query(statement))
		if err != nil && !l.faulty {
			l.Fatalf("%s: %v", statement, err)
		} else if err != nil {
			l.Logf("%s: %v", statement, err)
		}
		return err
	})
	return answer
}

func (l *ledger) reaches(p *process, state string) {
	l.Helper()
	eventually(l.T, func() error {
		if status := l.ask(p, "SHOW RESHARD"); !strings.HasPrefix(status, state) {
			return fmt.Errorf("SHOW RESHARD says %q; want %s", status, state)
		}
		return nil
	})
	l.awaitProgress()
}

func (l *ledger) close() {
	l.stop()
	l.audit()
	equal(l.T, l.ask(l.proxies[0], "CHECK SHARDS"), "")
	moved, err := strconv.Atoi(l.shard(4).text("SELECT COUNT(*) FROM t"))
	must(l.T, err)
	if moved < ledgerAccounts*17/100 || moved > ledgerAccounts*23/100 {
		l.Errorf("%d of %d accounts have moved", moved, ledgerAccounts)
	}
	l.Logf("%d of %d accounts moved; %d transfers, %d totals; the slowest statement took %v", moved, ledgerAccounts, l.acked.Load(), l.totals.Load(), time.Duration(l.slowest.Load()))
}

func TestAddingAShardUnderLoad(t *testing.T) {
	program := build(t)
	onBoth(t, func(t *testing.T, s *site) {
		l := newLedger(t, s, program, false)
		first, second := l.proxies[0], l.proxies[1]
		l.edit(first, fiveShards)
		l.edit(second, fiveShards)
		l.awaitProgress()
		l.ask(first, "RESHARD START")
		l.reaches(second, "ready")
		eventually(t, func() error { // a machine that runs other tests can keep a transaction open for too long
			_, err := second.db.Exec("RESHARD SWITCH")
			return err
		})
		l.reaches(first, "switched")
		l.ask(first, "RESHARD FINISH")
		l.reaches(second, "done")
		l.close()
	})
}

func TestAddingAShardThroughKills(t *testing.T) {
	program := build(t)
	onBoth(t, func(t *testing.T, s *site) {
		l := newLedger(t, s, program, true)
		for _, p := range l.proxies {
			l.edit(p, fiveShards)
		}
		l.awaitProgress()
		// killAt kills both proxies when the mover sends a statement, whichever it is.
		killAt := func(prefix string, after bool, start func()) {
			t.Log("a kill at", prefix, after)
			kill := func(*link) {
				l.proxies[0].Kill()
				l.proxies[1].Kill()
			}
			first, second := l.proxies[0].network.setAnywhere(prefix, after, kill), l.proxies[1].network.setAnywhere(prefix, after, kill)
			start()
			select {
			case <-first:
			case <-second:
			case <-time.After(time.Minute):
				t.Fatalf("no proxy has sent %s; SHOW RESHARD says %s", prefix, l.ask(l.proxies[0], "SHOW RESHARD"))
			}
			for _, p := range l.proxies {
				p.network.setAnywhere("no statement", false, nil)
				l.launch(p)
			}
		}
		send := func(statement string) func() {
			return func() {
				_, err := l.proxies[0].db.Exec(statement)
				t.Log(statement, err) // the proxy may die first
			}
		}
		nothing, home := func() {}, "`"+l.schema(0)+"`.`_shardgate_record`"
		killAt("CREATE TABLE `t`", true, send("RESHARD START"))
		killAt(mover+"INSERT INTO `"+l.schema(4)+"`.`t`", true, nothing)
		l.reaches(l.proxies[1], "ready")
		killAt(mover+"DELETE FROM `"+l.schema(4), true, nothing)
		l.reaches(l.proxies[1], "ready")
		killAt("UPDATE `"+l.schema(2)+"`.`_shardgate_record` SET gate", true, send("RESHARD SWITCH"))
		killAt("INSERT INTO `"+l.schema(1)+"`.`_shardgate_record`", false, send("RESHARD SWITCH"))
		l.reaches(l.proxies[1], "switched")
		killAt(mover+"DELETE FROM `"+l.schema(1)+"`.`t`", true, send("RESHARD FINISH"))
		killAt("INSERT INTO "+home, true, nothing)
		l.reaches(l.proxies[0], "done")
		l.close()
	})
}

func TestFrozenAndOldProxiesAreFenced(t *testing.T) {
	program := build(t)
	onBoth(t, func(t *testing.T, s *site) {
		l := newLedger(t, s, program, true)
		live, frozen := l.proxies[0], l.proxies[1]
		old := l.servePlacement(fourShards)
		l.edit(frozen, fiveShards)
		l.awaitProgress()
		l.ask(frozen, "RESHARD START")
		l.reaches(live, "ready") // by the other's work, as this one lacks the new shard
		t.Cleanup(frozen.Thaw)
		open := connect(t, frozen.dsn)
		open.exec("BEGIN", "INSERT INTO entries VALUES (-1, 1999, 1000)")
		select {
		case <-frozen.network.setAnywhere(mover+"INSERT INTO `"+l.schema(4)+"`.`t`", false, func(*link) { frozen.Freeze() }):
		case <-time.After(time.Minute):
			t.Fatal("the mover copies no row")
		}

		l.edit(live, fiveShards)
		l.ask(live, "RESHARD SWITCH")
		l.ask(live, "RESHARD FINISH")
		l.reaches(live, "done")
		frozen.Thaw()
		if open.try("COMMIT") == nil {
			t.Error("a transaction has committed by the old rules")
		}
		app := old.connect()
		app.fails(1429, "SELECT COUNT(*) FROM t", "the file lacks shard s4")
		app.fails(1429, "DELETE FROM t", "the file lacks shard s4")
		old.save(fiveShards)
		app.sees(fmt.Sprint(ledgerAccounts), "SELECT COUNT(*) FROM t")
		equal(t, l.ask(frozen, "SELECT COUNT(*) FROM t"), fmt.Sprint(ledgerAccounts))
		l.close()
	})
}
