package write

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sequence"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// An insertion is an Insert while it runs.
type insertion struct {
	*job.Job
	*plan.Insert
	ids      sequence.IDs // that were generated for it
	late     raises
	undoable bool // the step that is running, even after it has succeeded
	progress
}

// progress is what the parts so far have come to.
type progress struct {
	returned   backend.Result // in the order of the client's rows
	storedID   uint64         // the least of the generated ids that a row has been given
	lastRowID  uint64
	duplicates uint64
}

// Insert runs an INSERT or REPLACE into a sharded or global table.
func Insert(j *job.Job, p *plan.Insert) error {
	if mayUseBulkMode(j.Session) {
		defer j.Session.Override(uniqueChecks)()
	}
	in, streak := insertion{Job: j, Insert: p}, j.Held.Streak
	j.Held.Streak = job.Streak{}
	err := in.divide()
	defer in.returnTicket()
	switch {
	case err != nil:
	case p.Table.Rule.Global:
		err = in.toGlobal()
	case in.Batch.Claims != nil:
		in.returnTicket()
		copied := in // so that other inserts need not put it on the heap
		err = copied.withClaims(streak)
		in.storedID = copied.storedID
	default:
		err = in.withoutClaims()
	}
	if err == nil && in.storedID != 0 {
		j.InsertID, j.Session.LastInsertID = in.storedID, in.storedID
	}
	return err
}

func (in *insertion) divide() error {
	batch := &in.Batch
	if err := batch.Survey(&in.Binding, in.Insert, nil); err != nil {
		return err
	}
	if batch.Questions != nil {
		answers, err := evaluate(in.Job, batch.Questions)
		if err != nil {
			return err
		}
		if err := batch.Survey(&in.Binding, in.Insert, answers); err != nil {
			return err
		}
	}
	if batch.NewIDs == 0 && isDrastic(in.Table, batch.HighestID) {
		in.late = raises{in.Table: batch.HighestID}
	} else if batch.NewIDs > 0 || batch.HighestID > 0 {
		var err error
		if in.ids, err = in.take(sequence.Request{Count: batch.NewIDs, Given: batch.HighestID, WantsTicket: batch.NewIDs > 0 && in.mayUseTicket()}); err != nil {
			return err
		}
	}
	return batch.Divide(in.ids.First, in.ids.Step)
}

func (in *insertion) take(r sequence.Request) (sequence.IDs, error) {
	r.Step, r.Offset = in.Session.Settings.IDStep, in.Session.Settings.IDOffset
	return take(in.Job, in.Cluster().Sequence(in.Table), r)
}

func (in *insertion) toGlobal() error {
	copied := *in // so that an insert into a sharded table need not put it on the heap
	part, cluster := &in.Batch.Parts[0], in.Cluster()
	err := toEveryCopy(in.Job, []string{strings.ToLower(in.Table.Name())}, part.Query, in.late, func(conn *backend.Conn, send func() error) error {
		isHome, clashes := conn.Shard == cluster.Shards[schema.Home], part.Clashes
		if isHome && copied.Returning { // whose rows cannot be sent twice
			clashes = wire.Query{}
		}
		if err := pastBlockers(conn, cluster, copied.Table, clashes, send); err != nil || !isHome {
			return err
		}
		return copied.noteStoredID(conn, schema.Site{})
	})
	in.storedID = copied.storedID
	return err
}

// withoutClaims runs an INSERT whose ids are generated, or need no check.
func (in *insertion) withoutClaims() error {
	if in.IDKeys == nil {
		return in.toShards(false, nil)
	}
	cannotYield := (in.Replace || in.Upsert) && !in.canRenumber()
	return in.toShards(cannotYield || in.commitsByItself() && in.ids.Ticket == nil, in.yield)
}

// toShards sends all the rows in one step. Unless check is nil, it follows the write, and undoes that by failing if undoable is set.
func (in *insertion) toShards(undoable bool, check func([]*backend.Conn) error) error {
	use := in.late.use()
	if undoable || in.Clashes != nil && in.OutlivesDuplicates() {
		use = xa.Atomic
	}
	conns, err := in.enter(use)
	if err != nil {
		return err
	}
	if len(conns) > 1 {
		err = in.inTurn(conns)
	} else {
		err = in.relay(conns[0], &in.Batch.Parts[0])
	}
	if err == nil && check != nil {
		err = check(conns)
	}
	if err == nil && len(conns) > 1 {
		err = in.conclude()
	}
	return in.Tx.Leave(in.late.finish(in.Job, err))
}

// enter returns a connection for each of the batch's parts.
func (in *insertion) enter(use xa.Use) ([]*backend.Conn, error) {
	sites := in.Batch.Sites()
	if len(sites) > 1 && in.Plan.Leaves != nil {
		return nil, wire.Refuse("LAST_INSERT_ID(expr) for rows of several shards", "they are not written in the statement's order", "insert the rows one by one")
	}
	in.undoable = use == xa.Atomic || len(sites) > 1
	if in.undoable {
		in.returnTicket()
	}
	return in.EnterSites(sites, use)
}

// relay sends the one part that has all the rows, whose outcome is the statement's.
func (in *insertion) relay(conn *backend.Conn, part *plan.Part) error {
	err := in.underTicket(conn, func() error {
		return in.clearOfStrays(conn, part, func() error { return in.Relay(conn, part.Query) })
	})
	if err != nil {
		return err
	}
	return in.noteStoredID(conn, part.Site)
}

func (in *insertion) inTurn(conns []*backend.Conn) error {
	for i, conn := range conns {
		part := &in.Batch.Parts[i]
		affected, warned := in.AffectedRows, len(in.Diagnostics.Conditions)
		inWhole := func(n int) int { return int(part.Rows[min(n, len(part.Rows))-1]) }
		if err := in.clearOfStrays(conn, part, func() error { return in.send(conn, part) }); err != nil {
			if e, ok := errors.AsType[*wire.Error](err); ok && backend.Blame(err) == nil {
				return &wire.Error{Code: e.Code, State: e.State, Message: renumberRow(e.Code, e.Message, inWhole)}
			}
			return err
		}
		for n := warned; n < len(in.Diagnostics.Conditions); n++ {
			c := &in.Diagnostics.Conditions[n]
			c.Message = renumberRow(c.Code, c.Message, inWhole)
		}
		switch affected = in.AffectedRows - affected; {
		case len(part.Rows) > 1:
			in.duplicates += parseInfo(in.Info)[1]
		case affected > 1: // a server counts nothing for a single row
			in.duplicates += affected - 1
		case affected == 0 && in.Ignore:
			in.duplicates++
		}
		if int(part.Rows[len(part.Rows)-1]) == in.Batch.Rows {
			in.lastRowID = in.InsertID
		}
		if err := in.noteStoredID(conn, part.Site); err != nil {
			return err
		}
	}
	return nil
}

// conclude gives a statement whose parts were sent in turn its outcome.
func (in *insertion) conclude() error {
	in.InsertID, in.Info = in.lastRowID, in.Info[:0]
	switch {
	case in.Returning:
		in.returned.Rows = slices.DeleteFunc(in.returned.Rows, func(row []wire.Value) bool { return row == nil })
		return in.WriteResult(in.returned)
	case in.Batch.Rows > 1:
		in.Info = fmt.Appendf(in.Info, "Records: %d  Duplicates: %d  Warnings: %d", in.Batch.Rows, in.duplicates, in.Diagnostics.Count)
	}
	return nil
}

// send runs one of several parts, and keeps what it returns.
func (in *insertion) send(conn *backend.Conn, part *plan.Part) error {
	if !in.Returning {
		return in.Relay(conn, part.Query)
	}
	result, err := conn.Fetch(part.Query)
	if err != nil {
		return err
	}
	if len(result.Rows) != len(part.Rows) && len(result.Rows) > 0 {
		return wire.Refuse("RETURNING for rows of several shards when some are skipped", "the proxy cannot put the others in order", "insert the rows one by one")
	}
	if in.returned.Rows == nil {
		in.returned = backend.Result{Columns: result.Columns, Rows: make([][]wire.Value, in.Batch.Rows)}
	}
	for i, row := range result.Rows {
		in.returned.Rows[part.Rows[i]-1] = row
	}
	return in.Collect(conn)
}

// noteStoredID follows a part's success. A row that was ignored, or that updated another, has not used its id.
func (in *insertion) noteStoredID(conn *backend.Conn, site schema.Site) error {
	switch {
	case in.Batch.NewIDs == 0 || in.storedID == in.ids.First:
	case !in.Ignore && !in.Upsert || in.Batch.Rows == 1 && in.InsertID == in.ids.First && in.AffectedRows == 1:
		in.storedID = in.ids.First
	case in.Batch.Rows > 1 || in.HasRows:
		last := in.ids.First + (in.Batch.NewIDs-1)*in.ids.Step
		result, err := conn.Fetch(wire.Query{SQL: fmt.Appendf(nil, "SELECT MIN(%s) FROM %s WHERE %[1]s BETWEEN %[3]d AND %d LIMIT 1",
			sqltext.QuoteName(in.Table.Definition.AutoIncrement().Name), sqltext.QuoteName(in.Table.NameAt(site)), in.ids.First, last)})
		if err != nil {
			return err
		}
		if _, id := result.Rows[0][0].Integer(); id != 0 && (in.storedID == 0 || id < in.storedID) {
			in.storedID = id
		}
	}
	return nil
}
