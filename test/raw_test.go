package test

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"net"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/sandbox"
	"shardgate/internal/wire"
)

// A rawClient speaks the protocol packet by packet, to send what no driver would.
type rawClient struct {
	*wire.Conn
	t        *testing.T
	socket   net.Conn
	greeting []byte
	welcome  []byte // the OK that ended the login
	claims   uint32 // further capabilities, for logIn
}

func dial(t *testing.T, address string) *rawClient {
	t.Helper()
	socket, err := net.Dial("tcp", address)
	must(t, err)
	c := &rawClient{Conn: wire.NewConn(socket, 1<<30), t: t, socket: socket}
	t.Cleanup(c.Close)
	c.SetDeadline(time.Now().Add(time.Minute))
	c.greeting = bytes.Clone(c.read())
	return c
}

func (g *runningProxy) raw() *rawClient {
	c := dial(g.T, g.Addr().String())
	must(g.T, c.logIn("app", "secret", g.name, mysql.AUTH_NATIVE_PASSWORD, nil))
	return c
}

// rawPair returns a client of the proxy and one of the oracle, which claim some further capabilities.
func (g *runningProxy) rawPair(claims uint32) (proxy, oracle *rawClient) {
	plugin := mysql.AUTH_NATIVE_PASSWORD
	if g.flavor == sandbox.MySQL {
		plugin = mysql.AUTH_CACHING_SHA2_PASSWORD
		connect(g.T, g.oracleDSN()).close() // after which the server takes the plugin's fast path
	}
	proxy, oracle = dial(g.T, g.Addr().String()), dial(g.T, g.servers[0].Addr())
	proxy.claims, oracle.claims = claims, claims
	must(g.T, proxy.logIn("app", "secret", g.name, plugin, nil))
	must(g.T, oracle.logIn(sandbox.User, g.box.Password, g.name, plugin, nil))
	return proxy, oracle
}

const mariaDBBulk = 1 << 2

// extendedOffer returns MariaDB's further capabilities.
func (c *rawClient) extendedOffer() uint32 {
	rest := c.greeting[len(c.version())+6:]
	if uint32(rest[9])&mysql.CLIENT_LONG_PASSWORD != 0 {
		return 0
	}
	return binary.LittleEndian.Uint32(rest[23:])
}

func (c *rawClient) version() string { return string(c.greeting[1:bytes.IndexByte(c.greeting, 0)]) }

func (c *rawClient) salt() []byte {
	rest := c.greeting[len(c.version())+6:]
	return append(bytes.Clone(rest[:8]), rest[27:39]...)
}

func (c *rawClient) read() []byte {
	c.t.Helper()
	payload, err := c.ReadPacket()
	must(c.t, err)
	return payload
}

func (c *rawClient) write(parts ...[]byte) {
	c.t.Helper()
	must(c.t, c.WritePacket(parts...))
	must(c.t, c.Flush())
}

func (c *rawClient) send(command byte, parts ...[]byte) {
	c.t.Helper()
	c.ExpectSequence(0)
	c.write(append([][]byte{{command}}, parts...)...)
}

// logIn insists on its plugin: it fails if the server asks for another.
func (c *rawClient) logIn(user, password, database, plugin string, secure *tls.Config) error {
	flags := mysql.CLIENT_PROTOCOL_41 | mysql.CLIENT_SECURE_CONNECTION | mysql.CLIENT_PLUGIN_AUTH | mysql.CLIENT_CONNECT_WITH_DB | mysql.CLIENT_LOCAL_FILES
	flags |= c.claims
	head := append(make([]byte, 8), append([]byte{45}, make([]byte, 23)...)...)
	binary.LittleEndian.PutUint32(head[28:], c.extendedOffer()&mariaDBBulk)
	binary.LittleEndian.PutUint32(head, flags)
	if secure != nil {
		binary.LittleEndian.PutUint32(head, flags|mysql.CLIENT_SSL)
		c.write(head)
		c.Upgrade(func(socket net.Conn) net.Conn { return tls.Client(socket, secure) })
	}
	prove := func(salt []byte) []byte {
		if plugin == mysql.AUTH_NATIVE_PASSWORD {
			return mysql.CalcNativePassword(salt, []byte(password))
		}
		return mysql.CalcCachingSha2Password(salt, []byte(password))
	}
	proof := prove(c.salt())
	c.write(head, []byte(user+"\x00"), []byte{byte(len(proof))}, proof, []byte(database+"\x00"+plugin+"\x00"))
	for {
		switch reply := c.read(); {
		case wire.IsOK(reply):
			c.welcome = bytes.Clone(reply)
			return nil
		case wire.IsError(reply):
			return wire.ParseError(reply)
		case reply[0] == 0xfe:
			name, salt, _ := bytes.Cut(reply[1:], []byte{0})
			equal(c.t, string(name), plugin)
			c.write(prove(salt[:20]))
		}
	}
}

// result reads a reply. It returns the rows' payloads, and the OK or EOF at its end.
func (c *rawClient) result() (columns []wire.Column, rows [][]byte, end wire.OK, err error) {
	first := c.read()
	if wire.IsOK(first) {
		end, err = wire.ParseOK(bytes.Clone(first))
		return nil, nil, end, err
	}
	for payload, ends := first, 0; ; {
		if wire.IsError(payload) {
			return nil, rows, end, wire.ParseError(payload)
		}
		payload = bytes.Clone(c.read())
		switch {
		case wire.IsError(payload):
		case wire.IsEOF(payload):
			ends++
			if ends == 2 {
				return columns, rows, wire.ParseEOF(payload), nil
			}
		case ends == 0:
			column, err := wire.ParseColumn(payload)
			must(c.t, err)
			columns = append(columns, column)
		default:
			rows = append(rows, payload)
		}
	}
}

func (c *rawClient) query(sql string) (wire.OK, error) {
	c.send(mysql.COM_QUERY, []byte(sql))
	_, _, end, err := c.result()
	return end, err
}

// prepare returns the statement's id, as a command takes it.
func (c *rawClient) prepare(sql string) []byte {
	c.send(mysql.COM_STMT_PREPARE, []byte(sql))
	reply := c.read()
	if wire.IsError(reply) {
		c.t.Fatal(wire.ParseError(reply))
	}
	head, err := wire.ParsePrepared(reply)
	must(c.t, err)
	for range head.Params + min(head.Params, 1) + head.Columns + min(head.Columns, 1) {
		c.read()
	}
	return binary.LittleEndian.AppendUint32(nil, head.ID)
}

// errorCode reads an error, whatever its packet's number.
func (c *rawClient) errorCode() uint16 {
	c.t.Helper()
	reply := c.read()
	if !wire.IsError(reply) {
		c.t.Fatalf("got %q; want an error", reply)
	}
	return wire.ParseError(reply).Code
}
