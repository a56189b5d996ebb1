package catalog

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

const readTimeout = 30 * time.Second

// contents is what the shards say they hold. Names are in lower case.
type contents struct {
	model    string                                   // the shard that stands for all, for tables that all have
	tables   map[string]map[string]*schema.Definition // by shard, then by name
	columns  map[string][][]string                    // by table: each list of columns that some shard has
	views    map[string]*storedView
	programs map[schema.ProgramName]schema.Program
	locked   map[string]bool
	schemas  map[string]bool
}

// An inventory is what a refresh has read of the shards' tables and settings.
type inventory struct {
	*census
	contents *contents
	outlines map[string]map[string]*outline // by shard, then by name in lower case
	intents  intentRows
	profile  *Profile
}

// readContents reads the first shard that is up, and those that have tables of their own.
func (iv *inventory) readContents(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	c := &contents{
		model: iv.leader().Name, tables: map[string]map[string]*schema.Definition{},
		views:    map[string]*storedView{},
		programs: map[schema.ProgramName]schema.Program{}, locked: map[string]bool{}, schemas: map[string]bool{},
	}
	iv.contents = c
	needed := map[string]bool{c.model: true}
	for _, p := range slices.Concat(slices.Collect(maps.Values(iv.wanted())), slices.Collect(maps.Values(iv.next.Tables))) {
		needed[p.Shard] = true
	}
	for _, shard := range iv.up() {
		if needed[shard.Name] {
			if err := c.read(ctx, shard); err != nil {
				return err
			}
		}
	}
	err := iv.readOutlines(ctx)
	if err == nil {
		err = iv.findMissingTriggers(ctx)
	}
	if err == nil {
		err = iv.readLocks(ctx)
	}
	if err == nil {
		err = iv.readIntents(ctx)
	}
	if err != nil {
		return err
	}
	iv.profile = iv.catalog.Profile()
	if iv.profile == nil {
		iv.profile, err = readProfile(ctx, iv.leader())
	}
	if err != nil {
		return err
	}
	return iv.readSessionDefaults(ctx)
}

// findMissingTriggers notes, for each trigger that is known, the shards that lack it.
func (iv *inventory) findMissingTriggers(ctx context.Context) error {
	programs := iv.contents.programs
	if !slices.ContainsFunc(slices.Collect(maps.Keys(programs)), func(name schema.ProgramName) bool { return name.Kind == "TRIGGER" }) {
		return nil
	}
	shards := iv.up()
	held := make([][]string, len(shards))
	errs := guard.Each(shards, func(i int, shard *backend.Shard) error {
		return listAll(ctx, shard, "SELECT TRIGGER_NAME FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = ?", []any{shard.Primary().Schema},
			func(row []string) { held[i] = append(held[i], row[0]) })
	})
	for name, program := range programs {
		for i, shard := range shards {
			if name.Kind == "TRIGGER" && schema.IndexOf(held[i], name.Name) < 0 {
				program.MissingOn = append(program.MissingOn, shard.Name)
			}
		}
		programs[name] = program
	}
	return cmp.Or(errs...)
}

// readLocks finds the tables that are locked for writing.
func (iv *inventory) readLocks(ctx context.Context) error {
	names := []string{schema.NewTables}
	var tests []string
	for _, tables := range iv.contents.tables {
		names = slices.AppendSeq(names, maps.Keys(tables))
	}
	for name, p := range iv.next.Tables {
		if p.Split != (split{}) {
			names = append(names, name)
		}
	}
	for _, name := range names {
		tests = append(tests, "IS_FREE_LOCK('"+schema.LockName(iv.next.Cluster, name)+"')")
	}
	return backend.EachRow(ctx, iv.leader().Control(), "SELECT CONCAT("+strings.Join(tests, ", ")+")", nil, func(row []string) {
		for i, isFree := range row[0] {
			if isFree == '0' {
				iv.contents.locked[names[i]] = true
			}
		}
	})
}

func (c *contents) read(ctx context.Context, shard *backend.Shard) (err error) {
	if c.tables[shard.Name], err = ReadDefinitions(ctx, shard, ""); err != nil {
		return err
	}
	maps.DeleteFunc(c.tables[shard.Name], func(name string, _ *schema.Definition) bool { return schema.IsOwn(name) })
	var views, programs [][]string
	addProgram := func(row []string) { programs = append(programs, row) }
	database := []any{shard.Primary().Schema}
	for _, list := range []struct { // they are no UNION, since their collations depend on lower_case_table_names
		query string
		args  []any
		use   func(row []string)
	}{
		{"SELECT TABLE_NAME, IS_UPDATABLE, CHECK_OPTION, CHARACTER_SET_CLIENT, COLLATION_CONNECTION " +
			"FROM information_schema.VIEWS WHERE TABLE_SCHEMA = ?", database, func(row []string) { views = append(views, row) }},
		{"SELECT SCHEMA_NAME FROM information_schema.SCHEMATA", nil, func(row []string) { c.schemas[strings.ToLower(row[0])] = true }},
		{"SELECT ROUTINE_TYPE, ROUTINE_NAME, '' FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = ?", database, addProgram},
		{"SELECT 'TRIGGER', TRIGGER_NAME, EVENT_OBJECT_TABLE FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = ?", database, addProgram},
	} {
		if err := listAll(ctx, shard, list.query, list.args, list.use); err != nil {
			return err
		}
	}
	for _, row := range views {
		v := &storedView{writes: schema.ViewWrites{Allowed: row[1] == "YES", Checked: row[2] != "NONE"}, charset: row[3], collation: row[4]}
		c.views[strings.ToLower(row[0])] = v
		if err := v.readQuery(ctx, shard, row[0]); err != nil {
			return err
		}
	}
	for _, row := range programs {
		if err := c.readProgram(ctx, shard, row[0], row[1], row[2]); err != nil {
			return err
		}
	}
	return nil
}

// listAll reads a listing to its end. Its LIMIT outranks any sql_select_limit, which would cut it short without an error.
func listAll(ctx context.Context, shard *backend.Shard, query string, args []any, use func(row []string)) error {
	return backend.EachRow(ctx, shard.Control(), query+" LIMIT "+sqltext.NoLimit, args, use)
}

// readProgram uses SHOW CREATE, since information_schema loses the escapes in strings.
func (c *contents) readProgram(ctx context.Context, shard *backend.Shard, kind, name, table string) error {
	key, program := schema.ProgramName{Kind: kind, Name: strings.ToLower(name)}, schema.Program{Shard: shard.Name, Table: strings.ToLower(table)}
	if _, known := c.programs[key]; known {
		return nil
	}
	err := backend.EachRow(ctx, shard.Control(), "SHOW CREATE "+kind+" "+shard.Table(name), nil, func(row []string) {
		program.Mode, program.SQLMode, program.Text = sqltext.ParseMode(row[1])|sqltext.UTF8, row[1], row[2]
		program.Charset, _, _ = strings.Cut(collationName(row[5]), "_")
	})
	c.programs[key] = program
	if backend.ErrorNumber(err) != 0 { // it stays hidden
		return nil
	}
	return err
}

func (c *contents) names(shard string) []string { return slices.Collect(maps.Keys(c.tables[shard])) }

func (c *contents) definition(name string, t *schema.Table, d *schema.Database) *schema.Definition {
	if t.Whole() {
		return c.tables[d.Shards[t.Holders.First()]][name]
	}
	if t.Split != nil {
		return c.splitDefinition(t, slices.Index(d.Shards, c.model))
	}
	return c.tables[c.model][name].Narrow(c.columns[name], t.Rule.Key)
}
