package backend

import (
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// Conn is a connection to a shard. It adds to its channel what the server keeps for it: settings, prepared statements and locks.
type Conn struct {
	channel
	ID uint32 // the server's

	// Boot tells the present run of a MariaDB server, to which ID belongs, from others. It is empty on MySQL.
	Boot string

	// HasInsertID is for borrowers to note that LAST_INSERT_ID() may not be zero.
	HasInsertID bool

	// Identity tells its server from others that the address may lead to.
	Identity string

	// Pinned keeps Release from giving it back.
	Pinned bool

	socket     *socket
	login      *login
	foundRows  bool
	outer      bool // it was lent with one of the outer slots
	confirmed  standings
	tag        string
	settings   *session.Settings
	catalog    uint64
	prepared   statementCache
	released   Moment
	idleWith   atomic.Pointer[session.Settings] // its settings while it is idle in the pool, and otherwise nil
	idleManual atomic.Bool                      // whether it was manual when it last became idle
	listedBy   *Backend

	isRecording bool
	isWorkbench bool
	tables      map[string]string // the definitions of a workbench's temporary tables, by their full names
	isUnlogged  bool              // see IsUnlogged

	isMariaDB  bool
	systemZone session.Zone
	unsettable []string // those optional variables of a session that it cannot set
	spoilt     bool     // it may have variables that settings lacks
}

// IsMariaDB reports whether the server is MariaDB rather than MySQL.
func (c *Conn) IsMariaDB() bool { return c.isMariaDB }

// IsAlive does not look at a connection that has only just answered: it could as well break right after the look.
func (c *Conn) IsAlive() bool {
	const justNow = 2 * time.Millisecond
	return c.Settle() == nil && (Now()-c.released < justNow || c.wire.IsQuiet())
}

// Send sends a query without waiting for its reply. A prepared one may have to wait for the server to prepare it.
func (c *Conn) Send(q wire.Query) error {
	err := c.buffer(q)
	_ = c.wire.Flush() // ReadReply reports it, unless the server has said why
	return err
}

// TrySend is Send if that cannot wait for the server, and reports whether it was.
func (c *Conn) TrySend(q wire.Query) bool {
	isReady := len(q.Params) == 0
	if q.Prepared {
		isReady = checkCollations(q.Params) == nil && c.cached(q) != nil
	}
	return isReady && c.Send(q) == nil
}

// Ask is Send and ReadReply in one, which is cheaper. No other reply may be due.
func (c *Conn) Ask(q wire.Query) (columns int, err error) {
	if err := c.buffer(q); err != nil {
		return 0, err
	}
	c.wire.Ask()
	return c.ReadReply()
}

func (c *Conn) buffer(q wire.Query) (err error) {
	if c.observer != nil {
		c.observer.Asked(c.Shard, q.SQL)
	}
	switch {
	case q.Prepared:
		err = c.execute(q)
	case len(q.Params) > 0:
		c.Transcript.Break()
		err = c.executeInSQL(q)
	default:
		c.command(mysql.COM_QUERY, q.SQL)
	}
	if err == nil && c.isRecording {
		c.due[len(c.due)-1].entry = c.Transcript.add(q)
	}
	return err
}
