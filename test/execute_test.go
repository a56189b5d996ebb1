package test

import (
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

// execute prepares a statement anew, since MySQL keeps the types of one execution for the next.
func (w *twin) execute(sql, using string) {
	w.Helper()
	w.alike("PREPARE p FROM '" + strings.ReplaceAll(sql, "'", "''") + "'")
	if grade, _ := w.Compare("EXECUTE p USING "+using, strings.Contains(sql, "ORDER BY"), nil); grade.Verdict != "same" {
		w.Errorf("%s with %s: %s %s", sql, using, grade.Verdict, grade.Detail)
	}
}

func TestExecutePassesParametersAndNotLiterals(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: id, algorithm: mod}\nparts: {key: id, algorithm: hash, split: 2}\ncopied: {global: true}")
		g := c.serve()
		w := g.twin()
		const columns = " (id INT PRIMARY KEY, n INT, s VARCHAR(9), d DATE)"
		w.agree("CREATE TABLE t"+columns, "CREATE TABLE parts"+columns, "CREATE TABLE copied"+columns, "CREATE VIEW v AS SELECT id, n FROM t",
			"CREATE PROCEDURE twice(a INT, OUT b INT) BEGIN SELECT a; SET b = 2 * a; END",
			"INSERT INTO t VALUES (1, 9, 'a', '2020-01-01'), (2, 8, 'B', '2020-01-02'), (3, 7, '1x', NULL)",
			"SET @i = 2, @neg = -2, @u = CAST(2 AS UNSIGNED), @m = 1.50, @whole = CAST(2 AS DECIMAL), @f = 1.5e0, @z = NULL",
			"SET @s = 'b', @n = '2', @d = '2020-01-02', @empty = '', @bytes = X'62', @accent = 'é''\\\\', @latin = _latin1 X'E9'")
		values := strings.Fields("@i @neg @u @m @whole @f @z @s @n @d @empty @bytes @accent")
		if s.flavor == sandbox.MariaDB {
			values = append(values, "DATE '2020-01-02'", "TIME '-30:00:00.5'", "TIMESTAMP '2020-01-02 10:00:00.500'", "CAST(1.1 AS FLOAT)")
		}
		for _, sql := range []string{
			"SELECT ?", "SELECT ? - 3 AS x", "SELECT n / ? AS x FROM t WHERE id = 1", "SELECT IFNULL(d, ?) AS x FROM t WHERE id = 3",
			"SELECT id FROM t WHERE s = ? ORDER BY id", "SELECT id, n FROM t ORDER BY ?, id",
		} {
			for _, value := range values {
				w.execute(sql, value)
			}
		}

		strs := []string{"'é' COLLATE utf8mb4_bin", "_latin1 X'E9' COLLATE latin1_bin", "CONVERT('é' USING utf16)", "'B' COLLATE utf8mb4_unicode_ci"}
		for _, connection := range []string{"latin1_german1_ci", "utf8mb4_general_ci"} {
			for _, value := range strs {
				w.alike("SET collation_connection = utf8mb4_general_ci", "SET @v = "+value, "SET collation_connection = "+connection)
				w.execute("SELECT COLLATION(?) AS c, HEX(?) AS h, ? = UPPER(?) AS same FROM t WHERE id = 1", "@v, @v, @v, @v")
				w.execute("SELECT id, ? = 'b' AS same FROM t WHERE s <> ? ORDER BY id", "@v, @v")
			}
		}

		w.alike("CREATE TEMPORARY TABLE own (n INT)", "BEGIN")
		for _, run := range [][2]string{
			{"SELECT a.id, b.n + ? AS x FROM t a JOIN t b ON a.n = b.id + 6 WHERE b.s <> ? ORDER BY a.id", "@m, @s"},
			{"SELECT SUM(n), COUNT(*) FROM t WHERE id IN (?, ?, 3)", "@i, @n"},
			{"SELECT * FROM v WHERE n > ? ORDER BY id LIMIT ?", "@m, @i"},
			{"INSERT INTO t VALUES (? + 10, ?, ?, ?), (21, 0, ?, NULL)", "@i, @neg, @accent, @d, @latin"},
			{"INSERT INTO parts SELECT id, n + ?, s, d FROM t", "@i"},
			{"INSERT INTO copied (id, s) VALUES (?, ?)", "@i, @s"},
			{"INSERT INTO own VALUES (?)", "@i"},
			{"UPDATE parts SET s = ? WHERE n > ?", "@s, @i"},
			{"UPDATE t SET id = id + ? + 1 WHERE id = ?", "@i, @i"},
			{"DELETE FROM parts WHERE n > ? ORDER BY n, id LIMIT ?", "@i, @i"},
			{"SET @sum = ? + 1", "@i"},
			{"SELECT n INTO @found FROM t WHERE id = ? - 1", "@i"},
			{"SELECT GET_LOCK(?, 0) AS a, RELEASE_LOCK(?) AS b", "@d, @d"},
			{"CALL twice(?, ?)", "@i, @out"},
		} {
			w.execute(run[0], run[1])
			w.alike("SELECT ROW_COUNT()")
		}
		w.alike("COMMIT", "SELECT * FROM t", "SELECT * FROM parts", "SELECT * FROM copied", "SELECT * FROM own", "SELECT @sum, @found, @out")
		w.execute("CREATE TABLE made AS SELECT id FROM t WHERE n > ?", "@i")
		w.alike("SELECT * FROM made")

		c.extra = "pool: {max_connections: 1}"
		g = c.serve()
		g.connect().exec("PREPARE p FROM 'SELECT ? FROM t WHERE id = 1'", "EXECUTE p USING @unset", "SET @v = 'secret'", "EXECUTE p USING @v")
		next := g.connect()
		next.exec("SET @v = 'secret'")
		next.expect("NULL NULL", "SELECT @_shardgate_0, @_shardgate_sql FROM t WHERE id = 1")
	})
}
