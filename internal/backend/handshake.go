package backend

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"

	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// largestPacket is the protocol's own limit on a row.
const largestPacket = 1 << 30

const ownCollation = "utf8mb4_general_ci"

// logIn returns a connection as its server has made it, with the deadline of the login.
func (b *Backend) logIn(ctx context.Context, foundRows bool, collation string) (*Conn, error) {
	c := &Conn{Backend: b, Shard: b.Shard, login: b.login.Load(), foundRows: foundRows, settings: session.None}
	dsn := c.login.dsn
	err := c.shakeHands(ctx, collation, dsn.TLS)
	if errors.Is(err, driver.ErrNoTLS) && dsn.AllowFallbackToPlaintext {
		err = c.shakeHands(ctx, collation, nil)
	}
	if refusal, ok := errors.AsType[*mysql.MyError](err); ok {
		return nil, wire.Errorf(refusal.Code, "%s", refusal.Message)
	} else if err != nil {
		return nil, fmt.Errorf("%w", err) // without the stack, which go-mysql's errors print in a log
	}
	return c, nil
}

// shakeHands has go-mysql log in, and keeps only the socket.
func (c *Conn) shakeHands(ctx context.Context, collation string, tlsConfig *tls.Config) (err error) {
	dsn := c.login.dsn
	dialing, cancel := context.WithTimeout(ctx, dsn.Timeout)
	defer cancel()
	c.socket, err = c.Backend.Server.connect(dialing, dsn.Net, "")
	if err != nil {
		return err
	}
	defer c.socket.closeWith(ctx)()
	c.wire = wire.NewConn(c.socket, largestPacket)
	c.wire.SetDeadline(time.Now().Add(dsn.Timeout))
	watched := &handshake{Conn: c.socket, dsn: dsn}
	dialed := func(context.Context, string, string) (net.Conn, error) { return watched, nil }
	connected, err := client.ConnectWithDialer(context.Background(), dsn.Net, dsn.Addr, dsn.User, dsn.Passwd, c.Backend.Schema, dialed,
		func(conn *client.Conn) error {
			conn.SetTLSConfig(tlsConfig)
			conn.SetAttributes(map[string]string{"program_name": "shardgate"})
			return errors.Join(setCapabilities(conn, c.foundRows), conn.SetCollation(collation))
		})
	if err != nil {
		c.wire.Close()
		return watched.explain(err, tlsConfig != nil)
	}
	if tlsConfig != nil {
		c.wire.Resume(connected.Conn.Conn)
	}
	c.isMariaDB = strings.Contains(connected.GetServerVersion(), "MariaDB")
	return nil
}

func setCapabilities(conn *client.Conn, foundRows bool) error {
	conn.UnsetCapability(mysql.CLIENT_DEPRECATE_EOF)
	conn.UnsetCapability(mysql.CLIENT_QUERY_ATTRIBUTES)
	err := errors.Join(conn.SetCapability(mysql.CLIENT_MULTI_RESULTS), conn.SetCapability(mysql.CLIENT_PS_MULTI_RESULTS),
		conn.SetCapability(mysql.CLIENT_SESSION_TRACK))
	if foundRows {
		err = errors.Join(err, conn.SetCapability(mysql.CLIENT_FOUND_ROWS))
	}
	return err
}

// A handshake is the socket as go-mysql sees it. That library gives the password to any server
// which asks for it in the clear, and has no typed error for a server without TLS.
type handshake struct {
	net.Conn
	dsn *driver.Config

	greeting []byte // all that came before the first write
	answered bool
	withheld bool // the password was
}

func (h *handshake) Read(p []byte) (int, error) {
	n, err := h.Conn.Read(p)
	if !h.answered {
		h.greeting = append(h.greeting, p[:n]...)
	}
	return n, err
}

func (h *handshake) Write(p []byte) (int, error) {
	h.answered = true
	if h.isBarePassword(p) && !h.dsn.AllowCleartextPasswords && h.dsn.Net != "unix" {
		h.withheld = true
		return 0, driver.ErrCleartextPassword
	}
	return h.Conn.Write(p)
}

const packetHeader = 4

func (h *handshake) isBarePassword(packet []byte) bool {
	password := h.dsn.Passwd
	return password != "" && len(packet) == packetHeader+len(password)+1 && string(packet[packetHeader:]) == password+"\x00"
}

// explain returns the cause of a failed login.
func (h *handshake) explain(err error, wantsTLS bool) error {
	switch {
	case h.withheld:
		return driver.ErrCleartextPassword
	case wantsTLS && h.lacksTLS():
		return driver.ErrNoTLS
	}
	return err
}

func (h *handshake) lacksTLS() bool {
	const beforeFlags = 4 + 8 + 1 // the id, the start of the salt, and a filler
	if len(h.greeting) <= packetHeader || h.greeting[packetHeader] != mysql.ClassicProtocolVersion {
		return false
	}
	_, rest, _ := strings.Cut(string(h.greeting[packetHeader:]), "\x00") // the version
	return len(rest) > beforeFlags+1 && uint32(rest[beforeFlags+1])<<8&mysql.CLIENT_SSL == 0
}
