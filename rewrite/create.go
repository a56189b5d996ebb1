package rewrite

import (
	"cmp"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

func (p *planner) createTable(at int) (plan.Action, error) {
	define, name, err := p.define(plan.Create, at)
	if err != nil {
		return nil, err
	}
	define.RestartsIDs = true
	rest := span(name.to, len(p.Tokens))
	if err := p.checkStorage(rest); err != nil {
		return nil, err
	}
	if like := p.Skip(rest.From, "("); p.Is(like, "LIKE") {
		model, err := p.tableAt(like + 1)
		if err != nil {
			return nil, err
		}
		if p.nameOfPart(model, firstPartName); model.Whole() && model.Holders != name.Holders {
			return nil, wire.Refuse("CREATE TABLE ... LIKE "+model.spelled, "it is not on the new table's shards", "write out its definition")
		}
	}
	emptied, err := p.createSelect(define, name, rest)
	if err != nil {
		return nil, err
	}
	var clauses []sqltext.Span
	if p.Is(rest.From, "(") && !p.Is(rest.From+1, "SELECT", "WITH", "TABLE", "(") {
		clauses = p.Split(p.Inside(rest.From))
	}
	final, trial, err := p.foreignKeys(define, clauses)
	if err != nil {
		return nil, err
	}
	named, err := p.nameConstraints(define, clauses)
	if err != nil {
		return nil, err
	}
	p.plan.Direct = splice(p.All(), final, emptied, named)
	define.Trial = plan.Gap{Before: plan.SQL("CREATE TABLE"), After: splice(rest, trial, emptied)}
	options := rest
	if clauses != nil {
		options.From = p.After(rest.From)
	}
	if !p.Is(p.Skip(rest.From, "("), "LIKE") && !p.namesCollation(options) {
		define.Collate = plan.Gap{Before: splice(span(0, options.From), final, named), After: splice(options, emptied)}
	}
	return define, nil
}

// namesCollation reports whether a table's options, which a query may follow, settle its character set.
func (p *planner) namesCollation(options sqltext.Span) bool {
	return p.Is(p.Find(options, "CHARSET", "CHARACTER", "CHAR", "COLLATE", "SELECT"), "CHARSET", "CHARACTER", "CHAR", "COLLATE")
}

// checkStorage refuses the table options that point at other databases, servers or folders.
func (p *planner) checkStorage(options sqltext.Span) error {
	for i := options.From; i < options.To; i++ {
		engine := strings.ToUpper(p.Name(p.Skip(i+1, "=")))
		if p.Is(i, "ENGINE") && slices.Contains([]string{"MERGE", "MRG_MYISAM", "FEDERATED", "CONNECT", "SPIDER"}, engine) ||
			p.Is(i, "DIRECTORY") && p.Is(i-1, "DATA", "INDEX") && p.At(p.Skip(i+1, "=")).Kind == sqltext.String {
			return wire.Refuse("tables whose rows are kept elsewhere", "they reach past the logical database", "use ENGINE=InnoDB, in the default folder")
		}
	}
	return nil
}

// createSelect plans the query of CREATE TABLE, if it has one. Unless one shard can do all, the edits make the table empty, and an INSERT fills it.
func (p *planner) createSelect(define *plan.Define, name tableName, rest sqltext.Span) ([]edit, error) {
	query := rest
	for !query.Empty() && !p.Is(query.From, "SELECT", "TABLE", "WITH") || p.Is(query.From, "WITH") && p.Is(query.From+1, "PARSER", "SYSTEM") {
		query.From++
	}
	if query.Empty() {
		return nil, nil
	}
	for p.Is(query.From-1, "(") {
		query.From--
	}
	before := len(p.plan.Substitutions)
	if name.Whole() && !name.Temporary && p.judgeDefinition(query, name) == nil {
		define.ReadsRows = true
		return nil, nil
	}
	p.plan.Substitutions, p.defining = p.plan.Substitutions[:before], true
	if err := p.judgeDefinition(query, tableName{Table: schema.NewTemporary(""), spelled: name.spelled}); err != nil || name.Whole() && !name.Holders.Has(schema.Home) {
		return nil, cmp.Or(err, error(wire.Refuse("this query in the definition of "+name.spelled, "its shard cannot see the rows", "create the table, then insert them")))
	}
	for i := range tableNames(p.Statement, query) {
		if name.Temporary && name.Definition == nil && strings.EqualFold(p.Name(i), name.spelled) {
			return nil, wire.Refuse("a temporary table that is filled from the table which it hides", "it is made before its query runs", "give it another name")
		}
	}
	verb, options := "INSERT", span(rest.From, query.From)
	if p.Find(options, "IGNORE") < options.To {
		verb = "INSERT IGNORE"
	} else if p.Find(options, "REPLACE") < options.To {
		verb = "REPLACE"
	}
	if name.Definition == nil {
		define.Fill = &plan.Fill{Head: plan.SQL("%s INTO %s.%s", verb, sqltext.QuoteName(p.plan.Database.Name), sqltext.QuoteName(name.spelled)), Query: plan.Source(query)}
	}
	return []edit{{query, p.withoutRows(query)}}, nil
}

// withoutRows avoids a derived table where it can, since that loses the columns' defaults.
func (p *planner) withoutRows(query sqltext.Span) plan.Template {
	unlimited := span(query.From, p.Find(query, "LIMIT"))
	if p.Is(query.From, "SELECT", "WITH") && p.Find(unlimited, "FOR", "LOCK", "OFFSET", "FETCH") == unlimited.To {
		return plan.Wrap(" ", plan.Source(unlimited), " LIMIT 0")
	}
	return plan.Wrap(" SELECT * FROM (", plan.Source(query), ") AS source WHERE FALSE")
}

// judgeDefinition checks that the query of a new table or view needs only the shard that it is made on.
func (p *planner) judgeDefinition(query sqltext.Span, name tableName) error {
	if _, err := p.judgeTokens(query, name.Holders, false); err != nil {
		return wire.Refuse("this query in the definition of "+name.spelled,
			"it reads the session, or rows that the shard on which it is made cannot see", "run the query itself instead")
	}
	return nil
}
