package main

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"shardgate/internal/sandbox"
)

const shards = 4

// A rig is one server, with a plain database "bench" and the shards of a logical one of the same name.
type rig struct {
	box      *sandbox.Sandbox
	server   *sandbox.Server
	replica  *sandbox.Server   // nil in most
	apart    []*sandbox.Server // if not nil, a server for each shard
	replicas []*sandbox.Server // if not nil, a replica for each shard
	version  string
	cleanups []func() // for the end of the benchmark at hand
	missed   []error
}

// An endpoint is a port that leads to a database.
type endpoint struct {
	name     string
	port     int
	database string // "bench" if empty
	command  []string
	httpPort int              // of shardgate
	process  *sandbox.Process // nil for the server itself
}

func newRig(ctx context.Context, flavor sandbox.Flavor, options ...string) (r *rig, err error) {
	r = &rig{}
	if r.box, err = sandbox.New(ctx, flavor); err != nil {
		return nil, err
	}
	if err := r.startServer(ctx, options); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *rig) startServer(ctx context.Context, options []string) (err error) {
	if r.server, err = r.box.Start(ctx, append(options, "--innodb-buffer-pool-size=2G", "--sync-binlog=1", "--max-connections=2000")...); err != nil {
		return err
	}
	if err := r.recreate(ctx, "bench", shards); err != nil {
		return err
	}
	if err := r.server.CreateDatabase(ctx, "bench"); err != nil {
		return err
	}
	return r.server.Root.QueryRowContext(ctx, "SELECT VERSION()").Scan(&r.version)
}

func (r *rig) cleanUp() {
	for _, cleanup := range r.cleanups {
		cleanup()
	}
	r.cleanups = nil
}

func (r *rig) close() {
	r.cleanUp()
	r.box.Close()
}

// require notes a missed target, which fails the run once everything has been measured.
func (r *rig) require(met bool, format string, args ...any) {
	if !met {
		r.missed = append(r.missed, fmt.Errorf("missed: "+format, args...))
	}
}

func (r *rig) direct() *endpoint { return &endpoint{name: "direct", port: r.server.Port} }

const haproxyConfig = `defaults
  mode tcp
  timeout connect 5s
  timeout client 1h
  timeout server 1h
listen mysql
  bind 127.0.0.1:%d
  server only %s
`

func (r *rig) haproxy(ctx context.Context) (*endpoint, error) {
	port, err := sandbox.FreePort()
	if err != nil {
		return nil, err
	}
	e := &endpoint{name: "HAProxy", port: port, command: []string{"haproxy", "-db", "-f"}}
	if err := r.writeConfig(e, fmt.Sprintf(haproxyConfig, port, r.server.Addr())); err != nil {
		return nil, err
	}
	return e, r.launch(ctx, e)
}

const shardgateConfig = `listen: 127.0.0.1:%d
http: 127.0.0.1:%d
users: [{name: %s, password: %s, admin: true}]
databases:
  bench:
`

var benchTables = []string{
	"sbtest1: {key: id, algorithm: mod}", "accounts: {key: id, algorithm: mod}", "orders: {key: customer_id, algorithm: mod}", "items: {key: order_id, algorithm: mod}",
	"wide: {key: owner, algorithm: mod, unique: local}", "skewed: {key: owner, algorithm: mod, unique: local}", "bulk: {key: id, algorithm: mod}",
}

// layout returns the YAML of a logical database whose shards are prefix_0 and so on.
func (r *rig) layout(prefix string, shards int, tables ...string) string {
	text := "    tables:\n      " + strings.Join(tables, "\n      ") + "\n    shards:\n"
	for i := range shards {
		database, replicas := fmt.Sprint(prefix, "_", i), ""
		if r.replica != nil {
			replicas = strconv.Quote(r.replica.DSN(database))
		} else if r.replicas != nil {
			replicas = strconv.Quote(r.replicas[i].DSN(database))
		}
		text += fmt.Sprintf("      - {name: s%d, primary: %q, replicas: [%s]}\n", i, r.serverOf(i).DSN(database), replicas)
	}
	return text
}

func (r *rig) serverOf(shard int) *sandbox.Server {
	if r.apart != nil {
		return r.apart[shard]
	}
	return r.server
}

// recreate makes empty databases for a layout.
func (r *rig) recreate(ctx context.Context, prefix string, shards int) (err error) {
	for i := 0; err == nil && i < shards; i++ {
		if _, err = r.serverOf(i).Root.ExecContext(ctx, fmt.Sprint("DROP DATABASE IF EXISTS ", prefix, "_", i)); err == nil {
			err = r.serverOf(i).CreateDatabase(ctx, fmt.Sprint(prefix, "_", i))
		}
	}
	return err
}

// shardgate starts a fresh process, with default settings but for those given.
func (r *rig) shardgate(ctx context.Context, settings string) (*endpoint, error) {
	return r.serve(ctx, settings, r.layout("bench", shards, benchTables...))
}

func (r *rig) serve(ctx context.Context, settings, layout string) (*endpoint, error) {
	return r.serveProgram(ctx, *binary, settings, layout)
}

func (r *rig) serveProgram(ctx context.Context, program, settings, layout string) (e *endpoint, err error) {
	e = &endpoint{name: "shardgate", command: []string{program, "serve", "--config"}}
	for _, port := range []*int{&e.port, &e.httpPort} {
		if *port, err = sandbox.FreePort(); err != nil {
			return nil, err
		}
	}
	if err := r.configure(e, settings, layout); err != nil {
		return nil, err
	}
	return e, r.launch(ctx, e)
}

func (r *rig) configure(e *endpoint, settings, layout string) error {
	return r.writeConfig(e, settings+fmt.Sprintf(shardgateConfig, e.port, e.httpPort, sandbox.User, r.box.Password)+layout)
}

func (r *rig) configPath(e *endpoint) string {
	return filepath.Join(r.box.Dir, fmt.Sprint(e.port, ".conf"))
}

func (r *rig) writeConfig(e *endpoint, text string) error {
	return os.WriteFile(r.configPath(e), []byte(text), 0o600)
}

// launch runs an endpoint's command, with the path of its configuration as the last argument.
func (r *rig) launch(ctx context.Context, e *endpoint) (err error) {
	if e.process, err = sandbox.StartProcess(exec.Command(e.command[0], append(slices.Clone(e.command[1:]), r.configPath(e))...)); err != nil {
		return err
	}
	r.cleanups = append(r.cleanups, e.process.Kill)
	db, err := r.open(e)
	if err != nil {
		return err
	}
	defer db.Close()
	return e.process.Await(ctx, db.PingContext)
}

func (r *rig) open(e *endpoint) (*sql.DB, error) {
	address := net.JoinHostPort("127.0.0.1", strconv.Itoa(e.port))
	return sql.Open("mysql", fmt.Sprintf("%s:%s@tcp(%s)/%s", sandbox.User, r.box.Password, address, cmp.Or(e.database, "bench")))
}
