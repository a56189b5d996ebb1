package syntax

import (
	"cmp"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"
)

// IsDefault reports whether an expression is the bare word DEFAULT.
func IsDefault(e ast.ExprNode) bool {
	n, ok := e.(*ast.DefaultExpr)
	return ok && n.Name == nil
}

// NameOf returns the name of a result's column, or "" if that is its text.
func NameOf(field *ast.SelectField) string {
	if column, ok := Bare(field.Expr).(*ast.ColumnNameExpr); ok {
		return cmp.Or(field.AsName.O, column.Name.Name.O)
	}
	return field.AsName.O
}

// Terms appends the operands of a chain of one operator.
func Terms(e ast.ExprNode, op opcode.Op, dst []ast.ExprNode) []ast.ExprNode {
	e = Bare(e)
	if n, ok := e.(*ast.BinaryOperationExpr); ok && n.Op == op {
		return Terms(n.R, op, Terms(n.L, op, dst))
	}
	return append(dst, e)
}

// IsColumn reports whether an expression is nothing but a name.
func IsColumn(e ast.ExprNode) bool {
	_, ok := Bare(e).(*ast.ColumnNameExpr)
	return ok
}

// Bare strips what a server's parser drops: parentheses and plus signs.
func Bare(e ast.ExprNode) ast.ExprNode {
	for {
		if parentheses, ok := e.(*ast.ParenthesesExpr); ok {
			e = parentheses.Expr
		} else if sign, ok := e.(*ast.UnaryOperationExpr); ok && sign.Op == opcode.Plus {
			e = sign.V
		} else {
			return e
		}
	}
}
