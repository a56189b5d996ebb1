package write

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// An insertReply is a site's answer to its rows of an INSERT.
type insertReply struct {
	job.Ending
	returned backend.Result
	storedID uint64 // the least of the generated ids that a row there has been given
}

// relay sends the one part that has all the rows. Before it is sent again, the rows that RETURNING has relayed are taken back.
func (in *insertion) relay(conn *backend.Conn) error {
	part, sequence := &in.Batch.Parts[0], in.Sink.Sequence()
	send := func() error {
		if in.HasRows && !in.Sink.Rewind(sequence) {
			return errMetStray(in.Table)
		}
		in.HasRows, in.Sent = false, 0
		return in.Relay(conn, part.Query)
	}
	if err := in.underTicket(conn, func() error { return in.clearOfStrays(conn, part, send) }); err != nil {
		return err
	}
	return in.noteRelayed(conn, part.Site)
}

// noteRelayed follows the success of a part whose outcome the job has.
func (in *insertion) noteRelayed(conn *backend.Conn, site schema.Site) (err error) {
	in.storedID, err = in.findStoredID(conn, site, wire.OK{InsertID: in.InsertID, AffectedRows: in.AffectedRows})
	return err
}

func (in *insertion) send(conn *backend.Conn, i int) error {
	part, r := &in.Batch.Parts[i], &in.replies[i]
	err := in.clearOfStrays(conn, part, func() error { return in.sendPart(conn, part, r) })
	if in.failedForBeingAlone(part, err) {
		return job.OrGathered(in.Job, wire.Refuse("this NULL for a NOT NULL column", "a server converts it only among several rows, and its shard gets one",
			"give the column's zero value"))
	}
	if e, ok := errors.AsType[*wire.Error](err); ok && backend.Blame(err) == nil {
		return &wire.Error{Code: e.Code, State: e.State, Message: renumberRow(e.Code, e.Message, rowInWhole(part))}
	}
	switch {
	case err != nil:
	case !in.Table.Whole():
		r.storedID, err = in.findStoredID(conn, part.Site, r.OK)
	case in.Plan.Effects == nil && (r.InsertID != 0 || in.Returning):
		r.storedID, err = askInsertID(conn)
	}
	return err
}

// failedForBeingAlone reports whether a part has failed on a NULL that a server, outside strict mode, converts if a statement has several rows.
func (in *insertion) failedForBeingAlone(part *plan.Part, err error) bool {
	isStrict := in.Session.Settings.Mode&sqltext.Strict != 0
	return wire.Code(err) == mysql.ER_BAD_NULL_ERROR && !isStrict && len(part.Rows) == 1 && in.Batch.Rows > 1
}

// sendPart keeps what a part returns. If its plan leaves traces, it is the only one.
func (in *insertion) sendPart(conn *backend.Conn, part *plan.Part, r *insertReply) (err error) {
	if err := in.Prime(conn); err != nil {
		return err
	}
	if in.Table.Whole() && in.Plan.Effects == nil { // whose server generates the ids
		if err := forgetInsertID(conn); err != nil {
			return err
		}
	}
	r.returned, err = conn.Fetch(part.Query)
	if err == nil {
		r.Ending, err = job.ReadEnding(conn)
	}
	if in.Plan.Effects == nil {
		return err
	}
	before := in.Session.LastInsertID
	err = in.Absorb(conn, err)
	if in.Session.LastInsertID != before {
		in.setID = in.Session.LastInsertID
	}
	return err
}

// rowInWhole returns a function from the number of a part's row to its number in the client's statement.
func rowInWhole(part *plan.Part) func(int) int {
	return func(n int) int { return int(part.Rows[min(n, len(part.Rows))-1]) }
}

func (in *insertion) take(_ *backend.Conn, i int) error {
	part, r := &in.Batch.Parts[i], &in.replies[i]
	for n := range r.Diagnostics.Conditions {
		c := &r.Diagnostics.Conditions[n]
		c.Message = renumberRow(c.Code, c.Message, rowInWhole(part))
	}
	in.Add(r.Ending)
	switch {
	case len(part.Rows) > 1:
		in.duplicates += parseInfo(r.Info)[1]
	case r.AffectedRows > 1: // a server counts nothing for a single row
		in.duplicates += r.AffectedRows - 1
	case r.AffectedRows == 0 && in.Ignore:
		in.duplicates++
	}
	if int(part.Rows[len(part.Rows)-1]) == in.Batch.Rows {
		in.lastRowID = r.InsertID
	}
	in.hasReportedID = in.hasReportedID || r.InsertID != 0
	if r.storedID != 0 && (in.storedID == 0 || r.storedID < in.storedID) {
		in.storedID = r.storedID
	}
	if in.Returning {
		return in.keepReturned(part, r.returned)
	}
	return nil
}

// keepReturned puts a part's rows in the places of the client's.
func (in *insertion) keepReturned(part *plan.Part, result backend.Result) error {
	if len(result.Rows) != len(part.Rows) && len(result.Rows) > 0 {
		return wire.Refuse("RETURNING for rows of several shards when some are skipped", "the proxy cannot put the others in order",
			"insert the rows one by one")
	}
	if in.returned.Rows == nil {
		in.returned = backend.Result{Columns: result.Columns, Rows: make([][]wire.Value, in.Batch.Rows)}
	}
	for i, row := range result.Rows {
		in.returned.Rows[part.Rows[i]-1] = row
	}
	return nil
}

// conclude gives a statement of several parts its outcome.
func (in *insertion) conclude() error {
	in.InsertID, in.Info = cmp.Or(in.setID, in.lastRowID, in.idleLastRowID()), in.Info[:0]
	switch {
	case in.Returning:
		in.returned.Rows = slices.DeleteFunc(in.returned.Rows, func(row []wire.Value) bool { return row == nil })
		return in.WriteResult(in.returned)
	case in.Batch.Rows > 1:
		in.Info = fmt.Appendf(in.Info, "Records: %d  Duplicates: %d  Warnings: %d", in.Batch.Rows, in.duplicates, in.Diagnostics.Count)
	}
	return nil
}

// idleLastRowID returns the id of a last row whose part has changed nothing, and so has reported none. A server reports it if any row
// has been written. For an upsert it is that of the old row, which is surely the given one only if every unique key has the id.
func (in *insertion) idleLastRowID() uint64 {
	if !in.hasReportedID {
		return 0
	}
	d := in.Table.Definition
	lacksID := func(key schema.Unique) bool { return schema.IndexOf(key.Columns, d.AutoIncrement().Name) < 0 }
	if d.AutoIncrement() == nil || in.Upsert && slices.ContainsFunc(d.Uniques, lacksID) {
		return 0
	}
	return in.Batch.GivenID()
}

// findStoredID returns the least of the generated ids that a part has stored, or 0. A row that was ignored, or that updated another, has not used its id.
func (in *insertion) findStoredID(conn *backend.Conn, site schema.Site, reply wire.OK) (uint64, error) {
	isOneNewRow := in.Batch.Rows == 1 && reply.InsertID == in.ids.First && reply.AffectedRows == 1
	switch {
	case in.Batch.NewIDs == 0:
		return 0, nil
	case !in.Ignore && !in.Upsert || isOneNewRow:
		return in.ids.First, nil
	case in.Batch.Rows == 1 && !in.Returning:
		return 0, nil
	}
	last := in.ids.First + (in.Batch.NewIDs-1)*in.ids.Step
	result, err := conn.Fetch(wire.Query{SQL: fmt.Appendf(nil, "SELECT MIN(%s) FROM %s WHERE %[1]s BETWEEN %[3]d AND %d LIMIT 1",
		sqltext.QuoteName(in.Table.Definition.AutoIncrement().Name), sqltext.QuoteName(in.Table.NameAt(site)), in.ids.First, last)})
	if err != nil {
		return 0, err
	}
	_, id := result.Rows[0][0].Integer()
	return id, nil
}
