package test

import "testing"

func TestPositionsWaitForASchemaChange(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable).openBank()
		changing, n := c.serveThrough()
		admin := c.serve().admin()
		sprung := n.set("TRUNCATE", true, func(*link) { n.freeze() })
		truncated := changing.connect().start("TRUNCATE TABLE t")
		eventually(t, func() error { return errorUnless(hasSprung(sprung)) })

		positioned, home := admin.start("SHOW SHARD POSITIONS"), root(t, c.shards[0])
		const waiters = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE STATE = 'User lock' AND LOCATE(?, INFO)"
		cluster := c.shard(0).text("SELECT cluster FROM _shardgate_record")
		eventually(t, func() error {
			if len(positioned) > 0 {
				t.Fatalf("it has answered %v while the shards have %q rows", <-positioned, c.onShards("SELECT COUNT(*) FROM t"))
			}
			return errorUnless(home.text(waiters, cluster) == "1")
		})
		n.do(n.mend)
		must(t, <-positioned)
		must(t, <-truncated)
	})
}
