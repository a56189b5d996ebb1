package draft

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
	"shardgate/rewrite/internal/syntax"
)

// RefuseCTEName returns the error for a CTE that a shard could take for a table.
func RefuseCTEName(name string) error {
	return wire.Refuse("the name "+name+" for both a table and a CTE", "a shard would confuse them", "rename the CTE")
}

// IsInformationSchema reports whether a database is that one, in any letter case.
func IsInformationSchema(database string) bool {
	return strings.EqualFold(database, schema.InformationSchema)
}

// HiddenName returns the name of a column that the proxy adds to a query.
func HiddenName(i int) string { return fmt.Sprint(schema.OwnPrefix, i) }

// FindDatabase returns the logical database with the given name, or the session's if
// that is empty. The first becomes the plan's, and only a gather can have others.
func (b *Builder) FindDatabase(name string) (*schema.Database, error) {
	name = cmp.Or(name, b.Session.Database)
	d := b.Catalog.Database(name)
	switch {
	case name == "":
		return nil, wire.Errorf(mysql.ER_NO_DB_ERROR, "No database selected")
	case !b.Session.MayUse(name) || schema.IsSystem(name):
		return nil, b.Session.Denied(name)
	case d == nil:
		return nil, wire.Errorf(mysql.ER_BAD_DB_ERROR, "Unknown database '%s'", name)
	case d.Unavailable != nil:
		return nil, d.Unavailable
	case slices.Contains(b.Databases, d):
		return d, nil
	case b.Databases != nil && !b.Gathers:
		return nil, plan.NeedsGather("this statement over two databases", "they have different shards", "give each a statement of its own")
	}
	b.Databases = append(b.Databases, d)
	b.Plan.Database = b.Databases[0]
	return d, nil
}

// AnyDatabase picks the shards for a statement that names no table.
func (b *Builder) AnyDatabase() *schema.Database {
	best := b.Catalog.Database(b.Session.Database)
	for _, d := range b.Catalog.Databases {
		if b.Session.MayUse(d.Name) && (best == nil || best.Unavailable != nil && d.Unavailable == nil) {
			best = d
		}
	}
	return best
}

// IsSameName reports whether the servers take two names of tables or aliases for one.
func (b *Builder) IsSameName(one, other string) bool {
	if one == other || !strings.EqualFold(one, other) {
		return one == other
	}
	d := cmp.Or(b.Plan.Database, b.AnyDatabase())
	return d != nil && d.FoldsNames
}

// FindTable finds a table that need not exist.
func (b *Builder) FindTable(database, name string) (*schema.Table, error) {
	d, err := b.FindDatabase(database)
	if err != nil {
		return nil, err
	}
	if schema.IsOwn(name) {
		return nil, MissingTable(d, name)
	}
	if t, err := b.Temporary(d, name); t != nil {
		return t, err
	}
	if t := d.SplitTableOf(name); t != nil && b.Is(0, "CREATE", "ALTER", "RENAME") {
		return nil, wire.Refuse("a table named "+name,
			"the split of "+t.Name()+" has that name for a physical table", "use the name of the split table, or choose another")
	} else if t != nil {
		return nil, MissingTable(d, name)
	}
	t := d.Table(name)
	b.NoteSplit(t)
	return t, nil
}

// NoteSplit notes that the statement names a table, if that is split.
func (b *Builder) NoteSplit(t *schema.Table) {
	if t.Split != nil && !slices.Contains(b.Plan.Splits, t) {
		b.Plan.Splits = append(b.Plan.Splits, t)
	}
}

// Temporary returns the session's temporary table of a name in any letter case, or nil.
func (b *Builder) Temporary(d *schema.Database, name string) (*schema.Table, error) {
	definition := cmp.Or(b.Catalog.Own, &schema.Own{}).Temporary[schema.TableName{Database: d.Name, Table: strings.ToLower(name)}]
	if definition == nil {
		return nil, nil
	}
	t := schema.NewTemporary(name).With(definition)
	if !b.IsSameName(definition.Name, name) {
		return t, wire.Refuse("the name "+name+" beside the temporary table "+definition.Name,
			"a server may take them for two tables", "spell them alike, or choose another name")
	}
	return t, nil
}

// CheckNotHidden refuses stored SQL that names a table for which the session has a temporary one.
func (b *Builder) CheckNotHidden(d *schema.Database, t *schema.Table, construct string) error {
	if hider, _ := b.Temporary(d, t.Name()); hider != nil {
		return wire.Refuse(construct+" while a temporary table hides "+t.Name(),
			"the shards would disagree on which is meant", "give the temporary table another name")
	}
	return nil
}

// CheckUsable checks that a table's rows can be read and written.
func CheckUsable(d *schema.Database, t *schema.Table, name string) error {
	if t.Definition == nil && !t.Whole() {
		return MissingTable(d, name)
	}
	return t.Unusable
}

// MissingTable returns a server's error for a table that does not exist.
func MissingTable(d *schema.Database, name string) error {
	return wire.Errorf(mysql.ER_NO_SUCH_TABLE, "Table '%s.%s' doesn't exist", d.Name, name)
}

// A TableName is [database.]table in the text.
type TableName struct {
	*schema.Table
	Spelled  string
	From, To int
}

// TableAt reads the table name that starts at token i, and drops its database from the shards' SQL.
func (b *Builder) TableAt(i int) (TableName, error) {
	n, database := TableName{From: i, To: i + 1}, ""
	if b.IsName(i) && b.Is(i+1, ".") {
		database, n.To = b.Name(i), i+3
		b.DropQualifier(i)
	}
	if !b.IsName(n.To - 1) {
		return n, b.SyntaxError(n.To - 1)
	}
	var err error
	n.Spelled = b.Name(n.To - 1)
	n.Table, err = b.FindTable(database, n.Spelled)
	return n, err
}

// DropQualifier removes "database." at token i. A backend connection has the shard's
// database as its default, so the same SQL serves every shard.
func (b *Builder) DropQualifier(i int) {
	if b.IsName(i+2) && !b.Is(i+3, ".") && b.Bytes(b.Tokens[i+2])[0] != '`' { // it may be a reserved word
		b.Substitute(syntax.Span(i, i+3), plan.SQL("%s", sqltext.QuoteName(b.Name(i+2))))
		return
	}
	b.Substitute(syntax.Span(i, i+2), nil)
}

// ProgramAt reads [database.]name at token i, and returns the token after it.
func (b *Builder) ProgramAt(kind string, i int) (d *schema.Database, name schema.ProgramName, next int, err error) {
	database := ""
	if b.IsQualifier(i) {
		b.DropQualifier(i)
		database, i = b.Name(i), i+2
	}
	if !b.IsName(i) {
		return nil, name, 0, b.SyntaxError(i)
	}
	d, err = b.FindDatabase(database)
	return d, schema.ProgramName{Kind: strings.ToUpper(kind), Name: strings.ToLower(b.Name(i))}, i + 1, err
}

// ShardOf returns a shard that has a program or, to say that there is none, the home shard.
func ShardOf(d *schema.Database, name schema.ProgramName) int {
	return max(schema.Home, slices.Index(d.Shards, d.Programs[name].Shard))
}

// MissingProgram returns a server's error for a stored program that does not exist.
func MissingProgram(d *schema.Database, name schema.ProgramName) *wire.Error {
	return wire.Errorf(mysql.ER_SP_DOES_NOT_EXIST, "%s %s.%s does not exist", name.Kind, d.Name, name.Name)
}

// IsRoutine reports whether any database on whose shards the statement could run has such a function.
func (b *Builder) IsRoutine(name string) bool {
	return slices.ContainsFunc(b.Catalog.Databases, func(d *schema.Database) bool {
		return d.Programs[schema.ProgramName{Kind: "FUNCTION", Name: strings.ToLower(name)}].Shard != ""
	})
}
