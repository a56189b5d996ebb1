package test

import (
	"testing"

	"shardgate/internal/sandbox"
)

func TestKillStopsTheFillingOfATableAndLeavesNone(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.twoShards(t, tByMod+"\nsource: {key: id, algorithm: mod}").serve()
		killer, blocker := g.connect(), g.shard(1)
		killer.exec("CREATE TABLE source (id INT PRIMARY KEY)", "INSERT INTO source VALUES (1), (2)")
		blocker.exec("BEGIN", "SELECT * FROM source FOR UPDATE")
		for _, kill := range []string{"KILL QUERY ", "KILL "} {
			maker := g.connect()
			id := maker.text("SELECT CONNECTION_ID()")
			outcome := maker.start("CREATE TABLE t (id INT) SELECT id FROM source")
			g.awaitsRowLock("%FROM%source")
			killer.exec(kill + id)
			equal(t, replyTo(t, outcome) != nil, true)
			killer.sees("source", "SHOW TABLES")
			killer.fails(1146, "SELECT * FROM t")
		}
	})
}

func TestASessionWithTableLocksGivesWayToAStalledChange(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.twoShards(t, tByMod+"\nu: {key: id, algorithm: mod}").serve()
		holder, changer, reader := g.connect(), g.connect(), g.connect()
		holder.exec("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE u (id INT PRIMARY KEY)", "LOCK TABLES t WRITE")
		reader.exec("BEGIN", "SELECT * FROM u")
		read, changed := reader.start("SELECT * FROM t"), changer.start("ALTER TABLE u ADD v INT")
		g.shard(0).sees("1", "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND INFO LIKE 'LOCK TABLES `u`%'")
		mentions(t, replyTo(t, holder.start("TRUNCATE t")), "1205", "LOCK TABLES")
		holder.exec("UNLOCK TABLES")
		must(t, <-read)
		reader.exec("COMMIT")
		must(t, <-changed)
	})
}

func TestAReadOnAReplicaDoesNotWaitForASchemaChange(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		servers := s.spares(t, 2)
		c := s.replicated(t, servers)
		c.extra = roomy + "}"
		g, network := c.serveThrough()
		changer, reader, blocker := g.connect(), c.serve().connect(), root(t, servers[1])
		reader.sees(id(servers[1]), whoAnswers)
		reader.exec("START TRANSACTION READ ONLY")
		if s.flavor == sandbox.MySQL {
			blocker.exec("SET GLOBAL super_read_only = OFF")
		}
		blocker.exec("LOCK TABLES " + c.schema(0) + ".t WRITE")
		read := reader.start(whoAnswers)
		blocker.sees("1", "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE STATE LIKE '%metadata lock'")
		frozen := network.set("ALTER TABLE t ", false, func(*link) { network.freeze() })
		changed := changer.start("ALTER TABLE t ADD v INT")
		<-frozen
		blocker.exec("UNLOCK TABLES")
		outcome := replyTo(t, read)
		network.do(network.mend)
		must(t, outcome)
		reader.exec("COMMIT")
		must(t, <-changed)
	})
}
