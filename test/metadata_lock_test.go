package test

import (
	"fmt"
	"slices"
	"testing"
)

func TestADeadlockThroughWaitingSchemaChangesHasOneVictim(t *testing.T) {
	const read = "SELECT balance FROM t WHERE id = %d"
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable, s.servers...).openBank()
		clients := []*client{c.serve().connect(), c.serve().connect()}
		var changes []<-chan error
		for i, client := range clients {
			client.exec("BEGIN", fmt.Sprintf(read+" FOR UPDATE", i)) // one that has only read would give way unseen
			changes = append(changes, c.shard(i).start("ALTER TABLE t COMMENT 'waits'"))
		}
		c.awaitRunning(2, "COMMENT 'waits'")
		replies := make(chan error)
		for i, client := range clients {
			go func() {
				err := client.try(fmt.Sprintf(read, 1-i))
				_ = client.try("ROLLBACK") // the schema changes tell if it fails
				replies <- err
			}()
		}
		numbers := []uint16{errorNumber(replyTo(t, replies)), errorNumber(replyTo(t, replies))}
		slices.Sort(numbers)
		equal(t, numbers, []uint16{0, 1213})
		for _, change := range changes {
			must(t, replyTo(t, change))
		}
	})
}

func TestAWaitForASchemaChangeThatIsInNoCycleIsLeftAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, bankTable).openBank()
		g, outsider := c.serve(), c.shard(0)
		outsider.exec("BEGIN", "SELECT * FROM t")
		replies := []<-chan error{c.shard(0).start("ALTER TABLE t COMMENT 'waits'")}
		c.awaitRunning(1, "COMMENT 'waits'")
		for range 2 {
			client := g.connect("multiStatements=true")
			client.exec("BEGIN", "SELECT * FROM t WHERE id = 2 LOCK IN SHARE MODE")
			replies = append(replies, client.start("SELECT * FROM t WHERE id = 0; COMMIT"))
		}
		outsider.exec("DO SLEEP(5)", "COMMIT")
		for _, reply := range replies {
			must(t, replyTo(t, reply))
		}
	})
}
