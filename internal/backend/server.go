package backend

import (
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
)

// Server is one host and port, and its pool.
type Server struct {
	Addr string

	fleet      *Fleet
	backends   atomic.Pointer[[]*Backend]
	slots      *Places      // one for each connection that is lent out
	outerSlots *Places      // see outerSize
	extraSlots *Places      // see liveControl
	open       atomic.Int64 // of the pool, or being opened
	lent       atomic.Int32
	down       atomic.Bool
	heard      atomic.Int64 // the Moment at which it last answered on a control connection
	silent     atomic.Bool
	distrusts  atomic.Int32 // calls of DistrustIdle that are under way
	privileged atomic.Bool  // see IgnoresReadOnly

	mu          sync.Mutex         // never held during I/O
	pooled      []*Conn            // all that its backends list
	workbenches []*Conn            // that are idle
	identity    string             // of the server that the address last led to
	sockets     map[*socket]string // of every kind, each with the identity at its other end, if that is known
	orphans     []*socket          // closed since the silence watch last looked, and perhaps still open on the server
	watched     bool               // the silence watch is running

	lockWaits lockWaits
}

var errSilent = errors.New("its server does not answer")

// ofControl stands for the identity behind a control connection, which is not asked for.
const ofControl = "control"

// identify notes whom a new connection has reached. If the address has passed to another server, it ends those to the last.
func (s *Server) identify(fresh *socket, identity string) {
	var stale []*socket
	s.mu.Lock()
	if s.identity != identity && s.identity != "" {
		stale = s.socketsTo(func(other string) bool { return other != "" })
	}
	s.identity, s.sockets[fresh] = identity, identity
	s.mu.Unlock()
	closeAll(stale)
}

// socketsTo returns the open sockets whose identity is wanted. It needs s.mu.
func (s *Server) socketsTo(isWanted func(identity string) bool) (sockets []*socket) {
	for socket, identity := range s.sockets {
		if isWanted(identity) {
			sockets = append(sockets, socket)
		}
	}
	return sockets
}

func anyIdentity(string) bool { return true }

func closeAll(sockets []*socket) {
	for _, socket := range sockets {
		_ = socket.Close() // its user finds out
	}
}

// SetSilent says whether the server has stopped answering. If so, what waits for it fails, and nothing more is sent.
func (s *Server) SetSilent(silent bool) {
	if s.silent.Swap(silent) || !silent {
		return
	}
	s.mu.Lock()
	all := s.socketsTo(anyIdentity)
	s.mu.Unlock()
	closeAll(all)
}

// DistrustIdle closes the idle connections of every kind. It follows the loss of one that went silent:
// a firewall forgets many at once, and each would hold up a statement before it was found out.
func (s *Server) DistrustIdle() {
	s.distrusts.Add(1)
	defer s.distrusts.Add(-1)
	s.CloseIdle()
	for _, b := range s.Backends() {
		for pool, size := range map[*sql.DB]int{b.Control: controlConnections, b.Leased: controlConnections, b.Probes: probeConnections} {
			pool.SetMaxIdleConns(0)
			pool.SetMaxIdleConns(size)
		}
	}
}

// Backends returns those that are on the server.
func (s *Server) Backends() []*Backend { return *s.backends.Load() }

// Lent returns how many of the pool's connections are in use.
func (s *Server) Lent() int { return int(s.lent.Load()) }

// IsFull reports whether a borrower would have to wait.
func (s *Server) IsFull() bool { return s.Lent() >= s.slots.Size() }

// HasRoomFor reports whether a connection for each of those shards that are on the server could be lent at once.
func (s *Server) HasRoomFor(shards []*Shard) bool {
	wanted := 0
	for _, shard := range shards {
		if shard.Primary().Server == s {
			wanted++
		}
	}
	return s.HasRoom(wanted)
}

// HasRoom reports whether so many more connections could be borrowed without waiting.
func (s *Server) HasRoom(wanted int) bool { return s.Lent()+wanted <= s.slots.Size() }

// SetDown says whether the server could be reached when that was last tried.
func (s *Server) SetDown(down bool) { s.down.Store(down) }
