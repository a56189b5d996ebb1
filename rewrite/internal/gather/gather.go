// Package gather plans a statement that runs on copies of the rows that it needs, on one server.
//
// Each condition is cut into terms (term.go), and these are the ways to copy less:
//
//   - A term about one table is pushed to its shards as a filter. If the workbench need not test it again, it is settled (filter.go).
//   - A term whose subqueries need only that table's site is absorbed: a filter whose own tables get no copies (absorb.go).
//   - An equality is a link, by which the keys of one table restrict another when the plan runs (link.go).
//   - A block, or some of its tables, is collapsed into a partial: the shards start on its groups (partial.go and below.go).
//   - A block with a LIMIT is a page, for which only the first rows of one table are copied (page.go).
//
// The judge is a shard that checks the statement as it was written. Without one, the workbench must be able to reject it, and less is left out.
package gather

import (
	"cmp"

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
// It would be right to copy every row. Each way to copy fewer leaves the result the same whatever the other tables
// hold, so different tables can have different ways. One table has any filters and links, but only one way to group or to limit its rows.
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

	indexer indexer
}

// A portion is what is known about the rows of one mention that must be copied.
type portion struct {
	filters       []filter
	links         []link
	hasOtherTerms bool   // which remove some of its rows, and are no filters
	joins         []link // all its equalities, also those that restrict nothing
	lock          plan.Template
	isRequired    bool // an outer join may put NULLs for it, but WHERE then rejects the row
	target        bool
	collapsed     *partial // which has its rows
	page          *page    // that it drives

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
	g.indexer.g, g.result.LocksOnlySources = g, inserts && !into.IsListed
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
