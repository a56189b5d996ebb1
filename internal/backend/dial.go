package backend

import (
	"context"
	"slices"
	"time"

	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// RecordTable holds a shard's identity and its copy of the placement.
const RecordTable = "_shardgate_record"

// BootQuery gives a MariaDB server's Conn.Boot.
const BootQuery = `SELECT HEX(CRC32(CONCAT_WS(' ', @@server_id, UNIX_TIMESTAMP() - VARIABLE_VALUE)))
	FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = 'UPTIME' LIMIT 1`

// Dial makes a connection that is not in the pool, with neutral variables. If the server answered, but refused, the error is a *wire.Error.
func (b *Backend) Dial(foundRows bool) (*Conn, error) { return b.dial(context.Background(), foundRows) }

// dial gives up when ctx ends.
func (b *Backend) dial(ctx context.Context, foundRows bool) (*Conn, error) {
	c, err := b.logIn(ctx, foundRows, ownCollation)
	if err != nil {
		return nil, err
	}
	defer c.socket.closeWith(ctx)()
	for _, step := range []func() error{c.reset, c.learnServer, c.introduce} {
		if err := step(); err != nil {
			c.wire.Close()
			return nil, err
		}
	}
	c.wire.SetDeadline(time.Time{})
	return c, nil
}

// learnServer asks for the connection's id too: the one in the greeting may be that of a relay on the way.
func (c *Conn) learnServer() error {
	_, optional := session.Followed(c.dialect())
	settable := c.Settable(optional)
	c.unsettable = slices.DeleteFunc(slices.Clone(optional), func(name string) bool { return slices.Contains(settable, name) })
	identity := "@@server_uuid, ''"
	if c.isMariaDB {
		identity = "CONCAT_WS(' ', @@server_id, @@hostname, @@port), (" + BootQuery + ")"
	}
	result, err := c.Fetch(wire.Query{SQL: []byte("SELECT " + identity + ", CONNECTION_ID(), " + session.ZoneSQL + " AS zone")})
	if err != nil {
		return err
	}
	row := result.Rows[0]
	_, id := row[2].Integer()
	c.Identity, c.Boot, c.ID, c.systemZone = string(row[0].Data), string(row[1].Data), uint32(id), session.Zone(row[3].Data)
	c.Backend.Server.identify(c.socket, c.Identity)
	return nil
}

// dialect tells only the kind of server.
func (c *Conn) dialect() sqltext.Dialect { return sqltext.Dialect{MariaDB: c.isMariaDB} }
