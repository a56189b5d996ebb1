// Package test drives the whole proxy against real MySQL and MariaDB servers.
package test

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"shardgate/conf"
	"shardgate/internal/sandbox"
	"shardgate/proxy"
)

var update = flag.Bool("update", false, "take the cases that have come right off the lists of refusals")

var splitAll = flag.String("split", "", "a split for every sharded table that has none, to try the tests of answers on")

// A site is the servers of one flavor, which all tests share.
type site struct {
	flavor  sandbox.Flavor
	once    sync.Once
	box     *sandbox.Sandbox
	servers []*sandbox.Server
	err     error
}

var sites = []*site{{flavor: sandbox.MySQL}, {flavor: sandbox.MariaDB}}

// quick gives up durability against a crash of the system, which no test causes.
var quick = []string{"--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0", "--innodb-flush-method=nosync", "--innodb-doublewrite=0"}

func TestMain(m *testing.M) {
	_ = mysql.SetLogger(&mysql.NopLogger{}) // it refuses only nil
	m.Run()
	for _, s := range sites {
		if s.box != nil {
			s.box.Close()
		}
	}
}

// onBoth runs a test on MySQL and on MariaDB.
func onBoth(t *testing.T, test func(*testing.T, *site)) {
	t.Helper()
	t.Parallel()
	for _, s := range sites {
		t.Run(string(s.flavor), func(t *testing.T) {
			t.Parallel()
			test(t, s.start(t))
		})
	}
}

func (s *site) start(t *testing.T) *site {
	s.once.Do(func() {
		if s.box, s.err = sandbox.New(context.Background(), s.flavor); s.err == nil {
			s.servers, s.err = s.box.StartMany(context.Background(), 2, quick...)
		}
	})
	must(t, s.err)
	return s
}

// spare starts a server that a test may kill.
func (s *site) spare(t *testing.T) *sandbox.Server { return s.spares(t, 1)[0] }

func (s *site) spares(t *testing.T, n int, options ...string) []*sandbox.Server {
	servers, err := s.box.StartMany(t.Context(), n, slices.Concat(quick, options)...)
	must(t, err)
	for _, server := range servers {
		t.Cleanup(server.Kill)
	}
	return servers
}

// A cluster is the empty databases for one test: its shards, and an oracle that has the logical name.
type cluster struct {
	*testing.T
	*site
	name     string
	shards   []*sandbox.Server
	replicas map[*sandbox.Server][]*sandbox.Server // by primary
	tables   string                                // YAML
	log      io.Writer                             // for all that its proxies log, if not nil
	extra    string                                // YAML at the top level
}

var clusters atomic.Int32

// cluster makes four shards on the shared servers, or one on each of the given ones.
func (s *site) cluster(t *testing.T, tables string, servers ...*sandbox.Server) *cluster {
	return s.namedCluster(t, fmt.Sprintf("db%d", clusters.Add(1)), tables, servers...)
}

func (s *site) namedCluster(t *testing.T, name, tables string, servers ...*sandbox.Server) *cluster {
	if servers == nil {
		servers = []*sandbox.Server{s.servers[0], s.servers[1], s.servers[0], s.servers[1]}
	}
	c := &cluster{T: t, site: s, name: name, tables: tables}
	c.createDatabase(s.servers[0], name)
	for _, server := range servers {
		c.addShard(server)
	}
	return c
}

func (c *cluster) createDatabase(server *sandbox.Server, name string) {
	_, err := server.Root.Exec("DROP DATABASE IF EXISTS " + name) // left by an earlier round of -count
	must(c.T, errors.Join(err, server.CreateDatabase(c.Context(), name)))
	if slices.Contains(c.servers, server) { // or every look at a catalog would list the databases of all earlier tests
		c.Cleanup(func() { _ = server.Hide(context.Background(), name) }) // it fails for one that was made twice
	}
}

func (c *cluster) addShard(server *sandbox.Server) {
	c.createDatabase(server, c.schema(len(c.shards)))
	for _, replica := range c.replicas[server] { // a proxy refuses a file with a backend that it cannot use
		must(c.T, replica.AwaitReplicated(c.Context(), server))
	}
	c.shards = append(c.shards, server)
}

func (c *cluster) schema(shard int) string { return fmt.Sprintf("%s_%d", c.name, shard) }

func (c *cluster) backends() []*sandbox.Server {
	return slices.Concat(append(slices.Collect(maps.Values(c.replicas)), c.shards)...)
}

func (c *cluster) oracleDSN() string { return c.servers[0].DSN(c.name) }

// shard returns a session on a shard, behind the proxy's back.
func (c *cluster) shard(i int) *client { return connect(c.T, c.shards[i].DSN(c.schema(i))) }

// onShards returns each shard's answer to a query.
func (c *cluster) onShards(query string) (answers []string) {
	for i := range c.shards {
		shard := c.shard(i)
		answers = append(answers, shard.text(query))
		shard.close()
	}
	return answers
}

func (c *cluster) yaml() string {
	text := "listen: 127.0.0.1:0\nhttp: 127.0.0.1:0\n" + c.extra + "\n"
	if !strings.Contains(c.extra, "shutdown:") {
		text += "shutdown: {drain_timeout: off}\n"
	}
	if !strings.Contains(c.extra, "users:") {
		text += "users: [{name: app, password: secret}, {name: ops, password: secret, admin: true}]\n"
	}
	return text + "databases:\n" + c.databaseYAML()
}

func (c *cluster) databaseYAML() string {
	text := "  " + c.name + ":\n    shards:\n"
	for i, server := range c.shards {
		var replicas []string
		for _, replica := range c.replicas[server] {
			replicas = append(replicas, fmt.Sprintf("%q", replica.DSN(c.schema(i))))
		}
		text += fmt.Sprintf("      - {name: s%d, replicas: [%s], primary: %q}\n", i, strings.Join(replicas, ", "), server.DSN(c.schema(i)))
	}
	text += "    tables:\n"
	for line := range strings.Lines(c.tables) {
		if *splitAll != "" && !strings.Contains(line, "split:") {
			line = strings.Replace(line, "{key: ", "{split: "+*splitAll+", key: ", 1)
		}
		text += "      " + strings.TrimSpace(line) + "\n"
	}
	return text
}

func (c *cluster) file(yaml string) string {
	path := filepath.Join(c.TempDir(), "shardgate.yaml")
	must(c.T, os.WriteFile(path, []byte(yaml), 0o600))
	return path
}

func (c *cluster) load(yaml string) *conf.Config {
	config, err := conf.Load(c.file(yaml))
	must(c.T, err)
	return config
}

// A runningProxy is a proxy that serves a cluster.
type runningProxy struct {
	*cluster
	*proxy.Server
	stop func()
	path string // of its file
}

func (c *cluster) serve() *runningProxy {
	c.Helper()
	g, err := c.tryServe(c.yaml())
	must(c.T, err)
	return g
}

func (c *cluster) tryServe(yaml string) (*runningProxy, error) {
	ctx, cancel := context.WithCancel(context.Background())
	config, log := c.load(yaml), slog.NewTextHandler(logWriter{c.T}, &slog.HandlerOptions{Level: slog.LevelWarn})
	if c.log != nil {
		log = slog.NewTextHandler(c.log, nil)
	}
	server, err := proxy.Listen(ctx, config, slog.New(log))
	if err != nil {
		cancel()
		return nil, err
	}
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(ctx) })
	g := &runningProxy{c, server, func() {
		cancel()
		serving.Wait()
	}, config.Path}
	c.Cleanup(g.stop)
	return g, nil
}

// logWriter fails the test on a panic that the proxy has contained.
type logWriter struct{ t *testing.T }

func (w logWriter) Write(line []byte) (int, error) {
	w.t.Log(strings.ReplaceAll(string(line), `\n`, "\n"))
	if strings.Contains(string(line), "panic=") {
		w.t.Fail()
	}
	return len(line), nil
}

func (g *runningProxy) dsn(params ...string) string {
	return fmt.Sprintf("app:secret@tcp(%s)/%s?%s", g.Addr(), g.name, strings.Join(params, "&"))
}

func (g *runningProxy) connect(params ...string) *client { return connect(g.T, g.dsn(params...)) }

func (g *runningProxy) admin() *client { return connect(g.T, "ops"+strings.TrimPrefix(g.dsn(), "app")) }

// metric returns the value of one of the proxy's series, named without its prefix.
func (g *runningProxy) metric(series string) float64 {
	g.Helper()
	response, err := http.Get("http://" + g.HTTPAddr().String() + "/metrics")
	must(g.T, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(g.T, err)
	_, rest, _ := strings.Cut(string(body), "\nshardgate_"+series+" ")
	var value float64
	_, err = fmt.Sscan(rest, &value)
	must(g.T, err)
	return value
}

// A client is one connection.
type client struct {
	t    *testing.T
	db   *sql.DB
	conn *sql.Conn
}

func connect(t *testing.T, dsn string) *client {
	t.Helper()
	c, err := tryConnect(t, dsn)
	must(t, err)
	return c
}

func tryConnect(t *testing.T, dsn string) (*client, error) {
	db, err := sql.Open("mysql", dsn)
	must(t, err)
	c := &client{t: t, db: db}
	t.Cleanup(c.close)
	c.conn, err = db.Conn(t.Context())
	return c, err
}

func (c *client) close() {
	if c.conn != nil {
		_ = c.conn.Close() // it may be closed already
	}
	_ = c.db.Close()
}

func (c *client) try(query string, args ...any) error {
	_, err := c.conn.ExecContext(c.t.Context(), query, args...)
	return err
}

// start runs a statement in the background.
func (c *client) start(query string) <-chan error {
	done := make(chan error, 1)
	go func() { done <- c.try(query) }()
	return done
}

func (c *client) exec(queries ...string) {
	c.t.Helper()
	for _, query := range queries {
		if err := c.try(query); err != nil {
			c.t.Fatalf("%.200s: %v", query, err)
		}
	}
}

// insert returns the id in the reply.
func (c *client) insert(query string, args ...any) int64 {
	c.t.Helper()
	result, err := c.conn.ExecContext(c.t.Context(), query, args...)
	must(c.t, err)
	id, err := result.LastInsertId()
	must(c.t, err)
	return id
}

// tryText returns a result with spaces between its cells and semicolons between its rows.
func (c *client) tryText(query string, args ...any) (string, error) {
	return textOf(c.conn.QueryContext(c.t.Context(), query, args...))
}

func textOf(rows *sql.Rows, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	var lines []string
	for err == nil && rows.Next() {
		cells, targets := make([]string, len(columns)), make([]any, len(columns))
		for i := range targets {
			targets[i] = new(sql.NullString)
		}
		err = rows.Scan(targets...)
		for i, target := range targets {
			cells[i] = "NULL"
			if target.(*sql.NullString).Valid {
				cells[i] = target.(*sql.NullString).String
			}
		}
		lines = append(lines, strings.Join(cells, " "))
	}
	return strings.Join(lines, "; "), errors.Join(err, rows.Err())
}

func (c *client) text(query string, args ...any) string {
	c.t.Helper()
	text, err := c.tryText(query, args...)
	if err != nil {
		c.t.Fatalf("%.200s: %v", query, err)
	}
	return text
}

func (c *client) expect(want, query string, args ...any) {
	c.t.Helper()
	if got := c.text(query, args...); got != want {
		c.t.Errorf("%.200s:\n got %.500q\nwant %.500q", query, got, want)
	}
}

// fails checks a statement's error number, and that its message has the given parts.
func (c *client) fails(number uint16, query string, parts ...string) {
	c.t.Helper()
	_, err := c.tryText(query)
	if errorNumber(err) != number {
		c.t.Errorf("%.200s: got %v; want error %d", query, err, number)
		return
	}
	mentions(c.t, err, parts...)
}

const refused = 1235

func errorNumber(err error) uint16 {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return e.Number
	}
	return 0
}

func mentions(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v; want one that says %q", err, part)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if fmt.Sprintf("%#v", got) != fmt.Sprintf("%#v", want) {
		t.Errorf("got %#v; want %#v", got, want)
	}
}

// eventually waits until check succeeds.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// sees waits until a query gives the wanted answer.
func (c *client) sees(want, query string) {
	c.t.Helper()
	eventually(c.t, func() error {
		got, err := c.tryText(query)
		if err == nil && got != want {
			err = fmt.Errorf("%s: got %q; want %q", query, got, want)
		}
		return err
	})
}
