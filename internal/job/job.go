// Package job is a statement while it runs: its plan and values, the means to reach
// its shards and its client, and what is to be said when it ends.
//
// An operator gets its connections from [Shards], and hands its rows to a [Sink]. Commands, which need
// more of the session's transaction, use [Job.Enter] and Tx. [Job.Reset] ends the statement;
// only what is [Held] outlasts it.
package job

import (
	"io"
	"time"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/memory"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// Job is the statement that a session is running. A session has one, and reuses its memory.
//
// An operator may write a result's columns and rows to the Sink. The packet that ends
// the reply is left to its caller, since only then is the outcome of the commit known.
type Job struct {
	plan.Binding
	Batch     plan.Batch
	Snapshot  *catalog.Snapshot
	Shards    Shards
	Sink      Sink
	Tx        *xa.Transaction
	Memory    *memory.Account
	Limits    conf.Gather
	Held      Held
	Gates     Gates
	Described []wire.Column // the columns of the statement that EXECUTE is running
	Trace     *Trace        // nil but under EXPLAIN ROUTE ANALYZE

	// Scatters has a place for each statement that uses every shard of its database.
	Scatters *backend.Places
	Patience time.Duration

	// Nested runs a statement that an operator has made, as part of this one.
	Nested func(wire.Query) error
	// OpenFile asks the client for a file. It must be read to its end.
	OpenFile func(name string) (io.Reader, error)

	// HasStoredValues says that the rows of the running INSERT come from a copy with the table's types, so that gathering them again is futile.
	HasStoredValues bool

	Races            int  // how often the statement has lost one
	KeepsConstraints bool // so it takes locks that one server would not

	Outcome

	settingsBytes int // that Memory keeps for the session's variables

	search     xa.Search // of the step that is being entered
	atEntries  *entryStep
	touched    []schema.TableName // see Touch
	withheld   withheld
	writing    *catalog.Snapshot // on which the running step is counted, if it writes
	scattering bool
	now        time.Time
	shards     []*backend.Shard
	column     wire.Column // that is being relayed
	copies     queryCopies
}

// Outcome is what a statement has come to.
type Outcome struct {
	HasRows      bool
	AffectedRows uint64
	InsertID     uint64
	Info         []byte
	Changes      wire.Changes // of the session, as the server has reported them
	Diagnostics  session.Diagnostics
	ShardCount   int
	MergedRows   int // that several shards sent for it
	GatheredRows int
	Gathered     bool
	HasReadFile  bool // the client's, which it does not send twice

	Sent     uint64 // rows
	Found    uint64 // for FOUND_ROWS(), if it is not that
	HasFound bool
}

// Reset readies the job for the next statement.
func (j *Job) Reset() {
	if j.scattering {
		j.scattering = false
		j.Scatters.Give()
	}
	if !j.Shards.HasBranches() { // or an idle session would keep an old catalog, with its plans
		j.Gates.began = nil
	}
	j.EndWrite()
	j.Described, j.touched, j.KeepsConstraints = nil, nil, false
	j.Batch.Release()
	j.Release()
	j.copies.last = nil
	j.Outcome, j.now, j.Snapshot = Outcome{Info: j.Info[:0]}, time.Time{}, nil
}

// Cluster returns the database that the statement runs on.
func (j *Job) Cluster() *catalog.Cluster { return j.Snapshot.Cluster(j.Plan.Database) }

// FixClock gives one NOW() to all that the statement does from here on, if it reads the clock.
func (j *Job) FixClock() {
	if j.Plan.ReadsClock && j.now.IsZero() {
		j.now = time.Now()
	}
}

// Now returns the time that FixClock has fixed, or the zero time.
func (j *Job) Now() time.Time { return j.now }

// Race is the error of a write that has met another, has been undone, and is to start again.
type Race struct {
	Final error // for the client, if it keeps losing
}

func (r *Race) Error() string { return r.Final.Error() }
func (r *Race) Unwrap() error { return r.Final }
