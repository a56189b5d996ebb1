// Package session holds what a client's connection remembers between statements.
// None of it lives on a backend connection for longer than that is lent.
package session

import (
	"fmt"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/conf"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// State is one client's session.
type State struct {
	ID        uint32
	User      *conf.User
	Host      string
	MariaDB   bool // its servers are
	FoundRows bool // the client counts rows matched, not rows changed

	Database      string
	Settings      *Settings
	Autocommit    bool
	InTransaction bool
	ReadOnly      bool // the transaction is

	MoreResults bool // the reply goes on after this one

	ReadsPrimary bool          // shardgate_route
	MaxLag       time.Duration // shardgate_max_lag; 0 for the configured one

	LoadsBinary bool // it has set character_set_database to binary, as mysqlimport does

	OnlyProvesKeys bool // it is the proxy's own, and its ADD FOREIGN KEY only finds out whether that would succeed

	LastInsertID uint64
	RowCount     int64
	Found        uint64      // FOUND_ROWS()
	Diagnostics  Diagnostics // of the last statement that had any to give
}

// Status returns the flags for an OK or EOF packet.
func (s *State) Status() (flags uint16) {
	if s.Autocommit {
		flags |= mysql.SERVER_STATUS_AUTOCOMMIT
	}
	if s.MoreResults {
		flags |= mysql.SERVER_MORE_RESULTS_EXISTS
	}
	if s.InTransaction {
		flags |= mysql.SERVER_STATUS_IN_TRANS
	}
	if s.InTransaction && s.ReadOnly {
		flags |= mysql.SERVER_STATUS_IN_TRANS_READONLY
	}
	if s.Settings.Mode&sqltext.NoBackslashEscapes != 0 {
		flags |= mysql.SERVER_STATUS_NO_BACKSLASH_ESCAPED
	}
	return flags
}

// Variable returns the value of a system variable, as SHOW VARIABLES gives it, if only the proxy knows that.
func (s *State) Variable(name string) (value string, isOwn bool) {
	switch name {
	case "autocommit":
		return map[bool]string{true: "ON", false: "OFF"}[s.Autocommit], true
	case "in_transaction":
		return map[bool]string{true: "1", false: "0"}[s.InTransaction], true
	case "identity", "last_insert_id":
		return fmt.Sprint(s.LastInsertID), true
	case "pseudo_thread_id":
		return fmt.Sprint(s.ID), true
	case "gtid_mode": // or dump tools would copy one shard's position
		return "OFF", true
	case "last_gtid":
		return "", true
	case "error_count", "warning_count": // SHOW has just cleared them
		return "0", true
	case DatabaseCharset, "collation_database":
		return "binary", s.LoadsBinary
	}
	if IsTimeOut(name) {
		return s.Settings.Value(name), true
	}
	return "", false
}

// MayUse reports whether the user may reach a logical database.
func (s *State) MayUse(database string) bool {
	return s.User.Databases == nil || slices.Contains(s.User.Databases, database)
}

// Denied is the error for a database that the user may not reach.
func (s *State) Denied(database string) error {
	return wire.Errorf(mysql.ER_DBACCESS_DENIED_ERROR, "Access denied for user '%s'@'%%' to database '%s'", s.User.Name, database)
}

// Override gives the session other values of some variables, until restore is called. What it sets meanwhile stays.
func (s *State) Override(changes map[string]string) (restore func()) {
	before := s.Settings
	during := before.With(changes)
	s.Settings = during
	return func() { s.Settings = s.Settings.Undo(before, during) }
}

// CommitsByItself reports whether the session's next statement is a transaction of its own.
func (s *State) CommitsByItself() bool { return s.Autocommit && !s.InTransaction }
