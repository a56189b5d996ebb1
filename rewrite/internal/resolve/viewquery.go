package resolve

import (
	"bytes"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// ViewQuery returns a view's query, to be made part of another statement. Where that compares texts which no column gives
// a collation, it names the one of the connection that made the view. A server would use that, and not the reader's.
func ViewQuery(d *schema.Database, view *schema.Table) *syntax.SQL {
	v := viewQuery{SQL: readView(view.Definition.Query), bases: draft.BasesOf(d, view)}
	defer v.ReleaseParsers()
	tree, outline, err := v.Parse(v.All())
	if err != nil || view.Definition.Collation == "" { // nor will the statement be understood
		return v.SQL
	}
	v.outline, v.computed = outline, computedColumns(tree)
	v.charset, _, _ = strings.Cut(view.Definition.Collation, "_")
	marks := map[int32]string{} // by offset
	tree.Accept(syntax.Visitor(func(n ast.Node) bool {
		if text := v.decidingOperand(n); !text.Empty() {
			before, after := Collate(view.Definition.Collation)
			marks[v.At(text.From).Start] += before
			marks[v.At(text.To-1).End] += after
		}
		return true
	}))
	var marked strings.Builder
	for i, c := range v.Text {
		marked.WriteString(marks[int32(i)])
		marked.WriteByte(c)
	}
	return readView(marked.String() + marks[int32(len(v.Text))])
}

// Collate returns what gives the expression between the two a collation.
func Collate(collation string) (before, after string) {
	charset, _, _ := strings.Cut(collation, "_")
	return "CONVERT(", " USING " + charset + ") COLLATE " + collation + " "
}

func readView(query string) *syntax.SQL {
	var s sqltext.Statement
	_ = s.Read([]byte(query), sqltext.Dialect{}) // the catalog has read it
	return syntax.New(&s)
}

type viewQuery struct {
	*syntax.SQL
	outline  *syntax.Outline
	bases    []*schema.Table
	charset  string                    // of the connection that made the view
	computed map[string][]ast.ExprNode // by name, in lower case
}

// computedColumns returns the expressions that the select lists of a query, and of those inside it, give a name.
func computedColumns(tree ast.Node) map[string][]ast.ExprNode {
	computed := map[string][]ast.ExprNode{}
	tree.Accept(syntax.Visitor(func(n ast.Node) bool {
		if field, ok := n.(*ast.SelectField); ok && field.Expr != nil {
			if column, isPlain := field.Expr.(*ast.ColumnNameExpr); !isPlain || column.Name.Name.L != field.AsName.L {
				computed[field.AsName.L] = append(computed[field.AsName.L], field.Expr)
			}
		}
		return true
	}))
	return computed
}

// decidingOperand returns the tokens of the text that is to give a comparison or a sort its collation. Mostly there are none.
func (v viewQuery) decidingOperand(n ast.Node) sqltext.Span {
	operands := comparedBy(n)
	isStored := func(e ast.ExprNode) bool { return syntax.IsColumn(e) && v.origin(e) != ofConnection }
	if operands == nil || slices.ContainsFunc(operands, isStored) || v.origin(operands[0]) != ofConnection || v.strongest(operands) != ofConnection {
		return sqltext.Span{}
	}
	from := v.outline.Start(syntax.Bare(operands[0]))
	text := syntax.Span(from, v.endOfText(from))
	if _, isSortKey := n.(*ast.ByItem); isSortKey && bytes.Count(v.Text, v.Source(text)) > 1 { // a server must see that it is the selected one
		return sqltext.Span{}
	}
	return text
}

// endOfText returns the token after the literal, name, call or CASE that starts at a token. No operator makes a text.
func (v viewQuery) endOfText(from int) int {
	if v.isSpelledOut(from) {
		return from + 2
	}
	if !v.Is(from, "CASE") {
		if v.Is(from+1, "(") && v.IsName(from) {
			return v.After(from + 1)
		}
		if v.At(from).Kind == sqltext.QuotedName {
			return v.EndOfName(from)
		}
		return from + 1
	}
	i := from + 1
	for i < len(v.Tokens) && !v.Is(i, "END") {
		if v.Is(i, "CASE") {
			i = v.endOfText(i)
		} else {
			i++
		}
	}
	return i + 1
}

// comparedBy returns the expressions that a node compares with each other, or from row to row.
func comparedBy(n ast.Node) []ast.ExprNode {
	switch n := n.(type) {
	case *ast.BinaryOperationExpr:
		if slices.Contains([]opcode.Op{opcode.EQ, opcode.NE, opcode.NullEQ, opcode.LT, opcode.LE, opcode.GT, opcode.GE}, n.Op) {
			return []ast.ExprNode{n.L, n.R}
		}
	case *ast.PatternInExpr:
		if n.Sel == nil {
			return append([]ast.ExprNode{n.Expr}, n.List...)
		}
	case *ast.BetweenExpr:
		return []ast.ExprNode{n.Expr, n.Left, n.Right}
	case *ast.PatternLikeOrIlikeExpr:
		return []ast.ExprNode{n.Expr, n.Pattern}
	case *ast.PatternRegexpExpr:
		return []ast.ExprNode{n.Expr, n.Pattern}
	case *ast.CaseExpr:
		if n.Value != nil {
			operands := []ast.ExprNode{n.Value}
			for _, when := range n.WhenClauses {
				operands = append(operands, when.Expr)
			}
			return operands
		}
	case *ast.ByItem:
		return []ast.ExprNode{n.Expr}
	case *ast.AggregateFuncExpr:
		if strings.EqualFold(n.F, "count") && n.Distinct {
			return n.Args
		}
	case *ast.FuncCallExpr:
		if slices.Contains([]string{"strcmp", "field", "find_in_set", "locate", "regexp_like", "regexp_instr"}, n.FnName.L) {
			return n.Args
		}
	}
	return nil
}
