package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

// An exactColumn is a type, awkward values of it, and SQL over @ that tells any two values apart.
type exactColumn struct {
	definition, shown string
	values            []string
}

// jsonTypesUnder lists the types at a path of the document @.
func jsonTypesUnder(path string) string {
	return "(SELECT JSON_ARRAYAGG(JSON_TYPE(x)) FROM JSON_TABLE(@, '" + path + "' COLUMNS (x JSON PATH '$')) nodes)"
}

func exactColumns(flavor sandbox.Flavor) []exactColumn {
	const asBytes, asNumber, asFloat = "HEX(CAST(@ AS BINARY))", "CONCAT(@ + 0, HEX(@))", "CONCAT(@ * 1e0, ' ', ATAN2(@, -1))"
	columns := []exactColumn{
		{"FLOAT", asFloat, []string{"0.1", "-0e0", "3.402823e38", "1.4e-45", "16777217"}},
		{"DOUBLE", asFloat, []string{"0.30000000000000004", "-0e0", "1.7976931348623157e308", "5e-324", "-1e-300 * 1e-300"}},
		{"FLOAT(9, 4)", asFloat, []string{"12345.6789", "-0.00001", "0.0001"}},
		{"DECIMAL(65, 30)", asBytes, []string{"-99999999999999999999999999999999999.999999999999999999999999999999", "1e-30", "0"}},
		{"BIGINT UNSIGNED ZEROFILL", asBytes, []string{"18446744073709551615", "0", "7"}},
		{"BIT(64)", asNumber, []string{"18446744073709551615", "0", "49"}},
		{"ENUM('2', '1', '', 'é')", asNumber, []string{"1", "2", "3", "4"}},
		{"SET('2', '1', 'é') CHARSET utf16", asNumber, []string{"0", "1", "2", "7"}},
		{"SET('', 'a')", asNumber, []string{"0", "1", "2", "3"}},
		{"YEAR", asBytes, []string{"0", "2000", "1901"}},
		{"DATETIME(6)", asBytes, []string{"'0000-00-00'", "'2024-02-30 01:02:03.000001'", "'2024-00-00'", "'0000-01-01'"}},
		{"TIMESTAMP(6) NULL", "CONCAT(@, UNIX_TIMESTAMP(@))", []string{"0", "'1970-01-01 02:00:01'", "'2038-01-19 05:14:07.999999'"}},
		{"TIME(6)", asBytes, []string{"'-838:59:59'", "'-00:00:00.000001'", "'100:00:00'"}},
		{"GEOMETRY", "HEX(@)", []string{"ST_GeomFromText('POINT(1 2)', 4326)", "ST_GeomFromText('LINESTRING(0.1 0, 1 1)', 3857)", "POINT(-0e0, 0)"}},
		{"BINARY(3)", asBytes, []string{"''", "X'5c2700'", "'a '"}},
		{"LONGBLOB", asBytes, []string{"''", "X'ff00'", "'!'"}},
		{"VARCHAR(3) CHARSET utf8mb4", asBytes, []string{"X'efbfbf00'", "'a '", "'🙂'"}},
		{"VARCHAR(3) CHARSET utf8mb3", asBytes, []string{"X'efbfbf'", "'é'"}},
		{"VARCHAR(3) CHARSET cp1250", asBytes, []string{"X'8198'", "'a'"}},
		{"MEDIUMTEXT CHARSET sjis", asBytes, []string{"X'955c'", "X'815f'", "X'5c'", "X'fcfc'"}},
		{"VARCHAR(3) CHARSET ucs2", asBytes, []string{"X'd800'", "X'4142'", "'a'"}},
		{"CHAR(3) CHARSET utf32", asBytes, []string{"'🙂'", "''", "'a'"}},
		{"VARCHAR(3) CHARSET swe7", asBytes, []string{"X'5b7b'", "'a'"}},
	}
	if flavor == sandbox.MariaDB {
		return append(columns,
			exactColumn{"UUID", "CONCAT(@)", []string{"'123e4567-e89b-12d3-a456-426655440000'", "'018f4fae-7dec-71d0-a765-00a0c91e6b00'"}},
			exactColumn{"INET6", "CONCAT(@)", []string{"'::ffff:1.2.3.4'", "X'3a3a313a323a333a343a353a363a3737'"}},
			exactColumn{"INET4", "CONCAT(@)", []string{"'49.46.49.46'", "'0.0.0.0'"}},
			exactColumn{"JSON", asBytes, []string{"JSON_OBJECT('p', 19.90)", `'[1,   2]'`}})
	}
	document := "CONCAT_WS(' ', @, JSON_TYPE(@), " + jsonTypesUnder("$**.*") + ", " + jsonTypesUnder("$**[*]") + ")"
	return append(columns, exactColumn{"JSON", document, []string{
		"JSON_OBJECT('p', 19.99)", `'{"p": 19.99}'`, "JSON_ARRAY(10.50, 10.5e0, CAST(5 AS DECIMAL), 5, -0.00001, 1 / 3, CAST(-7 AS DECIMAL))",
		`JSON_OBJECT('bb', JSON_ARRAY(JSON_ARRAY(1.5, JSON_OBJECT()), 1.5e0, JSON_OBJECT('x', 2.5e0, 'y', 2.5), 'a'), ` +
			`'a', JSON_OBJECT('', 1.0, 'é"\\\n', JSON_ARRAY()), 'c', 3.0)`,
		"JSON_ARRAY(CAST(7 AS UNSIGNED), 5000000000, 18446744073709551615, -9223372036854775808, 2147483648, 123456789012345678901234567890)",
		"'[5000000000, 2147483648, 4294967296, 1e30, 0.1]'",
		"JSON_ARRAY(0.30000000000000004e0, 1.7976931348623157e308, 5e-324, -0e0, 9007199254740993e0, 0.9999999999999999e0, 2.2250738585072011e-308, 1e15)",
		"JSON_ARRAY(DATE '2024-02-29', '2024-02-29', TIME '-23:59:59.5', TIMESTAMP '2024-01-01 00:00:00.000001', DATE '0000-00-00', DATE '2024-02-30')",
		`JSON_ARRAY(X'00ff', 'base64:type15:AP8=', CAST(REPEAT('x', 200) AS BINARY), TRUE, NULL, 'it''s "\\ \0 🙂')`,
		"(SELECT JSON_OBJECT('ts', ts, 'bits', JSON_ARRAY(b1, b64), 'bytes', JSON_ARRAY(bn, tb, bl, mb, lb)) FROM kinds)",
		"CAST(1.50 AS JSON)", "CAST(DATE '2024-01-01' AS JSON)", "CAST(X'00' AS JSON)", "'null'", `'"!"'`, "'true'", "'0.1'", "'7'",
		strings.Repeat("JSON_ARRAY(", 99) + "1.0" + strings.Repeat(")", 99),
	}})
}

// An exactRig has the same rows of awkward values in the table t, behind the proxy and on the oracle.
type exactRig struct {
	*runningProxy
	columns       []exactColumn
	proxy, oracle *client
}

const exactSettings = "SET sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES', time_zone = '+02:00'"

func (g *runningProxy) exactRig(columns []exactColumn) *exactRig {
	r := &exactRig{g, columns, g.connect(), connect(g.T, g.oracleDSN())}
	var definitions, rows []string
	for i, column := range columns {
		definitions = append(definitions, fmt.Sprint("c", i, " ", column.definition))
	}
	r.both(exactSettings, "CREATE TABLE t (id INT, k INT, "+strings.Join(definitions, ", ")+", PRIMARY KEY (id, k))",
		"CREATE TABLE u (id INT, k INT, "+strings.Join(definitions, ", ")+")")
	// The rows go straight to the two shards, so that they owe nothing to the proxy.
	for shard, session := range []*client{g.shard(0), g.shard(1), r.oracle} {
		rows = nil
		for id := range 24 {
			row := fmt.Sprint(id, ", ", id)
			for _, column := range columns {
				row += ", " + append(slices.Clip(column.values), "NULL")[id%(len(column.values)+1)]
			}
			if session == r.oracle || id%2 == shard {
				rows = append(rows, "("+row+")")
			}
		}
		session.exec(exactSettings,
			"CREATE TEMPORARY TABLE kinds (ts TIMESTAMP(3), b1 BIT(1), b64 BIT(64), bn BINARY(4), tb TINYBLOB, bl BLOB, mb MEDIUMBLOB, lb LONGBLOB)",
			"INSERT INTO kinds VALUES ('2024-01-01 01:02:03.5', 1, 18446744073709551615, X'ff', 't', '', X'00', 'l')",
			"INSERT INTO t VALUES "+strings.Join(rows, ", "))
	}
	return r
}

func (r *exactRig) both(statements ...string) {
	r.Helper()
	r.oracle.exec(statements...)
	r.proxy.exec(statements...)
}

func (r *exactRig) shown(i int, name string) string {
	return strings.ReplaceAll(r.columns[i].shown, "@", name)
}

// storesAlike compares what the shards and the oracle hold, without the proxy.
func (r *exactRig) storesAlike(table, after string) {
	r.Helper()
	shards := []*client{r.shard(0), r.shard(1), r.shard(2)}
	for i, column := range r.columns {
		query := fmt.Sprintf("SELECT id, k, %s FROM %s", r.shown(i, fmt.Sprint("c", i)), table)
		var got []string
		for _, shard := range shards {
			if shard.try("DO (SELECT 1 FROM "+table+" LIMIT 1)") == nil { // the third has no tables before a move
				shard.exec(exactSettings)
				got = append(got, strings.Split(shard.text(query), "; ")...)
			}
		}
		got = slices.DeleteFunc(got, func(row string) bool { return row == "" })
		r.sameValues(column.definition+" after "+after, got, strings.Split(r.oracle.text(query), "; "))
	}
}

func (r *exactRig) sameValues(what string, got, want []string) {
	r.Helper()
	slices.Sort(got)
	slices.Sort(want)
	equal(r.T, len(got), len(want))
	for n := range min(len(got), len(want)) {
		if got[n] != want[n] {
			r.Errorf("%s:\n got %.400s\nwant %.400s", what, got[n], want[n])
			return
		}
	}
}

func TestValuesOfEveryTypeCrossShardsUnchanged(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, ops := s.growing(t, "t: {key: k, algorithm: mod}\nu: {key: k, algorithm: mod}")
		r := g.exactRig(exactColumns(s.flavor))
		var names, assignments []string
		for i := range r.columns {
			names, assignments = append(names, fmt.Sprint("c", i)), append(assignments, fmt.Sprintf("a.c%d = b.c%[1]d", i))
		}
		for _, step := range []struct{ table, statement string }{
			{"t", "UPDATE t SET k = k + 1"},
			{"u", "INSERT INTO u SELECT id, k + 1, " + strings.Join(names, ", ") + " FROM t"},
			{"u", "UPDATE u SET k = k + 1"}, // which has no primary key to find a row by
			{"t", "UPDATE t a JOIN u b ON b.id = (a.id + 1) % 24 SET " + strings.Join(assignments, ", ")},
		} {
			r.both(step.statement)
			r.storesAlike(step.table, step.statement[:min(30, len(step.statement))])
		}
		for i, column := range r.columns {
			query := "SELECT a.id, " + r.shown(i, fmt.Sprint("b.c", i)) + " FROM t a JOIN t b ON b.id = a.id + 1 OR b.id + 23 = a.id"
			r.sameValues(column.definition+" in a join", strings.Split(r.proxy.text(query), "; "), strings.Split(r.oracle.text(query), "; "))
		}
		last := len(r.columns) - 1 // which is JSON
		for _, query := range []string{
			"SELECT id, %s, COUNT(*), RANK() OVER (ORDER BY id) FROM t GROUP BY id, k",
			"SELECT id + 0, %s, SUM(k), RANK() OVER (ORDER BY SUM(k)) FROM t GROUP BY id + 0",
			"SELECT %s, MAX(k), RANK() OVER (ORDER BY MAX(k)) FROM t WHERE id = 2",
			"SELECT %s, RANK() OVER (ORDER BY id) FROM (SELECT * FROM t ORDER BY -id LIMIT 20) t",
		} {
			const types = "CONCAT_WS(' ', @, JSON_TYPE(@), JSON_TYPE(JSON_EXTRACT(@, '$.p')), JSON_TYPE(JSON_EXTRACT(@, '$[0]')))"
			query = fmt.Sprintf(query, strings.ReplaceAll(types, "@", fmt.Sprint("c", last)))
			r.sameValues(query, strings.Split(r.proxy.text(query), "; "), strings.Split(r.oracle.text(query), "; "))
		}
		r.both("DROP TABLE u", "CREATE TABLE u (k INT PRIMARY KEY)") // a move needs one
		ops.exec("RESHARD START")
		ops.completesMove()
		r.storesAlike("t", "a move")
	})
}

func TestUserVariablesKeepValuesOfEveryType(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, _ := s.growing(t, "t: {key: k, algorithm: mod}\nu: {key: k, algorithm: mod}")
		r := g.exactRig(exactColumns(s.flavor))
		var names, variables, shown []string
		for i := range r.columns {
			names, variables = append(names, fmt.Sprint("c", i)), append(variables, fmt.Sprint("@v", i))
			shown = append(shown, fmt.Sprintf("IFNULL(CONCAT(HEX(CAST(@v%d AS BINARY)), COLLATION(@v%[1]d)), 'NULL')", i))
		}
		for k := range 6 {
			r.both(fmt.Sprintf("SELECT %s INTO %s FROM t WHERE k = %d", strings.Join(names, ", "), strings.Join(variables, ", "), k))
			query := fmt.Sprintf("SELECT CONCAT_WS('|', %s) FROM t WHERE k = %d", strings.Join(shown, ", "), k+1) // on the other shard
			got, want := strings.Split(r.proxy.text(query), "|"), strings.Split(r.oracle.text(query), "|")
			for i, column := range r.columns {
				r.sameValues(column.definition, got[i:i+1], want[i:i+1])
			}
		}
	})
}

func TestJSONWithManyTimestampsOrNoLiteral(t *testing.T) {
	t.Parallel()
	g := sites[0].start(t).cluster(t, "t: {key: id, algorithm: mod}\nu: {key: id, algorithm: mod}").serve()
	c := g.connect()
	c.exec("CREATE TABLE t (id INT PRIMARY KEY, ts TIMESTAMP DEFAULT '2024-01-01', j JSON)", "CREATE TABLE u (id INT PRIMARY KEY, j JSON)",
		"INSERT INTO t (id)"+valuesUpTo(200, "#"), "UPDATE t SET j = JSON_OBJECT('at', ts)", "INSERT INTO u SELECT id + 1, j FROM t", "SET NAMES binary",
		"UPDATE u SET id = id + 1001", "SET NAMES utf8mb4")
	c.expect("TIMESTAMP 200", "SELECT JSON_TYPE(j->'$.at') AS type, COUNT(*) FROM u GROUP BY type")

	c.exec("UPDATE t SET j = JSON_ARRAY(TIME '100:00:00') WHERE id = 1", "UPDATE t SET j = JSON_ARRAY(TIME '31:00:00') WHERE id = 2")
	if c.text("SELECT j->>'$[0]' >= '32' OR j->>'$[0]' LIKE '100%' FROM t WHERE id = 1") == "1" {
		c.fails(refused, "UPDATE t SET id = 1002 WHERE id = 1", "TIME")
	}
	c.exec("UPDATE t SET id = 1003 WHERE id = 2")
	c.expect(`["31:00:00.000000"] TIME`, "SELECT j, JSON_TYPE(j->'$[0]') FROM t WHERE id = 1003")
}

func TestAValueOverThePacketLimitIsNotLost(t *testing.T) {
	t.Parallel()
	g, ops := sites[1].start(t).growing(t, "t: {key: id, algorithm: mod}")
	c := g.connect()
	c.exec("CREATE TABLE t (id INT PRIMARY KEY, body LONGTEXT CHARSET utf32)",
		"INSERT INTO t VALUES (2, REPEAT('x', @@max_allowed_packet DIV 4 + 1))")
	c.fails(refused, "UPDATE t SET id = 3", "max_allowed_packet")
	ops.exec("RESHARD START")
	eventually(t, func() error {
		if status := ops.text("SHOW RESHARD"); !strings.HasPrefix(status, "failed") && !strings.HasPrefix(status, "ready") {
			return fmt.Errorf("SHOW RESHARD says %q", status)
		}
		return nil
	})
	equal(t, strings.Contains(ops.text("SHOW RESHARD"), "max_allowed_packet"), true)
	c.expect("2 1", "SELECT id, LENGTH(body) > @@max_allowed_packet FROM t")
}
