// Package job is a statement while it runs: its plan and values, the means to reach
// its shards and its client, and what is to be said when it ends.
//
// An executor gets its connections from [Job.Enter] or one of its kin and, unless that fails, passes
// its outcome through Tx.Leave. [Job.Reset] ends the statement; only what is [Held] outlasts it.
package job

import (
	"cmp"
	"slices"
	"time"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/memory"
	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// Job is the statement that a session is running. A session has one, and reuses its memory.
//
// An executor may write a result's columns and rows to Client. The packet that ends
// the reply is left to its caller, since only then is the outcome of the commit known.
type Job struct {
	plan.Binding
	Batch     plan.Batch
	Snapshot  *catalog.Snapshot
	Tx        *xa.Transaction
	Client    *wire.Conn
	Memory    *memory.Account
	Limits    conf.Gather
	Held      Held
	Gates     Gates
	Described []wire.Column // the columns of the statement that EXECUTE is running

	// Scatters has a place for each statement that uses every shard of its database.
	Scatters *backend.Places
	Patience time.Duration

	// Nested runs a statement that an executor has made, as part of this one.
	Nested func(wire.Query) error

	Outcome

	settingsBytes int // that Memory keeps for the session's variables

	scattering bool
	now        time.Time
	shards     []*backend.Shard
	indexes    []int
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
	if !j.Tx.HasBranches() { // or an idle session would keep an old catalog, with its plans
		j.Gates.began = nil
	}
	j.Described = nil
	j.Batch.Release()
	j.Release()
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

// Enter returns a connection for each of the shards, or one for any shard if there are none.
// Unless it fails, the caller must pass the statement's outcome through Tx.Leave.
func (j *Job) Enter(shards []int, use xa.Use) ([]*backend.Conn, error) {
	if err := j.Plan.Database.Unavailable; err != nil {
		return nil, err
	}
	all := j.Cluster().Shards
	if j.ShardCount = max(j.ShardCount, 1); len(shards) == 0 {
		return j.enterAny(all, use)
	}
	j.shards = j.shards[:0]
	for _, i := range shards {
		j.shards = append(j.shards, all[i])
	}
	return j.EnterShards(j.shards, use)
}

// EnterShards is Enter for shards of any database.
func (j *Job) EnterShards(shards []*backend.Shard, use xa.Use) ([]*backend.Conn, error) {
	if j.ShardCount = max(j.ShardCount, len(shards)); len(shards) > 1 {
		j.FixClock()
		// A transaction may hold the locks that those with places are waiting for.
		if !j.scattering && use > xa.Peek && len(shards) >= len(j.Plan.Database.Shards) && !j.Tx.HasBranches() {
			if j.scattering = j.Scatters.TakeUnless(j.Tx.Stop(), j.Patience); !j.scattering {
				return nil, cmp.Or(j.Tx.CheckTime(),
					backend.Busy("%d other statements, which is limits.max_scatter_statements, are using every shard", j.Scatters.Size()))
			}
		}
	}
	return j.enterPastGates(shards, use)
}

// Now returns the time that FixClock has fixed, or the zero time.
func (j *Job) Now() time.Time { return j.now }

// enterAny prefers a shard that the transaction has already, and moves on from one that is down.
func (j *Job) enterAny(all []*backend.Shard, use xa.Use) ([]*backend.Conn, error) {
	i := slices.IndexFunc(all, j.Tx.Holds)
	if i < 0 {
		i = max(0, slices.IndexFunc(all, (*backend.Shard).SeemsUp))
	}
	for {
		conns, err := j.enterPastGates(all[i:i+1], use)
		if err == nil || all[i].SeemsUp() {
			return conns, err
		}
		if i = slices.IndexFunc(all, (*backend.Shard).SeemsUp); i < 0 {
			return nil, err
		}
	}
}

// Collect adds what the end of a shard's reply says to the outcome, reading its warnings while they are there.
func (j *Job) Collect(conn *backend.Conn) error {
	if len(conn.End.Changes) > 0 && j.maySetVariables() {
		j.Changes = append(j.Changes, conn.End.Changes...)
	}
	j.AffectedRows += conn.End.AffectedRows
	j.InsertID = conn.End.InsertID
	j.Info = append(j.Info[:0], conn.End.Info...)
	diagnostics, err := conn.Diagnostics()
	j.Diagnostics.Merge(diagnostics)
	return err
}

func (j *Job) maySetVariables() bool {
	switch j.Plan.Action.(type) {
	case *plan.Set, *plan.Call:
		return true
	}
	return false
}
