package test

import (
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
)

func TestALoadThatFailsAfterAGatheredBatchLeavesNoRow(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable+"\nloaded: {key: id, algorithm: mod}").openBank()
		g := c.serve()
		client, loader := g.connect(), g.raw() // the driver would close its connection after the failure
		client.exec("CREATE TABLE loaded (id INT, body TEXT NOT NULL, n INT)")
		send := func(statement string) {
			_, err := loader.query(statement)
			must(t, err)
		}
		send("BEGIN")
		send("INSERT INTO loaded VALUES (7, 'kept', 0)")
		loader.send(mysql.COM_QUERY, []byte("LOAD DATA LOCAL INFILE 'file' REPLACE INTO TABLE loaded (id, body) SET n = (SELECT MAX(id) FROM t)"))
		loader.read()
		loader.write([]byte(strings.Repeat("1\t"+strings.Repeat("x", 20000)+"\n", 30) + "2\n"))
		loader.write()
		equal(t, loader.errorCode(), 1261)
		send("COMMIT")
		client.expect("1", "SELECT COUNT(*) FROM loaded")
	})
}

func TestATransactionThatFailsItsSnapshotCanRunAgain(t *testing.T) {
	t.Parallel()
	s := sites[1].start(t)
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
