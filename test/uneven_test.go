package test

import (
	"fmt"
	"testing"

	"shardgate/internal/sandbox"
)

func TestAStarHidesAColumnUntilEveryShardHasIt(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: id, algorithm: mod}\ng: {global: true}", s.servers[0], s.servers[1]).serve()
		w, oracle := g.twin(), connect(t, g.oracleDSN())
		w.alike("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "CREATE TABLE g (v INT, id INT)",
			"INSERT INTO t VALUES (0, 1), (1, 2)", "INSERT INTO g VALUES (2, 1)")
		reads := []string{
			"SELECT * FROM t WHERE id = 1", "SELECT * FROM t WHERE id = 1 UNION SELECT * FROM t WHERE id = 3", "SELECT * FROM (SELECT * FROM t WHERE id = 1) d",
			"SELECT * FROM g JOIN t USING (id) WHERE t.id = 1", "WITH c AS (SELECT t.* FROM t WHERE id = 1) SELECT * FROM c",
			"SELECT * FROM t WHERE id = 1 UNION SELECT * FROM g", "(SELECT * FROM t WHERE id = 1)",
		}
		for i, first := range reads { // each is in turn the first to meet a new column
			add := fmt.Sprintf("ALTER TABLE t ADD c%d INT", i)
			g.shard(1).exec(add)
			w.alike(first)
			if i == 0 {
				w.alike(reads...)
				w.alike("SELECT * FROM t NATURAL JOIN g WHERE id = 1", "SELECT * FROM t")
			}
			if i == 0 && s.flavor == sandbox.MySQL {
				w.alike("TABLE t")
			}
			if i == 0 && s.flavor == sandbox.MariaDB {
				app := g.connect()
				app.fails(refused, "INSERT INTO t (id) VALUES (3) RETURNING *", "name the columns")
				app.fails(refused, "DELETE FROM t WHERE id = 1 RETURNING *", "name the columns")
			}
			g.connect().exec(fmt.Sprintf("ALTER TABLE t DROP c%d", i))
		}
		for _, server := range []*client{g.shard(0), g.shard(1), oracle} {
			server.exec("ALTER TABLE t ADD last INT")
		}
		g.connect().sees("1 2 NULL", reads[0]) // at once, unless the proxy has read the catalog between the two shards
		w.alike(reads[0])
	})
}
