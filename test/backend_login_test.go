package test

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/sandbox"
	"shardgate/internal/wire"
)

// A cloudFront stands before a server as a cloud's proxy does. Its greeting has an id of its own, and it may ask for the password as a token.
type cloudFront struct {
	server     *sandbox.Server
	wantsToken bool
	tokens     atomic.Int32 // how many it has been given
}

// listen returns a file in which the front takes its server's place.
func (f *cloudFront) listen(t *testing.T, yaml string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go f.relay(near)
		}
	}()
	return strings.ReplaceAll(yaml, f.server.Addr(), listener.Addr().String())
}

func (f *cloudFront) relay(near net.Conn) {
	defer near.Close()
	far, err := net.Dial("tcp", f.server.Addr())
	if err != nil {
		return
	}
	defer far.Close()
	if f.logIn(wire.NewConn(near, 1<<20), wire.NewConn(far, 1<<20)) {
		go func() {
			_, _ = io.Copy(far, near) // until either hangs up
			_ = far.Close()
		}()
		_, _ = io.Copy(near, far)
	}
}

// logIn lets the server judge the proof that came with the client's first answer.
func (f *cloudFront) logIn(client, server *wire.Conn) bool {
	pass := func(to *wire.Conn, payload []byte) bool { return to.WritePacket(payload) == nil && to.Flush() == nil }
	greeting, err := server.ReadPacket()
	if err != nil {
		return false
	}
	binary.LittleEndian.PutUint32(greeting[bytes.IndexByte(greeting, 0)+1:], 4_000_000)
	pass(client, greeting)
	answer, err := client.ReadPacket()
	answer = bytes.Clone(answer)
	if err == nil && f.wantsToken {
		pass(client, []byte("\xfe"+mysql.AUTH_CLEAR_PASSWORD+"\x00"))
		if _, err = client.ReadPacket(); err == nil {
			f.tokens.Add(1)
		}
	}
	if err != nil || !pass(server, answer) {
		return false
	}
	verdict, err := server.ReadPacket()
	if err == nil && verdict[0] == mysql.MORE_DATE_HEADER { // it has the password in its cache
		verdict, err = server.ReadPacket()
	}
	return err == nil && pass(client, verdict)
}

func withDSNParameters(yaml, parameters string) string {
	return strings.ReplaceAll(yaml, `"}`, "?"+parameters+`"}`)
}

func frontedCluster(t *testing.T, s *site, wantsToken bool) (c *cluster, front *cloudFront, yaml string) {
	c, front = s.cluster(t, "", s.servers[0]), &cloudFront{server: s.servers[0], wantsToken: wantsToken}
	connect(t, c.oracleDSN()) // which puts the password in the server's cache
	return c, front, front.listen(t, c.yaml())
}

func TestAPasswordGoesInTheClearOnlyIfTheDSNAllowsIt(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, front, yaml := frontedCluster(t, s, true)
		g, err := c.tryServe(yaml)
		must(t, err)
		_, err = tryConnect(t, g.dsn())
		equal(t, errorNumber(err), 1429)
		g.stop()
		equal(t, front.tokens.Load(), 0)

		g, err = c.tryServe(withDSNParameters(yaml, "allowCleartextPasswords=true"))
		must(t, err)
		g.connect().expect("1", "SELECT 1")
	})
}

func TestABackendsIDIsNotTakenFromItsGreeting(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c, _, yaml := frontedCluster(t, s, false)
		g, err := c.tryServe(yaml)
		must(t, err)
		holder, other := g.connect(), g.connect()
		holder.expect("1", "SELECT GET_LOCK('mine', 0)")
		other.expect("0", "SELECT GET_LOCK('mine', 0)")
		other.expect(holder.text("SELECT CONNECTION_ID()"), "SELECT IS_USED_LOCK('mine')")
	})
}

func TestADSNThatAServerRejectsStopsTheStart(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "")
		_, err := c.tryServe(withDSNParameters(c.yaml(), "useSSL=false"))
		mentions(t, err, "useSSL", "parameter of its DSN")
	})
}

func TestBackendTLSVerifiesAlsoWhereTLSIsOnlyPreferred(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "", s.servers[0])
		stranger := map[sandbox.Flavor]*site{sandbox.MySQL: sites[1], sandbox.MariaDB: sites[0]}[s.flavor].start(t)
		for authority, wantedError := range map[string]uint16{s.box.CertificateFile(): 0, stranger.box.CertificateFile(): 1429} {
			g, err := c.tryServe(withDSNParameters(c.yaml(), "tls=preferred") + "backend_tls: {ca: " + authority + "}")
			must(t, err)
			_, err = tryConnect(t, g.dsn())
			equal(t, errorNumber(err), wantedError)
			g.stop()
		}
	})
}
