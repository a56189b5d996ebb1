package write

import (
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/gather"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// maxInsertBytes is the size from which the rows of INSERT ... SELECT go on in a further INSERT, as a server limits its packets.
const maxInsertBytes = 4 << 20

// gathered runs a write that needs rows of several shards. It locks and gathers those,
// has the workbench work out what the statement does, and then does that on the shards.
func gathered(j *job.Job, g *plan.Gather) error {
	if mayUseBulkMode(j.Session) {
		defer j.Session.Override(uniqueChecks)()
	}
	if g.Into != nil {
		return j.Shards.Together(func() error { return insertGathered(j, g) })
	}
	return j.Shards.Together(func() error {
		err := changeGathered(j, g)
		if g.Change.Ignores && slices.Contains(skippedErrors, wire.Code(err)) {
			return plan.ErrIgnore
		}
		return err
	})
}

// MySQL's and MariaDB's errors for a row that fails a CHECK.
const errCheckViolated, errConstraintFailed = 3819, 4025

// skippedErrors are those for which IGNORE leaves a row as it is.
var skippedErrors = []uint16{
	mysql.ER_DUP_ENTRY, mysql.ER_SUBQUERY_NO_1_ROW, mysql.ER_ROW_IS_REFERENCED, mysql.ER_ROW_IS_REFERENCED_2, mysql.ER_NO_REFERENCED_ROW,
	mysql.ER_NO_REFERENCED_ROW_2, mysql.ER_NO_PARTITION_FOR_GIVEN_VALUE, mysql.ER_ROW_DOES_NOT_MATCH_GIVEN_PARTITION_SET, mysql.ER_BAD_NULL_ERROR,
	errCheckViolated, errConstraintFailed,
}

func insertGathered(j *job.Job, g *plan.Gather) error {
	if j.HasStoredValues { // so it is not the rows that stand in the way
		return wire.Refuse("this INSERT into "+g.Into.Table.Name(), "what follows its rows needs a server that sees all the shards",
			"compute those values first")
	}
	var batches [][]byte
	var records, subqueries int
	lastInsertID := j.Session.LastInsertID
	isStrict := j.Session.Settings.Mode&sqltext.Strict != 0 && !g.Into.Ignores
	err := gather.Do(j, g, func(r *gather.Run) error {
		if _, err := r.Start(); err != nil {
			return err
		}
		if err := r.Finish(); err != nil {
			return err
		}
		return r.ReadBack(g.Into.Copy, g.Into.Columns, "TRUE", true, func(cells []wire.Value) error {
			lead := ", ("
			isFull := len(batches) > 0 && (len(batches[len(batches)-1]) > maxInsertBytes || subqueries >= schema.MaxSubqueries)
			if len(batches) == 0 || isFull && g.Into.NoRows == nil { // RETURNING has one result
				batches, lead, subqueries = append(batches, nil), "(", 0
			}
			last := &batches[len(batches)-1]
			for i, column := range g.Into.Columns {
				*last, lead = append(*last, lead...), ", "
				switch {
				case column.IsErrorValue(&cells[i]) && isStrict:
					return wire.Refuse("inserting an invalid value of "+column.Name+" from a query over several shards",
						"an ENUM's error value cannot be written out",
						"select one of its members, or use INSERT IGNORE")
				case slices.Contains(g.Into.Computed, column):
					*last = append(*last, "DEFAULT"...)
				default:
					*last = column.Literal(*last, &cells[i])
					subqueries += column.Subqueries(&cells[i])
				}
			}
			*last, records = append(*last, ')'), records+1
			return nil
		})
	})
	j.Session.LastInsertID = lastInsertID // the copy has numbered its rows
	if err != nil {
		return err
	}
	return insertBatches(j, g.Into, batches, records)
}

func insertBatches(j *job.Job, into *plan.Into, batches [][]byte, records int) error {
	var affected, duplicates, insertID, generatedID uint64
	if records == 0 && into.NoRows != nil {
		q := wire.Query{}
		j.Append(&q, into.NoRows)
		q.Prepared = j.Prepared
		return j.Nested(q)
	}
	earlierID := j.Session.LastInsertID
	j.HasStoredValues = true
	defer func() { j.Session.LastInsertID, j.HasStoredValues = earlierID, false }()
	for _, rows := range batches {
		var q wire.Query
		j.Append(&q, into.Head)
		q.SQL = append(q.SQL, rows...)
		j.Append(&q, into.Tail)
		q.Prepared, j.AffectedRows, j.InsertID, j.Session.LastInsertID = len(q.Params) > 0 || j.Prepared && into.NoRows != nil, 0, 0, earlierID
		if err := j.Nested(q); into.Tail != nil && !into.IsListed && wire.Code(err) == mysql.ER_BAD_FIELD_ERROR { // such as a derived table's
			return plan.ErrUpsertSource
		} else if err != nil {
			return err
		}
		duplicates += Duplicates(j)
		affected += j.AffectedRows
		if generatedID == 0 {
			insertID = j.InsertID
			if j.Session.LastInsertID != earlierID {
				generatedID = j.Session.LastInsertID
			}
		}
	}
	j.AffectedRows, j.InsertID = affected, insertID
	if generatedID != 0 {
		earlierID = generatedID
	} else if into.HidesID {
		j.InsertID = 0
	}
	if into.IsListed && records == 1 { // of which a server says nothing
		j.Info = j.Info[:0]
		return nil
	}
	j.Info = fmt.Appendf(j.Info[:0], "Records: %d  Duplicates: %d  Warnings: %d", records, duplicates, j.Diagnostics.Count)
	return nil
}

func changeGathered(j *job.Job, g *plan.Gather) error {
	changes := make([]*rowChanges, len(g.Change.Targets))
	for i := range changes {
		changes[i] = newRowChanges(j, &g.Change.Targets[i], g.Change)
		if err := changes[i].admit(g); err != nil {
			return err
		}
	}
	var returned backend.Result
	err := gather.Do(j, g, func(r *gather.Run) (err error) {
		var ranks map[uint64]int
		if g.Change.Order != nil {
			if ranks, err = r.Ranks(); err != nil {
				return err
			}
		}
		columns, err := r.Start()
		if err != nil {
			return err
		}
		if g.Change.Deletes {
			returned, err = readDeleted(r, columns, changes)
			return err
		}
		err = r.Finish()
		for i := 0; err == nil && i < len(changes); i++ {
			err = changes[i].readUpdated(r, ranks)
		}
		return err
	})
	for i := 0; err == nil && i < len(changes); i++ {
		err = changes[i].applyAll(g.Change.Duties)
	}
	if err == nil && g.Change.Returns {
		return j.WriteResult(returned)
	}
	return err
}

// readDeleted notes the rows that a DELETE has found, and returns what it is to return of them.
func readDeleted(r *gather.Run, columns []wire.Column, changes []*rowChanges) (backend.Result, error) {
	seen, width := map[[2]uint64]bool{}, len(columns)-len(changes)
	returned := backend.Result{Columns: columns[:width]}
	err := r.EachRow(columns, r.Packed, func(cells []wire.Value) error {
		for i, c := range changes {
			if _, row := cells[width+i].Integer(); !cells[width+i].Null && !seen[[2]uint64{uint64(i), row}] {
				seen[[2]uint64{uint64(i), row}] = true
				c.edits = append(c.edits, edit{origin: r.Origins[c.Fragment][row], rank: len(seen)})
			}
		}
		if width > 0 {
			row := slices.Clone(cells[:width])
			for i := range row {
				row[i].Data = slices.Clone(row[i].Data)
			}
			returned.Rows = append(returned.Rows, row)
		}
		return nil
	})
	if err != nil {
		return returned, err
	}
	return returned, r.Finish()
}
