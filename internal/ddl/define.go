package ddl

import (
	"context"
	"errors"
	"slices"

	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sequence"
)

// Define runs DDL on every shard that holds a table.
func Define(j *job.Job, d *plan.Define, place Placer) error {
	err := define(j, d)
	if first, ok := errors.AsType[*placeFirst](err); ok {
		return first.run(j, place)
	}
	if first, ok := errors.AsType[*buildFirst](err); ok {
		return buildAndRepeat(j, d, first.keys)
	}
	return err
}

func define(j *job.Job, d *plan.Define) error {
	intent, err := knownIntent(j, d.Table)
	switch {
	case err != nil:
		return err
	case d.Like != nil:
		return createLike(j, d.Like)
	case d.Replaces != nil:
		return replace(j, d)
	case intent != nil && d.Verb == plan.Create && completes(j.Statement, d, intent):
		return createAnew(j, d, intent)
	case d.Fill != nil:
		return createAndFill(j, d)
	case d.Table.Temporary:
		return defineTemporary(j, d)
	}
	needsBuild := d.Verb == plan.Create && d.Table.Sharded() && d.Table.Definition == nil
	err = changeSchema(j, scopeFor(j.Plan.Database, d), d.Wait, func(c *change) error {
		defer func() { needsBuild = needsBuild || c.needsBuild }()
		return c.define(d)
	})
	if err == nil && needsBuild {
		awaitIndexes(j, d)
	}
	return err
}

// define runs the statement without any filling.
func (c *change) define(d *plan.Define) error {
	intent, err := c.intents.inherit(d.Table)
	switch {
	case err != nil:
		return err
	case intent != nil && (d.Verb == plan.Create || !completes(c.Statement, d, intent)):
		return intent.Refusal()
	case d.Verb == plan.Truncate:
		err = c.checkTruncatable(d.Table)
	default:
		err = c.judgeKeys(d)
	}
	if err == nil {
		err = c.checkStandInNames(d)
	}
	if err != nil {
		return err
	}
	if addsUnchecked := c.steps.skipsKeys && d.Verb == plan.Alter && d.AddedKeys != nil; d.Table.Whole() && !addsUnchecked {
		err = c.defineWhole(d)
	} else {
		err = c.defineEverywhere(d, intent != nil)
	}
	if err != nil || d.OnlyProves {
		return err
	}
	c.noteLeftOut(d)
	return c.followRenaming(d)
}

func (c *change) defineWhole(d *plan.Define) error {
	on := c.shards.at(d.Table.Holders.First())
	sql, err := on.withHomeCollation(d)
	if err != nil {
		return err
	}
	s := step{on: on, table: d.Name, query: cloned(c.QueryOn(on.Conn, sql))}
	s.mayLast = d.Verb == plan.Alter && d.Table.ViewText == ""
	if d.Fill != nil {
		return c.createWholeToFill(d, s)
	} else if !d.ReadsRows {
		return c.steps.runUnheld(s)
	}
	return c.wait.stoppable(func() error { // with the session's own patience for the locks of rows
		err := on.adapt(nil)
		if err == nil {
			err = c.Relay(on.Conn, s.query)
		}
		if err == nil {
			c.done = append(c.done, s)
		}
		return err
	})
}

func (c *change) defineEverywhere(d *plan.Define, isUnfinished bool) error {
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
		err = c.steps.runUnheld(targets[0].step(c.Plan.Direct))
		c.done = nil
		return err
	case d.Verb == plan.Truncate:
		return c.truncate(d, targets)
	case d.Verb == plan.Create:
		err = creation{c}.create(d, targets)
	case isUnfinished:
		err = c.completeAlter(d, targets)
	default:
		err = c.alter(d, targets)
	}
	if err != nil || d.Verb == plan.Alter && d.Redefined == nil {
		return err
	}
	return c.followRoot(d.Table)
}

func (c *change) truncate(d *plan.Define, targets []*target) error {
	err := c.findRelatives(targets, nil)
	if err == nil {
		err = c.hold.take(c.hold.plan(targets, false))
	}
	if err != nil {
		return err
	}
	defer c.hold.release()
	targets = withFirst(targets, func(t *target) bool { return t.children != nil })
	var steps []step
	for _, t := range targets {
		s := t.step(c.Plan.Direct)
		s.hasHappened = nil
		steps = append(steps, s)
	}
	if c.checksKeys && targets[0].children != nil {
		steps, err = c.steps.meetRefusal(steps)
	}
	if err != nil {
		return err
	}
	return c.intents.pledged([]pledge{c.intents.pledgeFor("TRUNCATE", d.Table)}, func() error { return c.applyAndConclude(d, steps, targets) })
}

func (c *change) applyAndConclude(d *plan.Define, steps []step, targets []*target) error {
	err := c.steps.applyHeld(steps)
	if err != nil {
		return err
	}
	return c.conclude(d, targets)
}

// conclude does what remains once every target has the change.
func (c *change) conclude(d *plan.Define, targets []*target) (err error) {
	if d.NamesKeys {
		err = c.wait.patiently(func(int) error { return c.shards.onEach(targets, (*target).renameIndexes) })
	}
	if err != nil {
		return err
	}
	return c.restartIDs(d)
}

func (c *change) restartIDs(d *plan.Define) error {
	if !d.RestartsIDs || d.Table.Whole() {
		return nil
	}
	return persistently(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), controlTimeout)
		defer cancel()
		home := c.shards[schema.Home].Shard
		err := sequence.Restart(ctx, home, d.Name)
		if err != nil {
			return home.Unavailable(err)
		}
		return nil
	})
}
