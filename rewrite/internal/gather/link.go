package gather

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// A link says that a row matters only if its column equals the other in some row of that one's copy.
type link struct {
	column *schema.Column
	to     resolve.ColumnRef
}

// An equality is two operands that a term compares.
type equality [2]operand

// An operand is a name, or the result of a subquery.
type operand struct {
	resolve.Meaning
	extremeOf resolve.Meaning // the name of which it is the MIN or the MAX
}

func operandOf(m resolve.Meaning) operand { return operand{Meaning: m} }

// outputOf returns a column of a block's result as an operand, if that comes from the block's own sources.
func outputOf(q *resolve.Query, o *resolve.Output, b *resolve.Block) operand {
	if o.Block == b {
		return operandOf(o.Meaning)
	}
	call, isAggregate := syntax.Bare(o.Expr).(*ast.AggregateFuncExpr)
	if isAggregate && (strings.EqualFold(call.F, "MIN") || strings.EqualFold(call.F, "MAX")) && q.MeaningOf(call.Args[0]).Block == b {
		return operand{extremeOf: q.MeaningOf(call.Args[0])}
	}
	return operand{}
}

func (g *gatherer) findLinks(t term) {
	switch n := t.expr.(type) {
	case nil:
		g.equate(equality{operandOf(t.Using[0]), operandOf(t.Using[1])}, g.restrictedBy(t), t.tokens)
	case *ast.BinaryOperationExpr:
		g.linksOfOperator(t, n)
	case *ast.PatternInExpr:
		g.linksOfIn(t, n.Expr, n.Sel, n.Not)
	case *ast.CompareSubqueryExpr:
		if n.Op == opcode.EQ && !n.All {
			g.linksOfIn(t, n.L, n.R, false)
		}
	case *ast.ExistsSubqueryExpr:
		if inner := g.BlockOf(n.Sel); !n.Not && inner != nil && !inner.Aggregates && !inner.Opaque && inner.Node.Having == nil {
			g.linksOfCorrelation(t, inner)
		}
	}
}

func (g *gatherer) linksOfOperator(t term, n *ast.BinaryOperationExpr) {
	switch n.Op {
	case opcode.NullEQ:
		g.equate(equality{operandOf(g.MeaningOf(n.L)), operandOf(g.MeaningOf(n.R))}, nil, t.tokens)
	case opcode.LogicOr:
		for _, arm := range t.operands(g.Query, opcode.LogicOr) {
			for _, part := range arm.operands(g.Query, opcode.LogicAnd) {
				if !slices.Contains([]ast.ExprNode{t.expr, nil}, part.expr) { // which can still restrict its own subquery
					part.Condition = &resolve.Condition{}
					g.findLinks(part)
				}
			}
		}
	}
	for _, e := range equalitiesIn(g.Query, n) {
		g.equate(e, g.restrictedBy(t), t.tokens)
		if n.Op == opcode.EQ {
			g.indexer.equated = append(g.indexer.equated, e[0].Origin, e[1].Origin)
		}
	}
	if n.Op == opcode.NullEQ {
		g.indexer.noteNullSafe(t, g.OriginOf(n.L), g.OriginOf(n.R))
	}
}

// equalitiesIn returns those that hold whenever a condition does.
func equalitiesIn(q *resolve.Query, condition ast.ExprNode) (all []equality) {
	n, ok := syntax.Bare(condition).(*ast.BinaryOperationExpr)
	switch {
	case !ok:
	case n.Op == opcode.EQ:
		return pair(valuesOf(q, n.L), valuesOf(q, n.R))
	case n.Op == opcode.LogicAnd:
		return append(equalitiesIn(q, n.L), equalitiesIn(q, n.R)...)
	case n.Op == opcode.LogicOr:
		others := equalitiesIn(q, n.R)
		return slices.DeleteFunc(equalitiesIn(q, n.L), func(e equality) bool {
			return !slices.Contains(others, e) && !slices.Contains(others, equality{e[1], e[0]})
		})
	}
	return nil
}

func pair(left, right []operand) (all []equality) {
	for i := 0; len(left) == len(right) && i < len(left); i++ {
		all = append(all, equality{left[i], right[i]})
	}
	return all
}

// valuesOf returns what an operand stands for: a name, a row of them, or the columns that a subquery takes from its own sources.
func valuesOf(q *resolve.Query, e ast.ExprNode) (values []operand) {
	if row, ok := syntax.Bare(e).(*ast.RowExpr); ok {
		for _, item := range row.Values {
			values = append(values, operandOf(q.MeaningOf(item)))
		}
		return values
	}
	inner := q.BlockOf(e)
	if inner == nil {
		return []operand{operandOf(q.MeaningOf(e))}
	}
	for _, o := range inner.Outputs {
		if o.Unknown {
			return nil
		}
		values = append(values, outputOf(q, o, inner))
	}
	return values
}

// linksOfIn also restricts the subquery's rows, to those whose values are asked about.
func (g *gatherer) linksOfIn(t term, sought, subquery ast.ExprNode, isNegated bool) {
	inner := g.BlockOf(subquery)
	if inner == nil {
		return
	}
	for _, e := range pair(valuesOf(g.Query, sought), valuesOf(g.Query, subquery)) {
		var restricted []*resolve.Source
		if !isNegated {
			restricted = t.Restricted
		}
		if e[1].Origin.Source != nil && inner.Passes(e[1].Origin) && (!isNegated || e[0].IsNeverNull() && e[1].IsNeverNull()) {
			restricted = slices.Concat(restricted, resolve.Flatten(inner.Sources, false))
		}
		g.equate(e, restricted, t.tokens)
	}
	if !isNegated && inner.IsRowByRow() && inner.Node.Having == nil {
		g.linksOfCorrelation(t, inner)
	}
}

// linksOfCorrelation is for a term that holds only if some row passes the WHERE of its subquery.
func (g *gatherer) linksOfCorrelation(t term, inner *resolve.Block) {
	for _, e := range equalitiesIn(g.Query, inner.Node.Where) {
		if slices.Contains(t.Restricted, e[0].Origin.Source) != slices.Contains(t.Restricted, e[1].Origin.Source) {
			g.equate(e, t.Restricted, t.tokens)
		}
	}
}

// equate notes an equality. If its columns compare as their literals would, it links those that it restricts.
func (g *gatherer) equate(e equality, restricted []*resolve.Source, term sqltext.Span) {
	for i, side := range e {
		one, other := side.Origin, supplierOf(g.Query, e[1-i])
		if one.Source == nil || g.isCollapsed(one.Source, term) {
			continue
		}
		p, l := g.portion(one.Source), link{one.Column, other}
		p.joins = append(p.joins, l)
		if canLink(one, other) && slices.Contains(restricted, one.Source) && !slices.Contains(p.links, l) {
			p.links = append(p.links, l)
		}
	}
}

// closeLinks links each column to those that its partners are linked to in turn.
func (g *gatherer) closeLinks() {
	const maxLinks = 16
	for _, src := range g.copied {
		p := g.portion(src)
		for i := 0; i < len(p.links); i++ {
			for _, next := range g.portion(p.links[i].to.Source).links {
				l := link{p.links[i].column, next.to}
				if next.column == p.links[i].to.Column && next.to.Source != src && len(p.links) < maxLinks && !slices.Contains(p.links, l) {
					p.links = append(p.links, l)
				}
			}
		}
	}
}

// supplierOf returns the table's column among whose values those of an operand are, whatever its derived tables do to the rows.
func supplierOf(q *resolve.Query, o operand) resolve.ColumnRef {
	if o.extremeOf.IsColumn() {
		return supplierOf(q, operandOf(o.extremeOf))
	}
	if d := o.Derived; o.Origin.Source == nil && d.Source != nil && d.Source.Inner != nil {
		return supplierOf(q, outputOf(q, d.Output, d.Source.Inner))
	}
	return o.Origin
}

// canLink reports whether two columns are of different tables, and compare as their literals would.
func canLink(one, other resolve.ColumnRef) bool {
	areTwoTables := other.Source != nil && other.Source != one.Source && one.Listing == 0 && other.Listing == 0
	return areTwoTables && one.Column.KeyKind() != "" && one.Column.KeyKind() == other.Column.KeyKind()
}
