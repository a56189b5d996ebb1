package backend

import (
	"cmp"
	"slices"
)

// A workbench is a connection on which a gather has its temporary tables. Workbenches are kept apart
// from the pools, since a statement needs one while it holds connections of those.

// AdmitGather waits for one of the places that gather.max_concurrent allows. leave must follow.
func (f *Fleet) AdmitGather(stop *Stop) (leave func(), err error) {
	if !f.Gathers.TakeUnless(stop, f.Patience()) {
		return nil, cmp.Or(stop.Err(), Busy("%d other statements, which is gather.max_concurrent, are gathering rows", f.Gathers.Size()))
	}
	return f.Gathers.Give, nil
}

// Workbench returns a connection to one who has been admitted. Shelve must follow.
func (b *Backend) Workbench(need Need) (*Conn, error) {
	c, err := b.connection(need, b.Server.unshelve, func() {})
	if err == nil {
		c.isWorkbench = true
	}
	return c, err
}

// IsUnlogged reports whether NoteUnlogged has been called since the connection was last reset.
func (c *Conn) IsUnlogged() bool { return c.isUnlogged }

// NoteUnlogged notes that the connection's own settings keep its temporary tables out of the binlog.
func (c *Conn) NoteUnlogged() { c.isUnlogged = true }

func (s *Server) unshelve(*Backend, Need) *Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.workbenches) == 0 {
		return nil
	}
	last := len(s.workbenches) - 1
	c := s.workbenches[last]
	s.workbenches = slices.Delete(s.workbenches, last, last+1)
	return c
}

// Shelve gives back a workbench that has no tables left, or is closed.
func (c *Conn) Shelve() {
	c.StopCharging()
	s := c.Backend.Server
	s.lent.Add(-1)
	if !c.isClean() {
		c.wire.Close()
		return
	}
	c.Flush()
	c.released = Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workbenches = append(s.workbenches, c)
}
