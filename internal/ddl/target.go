package ddl

import (
	"cmp"
	"regexp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A target is one of the physical tables that DDL is for.
type target struct {
	table  *schema.Table
	on     *shardConn
	site   schema.Site
	name   string
	before string // its definition in logical names, or "" if it does not exist

	hasRows  bool
	parents  []string    // the tables that its foreign keys lead to, or are to
	children []reference // the foreign keys of other tables that lead to it
}

func (t *target) exists() bool { return t.before != "" }

// targetsOf returns a table's physical tables. By month, those may be more than when the statement was planned.
func (c *change) targetsOf(table *schema.Table, spelled string) ([]*target, error) {
	found := make([][]*target, len(c.shards))
	err := c.patiently(func(int) error {
		return cmp.Or(guard.Each(c.shards, func(i int, on *shardConn) (err error) {
			found[i], err = c.targetsOn(on, table, spelled)
			return err
		})...)
	})
	return slices.Concat(found...), err
}

func (c *change) targetsOn(on *shardConn, table *schema.Table, spelled string) (targets []*target, err error) {
	for part := 0; table.Holders.Has(on.number) && (part < table.Parts() || table.ByMonth() && part < schema.MaxParts); part++ {
		t := &target{table: table, on: on, site: schema.Site{Shard: on.number, Part: part}, name: spelled}
		if table.Split != nil {
			t.name = table.NameAt(t.site)
		}
		t.before, err = c.look(on, t.name)
		if err != nil {
			return nil, err
		} else if part >= table.Parts() && !t.exists() {
			break
		}
		targets = append(targets, t)
	}
	return targets, nil
}

// onEach does something for some targets: for those of a shard in turn, and on all shards at once. It returns the first error.
func (c *change) onEach(targets []*target, do func(*target) error) error {
	return cmp.Or(guard.Each(c.shards, func(_ int, on *shardConn) (err error) {
		for _, t := range targets {
			if err == nil && t.on == on {
				err = do(t)
			}
		}
		return err
	})...)
}

// look returns a table's definition in logical names, or "" if it does not exist.
func (c *change) look(on *shardConn, table string) (string, error) {
	err := c.adapt(on, ownVariables(c.Statement.Dialect))
	if err != nil {
		return "", err
	}
	text, err := showCreate(on.Conn, table)
	return c.Plan.Database.LogicalSQL(text, sqltext.Dialect{}), err
}

var counterOption = regexp.MustCompile(` AUTO_INCREMENT=\d+`)

// showCreate returns what is the same on shards that agree about a table, or "" if it does not exist.
func showCreate(conn *backend.Conn, table string) (string, error) {
	result, err := conn.Fetch(wire.Query{SQL: []byte("SHOW CREATE TABLE " + sqltext.QuoteName(table))})
	if wire.Code(err) == mysql.ER_NO_SUCH_TABLE {
		return "", nil
	} else if err != nil {
		return "", err
	}
	return string(counterOption.ReplaceAll(result.Rows[0][1].Data, nil)), nil
}

// hasRowsWhere reports whether any row of a table meets a condition.
func (c *change) hasRowsWhere(on *shardConn, table, condition string) (bool, error) {
	rows, err := c.ask(on, "SELECT 1 FROM "+sqltext.QuoteName(table)+" WHERE "+condition+" LIMIT 1")
	return rows != nil, err
}

// checkAllExist fails for a table that some shards have lost, unless none has it: then a server is left to say so.
func (c *change) checkAllExist(targets []*target, spelled string) error {
	i := slices.IndexFunc(targets, func(t *target) bool { return !t.exists() })
	if i < 0 || !slices.ContainsFunc(targets, (*target).exists) {
		return nil
	}
	return wire.Errorf(mysql.ER_NO_SUCH_TABLE, "Table '%s.%s' doesn't exist on shard %s; complete it with CREATE TABLE, or drop it",
		c.Plan.Database.Name, spelled, targets[i].on.Shard.Name)
}

// stepAt returns the step that runs the client's statement on a target. It has had its effect once the definition is another.
func (c *change) stepAt(t *target, sql plan.Template) step {
	return step{on: t.on, table: t.name, query: cloned(c.QueryAt(sql, t.site)), hasHappened: func() (bool, error) {
		now, err := c.look(t.on, t.name)
		return now != t.before, err
	}}
}

// renameIndexes gives logical names to the indexes that a server has named after a part's foreign keys, as statements use one name for all parts.
func (c *change) renameIndexes(t *target) error {
	indexes, err := c.ask(t.on, "SELECT DISTINCT CAST(INDEX_NAME AS BINARY) FROM information_schema.STATISTICS "+
		"WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = "+sqltext.QuoteText(t.name)+allRows)
	for _, row := range indexes {
		if logical := c.Plan.Database.LogicalConstraint(row[0]); err == nil && logical != row[0] {
			err = c.exec(t.on, "ALTER TABLE "+sqltext.QuoteName(t.name)+" RENAME INDEX "+sqltext.QuoteName(row[0])+" TO "+sqltext.QuoteName(logical))
		}
	}
	return err
}
