package rewrite

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/wire"
)

// maxMentions bounds the tables in one statement, as relating them takes quadratic time.
const maxMentions = 500

// join walks part of a FROM clause, and returns its sources.
func (a *analysis) join(node ast.ResultSetNode, s *scope) []*source {
	n, ok := node.(*ast.Join)
	if !ok {
		return []*source{a.source(node, s)}
	}
	kept := a.join(n.Left, s)
	if n.Right == nil {
		return kept
	}
	other := a.join(n.Right, s)
	both := slices.Concat(kept, other)
	if n.Tp == ast.RightJoin {
		kept, other = other, kept
	}
	restricted := both
	if n.Tp != ast.CrossJoin { // ON removes no row from the side that an outer join keeps
		restricted = other
	}
	c := condition{scope: &scope{outer: s.outer, sources: both}, restricted: flatten(restricted, false), intact: flatten(restricted, true)}
	if n.On != nil {
		c.expr = n.On.Expr
		a.expressions(c.expr, c.scope)
		a.restrict(c.expr, c.scope, restricted)
		s.opaque, a.conditions = s.opaque || c.scope.opaque, append(a.conditions, c)
	}
	for _, name := range n.Using {
		column := &ast.ColumnNameExpr{Name: name}
		left, right := &scope{sources: kept}, &scope{sources: other}
		c.using = [2]columnRef{left.ref(column), right.ref(column)}
		a.conditions = append(a.conditions, c)
		a.equate(left.key(column), right.key(column), c.restricted)
		a.equateParts(c.using[0], c.using[1], c.restricted)
		a.noteMatch(left, column, right, column, restricted)
		a.noteMatch(right, column, left, column, restricted)
	}
	s.natural, s.mergedColumns = s.natural || n.NaturalJoin, s.mergedColumns+len(n.Using)
	for _, src := range other {
		src.nullable = src.nullable || n.Tp != ast.CrossJoin
		src.allMerged = src.allMerged || n.NaturalJoin
		for _, name := range n.Using {
			src.merged = append(src.merged, name.Name.O)
		}
	}
	return both
}

func (a *analysis) source(node ast.ResultSetNode, s *scope) *source {
	n, ok := node.(*ast.TableSource)
	if !ok {
		a.fail(errNotParsed)
		return &source{}
	}
	listAt := untag(&n.AsName)
	src := &source{alias: n.AsName.O, aliased: n.AsName.O != "", block: s}
	name, ok := n.Source.(*ast.TableName)
	if !ok {
		a.query(n.Source, nil)
		src.query = n.Source
		if inner, ok := n.Source.(*ast.SelectStmt); ok && inner.Kind == ast.SelectStmtKindSelect && !n.Lateral {
			src.inner = a.blocks[inner]
		}
		if listAt > 0 {
			for _, name := range a.Split(a.Inside(listAt + 1)) {
				src.names = append(src.names, a.Name(name.From))
			}
		}
		return src
	}
	src.at = untag(&name.Name)
	src.spelled, src.alias = name.Name.O, cmp.Or(src.alias, name.Name.O)
	if a.sources = append(a.sources, src); len(a.sources) > maxMentions {
		a.fail(wire.Errorf(mysql.ER_TOO_MANY_TABLES, "Too many tables; a statement can name at most %d", maxMentions))
		return src
	}
	for _, defined := range slices.Backward(a.ctes) {
		if strings.EqualFold(defined.name, src.spelled) {
			if src.cte = defined; name.Schema.O != "" || defined.name != src.spelled {
				a.fail(refuseCTEName(src.spelled))
			}
			return src
		}
	}
	a.fail(a.findTable(src, name.Schema.O))
	return src
}

func refuseCTEName(name string) error {
	return wire.Refuse("the name "+name+" for both a table and a CTE", "a shard would confuse them", "rename the CTE")
}

func (a *analysis) findTable(src *source, database string) error {
	if isInformationSchema(cmp.Or(database, a.session.Database)) {
		return a.findListing(src)
	}
	t, err := a.table(database, src.spelled)
	if err != nil {
		return err
	}
	src.database = a.catalog.Database(cmp.Or(database, a.session.Database))
	if err := checkUsable(src.database, t, src.spelled); err != nil && (!a.gathers || t.Definition == nil || t.Definition.Query == "") {
		return err
	}
	a.qualified[[2]string{database, src.spelled}] = true
	a.tables = append(a.tables, t)
	if src.table, src.reach = t, len(a.route.Tables); t.Sharded() {
		a.route.Tables = append(a.route.Tables, plan.Reach{Table: t})
	} else if t.Whole() {
		a.route.Pinned.Unite(&t.Holders)
	}
	return a.uses(src.database, t, false)
}
