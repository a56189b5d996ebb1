package gather

import (
	"fmt"
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// expand returns the statement in other words if it has views to write out, or a CTE to repeat.
func expand(g *gatherer) (plan.Action, error) {
	edits, err := expandViews(g)
	if edits == nil && err == nil && !g.Dialect.MariaDB {
		edits, err = repeatCTE(g.Query)
	}
	if edits == nil || err != nil {
		return nil, err
	}
	return &plan.Expand{SQL: syntax.Splice(g.All(), g.Labels(edits...), edits)}, nil
}

func expandViews(g *gatherer) (edits []syntax.Edit, err error) {
	for _, src := range g.Sources {
		view := src.Definition()
		if view == nil || view.Query == "" {
			continue
		}
		query, err := viewQuery(g, src)
		if err != nil {
			return nil, err
		}
		table := fmt.Sprintf(" (%s) AS %s", query, sqltext.QuoteName(src.Alias))
		if !g.Dialect.MariaDB { // which keeps a view's column list apart from its query
			var names []string
			for _, column := range view.Columns {
				names = append(names, column.Name)
			}
			table += " (" + sqltext.QuoteNames(names) + ")"
		}
		edits = append(edits, replaceMention(g.SQL, src, table))
	}
	return edits, nil
}

// viewQuery returns a view's query, if it would mean in the statement what it means in the view.
func viewQuery(g *gatherer, src *resolve.Source) (string, error) {
	var s sqltext.Statement
	query := src.Definition().Query
	_ = s.Read([]byte(query), sqltext.Dialect{}) // the catalog has read it
	isShadowed := func(other *resolve.Source) bool {
		return other.CTE != nil && syntax.New(&s).RefersTo(s.All(), other.CTE.Name)
	}
	if g.portion(src).target || slices.ContainsFunc(g.Sources, isShadowed) || src.Database.Name != g.Session.Database && !qualifyTables(g.SQL, &s, src.Database, &query) ||
		!sqltext.IsASCII(s.Text) && g.Dialect.Mode&sqltext.UTF8 == 0 || g.Dialect.Mode&sqltext.NoBackslashEscapes != 0 && slices.Contains(s.Text, '\\') {
		return "", src.Table.Unusable
	}
	for _, base := range draft.BasesOf(src.Database, src.Table) {
		if err := g.CheckNotHidden(src.Database, base, "the view "+src.Spelled); err != nil {
			return "", err
		}
	}
	if g.Dialect.MariaDB && s.Find(s.All(), "ORDER") < len(s.Tokens) && syntax.New(&s).FindKeyword(s.All(), "LIMIT") == len(s.Tokens) {
		query += " LIMIT " + sqltext.NoLimit // or it would ignore the order
	}
	return query, nil
}

// qualifyTables puts a database's name before its tables in a query.
func qualifyTables(sql *syntax.SQL, s *sqltext.Statement, d *schema.Database, query *string) bool {
	names := syntax.TableNames(s, s.All())
	for i, t := range slices.Backward(s.Tokens) {
		if names[i] && !s.Is(i+1, ".", "(") && d.Table(s.Name(i)).Definition != nil {
			*query = (*query)[:t.Start] + sqltext.QuoteName(d.Name) + "." + (*query)[t.Start:]
		}
	}
	return s.Find(s.All(), "WITH") == len(s.Tokens)
}

// repeatCTE gives each use of one CTE a definition of its own. MySQL cannot open a temporary table twice in a statement.
func repeatCTE(q *resolve.Query) (edits []syntax.Edit, err error) {
	for _, first := range slices.Backward(q.Sources) {
		if first.CTE == nil {
			continue
		}
		query := syntax.Span(first.CTE.Open, q.After(first.CTE.Open))
		var inside, recursions, uses []*resolve.Source
		for _, src := range q.Sources {
			switch isInside := query.Contains(syntax.Span(src.At, src.At+1)); {
			case src.CTE == first.CTE && isInside:
				recursions = append(recursions, src)
			case src.CTE == first.CTE:
				uses = append(uses, src)
			case isInside:
				inside = append(inside, src)
			}
		}
		if len(uses) < 2 || inside == nil {
			continue
		}
		if q.Calls(query, sqltext.Volatile) || !q.Is(query.From, "(") || !q.Is(query.From-1, "AS") {
			return nil, wire.Refuse("a CTE that is used twice and changes from call to call, over several shards", "each use would compute it anew", "use it once")
		}
		columns := query.From - 1
		for i := columns - 1; q.Is(query.From-2, ")") && !q.Is(columns, "("); i-- {
			columns = i
		}
		for _, use := range uses[1:] {
			name := fmt.Sprint("shardgate_cte_", len(q.Tokens), "_", use.At)
			rename := func(src *resolve.Source) syntax.Edit {
				return replaceMention(q.SQL, src, " "+name+" AS "+sqltext.QuoteName(src.Alias))
			}
			var renamed []syntax.Edit
			for _, src := range recursions {
				renamed = append(renamed, rename(src))
			}
			edits = append(edits, rename(use), syntax.Insertion(query.To, plan.Wrap(", "+name, syntax.Splice(syntax.Span(columns, query.To), renamed), "")))
		}
		return edits, nil
	}
	return nil, nil
}

// replaceMention puts another table in the place of a source, with its alias and index hints.
func replaceMention(s *syntax.SQL, src *resolve.Source, table string) syntax.Edit {
	whole := s.MentionOf(src.TableRef).Whole()
	if s.Is(src.At-1, "TABLE") {
		whole.From, table = whole.From-1, " SELECT * FROM"+table
	}
	return syntax.Replace(whole, plan.Template{{Text: table}})
}
