// Package schema describes logical databases: their tables, where each table's
// rows live, and which values of a key lead to which shards.
//
// Its values are immutable once published; a change makes a new Catalog.
package schema

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"shardgate/conf"
	"shardgate/internal/sqltext"
)

// OwnPrefix starts the names of the proxy's own tables, which clients cannot reach.
const OwnPrefix = "_shardgate_"

// Home is the index of the shard that holds unlisted tables and the cluster's counters.
const Home = 0

// Catalog is every logical database at one moment.
type Catalog struct {
	Databases []*Database // in the order of the file

	Listings map[string]*Table // the views of information_schema, by their names in lower case
	Own      *Own              // of the session that is being planned for, if it has any
}

// Own is the tables that only one session sees, or that it has locked.
type Own struct {
	Temporary map[TableName]*Definition
	Locked    map[TableName]bool // whether it may write; nil outside LOCK TABLES
}

// TableName is a database, and a table's name in lower case.
type TableName struct{ Database, Table string }

// ProgramName is "PROCEDURE", "FUNCTION" or "TRIGGER", and a name in lower case.
type ProgramName struct{ Kind, Name string }

// Program is a stored program.
type Program struct {
	Shard     string   // the first that was found to have it
	MissingOn []string // of a trigger: the shards that are up, and lack it
	Text      string   // its CREATE statement; empty if that is hidden
	Mode      sqltext.Mode
	SQLMode   string // the same, in full
	Table     string // of a trigger, in lower case
	Charset   string // of its strings that name none
}

// LockName returns the named lock that a session holds, on the home shard, while it has a table locked for writing.
func LockName(cluster, table string) string {
	return fmt.Sprintf("shardgate:table:%.20x", sha256.Sum256([]byte(cluster+table)))
}

// AjarLockName returns the named lock by which that session lets the transactions end that it is waiting for.
func AjarLockName(cluster, table string) string { return LockName(cluster, table) + ":ajar" }

// NewTables stands, in LockName, for all the tables that the catalog does not have yet.
const NewTables = ""

// ChangeLockName returns the named lock that is held, on the home shard, while DDL goes through the shards.
func ChangeLockName(cluster string) string { return "shardgate:ddl:" + cluster }

// Database returns the database with the given name, or nil.
func (c *Catalog) Database(name string) *Database {
	for _, d := range c.Databases {
		if d.Name == name {
			return d
		}
	}
	return nil
}

// Database is one logical database. Its maps are keyed by names in lower case.
type Database struct {
	Name        string
	Unavailable error    // why the database cannot be used at all; the other fields are then empty
	Shards      []string // names, in the order in which the shards joined the cluster
	All         ShardSet
	Generation  int64 // rises when writers get new duties
	Moving      bool  // a move is under way
	Building    bool  // so is the build of an index
	FoldsNames  bool  // its servers take the names of tables and aliases in any letter case

	Tables      map[string]*Table // those that are listed, exist, or both
	Splits      []*Table          // those of them that are split
	OtherSplits []*Table          // as the side of a move that does not serve has them; only their names count
	Entries     *Table            // EntryTable
	Programs    map[ProgramName]Program
	Locked      map[string]bool // the tables that some session may have locked for writing
	Schemas     map[string]bool // every schema that the shards' accounts can see
}

// Table returns the table with the given name in any letter case. An unknown one lives on the home shard.
func (d *Database) Table(name string) *Table {
	if t := d.Tables[strings.ToLower(name)]; t != nil {
		return t
	}
	return &Table{Rule: conf.Table{Name: name}, Holders: Only(Home)}
}

// HasTriggers reports whether a table has any.
func (d *Database) HasTriggers(t *Table) bool {
	for _, program := range d.Programs {
		if strings.EqualFold(program.Table, t.Name()) && !t.Temporary {
			return true
		}
	}
	return false
}

// HasSameTriggers reports whether a table, named in lower case, has the same triggers in another version of the database.
func (d *Database) HasSameTriggers(other *Database, table string) bool {
	lacksOne := func(some, all *Database) bool {
		for name, program := range all.Programs {
			if program.Table == table && some.Programs[name].Text != program.Text {
				return true
			}
		}
		return false
	}
	return !lacksOne(d, other) && !lacksOne(other, d)
}

// IsOwn reports whether a table is one of the proxy's own.
func IsOwn(name string) bool {
	return len(name) >= len(OwnPrefix) && strings.EqualFold(name[:len(OwnPrefix)], OwnPrefix)
}

// NameOf returns the name by which a session's Own knows a table.
func (d *Database) NameOf(t *Table) TableName { return TableName{d.Name, strings.ToLower(t.Name())} }

// InformationSchema is the name of the database that describes the others.
const InformationSchema = "information_schema"

// IsSystem reports whether a database is one of a server's own.
func IsSystem(name string) bool {
	return strings.EqualFold(name, InformationSchema) || name == "mysql" || name == "sys" || name == "performance_schema"
}
