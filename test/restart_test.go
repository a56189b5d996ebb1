package test

import "testing"

// A server hands out its ids anew after a restart. The proxy's lost connections are younger than the resolution of its uptime.
func TestTheIDsOfLostConnectionsAreNotKilledAfterARestart(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		server := s.spare(t)
		root(t, server).sees("1", "SELECT UNIX_TIMESTAMP() > (UUID_SHORT() >> 24 & 0xffffffff)") // two starts in one second look alike
		cluster := s.cluster(t, bankTable, server).openBank()
		c := cluster.serve().connect()
		c.exec("BEGIN", balanceOf+"0")
		lost := c.start("SELECT SLEEP(60) FROM t")
		root(t, server).sees("1", "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE STATE = 'User sleep'")
		must(t, server.Restart(t.Context()))
		var strangers []*client
		for range 40 {
			strangers = append(strangers, cluster.shard(0))
		}
		equal(t, <-lost != nil, true)
		root(t, server).exec("DO SLEEP(5)") // nothing shows when the proxy has finished asking about them
		for _, stranger := range strangers {
			stranger.exec("DO 0")
		}
	})
}
