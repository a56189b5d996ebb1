package rewrite

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// database returns the logical database with the given name, or the session's if
// that is empty. The first becomes the plan's, and only a gather can have others.
func (p *planner) database(name string) (*schema.Database, error) {
	name = cmp.Or(name, p.session.Database)
	d := p.catalog.Database(name)
	switch {
	case name == "":
		return nil, wire.Errorf(mysql.ER_NO_DB_ERROR, "No database selected")
	case !p.session.MayUse(name) || schema.IsSystem(name):
		return nil, p.session.Denied(name)
	case d == nil:
		return nil, wire.Errorf(mysql.ER_BAD_DB_ERROR, "Unknown database '%s'", name)
	case d.Unavailable != nil:
		return nil, d.Unavailable
	case slices.Contains(p.databases, d):
		return d, nil
	case p.databases != nil && !p.gathers:
		return nil, wire.Refuse("this statement over two databases", "they have different shards", "give each a statement of its own")
	}
	p.databases = append(p.databases, d)
	p.plan.Database = p.databases[0]
	return d, nil
}

// anyDatabase picks the shards for a statement that names no table.
func (p *planner) anyDatabase() *schema.Database {
	best := p.catalog.Database(p.session.Database)
	for _, d := range p.catalog.Databases {
		if p.session.MayUse(d.Name) && (best == nil || best.Unavailable != nil && d.Unavailable == nil) {
			best = d
		}
	}
	return best
}

// isSameName reports whether the servers take two names of tables or aliases for one.
func (p *planner) isSameName(a, b string) bool {
	if a == b || !strings.EqualFold(a, b) {
		return a == b
	}
	d := cmp.Or(p.plan.Database, p.anyDatabase())
	return d != nil && d.FoldsNames
}

// table finds a table that need not exist.
func (p *planner) table(database, name string) (*schema.Table, error) {
	d, err := p.database(database)
	if err != nil {
		return nil, err
	}
	if schema.IsOwn(name) {
		return nil, missingTable(d, name)
	}
	if t, err := p.temporary(d, name); t != nil {
		return t, err
	}
	if t := d.SplitTableOf(name); t != nil && p.Is(0, "CREATE", "ALTER", "RENAME") {
		return nil, wire.Refuse("a table named "+name, "the split of "+t.Name()+" has that name for a physical table", "use the name of the split table, or choose another")
	} else if t != nil {
		return nil, missingTable(d, name)
	}
	t := d.Table(name)
	p.noteSplit(t)
	return t, nil
}

func (p *planner) noteSplit(t *schema.Table) {
	if t.Split != nil && !slices.Contains(p.plan.Splits, t) {
		p.plan.Splits = append(p.plan.Splits, t)
	}
}

// temporary returns the session's temporary table of a name in any letter case, or nil.
func (p *planner) temporary(d *schema.Database, name string) (*schema.Table, error) {
	definition := cmp.Or(p.catalog.Own, &schema.Own{}).Temporary[schema.TableName{Database: d.Name, Table: strings.ToLower(name)}]
	if definition == nil {
		return nil, nil
	}
	t := schema.NewTemporary(name).With(definition)
	if !p.isSameName(definition.Name, name) {
		return t, wire.Refuse("the name "+name+" beside the temporary table "+definition.Name, "a server may take them for two tables", "spell them alike, or choose another name")
	}
	return t, nil
}

// checkNotHidden refuses stored SQL that names a table for which the session has a temporary one.
func (p *planner) checkNotHidden(d *schema.Database, t *schema.Table, construct string) error {
	if hider, _ := p.temporary(d, t.Name()); hider != nil {
		return wire.Refuse(construct+" while a temporary table hides "+t.Name(), "the shards would disagree on which is meant", "give the temporary table another name")
	}
	return nil
}

// checkUsable checks that a table's rows can be read and written.
func checkUsable(d *schema.Database, t *schema.Table, name string) error {
	if t.Definition == nil && !t.Whole() {
		return missingTable(d, name)
	}
	return t.Unusable
}

func missingTable(d *schema.Database, name string) error {
	return wire.Errorf(mysql.ER_NO_SUCH_TABLE, "Table '%s.%s' doesn't exist", d.Name, name)
}

// A tableName is [database.]table in the text.
type tableName struct {
	*schema.Table
	spelled  string
	from, to int
}

// tableAt reads the table name that starts at token i, and drops its database from the shards' SQL.
func (p *planner) tableAt(i int) (tableName, error) {
	n, database := tableName{from: i, to: i + 1}, ""
	if p.IsName(i) && p.Is(i+1, ".") {
		database, n.to = p.Name(i), i+3
		p.dropQualifier(i)
	}
	if !p.IsName(n.to - 1) {
		return n, p.syntaxError(n.to - 1)
	}
	var err error
	n.spelled = p.Name(n.to - 1)
	n.Table, err = p.table(database, n.spelled)
	return n, err
}

// dropQualifier removes "database." at token i. A backend connection has the shard's
// database as its default, so the same SQL serves every shard.
func (p *planner) dropQualifier(i int) {
	if p.IsName(i+2) && !p.Is(i+3, ".") && p.Bytes(p.Tokens[i+2])[0] != '`' { // it may be a reserved word
		p.substitute(span(i, i+3), plan.SQL("%s", sqltext.QuoteName(p.Name(i+2))))
		return
	}
	p.substitute(span(i, i+2), nil)
}

// isQualifier reports whether token i is the first of several names joined by dots.
func (p *planner) isQualifier(i int) bool {
	return p.IsName(i) && p.Is(i+1, ".") && !p.Is(i-1, ".")
}
