package backend

import (
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"shardgate/internal/guard"
)

// keepAlive keeps firewalls from forgetting an idle connection, and finds those that they have forgotten.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 2 * time.Second, Count: 5}

var errCut = errors.New("it did not answer in time")

// A socket is known to its Server for as long as it is open. It counts its reads and writes, for the silence watch.
type socket struct {
	systemConn
	raw       syscall.RawConn
	server    *Server
	isControl bool
	lock      atomic.Value // the name of its connection's epoch lock, as a string
	peer      atomic.Pointer[peer]
	stop      atomic.Pointer[Stop] // of its last borrower
	activity  atomic.Uint64
	timedOut  atomic.Bool // a read or write has missed its deadline
}

type systemConn interface {
	net.Conn
	syscall.Conn
}

// The parts of a socket's activity. One word holds them, so that a cut can be tied to the very wait that earned it.
const (
	oneUnderWay  = 1
	underWayMask = 1<<8 - 1 // the reads and writes that have not returned
	wasCut       = 1 << 8
	wroteLast    = 1 << 9
	oneCall      = 1 << 10 // the rest counts all reads and writes
)

func (s *Server) connect(ctx context.Context, network, identity string) (*socket, error) {
	conn, err := (&net.Dialer{KeepAliveConfig: keepAlive}).DialContext(ctx, network, s.Addr)
	if err != nil {
		return nil, err
	}
	tracked := &socket{systemConn: conn.(systemConn), server: s, isControl: identity == ofControl}
	if tracked.raw, err = tracked.systemConn.SyscallConn(); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sockets[tracked] = identity
	if !s.watched {
		s.watched = true
		guard.Go(func() { guard.Keep(context.Background(), s.watchSilence) })
	}
	return tracked, nil
}

// Close leaves the socket to the silence watch if its connection may hold locks or be silent, since the server may never hear of the close.
func (s *socket) Close() error {
	mayLinger := s.activity.Load()&(underWayMask|wasCut) != 0 || s.lockName() != "" || s.timedOut.Load() || s.server.distrusts.Load() > 0
	s.server.mu.Lock()
	if _, wasOpen := s.server.sockets[s]; wasOpen && mayLinger && s.peer.Load() != nil {
		s.server.orphans = append(s.server.orphans, s)
	}
	delete(s.server.sockets, s)
	s.server.mu.Unlock()
	return s.systemConn.Close()
}

// closeWith closes the socket if ctx ends before stop is called.
func (s *socket) closeWith(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = s.Close() }) // its user finds out
}

// cut closes the socket, unless it has read or written since it had the given activity.
func (s *socket) cut(activity uint64) {
	isUnchanged := s.activity.CompareAndSwap(activity, activity|wasCut)
	if isUnchanged {
		s.stop.Load().noteCut()
		_ = s.Close() // its user finds out
	}
}

// begin notes a read or, with wroteLast, a write. end must follow.
func (s *socket) begin(direction uint64) {
	for old := s.activity.Load(); !s.activity.CompareAndSwap(old, old&^wroteLast+direction+oneCall+oneUnderWay); {
		old = s.activity.Load()
	}
}

func (s *socket) end(err error) error {
	if s.activity.Add(^uint64(oneUnderWay-1))&wasCut != 0 {
		return errCut
	}
	if err != nil && errors.Is(err, os.ErrDeadlineExceeded) {
		s.timedOut.Store(true)
	}
	return err
}

func (s *socket) Read(p []byte) (int, error) {
	s.begin(0)
	n, err := s.systemConn.Read(p)
	if n > 0 && s.isControl {
		s.server.heard.Store(int64(Now()))
	}
	return n, s.end(err)
}

func (s *socket) Write(p []byte) (int, error) {
	s.begin(wroteLast)
	n, err := s.systemConn.Write(p)
	return n, s.end(err)
}

// SyscallConn is how a wire.Conn reads and writes, so it must count too.
func (s *socket) SyscallConn() (syscall.RawConn, error) { return (*rawSocket)(s), nil }

type rawSocket socket

func (r *rawSocket) Control(f func(fd uintptr)) error { return r.raw.Control(f) }

func (r *rawSocket) Read(f func(fd uintptr) bool) error {
	(*socket)(r).begin(0)
	return (*socket)(r).end(r.raw.Read(f))
}

func (r *rawSocket) Write(f func(fd uintptr) bool) error {
	(*socket)(r).begin(wroteLast)
	return (*socket)(r).end(r.raw.Write(f))
}

// hasUnread reports whether a read would return at once.
func (s *socket) hasUnread() (has bool) {
	err := s.raw.Control(func(fd uintptr) {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		has = ready > 0 || err != nil
	})
	return has || err != nil
}
