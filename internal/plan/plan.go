// Package plan holds what package rewrite decides and package engine carries out.
//
// The plan of a read or a write is a tree of nodes; see tree.go. Any other statement is one command.
// A plan is immutable and serves every statement of one shape, so it refers to
// the statement by token positions only. A [Binding] joins it with one
// statement's values to give shards and SQL. Nothing here does I/O.
package plan

import (
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// Plan is how to run the statements of one shape.
type Plan struct {
	Action   Action
	Database *schema.Database // whose shards run it

	Direct        Template        // the SQL for one shard that does all the work
	Substitutions []Substitution  // in the order of the text; they apply wherever it is copied
	Splits        []*schema.Table // that it names, and whose physical names its results must not show
	ReadsClock    bool            // all shards must see one NOW()

	Effects *SessionEffects // nil for most
	Offset  sqltext.Span    // of a query's LIMIT, which FOUND_ROWS() counts in
	Awaits  []LockedName    // the tables that it needs, but for those that the session has locked
	Width   int             // the columns of a query that has a *, if the catalog tells, and otherwise 0
	Tables  []TableUse
	Search  Search

	Guards   []Guard
	Reusable bool
}

// SessionEffects is what a statement leaves on its one connection, for the session to take over.
type SessionEffects struct {
	Variables []string // of the user
	InsertID  bool     // by LAST_INSERT_ID(expr), or in a procedure
	FoundRows bool     // by SQL_CALC_FOUND_ROWS

	NamedLocks  bool
	Taken       []Template // the names given to GET_LOCK
	TakesOthers bool       // whose names cannot be computed again
}

// LockedName is a table as LOCK TABLES knows it.
type LockedName struct {
	Database *schema.Database
	Table    string // in lower case
}

// Name returns the same without a catalog.
func (n LockedName) Name() schema.TableName {
	return schema.TableName{Database: n.Database.Name, Table: n.Table}
}

// MayBeLocked reports whether some session had the table's gate when the catalog was read.
func (n LockedName) MayBeLocked() bool { return n.Database.Locked[n.Table] }

// Action is a Node, or a command: one of the other types in this package that embed action.
type Action interface{ isAction() }

type action struct{}

func (action) isAction() {}

// Guard is a literal on which the plan depends.
type Guard struct {
	Token int
	Text  string
}

// Fits reports whether the plan serves a statement of its shape.
func (p *Plan) Fits(s *sqltext.Statement) bool {
	for _, guard := range p.Guards {
		if string(s.Bytes(s.Tokens[guard.Token])) != guard.Text {
			return false
		}
	}
	return true
}

// Unparsed is a statement that the proxy cannot run. A server is asked whether it is
// SQL at all, so that a syntax error is reported as one.
type Unparsed struct {
	action
	Refusal error
	ForHome Template // if set, the home shard is asked this, and mistakes in its names are reported too
}
