package ddl

import (
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// replace runs CREATE OR REPLACE TABLE as MariaDB does: it drops the old table, and then creates the new.
// A trial comes first, so that the old table outlives a statement that is refused or not valid.
func replace(j *job.Job, d *plan.Define) error {
	drop := "DROP TEMPORARY TABLE IF EXISTS "
	if !d.Table.Temporary {
		drop = "DROP TABLE IF EXISTS "
		if err := tryOutAlone(j, d); err != nil {
			return err
		}
	}
	drop += sqltext.QuoteName(j.Plan.Database.Name) + "." + sqltext.QuoteName(d.Name)
	if err := j.Nested(wire.Query{SQL: []byte(drop)}); err != nil {
		return err
	}
	j.Diagnostics = session.Diagnostics{}
	create := wire.Query{Prepared: j.Prepared}
	j.Append(&create, d.Replaces)
	return j.Nested(create)
}

func tryOutAlone(j *job.Job, d *plan.Define) error {
	return changeSchema(j, scope{shards: d.Table.Holders, takesTurn: true}, d.Wait, func(c *change) error {
		targets, err := c.targetsOf(d.Table, d.Name)
		if err != nil {
			return err
		}
		return c.wait.patiently(func(int) error {
			_, err := c.tryOutNew(d, withModelFirst(d, targets)[0])
			return err
		})
	})
}
