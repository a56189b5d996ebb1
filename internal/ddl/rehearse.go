package ddl

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// errRowsHaveCome says that a target which was empty needs a copy after all. No table can be made during a hold.
var errRowsHaveCome = errors.New("a table has got rows")

// ownParent ends the second name under which a copy is held, for a foreign key from a table to itself.
const ownParent = "_parent"

// holdAndRehearse makes the change on a copy of each target that rows may defeat it on. The first needs none, as it can still fail.
func (a *alteration) holdAndRehearse() (err error) {
	doubtful := slices.DeleteFunc(slices.Clone(a.targets[1:]), func(t *target) bool { return !a.trials[t].needsRehearsal(a.plan) })
	if a.changesWrites() { // then the rows of all are compared
		doubtful = a.targets
	}
	if a.validatesKeys() && a.plan.OnlyKeys {
		doubtful = nil
	}
	var parents []*target
	if a.validatesKeys() {
		parents, err = a.findParents()
	}
	if err != nil {
		return err
	}
	for _, on := range a.shards {
		on.locks = nil
	}
	h := a.hold.planWithParents(a.targets, parents, a.remakesKeys())
	h.drains = a.changesWrites() || a.changesValues()
	if a.isOnline() {
		h.watched = nil
	}
	copies, statements := map[*target]*scratch{}, map[*target]string{}
	for _, t := range doubtful {
		if !t.hasRows {
			continue
		}
		s := a.scratchFor(t)
		a.copies, copies[t] = append(a.copies, s), s
		err := a.wait.patiently(func(int) error { return s.createLike() })
		if err != nil {
			return err
		}
		statements[t] = s.statement(a.plan)
		t.on.locks = append(t.on.locks, s.name+" WRITE", s.name+" AS "+s.name+ownParent+" READ")
	}
	err = a.hold.take(h)
	if err != nil {
		return err
	}
	return a.wait.stoppable(func() error {
		err := a.checkBans()
		if err != nil {
			return err
		}
		err = a.shards.onEach(doubtful, func(t *target) error {
			if copies[t] == nil {
				return a.checkStillEmpty(t)
			}
			return a.rehearse(copies[t], statements[t])
		})
		if err != nil || !a.changesWrites() {
			return err
		} else if doubtful == nil {
			return a.compareShards(a.targets, parents)
		}
		var changed []*target
		for _, s := range a.copies {
			changed = append(changed, &target{table: s.of.table, on: s.of.on, site: s.of.site, name: s.name})
		}
		return a.compareShards(changed, parents)
	})
}

// compareShards checks what no shard can by itself. changed has the table's rows as they are about to be.
func (a *alteration) compareShards(changed, parents []*target) error {
	err := a.checkNewUniques(changed)
	if err != nil || !a.validatesKeys() {
		return err
	}
	err = a.checkNewKeys(changed, parents)
	if err == nil {
		a.validated, err = a.shards.countAll(changed)
	}
	return err
}

func (a *alteration) checkBans() error {
	return a.shards.onEach(a.targets, func(t *target) error {
		for _, b := range a.bans {
			found, err := t.on.hasRowsWhere(t.name, b.condition)
			if found {
				return b.refusal
			} else if err != nil {
				return err
			}
		}
		return nil
	})
}

func (a *alteration) checkStillEmpty(t *target) error {
	found, err := t.on.hasRowsWhere(t.name, "TRUE")
	if found {
		return errRowsHaveCome
	}
	return err
}

func (a *alteration) rehearse(s *scratch, statement string) error {
	_, err := s.copyRows(a.trials[s.of].before, "")
	if err == nil {
		_, err = s.alter(statement, a.plan.Name)
	}
	for _, key := range a.plan.AddedKeys {
		if err == nil && a.checksKeys && !a.validatesKeys() && a.mayBeValid(key, a.trials[s.of].after) {
			err = a.checkParents(s, key)
		}
	}
	return err
}

// mayBeValid reports whether a new foreign key joins columns that fit. If not, the first target says what is wrong with it.
func (a *alteration) mayBeValid(key schema.ForeignKey, changed *schema.Definition) bool {
	parent := a.Plan.Database.Table(key.Parent).Definition
	if strings.EqualFold(key.Parent, a.plan.Name) {
		parent = changed
	}
	return slices.EqualFunc(key.Columns, key.ParentColumns, func(name, parentName string) bool {
		own, theirs := changed.Column(name), parent.Column(parentName)
		return own != nil && theirs != nil && own.Collation == theirs.Collation
	})
}

// checkParents fails as a server does if some row of a changed copy would have no parent under a new foreign key.
func (a *alteration) checkParents(s *scratch, key schema.ForeignKey) error {
	parent := sqltext.QuoteName(s.of.parentAt(key))
	from := parent
	if strings.EqualFold(s.of.parentAt(key), s.of.name) {
		parent, from = s.name+ownParent, s.name+" AS "+s.name+ownParent
	}
	var known, equal []string
	for i, name := range key.Columns {
		column := s.name + "." + sqltext.QuoteName(name)
		known, equal = append(known, column+" IS NOT NULL"), append(equal, column+" = "+parent+"."+sqltext.QuoteName(key.ParentColumns[i]))
	}
	isOrphan := fmt.Sprintf("%s AND NOT EXISTS (SELECT 1 FROM %s WHERE %s)", strings.Join(known, " AND "), from, strings.Join(equal, " AND "))
	found, err := s.of.on.hasRowsWhere(s.name, isOrphan)
	if !found {
		return err
	}
	return a.noParent(key)
}

func (a *alteration) dropCopies() {
	for _, s := range a.copies {
		_ = s.drop() // the next rehearsal drops one that is left
	}
	a.copies = nil
}
