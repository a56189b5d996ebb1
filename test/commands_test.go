package test

import (
	"fmt"
	"io"
	"regexp"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

func TestSeveralStatementsInOneQuery(t *testing.T) {
	onStore(t, func(g *runningProxy, _ *twin) {
		c := g.raw()
		_, err := c.query("DELETE FROM tags; SELECT 1")
		equal(g.T, wire.Code(err), 1064)
		c.send(mysql.COM_SET_OPTION, []byte{0, 0})
		equal(g.T, wire.IsEOF(c.read()), true)
		c.send(mysql.COM_QUERY, []byte("SELECT ';' FROM tags; CREATE PROCEDURE p() BEGIN DO 1; DO 2; END; UPDATE tags SET n = 0;; SELECT nothing; DELETE FROM tags"))
		for _, want := range [][2]uint64{{3, 0}, {0, 0}, {0, 3}} {
			_, rows, end, err := c.result()
			must(g.T, err)
			equal(g.T, [2]uint64{uint64(len(rows)), end.AffectedRows}, want)
			equal(g.T, end.Status&mysql.SERVER_MORE_RESULTS_EXISTS != 0, true)
		}
		equal(g.T, c.errorCode(), 1054)
		end, err := c.query("DELETE FROM tags; ")
		must(g.T, err)
		equal(g.T, [2]uint64{end.AffectedRows, uint64(end.Status)}, [2]uint64{3, uint64(mysql.SERVER_STATUS_AUTOCOMMIT)})
	})
}

func TestChangeUserStartsANewSession(t *testing.T) {
	onStore(t, func(g *runningProxy, _ *twin) {
		c := g.raw()
		change := func(user, password string) []byte {
			proof := mysql.CalcNativePassword(c.salt(), []byte(password))
			c.send(mysql.COM_CHANGE_USER, []byte(user+"\x00\x14"), proof, []byte(g.name+"\x00\x08\x00"+mysql.AUTH_NATIVE_PASSWORD+"\x00"))
			reply := c.read()
			if reply[0] == 0xfe {
				c.write(proof)
				return c.read()
			}
			return reply
		}
		for _, sql := range []string{"SET @x = 1", "DO GET_LOCK('a', 0)", "BEGIN", "DELETE FROM tags"} {
			_, err := c.query(sql)
			must(g.T, err)
		}
		equal(g.T, wire.IsOK(change("ops", "secret")), true)
		c.send(mysql.COM_QUERY, []byte("SELECT CONCAT_WS(' ', CURRENT_USER, @x + 0, IS_FREE_LOCK('a'), @@character_set_client)"))
		_, rows, _, err := c.result()
		must(g.T, err)
		equal(g.T, string(rows[0][1:]), "ops@% 1 latin1")
		g.connect().expect("3", "SELECT COUNT(*) FROM tags FOR UPDATE")
		equal(g.T, wire.ParseError(change("app", "wrong")).Code, 1045)
		_, err = c.ReadPacket()
		equal(g.T, err, io.EOF)
	})
}

func TestFieldListAndStatistics(t *testing.T) {
	onStore(t, func(g *runningProxy, _ *twin) {
		c := g.raw()
		c.send(mysql.COM_FIELD_LIST, []byte("orders\x00s%"))
		column, more, err := wire.ParseField(c.read())
		must(g.T, err)
		equal(g.T, fmt.Sprintf("%s %s %s %s", column.Schema, column.Table, column.Name, more), g.name+" orders status \x03new")
		equal(g.T, wire.IsEOF(c.read()), true)
		c.send(mysql.COM_FIELD_LIST, []byte("_shardgate_record\x00"))
		equal(g.T, c.errorCode(), 1146)
		c.send(mysql.COM_STATISTICS)
		equal(g.T, regexp.MustCompile(`^Uptime: \d+  Threads: 2  Questions: \d\d `).Match(c.read()), true)
	})
}

func TestCursors(t *testing.T) {
	onStore(t, func(g *runningProxy, _ *twin) {
		c := g.raw()
		id := c.prepare("SELECT id, REPEAT('x', 5000) FROM orders ORDER BY id")
		fetch := func(n byte) (ids []byte, status uint16) {
			c.send(mysql.COM_STMT_FETCH, id, []byte{n, 0, 0, 0})
			for {
				row := c.read()
				if wire.IsEOF(row) {
					return ids, wire.ParseEOF(row).Status &^ mysql.SERVER_STATUS_AUTOCOMMIT
				}
				ids = append(ids, row[2])
			}
		}
		c.send(mysql.COM_STMT_EXECUTE, id, []byte{mysql.CURSOR_TYPE_READ_ONLY, 1, 0, 0, 0})
		_, _, _ = c.read(), c.read(), c.read()
		equal(g.T, wire.ParseEOF(c.read()).Status&mysql.SERVER_STATUS_CURSOR_EXISTS != 0, true)
		ids, status := fetch(3)
		equal(g.T, ids, []byte{1, 2, 3})
		equal(g.T, status, mysql.SERVER_STATUS_CURSOR_EXISTS)
		_, err := c.query("TRUNCATE orders")
		must(g.T, err)
		ids, status = fetch(250)
		equal(g.T, fmt.Sprint(len(ids), ids[len(ids)-1], status), fmt.Sprint(197, 200, mysql.SERVER_STATUS_LAST_ROW_SEND))
		c.send(mysql.COM_STMT_FETCH, id, []byte{1, 0, 0, 0})
		equal(g.T, c.errorCode(), 1421)
		c.send(mysql.COM_STMT_EXECUTE, c.prepare("SELECT (SELECT id FROM customers) FROM tags"), []byte{mysql.CURSOR_TYPE_READ_ONLY, 1, 0, 0, 0})
		equal(g.T, c.errorCode(), 1242)
	})
}
