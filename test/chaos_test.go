package test

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
	"shardgate/internal/sandbox"
)

var faults = flag.Int("faults", 8, "how many faults the chaos test causes on each server")

const (
	accounts = 40

	chaosTimeout = 4 * time.Second // limits.statement_timeout
	// chaosGrace is how much later the reply may come, as a server is given half a second to confirm that it is undoing the statement.
	chaosGrace = time.Second
)

// A chaos is transfers and reads through two proxy processes, while they, their shards and their connections fail.
type chaos struct {
	*cluster
	random  *rand.Rand
	servers []*sandbox.Server
	proxies []*process

	recess       sync.RWMutex // keeps new transfers from starting
	lastID       atomic.Int64
	mu           sync.Mutex
	outcomes     map[int64]error // of COMMIT, by transfer
	acked        atomic.Int64
	slowest      time.Duration // of the statements whose proxy ran throughout
	slowestReply string
}

// A process is a proxy that runs as its users run it.
type process struct {
	*sandbox.Process
	command []string
	network *network
	dsn     string
	db      *sql.DB
	running sync.Map     // the ids of the transfers and reads that are under way
	stops   atomic.Int64 // counts each SIGSTOP and each SIGCONT
}

func build(t *testing.T) (program string) {
	program = filepath.Join(t.TempDir(), "shardgate")
	if output, err := exec.Command("go", "build", "-o", program, "../cmd/shardgate").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return program
}

func TestChaos(t *testing.T) {
	program := build(t)
	onBoth(t, func(t *testing.T, s *site) {
		c := &chaos{random: rand.New(rand.NewPCG(*seed, 0)), outcomes: map[int64]error{}}
		c.cluster = s.replicatedCluster(t, bankTable+"\nentries: {key: account, algorithm: mod}"+vaultTables)
		c.servers, c.extra = c.shards[:2], "limits: {statement_timeout: "+chaosTimeout.String()+"}"
		c.proxies = []*process{c.spawn(program), c.spawn(program)}
		c.openAccounts(accounts)
		load := c.startVaultLoad()

		ctx, stop := context.WithCancel(t.Context())
		var clients sync.WaitGroup
		defer clients.Wait()
		defer stop()
		for i := range uint64(8) {
			clients.Go(func() { c.keepTransferring(ctx, c.proxies[i%2].db, rand.New(rand.NewPCG(*seed, i+1))) })
		}
		caused := map[string]int{}
		for i := range *faults {
			c.awaitProgress()
			caused[c.causeFault(i, c.pickTrap())]++
			c.awaitReads(load, *reads*(i+1) / *faults)
		}
		c.awaitProgress()
		stop()
		clients.Wait()
		load.awaitEach(wasChecked)
		load.finish()
		t.Log("faults:", caused, "slowest statement:", c.slowest, c.slowestReply)
		c.audit()
		c.awaitReplicas()
	})
}

// startVaultLoad holds its clients to the same time-outs as the transfers.
func (c *chaos) startVaultLoad() *vaultLoad {
	var dsns []string
	for _, p := range c.proxies {
		dsns = append(dsns, strings.TrimSuffix(p.dsn, "?interpolateParams=true"))
	}
	load := newVaultLoad(c.T, dsns...)
	load.timed = func(proxy int, statement string, send func() error) error {
		return c.timed(c.proxies[proxy], statement, send)
	}
	load.around = func(proxy int, run func()) { c.track(c.proxies[proxy], func(int64) { run() }) }
	load.start()
	return load
}

// awaitReads leaves the machine to the vault's readers and writers, until enough reads have been checked.
func (c *chaos) awaitReads(load *vaultLoad, goal int) {
	if load.checked() < goal {
		c.recess.Lock()
		defer c.recess.Unlock()
		load.awaitChecked(goal)
	}
}

func (c *chaos) spawn(program string) *process {
	port, err := sandbox.FreePort()
	must(c.T, err)
	address := fmt.Sprint("127.0.0.1:", port)
	p := &process{network: newNetwork(c.T)}
	yaml := p.network.reroute(strings.Replace(c.yaml(), "127.0.0.1:0", address, 1), c.backends()...)
	p.command = []string{program, "serve", "--config", c.file(yaml)}
	p.dsn = fmt.Sprintf("ops:secret@tcp(%s)/%s?interpolateParams=true", address, c.name)
	p.db, err = sql.Open("mysql", p.dsn)
	must(c.T, err)
	p.db.SetMaxIdleConns(8)
	c.Cleanup(func() {
		p.Kill()
		_ = p.db.Close()
	})
	c.launch(p)
	return p
}

// panicWriter drops a proxy's log, but for the panics.
type panicWriter struct{ t *testing.T }

func (w panicWriter) Write(text []byte) (int, error) {
	for line := range strings.Lines(string(text)) {
		if strings.Contains(line, "panic") {
			w.t.Error(strings.ReplaceAll(line, `\n`, "\n"))
		}
	}
	return len(text), nil
}

func (c *chaos) launch(p *process) {
	var err error
	command := exec.Command(p.command[0], p.command[1:]...)
	command.Stderr = panicWriter{c.T}
	p.Process, err = sandbox.StartProcess(command)
	must(c.T, err)
	must(c.T, p.Await(c.Context(), p.db.PingContext))
}

func (c *chaos) openAccounts(n int) {
	statements := []string{
		"CREATE TABLE t (id INT PRIMARY KEY, balance INT NOT NULL)", "CREATE TABLE entries (transfer INT, account INT, amount INT, PRIMARY KEY (account, transfer))",
	}
	var rows []string
	for id := range n {
		rows = append(rows, fmt.Sprintf("(%d, 0)", id))
	}
	for _, statement := range append(statements, "INSERT INTO t VALUES "+strings.Join(rows, ", ")) {
		_, err := c.proxies[0].db.Exec(statement)
		must(c.T, err)
	}
}

func (c *chaos) keepTransferring(ctx context.Context, db *sql.DB, random *rand.Rand) {
	p := c.proxies[slices.IndexFunc(c.proxies, func(p *process) bool { return p.db == db })]
	for ctx.Err() == nil {
		c.recess.RLock()
		c.track(p, func(id int64) { c.transfer(p, id, random.Perm(accounts)[:3]) }) // in any order, so some deadlock
		c.recess.RUnlock()
	}
}

// track gives a client's work an id, and lets awaitEveryClient wait for it.
func (c *chaos) track(p *process, work func(id int64)) {
	id := c.lastID.Add(1)
	p.running.Store(id, true)
	defer p.running.Delete(id)
	work(id)
}

func (c *chaos) transfer(p *process, id int64, accounts []int) {
	tx, err := p.db.Begin()
	send := func(query string, args ...any) {
		if err == nil {
			err = c.timed(p, query, func() error {
				_, err := tx.Exec(query, args...)
				return err
			})
		}
	}
	for i, account := range accounts {
		amount := []int{-2, 1, 1}[i]
		send("UPDATE t SET balance = balance + ? WHERE id = ?", amount, account)
		send("INSERT INTO entries VALUES (?, ?, ?)", id, account, amount)
	}
	if err != nil {
		if tx != nil {
			_ = c.timed(p, "ROLLBACK", tx.Rollback) // its connection may have gone
		}
		time.Sleep(20 * time.Millisecond) // spares a machine that is restarting a server
		return
	}
	if err = c.timed(p, "COMMIT", tx.Commit); err == nil {
		c.acked.Add(1)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outcomes[id] = err
}

// timed fails the test if a statement outlasts its time-out, unless its proxy was frozen meanwhile.
func (c *chaos) timed(p *process, statement string, send func() error) error {
	start, stops := time.Now(), p.stops.Load()
	err := send()
	took := time.Since(start)
	if stops%2 == 1 || p.stops.Load() != stops {
		return err
	}
	if took > chaosTimeout+chaosGrace {
		c.Errorf("%s took %v, and gave %v", statement, took, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if took > c.slowest {
		c.slowest, c.slowestReply = took, fmt.Sprintf("%s: %v", statement, err)
	}
	return err
}

// awaitEveryClient waits for the work that is under way through a proxy, so that no later fault frees a client that hangs.
func (c *chaos) awaitEveryClient(p *process) {
	last := c.lastID.Load()
	eventually(c.T, func() error {
		for id := range p.running.Range {
			if id.(int64) <= last {
				return fmt.Errorf("transfer or read %d hangs", id)
			}
		}
		return nil
	})
}

// awaitSilentLocks waits until a proxy has ended the transactions of its silent connections. Once it is killed, nobody would.
func (c *chaos) awaitSilentLocks(p *process) {
	ports := []string{"''"}
	p.network.do(func() {
		for l := range p.network.links {
			if l.muted.Load() {
				ports = append(ports, fmt.Sprintf("'%d'", l.server.LocalAddr().(*net.TCPAddr).Port))
			}
		}
	})
	query := "SELECT COUNT(*) FROM information_schema.INNODB_TRX JOIN information_schema.PROCESSLIST ON ID = trx_mysql_thread_id " +
		"WHERE SUBSTRING_INDEX(HOST, ':', -1) IN (" + strings.Join(ports, ", ") + ") AND trx_started < NOW() - INTERVAL 1 SECOND"
	for _, server := range c.servers {
		eventually(c.T, func() (err error) {
			var open int
			err = server.Root.QueryRow(query).Scan(&open)
			if open > 0 {
				time.Sleep(200 * time.Millisecond) // a server refreshes that table only when nobody has read it for a while
				return fmt.Errorf("%d silent connections keep their transactions", open)
			}
			return err
		})
	}
}

func (c *chaos) awaitProgress() {
	goal := c.acked.Load() + 10
	eventually(c.T, func() error { return errorUnless(c.acked.Load() >= goal) })
}

// causeFault returns its name, once it is over. It strikes at a step of a commit or a read, where chance would seldom put it.
func (c *chaos) causeFault(turn int, at *trap) string {
	p, server := c.proxies[c.random.IntN(2)], c.servers[c.random.IntN(2)]
	replica := c.replicas[server][0]
	pause := time.Duration(c.random.Float64() * c.random.Float64() * 2 * float64(backend.Lease))
	kinds := []struct {
		name   string
		strike func(*link)
		repair func()
	}{
		{"kill -9 of a proxy", func(*link) { p.Kill() }, func() { c.launch(p) }},
		{"SIGSTOP of a proxy", func(*link) { p.stops.Add(1); p.Freeze() }, func() { time.Sleep(pause); p.Thaw(); p.stops.Add(1) }},
		{"kill -9 of a shard", func(*link) { server.Kill() }, func() { c.restart(server) }},
		{"SIGSTOP of a shard", func(*link) { server.Process().Freeze() }, func() { time.Sleep(pause); server.Process().Thaw() }},
		{"one connection cut", (*link).cut, func() {}},
		{"all of a proxy's connections cut", func(*link) { p.network.cutAll() }, func() {}},
		{"one connection silent", (*link).mute, func() { c.awaitEveryClient(p); c.awaitSilentLocks(p) }},
		{"all of a proxy's connections silent", func(*link) { p.network.muteAll() }, func() { c.awaitEveryClient(p); c.awaitSilentLocks(p) }},
		{"SIGSTOP of a replica", func(*link) { replica.Process().Freeze() }, func() { time.Sleep(pause); replica.Process().Thaw() }},
	}
	kind := kinds[turn%len(kinds)]
	at.spring = kind.strike
	select {
	case <-p.network.lay(at):
	case <-time.After(time.Minute):
		c.Fatalf("no client got as far as %s", at.prefix)
	}
	kind.repair()
	return kind.name
}

func (c *chaos) pickTrap() *trap {
	return c.commitStepOr(
		&trap{prefix: "UPDATE", after: true},
		&trap{prefix: marks.HeadsQuery(marks.Table)},
		&trap{prefix: "SELECT GET_LOCK('shardgate:door:", after: true, anywhere: true}, // a reader is holding commits back
	)
}

func (c *chaos) commitStepOr(traps ...*trap) *trap {
	for _, s := range steps {
		t := &trap{prefix: s.prefix, after: s.after}
		if s.prefix == "COMMIT" { // which readers send too
			t.earlier = steps[0].prefix
		}
		traps = append(traps, t)
	}
	return traps[c.random.IntN(len(traps))]
}

// restart does what an operator must after the crash of a primary. On MariaDB, that includes rebuilding its replica.
func (c *chaos) restart(primary *sandbox.Server) {
	ctx, replica := c.Context(), c.replicas[primary][0]
	if c.flavor == sandbox.MariaDB {
		must(c.T, replica.CopyData(primary))
	}
	must(c.T, primary.Restart(ctx))
	must(c.T, primary.Promote(ctx))
	if c.flavor == sandbox.MySQL {
		root(c.T, replica).exec("STOP REPLICA; START REPLICA") // or it would wait a minute to connect again
		return
	}
	must(c.T, replica.Restart(ctx))
	root(c.T, replica).exec("SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos")
	must(c.T, replica.Follow(ctx, primary))
}

// audit reads the shards themselves.
func (c *chaos) audit() {
	c.awaitPrepared(0)
	entries := map[int64]int{}
	for i, server := range c.shards {
		must(c.T, backend.EachRow(c.Context(), server.Root, "SELECT transfer FROM "+c.schema(i)+".entries LOCK IN SHARE MODE", nil, func(row []string) {
			var id int64
			_, err := fmt.Sscan(row[0], &id)
			must(c.T, err)
			entries[id]++
		}))
	}
	equal(c.T, c.onShards("SELECT id FROM t WHERE balance <> (SELECT COALESCE(SUM(amount), 0) FROM entries WHERE account = id)"), make([]string, len(c.shards)))
	for id, n := range entries {
		if _, sentCommit := c.outcomes[id]; n != 3 || !sentCommit {
			c.Errorf("transfer %d has %d of its 3 entries; COMMIT was sent: %v", id, n, sentCommit)
		}
	}
	tally := map[string]int{}
	for _, id := range slices.Sorted(maps.Keys(c.outcomes)) {
		told := c.told(c.outcomes[id])
		tally[told]++
		if strings.HasSuffix(told, "committed") && entries[id] == 0 || strings.HasSuffix(told, "rolled back") && entries[id] > 0 {
			c.Errorf("transfer %d has %d entries, but its client was told %s: %v", id, entries[id], told, c.outcomes[id])
		}
	}
	c.Log("commits:", tally)
}

// told returns what a client has learnt of its commit.
func (c *chaos) told(reply error) string {
	switch number := errorNumber(reply); {
	case reply == nil:
		return "committed"
	case number != 0 && number != 1180:
		return "rolled back"
	case !transactionID.MatchString(reply.Error()):
		return "nothing"
	}
	var decision string
	eventually(c.T, func() error {
		err := c.proxies[0].db.QueryRow(transactionID.FindString(reply.Error())).Scan(new(any), new(any), new(any), new(any), &decision, new(any), new(any))
		return errors.Join(err, errorUnless(decision == "committed" || decision == "rolled back"))
	})
	return "on asking, " + decision
}
