package gather

import (
	"slices"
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
	f.Partials, f.Hidden, f.Width = p.fetched, true, len(selected)
	f.SQL = plan.Join(
		selectList(verb, plan.SQL("%s", strings.Join(selected, ", "))), tableAs(g.SQL, src, src.Alias), plan.Wrap(" ", plan.Source(m.Hints), " WHERE "),
		g.conditionsFor(src, src.Alias), g.partners(src), route.OwnedAnd(src), plan.Template{{Kind: plan.Bounds}}, g.firstRows(&f, src),
		plan.Template{{Text: " LIMIT "}, {Kind: plan.RowLimit}}, p.lock)
	f.Guess = g.guess(src)
	if f.Exists || !f.Limit.Count.Empty() {
		f.Guess = min(f.Guess, guessIndexed)
	}
	g.result.Fragments = append(g.result.Fragments, f)
	g.edits = append(g.edits, replaceMention(g.SQL, src, aliased(c.Name, src)))
}

// selectList returns the start of a fragment's query, up to its tables.
func selectList(verb string, columns plan.Template) plan.Template {
	return plan.Join(plan.Template{{Text: verb}, {Kind: plan.ColumnsBefore}}, columns, plan.Template{{Kind: plan.ColumnsAfter}, {Text: " FROM "}})
}

func tableAs(s *syntax.SQL, src *resolve.Source, alias string) plan.Template {
	partitions := plan.Source(s.MentionOf(src.TableRef).Partitions)
	return plan.Join(physical.StoredName(src.Table, src.Spelled), plan.Wrap(" ", partitions, " AS "+sqltext.QuoteName(alias)))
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
		own, other := resolve.ColumnRef{Source: src, Column: l.column}, l.to.Table
		beside := other.Rule.Global || other.Whole() && src.Table.Whole() && other.Holders == src.Table.Holders ||
			route.AreTogether(own, l.to) && (other.Split == nil || other.SplitAlike(src.Table) && route.IsSoleKey(own) && route.IsSoleKey(l.to))
		if beside && l.to.Database == src.Database && g.portion(l.to.Source).filters != nil && !g.result.Locks {
			t = plan.Join(t, plan.Wrap("EXISTS (SELECT 1 FROM ", tableAs(g.SQL, l.to.Source, alias), " WHERE "), g.conditionsFor(l.to.Source, alias),
				plan.SQL("%s = %s) AND ", syntax.Qualified(alias, l.to.Column), syntax.Qualified(src.Alias, l.column)))
		}
	}
	return t
}

// ignoresRepeats reports whether one of several equal rows of a source is as good as all, and whether there may be several.
func (g *gatherer) ignoresRepeats(src *resolve.Source) bool {
	b, p := src.Block, g.portion(src)
	if b.Node == nil || b.Node.Kind != ast.SelectStmtKindSelect || p.lock != nil {
		return false
	}
	needsOnlyValues := (b.Use != resolve.EveryRow || b.Node.Distinct) && b.IsRowByRow() && g.isSteady(b.Span)
	keepsRowsApart := func(c *schema.Column) bool { return !resolve.CanBeCursor(c) || c.AutoIncrement }
	return needsOnlyValues && !slices.ContainsFunc(p.copy.Columns, keepsRowsApart) && len(g.uniquesOf(src)) == 0
}

// firstRows notes if only the first rows of each shard can matter, and returns the ORDER BY that makes them the first.
func (g *gatherer) firstRows(f *plan.Fragment, src *resolve.Source) plan.Template {
	b := src.Block
	countsAll := g.Plan.Effects != nil && g.Plan.Effects.FoundRows
	if !g.pushes || countsAll || g.portion(src).filtered || !keepsEveryRow(b, src) {
		return nil
	}
	if b.Limit == nil {
		f.Exists = b.Use == resolve.Existence
		return nil
	}
	var items []plan.Template
	for _, item := range b.Orders {
		value := g.valueOver(item, []*resolve.Source{src})
		if value == nil {
			return nil
		}
		items = append(items, syntax.Direction(value, item.Descending))
	}
	if found, ok := g.Limit(g.ClauseIn(b.Span, "LIMIT")); ok {
		f.Limit = found
	}
	return syntax.List(" ORDER BY ", items)
}

// keepsEveryRow reports whether each row of a source that passes the block's conditions gives its result at least one.
func keepsEveryRow(b *resolve.Block, src *resolve.Source) bool {
	n := b.Node
	isPlain := n == nil || n.Kind == ast.SelectStmtKindSelect && !n.Distinct && n.GroupBy == nil && n.Having == nil
	needsPartner := slices.ContainsFunc(b.Sources, func(other *resolve.Source) bool { return other != src && !other.Nullable })
	return isPlain && !needsPartner && !src.Nullable && !b.Aggregates && !b.Windows && !b.Opaque && !b.Natural
}

// valueOver returns what an item of ORDER BY or GROUP BY stands for, if that is a plain expression of the given sources' columns. Otherwise it returns nil.
func (g *gatherer) valueOver(item resolve.Item, sources []*resolve.Source) plan.Template {
	tokens := item.Tokens
	if item.Output != nil {
		tokens = item.Output.Tokens
	}
	isConstant := g.ReferencesIn(tokens) == nil // which the shards could take for a position
	switch {
	case item.Doubt != nil:
		return nil
	case tokens.Empty() && slices.Contains(sources, item.Column.Source): // it comes from a *
		return plan.SQL("%s", syntax.Qualified(item.Column.Alias, item.Column.Column))
	case isConstant || !g.isOver(tokens, sources) || g.HasSubquery(tokens) || g.Calls(tokens, sqltext.Aggregate):
		return nil
	}
	return plan.Source(tokens)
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
	return column == src.Table.Key || startsIndex(src.Definition(), column)
}

func startsIndex(d *schema.Definition, column *schema.Column) bool {
	return slices.ContainsFunc(d.Indexes, func(index []string) bool { return len(index) > 0 && index[0] == column.Name })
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
				link.Keyed, link.Way = g.keyedBy(resolve.ColumnRef{Source: src, Column: l.column})
			}
			f.Links = append(f.Links, link)
		}
	}
}

// keyedBy returns what leads from the values of a column to their sites.
func (g *gatherer) keyedBy(ref resolve.ColumnRef) (levels []*schema.Table, way plan.Way) {
	if route.Places(ref.Table, ref.Column) {
		return ref.Table.KeyedBy(ref.Table.Key), way
	}
	if !g.result.Locks { // or it would have to lock entries while it holds its connections
		way = g.WayBy(ref)
	}
	return ref.Table.KeyedBy(ref.Column), way
}
