// Package gather plans a statement that runs on copies of the rows that it needs, on one server.
package gather

import (
	"cmp"
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/dml"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/route"
	"shardgate/rewrite/internal/syntax"
)

// A gatherer plans a statement that runs on copies of its tables, one for each mention.
//
// It would be right to copy every row. Each way to copy fewer leaves the result the same
// whatever the other tables hold, so that they can all be applied together.
type gatherer struct {
	*route.Routing
	err      error             // the first
	copied   []*resolve.Source // the mentions of tables, in the order of the text
	terms    []term            // less those that have been absorbed
	result   plan.Gather
	portions map[*resolve.Source]*portion
	edits    []syntax.Edit
	settled  []sqltext.Span // that the workbench is not sent
	paged    *resolve.Block // whose LIMIT makes the result's Page

	pushes  bool // the shards would evaluate a condition as the statement does
	settles bool // and then the workbench need not

	// For the copies' indexes: the columns that are compared by =, by <=> and in ranges, and the source that needs none.
	equated, nullSafe, compared []resolve.ColumnRef
	root                        *resolve.Source
}

// A portion is what is known about the rows of one mention that must be copied.
type portion struct {
	filters    []filter
	links      []link
	filtered   bool   // by more than its filters
	joins      []link // all its equalities, also those that restrict nothing
	lock       plan.Template
	isRequired bool // an outer join may put NULLs for it, but WHERE then rejects the row
	target     bool
	collapsed  *partial // which has its rows
	page       *page    // that it drives

	isKept     bool // the proxy judges its changed rows one by one, so the copy must not fail for a later one
	renumbered bool // an UPDATE assigns its ids, so the copy needs their keys to fail where one server would

	// Columns that are assigned their defaults: those that the copy declares, and those that the shards send with each row.
	defaulted, fetched []*schema.Column

	fragment int
	mention  *plan.Mention
	copy     *plan.Copy
	offset   int // of its columns among the fragment's
}

// Plan plans a statement on copies. It returns syntax.ErrNotParsed for one that cannot be gathered.
func Plan(b *draft.Builder) (plan.Action, error) {
	end := len(b.Tokens)
	inserts := b.Is(0, "INSERT", "REPLACE")
	if !inserts && !b.Is(0, "(", "SELECT", "WITH", "TABLE", "VALUES", "DO", "UPDATE", "DELETE") {
		return nil, syntax.ErrNotParsed
	}
	var into *dml.InsertText
	screened := b.All()
	if inserts {
		var err error
		into, err = dml.ReadInsert(b)
		if err != nil {
			return nil, err
		}
		end = into.Tail.From
		screened = syntax.Span(into.Head.To, end)
		if !into.IsListed && !b.HasSubquery(screened) {
			return nil, syntax.ErrNotParsed
		}
	}
	q, err := resolve.Statement(b, syntax.Span(0, end), screened)
	if err != nil {
		return nil, err
	}
	r, err := route.Of(q)
	if err != nil {
		return nil, err
	}
	g := &gatherer{Routing: r, portions: map[*resolve.Source]*portion{}}
	g.result.LocksOnlySources = inserts && !into.IsListed
	var complete completion
	switch n := q.Tree.(type) {
	case *ast.UpdateStmt:
		complete, err = planUpdate(g, n)
	case *ast.DeleteStmt:
		complete, err = planDelete(g, n)
	case *ast.InsertStmt:
		complete, err = planInsert(g, n, into)
	}
	if err == nil {
		err = check(g.Query)
	}
	if err != nil {
		return nil, err
	}
	if expanded, err := expand(g); expanded != nil || err != nil {
		return expanded, err
	}
	if err := g.divide(complete != nil); err != nil {
		return nil, err
	}
	if complete != nil {
		if err := complete(); err != nil {
			return nil, err
		}
	}
	g.result.Final = syntax.Splice(syntax.Span(0, end), g.Labels(g.edits...), g.edits)
	if page := g.result.Page; page != nil && g.paged != g.topBlock() {
		page.Probe = syntax.Splice(g.queryOf(g.paged), g.Labels(g.edits...), g.edits)
	}
	if b.Plan.Splits != nil { // for the judge
		b.Plan.Direct = syntax.Splice(b.All(), g.Labels(), g.Requalified)
	}
	if g.err != nil {
		return nil, g.err
	}
	if complete != nil {
		return &plan.Mutate{Input: &g.result}, nil
	}
	return &g.result, nil
}

func (g *gatherer) fail(err error) { g.err = cmp.Or(g.err, err) }

func check(q *resolve.Query) error {
	if err := checkSearches(q); err != nil {
		return err
	}
	if q.RefersTo(q.All(), "_rowid") {
		return wire.Refuse("_rowid over several shards", "the proxy must know which columns are needed", "use the column's own name")
	}
	for _, src := range q.Sources {
		switch {
		case src.At == 0:
			return syntax.ErrNotParsed
		case src.CTE == nil && src.Definition() == nil:
			return draft.MissingTable(src.Database, src.Spelled)
		}
	}
	return nil
}

func (g *gatherer) portion(src *resolve.Source) *portion {
	if g.portions[src] == nil {
		g.portions[src] = &portion{}
	}
	return g.portions[src]
}

// divide makes a fragment for each mention of a table, or for each block whose groups the shards can start on.
func (g *gatherer) divide(writes bool) error {
	g.copied = slices.DeleteFunc(slices.Clone(g.Sources), func(src *resolve.Source) bool { return src.Table == nil })
	g.result.Route, g.result.Judge = g.Route, len(g.Databases) <= 1 && g.Route.Pinned.Len() <= 1 && !draft.IsInformationSchema(g.Session.Database)
	g.result.Peeks, g.result.IsFlat = !writes && len(g.Tables) == 0, len(g.Blocks) <= 1
	g.pushes = !g.Assigns() && !g.HasSetVar()
	if err := g.lock(writes); err != nil {
		return err
	}
	g.settles = g.result.Judge && g.pushes && !writes && !g.result.Locks &&
		!slices.ContainsFunc(g.copied, func(src *resolve.Source) bool { return showsPlan(g.Query, src.Block) })
	g.terms = listTerms(g.Query)
	if g.result.Judge && !writes && g.hasLiteralsOnlyInConditions() {
		g.result.Verdict = &plan.Verdict{}
	}
	g.shrink()
	for _, src := range g.copied {
		switch collapsed := g.portion(src).collapsed; {
		case src.Listing != 0:
			addListing(g, src)
		case collapsed == nil:
			g.addTable(src)
		case src == collapsed.sources[0]:
			g.addPartial(collapsed)
		}
		if page := g.portion(src).page; page != nil {
			g.result.Page, page.Fragment = &page.Page, g.portion(src).fragment
		}
	}
	g.describeMentions()
	return nil
}

// shrink finds all the ways to copy fewer rows.
func (g *gatherer) shrink() {
	absorbable := g.absorbable()
	for _, b := range g.blocksWithTables() {
		isAbsorbed := slices.ContainsFunc(absorbable, func(t term) bool { return hasToken(t.tokens, b.Span.From) })
		if !isAbsorbed && g.portion(b.Sources[0]).collapsed == nil {
			g.collapse(b)
		}
	}
	for _, t := range absorbable {
		g.absorb(t)
	}
	g.findRequired()
	for _, t := range g.terms {
		g.learn(t)
		g.noteComparisons(t)
	}
	g.closeLinks()
	g.findPage()
	for _, b := range g.blocksWithTables() {
		g.collapseBelow(b)
	}
	g.root = g.chooseRoot()
}

// blocksWithTables returns those of the copied sources, each before any in its conditions.
func (g *gatherer) blocksWithTables() (blocks []*resolve.Block) {
	for _, src := range g.copied {
		if !slices.Contains(blocks, src.Block) {
			blocks = append(blocks, src.Block)
		}
	}
	return blocks
}

// topBlock returns the statement's outermost block if it is one SELECT, or nil.
func (g *gatherer) topBlock() *resolve.Block {
	if n, ok := g.Tree.(*ast.SelectStmt); ok && n.Kind == ast.SelectStmtKindSelect {
		return g.Blocks[n]
	}
	return nil
}

// hasLiteralsOnlyInConditions reports whether all the statements of this shape get one description from a server, and one verdict on their grouping.
func (g *gatherer) hasLiteralsOnlyInConditions() bool {
	var harmless []sqltext.Span
	for _, t := range g.terms {
		if !g.HasSubquery(t.tokens) {
			harmless = append(harmless, t.tokens)
		}
	}
	for _, b := range g.Blocks {
		if harmless = append(harmless, g.ClauseIn(b.Span, "LIMIT")); b.Use == resolve.Existence && b.IsRowByRow() {
			harmless = append(harmless, syntax.Span(b.Span.From, g.Find(b.Span, "FROM")))
		}
	}
	isHarmless := g.covered(harmless)
	for i, token := range g.Tokens {
		if token.Kind >= sqltext.Marker && !isHarmless[i] {
			return false
		}
	}
	return g.Plan.Reusable && len(g.Tables) > 0 && !slices.ContainsFunc(g.Plan.Substitutions, func(s plan.Substitution) bool {
		return !s.Physical && len(s.With) > 0 && !isHarmless[s.Span.From]
	})
}
