package rewrite

import (
	"fmt"
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// expand returns the statement in other words if it has views to write out, or a CTE to repeat.
func (g *gatherer) expand() (plan.Action, error) {
	edits, err := g.expandViews()
	if edits == nil && err == nil && !g.Dialect.MariaDB {
		edits, err = g.repeatCTE()
	}
	if edits == nil || err != nil {
		return nil, err
	}
	return &plan.Expand{SQL: splice(g.All(), g.labels(edits...), edits)}, nil
}

func (g *gatherer) expandViews() (edits []edit, err error) {
	for _, src := range g.sources {
		view := src.definition()
		if view == nil || view.Query == "" {
			continue
		}
		query, err := g.viewQuery(src)
		if err != nil {
			return nil, err
		}
		table := fmt.Sprintf(" (%s) AS %s", query, sqltext.QuoteName(src.alias))
		if !g.Dialect.MariaDB { // which keeps a view's column list apart from its query
			var names []string
			for _, column := range view.Columns {
				names = append(names, column.Name)
			}
			table += " (" + quoteAll(names) + ")"
		}
		edits = append(edits, g.replaceMention(src, table))
	}
	return edits, nil
}

// viewQuery returns a view's query, if it would mean in the statement what it means in the view.
func (g *gatherer) viewQuery(src *source) (string, error) {
	var s sqltext.Statement
	query := src.definition().Query
	_ = s.Read([]byte(query), sqltext.Dialect{}) // the catalog has read it
	isShadowed := func(other *source) bool {
		return other.cte != nil && (&planner{Statement: &s}).refersTo(s.All(), other.cte.name)
	}
	if g.portion(src).target || slices.ContainsFunc(g.sources, isShadowed) || src.database.Name != g.session.Database && !g.qualifyTables(&s, src.database, &query) ||
		!sqltext.IsASCII(s.Text) && g.Dialect.Mode&sqltext.UTF8 == 0 || g.Dialect.Mode&sqltext.NoBackslashEscapes != 0 && slices.Contains(s.Text, '\\') {
		return "", src.table.Unusable
	}
	for _, base := range basesOf(src.database, src.table) {
		if err := g.checkNotHidden(src.database, base, "the view "+src.spelled); err != nil {
			return "", err
		}
	}
	if g.Dialect.MariaDB && s.Find(s.All(), "ORDER") < len(s.Tokens) && s.Find(s.All(), "LIMIT") == len(s.Tokens) {
		query += " LIMIT " + sqltext.NoLimit // or it would ignore the order
	}
	return query, nil
}

// qualifyTables puts a database's name before its tables in a query.
func (g *gatherer) qualifyTables(s *sqltext.Statement, d *schema.Database, query *string) bool {
	names := tableNames(s, s.All())
	for i, t := range slices.Backward(s.Tokens) {
		if names[i] && !s.Is(i+1, ".", "(") && d.Table(s.Name(i)).Definition != nil {
			*query = (*query)[:t.Start] + sqltext.QuoteName(d.Name) + "." + (*query)[t.Start:]
		}
	}
	return s.Find(s.All(), "WITH") == len(s.Tokens)
}

// repeatCTE gives each use of one CTE a definition of its own. MySQL cannot open a temporary table twice in a statement.
func (g *gatherer) repeatCTE() (edits []edit, err error) {
	for _, first := range slices.Backward(g.sources) {
		if first.cte == nil {
			continue
		}
		query := span(first.cte.query, g.After(first.cte.query))
		var inside, recursions, uses []*source
		for _, src := range g.sources {
			switch isInside := query.Contains(span(src.at, src.at+1)); {
			case src.cte == first.cte && isInside:
				recursions = append(recursions, src)
			case src.cte == first.cte:
				uses = append(uses, src)
			case isInside:
				inside = append(inside, src)
			}
		}
		if len(uses) < 2 || inside == nil {
			continue
		}
		if g.Calls(query, sqltext.Volatile) || !g.Is(query.From, "(") || !g.Is(query.From-1, "AS") {
			return nil, wire.Refuse("a CTE that is used twice and changes from call to call, over several shards", "each use would compute it anew", "use it once")
		}
		columns := query.From - 1
		for i := columns - 1; g.Is(query.From-2, ")") && !g.Is(columns, "("); i-- {
			columns = i
		}
		for _, use := range uses[1:] {
			name := fmt.Sprint("shardgate_cte_", len(g.Tokens), "_", use.at)
			rename := func(src *source) edit { return g.replaceMention(src, " "+name+" AS "+sqltext.QuoteName(src.alias)) }
			var renamed []edit
			for _, src := range recursions {
				renamed = append(renamed, rename(src))
			}
			edits = append(edits, rename(use), insertion(query.To, plan.Wrap(", "+name, splice(span(columns, query.To), renamed), "")))
		}
		return edits, nil
	}
	return nil, nil
}

// replaceMention puts another table in the place of a source, with its alias and index hints.
func (p *planner) replaceMention(src *source, table string) edit {
	whole := p.mentionOf(src).whole()
	if p.Is(src.at-1, "TABLE") {
		whole.From, table = whole.From-1, " SELECT * FROM"+table
	}
	return edit{whole, plan.Template{{Text: table}}}
}
