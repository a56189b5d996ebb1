package test

import (
	"slices"
	"strings"
	"testing"
)

func TestDDLReachesEveryShardAndEveryProxy(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: id, algorithm: mod}\np: {shard: s3}")
		a, b := c.serve().connect(), c.serve().connect()
		a.exec("CREATE TABLE "+c.name+".t (id INT PRIMARY KEY, v INT, at POINT)", "CREATE TABLE p (id INT)", "CREATE TABLE IF NOT EXISTS t (x INT)")
		a.fails(1050, "CREATE TABLE t (id INT)")
		b.exec("INSERT INTO t VALUES (1, 10, NULL), (2, 20, NULL)")
		a.exec("ALTER TABLE t MODIFY v INT FIRST, DROP at", "CREATE INDEX by_v ON t (v)")
		eventually(t, func() error { return b.try("INSERT INTO t VALUES (40, 3)") })
		equal(t, c.onShards("SELECT * FROM t FORCE INDEX (by_v)"), []string{"", "10 1", "20 2", "40 3"})
		b.expect("p; t", "SHOW TABLES")

		b.exec("BEGIN", "INSERT INTO t VALUES (0, 4)", "DROP INDEX by_v ON t", "ROLLBACK") // DDL commits
		a.expect("0", "SELECT v FROM t WHERE id = 4")
		a.exec("TRUNCATE TABLE t")
		equal(t, c.onShards("SELECT * FROM t"), []string{"", "", "", ""})
		a.exec("DROP TABLE t, p")
		equal(t, c.onShards("SHOW TABLES LIKE '_'"), []string{"", "", "", ""})
		b.fails(1146, "SELECT * FROM t", c.name+".t")
	})
}

func TestRunningDDLAgainCompletesIt(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: id, algorithm: mod}\ng: {global: true}").serve()
		c := g.connect()
		c.exec("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "CREATE TABLE g (id INT PRIMARY KEY)")
		agree := func(want bool) {
			t.Helper()
			equal(t, len(slices.Compact(g.onShards("SHOW CREATE TABLE t"))) == 1, want)
		}
		c.exec("INSERT INTO t VALUES (0, 0), (1, 1), (2, NULL), (3, 3)")
		for _, alter := range []string{
			"ALTER TABLE t MODIFY v BIGINT, ADD INDEX (v)", "ALTER TABLE t ADD w INT, ADD CONSTRAINT small CHECK (v < 9)",
			"ALTER TABLE t ADD FOREIGN KEY (w) REFERENCES g (id)",
		} {
			g.shard(0).exec(alter) // as if it had lost the other shards
			g.shard(2).exec(alter)
			agree(false)
			c.expect("1", "SELECT v FROM t WHERE id = 1")
			c.exec(alter)
			agree(true)
		}
		equal(t, strings.Count(c.text("SHOW CREATE TABLE t"), "KEY `v"), 1)

		g.shard(0).exec("ALTER TABLE t ADD x INT") // as if it had failed after the first shard
		c.expect(c.text("SELECT id, v, w FROM t ORDER BY id"), "SELECT * FROM t ORDER BY id")
		c.exec("ALTER TABLE t DROP x")
		agree(true)
		g.shard(3).exec("DROP TABLE t")
		c.exec("DROP TABLE t")
		g.shard(0).exec("CREATE TABLE t (id INT)")
		c.exec("CREATE TABLE t (id INT)")
		agree(true)
	})
}

func TestDDLThatWouldStrandRowsIsRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: id, algorithm: mod}\nh: {key: k, algorithm: hash}\nr: {key: k, algorithm: range, ranges: [{below: 5, shard: s0}]}").serve()
		c := g.connect()
		for _, create := range []string{
			"t (other INT)", "t (id VARCHAR(5))", "t (id INT) ENGINE = MyISAM", "t (a INT, id INT AS (a + 1) STORED)", "t AS SELECT 'a' AS id",
			"h (k TEXT)", "h (k DATE)", "h (k VARCHAR(5) COLLATE utf8mb4_czech_ci)", "h (k VARCHAR(5)) COLLATE utf8mb4_german2_ci", "r (k DATE)",
		} {
			c.fails(refused, "CREATE TABLE "+create)
		}
		equal(t, g.onShards("SHOW TABLES LIKE '_'"), []string{"", "", "", ""})
		c.exec("CREATE TABLE t (id INT NOT NULL UNIQUE, v INT)", "CREATE TABLE h (k INT)", "ALTER TABLE h MODIFY k VARCHAR(9) COLLATE utf8mb4_bin",
			"INSERT INTO t VALUES (1, 2)", "INSERT INTO h VALUES ('A'), ('b')", "CREATE TABLE plain (id INT)")
		before := g.onShards("SHOW CREATE TABLE t")
		for _, ddl := range []string{
			"ALTER TABLE t DROP id", "ALTER TABLE t DROP COLUMN id, ADD id INT", "ALTER TABLE t CHANGE id x INT, CHANGE v id INT",
			"ALTER TABLE t RENAME COLUMN ID TO x", "ALTER TABLE t MODIFY id TINYINT", "ALTER TABLE t MODIFY id INT UNSIGNED", "ALTER TABLE t MODIFY id CHAR(3)",
			"ALTER TABLE t ENGINE = MyISAM", "ALTER TABLE t ADD d VARCHAR(64) DEFAULT (DATABASE())", "UPDATE t SET _rowid = 2",
			"ALTER TABLE t ADD n INT PRIMARY KEY AUTO_INCREMENT", "ALTER TABLE t RENAME TO u", "RENAME TABLE t TO u",
			"RENAME TABLE plain TO r", "ALTER TABLE plain RENAME r", "ALTER TABLE h CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci", "ALTER TABLE h MODIFY k VARCHAR(9)",
		} {
			c.fails(refused, ddl)
		}
		equal(t, g.onShards("SHOW CREATE TABLE t"), before)
		c.exec("ALTER TABLE t CHANGE id id BIGINT NOT NULL, RENAME COLUMN v TO w", "ALTER TABLE h MODIFY k VARCHAR(20) COLLATE utf8mb4_bin",
			"CREATE VIEW v AS SELECT id FROM plain", "INSERT INTO v VALUES (3)", "DROP VIEW v")
		c.expect("2", "SELECT w FROM t WHERE id = 1")
		c.expect("A", "SELECT k FROM h WHERE k = 'A'")
	})
}

func TestUniqueKeysThatEachShardEnforces(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: k, algorithm: hash}\nlocal: {key: k, algorithm: mod, unique: local}").serve().connect()
		const k = "k VARCHAR(9) COLLATE utf8mb4_bin"
		c.exec("CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, "+k+", u INT, UNIQUE (u, k))", "CREATE UNIQUE INDEX fine ON t (k)")
		c.exec("ALTER TABLE t DROP CONSTRAINT fine, ADD CONSTRAINT fine UNIQUE (k, u)", "ALTER TABLE t ADD z INT, ADD CONSTRAINT positive CHECK (z > 0)",
			"ALTER TABLE t DROP CONSTRAINT positive, RENAME COLUMN z TO y")
		c.exec("CREATE TABLE local (k INT, u INT UNIQUE)", "INSERT INTO local VALUES (0, 1), (1, 1)")
		c.fails(1062, "INSERT INTO local VALUES (4, 1)")
	})
}

func TestForeignKeysAreEnforcedOrLeftOut(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, `parent: {key: id, algorithm: mod}
			child: {key: pid, algorithm: mod}
			g: {global: true}
			loose: {key: id, algorithm: mod, foreign_keys: unenforced}
			homely: {foreign_keys: unenforced}`).serve()
		c := g.connect()
		c.exec("CREATE TABLE parent (id INT PRIMARY KEY)", "CREATE TABLE g (id INT PRIMARY KEY)")
		c.exec("CREATE TABLE child (pid INT, gid INT, CHECK (gid > 0), FOREIGN KEY (pid) REFERENCES "+g.name+".parent (id) ON DELETE CASCADE)",
			"ALTER TABLE child ADD CONSTRAINT to_g FOREIGN KEY (gid) REFERENCES g (id)",
			"INSERT INTO parent VALUES (1), (2)", "INSERT INTO g VALUES (7)", "INSERT INTO child VALUES (1, 7), (2, 7)")
		c.fails(1452, "INSERT INTO child VALUES (1, 7), (3, 7)", "`"+g.name+"`.`child`")
		c.fails(1452, "INSERT INTO child VALUES (1, 8)")
		c.fails(1451, "DELETE FROM g")
		equal(t, g.onShards("SELECT * FROM g"), []string{"7", "7", "7", "7"})
		c.fails(refused, "DELETE IGNORE FROM g", "copies")
		c.fails(refused, "INSERT IGNORE INTO g VALUES (7) ON DUPLICATE KEY UPDATE id = 8", "copies")
		c.exec("DELETE FROM parent WHERE id = 1", "ALTER TABLE g ADD version INT, ADD INDEX version (version)", "ALTER TABLE g DROP version")
		c.expect("2", "SELECT pid FROM child")
		c.fails(1452, "ALTER TABLE g ADD FOREIGN KEY (id) REFERENCES parent (id)")
		c.exec("ALTER TABLE child DROP FOREIGN KEY to_g")

		for _, ddl := range []string{
			"CREATE TABLE loose (FOREIGN KEY (pid) REFERENCES parent (id), id INT, pid INT, gid INT, FOREIGN KEY (gid) REFERENCES g (id))",
			"ALTER TABLE loose ADD CONSTRAINT gone FOREIGN KEY (pid) REFERENCES parent (id) ON DELETE NO ACTION",
			"CREATE TABLE homely (pid INT REFERENCES parent (id) ON DELETE CASCADE, v INT)",
		} {
			c.exec(ddl)
			if warning := c.text("SHOW WARNINGS"); !strings.Contains(warning, "(pid) to parent could cross shards") {
				t.Errorf("%s: got the warnings %q", ddl, warning)
			}
		}
		c.exec("INSERT INTO loose VALUES (1, 99, 7)", "INSERT INTO homely VALUES (99, 1)", "ALTER TABLE loose DROP FOREIGN KEY gone")
		c.fails(1452, "INSERT INTO loose VALUES (1, 99, 8)")
	})
}
