package ddl

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// An alteration is ALTER TABLE, CREATE INDEX or DROP INDEX on its way to a table's physical tables.
type alteration struct {
	*change
	plan    *plan.Define
	targets []*target // that lack it; the first is the likeliest to fail
	trials  map[*target]*trial
	bans    []ban
	copies  []*scratch // for the rehearsal

	validated uint64 // the rows that new foreign keys were checked on
}

func (c *change) alter(d *plan.Define, targets []*target) error {
	a := &alteration{change: c, plan: d, targets: targets, trials: map[*target]*trial{}}
	defer a.dropCopies()
	defer c.hold.release()
	if err := c.findRows(targets); err != nil {
		return err
	}
	for _, stage := range []func() error{a.tryOutAll, a.preferBuilds, a.order, a.prepareFamily, a.prove, a.apply} {
		if err := stage(); err != nil {
			return err
		}
	}
	return nil
}

func (c *change) findRows(targets []*target) error {
	return c.wait.patiently(func(int) error {
		return c.shards.onEach(targets, func(t *target) (err error) {
			t.hasRows, err = t.on.hasRowsWhere(t.name, "TRUE")
			return err
		})
	})
}

// tryOutAll makes a trial for each kind of target, and leaves out those that have the change already.
// The targets differ after a statement that has failed halfway, or after work on the shards directly.
func (a *alteration) tryOutAll() error {
	trials := a.groupTargets()
	for _, r := range trials {
		err := a.wait.patiently(func(int) error { return a.tryOut(a.plan, r) })
		if err == nil && backend.Blame(r.err) != nil {
			err = r.err
		}
		if err != nil {
			return err
		}
	}
	for i := 0; i < len(trials); i++ {
		goal := trials[i]
		trials = slices.DeleteFunc(trials, func(r *trial) bool { return r != goal && a.isResultOf(r, goal) })
		i = slices.Index(trials, goal)
	}
	a.targets = slices.DeleteFunc(a.targets, func(t *target) bool { return !slices.Contains(trials, a.trials[t]) })
	for _, r := range trials {
		if r.err != nil {
			return r.err
		}
		bans, err := r.bans(a.Plan.Database, a.plan)
		if err == nil && r.textBefore == trials[0].textBefore {
			err = checkAlike(r.traits, trials[0].traits)
		}
		if err != nil {
			return err
		}
		a.bans = append(a.bans, bans...)
	}
	return nil
}

// groupTargets returns a trial for each definition or, if the statement may use a shard's defaults, for each on each shard.
func (a *alteration) groupTargets() (trials []*trial) {
	for _, t := range a.targets {
		i := slices.IndexFunc(trials, func(r *trial) bool {
			return r.targets[0].before == t.before && (!a.plan.UsesDefaults || r.targets[0].on == t.on)
		})
		if i < 0 {
			i, trials = len(trials), append(trials, &trial{})
		}
		trials[i].targets, a.trials[t] = append(trials[i].targets, t), trials[i]
	}
	return trials
}

// isResultOf reports whether the targets of one trial are what those of another will be after the change.
func (a *alteration) isResultOf(r, other *trial) bool {
	if other.err != nil {
		return false
	}
	if other.textAfter != other.textBefore {
		return r.textBefore == other.textAfter || r.err != nil && a.hasKeysOf(r, other)
	}
	return a.hasKeysOf(r, other)
}

// hasKeysOf is isResultOf for foreign keys, which no trial shows.
func (a *alteration) hasKeysOf(r, other *trial) bool {
	text, otherText := strings.ToLower(r.targets[0].before), strings.ToLower(other.targets[0].before)
	differs := func(mark string) int {
		return strings.Count(text, strings.ToLower(mark)) - strings.Count(otherText, strings.ToLower(mark))
	}
	for _, key := range a.plan.AddedKeys {
		if differs("FOREIGN KEY ("+sqltext.QuoteNames(key.Columns)+") REFERENCES "+sqltext.QuoteName(key.Parent)) > 0 {
			return true
		}
	}
	return slices.ContainsFunc(a.plan.DroppedKeys, func(name string) bool { return differs("CONSTRAINT "+sqltext.QuoteName(name)+" FOREIGN KEY") < 0 })
}

// order puts first the target on which other tables may forbid the change. That can be only one shard's.
func (a *alteration) order() error {
	err := a.findRelatives(a.targets, a.plan.AddedKeys)
	if err != nil {
		return err
	}
	obstacles := map[*target][]string{}
	for _, t := range a.targets {
		obstacles[t], err = a.obstaclesOn(t)
		if err != nil {
			return err
		}
	}
	first := slices.MaxFunc(a.targets, func(t, other *target) int { return len(obstacles[t]) - len(obstacles[other]) })
	a.targets = withFirst(a.targets, func(t *target) bool { return t == first })
	for _, t := range a.targets {
		for _, name := range obstacles[t] {
			if !slices.Contains(obstacles[first], name) {
				return wire.Refuse("this change to "+a.plan.Name, fmt.Sprintf("the constraint %s may forbid it on shard %s alone", name, t.on.Shard.Name),
					"drop that constraint first")
			}
		}
	}
	return nil
}

// obstaclesOn returns the constraints of other tables that lose what they refer to, or whose names the change needs.
func (a *alteration) obstaclesOn(t *target) (names []string, err error) {
	for _, key := range t.children {
		if r := a.trials[t]; !key.survives(r.before, r.after) && (!a.steps.skipsKeys || key.child == "") { // or a mock-up has passed
			names = append(names, a.Plan.Database.LogicalConstraint(key.name))
		}
	}
	if a.plan.Constraints == nil || a.plan.Table.Split != nil {
		return names, nil
	}
	kinds := "'FOREIGN KEY', 'CHECK'"
	if a.Statement.Dialect.MariaDB {
		kinds = "'FOREIGN KEY'"
	}
	rows, err := t.on.ask("SELECT CONSTRAINT_NAME, TABLE_NAME FROM information_schema.TABLE_CONSTRAINTS " +
		"WHERE TABLE_SCHEMA = DATABASE() AND CONSTRAINT_TYPE IN (" + kinds + ")" + allRows)
	for _, row := range rows {
		isNeeded := slices.ContainsFunc(a.plan.Constraints, func(name string) bool { return strings.EqualFold(name, row[0]) })
		if isNeeded && !strings.EqualFold(row[1], t.name) {
			names = append(names, row[0])
		}
	}
	return names, err
}

// prepareFamily lets the table's descendants hold the values of a shard key that is about to be widened.
func (a *alteration) prepareFamily() error {
	before, after := a.trials[a.targets[0]].tables(a.plan)
	if before.Key == nil || haveOneType(before.Key, after.Key) {
		return nil
	}
	err := a.wait.patiently(func(int) error { return a.checkBans() }) // or a change that is refused would retype them
	if err != nil {
		return err
	}
	return a.prepareDescendants(after)
}

// isOnline reports whether the change can do without its hold once it has got that.
func (a *alteration) isOnline() bool {
	isAtomic := len(a.targets) == 1 && !a.plan.RestartsIDs
	return a.bans == nil && a.intents.stored == nil && !a.changesWrites() && !a.changesValues() &&
		(isAtomic || a.plan.OnlyIndexes && !a.mayCopy())
}

// changesWrites reports whether proxies must write the table's rows otherwise after the change, to keep a constraint.
func (a *alteration) changesWrites() bool {
	return a.validatesKeys() || !a.plan.OnlyIndexes && a.trials[a.targets[0]].newUniques(a.plan) != nil
}

func (a *alteration) changesValues() bool { return a.trials[a.targets[0]].changesValues(a.plan) }

func (a *alteration) mayCopy() bool {
	return slices.ContainsFunc(a.targets, func(t *target) bool { return a.trials[t].needsRehearsal(a.plan) })
}

// remakesKeys reports whether a server may add, drop or copy a foreign key of the table.
func (a *alteration) remakesKeys() bool {
	return a.plan.AddedKeys != nil || a.plan.DroppedKeys != nil || a.mayCopy()
}

// prove holds the targets, and shows that their rows pass.
func (a *alteration) prove() error {
	if len(a.targets) == 1 && a.isOnline() {
		return nil
	}
	err := a.holdAndRehearse()
	if errors.Is(err, errRowsHaveCome) {
		a.hold.release()
		a.dropCopies()
		for _, t := range a.targets {
			t.hasRows = true
		}
		err = a.holdAndRehearse()
	}
	return err
}

func (a *alteration) apply() (err error) {
	if a.plan.OnlyProves {
		return nil
	}
	a.needsBuild = a.trials[a.targets[0]].addsIndex(a.plan)
	if a.changesValues() {
		err = a.distrustIndexes(a.plan.Name)
	}
	if err != nil {
		return err
	}
	steps := []step{a.targets[0].step(a.Plan.Direct)}
	for _, t := range a.targets[1:] {
		steps = append(steps, t.step(a.plan.Lenient))
	}
	for i := 0; i < len(steps) && a.plan.Renames && !a.redefines(); i++ {
		steps[i].hasHappened = func() (bool, error) { return false, untraceable(a.plan) }
	}
	if a.isOnline() {
		err = a.applyOnline(steps)
	} else {
		err = a.intents.pledged([]pledge{a.pledgeAll(steps)}, func() error { return a.applyAndConclude(a.plan, steps, a.targets) })
	}
	if a.done != nil && (a.changesWrites() || a.changesValues()) { // before the hold ends
		a.announce()
	}
	if err == nil {
		a.countRows()
	}
	return err
}

func (a *alteration) applyOnline(steps []step) error {
	a.hold.release()
	for i := range steps {
		steps[i].mayLast = true
	}
	err := a.steps.applyUnheld(steps)
	if err != nil {
		return err
	}
	return a.conclude(a.plan, a.targets)
}

// countRows gives the client the rows of the whole table, where a server would count those that it has copied.
func (a *alteration) countRows() {
	a.AffectedRows = a.done[0].copied
	for i := 1; i < len(a.done) && a.plan.Table.Sharded(); i++ {
		a.AffectedRows += a.done[i].copied
	}
	if a.validatesKeys() {
		a.AffectedRows = a.validated
	}
	if len(a.Info) > 0 {
		a.Info = fmt.Appendf(a.Info[:0], "Records: %d  Duplicates: 0  Warnings: %d", a.AffectedRows, a.Diagnostics.Count+len(a.plan.LeftOut))
	}
}
