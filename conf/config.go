// Package conf turns a YAML file into a validated [Config].
//
// docs/configuration.md describes the file. Loading contacts no server.
package conf

import (
	"crypto/tls"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Config is a whole configuration, with its defaults filled in.
type Config struct {
	Listen    string
	HTTP      string
	HTTPHosts []string // the names with a dot under which the status page and metrics are served
	// ProxyProtocolNetworks are those whose connections may start with the PROXY protocol's header.
	ProxyProtocolNetworks []netip.Prefix

	TLS          *tls.Config // towards clients; nil without a certificate
	RequireTLS   bool
	BackendTLS   *tls.Config // nil unless the file has backend_tls
	Users        []User
	Pool         Pool
	Limits       Limits
	Merge        Merge
	Gather       Gather
	ReplicaReads ReplicaReads
	Transactions Transactions
	Log          Log
	Shutdown     Shutdown
	Databases    []Database

	Path string // of the file, which a reload reads again
}

// Log says what is logged, and how.
type Log struct {
	Format        string        // "text" or "json"
	SlowThreshold time.Duration // 0 if no statement is logged as slow
	Literals      bool          // slow statements are logged with their values
}

// Shutdown configures the end of serving.
type Shutdown struct {
	DrainTimeout time.Duration // that open transactions get to finish
}

// User is an account with which clients log in.
type User struct {
	Name           string
	Password       Secret
	ReadOnly       bool
	Admin          bool
	Databases      []string // nil means all
	MaxConnections int      // 0 means no limit of its own
}

// Pool bounds the connections to each server.
type Pool struct {
	MaxConnections int
	WaitTimeout    time.Duration
}

// Limits bounds what clients may do. A time of 0 is no limit.
type Limits struct {
	MaxPacketBytes        int
	MaxMemoryBytes        int // that all statements together may hold
	MaxConnections        int
	MaxScatterStatements  int // that use every shard of a database, at once
	MaxPreparedStatements int // of one session

	LoginTimeout, IdleTransactionTimeout, StatementTimeout time.Duration
}

// Merge tunes reads over several shards.
type Merge struct {
	MaxMemoryBytes int // that one statement may hold of rows and distinct values
	TwoPhaseOffset int // the least OFFSET that is found without fetching the rows before it
}

// Gather bounds the statements for which rows of several shards are brought together on one server.
type Gather struct {
	MaxRows, MaxBytes int // for one statement
	MaxConcurrent     int
}

// ReplicaReads says which reads a replica may answer.
type ReplicaReads struct {
	MaxLag     time.Duration
	OwnWrites  string // "proxy", "session" or "off"
	MultiShard bool
}

// Transactions configures work that spans shards.
type Transactions struct {
	Snapshots        string // "cluster", "proxy" or "off"
	MultiShardWrites bool
	KeepDecisions    time.Duration
}

// Database is one database as clients see it.
type Database struct {
	Name   string
	Shards []Shard
	Tables []Table
}

// Shard is one part of a database. Its addresses are go-sql-driver DSNs.
type Shard struct {
	Name     string
	Primary  Secret
	Replicas []Secret
	Weight   int
}

// Table returns the rule of the given name, in any letter case, or nil.
func (d *Database) Table(name string) *Table {
	if i := slices.IndexFunc(d.Tables, func(t Table) bool { return strings.EqualFold(t.Name, name) }); i >= 0 {
		return &d.Tables[i]
	}
	return nil
}

// Table says where a table's rows live: by Algorithm, with those of Parent, on every shard if
// Global, and otherwise whole on Shard or, if that is empty, on the home shard.
type Table struct {
	Name   string
	Global bool
	Shard  string

	Key          string
	Algorithm    string // "mod", "range" or "hash"
	VirtualNodes int
	Ranges       []Range
	Split        Split

	Parent  string     // the table whose primary key equals Key
	Lookups [][]string // further groups of columns that lead to a row's shard
	TimeIDs bool       // generated ids rise with time, and outlast the home shard

	LocalUnique           bool
	UnenforcedForeignKeys bool
}

// Range gives Shard the keys from the previous range's bound up to, but without, Below.
type Range struct {
	Below string // an integer or "YYYY-MM-DD hh:mm:ss[.ffffff]"; empty in a last, open range
	Shard string
}

// Secret is text that is or holds a password. It never prints.
type Secret string

const redacted = "[secret]"

// String hides the secret from fmt.
func (Secret) String() string { return redacted }

// GoString hides the secret from the %#v verb.
func (Secret) GoString() string { return redacted }

// LogValue hides the secret from log/slog.
func (Secret) LogValue() slog.Value { return slog.StringValue(redacted) }

// MarshalText hides the secret from encoders.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }
