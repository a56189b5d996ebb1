package resolve

import (
	"cmp"
	"slices"
	"strings"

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

// join walks part of a FROM clause, and returns its sources.
func (w *walker) join(node ast.ResultSetNode, s *Scope) []*Source {
	n, ok := node.(*ast.Join)
	if !ok {
		return []*Source{w.source(node, s)}
	}
	kept := w.join(n.Left, s)
	if n.Right == nil {
		return kept
	}
	other := w.join(n.Right, s)
	both := slices.Concat(kept, other)
	if n.Tp == ast.RightJoin {
		kept, other = other, kept
	}
	restricted := both
	if n.Tp != ast.CrossJoin { // ON removes no row from the side that an outer join keeps
		restricted = other
	}
	c := Condition{Scope: &Scope{outer: s.outer, Sources: both}, Direct: restricted, Restricted: Flatten(restricted, false), Intact: Flatten(restricted, true)}
	if n.On != nil {
		c.Expr = n.On.Expr
		w.expressions(c.Expr, c.Scope)
		s.Opaque, w.Conditions = s.Opaque || c.Scope.Opaque, append(w.Conditions, c)
	}
	for _, name := range n.Using {
		column := &ast.ColumnNameExpr{Name: name}
		left, right := &Scope{Sources: kept}, &Scope{Sources: other}
		c.Using = [2]ColumnRef{left.Ref(column), right.Ref(column)}
		w.Conditions = append(w.Conditions, c)
	}
	s.Natural, s.MergedColumns = s.Natural || n.NaturalJoin, s.MergedColumns+len(n.Using)
	for _, src := range other {
		src.Nullable = src.Nullable || n.Tp != ast.CrossJoin
		src.AllMerged = src.AllMerged || n.NaturalJoin
		for _, name := range n.Using {
			src.Merged = append(src.Merged, name.Name.O)
		}
	}
	return both
}

func (w *walker) source(node ast.ResultSetNode, s *Scope) *Source {
	n, ok := node.(*ast.TableSource)
	if !ok {
		w.fail(syntax.ErrNotParsed)
		return &Source{}
	}
	listAt := syntax.Untag(&n.AsName)
	src := &Source{Alias: n.AsName.O, Block: s}
	src.Aliased = src.Alias != ""
	name, ok := n.Source.(*ast.TableName)
	if !ok {
		w.query(n.Source, nil)
		src.Query = n.Source
		if inner, ok := n.Source.(*ast.SelectStmt); ok && inner.Kind == ast.SelectStmtKindSelect && !n.Lateral {
			src.Inner = w.Blocks[inner]
		}
		if listAt > 0 {
			for _, name := range w.Split(w.Inside(listAt + 1)) {
				src.names = append(src.names, w.Name(name.From))
			}
		}
		return src
	}
	src.At = syntax.Untag(&name.Name)
	src.Spelled, src.Alias = name.Name.O, cmp.Or(src.Alias, name.Name.O)
	if w.Sources = append(w.Sources, src); len(w.Sources) > maxMentions {
		w.fail(wire.Errorf(mysql.ER_TOO_MANY_TABLES, "Too many tables; a statement can name at most %d", maxMentions))
		return src
	}
	for _, defined := range slices.Backward(w.ctes) {
		if strings.EqualFold(defined.Name, src.Spelled) {
			if src.Cte = defined; name.Schema.O != "" || defined.Name != src.Spelled {
				w.fail(draft.RefuseCTEName(src.Spelled))
			}
			return src
		}
	}
	w.fail(w.findTable(src, name.Schema.O))
	return src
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
