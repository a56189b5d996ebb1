package rewrite

import (
	"fmt"
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A gatherer plans a statement that runs on copies of its tables, one for each mention.
//
// It would be right to copy every row. Each way to copy fewer leaves the result the same
// whatever the other tables hold, so that they can all be applied together.
type gatherer struct {
	*analysis
	result    plan.Gather
	portions  map[*source]*portion
	edits     []edit
	unindexed []columnRef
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

	renumbered bool // an UPDATE assigns its ids, so the copy needs their keys to fail where one server would

	// Columns that are assigned their defaults: those that the copy declares, and those that the shards send with each row.
	defaulted, fetched []*schema.Column

	fragment int
	copy     *plan.Copy
	offset   int // of its columns among the fragment's
}

// gather plans a statement on copies. It returns errNotParsed for one that cannot be gathered.
func (p *planner) gather() (plan.Action, error) {
	end := p.onDuplicate()
	inserts := p.Is(0, "INSERT", "REPLACE")
	if inserts && !p.hasSubquery(span(0, end)) || !inserts && !p.Is(0, "(", "SELECT", "WITH", "TABLE", "VALUES", "DO", "UPDATE", "DELETE") {
		return nil, errNotParsed
	}
	tree, o, err := p.parse(span(0, end))
	if err != nil {
		return nil, err
	}
	g := &gatherer{analysis: p.newAnalysis(o), portions: map[*source]*portion{}}
	var complete completion
	switch n := tree.(type) {
	case *ast.UpdateStmt:
		complete, err = g.update(n)
	case *ast.DeleteStmt:
		complete, err = g.delete(n)
	case *ast.InsertStmt:
		complete, err = g.insert(n)
	default:
		g.walk(tree)
		err = g.finish(g.All())
	}
	if err == nil {
		err = g.check()
	}
	if err != nil {
		return nil, err
	}
	if expanded, err := g.expand(); expanded != nil || err != nil {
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
	g.result.Final = splice(span(0, end), g.labels(g.edits...), g.edits)
	if p.plan.Splits != nil { // for the judge
		p.plan.Direct = splice(p.All(), g.labels(), g.requalified)
	}
	if g.err != nil {
		return nil, g.err
	}
	return &g.result, nil
}

func (g *gatherer) check() error {
	for i := range g.Tokens {
		if g.HasPhrase(i, "AGAINST", "(") && g.mentions(span(0, i), "MATCH") {
			return refuseSpread("MATCH", "relevance depends on an index of all the rows")
		}
	}
	if g.refersTo(g.All(), "_rowid") {
		return wire.Refuse("_rowid over several shards", "the proxy must know which columns are needed", "use the column's own name")
	}
	for _, src := range g.sources {
		switch {
		case src.at == 0:
			return errNotParsed
		case src.cte == nil && src.definition() == nil:
			return missingTable(src.database, src.spelled)
		}
	}
	return nil
}

func (g *gatherer) portion(src *source) *portion {
	if g.portions[src] == nil {
		g.portions[src] = &portion{}
	}
	return g.portions[src]
}

// divide makes a fragment for each mention of a table, or for each block whose groups the shards can start on.
func (g *gatherer) divide(writes bool) error {
	g.sources = slices.DeleteFunc(g.sources, func(src *source) bool { return src.table == nil })
	slices.SortFunc(g.sources, func(a, b *source) int { return a.at - b.at })
	slices.SortFunc(g.references, func(a, b reference) int { return a.at - b.at })
	g.result.Route, g.result.Judge = g.route, len(g.databases) <= 1 && g.route.Pinned.Len() <= 1 && !isInformationSchema(g.session.Database)
	g.result.Peeks = !writes && len(g.tables) == 0
	g.pushes = !g.assigns() && !g.hasSetVar()
	if err := g.lock(writes); err != nil {
		return err
	}
	for _, src := range g.sources {
		if g.portion(src).collapsed == nil && src == src.block.sources[0] {
			g.collapse(src.block)
		}
	}
	for _, c := range g.conditions {
		g.learn(c)
	}
	var owners []*source
	for _, src := range g.sources {
		switch collapsed := g.portion(src).collapsed; {
		case src.listing != 0:
			g.addListing(src)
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

// lock has the shards lock what the statement would. A write locks all that it reads.
func (g *gatherer) lock(writes bool) error {
	for n, block := range g.blocks {
		if n.LockInfo == nil || n.LockInfo.LockType == ast.SelectLockNone {
			continue
		}
		whole := g.blockSpan(block)
		clause := span(endOfInto(g.Statement, g.clauseIn(whole, "FOR").From), whole.To)
		clause.To = g.Find(clause, "INTO")
		if !g.Is(clause.From, "FOR", "LOCK") {
			return wire.Refuse("a locking clause after parentheses over several shards", "the proxy cannot tell which tables it is for", "put it inside")
		}
		of := g.Find(clause, "OF")
		g.edits = append(g.edits, edit{span: clause})
		for _, src := range block.sources {
			if len(n.LockInfo.Tables) == 0 || slices.ContainsFunc(n.LockInfo.Tables, func(t *ast.TableName) bool { return g.isSameName(t.Name.O, src.alias) }) {
				for _, locked := range flatten([]*source{src}, false) {
					g.portion(locked).lock = plan.Wrap(" ", splice(clause, []edit{{span: span(of, g.Find(span(of, clause.To), "NOWAIT", "SKIP", "WAIT"))}}), "")
				}
			}
		}
	}
	for _, src := range g.sources {
		p := g.portion(src)
		switch {
		case slices.ContainsFunc(g.sources, func(other *source) bool { return other.table == src.table && g.portion(other).target }):
			p.lock = plan.SQL(" FOR UPDATE")
		case writes && p.lock == nil:
			p.lock = plan.SQL(" LOCK IN SHARE MODE")
		}
		g.result.Locks = g.result.Locks || p.lock != nil
	}
	return nil
}

// newFragment returns one for the shards that hold the rows of a source.
func (g *gatherer) newFragment(src *source) plan.Fragment {
	f := plan.Fragment{Database: src.database, Reach: -1, Holders: src.table.Holders, Locking: g.portion(src).lock != nil}
	if src.sharded() {
		f.Reach = src.reach
	}
	return f
}

func copyName(n int) string { return fmt.Sprint(schema.OwnPrefix, "copy_", n, "_") }
