package ddl

import (
	"cmp"
	"slices"
	"strings"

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

func (t *target) isView() bool { return strings.HasPrefix(t.before, "CREATE ALGORITHM") }

// targetsOf returns a table's physical tables. By month, those may be more than when the statement was planned.
func (c *change) targetsOf(table *schema.Table, spelled string) ([]*target, error) {
	found := make([][]*target, len(c.shards))
	err := c.wait.patiently(func(int) error {
		return cmp.Or(guard.Each(c.shards, func(i int, on *shardConn) (err error) {
			found[i], err = on.targetsOn(table, spelled)
			return err
		})...)
	})
	return slices.Concat(found...), err
}

func (on *shardConn) targetsOn(table *schema.Table, spelled string) (targets []*target, err error) {
	for part := 0; table.Holders.Has(on.number) && (part < table.Parts() || table.ByMonth() && part < schema.MaxParts); part++ {
		t := &target{table: table, on: on, site: schema.Site{Shard: on.number, Part: part}, name: spelled}
		if table.Split != nil {
			t.name = table.NameAt(t.site)
		}
		t.before, err = on.look(t.name)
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
func (shards shardConns) onEach(targets []*target, do func(*target) error) error {
	return cmp.Or(guard.Each(shards, func(_ int, on *shardConn) (err error) {
		for _, t := range targets {
			if err == nil && t.on == on {
				err = do(t)
			}
		}
		return err
	})...)
}

// look returns a table's definition in logical names, or "" if it does not exist.
func (on *shardConn) look(table string) (string, error) {
	err := on.adapt(ownVariables(on.job.Statement.Dialect))
	if err != nil {
		return "", err
	}
	text, err := showCreate(on.Conn, table)
	return on.job.Plan.Database.LogicalSQL(text, sqltext.Dialect{}), err
}

// showCreate returns what is the same on shards that agree about a table, or "" if it does not exist.
func showCreate(conn *backend.Conn, table string) (string, error) {
	result, err := conn.Fetch(wire.Query{SQL: []byte("SHOW CREATE TABLE " + sqltext.QuoteName(table))})
	if wire.Code(err) == mysql.ER_NO_SUCH_TABLE {
		return "", nil
	} else if err != nil {
		return "", err
	}
	definition, _ := sqltext.CutCounter(string(result.Rows[0][1].Data))
	return definition, nil
}

// hasRowsWhere reports whether any row of a table meets a condition.
func (on *shardConn) hasRowsWhere(table, condition string) (bool, error) {
	rows, err := on.ask("SELECT 1 FROM " + sqltext.QuoteName(table) + " WHERE " + condition + " LIMIT 1")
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

// step returns the step that runs the client's statement on a target. It has had its effect once the definition is another.
func (t *target) step(sql plan.Template) step {
	return step{on: t.on, table: t.name, query: cloned(t.on.job.QueryAt(sql, t.site)), hasHappened: func() (bool, error) {
		now, err := t.on.look(t.name)
		return now != t.before, err
	}}
}

// renameIndexes gives logical names to the indexes that a server has named after a part's foreign keys, as statements use one name for all parts.
func (t *target) renameIndexes() error {
	indexes, err := t.on.ask("SELECT DISTINCT CAST(INDEX_NAME AS BINARY) FROM information_schema.STATISTICS " +
		"WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = " + sqltext.QuoteText(t.name) + allRows)
	for _, row := range indexes {
		if logical := t.on.job.Plan.Database.LogicalConstraint(row[0]); err == nil && logical != row[0] {
			err = t.on.exec("ALTER TABLE " + sqltext.QuoteName(t.name) + " RENAME INDEX " + sqltext.QuoteName(row[0]) + " TO " + sqltext.QuoteName(logical))
		}
	}
	return err
}
