package route

import (
	"cmp"
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// A way is a plan.Way with the columns of the table that it takes its values from.
type way struct {
	plan.Way
	columns []*schema.Column
}

// waysTo returns those that lead to a table's rows now.
func waysTo(t *schema.Table) (ways []way) {
	for _, x := range t.Indexes {
		w := way{Way: plan.Way{Index: x}}
		for _, part := range x.Parts {
			w.columns = append(w.columns, part.Column)
		}
		if x.Ready && !slices.Contains(w.columns, nil) {
			ways = append(ways, w)
		}
	}
	if l := t.Lineage; l != nil && l.Index() != nil && l.Index().Ready {
		ways = append(ways, way{plan.Way{Index: l.Index(), Lineage: l}, []*schema.Column{l.Key}})
	}
	return ways
}

// WayBy returns one that leads from a column's value to the rows that have it. Its Index is nil if there is none.
func (r *Routing) WayBy(ref resolve.ColumnRef) plan.Way {
	for _, w := range waysTo(ref.Table) {
		if r.mayLookUp(ref.Source) && slices.Equal(w.columns, []*schema.Column{ref.Column}) {
			return w.Way
		}
	}
	return plan.Way{}
}

func (r *Routing) mayLookUp(src *resolve.Source) bool {
	return src.Sharded() && src.Database == r.Plan.Database && len(r.Databases) == 1
}

// findLookups gives each mention the best lookup that its conditions allow.
func (r *Routing) findLookups() {
	for _, src := range r.Sources {
		if !r.mayLookUp(src) {
			continue
		}
		s := seeker{r, src, waysTo(src.Table)}
		if s.ways == nil {
			continue
		}
		var terms []ast.ExprNode
		for _, c := range r.Conditions {
			if c.Expr != nil && slices.Contains(c.Restricted, src) {
				terms = syntax.Terms(c.Expr, opcode.LogicAnd, terms)
			}
		}
		s.adopt(terms)
	}
	if !r.Route.HasLookups {
		return
	}
	r.Route.FindsOneRow = r.findsOneRow()
	for n := range r.Blocks {
		r.Route.NeverWaits = r.Route.NeverWaits || n.LockInfo != nil && n.LockInfo.LockType > ast.SelectLockForShare
	}
}

// findsOneRow reports whether a row in the statement's result proves that it has all of that, if it has looked up one value.
func (r *Routing) findsOneRow() bool {
	if len(r.Sources) != 1 || r.Functions != nil || r.Plan.Effects != nil {
		return false
	}
	b, l := r.Sources[0].Block, r.Route.Tables[0].Lookup
	isAlone := len(r.Blocks) == 1 && b.Node == r.Tree || len(r.Blocks) == 0
	isUnique := l.Filters == nil && !slices.ContainsFunc(l.Seeks, func(s plan.Seek) bool { return !s.Index.Unique || s.Lineage != nil })
	return isAlone && isUnique && !b.Aggregates && !b.Opaque
}

// A seeker finds the lookup of one mention.
type seeker struct {
	*Routing
	source *resolve.Source
	ways   []way
}

// A demand says that some columns have the values of one of some rows.
type demand struct {
	columns      []*schema.Column
	rows         [][]sqltext.Span
	matchesNulls bool
}

// adopt gives the route the lookup of some terms, if they have one. Nothing else of the search for it remains.
func (s seeker) adopt(terms []ast.ExprNode) {
	keyLists, known := s.keyLists, len(s.Route.Computed)
	l := s.lookup(terms, nil)
	s.keyLists = keyLists
	needed := slices.DeleteFunc(s.Route.Computed[known:], func(c plan.Computed) bool { return l == nil || !usesValue(l, c.Value) })
	s.Route.Computed = s.Route.Computed[:known+len(needed)]
	if len(s.Route.Computed) == 0 {
		s.Route.Computed = nil
	}
	if l == nil {
		return
	}
	n := s.source.Block.Node
	l.IsExclusive = n == nil || n.LockInfo != nil && n.LockInfo.LockType == ast.SelectLockForUpdate
	s.Route.Tables[s.source.Reach].Lookup, s.Route.HasLookups = l, true
}

func usesValue(l *plan.Lookup, value sqltext.Span) bool {
	has := func(row []sqltext.Span) bool { return slices.Contains(row, value) }
	return slices.ContainsFunc(l.Seeks, func(s plan.Seek) bool { return slices.ContainsFunc(s.Values, has) })
}

// lookup returns the best for a conjunction, within another that makes some demands. It returns nil if there is none.
func (s seeker) lookup(terms []ast.ExprNode, demands []demand) *plan.Lookup {
	for _, term := range terms {
		demands = append(slices.Clip(demands), s.demandsOf(term)...)
	}
	var all []*plan.Lookup
	for _, w := range s.ways {
		if seek, ok := w.seek(demands); ok {
			all = append(all, &plan.Lookup{Seeks: []plan.Seek{seek}})
		}
	}
	for i := 0; all == nil && i < len(terms); i++ {
		if l := s.lookupOfEither(terms[i], demands); l != nil {
			return l
		}
	}
	if all == nil {
		return nil
	}
	return slices.MinFunc(all, func(a, b *plan.Lookup) int { return cmp.Compare(guessSites(a.Seeks[0]), guessSites(b.Seeks[0])) })
}

// guessSites ranks a seek by how many sites it may lead to.
func guessSites(s plan.Seek) float64 {
	switch values := float64(len(s.Values)); {
	case s.Lineage != nil:
		return values + 0.5
	case s.Index.Unique:
		return values
	default:
		return values * (2 + 2/float64(len(s.Index.Parts)))
	}
}

// lookupOfEither returns the lookup for a term that is an OR, if each operand has one, or a filter on the shard key.
func (s seeker) lookupOfEither(term ast.ExprNode, demands []demand) *plan.Lookup {
	operands := syntax.Terms(term, opcode.LogicOr, nil)
	if len(operands) < 2 || len(operands) > plan.MaxSought {
		return nil
	}
	either, values := &plan.Lookup{}, 0
	for _, operand := range operands {
		f := s.filter(operand, routedKey{source: s.source, table: s.source.Table})
		if f != nil && f.Op == plan.In {
			either.Filters = append(either.Filters, f)
		} else if l := s.lookup(syntax.Terms(operand, opcode.LogicAnd, nil), demands); l != nil {
			either.Seeks, either.Filters = append(either.Seeks, l.Seeks...), append(either.Filters, l.Filters...)
			values += countValues(l)
		} else if f != nil {
			either.Filters = append(either.Filters, f)
		} else {
			return nil
		}
		if values > plan.MaxSought {
			return nil
		}
	}
	if values == 0 { // the filters are the route's own
		return nil
	}
	return either
}

func countValues(l *plan.Lookup) (n int) {
	for _, seek := range l.Seeks {
		n += len(seek.Values)
	}
	return n
}

// columnOf returns the mention's column that an expression is, if some way needs that.
func (s seeker) columnOf(e ast.ExprNode) *schema.Column {
	ref := s.OriginOf(e)
	if ref.Source != s.source || !slices.ContainsFunc(s.ways, func(w way) bool { return slices.Contains(w.columns, ref.Column) }) {
		return nil
	}
	return ref.Column
}

func (s seeker) demandsOf(term ast.ExprNode) (demands []demand) {
	switch n := term.(type) {
	case *ast.BinaryOperationExpr:
		if n.Op != opcode.EQ && n.Op != opcode.NullEQ {
			return nil
		}
		for _, pair := range slices.Concat(pairs(n.L, n.R), pairs(n.R, n.L)) {
			column := s.columnOf(pair[0])
			if column == nil {
				continue
			}
			if value := s.value(pair[1], column); !value.Empty() {
				demands = append(demands, demand{[]*schema.Column{column}, [][]sqltext.Span{{value}}, n.Op == opcode.NullEQ})
			}
		}
	case *ast.PatternInExpr:
		if n.Not || n.Sel != nil || len(n.List) > plan.MaxSought {
			return nil
		}
		if d := s.demandOfList(n); d.columns != nil {
			return []demand{d}
		}
	}
	return demands
}

func (s seeker) demandOfList(n *ast.PatternInExpr) (d demand) {
	row, isRow := syntax.Bare(n.Expr).(*ast.RowExpr)
	if column := s.columnOf(n.Expr); column != nil {
		values, _ := s.listOf(n, column)
		if values == nil || len(values) > plan.MaxSought {
			return d
		}
		return demand{columns: []*schema.Column{column}, rows: slices.Collect(slices.Chunk(values, 1))}
	}
	if !isRow {
		return d
	}
	d.rows = make([][]sqltext.Span, len(n.List))
	for position, e := range row.Values {
		column := s.columnOf(e)
		for i := 0; column != nil && i < len(n.List); i++ {
			item, ok := n.List[i].(*ast.RowExpr)
			if !ok || len(item.Values) != len(row.Values) {
				return demand{}
			}
			d.rows[i] = append(d.rows[i], s.value(item.Values[position], column))
		}
		if column != nil {
			d.columns = append(d.columns, column)
		}
	}
	return d
}

// seek combines the demands that give the way's columns their values, the shortest first. It reports false if some has none.
func (w way) seek(demands []demand) (_ plan.Seek, ok bool) {
	demands = slices.SortedStableFunc(slices.Values(demands), func(a, b demand) int { return len(a.rows) - len(b.rows) })
	s := plan.Seek{Way: w.Way, Values: [][]sqltext.Span{make([]sqltext.Span, len(w.columns))}}
	open := slices.Clone(w.columns)
	for _, d := range demands {
		if !slices.ContainsFunc(d.columns, func(c *schema.Column) bool { return slices.Contains(open, c) }) {
			continue
		}
		if len(s.Values)*len(d.rows) > plan.MaxSought {
			return s, false
		}
		s.Values, s.MatchesNulls = d.times(s.Values, open), s.MatchesNulls || d.matchesNulls
		for i, column := range open {
			if slices.Contains(d.columns, column) {
				open[i] = nil
			}
		}
	}
	return s, !slices.ContainsFunc(open, func(c *schema.Column) bool { return c != nil })
}

// times returns each of some values once for each of the demand's rows, which fills in what it has of the open columns.
func (d demand) times(values [][]sqltext.Span, open []*schema.Column) (all [][]sqltext.Span) {
	for _, value := range values {
		for _, row := range d.rows {
			filled := slices.Clone(value)
			for i, column := range open {
				if at := slices.Index(d.columns, column); at >= 0 {
					filled[i] = row[at]
				}
			}
			all = append(all, filled)
		}
	}
	return all
}
