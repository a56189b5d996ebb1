package backend

import (
	"cmp"
	"slices"
	"time"

	"shardgate/internal/guard"
	"shardgate/internal/session"
)

// Need is what a borrower asks of a connection.
type Need struct {
	Settings  *session.Settings
	FoundRows bool
	Catalog   uint64 // the version that the borrower has planned by, or 0; statements prepared under another are dropped
	Manual    bool   // the borrower will start a transaction; see manual.go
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
	if len(backends) != 1 {
		lent, err := lendAll(backends, need, outer)
		return append(conns, lent...), err
	}
	conn, err := backends[0].lend(need, outer)
	if err != nil {
		return conns, err
	}
	return append(conns, conn), nil
}

// lendAll readies the connections at the same time, if that takes a word with their servers.
func lendAll(backends []*Backend, need Need, outer bool) ([]*Conn, error) {
	conns, errs := make([]*Conn, len(backends)), make([]error, len(backends))
	var slow guard.Group
	for i, b := range backends {
		if slices.ContainsFunc(b.pooled(), func(c *Conn) bool { return c.suits(need) }) {
			conns[i], errs[i] = b.lend(need, outer)
		} else {
			slow.Go(func() { conns[i], errs[i] = b.lend(need, outer) })
		}
	}
	slow.Wait()
	err := cmp.Or(errs...)
	if err == nil {
		return conns, nil
	}
	for _, conn := range conns {
		if conn != nil {
			conn.Release()
		}
	}
	return nil, err
}

// lend returns a connection for a place that has been reserved, or gives up the place.
func (b *Backend) lend(need Need, outer bool) (*Conn, error) {
	conn, err := b.connection(need, b.Server.take, b.Server.forget)
	if err != nil && b.Server.down.Load() && b.hasIdle() { // a server that admits no more can still be used over one of the other kind
		conn, err = b.connection(need, b.Server.take, b.Server.forget)
	}
	if err != nil {
		b.giveUpPlace(outer)
		return nil, err
	}
	conn.outer = outer
	return conn, nil
}

func (b *Backend) hasIdle() bool {
	return slices.ContainsFunc(b.pooled(), func(c *Conn) bool { return c.idleWith.Load() != nil })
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
		if err == nil && !need.Manual {
			c.Autocommit()
		}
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
	c.Flush()
	c.released = Now()
	s.put(c)
}

// isClean reports whether another session may have the connection: nothing is left to read, and no transaction is open.
// While replies are due that nobody waits for, the last word on that is the next borrower's.
func (c *Conn) isClean() bool {
	if c.lost || c.leased || c.Busy() {
		return false
	}
	return len(c.due) > 0 || !c.wire.HasUnread() && !c.InTransaction()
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
