package backend

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
)

// Server is one host and port, and its pool.
type Server struct {
	Addr string

	fleet      *Fleet
	backends   atomic.Pointer[[]*Backend]
	slots      *Places      // one for each connection that is lent out
	outerSlots *Places      // see outerSize
	open       atomic.Int64 // of the pool, or being opened
	lent       atomic.Int32
	down       atomic.Bool
	silent     atomic.Bool

	mu          sync.Mutex
	pooled      []*Conn            // all that its backends list
	workbenches []*Conn            // that are idle
	identity    string             // of the server that the address last led to
	sockets     map[*socket]string // of every kind, each with the identity at its other end, if that is known
}

var errSilent = errors.New("its server does not answer")

// ofControl stands for the identity behind a control connection, which is not asked for.
const ofControl = "control"

// A socket is known to its Server for as long as it is open.
type socket struct {
	systemConn
	server *Server
	lock   atomic.Value // the name of its connection's epoch lock, as a string
	peer   atomic.Pointer[peer]
	stop   atomic.Pointer[Stop]
}

type systemConn interface {
	net.Conn
	syscall.Conn
}

func (s *Server) connect(ctx context.Context, network, identity string) (*socket, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, s.Addr)
	if err != nil {
		return nil, err
	}
	tracked := &socket{systemConn: conn.(systemConn), server: s}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sockets[tracked] = identity
	return tracked, nil
}

func (s *socket) Close() error {
	s.server.mu.Lock()
	delete(s.server.sockets, s)
	s.server.mu.Unlock()
	return s.systemConn.Close()
}

// identify notes whom a new connection has reached. If the address has passed to another server, it ends those to the last.
func (s *Server) identify(fresh *socket, identity string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.identity != identity && s.identity != "" {
		s.sever(func(other string) bool { return other != "" })
	}
	s.identity, s.sockets[fresh] = identity, identity
}

func (s *Server) sever(concerns func(identity string) bool) {
	for socket, identity := range s.sockets {
		if concerns(identity) {
			_ = socket.systemConn.Close() // its user finds out
			delete(s.sockets, socket)
		}
	}
}

// SetSilent says whether the server has stopped answering. If so, what waits for it fails, and nothing more is sent.
func (s *Server) SetSilent(silent bool) {
	if !s.silent.Swap(silent) && silent {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sever(func(string) bool { return true })
	}
}

// Backends returns those that are on the server.
func (s *Server) Backends() []*Backend { return *s.backends.Load() }

// Lent returns how many of the pool's connections are in use.
func (s *Server) Lent() int { return int(s.lent.Load()) }

// IsFull reports whether a borrower would have to wait.
func (s *Server) IsFull() bool { return s.Lent() >= s.slots.Size() }

// SetDown says whether the server could be reached when that was last tried.
func (s *Server) SetDown(down bool) { s.down.Store(down) }
