// Package gather plans a statement that runs on copies of the rows that it needs, on one server.
package gather

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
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
	err       error             // the first
	copied    []*resolve.Source // the mentions of tables, in the order of the text
	result    plan.Gather
	portions  map[*resolve.Source]*portion
	edits     []syntax.Edit
	unindexed []resolve.ColumnRef
	pushes    bool // the shards would evaluate a condition as the statement does
}

// A portion is what is known about the rows of one mention that must be copied.
type portion struct {
	filters   []filter
	links     []link
	filtered  bool // by more than its filters
	joinedOn  []*schema.Column
	lock      plan.Template
	target    bool
	collapsed *partial // which has its rows

	isKept     bool // the proxy judges its changed rows one by one, so the copy must not fail for a later one
	renumbered bool // an UPDATE assigns its ids, so the copy needs their keys to fail where one server would

	// Columns that are assigned their defaults: those that the copy declares, and those that the shards send with each row.
	defaulted, fetched []*schema.Column

	fragment int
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
	for i := range q.Tokens {
		if q.HasPhrase(i, "AGAINST", "(") && q.Mentions(syntax.Span(0, i), "MATCH") {
			return resolve.RefuseSpread("MATCH", "relevance depends on an index of all the rows")
		}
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
	g.result.Peeks = !writes && len(g.Tables) == 0
	g.pushes = !g.Assigns() && !g.HasSetVar()
	if err := g.lock(writes); err != nil {
		return err
	}
	for _, src := range g.copied {
		if g.portion(src).collapsed == nil && src == src.Block.Sources[0] {
			g.collapse(src.Block)
		}
	}
	for _, c := range g.Conditions {
		g.learn(c)
	}
	var owners []*resolve.Source
	for _, src := range g.copied {
		switch collapsed := g.portion(src).collapsed; {
		case src.Listing != 0:
			addListing(g, src)
			continue
		case collapsed == nil:
			g.addTable(src)
		case src == collapsed.sources[0]:
			g.addPartial(collapsed)
		default:
			continue
		}
		owners = append(owners, src)
	}
	for _, src := range owners {
		g.link(&g.result.Fragments[g.portion(src).fragment], src)
	}
	return nil
}

// newFragment returns one for the shards that hold the rows of a source.
func (g *gatherer) newFragment(src *resolve.Source) plan.Fragment {
	f := plan.Fragment{Database: src.Database, Reach: -1, Holders: src.Table.Holders, Locking: g.portion(src).lock != nil}
	if src.Sharded() {
		f.Reach = src.Reach
	}
	return f
}

func copyName(n int) string { return fmt.Sprint(schema.OwnPrefix, "copy_", n, "_") }
