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
	rows    sqltext.Span    // what follows FROM, to the end of WHERE
	where   sqltext.Span
	keys    []plan.Template
	sums    []plan.Template
	types   []*schema.Column // for each of sums
	edits   []syntax.Edit    // of the aggregates
}

// collapse makes a partial of a block, if it groups rows that each shard can join and filter by itself.
func (g *gatherer) collapse(s *resolve.Block) {
	n := s.Node
	// The shards must accept columns outside GROUP BY, and one must be able to say whether the statement itself is accepted.
	if n == nil || !s.Aggregates && n.GroupBy == nil || s.AggregatedBelow || s.Opaque || s.Natural || !g.result.Judge ||
		g.Dialect.MariaDB && g.Dialect.Mode&sqltext.OnlyFullGroupBy != 0 {
		return
	}
	if showsPlan(g.Query, s) {
		return
	}
	whole := s.Span
	p := &partial{sources: s.Sources, where: g.ClauseIn(whole, "WHERE")}
	p.rows = syntax.Span(g.Find(whole, "FROM")+1, p.where.To)
	inside := slices.DeleteFunc(slices.Clone(g.copied), func(src *resolve.Source) bool { return !p.rows.Contains(syntax.Span(src.At, src.At+1)) })
	p.lead = g.leadOf(s, p.rows, inside)
	if p.lead == nil || !g.isOver(p.rows, inside) || !g.groupKeys(p, s) || !g.splitAggregates(p, s) || !p.fitsInRow() {
		return
	}
	for _, src := range inside {
		g.portion(src).collapsed = p
	}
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

func (g *gatherer) splitAggregates(p *partial, s *resolve.Block) (ok bool) {
	ok = true
	s.Node.Accept(syntax.Visitor(func(node ast.Node) bool {
		_, isSubquery := node.(*ast.SubqueryExpr)
		call, isAggregate := node.(*ast.AggregateFuncExpr)
		if isAggregate {
			ok = ok && g.splitAggregate(p, s, call)
		}
		return !isSubquery && !isAggregate
	}))
	return ok
}

func (g *gatherer) splitAggregate(p *partial, s *resolve.Block, call *ast.AggregateFuncExpr) bool {
	start := g.Start(call)
	whole, inside := syntax.Span(start, g.After(start+1)), g.Inside(start+1)
	if !g.Is(start+1, "(") || !g.isOver(inside, s.Sources) || g.HasSubquery(inside) || g.Calls(inside, sqltext.Aggregate) {
		return false
	}
	send := func(function string, column *schema.Column) string {
		value := plan.Wrap(function+"(", plan.Source(inside), ")")
		if column != nil {
			before, after, _ := strings.Cut(column.Export("\x00", false), "\x00")
			value = plan.Wrap(before, value, after)
		}
		p.sums, p.types = append(p.sums, value), append(p.types, column)
		return fmt.Sprint(sqltext.QuoteName(s.Sources[0].Alias), ".", plan.PartialPrefix, len(p.sums)-1)
	}
	var combined string
	_, column := g.ColumnOf(call.Args[0])
	switch function := strings.ToUpper(call.F); {
	case (function == "MIN" || function == "MAX") && column != nil && hasPlainExtremes(column):
		combined = function + "(" + send(function, column) + ")"
	case call.Distinct && function != "GROUP_CONCAT" || slices.Contains([]string{"MIN", "MAX", "BIT_AND", "BIT_OR"}, function):
		for _, r := range g.ReferencesIn(inside) {
			src, column := r.Column.Source, r.Column.Column
			p.keys = append(p.keys, plan.SQL("%s", column.Export(syntax.Qualified(src.Alias, column), false)))
			if !resolve.CanBeCursor(column) {
				return false
			}
		}
		return true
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
	f, ignored := g.newFragment(p.lead), []sqltext.Span{p.rows}
	for _, e := range p.edits {
		ignored = append(ignored, e.Span)
	}
	var selected []plan.Template
	var from, outer plan.Template
	for i, src := range p.sources {
		c := g.addCopy(&f, src, ignored...)
		for _, column := range c.Columns {
			value := column.Export(syntax.Qualified(src.Alias, column), false)
			if !g.Dialect.MariaDB {
				value = "ANY_VALUE(" + value + ")"
			}
			selected = append(selected, plan.SQL("%s", value))
		}
		table := c.Name + " AS " + sqltext.QuoteName(src.Alias)
		if i > 0 {
			table = fmt.Sprintf("JOIN %s ON %s.%s = %s.%[3]s", table, sqltext.QuoteName(src.Alias), plan.RowColumn, sqltext.QuoteName(p.sources[0].Alias))
		}
		from, outer = append(from, plan.Piece{Text: " " + table}), append(outer, g.conditionsFor(src, src.Alias)...)
	}
	selected = append(selected, p.sums...)
	if selected == nil {
		selected = []plan.Template{plan.SQL("1")}
	}
	if !p.where.Empty() {
		outer = plan.Join(plan.Wrap("(", plan.Source(syntax.Span(p.where.From+1, p.where.To)), ") AND "), outer)
	}
	f.Width = len(selected)
	f.SQL = plan.Join(selectList("SELECT ", syntax.List("", selected)), plan.Wrap("", plan.Source(syntax.Span(p.rows.From, p.where.From)), " WHERE "),
		outer, route.OwnedAnd(p.lead), plan.Template{{Kind: plan.Bounds}},
		syntax.List(" GROUP BY ", p.keys), plan.Template{{Text: " HAVING COUNT(*) > 0 LIMIT "}, {Kind: plan.RowLimit}}, g.portion(p.lead).lock)
	g.Plan.Search.Blurs = true // further rows may cancel out
	f.Partials, f.Guess = p.types, min(guessGroups, g.guess(p.lead))
	f.Hidden = isStarred(g.SQL, p.sources[0])
	g.result.Fragments = append(g.result.Fragments, f)
	g.edits = append(append(g.edits, syntax.Replace(p.rows, from)), p.edits...)
}
