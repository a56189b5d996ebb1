package rewrite

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// A partial is a block whose groups the shards start on. For each group, a shard sends one of its rows, and
// the sums over all. That row stands for the others in the client's own GROUP BY, and the sums are summed.
// So finer groups are always right too, and an aggregate that ignores repeats needs only those.
type partial struct {
	sources []*source
	lead    *source      // whose shards it runs on
	rows    sqltext.Span // what follows FROM, to the end of WHERE
	where   sqltext.Span
	keys    []plan.Template
	sums    []plan.Template
	types   []*schema.Column // for each of sums
	edits   []edit           // of the aggregates
}

// collapse makes a partial of a block, if it groups rows that each shard can join and filter by itself.
func (g *gatherer) collapse(s *scope) {
	n := s.node
	// The shards must accept columns outside GROUP BY, and one must be able to say whether the statement itself is accepted.
	if n == nil || !s.aggregates && n.GroupBy == nil || s.aggregatedBelow || s.opaque || s.natural || !g.result.Judge ||
		g.Dialect.MariaDB && g.Dialect.Mode&sqltext.OnlyFullGroupBy != 0 {
		return
	}
	whole := g.blockSpan(s)
	p := &partial{sources: s.sources, where: g.clauseIn(whole, "WHERE")}
	p.rows = span(g.Find(whole, "FROM")+1, p.where.To)
	inside := slices.DeleteFunc(slices.Clone(g.sources), func(src *source) bool { return !p.rows.Contains(span(src.at, src.at+1)) })
	if p.lead = g.leadOf(s, p.rows, inside); p.lead == nil || !g.isOver(p.rows, inside) || !g.groupKeys(p, s) || !g.splitAggregates(p, s) {
		return
	}
	for _, src := range inside {
		g.portion(src).collapsed = p
	}
}

// leadOf returns the source on whose shards the rows of a block add up, or nil. inside is all the tables that it needs.
func (g *gatherer) leadOf(s *scope, rows sqltext.Span, inside []*source) *source {
	lock := g.portion(s.sources[0]).lock
	for _, block := range g.blocks {
		if block != s && (len(block.fields) == 0 || !rows.Contains(span(g.tokenAt(block.fields[0].Offset), rows.To-1))) {
			continue
		}
		if slices.ContainsFunc(block.sources, func(src *source) bool {
			return src.table == nil || src.listing != 0 || block == s && src.merged != nil || (g.portion(src).lock == nil) != (lock == nil) || lock != nil && (block != s || src.table.Rule.Global)
		}) {
			return nil
		}
	}
	for _, lead := range s.sources {
		var followers []int
		if lead.sharded() && !lead.nullable {
			followers = g.beside(lead)
		}
		if !slices.ContainsFunc(inside, func(src *source) bool {
			return src.sharded() && !slices.Contains(followers, src.reach) || src.table.Whole() && !lead.table.Whole()
		}) {
			return lead
		}
	}
	return nil
}

// groupKeys has the shards group at least as finely as the block does.
func (g *gatherer) groupKeys(p *partial, s *scope) bool {
	if s.node.GroupBy == nil {
		return true
	}
	clause := g.clauseIn(g.blockSpan(s), "GROUP")
	if s.node.GroupBy.Rollup {
		clause.To -= 2
	}
	spans := g.items(clause)
	if len(spans) != len(s.node.GroupBy.Items) {
		return false
	}
	for i, item := range s.node.GroupBy.Items {
		tokens := g.orderedBy(s, item.Expr, spans[i])
		if tokens.Empty() || !g.isOver(tokens, s.sources) || g.hasSubquery(tokens) || g.Calls(tokens, sqltext.Aggregate) {
			return false
		}
		p.keys = append(p.keys, plan.Source(tokens))
		if src, column := s.column(item.Expr); src != nil && tokens != spans[i] { // a name may be both an alias and a column
			p.keys = append(p.keys, plan.SQL("%s", qualified(src.alias, column)))
		}
	}
	return true
}

func (g *gatherer) splitAggregates(p *partial, s *scope) (ok bool) {
	ok = true
	s.node.Accept(visitor(func(node ast.Node) bool {
		_, isSubquery := node.(*ast.SubqueryExpr)
		call, isAggregate := node.(*ast.AggregateFuncExpr)
		if isAggregate {
			ok = ok && g.splitAggregate(p, s, call)
		}
		return !isSubquery && !isAggregate
	}))
	return ok
}

func (g *gatherer) splitAggregate(p *partial, s *scope, call *ast.AggregateFuncExpr) bool {
	start := g.start(call)
	whole, inside := span(start, g.After(start+1)), g.Inside(start+1)
	if !g.Is(start+1, "(") || !g.isOver(inside, s.sources) || g.hasSubquery(inside) || g.Calls(inside, sqltext.Aggregate) {
		return false
	}
	send := func(function string, column *schema.Column) string {
		value := plan.Wrap(function+"(", plan.Source(inside), ")")
		if column != nil {
			before, after, _ := strings.Cut(column.Export("\x00", false), "\x00")
			value = plan.Wrap(before, value, after)
		}
		p.sums, p.types = append(p.sums, value), append(p.types, column)
		return fmt.Sprint(sqltext.QuoteName(s.sources[0].alias), ".", plan.PartialPrefix, len(p.sums)-1)
	}
	var combined string
	_, column := s.column(call.Args[0])
	switch function := strings.ToUpper(call.F); {
	case (function == "MIN" || function == "MAX") && column != nil && slices.Contains([]family{exactNumbers, floats, texts, byteStrings, dates, durations}, familyOf(column)):
		combined = function + "(" + send(function, column) + ")"
	case call.Distinct && function != "GROUP_CONCAT" || slices.Contains([]string{"MIN", "MAX", "BIT_AND", "BIT_OR"}, function):
		for _, r := range g.referencesIn(inside) {
			src, column := s.resolve(r.Name)
			p.keys = append(p.keys, plan.SQL("%s", column.Export(qualified(src.alias, column), false)))
			if !canBeCursor(column) {
				return false
			}
		}
		return true
	case function == "COUNT":
		combined = "CAST(COALESCE(SUM(" + send("COUNT", nil) + "), 0) AS SIGNED)"
	case function != "SUM" && function != "AVG" || g.mayHideDigits(s, inside):
		return false
	case function == "SUM":
		combined = "SUM(" + send("SUM", nil) + ")"
	default:
		combined = "(SUM(" + send("SUM", nil) + ") / SUM(" + send("COUNT", nil) + "))"
	}
	p.edits = append(p.edits, edit{whole, plan.SQL(" %s", combined)})
	return true
}

// mayHideDigits reports whether a sum could have more digits than a shard shows of it.
func (g *gatherer) mayHideDigits(s *scope, argument sqltext.Span) bool {
	return g.mentions(argument, "/") || slices.ContainsFunc(g.referencesIn(argument), func(r reference) bool {
		_, column := s.resolve(r.Name)
		return familyOf(column) == floats && (strings.Contains(column.Declared, ",") || g.mentions(argument, "ROUND", "TRUNCATE"))
	})
}

// addPartial adds a partial's fragment. Each table's columns go to a copy of their own, and the numbers of the rows join them again.
func (g *gatherer) addPartial(p *partial) {
	f, ignored := g.newFragment(p.lead), []sqltext.Span{p.rows}
	for _, e := range p.edits {
		ignored = append(ignored, e.span)
	}
	var selected []plan.Template
	var from, outer plan.Template
	for i, src := range p.sources {
		c := g.addCopy(&f, src, ignored...)
		for _, column := range c.Columns {
			value := column.Export(qualified(src.alias, column), false)
			if !g.Dialect.MariaDB {
				value = "ANY_VALUE(" + value + ")"
			}
			selected = append(selected, plan.SQL("%s", value))
		}
		table := c.Name + " AS " + sqltext.QuoteName(src.alias)
		if i > 0 {
			table = fmt.Sprintf("JOIN %s ON %s.%s = %s.%[3]s", table, sqltext.QuoteName(src.alias), plan.RowColumn, sqltext.QuoteName(p.sources[0].alias))
		}
		from, outer = append(from, plan.Piece{Text: " " + table}), append(outer, g.conditionsFor(src, src.alias)...)
	}
	if selected = append(selected, p.sums...); selected == nil {
		selected = []plan.Template{plan.SQL("1")}
	}
	if !p.where.Empty() {
		outer = plan.Join(plan.Wrap("(", plan.Source(span(p.where.From+1, p.where.To)), ") AND "), outer)
	}
	f.SQL = plan.Join(list("SELECT ", selected), plan.Wrap(" FROM ", plan.Source(span(p.rows.From, p.where.From)), " WHERE "), outer, ownedAnd(p.lead), plan.Template{{Kind: plan.Bounds}},
		list(" GROUP BY ", p.keys), plan.Template{{Text: " HAVING COUNT(*) > 0 LIMIT "}, {Kind: plan.RowLimit}}, g.portion(p.lead).lock)
	f.Partials, f.Guess = p.types, min(guessGroups, g.guess(p.lead))
	f.Hidden = g.isStarred(p.sources[0])
	g.result.Fragments = append(g.result.Fragments, f)
	g.edits = append(append(g.edits, edit{p.rows, from}), p.edits...)
}
