//go:build clients

package test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"shardgate/internal/sandbox"
)

// clientTables places the shop that every program under clients/ builds. A customer's email is
// unique but is not the shard key, and a note has only its order's id.
const clientTables = `customers: {key: id, algorithm: mod}
	orders: {key: customer_id, algorithm: mod, lookups: [product_id]}
	favorites: {key: customer_id, algorithm: mod}
	notes: {parent: orders, key: order_id}
	products: {global: true}`

// A target is a database as a client reaches it.
type target struct{ addr, user, password, database string }

func (c *cluster) plainTarget(server *sandbox.Server) target {
	return target{server.Addr(), sandbox.User, c.box.Password, c.name}
}

func (g *runningProxy) target() target { return target{g.Addr().String(), "app", "secret", g.name} }

// run returns what a command prints, and ends the test if it fails.
// The command finds the target in its environment, and ${NAME} in an argument is taken from there.
func (to target) run(t *testing.T, input string, command ...string) string {
	t.Helper()
	host, port, err := net.SplitHostPort(to.addr)
	must(t, err)
	variables := map[string]string{"DB_HOST": host, "DB_PORT": port, "DB_USER": to.user, "DB_PASSWORD": to.password, "DB_NAME": to.database}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	process := exec.CommandContext(ctx, command[0])
	for _, argument := range command[1:] {
		process.Args = append(process.Args, os.Expand(argument, func(name string) string { return variables[name] }))
	}
	process.Env = append(os.Environ(), "LC_ALL=C.UTF-8", "PYTHONDONTWRITEBYTECODE=1")
	for name, value := range variables {
		process.Env = append(process.Env, name+"="+value)
	}
	var output, complaints bytes.Buffer
	process.Dir, process.Stdin, process.Stdout, process.Stderr = "clients", strings.NewReader(input), &output, &complaints
	if err := process.Run(); err != nil {
		t.Fatalf("%s as %s: %v\n%s\nafter printing:\n%s", command[0], to.user, err, &complaints, output.Bytes()[max(0, output.Len()-1000):])
	}
	// mysqldump and GORM go on after some failed statements, and report them only here.
	if strings.Contains(strings.ToLower(complaints.String()), "error") {
		t.Errorf("%s as %s:\n%s", command[0], to.user, &complaints)
	}
	return output.String()
}

// serverTool returns the command for a program that comes with a server.
func serverTool(t *testing.T, flavor sandbox.Flavor, name string, options ...string) []string {
	server, err := flavor.Find()
	must(t, err)
	return slices.Concat([]string{filepath.Join(filepath.Dir(server), "../bin", name), "--no-defaults",
		"--host=${DB_HOST}", "--port=${DB_PORT}", "--user=${DB_USER}", "--password=${DB_PASSWORD}"}, options, []string{"${DB_NAME}"})
}

func clientFile(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join("clients", name))
	must(t, err)
	return string(text)
}

// sameLines reports the first few lines that differ.
func sameLines(t *testing.T, got, want string) {
	t.Helper()
	gotLines, wantLines := strings.Split(got, "\n"), strings.Split(want, "\n")
	for i, reported := 0, 0; i < min(len(gotLines), len(wantLines)) && reported < 5; i++ {
		if gotLines[i] != wantLines[i] {
			t.Errorf("line %d:\n got %.2000q\nwant %.2000q", i+1, gotLines[i], wantLines[i])
			reported++
		}
	}
	if len(gotLines) != len(wantLines) {
		t.Errorf("got %d lines; want %d", len(gotLines), len(wantLines))
	}
}

// dropOracle keeps a statement that reaches a server with the logical name from finding the right answer there.
func (c *cluster) dropOracle() { c.createDatabase(c.servers[0], c.name) }

func (c *cluster) expectSpread(table string) {
	c.Helper()
	if counts := c.onShards("SELECT COUNT(*) FROM " + table); slices.Contains(counts, "0") {
		c.Errorf("the shards have %v rows of %s; want some on each", counts, table)
	}
}

func TestClients(t *testing.T) {
	home, err := os.UserHomeDir()
	must(t, err)
	python := filepath.Join(home, ".cache/shardgate/python-clients/bin/python")
	script := clientFile(t, "shell/shop.sql")
	for _, program := range []struct {
		name    string
		command []string
		input   string
	}{
		{"mysql-shell", serverTool(t, sandbox.MySQL, "mysql", "--local-infile"), script},
		{"mariadb-shell", serverTool(t, sandbox.MariaDB, "mariadb"), script},
		{"go-sql-driver", []string{"go", "run", "./driver"}, ""},
		{"gorm", []string{"go", "run", "./gorm"}, ""},
		{"django", []string{python, "django/main.py"}, ""},
		{"sqlalchemy", []string{python, "sqlalchemy/shop.py"}, ""},
		{"sequelize", []string{"node", "sequelize/shop.js"}, ""},
		{"pdo", []string{"php", "pdo/shop.php"}, ""},
		{"connector-j", []string{"java", "-cp", "/usr/share/java/mariadb-java-client.jar", "jdbc/Shop.java"}, ""},
		{"activerecord", []string{"ruby", "activerecord/shop.rb"}, ""},
	} {
		t.Run(program.name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, s *site) {
				s.setGlobal(t, "local_infile = ON")
				c := s.cluster(t, clientTables)
				g := c.serve()
				want := c.plainTarget(s.servers[0]).run(t, program.input, program.command...)
				t.Logf("one server:\n%s", want)
				if !strings.HasSuffix(want, "\ndone\n") {
					t.Fatal("the program did not reach its end")
				}
				c.dropOracle()
				sameLines(t, g.target().run(t, program.input, program.command...), want)
				c.expectSpread("orders")
			})
		})
	}
	t.Run("mysqldump", func(t *testing.T) { onBoth(t, dumpInAndOut) })
	t.Run("mysqldump-programs", func(t *testing.T) { onBoth(t, dumpPrograms) })
	t.Run("mysqlimport", func(t *testing.T) { onBoth(t, importFile) })
	t.Run("sysbench", func(t *testing.T) { onBoth(t, runSysbench) })
}

var nextID = regexp.MustCompile(` AUTO_INCREMENT=\d+`)

func dumpInAndOut(t *testing.T, s *site) {
	c := s.cluster(t, `customers: {key: id, algorithm: mod}
		orders: {key: customer_id, algorithm: mod}
		accounts: {key: email, algorithm: hash}
		items: {parent: orders, key: order_id}
		item_notes: {parent: items, key: item_id}
		addresses: {parent: customers, key: customer_id}
		complaints: {key: id, algorithm: hash, lookups: [order_id]}
		products: {global: true}`)
	g := c.serve()
	shell := serverTool(t, s.flavor, string(s.flavor))
	dumper, plainOptions := "mariadb-dump", []string(nil)
	if s.flavor == sandbox.MySQL {
		// Otherwise the dump sets the server's GTIDs, which only an administrator may.
		dumper, plainOptions = "mysqldump", []string{"--set-gtid-purged=OFF"}
	}
	dump := func(t *testing.T, from target, options ...string) string {
		return from.run(t, "", serverTool(t, s.flavor, dumper, options...)...)
	}
	contents := func(t *testing.T, of target) string {
		options := append([]string{"--skip-comments", "--order-by-primary", "--skip-extended-insert", "--hex-blob"}, plainOptions...)
		return nextID.ReplaceAllString(dump(t, of, options...), "")
	}

	source := c.plainTarget(s.servers[0])
	source.run(t, clientFile(t, "dump/shop.sql"), shell...)
	want, original := contents(t, source), dump(t, source, plainOptions...)
	equal(t, strings.Count(want, "\nINSERT INTO "), 2225+600+200+200+150)
	c.dropOracle()

	for range 2 { // the second time over the tables of the first
		g.target().run(t, original, shell...)
		for _, table := range []string{"orders", "accounts", "items", "item_notes", "addresses", "complaints"} {
			c.expectSpread(table)
		}
		g.connect().expect("200 200", `SELECT COUNT(*), (SELECT COUNT(*) FROM addresses a JOIN customers c ON c.id = a.customer_id)
			FROM item_notes n JOIN items i ON i.id = n.item_id JOIN orders o ON o.id = i.order_id`)
		g.admin().expect("", "CHECK SHARDS")
	}
	for _, option := range []string{"", "--single-transaction"} {
		t.Run(cmp.Or(option, "defaults"), func(t *testing.T) {
			c.createDatabase(s.servers[1], c.name)
			restored := c.plainTarget(s.servers[1])
			restored.run(t, dump(t, g.target(), strings.Fields(option)...), shell...)
			sameLines(t, contents(t, restored), want)
		})
	}
	if id := g.connect().insert("INSERT INTO customers (name) VALUES ('next')"); id <= 200 {
		t.Errorf("the next customer got id %d, which is not above those of the dump", id)
	}
}

func dumpPrograms(t *testing.T, s *site) {
	s.setGlobal(t, "log_bin_trust_function_creators = ON")
	c := s.cluster(t, "orders: {key: id, algorithm: mod}\nreceipts: {key: id, algorithm: mod}\nnotes: {shard: s1}")
	g := c.serve()
	shell, dump := serverTool(t, s.flavor, string(s.flavor)), serverTool(t, s.flavor, "mariadb-dump", "--routines", "--events")
	if s.flavor == sandbox.MySQL {
		dump = serverTool(t, s.flavor, "mysqldump", "--routines", "--events", "--set-gtid-purged=OFF")
	}
	connect(t, c.oracleDSN()).exec("CREATE TABLE orders (id INT PRIMARY KEY)", "INSERT INTO orders VALUES (1), (2), (3)", "CREATE TABLE notes (id INT)",
		"CREATE VIEW large AS SELECT id FROM orders WHERE id > 1", "CREATE VIEW counted AS SELECT COUNT(*) AS n FROM large",
		"CREATE FUNCTION twice(n INT) RETURNS INT DETERMINISTIC RETURN 2 * n", "CREATE PROCEDURE note(n INT) BEGIN DO 'a;b'; INSERT INTO notes VALUES (n); END",
		"CREATE TRIGGER doubled BEFORE INSERT ON notes FOR EACH ROW BEGIN SET NEW.id = twice(NEW.id); END", "CREATE TABLE receipts (id INT)",
		"CREATE TRIGGER paid AFTER DELETE ON orders FOR EACH ROW INSERT INTO receipts VALUES (OLD.id)",
		"CREATE PROCEDURE pay(n INT) DELETE FROM orders WHERE id = n")
	original := c.plainTarget(s.servers[0]).run(t, "", dump...)
	c.dropOracle()
	g.target().run(t, original, shell...)
	g.target().run(t, original, shell...)
	c.plainTarget(s.servers[0]).run(t, g.target().run(t, "", dump...), shell...)
	for _, session := range []*client{g.connect(), connect(t, c.oracleDSN())} {
		session.exec("CALL note(4)", "CALL pay(1)")
		session.expect("2 8 1", "SELECT n, notes.id, receipts.id FROM counted, notes, receipts")
	}
}

func importFile(t *testing.T, s *site) {
	g := s.cluster(t, "names: {key: id, algorithm: mod}").serve()
	c, path := g.connect(), filepath.Join(t.TempDir(), "names.txt")
	c.exec("CREATE TABLE names (id INT PRIMARY KEY, name VARCHAR(9), old VARCHAR(9) CHARACTER SET latin1)")
	must(t, os.WriteFile(path, []byte("1\té\t\xe9\n2\tb\tb\n"), 0o600))
	tool := map[sandbox.Flavor]string{sandbox.MySQL: "mysqlimport", sandbox.MariaDB: "mariadb-import"}[s.flavor]
	g.target().run(t, "", append(serverTool(t, s.flavor, tool, "--local"), path)...)
	c.expect("1 é é; 2 b b", "SELECT * FROM names ORDER BY id")
}

func runSysbench(t *testing.T, s *site) {
	const rows, transactions = 2000, 200
	c := s.cluster(t, "sbtest1: {key: id, algorithm: mod}")
	g := c.serve()
	sysbench := func(on target, arguments ...string) string {
		return on.run(t, "", append([]string{"sysbench", "oltp_read_write", "--mysql-host=${DB_HOST}", "--mysql-port=${DB_PORT}",
			"--mysql-user=${DB_USER}", "--mysql-password=${DB_PASSWORD}", "--mysql-db=${DB_NAME}",
			fmt.Sprint("--table-size=", rows), fmt.Sprint("--events=", transactions), "--time=0"}, arguments...)...)
	}

	sysbench(g.target(), "prepare")
	g.connect().expect(fmt.Sprint(rows), "SELECT COUNT(*) FROM sbtest1")
	c.expectSpread("sbtest1")
	report := sysbench(g.target(), "--threads=4", "run")
	if !regexp.MustCompile(fmt.Sprintf(`(?s)transactions: +%d .*reconnects: +0 `, transactions)).MatchString(report) {
		t.Errorf("want %d transactions and no reconnects:\n%s", transactions, report)
	}
	sysbench(g.target(), "cleanup")

	// From the same rows, one thread with a seed always comes to the same rows. Prepare takes no seed.
	rowsAfterRun := func(on target, session *client) string {
		sysbench(on, "--auto-inc=off", "prepare")
		session.exec("UPDATE sbtest1 SET k = id, c = id, pad = id")
		sysbench(on, "--rand-seed=1", "run")
		return strings.ReplaceAll(session.text("SELECT * FROM sbtest1 ORDER BY id"), "; ", "\n")
	}
	sameLines(t, rowsAfterRun(g.target(), g.connect()), rowsAfterRun(c.plainTarget(s.servers[0]), connect(t, c.oracleDSN())))
}
