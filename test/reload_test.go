package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

// rewrite gives the proxy another file.
func (g *runningProxy) rewrite(yaml string) { must(g.T, os.WriteFile(g.path, []byte(yaml), 0o600)) }

func (g *runningProxy) reload(yaml string) {
	g.Helper()
	g.rewrite(yaml)
	must(g.T, g.Reload(g.Context()))
}

func TestAHundredReloadsUnderLoadFailNoStatement(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		c := s.replicated(t, servers)
		g, replicas, tables := c.serve(), c.replicas, c.tables
		g.connect().exec("CREATE TABLE own (n INT)", "INSERT INTO own VALUES (-1)")
		total := g.connect().text("SELECT SUM(balance) FROM t")
		advance, stop := g.keepBusy(4, func(c *client, session, turn int) {
			var err error
			if session < 2 {
				for _, sql := range []string{"BEGIN", "UPDATE t SET balance = balance - 1 WHERE id = 0", "UPDATE t SET balance = balance + 1 WHERE id = 1", "COMMIT"} {
					err = errors.Join(err, c.try(sql))
				}
			} else if session == 2 {
				var sum string
				sum, err = c.tryText("SELECT /*+ PRIMARY */ SUM(balance) FROM t")
				if sum != total {
					t.Errorf("the sum is %s", sum)
				}
			} else if err = c.try("UPDATE own SET n = ?", turn); err == nil {
				var n string
				n, err = c.tryText("SELECT n FROM own")
				if n != fmt.Sprint(turn) {
					t.Errorf("wrote %d, read %s", turn, n)
				}
			}
			if err != nil {
				t.Error(err)
			}
		})
		defer stop()
		for i := range 100 {
			c.extra = fmt.Sprintf("pool: {max_connections: %d}\nreplica_reads: {max_lag: %ds}\nlimits: {max_connections: %d}\n"+
				"users: [{name: app, password: secret}, {name: ops, password: secret, admin: true}, {name: user%d, password: secret}]", 10+i%7, 1+i%3, 100+i, i)
			c.replicas = replicas
			if i%10 == 5 {
				c.replicas = nil
			}
			if i%10 == 0 {
				tables += fmt.Sprintf("\nnew%d: {key: id, algorithm: hash}", i)
			}
			c.tables = tables
			g.reload(c.yaml())
			if i%10 == 0 {
				advance()
			}
		}
		equal(t, g.metric(`config_reloads_total{result="ok"}`), 100)
		g.awaitStatus(servers[1], "replica", "yes")
	})
}

func TestReloadChangesUsersTablesAndDatabases(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, other := s.cluster(t, "t: {key: id, algorithm: mod}"), s.cluster(t, "u: {global: true}")
		g := c.serve()
		app, ops := g.connect(), g.admin()
		app.exec("CREATE TABLE t (id INT PRIMARY KEY)", "BEGIN", "INSERT INTO t VALUES (1), (2)")
		app.fails(1227, "RELOAD CONFIG")

		secret := filepath.Join(filepath.Dir(g.path), "secret")
		must(t, os.WriteFile(secret, []byte("changed"), 0o600))
		c.tables += "\nmore: {key: id, algorithm: mod}"
		c.extra = fmt.Sprintf("tls: {cert: %s, key: %s}\n", s.box.CertificateFile(), s.box.KeyFile()) +
			`users: [{name: app, password: "${file:secret}"}, {name: ops, password: secret, admin: true, read_only: true}]`
		g.rewrite(c.yaml() + other.databaseYAML())
		ops.exec("RELOAD CONFIG")
		app.exec("COMMIT", "CREATE TABLE more (id INT PRIMARY KEY)", "INSERT INTO more SELECT * FROM t", "CREATE TABLE "+other.name+".u (id INT)")
		equal(t, c.onShards("SELECT * FROM more"), []string{"", "1", "2", ""})
		ops.fails(1142, "DELETE FROM t")
		_, err := tryConnect(t, g.dsn())
		equal(t, errorNumber(err), 1045)
		connect(t, strings.Replace(g.dsn("tls=skip-verify"), "secret", "changed", 1)).expect("2", "SELECT COUNT(*) FROM t")
	})
}

func TestReloadTakesAnotherAccountInTheMiddleOfATransaction(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		server := s.spare(t)
		c := s.cluster(t, "t: {key: id, algorithm: mod}", server, server)
		g := c.serve()
		app := g.connect()
		app.exec("CREATE TABLE t (id INT PRIMARY KEY)", "BEGIN", "INSERT INTO t VALUES (1), (2)")
		_, err := server.Root.Exec("ALTER USER '" + sandbox.User + "'@'127.0.0.1' IDENTIFIED BY 'rotated'")
		must(t, err)
		g.reload(strings.ReplaceAll(c.yaml(), s.box.Password, "rotated"))
		app.exec("COMMIT", "ALTER TABLE t ADD n INT")
		g.connect("clientFoundRows=true").expect("2", "SELECT COUNT(*) FROM t")
	})
}

func TestABadFileChangesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, stranger := s.cluster(t, "t: {key: id, algorithm: mod}"), s.cluster(t, "t: {key: id, algorithm: mod}")
		c.log = io.Discard
		g := c.serve()
		stranger.serve()
		ops := g.admin()
		ops.exec("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
		c.extra, c.tables = "users: [{name: ops, password: other, admin: true}]", c.tables+"\nmore: {global: true}"
		for change, reason := range map[[2]string]string{
			{"users:", "user:"}: "shardgate.yaml:3: unknown key", {"algorithm: mod", "algorithm: hash"}: "table " + c.name + ".t: the file would strand its rows",
			{c.schema(2), c.schema(0)}: "already used by shard", {s.box.Password, "wrong"}: "Access denied", {"listen: 127.0.0.1:0", "listen: 127.0.0.1:1"}: "listen needs a restart",
			{"/" + c.name + "_", "/" + stranger.name + "_"}: "another cluster", {"name: s3", "name: s9"}: "s3", {"  " + c.name + ":", "  renamed:"}: "removing the database",
		} {
			g.rewrite(strings.ReplaceAll(c.yaml(), change[0], change[1]))
			ops.fails(1210, "RELOAD CONFIG", reason)
		}
		equal(t, g.metric("config_last_reload_successful"), 0)
		g.connect().exec("CREATE TABLE more (id INT)", "INSERT INTO t VALUES (3)")
		equal(t, c.onShards("SHOW TABLES LIKE 'more'"), []string{"more", "", "", ""})
	})
}

func TestCheckAndReloadWithAShardDown(t *testing.T) {
	t.Parallel()
	s := sites[1].start(t)
	spare := s.spare(t)
	c := s.cluster(t, "t: {key: id, algorithm: mod}", s.servers[0], spare)
	g := c.serve()
	ops := g.admin()
	ops.exec("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)", "CREATE TABLE w (id INT PRIMARY KEY)")
	spare.Process().Freeze()
	g.awaitMetric(fmt.Sprintf(`backend_up{backend="%s/%s",database="%s",shard="s1"}`, spare.Addr(), c.schema(1), c.name), 0)
	ops.fails(1429, "CHECK SHARDS")
	spare.Kill()
	for _, tables := range []string{"t: {key: id, algorithm: hash}", c.tables + "\nw: {global: true}"} {
		g.rewrite(strings.Replace(c.yaml(), c.tables, strings.ReplaceAll(tables, "\n", "\n      "), 1))
		ops.fails(1210, "RELOAD CONFIG", "while a shard is down")
	}
	c.tables += "\nmore: {global: true}"
	g.reload(c.yaml())
	ops.exec("INSERT INTO t VALUES (2)", "INSERT INTO w VALUES (1)")
}

func TestAReloadIsWholeOrNothingAroundAShutdown(t *testing.T) {
	t.Parallel()
	s := sites[1].start(t)
	servers := s.spares(t, 2)
	c := s.replicated(t, servers)
	c.extra = roomy + "}"
	g := c.serve()
	ops := g.admin()
	g.connect().sees(id(servers[1]), whoAnswers)
	root(t, servers[1]).exec("STOP REPLICA")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for round := range 10 { // a step that gave up with the context would do so only by chance
		isStrict := round%2 == 0
		c.extra = "replica_reads: {max_lag: 1h}"
		if isStrict {
			c.extra = "replica_reads: {max_lag: 100ms}"
		}
		g.rewrite(c.yaml())
		must(t, g.Reload(ended))
		eventually(t, func() error {
			return errorUnless(strings.Contains(ops.text("SHOW SHARDS"), "over max_lag") == isStrict)
		})
	}
	g.stop()
	mentions(t, g.Reload(t.Context()), "stopping")
}

func TestATransactionDoesNotWaitForEverOnARemovedReplica(t *testing.T) {
	t.Parallel()
	s := sites[1].start(t)
	servers := s.spares(t, 2)
	c := s.replicated(t, servers)
	c.extra = roomy + "}"
	g := c.serve()
	app := g.connect()
	eventually(t, func() error {
		app.exec("START TRANSACTION READ ONLY")
		if app.text(whoAnswers) != id(servers[1]) {
			return errors.New("the primary has answered")
		}
		return nil
	})
	c.replicas = nil
	g.reload(c.yaml())
	app.expect(id(servers[1]), whoAnswers)
	servers[1].Process().Freeze()
	equal(t, errorNumber(app.try(whoAnswers)) != 0, true)
}
