package read

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/route"
	"shardgate/rewrite/internal/syntax"
)

var aggregateFunctions = map[string]plan.AggregateFunction{
	"count": plan.Count, "sum": plan.Sum, "avg": plan.Average, "min": plan.Min, "max": plan.Max,
	"bit_and": plan.BitAnd, "bit_or": plan.BitOr, "bit_xor": plan.BitXor,
}

// aggregate plans how the shards' results for a call, which are in the given column, add up.
func (g *grouper) aggregate(o output, column int) plan.Aggregate {
	a := plan.Aggregate{Column: column}
	call, ok := o.expr.(*ast.AggregateFuncExpr)
	if !ok {
		g.NeedsOneShard("an expression over aggregates", "the proxy computes no expressions; select the aggregates themselves")
		return a
	}
	a.Function, ok = aggregateFunctions[strings.ToLower(call.F)]
	if !ok {
		g.NeedsOneShard(strings.ToUpper(call.F), "its partial results cannot be combined")
		return a
	}
	inside := g.Inside(g.Start(call) + 1)
	var arguments []output
	for i, tokens := range g.Split(syntax.Span(g.Skip(g.Skip(inside.From, "DISTINCT"), "ALL"), inside.To)) {
		arguments = append(arguments, g.expression(call.Args[min(i, len(call.Args)-1)], tokens))
	}
	if len(arguments) != len(call.Args) || a.Function != plan.Count && o.volatile || call.Distinct && o.volatile {
		g.NeedsOneShard("an aggregate of a value that changes from call to call", "a shard would compute it twice")
		return a
	}
	switch a.Function {
	case plan.Min, plan.Max:
		g.extreme(&a, call.F, o, arguments[0])
	case plan.Sum, plan.Average:
		g.sum(&a, arguments[0], plan.Source(inside), call.Distinct)
	}
	if g.Finer && call.Distinct && a.Function.CountsRepeats() {
		g.distinctValues(&a, arguments)
	}
	g.Aggregates = append(g.Aggregates, a)
	return a
}

// needsFinerGroups reports whether an output is a DISTINCT aggregate whose values several shards may
// have. Different shards have different keys, so their counts of those just add up.
func (g *grouper) needsFinerGroups(o output) bool {
	call, ok := o.expr.(*ast.AggregateFuncExpr)
	return ok && call.Distinct && aggregateFunctions[strings.ToLower(call.F)].CountsRepeats() && !slices.ContainsFunc(call.Args, func(e ast.ExprNode) bool {
		ref := g.OriginOf(e)
		return route.IsSoleKey(ref) && g.IsAnchor(ref.Source)
	})
}

// extreme hides what MIN or MAX compares, which is not always what ORDER BY does.
func (g *grouper) extreme(a *plan.Aggregate, function string, call, argument output) {
	a.Extreme, call.descending = a.Column, false
	if argument.column != nil && resolve.FamilyOf(argument.column) == resolve.ByteStrings { // it is its own key, and may be too large to send twice
		a.Key = plan.SortKey{Column: a.Column}
		return
	}
	if argument.column != nil {
		column := *argument.column
		if column.Type == "enum" || column.Type == "set" { // as text; with an index, a shard might go by their numbers
			column.Type, call.value = "varchar", plan.Wrap(function+"(CONCAT(", argument.value, "))")
			a.Extreme = g.hide(call.value)
		} else if column.Type == "timestamp" && !g.Dialect.MariaDB {
			column.Type = "datetime"
		}
		call.column = &column
	}
	a.Key = g.sortKey(call)
}

// sum hides a partial sum with all its digits: a server keeps more of a quotient, or of a DOUBLE(m, d), than it shows.
func (g *grouper) sum(a *plan.Aggregate, argument output, inside plan.Template, distinct bool) {
	sum := plan.Wrap("SUM(", inside, ")")
	widened := func(before, after string) plan.Template {
		if g.Finer && !distinct { // the sum of each of the many small groups would be rounded first
			return plan.Wrap("SUM("+before+"(", argument.value, ")"+after+")")
		}
		return plan.Wrap(before, sum, after)
	}
	if argument.column == nil || resolve.FamilyOf(argument.column) != resolve.ExactNumbers {
		a.FloatSum = g.hide(widened("", " + 0e0"))
	}
	a.Divided = g.hidesDigits(argument)
	switch {
	case a.Divided:
		a.Sum = g.hide(widened("CAST(", " AS DECIMAL(65, 30))"))
	case a.Function == plan.Sum:
		a.Sum = a.Column
	default:
		a.Sum = g.hide(sum)
	}
	if a.Function == plan.Average {
		a.Count = g.hide(plan.Wrap("COUNT(", inside, ")"))
	}
}

// hidesDigits reports whether a value may come from a division that nothing has rounded since.
func (g *grouper) hidesDigits(o output) bool {
	switch n := o.expr.(type) {
	case *ast.FuncCastExpr:
		return false
	case *ast.FuncCallExpr:
		if slices.Contains([]string{"round", "truncate", "floor", "ceil", "ceiling"}, n.FnName.L) {
			return false
		}
	}
	if slices.Contains(o.columns, nil) { // a derived table's column may be any expression of the statement
		return g.Mentions(g.All(), "/", "AVG")
	}
	return g.Mentions(o.tokens, "/", "AVG")
}

// distinctValues has the shards group by an aggregate's arguments too. Each of their
// rows then stands for one value, and the proxy counts it the first time that it sees it.
func (g *grouper) distinctValues(a *plan.Aggregate, arguments []output) {
	a.Sorted = a.Function == plan.Count && len(g.result.Order) == g.Keys
	for _, o := range arguments {
		if o.columns == nil || g.hidesDigits(o) {
			g.NeedsOneShard("a DISTINCT aggregate of a constant or a quotient", "the shards cannot group by it exactly")
		}
		if a.Function != plan.Count && slices.ContainsFunc(o.columns, func(c *schema.Column) bool { return c == nil || c.Length > 0 }) {
			g.NeedsOneShard("a DISTINCT sum of strings", "a server tells them apart as strings or as numbers, depending on its plan")
		}
		if o.column != nil {
			o = columnOutput(o.source, o.column)
		}
		g.finerBy = append(g.finerBy, o.value)
		switch {
		case a.Function != plan.Count: // the sum of one value is that value, as a number
			a.Distinct = []plan.SortKey{{Column: a.Sum}}
		case a.Sorted:
			a.Distinct = append(a.Distinct, g.sortShardsBy(o))
		default:
			key, _ := g.groupKey(o)
			a.Distinct = append(a.Distinct, key)
		}
	}
}
