package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/guard"
)

const (
	heartbeatPeriod = time.Second
	logPatience     = 15 * time.Second // for the next event or heartbeat
)

// errUnreadable is the cause of an error that reading the same part of a log would give again.
var errUnreadable = errors.New("a part of it cannot be read")

// A stream is a binary log that is being read, on a goroutine of the library's.
type stream struct {
	ended chan error
	close func()
}

// openLog hands each event from a position on to handler. It decodes the rows only of those that are wanted.
// An event whose rows are wanted and cannot be decoded has none.
func (l *link) openLog(ctx context.Context, from position, wanted func(*replication.RowsEvent) bool, handler replication.EventHandler) (*stream, error) {
	config, err := l.logConfig(ctx)
	if err != nil {
		return nil, err
	}
	ctx, hangUp := context.WithCancel(ctx)
	config.Dialer, config.SynchronousEventHandler = dialOnce(ctx, config.Dialer), handler
	config.RowsEventDecodeFunc = func(e *replication.RowsEvent, data []byte) error {
		pos, err := e.DecodeHeader(data)
		if err != nil || !wanted(e) {
			return err
		}
		if slices.ContainsFunc(e.Table.ColumnType, isUnknownType) || e.DecodeData(pos, data) != nil {
			e.Rows = nil
		}
		return nil
	}
	syncer := replication.NewBinlogSyncer(config)
	var reading guard.Group
	s := &stream{ended: make(chan error, 1), close: func() {
		hangUp()
		reading.Wait() // the library's Close would race with its reader, once the connection is closed
		syncer.Close()
	}}
	events, err := syncer.StartSync(mysql.Position{Name: from.File, Pos: from.Offset})
	if err != nil {
		s.close()
		return nil, l.explain(err)
	}
	reading.Go(func() {
		_, err := events.GetEvent(context.WithoutCancel(ctx)) // the events go to the handler
		s.ended <- l.explain(cmp.Or(ctx.Err(), err))
	})
	return s, nil
}

// isUnknownType reports whether a type is that of MariaDB's compressed columns, after which the library would misread the others.
func isUnknownType(code byte) bool {
	return code > mysql.MYSQL_TYPE_TIME2 && code < mysql.MYSQL_TYPE_VECTOR
}

func (l *link) logConfig(ctx context.Context) (config replication.BinlogSyncerConfig, err error) {
	var version, cipher string
	if err := l.reader.QueryRowContext(ctx, "SELECT VERSION()").Scan(&version); err != nil {
		return config, err
	}
	if err := backend.EachRow(ctx, l.reader, "SHOW SESSION STATUS LIKE 'Ssl_cipher'", nil, func(row []string) { cipher = row[1] }); err != nil {
		return config, err
	}
	config = l.backends[0].BinlogConfig(cipher != "")
	config.ServerID, config.Flavor = 1<<31+mathrand.Uint32N(1<<30), mysql.MySQLFlavor
	if strings.Contains(version, "MariaDB") {
		config.Flavor = mysql.MariaDBFlavor
	}
	config.HeartbeatPeriod, config.ReadTimeout, config.DisableRetrySync = heartbeatPeriod, logPatience, true
	config.TimestampStringLocation, config.Logger, config.EventCacheCount = time.UTC, slog.New(slog.DiscardHandler), 1
	return config, nil
}

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// dialOnce returns a dialer whose connection ends with lifetime, and that makes none after that.
// The library would make one to kill the first by its id, which after a server's restart is a stranger's.
func dialOnce(lifetime context.Context, dial dialer) dialer {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if err := lifetime.Err(); err != nil {
			return nil, err
		}
		conn, err := dial(ctx, network, address)
		if err == nil {
			context.AfterFunc(lifetime, func() { _ = conn.Close() }) // its reader finds out
		}
		return conn, err
	}
}

// explain turns an error of the library's, which may quote an event, into one of the mover's.
func (l *link) explain(err error) error {
	var code uint16
	if refusal, ok := errors.AsType[*mysql.MyError](err); ok {
		code = refusal.Code
	}
	_, isMalformed := errors.AsType[*replication.EventError](err)
	reading := "reading the binary log of " + l.backends[0].Server.Addr
	switch {
	case code == mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR || code == mysql.ER_ACCESS_DENIED_ERROR:
		return failf("the account of %s cannot read the binary log; grant it REPLICATION SLAVE: %w", l.backends[0], private(err.Error()))
	case code == mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG || isMalformed:
		return fmt.Errorf("%s: %w", reading, errUnreadable)
	case code != 0 || errors.Is(err, mysql.ErrBadConn) || errors.Is(err, errSearched):
		return fmt.Errorf("%s: %w", reading, err)
	}
	return fmt.Errorf("%s: %w", reading, private(fmt.Sprintf("%.200s", err)))
}

// unpack returns the events of a compressed transaction, or any other event by itself.
func unpack(event *replication.BinlogEvent) []*replication.BinlogEvent {
	if payload, ok := event.Event.(*replication.TransactionPayloadEvent); ok {
		return payload.Events
	}
	return []*replication.BinlogEvent{event}
}

// isMarking reports whether an event changes a table that only the proxies write to, and that has the marks.
func (l *link) isMarking(e *replication.RowsEvent) bool {
	return string(e.Table.Table) == catalog.MoveTable &&
		slices.ContainsFunc(l.backends, func(b *backend.Backend) bool { return strings.EqualFold(string(e.Table.Schema), b.Schema) })
}

// markIn returns the mark that an event writes.
func (l *link) markIn(event *replication.BinlogEvent) (k mark, isMark bool) {
	e, ok := event.Event.(*replication.RowsEvent)
	if !ok || len(e.Rows) == 0 || !l.isMarking(e) {
		return mark{}, false
	}
	text, _ := e.Rows[len(e.Rows)-1][1].([]byte)
	return parseMark(string(text))
}
