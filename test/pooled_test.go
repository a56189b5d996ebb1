package test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	library "github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"

	"shardgate/internal/sandbox"
	"shardgate/internal/wire"
)

// fullClient logs in, to a proxy or to a server, as a client that takes several results and OUT parameters.
func fullClient(t *testing.T, address, collation string) *rawClient {
	t.Helper()
	dsn, err := driver.ParseDSN(address)
	must(t, err)
	conn, err := library.Connect(dsn.Addr, dsn.User, dsn.Passwd, dsn.DBName, func(conn *library.Conn) error {
		conn.UnsetCapability(mysql.CLIENT_DEPRECATE_EOF)
		conn.UnsetCapability(mysql.CLIENT_QUERY_ATTRIBUTES)
		return errors.Join(conn.SetCapability(mysql.CLIENT_MULTI_RESULTS), conn.SetCapability(mysql.CLIENT_PS_MULTI_RESULTS), conn.SetCollation(collation))
	})
	must(t, err)
	c := &rawClient{Conn: wire.NewConn(conn.Conn.Conn, 1<<30), t: t, socket: conn.Conn.Conn}
	t.Cleanup(c.Close)
	return c
}

// A wholeReply is all the results of a statement.
type wholeReply struct {
	cells       []string // each with its column's name
	code        uint16   // of its error
	unannounced bool     // a result came after one that claimed to be the last
}

// askWhole runs a statement, and passes NULL for any parameters. A CALL ends only with an OK or an error, whatever its flags say.
func (c *rawClient) askWhole(sql string, prepared bool) (reply wholeReply) {
	c.t.Helper()
	c.SetDeadline(time.Now().Add(time.Minute))
	if prepared {
		id, err := c.tryPrepare(sql)
		if err != nil {
			return wholeReply{code: wire.Code(err)}
		}
		defer c.send(mysql.COM_STMT_CLOSE, id)
		nulls := slices.Repeat([]wire.Value{{Type: mysql.MYSQL_TYPE_NULL, Null: true}}, strings.Count(sql, "?"))
		c.send(mysql.COM_STMT_EXECUTE, id, wire.AppendExecute(nil, 0, nulls)[5:])
	} else {
		c.send(mysql.COM_QUERY, []byte(sql))
	}
	for {
		columns, rows, end, err := c.result()
		reply.code = wire.Code(err)
		for _, row := range rows {
			cells, _ := wire.ParseRow(nil, row, columns, prepared) // there are no columns after an error
			for i, cell := range cells {
				reply.cells = append(reply.cells, fmt.Sprintf("%s = %q %v", columns[i].Name, cell.Data, cell.Null))
			}
		}
		if columns == nil || !strings.HasPrefix(sql, "CALL") {
			return reply
		}
		reply.unannounced = reply.unannounced || end.Status&mysql.SERVER_MORE_RESULTS_EXISTS == 0
	}
}

func (c *rawClient) tryPrepare(sql string) (id []byte, err error) {
	c.send(mysql.COM_STMT_PREPARE, []byte(sql))
	reply := bytes.Clone(c.read())
	if wire.IsError(reply) {
		return nil, wire.ParseError(reply)
	}
	head, err := wire.ParsePrepared(reply)
	for range head.Params + min(head.Params, 1) + head.Columns + min(head.Columns, 1) {
		c.read()
	}
	return reply[1:5], err
}

// A twinSession is a session at the proxy, and the same on a private connection to a plain server.
type twinSession struct {
	proxied, direct *rawClient
	history         []string
}

func (g *runningProxy) twinSession(directDSN, collation string) *twinSession {
	return &twinSession{proxied: fullClient(g.T, g.dsn(), collation), direct: fullClient(g.T, directDSN, collation)}
}

// agree runs a statement on both. A SET may be refused, and then reaches neither.
func (s *twinSession) agree(sql string, prepared bool) {
	t := s.proxied.t
	t.Helper()
	got := s.proxied.askWhole(sql, prepared)
	if strings.HasPrefix(sql, "SET") {
		s.history = append(s.history, fmt.Sprintf("%s -- %d", sql, got.code))
		if got.code == refused {
			return
		}
	}
	want := s.direct.askWhole(sql, prepared)
	if got.code == want.code && slices.Equal(got.cells, want.cells) && !got.unannounced {
		return
	}
	lacking := func(cells, others []string) []string {
		return slices.DeleteFunc(slices.Clone(cells), func(cell string) bool { return slices.Contains(others, cell) })
	}
	t.Fatalf("%.150s (prepared: %v; a result was not announced: %v)\n got error %d and %d cells: %.1000s\nwant error %d and %d cells: %.1000s\nafter\n%s",
		sql, prepared, got.unannounced, got.code, len(got.cells), strings.Join(lacking(got.cells, want.cells), "; "),
		want.code, len(want.cells), strings.Join(lacking(want.cells, got.cells), "; "), strings.Join(s.history, "\n"))
}

func (s *twinSession) reset() {
	for _, c := range []*rawClient{s.proxied, s.direct} {
		c.send(mysql.COM_RESET_CONNECTION)
		equal(c.t, wire.IsOK(c.read()), true)
	}
	s.history = []string{"-- reset"}
}

func (s *twinSession) close() {
	s.proxied.Close()
	s.direct.Close()
}

// sessionVariablesOf lists all that a server has.
func sessionVariablesOf(s *site, direct *client) []string {
	query := "SELECT VARIABLE_NAME FROM performance_schema.variables_by_thread WHERE THREAD_ID = PS_CURRENT_THREAD_ID() ORDER BY 1"
	if s.flavor == sandbox.MariaDB {
		query = "SELECT LOWER(VARIABLE_NAME) FROM information_schema.SYSTEM_VARIABLES WHERE VARIABLE_SCOPE LIKE 'SESSION%' ORDER BY 1"
	}
	return strings.Split(direct.text(query), "; ")
}

// ofOneConnection matches the variables that differ between any two connections, or with the last statement.
var ofOneConnection = regexp.MustCompile(`^(pseudo_thread_id|rand_seed.|statement_id|server_id|last_gtid|timestamp|in_transaction|.*_count|.*_database)$`)

// variablesProbe returns the select list that shows some variables.
func variablesProbe(names []string) string {
	probe := "SELECT IF(@@timestamp < 100000000, @@timestamp, 0) AS fixed"
	for _, name := range names {
		if keptApart.MatchString(name) {
			probe += fmt.Sprintf(", CAST(@@session.%s + 0 AS BINARY) AS `%[1]s`", name)
		} else if !ofOneConnection.MatchString(name) {
			probe += fmt.Sprintf(", CAST(@@session.%s AS BINARY) AS `%[1]s`", name)
		}
	}
	return probe
}

// A sessionPlay makes random statements.
type sessionPlay struct {
	*rand.Rand
	variables []string
	unplayed  []string
}

func (p *sessionPlay) oneOf(choices ...string) string { return choices[p.IntN(len(choices))] }

var (
	// boundsWork matches the variables whose small values would end statements or connections at random.
	boundsWork = regexp.MustCompile(`timeout|^max_(execution|statement)_time|^max_session_mem_used|^max_join_size`)
	// keptApart matches those that the proxy sets itself. It has other numbers than a server for some wrong values.
	keptApart = regexp.MustCompile(`^(autocommit|last_insert_id|identity)$`)
)

// assignment goes through all the variables before it repeats one. Numbers also name modes, character sets and the members of enumerations.
func (p *sessionPlay) assignment() string {
	if len(p.unplayed) == 0 {
		p.unplayed = slices.Clone(p.variables)
		p.Shuffle(len(p.unplayed), func(i, j int) { p.unplayed[i], p.unplayed[j] = p.unplayed[j], p.unplayed[i] })
	}
	name := p.unplayed[0]
	p.unplayed = p.unplayed[1:]
	switch {
	case keptApart.MatchString(name):
		return "SESSION " + name + " = " + p.oneOf("0", "1")
	case boundsWork.MatchString(name):
		return "SESSION " + name + " = " + p.oneOf("DEFAULT", "90000000", "99000000", "'nonsense'")
	}
	return "SESSION " + name + " = " + p.oneOf("DEFAULT", "0", "0", "0", "1", "1", "1", "2", "8", "65536", "NULL", "'nonsense'")
}

func (p *sessionPlay) otherSet() string {
	return "SET " + p.oneOf(
		"NAMES latin1", "NAMES utf8mb4 COLLATE utf8mb4_bin", "CHARACTER SET utf8mb4", "NAMES sjis", "character_set_results = utf16",
		"time_zone = '+05:30'", "time_zone = 'SYSTEM'", "time_zone = DEFAULT", "timestamp = 1000", "timestamp = DEFAULT",
		"foreign_key_checks = 0", "foreign_key_checks = 1", "foreign_key_checks = DEFAULT", "unique_checks = 0",
		"max_join_size = 90000000, sql_big_selects = 1", "max_join_size = 80000000", "sql_big_selects = 0", "sql_select_limit = 0",
		"sql_mode = 'ANSI'", "sql_mode = 'TRADITIONAL,NO_BACKSLASH_ESCAPES'", "optimizer_switch = 'index_merge=off'", "lc_time_names = 'de_DE'",
		"default_storage_engine = MyISAM", "system_versioning_asof = '2020-02-02 02:02:02'", "old = 1", "old = 0",
		"SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED", "SESSION TRANSACTION READ WRITE",
		"@a = 1.50", "@a = 'a'", "@a = 0.1234567890123456789012345678901234", "@b = ~0", "@b = 1e-3", "@b = X'00ff'", "@a = @b, @b = 5",
		"@a = 7, time_zone = 'Nowhere'", "div_precision_increment = 9, max_allowed_packet = 1", "lc_time_names = 'fr_FR', no_such_variable = 1",
	)
}

// work writes rows only for a session that commits at once: a failed insert keeps a gap locked, and the others would wait for it.
func (p *sessionPlay) work(prepared, commits bool) string {
	if commits && p.IntN(4) == 0 {
		return "INSERT INTO child (parent) VALUES (" + p.oneOf("0", "404") + ")"
	}
	out := "@b"
	if prepared {
		out = "?"
	}
	return p.oneOf(
		fmt.Sprintf("CALL counted(%s, %s)", p.oneOf("0", "1", "246", "247", "248"), out), fmt.Sprintf("CALL many(%d, %s)", p.IntN(60), out), "CALL fails()",
		"DO LAST_INSERT_ID(77)", "DO @a := 'set in passing'",
	)
}

// pooledSchema leaves what a procedure or a trigger can: results, an error among them, and variables.
var pooledSchema = []string{
	"CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (0), (1)",
	"CREATE TABLE numbers (n INT PRIMARY KEY)",
	"INSERT INTO numbers VALUES (0), (1), (2), (3)",
	"INSERT INTO numbers SELECT n + 4 FROM numbers", "INSERT INTO numbers SELECT n + 8 FROM numbers", "INSERT INTO numbers SELECT n + 16 FROM numbers",
	"INSERT INTO numbers SELECT n + 32 FROM numbers", "INSERT INTO numbers SELECT n + 64 FROM numbers", "INSERT INTO numbers SELECT n + 128 FROM numbers",
	"CREATE TABLE child (id BIGINT PRIMARY KEY AUTO_INCREMENT, parent INT, FOREIGN KEY (parent) REFERENCES numbers (n))",
	"CREATE PROCEDURE counted(wanted INT, OUT o INT) BEGIN SELECT n FROM numbers WHERE n < wanted ORDER BY n LIMIT 999; SET o = wanted; END",
	"CREATE PROCEDURE many(i INT, OUT o INT) BEGIN SET o = i; WHILE i > 0 DO SELECT i LIMIT 1; SET i = i - 1, @a = i; END WHILE; END",
	"CREATE PROCEDURE fails() BEGIN SELECT 1 LIMIT 1; SET @b = 'failed'; SIGNAL SQLSTATE '45000'; END",
}

func pooledCluster(t *testing.T, s *site, connections int) *runningProxy {
	c := s.cluster(t, "t: {key: id, algorithm: mod}", s.servers...)
	c.extra = fmt.Sprintf("pool: {max_connections: %d, wait_timeout: 1m}", connections)
	g := c.serve()
	g.connect().exec(pooledSchema...)
	connect(t, g.oracleDSN()).exec(pooledSchema...)
	return g
}

func TestRandomSessionsOverAPoolOfTwoAreLikePrivateOnes(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := pooledCluster(t, s, 2)
		play := &sessionPlay{Rand: rand.New(rand.NewPCG(*seed, 0)), variables: sessionVariablesOf(s, connect(t, g.oracleDSN()))}
		probe := variablesProbe(play.variables) + ", CAST(@a AS BINARY) AS a, CAST(@b AS BINARY) AS b, IF(@a IS NULL, NULL, COLLATION(@a)) AS c, " +
			"LAST_INSERT_ID() AS i FROM t WHERE id "
		logIn := func() *twinSession {
			return g.twinSession(g.oracleDSN(), play.oneOf("utf8mb4_general_ci", "utf8mb4_bin", "latin1_swedish_ci"))
		}
		sessions := []*twinSession{logIn(), logIn(), logIn(), logIn()}
		rest := func(i int) {
			if i > 0 { // one session may keep its connections, and the others share the rest
				sessions[i].agree("COMMIT", false)
			}
		}
		for range 800 * *rounds {
			i, prepared := play.IntN(len(sessions)), play.IntN(2) == 0
			switch one, dice := sessions[i], play.IntN(100); {
			case dice < 35:
				one.agree("SET "+play.assignment(), false)
			case dice < 55:
				one.agree("SET "+play.assignment()+", "+play.assignment(), false)
			case dice < 75:
				one.agree(play.otherSet(), false)
			case dice < 78:
				one.agree("BEGIN", false)
			case dice < 96:
				one.agree(play.work(prepared, i > 0), prepared)
			case dice < 98:
				one.reset()
			default:
				one.close()
				sessions[i] = logIn()
			}
			if play.IntN(2) == 0 {
				rest(i)
				i = play.IntN(len(sessions))
			}
			sessions[i].agree(probe+play.oneOf("= 0", "= 0", "= 1", "IN (0, 1) LIMIT 2"), play.IntN(8) == 0)
			rest(i)
		}
	})
}

func TestOutParametersLeaveNothingForTheNextSession(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := pooledCluster(t, s, 1)
		caller, other := g.twinSession(g.oracleDSN(), "utf8mb4_general_ci"), g.twinSession(g.oracleDSN(), "utf8mb4_general_ci")
		for _, rows := range []int{245, 246, 247, 248, 249, 0, 1} { // around the count at which the packets' numbers wrap
			caller.agree(fmt.Sprintf("CALL counted(%d, ?)", rows), true)
			other.agree("SELECT 'mine' AS whose FROM t WHERE id = 0", false)
		}
	})
}

func TestChecksThatOneSessionLiftsHoldForTheNext(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: id, algorithm: mod}", s.servers...)
		c.extra = "pool: {max_connections: 1}"
		g := c.serve()
		lifter, other := g.connect(), g.connect()
		other.exec("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE parent (id INT PRIMARY KEY)", "INSERT INTO t VALUES (0), (1)",
			"CREATE TABLE child (parent INT, FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE)",
			"INSERT INTO parent VALUES (1)", "INSERT INTO child VALUES (1)")
		lifter.exec("SET foreign_key_checks = 0, unique_checks = 0", "SELECT * FROM t", "SET foreign_key_checks = 1, unique_checks = 1")
		other.fails(1452, "INSERT INTO child VALUES (2)")
		other.exec("DELETE FROM parent")
		other.expect("0", "SELECT COUNT(*) FROM child")
		other.expect("1 1; 1 1", "SELECT @@foreign_key_checks, @@unique_checks FROM t")
	})
}

func TestStoredCodeThatNoPlanFollowsLeavesNothingBehind(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: id, algorithm: mod}\nu: {key: id, algorithm: mod}\nv: {global: true}\nharmless: {key: id, algorithm: mod}", s.servers[0])
		c.extra = "pool: {max_connections: 1}"
		_, err := s.servers[0].Root.Exec(strings.ReplaceAll(`CREATE TABLE db.t (id INT PRIMARY KEY, note VARCHAR(9));
			CREATE TABLE db.u LIKE db.t;
			CREATE TABLE db.v LIKE db.t;
			CREATE TABLE db.harmless LIKE db.t;
			CREATE TRIGGER db.tells BEFORE INSERT ON db.t FOR EACH ROW SET @secret = NEW.note;
			CREATE DEFINER = `+sandbox.User+`@'127.0.0.1' PROCEDURE db.lift() SET foreign_key_checks = 0;
			CREATE TRIGGER db.lifts BEFORE UPDATE ON db.u FOR EACH ROW CALL lift();
			CREATE TRIGGER db.peeks BEFORE DELETE ON db.v FOR EACH ROW SET @secret = (SELECT note FROM db.u);
			INSERT INTO db.u VALUES (1, 'a');
			CREATE TRIGGER db.signs BEFORE INSERT ON db.harmless FOR EACH ROW SET NEW.note = @author`, "db.", c.schema(0)+"."))
		must(t, err)
		g := c.serve()
		writer, stranger := g.connect(), g.connect()
		writer.exec("INSERT INTO t VALUES (1, 'private')")
		writer.expect("private", "SELECT @secret")
		writer.fails(refused, "UPDATE u SET note = 'b' WHERE id = 1", "system variable")
		writer.fails(refused, "DELETE FROM v", "trigger")
		stranger.expect("NULL 1", "SELECT @secret, @@foreign_key_checks")
		writer.exec("SET @author = 'me'", "INSERT INTO harmless (id) VALUES (1)")
		writer.expect("me", "SELECT note FROM harmless")

		_, err = s.servers[0].Root.Exec(fmt.Sprintf(`CREATE DEFINER = %[2]s@'127.0.0.1' FUNCTION %[1]s.tell() RETURNS INT DETERMINISTIC RETURN @secret := 5;
			CREATE VIEW %[1]s.telling AS SELECT %[1]s.tell() AS n`, c.schema(0), sandbox.User))
		must(t, err)
		writer.exec("CREATE TABLE plain (id INT)") // after which the proxy looks at its shards
		writer.fails(refused, "SELECT n FROM telling", "view")
		stranger.expect("NULL", "SELECT @secret")
	})
}

func TestTheProxysOwnStatementsRunUnderAnySelectLimit(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "", s.servers[0])
		c.extra = "pool: {max_connections: 1}"
		g := c.serve()
		limited, other := g.connect(), g.connect()
		other.exec("CREATE TABLE plain (id INT PRIMARY KEY AUTO_INCREMENT)", "INSERT INTO plain VALUES ()")
		limited.exec("SET sql_select_limit = 0", "INSERT INTO plain SELECT 50 LIMIT 1")
		limited.expect("0 5", "SELECT LAST_INSERT_ID(), LAST_INSERT_ID(5) LIMIT 1")
		limited.exec("CREATE TEMPORARY TABLE scratch (a INT, b INT)", "INSERT INTO scratch VALUES (1, 2)")
		limited.expect("1 2", "SELECT * FROM scratch LIMIT 1")
	})
}
