package backend

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"

	"shardgate/internal/sqltext"
)

// Backend is one copy of a shard: a physical database on a server.
type Backend struct {
	Shard  *Shard
	Server *Server
	Schema string

	*account

	conns   atomic.Pointer[[]*Conn] // see pooled
	retired atomic.Bool             // it has left the configuration
}

// Table returns SQL that names one of the backend's tables on a Control connection.
func (b *Backend) Table(name string) string {
	return sqltext.QuoteName(b.Schema) + "." + sqltext.QuoteName(name)
}

func (b *Backend) String() string {
	return fmt.Sprintf("shard %s of %s (%s/%s)", b.Shard.Name, b.Shard.Database, b.Server.Addr, b.Schema)
}

// logicalNames replaces the physical database where a message names it, but not inside a quoted value.
func (b *Backend) logicalNames(code uint16, message string) string {
	if code == mysql.ER_DUP_ENTRY || code == mysql.ER_PARSE_ERROR {
		return message
	}
	physical, logical := b.Schema, b.Shard.Database
	return strings.NewReplacer(
		"'"+physical+".", "'"+logical+".", ","+physical+".", ","+logical+".", " "+physical+".", " "+logical+".",
		"`"+physical+"`.", "`"+logical+"`.", "database '"+physical+"'", "database '"+logical+"'",
	).Replace(b.withoutAccount(code, message))
}

// dsn returns a copy of the backend's own. That of its login may be another backend's.
func (b *Backend) dsn() *driver.Config {
	dsn := b.login.Load().dsn.Clone()
	dsn.DBName = b.Schema
	return dsn
}

// Address returns the backend's DSN without its password.
func (b *Backend) Address() string {
	dsn := b.dsn()
	dsn.Passwd = ""
	return dsn.FormatDSN()
}
