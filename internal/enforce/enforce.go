// Package enforce keeps the constraints that no shard can keep by itself: unique keys that have a global index, foreign keys
// that cross shards, and the rule that a row lives with its parent.
//
// It works from rows as they are stored, inside the transaction of the write that has changed them. Its caller undoes the write if it fails.
// It judges the state that a set of changes leaves. Where one server's answer would depend on the order of
// the rows, the caller gives it one row at a time; see order.go.
//
// Locks make it hold at any isolation level:
//
//   - Whoever stores a value locks its entry, and only then looks for a row that has it.
//   - A child's writer locks the parent, in share mode. A parent's writer looks for children with a locking read.
package enforce

import (
	"cmp"

	"shardgate/internal/index"
	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// An Enforcer serves one statement.
type Enforcer struct {
	job      *job.Job
	database *schema.Database
	writer   Writer

	// References says that it does the work of foreign keys, as the session wants their checks and the shards run without.
	References bool
	checksKeys bool

	cascadeMayCollide bool // see schema.Duties

	path    []step                         // the actions of foreign keys that have led to the running change
	parents map[string]*Row                // that RootsOf has found and locked, by table and condition
	tangled map[*schema.Table]entanglement // see order.go
	moved   map[Query]bool                 // the rows of the written table that its own cascades have taken to other sites
}

// Writer changes rows, without the servers' checks of foreign keys.
type Writer interface {
	// Run sends each query's site, or every copy of a global table, the statement that a function makes of its physical name and the condition.
	Run(t *schema.Table, queries []Query, statement func(table string, i int) string) error
	// Move takes the rows of a query to another site, with new values in some columns.
	Move(t *schema.Table, from Query, to schema.Site, parts schema.Parts, cells []wire.Value) error
}

// New returns the enforcer for a write that has some duties.
func New(j *job.Job, d *schema.Database, w Writer, duties schema.Duties) *Enforcer {
	checksKeys := ChecksKeys(j.Session)
	return &Enforcer{
		job: j, database: d, writer: w, checksKeys: checksKeys,
		References: duties.ChecksOff && checksKeys, cascadeMayCollide: duties.CascadeMayCollide,
	}
}

// ChecksKeys reports whether a session wants foreign keys enforced.
func ChecksKeys(s *session.State) bool { return !s.Settings.IsOff("foreign_key_checks") }

// Changed follows a write of some rows of a table, whose Old and New have its WatchedParts.
func (e *Enforcer) Changed(t *schema.Table, changes []Change) (err error) {
	defer func() {
		if err != nil { // their locks may go when the write is undone
			e.parents = nil
		}
	}()
	if err := e.followParents(t, changes); err != nil {
		return err
	}
	before, err := e.enter(t, changes)
	if err != nil {
		return err
	}
	violation, err := e.judge(t, changes, before, true)
	if err != nil {
		return err
	}
	if violation != nil {
		return cmp.Or(e.act(t, changes, violation.Rank), error(violation.Err))
	}
	if err := e.act(t, changes, lastRank); err != nil {
		return err
	}
	return e.bringChildren(t, changes, before)
}

// An Admission is the right to store some new rows, whose entries are locked.
type Admission struct {
	*Enforcer
	table   *schema.Table
	changes []Change
	before  index.Entries
}

// Admit precedes the INSERT of some rows whose CheckedParts are known. It enters them.
func (e *Enforcer) Admit(t *schema.Table, rows ...*Row) (*Admission, error) {
	a := &Admission{Enforcer: e, table: t, changes: Inserted(rows...)}
	var err error
	a.before, err = e.enter(t, a.changes)
	return a, err
}

// Check returns a violation if a row has a rival at another site, among the others too, or lacks a parent.
func (a *Admission) Check() error {
	violation, err := a.judge(a.table, a.changes, a.before, false)
	if violation != nil {
		return violation.Err
	}
	return err
}

// KeepOnly says that of the rows just these will be stored.
func (a *Admission) KeepOnly(rows ...*Row) error {
	unwanted := entriesOf(a.table, a.changes)
	for name := range entriesOf(a.table, Inserted(rows...)) {
		delete(unwanted, name)
	}
	return index.Retract(a.job, a.database, unwanted, a.before)
}

// Stored follows the INSERT, with those of the rows that it has stored.
func (a *Admission) Stored(rows ...*Row) error {
	return a.bringChildren(a.table, Inserted(rows...), a.before)
}

// judge returns the violation that a server would find first, or nil.
func (e *Enforcer) judge(t *schema.Table, changes []Change, before index.Entries, areStored bool) (*Violation, error) {
	duplicate, err := e.findDuplicate(t, changes, before, areStored)
	if err != nil {
		return nil, err
	}
	orphan, err := e.findOrphan(t, changes, areStored)
	if err != nil || orphan != nil && (duplicate == nil || orphan.Rank < duplicate.Rank) {
		return orphan, err
	}
	return duplicate, nil
}
