package resolve

import (
	"cmp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/access"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// maxMentions bounds the tables in one statement, as relating them takes quadratic time.
const maxMentions = 500

var errTooManyTables = wire.Errorf(mysql.ER_TOO_MANY_TABLES, "Too many tables; a statement can name at most %d", maxMentions)

// A Condition removes rows of some sources. It is an expression, or the two columns of USING.
type Condition struct {
	Expr       ast.ExprNode
	Using      [2]Meaning
	Direct     []*Source // those that its block names
	Restricted []*Source // those, and the ones inside them
	Intact     []*Source // those of them that no outer join has filled with NULL before it applies
}

func newCondition(restricted []*Source) Condition {
	return Condition{Direct: restricted, Restricted: Flatten(restricted, false), Intact: Flatten(restricted, true)}
}

// join walks part of a FROM clause, and returns its sources. The scope has those before it, which a LATERAL table sees.
func (w *walker) join(node ast.ResultSetNode, before *scope) []*Source {
	n, ok := node.(*ast.Join)
	if !ok {
		return []*Source{w.source(node, before)}
	}
	kept := w.join(n.Left, before)
	if n.Right == nil {
		return kept
	}
	b := before.block
	after := &scope{block: b, sources: slices.Concat(before.sources, kept), outer: before.outer}
	if n.Tp == ast.RightJoin { // whose right side cannot see its left
		after = before
	}
	other := w.join(n.Right, after)
	both := slices.Concat(kept, other)
	if n.Tp == ast.RightJoin {
		kept, other = other, kept
	}
	c := newCondition(both)
	if n.Tp != ast.CrossJoin { // ON removes no row from the side that an outer join keeps
		c = newCondition(other)
	}
	if n.On != nil {
		c.Expr = n.On.Expr
		w.condition(c.Expr, &scope{block: b, sources: both, outer: before.outer})
		w.Conditions = append(w.Conditions, c)
	}
	for _, name := range n.Using {
		left, _ := w.inSources(name, kept)
		right, _ := w.inSources(name, other)
		c.Using = [2]Meaning{left, right}
		w.Conditions = append(w.Conditions, c)
	}
	b.Natural, b.MergedColumns = b.Natural || n.NaturalJoin, b.MergedColumns+len(n.Using)
	for _, src := range other {
		src.Nullable = src.Nullable || n.Tp != ast.CrossJoin
		src.AllMerged = src.AllMerged || n.NaturalJoin
		for _, name := range n.Using {
			src.Merged = append(src.Merged, name.Name.O)
		}
	}
	return both
}

func (w *walker) source(node ast.ResultSetNode, before *scope) *Source {
	n, ok := node.(*ast.TableSource)
	if !ok {
		w.fail(syntax.ErrNotParsed)
		return &Source{}
	}
	listAt := syntax.Untag(&n.AsName)
	src := &Source{Alias: n.AsName.O, Block: before.block}
	src.Aliased = src.Alias != ""
	name, ok := n.Source.(*ast.TableName)
	if !ok {
		var names []string
		if listAt > 0 {
			names = w.NamesAt(listAt + 1)
		}
		w.derive(src, n, names, before)
		return src
	}
	src.At = syntax.Untag(&name.Name)
	src.Spelled, src.Alias = name.Name.O, cmp.Or(src.Alias, name.Name.O)
	w.Sources = append(w.Sources, src)
	if len(w.Sources) > maxMentions {
		w.fail(errTooManyTables)
	} else if !w.findCTE(src, name.Schema.O != "") {
		w.fail(w.findTable(src, name.Schema.O))
	}
	return src
}

// derive walks a derived table. On MySQL it sees the blocks around its own and, if it is LATERAL, the sources before it.
func (w *walker) derive(src *Source, n *ast.TableSource, names []string, before *scope) {
	outer := before.outer
	switch query, _ := n.Source.(*ast.SelectStmt); {
	case w.Dialect.MariaDB, query != nil && query.Kind == ast.SelectStmtKindValues: // which also stands for JSON_TABLE
		outer = nil
	case n.Lateral:
		outer = before
	}
	w.query(n.Source, outer)
	src.Query, src.columns = n.Source, w.columnsOf(n.Source, names)
	if !n.Lateral {
		src.Inner = w.soleBlock(n.Source)
	}
}

// soleBlock returns the block of a query that is one SELECT, or nil.
func (q *Query) soleBlock(query ast.Node) *Block {
	if n, ok := query.(*ast.SelectStmt); ok && n.Kind == ast.SelectStmtKindSelect {
		return q.Blocks[n]
	}
	return nil
}

func (w *walker) findTable(src *Source, database string) error {
	if draft.IsInformationSchema(cmp.Or(database, w.Session.Database)) {
		return w.findListing(src)
	}
	t, err := w.FindTable(database, src.Spelled)
	if err != nil {
		return err
	}
	src.Database = w.Catalog.Database(cmp.Or(database, w.Session.Database))
	switch err := draft.CheckUsable(src.Database, t, src.Spelled); {
	case err == nil:
	case t.Definition == nil || t.Definition.Query == "":
		return err
	case !w.Gathers: // it is a view, which a gather writes out
		return &plan.GatherNeeded{Why: err}
	}
	w.qualified[[2]string{database, src.Spelled}] = true
	w.Tables = append(w.Tables, t)
	src.Table, src.Reach = t, w.reaches
	if t.Sharded() {
		w.reaches++
	}
	return access.Uses(w.Builder, src.Database, t, false)
}
