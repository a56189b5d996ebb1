package test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

const comBulkExecute = 0xfa

// In the rows for bulkBody, these stand for the indicators.
const (
	bulkNull = -1 - iota
	bulkDefault
	bulkIgnore
)

var latestStatement = []byte{0xff, 0xff, 0xff, 0xff}

// bulkBody returns what follows the id in a bulk command whose parameters are all integers.
func bulkBody(rows ...[]int) []byte {
	body := []byte{128, 0}
	for range rows[0] {
		body = append(body, mysql.MYSQL_TYPE_LONG, 0)
	}
	for _, row := range rows {
		for _, n := range row {
			if n < 0 {
				body = append(body, byte(-n))
			} else {
				body = binary.LittleEndian.AppendUint32(append(body, 0), uint32(n))
			}
		}
	}
	return body
}

func (c *rawClient) describeReply() string {
	_, rows, end, err := c.result()
	return fmt.Sprintf("error %d, rows %d %.40q, affected %d, id %d, in transaction %d, warnings %d, %q",
		wire.Code(err), len(rows), rows, end.AffectedRows, end.InsertID, end.Status&mysql.SERVER_STATUS_IN_TRANS, end.Warnings, end.Info)
}

func TestBulkCommandsDoWhatTheyDoOnOneServer(t *testing.T) {
	t.Parallel()
	g := sites[1].start(t).cluster(t, "t: {key: id, algorithm: mod}\nauto: {key: id, algorithm: mod}\nall_over: {global: true}").serve()
	proxy, oracle := g.rawPair(0)
	equal(t, proxy.extendedOffer(), mariaDBBulk)
	alike := func(sql string, rows ...[]int) {
		t.Helper()
		var replies [2]string
		for i, c := range []*rawClient{proxy, oracle} {
			if rows == nil {
				c.send(mysql.COM_QUERY, []byte(sql))
			} else {
				c.send(comBulkExecute, c.prepare(sql), bulkBody(rows...))
			}
			replies[i] = c.describeReply()
			c.send(mysql.COM_QUERY, []byte("SELECT LAST_INSERT_ID(), COUNT(*), SUM(CRC32(CONCAT_WS(' ', id, n, m))) FROM t"))
			replies[i] += "\n     then " + c.describeReply()
		}
		if replies[0] != replies[1] {
			t.Errorf("%s:\n got %s\nwant %s", sql, replies[0], replies[1])
		}
	}
	for _, table := range []string{"t", "auto", "all_over"} {
		alike("CREATE TABLE " + table + " (id INT AUTO_INCREMENT PRIMARY KEY, n TINYINT NOT NULL DEFAULT 7, m INT DEFAULT 8)")
	}
	alike("INSERT INTO auto (id, n) VALUES (?, ?)", []int{bulkNull, 1}, []int{bulkDefault, 2}, []int{bulkIgnore, 3})
	alike("INSERT INTO auto SET n = ?", []int{4}, []int{bulkDefault}, []int{1}) // in threes, of which a server wastes no id
	alike("INSERT INTO auto (n) VALUES (?) RETURNING id, n", []int{5}, []int{6}, []int{7})
	alike("INSERT INTO auto SET n = ? RETURNING id, n", []int{5}, []int{6}, []int{7})
	alike("INSERT INTO all_over (n) VALUES (?), (? + 1)", []int{1, 2}, []int{bulkDefault, 4})
	alike("SELECT * FROM auto LEFT JOIN all_over USING (id) ORDER BY id")

	for _, begin := range []string{"DO 0", "BEGIN"} {
		alike(begin)
		alike("INSERT INTO t (id) VALUES (?)", []int{1}, []int{2}, []int{1}, []int{4})
		alike("INSERT INTO t SET id = ?", []int{1}, []int{2}, []int{1}, []int{4})
		alike("INSERT INTO t VALUES (?, ?, ?)", []int{1, 1, bulkNull}, []int{2, bulkDefault, bulkIgnore}, []int{3, 3, 3}, []int{4, 4, bulkDefault})
		alike("INSERT IGNORE INTO t (id, n) VALUES (?, ?)", []int{5, 1000}, []int{1, 0}, []int{6, 0})
		alike("INSERT INTO t (id) VALUES (?) ON DUPLICATE KEY UPDATE n = ?", []int{7, 70}, []int{1, 10}, []int{2, 20})
		alike("REPLACE INTO t (id, n) VALUES (?, ?)", []int{8, 1}, []int{3, 2})
		alike("UPDATE t SET n = ?, t.m = ? WHERE id = ?", []int{11, bulkIgnore, 4}, []int{bulkIgnore, bulkNull, 2}, []int{bulkDefault, 5, 3}, []int{0, 0, 99})
		alike("SELECT CONCAT_WS(' ', id, n, m) FROM t ORDER BY id")
		alike("UPDATE t SET n = ? WHERE id > ?", []int{1, 0}, []int{2, 4}, []int{1000, 2}, []int{3, 0})
		alike("UPDATE t SET id = ? WHERE id = ?", []int{11, 8}, []int{12, 7})
		alike("UPDATE t SET n = ? + 1 WHERE id = ?", []int{1, 1}, []int{bulkDefault, 2})
		alike("DELETE FROM t WHERE id = ? RETURNING id, n", []int{1}, []int{99}, []int{2})
		alike("DELETE FROM t WHERE id > ?", []int{5}, []int{0})
		alike("ROLLBACK")
	}
	many := make([][]int, 700) // with more values than one statement can have
	for i := range many {
		many[i] = append([]int{1000 + i}, slices.Repeat([]int{i}, 99)...)
	}
	wide := "INSERT INTO t (id, m) VALUES (?, GREATEST(?" + strings.Repeat(", ?", 98) + "))"
	alike(wide, append(many, many[0])...)
	alike(wide, many...)
	for _, unsupported := range []string{"SELECT ?", "INSERT INTO t (id) SELECT ?", "DELETE t FROM t, auto WHERE t.id = ?"} {
		alike(unsupported, []int{1}, []int{2})
	}
	alike("SET sql_mode = ''")
	alike("INSERT INTO t (id, n) VALUES (?, ?)", []int{21, 1}, []int{22, bulkNull})

	id, whole := proxy.prepare("INSERT INTO t (id) VALUES (?)"), bulkBody([]int{31}, []int{32})
	proxy.send(comBulkExecute, id, whole[:len(whole)-1])
	equal(t, proxy.errorCode(), mysql.ER_MALFORMED_PACKET)
	g.connect().expect("0", "SELECT COUNT(*) FROM t WHERE id = 31")
}

func TestTheLatestStatementMayBeRunBeforeItsIdIsKnown(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		proxy, oracle := s.cluster(t, "").serve().rawPair(0)
		var replies [2]string
		for i, c := range []*rawClient{proxy, oracle} {
			execute := func() {
				c.send(mysql.COM_STMT_EXECUTE, latestStatement, []byte{0, 1, 0, 0, 0})
				replies[i] += c.describeReply() + "\n"
			}
			execute()
			c.prepare("SELECT 'first'")
			c.prepare("SELECT 'second'")
			execute()
			c.send(mysql.COM_STMT_PREPARE, []byte("SELECT nothing"))
			equal(t, c.errorCode(), mysql.ER_BAD_FIELD_ERROR)
			execute()
			c.prepare("SELECT 'third'")
			c.send(mysql.COM_STMT_CLOSE, latestStatement)
			execute()
		}
		equal(t, replies[0], replies[1])
	})
}
