package write

import (
	"cmp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/enforce"
	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// A keptChange is an UPDATE or a DELETE of some rows whose constraints the proxy keeps. They are locked, and in the statement's order.
type keptChange struct {
	job      *job.Job
	enforcer *enforce.Enforcer
	table    *schema.Table
	rows     []*enforce.Row
	deletes  bool

	// apply writes a stretch of the rows, and returns what that has changed.
	apply func(from, to int) ([]enforce.Change, error)
	// skip, unless it is nil, counts a row that IGNORE leaves as it is.
	skip func()
	// unordered, unless it is nil, is the error if the order of the rows turns out to matter.
	unordered error
}

func (c *keptChange) run() error {
	longest := longestStretch
	if c.deletes {
		if together, err := c.enforcer.CanDeleteTogether(c.table, c.rows); err != nil {
			return err
		} else if !together {
			longest = 1
		}
	}
	if c.unordered != nil && len(c.rows) > longest {
		return c.unordered
	}
	return inStretches(c.job, len(c.rows), longest, func(from, to int) (bool, error) {
		if len(c.rows) == 1 && c.skip == nil {
			return true, c.write(from, to)
		}
		var warnings []session.Condition
		err := attempt(c.job, noting(c.job, &warnings, func() error { return c.write(from, to) }))
		switch {
		case c.unordered != nil && isTrouble(err):
			return false, c.unordered
		case c.skip != nil && to-from == 1 && enforce.IsIgnorable(err):
			for _, w := range warnings {
				c.job.Diagnostics.Add(w)
			}
			if !c.job.Session.MariaDB || c.deletes { // MariaDB skips updates silently
				warn(c.job, err)
			}
			c.skip()
			return false, nil
		}
		return true, err
	})
}

func (c *keptChange) write(from, to int) error {
	if err := c.enforcer.CheckUnmoved(c.table, c.rows[from]); err != nil {
		return err
	}
	changes, err := c.apply(from, to)
	if err != nil && to-from == 1 {
		return c.reconsider(c.rows[from], err)
	} else if err != nil {
		return err
	}
	if err := c.checkUnchanged(changes); err != nil {
		return err
	}
	if len(changes) > 1 && c.enforcer.DependOnOrder(c.table, changes) {
		return errTrouble
	}
	return c.enforcer.Changed(c.table, changes)
}

// reconsider returns the error of a row that its shard has failed to write.
func (c *keptChange) reconsider(old *enforce.Row, err error) error {
	err = c.enforcer.Reconsider(c.table, old, err)
	if c.skip != nil && wire.Code(err) == mysql.ER_DUP_ENTRY {
		return cmp.Or(c.enforcer.CheckSkipped(c.table, old), err)
	}
	return err
}

// checkUnchanged is for the rows that a shard may have skipped by itself.
func (c *keptChange) checkUnchanged(changes []enforce.Change) error {
	var rows []*enforce.Row
	for _, change := range changes {
		if c.skip != nil && !change.Alters(change.Old.Parts) {
			rows = append(rows, change.Old)
		}
	}
	return c.enforcer.CheckSkipped(c.table, rows...)
}

// noting returns work that keeps its warnings, which its undoing would take back.
func noting(j *job.Job, warnings *[]session.Condition, work func() error) func() error {
	return func() error {
		earlier := len(j.Diagnostics.Conditions)
		defer func() { *warnings = slices.Clone(j.Diagnostics.Conditions[earlier:]) }()
		return work()
	}
}

// warn gives the statement an error as the warning that IGNORE makes of it.
func warn(j *job.Job, err error) {
	e := wire.AsError(err)
	j.Diagnostics.Add(session.Condition{Level: "Warning", Code: e.Code, Message: e.Message})
}

// firstRows returns the first row of each query, or nil where it has none.
func firstRows(found [][]*enforce.Row) []*enforce.Row {
	rows := make([]*enforce.Row, len(found))
	for i := range found {
		if found[i] != nil {
			rows[i] = found[i][0]
		}
	}
	return rows
}

// changesOf pairs old rows with new ones. Without those, they have been deleted.
func changesOf(old, updated []*enforce.Row) []enforce.Change {
	changes := make([]enforce.Change, len(old))
	for i := range old {
		changes[i].Old = old[i]
		if updated != nil {
			changes[i].New = updated[i]
		}
	}
	return slices.DeleteFunc(changes, func(c enforce.Change) bool { return c.Old == nil })
}
