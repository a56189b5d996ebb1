package backend

import (
	"errors"
	"slices"
	"strings"
	"time"
)

// Hold makes those who would start something on the shard wait, until Release. Both are for one goroutine.
func (s *Shard) Hold() {
	if s.held.Load() == nil {
		s.held.Store(new(make(chan struct{})))
	}
}

// Release ends Hold.
func (s *Shard) Release() {
	if released := s.held.Swap(nil); released != nil {
		close(*released)
	}
}

func (b *Backend) awaitRelease(need Need) error {
	released := b.Shard.held.Load()
	if released == nil || need.Underway {
		return nil
	}
	select {
	case <-*released:
		return nil
	case <-need.Stop.Context().Done():
		return need.Stop.Err()
	case <-time.After(b.Server.fleet.Patience()):
		return b.Unavailable(errors.New("statements are held for a change of placement, which is taking too long; see SHOW RESHARD"))
	}
}

// Vacate closes the idle connections that route by the shard's epoch. It returns the ids of those on its servers that are in use.
func (s *Shard) Vacate() (busy []string) {
	for _, b := range s.Backends() {
		busy = append(busy, b.Server.vacate(s.Identity().LockPrefix())...)
	}
	return busy
}

func (s *Server) vacate(lockPrefix string) (busy []string) {
	leaves := func(c *Conn) bool { return strings.HasPrefix(c.socket.lockName(), lockPrefix) }
	s.mu.Lock()
	leaving := s.evict(s.Backends(), leaves)
	for _, c := range s.workbenches {
		if leaves(c) {
			leaving = append(leaving, c)
		}
	}
	s.workbenches = slices.DeleteFunc(s.workbenches, leaves)
	for _, c := range leaving {
		c.socket.lock.Store("")
	}
	for socket := range s.sockets {
		if id, found := strings.CutPrefix(socket.lockName(), lockPrefix); found {
			busy = append(busy, id)
		}
	}
	s.mu.Unlock()
	for _, c := range leaving {
		c.Quit()
	}
	return busy
}
