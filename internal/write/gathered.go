package write

import (
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/gather"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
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
	return j.Shards.Together(func() error { return changeGathered(j, g) })
}

func insertGathered(j *job.Job, g *plan.Gather) error {
	if j.HasStoredValues { // so it is not the rows that stand in the way
		return wire.Refuse("this INSERT into "+g.Into.Copy.Table.Name(), "what follows its rows needs a server that sees all the shards", "compute those values first")
	}
	var batches [][]byte
	var records, subqueries int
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
				case column.IsErrorValue(&cells[i]):
					return wire.Refuse("inserting an invalid value of "+column.Name+" from a query over several shards",
						"an ENUM's error value cannot be written out",
						"select one of its members, or NULL")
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
		changes[i] = newRowChanges(j, &g.Change.Targets[i], g.Change.Ordered)
		if err := changes[i].admit(g); err != nil {
			return err
		}
	}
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
			return readDeleted(r, columns, changes)
		}
		err = r.Finish()
		for i := 0; err == nil && i < len(changes); i++ {
			err = changes[i].readUpdated(r, ranks)
		}
		return err
	})
	for i := 0; err == nil && i < len(changes); i++ {
		err = changes[i].apply()
		if g.Change.Deletes {
			j.AffectedRows += changes[i].deleted
		}
	}
	return err
}

func readDeleted(r *gather.Run, columns []wire.Column, changes []*rowChanges) error {
	seen := map[[2]uint64]bool{}
	err := r.EachRow(columns, r.Packed, func(cells []wire.Value) error {
		for i, c := range changes {
			if _, row := cells[i].Integer(); !cells[i].Null && !seen[[2]uint64{uint64(i), row}] {
				seen[[2]uint64{uint64(i), row}] = true
				c.delete(r.Origins[c.Fragment][row], len(seen))
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return r.Finish()
}
