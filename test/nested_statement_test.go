package test

import (
	"io"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"

	"shardgate/internal/sandbox"
)

func TestALoadThatFailsAfterAGatheredBatchLeavesNoRow(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable+"\nloaded: {key: id, algorithm: mod}").openBank()
		client := c.serve().connect()
		client.exec("CREATE TABLE loaded (id INT, body TEXT NOT NULL, n INT)")
		file := strings.Repeat("1\t"+strings.Repeat("x", 20000)+"\n", 300) + "2\n"
		mysql.RegisterReaderHandler(c.name, func() io.Reader { return strings.NewReader(file) })
		defer mysql.DeregisterReaderHandler(c.name)
		client.exec("BEGIN", "INSERT INTO loaded VALUES (7, 'kept', 0)")
		err := client.try("LOAD DATA LOCAL INFILE 'Reader::" + c.name + "' REPLACE INTO TABLE loaded (id, body) SET n = (SELECT MAX(id) FROM t)")
		equal(t, errorNumber(err), 1261)
		client.exec("COMMIT")
		client.expect("1", "SELECT COUNT(*) FROM loaded")
	})
}

func TestATransactionThatFailsItsSnapshotCanRunAgain(t *testing.T) {
	t.Parallel()
	s := sites[1].start(t)
	equal(t, s.flavor, sandbox.MariaDB)
	c := s.cluster(t, bankTable).openBank()
	g, oracle := c.serve(), connect(t, c.oracleDSN())
	oracle.exec("CREATE TABLE t (id INT PRIMARY KEY, balance INT NOT NULL)", "INSERT INTO t VALUES (0, 100), (1, 100), (2, 100), (3, 100)")
	for client, rival := range map[*client]*client{g.connect(): g.connect(), oracle: connect(t, c.oracleDSN())} {
		client.exec("SET innodb_snapshot_isolation = ON")
		for _, contested := range []string{"id = 0", "id = 1", "id IN (0, 1)"} {
			client.exec("BEGIN", balances, "UPDATE t SET balance = 0 WHERE id = 3")
			rival.exec("UPDATE t SET balance = balance + 1 WHERE " + contested)
			client.fails(1020, "UPDATE t SET balance = 0 WHERE "+contested)
		}
		client.exec("BEGIN", "UPDATE t SET balance = 7 WHERE id = 2", "COMMIT")
		client.expect("102; 102; 7; 100", balances)
	}
}
