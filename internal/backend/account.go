package backend

import (
	"cmp"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"

	"github.com/go-sql-driver/mysql"

	"shardgate/conf"
	"shardgate/internal/session"
)

// An account is how some backends on one server are reached. Its login may change, and holds for new connections.
type account struct {
	// Control is for the proxy's own work. Backends share it, so its SQL names tables by Backend.Table.
	Control *sql.DB
	// Leased is like it, for transactions that others may wait for. The server ends one that is idle for Lease.
	Leased *sql.DB
	// Probes is like it, for looks at rows that are being written. It reads uncommitted rows, locks no gaps, and waits a second for a table.
	Probes *sql.DB

	login atomic.Pointer[login]
}

type login struct {
	dsn       *mysql.Config
	variables map[string]string // that the DSN sets
	setUp     []string          // the statements that follow the reset of a connection
	key       string            // the same for logins that can share connections
}

func newLogin(address conf.Secret, custom *tls.Config) (*login, error) {
	dsn, err := mysql.ParseDSN(string(address))
	if err != nil {
		return nil, errors.New("its DSN is not valid") // err may quote the password
	}
	dsn.Timeout = cmp.Or(dsn.Timeout, connectTimeout)
	if custom != nil && dsn.TLSConfig != "false" {
		dsn.TLS, dsn.AllowFallbackToPlaintext = custom.Clone(), false
		dsn.TLS.InsecureSkipVerify = dsn.TLSConfig == "skip-verify"
		dsn.TLS.ServerName, _, _ = net.SplitHostPort(dsn.Addr) // a socket has no host
	}
	l := &login{dsn: dsn, variables: map[string]string{}}
	for variable, value := range dsn.Params {
		l.variables[strings.ToLower(variable)] = value
	}
	if len(l.variables) > 0 {
		l.setUp = []string{session.Statement(l.variables)}
	}
	l.setUp = append(l.setUp, neutralStatement(nil))
	l.key = fmt.Sprint(dsn.Addr, "\x00", dsn.User, "\x00", dsn.Passwd, "\x00", dsn.TLSConfig, dsn.TLS != nil, dsn.AllowCleartextPasswords, l.variables)
	return l, nil
}

func (a *account) close() { _, _, _ = a.Control.Close(), a.Leased.Close(), a.Probes.Close() } // there is nothing to lose
