package command

import (
	"cmp"
	"math"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// A listedShow is a SHOW statement that stands for a query of information_schema.
type listedShow struct {
	view, database string // the latter is a column, unless all databases are shown
	like           string
	columns        string // each is label, or label=COLUMN, with + for a space
}

const programContext = " character_set_client collation_connection Database+Collation=DATABASE_COLLATION"

var (
	tableStatus = listedShow{"TABLES", "TABLE_SCHEMA", "Name", `Name=TABLE_NAME Engine Version Row_format Rows=TABLE_ROWS Avg_row_length
		Data_length Max_data_length Index_length Data_free Auto_increment Create_time Update_time Check_time
		Collation=TABLE_COLLATION Checksum Create_options Comment=TABLE_COMMENT Max_index_length Temporary`}
	triggerList = listedShow{"TRIGGERS", "TRIGGER_SCHEMA", "Table", `Trigger=TRIGGER_NAME Event=EVENT_MANIPULATION Table=EVENT_OBJECT_TABLE
		Statement=ACTION_STATEMENT Timing=ACTION_TIMING Created sql_mode Definer` + programContext}
	routineStatus = listedShow{"ROUTINES", "", "Name", `Db=ROUTINE_SCHEMA Name=ROUTINE_NAME Type=ROUTINE_TYPE Definer Modified=LAST_ALTERED
		Created Security_type Comment=ROUTINE_COMMENT` + programContext}
	eventList = listedShow{"EVENTS", "EVENT_SCHEMA", "Name", `Db=EVENT_SCHEMA Name=EVENT_NAME Definer Time+zone=TIME_ZONE Type=EVENT_TYPE Execute+at=EXECUTE_AT
		Interval+value=INTERVAL_VALUE Interval+field=INTERVAL_FIELD Starts Ends Status Originator` + programContext}
)

// showListed plans one whose FROM, LIKE or WHERE may start at token i.
func showListed(b *draft.Builder, show listedShow, i int) (plan.Action, error) {
	condition := "ROUTINE_TYPE = " + sqltext.QuoteText(b.Phrase(syntax.Span(1, i-1)))
	if show.database != "" {
		name := ""
		if b.Is(i, "FROM", "IN") {
			name, i = b.Name(i+1), i+2
		}
		d, err := b.FindDatabase(name)
		if err != nil {
			return nil, err
		}
		condition = show.database + " = " + sqltext.QuoteText(d.Name)
	}
	var columns []string
	for item := range strings.FieldsSeq(show.columns) {
		label, column, _ := strings.Cut(item, "=")
		column = cmp.Or(column, label)
		if b.Catalog.Listings[strings.ToLower(show.view)].Definition.Column(column) != nil {
			columns = append(columns, sqltext.QuoteName(column)+" AS "+sqltext.QuoteName(strings.ReplaceAll(label, "+", " ")))
		}
	}
	filter, err := showFilter(b.SQL, sqltext.QuoteName(show.like), i)
	return &plan.Expand{SQL: plan.Join(
		plan.SQL("SELECT * FROM (SELECT %s FROM information_schema.%s WHERE %s) AS listing", strings.Join(columns, ", "), show.view, condition),
		filter, plan.SQL(" ORDER BY CAST(%s AS BINARY) LIMIT %d", sqltext.QuoteName(show.like), uint64(math.MaxUint64)))}, err
}

// showFilter returns a WHERE clause for the LIKE or WHERE at token i.
func showFilter(s *syntax.SQL, liked string, i int) (plan.Template, error) {
	switch rest := syntax.Span(i+1, len(s.Tokens)); {
	case i == len(s.Tokens):
		return nil, nil
	case s.Is(i, "LIKE") && s.At(i+1).Kind == sqltext.String && rest.To == i+2:
		return plan.Wrap(" WHERE "+liked+" LIKE ", plan.Source(rest), ""), nil
	case s.Is(i, "WHERE") && s.Find(rest, ")") == rest.To:
		return plan.Wrap(" WHERE (", plan.Source(rest), ")"), nil
	}
	return nil, s.SyntaxError(i)
}

func showCreateDatabase(b *draft.Builder) (plan.Action, error) {
	i, condition := b.Skip(3, "IF", "NOT", "EXISTS"), ""
	if !b.IsName(i) || len(b.Tokens) > i+1 {
		return nil, b.SyntaxError(i)
	}
	d, err := b.FindDatabase(b.Name(i))
	if err != nil {
		return nil, err
	}
	if i > 3 {
		condition = "/*!32312 IF NOT EXISTS*/ "
	}
	b.Plan.Direct = plan.SQL("SELECT %s AS `Database`, "+
		"CONCAT(%s, @@character_set_database, ' COLLATE ', @@collation_database, ' */') AS `Create Database` LIMIT 1",
		sqltext.QuoteText(d.Name), sqltext.QuoteText("CREATE DATABASE "+condition+sqltext.QuoteName(d.Name)+" /*!40100 DEFAULT CHARACTER SET "))
	return onAnyShard(), nil
}

func showGrants(b *draft.Builder) plan.Action {
	user, rights := b.Session.User, "ALL PRIVILEGES"
	if user.ReadOnly {
		rights = "SELECT, SHOW VIEW"
	}
	account := " TO " + sqltext.QuoteName(user.Name) + "@`%`"
	rows := "SELECT " + sqltext.QuoteText("GRANT USAGE ON *.*"+account) + " AS " + sqltext.QuoteName("Grants for "+user.Name+"@%")
	for _, d := range b.Catalog.Databases {
		if b.Session.MayUse(d.Name) {
			rows += " UNION ALL SELECT " + sqltext.QuoteText("GRANT "+rights+" ON "+sqltext.QuoteName(d.Name)+".*"+account)
		}
	}
	b.Plan.Direct = plan.SQL("%s", rows)
	return onAnyShard()
}
