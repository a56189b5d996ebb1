package ddl

import (
	"context"
	"slices"

	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sequence"
)

// Define runs DDL on every shard that holds a table.
func Define(j *job.Job, d *plan.Define) error {
	if d.Fill != nil {
		return createAndFill(j, d)
	}
	return define(j, d)
}

func define(j *job.Job, d *plan.Define) error {
	if d.Table.Temporary {
		return defineTemporary(j, d)
	}
	return changeSchema(j, d.Table.Holders, d.Wait, func(c *change) (err error) {
		if d.Table.Whole() {
			err = c.defineWhole(d)
		} else {
			err = c.defineEverywhere(d)
		}
		for _, warning := range d.LeftOut {
			c.warn(warning)
		}
		return err
	})
}

func (c *change) defineWhole(d *plan.Define) error {
	on := c.shards[0]
	sql, err := c.withHomeCollation(on, d)
	if err != nil {
		return err
	}
	s := step{on: on, table: d.Name, query: cloned(c.QueryOn(on.Conn, sql))}
	s.mayLast = d.Verb == plan.Alter && d.Table.ViewText == ""
	if !d.ReadsRows {
		return c.runUnheld(s)
	}
	return c.stoppable(func() error { // with the session's own patience for the locks of rows
		err := c.adapt(on, nil)
		if err == nil {
			err = c.Relay(on.Conn, s.query)
		}
		if err == nil {
			c.done = append(c.done, s)
		}
		return err
	})
}

func (c *change) defineEverywhere(d *plan.Define) error {
	targets, err := c.targetsOf(d.Table, d.Name)
	if err == nil && d.Verb != plan.Create {
		err = c.checkAllExist(targets, d.Name)
	}
	if err != nil {
		return err
	}
	isMissing := slices.ContainsFunc(targets, func(t *target) bool { return !t.exists() })
	switch {
	case isMissing != (d.Verb == plan.Create) || d.TogglesKeys: // there is nothing to change, and a server says so
		err = c.runUnheld(c.stepAt(targets[0], c.Plan.Direct))
		c.done = nil
		return err
	case d.Verb == plan.Create:
		err = c.create(d, targets)
	case d.Verb == plan.Truncate:
		err = c.truncate(targets)
	default:
		err = c.alter(d, targets)
	}
	if err != nil || !d.RestartsIDs {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), controlTimeout)
	defer cancel()
	return sequence.Restart(ctx, c.shards[schema.Home].Shard, d.Name)
}

func (c *change) truncate(targets []*target) error {
	err := c.findRelatives(targets, nil)
	if err == nil {
		err = c.take(c.planHold(targets, false))
	}
	if err != nil {
		return err
	}
	defer c.release()
	var steps []step
	for _, t := range withFirst(targets, func(t *target) bool { return t.children != nil }) {
		s := c.stepAt(t, c.Plan.Direct)
		s.hasHappened = nil
		steps = append(steps, s)
	}
	return c.applyHeld(steps)
}
