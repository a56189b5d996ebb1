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
)

// An account is how some backends on one server are reached. Its login may change, and holds for new connections.
type account struct {
	// Control is for the proxy's own work. Backends share it, so its SQL names tables by Backend.Table.
	Control *sql.DB
	// Leashed is like it, for transactions that others may wait for. The server ends one that is idle for Leash.
	Leashed *sql.DB

	login atomic.Pointer[login]
}

type login struct {
	dsn      *mysql.Config
	defaults map[string]string // variables of a new connection
	key      string            // the same for logins that can share connections
}

func newLogin(address conf.Secret, custom *tls.Config) (*login, error) {
	dsn, err := mysql.ParseDSN(string(address))
	if err != nil {
		return nil, errors.New("its DSN is not valid") // err may quote the password
	}
	dsn.Timeout = cmp.Or(dsn.Timeout, connectTimeout)
	if custom != nil && dsn.TLSConfig != "false" {
		skipVerify := dsn.TLS != nil && dsn.TLS.InsecureSkipVerify
		dsn.TLS = custom.Clone()
		dsn.TLS.InsecureSkipVerify = skipVerify
		dsn.TLS.ServerName, _, _ = net.SplitHostPort(dsn.Addr) // a socket has no host
	}
	l := &login{dsn: dsn, defaults: map[string]string{}}
	for variable, value := range dsn.Params {
		l.defaults[strings.ToLower(variable)] = value
	}
	for _, name := range []string{"autocommit", "completion_type", "net_write_timeout", "wait_timeout"} {
		l.defaults[name] = neutral[name]
	}
	l.key = fmt.Sprint(dsn.Addr, "\x00", dsn.User, "\x00", dsn.Passwd, "\x00", dsn.TLSConfig, dsn.TLS != nil, l.defaults)
	return l, nil
}

func (a *account) close() { _, _ = a.Control.Close(), a.Leashed.Close() } // there is nothing to lose
