package rewrite

import (
	"cmp"
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// An analysis walks a syntax tree to learn which rows of which tables matter.
type analysis struct {
	*planner
	*outline
	err error // the first

	route     plan.Route
	refusal   error
	followers following
	tables    []*schema.Table
	blocks    map[*ast.SelectStmt]*scope
	ctes      []*cte // those in scope
	keyLists  []edit // each replaces an IN list by a shard's part of it

	partFollowers following
	requalified   []edit // each names a part before a column, where the table takes no alias

	// What only a gather needs.
	sources    []*source // all that have a name
	conditions []condition
	references []reference
	opaque     []int // the tokens at which a call starts that may depend on other rows

	qualified map[[2]string]bool // database and table, where the text gives both
	dotted    map[[2]string]bool // table and column, likewise
}

// A condition removes rows of some sources. It is an expression, or the two columns of USING.
type condition struct {
	expr       ast.ExprNode
	using      [2]columnRef
	scope      *scope
	restricted []*source
	intact     []*source // those of them that no outer join has filled with NULL before it applies
}

type columnRef struct {
	*source
	column *schema.Column
}

func (p *planner) newAnalysis(o *outline) *analysis {
	return &analysis{
		planner: p, outline: o, followers: following{}, partFollowers: following{}, blocks: map[*ast.SelectStmt]*scope{},
		qualified: map[[2]string]bool{}, dotted: map[[2]string]bool{},
	}
}

func (a *analysis) fail(err error) { a.err = cmp.Or(a.err, err) }

// needsOneShard notes a reason why the statement cannot be spread. The first one is reported.
func (a *analysis) needsOneShard(construct, reason string) {
	if a.refusal == nil {
		a.refusal = refuseSpread(construct, reason)
	}
}

func refuseSpread(construct, reason string) error {
	return wire.Refuse(construct+" over several shards", reason, "restrict the shard keys to one shard")
}

// finish completes the route and screens the text. within is what was parsed, less any names of its own.
func (a *analysis) finish(within sqltext.Span) error {
	if a.err != nil {
		return a.err
	}
	selects := 0
	for i := within.From; i < within.To; i++ {
		if a.Is(i, "SELECT", "TABLE") {
			selects++
		}
		if a.Is(i, "SELECT") && a.Is(i-1, "(") && i > within.From+1 && a.Calls(a.Inside(i-1), sqltext.Volatile) {
			a.needsOneShard("a subquery whose value changes from call to call", "each shard would compute its own")
		}
		a.qualifier(i)
	}
	for n := range a.blocks {
		if n.Kind != ast.SelectStmtKindValues {
			selects--
		}
	}
	if selects != 0 { // the walk has missed a block, and so perhaps a table
		return errNotParsed
	}
	if a.hasSetVar() {
		a.needsOneShard("the hint SET_VAR", "it can change what the shards' rows mean")
	}
	if limit, ok := a.limit(a.clause("LIMIT")); ok {
		a.plan.Offset = limit.Offset
	}
	a.closeFollows()
	if a.plan.Splits != nil {
		a.sharePartFilters()
		a.nameParts()
	}
	return cmp.Or(a.err, a.screen(within))
}

// qualifier drops the name of the logical database at token i, if that is what stands there.
func (a *analysis) qualifier(i int) {
	if !a.isQualifier(i) || !slices.Contains(a.databases, a.catalog.Database(a.Name(i))) {
		return
	}
	pair := [2]string{a.Name(i), a.Name(i + 2)}
	switch {
	case !a.Is(i+3, ".") && a.qualified[pair] && a.dotted[pair]:
		a.fail(wire.Refuse(pair[0]+"."+pair[1]+" as both a table and a column", "the proxy cannot tell them apart", "give the table another alias"))
	case a.Is(i+3, ".") || a.qualified[pair]:
		a.dropQualifier(i)
	}
}
