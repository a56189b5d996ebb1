package test

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"

	"shardgate/internal/sandbox"
)

// hugeLogs lets one test at a time have a huge binary log, which takes 8 GiB of temporary space while it is written.
var hugeLogs sync.Mutex

// A binary log starts a new file only between groups of commits, and its events have offsets of 32 bits.
// Here a transaction of over 4 GiB has a branch behind it in its file, which stays prepared while the mover is restarted.
func TestAMoveFollowsALogFileOfOverFourGiB(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		hugeLogs.Lock()
		defer hugeLogs.Unlock()
		server := s.spare(t)
		operator := root(t, server)
		defer operator.exec("PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY")

		const rule = "t: {key: id, algorithm: mod}"
		c := s.cluster(t, "", server, s.servers[0])
		before, after := placement{shards: "0", tables: rule}, placement{shards: "0 1", tables: rule}
		g := c.servePlacement(before)
		ops := g.admin()
		ops.exec("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 0), (2, 0), (3, 0), (5, 0), (7, 0), (9, 0)")
		g.save(after)
		ops.exec("RESHARD START")
		ops.reaches("ready")

		large, branch := c.shard(0), c.shard(0)
		c.createDatabase(server, c.name+"_ballast")
		ballast := c.name + "_ballast.b"
		large.exec("CREATE TABLE "+ballast+" (n INT, load_ LONGBLOB)", "INSERT INTO "+ballast+" VALUES (0, REPEAT('x', 2 << 20))",
			"BEGIN", "UPDATE t SET v = 1 WHERE id = 1")
		for range 1030 {
			large.exec("UPDATE " + ballast + " SET n = n + 1") // the log gets the whole row twice, and the table only n
		}
		large.exec("UPDATE t SET v = 3 WHERE id = 3")
		branch.exec("XA START 'behind'", "UPDATE t SET v = 5 WHERE id = 5", "XA END 'behind'")
		commitInOneFile(s, operator, large, branch)

		copies := c.shard(1)
		for _, id := range []int{7, 9} { // the mover has saved its position after the first when it copies the second
			eventually(t, func() error { return ops.try(fmt.Sprint("UPDATE t SET v = id WHERE id = ", id)) })
			copies.sees(fmt.Sprint(id), fmt.Sprint("SELECT v FROM t WHERE id = ", id))
		}
		copies.expect("1; 3; 0; 7; 9", "SELECT v FROM t ORDER BY id")
		g.stop()
		branch.exec("XA COMMIT 'behind'")

		ops = c.servePlacement(after).admin()
		copies.sees("1; 3; 5; 7; 9", "SELECT v FROM t ORDER BY id")
		ops.reaches("ready")
		ops.exec("RESHARD SWITCH", "RESHARD FINISH")
		ops.reaches("done")
		ops.expect("1 1; 2 0; 3 3; 5 5; 7 7; 9 9", "SELECT * FROM t ORDER BY id")
		ops.expect("", "CHECK SHARDS")
	})
}

// largeCommit matches InnoDB's status once a transaction of a thousand changes is on its way to the binary log.
var largeCommit = regexp.MustCompile(`ACTIVE \(PREPARED\).*\n(.*\n)?.*undo log entries \d{4}`)

// commitInOneFile commits a large transaction and then prepares a branch, before the server can start a new file.
func commitInOneFile(s *site, operator, large, branch *client) {
	t := operator.t
	hold, release := "binlog_group_commit_sync_delay = 1000000", "binlog_group_commit_sync_delay = 0"
	if s.flavor == sandbox.MariaDB { // the third commit is the mover's mark
		hold, release = "binlog_commit_wait_usec = 30000000, GLOBAL binlog_commit_wait_count = 3", "binlog_commit_wait_count = 0"
	}
	operator.exec("SET GLOBAL " + hold)
	committed := large.start("COMMIT")
	eventually(t, func() error { return errorUnless(largeCommit.MatchString(operator.text("SHOW ENGINE INNODB STATUS"))) })
	branch.exec("XA PREPARE 'behind'")
	must(t, <-committed)
	operator.exec("SET GLOBAL " + release)

	eventually(t, func() error { return errorUnless(strings.Contains(operator.text("SHOW BINARY LOGS"), "binlog.000002")) })
	var size int64
	_, err := fmt.Sscanf(operator.text("SHOW BINARY LOGS"), "binlog.000001 %d", &size)
	must(t, err)
	if size <= 4<<30 || strings.Contains(operator.text("SHOW BINLOG EVENTS IN 'binlog.000002'"), "XA END") {
		t.Fatalf("the branch is not past 4 GiB in the first file, which has %d bytes", size)
	}
}
