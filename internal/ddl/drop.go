package ddl

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Drop drops tables from the shards that have them. A table exists as long as any shard has it, or it has an intent.
func Drop(j *job.Job, d *plan.Drop) error {
	if d.Temporary {
		return dropTemporary(j, d.IfExists, d.Names...)
	}
	var s scope
	lasting := &plan.Drop{IfExists: d.IfExists}
	for i, t := range d.Tables {
		if !t.Temporary {
			s.add(t)
			lasting.Tables, lasting.Names = append(lasting.Tables, t), append(lasting.Names, d.Names[i])
		} else if err := dropTemporary(j, false, d.Names[i]); err != nil {
			return err
		}
	}
	d = lasting
	if d.Tables == nil {
		return j.Tx.CommitImplicitly()
	}
	defer forgetLeftOut(j, d.Tables)
	return changeSchema(j, s, nil, func(c *change) error {
		for _, t := range d.Tables {
			_, err := c.intents.inherit(t)
			if err != nil {
				return err
			}
		}
		return removal{c}.drop(d)
	})
}

// erItIsAView is MariaDB's error for DROP TABLE of a view.
const erItIsAView = 1965

// A removal is DROP TABLE while it runs.
type removal struct{ *change }

func (c removal) drop(d *plan.Drop) error {
	present, missing, err := c.findTables(d)
	if err != nil {
		return err
	}
	view := slices.IndexFunc(d.Tables, func(t *schema.Table) bool { return t.ViewText != "" })
	var unknown *wire.Error
	if missing != nil {
		unknown = wire.Errorf(mysql.ER_BAD_TABLE_ERROR, "Unknown table '%s'", strings.Join(missing, ","))
		if c.Statement.Dialect.MariaDB && view >= 0 {
			unknown = &wire.Error{Code: erItIsAView, State: unknown.State, Message: "'" + c.Plan.Database.Name + "." + d.Names[view] + "' is a view"}
		}
		if !d.IfExists && !c.Statement.Dialect.MariaDB { // MariaDB drops the others all the same
			return unknown
		}
	}
	present, forbidden := c.withoutForbidden(present)
	if forbidden != nil && !c.Statement.Dialect.MariaDB {
		return forbidden
	}
	err = cmp.Or(c.dropAll(present), forbidden)
	if err == nil {
		err = c.intents.removeInherited(d.Tables)
	}
	if err != nil {
		return err
	}
	for _, t := range d.Tables {
		delete(c.Held.Locked, c.Plan.Database.NameOf(t))
	}
	switch {
	case missing == nil:
	case !d.IfExists:
		return unknown
	case c.Statement.Dialect.MariaDB:
		c.Diagnostics.Add(session.Condition{Level: "Note", Code: unknown.Code, Message: unknown.Message})
	default:
		for _, name := range missing {
			c.Diagnostics.Add(session.Condition{Level: "Note", Code: unknown.Code, Message: "Unknown table '" + name + "'"})
		}
	}
	return nil
}

// findTables returns the physical tables that there are of each table, and the tables that no shard has.
func (c removal) findTables(d *plan.Drop) (present [][]*target, missing []string, err error) {
	for n, table := range d.Tables {
		targets, err := c.targetsOf(table, d.Names[n])
		if err != nil {
			return nil, nil, err
		}
		targets = slices.DeleteFunc(targets, func(t *target) bool { return !t.exists() || t.isView() })
		if len(targets) > 0 {
			present = append(present, targets)
		} else if c.intents.inherited[strings.ToLower(table.Name())] == nil {
			missing = append(missing, c.Plan.Database.Name+"."+d.Names[n])
		}
	}
	return present, missing, nil
}

// withoutForbidden leaves out the tables that only another shard knows to be referred to, and returns the error for the first.
// MariaDB drops tables in turn, and MySQL all at once.
func (c removal) withoutForbidden(tables [][]*target) (allowed [][]*target, forbidden error) {
	var gone []*schema.Table
	for i := 0; i < len(tables) && !c.Statement.Dialect.MariaDB; i++ {
		gone = append(gone, tables[i][0].table)
	}
	for _, targets := range tables {
		err := c.checkDroppable(targets[0].table, gone)
		if err == nil {
			allowed, gone = append(allowed, targets), append(gone, targets[0].table)
		}
		forbidden = cmp.Or(forbidden, err)
	}
	return allowed, forbidden
}

// dropAll drops as a server does: MySQL all tables or none, and MariaDB each that it can.
func (c removal) dropAll(tables [][]*target) error {
	all := slices.Concat(tables...)
	if len(all) == 0 {
		return nil
	}
	if len(c.shards) == 1 && (len(all) == len(tables) || !c.Statement.Dialect.MariaDB) {
		return c.steps.runUnheld(dropSteps(all)[0])
	}
	err := c.findRelatives(all, nil)
	if err == nil {
		err = c.hold.take(c.hold.plan(all, true))
	}
	if err != nil {
		return err
	}
	defer c.hold.release()
	if !c.Statement.Dialect.MariaDB {
		return c.dropTogether(all, all)
	}
	var dropped []*target
	var failure error
	for _, targets := range tables {
		c.isCommitted = false
		err := c.dropTogether(targets, slices.Concat(dropped, targets))
		if err == nil {
			dropped = append(dropped, targets...)
		} else if c.isCommitted || wire.Code(err) != mysql.ER_ROW_IS_REFERENCED_2 && wire.Code(err) != mysql.ER_ROW_IS_REFERENCED {
			return err
		}
		failure = cmp.Or(failure, err)
	}
	return failure
}

// dropTogether starts with a shard on which a foreign key forbids it, if there is one. Those of the tables that are gone by then do not.
func (c removal) dropTogether(targets, gone []*target) (err error) {
	isReferredTo := func(t *target) bool {
		return slices.ContainsFunc(t.children, func(key reference) bool {
			return !slices.ContainsFunc(gone, func(other *target) bool { return other.on == t.on && strings.EqualFold(other.name, key.child) })
		})
	}
	targets = withFirst(targets, isReferredTo)
	steps := dropSteps(targets)
	if c.checksKeys && isReferredTo(targets[0]) {
		if c.Statement.Dialect.MariaDB { // which would drop the other parts all the same
			steps = slices.Concat(dropSteps(targets[:1]), dropSteps(targets[1:]))
		}
		steps, err = c.steps.meetRefusal(steps)
	}
	if err != nil {
		return err
	}
	var pledges []pledge
	for _, t := range slices.CompactFunc(slices.Clone(targets), func(t, other *target) bool { return t.table == other.table }) {
		pledges = append(pledges, c.intents.pledgeFor("DROP", t.table))
	}
	return c.intents.pledged(pledges, func() error { return c.steps.applyHeld(steps) })
}

// dropSteps returns one for each shard, in the order in which the targets name them.
func dropSteps(targets []*target) (steps []step) {
	for _, t := range targets {
		i := slices.IndexFunc(steps, func(s step) bool { return s.on == t.on })
		if i < 0 {
			steps = append(steps, step{on: t.on, query: wire.Query{SQL: []byte("DROP TABLE IF EXISTS " + sqltext.QuoteName(t.name))}})
		} else {
			steps[i].query.SQL = sqltext.AppendName(append(steps[i].query.SQL, ", "...), t.name)
		}
	}
	return steps
}
