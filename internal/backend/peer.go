package backend

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"strconv"

	"shardgate/internal/wire"
)

// A peer is the far end of a socket, as its server knows it.
type peer struct {
	id      uint64
	user    string
	server  string
	start   string   // of the server. It also changes after 16 million calls of UUID_SHORT.
	account *account // through which to ask about it
	since   Moment
}

// peerQuery gives the id, the user, the server and the start of a peer.
const peerQuery = "SELECT CAST(CONNECTION_ID() AS BINARY), CAST(USER() AS BINARY), CAST(CONCAT_WS(' ', @@server_id, @@hostname, @@port) AS BINARY), " +
	"CAST(UUID_SHORT() >> 24 AS BINARY) LIMIT 1"

// introduce learns who a new connection is to its server, so that the server can be asked about it when it goes silent, and what it may do.
func (c *Conn) introduce() error {
	result, err := c.Fetch(wire.Query{SQL: []byte(peerQuery)})
	if err != nil {
		return err
	}
	row := result.Rows[0]
	if err := c.socket.notePeer(c.Backend.account, string(row[0].Data), string(row[1].Data), string(row[2].Data), string(row[3].Data)); err != nil {
		return err
	}
	return c.noteGrants()
}

// introduceControl is introduce for a control connection, which it closes if it fails.
func (s *socket) introduceControl(ctx context.Context, conn driver.Conn, a *account) (driver.Conn, error) {
	rows, err := conn.(driver.QueryerContext).QueryContext(ctx, peerQuery, nil)
	if err == nil {
		row := make([]driver.Value, 4)
		err = rows.Next(row)
		if err == nil {
			err = s.notePeer(a, fmt.Sprintf("%s", row[0]), fmt.Sprintf("%s", row[1]), fmt.Sprintf("%s", row[2]), fmt.Sprintf("%s", row[3]))
		}
		err = errors.Join(err, rows.Close())
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func (s *socket) notePeer(a *account, id, user, server, start string) error {
	number, err := strconv.ParseUint(id, 10, 64)
	if err == nil {
		s.peer.Store(&peer{id: number, user: user, server: server, start: start, account: a, since: Now()})
	}
	return err
}
