package test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func (s *site) setGlobal(t *testing.T, assignment string) {
	for _, server := range s.servers {
		_, err := server.Root.ExecContext(t.Context(), "SET GLOBAL "+assignment)
		must(t, err)
	}
}

func TestStoredPrograms(t *testing.T) {
	onStore(t, func(g *runningProxy, w *twin) {
		g.setGlobal(g.T, "log_bin_trust_function_creators = ON")
		w.alike(`CREATE PROCEDURE add_note(IN what VARCHAR(20), OUT n INT) BEGIN
				DECLARE i, most INT DEFAULT 0;
				DECLARE CONTINUE HANDLER FOR 1062 SET @failed = 'it''s there';
				counting: WHILE i < 2 DO
					INSERT INTO notes (text) SELECT CONCAT(what, name) FROM products WHERE id = i;
					SET i = i + 1, @last = i;
				END WHILE counting;
				INSERT INTO notes VALUES (1, CASE WHEN i THEN 'a' ELSE 'b' END);
				SELECT COUNT(*) INTO n FROM notes;
			END`, "CALL add_note('x', @n)", "SELECT @n, @last, @failed, LAST_INSERT_ID()", "SELECT * FROM notes",
			"CREATE PROCEDURE add_note() DO 1", "CALL add_note()", "CALL nothing", "BEGIN", "UPDATE orders SET total = 0", "CALL add_note('y', @n)", "ROLLBACK", "SELECT * FROM notes",
			"CREATE PROCEDURE halfway() BEGIN DELETE FROM notes WHERE id = 2; SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'no'; END",
			"BEGIN", "DELETE FROM tags", "CALL halfway", "COMMIT", "SELECT * FROM notes",
			"CREATE PROCEDURE own() BEGIN START TRANSACTION; DELETE FROM notes; ROLLBACK; END", "CALL own()", "SELECT * FROM notes",
			"CREATE FUNCTION twice(n INT) RETURNS INT DETERMINISTIC RETURN 2 * n", "SELECT twice(id) FROM orders WHERE customer = 3", "SELECT SUM(twice(id)) FROM orders",
			"CREATE FUNCTION tally() RETURNS INT DETERMINISTIC RETURN 2 + 0 * (@calls := @calls + 1)", "SET @calls = 0",
			"SELECT id FROM orders WHERE total = tally()", "SELECT @calls", "DROP FUNCTION tally",
			"CREATE FUNCTION noted() RETURNS INT READS SQL DATA RETURN (SELECT COUNT(*) FROM notes)", "SET @n = noted()", "SELECT @n, "+g.name+".noted()",
			"CREATE TABLE log (id INT, what TEXT)", "CREATE TABLE plain (id INT)",
			"CREATE TRIGGER logged BEFORE INSERT ON plain FOR EACH ROW BEGIN SET NEW.id = twice(NEW.id), @sum = @sum + NEW.id; INSERT INTO log VALUES (NEW.id, 'in'); END",
			"SET @sum = 0", "INSERT INTO plain VALUES (1), (2)", "INSERT INTO plain SELECT id FROM customers", "SELECT @sum, COUNT(*) FROM log",
			"CREATE VIEW shown AS SELECT id FROM plain", "INSERT INTO shown VALUES (5)", "SELECT @sum FROM orders WHERE customer = 1",
			"CREATE PROCEDURE reset(start INT) BEGIN WHILE start < 2 DO SET start = TRUNCATE(2.5, 0); END WHILE; DELETE FROM log; SET @n = ROW_COUNT(); END",
			"CREATE PROCEDURE outside() CALL reset(1)", "CALL outside", "SELECT @n",
			"SELECT routine_schema, routine_name FROM information_schema.routines WHERE routine_schema = DATABASE()",
			"DROP TRIGGER logged", "DROP FUNCTION twice", "DROP FUNCTION IF EXISTS twice", "DROP PROCEDURE nothing", "SELECT twice(id) FROM orders")

		c := g.connect()
		c.exec("CREATE DEFINER = `root`@`localhost` PROCEDURE two(n INT) BEGIN SELECT n; SELECT id FROM flags ORDER BY id; END")
		for _, args := range [][]any{nil, {5}} {
			rows, err := c.conn.QueryContext(g.Context(), "CALL two("+map[bool]string{true: "5", false: "?"}[args == nil]+")", args...)
			must(g.T, err)
			var counts []int
			for more := true; more; more = rows.NextResultSet() {
				for counts = append(counts, 0); rows.Next(); {
					counts[len(counts)-1]++
				}
			}
			must(g.T, errors.Join(rows.Err(), rows.Close()))
			equal(g.T, counts, []int{1, 3})
		}
		mentions(g.T, errors.New(c.text("SHOW CREATE PROCEDURE two")), " CREATE PROCEDURE `two`")
		for sql, reason := range map[string]string{
			"CREATE PROCEDURE p() SELECT * FROM orders": "orders is on several shards", "CREATE PROCEDURE p() DELETE FROM products": "products is on several shards",
			"CREATE PROCEDURE p() SELECT * FROM notes, flags": "on several shards", "CREATE PROCEDURE p() SELECT USER()": "USER()",
			"CREATE TRIGGER x AFTER DELETE ON notes FOR EACH ROW DELETE FROM log": "not on all the shards",
			"CREATE PROCEDURE p(n INT) KILL (n)":                                  "KILL", "CREATE PROCEDURE p() DESCRIBE notes": "DESCRIBE", "CREATE PROCEDURE p() SELECT ROW_COUNT()": "ROW_COUNT()",
			"CREATE PROCEDURE p() BEGIN DECLARE time_zone CURSOR FOR SELECT 1; SET time_zone = '+01:00'; END": "system variable",
			"CREATE FUNCTION f() RETURNS INT NO SQL RETURN FOUND_ROWS()":                                      "FOUND_ROWS()",
			"CREATE FUNCTION f() RETURNS INT BEGIN DELETE FROM log; RETURN 1; END":                            "writes", "SELECT noted() FROM orders": "stored functions",
		} {
			c.fails(refused, sql, reason)
		}
		c.exec("CREATE FUNCTION `load_file`(n INT) RETURNS INT NO SQL RETURN n", "CREATE FUNCTION `concat`(n INT) RETURNS INT NO SQL RETURN 0")
		for _, call := range []string{g.name + ".load_file(1)", "load_file (1)", "`load_file`(1)", g.name + ".concat(1)"} {
			c.fails(refused, "SELECT "+call)
			c.fails(refused, "CREATE PROCEDURE p() SELECT "+call)
		}
		c.expect("1", "SELECT CONCAT(1)")
		c.exec("CREATE PROCEDURE unfinished() BEGIN START TRANSACTION; DELETE FROM flags; END")
		c.fails(1402, "CALL unfinished()")
		c.exec("BEGIN")
		c.fails(refused, "CALL own()")
		c.expect("3", "SELECT COUNT(*) FROM flags FOR UPDATE")
	})
}

func TestADeadlockThatAProcedureHidesEndsTheWholeTransaction(t *testing.T) {
	onStore(t, func(g *runningProxy, _ *twin) {
		victim, other := g.connect(), g.connect()
		victim.exec("INSERT INTO notes SELECT id + 2, '' FROM orders")
		const log = "INSERT INTO notes VALUES (-1, 'logged')" // which starts another transaction there
		for name, handler := range map[string]string{"quiet": "DO 0", "logging": log, "loud": "BEGIN " + log + "; SIGNAL SQLSTATE '45000'; END"} {
			victim.exec(fmt.Sprintf("CREATE PROCEDURE %s() BEGIN DECLARE CONTINUE HANDLER FOR SQLEXCEPTION %s; "+
				"UPDATE notes SET text = 'quiet' WHERE id = 2; END", name, handler))
		}
		writes := []string{"UPDATE notes SET text = 'first' WHERE id = 1", "DELETE FROM flags"}
		for _, order := range [][]string{ // a transaction's first shard is not an XA branch
			{writes[0], writes[1], "CALL quiet"}, {writes[1], writes[0], "CALL quiet"}, {writes[0], writes[1], "CALL logging"}, {writes[0], writes[1], "CALL loud"},
		} {
			victim.exec("BEGIN", order[0], order[1])
			other.exec("BEGIN", "UPDATE notes SET text = 'heavier' WHERE id > 1")
			called := victim.start(order[2])
			g.isWaiting(order[2], called)
			other.exec("UPDATE notes SET text = 'other' WHERE id = 1", "ROLLBACK")
			equal(t, errorNumber(<-called), 1213)
			victim.exec("COMMIT")
			other.expect("3 one", "SELECT COUNT(*), (SELECT text FROM notes WHERE id = 1) FROM flags")
		}
	})
}

func TestProgramsAmongSeveralStatements(t *testing.T) {
	onStore(t, func(g *runningProxy, _ *twin) {
		c := g.connect("multiStatements=true")
		for _, body := range []string{
			"IF n THEN DO IF(1, 2, 3); ELSEIF 2 THEN IF (n) THEN DO 1; END IF; ELSE BEGIN END; END IF", "l: LOOP LEAVE l; END LOOP l", "WHILE 0 DO DO 1; END WHILE",
			"REPEAT DO REPEAT('a', 2); UNTIL 1 END REPEAT", "CASE n WHEN 1 THEN DO CASE WHEN n THEN 1 END; ELSE IF n THEN DO 1; END IF; END CASE",
		} {
			c.expect("7", "CREATE PROCEDURE p(n INT) "+body+"; CALL p(1); DROP PROCEDURE p; SELECT 7")
		}
	})
}

func TestOneCatalog(t *testing.T) {
	onStore(t, func(g *runningProxy, w *twin) {
		w.alike("ALTER TABLE items ADD CONSTRAINT known FOREIGN KEY (product) REFERENCES products (id), ADD CONSTRAINT counted CHECK (line >= 0)", "ALTER TABLE flags ADD CONSTRAINT small CHECK (id < 9)",
			"CREATE VIEW named AS SELECT id FROM customers", "ANALYZE TABLE orders, notes", "CHECK TABLE products", "SHOW TABLES", "SHOW FULL COLUMNS FROM notes")
		for _, query := range []string{
			"table_name, table_type, engine FROM information_schema.tables WHERE table_schema = %s", "table_rows FROM information_schema.TABLES WHERE table_schema = %s AND table_name = 'orders'",
			"* FROM information_schema.columns WHERE table_schema = %s AND table_name IN ('orders', 'flags')", "schema_name FROM information_schema.schemata WHERE schema_name = %s",
			"table_name, index_name, column_name FROM information_schema.statistics WHERE index_schema = %s", "* FROM information_schema.key_column_usage WHERE table_schema = %s",
			"* FROM information_schema.referential_constraints WHERE constraint_schema = %s", "constraint_name FROM information_schema.check_constraints WHERE constraint_schema = %s",
			"t.table_name, COUNT(*) FROM information_schema.tables t JOIN information_schema.columns c USING (table_schema, table_name) WHERE table_schema = %s GROUP BY 1",
			"information_schema.VIEWS.view_definition FROM information_schema.VIEWS WHERE table_schema = %s",
			"c.name FROM customers c JOIN information_schema.columns ON ordinal_position = c.id WHERE table_schema = %s AND table_name = 'items'",
			"COUNT(*), %s FROM information_schema.collations",
		} {
			w.alike("SELECT "+fmt.Sprintf(query, "DATABASE()"), "SELECT "+fmt.Sprintf(query, "'"+g.name+"'"))
			if grade, _ := w.Compare("SELECT "+fmt.Sprintf(query, "CONCAT(?)"), false, []any{g.name}); grade.Verdict != "same" && query[0] != '*' {
				g.Errorf("%s, prepared: %v", query, grade)
			}
		}
		w.alike("DESCRIBE information_schema.VIEWS", "SHOW FULL COLUMNS FROM tables IN information_schema LIKE 'engine'", "SHOW TABLES FROM information_schema LIKE 'VIEWS'")
		w.alike("SELECT * FROM information_schema.nothing", "SHOW TRIGGERS", "SHOW EVENTS", "USE information_schema", "DESC SCHEMATA", "SHOW TABLES LIKE 'VIEWS'",
			"SELECT COUNT(*) FROM COLUMNS WHERE table_schema = '"+g.name+"'", "SELECT DATABASE()")
		c := g.connect()
		mentions(g.T, errors.New(c.text("SHOW TABLE STATUS LIKE 'ord%'")), "orders InnoDB ", " Dynamic 200 ")
		for _, query := range []string{
			"SHOW TABLE STATUS", "SHOW CREATE VIEW named", "SHOW GRANTS", "SHOW CREATE DATABASE " + g.name, "SHOW PROCEDURE STATUS", "SHOW INDEX FROM orders", "OPTIMIZE TABLE nothing",
			"SELECT * FROM information_schema.tables", "SELECT * FROM information_schema.views", "SELECT * FROM information_schema.table_constraints",
			"SELECT * FROM information_schema.partitions", "SELECT * FROM information_schema.schemata",
		} {
			if text := c.text(query); strings.Contains(text, g.name+"_") || strings.Contains(text, "shardgate") {
				g.Errorf("%s shows a physical name: %s", query, text)
			}
		}
	})
}

func TestAViewsColumnMayBeNamedLikeAProcedure(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w := s.cluster(t, "").serve().twin()
		w.succeed("CREATE TABLE h (id INT)", "INSERT INTO h VALUES (1)", "CREATE PROCEDURE total() SET @total = 1",
			"CREATE VIEW v AS SELECT id AS total FROM h", "SELECT * FROM v")
	})
}
