package test

import (
	"fmt"
	"strings"
	"testing"
)

// A holdup is an INSERT of two rows with generated ids, which waits for a lock when it has stored the first.
type holdup struct {
	blocker *client
	reply   <-chan error
	id      string // of the second
}

func (c *cluster) holdUp(generator *client) holdup {
	h := holdup{blocker: c.shard(1)}
	h.blocker.exec("BEGIN", "SELECT * FROM owners WHERE k = 1 FOR UPDATE")
	h.reply = generator.start("INSERT INTO t (k, v) VALUES (1, 1), (1, 2)")
	c.awaitsRowLock("INSERT")
	spy := c.shard(1)
	spy.exec("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
	h.id = spy.text("SELECT MAX(id) + 1 FROM t WHERE v = 1")
	return h
}

// holdUpWhenBusy is holdUp for an INSERT that commits by itself, as those do whose proxy has had many just before.
func (c *cluster) holdUpWhenBusy(generator *client) (h holdup) {
	home := c.shard(0)
	eventually(c.T, func() error {
		for range 50 {
			generator.exec("INSERT INTO t (k) VALUES (3)")
		}
		h = c.holdUp(generator)
		if strings.Contains(home.text("SELECT posting FROM _shardgate_pending_ids"), `"last":`+h.id+"}") {
			return nil
		}
		h.blocker.exec("COMMIT")
		must(c.T, <-h.reply)
		generator.exec("DELETE FROM t")
		return fmt.Errorf("the id %s is not pending", h.id)
	})
	return h
}

func (s *site) ownedTickets(t *testing.T) (*cluster, *gate) {
	c := s.cluster(t, "t: {key: k, algorithm: mod}\nowners: {key: k, algorithm: mod}")
	g := c.serve()
	g.connect().exec("CREATE TABLE owners (k INT PRIMARY KEY)", "INSERT INTO owners VALUES (1), (2), (3)",
		strings.TrimSuffix(tickets, ")")+", FOREIGN KEY (k) REFERENCES owners (k))")
	return c, g
}

func TestAGeneratedIDThatIsStoredLateYieldsToAGivenOne(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, other := s.ownedTickets(t)
		for _, isOwn := range []bool{true, false} {
			g := c.serve()
			generator, giver := g.connect(), other.connect()
			if isOwn {
				giver = g.connect()
			}
			h := c.holdUp(generator)
			giver.exec("INSERT INTO t VALUES (" + h.id + ", 2, 0)")
			h.blocker.exec("COMMIT")
			must(t, <-h.reply)
			generator.expect("1 0; 2 1", "SELECT v, id - LAST_INSERT_ID() FROM t WHERE v > 0 ORDER BY v")
			generator.expect("3 3", "SELECT COUNT(*), COUNT(DISTINCT id) FROM t")
			generator.exec("DELETE FROM t")
		}
	})
}

func TestAGivenIDWaitsForAnInsertThatCommitsByItself(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, g := s.ownedTickets(t)
		givers := []*gate{g, c.serve()}
		h := c.holdUpWhenBusy(g.connect())
		var replies []<-chan error
		for i, giver := range givers {
			replies = append(replies, giver.connect().start("INSERT INTO t VALUES ("+h.id+", 2, 0)"))
			giver.connect().exec(fmt.Sprintf("INSERT INTO t VALUES (%d, 2, 0)", 1_000_000+i)) // no other id has to wait
		}
		g.connect().expect("2", "SELECT COUNT(*) FROM t WHERE k = 2")
		h.blocker.exec("COMMIT")
		must(t, <-h.reply)
		for _, reply := range replies {
			equal(t, errorNumber(<-reply), 1062)
		}
		c.shard(0).sees("", "SELECT * FROM _shardgate_pending_ids")
	})
}

func TestAnIDStaysUniqueWhenTheProxyThatGeneratedItDies(t *testing.T) {
	program := build(t)
	onBoth(t, func(t *testing.T, s *site) {
		c, _ := s.ownedTickets(t)
		m := c.mortal(program)
		giver := m.connect()
		for _, holdUp := range []func(*client) holdup{c.holdUp, c.holdUpWhenBusy} {
			h := holdUp(connect(t, m.process.dsn))
			m.dies()
			giver.exec("INSERT INTO t VALUES (" + h.id + ", 2, 0)")
			h.blocker.exec("COMMIT")
			giver.expect("0", "SELECT v FROM t WHERE id = "+h.id+" FOR UPDATE")
			giver.expect("0", "SELECT COUNT(*) FROM t WHERE v > 0 FOR UPDATE")
		}
		c.shard(0).sees("", "SELECT * FROM _shardgate_pending_ids")
	})
}

func TestAnIDStaysUniqueWhenTheInsertThatGeneratedItLosesItsConnection(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, other := s.ownedTickets(t)
		g, network := c.serveThrough()
		h := c.holdUpWhenBusy(g.connect())
		network.do(network.cutAll)
		mentions(t, <-h.reply, "may or may not")
		giver := other.connect()
		giver.exec("INSERT INTO t VALUES (" + h.id + ", 2, 0)")
		h.blocker.exec("COMMIT")
		giver.expect("0", "SELECT COUNT(*) FROM t WHERE v > 0 FOR UPDATE")
	})
}
