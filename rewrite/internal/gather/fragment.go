package gather

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/physical"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/route"
	"shardgate/rewrite/internal/syntax"
)

// Guesses of a fragment's rows.
const (
	guessAll      = 1e9
	guessFiltered = 1e6
	guessGroups   = 1e5
	guessEqual    = 1e4
	guessIndexed  = 100
)

// addTable adds the fragment that selects the rows of one mention.
func (g *gatherer) addTable(src *resolve.Source) {
	f, p, m := g.newFragment(src), g.portion(src), g.MentionOf(src.TableRef)
	c := g.addCopy(&f, src)
	verb, selected := "SELECT ", []string{"1"}
	if g.ignoresRepeats(src) {
		verb = "SELECT DISTINCT "
	}
	for i, column := range c.Columns {
		selected = append(selected[:i], column.Export(syntax.Qualified(src.Alias, column), false))
	}
	for _, column := range p.fetched {
		selected = append(selected, column.Export("DEFAULT("+syntax.Qualified(src.Alias, column)+")", false))
	}
	f.Partials, f.Hidden = p.fetched, true
	f.SQL = plan.Join(
		plan.SQL("%s%s FROM ", verb, strings.Join(selected, ", ")), tableAs(g.SQL, src, src.Alias), plan.Wrap(" ", plan.Source(m.Hints), " WHERE "),
		g.conditionsFor(src, src.Alias), g.partners(src), route.OwnedAnd(src), plan.Template{{Kind: plan.Bounds}}, g.firstRows(&f, src),
		plan.Template{{Text: " LIMIT "}, {Kind: plan.RowLimit}}, p.lock)
	f.Guess = g.guess(src)
	if f.Exists || !f.Limit.Count.Empty() {
		f.Guess = min(f.Guess, guessIndexed)
	}
	g.result.Fragments = append(g.result.Fragments, f)
	g.edits = append(g.edits, replaceMention(g.SQL, src, " "+c.Name+" AS "+sqltext.QuoteName(src.Alias)))
}

func tableAs(s *syntax.SQL, src *resolve.Source, alias string) plan.Template {
	return plan.Join(physical.StoredName(src.Table, src.Spelled), plan.Wrap(" ", plan.Source(s.MentionOf(src.TableRef).Partitions), " AS "+sqltext.QuoteName(alias)))
}

// conditionsFor returns a source's filters under an alias, each followed by AND.
func (g *gatherer) conditionsFor(src *resolve.Source, alias string) (t plan.Template) {
	for _, f := range g.portion(src).filters {
		var edits []syntax.Edit
		for i, at := range f.references {
			edits = append(edits, syntax.Replace(syntax.Span(at, g.EndOfName(at)), plan.SQL(" %s", syntax.Qualified(alias, f.columns[i]))))
		}
		t = append(t, plan.Wrap("(", syntax.Splice(f.span, edits), ") AND ")...)
	}
	return t
}

// partners does on each shard the joins that it can, so that rows which they reject stay there.
// A locking read must not rely on them, as a subquery would read an older snapshot.
func (g *gatherer) partners(src *resolve.Source) (t plan.Template) {
	const alias = schema.OwnPrefix + "partner"
	for _, l := range g.portion(src).links {
		other := l.to.Table
		beside := other.Rule.Global || other.Whole() && src.Table.Whole() && other.Holders == src.Table.Holders ||
			l.column == src.Table.Key && l.to.Column == other.Key && other.ColocatedWith(src.Table) &&
				(other.Split == nil || other.SplitAlike(src.Table) && other.IsSoleKey(other.Key) && src.Table.IsSoleKey(l.column))
		if beside && l.to.Database == src.Database && g.portion(l.to.Source).filters != nil && !g.result.Locks {
			t = plan.Join(t, plan.Wrap("EXISTS (SELECT 1 FROM ", tableAs(g.SQL, l.to.Source, alias), " WHERE "), g.conditionsFor(l.to.Source, alias),
				plan.SQL("%s = %s) AND ", syntax.Qualified(alias, l.to.Column), syntax.Qualified(src.Alias, l.column)))
		}
	}
	return t
}

// ignoresRepeats reports whether one of several equal rows of a source is as good as all, and whether there may be several.
func (g *gatherer) ignoresRepeats(src *resolve.Source) bool {
	s, p := src.Block, g.portion(src)
	return s.Node != nil && s.Node.Kind == ast.SelectStmtKindSelect && (s.Use != resolve.EveryRow || s.Node.Distinct) && s.IsRowByRow() && p.lock == nil && g.isSteady(g.BlockSpan(s)) &&
		!slices.ContainsFunc(p.copy.Columns, func(c *schema.Column) bool { return !resolve.CanBeCursor(c) || c.AutoIncrement }) && len(g.uniquesOf(src)) == 0
}

// firstRows notes if only the first rows of each shard can matter, and returns the ORDER BY that makes them the first.
// That needs each of the source's rows which passes its filters to give the block at least one.
func (g *gatherer) firstRows(f *plan.Fragment, src *resolve.Source) plan.Template {
	s := src.Block
	n, order, limit := s.Node, s.Order, s.Limit
	if src.Nullable || g.portion(src).filtered || s.Aggregates || s.Windows || s.Opaque || s.Natural || !g.pushes || g.Plan.Leaves != nil && g.Plan.Leaves.FoundRows ||
		n != nil && (n.Kind != ast.SelectStmtKindSelect || n.Distinct || n.GroupBy != nil || n.Having != nil) ||
		slices.ContainsFunc(s.Sources, func(other *resolve.Source) bool { return other != src && !other.Nullable }) {
		return nil
	}
	whole := g.BlockSpan(s)
	if f.Exists = s.Use == resolve.Existence && limit == nil; limit == nil {
		return nil
	}
	var items []plan.Template
	if order != nil {
		spans := g.Items(g.ClauseIn(whole, "ORDER"))
		for i, item := range order.Items {
			if len(spans) != len(order.Items) {
				return nil
			}
			tokens := orderedBy(g.Query, s, item.Expr, spans[i])
			if tokens.Empty() || !g.isOver(tokens, []*resolve.Source{src}) || g.HasSubquery(tokens) {
				return nil
			}
			items = append(items, syntax.Direction(plan.Source(tokens), item.Desc))
		}
	}
	if found, ok := g.Limit(g.ClauseIn(whole, "LIMIT")); ok {
		f.Limit = found
	}
	return syntax.List(" ORDER BY ", items)
}

// orderedBy returns the expression that an item of ORDER BY or GROUP BY stands for, or an empty span if that is not sure.
func orderedBy(q *resolve.Query, s *resolve.Scope, e ast.ExprNode, tokens sqltext.Span) sqltext.Span {
	starred := slices.ContainsFunc(s.Fields, func(field *ast.SelectField) bool { return field.WildCard != nil })
	matches := func(*ast.SelectField, int) bool { return false }
	switch n := syntax.Bare(e).(type) {
	case *ast.PositionExpr:
		if q.Guard(tokens.From); starred || tokens.To != tokens.From+1 {
			return sqltext.Span{}
		}
		position := q.Name(tokens.From)
		matches = func(_ *ast.SelectField, i int) bool { return position == strconv.Itoa(i+1) }
	case *ast.ColumnNameExpr:
		if n.Name.Table.O != "" {
			break
		}
		if s.HasAlias("?") || starred && (countHaving(s, n.Name.Name.O) > 1 || countHaving(s, n.Name.Name.O) == 1 && s.HasAlias(n.Name.Name.L)) {
			return sqltext.Span{}
		}
		matches = func(field *ast.SelectField, _ int) bool {
			return strings.EqualFold(syntax.NameOf(field), n.Name.Name.O)
		}
	}
	found := 0
	for i, field := range s.Fields {
		if matches(field, i) {
			tokens, found = q.ValueSpan(field), found+1
		}
	}
	if found > 1 || q.ReferencesIn(tokens) == nil { // the latter is a constant, which the shards could take for a position
		return sqltext.Span{}
	}
	return tokens
}

// countHaving counts the sources of a block that may have a column.
func countHaving(s *resolve.Scope, name string) (n int) {
	for _, src := range s.Sources {
		if src.Definition() == nil || src.Definition().Column(name) != nil {
			n++
		}
	}
	return n
}

func (g *gatherer) guess(src *resolve.Source) float64 {
	rows := guessAll
	for _, f := range g.portion(src).filters {
		switch {
		case f.equals == nil:
			rows = min(rows, guessFiltered)
		case isIndexed(src, f.equals):
			rows = min(rows, guessIndexed)
		default:
			rows = min(rows, guessEqual)
		}
	}
	if !src.Sharded() { // it would be, if it were large
		rows /= 100
	}
	return rows
}

func isIndexed(src *resolve.Source, column *schema.Column) bool {
	return column == src.Table.Key || slices.ContainsFunc(src.Definition().Indexes, func(index []string) bool { return len(index) > 0 && index[0] == column.Name })
}

// link gives a fragment the links of its sources, once all have their places.
func (g *gatherer) link(f *plan.Fragment, owner *resolve.Source) {
	sources := []*resolve.Source{owner}
	if collapsed := g.portion(owner).collapsed; collapsed != nil {
		sources = collapsed.sources
	}
	for _, src := range sources {
		for _, l := range g.portion(src).links {
			other := g.portion(l.to.Source)
			if other.copy == nil || other.fragment == g.portion(src).fragment || !slices.Contains(other.copy.Columns, l.to.Column) {
				continue
			}
			link := plan.Link{
				SQL: syntax.Qualified(src.Alias, l.column), Column: l.column, Indexed: isIndexed(src, l.column),
				Fragment: other.fragment, Position: other.offset + slices.Index(other.copy.Columns, l.to.Column),
			}
			if src.Reach == f.Reach {
				link.Keyed = src.Table.KeyedBy(l.column)
			}
			f.Links = append(f.Links, link)
		}
	}
}
