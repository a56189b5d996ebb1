package gather

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/route"
	"shardgate/rewrite/internal/syntax"
)

// A partial is a block whose groups the shards start on. For each group, a shard sends one of its rows, and
// the sums over all. That row stands for the others in the client's own GROUP BY, and the sums are summed.
// So finer groups are always right too, and an aggregate that ignores repeats needs only those.
type partial struct {
	sources []*resolve.Source
	lead    *resolve.Source // whose shards it runs on
	keys    []plan.Template
	sums    []plan.Template
	types   []*schema.Column // for each of sums
	edits   []syntax.Edit    // of the aggregates

	rows  sqltext.Span // what follows FROM, to the end of WHERE
	where sqltext.Span

	isBelow bool   // it has only some of the block's tables, and joins in place of the two spans; see below.go
	joins   []term // between those
}

// mayStartGroups reports whether the shards could start on a block's groups.
func (g *gatherer) mayStartGroups(s *resolve.Block) bool {
	if s.Node == nil || !s.Aggregates && s.Node.GroupBy == nil || s.AggregatedBelow || s.Opaque || s.Natural {
		return false
	}
	// The shards must accept columns outside GROUP BY, and one must be able to say whether the statement itself is accepted.
	return g.result.Judge && (!g.Dialect.MariaDB || g.Dialect.Mode&sqltext.OnlyFullGroupBy == 0) && !showsPlan(g.Query, s)
}

// collapse makes a partial of a block, if it groups rows that each shard can join and filter by itself.
func (g *gatherer) collapse(s *resolve.Block) {
	if !g.mayStartGroups(s) {
		return
	}
	p := &partial{sources: s.Sources, where: g.ClauseIn(s.Span, "WHERE")}
	p.rows = syntax.Span(g.Find(s.Span, "FROM")+1, p.where.To)
	inside := slices.DeleteFunc(slices.Clone(g.copied), func(src *resolve.Source) bool { return !hasToken(p.rows, src.At) })
	p.lead = g.leadOf(s, p.rows, inside)
	sendsSearch := func(src *resolve.Source) bool { return len(g.searchesOf(src, p.rows)) > 0 }
	if p.lead == nil || slices.ContainsFunc(inside, sendsSearch) || !g.isOver(p.rows, inside) || !g.groupKeys(p, s) || !g.splitAggregates(p, s) {
		return
	}
	for _, src := range inside {
		g.portion(src).collapsed = p
	}
	g.settled = append(append(g.settled, p.rows), p.replaced()...)
}

// replaced returns the aggregates that the statement gets other words for.
func (p *partial) replaced() (spans []sqltext.Span) {
	for _, e := range p.edits {
		spans = append(spans, e.Span)
	}
	return spans
}

// fitsInRow reports whether a copy has room for the sums beside its table's columns.
func (p *partial) fitsInRow() bool {
	const room, bytesOfNumber, bytesPerCharacter, bytesOffPage = 4000, 30, 4, 255
	size := 0
	for _, column := range p.types {
		size += bytesOfNumber
		if column != nil {
			size += min(column.Length*bytesPerCharacter, bytesOffPage)
		}
	}
	return size <= room
}

// leadOf returns the source on whose shards the rows of a block add up, or nil. inside is all the tables that it needs.
func (g *gatherer) leadOf(s *resolve.Block, rows sqltext.Span, inside []*resolve.Source) *resolve.Source {
	lock := g.portion(s.Sources[0]).lock
	for _, block := range g.Blocks {
		if block != s && (len(block.Fields) == 0 || !rows.Contains(syntax.Span(g.TokenAt(block.Fields[0].Offset), rows.To-1))) {
			continue
		}
		if slices.ContainsFunc(block.Sources, func(src *resolve.Source) bool {
			if src.Table == nil || src.Listing != 0 || block == s && src.Merged != nil {
				return true
			}
			locksOtherwise := (g.portion(src).lock == nil) != (lock == nil)
			return locksOtherwise || lock != nil && (block != s || src.Table.Rule.Global)
		}) {
			return nil
		}
	}
	for _, lead := range s.Sources {
		var followers []int
		if lead.Sharded() && !lead.Nullable {
			followers = g.Beside(lead)
		}
		if !slices.ContainsFunc(inside, func(src *resolve.Source) bool {
			return src.Sharded() && !slices.Contains(followers, src.Reach) || src.Table.Whole() && !lead.Table.Whole()
		}) {
			return lead
		}
	}
	return nil
}

// groupKeys has the shards group as the block does.
func (g *gatherer) groupKeys(p *partial, b *resolve.Block) bool {
	for _, item := range b.Groups {
		value := g.valueOver(item, b.Sources)
		if value == nil {
			return false
		}
		p.keys = append(p.keys, value)
	}
	return true
}

// splitAggregates reports whether each of a block's aggregates can be had from the shards' groups.
func (g *gatherer) splitAggregates(p *partial, s *resolve.Block) bool {
	ok := true
	s.Node.Accept(syntax.Visitor(func(node ast.Node) bool {
		_, isSubquery := node.(*ast.SubqueryExpr)
		inner, isBlock := node.(*ast.SelectStmt)
		call, isAggregate := node.(*ast.AggregateFuncExpr)
		if isAggregate {
			ok = ok && g.Is(g.Start(call)+1, "(") && g.splitAggregate(p, call)
		}
		return !isSubquery && !isAggregate && (!isBlock || inner == s.Node)
	}))
	return ok && p.fitsInRow()
}

func (g *gatherer) splitAggregate(p *partial, call *ast.AggregateFuncExpr) bool {
	start := g.Start(call)
	whole, inside := syntax.Span(start, g.After(start+1)), g.Inside(start+1)
	send := func(function string, column *schema.Column) string {
		value := plan.Wrap(function+"(", plan.Source(inside), ")")
		if column != nil {
			before, after, _ := strings.Cut(column.Export("\x00", false), "\x00")
			value = plan.Wrap(before, value, after)
		}
		p.sums, p.types = append(p.sums, value), append(p.types, column)
		return fmt.Sprint(sqltext.QuoteName(p.sources[0].Alias), ".", plan.PartialPrefix, len(p.sums)-1)
	}
	var combined string
	_, column := g.ColumnOf(call.Args[0])
	isOwn, mayBeMissing := g.isOver(inside, p.sources) && g.isScalar(inside), p.isBelow && p.lead.Nullable
	switch function := strings.ToUpper(call.F); {
	case (function == "MIN" || function == "MAX") && isOwn && column != nil && hasPlainExtremes(column):
		combined = function + "(" + send(function, column) + ")"
	case call.Distinct && function != "GROUP_CONCAT" || slices.Contains([]string{"MIN", "MAX", "BIT_AND", "BIT_OR"}, function):
		return p.isBelow || isOwn && p.groupBy(g.ReferencesIn(inside))
	case !isOwn || p.isBelow && g.mayOverflow(inside):
		return false
	case mayBeMissing && function == "COUNT" && isEveryRow(g.SQL, inside):
		combined = "CAST(COALESCE(SUM(COALESCE(" + send("COUNT", nil) + ", 1)), 0) AS SIGNED)" // a row without a partner counts too
	case mayBeMissing && !passesNulls(call.Args[0]):
		return false
	case function == "COUNT":
		combined = "CAST(COALESCE(SUM(" + send("COUNT", nil) + "), 0) AS SIGNED)"
	case function != "SUM" && function != "AVG" || mayHideDigits(g.Query, inside):
		return false
	case function == "SUM":
		combined = "SUM(" + send("SUM", nil) + ")"
	default:
		combined = "(SUM(" + send("SUM", nil) + ") / SUM(" + send("COUNT", nil) + "))"
	}
	p.edits = append(p.edits, syntax.Replace(whole, plan.SQL(" %s", combined)))
	return true
}

// isEveryRow reports whether the argument of COUNT is * or a number.
func isEveryRow(s *syntax.SQL, argument sqltext.Span) bool {
	return argument.To == argument.From+1 && (s.Is(argument.From, "*") || s.At(argument.From).Kind == sqltext.Integer)
}

// groupBy has the shards keep apart the values of some names, and reports whether they can.
func (p *partial) groupBy(names []*resolve.Reference) bool {
	return !slices.ContainsFunc(names, func(r *resolve.Reference) bool { return !p.keepApart(r.Column) })
}

func (p *partial) keepApart(ref resolve.ColumnRef) bool {
	key := plainGroups(ref.Source, []*schema.Column{ref.Column})
	if key == nil {
		key = append(key, plan.SQL("%s", ref.Column.Export(syntax.Qualified(ref.Alias, ref.Column), false)))
	}
	p.keys = append(p.keys, key...)
	return resolve.CanBeCursor(ref.Column) || ref.Column.IsPacked()
}

// hasPlainExtremes reports whether the least of the shards' MINs of a column is the MIN of all, whatever their plans and time zone.
func hasPlainExtremes(column *schema.Column) bool {
	family := resolve.FamilyOf(column)
	return family != resolve.Incomparable && family != resolve.NumberedValues && family != resolve.Timestamps
}

// mayHideDigits reports whether a sum could have more digits than a shard shows of it.
func mayHideDigits(q *resolve.Query, argument sqltext.Span) bool {
	return q.Mentions(argument, "/") || slices.ContainsFunc(q.ReferencesIn(argument), func(r *resolve.Reference) bool {
		column := r.Column.Column
		return resolve.FamilyOf(column) == resolve.Floats && (strings.Contains(column.Declared, ",") || q.Mentions(argument, "ROUND", "TRUNCATE"))
	})
}

// addPartial adds a partial's fragment. Each table's columns go to a copy of their own, and the numbers of the rows join them again.
func (g *gatherer) addPartial(p *partial) {
	f := g.newFragment(p.lead)
	var selected []plan.Template
	var filters []filter
	for _, src := range p.sources {
		for _, column := range g.addCopy(&f, src).Columns {
			value := column.Export(syntax.Qualified(src.Alias, column), false)
			if !g.Dialect.MariaDB {
				value = "ANY_VALUE(" + value + ")"
			}
			selected = append(selected, plan.SQL("%s", value))
		}
		filters = append(filters, g.portion(src).filters...)
	}
	selected = append(selected, p.sums...)
	if selected == nil {
		selected = []plan.Template{plan.SQL("1")}
	}
	takeRows, note := g.takeBlock, "partial aggregates"
	if p.isBelow {
		takeRows, note = g.takeTables, "partial aggregates below the join"
	}
	f.SQL = plan.Join(selectList("SELECT ", syntax.List("", selected)), takeRows(p), conjunction(filters), route.OwnedAnd(p.lead),
		plan.Template{{Kind: plan.Restriction}}, syntax.List(" GROUP BY ", p.keys),
		plan.Template{{Text: " HAVING COUNT(*) > 0 LIMIT "}, {Kind: plan.RowLimit}}, g.portion(p.lead).lock)
	g.Plan.Search.Blurs = true // further rows may cancel out
	f.Width, f.Partials, f.Hidden, f.Notes = len(selected), p.types, isStarred(g.SQL, p.sources[0]), append(notesOn(filters), note)
	g.result.Fragments = append(g.result.Fragments, f)
	g.edits = append(g.edits, p.edits...)
}

// takeBlock puts a partial's copies in the place of its block's rows. It returns those rows' tables and conditions, up to a last AND.
func (g *gatherer) takeBlock(p *partial) plan.Template {
	var from plan.Template
	for i, src := range p.sources {
		table := aliased(g.portion(src).copy.Name, src)
		if i > 0 {
			table = plan.Join(plan.SQL(" JOIN"), table, plan.SQL(" ON "), sameRow(src, p.sources[0]))
		}
		from = append(from, table...)
	}
	g.edits = append(g.edits, syntax.Replace(p.rows, from))
	rows := plan.Wrap("", plan.Source(syntax.Span(p.rows.From, p.where.From)), " WHERE ")
	if p.where.Empty() {
		return rows
	}
	return plan.Join(rows, plan.Wrap("(", plan.Source(syntax.Span(p.where.From+1, p.where.To)), ") AND "))
}

// sameRow returns the condition that joins two copies of one fragment.
func sameRow(a, b *resolve.Source) plan.Template {
	return plan.SQL("%s.%s = %s.%[2]s", sqltext.QuoteName(a.Alias), plan.RowColumn, sqltext.QuoteName(b.Alias))
}
