package gather

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// A filter is a term of a condition that is about the row of one table. The copies are still tested by it too.
type filter struct {
	span       sqltext.Span
	references []int // where it names a column
	columns    []*schema.Column
	equals     *schema.Column // that it compares with a list of values, if it does
}

// A link says that a row matters only if its column equals the other in some row of that one's copy.
type link struct {
	column *schema.Column
	to     resolve.ColumnRef
}

// learn finds the filters and links in a condition.
func (g *gatherer) learn(c resolve.Condition) {
	if c.Expr == nil {
		g.equality(c.Using[0], c.Using[1], c.Restricted, sqltext.Span{})
		for _, src := range c.Restricted {
			g.portion(src).filtered = true
		}
		return
	}
	start := g.Start(c.Expr)
	eachTerm(g.Query, c.Expr, syntax.Span(start, g.EndOfCondition(syntax.Span(start, len(g.Tokens)))), func(term ast.ExprNode, tokens sqltext.Span) {
		g.linksIn(term, tokens, c)
		pushed := g.push(term, tokens, c)
		for _, src := range c.Restricted {
			g.portion(src).filtered = g.portion(src).filtered || src != pushed
		}
	})
}

// eachTerm visits the operands of a chain of ANDs, with their tokens.
func eachTerm(q *resolve.Query, e ast.ExprNode, tokens sqltext.Span, visit func(ast.ExprNode, sqltext.Span)) {
	if n, ok := e.(*ast.ParenthesesExpr); ok && q.Is(tokens.From, "(") && q.After(tokens.From) == tokens.To {
		eachTerm(q, n.Expr, q.Inside(tokens.From), visit)
	} else if n, ok := e.(*ast.BinaryOperationExpr); ok && n.Op == opcode.LogicAnd && q.Is(q.Start(n.R)-1, "AND", "&&") {
		eachTerm(q, n.L, syntax.Span(tokens.From, q.Start(n.R)-1), visit)
		eachTerm(q, n.R, syntax.Span(q.Start(n.R), tokens.To), visit)
	} else {
		visit(e, tokens)
	}
}

// push makes a term the filter of a source if that is safe, and returns the source.
func (g *gatherer) push(term ast.ExprNode, tokens sqltext.Span, c resolve.Condition) (owner *resolve.Source) {
	if !g.isSteady(tokens) || g.HasSubquery(tokens) || g.Calls(tokens, sqltext.Aggregate) {
		return nil
	}
	f := filter{span: tokens}
	for _, r := range g.ReferencesIn(tokens) {
		src, column := r.Origin.Source, r.Origin.Column
		if src == nil || owner != nil && src != owner {
			return nil
		}
		owner, f.references, f.columns = src, append(f.references, r.At), append(f.columns, column)
	}
	// Where an outer join would put NULLs for a row that is left behind, the term must reject those too.
	if !slices.Contains(c.Restricted, owner) || !slices.Contains(c.Intact, owner) && !rejectsNulls(term) || g.isCollapsed(owner, tokens) {
		return nil
	}
	if n, ok := term.(*ast.BinaryOperationExpr); ok && n.Op == opcode.EQ && len(f.columns) == 1 && (syntax.IsColumn(n.L) || syntax.IsColumn(n.R)) {
		f.equals = f.columns[0]
	} else if n, ok := term.(*ast.PatternInExpr); ok && !n.Not && len(f.columns) == 1 && syntax.IsColumn(n.Expr) {
		f.equals = f.columns[0]
	}
	g.portion(owner).filters = append(g.portion(owner).filters, f)
	return owner
}

// isCollapsed reports whether a source's fragment applies a term already.
func (g *gatherer) isCollapsed(src *resolve.Source, term sqltext.Span) bool {
	collapsed := g.portion(src).collapsed
	return collapsed != nil && (term.Empty() || collapsed.rows.Contains(term))
}

// rejectsNulls reports whether a term surely fails where all its columns are NULL.
func rejectsNulls(term ast.ExprNode) bool {
	switch n := syntax.Bare(term).(type) {
	case *ast.BinaryOperationExpr:
		switch n.Op {
		case opcode.LogicAnd:
			return rejectsNulls(n.L) || rejectsNulls(n.R)
		case opcode.LogicOr:
			return rejectsNulls(n.L) && rejectsNulls(n.R)
		case opcode.EQ, opcode.NE, opcode.LT, opcode.LE, opcode.GT, opcode.GE:
			return syntax.IsColumn(n.L) || syntax.IsColumn(n.R)
		}
	case *ast.PatternInExpr:
		return syntax.IsColumn(n.Expr)
	case *ast.BetweenExpr:
		return syntax.IsColumn(n.Expr)
	case *ast.PatternLikeOrIlikeExpr:
		return syntax.IsColumn(n.Expr)
	case *ast.IsNullExpr:
		return n.Not && syntax.IsColumn(n.Expr)
	}
	return false
}

// isSteady reports whether a span means the same each time, and on each server.
func (g *gatherer) isSteady(tokens sqltext.Span) bool {
	return g.pushes && !g.Calls(tokens, sqltext.Volatile) && !g.Mentions(tokens, "DEFAULT") &&
		!slices.ContainsFunc(g.Opaque, func(at int) bool { return tokens.Contains(syntax.Span(at, at+1)) }) &&
		!slices.ContainsFunc(g.Tokens[tokens.From:tokens.To], func(t sqltext.Token) bool { return t.Kind == sqltext.SystemVariable })
}

// isOver reports whether a span is steady, and surely names only columns of the given sources.
func (g *gatherer) isOver(tokens sqltext.Span, sources []*resolve.Source) bool {
	return g.isSteady(tokens) && !slices.ContainsFunc(g.ReferencesIn(tokens), func(r *resolve.Reference) bool {
		return !slices.Contains(sources, r.Column.Source)
	})
}

func (g *gatherer) linksIn(term ast.ExprNode, tokens sqltext.Span, c resolve.Condition) {
	switch n := term.(type) {
	case *ast.BinaryOperationExpr:
		if left, right := g.OriginOf(n.L), g.OriginOf(n.R); n.Op == opcode.NullEQ && g.Dialect.MariaDB {
			g.equality(left, right, nil, tokens)
		} else if n.Op == opcode.NullEQ { // with an index, MySQL lets NULLs pass a = b AND a <=> b
			g.unindexed = append(g.unindexed, left, right)
		} else if n.Op == opcode.EQ {
			g.equality(valuesOf(g.Query, n.L), valuesOf(g.Query, n.R), c.Restricted, tokens)
		}
	case *ast.PatternInExpr:
		restricted := c.Restricted
		if inner := g.BlockOf(n.Sel); inner != nil && inner.IsRowByRow() {
			restricted = slices.Concat(restricted, resolve.Flatten(inner.Sources, false))
		}
		if n.Not {
			restricted = nil
		}
		g.equality(g.OriginOf(n.Expr), valuesOf(g.Query, n.Sel), restricted, tokens)
	case *ast.ExistsSubqueryExpr:
		inner := g.BlockOf(n.Sel)
		if n.Not || inner == nil || inner.Aggregates || inner.Opaque || inner.Node.Having != nil || inner.Node.Where == nil {
			return
		}
		for _, term := range syntax.Terms(inner.Node.Where, opcode.LogicAnd, nil) {
			if n, ok := term.(*ast.BinaryOperationExpr); ok && n.Op == opcode.EQ {
				if left, right := g.OriginOf(n.L), g.OriginOf(n.R); slices.Contains(c.Restricted, left.Source) != slices.Contains(c.Restricted, right.Source) {
					g.equality(left, right, c.Restricted, tokens)
				}
			}
		}
	}
}

// valuesOf returns the column that an expression is, or that a subquery takes its values from.
func valuesOf(q *resolve.Query, e ast.ExprNode) resolve.ColumnRef {
	if inner := q.BlockOf(e); inner != nil {
		return inner.SoleOrigin()
	}
	return q.OriginOf(e)
}

// equality notes two columns that a term compares. If they compare as their literals would, it links those that it restricts.
func (g *gatherer) equality(left, right resolve.ColumnRef, restricted []*resolve.Source, term sqltext.Span) {
	for _, pair := range [][2]resolve.ColumnRef{{left, right}, {right, left}} {
		one, other := pair[0], pair[1]
		if one.Source == nil {
			continue
		}
		p := g.portion(one.Source)
		p.joinedOn = append(p.joinedOn, one.Column)
		if canLink(one, other) && slices.Contains(restricted, one.Source) && !g.isCollapsed(one.Source, term) {
			p.links = append(p.links, link{one.Column, other})
		}
	}
}

// canLink reports whether two columns are of different tables, and compare as their literals would.
func canLink(one, other resolve.ColumnRef) bool {
	areTwoTables := other.Source != nil && other.Source != one.Source && one.Listing == 0 && other.Listing == 0
	return areTwoTables && one.Column.KeyKind() != "" && one.Column.KeyKind() == other.Column.KeyKind()
}
