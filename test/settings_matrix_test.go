package test

import (
	"fmt"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

// A setup is the way in which somebody runs a server.
type setup struct {
	name           string
	options        []string
	globals        string // assignments for both flavors
	mysql, mariaDB string // further ones for each
}

var (
	regional = setup{
		name: "regional",
		globals: `time_zone = '-05:00', character_set_server = latin1, lc_messages = de_DE, lc_time_names = fr_FR, div_precision_increment = 8,
			default_week_format = 3, sql_mode = 'ANSI,STRICT_ALL_TABLES,NO_BACKSLASH_ESCAPES', init_connect = 'SET time_zone = ''+09:00'', NAMES utf8mb4, @region = 7'`,
		mysql:   "transaction_isolation = 'READ-COMMITTED', sql_generate_invisible_primary_key = ON",
		mariaDB: "tx_isolation = 'READ-COMMITTED', explicit_defaults_for_timestamp = OFF",
	}
	guarded = setup{
		name: "guarded",
		globals: `sql_select_limit = 4, max_join_size = 100000, sql_safe_updates = ON, group_concat_max_len = 16, max_error_count = 2, sql_quote_show_create = OFF,
			sql_auto_is_null = ON, wait_timeout = 2, net_read_timeout = 2, lock_wait_timeout = 5, max_prepared_stmt_count = 200`,
		mysql:   "max_execution_time = 20000, sql_require_primary_key = ON",
		mariaDB: "max_statement_time = 20, idle_transaction_timeout = 30",
	}
	manual = setup{
		name:    "manual commits, folded names",
		options: []string{"--lower-case-table-names=1"},
		globals: "autocommit = OFF, sql_mode = '', default_tmp_storage_engine = MyISAM, foreign_key_checks = ON, unique_checks = OFF",
		mysql:   "transaction_isolation = 'SERIALIZABLE'",
		mariaDB: "tx_isolation = 'SERIALIZABLE'",
	}
)

func (s *site) setUp(t *testing.T, how setup) *sandbox.Server {
	server := s.spares(t, 1, how.options...)[0]
	server.Root.SetMaxIdleConns(0) // so that it meets none of the time-outs
	more := map[sandbox.Flavor]string{sandbox.MySQL: how.mysql, sandbox.MariaDB: how.mariaDB}[s.flavor]
	_, err := server.Root.Exec("SET GLOBAL " + how.globals + ", " + more)
	must(t, err)
	return server
}

// The oracle is on the home shard's server, and has the proxy's account.
func TestServersAsPeopleSetThemUp(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		on := func(home, other *sandbox.Server) func(*testing.T) {
			return func(t *testing.T) {
				(&site{flavor: s.flavor, box: s.box, servers: []*sandbox.Server{home, other}}).workOneDay(t)
			}
		}
		for _, how := range []setup{regional, guarded, manual} {
			t.Run(how.name, func(t *testing.T) {
				server := s.setUp(t, how)
				t.Run("all shards", on(server, server))
				if how.options == nil {
					t.Run("the home shard", on(server, s.servers[0]))
					t.Run("another shard", on(s.servers[0], server))
				}
			})
		}
	})
}

const dayRules = "people: {key: id, algorithm: %s}\nvisits: {key: person, algorithm: %[1]s}\nplaces: {global: true}\ntags: {key: name, algorithm: hash, virtual_nodes: 32, split: 2}"

var daySchema = []string{
	"CREATE TABLE places (id INT PRIMARY KEY, name VARCHAR(20), opened TIMESTAMP NULL)",
	"CREATE TABLE people (id INT PRIMARY KEY, name VARCHAR(20), born DATE, seen TIMESTAMP NULL, a INT, b INT, last VARCHAR(9) DEFAULT 'kept')",
	`CREATE TABLE visits (id INT AUTO_INCREMENT PRIMARY KEY, person INT NOT NULL, place INT, paid DECIMAL(9, 2), at TIMESTAMP NULL,
		FOREIGN KEY (person) REFERENCES people (id) ON DELETE CASCADE, FOREIGN KEY (place) REFERENCES places (id))`,
	"CREATE TABLE tags (name VARCHAR(20) PRIMARY KEY, uses INT)",
	"CREATE TABLE Notes (id INT AUTO_INCREMENT PRIMARY KEY, body VARCHAR(20))",
	"CREATE VIEW spending AS SELECT person, SUM(paid) AS paid FROM visits GROUP BY person",
	"INSERT INTO places VALUES (1, 'café', '2020-06-01 12:00:00'), (2, 'it''s', NULL)",
	"INSERT INTO Notes (body) VALUES ('née')",
}

var dayQueries = []string{
	"SELECT * FROM people ORDER BY id", "SELECT * FROM people ORDER BY id LIMIT 100",
	"SELECT id, HEX(name), UNIX_TIMESTAMP(seen), MONTHNAME(born), WEEK(born), id / 7, name || 'x', @region FROM people ORDER BY id LIMIT 100",
	"SELECT id, person, paid, at, UNIX_TIMESTAMP(at) FROM visits ORDER BY id DESC LIMIT 100",
	"SELECT COUNT(*), AVG(paid), MAX(at), COUNT(DISTINCT place) FROM visits",
	"SELECT place, AVG(paid) FROM visits GROUP BY place ORDER BY 2 DESC",
	"SELECT p.name, v.at, HEX(l.name), l.opened FROM people p JOIN visits v ON v.id = p.id + 1 JOIN places l ON l.id = v.place ORDER BY v.id LIMIT 100",
	"SELECT GROUP_CONCAT(id ORDER BY id) FROM people WHERE id < 5",
	"SELECT id, RANK() OVER (ORDER BY seen DESC) FROM people ORDER BY id",
	"SELECT * FROM spending ORDER BY person", "SELECT HEX(name), uses FROM tags ORDER BY name LIMIT 100", "SELECT id, HEX(body) FROM Notes",
	"SELECT COUNT(*) FROM visits WHERE id IS NULL AND person > 0",
	"SELECT COUNT(*) FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE()",
	"SHOW COLUMNS FROM people", "SELECT GET_LOCK('day', 0), RELEASE_LOCK('day')",
}

// succeed is agree for statements that must not fail.
func (w *twin) succeed(statements ...string) {
	w.Helper()
	for _, sql := range statements {
		if grade, err := w.Compare(sql, true, nil); grade.Verdict != "same" || err != nil {
			w.Fatalf("%s: %.300s\n%v %s", grade.Verdict, sql, err, grade.Detail)
		}
	}
}

// workOneDay makes a schema, writes and reads it in every way, and moves it to more shards.
func (s *site) workOneDay(t *testing.T) {
	c := s.cluster(t, "", s.servers[0], s.servers[1], s.servers[1])
	g := c.servePlacement(placement{shards: "0 1", tables: fmt.Sprintf(dayRules, "mod")})
	w := g.twin()
	w.succeed(daySchema...)
	w.succeed(dayWrites(0)...)
	w.succeed(dayQueries...)
	w.succeed("SET @other = 1", "COMMIT") // which the next borrower of its connections must not find
	w = g.twin()
	w.succeed(dayWrites(20)...)
	w.agree("INSERT INTO people (id) VALUES (21)", "INSERT INTO visits (id, person) VALUES (21, 2)", "INSERT INTO visits (person) VALUES (999)", "ROLLBACK")
	w.succeed("ALTER TABLE people MODIFY name VARCHAR(15)", "ALTER TABLE tags ADD note VARCHAR(5) DEFAULT 'é'")
	w.succeed(dayQueries...)
	w.succeed("COMMIT")

	g.save(placement{shards: "0 1 2", tables: fmt.Sprintf(dayRules, "hash, virtual_nodes: 32")})
	ops := g.admin()
	ops.exec("RESHARD START")
	ops.reaches("ready")
	g.twin().succeed(dayWrites(40)...)
	ops.exec("RESHARD SWITCH", "RESHARD FINISH")
	ops.reaches("done")
	ops.expect("", "CHECK SHARDS")
	g.twin().succeed(dayQueries...)
}

// dayWrites adds twelve people, whose ids follow base.
func dayWrites(base int) []string {
	var people, visits, tags []string
	for id := base + 1; id <= base+12; id++ {
		people = append(people, fmt.Sprintf("(%d, 'é\\\\%[1]d', '2001-01-01' + INTERVAL %[1]d MONTH, '2024-03-01 00:00:00' + INTERVAL %[1]d HOUR)", id))
		visits = append(visits, fmt.Sprintf("(%d, %[1]d, %d, %[1]d / 3, '2024-05-01 10:00:00')", id, 1+id%2))
		tags = append(tags, fmt.Sprintf("('ü%d', 1)", id))
	}
	return []string{
		"BEGIN", "INSERT INTO people (id, name, born, seen) VALUES " + strings.Join(people, ", "), "INSERT INTO visits VALUES " + strings.Join(visits, ", "), "COMMIT",
		"INSERT INTO tags (name, uses) VALUES " + strings.Join(tags, ", ") + ", ('all', 1) ON DUPLICATE KEY UPDATE uses = uses + 1",
		fmt.Sprintf("UPDATE visits SET person = person + 1 WHERE id = %d", base+1),
		fmt.Sprintf("UPDATE people SET a = id / 2, seen = seen + INTERVAL 1 DAY WHERE id BETWEEN %d AND %d", base+2, base+9),
		fmt.Sprintf("INSERT INTO people (id, name, seen) SELECT id + 1001, name, seen FROM people WHERE id BETWEEN %d AND %d LIMIT 100", base+1, base+6),
		fmt.Sprintf("UPDATE places SET opened = '2021-01-01 00:00:%02d' WHERE id = 2", base),
		fmt.Sprintf("DELETE FROM people WHERE id = %d", base+5), "COMMIT",
	}
}
