package ddl

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A foreign key that crosses shards is in the definition of each of its table's physical tables. But a shard has only some
// of its parent's rows, or not even the table. So the shards run DDL with their checks off, once a mock-up has passed.

// parentsOf returns the tables that a table refers to, or is about to.
func parentsOf(database *schema.Database, d *plan.Define) (parents []*schema.Table) {
	for _, key := range keysOf(d) {
		parents = append(parents, database.Table(key.Parent))
	}
	return parents
}

func keysOf(d *plan.Define) []schema.ForeignKey {
	if d.Table.Definition == nil {
		return d.AddedKeys
	}
	return slices.Concat(d.Table.Definition.ForeignKeys, d.AddedKeys)
}

// referrersOf returns the foreign keys of other tables that lead to one, which need not exist, in the order of their names.
func referrersOf(database *schema.Database, parent *schema.Table) (all []*schema.Reference) {
	for _, child := range database.Tables {
		for _, r := range child.References {
			if child != parent && strings.EqualFold(r.Parent, parent.Name()) {
				all = append(all, r)
			}
		}
	}
	slices.SortFunc(all, func(a, b *schema.Reference) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.From.Name(), b.From.Name()))
	})
	return all
}

// needsMockUp reports whether the shards could misjudge a statement for the foreign keys around its table.
// CREATE TABLE meets no rows, so there only a table that a shard lacks matters.
func needsMockUp(database *schema.Database, d *plan.Define) bool {
	if d.Mock.Before == nil || d.Table.Temporary {
		return false
	}
	misleads := func(child *schema.Table, key schema.ForeignKey) bool {
		parent := database.Table(key.Parent)
		return child.IsApartFrom(parent) || d.Verb != plan.Create && child.Crosses(key, parent)
	}
	return d.OnlyProves || slices.ContainsFunc(keysOf(d), func(key schema.ForeignKey) bool { return misleads(d.Table, key) }) ||
		slices.ContainsFunc(referrersOf(database, d.Table), func(r *schema.Reference) bool { return misleads(r.From, r.ForeignKey) })
}

// scopeFor includes the shards of the tables at the other ends of any foreign keys that concern the change.
func scopeFor(database *schema.Database, d *plan.Define) scope {
	s := scopeOf(d.Table)
	if needsMockUp(database, d) {
		s.takesTurn = true
		for _, table := range mockedFor(database, d) {
			s.add(table)
		}
	}
	for _, r := range renamedAfar(database, d) {
		s.add(r.From)
	}
	return s
}

// judgeKeys has a mock-up judge a statement where the shards cannot, and then turns their checks off.
func (c *change) judgeKeys(d *plan.Define) (err error) {
	if !needsMockUp(c.Plan.Database, d) {
		return nil
	}
	exists := d.Table.Definition != nil
	if exists == (d.Verb != plan.Create) && !d.OnlyIndexes && !d.TogglesKeys && c.intents.inherited[strings.ToLower(d.Name)] == nil {
		err = c.tryOutKeys(d)
	}
	c.steps.skipsKeys = true
	return err
}

// referrerAfar returns a foreign key that leads to a table from one with which it shares no shard, or nil. Those of some tables do not count.
func (c *change) referrerAfar(parent *schema.Table, gone []*schema.Table) *schema.Reference {
	for _, r := range parent.Referrers {
		if c.checksKeys && r.From.Whole() && r.From.IsApartFrom(parent) && !slices.Contains(gone, r.From) {
			return r
		}
	}
	return nil
}

// checkDroppable fails as a server does for a table that only another shard knows to be referred to.
func (c *change) checkDroppable(parent *schema.Table, gone []*schema.Table) error {
	const erCannotDropParent = 3730
	switch r := c.referrerAfar(parent, gone); {
	case r == nil:
		return nil
	case c.Statement.Dialect.MariaDB:
		return wire.Errorf(mysql.ER_ROW_IS_REFERENCED_2, "Cannot delete or update a parent row: a foreign key constraint fails")
	default:
		return wire.Errorf(erCannotDropParent, "Cannot drop table '%s' referenced by a foreign key constraint '%s' on table '%s'.",
			parent.Name(), r.Name, r.From.Name())
	}
}

// checkTruncatable is checkDroppable for TRUNCATE.
func (c *change) checkTruncatable(parent *schema.Table) error {
	r := c.referrerAfar(parent, nil)
	if r == nil {
		return nil
	}
	database := sqltext.QuoteName(c.Plan.Database.Name)
	key := fmt.Sprintf("%s.%s, CONSTRAINT %s", database, sqltext.QuoteName(r.From.Name()), sqltext.QuoteName(r.Name))
	if c.Statement.Dialect.MariaDB {
		key += fmt.Sprintf(" FOREIGN KEY (%s) REFERENCES %s.%s (%s)",
			sqltext.QuoteNames(r.Columns), database, sqltext.QuoteName(r.Parent), sqltext.QuoteNames(r.ParentColumns))
	}
	refusal := wire.Errorf(mysql.ER_TRUNCATE_ILLEGAL_FK, "Cannot truncate a table referenced in a foreign key constraint (%s)", key)
	refusal.State = "42000"
	return refusal
}
