package test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"shardgate/internal/wire"
)

func limited(t *testing.T, s *site, extra string) *runningProxy {
	c := s.cluster(t, "t: {key: id, algorithm: mod}")
	c.extra = extra
	g := c.serve()
	setup := g.admin()
	setup.exec("CREATE TABLE t (id INT PRIMARY KEY, n INT)", "INSERT INTO t VALUES (0, 0), (1, 0), (2, 0), (3, 0)")
	setup.close()
	g.awaitMetric("client_connections", 0)
	return g
}

func (g *runningProxy) awaitMetric(series string, want float64) {
	g.Helper()
	eventually(g.T, func() error {
		if got := g.metric(series); got != want {
			return fmt.Errorf("%s is %v; want %v", series, got, want)
		}
		return nil
	})
}

func hits(limit string) string { return `limit_hits_total{limit="` + limit + `"}` }

func TestLimitsOnConnections(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := limited(t, s, "limits: {max_connections: 3, max_prepared_statements: 1}\n"+
			"users: [{name: app, password: secret, max_connections: 2}, {name: web, password: secret}, {name: ops, password: secret, admin: true}]")
		first, web := g.connect(), "web"+strings.TrimPrefix(g.dsn(), "app")
		g.connect()
		_, err := tryConnect(t, g.dsn())
		equal(t, errorNumber(err), 1226)
		connect(t, web)
		_, err = tryConnect(t, web)
		equal(t, errorNumber(err), 1040)
		g.admin().exec("SHOW SHARDS")
		first.exec("PREPARE one FROM 'DO 1'")
		first.fails(1461, "PREPARE two FROM 'DO 2'")
		g.awaitMetric("client_connections", 4)
		for range 7 {
			dial(t, g.Addr().String())
		}
		equal(t, wire.ParseError(dial(t, g.Addr().String()).greeting).Code, 1040)
		equal(t, []float64{g.metric(hits("connections")), g.metric(hits("user_connections")), g.metric(hits("prepared_statements"))}, []float64{2, 1, 1})
	})
}

func TestALoweredLimitDoesNotLockAdminsOut(t *testing.T) {
	t.Parallel()
	g := sites[1].start(t).cluster(t, "t: {global: true}").serve()
	for range 12 {
		g.connect()
	}
	g.extra = "limits: {max_connections: 1}"
	g.reload(g.yaml())
	_, err := tryConnect(t, g.dsn())
	equal(t, errorNumber(err), 1040)
	g.admin().exec("SHOW PROCESSLIST")
}

func TestAShutdownStopsTheStatementsThatOutlastIt(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := limited(t, s, "")
		running := "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB LIKE '" + g.name + "|_%' ESCAPE '|' AND INFO LIKE 'SELECT SLEEP%'"
		ended, shard := g.connect().start("SELECT SLEEP(600) FROM t"), g.shard(0)
		shard.sees("2", running)
		g.stop()
		shard.sees("0", running)
		equal(t, <-ended != nil, true)
	})
}

func TestAClientThatStopsReadingIsHeldToTheStatementTimeout(t *testing.T) {
	t.Parallel()
	g := limited(t, sites[1].start(t), "limits: {statement_timeout: 2s}")
	const wide = "SELECT REPEAT('x', 1000000) FROM t WHERE id = 0"
	rows, err := g.connect().conn.QueryContext(t.Context(), wide+strings.Repeat(" UNION ALL "+wide, 63))
	must(t, err)
	defer rows.Close()
	g.awaitMetric("client_connections", 0)
	for rows.Next() {
	}
	equal(t, rows.Err() != nil, true)
}

func TestLimitsOnTime(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := limited(t, s, "")
		slow, idler, bystander := g.connect(), g.raw(), g.connect()
		slow.exec("BEGIN", "UPDATE t SET n = 1 WHERE id = 0")
		g.extra = "limits: {statement_timeout: 1s, login_timeout: 200ms}"
		g.reload(g.yaml())
		for _, sql := range []string{"SELECT SLEEP(60)", "SELECT SLEEP(60) FROM t", "UPDATE t SET n = 2 + SLEEP(30 * (id = 2))"} {
			slow.fails(3024, sql)
		}
		slow.expect("1", "SELECT SUM(n) FROM t")
		slow.exec("COMMIT")
		equal(t, dial(t, g.Addr().String()).errorCode(), 1159)

		_, _ = idler.query("BEGIN") // the next tells
		_, err := idler.query("DELETE FROM t")
		must(t, err)
		g.extra = "limits: {idle_transaction_timeout: 200ms}"
		g.reload(g.yaml())
		equal(t, idler.errorCode(), 4031)
		bystander.expect("4", "SELECT COUNT(*) FROM t FOR UPDATE")
		equal(t, []float64{g.metric(hits("statement_timeout")), g.metric(hits("login_timeout")), g.metric(hits("idle_transaction_timeout"))}, []float64{3, 1, 1})
	})
}

func TestStatementsForEveryShardLeaveRoomForOthers(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := limited(t, s, "limits: {max_scatter_statements: 1}\npool: {wait_timeout: 200ms}")
		holder, other := g.connect(), g.connect()
		holder.exec("BEGIN", "UPDATE t SET n = 1 WHERE id = 0")
		const waits = "UPDATE t SET n = 2"
		done := g.connect().start(waits)
		g.isWaiting(waits, done)
		other.fails(1040, "SELECT * FROM t", "limits.max_scatter_statements")
		other.expect("1; 2", "SELECT id FROM t WHERE id IN (1, 2) ORDER BY id")
		holder.exec("UPDATE t SET n = 1", "COMMIT")
		must(t, <-done)
		other.expect("8", "SELECT SUM(n) FROM t")
		equal(t, g.metric(hits("scatter_statements")), 1)
	})
}

func TestShutdownLetsTransactionsFinish(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := limited(t, s, "shutdown: {drain_timeout: 1m}")
		busy, idle := g.connect(), g.raw()
		busy.exec("BEGIN", "UPDATE t SET n = 1 WHERE id = 0")
		var stopping sync.WaitGroup
		stopping.Go(g.stop)
		equal(t, idle.errorCode(), 1053)
		equal(t, g.get("/readyz"), "shutting down\n")
		busy.exec("UPDATE t SET n = n + 1", "COMMIT")
		stopping.Wait()
		equal(t, g.onShards("SELECT n FROM t"), []string{"2", "1", "1", "1"})
	})
}

// A transcript is a log that a test can read, and that has a bug for lines with the word bomb.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *transcript) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("AS bomb")) {
		panic("boom")
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func TestShapesAndSlowStatementsShowNoValues(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, log := s.cluster(t, "t: {key: id, algorithm: mod}"), &transcript{}
		c.extra, c.log = "log: {slow_threshold: 1ns}", log
		g := c.serve()
		app := g.connect()
		app.exec("CREATE TABLE t (id INT PRIMARY KEY, s TEXT)", "INSERT INTO t VALUES (1, 'private'), (2, 'private')",
			"SELECT s FROM t WHERE id IN (1, 2) /* private */ AND s <> 'private'", "SELECT s FROM t WHERE id IN (1, 2, 3, 4) AND s <> 'private'", "DO SLEEP(0.5)")
		queries := g.admin().text("SHOW SHARD QUERIES")
		mentions(t, errors.New(queries+log.String()), "DO SLEEP(?) 1 0 0.5", "SELECT s FROM t WHERE id IN (...) AND s <> ? 2 0 ", " 3.0 merge", " 2.0 write",
			`plan=write shards=2 rows=2 error=0 statement="INSERT INTO t VALUES (...)"`)
		equal(t, strings.Contains(queries+log.String(), "private"), false)

		c.extra = "log: {slow_threshold: 1ns, literals: true}"
		g.reload(c.yaml())
		app.exec("DO 'shown\nhere'")
		app.fails(refused, "SET PASSWORD = 'private'")
		mentions(t, errors.New(log.String()), `"DO 'shown\nhere'"`)
		equal(t, strings.Contains(log.String(), "private"), false)

		doomed, panics := g.connect(), g.metric("panics_total")
		doomed.exec("BEGIN", "DELETE FROM t")
		doomed.fails(1815, "SELECT 1 AS bomb")
		app.expect("2", "SELECT COUNT(*) FROM t FOR UPDATE")
		equal(t, g.metric("panics_total"), panics+1)
	})
}
