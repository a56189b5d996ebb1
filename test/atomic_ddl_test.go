package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

// everythingOnShards returns the definition and the rows of every table on each shard, and the names of any scratch tables.
func (c *cluster) everythingOnShards() (all []string) {
	for i := range c.shards {
		shard := c.shard(i)
		for table := range strings.SplitSeq(shard.text("SHOW FULL TABLES WHERE Table_type = 'BASE TABLE'"), "; ") {
			table, _, _ = strings.Cut(table, " ")
			if strings.HasPrefix(table, "_shardgate_trial") || !strings.HasPrefix(table, "_shardgate_") {
				all = append(all, shard.text("SHOW CREATE TABLE `"+table+"`"), shard.text("SELECT * FROM `"+table+"`"))
			}
		}
		shard.close()
	}
	return all
}

// changesNothing checks that each statement fails with the given error, and leaves the shards as they were.
func (g *runningProxy) changesNothing(c *client, number uint16, statements ...string) {
	g.Helper()
	before := g.everythingOnShards()
	for _, sql := range statements {
		c.fails(number, sql)
	}
	equal(g.T, g.everythingOnShards(), before)
}

func (c *cluster) shardsAgreeOn(table string) {
	c.Helper()
	if definitions := slices.Compact(c.onShards("SHOW CREATE TABLE " + table)); len(definitions) != 1 {
		c.Errorf("the shards differ: %q", definitions)
	}
}

func TestAnAlterThatOneShardsRowsDefeatChangesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		for _, rule := range []string{"", ", split: 2"} {
			g := s.cluster(t, "t: {key: id, algorithm: mod"+rule+"}\ng: {global: true}", s.servers[0], s.servers[1]).serve()
			w, c, oracle := g.twin(), g.connect(), connect(t, g.oracleDSN())
			w.alike("CREATE TABLE g (id INT PRIMARY KEY)", "INSERT INTO g VALUES (1)",
				`CREATE TABLE t (id INT, price DECIMAL(8, 2), name VARCHAR(9) COLLATE utf8mb4_bin, note VARCHAR(9), n INT, up INT, day DATE, rate DECIMAL(4, 2),
					KEY (id), UNIQUE u (id, name, n), CONSTRAINT zed CHECK (rate > 0), CONSTRAINT able CHECK (n < 90))`,
				"SET sql_mode = ''", `INSERT INTO t VALUES (0, 19.99, 'a', 'x', 1, 1, '2020-01-01', 1), (1, 19.99, 'a', 'x', 1, 1, '2020-01-01', 1),
					(3, 1, 'b', 'x', 1, 1, '2020-01-01', 1), (3, 123456.78, 'B', NULL, 1, 7, '0000-00-00', 0.25), (3, 1, 'b', 'longer', 0, 1, '2020-01-01', 1)`,
				"SET sql_mode = 'STRICT_ALL_TABLES,ERROR_FOR_DIVISION_BY_ZERO'")
			alters := []string{
				"MODIFY price DECIMAL(4, 0)", "DROP day, MODIFY note VARCHAR(3)", "MODIFY note VARCHAR(9) NOT NULL", "ADD UNIQUE (id, price)", "MODIFY rate INT",
				"ADD FOREIGN KEY (up) REFERENCES g (id)",
			}
			if rule == "" {
				alters = append(alters, "ADD PRIMARY KEY (id)", "CHANGE note remark VARCHAR(9) NOT NULL", "MODIFY name VARCHAR(9) COLLATE utf8mb4_general_ci",
					"ADD CONSTRAINT cheap CHECK (price < 100)", "DROP CONSTRAINT able, ADD CONSTRAINT able CHECK (n > 0)", "ADD tiny TINYINT AS (price) STORED",
					"ADD CONSTRAINT own FOREIGN KEY (id, name, up) REFERENCES t (id, name, n)", "PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (2))",
					"CONVERT TO CHARACTER SET latin1", "MODIFY note ENUM('x')")
			}
			if rule == "" && s.flavor == sandbox.MySQL {
				alters = append(alters, "ADD INDEX ((1 / n))", "ADD inverse INT AS (1 / n), ADD INDEX (inverse)")
			}
			before := g.everythingOnShards()
			for _, client := range []*client{c, oracle} {
				client.exec("SET sql_mode = 'STRICT_ALL_TABLES,ERROR_FOR_DIVISION_BY_ZERO'")
			}
			failsAlike := func(sql string) {
				t.Helper()
				want, got := oracle.try(sql), c.try(sql)
				if want == nil || errorNumber(got) != errorNumber(want) || strings.Contains(got.Error(), "_shardgate_") {
					t.Errorf("%s: got %v; want %v", sql, got, want)
				}
			}
			for _, alter := range alters {
				failsAlike("ALTER TABLE t " + alter)
			}
			failsAlike("CREATE UNIQUE INDEX one ON t (id)")
			c.fails(errorNumber(oracle.try("ALTER TABLE t MODIFY rate INT")), "ALTER TABLE t MODIFY rate INT", "zed")
			for _, client := range []*client{c, oracle} {
				client.exec("SET sql_mode = 'TRADITIONAL'")
			}
			failsAlike("ALTER TABLE t MODIFY up BIGINT") // for the zero date
			equal(t, g.everythingOnShards(), before)

			w.alike("ALTER TABLE t DROP CONSTRAINT zed, MODIFY rate BIGINT, MODIFY price DECIMAL(9, 3) NOT NULL", "SET sql_mode = ''",
				"ALTER TABLE t MODIFY note VARCHAR(3)", "SELECT * FROM t", "SET foreign_key_checks = 0", "ALTER TABLE t ADD FOREIGN KEY (up) REFERENCES g (id)")
		}
	})
}

func TestANewKeyOnTheIDHoldsAcrossShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w := s.cluster(t, "t: {key: k, algorithm: mod, split: 2}", s.servers[0], s.servers[1]).serve().twin()
		const alter = "ALTER TABLE t MODIFY id INT AUTO_INCREMENT PRIMARY KEY"
		w.alike("CREATE TABLE t (k INT, id INT)", "INSERT INTO t VALUES (0, 9), (1, 10), (2, 100), (3, 9)", alter,
			"UPDATE t SET id = 8 WHERE k = 3", alter, "SELECT * FROM t")
	})
}

func TestDDLThatTimesOutOnOneShardChangesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, c := bank(s, t)
		other := g.connect()
		other.exec("BEGIN", "SELECT * FROM t WHERE id = 2")
		c.exec("SET lock_wait_timeout = 1")
		g.changesNothing(c, 1205, "TRUNCATE t", "ALTER TABLE t DROP balance", "CREATE INDEX i ON t (balance)", "DROP TABLE t")

		c.exec("SET lock_wait_timeout = 100")
		id := c.text("SELECT CONNECTION_ID()")
		done := c.start("TRUNCATE t")
		g.isWaiting("TRUNCATE t", done)
		other.expect("4", "SELECT COUNT(*) FROM t") // on shards that the transaction has yet to touch
		g.connect().exec("KILL QUERY " + id)
		equal(t, errorNumber(<-done), 1317)

		done = c.start("TRUNCATE t")
		other.exec("UPDATE t SET balance = 0", "COMMIT")
		must(t, <-done)
		c.expect("0", "SELECT COUNT(*) FROM t")
	})
}

func TestAChangeOfAChildWaitsForNoReaderOfItsParent(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "parent: {key: id, algorithm: mod}\nchild: {key: parent, algorithm: mod}").serve()
		app := g.connect()
		app.exec("CREATE TABLE parent (id INT PRIMARY KEY)", "CREATE TABLE child (parent INT, v INT, FOREIGN KEY (parent) REFERENCES parent (id))",
			"INSERT INTO parent VALUES (1), (2)", "INSERT INTO child VALUES (1, 1), (2, 2)", "SET lock_wait_timeout = 5")
		g.connect().exec("BEGIN", "SELECT * FROM parent")
		app.exec("CREATE INDEX i ON child (v)", "ALTER TABLE child ADD x INT", "TRUNCATE child")
		app.expect("0", "SELECT COUNT(x) FROM child")
	})
}

func TestDDLThatAConstraintForbidsOnOneShardChangesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "g: {global: true}\nfree: {global: true}\nnew: {global: true}\nfar: {shard: s2}\nnear: {shard: s1}").serve()
		w, c := g.twin(), g.connect()
		w.alike("CREATE TABLE g (id INT PRIMARY KEY, code INT, UNIQUE code (code))", "INSERT INTO g VALUES (1, 1)", "CREATE TABLE free (id INT)",
			"CREATE TABLE far (code INT, CONSTRAINT taken FOREIGN KEY (code) REFERENCES g (code))")
		before := g.everythingOnShards()
		w.alike("TRUNCATE g", "DROP TABLE g", "ALTER TABLE g DROP code", "ALTER TABLE g MODIFY code BIGINT", "DROP INDEX code ON g",
			"ALTER TABLE free ADD CONSTRAINT taken FOREIGN KEY (id) REFERENCES g (id)",
			"CREATE TABLE new (id INT, CONSTRAINT taken FOREIGN KEY (id) REFERENCES g (id))")
		equal(t, g.everythingOnShards(), before)

		w.alike("CREATE TABLE near (id INT, FOREIGN KEY (id) REFERENCES g (id))", "ALTER TABLE g ADD more INT")
		g.changesNothing(c, refused, "ALTER TABLE g MODIFY id BIGINT, MODIFY code BIGINT")
		w.alike("DROP TABLE free, g, near", "SELECT * FROM free", "SELECT * FROM near", "SELECT * FROM g", "DROP TABLE IF EXISTS near, far, g")
		equal(t, g.onShards("SHOW TABLES LIKE 'g'"), []string{"", "", "", ""})
	})
}

func TestDDLGetsItsTurnOnABusyTableAndIsSeenWhole(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, c := bank(s, t)
		far := g.serve()
		clients := newCrowd(t)
		defer clients.stop()
		for from := range 2 { // each starts on the shard that the other ends on
			mover := far.connect()
			clients.repeat(func(int) error {
				return mover.tryAll("BEGIN", fmt.Sprintf("SELECT SLEEP(0.05), balance FROM t WHERE id = %d", 3*from),
					fmt.Sprintf("SELECT balance FROM t WHERE id = %d", 3-3*from), "COMMIT")
			})
		}
		reader := far.connect()
		clients.repeat(func(int) error {
			count, err := reader.tryText("SELECT COUNT(*), SLEEP(0.01) FROM t")
			if errorNumber(err) == 1412 || count == "4 0" || count == "0 0" {
				return nil
			}
			return fmt.Errorf("got %q, %w", count, err)
		})
		clients.await(1)
		c.exec("ALTER TABLE t MODIFY balance BIGINT")
		clients.await(1)
		c.exec("TRUNCATE t")
		clients.await(1)
	})
}

func TestAWriteThatComesDuringAnAlterCannotTearIt(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: id, algorithm: mod}").serve()
		c, writer := g.connect(), g.connect()
		c.exec("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (0, 1)")
		writer.exec("BEGIN", "INSERT INTO t VALUES (3, 1000)")
		const alter = "ALTER TABLE t MODIFY v TINYINT"
		done := c.start(alter)
		g.isWaiting(alter, done)
		g.shard(3).sees("1", "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND STATE LIKE '%metadata lock'")
		writer.exec("COMMIT")
		equal(t, errorNumber(<-done), 1264)
		g.shardsAgreeOn("t")
	})
}

func TestDDLCarriesOnAfterItLosesAConnection(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, n := s.cluster(t, bankTable).openBank().serveThrough()
		c := g.connect()
		for i, after := range []bool{false, true} {
			alter := fmt.Sprintf("ALTER TABLE t ADD c%d INT, ADD INDEX (balance)", i)
			n.set(alter, after, func(first *link) {
				first.cut()
				n.trap = &trap{prefix: alter + " ", after: after, spring: (*link).cut, sprung: make(chan struct{})}
			})
			c.exec(alter + " /* once */, ALGORITHM = DEFAULT")
			g.shardsAgreeOn("t")
		}
		equal(t, strings.Count(c.text("SHOW CREATE TABLE t"), "KEY `balance"), 2)
		n.set("TRUNCATE", true, func(*link) { n.cutAll() })
		c.exec("TRUNCATE t")
		equal(t, g.onShards("SELECT * FROM t"), []string{"", "", "", ""})
	})
}

func TestDDLOnAShardThatIsSetUpDifferently(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		options := []string{"--character-set-server=latin2", "--collation-server=latin2_bin", "--default-storage-engine=MyISAM"}
		if s.flavor == sandbox.MySQL {
			options = append(options, "--sql-generate-invisible-primary-key=ON")
		}
		odd := s.spares(t, 1, options...)[0]
		g := s.cluster(t, "t: {key: id, algorithm: mod}\nloose: {global: true}\nnew: {global: true}\nfar: {shard: s1}", s.servers[0], odd).serve()
		w, c := g.twin(), g.connect()
		w.alike("CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(9)) ENGINE = InnoDB", "CREATE TABLE far (id INT PRIMARY KEY, name TEXT) ENGINE = InnoDB",
			"CREATE TABLE loose (id INT PRIMARY KEY) AS SELECT id, name FROM t", "ALTER TABLE t ADD note TEXT",
			"INSERT INTO t VALUES (0, 'Ж', 'Ж'), (1, 'Ж', 'Ж')", "SELECT * FROM t WHERE name = 'ж'",
			"SHOW CREATE TABLE far", "CREATE PROCEDURE one() SELECT 1")
		g.shardsAgreeOn("t")
		g.shardsAgreeOn("loose")
		g.changesNothing(c, refused, "CREATE PROCEDURE greet(name VARCHAR(9)) SELECT name")
		if s.flavor == sandbox.MariaDB {
			g.changesNothing(c, refused, "ALTER TABLE t CHARSET = DEFAULT", "CREATE TABLE new (name TEXT) CHARSET = DEFAULT")
		} else { // an ordinary account cannot turn the generated keys off
			g.changesNothing(c, refused, "CREATE TABLE new (name TEXT)")
		}

		_, err := odd.Root.Exec("SET GLOBAL read_only = 1")
		must(t, err)
		g.changesNothing(c, 1290, "TRUNCATE t", "ALTER TABLE t DROP note", "DROP TABLE t", "CREATE TABLE new (id INT PRIMARY KEY)", "DROP PROCEDURE one",
			"CREATE PROCEDURE p() DO 1")
		equal(t, g.onShards("SELECT ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE()"), []string{"one", "one"})

		odd.Kill()
		for _, sql := range []string{"TRUNCATE t", "ALTER TABLE t DROP note", "DROP TABLE t"} {
			equal(t, c.try(sql) != nil, true)
		}
		g.shard(0).expect("0 Ж Ж", "SELECT * FROM t")
	})
}

func TestAProgramThatOneShardRejectsIsUndone(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "").serve()
		g.shard(2).exec("CREATE PROCEDURE p() SELECT 'theirs'")
		g.connect().fails(1304, "CREATE PROCEDURE p() SELECT 'ours'")
		equal(t, g.onShards("SELECT COUNT(*) FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE()"), []string{"0", "0", "1", "0"})
	})
}

func TestAProgramThatCannotBeDroppedEverywhereIsRestored(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, n := s.cluster(t, "").serveThrough()
		c := g.connect()
		c.exec("SET sql_mode = 'PIPES_AS_CONCAT'", `CREATE PROCEDURE p() SELECT 'Ж\'' || 'x'`, "SET sql_mode = ''")
		n.set("DROP PROCEDURE IF EXISTS", false, (*link).cut) // on the second shard
		c.fails(1430, "DROP PROCEDURE p", "s1")
		equal(t, g.onShards("CALL p"), slices.Repeat([]string{"Ж'x"}, 4))
	})
}

func TestChangesThatNoRowCanDefeatCopyNone(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, n := s.cluster(t, bankTable).openBank().serveThrough()
		c := g.connect()
		copies := func(sql string) bool {
			return slices.ContainsFunc(n.sent(func() { c.exec(sql) }), func(sent string) bool {
				return strings.HasPrefix(sent, "INSERT INTO _shardgate_trial") && !strings.HasSuffix(sent, "LIMIT 1")
			})
		}
		for _, sql := range []string{
			"ALTER TABLE t ADD name VARCHAR(9) NOT NULL DEFAULT '', ALGORITHM = INSTANT", "CREATE INDEX i ON t (name)",
			"ALTER TABLE t CHANGE name title VARCHAR(20)",
			"ALTER TABLE t DROP INDEX i, DROP title", "ALTER TABLE t DISABLE KEYS",
		} {
			if copies(sql) {
				t.Errorf("%s has copied the table", sql)
			}
		}
		equal(t, copies("ALTER TABLE t MODIFY balance SMALLINT"), true)
	})
}

func TestANewTableIsNeverSeenUnfilled(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, bankTable+"\nspread: {key: id, algorithm: mod}").openBank().serve()
		c, other := g.connect(), g.serve().connect()
		for _, table := range []string{"spread", "whole"} {
			done := c.start("CREATE TABLE " + table + " SELECT id, SLEEP(0.1) AS nap FROM t")
			var count string
			eventually(t, func() (err error) {
				count, err = other.tryText("SELECT COUNT(*) FROM " + table)
				return err
			})
			must(t, <-done)
			equal(t, count, "4")
		}
	})
}
