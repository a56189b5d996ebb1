package ddl

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// This file checks the rows of a table against its new foreign keys, wherever their parents are. Both tables are held.

const (
	valueTable     = plan.TrialTable + "_values"
	valuesPerQuery = 250
)

// validatesKeys reports whether the change adds foreign keys whose rows the shards will not check.
func (a *alteration) validatesKeys() bool {
	return a.steps.skipsKeys && a.checksKeys && a.plan.AddedKeys != nil
}

// findParents returns the physical tables of the parents of the new foreign keys, but for the table's own.
func (a *alteration) findParents() (all []*target, err error) {
	for _, key := range a.plan.AddedKeys {
		parent := a.Plan.Database.Table(key.Parent)
		if strings.EqualFold(key.Parent, a.plan.Name) || slices.ContainsFunc(all, func(t *target) bool { return t.table == parent }) {
			continue
		}
		targets, err := a.targetsOf(parent, parent.Name())
		if err == nil {
			err = a.checkAllExist(targets, parent.Name())
		}
		if err != nil {
			return nil, err
		}
		all = append(all, targets...)
	}
	return all, nil
}

// checkNewKeys fails as a server does if a row would have no parent. changed has the table's rows as they are about to be.
func (a *alteration) checkNewKeys(changed, parents []*target) error {
	definition := a.trials[a.targets[0]].after
	for _, key := range a.plan.AddedKeys {
		search := &orphanSearch{shards: a.shards, from: definition.PartsOf(key.Columns), to: definition.PartsOf(key.ParentColumns), parents: oneCopy(changed)}
		if parent := a.Plan.Database.Table(key.Parent); !strings.EqualFold(key.Parent, a.plan.Name) {
			search.to = parent.Definition.PartsOf(key.ParentColumns)
			search.parents = oneCopy(slices.DeleteFunc(slices.Clone(parents), func(t *target) bool { return t.table != parent }))
		}
		if search.from == nil || len(search.to) != len(search.from) { // the mock-up had them
			return wire.Errorf(mysql.ER_TABLE_DEF_CHANGED, "Table definition has changed, please retry transaction")
		}
		for _, t := range oneCopy(changed) {
			found, err := search.in(t)
			if found || err != nil {
				return cmp.Or(err, a.noParent(key))
			}
		}
	}
	return nil
}

// oneCopy leaves a global table's rows only once among its physical tables.
func oneCopy(targets []*target) []*target {
	if len(targets) > 0 && targets[0].table.Rule.Global {
		return targets[:1]
	}
	return targets
}

func (a *alteration) noParent(key schema.ForeignKey) error {
	constraint := fmt.Sprintf("FOREIGN KEY (%s) REFERENCES %s (%s)",
		sqltext.QuoteNames(key.Columns), sqltext.QuoteName(key.Parent), sqltext.QuoteNames(key.ParentColumns))
	if key.Name != "" {
		constraint = "CONSTRAINT " + sqltext.QuoteName(key.Name) + " " + constraint
	}
	return wire.Errorf(mysql.ER_NO_REFERENCED_ROW_2, "Cannot add or update a child row: a foreign key constraint fails (%s.%s, %s)",
		sqltext.QuoteName(a.Plan.Database.Name), sqltext.QuoteName(a.plan.Name), constraint)
}

// An orphanSearch looks for values of a foreign key that no parent has.
type orphanSearch struct {
	shards   shardConns
	from, to schema.Parts
	parents  []*target
}

// in has the shard number the distinct values of a physical table, and then takes them a page at a time.
func (s *orphanSearch) in(t *target) (found bool, err error) {
	var columns, known []string
	for _, part := range s.from {
		columns, known = append(columns, part.SQL()), append(known, part.SQL()+" IS NOT NULL")
	}
	defer func() { _ = t.on.exec("DROP TEMPORARY TABLE IF EXISTS " + valueTable) }() // it goes with a connection that is lost
	err = t.on.exec(fmt.Sprintf("CREATE TEMPORARY TABLE %s (_shardgate_row BIGINT AUTO_INCREMENT PRIMARY KEY) SELECT DISTINCT %s FROM %s WHERE %s%s",
		valueTable, joinDistinct(columns), sqltext.QuoteName(t.name), strings.Join(known, " AND "), allRows))
	for last := "0"; err == nil && !found; {
		result, failure := t.on.Fetch(wire.Query{SQL: fmt.Appendf(nil, "SELECT _shardgate_row, %s FROM %s WHERE _shardgate_row > %s ORDER BY 1 LIMIT %d",
			s.from.Exports(), valueTable, last, valuesPerQuery)})
		if len(result.Rows) == 0 || failure != nil {
			return false, failure
		}
		var values [][]wire.Value
		for _, cells := range result.Rows {
			last, values = string(cells[0].Data), append(values, cells[1:])
		}
		found, err = s.lacksSome(values)
	}
	return found, err
}

// lacksSome has the servers say which of some distinct values each parent equals, as only they know every collation.
func (s *orphanSearch) lacksSome(values [][]wire.Value) (bool, error) {
	var cases strings.Builder
	for i, cells := range values {
		cases.WriteString(" WHEN " + s.to.Equal(cells) + " THEN " + strconv.Itoa(i))
	}
	var mu sync.Mutex
	met, among := map[string]bool{}, s.to.Among(values)
	err := s.shards.onEach(s.parents, func(t *target) error {
		rows, err := t.on.ask("SELECT DISTINCT CASE" + cases.String() + " END FROM " + sqltext.QuoteName(t.name) + " WHERE " + among + allRows)
		mu.Lock()
		defer mu.Unlock()
		for _, row := range rows {
			met[row[0]] = true
		}
		return err
	})
	return len(met) < len(values), err
}

// countAll returns the rows of some physical tables, which a server would have copied to check a new foreign key.
func (shards shardConns) countAll(targets []*target) (uint64, error) {
	var count atomic.Uint64
	err := shards.onEach(oneCopy(targets), func(t *target) error {
		rows, err := t.on.ask("SELECT COUNT(*) FROM " + sqltext.QuoteName(t.name) + " LIMIT 1")
		if err != nil {
			return err
		}
		n, err := strconv.ParseUint(rows[0][0], 10, 64)
		count.Add(n)
		return err
	})
	return count.Load(), err
}
