package backend

import (
	"context"
	"database/sql/driver"
	"regexp"
	"strings"
)

// A server filters a logged statement by its connection's default database, under binlog-do-db and replicate-do-db alike.
// DDL is always logged as a statement, and other writes may be. The shards on a server share their control connections,
// so each of those takes the database of the table that it is about to change.

// changedDatabase matches the start of a statement that changes a table which Backend.Table has named.
var changedDatabase = regexp.MustCompile(`^(?:/\*[^*]*\*/ )?` +
	`(?:(?:INSERT|REPLACE|UPDATE|DELETE)(?: IGNORE)?(?: INTO| FROM)?|(?:CREATE|ALTER|DROP|RENAME|TRUNCATE) TABLE(?: IF(?: NOT)? EXISTS)?) ` +
	"((?:`[^`]*`)+)\\.")

// driverConn is all that database/sql uses of the driver's connections.
type driverConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.Pinger
	driver.SessionResetter
	driver.Validator
	driver.NamedValueChecker
}

// A usingConn is a control connection that sends USE before a write to another database than its last.
type usingConn struct {
	driverConn
	database string // quoted; empty if it is not known
}

// useOnWrite wraps the result of the driver's Connect.
func useOnWrite(conn driver.Conn, err error) (driver.Conn, error) {
	if err != nil {
		return nil, err
	}
	return &usingConn{driverConn: conn.(driverConn)}, nil
}

func (c *usingConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	const longestStart = 400 // the words and a database's name
	match := changedDatabase.FindStringSubmatch(query[:min(len(query), longestStart)])
	switch {
	case strings.HasPrefix(query, "USE "):
		c.database = ""
	case match != nil && match[1] != c.database:
		if _, err := c.driverConn.ExecContext(ctx, "USE "+match[1], nil); err != nil {
			return nil, err
		}
		c.database = strings.Clone(match[1])
	}
	return c.driverConn.ExecContext(ctx, query, args)
}
