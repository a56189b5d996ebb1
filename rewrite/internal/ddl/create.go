package ddl

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/physical"
	"shardgate/rewrite/internal/screen"
	"shardgate/rewrite/internal/syntax"
)

func createTable(b *draft.Builder, at int) (plan.Action, error) {
	define, name, err := startDefine(b, plan.Create, at)
	if err != nil {
		return nil, err
	}
	define.RestartsIDs = true
	rest := syntax.Span(name.To, len(b.Tokens))
	if err := checkStorage(b.SQL, rest); err != nil {
		return nil, err
	}
	if err := cmp.Or(planLike(b, define, rest), planReplace(b, define, rest)); err != nil {
		return nil, err
	}
	var clauses []sqltext.Span
	if b.Is(rest.From, "(") && !b.Is(rest.From+1, "SELECT", "WITH", "TABLE", "(") {
		clauses = b.Split(b.Inside(rest.From))
	}
	final, trial, err := foreignKeys(b, define, clauses)
	if err != nil {
		return nil, err
	}
	emptied, err := createSelect(b, define, name, rest)
	if err != nil {
		return nil, err
	}
	named, err := nameConstraints(b.SQL, define, clauses)
	if err != nil {
		return nil, err
	}
	rooted, lead := withRoot(b, name.Table, rest, clauses != nil)
	b.Plan.Direct = plan.Join(syntax.Splice(syntax.Span(0, rest.From)), lead, syntax.Splice(rest, final, emptied, named, rooted))
	define.Trial = plan.Gap{Before: plan.SQL("CREATE TABLE"), After: plan.Join(lead, syntax.Splice(rest, trial, emptied, rooted))}
	if !define.ReadsRows && !b.Is(b.Skip(rest.From, "("), "LIKE") {
		define.Mock = plan.Gap{Before: plan.SQL("CREATE TABLE"), After: plan.Join(lead, syntax.Splice(rest, final, emptied, rooted))}
	}
	options := rest
	if clauses != nil {
		options.From = b.After(rest.From)
	}
	if !b.Is(b.Skip(rest.From, "("), "LIKE") && !namesCollation(b.SQL, options) {
		define.Collate = plan.Gap{Before: plan.Join(syntax.Splice(syntax.Span(0, options.From), final, named, rooted), lead), After: syntax.Splice(options, emptied)}
	}
	return define, nil
}

// withRoot returns what gives a table with a parent its schema.RootColumn: an edit of its list of columns, or else such a list.
func withRoot(b *draft.Builder, t *schema.Table, rest sqltext.Span, hasList bool) (edits []syntax.Edit, list plan.Template) {
	if t.Descent.Parent == "" || b.Is(b.Skip(rest.From, "("), "LIKE") {
		return nil, nil
	}
	column := b.Plan.Database.RootType(t).DeclareRoot()
	if !hasList {
		return nil, plan.SQL(" (%s) ", column)
	}
	end := b.After(rest.From)
	return []syntax.Edit{syntax.Replace(syntax.Span(end-1, end), plan.SQL(", %s)", column))}, nil
}

// planLike plans CREATE TABLE ... LIKE, if it is that.
func planLike(b *draft.Builder, define *plan.Define, rest sqltext.Span) error {
	like := b.Skip(rest.From, "(")
	if !b.Is(like, "LIKE") {
		return nil
	}
	model, err := b.TableAt(like + 1)
	if err != nil {
		return err
	}
	physical.NameOfPart(b, model, physical.FirstPartName)
	switch {
	case model.HasRoot() || define.Table.Descent.Parent != "":
		define.Like = &plan.Like{Head: plan.Source(syntax.Span(0, rest.From)), Model: model.Table}
	case !model.Whole() || model.Holders == define.Table.Holders:
	case define.Table.Whole() || model.Temporary:
		return wire.Refuse("CREATE TABLE ... LIKE "+model.Spelled, "it is not on the new table's shards", "write out its definition")
	default:
		define.Model = model.Holders
	}
	return nil
}

// planReplace plans MariaDB's OR REPLACE, if the statement has it.
func planReplace(b *draft.Builder, define *plan.Define, rest sqltext.Span) error {
	if !b.HasPhrase(1, "OR", "REPLACE") {
		return nil
	}
	define.Replaces = plan.Wrap("CREATE ", plan.Source(syntax.Span(3, len(b.Tokens))), "")
	if b.HasPhrase(b.Skip(3, "TEMPORARY")+1, "IF", "NOT") {
		return wire.Errorf(mysql.ER_WRONG_USAGE, "Incorrect usage of OR REPLACE and IF NOT EXISTS")
	}
	sources := syntax.TableNames(b.Statement, rest)
	if like := b.Skip(rest.From, "("); b.Is(like, "LIKE") {
		sources[like+1] = true
	}
	for i := range sources {
		if strings.EqualFold(b.Name(b.EndOfName(i)-1), define.Name) {
			return wire.Errorf(mysql.ER_UPDATE_TABLE_USED, "Table '%s' is specified twice, both as a target for 'CREATE' and as a separate source for data",
				define.Name)
		}
		if view := b.Plan.Database.Table(b.Name(b.EndOfName(i) - 1)); isBaseOf(b.Plan.Database, define.Table, view) {
			return wire.Errorf(mysql.ER_VIEW_PREVENT_UPDATE, "The definition of table '%s' prevents operation CREATE on table '%s'", view.Name(), define.Name)
		}
	}
	return nil
}

func isBaseOf(d *schema.Database, t, view *schema.Table) bool {
	return !t.Temporary && slices.ContainsFunc(draft.BasesOf(d, view), func(base *schema.Table) bool { return strings.EqualFold(base.Name(), t.Name()) })
}

// namesCollation reports whether a table's options, which a query may follow, settle its character set.
func namesCollation(s *syntax.SQL, options sqltext.Span) bool {
	return s.Is(s.Find(options, "CHARSET", "CHARACTER", "CHAR", "COLLATE", "SELECT"), "CHARSET", "CHARACTER", "CHAR", "COLLATE")
}

// checkStorage refuses the table options that point at other databases, servers or folders.
func checkStorage(s *syntax.SQL, options sqltext.Span) error {
	for i := options.From; i < options.To; i++ {
		engine := strings.ToUpper(s.Name(s.Skip(i+1, "=")))
		if s.Is(i, "ENGINE") && slices.Contains([]string{"MERGE", "MRG_MYISAM", "FEDERATED", "CONNECT", "SPIDER"}, engine) ||
			s.Is(i, "DIRECTORY") && s.Is(i-1, "DATA", "INDEX") && s.At(s.Skip(i+1, "=")).Kind == sqltext.String {
			return wire.Refuse("tables whose rows are kept elsewhere", "they reach past the logical database", "use ENGINE=InnoDB, in the default folder")
		}
	}
	return nil
}

// createSelect plans the query of CREATE TABLE, if it has one. Unless one shard can do all, the edits make the table empty, and an INSERT fills it.
func createSelect(b *draft.Builder, define *plan.Define, name draft.TableName, rest sqltext.Span) ([]syntax.Edit, error) {
	query := rest
	for !query.Empty() && !b.Is(query.From, "SELECT", "TABLE", "WITH") || b.Is(query.From, "WITH") && b.Is(query.From+1, "PARSER", "SYSTEM") {
		query.From++
	}
	if query.Empty() {
		return nil, nil
	}
	for b.Is(query.From-1, "(") {
		query.From--
	}
	before := len(b.Plan.Substitutions)
	meetsKeys := slices.ContainsFunc(define.AddedKeys, func(key schema.ForeignKey) bool { return name.Crosses(key, b.Plan.Database.Table(key.Parent)) })
	if name.Whole() && !name.Temporary && !meetsKeys && judgeDefinition(b, query, name) == nil {
		define.ReadsRows = true
		return nil, nil
	}
	b.Plan.Substitutions, b.Defining = b.Plan.Substitutions[:before], true
	if err := judgeDefinition(b, query, draft.TableName{Table: schema.NewTemporary(""), Spelled: name.Spelled}); err != nil {
		return nil, err
	}
	if !name.Holders.Has(schema.Home) {
		return nil, wire.Refuse("this query in the definition of "+name.Spelled, "its shard cannot see the rows", "create the table, then insert them")
	}
	for i := range syntax.TableNames(b.Statement, query) {
		if !name.Whole() && b.Plan.Database.Table(b.Name(b.EndOfName(i)-1)).Whole() {
			define.Model = schema.Only(schema.Home)
		}
		if name.Temporary && name.Definition == nil && strings.EqualFold(b.Name(i), name.Spelled) {
			return nil, wire.Refuse("a temporary table that is filled from the table which it hides",
				"it is made before its query runs", "give it another name")
		}
	}
	verb, options := "INSERT", syntax.Span(rest.From, query.From)
	if b.Find(options, "IGNORE") < options.To {
		verb = "INSERT IGNORE"
	} else if b.Find(options, "REPLACE") < options.To {
		verb = "REPLACE"
	}
	if name.Definition == nil {
		head := plan.SQL("%s INTO %s.%s", verb, sqltext.QuoteName(b.Plan.Database.Name), sqltext.QuoteName(name.Spelled))
		define.Fill = &plan.Fill{Head: head, Query: plan.Source(withoutParentheses(b.SQL, query))}
	} else if b.HasPhrase(1, "OR", "REPLACE") {
		if err := checkGatherable(b, withoutParentheses(b.SQL, query)); err != nil {
			return nil, err
		}
	}
	return []syntax.Edit{syntax.Replace(query, withoutRows(b.SQL, withoutParentheses(b.SQL, query)))}, nil
}

// checkGatherable returns the refusal that a query may meet, which for OR REPLACE must come before the old table is dropped.
func checkGatherable(b *draft.Builder, query sqltext.Span) error {
	var s sqltext.Statement
	if err := s.Read(b.Source(query), b.Dialect); err != nil {
		return err
	}
	alone := draft.New(&s, b.Catalog, b.Session)
	alone.Gathers = true
	if _, err := b.Build(alone); wire.Code(draft.Final(err)) == mysql.ER_NOT_SUPPORTED_YET {
		return draft.Final(err)
	}
	return nil
}

func withoutParentheses(s *syntax.SQL, query sqltext.Span) sqltext.Span {
	for s.Is(query.From, "(") && s.After(query.From) == query.To {
		query = s.Inside(query.From)
	}
	return query
}

// withoutRows avoids a derived table where it can, since that loses the columns' defaults.
func withoutRows(s *syntax.SQL, query sqltext.Span) plan.Template {
	unlimited := syntax.Span(query.From, s.Find(query, "LIMIT"))
	if s.Is(query.From, "SELECT", "WITH") && s.Find(unlimited, "FOR", "LOCK", "OFFSET", "FETCH") == unlimited.To {
		return plan.Wrap(" ", plan.Source(unlimited), " LIMIT 0")
	}
	return plan.Wrap(" SELECT * FROM (", plan.Source(query), ") AS source WHERE FALSE")
}

// judgeDefinition checks that the query of a new table or view needs only the shard that it is made on.
func judgeDefinition(b *draft.Builder, query sqltext.Span, name draft.TableName) error {
	if _, err := screen.JudgeTokens(b, query, name.Holders, false); err != nil {
		return wire.Refuse("this query in the definition of "+name.Spelled,
			"it reads the session, or rows that the shard on which it is made cannot see", "run the query itself instead")
	}
	return nil
}
