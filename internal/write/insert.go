package write

import (
	"cmp"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/enforce"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sequence"
	"shardgate/internal/wire"
)

// An insertion is an Insert while it runs.
type insertion struct {
	*job.Job
	*plan.Insert
	ids                          sequence.IDs // that were generated for it
	late                         raises
	givesUnused, raisesMeanwhile bool          // see rising.go
	undoable                     bool          // the mutation that is running, even after it has succeeded
	replies                      []insertReply // to its parts
	sources                      []schema.Site
	progress
}

// progress is what the parts so far have come to.
type progress struct {
	returned      backend.Result // in the order of the client's rows
	storedID      uint64         // the least of the generated ids that a row has been given
	lastRowID     uint64
	hasReportedID bool // some part has
	duplicates    uint64
	setID         uint64 // by LAST_INSERT_ID(expr)
}

// insert runs an INSERT or REPLACE into a sharded or global table. sources has the site of the rows that its subqueries read, if it matters.
func insert(j *job.Job, p *plan.Insert, sources []schema.Site) error {
	if mayUseBulkMode(j.Session) {
		defer j.Session.Override(uniqueChecks)()
	}
	in, streak := &insertion{Job: j, Insert: p, sources: slices.Clone(sources)}, j.Held.Streak
	j.Held.Streak = job.Streak{}
	var err error
	if p.Kept != nil && (needsRows(j, p.Kept.Duties) || p.Table.Whole()) {
		err = in.kept()
	} else {
		err = in.plain(streak)
	}
	if err == nil && in.storedID != 0 {
		j.InsertID, j.Session.LastInsertID = in.storedID, in.storedID
	}
	return p.Explain(err)
}

// plain runs an INSERT that leaves the proxy no constraint to keep but that of its ids.
func (in *insertion) plain(streak job.Streak) error {
	if in.Kept != nil {
		defer in.Session.Override(noForeignKeyChecks)()
	}
	err := in.survey()
	if err == nil {
		err = in.divide()
	}
	defer in.returnTicket()
	switch {
	case err != nil:
		return err
	case in.Table.Rule.Global:
		return in.toGlobal()
	case in.Batch.Claims != nil:
		in.returnTicket()
		return in.withClaims(streak)
	case in.dependsOnOrder():
		return in.Shards.Together(in.rowByRow)
	}
	return in.withoutClaims()
}

func (in *insertion) survey() error {
	if err := in.Batch.Survey(&in.Binding, in.Insert, nil); err != nil || in.Batch.Questions == nil {
		return err
	}
	answers, err := job.Evaluate(in.Job, in.Batch.Questions)
	if err != nil {
		return err
	}
	return in.Batch.Survey(&in.Binding, in.Insert, answers)
}

func (in *insertion) divide() error {
	batch := &in.Batch
	if batch.NewIDs > 0 {
		var err error
		in.ids, err = in.takeIDs(sequence.Request{Count: batch.NewIDs, Given: batch.HighestID, WantsTicket: in.mayUseTicket()})
		if err != nil {
			return err
		}
		return batch.Divide(in.ids.First, in.ids.Step)
	}
	if err := batch.Divide(0, 0); err != nil {
		return err
	}
	return in.raiseToGiven()
}

// raiseToGiven raises the counter to the ids that the client gives, unless that is to happen during the write or after it.
func (in *insertion) raiseToGiven() (err error) {
	switch highest := in.Batch.HighestID; {
	case isDrastic(in.Table, highest):
		in.late = raises{in.Table: highest}
	case in.mayRaiseMeanwhile():
		in.raisesMeanwhile = true
	case highest > 0:
		in.ids, err = in.takeIDs(sequence.Request{Given: highest})
		in.givesUnused = err == nil && in.givesOnlyAbove(in.ids.Floor)
	}
	return err
}

func (in *insertion) takeIDs(r sequence.Request) (sequence.IDs, error) {
	r.Step, r.Offset = in.Session.Settings.IDStep, in.Session.Settings.IDOffset
	return take(in.Job, in.Cluster().Sequence(in.Table), r)
}

func (in *insertion) toGlobal() error {
	part, cluster := &in.Batch.Parts[0], in.Cluster()
	m := mutation{job: in.Job, database: in.Plan.Database, duties: in.late.duties(in.Job)}
	m.toEveryCopy([]string{strings.ToLower(in.Table.Name())}, &copies{job: in.Job, query: part.Query,
		around: func(conn *backend.Conn, shard int, send func() error) error {
			clashes := part.Clashes
			if shard == schema.Home && in.Returning { // whose rows cannot be sent twice
				clashes = wire.Query{}
			}
			if err := pastBlockers(conn, cluster, in.Table, clashes, send); err != nil || shard != schema.Home {
				return err
			}
			return in.noteRelayed(conn, schema.Site{})
		}})
	return m.run()
}

// withoutClaims runs an INSERT whose ids are generated, or need no check.
func (in *insertion) withoutClaims() error {
	if in.IDKeys == nil {
		return in.toShards()
	}
	cannotYield := (in.Replace || in.Upsert || in.Triggered) && !in.canRenumber()
	return in.toShards(duty{maintain: in.yield, mayUndo: cannotYield || in.Session.CommitsByItself() && in.ids.Ticket == nil})
}

// dependsOnOrder reports whether the rows are for several sites, and each may read what the one before has left in the session.
func (in *insertion) dependsOnOrder() bool { return in.Plan.Effects != nil && len(in.Batch.Parts) > 1 }

// rowByRow is withoutClaims for such rows.
func (in *insertion) rowByRow() error {
	in.Batch.Restart()
	for row := 1; row <= in.Batch.Rows; row++ {
		if err := cmp.Or(in.Tx.CheckTime(), in.Batch.DivideUpTo(row, nil)); err != nil {
			return err
		}
		m := in.mutation()
		m.isPiece, m.undoable = true, true
		if in.IDKeys != nil {
			m.add(duty{maintain: in.yield})
		}
		m.add(in.late.duties(in.Job)...)
		if err := in.run(m); err != nil {
			return err
		}
	}
	return in.conclude()
}

// toShards sends all the rows in one mutation.
func (in *insertion) toShards(duties ...duty) error {
	m := in.mutation()
	m.undoable = in.Clashes != nil && in.OutlivesDuplicates()
	m.add(duties...)
	if len(m.sites) > 1 {
		m.add(duty{maintain: func([]*backend.Conn) error { return in.conclude() }})
	}
	m.add(in.late.duties(in.Job)...)
	err := in.run(m)
	if len(m.sites) > 1 && enforce.IsViolation(err) && !in.Triggered {
		return in.firstViolation(err)
	}
	return err
}

// mutation returns one for the batch's parts.
func (in *insertion) mutation() mutation {
	return mutation{job: in.Job, database: in.Plan.Database, sites: in.Batch.Sites(), parts: in}
}

func (in *insertion) run(m mutation) error {
	if len(in.sources) > 0 && !slices.Equal(m.sites, in.sources) {
		return plan.ErrUpsertSource
	}
	if len(in.Batch.Parts) > 1 && in.Plan.Effects != nil {
		return wire.Refuse("LAST_INSERT_ID(expr) or assignments for rows of several shards", "they are not written in the statement's order", "insert the rows one by one")
	}
	in.undoable = m.isUndoable()
	if in.undoable {
		in.returnTicket()
	}
	if len(m.sites) > 1 || m.isPiece {
		in.replies = make([]insertReply, len(m.sites))
	}
	return m.run()
}
