package route

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/syntax"
)

// maxComputed bounds the expressions whose values a server is asked for, and maxComputedTokens each of them.
const maxComputed, maxComputedTokens = 100, 200

// literal returns the tokens of a literal or parameter, or an empty span for any other expression.
func (r *Routing) literal(e ast.ExprNode) sqltext.Span {
	e = syntax.Bare(e)
	first := r.Start(e)
	end := first + 1
	switch n := e.(type) {
	case ast.ValueExpr: // parameters too
		if syntax.IsIntroducer(r.Statement, first) {
			end++
		}
	case *ast.UnaryOperationExpr:
		if _, ok := n.V.(ast.ValueExpr); !ok || n.Op != opcode.Minus {
			return sqltext.Span{}
		}
		end++
	case *ast.FuncCallExpr:
		if n.FnName.L != ast.DateLiteral && n.FnName.L != ast.TimestampLiteral {
			return sqltext.Span{}
		}
		end++
	default:
		return sqltext.Span{}
	}
	if r.At(end).Kind == sqltext.String { // 'a' 'b' is one literal
		return sqltext.Span{}
	}
	return syntax.Span(first, end)
}

// value returns the tokens of an expression that a key is compared with, if its value can be had before the statement runs.
// Otherwise the span is empty.
func (r *Routing) value(e ast.ExprNode, key *schema.Column) sqltext.Span {
	if tokens := r.literal(e); !tokens.Empty() {
		return tokens
	}
	e = syntax.Bare(e)
	if r.Assigns() || r.Functions != nil || r.Triggered || r.HasSetVar() || !isConstant(e) {
		return sqltext.Span{}
	}
	tokens := r.operandAt(r.Start(e))
	if tokens.To == tokens.From+3 && r.Is(tokens.From, "LAST_INSERT_ID") { // which the session knows
		return tokens
	}
	if r.Is(tokens.From, "JSON_EXTRACT") { // MariaDB compares its strings without the quotes that they have
		return sqltext.Span{}
	}
	computed := plan.Computed{Value: tokens, Key: key}
	switch {
	case slices.Contains(r.Route.Computed, computed):
	case len(r.Route.Computed) == maxComputed || tokens.To-tokens.From > maxComputedTokens || r.HasSystemVariable(tokens):
		return sqltext.Span{}
	default:
		r.Route.Computed = append(r.Route.Computed, computed)
	}
	return tokens
}

// operandAt returns the tokens of an expression that starts at one, and has no operator that binds less than a comparison.
func (r *Routing) operandAt(start int) sqltext.Span {
	ends := []string{",", ")", "AND", "&&", "OR", "XOR", "=", "<=>", "<", "<=", ">", ">="}
	if r.Dialect.Mode&sqltext.PipesAsConcat == 0 {
		ends = append(ends, "||")
	}
	end := r.Find(syntax.Span(start, len(r.Tokens)), ends...)
	return syntax.Span(start, r.EndOfCondition(syntax.Span(start, end)))
}

var arithmetic = []opcode.Op{opcode.Plus, opcode.Minus, opcode.Mul, opcode.Div, opcode.IntDiv, opcode.Mod}

// isConstant reports whether an expression is made only of literals, variables, arithmetic, and functions that every server computes alike.
func isConstant(e ast.ExprNode) bool {
	is := true
	e.Accept(syntax.Visitor(func(node ast.Node) bool {
		switch n := node.(type) {
		case ast.ValueExpr, *ast.VariableExpr, *ast.ParenthesesExpr, *ast.FuncCastExpr, *ast.TimeUnitExpr, *ast.TrimDirectionExpr:
		case *ast.UnaryOperationExpr:
			is = is && slices.Contains(arithmetic, n.Op)
		case *ast.BinaryOperationExpr:
			is = is && slices.Contains(arithmetic, n.Op)
		case *ast.FuncCallExpr:
			is = is && isSteady(n)
		default:
			is = false
		}
		return is
	}))
	return is
}

func isSteady(call *ast.FuncCallExpr) bool {
	switch call.FnName.L {
	case ast.DateLiteral, ast.TimeLiteral, ast.TimestampLiteral, ast.LastInsertId:
		return true
	}
	class := sqltext.FunctionOf([]byte(call.FnName.L))
	return call.Schema.O == "" && (class == sqltext.Pure || class == sqltext.Clock)
}
