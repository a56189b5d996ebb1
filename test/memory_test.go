package test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

const (
	noMemory       = mysql.ER_OUT_OF_RESOURCES
	memorySetting  = "limits.max_memory_bytes"
	reservedMemory = "memory_reserved_bytes"
)

func memoryLimitOf(megabytes int) string {
	return fmt.Sprintf("limits: {max_memory_bytes: %d}", megabytes<<20)
}

// withMemory serves a table of four rows, one on each shard.
func withMemory(t *testing.T, s *site, megabytes int) *runningProxy {
	g := limited(t, s, memoryLimitOf(megabytes))
	g.connect().exec("ALTER TABLE t ADD b LONGBLOB")
	return g
}

func lengthOfLiteral(size int) string {
	return "SELECT LENGTH('" + strings.Repeat("x", size) + "') AS n FROM t WHERE id = 1"
}

func TestAStatementThatNeedsTooMuchMemoryLeavesItsTransactionUsable(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := withMemory(t, s, 4)
		c := g.connect()
		c.exec("UPDATE t SET b = REPEAT(id, 5000000) WHERE id < 2", "UPDATE t SET b = REPEAT(id, 1000000) WHERE id >= 2",
			"BEGIN", "UPDATE t SET n = 7")
		statements := map[string]string{
			"a packet":             lengthOfLiteral(5 << 20),
			"a packet in frames":   lengthOfLiteral(17 << 20),
			"tokens":               "SELECT n FROM t WHERE id IN (" + strings.Repeat("1,", 200_000) + "2)",
			"a syntax tree":        "SELECT n FROM t WHERE (id, n) IN (" + strings.Repeat("(1, 2), ", 2000) + "(2, 1))",
			"the parts of a write": "INSERT INTO t VALUES (10, 0, ''), (11, 0, '" + strings.Repeat("x", 2<<20) + "')",
			"a relayed row":        "SELECT b FROM t WHERE id = 1",
			"a counted row":        "SELECT SQL_CALC_FOUND_ROWS b FROM t WHERE id = 1",
			"merged rows":          "SELECT b FROM t ORDER BY id",
			"an aggregate":         "SELECT MAX(b) FROM t WHERE id >= 2",
			"a gathered row":       "SELECT LENGTH(CONCAT(x.b, y.b)) FROM t x JOIN t y ON x.n = y.n AND x.id + 1 = y.id WHERE x.id = 2 AND y.id > 2",
			"a gathered write":     "UPDATE t SET id = id + 101 WHERE id >= 2",
			"a variable":           "SET @v = REPEAT('x', 5000000)",
		}
		for what, sql := range statements {
			_, err := c.tryText(sql)
			if errorNumber(err) != noMemory {
				t.Errorf("%s: got %v; want a refusal", what, err)
			}
			mentions(t, err, memorySetting)
			if sums, err := c.tryText("SELECT COUNT(*), SUM(n) FROM t"); sums != "4 28" {
				t.Fatalf("after %s: got %q, %v", what, sums, err)
			}
			g.awaitMetric(reservedMemory, 0)
		}
		c.exec("COMMIT")
		g.connect().expect("4 28", "SELECT COUNT(*), SUM(n) FROM t")
		equal(t, g.metric(hits("memory")), float64(len(statements)))

		g.extra = memoryLimitOf(256)
		g.reload(g.yaml())
		for _, what := range []string{"a packet", "tokens", "the parts of a write", "merged rows", "a gathered row", "a gathered write"} {
			c.exec(statements[what])
		}
		c.expect("1", "SELECT COUNT(*) FROM t WHERE id = '1"+strings.Repeat(" ", 1<<20)+"'")
		c.expect(strings.Repeat("x", 2<<20), "SELECT MAX(b) FROM t")
		c.exec("DELETE FROM t", "INSERT INTO t VALUES (0, 1, NULL), (1, 1, 'b'), (2, 1, 'a '), (3, 2, 'c'), (4, 3, NULL), (5, 2, ''), (7, 1, 'a')")
		c.expect("2  c; 1 a b; 3 NULL NULL", "SELECT n, MIN(b), MAX(b) FROM t GROUP BY n ORDER BY MAX(b) DESC")
		c.expect("3; 2; 1", "SELECT n FROM t WHERE id >= ? GROUP BY n ORDER BY MIN(b)", 0)
		g.awaitMetric(reservedMemory, 0)
	})
}

func TestAFileThatNeedsTooMuchMemoryIsReadToItsEnd(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := withMemory(t, s, 4)
		c := g.raw()
		load := func(file string, packetBytes int) error {
			c.send(mysql.COM_QUERY, []byte("LOAD DATA LOCAL INFILE 'f' INTO TABLE t"))
			c.read()
			for packet := range slices.Chunk([]byte(file), packetBytes) {
				c.write(packet)
			}
			c.write()
			_, _, _, err := c.result()
			return err
		}
		mentions(t, load("20\t0\ta\n21\t0\t"+strings.Repeat("x", 5<<20), 16<<10), memorySetting)
		mentions(t, load(strings.Repeat("22\t0\ta\n", 1<<20), 5<<20), memorySetting)
		must(t, load("23\t0\ta\n", 4))
		g.connect().expect("23", "SELECT id FROM t WHERE id > 3")
		g.awaitMetric(reservedMemory, 0)
	})
}

func TestACrowdOfLargeStatementsGetsAnswersOrRefusals(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const clients, size = 50, 2 << 20
		g, sql := withMemory(t, s, 16), lengthOfLiteral(size)
		answers := make([]string, clients)
		var crowd sync.WaitGroup
		for i := range clients {
			c := g.connect()
			crowd.Go(func() {
				answer, err := c.tryText(sql)
				answers[i] = answer
				if errorNumber(err) == noMemory {
					answers[i] = "refused"
				} else if err != nil || answer != fmt.Sprint(size) {
					t.Errorf("got %q, %v", answer, err)
				}
				if answer, err := c.tryText("SELECT COUNT(*) FROM t"); answer != "4" {
					t.Errorf("afterwards: got %q, %v", answer, err)
				}
			})
		}
		crowd.Wait()
		refusals := strings.Count(strings.Join(answers, " "), "refused")
		equal(t, g.metric(hits("memory")), float64(refusals))
		equal(t, refusals < clients, true)
		g.awaitMetric(reservedMemory, 0)
	})
}

func TestClientsThatStallInALargePacketShutNobodyOut(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := withMemory(t, s, 16)
		stall := func(announced, sent int) *rawClient {
			c := g.raw()
			_, err := c.socket.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(announced)), bytes.Repeat([]byte{mysql.COM_QUERY}, sent)...))
			must(t, err)
			return c
		}
		for range 20 {
			stall(15<<20, 1000)
		}
		c := g.connect()
		c.expect(fmt.Sprint(4<<20), lengthOfLiteral(4<<20))

		hoarder := stall(12<<20, 2<<20)
		g.awaitMetric(reservedMemory, 12<<20-64<<10)
		c.fails(noMemory, lengthOfLiteral(4<<20), memorySetting, "try again")
		c.expect("4", "SELECT COUNT(*) FROM t")
		g.admin().exec("SHOW PROCESSLIST")
		c.sees(fmt.Sprint(4<<20), lengthOfLiteral(4<<20))
		hoarder.ExpectSequence(1)
		equal(t, hoarder.errorCode(), mysql.ER_NET_READ_INTERRUPTED)
	})
}

func TestWhatASessionKeepsCountsAgainstTheMemoryLimit(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := withMemory(t, s, 4)
		c := g.raw()
		id := c.prepare("SELECT CONCAT(LENGTH(?), '') FROM t WHERE id = 1")
		execute := func(typesAndValue ...byte) string {
			c.send(mysql.COM_STMT_EXECUTE, id, []byte{0, 1, 0, 0, 0, 0}, typesAndValue)
			_, rows, _, err := c.result()
			if err != nil {
				return fmt.Sprint("error ", wire.Code(err))
			}
			return string(rows[0][3:])
		}
		for _, sent := range []struct {
			chunks, size int
			want         string
		}{{100, 50_000, "error 1041"}, {1, 5 << 20, "error 1041"}, {10, 50_000, "500000"}} {
			for range sent.chunks {
				c.send(mysql.COM_STMT_SEND_LONG_DATA, id, []byte{0, 0}, make([]byte, sent.size))
			}
			equal(t, execute(1, mysql.MYSQL_TYPE_BLOB, 0), sent.want)
			g.awaitMetric(reservedMemory, 0)
		}

		// A refused execution has given the types for the next.
		equal(t, execute(1, mysql.MYSQL_TYPE_TINY, 0, 5), "1")
		equal(t, execute(append(mysql.AppendLengthEncodedInteger([]byte{1, mysql.MYSQL_TYPE_BLOB, 0}, 5<<20), make([]byte, 5<<20)...)...), "error 1041")
		equal(t, execute(0, 3, 'a', 'b', 'c'), "3")

		for _, keep := range []string{"PREPARE p%d FROM 'SELECT 1 /* " + strings.Repeat("x", 50_000) + " */'", "SET @v%d = REPEAT('x', 50000)"} {
			sessions := []*client{g.connect(), g.connect(), g.connect()}
			var err error
			for i := 0; err == nil && i < 100; i++ {
				err = sessions[i%len(sessions)].try(fmt.Sprintf(keep, i))
			}
			mentions(t, err, memorySetting)
			g.connect().expect(fmt.Sprint(500_000), lengthOfLiteral(500_000))
			for _, session := range sessions {
				session.close()
			}
			g.awaitMetric(reservedMemory, 0)
		}
	})
}

// It changes the environment, so it runs before the parallel tests.
func TestCursorsAndMergesNeedNoTemporaryFolder(t *testing.T) {
	for _, s := range sites {
		t.Run(string(s.flavor), func(t *testing.T) {
			cluster := s.start(t).cluster(t, "t: {key: id, algorithm: mod, split: 2}")
			cluster.extra = "merge: {max_memory_bytes: 1024}"
			g := cluster.serve()
			t.Setenv("TMPDIR", t.TempDir()+"/missing")
			c := g.connect()
			c.exec("CREATE TABLE t (id INT PRIMARY KEY)")
			var want []string
			for id := range 40 {
				c.exec(fmt.Sprintf("INSERT INTO t VALUES (%d)", id))
				want = append(want, fmt.Sprint(id, " ", strings.Repeat("x", 10_000)))
			}
			c.expect(strings.Join(want, "; "), "SELECT id, REPEAT('x', 10000) FROM t ORDER BY id")

			raw := g.raw()
			rowsByCursor := func(size int) (rows int, err error) {
				id := raw.prepare(fmt.Sprintf("SELECT REPEAT('x', %d) FROM t", size))
				raw.send(mysql.COM_STMT_EXECUTE, id, []byte{mysql.CURSOR_TYPE_READ_ONLY, 1, 0, 0, 0})
				if reply := raw.read(); wire.IsError(reply) {
					return 0, wire.ParseError(reply)
				}
				_, _ = raw.read(), raw.read()
				raw.send(mysql.COM_STMT_FETCH, id, []byte{100, 0, 0, 0})
				for row := raw.read(); !wire.IsEOF(row); row = raw.read() {
					equal(t, bytes.Count(row, []byte("x")), size)
					rows++
				}
				return rows, nil
			}
			rows, err := rowsByCursor(20_000)
			must(t, err)
			equal(t, rows, 40)

			g.extra = memoryLimitOf(2)
			g.reload(g.yaml())
			_, begun := raw.query("BEGIN")
			_, deleted := raw.query("DELETE FROM t WHERE id = 0")
			must(t, cmp.Or(begun, deleted))
			_, err = rowsByCursor(50_000)
			mentions(t, err, memorySetting, "temporary file")
			_, err = raw.query("COMMIT")
			must(t, err)
			c.expect("39", "SELECT COUNT(*) FROM t")
			g.awaitMetric(reservedMemory, 0)
		})
	}
}
