package test

import (
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

func TestLoadDataLeavesItsLastLineInItsVariables(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.setGlobal(t, "local_infile = ON")
		g := s.cluster(t, "t: {key: id, algorithm: mod}").serve()
		w := g.twin()
		w.agree("CREATE TABLE t (id INT PRIMARY KEY, n INT)", "SET @a = 'before', @b = 'before'")
		for _, load := range [][2]string{{"", ""}, {"1\tx\ty\n2\té\t\\N\n", ""}, {"3\tx\ty\n4\t\n", ""}, {"5\t\xe9\t'\n", " CHARACTER SET latin1"}} {
			w.alike(file(t, load[0])+"INTO TABLE t"+load[1]+" (id, @a, @`b`) SET n = CHAR_LENGTH(@a)", "SELECT ROW_COUNT()",
				"SELECT LEFT(HEX(@a), 9), LEFT(HEX(@b), 9), IF(@a IS NULL, NULL, CHARSET(@a))", "SELECT * FROM t")
		}

		if s.flavor == sandbox.MariaDB { // which takes bytes that are no text
			w.alike(file(t, "7\t\xff\n")+"INTO TABLE t CHARACTER SET utf8mb4 (id, @a)", "SELECT LEFT(HEX(@a), 9)")
		}

		c := g.connect()
		c.exec(file(t, "6\t"+strings.Repeat("x", 2<<20)+"\tshort\n") + "INTO TABLE t (id, @a, @b) SET n = LENGTH(@a)")
		c.expect("2097152 short", "SELECT n, @b FROM t WHERE id = 6")
		g.connect().exec("CREATE PROCEDURE measure() SELECT LENGTH(@a)")
		for _, reader := range []string{
			"SELECT @a", "SET @b = 1, @c = (1, @A = 1) = (1, 1)", "INSERT INTO t (id, n) VALUES (8, 1), (9, 2), (10, LENGTH(@a))",
			"SELECT n INTO @a FROM t WHERE id = 999", "CALL measure()",
		} {
			c.fails(1235, reader, "may read @a")
		}
		c.exec(file(t, "11\t"+strings.Repeat("x", 2<<20)+"\n")+"INTO TABLE t (id, @a) SET n = 1", "SET @b = 1, @a = 'anew'")
		c.expect("4", "CALL measure()")

		c.exec("SET @@character_set_database = binary")
		c.expect("character_set_database binary; collation_database binary", "SHOW VARIABLES LIKE 'c%_database'")
	})
}
