package test

import (
	"strings"
	"testing"
)

// A writeBench is the store, and three more tables that are sharded by k, for writes that are each rolled back.
type writeBench struct {
	*twin
	mariaDB bool
}

func onWriteBench(t *testing.T, test func(writeBench)) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, storeTables+"\na: {key: k, algorithm: mod}\nb: {key: k, algorithm: mod}\nc: {key: k, algorithm: mod}").serve()
		test(writeBench{g.openStore(), s.flavor != "mysql"})
	})
}

// agree checks that writes have the server's outcome, which may be an error, and leave a query with its answer.
func (w writeBench) agree(state string, writes ...string) {
	w.Helper()
	for _, write := range writes {
		w.same("BEGIN")
		for _, sql := range []string{write, state} {
			grade, err := w.Compare(sql, false, nil)
			if grade.Verdict != "same" || errorNumber(err) == 1064 || sql == state && err != nil {
				w.Errorf("%s: %s: %s %s (the server: %v)", write, sql, grade.Verdict, grade.Detail, err)
				break
			}
		}
		w.same("ROLLBACK")
	}
}

func (w writeBench) refuses(reason string, statements ...string) {
	w.Helper()
	for _, sql := range statements {
		w.same("BEGIN")
		if grade, _ := w.Compare(sql, false, nil); !strings.Contains(grade.Detail, "Error 1235") || !strings.Contains(grade.Detail, reason) {
			w.Errorf("%s: got %s %s; want a refusal that says %q", sql, grade.Verdict, grade.Detail, reason)
		}
		w.same("ROLLBACK")
	}
}

const inNotes = " IN (SELECT id FROM notes)"

func TestGatheredWritesFailOnWarningsWhenStrict(t *testing.T) {
	onWriteBench(t, func(w writeBench) {
		for _, mode := range []string{"DEFAULT", "''"} {
			w.same("SET sql_mode = " + mode)
			for _, condition := range []string{
				"name = 0", "name = (SELECT MIN(line) FROM items)", "id / (SELECT MIN(line) FROM items) IS NULL", "LN(id - 30) IS NULL",
				"LN(id - (SELECT MAX(id) FROM orders)) IS NULL", "CAST(name AS DATE) IS NULL", "CAST(name AS DECIMAL) = 0", "CAST(id + 100 AS DECIMAL(2)) > 0",
			} {
				w.agree("SELECT * FROM customers", "DELETE FROM customers WHERE "+condition+" ORDER BY id LIMIT 3")
				if !w.mariaDB { // whose plan for a LIMIT reads the rows before it turns strict
					w.agree("SELECT * FROM customers", "UPDATE customers SET city = 'x' WHERE "+condition+" ORDER BY id LIMIT 3")
				}
				w.agree("SELECT * FROM tags", "INSERT INTO tags SELECT id, 1 FROM customers WHERE "+condition)
			}
			w.agree("SELECT * FROM customers", "DELETE c FROM customers c JOIN items i ON c.name = i.line", "DELETE FROM customers ORDER BY name + 0, id LIMIT 3")
		}
		if !w.mariaDB {
			w.same("SET sql_mode = DEFAULT")
			w.refuses("SET_VAR", "DELETE /*+ SET_VAR(sql_mode = '') */ FROM customers WHERE name = 0")
		}
	})
}

func TestGatheredWritesIgnoreTheSelectLimit(t *testing.T) {
	onWriteBench(t, func(w writeBench) {
		w.same("SET sql_select_limit = 2")
		w.agree("SELECT COUNT(*), SUM(id), SUM(total) FROM orders", "DELETE FROM orders WHERE id IN (SELECT order_id FROM items WHERE order_id < 30)",
			"UPDATE orders SET total = 0 WHERE id IN (SELECT order_id FROM items)", "UPDATE orders SET id = id + 1, customer = customer + 0 ORDER BY id DESC",
			"INSERT INTO orders (id, customer) SELECT id + 1000, id FROM customers")
	})
}

func TestGatheredWritesUnderSafeUpdates(t *testing.T) {
	onWriteBench(t, func(w writeBench) {
		w.same("SET sql_safe_updates = 1, timestamp = 1700000000")
		w.agree("SELECT * FROM orders", "UPDATE orders SET customer = customer + 1", "UPDATE orders SET customer = customer + 1 WHERE id = 3",
			"UPDATE orders SET customer = 5 WHERE customer IN (2, 3) AND total > 1", "UPDATE orders SET total = 0 ORDER BY total LIMIT 3",
			"DELETE FROM orders ORDER BY total LIMIT 3", "DELETE FROM orders WHERE total > 5 ORDER BY total LIMIT 3",
			"INSERT INTO orders (id, customer) SELECT id + 1000, id FROM customers")
		w.agree("SELECT * FROM tags", "UPDATE tags SET name = CONCAT(name, 'x') WHERE name = 'other'")
		w.refuses("sql_safe_updates", "DELETE FROM orders WHERE total > (SELECT MAX(id) FROM notes)", "UPDATE orders SET customer = customer + 1 WHERE total = 1.5",
			"UPDATE tags SET name = CONCAT(name, 'x') WHERE name = 0", "UPDATE orders IGNORE INDEX (PRIMARY) SET customer = customer + 1 WHERE id = 3")
	})
}

func TestGatheredWritesOfDefaults(t *testing.T) {
	onWriteBench(t, func(w writeBench) {
		w.same(`CREATE TABLE a (k INT PRIMARY KEY, n INT NOT NULL, bytes BINARY(3) DEFAULT 0xff0001, vb VARBINARY(4) DEFAULT 0x0080, text VARCHAR(9) DEFAULT '?é',
			quoted VARCHAR(9) NOT NULL DEFAULT 'a''b\\c', f FLOAT DEFAULT 1.2345678, d DOUBLE DEFAULT -0.12345678901234567, bits BIT(3) DEFAULT b'101',
			at TIMESTAMP NULL DEFAULT '2020-01-01 00:00:00', now DATETIME DEFAULT CURRENT_TIMESTAMP, e ENUM('a', 'é') DEFAULT 'é',
			twice INT DEFAULT (n * 2), id INT AUTO_INCREMENT, g INT AS (n + 1) STORED, KEY (id))`,
			"SET timestamp = 1700000000, time_zone = '+03:00'",
			"INSERT INTO a VALUES (1, 1, '', '', '', '', 0, 0, 0, NULL, NULL, 'a', 0, 1, DEFAULT), (2, 2, '', '', '', '', 0, 0, 0, NULL, NULL, 'a', 0, 2, DEFAULT)")
		const state = "SELECT a.*, CONCAT(f * 1e0), CONCAT(d) FROM a"
		for column := range strings.FieldsSeq("n bytes vb text quoted f d bits at now e twice id g") {
			w.agree(state, "UPDATE a SET "+column+" = DEFAULT WHERE k"+inNotes)
		}
		w.agree(state, "UPDATE a SET k = k + 1, n = 7, g = DEFAULT, f = DEFAULT, text = DEFAULT, twice = DEFAULT ORDER BY k DESC",
			"UPDATE a NATURAL JOIN notes n SET a.bytes = DEFAULT", "UPDATE a SET n = DEFAULT(bits) WHERE k"+inNotes,
			"INSERT INTO a (k, id, n, g, bits, twice, f) VALUES (7, 7, (SELECT MAX(id) FROM orders), DEFAULT, DEFAULT, DEFAULT, 1)",
			"INSERT INTO a SET k = 7, id = 7, n = (SELECT MAX(id) FROM orders) + bits, bits = 1, g = DEFAULT")
		w.refuses("the default of f", "UPDATE a SET d = DEFAULT(f) WHERE k"+inNotes, "SELECT DEFAULT(a.f) FROM a JOIN notes",
			"INSERT INTO a (k, n, f) VALUES (7, (SELECT MAX(id) FROM orders), DEFAULT)")
		if w.mariaDB {
			w.refuses("generated column", "UPDATE a SET g = 7 WHERE k"+inNotes)
		} else {
			w.agree(state, "UPDATE a SET g = 7 WHERE k"+inNotes)
		}
	})
}

func TestGatherOrdersByAnAliasThatRepeatsAColumn(t *testing.T) {
	onWriteBench(t, func(w writeBench) {
		for _, fields := range []string{"total, -o.id AS total", "-o.id AS total, total", "o.*, -o.id AS total"} {
			grade, _ := w.Compare("SELECT "+fields+" FROM orders o LEFT JOIN notes n ON n.id = o.customer ORDER BY total LIMIT 3", true, nil)
			equal(w.T, grade.Verdict+grade.Detail, "same")
		}
	})
}

func TestGatherKeepsTheErrorValueOfAnEnum(t *testing.T) {
	onWriteBench(t, func(w writeBench) {
		w.same("CREATE TABLE a (k INT PRIMARY KEY, e ENUM('p', '0'), blank ENUM('', 'q'))", "CREATE TABLE b (k INT, e ENUM('', 'q'), n INT, PRIMARY KEY (k, e))",
			"CREATE TABLE c (k INT, e ENUM('', 'q') CHARSET utf16)",
			"INSERT IGNORE INTO a VALUES (1, 'bad', 'bad'), (2, 'p', ''), (5, '0', 'q'), (6, NULL, 'bad')",
			"INSERT IGNORE INTO b VALUES (1, 'bad', 1), (1, '', 2), (1, 'q', 3)", "INSERT IGNORE INTO c VALUES (1, 'bad'), (1, ''), (2, 'q')")
		const state = "SELECT k, e, e + 0, blank + 0 FROM a"
		for _, mode := range []string{"DEFAULT", "''"} {
			w.same("SET sql_mode = "+mode, state+" JOIN notes", "SELECT blank + 0, COUNT(*) + 1 FROM a GROUP BY blank HAVING COUNT(*) > 0")
			w.agree(state, "UPDATE a SET k = k + 9", "UPDATE a SET k = k + 8", "UPDATE a SET e = IF(k = 1, '0', 'bad'), blank = 'bad' WHERE k > 0 ORDER BY k LIMIT 3",
				"DELETE FROM a WHERE blank + 0 = 0 ORDER BY k LIMIT 1")
			w.agree("SELECT k, e + 0, n FROM b", "UPDATE b SET n = n + 10 WHERE n"+inNotes, "DELETE FROM b WHERE n - 1"+inNotes, "UPDATE b SET k = 2")
			w.agree("SELECT k, e + 0 FROM c", "UPDATE c SET k = k + 1", "DELETE FROM c WHERE e + 0"+inNotes)
			w.agree(state, "INSERT IGNORE INTO a SELECT k + 100, e, blank FROM a WHERE k < 100", "DELETE FROM a WHERE k > 100")
		}
		w.same("SET sql_mode = DEFAULT")
		w.refuses("error value", "INSERT INTO a SELECT k + 100, e, blank FROM a")
	})
}

func TestMovingARowToAnotherParent(t *testing.T) {
	onWriteBench(t, func(w writeBench) {
		w.same("CREATE TABLE a (k INT PRIMARY KEY)", "CREATE TABLE b (k INT, id INT, PRIMARY KEY (k, id), FOREIGN KEY (k) REFERENCES a (k))",
			"INSERT INTO a VALUES (1), (2), (3)", "INSERT INTO b VALUES (1, 1), (2, 2), (3, 3)")
		w.agree("SELECT * FROM b", "UPDATE b SET k = 3 WHERE k = 2", "UPDATE b SET k = 3 WHERE id = 2", "UPDATE b SET k = 1 WHERE k IN (1, 2)",
			"UPDATE b SET k = 2", "UPDATE b SET k = 7 WHERE k = 2", "UPDATE b SET k = 7 WHERE id = 2", "UPDATE b SET k = 3, id = 3 WHERE id = 2", "UPDATE b SET k = 3 WHERE k = 8")
		w.same("UPDATE b SET k = 3 WHERE id = 2", "UPDATE b SET k = 2 WHERE k = 1", "SELECT * FROM b")
	})
}

func TestGatheredWritesKeepTheirOrder(t *testing.T) {
	onWriteBench(t, func(w writeBench) {
		w.same("CREATE TABLE a (k INT, id INT, pos INT, PRIMARY KEY (k, id), UNIQUE (k, pos))",
			"CREATE TABLE b (k INT, id INT, pos INT, g INT AS (pos + 1) STORED, PRIMARY KEY (k, id), UNIQUE (k, g))")
		for _, table := range []string{"a", "b"} {
			w.same("INSERT INTO " + table + " (k, id, pos) VALUES (1, 1, 1), (1, 2, 2), (1, 3, 3), (2, 1, 1), (2, 2, 2), (5, 7, 1)")
			for _, direction := range []string{" ASC", " DESC"} {
				update := "UPDATE " + table + " SET "
				w.agree("SELECT * FROM "+table, update+"pos = pos + 1 WHERE k"+inNotes+" ORDER BY pos"+direction, update+"pos = pos - 1 WHERE k"+inNotes+" ORDER BY pos"+direction,
					update+"id = id + 1 WHERE k"+inNotes+" ORDER BY id"+direction, update+"pos = pos + 1 ORDER BY pos"+direction+", k LIMIT 5",
					update+"pos = pos + 1 ORDER BY pos * (SELECT MAX(id) FROM notes)"+direction, update+"k = k + 1, id = id + 10 ORDER BY k"+direction)
			}
		}
		equal(w.T, w.check("UPDATE LOW_PRIORITY a x SET pos = pos + ? WHERE x.k IN (SELECT id FROM notes WHERE id < ?) ORDER BY x.pos DESC LIMIT ?", false, []any{int64(1), int64(9), int64(9)}), true)
		w.same("SELECT * FROM a")

		for _, action := range []string{"RESTRICT", "CASCADE"} {
			w.same("CREATE TABLE c (k INT, id INT, parent INT, PRIMARY KEY (k, id), FOREIGN KEY (k, parent) REFERENCES c (k, id) ON DELETE "+action+")",
				"INSERT INTO c VALUES (1, 1, NULL), (1, 2, 1), (1, 3, 2), (2, 1, NULL), (2, 2, 1)")
			w.agree("SELECT * FROM c", "DELETE FROM c WHERE k"+inNotes+" ORDER BY id DESC", "DELETE FROM c WHERE k"+inNotes+" ORDER BY id", "DELETE FROM c ORDER BY id DESC, k LIMIT 4",
				"UPDATE c SET id = id + 10, parent = NULL WHERE k"+inNotes+" ORDER BY id DESC")
			w.same("DROP TABLE c")
		}
	})
}

func TestGatheredDeleteWhoseParametersAllGoToTheShards(t *testing.T) {
	onWriteBench(t, func(w writeBench) {
		equal(w.T, w.check("DELETE t FROM tags t JOIN (SELECT status, COUNT(*) > 0 AS n FROM orders WHERE id < ? GROUP BY status) o ON t.n = o.n", false, []any{int64(9)}), true)
		w.same("SELECT * FROM tags")
	})
}

func TestUpsertFromDerivedColumns(t *testing.T) {
	onWriteBench(t, func(w writeBench) {
		for _, query := range []string{
			"SELECT * FROM (SELECT name, id AS m FROM customers) x", "WITH x (name, m) AS (SELECT name, id FROM customers) SELECT * FROM x",
		} {
			w.refuses("VALUES(column)", "INSERT INTO tags "+query+" ON DUPLICATE KEY UPDATE n = n + m")
			w.agree("SELECT * FROM tags", "INSERT INTO tags "+query+" ON DUPLICATE KEY UPDATE n = m")
			w.agree("SELECT * FROM tags", "INSERT INTO tags "+query+" ON DUPLICATE KEY UPDATE n = VALUES(n)")
		}
	})
}
