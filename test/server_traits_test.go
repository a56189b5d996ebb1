package test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

func TestServersThatFoldTableNames(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		folding := s.spares(t, 1, "--lower-case-table-names=1")[0]
		const rules = "Orders: {key: id, algorithm: mod}\nKinds: {global: true}\nLog: {key: id, algorithm: mod, split: 2}"
		c := s.namedCluster(t, "Folded", rules, folding, folding, folding)
		g := c.servePlacement(placement{shards: "0 1", tables: rules})
		ops := g.admin()
		ops.exec("CREATE TABLE Kinds (id INT PRIMARY KEY)", "CREATE TABLE LOG (id INT PRIMARY KEY)", "CREATE TABLE Notes (id INT)",
			"CREATE TABLE ORDERS (id INT AUTO_INCREMENT PRIMARY KEY, kind INT, FOREIGN KEY (kind) REFERENCES KINDS (id))",
			"CREATE VIEW Every AS SELECT id FROM Orders", "CREATE PROCEDURE Noted() SELECT COUNT(*) FROM Notes",
			"INSERT INTO kinds VALUES (1)", "INSERT INTO oRders (kind) VALUES (1), (1), (1)", "INSERT INTO log VALUES (1), (2), (3)")
		g.save(placement{shards: "0 1 2", tables: rules})
		ops.exec("RESHARD START")
		ops.completesMove()
		ops.expect("3", "SELECT COUNT(*) FROM EVERY JOIN Log USING (id)")
		ops.expect("0", "CALL noted")
		ops.exec("CREATE TABLE IF NOT EXISTS Orders (id INT)", "CREATE TEMPORARY TABLE Picked (id INT)",
			"INSERT INTO PICKED VALUES (2)", "UPDATE LOG SET log.id = 4 WHERE Log.id = 3")
		ops.expect("3 1; 2 1; 1 1", "SELECT O.* FROM orders o ORDER BY 2, 1 DESC")
		ops.expect("2", "SELECT ORDERS.id FROM orders JOIN picked P ON p.id = Orders.id")
		ops.expect("4; 2; 1", "SELECT LOG.id FROM log ORDER BY Log.id DESC")

		mixed := s.cluster(t, "", s.servers[0], folding)
		mixed.refusesFile(mixed.yaml(), "shard s1", "lower_case_table_names")
		equal(t, mixed.onShards("SHOW TABLES"), []string{"", ""})
	})
}

func TestMySQLBesideMariaDBIsRefused(t *testing.T) {
	t.Parallel()
	mysql, mariaDB := sites[0].start(t), sites[1].start(t)
	c := mysql.cluster(t, "t: {key: id, algorithm: mod}", mysql.servers[0], mariaDB.servers[0])
	t.Cleanup(func() { _ = mariaDB.servers[0].Hide(t.Context(), c.schema(1)) }) // as for the databases on a site's own servers
	c.refusesFile(c.yaml(), "shard s1", "runs MariaDB", "runs MySQL")

	g := c.servePlacement(placement{shards: "0", tables: c.tables})
	g.admin().exec("CREATE TABLE t (id INT PRIMARY KEY)")
	g.rewrite(c.yaml())
	mentions(t, g.admin().try("RESHARD PLAN"), "runs MariaDB")
}

func TestTablesThatDifferBetweenShardsAreRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: k, algorithm: hash}", s.servers...)
		const alike = "CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_bin)"
		c.onShards(alike)
		c.serve().stop()
		other := c.shard(1)
		for create, cause := range map[string]string{
			"CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_general_ci)": "its key k is varchar utf8mb4_general_ci on shard s1",
			"CREATE TABLE t (k INT)":                                   "its key k is int on shard s1",
			"CREATE TABLE t (other INT)":                               "shard s1 lacks its key k",
			strings.Replace(alike, " t ", " T ", 1):                    "it is named T on shard s1",
			alike + " ENGINE=MyISAM":                                   "no InnoDB table on shard s1",
		} {
			other.exec("DROP TABLE IF EXISTS t, T", create)
			c.refusesFile(c.yaml(), cause)
		}
		other.exec("DROP TABLE IF EXISTS t, T", alike)
		c.shard(0).exec("CREATE TABLE notes (a INT)", "CREATE TABLE Notes (b INT)")
		c.refusesFile(c.yaml(), "has both Notes and notes")
	})
}

func TestServersWithFiltersAndLimitsOfTheirOwn(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		primary := s.spares(t, 1, "--binlog-do-db=filtered_0", "--binlog-do-db=filtered_1", "--log-output=TABLE")[0]
		filters := []string{"--replicate-do-db=filtered_1"}
		if s.flavor == sandbox.MySQL { // whose replica cannot leave out an XA branch
			filters = append(filters, "--replicate-do-db=filtered_0")
		}
		replica := s.spares(t, 1, filters...)[0]
		t.Run("a replica with a filter has the proxy's tables", func(t *testing.T) { checkFilteredReplica(t, s, primary, replica) })
		t.Run("the catalog is whole under a select limit", func(t *testing.T) { checkCatalogUnderLimit(t, s, primary) })
		t.Run("a hidden primary key is seen", func(t *testing.T) { checkHiddenPrimaryKey(t, s, primary) })
		t.Run("a mistyped column has no shard read", func(t *testing.T) { checkMistypedColumns(t, s, primary) })
		t.Run("no SQL needs MD5 or SHA1", func(t *testing.T) { checkHashFunctions(t, s, primary) })
	})
}

// setSpareGlobal sets a global variable of a spare server until the test ends.
func setSpareGlobal(t *testing.T, server *sandbox.Server, variable, value string) {
	var old string
	must(t, server.Root.QueryRow("SELECT @@global."+variable).Scan(&old))
	_, err := server.Root.Exec("SET GLOBAL " + variable + " = " + value)
	must(t, err)
	t.Cleanup(func() { _, _ = server.Root.Exec("SET GLOBAL " + variable + " = " + old) })
}

func checkFilteredReplica(t *testing.T, s *site, primary, replica *sandbox.Server) {
	setSpareGlobal(t, primary, "binlog_format", "MIXED") // so that writes too are filtered by their default database
	must(t, replica.Follow(t.Context(), primary))
	g := s.namedCluster(t, "filtered", "t: {key: id, algorithm: mod}\ng: {global: true}\nm: {key: id, algorithm: mod, split: 2}", primary, primary).serve()
	g.connect().exec("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY)", "CREATE TABLE g (id INT)", "CREATE TABLE m (id INT)", "INSERT INTO g VALUES (1)",
		"INSERT INTO t VALUES (NULL), (NULL), (NULL)", "ALTER TABLE t ADD n INT", "INSERT INTO m VALUES (1), (2), (3)", "TRUNCATE m",
		"BEGIN", "UPDATE t SET n = 1 WHERE id = 1", "UPDATE t SET n = 2 WHERE id = 2", "COMMIT")
	g.stop()
	contents := func(server *sandbox.Server) (string, error) {
		tables, err := textOf(server.Root.Query("SHOW TABLES FROM filtered_1"))
		if err != nil {
			return "", err
		}
		for _, table := range []string{"t", "g", "_shardgate_record", "_shardgate_marks", "_shardgate_decisions"} {
			rows, err := textOf(server.Root.Query("SELECT * FROM filtered_1." + table))
			if err != nil {
				return "", err
			}
			tables += "\n" + rows
		}
		return tables, nil
	}
	want, err := contents(primary)
	must(t, err)
	eventually(t, func() error {
		got, err := contents(replica)
		if err == nil && got != want {
			err = fmt.Errorf("the replica has %s; want %s", got, want)
		}
		return err
	})
	replica.Kill()
}

func checkCatalogUnderLimit(t *testing.T, s *site, server *sandbox.Server) {
	c := s.cluster(t, "t: {key: z, algorithm: mod}", server, server)
	var columns string
	for i := range 40 {
		columns += fmt.Sprintf("c%d INT, ", i)
	}
	c.onShards("CREATE TABLE t (" + columns + "z INT PRIMARY KEY)")
	setSpareGlobal(t, server, "sql_select_limit", "30")
	app := c.serve().connect()
	app.exec("INSERT INTO t (c39, z) VALUES (7, 1), (8, 2)", "UPDATE t SET z = 4 WHERE z = 1")
	equal(t, c.onShards("SELECT c39, z FROM t ORDER BY z"), []string{"8 2; 7 4", ""})
}

func checkHiddenPrimaryKey(t *testing.T, s *site, server *sandbox.Server) {
	if s.flavor == sandbox.MariaDB {
		t.Skip("MariaDB generates no primary keys")
	}
	setSpareGlobal(t, server, "sql_generate_invisible_primary_key", "ON")
	setSpareGlobal(t, server, "show_gipk_in_create_table_and_information_schema", "OFF")
	app := s.cluster(t, "t: {key: k, algorithm: mod}", server, server).serve().connect()
	app.exec("CREATE TABLE t (k INT)", "INSERT INTO t VALUES (1), (2)", "INSERT INTO t VALUES (3)", "INSERT INTO t (k) VALUES (4)")
	app.expect("4 4", "SELECT COUNT(*), COUNT(DISTINCT my_row_id) FROM t")
	app.expect("1; 2; 3; 4", "SELECT * FROM t ORDER BY k")
}

// countLogged returns how many statements that match a pattern a spare server gets during work.
func countLogged(t *testing.T, server *sandbox.Server, pattern string, work func()) (n int) {
	_, err := server.Root.Exec("TRUNCATE mysql.general_log; SET GLOBAL general_log = ON")
	must(t, err)
	work()
	_, err = server.Root.Exec("SET GLOBAL general_log = OFF")
	must(t, err)
	must(t, server.Root.QueryRow("SELECT COUNT(*) FROM mysql.general_log WHERE CONVERT(argument USING latin1) REGEXP "+strconv.Quote(pattern)).Scan(&n))
	return n
}

func checkMistypedColumns(t *testing.T, s *site, server *sandbox.Server) {
	c := s.cluster(t, "t: {key: id, algorithm: mod}", server, server)
	app := c.serve().connect()
	app.exec("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
	looks := countLogged(t, server, "information_schema.SCHEMATA", func() {
		for i := range 20 {
			app.fails(1054, fmt.Sprintf("SELECT typo%d, COUNT(*) FROM t", i))
			app.fails(1054, "SELECT * FROM t WHERE typo = 1")
		}
	})
	if looks >= 10 { // time alone causes a few
		t.Errorf("the shards were read %d times", looks)
	}
}

func checkHashFunctions(t *testing.T, s *site, server *sandbox.Server) {
	c := s.cluster(t, "g: {global: true}\nt: {key: k, algorithm: mod}", server, server)
	for i := range 2 {
		c.shard(i).exec("CREATE TABLE g (id INT PRIMARY KEY)", "INSERT INTO g VALUES (1)",
			"CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, k INT)", fmt.Sprintf("INSERT INTO t VALUES (1, %d)", i))
	}
	equal(t, countLogged(t, server, "(MD5|SHA1?)[(]", func() {
		ops := c.serve().admin()
		ops.expect("1 1", "SELECT GET_LOCK('a', 0), RELEASE_LOCK('a')")
		equal(t, strings.Count(ops.text("CHECK SHARDS"), "duplicate"), 1)
	}), 0)
}
