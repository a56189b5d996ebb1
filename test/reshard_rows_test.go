package test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

// growing serves two shards, and has the file for three ready.
func (s *site) growing(t *testing.T, tables string) (*runningProxy, *client) {
	g := s.cluster(t, "").servePlacement(placement{shards: "0 1", tables: tables})
	g.save(placement{shards: "0 1 2", tables: tables})
	return g, g.admin()
}

func (c *client) completesMove() {
	c.t.Helper()
	c.reaches("ready")
	c.exec("RESHARD SWITCH", "RESHARD FINISH")
	c.reaches("done")
	c.expect("", "CHECK SHARDS")
}

// valuesUpTo returns VALUES for n rows, in whose pattern # is the row's number.
func valuesUpTo(n int, pattern string) string {
	rows := make([]string, n)
	for i := range rows {
		rows[i] = "(" + strings.ReplaceAll(pattern, "#", fmt.Sprint(i+1)) + ")"
	}
	return " VALUES " + strings.Join(rows, ", ")
}

func TestAMoveKeepsValuesAndFollowsKeysOfEveryType(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		columns := append(typedColumns(s.flavor),
			typedColumn{name: "bn", definition: "BINARY(4)", values: []string{"''", "X'0100'", "'abcd'"}},
			typedColumn{name: "mu", definition: "MEDIUMINT UNSIGNED", values: []string{"1", "16777215"}},
			typedColumn{name: "b64", definition: "BIT(64)", values: []string{"1", "18446744073709551615"}},
			typedColumn{name: "u16", definition: "VARCHAR(3) CHARSET utf16", values: []string{"'a'", "'中🙂'"}})
		if s.flavor == sandbox.MariaDB {
			columns = append(columns,
				typedColumn{name: "uu", definition: "UUID", values: []string{"'123e4567-e89b-12d3-a456-426655440000'", "'f81d4fae-7dec-41d0-a765-00a0c91e6b00'"}},
				typedColumn{name: "ip", definition: "INET6", values: []string{"'2001:db8::'", "'::1'"}})
		}
		g, ops := s.growing(t, "t0: {key: n, algorithm: mod}\nt1: {key: n, algorithm: mod}\nt2: {key: n, algorithm: mod}")
		w, random := g.twin(), rand.New(rand.NewPCG(*seed, 0))
		w.agree("SET sql_mode = '', time_zone = '+02:00'")
		var inserts, changes, reads []string
		for i, some := range slices.Collect(slices.Chunk(columns, (len(columns)+2)/3)) {
			var declared, key, rows []string
			for _, c := range some {
				declared = append(declared, c.name+" "+strings.TrimSuffix(c.definition, " NULL"))
				key = append(key, c.name)
				if c.name == "bl" || c.name == "tx" {
					key[len(key)-1] += "(8)"
				}
			}
			for n := range 1600 {
				var row []string
				for _, c := range some {
					row = append(row, c.values[random.IntN(len(c.values))])
				}
				rows = append(rows, fmt.Sprintf(`(%s, %d, 0, '{"a": [1.5, "é"]}', POINT(%[2]d, 0.1), 'none', DEFAULT)`, strings.Join(row, ", "), n))
			}
			table := fmt.Sprint("t", i)
			w.agree(fmt.Sprintf(`CREATE TABLE %s (%s, n INT, v INT, js JSON, pt POINT, bad ENUM('a'), twice INT AS (v * 2), hidden INT INVISIBLE DEFAULT 1, PRIMARY KEY (%s, n))`,
				table, strings.Join(declared, ", "), strings.Join(key, ", ")), "INSERT INTO "+table+" VALUES "+strings.Join(rows[:1500], ", "))
			inserts = append(inserts, "INSERT INTO "+table+" VALUES "+strings.Join(rows[1500:], ", "))
			changes = append(changes, "UPDATE "+table+" SET v = n, hidden = n WHERE n % 5 = 0", "DELETE FROM "+table+" WHERE n % 7 = 0")
			reads = append(reads, "SELECT *, bad + 0, hidden FROM "+table+" ORDER BY n")
		}
		ops.exec("RESHARD START")
		if status := ops.reaches("ready"); !strings.Contains(status, "following 3000 3000") {
			t.Errorf("two thirds of the rows should have been copied, and as many foreseen: %s", status)
		}
		w.agree(slices.Concat(inserts, changes)...)
		ops.completesMove()
		w.agree(reads...)
	})
}

func TestStraysAreInNoWritesWay(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, ops := s.growing(t, "kinds: {global: true}\nt: {key: owner, algorithm: mod, unique: local}")
		w := g.twin()
		w.agree("CREATE TABLE kinds (id INT PRIMARY KEY)", "INSERT INTO kinds"+valuesUpTo(200, "#"),
			"CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, owner INT, email VARCHAR(20) UNIQUE, kind INT, v INT DEFAULT 0, FOREIGN KEY (kind) REFERENCES kinds (id))",
			"INSERT INTO t"+valuesUpTo(200, "#, #, 'é#', #, 0"))
		// The row 6n+3 goes from s1 to s0. In a transaction, its copy on the one outlives its deletion on the other.
		row := 3
		try := func(ownerThere int) {
			for _, statement := range []string{
				"INSERT INTO t VALUES (%[1]d, %[2]d, 'other %[1]d', NULL, 1)", "INSERT INTO t VALUES (1000 + %[1]d, %[2]d, 'é%[1]d', NULL, 1)",
				"INSERT IGNORE INTO t VALUES (%[1]d, %[2]d, 'é%[1]d', NULL, 2)", "REPLACE INTO t (id, owner) VALUES (%[1]d, %[2]d)",
				"INSERT INTO t (id, email, owner) VALUES (2000 + %[1]d, CONCAT('é', %[1]d), %[2]d) ON DUPLICATE KEY UPDATE v = 9",
				"UPDATE t SET email = 'é%[1]d' WHERE owner = %[2]d AND id = %[2]d", "DELETE FROM kinds WHERE id = %[1]d AND %[2]d > 0",
			} {
				w.same("BEGIN", fmt.Sprint("DELETE FROM t WHERE id = ", row), fmt.Sprintf(statement, row, ownerThere), "COMMIT")
				row += 6
			}
			w.same(fmt.Sprintf("UPDATE t SET owner = %d WHERE id = %d", ownerThere, row))
			row += 6
			w.agree("SELECT * FROM t ORDER BY id")
		}
		ops.exec("RESHARD START")
		ops.reaches("ready")
		try(6)
		g.connect().fails(refused, "UPDATE IGNORE t SET email = 'é3' WHERE owner = 6", "IGNORE")
		ops.reaches("ready")
		ops.exec("RESHARD SWITCH")
		try(1)
		ops.exec("RESHARD FINISH")
		ops.reaches("done")
		w.agree("SELECT * FROM t ORDER BY id")
		ops.expect("", "CHECK SHARDS")
	})
}

func TestAMoveTakesOnlyCommittedBranches(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, ops := s.growing(t, bankTable)
		ops.exec("CREATE TABLE t (id INT PRIMARY KEY, balance INT)", "INSERT INTO t"+valuesUpTo(12, "#, 0"), "RESHARD START")
		ops.reaches("ready")
		branches := map[string]*client{"COMMIT": g.shard(0), "ROLLBACK": g.shard(1)}
		for verb, id := range map[string]int{"COMMIT": 2, "ROLLBACK": 5} {
			xid := " '" + g.name + verb + "'"
			branches[verb].exec("XA START"+xid, fmt.Sprint("UPDATE t SET balance = 1 WHERE id = ", id), "XA END"+xid, "XA PREPARE"+xid)
		}
		ops.exec("UPDATE t SET balance = 7 WHERE id = 8")
		const copies = "SELECT GROUP_CONCAT(balance ORDER BY id) FROM t"
		g.shard(2).sees("0,0,7,0", copies)

		ops.exec("RESHARD PAUSE") // the next mover must find the branches again
		ops.exec("UPDATE t SET balance = 8 WHERE id = 8")
		g.stop()
		for verb, branch := range branches {
			branch.exec("XA " + verb + " '" + g.name + verb + "'")
		}
		ops = g.servePlacement(placement{shards: "0 1 2", tables: bankTable}).admin()
		ops.reaches("paused")
		ops.exec("RESHARD RESUME")
		g.shard(2).sees("1,0,8,0", copies)
		ops.completesMove()
	})
}
