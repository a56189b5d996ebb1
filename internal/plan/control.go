package plan

import (
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Characteristics are those of one transaction. Empty ones are the session's.
type Characteristics struct {
	Isolation string // such as "READ COMMITTED"
	Access    string // "READ ONLY" or "READ WRITE"
}

// Begin starts a transaction.
type Begin struct {
	action
	Access   string
	Snapshot bool
}

// End commits or rolls back.
type End struct {
	action
	Commit, Chain, Release bool
}

// SetTransaction sets the characteristics of the next transaction only.
type SetTransaction struct {
	action
	Characteristics
}

// Savepoint sets, releases or rolls back to a savepoint.
type Savepoint struct {
	action
	Verb SavepointVerb
	Name string
}

// SavepointVerb is the SQL that precedes a savepoint's name.
type SavepointVerb string

// The values of SavepointVerb.
const (
	SetSavepoint      SavepointVerb = "SAVEPOINT "
	ReleaseSavepoint  SavepointVerb = "RELEASE SAVEPOINT "
	RollbackSavepoint SavepointVerb = "ROLLBACK TO SAVEPOINT "
)

// Set changes variables. A server runs the plan's SQL, and the variables are then read back.
type Set struct {
	action
	Variables []string                // named as in session.Settings
	Defaults  []string                // those that are set to DEFAULT
	Own       map[string]sqltext.Span // the values for those that only the proxy keeps
	Next      Characteristics
}

// SetForStatement runs a statement with some variables changed.
type SetForStatement struct {
	action
	Set, Statement Template
}

// Prepare is PREPARE or, without a Text, DEALLOCATE PREPARE.
type Prepare struct {
	action
	Name string
	Text sqltext.Span
}

// Execute is EXECUTE or, with a Text, EXECUTE IMMEDIATE.
type Execute struct {
	action
	Name  string
	Text  sqltext.Span
	Using []sqltext.Span
}

// LockTables replaces the session's table locks.
type LockTables struct {
	action
	Locks   []TableLock
	Unlocks bool // it is UNLOCK TABLES
}

// TableLock is one item of LOCK TABLES.
type TableLock struct {
	Table  *schema.Table
	Writes bool
}

// Load is LOAD DATA LOCAL.
type Load struct {
	File    string
	Head    Template // of an INSERT of listed rows
	Charset string   // empty for the database's
	Format  LoadFormat
	Skip    uint64 // lines

	Columns []*schema.Column // that the fields go to; nil for a variable
	Replace bool
	Values  []Template // for each column of Head; a LoadedField piece stands for the field at Span.From

	Variables []LoadedVariable
}

// A LoadedVariable is a user variable that takes a field of each line.
type LoadedVariable struct {
	Name  Template
	Key   string // as in the session's settings
	Field int
}

// LoadFormat says how a file is divided.
type LoadFormat struct{ FieldEnd, Enclosure, Escape, LineStart, LineEnd string }

// Nothing is a statement without effect, such as a comment.
type Nothing struct {
	action
	Note *wire.Error // may be nil
}

// Use changes the default database.
type Use struct {
	action
	Name string
}

// ShowDiagnostics is SHOW WARNINGS or SHOW ERRORS.
type ShowDiagnostics struct {
	action
	ErrorsOnly bool
	Counts     bool
	Limit      Limit
}

// ExplainRoute describes the statement that a span covers.
type ExplainRoute struct {
	action
	Statement sqltext.Span
	Runs      bool // it has ANALYZE
}

// Columns returns those of its result.
func (x *ExplainRoute) Columns() []wire.Column {
	if !x.Runs {
		return slices.Clone(RouteColumns)
	}
	return append(slices.Clone(RouteColumns),
		wire.DecimalColumn("queries", 0), wire.DecimalColumn("rows", 0), wire.DecimalColumn("bytes", 0), wire.DecimalColumn("ms", 3))
}
