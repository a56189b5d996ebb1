package command

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/physical"
	"shardgate/rewrite/internal/screen"
	"shardgate/rewrite/internal/syntax"
)

// Show plans a SHOW statement that the servers know too.
func Show(b *draft.Builder) (plan.Action, error) {
	if b.HasSubquery(syntax.Span(3, len(b.Tokens))) {
		return nil, wire.Refuse("SHOW with a subquery", "its tables may be on several shards", "compare with literals")
	}
	i := 1
	for b.Is(i, "FULL", "SESSION", "LOCAL", "GLOBAL", "STORAGE", "EXTENDED") {
		i++
	}
	switch {
	case b.Is(1, "WARNINGS", "ERRORS"):
		limit, ok := b.Limit(syntax.Span(2, len(b.Tokens)))
		if !ok || !limit.Count.Empty() && !b.Is(2, "LIMIT") {
			return nil, b.SyntaxError(2)
		}
		return &plan.ShowDiagnostics{ErrorsOnly: b.Is(1, "ERRORS"), Limit: limit}, nil
	case b.HasPhrase(1, "COUNT", "(", "*", ")") && b.Is(5, "WARNINGS", "ERRORS") && len(b.Tokens) == 6:
		return &plan.ShowDiagnostics{ErrorsOnly: b.Is(5, "ERRORS"), Counts: true}, nil
	case b.Is(i, "PROCESSLIST") && len(b.Tokens) == i+1:
		return &plan.ShowProcesses{Full: b.Is(1, "FULL")}, nil
	case b.Is(1, "GRANTS") && (len(b.Tokens) == 2 || b.HasPhrase(2, "FOR", "CURRENT_USER")):
		return showGrants(b), nil
	case b.HasPhrase(1, "TABLE", "STATUS"):
		return showListed(b, tableStatus, 3)
	case b.Is(1, "PROCEDURE", "FUNCTION") && b.Is(2, "STATUS"):
		return showListed(b, routineStatus, 3)
	case b.Is(1, "PACKAGE") && b.Dialect.MariaDB && b.Is(b.Skip(2, "BODY"), "STATUS"):
		return showListed(b, routineStatus, b.Skip(2, "BODY")+1)
	case b.Is(i, "TRIGGERS"):
		return showListed(b, triggerList, i+1)
	case b.Is(1, "EVENTS"):
		return showListed(b, eventList, 2)
	case b.Is(1, "CREATE") && b.Is(2, "DATABASE", "SCHEMA"):
		return showCreateDatabase(b)
	case b.Is(1, "CREATE") && b.Is(2, "PROCEDURE", "FUNCTION", "TRIGGER"):
		d, name, _, err := b.ProgramAt(b.Name(2), 3)
		if err != nil {
			return nil, err
		}
		return draft.OnShard(schema.Only(draft.ShardOf(d, name)), &plan.Direct{NoTables: true, HasDefiner: true}), nil
	case b.Is(i, "VARIABLES", "STATUS", "COLLATION", "CHARSET", "CHARACTER", "ENGINES", "PLUGINS", "PRIVILEGES"):
		read := &plan.Direct{NoTables: true, Variables: b.Is(i, "VARIABLES") && !b.Is(1, "GLOBAL")}
		return draft.OnShard(schema.ShardSet{}, read), screen.Expressions(b, b.All())
	case b.Is(1, "DATABASES", "SCHEMAS"):
		return showDatabases(b)
	case b.Is(i, "TABLES"):
		return showTables(b, i+1)
	case b.Is(i, "COLUMNS", "FIELDS", "INDEX", "INDEXES", "KEYS") && b.Is(i+1, "FROM", "IN"):
		return showTable(b, i+2)
	case b.Is(1, "CREATE") && b.Is(2, "TABLE", "VIEW"):
		return showTable(b, 3)
	}
	return b.Unsupported("SHOW " + strings.ToUpper(b.Name(i)) + " statements"), nil
}

// showTable plans a statement that describes the table named at token i.
func showTable(b *draft.Builder, i int) (plan.Action, error) {
	database, name, rest := b.Session.Database, b.Name(i), i+1
	if b.Is(i+1, ".") {
		database, name, rest = name, b.Name(i+2), i+3
	} else if b.Is(i+1, "FROM", "IN") {
		database, rest = b.Name(i+2), i+3
	}
	if draft.IsInformationSchema(database) && b.IsName(rest-1) && !b.Is(rest, "FROM", "IN") { // whose columns are no secret
		b.Substitute(syntax.Span(i, rest), plan.SQL("information_schema.%s ", sqltext.QuoteName(name)))
		return onAnyShard(), screen.Expressions(b, syntax.Span(rest, len(b.Tokens)))
	}
	t := draft.TableName{From: i, To: i + 1}
	var err error
	if b.Is(i+1, "FROM", "IN") && b.IsName(i+2) {
		t.Table, err = b.FindTable(b.Name(i+2), b.Name(i))
		b.Substitute(syntax.Span(i+1, rest), nil)
	} else {
		t, err = b.TableAt(i)
		rest = t.To
	}
	if err != nil {
		return nil, err
	}
	if b.Is(rest, "FROM", "IN") {
		return nil, wire.Refuse("naming the database twice", "only one of the names would be checked", "name it once")
	}
	read := &plan.Direct{NoTables: true, HasDefiner: b.Is(1, "CREATE") && t.Definition != nil && t.Definition.Engine == ""}
	physical.NameOfPart(b, t, physical.FirstPartName)
	read.HidesRoot = t.HasRoot()
	if b.Plan.Database.Splits != nil || read.HidesRoot {
		read.ShowsCreate, read.ShowsIndexes = b.Is(1, "CREATE"), t.Split != nil && b.Is(i-2, "INDEX", "INDEXES", "KEYS")
	}
	if read.ShowsIndexes && b.RefersTo(syntax.Span(rest, len(b.Tokens)), "Table") {
		return nil, wire.Refuse("a condition on Table in SHOW INDEX of a split table", "a shard would compare the name of a physical one", "leave it out")
	}
	var holder schema.ShardSet
	if t.Whole() {
		holder = t.Holders
	}
	return draft.OnShard(holder, read), screen.Expressions(b, syntax.Span(rest, len(b.Tokens)))
}

func showDatabases(b *draft.Builder) (plan.Action, error) {
	var rows []string
	for _, d := range b.Catalog.Databases {
		if b.Session.MayUse(d.Name) {
			rows = append(rows, "SELECT "+sqltext.QuoteText(d.Name)+" AS `Database`")
		}
	}
	return onAnyShard(), filterListing(b, "Database", "", strings.Join(rows, " UNION ALL "), 2)
}

// showTables lists the home shard's tables, and from the catalog those that live elsewhere.
func showTables(b *draft.Builder, i int) (plan.Action, error) {
	name := ""
	if b.Is(i, "FROM", "IN") {
		name, i = b.Name(i+1), i+2
	}
	name = cmp.Or(name, b.Session.Database)
	column, more := "Tables_in_"+name, ""
	if b.Mentions(syntax.Span(1, min(i, 3)), "FULL") {
		more = ", Table_type"
	}
	rows := " AS " + sqltext.QuoteName(column) + ", TABLE_TYPE AS Table_type FROM information_schema.TABLES WHERE TABLE_SCHEMA = "
	if draft.IsInformationSchema(name) {
		return onAnyShard(), filterListing(b, column, more, "SELECT TABLE_NAME"+rows+"'information_schema'", i)
	}
	d, err := b.FindDatabase(name)
	if err != nil {
		return nil, err
	}
	rows = "SELECT " + physical.WithoutParts("TABLE_NAME", d, schema.Home) + rows + "DATABASE() AND LOCATE('" + schema.OwnPrefix + "', TABLE_NAME) <> 1"
	hidden := physical.StrangersOn(d, schema.Home)
	for _, t := range d.Splits { // the first part stands for the table
		hidden = append(append(hidden, physical.PartsOn(t, schema.Home)[1:]...), strings.ToLower(t.Name()))
	}
	if len(hidden) > 0 {
		rows += " AND NOT " + physical.IsAmong("TABLE_NAME", hidden)
	}
	for _, key := range slices.Sorted(maps.Keys(d.Tables)) {
		if t := d.Tables[key]; t.Definition != nil && !t.Holders.Has(schema.Home) {
			rows += " UNION SELECT " + sqltext.QuoteText(t.Name()) + ", 'BASE TABLE'"
		}
	}
	return draft.OnShard(schema.Only(schema.Home), &plan.Direct{NoTables: true}), filterListing(b, column, more, rows, i)
}

// filterListing has a server apply the LIKE or WHERE at token i to the given rows.
func filterListing(b *draft.Builder, column, more, rows string, i int) error {
	filter, err := showFilter(b.SQL, "CONVERT("+sqltext.QuoteName(column)+" USING utf8mb4) COLLATE utf8mb4_bin", i)
	if err != nil {
		return err
	}
	label := column
	if b.Is(i, "LIKE") {
		b.Guard(i + 1)
		label += " (" + b.Name(i+1) + ")"
	}
	b.Plan.Direct = plan.Join(
		plan.SQL("SELECT %s AS %s%s FROM (%s) AS listing", sqltext.QuoteName(column), sqltext.QuoteName(label), more, rows),
		filter, plan.SQL(" ORDER BY CAST(%s AS BINARY)", sqltext.QuoteName(column)))
	return screen.Expressions(b, syntax.Span(i, len(b.Tokens)))
}

// onAnyShard returns the tree of a read that needs no table.
func onAnyShard() plan.Node { return draft.OnShard(schema.ShardSet{}, &plan.Direct{NoTables: true}) }
