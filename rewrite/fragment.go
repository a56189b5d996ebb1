package rewrite

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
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
func (g *gatherer) addTable(src *source) {
	f, p, m := g.newFragment(src), g.portion(src), g.mentionOf(src)
	c := g.addCopy(&f, src)
	verb, selected := "SELECT ", []string{"1"}
	if g.ignoresRepeats(src) {
		verb = "SELECT DISTINCT "
	}
	for i, column := range c.Columns {
		selected = append(selected[:i], column.Export(qualified(src.alias, column), false))
	}
	for _, column := range p.fetched {
		selected = append(selected, column.Export("DEFAULT("+qualified(src.alias, column)+")", false))
	}
	f.Partials, f.Hidden = p.fetched, true
	f.SQL = plan.Join(
		plan.SQL("%s%s FROM ", verb, strings.Join(selected, ", ")), g.tableAs(src, src.alias), plan.Wrap(" ", plan.Source(m.hints), " WHERE "),
		g.conditionsFor(src, src.alias), g.partners(src), ownedAnd(src), plan.Template{{Kind: plan.Bounds}}, g.top(&f, src),
		plan.Template{{Text: " LIMIT "}, {Kind: plan.RowLimit}}, p.lock)
	f.Guess = g.guess(src)
	if f.Exists || !f.Limit.Count.Empty() {
		f.Guess = min(f.Guess, guessIndexed)
	}
	g.result.Fragments = append(g.result.Fragments, f)
	g.edits = append(g.edits, g.replaceMention(src, " "+c.Name+" AS "+sqltext.QuoteName(src.alias)))
}

func (g *gatherer) tableAs(src *source, alias string) plan.Template {
	return plan.Join(storedName(src.table, src.spelled), plan.Wrap(" ", plan.Source(g.mentionOf(src).partitions), " AS "+sqltext.QuoteName(alias)))
}

// conditionsFor returns a source's filters under an alias, each followed by AND.
func (g *gatherer) conditionsFor(src *source, alias string) (t plan.Template) {
	for _, f := range g.portion(src).filters {
		var edits []edit
		for i, at := range f.references {
			edits = append(edits, edit{span(at, g.endOfName(at)), plan.SQL(" %s", qualified(alias, f.columns[i]))})
		}
		t = append(t, plan.Wrap("(", splice(f.span, edits), ") AND ")...)
	}
	return t
}

// partners does on each shard the joins that it can, so that rows which they reject stay there.
// A locking read must not rely on them, as a subquery would read an older snapshot.
func (g *gatherer) partners(src *source) (t plan.Template) {
	const alias = schema.OwnPrefix + "partner"
	for _, l := range g.portion(src).links {
		other := l.to.table
		beside := other.Rule.Global || other.Whole() && src.table.Whole() && other.Holders == src.table.Holders ||
			l.column == src.table.Key && l.to.column == other.Key && other.ColocatedWith(src.table) &&
				(other.Split == nil || other.SplitAlike(src.table) && other.IsSoleKey(other.Key) && src.table.IsSoleKey(l.column))
		if beside && l.to.database == src.database && g.portion(l.to.source).filters != nil && !g.result.Locks {
			t = plan.Join(t, plan.Wrap("EXISTS (SELECT 1 FROM ", g.tableAs(l.to.source, alias), " WHERE "), g.conditionsFor(l.to.source, alias),
				plan.SQL("%s = %s) AND ", qualified(alias, l.to.column), qualified(src.alias, l.column)))
		}
	}
	return t
}

// ignoresRepeats reports whether one of several equal rows of a source is as good as all, and whether there may be several.
func (g *gatherer) ignoresRepeats(src *source) bool {
	s, p := src.block, g.portion(src)
	return s.node != nil && s.node.Kind == ast.SelectStmtKindSelect && (s.use != everyRow || s.node.Distinct) && s.isRowByRow() && p.lock == nil && g.isSteady(g.blockSpan(s)) &&
		!slices.ContainsFunc(p.copy.Columns, func(c *schema.Column) bool { return !canBeCursor(c) || c.AutoIncrement }) && len(g.uniquesOf(src)) == 0
}

// top notes if only the first rows of each shard can matter, and returns the ORDER BY that makes them the first.
// That needs each of the source's rows which passes its filters to give the block at least one.
func (g *gatherer) top(f *plan.Fragment, src *source) plan.Template {
	s := src.block
	n, order, limit := s.node, s.order, s.limit
	if src.nullable || g.portion(src).filtered || s.aggregates || s.windows || s.opaque || s.natural || !g.pushes || g.plan.Leaves != nil && g.plan.Leaves.FoundRows ||
		n != nil && (n.Kind != ast.SelectStmtKindSelect || n.Distinct || n.GroupBy != nil || n.Having != nil) ||
		slices.ContainsFunc(s.sources, func(other *source) bool { return other != src && !other.nullable }) {
		return nil
	}
	whole := g.blockSpan(s)
	if f.Exists = s.use == existence && limit == nil; limit == nil {
		return nil
	}
	var items []plan.Template
	if order != nil {
		spans := g.items(g.clauseIn(whole, "ORDER"))
		for i, item := range order.Items {
			if len(spans) != len(order.Items) {
				return nil
			}
			tokens := g.orderedBy(s, item.Expr, spans[i])
			if tokens.Empty() || !g.isOver(tokens, []*source{src}) || g.hasSubquery(tokens) {
				return nil
			}
			items = append(items, direction(plan.Source(tokens), item.Desc))
		}
	}
	if found, ok := g.limit(g.clauseIn(whole, "LIMIT")); ok {
		f.Limit = found
	}
	return list(" ORDER BY ", items)
}

// orderedBy returns the expression that an item of ORDER BY or GROUP BY stands for, or an empty span if that is not sure.
func (g *gatherer) orderedBy(s *scope, e ast.ExprNode, tokens sqltext.Span) sqltext.Span {
	starred := slices.ContainsFunc(s.fields, func(field *ast.SelectField) bool { return field.WildCard != nil })
	matches := func(*ast.SelectField, int) bool { return false }
	switch n := bare(e).(type) {
	case *ast.PositionExpr:
		if g.guard(tokens.From); starred || tokens.To != tokens.From+1 {
			return sqltext.Span{}
		}
		position := g.Name(tokens.From)
		matches = func(_ *ast.SelectField, i int) bool { return position == strconv.Itoa(i+1) }
	case *ast.ColumnNameExpr:
		if n.Name.Table.O != "" {
			break
		}
		if s.hasAlias("?") || starred && (s.countHaving(n.Name.Name.O) > 1 || s.countHaving(n.Name.Name.O) == 1 && s.hasAlias(n.Name.Name.L)) {
			return sqltext.Span{}
		}
		matches = func(field *ast.SelectField, _ int) bool { return strings.EqualFold(nameOf(field), n.Name.Name.O) }
	}
	found := 0
	for i, field := range s.fields {
		if matches(field, i) {
			tokens, found = g.valueSpan(field), found+1
		}
	}
	if found > 1 || g.referencesIn(tokens) == nil { // the latter is a constant, which the shards could take for a position
		return sqltext.Span{}
	}
	return tokens
}

// countHaving counts the sources of a block that may have a column.
func (s *scope) countHaving(name string) (n int) {
	for _, src := range s.sources {
		if src.definition() == nil || src.definition().Column(name) != nil {
			n++
		}
	}
	return n
}

func (g *gatherer) guess(src *source) float64 {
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
	if !src.sharded() { // it would be, if it were large
		rows /= 100
	}
	return rows
}

func isIndexed(src *source, column *schema.Column) bool {
	return column == src.table.Key || slices.ContainsFunc(src.definition().Indexes, func(index []string) bool { return len(index) > 0 && index[0] == column.Name })
}

// link gives a fragment the links of its sources, once all have their places.
func (g *gatherer) link(f *plan.Fragment, owner *source) {
	sources := []*source{owner}
	if collapsed := g.portion(owner).collapsed; collapsed != nil {
		sources = collapsed.sources
	}
	for _, src := range sources {
		for _, l := range g.portion(src).links {
			other := g.portion(l.to.source)
			if other.copy == nil || other.fragment == g.portion(src).fragment || !slices.Contains(other.copy.Columns, l.to.column) {
				continue
			}
			link := plan.Link{
				SQL: qualified(src.alias, l.column), Column: l.column, Indexed: isIndexed(src, l.column),
				Fragment: other.fragment, Position: other.offset + slices.Index(other.copy.Columns, l.to.column),
			}
			if src.reach == f.Reach {
				link.Keyed = src.table.KeyedBy(l.column)
			}
			f.Links = append(f.Links, link)
		}
	}
}
