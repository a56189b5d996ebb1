package gather

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// A term is a part of a condition. Those of [listTerms] are joined by AND, so a row that fails one is gone.
type term struct {
	*resolve.Condition
	expr   ast.ExprNode // nil for USING
	tokens sqltext.Span // for USING, an empty one in its FROM clause
}

func listTerms(q *resolve.Query) (terms []term) {
	for i := range q.Conditions {
		whole := term{Condition: &q.Conditions[i], expr: q.Conditions[i].Expr}
		if whole.expr != nil {
			start := startOf(q, whole.expr)
			whole.tokens = syntax.Span(start, q.EndOfCondition(syntax.Span(start, len(q.Tokens))))
		} else {
			block := whole.Direct[0].Block.Span
			tables := min(q.Find(block, "FROM")+1, block.To)
			whole.tokens = syntax.Span(tables, tables)
		}
		terms = whole.appendOperands(terms, q, opcode.LogicAnd)
	}
	return terms
}

// startOf returns the first token of a term. The parser folds a NOT into the EXISTS that follows it, and forgets where it stood.
func startOf(q *resolve.Query, e ast.ExprNode) int {
	start := q.Start(e)
	for q.Is(start-1, "NOT", "!") {
		start--
	}
	return start
}

// operands returns those of a chain of ANDs or of ORs. Any other term is its only one.
func (t term) operands(q *resolve.Query, op opcode.Op) []term { return t.appendOperands(nil, q, op) }

func (t term) appendOperands(dst []term, q *resolve.Query, op opcode.Op) []term {
	switch n := t.expr.(type) {
	case *ast.ParenthesesExpr:
		if q.Is(t.tokens.From, "(") && q.After(t.tokens.From) == t.tokens.To {
			return term{t.Condition, n.Expr, q.Inside(t.tokens.From)}.appendOperands(dst, q, op)
		}
	case *ast.BinaryOperationExpr:
		if right := startOf(q, n.R); n.Op == op && q.Is(right-1, "AND", "&&", "OR", "||") {
			dst = term{t.Condition, n.L, syntax.Span(t.tokens.From, right-1)}.appendOperands(dst, q, op)
			return term{t.Condition, n.R, syntax.Span(right, t.tokens.To)}.appendOperands(dst, q, op)
		}
	}
	return append(dst, t)
}

// mayRemoveEarly reports whether the rows of a source that fail the term can be left on the shards.
// Where an outer join would put NULLs for such a row, the term must reject those too.
func (t term) mayRemoveEarly(src *resolve.Source) bool {
	return slices.Contains(t.Intact, src) || slices.Contains(t.Restricted, src) && rejectsNulls(t.expr)
}

// canMove reports whether a term means the same in a shard's WHERE. Only there, IS NULL finds the zero dates of a column that is NOT NULL.
func (g *gatherer) canMove(t term) bool {
	isRequiredDate := func(r *resolve.Reference) bool {
		column := r.Origin.Column
		return column != nil && !column.Nullable && resolve.FamilyOf(column) == resolve.Dates
	}
	return g.isSteady(t.tokens) && (!g.Mentions(t.tokens, "IS", "ISNULL", "<=>") || !slices.ContainsFunc(g.ReferencesIn(t.tokens), isRequiredDate))
}

// rejectsNulls reports whether a term surely fails where all its columns are NULL.
func rejectsNulls(e ast.ExprNode) bool {
	switch n := syntax.Bare(e).(type) {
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
		!slices.ContainsFunc(g.Opaque, func(at int) bool { return hasToken(tokens, at) }) && !g.HasSystemVariable(tokens)
}

// isScalar reports whether a span is steady, and needs no rows but those whose columns it names.
func (g *gatherer) isScalar(tokens sqltext.Span) bool {
	return g.isSteady(tokens) && !g.HasSubquery(tokens) && !g.Calls(tokens, sqltext.Aggregate)
}

// isOver reports whether a span is steady, and surely names only columns of the given sources.
func (g *gatherer) isOver(tokens sqltext.Span, sources []*resolve.Source) bool {
	return g.isSteady(tokens) && !slices.ContainsFunc(g.ReferencesIn(tokens), func(r *resolve.Reference) bool {
		return !slices.Contains(sources, r.Column.Source)
	})
}

// mayOverflow reports whether a span may subtract from an unsigned number. That fails for some rows, so
// it must not be computed for those that a server would have removed first.
func (g *gatherer) mayOverflow(tokens sqltext.Span) bool {
	isUnsigned := func(r *resolve.Reference) bool { return r.Origin.Column != nil && r.Origin.Column.Unsigned }
	return g.Mentions(tokens, "-") && (g.Mentions(tokens, "UNSIGNED") || slices.ContainsFunc(g.ReferencesIn(tokens), isUnsigned))
}

func hasToken(tokens sqltext.Span, at int) bool { return tokens.From <= at && at < tokens.To }

// covered returns, for each token of the statement, whether one of some spans has it.
func (g *gatherer) covered(spans []sqltext.Span) []bool {
	is := make([]bool, len(g.Tokens))
	for _, span := range spans {
		for i := span.From; i < span.To; i++ {
			is[i] = true
		}
	}
	return is
}
