package ddl

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/catalog"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// This file completes a change that was interrupted, when its statement is run again. Nobody has used the table since.

var verbs = map[plan.DefineVerb]string{plan.Alter: "ALTER", plan.Create: "CREATE", plan.Truncate: "TRUNCATE"}

// decisiveVariables decide what ALTER TABLE makes of a table and its rows.
var decisiveVariables = []string{
	"character_set_client", "collation_connection", "sql_mode", "time_zone", "timestamp",
	"foreign_key_checks", "check_constraint_checks", "explicit_defaults_for_timestamp",
}

// mayHaveIntent reports whether the proxy has heard of an intent or a notice for a table.
func mayHaveIntent(j *job.Job, table *schema.Table) bool {
	return !table.Temporary && j.Plan.Database.Unavailable == nil && j.Snapshot.Changing()[j.Plan.Database.NameOf(table)]
}

// knownIntent returns a table's abandoned intent. It asks no shard unless the proxy has heard of one.
func knownIntent(j *job.Job, table *schema.Table) (*catalog.Intent, error) {
	if !mayHaveIntent(j, table) {
		return nil, nil
	}
	intent, _, err := j.Cluster().Intents().Abandoned(context.Background(), strings.ToLower(table.Name()))
	return intent, err
}

// inherit notes the intent of an interrupted change to a table, and returns it if there is one.
func (l *intentLog) inherit(table *schema.Table) (intent *catalog.Intent, err error) {
	name := strings.ToLower(table.Name())
	if table.Whole() {
		intent, err = knownIntent(l.job, table)
	} else { // its maker may have died just now, while this change waited for its turn
		intent, err = l.shared().Find(context.Background(), name)
	}
	if intent != nil && intent.Verb == verbs[plan.Create] { // whose maker fills the table after its turn
		intent, _, err = l.shared().Abandoned(context.Background(), name)
	}
	l.inherited[name] = intent
	return intent, err
}

// completes reports whether a statement is that of an intent, but for spaces, comments and the letter case of words.
func completes(s *sqltext.Statement, d *plan.Define, intent *catalog.Intent) bool {
	if intent.Verb != verbs[d.Verb] || d.Verb == plan.Truncate {
		return intent.Verb == verbs[d.Verb]
	}
	var earlier sqltext.Statement
	err := earlier.Read(intent.Statement, s.Dialect)
	return err == nil && slices.EqualFunc(s.Tokens, earlier.Tokens, func(t, other sqltext.Token) bool {
		text, otherText := s.Bytes(t), earlier.Bytes(other)
		return bytes.Equal(text, otherText) || t.Kind == sqltext.Word && bytes.EqualFold(text, otherText)
	})
}

// createAnew completes CREATE TABLE by starting over.
func createAnew(j *job.Job, d *plan.Define, intent *catalog.Intent) error {
	err := discard(j, d, intent.Maker)
	if err != nil {
		return err
	}
	return repeat(j)
}

// repeat plans the running statement anew, and runs it.
func repeat(j *job.Job) error {
	return j.Nested(wire.Query{SQL: j.Statement.Source(j.Statement.All()), Params: j.Params, Prepared: j.Prepared})
}

// discard drops a new table that still has the intent of the given maker. One with rows loses only the intent:
// it has been filled, or the intent has come back with a shard that was restored or has failed over.
func discard(j *job.Job, d *plan.Define, maker string) error {
	return changeSchema(j, scope{shards: d.Table.Holders, takesTurn: true}, nil, func(c *change) error {
		intent, err := c.intents.shared().FindOf(context.Background(), strings.ToLower(d.Name), maker)
		if intent == nil {
			return err
		}
		c.intents.inherited[intent.Table] = intent
		hasRows, err := c.hasRows(d)
		if hasRows || err != nil {
			c.intents.isWatched = true
			return cmp.Or(err, removeIntent(j, pledge{intent, d.Table.Holders}))
		}
		return removal{c}.drop(&plan.Drop{Tables: []*schema.Table{d.Table}, Names: []string{d.Name}})
	})
}

func (c *change) hasRows(d *plan.Define) (bool, error) {
	targets, err := c.targetsOf(d.Table, d.Name)
	if err != nil {
		return false, err
	}
	targets = slices.DeleteFunc(targets, func(t *target) bool { return !t.exists() })
	err = c.findRows(targets)
	return slices.ContainsFunc(targets, func(t *target) bool { return t.hasRows }), err
}

func digest(definition string) string { return fmt.Sprintf("%.12x", sha256.Sum256([]byte(definition))) }

// redefines reports whether a target's definition tells if it has the change.
func (a *alteration) redefines() bool {
	looksUnchanged := func(t *target) bool { return a.trials[t].textAfter == a.trials[t].textBefore }
	return a.plan.AddedKeys != nil || a.plan.DroppedKeys != nil || !slices.ContainsFunc(a.targets, looksUnchanged)
}

// untraceable is the error for an interrupted ALTER that leaves the definition as it was, but must not be made twice, as when columns swap their names.
func untraceable(d *plan.Define) error {
	return wire.Errorf(mysql.ER_CRASHED_ON_USAGE, "The change renames columns of %s and leaves its definition as it was, so no shard can tell whether "+
		"it has the change. Make it by hand where it is lacking, and then delete the table's row from %s on every shard", d.Name, catalog.IntentTable)
}

// pledgeAll returns the intent of an ALTER, with all that its completion needs.
func (a *alteration) pledgeAll(steps []step) pledge {
	p := a.intents.pledgeFor("ALTER", a.plan.Table)
	p.Targets, p.Queries, p.Variables = len(steps), map[string][]byte{}, map[string]string{}
	p.Redefines = a.redefines()
	for i, t := range a.targets {
		p.Queries[t.name] = steps[i].query.SQL
		if !slices.Contains(p.Before, digest(t.before)) {
			p.Before = append(p.Before, digest(t.before))
		}
	}
	for _, name := range decisiveVariables {
		p.Variables[name] = a.Session.Settings.Value(name)
	}
	if a.steps.skipsKeys {
		p.Variables["foreign_key_checks"] = "0"
	}
	if p.Variables["timestamp"] == "" && !a.Now().IsZero() {
		p.Variables["timestamp"] = session.Timestamp(a.Now())
	}
	return p
}

// completeAlter sends an interrupted ALTER to the targets that lack it, which have passed its rehearsal. If none has it, it starts over.
func (c *change) completeAlter(d *plan.Define, targets []*target) error {
	defer c.hold.release()
	err := c.holdAndLook(d, targets)
	if err != nil {
		return err
	}
	intent, err := c.intents.inherit(d.Table)
	if err != nil {
		return err
	} else if intent == nil { // its maker was only cut off, and has finished
		return nil
	}
	if d.Renames && !intent.Redefines {
		return untraceable(d)
	}
	intent.Maker = c.intents.maker
	var steps []step
	for _, t := range targets {
		if slices.Contains(intent.Before, digest(t.before)) {
			s := t.step(c.Plan.Direct)
			s.query = wire.Query{SQL: intent.Queries[t.name]}
			steps = append(steps, s)
		}
	}
	err = c.intents.store([]pledge{{intent, d.Table.Holders}})
	switch {
	case err != nil:
	case len(steps) == intent.Targets:
		if intent.Redefines { // so nothing has changed, and a failure frees the table
			delete(c.intents.inherited, intent.Table)
		}
		c.hold.release()
		err = c.alter(d, targets)
	default:
		c.steps.variables = intent.Variables
		err = c.distrustIndexes(d.Name) // a build may have read the rows that are yet to change
		if err == nil {
			err = c.applyAndConclude(d, steps, targets)
		}
	}
	return c.intents.settle(err)
}

// holdAndLook holds some targets and reads their definitions again, since a server goes on with the ALTER of a proxy that has died.
func (c *change) holdAndLook(d *plan.Define, targets []*target) error {
	err := c.findRelatives(targets, d.AddedKeys)
	if err == nil {
		err = c.hold.take(c.hold.plan(targets, true))
	}
	if err != nil {
		return err
	}
	return c.shards.onEach(targets, func(t *target) (err error) {
		t.before, err = t.on.look(t.name)
		return err
	})
}
