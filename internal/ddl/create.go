package ddl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A creation is CREATE TABLE on its way to a table's physical tables.
type creation struct{ *change }

// create makes the physical tables that are missing. If it cannot make all, or not alike, it drops those that it has made.
func (c creation) create(d *plan.Define, targets []*target) error {
	if slices.ContainsFunc(targets, (*target).exists) && c.Plan.Database.HasTriggers(d.Table) {
		return wire.Refuse("making "+d.Name+" on the shards that lack it", "they would not have its triggers",
			"drop those first, and create them again afterwards")
	}
	targets = withModelFirst(d, targets)
	var made *schema.Table
	err := c.wait.patiently(func(int) (err error) {
		made, err = c.tryOutNew(d, targets[0])
		return err
	})
	if err == nil && !slices.ContainsFunc(targets, (*target).exists) {
		err = c.prepareDescendants(made)
	}
	if err != nil {
		return err
	}
	open, err := c.shutChildrenOut(made)
	if err != nil {
		return err
	}
	defer open()
	defer c.hold.release()
	err = c.wait.patiently(func(int) error { return c.hide(d) })
	if err != nil {
		return err
	}
	if d.Fill != nil || !slices.ContainsFunc(targets, (*target).exists) { // its completion drops the table, so that must be new
		err = c.intents.store([]pledge{c.intents.pledgeFor("CREATE", d.Table)})
	}
	if err == nil {
		err = c.createMissing(d, targets)
	}
	if err == nil {
		err = c.restartIDs(d)
		c.isCommitted = true
	}
	if err == nil && d.Fill != nil { // the intent stands until the table is filled
		return nil
	}
	return c.intents.settle(err)
}

func (c creation) createMissing(d *plan.Define, targets []*target) error {
	var made []*target
	var model *target
	if i := slices.IndexFunc(targets, (*target).exists); i >= 0 {
		model = targets[i]
	}
	for _, t := range targets {
		if t.exists() {
			continue
		}
		isMade, err := c.createAt(t, d, targets)
		if isMade {
			made, model = append(made, t), cmp.Or(model, t)
		}
		if err == nil {
			err = checkMadeLike(t, model)
		}
		if err != nil && isMade && model.exists() { // it is another table, and a server says that it exists
			return cmp.Or(c.dropMade(made, nil), c.steps.runUnheld(model.step(c.Plan.Direct)))
		} else if err != nil {
			return c.dropMade(made, err)
		}
	}
	return nil
}

// hide shuts the new table's gate, which a proxy sees as soon as it sees the table. No row must be stored in one that may yet be dropped.
func (c creation) hide(d *plan.Define) error {
	c.hold.release()
	if d.Fill != nil { // it is shut already
		return nil
	}
	c.hold.gates = c.hold.withGate(nil, d.Name)
	err := closeGates(c.shards[schema.Home].Conn, c.hold.gates...)
	shutGates(c.shards[schema.Home].Conn, c.hold.gates...)
	return err
}

// withModelFirst starts with the targets that can run the statement itself.
func withModelFirst(d *plan.Define, targets []*target) []*target {
	others := slices.DeleteFunc(slices.Clone(targets), func(t *target) bool { return d.Model.Has(t.on.number) })
	models := slices.DeleteFunc(slices.Clone(targets), func(t *target) bool { return !d.Model.Has(t.on.number) })
	return append(models, others...)
}

// copyDefinition makes a table like one on another shard.
func (c creation) copyDefinition(t, model *target) (isMade bool, err error) {
	text, err := model.on.exactDefinition(model.name)
	if err != nil {
		return false, err
	}
	_, body, _ := strings.Cut(text, sqltext.QuoteName(model.name)+" (")
	err = c.wait.patiently(func(int) error { return t.on.execUnchecked("CREATE TABLE " + sqltext.QuoteName(t.name) + " (" + body) })
	return err == nil || t.on.Lost(), err
}

// exactDefinition returns SQL that makes the same table again, or "" if it does not exist.
func (on *shardConn) exactDefinition(table string) (string, error) {
	err := on.adapt(ownVariables(on.job.Statement.Dialect))
	if err != nil {
		return "", err
	}
	text, err := showCreate(on.Conn, table)
	if text == "" || err != nil {
		return "", err
	}
	return catalog.ExactCreate(on.ask, on.Shard, table, text)
}

func (c creation) createAt(t *target, d *plan.Define, all []*target) (isMade bool, err error) {
	if d.Model.Len() > 0 && !d.Model.Has(t.on.number) {
		return c.copyDefinition(t, all[t.site.Part])
	}
	sql, err := t.on.withHomeCollation(d)
	if err != nil {
		return false, err
	}
	s := t.step(sql)
	err = c.steps.runUnheld(s)
	if err != nil && t.on.Lost() {
		err = c.steps.resolve(s, err)
	}
	if err != nil {
		return false, c.steps.explain(err, []step{s})
	}
	if d.NamesKeys {
		err = c.wait.patiently(func(int) error { return t.renameIndexes() })
	}
	return true, err
}

// dropMade undoes the making of tables, and returns the cause, with any that remain.
func (c creation) dropMade(made []*target, cause error) error {
	err := checkStanding(c.Job, c.intents.stored...)
	if errors.Is(err, errSuperseded) {
		return err
	}
	var left []step
	for _, t := range made {
		s := step{on: t.on, table: t.name, query: wire.Query{SQL: []byte("DROP TABLE IF EXISTS " + sqltext.QuoteName(t.name))}}
		_, err := c.steps.runQuietly(&s, longestWait)
		if c.steps.carryOn(s, err) != nil {
			left, cause = append(left, s), cmp.Or(cause, err)
		}
	}
	if left == nil {
		return cause
	}
	c.isInDoubt = true
	e := *wire.AsError(cause)
	e.Message = fmt.Sprintf("%s. The new table is left on %s; run the statement again, or drop it", e.Message, places(c.Plan.Database, left))
	return &e
}

// checkMadeLike compares a new table with one that was there before, or else with the first new one.
func checkMadeLike(t, model *target) error {
	if t == model {
		return nil
	}
	if model.exists() {
		text, err := t.on.look(t.name)
		if err == nil && text != model.before {
			err = refuseUnlike("its definition", t.on, model.on)
		}
		return err
	}
	if t.on == model.on || t.site.Part > 0 { // a shard makes its parts alike
		return nil
	}
	made, err := t.on.traitsOf(t.name)
	if err != nil {
		return err
	}
	wanted, err := model.on.traitsOf(model.name)
	return cmp.Or(err, checkAlike(made, wanted))
}

// traits are what a table may take from the defaults of its database and server, in a form that all versions give.
type traits struct {
	on   *shardConn
	rows [][]string // each a name and its traits
}

func (on *shardConn) traitsOf(table string) (traits, error) {
	where := " WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = " + sqltext.QuoteText(table)
	options, err := on.ask("SELECT 'its engine or collation', ENGINE, REPLACE(TABLE_COLLATION, 'mb3', '') FROM information_schema.TABLES" + where + allRows)
	if err != nil {
		return traits{}, err
	}
	columns, err := on.ask("SELECT CONCAT('the column ', COLUMN_NAME), DATA_TYPE, REPLACE(COLLATION_NAME, 'mb3', ''), IS_NULLABLE, " +
		"EXTRA LIKE '%on update%' FROM information_schema.COLUMNS" + where + " ORDER BY ORDINAL_POSITION" + allRows)
	return traits{on, append(options, columns...)}, err
}

func checkAlike(made, wanted traits) error {
	for i := range min(len(made.rows), len(wanted.rows)) {
		if !slices.Equal(made.rows[i], wanted.rows[i]) {
			return refuseUnlike(made.rows[i][0], made.on, wanted.on)
		}
	}
	if len(made.rows) != len(wanted.rows) {
		return refuseUnlike("its columns", made.on, wanted.on)
	}
	return nil
}

func refuseUnlike(what string, one, other *shardConn) error {
	return wire.Refuse("this definition of a table", fmt.Sprintf("%s would differ between the shards %s and %s", what, other.Shard.Name, one.Shard.Name),
		"write out what it leaves to defaults, or give the shards the same defaults")
}

// withHomeCollation returns the statement for a shard. A new table has the default collation of the home shard's database on all.
func (on *shardConn) withHomeCollation(d *plan.Define) (plan.Template, error) {
	if d.Collate.Before == nil {
		return on.job.Plan.Direct, nil
	}
	home, own, err := on.collationsOf()
	if err != nil || home == own {
		return on.job.Plan.Direct, err
	}
	return d.Collate.Around("COLLATE " + sqltext.QuoteName(home)), nil
}

// collationsOf returns the default collations of the home shard's database and of another's.
func (on *shardConn) collationsOf() (home, own string, err error) {
	if on.number == schema.Home {
		return "", "", nil
	}
	home, err = defaultCollation(on.job.Cluster().Shards[schema.Home])
	if err == nil {
		own, err = defaultCollation(on.Shard)
	}
	return home, own, err
}

func defaultCollation(shard *backend.Shard) (name string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), controlTimeout)
	defer cancel()
	query := "SELECT DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = ?"
	err = shard.Control().QueryRowContext(ctx, query, shard.Primary().Schema).Scan(&name)
	if err != nil {
		return "", shard.Unavailable(err)
	}
	return strings.Replace(name, "utf8_", "utf8mb3_", 1), nil
}
