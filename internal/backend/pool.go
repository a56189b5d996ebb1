package backend

import (
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/session"
)

// Need is what a borrower asks of a connection.
type Need struct {
	Settings  *session.Settings
	FoundRows bool
	Catalog   uint64 // the version that the borrower has planned by, or 0; statements prepared under another are dropped
	Patient   bool   // the borrower is in the middle of a transaction
	Underway  bool   // the borrower holds something that a change of placement waits for
	MayBlock  bool   // the borrower has no connection yet, and may come to wait for a lock
	Stop      *Stop  // ends the borrower's waits; may be nil
}

// Borrow appends to conns a connection for each of the backends, or for none.
func Borrow(conns []*Conn, backends []*Backend, need Need) ([]*Conn, error) {
	for _, b := range backends {
		if err := b.awaitRelease(need); err != nil {
			return conns, err
		}
	}
	outer, err := reserve(backends, need)
	if err != nil {
		return conns, err
	}
	before := len(conns)
	for i, b := range backends {
		conn, err := b.connection(need, b.Server.take, b.Server.forget)
		if err != nil {
			for _, lent := range conns[before:] {
				lent.Release()
			}
			for _, unserved := range backends[i:] {
				unserved.giveUpPlace(outer)
			}
			return conns[:before], err
		}
		conn.outer, conns = outer, append(conns, conn)
	}
	return conns, nil
}

// connection returns a connection that is ready for use: one that take returns, or a new one. It calls forget for each that is lost.
func (b *Backend) connection(need Need, take func(*Backend, Need) *Conn, forget func()) (*Conn, error) {
	standing, err := b.standingFor(need)
	if err != nil {
		return nil, err
	}
	if b.Server.silent.Load() {
		return nil, b.Unavailable(errSilent)
	}
	for {
		c := take(b, need)
		c.lendTo(need.Stop)
		if c != nil && (c.login.key != b.login.Load().key || c.foundRows != need.FoundRows || !c.IsAlive() || !c.isClean()) {
			c.discard() // and a new one takes its place in the count
			c = nil
		}
		fresh := c == nil
		if fresh {
			var err error
			if c, err = b.dialFor(need); err != nil {
				forget()
				return nil, err
			}
		}
		err := c.wipe(need.Settings)
		if err == nil {
			err = c.Adapt(need) // first, or the last borrower's variables would hold for the proxy's query
		}
		if err == nil {
			err = c.attach(b, standing)
		}
		if err == nil {
			b.Server.lent.Add(1)
			return c, nil
		}
		c.discard()
		forget()
		if fresh || !c.lost || need.Stop.Err() != nil {
			return nil, err
		}
	}
}

// dialFor makes a connection for a borrower. A login that the borrower's Stop has ended says nothing of the server.
func (b *Backend) dialFor(need Need) (*Conn, error) {
	c, err := b.dial(need.Stop.Context(), need.FoundRows)
	if stopped := need.Stop.Err(); err != nil && stopped != nil {
		return nil, stopped
	}
	b.Server.down.Store(err != nil)
	if err != nil {
		return nil, b.Unavailable(err)
	}
	c.lendTo(need.Stop)
	return c, nil
}

// Release gives a connection back. It must be outside any transaction, or closed.
func (c *Conn) Release() {
	c.StopCharging()
	if c.Pinned {
		if c.Busy() {
			c.Close()
		}
		return
	}
	s := c.Backend.Server
	defer c.Backend.giveUpPlace(c.outer)
	s.lent.Add(-1)
	if !c.isClean() {
		c.discard()
		s.forget()
		return
	}
	c.released = Now()
	s.put(c)
}

// isClean reports whether another session may have the connection: nothing is left to read, and no transaction is open.
// While replies are due that nobody waits for, the last word on that is the next borrower's.
func (c *Conn) isClean() bool {
	if c.lost || c.Busy() {
		return false
	}
	const state = mysql.SERVER_STATUS_IN_TRANS | mysql.SERVER_STATUS_AUTOCOMMIT
	return c.ignored > 0 || !c.wire.HasUnread() && c.End.Status&state == mysql.SERVER_STATUS_AUTOCOMMIT
}

// CloseIdle closes the pool's connections that are not lent out.
func (s *Server) CloseIdle() {
	s.mu.Lock()
	idle := append(s.evict(s.Backends(), everyone), s.workbenches...)
	s.workbenches = nil
	s.mu.Unlock()
	for _, c := range idle {
		c.Quit()
	}
}

// Stats describes a pool.
type Stats struct {
	Size, Open, Idle int
	Waits            uint64 // how often a statement has queued
	Waited           time.Duration
}

// Stats returns the pool's present state.
func (s *Server) Stats() Stats {
	stats := Stats{Size: s.slots.Size(), Open: int(s.open.Load())}
	for _, p := range [...]*Places{s.slots, s.outerSlots} {
		stats.Waits, stats.Waited = stats.Waits+p.Waits.Load(), stats.Waited+time.Duration(p.Waited.Load())
	}
	for _, b := range s.Backends() {
		for _, c := range b.pooled() {
			if c.idleWith.Load() != nil {
				stats.Idle++
			}
		}
	}
	return stats
}
