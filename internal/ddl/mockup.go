package ddl

import (
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A mockUp is an empty copy of a table and of those at the other ends of its foreign keys, all on one shard.
// There a server judges a statement that the shards must run with their checks off. The copies refer only to each other.
type mockUp struct {
	*change
	on    *shardConn
	own   map[string]string // the name of each copy, and of each constraint, by the kind and the client's name in lower case
	names []string          // pairs of a name of its own and the client's, for messages
}

const mockPrefix = plan.TrialTable + "_mock"

// tryOutKeys fails as one server would for the foreign keys around a table.
func (c *change) tryOutKeys(d *plan.Define) error {
	return c.wait.patiently(func(int) error {
		m := &mockUp{change: c, on: c.shards.at(d.Table.Holders.First()), own: map[string]string{}}
		err := m.drop()
		if err != nil {
			return err
		}
		defer func() { _ = m.drop() }() // the next drops what is left
		for _, table := range mockedFor(c.Plan.Database, d) {
			err = m.copy(table)
			if err != nil {
				return err
			}
		}
		return m.run(d)
	})
}

// mockedFor returns the table, its parents, and one of its children for each way in which they refer to it.
func mockedFor(database *schema.Database, d *plan.Define) []*schema.Table {
	tables := append([]*schema.Table{d.Table}, parentsOf(database, d)...)
	var ways []string
	for _, r := range referrersOf(database, d.Table) {
		way := fmt.Sprint(r.ParentColumns, r.OnDelete, r.OnUpdate)
		for _, part := range r.FromParts {
			way += part.Column.Declaration("", part.Column.Nullable)
		}
		if !slices.Contains(ways, way) {
			ways, tables = append(ways, way), append(tables, r.From)
		}
	}
	var distinct []*schema.Table
	for _, table := range tables {
		if !slices.ContainsFunc(distinct, func(other *schema.Table) bool { return strings.EqualFold(other.Name(), table.Name()) }) {
			distinct = append(distinct, table)
		}
	}
	return distinct
}

// drop also removes the copies that an earlier statement has had to leave.
func (m *mockUp) drop() error {
	rows, err := m.on.ask("SELECT TABLE_NAME FROM information_schema.TABLES " +
		"WHERE TABLE_SCHEMA = DATABASE() AND LOCATE('" + mockPrefix + "', TABLE_NAME) = 1" + allRows)
	if rows == nil || err != nil {
		return err
	}
	return m.on.execUnchecked("DROP TABLE IF EXISTS " + sqltext.QuoteNames(slices.Concat(rows...)))
}

// copy does nothing for a table that does not exist, so that the server misses it too.
func (m *mockUp) copy(table *schema.Table) error {
	site := schema.Site{Shard: table.Holders.First()}
	text, err := m.shards.at(site.Shard).look(table.NameAt(site))
	if !strings.HasPrefix(text, "CREATE TABLE") || err != nil {
		return err
	}
	return m.on.execUnchecked(m.rename(text, sqltext.Dialect{MariaDB: m.Statement.Dialect.MariaDB}, true))
}

func (m *mockUp) run(d *plan.Define) error {
	sql := string(m.QueryAt(d.Mock.Around(m.table(d.Name)), schema.Site{Shard: m.on.number}).SQL)
	sql = m.rename(sql, m.Statement.Dialect, false)
	err := m.steps.asClient(m.on, min(m.wait.patience, longestWait))
	if err != nil {
		return err
	}
	err = m.on.Exec(sql)
	if err == nil || m.on.Lost() {
		return err
	}
	e := *wire.AsError(err)
	e.Message = strings.NewReplacer(m.names...).Replace(e.Message)
	return &e
}

// rename gives the tables and constraints in a statement the names of the mock-up.
func (m *mockUp) rename(sql string, dialect sqltext.Dialect, isCopy bool) string {
	var s sqltext.Statement
	_ = s.Read([]byte(sql), dialect) // it has been read before, or a server wrote it
	return s.Rename(sql, func(i int) string {
		name := s.Name(i)
		before := i - 1
		for s.Is(before, "IF", "NOT", "EXISTS") {
			before--
		}
		namesKey := s.HasPhrase(before-1, "FOREIGN", "KEY")
		isOld := namesKey && s.Is(before-2, "DROP") || s.Is(before, "CONSTRAINT", "CHECK") && s.Is(before-1, "DROP", "ALTER")
		switch {
		case s.Is(i, "IF", "NOT", "EXISTS"):
		case s.Is(i-1, "REFERENCES") || isCopy && i == 2:
			return m.table(m.Plan.Database.LogicalName(name))
		case isOld && m.own["constraint "+strings.ToLower(name)] != "":
			return m.constraint(name)
		case isOld:
		case s.Is(before, "CONSTRAINT") && s.Is(i+1, "FOREIGN", "REFERENCES", "CHECK"), namesKey && dialect.MariaDB:
			return m.constraint(name)
		}
		return name
	})
}

func (m *mockUp) table(name string) string {
	if known := m.Plan.Database.Table(name); !m.Plan.Database.FoldsNames && known.Definition != nil && known.Name() != name {
		return m.nameFor("misspelt table", name)
	}
	return m.nameFor("table", name)
}

func (m *mockUp) constraint(name string) string { return m.nameFor("constraint", name) }

func (m *mockUp) nameFor(kind, name string) string {
	key := kind + " " + strings.ToLower(name)
	if m.own[key] == "" {
		m.own[key] = fmt.Sprintf("%s%05d", mockPrefix, len(m.own))
		m.names = append(m.names, m.own[key], name)
	}
	return m.own[key]
}
