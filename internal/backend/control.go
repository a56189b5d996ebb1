package backend

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"time"

	codes "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-sql-driver/mysql"

	"shardgate/internal/session"
)

// controlConnections is the reserve for the proxy's own work, per server and account.
const controlConnections = 4

const probeConnections = 8

// readsUncommitted continues a SET.
const readsUncommitted = " /*!80000 , transaction_isolation = 'READ-UNCOMMITTED' */ /*M! , tx_isolation = 'READ-UNCOMMITTED' */"

func openAccount(s *Server, l *login) *account {
	a := &account{}
	a.login.Store(l)
	a.Control = sql.OpenDB(connector{a, s, neutralStatement(nil)})
	a.Leased = sql.OpenDB(connector{a, s, neutralStatement(map[string]string{"wait_timeout": leaseValue, "innodb_lock_wait_timeout": "1"})})
	a.Probes = sql.OpenDB(connector{a, s, neutralStatement(map[string]string{"lock_wait_timeout": "1"}) + readsUncommitted})
	a.Probes.SetMaxOpenConns(probeConnections)
	a.Probes.SetMaxIdleConns(probeConnections)
	a.Probes.SetConnMaxIdleTime(10 * time.Second)
	a.Control.SetMaxOpenConns(controlConnections)
	a.Control.SetMaxIdleConns(controlConnections)
	a.Leased.SetMaxIdleConns(controlConnections)
	a.Leased.SetConnMaxIdleTime(Lease / 3) // the driver takes as long again to act on it
	return a
}

// A connector makes control connections with an account's present login.
type connector struct {
	account *account
	server  *Server
	set     string // the statement that gives each its variables
}

func (connector) Driver() driver.Driver { return mysql.MySQLDriver{} }

func (k connector) Connect(ctx context.Context) (driver.Conn, error) {
	if k.server.silent.Load() {
		return nil, errSilent
	}
	c, dsn := mysql.NewConfig(), k.account.login.Load().dsn
	ctx, cancel := context.WithTimeout(ctx, dsn.Timeout) // the driver's own covers only the dial, which a frozen server accepts
	defer cancel()
	c.User, c.Passwd, c.Net, c.Addr, c.Timeout = dsn.User, dsn.Passwd, dsn.Net, dsn.Addr, dsn.Timeout
	c.TLS, c.AllowFallbackToPlaintext, c.AllowCleartextPasswords = dsn.TLS, dsn.AllowFallbackToPlaintext, dsn.AllowCleartextPasswords
	c.InterpolateParams, c.Logger = true, &mysql.NopLogger{}
	c.MaxAllowedPacket = 1 << 30 // so that the limit is the server's
	var dialed *socket
	c.DialFunc = func(ctx context.Context, network, _ string) (_ net.Conn, err error) {
		dialed, err = k.server.connect(ctx, network, ofControl)
		return dialed, err
	}
	connector, err := mysql.NewConnector(c)
	if err != nil {
		return nil, err
	}
	conn, err := connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if err := k.setVariables(ctx, conn.(driver.ExecerContext), dsn.Params); err != nil {
		_ = conn.Close() // err says more
		return nil, err
	}
	return useOnWrite(dialed.introduceControl(ctx, conn, k.account))
}

// ErrParameter is the fault of a DSN that sets a variable which its server does not take.
var ErrParameter = errors.New("the server rejects a parameter of its DSN; those that are not go-sql-driver's must be session variables")

// setVariables tries the DSN's variables too, so that a wrong one shows before a client meets it.
func (k connector) setVariables(ctx context.Context, conn driver.ExecerContext, ofDSN map[string]string) error {
	if len(ofDSN) > 0 {
		_, err := conn.ExecContext(ctx, session.Statement(ofDSN), nil)
		if ErrorNumber(err) != 0 {
			return fmt.Errorf("%w: %v", ErrParameter, err) //nolint:errorlint // its number must not pass for that of the caller's statement
		} else if err != nil {
			return err
		}
	}
	if _, err := conn.ExecContext(ctx, k.set, nil); err != nil {
		return err
	}
	if _, err := conn.ExecContext(ctx, neutralIfAllowed, nil); ErrorNumber(err) == 0 {
		return err
	}
	return nil
}

// Discard ends a control connection, with whatever it holds, instead of giving it back.
func Discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // which closes it
}

// Querier is a pool of control connections, one of them, or a transaction on one.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// EachRow calls use with each row of a query. NULL is the empty string.
func EachRow(ctx context.Context, on Querier, query string, args []any, use func(row []string)) error {
	rows, err := on.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	cells, targets := make([]sql.NullString, len(columns)), make([]any, len(columns))
	for i := range cells {
		targets[i] = &cells[i]
	}
	for err == nil && rows.Next() {
		if err = rows.Scan(targets...); err == nil {
			row := make([]string, len(cells))
			for i, cell := range cells {
				row[i] = cell.String
			}
			use(row)
		}
	}
	return errors.Join(err, rows.Err())
}

// UnlessAbsent returns an error of a control connection, or nil if that says that a table does not exist.
func UnlessAbsent(err error) error {
	if LacksTable(err) {
		return nil
	}
	return err
}

// LacksTable reports whether an error of a control connection says that a table does not exist.
func LacksTable(err error) bool { return ErrorNumber(err) == codes.ER_NO_SUCH_TABLE }

// ErrorNumber returns the number with which a server refused a statement on a control connection, or 0.
func ErrorNumber(err error) uint16 {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return e.Number
	}
	return 0
}
