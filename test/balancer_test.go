package test

import (
	"net"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

const proxyVersion2 = "\r\n\r\n\x00\r\nQUIT\n"

// dialBehindBalancer sends a PROXY header first, byte by byte.
func dialBehindBalancer(g *runningProxy, header string) *rawClient {
	c := dial(g.T, g.Addr().String())
	for i := range len(header) {
		_, _ = c.socket.Write([]byte{header[i]}) // the proxy may have refused it by now, which the next read shows
	}
	return c
}

func TestALoadBalancerMayNameTheClient(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "")
		stranger := c.serve()
		c.extra = "proxy_protocol_networks: [127.0.0.0/8]"
		g := c.serve()
		const version1 = "PROXY TCP4 192.0.2.1 192.0.2.9 1234 3306\r\n"
		for header, host := range map[string]string{
			version1: "192.0.2.1", "PROXY TCP6 2001:db8::1 2001:db8::9 1234 3306\r\n": "2001:db8::1", "PROXY UNKNOWN\r\n": "127.0.0.1", "": "127.0.0.1",
			proxyVersion2 + "\x21\x11\x00\x10\xc0\x00\x02\x02\xc0\x00\x02\x09\x04\xd2\x0c\xea" + "\x04\x00\x01\x00": "192.0.2.2", // with a field of padding
			proxyVersion2 + "\x20\x00\x00\x00": "127.0.0.1", // the balancer's own check
		} {
			session := dialBehindBalancer(g, header)
			must(t, session.logIn("app", "secret", g.name, mysql.AUTH_NATIVE_PASSWORD, nil))
			session.send(mysql.COM_QUERY, []byte("SELECT USER()"))
			_, rows, _, err := session.result()
			must(t, err)
			equal(t, string(rows[0][1:]), "app@"+host)
		}
		mentions(t, dialBehindBalancer(g, version1).logIn("app", "wrong", g.name, mysql.AUTH_NATIVE_PASSWORD, nil), "'app'@'192.0.2.1'")
		for _, header := range []string{"PROXY TCP4 nobody\r\n", "PROXY " + strings.Repeat("x", 101), proxyVersion2 + "\x21\x11\x00\x01\x00"} {
			equal(t, dialBehindBalancer(g, header).errorCode(), mysql.ER_HANDSHAKE_ERROR)
		}
		equal(t, dialBehindBalancer(stranger, version1).errorCode(), mysql.ER_HOST_NOT_PRIVILEGED)
	})
}

func TestAnErrorBeforeTheGreetingHasNoSQLState(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "")
		c.extra = "limits: {max_connections: 1}"
		g := c.serve()
		for range 1000 { // a few more than the limit may try to log in
			socket, err := net.Dial("tcp", g.Addr().String())
			must(t, err)
			conn := wire.NewConn(socket, 1<<20)
			t.Cleanup(conn.Close)
			first, err := conn.ReadPacket()
			must(t, err)
			if wire.IsError(first) {
				equal(t, strings.HasPrefix(string(first[3:]), "Too many connections"), true)
				return
			}
		}
		t.Error("no connection was refused")
	})
}
