package resolve

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/syntax"
)

// A textOrigin is where a value's collation comes from. A later one prevails over an earlier.
type textOrigin uint8

const (
	notText textOrigin = iota
	ofConnection
	ofItsOwn // or it is not known
)

var (
	// choosers return one of their arguments.
	choosers = []string{"coalesce", "ifnull", "least", "greatest", "any_value", "min", "max"}
	// textMakers return a text that is made of their arguments.
	textMakers = []string{"concat", "concat_ws", "group_concat", "elt", "lower", "upper", "lcase", "ucase", "left", "right", "substr", "substring",
		"substring_index", "trim", "ltrim", "rtrim", "lpad", "rpad", "replace", "insert", "repeat", "reverse"}
	// formatters return a text in the connection's collation.
	formatters = []string{"date_format", "time_format", "dayname", "monthname", "format", "hex", "conv", "md5", "sha", "sha2", "space"}
	// measurers return a number or a date.
	measurers = []string{"count", "sum", "avg", "length", "char_length", "locate", "round", "floor", "ceiling", "abs", "truncate",
		"year", "quarter", "month", "week", "yearweek", "dayofmonth", "dayofweek", "weekday", "hour", "minute", "second", "extract", "to_days"}
)

func (v viewQuery) strongest(some []ast.ExprNode) (o textOrigin) {
	for _, e := range some {
		o = max(o, v.origin(e))
	}
	return o
}

func (v viewQuery) origin(e ast.ExprNode) textOrigin {
	switch n := syntax.Bare(e).(type) {
	case nil, *ast.BinaryOperationExpr, *ast.UnaryOperationExpr, *ast.IsNullExpr:
		return notText
	case ast.ValueExpr:
		switch at := v.outline.Start(n); {
		case v.At(at).Kind == sqltext.String, v.isSpelledOut(at):
			return ofConnection
		case v.Is(at, "NULL", "TRUE", "FALSE") || v.At(at).Kind == sqltext.Integer || v.At(at).Kind == sqltext.Number:
			return notText
		}
	case *ast.ColumnNameExpr:
		return v.originOfColumn(n.Name.Name.L)
	case *ast.CaseExpr:
		results := []ast.ExprNode{n.ElseClause}
		for _, when := range n.WhenClauses {
			results = append(results, when.Result)
		}
		return v.strongest(results)
	case *ast.AggregateFuncExpr:
		return v.originOfCall(strings.ToLower(n.F), n.Args)
	case *ast.FuncCallExpr:
		return v.originOfCall(n.FnName.L, n.Args)
	}
	return ofItsOwn
}

func (v viewQuery) originOfCall(name string, args []ast.ExprNode) textOrigin {
	switch {
	case name == "if" && len(args) == 3:
		return v.strongest(args[1:])
	case slices.Contains(choosers, name):
		return v.strongest(args)
	case slices.Contains(textMakers, name):
		return cmp.Or(v.strongest(args), ofConnection)
	case slices.Contains(formatters, name):
		return ofConnection
	case slices.Contains(measurers, name):
		return notText
	}
	return ofItsOwn
}

// originOfColumn returns the origin that all the columns of some name share, whichever of them the query means.
func (v viewQuery) originOfColumn(name string) textOrigin {
	var origins []textOrigin
	definitions := v.computed[name]
	if definitions != nil && v.Mentions(v.All(), "UNION", "INTERSECT", "EXCEPT") { // another block has a say too
		return ofItsOwn
	}
	v.computed[name] = nil // they may use the name themselves
	for _, e := range definitions {
		origins = append(origins, v.origin(e))
	}
	v.computed[name] = definitions
	for _, base := range v.bases {
		switch column := base.Definition.Column(name); {
		case column == nil:
		case slices.Contains([]Family{ExactNumbers, Floats, Dates, Durations, Timestamps}, FamilyOf(column)):
			origins = append(origins, notText)
		default:
			return ofItsOwn
		}
	}
	if len(slices.Compact(origins)) != 1 {
		return ofItsOwn
	}
	return origins[0]
}

// isSpelledOut reports whether a token starts a plain string that the catalog has written in hexadecimal, as it is not UTF-8.
func (v viewQuery) isSpelledOut(at int) bool {
	return !strings.HasPrefix(v.charset, "utf8") && v.Name(at) == "_"+v.charset && v.At(at+1).Kind == sqltext.Hex
}
