package gather

import (
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// expand returns the statement in other words if it has views to write out, or a CTE to rename or repeat.
func expand(g *gatherer) (plan.Action, error) {
	edits, err := renameCapturingCTE(g.Query)
	if edits == nil && err == nil {
		edits, err = expandViews(g)
	}
	if edits == nil && err == nil && !g.Dialect.MariaDB {
		edits, err = repeatCTE(g.Query)
	}
	if edits == nil || err != nil {
		return nil, err
	}
	return &plan.Expand{SQL: syntax.Splice(g.All(), g.Labels(edits...), edits)}, nil
}

// renameCapturingCTE gives another name to a CTE that would take the place of a view's table, once the view is written out.
// Qualifying the table would not do, since the shards get it without its database.
func renameCapturingCTE(q *resolve.Query) (edits []syntax.Edit, err error) {
	first := slices.IndexFunc(q.CTEs, func(cte *resolve.CTE) bool {
		return slices.ContainsFunc(q.Sources, func(src *resolve.Source) bool { return isViewOf(src, cte.Name) })
	})
	if first < 0 {
		return nil, nil
	}
	old := q.CTEs[first].Name
	name := fmt.Sprint("shardgate_cte_", len(q.Text), "_", q.CTEs[first].At)
	for _, cte := range q.CTEs {
		switch {
		case cte.Name != old:
		case !q.MayDefineCTE(cte.At):
			return nil, draft.RefuseCTEName(old)
		default:
			edits = append(edits, syntax.Replace(syntax.Span(cte.At, cte.At+1), plan.SQL(" %s ", name)))
		}
	}
	for _, src := range q.Sources {
		if src.CTE != nil && src.CTE.Name == old {
			edits = append(edits, replaceMention(q.SQL, src, aliased(name, src)))
		}
	}
	return edits, nil
}

// isViewOf reports whether a source is a view that is to be written out, and that reads a table or a view of some name.
func isViewOf(src *resolve.Source, name string) bool {
	if view := src.Definition(); view == nil || view.Query == "" {
		return false
	}
	return slices.ContainsFunc(draft.BasesOf(src.Database, src.Table), func(base *schema.Table) bool { return strings.EqualFold(base.Name(), name) })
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
			return nil, wire.Refuse("a CTE that is used twice and changes from call to call, over several shards",
				"each use would compute it anew", "use it once")
		}
		columns := query.From - 1
		for i := columns - 1; q.Is(query.From-2, ")") && !q.Is(columns, "("); i-- {
			columns = i
		}
		for _, use := range uses[1:] {
			name := fmt.Sprint("shardgate_cte_", len(q.Tokens), "_", use.At)
			rename := func(src *resolve.Source) syntax.Edit {
				return replaceMention(q.SQL, src, aliased(name, src))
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
func replaceMention(s *syntax.SQL, src *resolve.Source, table plan.Template) syntax.Edit {
	whole := s.MentionOf(src.TableRef).Whole()
	if s.Is(src.At-1, "TABLE") {
		whole.From, table = whole.From-1, plan.Wrap(" SELECT * FROM", table, "")
	}
	return syntax.Replace(whole, table)
}

// aliased returns a table under the name of a source.
func aliased(table string, src *resolve.Source) plan.Template {
	return plan.SQL(" %s AS %s", table, sqltext.QuoteName(src.Alias))
}
