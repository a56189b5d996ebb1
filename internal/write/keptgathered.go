package write

import (
	"slices"
	"strings"

	"shardgate/internal/enforce"
	"shardgate/internal/gather"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/xa"
)

// applyAll applies the edits, and sees to their duties.
func (c *rowChanges) applyAll(duties schema.Duties) error {
	if needsRows(c.job, duties) {
		return keep(c.job, c.Database, duties, c.applyKept)
	}
	if duties.ChecksOff {
		defer c.job.Session.Override(noForeignKeyChecks)()
	}
	return c.apply(c.edits)
}

// applyKept is apply for a table whose constraints the proxy keeps. The copies lack what a server computes, so it reads the rows themselves.
func (c *rowChanges) applyKept(e *enforce.Enforcer) error {
	defer c.job.Session.Override(gather.ExactVariables(true))() // under which the rows' identities hold
	old, err := c.read(e, c.edits, func(d edit) enforce.Query { return enforce.Query{Site: d.origin.Site, Condition: d.origin.Identity} })
	if err != nil {
		return err
	}
	for i := range c.edits {
		c.edits[i].old = old[i]
	}
	edits := slices.DeleteFunc(c.edits, func(d edit) bool { return d.old == nil }) // by the cascade of another target
	byKey := enforce.ByPrimaryKey(c.Table)
	slices.SortStableFunc(edits, func(a, b edit) int {
		if c.ordered {
			return a.rank - b.rank
		}
		return byKey(a.old, b.old)
	})
	change := keptChange{job: c.job, enforcer: e, table: c.Table, deletes: c.deletes}
	for _, d := range edits {
		change.rows = append(change.rows, d.old)
	}
	if c.ignores {
		change.skip = c.skip
	}
	change.apply = func(from, to int) ([]enforce.Change, error) {
		return c.applySome(e, edits[from:to], change.rows[from:to])
	}
	return change.run()
}

func (c *rowChanges) applySome(e *enforce.Enforcer, edits []edit, old []*enforce.Row) ([]enforce.Change, error) {
	affected := c.job.AffectedRows
	if err := c.apply(edits); err != nil {
		return nil, err
	}
	if c.deletes {
		return deletions(old, c.job.AffectedRows-affected)
	}
	updated, err := c.read(e, edits, c.afterwards)
	if err != nil {
		return nil, err
	} else if slices.Contains(updated, nil) {
		return nil, enforce.RefuseUnidentified(c.Table)
	}
	return changesOf(old, updated), nil
}

func (c *rowChanges) read(e *enforce.Enforcer, edits []edit, query func(edit) enforce.Query) ([]*enforce.Row, error) {
	s := enforce.Search{Table: c.Table, Parts: c.Table.WatchedParts(), Use: xa.Lock, First: true}
	for _, d := range edits {
		s.Queries = append(s.Queries, query(d))
	}
	found, err := e.Find(s)
	return firstRows(found), err
}

// afterwards returns a query for a row that has been updated.
func (c *rowChanges) afterwards(d edit) enforce.Query {
	var equals []string
	for i, column := range c.Watched {
		if primary := c.Table.Definition.Primary; primary == nil || schema.IndexOf(primary, column.Name) >= 0 {
			equals = append(equals, sqltext.QuoteName(column.Name)+" <=> "+d.stored.watched[i])
		}
	}
	return enforce.Query{Site: d.owner, Condition: strings.Join(equals, " AND ")}
}

// skip takes back the count of a row that has changed only in the copy.
func (c *rowChanges) skip() {
	if c.deletes {
		return
	}
	total := parseInfo(c.job.Info)
	total[1]--
	total.report(c.job)
	if !c.job.Session.FoundRows {
		c.job.AffectedRows--
	}
}
