package test

import (
	"slices"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

// oddDefaults differ from a stock server's in all that a statement can tell.
func oddDefaults(flavor sandbox.Flavor) []string {
	both := []string{
		"time_zone = '+05:30'", "div_precision_increment = 9", "group_concat_max_len = 5", "sql_select_limit = 20", "max_join_size = 1000",
		"sql_safe_updates = 1", "sql_mode = 'ANSI_QUOTES'", "lc_messages = 'de_DE'", "lc_time_names = 'fr_FR'", "default_week_format = 3",
		"max_sort_length = 16", "collation_server = latin1_bin", "foreign_key_checks = 0", "sql_notes = 0", "sql_quote_show_create = 0",
		"wait_timeout = 4000", "lock_wait_timeout = 500", "default_storage_engine = MyISAM", "autocommit = 0", "auto_increment_increment = 3",
	}
	if flavor == sandbox.MariaDB {
		return append(both, "tx_isolation = 'READ-COMMITTED'", "max_statement_time = 100", "default_regex_flags = 'DOTALL'", "max_recursive_iterations = 7")
	}
	return append(both, "transaction_isolation = 'READ-COMMITTED'", "max_execution_time = 100000", "block_encryption_mode = 'aes-256-ecb'",
		"default_collation_for_utf8mb4 = utf8mb4_general_ci", "cte_max_recursion_depth = 7")
}

// setGlobals changes a spare server until the end of a test.
func setGlobals(t *testing.T, server *sandbox.Server, assignments ...string) {
	for _, assignment := range assignments {
		_, err := server.Root.Exec("SET GLOBAL " + assignment)
		must(t, err)
	}
	t.Cleanup(func() {
		for _, assignment := range assignments {
			name, _, _ := strings.Cut(assignment, " ")
			value := map[bool]string{true: "1", false: "DEFAULT"}[name == "foreign_key_checks"] // whose DEFAULT is 0 on MySQL
			_, err := server.Root.Exec("SET GLOBAL " + name + " = " + value)
			must(t, err)
		}
	})
}

// besideOddServer makes a cluster of two shards, and returns it with the DSN of a plain database on the first one's server.
func besideOddServer(t *testing.T, s *site, home, other *sandbox.Server) (c *cluster, direct string) {
	c = s.cluster(t, "t: {key: id, algorithm: mod}\ng: {global: true}", home, other)
	c.extra = "pool: {max_connections: 2}"
	c.createDatabase(home, c.name+"_direct")
	return c, home.DSN(c.name + "_direct")
}

// agreeOnEveryShard compares what some sessions see and store.
func agreeOnEveryShard(g *runningProxy, direct string, variables []string) {
	first := g.twinSession(direct, "utf8mb4_general_ci")
	for _, table := range []string{"t", "g"} {
		first.agree("CREATE TABLE "+table+" (id INT PRIMARY KEY, at TIMESTAMP NULL, part VARCHAR(30), s VARCHAR(9) CHARSET utf8mb4) "+
			"ENGINE = InnoDB CHARSET = utf8mb4", false)
	}
	probe := variablesProbe(variables) + ", CAST(@greeting AS BINARY) AS greeting, UNIX_TIMESTAMP(at) AS at, part, HEX(s) AS s FROM t WHERE id = "
	for _, collation := range []string{"latin1_swedish_ci", "utf8mb4_bin"} {
		one, other := g.twinSession(direct, collation), g.twinSession(direct, collation)
		other.agree("SET @x = 1", false) // so that its connections are reset for the next session
		other.agree("SELECT COUNT(@x) AS n FROM t WHERE id IN (0, 1)", false)
		other.agree("COMMIT", false)
		for _, id := range []string{"0", "1"} {
			one.agree("REPLACE INTO t VALUES ("+id+", '2020-06-01 12:00:00', 1 / 3, 'é')", false)
			one.agree(probe+id, false)
			one.agree("COMMIT", false)
		}
		one.agree("REPLACE INTO g VALUES (1, '2020-06-01 12:00:00', 2 / 3, 'é')", false)
		one.agree("COMMIT", false)
		one.reset()
		one.agree(probe+"1", false)
		one.agree("SET time_zone = DEFAULT, div_precision_increment = DEFAULT", false)
		one.agree(probe+"1", true)
		one.agree("COMMIT", false)
	}
	copies := g.onShards("SELECT UNIX_TIMESTAMP(at), part, HEX(s) FROM g WHERE id = 1")
	equal(g.T, copies[1], copies[0])
}

func TestSessionsHaveTheHomeShardsDefaultsOnEveryShard(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		var options []string
		if s.flavor == sandbox.MariaDB {
			options = []string{"--skip-character-set-client-handshake"}
		}
		odd, stock := s.spares(t, 1, options...)[0], s.servers[1]
		odd.Root.SetMaxOpenConns(1) // which keeps the defaults that it had at first
		variables := sessionVariablesOf(s, connect(t, stock.DSN("")))
		const initConnect = `init_connect = "SET NAMES utf8mb4, time_zone = '+09:00', sort_buffer_size = 300000, @greeting = 'hello'"`
		for _, c := range []struct {
			name        string
			home, other *sandbox.Server
			globals     []string
		}{
			{"odd home", odd, stock, oddDefaults(s.flavor)},
			{"odd other shard", stock, odd, oddDefaults(s.flavor)},
			{"init_connect at home", odd, stock, []string{initConnect}},
			{"init_connect on the other shard", stock, odd, []string{initConnect}},
		} {
			t.Run(c.name, func(t *testing.T) {
				cluster, direct := besideOddServer(t, s, c.home, c.other)
				setGlobals(t, odd, c.globals...)
				agreeOnEveryShard(cluster.serve(), direct, variables)
			})
		}

		t.Run("a default that changes", func(t *testing.T) {
			cluster, _ := besideOddServer(t, s, odd, stock)
			g := cluster.serve()
			old := g.connect()
			setGlobals(t, odd, "div_precision_increment = 7")
			old.exec("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (0), (1)") // after which the proxy looks at its shards
			old.expect("0.3333; 0.3333", "SELECT 1 / 3 FROM t")
			g.connect().expect("0.3333333; 0.3333333", "SELECT 1 / 3 FROM t")
		})

		t.Run("sql_auto_is_null", func(t *testing.T) {
			cluster, _ := besideOddServer(t, s, odd, stock)
			setGlobals(t, odd, "sql_auto_is_null = 1")
			g := cluster.serve()
			g.connect().exec("CREATE TABLE plain (id INT PRIMARY KEY AUTO_INCREMENT)", "INSERT INTO plain VALUES ()")
			stranger := g.connect()
			stranger.expect("", "SELECT id FROM plain WHERE id IS NULL")
			stranger.exec("SET sql_auto_is_null = DEFAULT")
			stranger.expect("0", "SELECT @@sql_auto_is_null")
		})

		t.Run("limits do not cut the catalog short", func(t *testing.T) {
			cluster, _ := besideOddServer(t, s, odd, odd)
			setGlobals(t, odd, slices.Concat(oddDefaults(s.flavor), []string{"sql_select_limit = 1", "max_join_size = 10"})...)
			client := cluster.serve().connect()
			client.exec("CREATE TABLE t (a INT, b INT, id INT PRIMARY KEY) ENGINE = InnoDB", "INSERT INTO t VALUES (0, 0, 1), (0, 0, 2)", "COMMIT")
			equal(t, cluster.onShards("SELECT id FROM t"), []string{"2", "1"})
			client.expect("1", "SELECT id FROM t ORDER BY id")
		})

		t.Run("hosts in other time zones", func(t *testing.T) { testHostsInOtherZones(t, s, odd, stock) })
	})
}

func testHostsInOtherZones(t *testing.T, s *site, odd, stock *sandbox.Server) {
	serveIn := func(zone string) (*runningProxy, *client) {
		odd.TimeZone = zone
		must(t, odd.Restart(t.Context()))
		c, _ := besideOddServer(t, s, odd, stock)
		g := c.serve()
		return g, g.connect()
	}
	g, client := serveIn("ODD-7:13")
	client.exec("CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP NULL)", "INSERT INTO t VALUES (0, '1970-01-02 07:13:00'), (1, '1970-01-02 07:13:00')")
	equal(t, g.onShards("SELECT UNIX_TIMESTAMP(at) FROM t"), []string{"86400", "86400"})
	client.exec("BEGIN", "DELETE FROM t WHERE id = 3", "SET time_zone = 'SYSTEM'") // on the one shard that the transaction has
	client.expect("1970-01-02 07:13:00", "SELECT at FROM t WHERE id = 1")
	g.stop()

	_, client = serveIn("ODD-7:13SUMMER,M4.1.0,M9.1.0")
	const create = "CREATE TABLE t (id INT PRIMARY KEY)"
	client.fails(1429, create, "time zone")
	client.exec("SET time_zone = '+01:00'", create)
}
