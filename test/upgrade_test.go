package test

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"shardgate/internal/admin"
	"shardgate/internal/sandbox"
	"shardgate/internal/sqldiff"
)

func buildFirstRelease(t *testing.T) (program string) {
	program, err := sandbox.BuildFirstRelease(t.Context(), t.TempDir())
	must(t, err)
	return program
}

// A storedKind is a table with one kind of rule. Its key is the column k.
type storedKind struct {
	name, rule string
	key        string // its type
	value      string // SQL for the key of row n
	counted    bool   // it has an AUTO_INCREMENT column
}

var storedKinds = []storedKind{
	{"by_mod", "{key: k, algorithm: mod}", "INT", "n - 20", true},
	{"by_range", "{key: k, algorithm: range, ranges: [{below: 15, shard: s1}, {below: 30, shard: s0}, {shard: s2}]}", "BIGINT UNSIGNED", "n", true},
	{"by_date", "{key: k, algorithm: range, ranges: [{below: 2026-02-01, shard: s2}, {shard: s0}]}", "DATE", "'2026-01-01' + INTERVAL n DAY", false},
	{"by_hash", "{key: k, algorithm: hash}", "BIGINT", "n * 1000003 - 9", true},
	{"by_text", "{key: k, algorithm: hash, virtual_nodes: 64}", "VARCHAR(20) COLLATE utf8mb4_general_ci", "CONCAT('Éß ', n)", false},
	{"by_unicode", "{key: k, algorithm: hash, virtual_nodes: 64}", "VARCHAR(20) COLLATE utf8mb4_unicode_ci", "CONCAT('Éß中', n, ' ')", false},
	{"by_exact_text", "{key: k, algorithm: hash, virtual_nodes: 64}", "CHAR(20) COLLATE utf8mb4_bin", "CONCAT('É', n)", false},
	{"by_latin", "{key: k, algorithm: hash, virtual_nodes: 64}", "VARCHAR(20) COLLATE latin1_swedish_ci", "CONCAT('å', n)", false},
	{"by_bytes", "{key: k, algorithm: hash, virtual_nodes: 64}", "VARBINARY(20)", "CONCAT('b', n)", false},
	{"split_hash", "{key: k, algorithm: hash, virtual_nodes: 64, split: 2}", "INT", "n", true},
	{"split_mod", "{key: k, algorithm: mod, split: {tables: 2, key: n, algorithm: mod, name: \"part{nn}\", first: 1}}", "INT", "n DIV 3", false},
	{"split_quotient", "{key: k, algorithm: mod, split: {tables: 2, algorithm: quotient, numbering: interleaved}}", "INT", "n", false},
	{"split_month", "{key: k, algorithm: range, ranges: [{shard: s1}], split: {algorithm: month, from: 2026-11, ahead: 1}}", "DATE", "'2026-11-01' + INTERVAL n DAY", false},
	{"relaxed", "{key: k, algorithm: mod, unique: local, foreign_keys: unenforced}", "INT", "n", false},
	{"everywhere", "{global: true}", "INT", "n", true},
	{"whole", "{shard: s1}", "INT", "n", true},
	{"unlisted", "", "INT", "n", true},
}

// fewKinds save time where the mover's progress is at stake, which has the same form for every kind.
var fewKinds = slices.DeleteFunc(slices.Clone(storedKinds), func(kind storedKind) bool {
	return !slices.Contains([]string{"by_mod", "by_hash", "split_mod", "everywhere", "unlisted"}, kind.name)
})

func storedRules(kinds []storedKind) (rules string) {
	for _, kind := range kinds {
		if kind.rule != "" {
			rules += kind.name + ": " + kind.rule + "\n"
		}
	}
	return rules + "many: {key: id, algorithm: mod}\n" + bankTable
}

// A release is an earlier build, which runs as a process and reaches its servers through a network.
type release struct {
	*cluster
	*sandbox.Process
	network   *network
	path, dsn string
	output    *os.File
}

func (c *cluster) serveRelease(program string, p placement) *release {
	port, err := sandbox.FreePort()
	must(c.T, err)
	r := &release{cluster: c, network: newNetwork(c.T), path: c.file(""), dsn: fmt.Sprintf("ops:secret@tcp(127.0.0.1:%d)/%s", port, c.name)}
	r.save(p)
	r.output, err = os.Create(r.path + ".log")
	must(c.T, err)
	defer r.output.Close()
	command := exec.Command(program, "serve", "--config", r.path)
	command.Stderr = r.output
	r.Process, err = sandbox.StartProcess(command)
	must(c.T, err)
	c.Cleanup(r.Kill)
	db, err := sql.Open("mysql", r.dsn)
	must(c.T, err)
	defer db.Close()
	must(c.T, r.Await(c.Context(), db.PingContext))
	return r
}

func (r *release) save(p placement) {
	address := r.dsn[strings.Index(r.dsn, "(")+1 : strings.Index(r.dsn, ")")]
	yaml := r.network.reroute(strings.Replace(r.yamlOf(p), "127.0.0.1:0", address, 1), slices.Concat(r.servers, r.backends())...)
	must(r.T, os.WriteFile(r.path, []byte(yaml), 0o600))
}

func (r *release) twin() *twin {
	pair, err := sqldiff.NewPair(r.oracleDSN(), r.dsn)
	must(r.T, err)
	r.Cleanup(pair.Close)
	return &twin{T: r.T, Pair: pair, verdicts: map[string]int{}}
}

// storeKinds adds the rows with the numbers from first to last to every table.
func (w *twin) storeKinds(kinds []storedKind, first, last int) {
	for _, kind := range kinds {
		w.agree(fmt.Sprintf("INSERT INTO %s (k, n) SELECT %s, n FROM numbers WHERE n BETWEEN %d AND %d", kind.name, kind.value, first, last))
	}
}

// compareKinds reads every table whole, and then each row by its key, which asks only the place that the rule gives.
func (w *twin) compareKinds(kinds []storedKind, oracle *client) {
	w.agree("SELECT * FROM many ORDER BY id")
	for _, kind := range kinds {
		w.agree("SELECT k, n, v FROM " + kind.name + " ORDER BY n")
		for lookup := range strings.SplitSeq(oracle.text("SELECT CONCAT('k = ', QUOTE(k), ' AND n = ', n) FROM "+kind.name), "; ") {
			w.agree("SELECT v FROM " + kind.name + " WHERE " + lookup)
		}
	}
}

func TestWhatTheFirstReleaseStoredOpensWhole(t *testing.T) {
	program := buildFirstRelease(t)
	decided, undecided := step{"COMMIT", true, true}, step{"COMMIT", false, false}
	onBoth(t, func(t *testing.T, s *site) {
		for state, commitStopsAt := range map[string]step{"copying": decided, "ready": undecided, "paused": decided, "switched": undecided} {
			t.Run(state, func(t *testing.T) { upgradeInAMove(s.cluster(t, ""), program, state, commitStopsAt) })
		}
	})
}

// muteAfter silences the connection that sends the last of some statements, once they have come in their order and it has been run.
func (n *network) muteAfter(prefixes ...string) (sprung <-chan struct{}) {
	last := &trap{prefix: prefixes[len(prefixes)-1], after: true, spring: (*link).mute, sprung: make(chan struct{}), anywhere: true}
	first := last
	for _, prefix := range slices.Backward(prefixes[:len(prefixes)-1]) {
		next := first
		first = &trap{prefix: prefix, spring: func(*link) { n.trap = next }, sprung: make(chan struct{}), anywhere: true}
	}
	n.do(func() { n.trap = first })
	return last.sprung
}

// stopMoveIn starts a move, and keeps it in a state. A mover that is at work there hangs on a silent connection, and copies nothing more.
func (r *release) stopMoveIn(state string, ops *client) {
	await := func(sprung <-chan struct{}) { eventually(r.T, func() error { return errorUnless(hasSprung(sprung)) }) }
	if state == "copying" {
		copies := fmt.Sprintf("/*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */ INSERT INTO `%s`.`many`", r.schema(3))
		nextChunk := fmt.Sprintf("SELECT CAST(`id` AS BINARY) FROM `%s`.`many` WHERE `id` > ", r.schema(0))
		hung := r.network.muteAfter(copies, nextChunk, copies, "COMMIT")
		ops.exec("RESHARD START")
		await(hung)
	} else {
		ops.exec("RESHARD START")
		ops.reaches("ready")
	}
	switch state {
	case "ready":
		await(r.network.muteAfter(fmt.Sprintf("INSERT INTO `%s`.`_shardgate_move`", r.schema(0))))
	case "paused":
		ops.exec("RESHARD PAUSE")
	case "switched":
		ops.exec("RESHARD SWITCH")
	}
	ops.reaches(state)
}

// checkLeftUndone makes sure that the new shard has none of the last writes, and that a move which was copying
// has stopped in the middle of a table, with some copies beyond those that its progress tells of.
func (c *cluster) checkLeftUndone(state string) {
	added := c.shard(3)
	added.expect("1 0 0", "SELECT COUNT(*) > 0, SUM(n > 30), SUM(v) FROM by_mod")
	added.expect("0", "SELECT SUM(v) FROM many")
	if state == "copying" {
		rest := c.shard(0).text("SELECT JSON_UNQUOTE(JSON_EXTRACT(CONVERT(value USING utf8mb4), '$.cursor')) FROM _shardgate_move WHERE name = 'progress'")
		added.expect("1 1", fmt.Sprintf("SELECT SUM(%s) > 0, COUNT(*) < %d FROM many", rest, manyRows/4))
		added.expect("0", "SELECT COUNT(*) FROM part01")
	}
}

// manyRows are more than the first release copies in one chunk.
const manyRows = 40 * 60

func upgradeInAMove(c *cluster, program, state string, stop step) {
	kinds, isAtWork := storedKinds, state == "copying" || state == "ready"
	if isAtWork {
		kinds = fewKinds
	}
	before, after := placement{shards: "0 1*2 2", tables: storedRules(kinds)}, placement{shards: "0 1*2 2 3", tables: storedRules(kinds)}
	old := c.serveRelease(program, before)
	stored, ops, oracle := old.twin(), connect(c.T, old.dsn), connect(c.T, c.oracleDSN())
	stored.agree("CREATE TABLE numbers (n INT PRIMARY KEY)", "CREATE TABLE t (id INT PRIMARY KEY, balance INT NOT NULL)",
		"INSERT INTO numbers WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT n + 1 FROM r WHERE n < 60) SELECT n FROM r",
		"INSERT INTO t VALUES (0, 100), (1, 100), (2, 100), (3, 100)",
		"CREATE TABLE many (id INT PRIMARY KEY, v INT NOT NULL)",
		fmt.Sprint("INSERT INTO many SELECT a.n * 60 + b.n - 60, 0 FROM numbers a, numbers b WHERE a.n * 60 <= ", manyRows))
	for _, kind := range kinds {
		id := map[bool]string{true: "id INT AUTO_INCREMENT, UNIQUE (id),"}[kind.counted]
		stored.agree(fmt.Sprintf("CREATE TABLE %s (%s k %s NOT NULL, n INT NOT NULL, v INT DEFAULT 0, PRIMARY KEY (k, n))", kind.name, id, kind.key))
	}
	stored.storeKinds(kinds, 1, 30)
	ops.exec("CREATE VIEW seen AS SELECT COUNT(*) AS n FROM by_mod", "CREATE PROCEDURE counted() SELECT COUNT(*) FROM unlisted")

	old.save(after)
	old.stopMoveIn(state, ops)
	stored.storeKinds(kinds, 31, 40)
	stored.agree("UPDATE many SET v = id WHERE id % 5 = 0", "DELETE FROM many WHERE id % 7 = 0", "INSERT INTO many VALUES (-1, 1), (-2, 2), (9999, 3)")
	for _, kind := range kinds {
		stored.agree("UPDATE "+kind.name+" SET v = n WHERE n % 2 = 0", "DELETE FROM "+kind.name+" WHERE n % 7 = 0")
	}
	// Only the counter remembers this id: the shards' own stay below it.
	const burnt = 5000
	ops.fails(1062, fmt.Sprintf("INSERT INTO by_mod (id, k, n) VALUES (%d, -19, 1)", burnt))

	ops.beginTransfer()
	sprung := old.network.set(stop.prefix, stop.after, func(*link) { old.network.die() })
	ops.start("COMMIT")
	<-sprung
	old.Kill()
	c.awaitPrepared(2)
	if isAtWork {
		c.checkLeftUndone(state)
	}

	_, _, err := admin.Check(c.Context(), c.load(c.yamlOf(after)))
	must(c.T, err)
	g := c.servePlacement(after)
	today := g.twin()
	ops = g.admin()
	ops.expect(stop.balances(), balances+" FOR UPDATE")
	c.awaitPrepared(0)
	if state != "copying" { // which goes on by itself
		ops.reaches(state)
	}
	today.compareKinds(kinds, oracle)
	today.storeKinds(kinds, 41, 50)

	if state == "paused" {
		ops.exec("RESHARD RESUME")
	}
	if state != "switched" {
		ops.reaches("ready")
		ops.exec("RESHARD SWITCH")
	}
	ops.exec("RESHARD FINISH")
	ops.reaches("done")
	today.storeKinds(kinds, 51, 60)
	today.compareKinds(kinds, oracle)
	ops.expect("", "CHECK SHARDS")
	ops.expect(stop.balances(), balances)
	ops.expect(oracle.text("SELECT COUNT(*) FROM by_mod"), "SELECT n FROM seen")
	ops.expect(oracle.text("SELECT COUNT(*) FROM unlisted"), "CALL counted()")
	ops.expect("20", fmt.Sprint("SELECT COUNT(*) FROM by_mod WHERE id > ", burnt))
}
