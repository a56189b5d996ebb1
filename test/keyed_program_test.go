package test

import (
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

// onBank runs a test on accounts, with co-located tables of several kinds.
func onBank(t *testing.T, test func(*runningProxy, *twin)) {
	onBoth(t, func(t *testing.T, s *site) {
		s.setGlobal(t, "log_bin_trust_function_creators = ON")
		g := s.cluster(t, `accounts: {key: id, algorithm: mod}
			entries: {key: account, algorithm: mod}
			history: {key: account, algorithm: mod}
			names: {key: name, algorithm: hash}
			parts: {key: id, algorithm: mod, split: 2}
			rates: {global: true}`).serve()
		w := g.twin()
		w.succeed("CREATE TABLE accounts (id INT PRIMARY KEY, balance INT NOT NULL DEFAULT 0, note VARCHAR(20))",
			"CREATE TABLE entries (id INT PRIMARY KEY AUTO_INCREMENT, account INT NOT NULL, amount INT NOT NULL, KEY (account))",
			"CREATE TABLE history (account INT, what VARCHAR(20))", "CREATE TABLE names (name VARCHAR(9) PRIMARY KEY, n INT)",
			"CREATE TABLE parts (id INT PRIMARY KEY)", "CREATE TABLE rates (id INT PRIMARY KEY, rate INT)", "CREATE TABLE plain (id INT)",
			"INSERT INTO accounts (id) VALUES (1), (2), (3), (4), (5)", "INSERT INTO rates VALUES (1, 10)")
		test(g, w)
		w.sameBank()
		g.expectPlaced()
	})
}

func (w *twin) sameBank() {
	w.Helper()
	w.alike("SELECT * FROM accounts", "SELECT account, amount FROM entries", "SELECT * FROM history", "SELECT * FROM names", "SELECT * FROM rates")
}

func TestTriggersThatStayOnTheirShard(t *testing.T) {
	onBank(t, func(g *runningProxy, w *twin) {
		w.succeed(`CREATE TRIGGER rated BEFORE INSERT ON entries FOR EACH ROW BEGIN
				SET NEW.amount = IFNULL(NEW.amount, 1) * (SELECT rate FROM rates WHERE id = 1);
				IF NOT EXISTS (SELECT * FROM accounts a WHERE a.id = NEW.account) THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'no account'; END IF;
			END`,
			"CREATE TRIGGER booked AFTER INSERT ON entries FOR EACH ROW UPDATE accounts SET balance = balance + NEW.amount WHERE id = NEW.account",
			"CREATE PROCEDURE remember(who INT, what VARCHAR(20)) INSERT INTO history (account, what) VALUES (who, what)",
			"CREATE TRIGGER changed AFTER UPDATE ON accounts FOR EACH ROW CALL remember(OLD.id, CONCAT_WS(' ', @user, OLD.balance, NEW.balance))",
			`CREATE TRIGGER gone AFTER DELETE ON accounts FOR EACH ROW BEGIN
				INSERT INTO history SELECT e.account, amount FROM entries e WHERE account = OLD.id;
				INSERT INTO history (what, account) SELECT rate, OLD.id FROM rates;
				INSERT INTO history VALUES (OLD.id, (SELECT COUNT(*) FROM entries WHERE account = OLD.id));
				DELETE FROM entries WHERE account = OLD.id;
			END`,
			"CREATE TRIGGER counted BEFORE INSERT ON names FOR EACH ROW SET @names = @names + 1, NEW.n = @names",
			"CREATE TRIGGER capped BEFORE UPDATE ON rates FOR EACH ROW SET NEW.rate = LEAST(NEW.rate, 20)", "SET @user = 'ann', @names = 0")
		for _, sql := range []string{
			"INSERT INTO entries VALUES (1, 1, 1), (2, 2, NULL), (3, 3, 3)", "INSERT INTO entries (account, amount) VALUES (1, 4), (2, 5)",
			"UPDATE rates SET rate = 99",
			"INSERT INTO entries (account, amount) VALUES (1, 4), (66, 5)", "INSERT INTO entries VALUES (1, 2, 1)", "UPDATE accounts SET note = 'all'",
			"INSERT INTO entries (account, amount) SELECT id, NULL FROM plain UNION SELECT 4, NULL", "UPDATE accounts SET id = 5, balance = 1 WHERE id = 5",
			"INSERT INTO accounts VALUES (4, 1, '') ON DUPLICATE KEY UPDATE balance = 7", "REPLACE INTO accounts (id) VALUES (3)",
			"DELETE FROM accounts WHERE note = 'all' AND id > 3",
			"INSERT INTO names (name) VALUES ('a'), ('b'), ('c'), ('d')", "SELECT @names", "DELETE FROM entries ORDER BY amount DESC LIMIT 1",
			"SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE()",
			"CREATE TRIGGER gone AFTER DELETE ON accounts FOR EACH ROW DO 1",
		} {
			w.alike(sql)
			w.sameBank()
		}
		c := g.connect()
		for definition, reason := range map[string]string{
			"BEFORE INSERT ON accounts: SET NEW.note = 'a', NEW.id = 1":                                              "changes id",
			"BEFORE UPDATE ON entries: SET NEW.id = 1":                                                               "changes id",
			"BEFORE INSERT ON entries: SET NEW.amount = NEW.id":                                                      "before the insert",
			"AFTER INSERT ON entries: UPDATE accounts SET balance = 0 WHERE id = NEW.amount":                         "another shard",
			"AFTER INSERT ON entries: UPDATE accounts SET id = id + 1 WHERE id = NEW.account":                        "another shard",
			"AFTER INSERT ON entries: DELETE FROM history WHERE account = NEW.account OR what = ''":                  "another shard",
			"AFTER INSERT ON entries: INSERT INTO history VALUES (NEW.account, ''), (1, '')":                         "another shard",
			"AFTER INSERT ON entries: INSERT INTO history SELECT id, note FROM accounts":                             "another shard",
			"AFTER INSERT ON entries: INSERT INTO history SELECT balance, id FROM accounts WHERE id = NEW.account":   "another shard",
			"AFTER INSERT ON entries: INSERT INTO history SELECT id, MAX(note) FROM accounts WHERE id = NEW.account": "another shard",
			"AFTER INSERT ON entries: INSERT INTO history VALUES (NEW.account, (SELECT MAX(note) FROM accounts))":    "another shard",
			"AFTER INSERT ON entries: CALL remember(NEW.amount, '')":                                                 "another shard",
			"AFTER INSERT ON entries: IF (SELECT COUNT(*) FROM accounts) THEN DO 1; END IF":                          "another shard",
			"AFTER INSERT ON entries: DELETE FROM names WHERE name = NEW.account":                                    "another shard",
			"AFTER INSERT ON entries: BEGIN DECLARE id INT; DELETE FROM accounts WHERE id = NEW.account; END":        "another shard",
			"AFTER INSERT ON accounts: INSERT INTO entries (account, amount) VALUES (NEW.id, 0)":                     "ids",
			"AFTER INSERT ON accounts: INSERT INTO plain VALUES (1)":                                                 "not on all the shards",
			"AFTER INSERT ON accounts: UPDATE rates SET rate = 0":                                                    "several shards",
			"AFTER INSERT ON plain: CALL remember(NEW.id, '')":                                                       "several shards",
			"BEFORE INSERT ON rates: SET NEW.rate = RAND()":                                                          "differ",
			"AFTER INSERT ON parts: DO 1":                                                                            "split",
		} {
			c.fails(refused, "CREATE TRIGGER x "+strings.Replace(definition, ":", " FOR EACH ROW", 1), reason)
		}
		c.fails(refused, "UPDATE accounts SET id = 10 WHERE id = 1", "trigger")
		c.fails(refused, "UPDATE entries SET account = 2 WHERE id = 1", "trigger")
		c.fails(refused, "INSERT IGNORE INTO entries VALUES (1, 2, 1)", "trigger")

		w.succeed("DROP PROCEDURE remember", "CREATE PROCEDURE remember(who INT, what VARCHAR(20)) INSERT INTO plain VALUES (who)")
		c.fails(refused, "UPDATE accounts SET note = ''", "trigger")
		w.succeed("DROP TRIGGER changed", "UPDATE accounts SET note = ''")
	})
}

func TestAnInsertOfAQueryFailsWhereAServersWould(t *testing.T) {
	onBank(t, func(g *runningProxy, w *twin) {
		w.succeed("CREATE TRIGGER filled BEFORE INSERT ON entries FOR EACH ROW SET NEW.amount = 1", "CREATE VIEW everyone AS SELECT * FROM accounts")
		w.alike("INSERT INTO entries (account) SELECT id FROM accounts", "INSERT INTO entries (amount) SELECT id FROM accounts WHERE id > 9")
		w.succeed("CREATE TRIGGER booked AFTER INSERT ON entries FOR EACH ROW UPDATE accounts SET balance = 1 WHERE id = NEW.account")
		for _, rows := range []string{"SELECT id, 1 FROM accounts WHERE id = 1", "SELECT id, 1 FROM everyone", "VALUES ((SELECT MAX(id) FROM accounts), 1)"} {
			g.connect().fails(refused, "INSERT INTO entries (account, amount) "+rows, "trigger")
		}
		w.alike("INSERT INTO entries (account, amount) SELECT id, rate FROM rates")
	})
}

func TestALimitOnOneRowKeepsItsTriggers(t *testing.T) {
	onBank(t, func(_ *runningProxy, w *twin) {
		w.succeed("INSERT INTO entries VALUES (1, 1, 1), (2, 2, 2), (3, 3, 3)",
			"CREATE TRIGGER changed AFTER UPDATE ON entries FOR EACH ROW INSERT INTO history VALUES (NEW.account, 'changed')",
			"CREATE TRIGGER gone AFTER DELETE ON entries FOR EACH ROW INSERT INTO history VALUES (OLD.account, 'gone')")
		w.alike("UPDATE entries SET amount = 9 WHERE id = 3 LIMIT 1", "DELETE FROM entries WHERE id = 2 LIMIT 1", "DELETE FROM entries WHERE id = 1 LIMIT 0")
	})
}

func TestAProceduresKeyIsFoundInAnyFormOfQuery(t *testing.T) {
	onBank(t, func(g *runningProxy, w *twin) {
		const joined = " FROM accounts a JOIN entries e ON e.account = a.id WHERE a.id = who"
		w.succeed("INSERT INTO entries VALUES (1, 1, 1), (2, 2, 2), (3, 2, 3)")
		for _, body := range []string{
			"SELECT SUM(e.amount) total, MAX(amount) + total other FROM entries e WHERE e.account = who",
			"INSERT INTO history (SELECT who, 'x' FROM accounts WHERE id = who)", "INSERT INTO history (account, what) SELECT a.id, amount" + joined,
			"INSERT INTO history SELECT account, COUNT(*)" + joined + " GROUP BY account",
		} {
			w.alike("CREATE PROCEDURE p(who INT, total INT) "+body, "CALL p(1, 5)", "CALL p(2, 5)", "DROP PROCEDURE p")
		}
		for _, query := range []string{
			"SELECT e.id, ''" + joined, "SELECT account, ''" + strings.Replace(joined, "JOIN", "LEFT JOIN", 1), "(SELECT a.id, COUNT(*)" + joined + ")",
			"SELECT who, '' UNION SELECT 3, ''", "SELECT account, ''" + joined + " GROUP BY account WITH ROLLUP",
		} {
			g.connect().fails(refused, "CREATE PROCEDURE p(who INT) INSERT INTO history "+query)
		}
	})
}

func TestProceduresRunOnTheShardOfTheirKey(t *testing.T) {
	onBank(t, func(g *runningProxy, w *twin) {
		w.succeed(`CREATE PROCEDURE deposit(amount INT, IN who INT, OUT total INT) BEGIN
				DECLARE was INT;
				DECLARE lines_of CURSOR FOR SELECT h.what FROM history h JOIN accounts a ON a.id = h.account WHERE a.id = who;
				SELECT balance INTO was FROM accounts WHERE id = who FOR UPDATE;
				UPDATE accounts SET balance = was + amount * (SELECT rate FROM rates) WHERE id = who;
				INSERT INTO history SET account = who, what = amount;
				SET total = (SELECT COUNT(*) FROM history WHERE account = who);
			END`,
			"CREATE PROCEDURE twice(id INT) BEGIN CALL deposit(1, id, @n); CALL deposit(2, id, @n); END",
			"CREATE PROCEDURE balance_of(who TINYINT) SELECT balance FROM accounts WHERE id = who",
			"CREATE PROCEDURE tally(name VARCHAR(3), n INT) INSERT INTO names (name, n) VALUES (name, n) ON DUPLICATE KEY UPDATE n = names.n + n",
			"SET @who = 3")
		for _, sql := range []string{
			"CALL deposit(5, 1, @n)", "CALL deposit(5, '2', @n)", "CALL deposit(5, @who, @n)", "CALL deposit(5, @who + 1, @n)",
			"CALL deposit(5, NULL, @n)", "CALL twice(2)",
			"CALL balance_of(2)", "CALL balance_of(3)", "CALL balance_of(300)", "CALL deposit(1)", "CALL tally('a', 1)", "CALL tally('A', 2)",
			"CALL tally('b', 1)",
			"BEGIN", "CALL twice(1)", "CALL twice(2)", "ROLLBACK",
		} {
			w.alike(sql, "SELECT @n")
		}
		w.alikeWith("CALL twice(?)", 3)
		c := g.connect()
		for _, definition := range []string{
			"(a INT, b INT) BEGIN DELETE FROM accounts WHERE id = a; DELETE FROM accounts WHERE id = b; END", "(id INT) DELETE FROM accounts WHERE id = id",
			"(a INT) BEGIN SET a = a + 1; DELETE FROM accounts WHERE id = a; END", "(INOUT a INT) DELETE FROM accounts WHERE id = a",
			"(a INT) BEGIN SELECT 1 INTO a; DELETE FROM accounts WHERE id = a; END", "(a INT) BEGIN CALL deposit(1, a, a); END",
			"(a INT) BEGIN DECLARE a INT DEFAULT 1; DELETE FROM accounts WHERE id = a; END", "(a TEXT) DELETE FROM accounts WHERE id = a",
			"(a INT) SELECT * FROM accounts, history WHERE id = a", "(a INT) SELECT * FROM accounts, plain WHERE accounts.id = a",
			"(a INT) DELETE FROM parts WHERE id = a", "(a VARCHAR(9) ASCII) INSERT INTO names VALUES (a, 1)",
		} {
			c.fails(refused, "CREATE PROCEDURE p"+definition)
		}
		c.fails(refused, "CREATE FUNCTION f(a INT) RETURNS INT READS SQL DATA RETURN (SELECT balance FROM accounts WHERE id = a)")
		c.fails(refused, "CALL twice(RAND() * 3)", "argument")
		if g.flavor == sandbox.MariaDB {
			w.alike("BEGIN NOT ATOMIC DECLARE n INT DEFAULT 2; INSERT INTO plain VALUES (n); SET @n = n; END", "IF @n = 2 THEN SELECT * FROM plain; END IF")
			c.fails(refused, "BEGIN NOT ATOMIC CALL twice(1); END", "several shards")
		}
	})
}

func TestTablesMadeFromWholeOnes(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: id, algorithm: mod}\nu: {key: id, algorithm: mod, split: 2}\nfar: {shard: s2}\ntexts: {key: id, algorithm: mod}").serve()
		w := g.twin()
		w.succeed("CREATE TABLE plain (id INT, note VARCHAR(9) DEFAULT 'it''s')", "INSERT INTO plain (id) VALUES (1), (2), (3)",
			"CREATE TABLE far (id INT PRIMARY KEY)",
			"CREATE TABLE t LIKE far", "INSERT INTO t SELECT id FROM plain", "CREATE TABLE u (PRIMARY KEY (id)) SELECT * FROM plain",
			"INSERT INTO u (id) VALUES (4), (5)")
		w.alike("SELECT * FROM u", "SELECT * FROM t", "CREATE VIEW v AS SELECT * FROM t", "DROP TABLE IF EXISTS v",
			"SHOW WARNINGS", "DROP TABLE v, nothing", "SELECT * FROM v")
		if s.flavor == sandbox.MariaDB {
			g.connect().fails(refused, "CREATE OR REPLACE TABLE t (other INT)")
			w.succeed("CREATE VIEW of_t AS SELECT * FROM t", "CREATE TABLE texts (id INT PRIMARY KEY, note TEXT)")
			g.connect().fails(refused, "CREATE OR REPLACE TABLE t SELECT _rowid AS id FROM texts", "_rowid")
			w.alike("CREATE OR REPLACE TABLE t SELECT * FROM of_t", "SELECT * FROM t", "CREATE OR REPLACE TABLE t SELECT 5 AS id",
				"CREATE OR REPLACE TABLE t SELECT id FROM plain", "CREATE OR REPLACE TABLE plain SELECT MAX(id) AS id FROM t", "SELECT * FROM plain")
			w.alike("CREATE OR REPLACE TABLE t SELECT * FROM t", "CREATE OR REPLACE TABLE t SELECT * FROM nothing", "SELECT * FROM t",
				"CREATE OR REPLACE TABLE t SELECT * FROM u", "SELECT * FROM t", "CREATE OR REPLACE TEMPORARY TABLE x (a INT)",
				"CREATE OR REPLACE TEMPORARY TABLE x (b INT)", "SELECT * FROM x")
		}
		g.expectPlaced()
	})
}

func TestATableDoesNotSpreadWithoutItsTriggers(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.setGlobal(t, "log_bin_trust_function_creators = ON")
		const create, trigger = "CREATE TABLE t (id INT PRIMARY KEY, n INT)", "CREATE TRIGGER seven BEFORE INSERT ON t FOR EACH ROW SET NEW.n = 7"
		c := s.cluster(t, "other: {global: true}")
		before := c.serve()
		before.connect().exec(create, trigger)
		before.stop()
		c.tables += "\nt: {key: id, algorithm: mod}"
		after := c.serve().connect()
		after.fails(refused, create, "triggers")
		after.exec("DROP TRIGGER seven", create, trigger, "INSERT INTO t (id) VALUES (0), (1)")
		after.expect("7; 7", "SELECT n FROM t")
	})
}

func TestAKeyIsComparedWithJSONAsOnOneServer(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w := s.cluster(t, "t: {key: k, algorithm: hash}").serve().twin()
		w.succeed("CREATE TABLE t (k VARCHAR(4))", "INSERT INTO t VALUES ('a'), ('b')")
		w.alike(`SELECT * FROM t WHERE k = JSON_EXTRACT('["a"]', '$[0]')`, `SELECT * FROM t WHERE k = (JSON_EXTRACT('["b"]', '$[0]'))`)
	})
}

func TestATriggerThatAShardLacksStopsTheWritesThatFireIt(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.setGlobal(t, "log_bin_trust_function_creators = ON")
		c := s.cluster(t, bankTable)
		const trigger = "CREATE TRIGGER seven BEFORE INSERT ON t FOR EACH ROW SET NEW.n = 7"
		c.serve().connect().exec("CREATE TABLE t (id INT PRIMARY KEY, n INT)", trigger)
		c.shard(2).exec("DROP TRIGGER seven")
		app := c.serve().connect()
		app.fails(refused, "INSERT INTO t (id) VALUES (1), (2)", "missing on shard s2")
		app.exec("DELETE FROM t", "DROP TRIGGER seven", trigger, "INSERT INTO t (id) VALUES (1), (2)")
		app.expect("7; 7", "SELECT n FROM t")
	})
}

func TestAWriteFiresATriggerForAllItsRowsOrNone(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.setGlobal(t, "log_bin_trust_function_creators = ON")
		c := s.cluster(t, bankTable)
		g, n := c.serveThrough()
		admin := g.connect()
		admin.exec("CREATE TABLE t (id INT PRIMARY KEY, n INT)", "INSERT INTO t VALUES (0, 0), (1, 0), (2, 0), (3, 0)")
		far := c.serve()
		// halfway stops a statement after its first shard, and starts writes through the other proxy.
		halfway := func(ddl string, writes ...string) (outcomes []uint16) {
			sprung := n.set(ddl[:len("DROP TRIGGER")], true, func(*link) { n.freeze() })
			changed := admin.start(ddl)
			<-sprung
			var written []<-chan error
			for i, sql := range writes {
				written = append(written, far.connect().start(sql))
				far.isWaiting(sql, written[i])
			}
			n.do(n.mend)
			equal(t, <-changed, nil)
			for _, done := range written {
				outcomes = append(outcomes, errorNumber(<-done))
			}
			return outcomes
		}
		equal(t, halfway("CREATE TRIGGER more BEFORE UPDATE ON t FOR EACH ROW SET NEW.n = NEW.n + 10",
			"UPDATE t SET n = n + 1", "UPDATE t SET id = 6 WHERE id = 3"), []uint16{0, refused})
		admin.expect("0 11; 1 11; 2 11; 3 11", "SELECT * FROM t ORDER BY id")
		equal(t, halfway("DROP TRIGGER more", "UPDATE t SET n = n + 1"), []uint16{0})
		admin.expect("12; 12; 12; 12", "SELECT n FROM t")

		admin.exec("LOCK TABLES t WRITE", "CREATE TRIGGER less BEFORE UPDATE ON t FOR EACH ROW SET NEW.n = 0", "UPDATE t SET n = 1", "DROP TRIGGER less", "UNLOCK TABLES")
		admin.expect("0; 0; 0; 0", "SELECT n FROM t")
	})
}
