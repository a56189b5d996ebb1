package backend

import "slices"

// Each backend lists the pool's connections that it used last, whether they are idle or lent out.
// A list is replaced, never changed, and a connection is claimed by one atomic step. So only
// opening, closing or passing one to another backend takes the server's lock.

func (b *Backend) pooled() []*Conn {
	if conns := b.conns.Load(); conns != nil {
		return *conns
	}
	return nil
}

func (c *Conn) claim() bool { return c.idleWith.Load() != nil && c.idleWith.Swap(nil) != nil }

// suits reports whether a connection is idle, and could serve a borrower just as it is.
func (c *Conn) suits(need Need) bool {
	settings := c.idleWith.Load()
	return settings != nil && settings.ID() == need.Settings.ID() && c.isOfKind(need)
}

func (c *Conn) isOfKind(need Need) bool {
	return c.foundRows == need.FoundRows && c.idleManual.Load() == need.Manual
}

// claim prefers a connection that has the right settings already, and then the oldest.
func (b *Backend) claim(need Need) *Conn {
	conns := b.pooled()
	for _, c := range conns {
		if c.suits(need) && c.claim() {
			return c
		}
	}
	for _, c := range conns {
		if c.isOfKind(need) && c.claim() {
			return c
		}
	}
	return nil
}

// claimOtherKind claims a connection whose autocommit the borrower must change.
func (b *Backend) claimOtherKind(need Need) *Conn {
	need.Manual = !need.Manual
	return b.claim(need)
}

// isFull reports whether no more connections may be opened.
func (s *Server) isFull() bool {
	return s.open.Load() >= max(s.slots.size.Load(), s.slots.taken.Load())
}

// take claims an idle connection for one who has a place: one of the backend's own that is of the right kind,
// and any other only if no more may be opened. If it returns nil, it has counted one for the caller to open.
func (s *Server) take(b *Backend, need Need) *Conn {
	if c := b.claim(need); c != nil {
		return c
	}
	if s.isFull() || s.down.Load() {
		if c := b.claimOtherKind(need); c != nil {
			return c
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// With as many open as there are borrowers, one is idle, though others may get to it first.
	for ; s.isFull(); need.FoundRows = !need.FoundRows {
		for _, c := range s.pooled {
			if c.foundRows == need.FoundRows && c.claim() {
				return c
			}
		}
	}
	s.open.Add(1)
	return nil
}

// forget uncounts a connection that has been closed, or could not be opened.
func (s *Server) forget() { s.open.Add(-1) }

// put makes a connection idle, or closes it if it is no longer wanted.
func (s *Server) put(c *Conn) {
	b := c.Backend
	if c.listedBy != b {
		s.mu.Lock()
		s.list(c, b)
		s.mu.Unlock()
	}
	c.idleManual.Store(c.IsManual())
	c.idleWith.Store(c.settings) // first, so that whoever retires the backend either finds it idle or is seen below
	if !b.retired.Load() && s.open.Load() <= s.slots.size.Load() {
		return
	}
	s.mu.Lock()
	surplus := s.evict([]*Backend{b}, func(other *Conn) bool { return other == c })
	s.mu.Unlock()
	for _, c := range surplus {
		c.wire.Close()
	}
}

// list moves a connection to a backend's list, or for nil takes it out of the pool. It needs s.mu.
func (s *Server) list(c *Conn, b *Backend) {
	isIt := func(other *Conn) bool { return other == c }
	if last := c.listedBy; last != nil {
		last.conns.Store(new(slices.DeleteFunc(slices.Clone(last.pooled()), isIt)))
		s.pooled = slices.DeleteFunc(s.pooled, isIt)
	}
	c.listedBy = b
	if b != nil {
		b.conns.Store(new(append(slices.Clip(b.pooled()), c)))
		s.pooled = append(s.pooled, c)
	}
}

// discard closes a connection that its caller has claimed or opened, but leaves it counted.
func (c *Conn) discard() {
	c.wire.Close()
	s := c.Backend.Server
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list(c, nil)
}

// evict takes some of the backends' idle connections out of the pool, for the caller to close. It needs s.mu.
func (s *Server) evict(backends []*Backend, leaves func(*Conn) bool) (evicted []*Conn) {
	for _, b := range backends {
		for _, c := range b.pooled() {
			if leaves(c) && c.claim() {
				s.list(c, nil)
				s.forget()
				evicted = append(evicted, c)
			}
		}
	}
	return evicted
}

func everyone(*Conn) bool { return true }
