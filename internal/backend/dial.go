package backend

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// largestPacket is the protocol's own limit on a row.
const largestPacket = 1 << 30

// RecordTable holds a shard's identity and its copy of the placement.
const RecordTable = "_shardgate_record"

// BootQuery gives a MariaDB server's Conn.Boot.
const BootQuery = `SELECT HEX(CRC32(CONCAT_WS(' ', @@server_id, UNIX_TIMESTAMP() - VARIABLE_VALUE)))
	FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = 'UPTIME' LIMIT 1`

// Dial makes a connection that is not in the pool. If the server answered, but refused, the error is a *wire.Error.
func (b *Backend) Dial(foundRows bool) (*Conn, error) {
	l := b.login.Load()
	c, err := b.logIn(l, foundRows, l.dsn.TLS)
	if err != nil && l.dsn.AllowFallbackToPlaintext && strings.Contains(err.Error(), "does not support TLS") {
		c, err = b.logIn(l, foundRows, nil)
	}
	if refusal, ok := errors.AsType[*mysql.MyError](err); ok {
		return nil, wire.Errorf(refusal.Code, "%s", refusal.Message)
	} else if err != nil {
		return nil, fmt.Errorf("%w", err) // without the stack, which go-mysql's errors print in a log
	}
	if err := cmp.Or(c.Exec(session.Statement(l.defaults)), c.introduce()); err != nil {
		c.wire.Close()
		return nil, err
	}
	c.wire.SetDeadline(time.Time{})
	return c, nil
}

// logIn has go-mysql log in, and keeps only the socket.
func (b *Backend) logIn(l *login, foundRows bool, tlsConfig *tls.Config) (*Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), l.dsn.Timeout)
	defer cancel()
	socket, err := b.Server.connect(ctx, l.dsn.Net, "")
	if err != nil {
		return nil, err
	}
	framed := wire.NewConn(socket, largestPacket)
	framed.SetDeadline(time.Now().Add(l.dsn.Timeout))
	dialed := func(context.Context, string, string) (net.Conn, error) { return socket, nil }
	connected, err := client.ConnectWithDialer(context.Background(), l.dsn.Net, l.dsn.Addr, l.dsn.User, l.dsn.Passwd, b.Schema, dialed,
		func(c *client.Conn) error {
			c.UnsetCapability(mysql.CLIENT_DEPRECATE_EOF)
			c.UnsetCapability(mysql.CLIENT_QUERY_ATTRIBUTES)
			if err := errors.Join(c.SetCapability(mysql.CLIENT_MULTI_RESULTS), c.SetCapability(mysql.CLIENT_PS_MULTI_RESULTS), c.SetCapability(mysql.CLIENT_SESSION_TRACK)); err != nil {
				return err
			}
			c.SetTLSConfig(tlsConfig)
			c.SetAttributes(map[string]string{"program_name": "shardgate"})
			if foundRows {
				return errors.Join(c.SetCapability(mysql.CLIENT_FOUND_ROWS), c.SetCollation("utf8mb4_general_ci"))
			}
			return c.SetCollation("utf8mb4_general_ci")
		})
	if err != nil {
		framed.Close()
		return nil, err
	}
	if tlsConfig != nil {
		framed.Resume(connected.Conn.Conn)
	}
	c := &Conn{Backend: b, Shard: b.Shard, ID: connected.GetConnectionID(), socket: socket, wire: framed, login: l, foundRows: foundRows, settings: session.None}
	query := "SELECT @@server_uuid, '' LIMIT 1"
	if strings.Contains(connected.GetServerVersion(), "MariaDB") {
		query = "SELECT CONCAT_WS(' ', @@server_id, @@hostname, @@port), (" + BootQuery + ") LIMIT 1"
	}
	result, err := c.Fetch(wire.Query{SQL: []byte(query)})
	if err != nil {
		framed.Close()
		return nil, err
	}
	c.Identity, c.Boot = string(result.Rows[0][0].Data), string(result.Rows[0][1].Data)
	b.Server.identify(socket, c.Identity)
	return c, nil
}

// wipe resets the connection if it has user variables that the next session must not find a trace of.
func (c *Conn) wipe(next *session.Settings) error {
	if c.settings.ID() == next.ID() || next.CanFollow(c.settings) {
		return nil
	}
	c.command(mysql.COM_RESET_CONNECTION, nil)
	c.settings, c.prepared = session.None, statementCache{}
	c.noteLock("")
	if _, err := c.Await(); err != nil {
		return err
	}
	return c.Exec(session.Statement(c.login.defaults))
}

// Adapt brings the connection to a session's settings.
func (c *Conn) Adapt(need Need) error {
	if c.catalog != need.Catalog {
		c.catalog = need.Catalog
		c.closeStatements()
	}
	if c.settings.ID() != need.Settings.ID() {
		if err := c.Exec(need.Settings.Transition(c.settings, c.login.defaults)); err != nil {
			c.Close() // some of them may have been set
			return err
		}
	}
	c.settings = need.Settings
	return nil
}

// Override sets some variables until restore is called.
func (c *Conn) Override(changes map[string]string) (restore func() error, err error) {
	before := Need{Settings: c.settings, Catalog: c.catalog}
	return func() error { return c.Adapt(before) }, c.Adapt(Need{Settings: c.settings.With(changes), Catalog: c.catalog})
}

// Carries notes variables that the client's own SQL has set on the connection.
func (c *Conn) Carries(changes map[string]string) { c.settings = c.settings.With(changes) }
