package gather

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/physical"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/route"
	"shardgate/rewrite/internal/syntax"
)

// newFragment returns one for the shards that hold the rows of a source.
func (g *gatherer) newFragment(src *resolve.Source) plan.Fragment {
	f := plan.Fragment{Database: src.Database, Reach: -1, Holders: src.Table.Holders, Locking: g.portion(src).lock != nil}
	if src.Sharded() {
		f.Reach = src.Reach
	}
	return f
}

// addTable adds the fragment that selects the rows of one mention.
func (g *gatherer) addTable(src *resolve.Source) {
	f, p, m := g.newFragment(src), g.portion(src), g.MentionOf(src.TableRef)
	searches, relevances := g.sendSearches(src)
	c := g.addCopy(&f, src)
	selected := []plan.Template{plan.SQL("1")}
	for i, column := range c.Columns {
		selected = append(selected[:i], plan.SQL("%s", column.Export(syntax.Qualified(src.Alias, column), false)))
	}
	for _, column := range p.fetched {
		selected = append(selected, plan.SQL("%s", column.Export("DEFAULT("+syntax.Qualified(src.Alias, column)+")", false)))
	}
	verb, order := "SELECT ", g.firstRows(&f, src)
	f.Distinct = p.page == nil && g.ignoresRepeats(src)
	switch groups := plainGroups(src, c.Columns); {
	case p.page != nil: // whose order starts with all of any other
		selected, order = append(selected, p.page.hidden...), p.page.orderBy
	case f.Distinct && groups != nil && searches == nil && !f.Exists:
		order = syntax.List(" GROUP BY ", groups)
	case f.Distinct:
		verb = "SELECT DISTINCT "
	}
	selected = append(selected, searches...)
	f.Partials, f.Hidden, f.Width, f.Notes = slices.Concat(p.fetched, relevances), true, len(selected), notesOn(p.filters)
	f.SQL = plan.Join(
		selectList(verb, syntax.List("", selected)), tableAs(g.SQL, src), plan.Wrap(" ", plan.Source(m.Hints), " WHERE "),
		conjunction(p.filters), p.hasKeys(src), route.OwnedAnd(src), plan.Template{{Kind: plan.Restriction}}, order,
		plan.Template{{Text: " LIMIT "}, {Kind: plan.RowLimit}}, p.lock)
	g.result.Fragments = append(g.result.Fragments, f)
	g.edits = append(g.edits, replaceMention(g.SQL, src, aliased(c.Name, src)))
}

// hasKeys returns conditions, each followed by AND, that keep the rows of a page's driver which can have no partner out of its batch.
func (p *portion) hasKeys(src *resolve.Source) (t plan.Template) {
	for _, l := range p.links {
		condition := plan.Piece{Text: "(" + syntax.Qualified(src.Alias, l.column) + " IS NOT NULL) IS TRUE AND "} // which is no reason to use an index
		if p.page != nil && l.column.Nullable && !slices.Contains(t, condition) {
			t = append(t, condition)
		}
	}
	return t
}

// plainGroups returns some columns as items of GROUP BY if their equal values are the same, so that an index can give the groups. Otherwise it returns nil.
func plainGroups(src *resolve.Source, columns []*schema.Column) (items []plan.Template) {
	for _, column := range columns {
		if family := resolve.FamilyOf(column); family != resolve.ExactNumbers && family != resolve.Dates {
			return nil
		}
		items = append(items, plan.SQL("%s", syntax.Qualified(src.Alias, column)))
	}
	return items
}

// notesOn returns what EXPLAIN ROUTE says about some filters.
func notesOn(filters []filter) (notes []string) {
	if slices.ContainsFunc(filters, func(f filter) bool { return f.hasSubquery }) {
		notes = append(notes, "with its subqueries")
	}
	if slices.ContainsFunc(filters, func(f filter) bool { return f.isImplied }) {
		notes = append(notes, "with conditions implied by OR")
	}
	return notes
}

// selectList returns the start of a fragment's query, up to its tables.
func selectList(verb string, columns plan.Template) plan.Template {
	return plan.Join(plan.Template{{Text: verb}, {Kind: plan.ColumnsBefore}}, columns, plan.Template{{Kind: plan.ColumnsAfter}, {Text: " FROM "}})
}

func tableAs(s *syntax.SQL, src *resolve.Source) plan.Template {
	partitions := plan.Source(s.MentionOf(src.TableRef).Partitions)
	return plan.Join(physical.StoredName(src.Table, src.Spelled), plan.Wrap(" ", partitions, " AS "+sqltext.QuoteName(src.Alias)))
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
	if !g.pushes || countsAll || g.portion(src).hasOtherTerms || !keepsEveryRow(b, src) {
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
	case isConstant || !g.isOver(tokens, sources) || !g.isScalar(tokens):
		return nil
	}
	return plan.Source(tokens)
}
