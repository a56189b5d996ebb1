package test

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/sandbox"
	"shardgate/internal/wire"
)

// describeOK shows all of an OK packet but the flags about plans, and all of an error but its text.
func describeOK(payload []byte) string {
	if wire.IsError(payload) {
		return fmt.Sprint("error ", wire.ParseError(payload).Code)
	}
	affected, _, n := mysql.LengthEncodedInt(payload[1:])
	id, _, m := mysql.LengthEncodedInt(payload[1+n:])
	rest := payload[1+n+m:]
	const shown = mysql.SERVER_STATUS_IN_TRANS | mysql.SERVER_STATUS_AUTOCOMMIT | mysql.SERVER_SESSION_STATE_CHANGED
	return fmt.Sprintf("affected %d, id %d, status %x, warnings %d, %q", affected, id, binary.LittleEndian.Uint16(rest)&shown, rest[2], rest[4:])
}

func TestOKPacketsReportTheSessionAsAServerDoes(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: id, algorithm: mod}").serve()
		for _, claims := range []uint32{mysql.CLIENT_SESSION_TRACK, 0} {
			proxy, oracle := g.rawPair(claims)
			equal(t, describeOK(proxy.welcome), describeOK(oracle.welcome))
			alike := func(command byte, body string) {
				t.Helper()
				proxy.send(command, []byte(body))
				oracle.send(command, []byte(body))
				if got, want := describeOK(proxy.read()), describeOK(oracle.read()); got != want {
					t.Errorf("%d %s:\n got %s\nwant %s", command, body, got, want)
				}
			}
			statements := []string{
				"CREATE TABLE t (id INT PRIMARY KEY, n INT)", "SET NAMES latin1", "INSERT INTO t VALUES (1, 1), (2, 2)", "SET NAMES latin1", "UPDATE t SET n = 2",
				"SET character_set_results = NULL", "SET CHARACTER SET utf8mb4", "SET time_zone = '+02:00', @x = 1", "SET time_zone = 'nowhere'", "SET sql_mode = ''",
				"SET autocommit = 0", "SET autocommit = 1", "USE " + g.name, "PREPARE s FROM 'SET NAMES utf8mb4'", "EXECUTE s",
				"SET session_track_system_variables = 'sql_mode,foreign_key_checks'", "SET sql_mode = 'ANSI_QUOTES'", "SET foreign_key_checks = 0", "SET NAMES ascii",
				"SET autocommit = 1", "SET session_track_schema = 0", "USE " + g.name, "SET session_track_schema = 1", "DROP TABLE t",
			}
			if s.flavor == sandbox.MariaDB {
				statements = append(statements, "SET session_track_system_variables = 'tx_isolation'", "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
			}
			for _, statement := range statements {
				alike(mysql.COM_QUERY, statement)
			}
			alike(mysql.COM_INIT_DB, g.name)
			alike(mysql.COM_PING, "")
			alike(mysql.COM_QUERY, "SET NAMES latin1")
			alike(mysql.COM_RESET_CONNECTION, "")
			for _, c := range []*rawClient{proxy, oracle} {
				_, err := c.query("SET session_track_state_change = 1")
				must(t, err)
			}
			for _, statement := range []string{"SET @x = 2", "DO 1", "USE " + g.name} {
				alike(mysql.COM_QUERY, statement)
			}
		}
	})
}

func TestAFunctionsNameMayStandApartUnderIgnoreSpace(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: id, algorithm: mod}").serve()
		proxy, oracle := g.rawPair(mysql.CLIENT_IGNORE_SPACE)
		for _, statement := range []string{
			"CREATE TABLE t (id INT PRIMARY KEY, position INT, count INT)",
			"INSERT INTO t VALUES (1, 1, CAST ('1' AS SIGNED)), (CAST ('2' AS SIGNED), 5, 2), (3, 5, 3)",
			"SELECT COUNT (*), SUM\n(id), MAX (position), AVG (count) FROM t",
			"SELECT position, GROUP_CONCAT (id ORDER BY id) FROM t GROUP BY position ORDER BY MIN (id)",
			"SELECT COUNT (DISTINCT a.position), TRIM (MIN (b.id)) FROM t a JOIN t b ON a.count = b.id",
			"SELECT SUBSTRING ('abc', id), NOW () = NOW () FROM t ORDER BY id LIMIT 1, 1",
			"UPDATE t SET id = id + CAST (10 AS SIGNED) WHERE count = (SELECT MAX (count) FROM (SELECT count FROM t) x)", "SELECT * FROM t ORDER BY id",
			"SELECT @@sql_mode LIKE '%IGNORE_SPACE%'", "SET sql_mode = ''", "SELECT COUNT (*) FROM t",
		} {
			var answers [2]string
			for i, c := range []*rawClient{proxy, oracle} {
				c.send(mysql.COM_QUERY, []byte(statement))
				columns, rows, _, err := c.result()
				answers[i] = fmt.Sprintf("%s: %q %d", statement, rows, wire.Code(err))
				for _, column := range columns {
					answers[i] += " " + string(column.Name)
				}
			}
			equal(t, answers[0], answers[1])
		}
	})
}
