package test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

func (s *site) tlsYAML(required bool) string {
	return fmt.Sprintf("tls: {cert: %s, key: %s, required: %t}\n", s.box.CertificateFile(), s.box.KeyFile(), required)
}

func (s *site) clientTLS(t *testing.T) *tls.Config {
	pem, err := os.ReadFile(s.box.CertificateFile())
	must(t, err)
	config := &tls.Config{ServerName: "127.0.0.1", RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(pem)
	return config
}

func TestLoginWithEitherPluginWithAndWithoutTLS(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "")
		c.extra = s.tlsYAML(false) + `users: [{name: app, password: "sécret"}, {name: open, password: ""}]`
		g := c.serve()
		equal(t, dial(t, g.Addr().String()).version(), dial(t, s.servers[0].Addr()).version())
		for _, plugin := range []string{mysql.AUTH_NATIVE_PASSWORD, mysql.AUTH_CACHING_SHA2_PASSWORD} {
			for _, secure := range []*tls.Config{nil, s.clientTLS(t)} {
				for _, try := range []struct {
					user, password, database string
					want                     uint16
				}{
					{"app", "sécret", c.name, 0}, {"open", "", "", 0},
					{"app", "secret", c.name, 1045}, {"app", "", c.name, 1045}, {"open", "x", "", 1045}, {"nobody", "sécret", c.name, 1045},
					{"app", "sécret", c.schema(0), 1049}, {"app", "wrong", "missing", 1045},
				} {
					client := dial(t, g.Addr().String())
					err := client.logIn(try.user, try.password, try.database, plugin, secure)
					if err == nil {
						_, err = client.query("SELECT 1")
					}
					if wire.Code(err) != try.want {
						t.Errorf("%s, TLS %t, %v: got %v", plugin, secure != nil, try, err)
					}
				}
			}
		}
	})
}

func TestLoginFromTheServersOwnShell(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "")
		c.extra = s.tlsYAML(false)
		_, port, _ := strings.Cut(c.serve().Addr().String(), ":")
		server, err := s.flavor.Find()
		must(t, err)
		shell, modes := filepath.Join(filepath.Dir(server), "../bin", string(s.flavor)), []string{"--ssl-mode=DISABLED", "--ssl-mode=REQUIRED"}
		if s.flavor == "mariadb" {
			modes = []string{"--skip-ssl", "--ssl"}
		}
		for _, plugin := range []string{mysql.AUTH_NATIVE_PASSWORD, mysql.AUTH_CACHING_SHA2_PASSWORD} {
			for _, mode := range modes {
				command := exec.Command(shell, "--no-defaults", "-h127.0.0.1", "-P"+port, "-uapp", "--default-auth="+plugin, mode,
					"-N", "-e", "USE "+c.name+"; SELECT DATABASE(); SHOW DATABASES")
				command.Env = append(os.Environ(), "MYSQL_PWD=secret")
				output, err := command.CombinedOutput()
				if err != nil || string(output) != c.name+"\n"+c.name+"\n" {
					t.Errorf("%s %s: %v: %s", plugin, mode, err, output)
				}
			}
		}
	})
}

func TestRequiredTLS(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "")
		c.extra = s.tlsYAML(true)
		g := c.serve()
		_, err := tryConnect(t, g.dsn())
		equal(t, errorNumber(err), 3159)
		g.connect("tls=skip-verify").expect(strings.Repeat("x", 400), "SELECT REPEAT('x', ?)", 400)
	})
}

func TestTLSToBackends(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: id, algorithm: mod}")
		withParameter := func(p string) string { return strings.ReplaceAll(c.yaml(), `"}`, "?"+p+`"}`) }
		for yaml, encrypted := range map[string]bool{
			c.yaml(): false, withParameter("tls=skip-verify"): true, withParameter("tls=preferred"): true,
			c.yaml() + "backend_tls: {ca: " + s.box.CertificateFile() + "}": true,
		} {
			g, err := c.tryServe(yaml)
			must(t, err)
			client := g.connect()
			equal(t, client.text("SHOW SESSION STATUS LIKE 'Ssl_cipher'") != "Ssl_cipher ", encrypted)
			equal(t, len(client.text("SELECT REPEAT('x', 300000)")), 300000)
			g.stop()
		}
		g, err := c.tryServe(withParameter("tls=true")) // the certificate is not one that the system trusts
		must(t, err)
		_, err = tryConnect(t, g.dsn())
		equal(t, errorNumber(err), 1429)
	})
}

func TestUsersReachOnlyWhatTheyMay(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, other := s.cluster(t, "t: {key: id, algorithm: mod}"), s.cluster(t, "u: {key: id, algorithm: mod}")
		c.extra = fmt.Sprintf("users: [{name: app, password: secret}, {name: report, password: r, read_only: true, databases: [%s]}]", c.name)
		g, err := c.tryServe(c.yaml() + other.databaseYAML())
		must(t, err)
		app := g.connect()
		app.exec("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE plain (id INT)", "CREATE TABLE "+other.name+".u (id INT PRIMARY KEY)",
			"BEGIN", "INSERT INTO t VALUES (1), (2)", "INSERT INTO "+other.name+".u VALUES (3), (4)", "COMMIT")
		app.expect("3; 4", "SELECT id FROM "+other.name+".u ORDER BY id")
		app.expect("1 3; 2 4", "SELECT * FROM t JOIN "+other.name+".u ON u.id = t.id + 2 ORDER BY 1")
		app.expect("plain; t", "SHOW TABLES")

		app.exec("CREATE PROCEDURE wipe() DELETE FROM plain", "CREATE VIEW seen AS SELECT * FROM plain", "CREATE PROCEDURE "+other.name+".one() SELECT 1")

		report := connect(t, fmt.Sprintf("report:r@tcp(%s)/%s?multiStatements=true", g.Addr(), c.name))
		report.expect("1", "SELECT id FROM t WHERE id = 1")
		report.expect(c.name, "SHOW DATABASES")
		report.fails(1044, "SELECT id FROM "+other.name+".u ORDER BY id")
		report.fails(1044, "SELECT * FROM t JOIN "+other.name+".u USING (id)")
		report.fails(1044, "CALL "+other.name+".one()")
		report.fails(1044, "SHOW TABLE STATUS FROM "+other.name)
		report.expect(c.name, "SELECT DISTINCT table_schema FROM information_schema.columns")
		report.expect("wipe", "SELECT routine_name FROM information_schema.routines")
		equal(t, errorNumber(report.try("SELECT 1; DELETE FROM t")), 1142)
		report.fails(1044, "USE "+other.name)
		for _, write := range []string{
			"INSERT INTO t VALUES (9)", "/*!50000 DELETE */ FROM t", "WITH x AS (SELECT 1) UPDATE plain SET id = 1", "DROP TABLE plain",
			"DELETE FROM plain WHERE WEIGHT_STRING('a', 1, 1, 0) IS NOT NULL", "TRUNCATE t", "CALL wipe()", "CREATE TEMPORARY TABLE x (id INT)",
			"PREPARE s FROM 'DELETE FROM t'", "LOAD DATA LOCAL INFILE 'x' INTO TABLE t", "DROP PROCEDURE wipe", "OPTIMIZE TABLE t", "DELETE FROM seen",
		} {
			report.fails(1142, write)
		}
		physical := c.schema(0)
		for query, number := range map[string]uint16{
			"SELECT * FROM mysql.user": 1044, "SELECT * FROM " + physical + ".t": 1049, "SELECT * FROM _shardgate_record": 1146,
			"DROP TABLE `_SHARDGATE_record`": 1146, "SHOW CREATE TABLE _shardgate_locks": 1146, "SET GLOBAL max_connections = 1": 1227,
			"SELECT LOAD_FILE('/etc/hostname')": refused, "SELECT `LOAD_FILE`('/etc/hostname')": refused, "SELECT 1 INTO OUTFILE '/tmp/x'": refused,
			"SELECT * FROM " + physical + ".t " + physical + " WHERE WEIGHT_STRING('a', 1, 1, 0) IS NOT NULL": refused,
			"SELECT * FROM _shardgate_record WHERE WEIGHT_STRING('a', 1, 1, 0) IS NOT NULL":                   refused,
			"CREATE VIEW v AS SELECT * FROM _shardgate_record":                                                refused,
			"CREATE TABLE copy AS SELECT * FROM " + physical + ".t":                                           refused,
			"INSERT INTO plain SELECT format FROM _shardgate_record":                                          1146,
			"SET @x = (SELECT format FROM _shardgate_record)":                                                 1146,
			"PREPARE s FROM 'SELECT * FROM mysql.user'":                                                       1044,
			"SELECT * FROM information_schema.innodb_trx":                                                     refused,
			"LOAD DATA INFILE '/etc/hostname' INTO TABLE plain":                                               refused,
			"CREATE PROCEDURE p() SELECT * FROM mysql.user":                                                   refused,
			"CREATE PROCEDURE p() SELECT * FROM _shardgate_record":                                            refused,
			"CREATE PROCEDURE p() SELECT * FROM " + physical + ".t AS " + physical:                            refused,
			"CREATE PROCEDURE p() BEGIN PREPARE s FROM @text; EXECUTE s; END":                                 refused,
			"CREATE PROCEDURE p() SET GLOBAL max_connections = 1":                                             refused,
			"CREATE PROCEDURE p() BEGIN BEGIN DECLARE sql_mode INT; END; SET sql_mode = ''; END":              refused,
			"CREATE PROCEDURE p() BEGIN DECLARE EXIT HANDLER FOR 1062 KILL 1; END":                            refused,
			"CREATE PROCEDURE p() SELECT 1 INTO /*!50000 OUTFILE */ '/tmp/x'":                                 refused,
			"CREATE TRIGGER x BEFORE INSERT ON plain FOR EACH ROW SET NEW.id = LOAD_FILE('x')":                refused,
			"CALL " + physical + ".wipe()":                                                                    1049,
			"RENAME TABLE plain TO " + physical + ".other":                                                    1049,
			"SHOW VARIABLES WHERE Value IN (SELECT format FROM _shardgate_record)":                            refused,
			"SELECT 1 FROM plain ORDER BY ROW_NUMBER() OVER (ORDER BY (SELECT 1 FROM a.b))":                   1049,
		} {
			app.fails(number, query)
		}
	})
}
