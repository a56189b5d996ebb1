package test

import (
	"errors"
	"fmt"
	"testing"
)

// onOrders runs a test on orders whose ids do not tell their shards. Order n is of customer n.
func onOrders(t *testing.T, splits []string, test func(*testing.T, *runningProxy)) {
	onBoth(t, func(t *testing.T, s *site) {
		for _, split := range splits {
			g := s.cluster(t, "orders: {key: customer, algorithm: mod"+split+"}").serve()
			g.connect().exec("CREATE TABLE orders (id INT PRIMARY KEY AUTO_INCREMENT, customer INT NOT NULL, n INT NOT NULL DEFAULT 0)",
				"INSERT INTO orders (id, customer) VALUES (1, 1), (2, 2), (3, 3), (4, 4), (5, 5), (6, 6), (7, 7), (8, 8)")
			test(t, g)
		}
	})
}

func TestRowsThatAreLockedByIDKeepNobodyFromInserting(t *testing.T) {
	onOrders(t, []string{"", ", split: 2"}, func(t *testing.T, g *runningProxy) {
		holder, other := g.connect(), g.connect()
		other.exec("SET innodb_lock_wait_timeout = 1")
		for _, locking := range [][]string{
			{"BEGIN", "UPDATE orders SET n = 1 WHERE id = 8"},
			{"BEGIN", "SELECT COUNT(*) FROM orders", "UPDATE orders SET customer = 8, n = 1 WHERE id = '8' AND n = 5"},
			{"BEGIN", "SELECT * FROM orders WHERE id = 8 LIMIT 1 FOR UPDATE"},
			{"BEGIN", "DELETE FROM orders WHERE orders.id IN (8)"},
			{"SET autocommit = 0", "UPDATE orders SET n = 2 WHERE id = 8"},
		} {
			holder.exec(locking...)
			other.exec("BEGIN", "INSERT INTO orders (customer) VALUES (0), (1), (2), (3), (4), (5), (6), (7)", "ROLLBACK")
			equal(t, other.try("SELECT * FROM orders WHERE id = 8 FOR UPDATE NOWAIT") != nil, true)
			holder.exec("ROLLBACK")
		}
		holder.expect("7", "SELECT id FROM orders WHERE id IN (7, 8) AND customer = id AND id < 8 FOR UPDATE")
		other.exec("INSERT INTO orders (customer) VALUES (1), (2)")
		holder.exec("UPDATE orders SET n = 1 WHERE id = 5000") // as on one server, nobody may now insert that
		other.fails(1205, "INSERT INTO orders (id, customer) VALUES (5000, 1)")
	})
}

func TestARowThatMovesWhileItIsLockedByIDIsFound(t *testing.T) {
	onOrders(t, []string{"", ", split: 2"}, func(t *testing.T, g *runningProxy) {
		mover, waiter := g.connect(), g.connect()
		for i, ids := range []string{"5", "2, 5, 7"} {
			mover.exec("BEGIN", "UPDATE orders SET n = 10 WHERE id = 5")
			waiter.exec("BEGIN")
			done := waiter.start("UPDATE orders SET n = n + 1 WHERE id IN (" + ids + ")")
			g.awaitsRowLock("UPDATE")
			mover.exec(fmt.Sprintf("UPDATE orders SET customer = %d WHERE id = 5", i), "COMMIT")
			must(t, <-done)
			waiter.exec("COMMIT")
			waiter.expect(fmt.Sprintf("%d; 11; %[1]d", i), "SELECT n FROM orders WHERE id IN (2, 5, 7) ORDER BY id")
		}
	})
}

func TestWorkersGetTheJobsOfAQueueInOrder(t *testing.T) {
	onOrders(t, []string{""}, func(_ *testing.T, g *runningProxy) {
		for _, level := range []string{"REPEATABLE READ", "READ COMMITTED"} {
			var workers []*client
			for id := 1; id <= 8; id++ {
				worker := g.connect()
				worker.exec("SET TRANSACTION ISOLATION LEVEL "+level, "BEGIN", "SAVEPOINT s")
				worker.expect(fmt.Sprint(id), "SELECT id FROM orders ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED")
				workers = append(workers, worker)
			}
			for i, worker := range workers {
				worker.exec("ROLLBACK TO s", fmt.Sprintf("UPDATE orders SET n = n + 1 WHERE id = %d AND customer = %[1]d", i+1), "COMMIT")
			}
		}
		g.connect().expect("2", "SELECT DISTINCT n FROM orders")
	})
}

func TestAWaiterThatHasOnlyReadGivesWayUnseen(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, bankTable).serveTallies()
		holder, waiter := g.connect(), g.connect()
		// One server would have the waiter wait for id 3 before it locks id 8, which is on an earlier shard.
		meet := func(meanwhile string, reads ...string) error {
			holder.exec("BEGIN", "UPDATE t SET n = 1 WHERE id = 3")
			waiter.exec("BEGIN", "SAVEPOINT early")
			waiter.expect("7", "SELECT tree FROM t WHERE id = ?", 7)
			waiter.exec(reads...)
			g.connect().exec(meanwhile)
			retries := g.metric("statement_retries_total")
			done := waiter.start("UPDATE t SET n = n + 10 WHERE id IN (3, 8)")
			g.awaitsRowLock("UPDATE t SET n = n")
			errHolder := holder.try("UPDATE t SET n = 1 WHERE id = 8")
			eventually(t, func() error {
				return errorUnless(len(done) > 0 || errHolder != nil || g.metric("statement_retries_total") > retries)
			})
			holder.exec("COMMIT")
			return errors.Join(errHolder, <-done)
		}
		must(t, meet("UPDATE t SET n = 5 WHERE id = 0", "SELECT * FROM t WHERE tree = 9", "SELECT * FROM t WHERE id = 12"))
		waiter.expect("11; 11", "SELECT n FROM t WHERE id IN (3, 8)")
		waiter.exec("ROLLBACK TO early", "COMMIT")
		waiter.expect("1; 1", "SELECT n FROM t WHERE id IN (3, 8)")

		for _, change := range []string{"UPDATE t SET n = 6 WHERE id = 0", "INSERT INTO t (id) VALUES (12)"} {
			equal(t, errorNumber(meet(change, "SELECT * FROM t WHERE id IN (0, 12)")), 1213)
			waiter.fails(1305, "ROLLBACK TO early") // it is outside its transaction
		}

		equal(t, errorNumber(meet("DO 0", "SET @n = 0", "SELECT @n := @n + 1 FROM t WHERE id = 0")), 1213)
		waiter.exec("ROLLBACK")
		waiter.expect("1", "SELECT @n")
	})
}

func TestAQueueThatRunsShortKeepsItsGaps(t *testing.T) {
	onOrders(t, []string{""}, func(_ *testing.T, g *runningProxy) {
		worker, other := g.connect(), g.connect()
		worker.exec("BEGIN")
		worker.expect("8", "SELECT id FROM orders WHERE id > 7 ORDER BY id LIMIT 2 FOR UPDATE SKIP LOCKED")
		other.exec("SET innodb_lock_wait_timeout = 1")
		other.fails(1205, "INSERT INTO orders (customer) VALUES (1)")
	})
}

func TestAStatementByIDTakesEffectOnceIfItsRowsCannotBeFoundAgain(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.setGlobal(t, "log_bin_trust_function_creators = ON")
		c := s.cluster(t, "orders: {key: customer, algorithm: mod}\nlog: {key: customer, algorithm: mod}")
		g := c.serve()
		holder, waiter := g.connect(), g.connect()
		holder.exec("CREATE TABLE orders (id INT PRIMARY KEY AUTO_INCREMENT, customer INT NOT NULL, n INT)", "CREATE TABLE log (customer INT)",
			"INSERT INTO orders VALUES (1, 1, 0)", "CREATE TRIGGER logged AFTER UPDATE ON orders FOR EACH ROW INSERT INTO log VALUES (NEW.customer)",
			"BEGIN", "SELECT * FROM orders WHERE id = 1 FOR UPDATE")
		waiter.exec("BEGIN")
		done := waiter.start("UPDATE orders SET n = n WHERE id = 1")
		g.awaitsRowLock("UPDATE")
		altered := c.shard(1).start("ALTER TABLE orders COMMENT 'waits'") // and the second look behind it
		c.shard(1).sees("1", "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE db = DATABASE() AND state LIKE '%metadata lock'")
		holder.exec("COMMIT")
		must(t, <-done)
		waiter.exec("COMMIT")
		must(t, <-altered)
		waiter.expect("1", "SELECT COUNT(*) FROM log")
	})
}
