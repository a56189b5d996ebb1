package rewrite

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

func (p *planner) show() (plan.Action, error) {
	if p.hasSubquery(span(3, len(p.Tokens))) {
		return nil, wire.Refuse("SHOW with a subquery", "its tables may be on several shards", "compare with literals")
	}
	i := 1
	for p.Is(i, "FULL", "SESSION", "LOCAL", "GLOBAL", "STORAGE", "EXTENDED") {
		i++
	}
	switch {
	case p.Is(1, "WARNINGS", "ERRORS"):
		limit, ok := p.limit(span(2, len(p.Tokens)))
		if !ok || !limit.Count.Empty() && !p.Is(2, "LIMIT") {
			return nil, p.syntaxError(2)
		}
		return &plan.ShowDiagnostics{ErrorsOnly: p.Is(1, "ERRORS"), Limit: limit}, nil
	case p.HasPhrase(1, "COUNT", "(", "*", ")") && p.Is(5, "WARNINGS", "ERRORS") && len(p.Tokens) == 6:
		return &plan.ShowDiagnostics{ErrorsOnly: p.Is(5, "ERRORS"), Counts: true}, nil
	case p.Is(i, "PROCESSLIST") && len(p.Tokens) == i+1:
		return &plan.ShowProcesses{Full: p.Is(1, "FULL")}, nil
	case p.Is(1, "GRANTS") && (len(p.Tokens) == 2 || p.HasPhrase(2, "FOR", "CURRENT_USER")):
		return p.showGrants(), nil
	case p.HasPhrase(1, "TABLE", "STATUS"):
		return p.showListed(tableStatus, 3)
	case p.Is(1, "PROCEDURE", "FUNCTION") && p.Is(2, "STATUS"):
		return p.showListed(routineStatus, 3)
	case p.Is(1, "PACKAGE") && p.Dialect.MariaDB && p.Is(p.Skip(2, "BODY"), "STATUS"):
		return p.showListed(routineStatus, p.Skip(2, "BODY")+1)
	case p.Is(i, "TRIGGERS"):
		return p.showListed(triggerList, i+1)
	case p.Is(1, "EVENTS"):
		return p.showListed(eventList, 2)
	case p.Is(1, "CREATE") && p.Is(2, "DATABASE", "SCHEMA"):
		return p.showCreateDatabase()
	case p.Is(1, "CREATE") && p.Is(2, "PROCEDURE", "FUNCTION", "TRIGGER"):
		d, name, _, err := p.programName(p.Name(2), 3)
		if err != nil {
			return nil, err
		}
		return &readDraft{NoTables: true, HasDefiner: true, route: plan.Route{Pinned: schema.Only(shardOf(d, name))}}, nil
	case p.Is(i, "VARIABLES", "STATUS", "COLLATION", "CHARSET", "CHARACTER", "ENGINES", "PLUGINS", "PRIVILEGES"):
		return &readDraft{NoTables: true, Variables: p.Is(i, "VARIABLES") && !p.Is(1, "GLOBAL")}, p.screen(p.All())
	case p.Is(1, "DATABASES", "SCHEMAS"):
		return p.showDatabases()
	case p.Is(i, "TABLES"):
		return p.showTables(i + 1)
	case p.Is(i, "COLUMNS", "FIELDS", "INDEX", "INDEXES", "KEYS") && p.Is(i+1, "FROM", "IN"):
		return p.showTable(i + 2)
	case p.Is(1, "CREATE") && p.Is(2, "TABLE", "VIEW"):
		return p.showTable(3)
	}
	return p.unsupported("SHOW " + strings.ToUpper(p.Name(i)) + " statements"), nil
}

func (p *planner) explain() (plan.Action, error) {
	if p.HasPhrase(0, "EXPLAIN", "ROUTE") && len(p.Tokens) > 2 {
		return &plan.ExplainRoute{Statement: span(2, len(p.Tokens))}, nil
	}
	if p.Is(1, "SELECT", "WITH", "TABLE", "INSERT", "REPLACE", "UPDATE", "DELETE", "FOR", "ANALYZE", "(") || p.hasSubquery(p.All()) || len(p.Tokens) > 5 ||
		p.Is(2, "=", "UPDATE", "DELETE", "INSERT", "REPLACE", "FOR") {
		return nil, wire.Refuse("EXPLAIN of a statement", "each shard has a plan of its own", "use EXPLAIN ROUTE, and EXPLAIN its SQL on a shard")
	}
	return p.showTable(1)
}

// showTable plans a statement that describes the table named at token i.
func (p *planner) showTable(i int) (plan.Action, error) {
	database, name, rest := p.session.Database, p.Name(i), i+1
	if p.Is(i+1, ".") {
		database, name, rest = name, p.Name(i+2), i+3
	} else if p.Is(i+1, "FROM", "IN") {
		database, rest = p.Name(i+2), i+3
	}
	if isInformationSchema(database) && p.IsName(rest-1) && !p.Is(rest, "FROM", "IN") { // whose columns are no secret
		p.substitute(span(i, rest), plan.SQL("information_schema.%s ", sqltext.QuoteName(name)))
		return &readDraft{NoTables: true}, p.screen(span(rest, len(p.Tokens)))
	}
	t := tableName{from: i, to: i + 1}
	var err error
	if p.Is(i+1, "FROM", "IN") && p.IsName(i+2) {
		t.Table, err = p.table(p.Name(i+2), p.Name(i))
		p.substitute(span(i+1, rest), nil)
	} else {
		t, err = p.tableAt(i)
		rest = t.to
	}
	if err != nil {
		return nil, err
	}
	if p.Is(rest, "FROM", "IN") {
		return nil, wire.Refuse("naming the database twice", "only one of the names would be checked", "name it once")
	}
	read := &readDraft{NoTables: true, HasDefiner: p.Is(1, "CREATE") && t.Definition != nil && t.Definition.Engine == ""}
	if p.nameOfPart(t, firstPartName); p.plan.Database.Splits != nil {
		read.ShowsCreate, read.ShowsIndexes = p.Is(1, "CREATE"), t.Split != nil && p.Is(i-2, "INDEX", "INDEXES", "KEYS")
	}
	if read.ShowsIndexes && p.refersTo(span(rest, len(p.Tokens)), "Table") {
		return nil, wire.Refuse("a condition on Table in SHOW INDEX of a split table", "a shard would compare the name of a physical one", "leave it out")
	}
	if t.Whole() {
		read.route.Pinned = t.Holders
	}
	return read, p.screen(span(rest, len(p.Tokens)))
}

func (p *planner) showDatabases() (plan.Action, error) {
	var rows []string
	for _, d := range p.catalog.Databases {
		if p.session.MayUse(d.Name) {
			rows = append(rows, "SELECT "+sqltext.QuoteText(d.Name)+" AS `Database`")
		}
	}
	return &readDraft{NoTables: true}, p.listing("Database", "", strings.Join(rows, " UNION ALL "), 2)
}

// showTables lists the home shard's tables, and from the catalog those that live elsewhere.
func (p *planner) showTables(i int) (plan.Action, error) {
	name := ""
	if p.Is(i, "FROM", "IN") {
		name, i = p.Name(i+1), i+2
	}
	name = cmp.Or(name, p.session.Database)
	column, more := "Tables_in_"+name, ""
	if p.mentions(span(1, min(i, 3)), "FULL") {
		more = ", Table_type"
	}
	rows := " AS " + sqltext.QuoteName(column) + ", TABLE_TYPE AS Table_type FROM information_schema.TABLES WHERE TABLE_SCHEMA = "
	if isInformationSchema(name) {
		return &readDraft{NoTables: true}, p.listing(column, more, "SELECT TABLE_NAME"+rows+"'information_schema'", i)
	}
	d, err := p.database(name)
	if err != nil {
		return nil, err
	}
	rows = "SELECT " + withoutParts("TABLE_NAME", d, schema.Home) + rows + "DATABASE() AND LOCATE('" + schema.OwnPrefix + "', TABLE_NAME) <> 1"
	hidden := strangersOn(d, schema.Home)
	for _, t := range d.Splits { // the first part stands for the table
		hidden = append(append(hidden, partsOn(t, schema.Home)[1:]...), strings.ToLower(t.Name()))
	}
	if len(hidden) > 0 {
		rows += " AND NOT " + isAmong("TABLE_NAME", hidden)
	}
	for _, key := range slices.Sorted(maps.Keys(d.Tables)) {
		if t := d.Tables[key]; t.Definition != nil && !t.Holders.Has(schema.Home) {
			rows += " UNION SELECT " + sqltext.QuoteText(t.Name()) + ", 'BASE TABLE'"
		}
	}
	return &readDraft{NoTables: true, route: plan.Route{Pinned: schema.Only(schema.Home)}}, p.listing(column, more, rows, i)
}

// listing has a server apply the LIKE or WHERE at token i to the given rows.
func (p *planner) listing(column, more, rows string, i int) error {
	filter, err := p.showFilter("CONVERT("+sqltext.QuoteName(column)+" USING utf8mb4) COLLATE utf8mb4_bin", i)
	if err != nil {
		return err
	}
	label := column
	if p.Is(i, "LIKE") {
		p.guard(i + 1)
		label += " (" + p.Name(i+1) + ")"
	}
	p.plan.Direct = plan.Join(
		plan.SQL("SELECT %s AS %s%s FROM (%s) AS listing", sqltext.QuoteName(column), sqltext.QuoteName(label), more, rows),
		filter, plan.SQL(" ORDER BY CAST(%s AS BINARY)", sqltext.QuoteName(column)))
	return p.screen(span(i, len(p.Tokens)))
}
