package test

import (
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

const (
	unusable = 1194

	storesIntent  = "INSERT INTO `%s`.`_shardgate_intents`"
	removesIntent = "DELETE FROM `%s`.`_shardgate_intents`"
)

// A mortal is a proxy process that dies in the middle of DDL, beside a proxy that lives on.
type mortal struct {
	*runningProxy
	chaos   *chaos
	process *process
}

func (c *cluster) mortal(program string) *mortal {
	m := &mortal{runningProxy: c.serve(), chaos: &chaos{cluster: c, servers: c.shards}}
	m.process = m.chaos.spawn(program)
	return m
}

// A moment is the nth statement with a prefix that a proxy sends: before its server gets that, or before the proxy gets the answer.
type moment struct {
	prefix string
	nth    int
	after  bool
}

// at calls spring at a moment, while nothing passes the network.
func (n *network) at(m moment, spring func(*link)) <-chan struct{} {
	sprung := make(chan struct{})
	var lay func(nth int) *trap
	lay = func(nth int) *trap {
		if nth == m.nth {
			return &trap{prefix: m.prefix, after: m.after, spring: spring, sprung: sprung, anywhere: true}
		}
		return &trap{prefix: m.prefix, spring: func(*link) { n.trap = lay(nth + 1) }, sprung: make(chan struct{}), anywhere: true}
	}
	n.do(func() { n.trap = lay(1) })
	return sprung
}

// freezes sends the process statements, and returns when its network has frozen during the last.
func (m *mortal) freezes(when moment, statements ...string) (outcome <-chan error) {
	m.Helper()
	c := connect(m.T, m.process.dsn)
	c.exec(statements[:len(statements)-1]...)
	frozen := m.process.network.at(when, func(*link) { m.process.network.freeze() })
	outcome = c.start(statements[len(statements)-1])
	select {
	case <-frozen:
	case err := <-outcome:
		m.Fatalf("%q has ended before %v: %v", statements, when, err)
	}
	return outcome
}

// dies kills the frozen process, whose unsent statements are lost, and starts another.
func (m *mortal) dies() {
	m.process.Kill()
	m.process.network.do(m.process.network.die)
	m.process.network.do(m.process.network.mend)
	m.chaos.launch(m.process)
}

func (m *mortal) diesIn(when moment, statements ...string) {
	m.Helper()
	outcome := m.freezes(when, statements...)
	m.dies()
	equal(m.T, <-outcome != nil, true)
}

// refuses checks that the proxy that has lived on, and the new one, keep every statement from t.
func (m *mortal) refuses(remedy string) {
	m.Helper()
	for _, c := range []*client{m.admin(), connect(m.T, m.process.dsn)} {
		for _, sql := range []string{"SELECT COUNT(*) FROM t", "SELECT * FROM t WHERE id = 1", "INSERT INTO t (id) VALUES (40)", "ALTER TABLE t COMMENT 'x'"} {
			_, err := c.tryText(sql)
			isGone := errorNumber(err) == 1146 && m.onShards("SHOW TABLES LIKE 't%'")[0] == ""
			if !isGone && (errorNumber(err) != unusable || !strings.Contains(err.Error(), "TABLE was interrupted")) {
				m.Errorf("%s: got %v; want a refusal", sql, err)
			}
		}
		if report := c.text("CHECK SHARDS"); !strings.Contains(report, "t unfinished change") || !strings.Contains(report, remedy) {
			m.Errorf("CHECK SHARDS says %q", report)
		}
		c.close()
	}
}

func (m *mortal) isSound() {
	m.Helper()
	m.admin().expect("", "CHECK SHARDS")
	equal(m.T, slices.Compact(m.onShards("SELECT name FROM _shardgate_intents WHERE intent IS NOT NULL")), []string{""})
}

func TestAProxyThatDiesInDDL(t *testing.T) {
	program := build(t)
	onBoth(t, func(t *testing.T, s *site) {
		for name, test := range map[string]func(*testing.T, *site, string){
			"truncate": deathsInTruncate, "queue": deathWithAQueue, "alter": deathsInAlter, "split": deathsInASplitTable,
			"drop": deathsInDrop, "create": deathsInCreate, "program": deathsInAProgram, "thaw": thawAfterCompletion,
			"cut off": deathUnseenByHome,
		} {
			t.Run(name, func(t *testing.T) { test(t, s, program) })
		}
	})
}

func (s *site) twoShards(t *testing.T, tables string) *cluster {
	return s.cluster(t, tables, s.servers[0], s.servers[1])
}

const (
	tByMod    = "t: {key: id, algorithm: mod}"
	fillsBoth = "INSERT INTO t (id) VALUES (1), (2), (3), (4)"
)

func deathsInTruncate(t *testing.T, s *site, program string) {
	m := s.twoShards(t, tByMod).mortal(program)
	c := m.connect()
	c.exec("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY)", "CREATE TABLE other (id INT)", fillsBoth)
	m.diesIn(moment{"LOCK TABLES", 1, true}, "TRUNCATE t")
	c.expect("4", "SELECT COUNT(*) FROM t")

	for _, when := range []moment{
		{"TRUNCATE", 2, false}, {"TRUNCATE", 1, false}, {"TRUNCATE", 2, true},
		{fmt.Sprintf(storesIntent, m.schema(1)), 2, false}, {fmt.Sprintf(removesIntent, m.schema(0)), 1, false},
	} {
		m.diesIn(when, "TRUNCATE t")
		m.refuses("TRUNCATE t")
		c.fails(unusable, "LOCK TABLES t WRITE")
		c.exec("INSERT INTO other VALUES (1)", "truncate table `t`")
		c.expect("0", "SELECT COUNT(*) FROM t")
		equal(t, c.insert("INSERT INTO t VALUES (), (), (), ()"), 1)
		m.isSound()
	}

	m.diesIn(moment{"TRUNCATE", 2, false}, "TRUNCATE t")
	output, err := exec.Command(program, "check", "--config", m.path).CombinedOutput()
	if err == nil || !strings.Contains(string(output), "TRUNCATE TABLE was interrupted") {
		t.Errorf("check says %q, %v", output, err)
	}
	m.shard(0).exec("DELETE FROM _shardgate_intents") // as a failover may
	m.refuses("TRUNCATE t")
	c.exec("DROP TABLE t")
	m.isSound()
}

// deathUnseenByHome has a proxy that hears nothing from the home shard, and still reaches the other.
func deathUnseenByHome(t *testing.T, s *site, program string) {
	m := s.twoShards(t, tByMod).mortal(program)
	m.connect().exec("CREATE TABLE t (id INT PRIMARY KEY)", fillsBoth)
	toHome := newNetwork(t)
	g, err := m.tryServe(toHome.reroute(m.yaml(), s.servers[0]))
	must(t, err)
	t.Cleanup(func() { toHome.do(toHome.die) })
	c := g.connect()
	c.expect("1", "SELECT * FROM t WHERE id = 1")
	toHome.do(toHome.freeze)
	m.diesIn(moment{"TRUNCATE", 2, false}, "TRUNCATE t")
	reply := c.start("SELECT * FROM t WHERE id = 1")
	m.refuses("TRUNCATE t")
	toHome.do(toHome.die)
	mentions(t, <-reply, "s0")
}

// deathWithAQueue has statements wait at the gate, and others for the servers' locks, when those come free.
func deathWithAQueue(t *testing.T, s *site, program string) {
	m := s.twoShards(t, tByMod).mortal(program)
	m.connect().exec("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE other (id INT)", fillsBoth)
	reader, writer := m.connect(), m.connect()
	reader.exec("BEGIN", "SELECT * FROM other")
	writer.exec("BEGIN", "SELECT * FROM other")
	n := m.process.network
	m.freezes(moment{"SELECT RELEASE_LOCK", 1, false}, "TRUNCATE t") // it has the locks, and its gate is still ajar
	queued := []<-chan error{reader.start("SELECT COUNT(*) FROM t WHERE id IN (1, 3)"), writer.start("INSERT INTO t VALUES (5)")}
	m.shard(1).sees("2", "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND STATE LIKE '%metadata lock'")
	queued = append(queued, m.connect().start("SELECT COUNT(*) FROM t"), m.connect().start("INSERT INTO t VALUES (7)"))
	halfway := n.at(moment{"TRUNCATE", 2, false}, func(*link) { n.freeze() })
	n.do(n.mend)
	<-halfway
	m.dies()
	for _, outcome := range queued {
		equal(t, errorNumber(<-outcome), unusable)
	}
	equal(t, writer.try("COMMIT") != nil, true)
	equal(t, m.onShards("SELECT * FROM t"), []string{"", "1; 3"})
}

func deathsInAlter(t *testing.T, s *site, program string) {
	m := s.twoShards(t, tByMod).mortal(program)
	c, oracle := m.connect(), connect(t, m.oracleDSN())
	both := func(statements ...string) {
		c.exec(statements...)
		oracle.exec(statements...)
	}
	both(`CREATE TABLE t (id INT PRIMARY KEY, a INT DEFAULT 1, b INT DEFAULT 2, name VARCHAR(9) COLLATE utf8mb4_bin DEFAULT 'long',
		CONSTRAINT few CHECK (id < 50))
		PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (3), PARTITION mid VALUES LESS THAN (5), PARTITION high VALUES LESS THAN MAXVALUE)`,
		fillsBoth, "INSERT INTO t (id) VALUES (5), (6)")
	const alters = "ALTER TABLE t "
	halfway := moment{alters, 2, false}
	for _, change := range []struct {
		when moment
		sql  string
	}{
		{halfway, "ALTER a SET DEFAULT 7, DROP CONSTRAINT few"},
		{halfway, "MODIFY name VARCHAR(2) COLLATE utf8mb4_general_ci"}, // which only the first session's sql_mode allows
		{halfway, "TRUNCATE PARTITION low"},
		{halfway, "DROP PARTITION mid"},
		{moment{alters, 2, true}, "CHANGE a b INT, CHANGE b a INT"}, // which must not happen twice
		{moment{alters, 1, false}, "ADD c INT DEFAULT 3"},
	} {
		m.diesIn(change.when, "SET sql_mode = ''", alters+change.sql)
		m.refuses(change.sql)
		c.fails(unusable, "TRUNCATE t")
		c.exec("alter  table t /* again */ " + change.sql)
		oracle.exec("SET sql_mode = ''", alters+change.sql)
		c.expect(oracle.text("SELECT * FROM t ORDER BY id"), "SELECT * FROM t ORDER BY id")
		m.shardsAgreeOn("t")
		m.isSound()
	}

	const doomed = alters + "MODIFY a INT NOT NULL" // by a row of the first shard, which has no rehearsal
	c.exec("INSERT INTO t (id, a) VALUES (8, NULL)")
	m.diesIn(moment{alters, 1, false}, doomed)
	equal(t, slices.Contains([]uint16{1138, 1265}, errorNumber(c.try(doomed))), true)
	c.expect("3", "SELECT COUNT(*) FROM t")
	m.isSound()

	const swaps = alters + "CHANGE b a INT AFTER id, CHANGE a b INT AFTER a" // which leaves the definition as it is
	c.exec("DROP TABLE t", "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT)", "INSERT INTO t VALUES (1, 1, 2), (2, 1, 2)")
	m.diesIn(halfway, swaps)
	c.fails(unusable, swaps, "by hand")
	equal(t, m.onShards("SELECT a FROM t"), []string{"2", "1"})
}

func deathsInASplitTable(t *testing.T, s *site, program string) {
	m := s.twoShards(t, "t: {key: id, algorithm: hash, split: 2}\ng: {global: true}").mortal(program)
	c := m.connect()
	c.exec("CREATE TABLE g (id INT PRIMARY KEY)", "INSERT INTO g VALUES (1), (2)",
		"CREATE TABLE t (id INT PRIMARY KEY, up INT, CONSTRAINT tie FOREIGN KEY (up) REFERENCES g (id))")
	for _, sql := range []string{"ALTER TABLE t DROP CONSTRAINT tie", "ALTER TABLE t MODIFY id VARCHAR(9) COLLATE utf8mb4_bin"} {
		m.diesIn(moment{"ALTER TABLE  `t_", 2, false}, sql)
		c.fails(unusable, "SELECT * FROM t")
		c.exec(sql)
		m.isSound()
	}
	c.exec("INSERT INTO t VALUES ('a', 9)")

	const stamps = "ALTER TABLE g ADD made DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6)"
	m.diesIn(moment{"ALTER TABLE g ", 2, false}, "SET time_zone = '+05:00'", stamps)
	c.exec(stamps)
	equal(t, len(slices.Compact(m.onShards("SELECT * FROM g"))), 1)
}

func deathsInDrop(t *testing.T, s *site, program string) {
	m := s.twoShards(t, tByMod).mortal(program)
	c := m.connect()
	const create, drops = "CREATE TABLE t (id INT PRIMARY KEY)", "DROP TABLE IF EXISTS `t`"
	c.exec(create, fillsBoth)
	for _, when := range []moment{{drops, 2, false}, {drops, 1, false}, {drops, 2, true}} {
		m.diesIn(when, "DROP TABLE t")
		m.refuses("DROP TABLE")
		c.fails(unusable, create) // which would bring back the rows that are left
		c.exec("DROP TABLE t", create, fillsBoth)
		m.isSound()
	}
}

func deathsInCreate(t *testing.T, s *site, program string) {
	m := s.twoShards(t, tByMod+"\nsource: {key: id, algorithm: mod}").mortal(program)
	c := m.connect()
	const create = "CREATE TABLE t (id INT PRIMARY KEY)"
	for _, when := range []moment{{"CREATE TABLE t ", 2, false}, {"CREATE TABLE t ", 2, true}} {
		m.diesIn(when, create)
		m.refuses(create)
		c.exec(create, fillsBoth, "DROP TABLE t")
		m.isSound()
	}
	m.diesIn(moment{"CREATE TABLE t ", 2, true}, create)
	m.shard(1).exec("CREATE TABLE saved SELECT * FROM _shardgate_intents")
	c.exec(create, fillsBoth)
	m.shard(1).exec("INSERT INTO _shardgate_intents SELECT * FROM saved", "DROP TABLE saved") // as a failover may bring it back
	late := m.serve().connect()
	late.fails(unusable, "SELECT COUNT(*) FROM t")
	late.fails(1050, create)
	late.expect("4", "SELECT COUNT(*) FROM t")
	c.exec("DROP TABLE t")

	c.exec("CREATE TABLE source (id INT PRIMARY KEY)", "INSERT INTO source VALUES (1), (2), (3)")
	for _, table := range []string{"t", "whole"} {
		copies := "CREATE TABLE " + table + " SELECT * FROM source"
		m.diesIn(moment{"INSERT INTO  `" + table + "`", 1, false}, copies)
		c.fails(unusable, "SELECT COUNT(*) FROM "+table)
		c.exec(copies)
		c.expect("3", "SELECT COUNT(*) FROM "+table)
		m.isSound()
	}
}

func deathsInAProgram(t *testing.T, s *site, program string) {
	m := s.twoShards(t, "").mortal(program)
	c := m.connect()
	const bodies = "SELECT ROUTINE_DEFINITION FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE()"
	c.exec("CREATE PROCEDURE p() SELECT 1")
	if s.flavor == sandbox.MariaDB {
		const replaces = "CREATE OR REPLACE PROCEDURE p() SELECT 2"
		m.diesIn(moment{"CREATE OR REPLACE", 2, false}, replaces)
		equal(t, m.onShards(bodies), []string{"SELECT 2", ""})
		c.exec(replaces)
		equal(t, m.onShards(bodies), []string{"SELECT 2", "SELECT 2"})
	}
	m.diesIn(moment{"DROP PROCEDURE", 2, false}, "DROP PROCEDURE p")
	c.exec("DROP PROCEDURE p")
	equal(t, m.onShards(bodies), []string{"", ""})
}

// thawAfterCompletion has a proxy lose its connections while it is frozen, and come back when the table is in use again.
func thawAfterCompletion(t *testing.T, s *site, program string) {
	m := s.twoShards(t, tByMod).mortal(program)
	c, n := m.connect(), m.process.network
	c.exec("CREATE TABLE t (id INT PRIMARY KEY)", fillsBoth)
	outcome := m.freezes(moment{"TRUNCATE", 2, false}, "TRUNCATE t")
	n.do(n.cutAll)
	c.fails(unusable, "SELECT COUNT(*) FROM t")
	c.exec("TRUNCATE t", fillsBoth)
	n.do(n.mend)
	mentions(t, <-outcome, "taken over")
	c.expect("4", "SELECT COUNT(*) FROM t")
	m.isSound()
}

// loseServer cuts the network off from one server, and returns how to undo that.
func (n *network) loseServer(address string) (restore func()) {
	for l := range n.links {
		if l.server.RemoteAddr().String() == address {
			l.cut()
		}
	}
	known := maps.Clone(n.targets)
	maps.DeleteFunc(n.targets, func(_, target string) bool { return target == address })
	return func() { n.targets = known }
}

func TestAShardThatStaysLostInTheLastStepOfDDL(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, n := s.twoShards(t, tByMod).serveThrough()
		c, other := g.connect(), g.serve().connect()
		c.exec("CREATE TABLE t (id INT PRIMARY KEY)", fillsBoth, "LOCK TABLES t WRITE")
		var restore func()
		n.at(moment{"TRUNCATE", 2, false}, func(*link) { restore = n.loseServer(g.shards[1].Addr()) })
		c.fails(1429, "TRUNCATE t", "succeeded on s0, but not on s1")
		n.do(restore)
		c.fails(1430, "SELECT COUNT(*) FROM t", "locks") // under which it would pass no gate
		other.fails(unusable, "SELECT COUNT(*) FROM t", "TRUNCATE")
		other.exec("TRUNCATE t")
		g.connect().sees("0", "SELECT COUNT(*) FROM t")
	})
}
