package test

import (
	"bytes"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"shardgate/internal/sandbox"
)

// A network relays one proxy's connections to its servers, and can fail at a chosen statement.
type network struct {
	t *testing.T

	mu       sync.Mutex
	thawed   *sync.Cond
	frozen   bool
	dead     bool
	targets  map[string]string // by the relay's address
	links    map[*link]bool
	trap     *trap
	commands []string // that were sent on connections to a shard, as opposed to control connections

	overhears bool // commands has those of control connections too

	watching sync.Mutex // apart from mu, or a slow watcher would make the servers seem dead
	watcher  func(sql string)
}

type link struct {
	proxy, server net.Conn
	owed          *trap // springs when the server next answers
	primed        *trap // whose earlier statement it has carried
	muted         atomic.Bool
	garbles       bool // its next statement, so that the server rejects it

	isAtDoor atomic.Bool // the next answer is to the statement in front of a decider's COMMIT
}

// A trap springs once, at the first statement with a prefix: before the server gets it, or before the proxy gets its answer.
type trap struct {
	prefix string
	after  bool
	spring func(*link)
	sprung chan struct{}

	anywhere bool   // on control connections too
	earlier  string // the prefix of a statement that must come first, on the same connection
}

func newNetwork(t *testing.T) *network {
	n := &network{t: t, targets: map[string]string{}, links: map[*link]bool{}}
	n.thawed = sync.NewCond(&n.mu)
	t.Cleanup(func() { n.do(n.die) })
	return n
}

// reroute returns a configuration that reaches the servers through the network.
func (n *network) reroute(yaml string, servers ...*sandbox.Server) string {
	for _, server := range servers {
		if address := "(" + server.Addr() + ")"; strings.Contains(yaml, address) {
			yaml = strings.ReplaceAll(yaml, address, "("+n.listen(server.Addr())+")")
		}
	}
	return yaml
}

func (n *network) listen(target string) (address string) {
	n.do(func() {
		for relay, known := range n.targets {
			if known == target {
				address = relay
			}
		}
	})
	if address != "" {
		return address
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(n.t, err)
	n.t.Cleanup(func() { _ = listener.Close() })
	address = listener.Addr().String()
	n.do(func() { n.targets[address] = target })
	go func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			go n.relay(socket, address)
		}
	}()
	return address
}

// do calls one of the methods that change the network, as a trap would.
func (n *network) do(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	n.thawed.Broadcast()
}

func (n *network) freeze() { n.frozen = true }
func (n *network) mend()   { n.frozen, n.dead = false, false }

func (n *network) die() {
	n.frozen, n.dead = false, true
	n.cutAll()
}

func (n *network) cutAll() {
	for l := range n.links {
		l.cut()
	}
}

func (l *link) cut() { _, _ = l.proxy.Close(), l.server.Close() }

// mute drops all that passes from now on, even the news that one end has closed, as a firewall does that has forgotten the connection.
func (l *link) mute() { l.muted.Store(true) }

func (n *network) muteAll() {
	for l := range n.links {
		l.mute()
	}
}

func (n *network) set(prefix string, after bool, spring func(*link)) (sprung <-chan struct{}) {
	return n.lay(&trap{prefix: prefix, after: after, spring: spring})
}

func (n *network) setAnywhere(prefix string, after bool, spring func(*link)) (sprung <-chan struct{}) {
	return n.lay(&trap{prefix: prefix, after: after, spring: spring, anywhere: true})
}

func (n *network) lay(t *trap) (sprung <-chan struct{}) {
	t.sprung = make(chan struct{})
	n.do(func() { n.trap = t })
	return t.sprung
}

// watch has a function, or none, called before each statement is passed on to a shard. Control connections do not wait for it.
func (n *network) watch(watcher func(sql string)) {
	n.watching.Lock()
	defer n.watching.Unlock()
	n.watcher = watcher
}

func (n *network) showWatcher(sql string) {
	n.watching.Lock()
	defer n.watching.Unlock()
	if n.watcher != nil {
		n.watcher(sql)
	}
}

// pass runs inspect, and then waits while the network is frozen.
func (n *network) pass(inspect func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for inspect(); n.frozen; {
		n.thawed.Wait()
	}
}

func (n *network) relay(socket net.Conn, address string) {
	var target string
	n.do(func() { target = n.targets[address] })
	server, err := net.Dial("tcp", target)
	if err != nil {
		_ = socket.Close()
		return
	}
	l := &link{proxy: socket, server: server}
	n.do(func() {
		n.links[l] = true
		if n.dead {
			l.cut()
		}
	})
	defer n.pass(func() {
		if !l.muted.Load() { // or it stays open towards the server until the network dies
			delete(n.links, l)
		}
		if l.owed != nil && n.trap == nil { // its statement got no answer, so the trap waits for the next
			n.trap, l.owed = l.owed, nil
		}
	})
	go n.relayAnswers(l)
	n.relayCommands(l)
}

func (n *network) hangUp(l *link) {
	n.pass(func() {})
	if !l.muted.Load() {
		l.cut()
	}
}

func (n *network) relayCommands(l *link) {
	defer n.hangUp(l)
	for header, pooled := make([]byte, 4), false; ; {
		var payload bytes.Buffer
		if _, err := io.ReadFull(l.proxy, header); err != nil {
			return
		}
		if _, err := io.CopyN(&payload, l.proxy, int64(header[0])|int64(header[1])<<8|int64(header[2])<<16); err != nil {
			return
		}
		text := payload.String()[min(1, payload.Len()):]
		pooled = pooled || strings.HasPrefix(text, "SELECT cluster, shard, IF(gate")
		if pooled {
			n.showWatcher(text)
		}
		n.pass(func() {
			if pooled || n.overhears {
				n.commands = append(n.commands, text)
			}
			if t := n.trap; t != nil && (pooled || t.anywhere) && l.trips(t, text) {
				n.trap, l.owed = nil, t
				if !t.after {
					l.springTrap()
				}
			}
		})
		if l.garbles {
			l.garbles, payload.Bytes()[1] = false, '!'
		}
		if l.muted.Load() {
			continue
		}
		if strings.HasPrefix(text, "DO IS_FREE_LOCK(") {
			l.isAtDoor.Store(true)
		}
		if _, err := l.server.Write(append(header, payload.Bytes()...)); err != nil {
			return
		}
	}
}

// trips takes a statement, and reports whether the trap has been waiting for it.
func (l *link) trips(t *trap, statement string) bool {
	if strings.HasPrefix(statement, t.earlier) {
		l.primed = t
	}
	return l.primed == t && !l.muted.Load() && strings.HasPrefix(statement, t.prefix)
}

func (n *network) relayAnswers(l *link) {
	defer n.hangUp(l)
	for buffer := make([]byte, 32<<10); ; {
		size, err := l.server.Read(buffer)
		if err != nil {
			return
		}
		if isOnePacket := size == 4+int(buffer[0]); l.isAtDoor.Swap(false) && isOnePacket {
			n.pass(func() {})
		} else {
			n.pass(l.springTrap)
		}
		if l.muted.Load() {
			continue
		}
		if _, err := l.proxy.Write(buffer[:size]); err != nil {
			return
		}
	}
}

func (l *link) springTrap() {
	if t := l.owed; t != nil {
		l.owed = nil
		t.spring(l)
		close(t.sprung)
	}
}

// sent returns the commands that the proxy has sent for its clients while work ran.
func (n *network) sent(work func()) (commands []string) {
	n.do(func() { n.commands = nil })
	work()
	n.do(func() { commands = n.commands })
	return commands
}

// serveThrough starts a proxy with a network of its own.
func (c *cluster) serveThrough() (*runningProxy, *network) {
	c.Helper()
	n := newNetwork(c.T)
	g, err := c.tryServe(n.reroute(c.yaml(), c.backends()...))
	must(c.T, err)
	c.Cleanup(func() { n.do(n.die) }) // before the proxy is stopped
	return g, n
}
