package test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

// The schema is made after the proxy has read the server's, and the proxy's account may use it.
func TestAnAliasDoesNotOpenTheSchemaOfItsName(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "")
		app := c.serve().connect()
		app.exec("CREATE TABLE h (id INT PRIMARY KEY, made DATE, window_ INT)", "INSERT INTO h VALUES (1, '2020-02-03', 1)")
		other := c.name + "_other"
		c.createDatabase(s.servers[0], other)
		connect(t, s.servers[0].DSN(other)).exec("CREATE TABLE x (s CHAR(6) PRIMARY KEY)", "INSERT INTO x VALUES ('hidden')", "CREATE PROCEDURE p() SELECT s FROM x")

		const unparsed = " WHERE WEIGHT_STRING('a', 1, 1, 0) IS NOT NULL"
		for _, statement := range []string{
			"SELECT x.s FROM h other, other.x FOR SHARE OF other FOR UPDATE OF x",
			"SELECT x.s FROM h other, other.x" + unparsed,
			"SELECT x.s FROM h other JOIN ((`other` . x))" + unparsed,
			"SELECT x.s FROM h other STRAIGHT_JOIN other.x" + unparsed,
			"SELECT x.s FROM h other USE INDEX FOR ORDER BY (PRIMARY), other.x" + unparsed,
			"SELECT x.s FROM h other JOIN h ON other.id = h.id, other.x" + unparsed,
			"SELECT x.s FROM { OJ other.x LEFT JOIN h other ON TRUE }" + unparsed,
			"SELECT TRIM((SELECT s FROM other.x)) FROM h other" + unparsed,
			"UPDATE LOW_PRIORITY other.x, h other SET s = 'gone'" + unparsed,
			"DELETE FROM x USING other.x AS x, h other" + unparsed,
			"INSERT INTO h (id) SELECT LENGTH(s) FROM h other, other.x" + unparsed,
			"CREATE VIEW v AS SELECT s FROM h other, other.x",
			"CREATE TABLE copy AS SELECT s FROM h other, other.x",
			"CREATE PROCEDURE p() SELECT s FROM h other, other.x",
			"CREATE PROCEDURE p() BEGIN DECLARE other INT; CALL other.p; END",
			"CREATE PROCEDURE p() BEGIN DECLARE other INT; INSERT IGNORE INTO other.x VALUES ('new'); END",
			"CREATE TABLE copy LIKE other.x",
			"CREATE TABLE child (s CHAR(6), FOREIGN KEY (s) REFERENCES other.x (s))",
			"ALTER TABLE h RENAME TO other.h",
			"ALTER TABLE h EXCHANGE PARTITION p0 WITH TABLE other.x",
		} {
			statement = strings.ReplaceAll(statement, "other", other)
			if rows, err := app.tryText(statement); errorNumber(err) != refused && errorNumber(err) != 1049 && errorNumber(err) != 1064 {
				t.Errorf("%s: got %q, %v; want a refusal", statement, rows, err)
			}
		}
		app.expect("2020 1", "SELECT EXTRACT(YEAR FROM a.made), (a.id) FROM h a JOIN h b ON (a.id = b.id)"+unparsed+" ORDER BY a.id, b.id")
	})
}

func TestAReadOnlyUserTakesNoWritersLocks(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: id, algorithm: mod}")
		c.extra = "users: [{name: app, password: secret}, {name: report, password: r, read_only: true}]"
		g := c.serve()
		g.connect().exec("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE plain (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)",
			"CREATE PROCEDURE grab() SELECT * FROM plain FOR UPDATE", "SELECT * FROM t WHERE id = 1 FOR UPDATE")
		report := connect(t, fmt.Sprintf("report:r@tcp(%s)/%s", g.Addr(), c.name))
		for _, locking := range []string{
			"SELECT * FROM t WHERE id = 1 FOR UPDATE", "SELECT * FROM t /*!50000 FOR UPDATE */ SKIP LOCKED", "SELECT * FROM t JOIN plain USING (id) FOR UPDATE",
			"SELECT (SELECT id FROM plain FOR UPDATE)", "SET @id = (SELECT id FROM t WHERE id = 1 FOR UPDATE)", "PREPARE s FROM 'SELECT * FROM t FOR UPDATE'",
			"SELECT * FROM plain WHERE WEIGHT_STRING('a', 1, 1, 0) IS NOT NULL FOR UPDATE", "CALL grab()",
		} {
			report.fails(1142, locking, "locking clause")
		}
		report.fails(1044, "LOCK TABLES t READ")
		report.fails(1044, "LOCK TABLES plain WRITE")
		report.exec("UNLOCK TABLES")
		report.expect("1", "SELECT id FROM t WHERE id = 1 LOCK IN SHARE MODE") // as a server allows
	})
}

func TestTheHTTPPortAnswersOnlyUnderItsOwnNames(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "")
		status := func(g *runningProxy, host, path string) int {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+g.HTTPAddr().String()+path, nil)
			must(t, err)
			request.Host = host
			response, err := http.DefaultClient.Do(request)
			must(t, err)
			defer response.Body.Close()
			return response.StatusCode
		}
		g := c.serve()
		for _, path := range []string{"/", "/metrics"} {
			for host, want := range map[string]int{"localhost:9307": 200, "[::1]:9307": 200, "shardgate": 200, "gate.example:9307": 403, "localhost.example": 403} {
				equal(t, status(g, host, path), want)
			}
		}
		equal(t, status(g, "gate.example", "/healthz"), 200)
		equal(t, status(g, "gate.example", "/readyz"), 200)

		c.extra = "http_hosts: [Gate.example]"
		equal(t, status(c.serve(), "gate.EXAMPLE:9307", "/"), 200)
	})
}

func TestValuesInBrokenStatementsAreNotShown(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, other, log := s.cluster(t, "t: {key: id, algorithm: mod}"), s.cluster(t, ""), &transcript{}
		c.log, c.extra = log, "log: {slow_threshold: 1ns}\nusers: [{name: app, password: secret}, {name: ops, password: secret, admin: true, databases: ["+c.name+"]}]"
		g, err := c.tryServe(c.yaml() + other.databaseYAML())
		must(t, err)
		app := g.connect()
		app.exec("CREATE TABLE t (id INT PRIMARY KEY, note TEXT)", "SELECT note AS remark FROM t")
		for _, broken := range []string{
			"SELECT id FROM t WHERE note = 'it's hunter2's'", "SELECT id FROM t WHERE note = hunter2", "INSERT INTO t VALUES (1, 'a'hunter2'b')",
			"UPDATE t SET note = 'x'@hunter2.example'y'", "UPDATE t SET note = `hunter2`", "hunter2", "SELECT id FROM t WHERE note = 'a' hunter2 'b",
		} {
			if app.try(broken) == nil {
				t.Errorf("%s has succeeded", broken)
			}
		}
		app.exec("USE "+other.name, "SELECT 1 AS elsewhere")

		queries := g.admin().text("SHOW SHARD QUERIES")
		mentions(t, fmt.Errorf("%s", queries), "SELECT id FROM t WHERE note = ? ", "SELECT note AS remark FROM t")
		if strings.Contains(queries, "elsewhere") {
			t.Error("an admin sees the statements of a database that they may not use")
		}
		for place, shown := range map[string]string{"SHOW SHARD QUERIES": queries, "the status page": g.get("/"), "the log": log.String()} {
			if strings.Contains(shown, "hunter2") || !strings.Contains(shown, "FROM t") {
				t.Errorf("%s has a value, or no statement: %s", place, shown)
			}
		}
	})
}

func TestUsersLearnNeitherAccountNorAddressOfABackend(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		server := s.spare(t)
		c := s.cluster(t, "t: {key: id, algorithm: mod}", s.servers[0], server)
		g := c.serve()
		app, account := g.connect(), "'"+sandbox.User+"'@'127.0.0.1'"
		app.exec("CREATE TABLE t (id INT PRIMARY KEY)")
		failsDiscreetly := func(number uint16, query string) {
			t.Helper()
			var err error
			eventually(t, func() error {
				err = app.try(query)
				return errorUnless(errorNumber(err) == number)
			})
			if text := err.Error() + app.text("SHOW WARNINGS"); strings.Contains(text, sandbox.User) || strings.Contains(text, "127.0.0.1") {
				t.Errorf("%s: %s", query, text)
			}
		}
		dropConnections := func() {
			admin := root(t, server)
			for id := range strings.SplitSeq(admin.text("SELECT id FROM information_schema.PROCESSLIST WHERE user = ?", sandbox.User), "; ") {
				_ = admin.try("KILL " + id) // it may have ended
			}
		}

		root(t, server).exec("REVOKE DELETE ON `" + strings.ReplaceAll(c.schema(1), "_", `\_`) + "`.* FROM " + account)
		dropConnections()
		failsDiscreetly(1142, "DELETE FROM t WHERE id = 1")

		root(t, server).exec("ALTER USER " + account + " IDENTIFIED BY 'another'")
		dropConnections()
		failsDiscreetly(1429, "SELECT * FROM t WHERE id = 1")
		eventually(t, func() error { return errorUnless(strings.Contains(g.admin().text("SHOW SHARDS"), "Access denied")) })
		if page := g.get("/"); strings.Contains(page, "Access denied") {
			t.Errorf("the status page names the account: %s", page)
		}

		server.Kill()
		failsDiscreetly(1429, "SELECT * FROM t WHERE id = 1")
	})
}
