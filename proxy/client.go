package proxy

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/conf"
	"shardgate/internal/engine"
	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A client is one connection and its session.
type client struct {
	*Server
	config   *conf.Config // as of its current command; see follow
	enrolled *conf.User   // under whom the census counts it
	id       uint32
	address  string
	conn     *wire.Conn
	session  session.State
	job      job.Job
	engine   *engine.Engine
	text     sqltext.Statement // of the current COM_QUERY

	dialect         sqltext.Dialect // without the session's mode
	initialSettings *session.Settings
	prepared        preparedStatements
	greeting        wire.Greeting
	login           wire.Login
	activity        activity
	multiStatements bool
	quits           bool // after this reply
}

func (s *Server) newClient(socket net.Conn) *client {
	c := &client{Server: s, id: s.lastID.Add(1), address: socket.RemoteAddr().String(), conn: wire.NewConn(socket, maxLoginPacket)}
	c.session.ID = c.id
	c.session.Host, _, _ = net.SplitHostPort(c.address) // a TCP address always splits
	c.job.Session, c.job.Sink, c.job.OpenFile = &c.session, c.conn, c.openFile
	c.job.Connect(s.coordinator.NewTransaction(&c.session, c.conn.HasHungUp))
	c.job.Scatters, c.job.Memory = s.scatters, s.memory.Open()
	c.text.Memory = c.job.Memory
	c.follow()
	c.engine = engine.New(&c.job, &planner{job: &c.job, catalog: s.catalog, metrics: s.metrics}, c)

	return c
}

func (s *Server) serveClient(ctx context.Context, socket net.Conn) {
	c := s.newClient(socket)
	defer c.job.Memory.Close()
	defer c.conn.Close()
	defer s.census.sockets.Add(-1)
	if s.census.sockets.Add(1) > s.census.room(c.config.Limits.MaxConnections) {
		c.hangUp(s.metrics.hit(connectionLimit, errTooManyConnections))
		return
	}
	defer c.withdraw()
	defer context.AfterFunc(ctx, c.conn.Close)()
	defer func() {
		if fault := recover(); fault != nil {
			c.job.Tx.Abandon()
			c.release()
			s.metrics.panics.Add(1)
			s.log.Error("a bug ended a client's connection", "panic", fault, "stack", string(debug.Stack()))
			c.hangUp(wire.Errorf(mysql.ER_INTERNAL_ERROR, "shardgate has met an internal error; see its log"))
		}
	}()

	c.conn.SetDeadline(time.Now().Add(c.config.Limits.LoginTimeout))
	if err := c.logIn(); err != nil {
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = s.metrics.hit(loginLimit, errSlowLogin)
		}
		if wire.Code(err) != 0 {
			s.metrics.failedLogins.Inc()
		}
		c.hangUp(err)
		return
	}
	c.conn.SetDeadline(time.Time{})
	c.conn.SetLimit(c.config.Limits.MaxPacketBytes)
	c.conn.ChargeTo(c.job.Memory)
	c.showIdle()
	s.sessions.Store(uint64(c.session.ID), c)
	defer s.sessions.Delete(uint64(c.session.ID))
	c.replyWithDatabase(nil)
	err := c.conn.Serve(c.serveCommand)
	c.release()
	c.hangUp(cmp.Or(c.dismissal(), err))
}

// release ends the session's transaction, and all else that it holds.
func (c *client) release() {
	_ = c.job.Tx.End(false, false) // a rollback cannot fail
	c.job.Reset()
	c.job.LetGo()
	c.lockHolders.Delete(c)
	c.prepared.closeAll()
}

// hangUp tells the client why its connection ends, if that is not the connection's own failure.
func (c *client) hangUp(cause error) {
	e, ok := errors.AsType[*wire.Error](cause)
	if !ok {
		return
	}
	c.conn.SetDeadline(time.Now().Add(farewellTimeout))
	if e == wire.ErrPacketTooLarge && c.conn.SkipPacket() != nil {
		return
	}
	write := c.conn.WriteError
	if c.greeting.Version == "" {
		write = c.conn.WriteEarlyError
	}
	_, _ = write(e), c.conn.Flush() // it may have gone
}

func (c *client) useDatabase(name string) error {
	switch {
	case strings.EqualFold(name, schema.InformationSchema):
		name = schema.InformationSchema
	case !c.session.MayUse(name) || schema.IsSystem(name):
		return c.session.Denied(name)
	case c.catalog.Current().Database(name) == nil:
		return wire.Errorf(mysql.ER_BAD_DB_ERROR, "Unknown database '%.64s'", name)
	}
	c.session.Database, c.session.LoadsBinary = name, false
	return nil
}

func (c *client) resetSession() {
	c.release()
	s := &c.session
	*s = session.State{ID: s.ID, User: s.User, Host: s.Host, MariaDB: c.dialect.MariaDB, FoundRows: s.FoundRows,
		Database: s.Database, Settings: c.initialSettings, Autocommit: c.initialSettings.StartsInAutocommit()}
}

func (c *client) currentDialect() sqltext.Dialect {
	d := c.dialect
	d.Mode = c.session.Settings.Mode
	return d
}
