package gather

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/read"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// A page is a block with a LIMIT, whose order starts with values of one table, the driver. If each row of its result comes
// from rows of the driver that tie in those values, then the driver's first rows give the first rows of the result.
type page struct {
	plan.Page
	block   *resolve.Block
	driver  *resolve.Source
	order   []read.OrderItem
	hidden  []plan.Template // the columns by which the proxy sorts
	orderBy plan.Template
}

// findPage looks at the outermost block, and then at its derived tables. A statement has one page at most.
func (g *gatherer) findPage() {
	top := g.topBlock()
	if top == nil || !g.pushes || g.result.Locks || g.Plan.Effects != nil || !g.isSteady(g.All()) {
		return
	}
	blocks := []*resolve.Block{top}
	for _, src := range resolve.Flatten(top.Sources, false) {
		if src.Inner != nil && g.standsAlone(src.Inner) {
			blocks = append(blocks, src.Inner)
		}
	}
	for _, b := range blocks {
		if p := g.pageOf(b); p != nil {
			g.portion(p.driver).page, g.paged = p, b
			return
		}
	}
}

// queryOf returns all the tokens of a block.
func (g *gatherer) queryOf(b *resolve.Block) sqltext.Span {
	whole := b.Span
	for !g.Is(whole.From, "SELECT") {
		whole.From--
	}
	return whole
}

// standsAlone reports whether a block could be run by itself.
func (g *gatherer) standsAlone(b *resolve.Block) bool {
	readsCTE := slices.ContainsFunc(g.Sources, func(src *resolve.Source) bool { return src.CTE != nil && hasToken(b.Span, src.At) })
	return !readsCTE && len(outwardFrom(g.Query, b.Span)) == 0
}

func (g *gatherer) pageOf(b *resolve.Block) *page {
	limit, isPlain := g.Limit(g.ClauseIn(b.Span, "LIMIT"))
	isOneGroup, hasRollup := b.Aggregates && b.Groups == nil, b.Groups != nil && b.Node.GroupBy.Rollup
	if b.Limit == nil || !isPlain || limit.Count.Empty() || isOneGroup || hasRollup || b.Windows || b.AggregatedBelow || b.Natural {
		return nil
	}
	p := &page{Page: plan.Page{Limit: limit}, block: b}
	isAllOwn := p.readOrder(g)
	if p.driver == nil || !g.isFree(p.driver) || !g.isInEveryRow(p.driver, b) || !isAllOwn && g.hasFirstRows(p.driver) {
		return nil
	}
	isOwnBlock := p.driver.Block == b
	keepsRowsApart := p.keepsRowsApart() && (isOwnBlock || p.order == nil && p.groupings() == nil)
	if !keepsRowsApart && !p.keepsTiesApart() {
		return nil
	}
	ties, isIndexed := read.TieBreakers(p.driver, g.Fixed[p.driver], p.order)
	p.IsIndexed = isIndexed
	if isAllOwn && keepsRowsApart {
		p.breakTies(g, ties)
	}
	if p.order == nil {
		return nil
	}
	var items []plan.Template
	for _, o := range p.order {
		key, columns := o.SortKey(len(p.hidden))
		p.Order, p.hidden, items = append(p.Order, key), append(p.hidden, columns...), append(items, syntax.Direction(o.Value, o.Descending))
	}
	p.Hidden, p.orderBy = len(p.hidden), syntax.List(" ORDER BY ", items)
	return p
}

// readOrder finds the driver and its items of ORDER BY, and reports whether those are all.
func (p *page) readOrder(g *gatherer) (isAll bool) {
	b := p.block
	items := slices.DeleteFunc(slices.Clone(b.Orders), func(item resolve.Item) bool { return item.Constant })
	if len(items) == 0 {
		p.driver = anyDriver(b)
		return b.Groups == nil || !g.Dialect.MariaDB // where GROUP BY sorts
	}
	for _, item := range items {
		src, o := g.orderItem(item, b)
		if src == nil || p.driver != nil && src != p.driver {
			return false
		}
		p.driver, p.order = src, append(p.order, o)
	}
	return true
}

// anyDriver returns a table any of whose rows will do for a block without an order, or nil.
func anyDriver(b *resolve.Block) *resolve.Source {
	for _, src := range b.Sources {
		switch inner := src.Inner; {
		case src.Nullable:
		case src.Sharded():
			return src
		case inner != nil && inner.IsRowByRow() && !inner.Node.Distinct && inner.Orders == nil && anyDriver(inner) != nil:
			return anyDriver(inner)
		}
	}
	return nil
}

func (g *gatherer) isInEveryRow(src *resolve.Source, b *resolve.Block) bool {
	return slices.Contains(resolve.Flatten(b.Sources, true), src) || src.Block == b && g.portion(src).isRequired
}

// hasFirstRows reports whether the shards can apply the whole order and LIMIT of a source's block, which a page with a part of that must not replace.
func (g *gatherer) hasFirstRows(src *resolve.Source) bool {
	var f plan.Fragment
	g.firstRows(&f, src)
	return !f.Limit.Count.Empty()
}

// canSortBy is IsSureKey, and also true of a long text. Its values tell whether a server would sort by the whole of them.
func canSortBy(column *schema.Column) bool {
	short := *column
	short.Length = 0
	return read.IsSureKey(&short)
}

// orderItem returns the table whose row gives the value of an item, if there is one and the proxy can sort by that.
func (g *gatherer) orderItem(item resolve.Item, b *resolve.Block) (*resolve.Source, read.OrderItem) {
	o, tokens := read.OrderItem{Descending: item.Descending}, item.Tokens
	if ref := item.Origin; ref.Source != nil && canSortBy(ref.Column) {
		o.Value, o.Column = plan.SQL("%s", syntax.Qualified(ref.Alias, ref.Column)), ref.Column
		return ref.Source, o
	}
	if item.Output != nil {
		tokens = item.Output.Tokens
	}
	references := g.ReferencesIn(tokens)
	src := ownerOf(references)
	_, isTest := syntax.Bare(item.Expr).(*ast.IsNullExpr)
	isUnsure := func(r *resolve.Reference) bool {
		return !isTest && (resolve.FamilyOf(r.Origin.Column) == resolve.NumberedValues || !canSortBy(r.Origin.Column))
	}
	if src == nil || src.Block != b || slices.ContainsFunc(references, isUnsure) || g.mayOverflow(tokens) || g.valueOver(item, []*resolve.Source{src}) == nil {
		return nil, o
	}
	o.Value = g.newFilter(term{tokens: tokens}, references).sql
	return src, o
}

// groupings returns the lists of columns in all of which two rows must agree to become one row of the result: those of GROUP BY and of DISTINCT.
func (p *page) groupings() (lists [][]*schema.Column) {
	b := p.block
	add := func(m resolve.Meaning) {
		if m.Origin.Source == p.driver {
			lists[len(lists)-1] = append(lists[len(lists)-1], m.Origin.Column)
		}
	}
	if b.Groups != nil {
		lists = append(lists, nil)
		for _, item := range b.Groups {
			add(item.Meaning)
		}
	}
	if b.Node.Distinct {
		lists = append(lists, nil)
		for _, o := range b.Outputs {
			add(o.Meaning)
		}
	}
	return lists
}

// keepsRowsApart reports whether no row of the result comes from two of the driver's.
func (p *page) keepsRowsApart() bool {
	return !slices.ContainsFunc(p.groupings(), func(columns []*schema.Column) bool { return !identifiesRow(p.driver, columns) })
}

// keepsTiesApart reports whether none comes from two that differ in their order.
func (p *page) keepsTiesApart() bool {
	return !slices.ContainsFunc(p.groupings(), func(columns []*schema.Column) bool {
		return slices.ContainsFunc(p.order, func(o read.OrderItem) bool { return !slices.Contains(columns, o.Column) })
	})
}

// identifiesRow reports whether two rows of a table differ in one of some columns, also if they are at different sites.
func identifiesRow(src *resolve.Source, columns []*schema.Column) bool {
	d := src.Definition()
	lacks := func(name string) bool { return !slices.Contains(columns, d.Column(name)) }
	if d.Primary == nil || slices.ContainsFunc(d.Primary, lacks) {
		return false
	}
	isPlaced := !slices.ContainsFunc(src.Table.KeyColumns(), func(key *schema.Column) bool { return key == nil || lacks(key.Name) })
	return !src.Sharded() || isPlaced || d.AutoIncrement() != nil && slices.Contains(d.Primary, d.AutoIncrement().Name)
}

// breakTies makes the driver's order unique, so that a batch can end anywhere. The block gets the same, or its pages would not fit together.
func (p *page) breakTies(g *gatherer, ties []*schema.Column) {
	descending, lead := p.order != nil && p.order[len(p.order)-1].Descending, ", "
	if p.block.Orders == nil {
		lead = " ORDER BY "
	}
	var items []plan.Template
	for _, column := range ties {
		if !slices.ContainsFunc(p.order, func(o read.OrderItem) bool { return o.Column == column }) {
			o := read.OrderItem{Value: plan.SQL("%s", syntax.Qualified(p.driver.Alias, column)), Column: column, Descending: descending}
			p.order, items = append(p.order, o), append(items, syntax.Direction(o.Value, descending))
		}
	}
	g.portion(p.driver).copy = &plan.Copy{Columns: ties}
	mayBeRejected := p.groupings() != nil && !g.result.Judge // as the workbench then keeps ONLY_FULL_GROUP_BY
	if items != nil && p.driver.Block == p.block && !mayBeRejected {
		g.edits = append(g.edits, syntax.Insertion(g.ClauseIn(p.block.Span, "LIMIT").From, syntax.List(lead, items)))
	}
}
