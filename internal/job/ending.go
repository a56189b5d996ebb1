package job

import (
	"bytes"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// An Ending is what the end of a shard's reply says, with its warnings.
type Ending struct {
	wire.OK
	Diagnostics session.Diagnostics
}

// ReadEnding follows a reply, and reads its warnings while they are there. Any goroutine may call it.
func ReadEnding(conn *backend.Conn) (e Ending, err error) {
	e.OK = conn.End
	e.Info, e.Changes = bytes.Clone(e.Info), nil
	e.Diagnostics, err = conn.Diagnostics()
	return e, err
}

// Add adds one of several shards' endings to the outcome.
func (j *Job) Add(e Ending) {
	j.addCounts(&e.OK)
	j.Diagnostics.Merge(e.Diagnostics)
}

// Collect is ReadEnding and Add in one, which copies nothing.
func (j *Job) Collect(conn *backend.Conn) error {
	if len(conn.End.Changes) > 0 && j.maySetVariables() {
		j.Changes = append(j.Changes, conn.End.Changes...)
	}
	j.addCounts(&conn.End)
	diagnostics, err := conn.Diagnostics()
	j.Diagnostics.Merge(diagnostics)
	return err
}

func (j *Job) addCounts(ok *wire.OK) {
	j.AffectedRows += ok.AffectedRows
	j.InsertID = ok.InsertID
	j.Info = append(j.Info[:0], ok.Info...)
}

func (j *Job) maySetVariables() bool {
	switch j.Plan.Action.(type) {
	case *plan.Set, *plan.Call:
		return true
	}
	return false
}
