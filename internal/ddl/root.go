package ddl

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"shardgate/internal/catalog"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// This file keeps the type of schema.RootColumn in step with the shard key of the root.

// definition reads a physical table's on a control connection, and so only while it is not held. It is nil if there is none.
func (t *target) definition() (*schema.Definition, error) { return t.on.definitionOf(t.name) }

func (on *shardConn) definitionOf(table string) (*schema.Definition, error) {
	ctx, cancel := context.WithTimeout(context.Background(), controlTimeout)
	defer cancel()
	all, err := catalog.ReadDefinitions(ctx, on.Shard, table)
	if err != nil {
		return nil, on.Shard.Unavailable(err)
	}
	return all[strings.ToLower(table)], nil
}

// prepareDescendants gives those of a root the type that its shard key is about to have. That does no harm if the root then fails to change.
func (c *change) prepareDescendants(changed *schema.Table) error {
	if changed.Descent.Parent != "" {
		return nil
	}
	return c.retypeAll(c.Plan.Database.DescendantsOf(changed), changed)
}

// followRoot follows a change of a table with a parent. Its key may have been widened, and its root may have changed while it waited for its turn.
func (c *change) followRoot(table *schema.Table) error {
	if table.Descent.Parent == "" {
		return nil
	}
	database := c.Plan.Database
	changed := []*schema.Table{table, database.RootOf(table)}
	for i, t := range changed {
		now, err := c.shards[schema.Home].definitionOf(t.NameAt(schema.Site{}))
		if now == nil || err != nil {
			return err
		}
		now.Name = t.Name()
		changed[i] = t.With(now)
	}
	if own := changed[0].Key; own == nil || haveOneType(own, database.RootType(changed[0], changed...)) {
		return nil
	}
	return c.retypeAll(append(database.DescendantsOf(table), changed[0]), changed...)
}

func (c *change) retypeAll(tables []*schema.Table, changed ...*schema.Table) error {
	for _, table := range tables {
		err := c.apart().retypeRoot(table, c.Plan.Database.RootType(table, changed...))
		if err != nil {
			return err
		}
	}
	return nil
}

// apart returns a change that runs within this one's turn, but stands or fails by itself.
func (c *change) apart() *change {
	for _, on := range c.shards {
		on.locks = nil
	}
	other := newChange(c.Job, c.shards)
	other.wait.patience, other.wait.hasTurn, other.checksKeys, c.intents.isWatched = c.wait.patience, c.wait.hasTurn, c.checksKeys, true
	return other
}

func haveOneType(c, other *schema.Column) bool {
	return c.Declared == other.Declared && c.Collation == other.Collation
}

// retypeRoot needs no intent: the statement that calls for it does the rest when it is run again.
func (c *change) retypeRoot(table *schema.Table, key *schema.Column) error {
	targets, was, err := c.findMistyped(table, key)
	if len(targets) == 0 || err != nil {
		return err
	}
	defer c.hold.forget()
	err = c.findRelatives(targets, nil)
	if err == nil {
		err = c.hold.take(c.hold.plan(targets, true))
	}
	if err != nil {
		return err
	}
	isAlike := was.KeyKind() == key.KeyKind() && (was.Type == "binary") == (key.Type == "binary")
	if !isAlike || !key.Holds(was) {
		hasRoots, err := c.hasRowsWhere(targets, schema.RootColumn+" IS NOT NULL")
		switch {
		case err != nil || hasRoots && isAlike && was.Holds(key) && was.Type != "binary":
			return err
		case hasRoots:
			return wire.Refuse("the type "+key.Declared+" for the shard key of "+c.Plan.Database.RootOf(table).Name(),
				"the rows of "+table.Name()+" are placed by values of the type "+was.Declared+" that it had", "empty "+table.Name()+" first")
		}
	}
	var steps []step
	for _, t := range targets {
		s := t.step(plan.SQL("ALTER TABLE %s MODIFY %s", sqltext.QuoteName(t.name), key.DeclareRoot()))
		s.isPreparatory = true
		steps = append(steps, s)
	}
	c.steps.variables = ownVariables(c.Statement.Dialect)
	delete(c.steps.variables, "lock_wait_timeout")
	c.steps.skipsKeys = true
	return c.steps.applyHeld(steps)
}

// findMistyped returns the physical tables whose schema.RootColumn has another type than a key, and the column as one of them has it.
func (c *change) findMistyped(table *schema.Table, key *schema.Column) (mistyped []*target, column *schema.Column, err error) {
	targets, err := c.targetsOf(table, table.Name())
	if err != nil {
		return nil, nil, err
	}
	columns := map[string]*schema.Column{} // by definition
	for _, t := range slices.DeleteFunc(targets, func(t *target) bool { return !t.exists() }) {
		if columns[t.before] == nil {
			d, err := t.definition()
			if err != nil {
				return nil, nil, err
			}
			columns[t.before] = d.Column(schema.RootColumn)
		}
		if own := columns[t.before]; own != nil && !haveOneType(own, key) {
			mistyped, column = append(mistyped, t), own
		}
	}
	return mistyped, column, nil
}

// hasRowsWhere reports whether any row of some targets meets a condition.
func (c *change) hasRowsWhere(targets []*target, condition string) (bool, error) {
	var found atomic.Bool
	err := c.shards.onEach(targets, func(t *target) error {
		has, err := t.on.hasRowsWhere(t.name, condition)
		found.CompareAndSwap(false, has)
		return err
	})
	return found.Load(), err
}
