//go:build linux

package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/sandbox"
)

// A lockstep counts round trips without a clock. It relays all the connections of a proxy process, and holds back the servers'
// replies until that process sleeps, and so has sent all that it can without them. A command's depth is one more than that of the last
// replies that were let through. The depth at which the client gets its last answer is how many round trips it has waited for.
type lockstep struct {
	t   *testing.T
	pid int

	mu          sync.Mutex
	hops        map[*hop]bool
	counting    bool
	depth       int
	answeredAt  int
	clientsTurn bool
}

// A hop is one relayed connection of the proxy's.
type hop struct {
	proxy, other *net.TCPConn
	isClient     bool
	isPooled     bool // it runs the clients' statements

	sentAt int // the depth of its last command; 0 if that is not a statement's work
	owes   bool
	held   []byte
}

// forAStatement matches what the proxy asks on its own connections while a statement waits. All else there is background work.
var forAStatement = regexp.MustCompile(`_shardgate_sequences|SELECT holder, posting|FORCE INDEX|SELECT \(CONCAT\(@@read_only\)[^,]*,[^,]*,[^,]*$`)

// serveInLockstep starts a proxy process, and returns a session on it.
func (c *cluster) serveInLockstep(program string) (*lockstep, *client) {
	l := &lockstep{t: c.T, hops: map[*hop]bool{}}
	port, err := sandbox.FreePort()
	must(c.T, err)
	address := fmt.Sprint("127.0.0.1:", port)
	yaml := strings.Replace(c.yaml(), "127.0.0.1:0", address, 1)
	for _, server := range c.servers {
		yaml = strings.ReplaceAll(yaml, "("+server.Addr()+")", "("+l.listen(server.Addr(), false)+")")
	}
	process, err := sandbox.StartProcess(exec.Command(program, "serve", "--config", c.file(yaml)))
	must(c.T, err)
	c.Cleanup(process.Kill)
	l.pid = process.PID()
	var session *client
	dsn := fmt.Sprintf("app:secret@tcp(%s)/%s", l.listen(address, true), c.name)
	must(c.T, process.Await(c.Context(), func(context.Context) (err error) {
		session, err = tryConnect(c.T, dsn)
		return err
	}))
	return l, session
}

func (l *lockstep) listen(target string, toProxy bool) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(l.t, err)
	l.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for caller, err := listener.Accept(); err == nil; caller, err = listener.Accept() {
			called, err := net.Dial("tcp", target)
			if err != nil {
				_ = caller.Close()
				continue
			}
			h := &hop{proxy: caller.(*net.TCPConn), other: called.(*net.TCPConn), isClient: toProxy}
			if toProxy {
				h.proxy, h.other = h.other, h.proxy
			}
			l.locked(func() { l.hops[h] = true })
			go l.relayFromProxy(h)
			go l.relayToProxy(h)
		}
	}()
	return listener.Addr().String()
}

func (l *lockstep) locked(work func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	work()
}

func (l *lockstep) drop(h *hop) {
	l.locked(func() { delete(l.hops, h) })
	_, _ = h.proxy.Close(), h.other.Close()
}

func (l *lockstep) relayFromProxy(h *hop) {
	defer l.drop(h)
	raw, _ := h.proxy.SyscallConn()
	_ = raw.Read(func(fd uintptr) (isClosed bool) {
		l.locked(func() { isClosed = l.pump(h, fd) })
		return isClosed
	})
}

// pump passes on all that the proxy has sent so far, without waiting for more.
func (l *lockstep) pump(h *hop, fd uintptr) (isClosed bool) {
	var buffer [16 << 10]byte
	for {
		n, err := syscall.Read(int(fd), buffer[:])
		if n <= 0 {
			return !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EINTR)
		}
		sent := buffer[:n]
		h.isPooled = h.isPooled || bytes.Contains(sent, []byte("SELECT cluster, shard, IF(gate"))
		isOnlyClose := n == 9 && sent[4] == mysql.COM_STMT_CLOSE
		switch {
		case h.isClient:
			l.answeredAt, l.clientsTurn = l.depth, true
		case !l.counting || isOnlyClose:
		case h.isPooled || forAStatement.Match(sent):
			h.sentAt, h.owes = l.depth+1, true
		default:
			h.sentAt = 0
		}
		_, _ = h.other.Write(sent)
	}
}

func (l *lockstep) relayToProxy(h *hop) {
	defer l.drop(h)
	for buffer := make([]byte, 16<<10); ; {
		n, err := h.other.Read(buffer)
		if err != nil {
			return
		}
		l.locked(func() {
			if l.counting && h.sentAt > 0 {
				h.held, h.owes = append(h.held, buffer[:n]...), false
				return
			}
			l.clientsTurn = l.clientsTurn && !h.isClient
			_, _ = h.proxy.Write(buffer[:n])
		})
	}
}

// count returns how many round trips a client's work waits for. A reply that comes in two pieces can make that too high, never too low.
func (l *lockstep) count(work func() error) (int, error) {
	l.locked(func() { l.counting, l.depth, l.clientsTurn = true, 0, true })
	done := make(chan error, 1)
	go func() { done <- work() }()
	for len(done) == 0 {
		if before, sleeps := l.activity(); sleeps {
			l.locked(func() { l.step(before) })
		}
		time.Sleep(time.Millisecond)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counting = false
	for h := range l.hops {
		h.release()
		h.sentAt, h.owes = 0, false
	}
	return l.answeredAt, <-done
}

// step lets the replies of the least depth through, if all of those are there and the proxy can do nothing without them.
func (l *lockstep) step(before string) {
	for h := range l.hops {
		if raw, err := h.proxy.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { l.pump(h, fd) })
		}
	}
	if after, sleeps := l.activity(); !sleeps || after != before || l.clientsTurn {
		return
	}
	least := math.MaxInt
	for h := range l.hops {
		if h.owes || h.held != nil {
			least = min(least, h.sentAt)
		}
	}
	for h := range l.hops {
		if h.owes && h.sentAt == least {
			return
		}
	}
	for h := range l.hops {
		if h.held != nil && h.sentAt == least {
			l.depth = max(l.depth, least)
			h.release()
		}
	}
}

func (h *hop) release() {
	_, _ = h.proxy.Write(h.held)
	h.held = nil
}

// activity returns a text that changes whenever one of the proxy's threads has run, and whether all of them sleep.
func (l *lockstep) activity() (text string, sleeps bool) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", l.pid))
	for _, path := range threads {
		status, _ := os.ReadFile(path)
		if !bytes.Contains(status, []byte("State:\tS")) {
			return "", false
		}
		_, switches, _ := strings.Cut(string(status), "voluntary_ctxt_switches")
		text += switches
	}
	return text, true
}
