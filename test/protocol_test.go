package test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

const blobs = "CREATE TABLE t (id INT PRIMARY KEY, body LONGBLOB)"

func modTable(s *site, t *testing.T, create string) (*runningProxy, *client) {
	g := s.cluster(t, "t: {key: id, algorithm: mod}").serve()
	c := g.connect()
	c.exec(create)
	return g, c
}

func TestPacketsOver16MB(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, c := modTable(s, t, blobs)
		const frame = 1<<24 - 1
		head, tail := "INSERT INTO t VALUES (0, 'a'), (1, '", "')"
		exact := strings.Repeat("e", frame-1-len(head+tail)) // with the command's byte, it fills one frame
		large, rowOfOneFrame := strings.Repeat("0123456789", 1_800_000), strings.Repeat("r", frame-4)
		c.exec(head + exact + tail)
		must(t, c.try("INSERT INTO t VALUES (?, ?)", 2, large))
		must(t, g.connect("maxAllowedPacket=1048576").try("INSERT INTO t VALUES (?, ?), (?, ?)", 3, rowOfOneFrame, 4, "b")) // as long data
		c.expect(exact, "SELECT body FROM t WHERE id = 1")
		c.expect(large, "SELECT body FROM t WHERE id = ?", 2)
		c.expect(rowOfOneFrame, "SELECT body FROM t WHERE id = 3")
		c.expect("b; "+rowOfOneFrame+"; "+large, "SELECT body FROM t WHERE id >= ? ORDER BY id DESC", 2)
	})
}

func TestPreparedStatementsPacketByPacket(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, c := modTable(s, t, blobs)
		raw := g.raw()
		insert, noCursor := raw.prepare("INSERT INTO t VALUES (?, ?)"), []byte{0, 1, 0, 0, 0}
		execute := func(rest ...byte) error {
			raw.send(mysql.COM_STMT_EXECUTE, insert, noCursor, rest)
			_, _, _, err := raw.result()
			return err
		}
		equal(t, wire.Code(execute(0, 0, 1, 1, 'a')), 1835) // no types yet
		must(t, execute(0, 1, mysql.MYSQL_TYPE_TINY, 0x80, mysql.MYSQL_TYPE_BLOB, 0, 201, 1, 'a'))
		must(t, execute(0, 0, 202, 1, 'b')) // the types, and the sign, are those of the last time
		for _, chunk := range []string{"lo", "", "ng"} {
			raw.send(mysql.COM_STMT_SEND_LONG_DATA, insert, []byte{1, 0}, []byte(chunk))
		}
		must(t, execute(0, 0, 3))
		must(t, execute(2, 0, 4))
		raw.send(mysql.COM_STMT_SEND_LONG_DATA, insert, []byte{1, 0}, []byte("dropped"))
		raw.send(mysql.COM_STMT_RESET, insert)
		raw.read()
		must(t, execute(0, 0, 5, 1, 'c'))
		raw.send(mysql.COM_STMT_SEND_LONG_DATA, insert, []byte{9, 0}, []byte("no such parameter"))
		equal(t, wire.Code(execute(0, 0, 6, 1, 'd')), 1210)
		equal(t, wire.Code(execute(0, 0, 7, 200, 'e')), 1835)
		raw.send(mysql.COM_STMT_CLOSE, insert)
		equal(t, wire.Code(execute(0, 0, 8, 1, 'f')), 1243)
		equal(t, g.onShards("SELECT * FROM t"), []string{"4 NULL", "5 c; 201 a", "202 b", "3 long"})

		// More shapes than a backend connection keeps, then a change of the table under a statement that it has.
		for i := range 250 {
			c.expect(fmt.Sprint(i+3), fmt.Sprintf("SELECT id + %d FROM t WHERE id = ?", i), 3)
		}
		c.expect("3 long", "SELECT * FROM t WHERE id = ?", 3)
		c.exec("ALTER TABLE t ADD n INT DEFAULT 7")
		c.expect("3 long 7", "SELECT * FROM t WHERE id = ?", 3)
	})
}

// TestRepliesMatchToTheByte compares what drivers hide: definitions, flags, counts and the text of an OK.
func TestRepliesMatchToTheByte(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: id, algorithm: mod}\ng: {global: true}").serve()
		proxy, oracle := g.raw(), dial(t, s.servers[0].Addr())
		plugin := map[bool]string{true: mysql.AUTH_NATIVE_PASSWORD, false: mysql.AUTH_CACHING_SHA2_PASSWORD}[s.flavor == "mariadb"]
		must(t, oracle.logIn("shardgate", s.box.Password, g.name, plugin, s.clientTLS(t)))
		for _, sql := range []string{
			"CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, v VARCHAR(3) NOT NULL DEFAULT '')", "CREATE TABLE g LIKE t",
			"INSERT INTO t (v) VALUES ('a'), ('b'), ('c'), ('d'), ('e')", "INSERT INTO t VALUES (11, 'a'), (10, 'b')", "INSERT INTO g (v) VALUES ('a'), ('b')",
			"SELECT * FROM t WHERE id = 1", "SELECT v AS w, id + 1 FROM t x ORDER BY id", "SELECT nope FROM t", "SELECT * FROM missing",
			"BEGIN", "UPDATE t SET v = 'a'", "INSERT IGNORE INTO t VALUES (1, 'x'), (20, 'y'), (21, 'long')",
			"INSERT INTO t VALUES (30, 'a'), (31, 'b'), (34, 'long')", "REPLACE INTO t VALUES (1, 'r'), (2, 'r'), (40, 'r')", "COMMIT",
			"SET autocommit = 0", "SELECT 1 / 0", "DELETE FROM t WHERE id > 10", "SET sql_mode = 'NO_BACKSLASH_ESCAPES'", "UPDATE g SET v = 'long'",
			"ROLLBACK", "START TRANSACTION READ ONLY", "SELECT id FROM t ORDER BY id LIMIT 1", "SET autocommit = 1", "DROP TABLE IF EXISTS g, nope",
		} {
			var replies [2]string
			for i, c := range []*rawClient{proxy, oracle} {
				c.send(mysql.COM_QUERY, []byte(sql))
				columns, rows, end, err := c.result()
				end.Status &^= mysql.SERVER_STATUS_NO_INDEX_USED | mysql.SERVER_STATUS_NO_GOOD_INDEX_USED
				replies[i] = fmt.Sprintf("%v %q %+v %s %#v", columns, rows, end, end.Info, err)
			}
			if replies[0] != replies[1] {
				t.Errorf("%s:\n got %s\nwant %s", sql, replies[0], replies[1])
			}
		}
	})
}

func TestFoundRowsFollowsTheClient(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: id, algorithm: mod}")
		c.extra = "pool: {max_connections: 2}"
		g := c.serve()
		changed, found := g.connect(), g.connect("clientFoundRows=true")
		changed.exec("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)")
		for query, matched := range map[string]string{
			"UPDATE t SET v = 0": "3", "UPDATE t SET v = 0 WHERE id = 2": "1", "INSERT INTO t VALUES (1, 0), (2, 0) ON DUPLICATE KEY UPDATE v = 0": "2",
		} {
			found.exec(query)
			changed.exec(query)
			found.expect(matched, "SELECT ROW_COUNT()")
			changed.expect("0", "SELECT ROW_COUNT()")
		}
	})
}

func TestBadPacketsEndOnlyTheirOwnConnection(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: id, algorithm: mod}")
		c.extra = "limits: {max_packet_bytes: 100000}"
		g := c.serve()
		bystander := g.connect()
		bystander.exec(blobs, "BEGIN", "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
		put := func(c *rawClient, raw ...byte) *rawClient {
			_, err := c.socket.Write(raw)
			must(t, err)
			return c
		}
		for _, login := range [][]byte{[]byte("GET / HTTP/1.1\r\n\r\n"), {0, 0, 0, 1}, {3, 0, 0, 1, 0, 2, 0}, {0xff, 0xff, 0xff, 1}} {
			equal(t, put(dial(t, g.Addr().String()), login...).errorCode(), 1043)
		}
		equal(t, put(g.raw(), 0, 0, 0, 0).errorCode(), 1835)
		equal(t, put(g.raw(), 1, 0, 0, 7, mysql.COM_PING).errorCode(), 1156)
		put(g.raw(), 200, 0, 0, 0, mysql.COM_QUERY, 'S').Close()
		for _, size := range []int{100_001, 20 << 20} {
			raw := g.raw()
			raw.send(mysql.COM_QUERY, make([]byte, size))
			equal(t, raw.errorCode(), 1153)
		}
		equal(t, errorNumber(g.connect("maxAllowedPacket=10000").try("SELECT ?", strings.Repeat("x", 200_000))), 1105)

		random, raw := rand.New(rand.NewPCG(1, 2)), g.raw()
		id := raw.prepare("SELECT ?, ? FROM t WHERE id = ?")
		for range 2000 {
			body := binary.LittleEndian.AppendUint64(nil, random.Uint64())[:random.IntN(9)]
			switch command := byte(random.IntN(40)); command {
			case mysql.COM_QUIT, mysql.COM_RESET_CONNECTION, mysql.COM_CHANGE_USER:
			case mysql.COM_STATISTICS, mysql.COM_SET_OPTION, mysql.COM_FIELD_LIST, mysql.COM_STMT_FETCH:
				raw.send(command, body)
				raw.read()
			case mysql.COM_STMT_CLOSE, mysql.COM_STMT_SEND_LONG_DATA:
				raw.send(command, body)
			case mysql.COM_STMT_EXECUTE, mysql.COM_SLEEP:
				raw.send(mysql.COM_STMT_EXECUTE, id, []byte{0, 1, 0, 0, 0, 0, 1}, body, bytes.Repeat([]byte{1}, random.IntN(20)))
				_, _, _, _ = raw.result() // any whole reply will do
			default:
				raw.send(command, body)
				_, _, _, _ = raw.result()
			}
		}
		_, err := raw.query("SELECT 1")
		must(t, err)
		bystander.exec("COMMIT")
		bystander.expect("1; 2", "SELECT id FROM t ORDER BY id")
	})
}

func TestSQLPastTheLimitsIsRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		_, c := modTable(s, t, "CREATE TABLE t (id INT PRIMARY KEY)")
		nested := func(depth int) string { return strings.Repeat("(", depth) + "1" + strings.Repeat(")", depth) }
		c.expect("1", "SELECT "+nested(sqltext.MaxNesting))
		c.fails(1473, "SELECT "+nested(1_000_000))
		c.fails(1473, "INSERT INTO t VALUES "+nested(1_000_000))
		c.fails(1104, "SELECT 1"+strings.Repeat("+1", 60_000))
		c.fails(1104, "SELECT "+strings.Repeat("!", sqltext.MaxTokens)+"1")
		c.fails(1116, "SELECT 1 FROM t"+strings.Repeat(" UNION SELECT 1 FROM t", 500))
		for _, broken := range []string{"SELECT 'open", "SELECT 1 /* open", "SELEC 1", "\x00\xff", "INSERT INTO t VALUES (1), (2", "INSERT INTO t VALUES (1) (2)", "SELECT ?"} {
			c.fails(1064, broken)
		}
		c.fails(1065, "  ")

		// Long lists of values are not limited by the parser.
		var ids []string
		for i := range 60_000 {
			ids = append(ids, fmt.Sprint(i))
		}
		c.exec("INSERT INTO t VALUES (" + strings.Join(ids, "), (") + ")")
		c.expect(strings.Join(ids, "; "), "SELECT id FROM t WHERE id IN ("+strings.Join(ids, ", ")+") ORDER BY id")
	})
}

func (g *runningProxy) get(path string) string {
	response, err := http.Get("http://" + g.HTTPAddr().String() + path)
	must(g.T, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(g.T, err)
	return string(body)
}

func TestMetrics(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, c := modTable(s, t, blobs)
		c.exec("SELECT * FROM t WHERE id = 1", "SELECT * FROM t WHERE id = 2", "SELECT * FROM t")
		c.fails(refused, "XA START 'a'")
		c.exec("ROLLBACK") // a statement is counted before the next one is read
		for path, lines := range map[string][]string{
			"/healthz": {"ok"}, "/readyz": {"ok"},
			"/metrics": {
				`shardgate_client_connections 1`, `shardgate_plan_cache_lookups_total{result="hit"} 1`, `shardgate_statement_errors_total{cause="refused"} 1`,
				`shardgate_statement_duration_seconds_count{plan="direct"} 2`, `shardgate_statement_duration_seconds_count{plan="merge"} 1`,
				`shardgate_pool_idle_connections{server="` + s.servers[1].Addr() + `"} 2`,
			},
		} {
			body := g.get(path)
			for _, line := range lines {
				if !strings.Contains(body, line+"\n") {
					t.Errorf("%s lacks %s", path, line)
				}
			}
		}
	})
}

func TestCommandsMayBeSentAheadOfTheirReplies(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, _ := bank(s, t)
		sendAhead := func(c *rawClient, commands int) {
			for i := range commands {
				c.send(mysql.COM_QUERY, fmt.Appendf(nil, "SELECT balance + %d FROM t WHERE id = 1%s", i, strings.Repeat(" ", i*i*100)))
			}
		}
		for round := range 40 {
			c, commands := g.raw(), round%8
			sendAhead(c, commands)
			for i := range commands {
				c.ExpectSequence(1)
				_, rows, _, err := c.result()
				must(t, err)
				equal(t, rows, [][]byte{fmt.Appendf(nil, "\x03%d", 100+i)})
			}

			// A client that has closed its side may have its statements interrupted, but each still gets a reply.
			sendAhead(c, commands)
			must(t, c.socket.(*net.TCPConn).CloseWrite())
			replies, err := io.ReadAll(c.socket) // which ends only if the proxy notices the end behind the commands
			must(t, err)
			equal(t, strings.Count(string(replies), "\x04\x00\x00\x04\x0310")+strings.Count(string(replies), "client has closed"), commands)
		}
	})
}
