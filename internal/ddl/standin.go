package ddl

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A server's foreign keys follow a parent that is renamed, or whose columns are. On a shard that lacks the parent they follow
// a stand-in: an empty table that has its name for a moment. Dropping a key and adding it again would leave a time without it.

// renamedAfar returns the foreign keys whose parent, or some column of it, gets another name, and that some shard has without that parent.
func renamedAfar(database *schema.Database, d *plan.Define) (keys []*schema.Reference) {
	names := []string{d.Name}
	for _, move := range d.NewNames {
		names = append(names, move.Old)
	}
	for _, name := range names {
		parent := database.Table(name)
		for _, r := range parent.Referrers {
			isRenamed := d.FinalName(parent.Name()) != parent.Name() || slices.ContainsFunc(r.ParentColumns, func(column string) bool {
				return d.NewNameOf(column) != column
			})
			if isRenamed && r.From.IsApartFrom(parent) && !slices.Contains(keys, r) {
				keys = append(keys, r)
			}
		}
	}
	return keys
}

// standInsOn returns the parents that a shard lacks of some foreign keys that it has.
func standInsOn(on *shardConn, keys []*schema.Reference) (parents []*schema.Table) {
	for _, r := range keys {
		if r.From.Holders.Has(on.number) && !r.To.Holders.Has(on.number) && !slices.Contains(parents, r.To) {
			parents = append(parents, r.To)
		}
	}
	return parents
}

// checkStandInNames refuses the statement if a table that clients cannot see has a name that a stand-in needs.
func (c *change) checkStandInNames(d *plan.Define) error {
	keys := renamedAfar(c.Plan.Database, d)
	for _, on := range c.shards {
		for _, parent := range standInsOn(on, keys) {
			for _, name := range []string{parent.Name(), d.FinalName(parent.Name())} {
				text, err := on.look(name)
				if text != "" || err != nil {
					return cmp.Or(err, error(wire.Refuse("this renaming in "+parent.Name(),
						"shard "+on.Shard.Name+" has a table "+name+" that no rule puts there, and to which foreign keys would lead", "drop it there")))
				}
			}
		}
	}
	return nil
}

// followRenaming brings the foreign keys on other shards in line with a parent that has been altered.
func (c *change) followRenaming(d *plan.Define) error {
	keys := renamedAfar(c.Plan.Database, d)
	c.isCommitted = c.isCommitted || keys != nil
	for _, on := range c.shards {
		parents := standInsOn(on, keys)
		if parents == nil {
			continue
		}
		for _, sql := range standInStatements(d, parents) {
			err := c.wait.patiently(func(int) error { return on.execUnchecked(sql) })
			if err != nil {
				e := *wire.AsError(err)
				e.Message = fmt.Sprintf("%s. The statement has succeeded, but the foreign keys that lead to %s may still have the old names, "+
					"from shard %s on; drop them and add them again", e.Message, parents[0].Name(), on.Shard.Name)
				return &e
			}
		}
	}
	return nil
}

func standInStatements(d *plan.Define, parents []*schema.Table) (statements []string) {
	var away, back, final []string
	for i, parent := range parents {
		name, last := sqltext.QuoteName(parent.Name()), sqltext.QuoteName(d.FinalName(parent.Name()))
		var items, renamed []string
		for _, r := range parent.Referrers {
			for _, part := range r.ToParts {
				column := sqltext.QuoteName(part.Column.Name)
				items = append(items, part.Column.Declaration(column, false))
				if newName := d.NewNameOf(part.Column.Name); newName != part.Column.Name {
					renamed = append(renamed, "RENAME COLUMN "+column+" TO "+sqltext.QuoteName(newName))
				}
			}
			items = append(items, "UNIQUE ("+sqltext.QuoteNames(r.ParentColumns)+")")
		}
		statements = append(statements, "CREATE TABLE "+name+" ("+joinDistinct(items)+") ENGINE=InnoDB")
		if renamed != nil {
			statements = append(statements, "ALTER TABLE "+name+" "+joinDistinct(renamed))
		}
		if between := fmt.Sprint(mockPrefix, i); last != name { // as the tables may swap their names
			away, back = append(away, name+" TO "+between), append(back, between+" TO "+last)
		}
		final = append(final, last)
	}
	if away != nil {
		statements = append(statements, "RENAME TABLE "+strings.Join(slices.Concat(away, back), ", "))
	}
	return append(statements, "DROP TABLE "+strings.Join(final, ", "))
}

func joinDistinct(items []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), ", ")
}
