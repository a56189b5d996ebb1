package test

import (
	"strings"
	"testing"
	"time"

	"shardgate/internal/sandbox"
)

// misprinted has columns whose definitions SHOW CREATE TABLE does not give exactly.
const misprinted = `(id INT, at DATE NOT NULL DEFAULT '2000-01-01',
	e ENUM('👍', 'it''s \\👎', '?') COLLATE utf8mb4_bin DEFAULT '👍', s SET('a', '👍') DEFAULT 'a,👍', d VARCHAR(9) DEFAULT 'é👍?',
	b VARBINARY(9) DEFAULT 0xFF003F, PRIMARY KEY (id, at)) CHARSET utf8mb4`

const misprintedValues = "SELECT id, HEX(e), HEX(s), HEX(d), HEX(b) FROM "

func TestACopiedDefinitionKeepsItsDefaultsAndMembers(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, ops := s.growing(t, "t: {key: id, algorithm: mod}\nalike: {key: id, algorithm: mod}\nfar: {shard: s1}")
		w := g.twin()
		w.succeed("CREATE TABLE t "+misprinted, "CREATE TABLE far "+misprinted, "CREATE TABLE alike LIKE far",
			"INSERT INTO t (id, e) VALUES (0, 1), (1, 2), (2, 2), (5, 3)", "INSERT INTO alike (id) VALUES (0), (1), (2)")
		w.alike(misprintedValues + "alike")
		ops.exec("RESHARD START")
		ops.reaches("ready")
		ops.completesMove()
		w.succeed("INSERT INTO t (id) VALUES (6), (7), (8)")
		w.alike(misprintedValues + "t")
		if s.flavor != sandbox.MariaDB {
			w.succeed("DROP TABLE alike, far", "CREATE TABLE far (id INT, d VARCHAR(9) CHECK (d <> '👍')) CHARSET utf8mb4")
			g.connect().fails(refused, "CREATE TABLE alike LIKE far", "four bytes")
			w.succeed("DROP TABLE far", "CREATE TABLE far (id INT, d VARCHAR(9) CHECK (d <> CONVERT(X'F09F918D' USING utf8mb4))) CHARSET utf8mb4", "CREATE TABLE alike LIKE far")
			w.alike("INSERT INTO alike VALUES (0, '👍')", "INSERT INTO alike VALUES (0, '????')")
		}
	})
}

func TestANewMonthKeepsTheDefaultsAndMembersOfItsTable(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		now := time.Now().UTC()
		c := s.cluster(t, "t: {key: id, algorithm: mod, split: {algorithm: month, key: at, ahead: 1, from: "+now.Format("2006-01")+"}}")
		g := c.serve()
		w := g.twin()
		w.succeed("CREATE TABLE t " + misprinted)
		g.reload(strings.Replace(c.yaml(), "ahead: 1", "ahead: 4", 1))
		insert := "INSERT INTO t (id, at) VALUES (1, " + now.AddDate(0, 0, 75).Format("'2006-01-02'") + ")"
		eventually(t, func() error { return g.connect().try(insert) })
		connect(t, c.oracleDSN()).exec(insert)
		w.alike(misprintedValues + "t")
	})
}
