// Package resolve decides what each name in a parsed statement means, by a server's own rules.
//
// [Statement] walks the tree once. Each name gets a [Meaning], each block its [Output] columns, and each item of GROUP BY
// and ORDER BY what it stands for. Where the columns of some source are not known, a name that it could have gets
// no meaning, and later steps then do without.
package resolve

import (
	"cmp"
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/screen"
	"shardgate/rewrite/internal/syntax"
)

// A Query is a parsed statement whose names have been resolved. Later steps only read it.
type Query struct {
	*draft.Builder
	*syntax.Outline
	Tree ast.StmtNode

	Top     *Block    // of an UPDATE or a DELETE
	Targets []*Source // of a DELETE

	Tables     []*schema.Table
	Blocks     map[*ast.SelectStmt]*Block
	Sources    []*Source // all that have a name, in the order of the text
	CTEs       []*CTE    // whether they are read or not
	Conditions []Condition
	References []*Reference // in the order of the text
	Opaque     []int        // the tokens at which a call starts that may depend on other rows
	Obstacle   error        // the first construct that needs all the rows in one place, or nil

	Memberships []Membership
	Searches    []Search

	names map[*ast.ColumnName]*Reference
}

// A walker goes through a syntax tree, and fills in a Query.
type walker struct {
	*Query
	err     error  // the first
	ctes    []*CTE // those in scope
	reaches int    // the mentions of sharded tables so far

	mentions    map[string]int // how often each name in lower case stands for a table, once a CTE has needed it
	starColumns int            // that have been listed

	qualified map[[2]string]bool // database and table, where the text gives both
	dotted    map[[2]string]bool // table and column, likewise

	tested map[ast.ExprNode]bool // the calls of MATCH that stand where only their truth counts
}

// Statement parses a span of the statement, resolves its names, and screens a span that leaves out any names of its own.
// An INSERT's own table is left to the caller.
func Statement(b *draft.Builder, parsed, screened sqltext.Span) (*Query, error) {
	tree, o, err := b.Parse(parsed)
	if err != nil {
		return nil, err
	}
	q := &Query{Builder: b, Outline: o, Tree: tree, Blocks: map[*ast.SelectStmt]*Block{}, names: map[*ast.ColumnName]*Reference{}}
	w := &walker{Query: q, qualified: map[[2]string]bool{}, dotted: map[[2]string]bool{}, tested: map[ast.ExprNode]bool{}}
	w.walk(tree)
	slices.SortFunc(q.Sources, func(x, y *Source) int { return x.At - y.At })
	slices.SortFunc(q.References, func(x, y *Reference) int { return x.At - y.At })
	return q, w.finish(screened)
}

func (w *walker) fail(err error) { w.err = cmp.Or(w.err, err) }

// needsOneShard notes a reason why the statement cannot be spread. The first one is reported.
func (w *walker) needsOneShard(construct, reason string) {
	if w.Obstacle == nil {
		w.Obstacle = RefuseSpread(construct, reason)
	}
}

// RefuseSpread returns the error for a construct that cannot run on several shards.
func RefuseSpread(construct, reason string) error {
	return wire.Refuse(construct+" over several shards", reason, "restrict the shard keys to one shard")
}

// finish checks that the walk has seen every block, and screens the text.
func (w *walker) finish(within sqltext.Span) error {
	if w.err != nil {
		return w.err
	}
	selects := 0
	for i := within.From; i < within.To; i++ {
		if w.Is(i, "SELECT", "TABLE") {
			selects++
		}
		if w.Is(i, "SELECT") && w.Is(i-1, "(") && i > within.From+1 && w.Calls(w.Inside(i-1), sqltext.Volatile) {
			w.needsOneShard("a subquery whose value changes from call to call", "each shard would compute its own")
		}
		w.qualifier(i)
	}
	for n := range w.Blocks {
		if n.Kind != ast.SelectStmtKindValues {
			selects--
		}
	}
	if selects != 0 { // the walk has missed a block, and so perhaps a table
		return syntax.ErrNotParsed
	}
	if w.HasSetVar() {
		w.needsOneShard("the hint SET_VAR", "it can change what the shards' rows mean")
	}
	if limit, ok := w.Limit(w.Clause("LIMIT")); ok {
		w.Plan.Offset = limit.Offset
	}
	return cmp.Or(w.err, screen.Expressions(w.Builder, within))
}

// qualifier drops the name of the logical database at token i, if that is what stands there.
func (w *walker) qualifier(i int) {
	if !w.IsQualifier(i) || !slices.Contains(w.Databases, w.Catalog.Database(w.Name(i))) {
		return
	}
	pair := [2]string{w.Name(i), w.Name(i + 2)}
	switch {
	case !w.Is(i+3, ".") && w.qualified[pair] && w.dotted[pair]:
		w.fail(wire.Refuse(pair[0]+"."+pair[1]+" as both a table and a column", "the proxy cannot tell them apart", "give the table another alias"))
	case w.Is(i+3, ".") || w.qualified[pair]:
		w.DropQualifier(i)
	}
}
