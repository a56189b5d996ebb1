package rewrite

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/format"

	"shardgate/conf"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
)

// A world is a catalog of one database, made without a server.
type world struct{ *schema.Catalog }

// examples is the world of testdata/plans.txt.
var examples = newWorld("shop", 3, exampleRules, exampleSchema)

//go:embed testdata/tables.yaml
var exampleRules string

//go:embed testdata/schema.sql
var exampleSchema string

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func newWorld(name string, shards int, rules, definitions string) world {
	config := loadConfig(name, shards, rules).Databases[0]
	d := &schema.Database{Name: name, Tables: map[string]*schema.Table{}, Programs: map[schema.ProgramName]schema.Program{}}
	for i, shard := range config.Shards {
		d.Shards = append(d.Shards, shard.Name)
		d.All.Add(i)
	}
	entries, err := schema.NewTable(conf.Table{Key: schema.EntryKey, Algorithm: "hash", VirtualNodes: 256}, config.Shards, d)
	check(err)
	d.Entries = entries.With(&schema.Definition{Columns: []schema.Column{{Name: schema.EntryKey, Type: "varbinary", Length: 64}}})
	for _, given := range config.Tables {
		rule, descent := placed(&config, given)
		t, err := schema.NewTable(rule, config.Shards, d)
		check(err)
		t.Descent = descent
		d.Tables[rule.Name] = t
	}
	for _, statement := range regexp.MustCompile(`(?ms)^CREATE .*?;$`).FindAllString(definitions, -1) {
		create(d, strings.TrimSuffix(statement, ";"))
	}
	d.Connect()
	for _, t := range d.Tables {
		for _, x := range t.Indexes {
			x.Ready = true
		}
	}
	return world{&schema.Catalog{Databases: []*schema.Database{d}}}
}

// placed returns a rule as the catalog has it: that of a child places RootColumn as its root does the shard key.
func placed(config *conf.Database, rule conf.Table) (conf.Table, schema.Descent) {
	if rule.Parent == "" {
		return rule, schema.Descent{}
	}
	parent, _ := placed(config, *config.Table(rule.Parent))
	descent := schema.Descent{Parent: rule.Parent, Key: rule.Key, ParentRoot: parent.Key}
	rule.Parent, rule.Key, rule.Algorithm, rule.VirtualNodes, rule.Ranges = "", schema.RootColumn, parent.Algorithm, parent.VirtualNodes, parent.Ranges
	return rule, descent
}

func loadConfig(name string, shards int, rules string) *conf.Config {
	text := "users: [{name: app, password: secret}]\ndatabases:\n  " + name + ":\n    shards:\n"
	for i := range shards {
		text += fmt.Sprintf("      - {name: s%d, primary: 'app@tcp(127.0.0.1:1)/s%[1]d'}\n", i)
	}
	for line := range strings.Lines(rules) {
		text += "    " + line
	}
	dir, err := os.MkdirTemp("", "world")
	check(err)
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "shardgate.yaml")
	check(os.WriteFile(path, []byte(text), 0o600))
	config, err := conf.Load(path)
	check(err)
	return config
}

// create adds what a CREATE statement makes. A view must list its columns.
func create(d *schema.Database, statement string) {
	if m := regexp.MustCompile(`(?s)^CREATE (PROCEDURE|FUNCTION|TRIGGER) (\w+)(?: \w+ \w+ ON (\w+))?`).FindStringSubmatch(statement); m != nil {
		d.Programs[schema.ProgramName{Kind: m[1], Name: m[2]}] = schema.Program{Shard: "s0", Text: statement, Table: m[3], Mode: sqltext.UTF8}
		return
	}
	node, err := parser.New().ParseOneStmt(statement, "", "")
	check(err)
	var definition *schema.Definition
	switch n := node.(type) {
	case *ast.CreateTableStmt:
		definition = tableOf(n)
		if d.Table(definition.Name).Descent.Parent != "" {
			root := schema.Column{Name: schema.RootColumn, Type: "bigint", Declared: "bigint", Nullable: true, Invisible: true}
			definition.Columns = append(definition.Columns, root)
		}
	case *ast.CreateViewStmt:
		_, query, _ := strings.Cut(statement, " AS ")
		definition = &schema.Definition{Name: n.ViewName.Name.O, Query: query}
		for _, column := range n.Cols {
			definition.Columns = append(definition.Columns, schema.Column{Name: column.O, Type: "bigint", Declared: "bigint"})
		}
	}
	t := d.Table(definition.Name).With(definition)
	t.ViewWrites.Allowed = !strings.Contains(definition.Query, "group by")
	d.Tables[definition.Name] = t
	if t.Split != nil {
		d.Splits = append(d.Splits, t)
	}
}

func tableOf(n *ast.CreateTableStmt) *schema.Definition {
	d := &schema.Definition{Name: n.Table.Name.O, Engine: "InnoDB"}
	addKey := func(name string, isUnique bool, columns ...string) {
		d.Indexes = append(d.Indexes, columns)
		if isUnique {
			unique := schema.Unique{Name: name, Columns: columns}
			for _, column := range columns {
				unique.Items = append(unique.Items, schema.KeyItem{Column: column})
			}
			d.Uniques = append(d.Uniques, unique)
		}
		if name == "PRIMARY" {
			d.Primary = columns
		}
		if d.Column(columns[0]).AutoIncrement {
			d.IDIndex = name
		}
	}
	for _, c := range n.Cols {
		d.Columns = append(d.Columns, columnOf(c))
		if slices.ContainsFunc(c.Options, func(o *ast.ColumnOption) bool { return o.Tp == ast.ColumnOptionPrimaryKey }) {
			addKey("PRIMARY", true, c.Name.Name.O)
		}
	}
	for _, key := range n.Constraints {
		var columns []string
		for _, part := range key.Keys {
			columns = append(columns, part.Column.Name.O)
		}
		if key.Tp == ast.ConstraintPrimaryKey {
			addKey("PRIMARY", true, columns...)
		} else {
			addKey(key.Name, key.Tp == ast.ConstraintUniq, columns...)
		}
	}
	return d
}

func columnOf(c *ast.ColumnDef) schema.Column {
	column := schema.Column{Name: c.Name.Name.O, Declared: c.Tp.InfoSchemaStr(), Nullable: true}
	column.Type, _, _ = strings.Cut(strings.Fields(column.Declared)[0], "(")
	column.Unsigned = strings.Contains(column.Declared, "unsigned")
	switch column.Type {
	case "char", "varchar", "text", "enum", "set":
		column.Length, column.Collation = max(c.Tp.GetFlen(), 1), "utf8mb4_general_ci"
	case "binary", "varbinary", "blob", "longblob":
		column.Length = max(c.Tp.GetFlen(), 1)
	case "datetime", "timestamp", "time":
		column.Precision = max(c.Tp.GetDecimal(), 0)
	}
	for _, option := range c.Options {
		switch option.Tp {
		case ast.ColumnOptionNotNull, ast.ColumnOptionPrimaryKey:
			column.Nullable = false
		case ast.ColumnOptionAutoIncrement:
			column.AutoIncrement = true
		case ast.ColumnOptionCollate:
			column.Collation = option.StrValue
		case ast.ColumnOptionGenerated:
			column.Generated = true
		case ast.ColumnOptionDefaultValue:
			var text strings.Builder
			_ = option.Expr.Restore(format.NewRestoreCtx(format.RestoreStringSingleQuotes|format.RestoreStringWithoutCharset, &text)) // a Builder cannot fail
			if !strings.EqualFold(text.String(), "NULL") {
				column.Default = text.String()
			}
		}
	}
	return column
}

func (w world) bind(dialect sqltext.Dialect, text string, gathered bool) (*plan.Binding, error) {
	settings := session.None.With(map[string]string{"character_set_client": "'utf8mb4'", "collation_connection": "'utf8mb4_bin'"})
	state := &session.State{User: &conf.User{Name: "app"}, Database: w.Databases[0].Name, Settings: settings, MariaDB: dialect.MariaDB}
	s := &sqltext.Statement{}
	if err := s.Read([]byte(text), dialect); err != nil {
		return nil, err
	}
	p, err := Plan(s, w.Catalog, state, gathered)
	b := &plan.Binding{Session: state, Tuning: conf.Merge{TwoPhaseOffset: 1000}}
	b.Bind(p, s, nil, false)
	return b, err
}

// random matches the values that a plan makes anew for each statement.
var random = regexp.MustCompile(`CONCAT\('[0-9a-f-]{36}'\)|\d\.\d+e-0\d|'[A-Z2-7]{26}'`)

func (w world) explain(dialect sqltext.Dialect, text string) ([][]string, error) {
	return w.rowsOf(dialect, text, func(b *plan.Binding) ([][]string, error) {
		if x, ok := b.Plan.Action.(*plan.Explain); ok {
			return w.rowsOf(dialect, string(b.Statement.Source(x.Statement)), sample)
		}
		return b.Explain(true)
	})
}

// sample shows what EXPLAIN asks of a server.
func sample(b *plan.Binding) ([][]string, error) {
	tree, ok := b.Plan.Action.(plan.Node)
	if !ok {
		return b.Explain(true)
	}
	s, err := b.Sample(tree, true)
	if err != nil {
		return nil, err
	}
	step, shard := "explain "+cmp.Or(s.Role, "the statement"), "any"
	if s.Locks || s.Shares {
		step += ", on the primary"
	}
	if s.Sites == nil {
		s.Query = b.Query(b.Plan.Direct, schema.Home)
	} else {
		shard = s.Database.Shards[s.Sites[0].Shard]
	}
	return [][]string{{step, shard, strings.TrimSpace(string(s.Query.SQL))}}, nil
}

// rowsOf applies show to a statement's plan, or to the one that takes its place.
func (w world) rowsOf(dialect sqltext.Dialect, text string, show func(*plan.Binding) ([][]string, error)) (rows [][]string, err error) {
	for _, gathered := range []bool{false, true} {
		b, unplanned := w.bind(dialect, text, gathered)
		if unplanned != nil || b.Plan == nil {
			return nil, cmp.Or(unplanned, err)
		}
		if expand, ok := b.Plan.Action.(*plan.Expand); ok {
			return w.rowsOf(dialect, string(b.Query(expand.SQL, 0).SQL), show)
		}
		lookUp(b)
		rows, err = show(b)
		if !errors.As(err, new(*plan.GatherNeeded)) {
			break
		}
	}
	for _, row := range rows {
		row[2] = random.ReplaceAllString(row[2], "<random>")
	}
	return rows, err
}

// lookUp makes up where the values are that a statement seeks. The last byte of one picks its site, and that of a "0" has no entry.
func lookUp(b *plan.Binding) {
	route := b.Plan.Route()
	if route == nil || !route.HasLookups || !b.Seek(route) {
		return
	}
	for i, s := range b.Sought {
		sites, value := s.Index.Table.Sites(), "0"+string(s.Cells[len(s.Cells)-1].Data)
		if s.Lineage != nil {
			sites = s.Lineage.Child.Sites()
		}
		if last := value[len(value)-1]; last != '0' {
			b.Sought[i].Sites = []schema.Site{sites[int(last)%len(sites)]}
		}
	}
	b.Learn(route)
}
