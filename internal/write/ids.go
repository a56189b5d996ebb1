package write

import (
	"cmp"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sequence"
)

func take(j *job.Job, s sequence.Source, r sequence.Request) (sequence.IDs, error) {
	ids, err := s.Take(j.Tx, r)
	if err != nil {
		return ids, cmp.Or(j.Tx.CheckTime(), err)
	}
	return ids, nil
}

// raise raises a table's counter to an id that the client gives, unless that is zero.
func raise(j *job.Job, cluster *catalog.Cluster, t *schema.Table, id uint64) error {
	if id == 0 {
		return nil
	}
	_, err := take(j, cluster.Sequence(t), sequence.Request{Given: id})
	return err
}

// raises are explicit ids, by table, to which the counters are raised only once
// rows have been written, though before those commit. Others are raised beforehand.
type raises map[*schema.Table]uint64

// isDrastic reports whether an id would use up most of its table's. A counter
// cannot be lowered again, so a statement that fails or finds no row must not do that.
func isDrastic(t *schema.Table, id uint64) bool {
	if id == 0 {
		return false
	}
	_, greatest := t.Definition.AutoIncrement().Limits()
	return id > greatest/2
}

// duties returns the duty that raises the counters, if there are any.
func (r raises) duties(j *job.Job) []duty {
	if r == nil {
		return nil
	}
	return []duty{{mayUndo: true, maintain: func([]*backend.Conn) (err error) {
		for t, id := range r {
			if err == nil && (j.AffectedRows > 0 || j.HasRows) {
				err = raise(j, j.Cluster(), t, id)
			}
		}
		return err
	}}}
}

// raiseAssigned raises the counters to the ids that an UPDATE assigns, but returns those that must wait.
func raiseAssigned(j *job.Job, ids []plan.Assignment) (late raises, err error) {
	for _, id := range ids {
		value, column := j.Constant(id.Value).AsInteger(), id.Table.Definition.AutoIncrement()
		_, greatest := column.Limits()
		switch stored := min(value.Magnitude, greatest); {
		case value.Kind != schema.Integer:
			return nil, plan.NeedsGather("computing the AUTO_INCREMENT column "+column.Name+" in an UPDATE",
				"the cluster's counter must be raised to it", "assign a number")
		case value.Negative:
		case isDrastic(id.Table, stored):
			if late == nil {
				late = raises{}
			}
			late[id.Table] = max(late[id.Table], stored)
		default:
			if err := raise(j, j.Cluster(), id.Table, stored); err != nil {
				return nil, err
			}
		}
	}
	return late, nil
}

// assignedIDDuties returns a duty for each of an UPDATE's ids that may be another site's already.
func assignedIDDuties(j *job.Job, ids []plan.Assignment) (duties []duty) {
	for _, id := range ids {
		value, was := j.Constant(id.Value).AsInteger(), j.Constant(id.Was).AsInteger()
		isKept := was.Kind == schema.Integer && was.Negative == value.Negative && was.Magnitude == value.Magnitude
		if !isKept && id.Table.IDKeys() != nil {
			duties = append(duties, duty{mayUndo: true, maintain: func([]*backend.Conn) error { return checkAssigned(j, id) }})
		}
	}
	return duties
}

// checkAssigned follows such an UPDATE. If several sites may now have the id, the statement is undone and gathered.
func checkAssigned(j *job.Job, id plan.Assignment) error {
	if j.AffectedRows == 0 {
		return nil
	}
	column := id.Table.Definition.AutoIncrement()
	claim := plan.Claim{ID: column.ID(j.Constant(id.Value).AsInteger()), Site: nowhere}
	found, err := newProbe(j, id.Table, j.Cluster(), []plan.Claim{claim}).run()
	if err == nil && len(found) > 1 {
		return plan.NeedsGather("this UPDATE of "+column.Name, "a row on another shard or physical table may have that value", "give another")
	}
	return err
}
