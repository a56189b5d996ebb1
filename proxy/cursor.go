package proxy

import (
	"cmp"
	"math"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

const maxCursors = 64

// openCursor runs a query to its end, as a server does, and keeps the rows. So an open cursor holds no backend connection.
func (c *client) openCursor(s *preparedStatement) {
	j := &c.job
	if c.prepared.cursors == maxCursors {
		c.conclude(wire.Errorf(mysql.ER_OUT_OF_RESOURCES, "A session can have %d open cursors; close some", maxCursors))
		return
	}
	spool, err := j.NewSpool()
	if err != nil {
		c.conclude(err)
		return
	}
	s.cursor = spool
	j.Sink, c.prepared.cursors = s.cursor, c.prepared.cursors+1
	err = c.run(&s.text, s.database, s.params, true)
	j.Sink = c.conn
	if err == nil && j.HasRows {
		err = cmp.Or(s.cursor.WriteEOF(0, 0), s.cursor.Replay())
	}
	if err == nil && j.HasRows {
		_, err = c.unspool(s.cursor, math.MaxUint64)
	}
	if err != nil || !j.HasRows {
		c.prepared.closeCursor(s)
		c.conclude(err)
		return
	}
	_ = c.conn.WriteEOF(j.Diagnostics.Warnings(), c.session.Status()|mysql.SERVER_STATUS_CURSOR_EXISTS) // a fault shows when it is flushed
	c.remember(nil)
}

// unspool passes up to n packets to the client, and reports whether it has met an EOF before that.
func (c *client) unspool(spool *wire.Conn, n uint64) (ended bool, err error) {
	spool.ChargeTo(c.job.Memory)
	defer spool.ChargeTo(nil)
	for ; n > 0 && err == nil; n-- {
		var payload []byte
		payload, err = spool.ReadPacket()
		if wire.IsEOF(payload) {
			return true, nil
		} else if err == nil {
			err = c.conn.WritePacket(payload)
		}
	}
	return false, err
}

func (c *client) fetch(body []byte) {
	s, rest, err := c.prepared.find(body)
	n, malformed := wire.ParseFetch(rest)
	err = cmp.Or(err, malformed)
	if err == nil && s.cursor == nil {
		err = wire.Errorf(mysql.ER_STMT_HAS_NO_OPEN_CURSOR, "The statement has no open cursor.")
	}
	if err != nil {
		c.reply(err)
		return
	}
	switch ended, err := c.unspool(s.cursor, n); {
	case err != nil:
		c.prepared.closeCursor(s)
		c.reply(err)
	case ended:
		c.prepared.closeCursor(s)
		_ = c.conn.WriteEOF(0, c.session.Status()|mysql.SERVER_STATUS_LAST_ROW_SEND) // a fault shows when it is flushed
	default:
		_ = c.conn.WriteEOF(0, c.session.Status()|mysql.SERVER_STATUS_CURSOR_EXISTS)
	}
}

func (p *preparedStatements) closeCursor(s *preparedStatement) {
	if s.cursor != nil {
		s.cursor.Close()
		s.cursor, p.cursors = nil, p.cursors-1
	}
}
