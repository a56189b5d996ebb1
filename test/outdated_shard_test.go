package test

import (
	"fmt"
	"strings"
	"testing"
)

// dumpShard returns what puts a shard back as it is now, with the proxy's own tables. No proxy need be stopped for it.
func (c *cluster) dumpShard(i int) (restore func()) {
	shard := c.shard(i)
	var script []string
	for table := range strings.SplitSeq(shard.text("SHOW TABLES"), "; ") {
		script = append(script, strings.TrimPrefix(shard.text("SHOW CREATE TABLE "+table), table+" "))
		columns := shard.text("SELECT GROUP_CONCAT('QUOTE(`', COLUMN_NAME, '`)' ORDER BY ORDINAL_POSITION) FROM information_schema.COLUMNS "+
			"WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = ?", table)
		if rows := shard.text("SELECT CONCAT('(', CONCAT_WS(',', " + columns + "), ')') FROM " + table); rows != "" {
			script = append(script, "INSERT INTO "+table+" VALUES "+strings.ReplaceAll(rows, "); (", "), ("))
		}
	}
	return func() {
		shard := c.shard(i) // its server may have restarted
		shard.exec("DROP TABLE " + strings.ReplaceAll(shard.text("SHOW TABLES"), ";", ","))
		shard.exec(script...)
	}
}

const (
	twelveRows    = "SELECT COUNT(*), SUM(n) FROM t"
	modRuleOfT    = "t: {key: id, algorithm: mod}"
	recordOfShard = "SELECT epoch, revision FROM _shardgate_record"
)

// readyToGrow has twelve rows on two shards, and a move to three that has yet to start. It returns the file for three.
func (s *site) readyToGrow(t *testing.T) (g *runningProxy, ops *client, grown string) {
	g, ops = s.growing(t, modRuleOfT)
	ops.exec("CREATE TABLE t (id INT PRIMARY KEY, n INT)", "INSERT INTO t"+valuesUpTo(12, "#, 1"))
	return g, ops, g.yamlOf(placement{shards: "0 1 2", tables: modRuleOfT})
}

func (c *cluster) servesTwelveRows(yaml string) {
	c.Helper()
	g, err := c.tryServe(yaml)
	must(c.T, err)
	g.connect().expect("12 12", twelveRows)
	g.stop()
}

func TestAShardFromAnOldBackupIsRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, ops, grown := s.readyToGrow(t)
		homeBefore, before := g.dumpShard(0), g.dumpShard(1)
		ops.exec("RESHARD START")
		ops.reaches("ready")
		newcomerWhenReady := g.dumpShard(2)
		ops.exec("RESHARD SWITCH")
		withStrays := g.dumpShard(1)
		ops.exec("RESHARD FINISH")
		ops.reaches("done")
		ops.exec("CHECK SHARDS")
		current := []func(){g.dumpShard(0), g.dumpShard(1), g.dumpShard(2)}

		// A running proxy stops using the shard, and takes it back once it is right again.
		before()
		old := g.shard(1).text(recordOfShard)
		_ = ops.try("CHECK SHARDS") // which reads the shards at once
		mentions(t, g.connect().try(twelveRows), "shard s1", "old backup")
		g.connect().expect("1", "SELECT n FROM t WHERE id = 3")
		g.shard(1).expect(old, recordOfShard)
		current[1]()
		_ = ops.try("CHECK SHARDS")
		g.connect().sees("12 12", twelveRows)
		g.stop()

		for _, backup := range []struct {
			shard   int
			restore func()
			flaw    string
		}{
			{0, homeBefore, "before a move"}, {1, before, "before a move"}, {2, newcomerWhenReady, "before a move"}, {1, withStrays, "belong elsewhere"},
		} {
			backup.restore()
			old := g.shard(backup.shard).text(recordOfShard)
			g.refusesFile(grown, fmt.Sprint("shard s", backup.shard), backup.flaw, "restore")
			g.shard(backup.shard).expect(old, recordOfShard)
			current[backup.shard]()
		}

		// With its rows put right by hand, it is taken back.
		withStrays()
		g.shard(1).exec("DELETE FROM t WHERE id % 3 <> 1")
		g.servesTwelveRows(grown)
	})
}

func TestAShardThatLacksTheSwitchServesOnlyWithAllItsRows(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, ops, grown := s.readyToGrow(t)
		ops.exec("RESHARD START")
		ops.reaches("ready")
		whenReady := []func(){g.dumpShard(0), g.dumpShard(1), g.dumpShard(2)}
		unswitched := g.shard(2).text("SELECT CONCAT('epoch = ', epoch, ', revision = ', revision, ', placement = ', QUOTE(placement)) FROM _shardgate_record")
		ops.exec("RESHARD SWITCH")
		g.stop()
		epochs := func() string { return g.shard(0).text("SELECT epoch FROM _shardgate_record") }
		switched := epochs()

		// One shard has missed the last write of the record. Then each in turn goes back to before the switch, as by a failover.
		g.shard(2).exec("UPDATE _shardgate_record SET " + unswitched)
		g.servesTwelveRows(grown)
		for i, restore := range whenReady {
			restore()
			g.shard(i).exec("UPDATE t SET n = 0")
			g.refusesFile(grown, fmt.Sprint("shard s", i), "lacks rows of t")
			restore()
			g.servesTwelveRows(grown)
			g.shard(i).expect(switched, "SELECT epoch FROM _shardgate_record")
		}

		// A home shard that has gone its own way for longer does not outrank the switch.
		whenReady[0]()
		g.shard(0).exec("UPDATE _shardgate_record SET revision = revision + 100")
		g.servesTwelveRows(grown)
		equal(t, epochs(), switched)
	})
}
