package gather

import (
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/route"
	"shardgate/rewrite/internal/syntax"
)

// Guesses of the share of rows that pass a filter about which no index can tell.
const passEquality, passSubquery, passOther = 0.1, 0.1, 0.4

// describeMentions tells the fragments what they read, once all have their places.
func (g *gatherer) describeMentions() {
	sources := slices.DeleteFunc(slices.Clone(g.copied), func(src *resolve.Source) bool { return src.Listing != 0 || g.portion(src).copy == nil })
	for _, src := range sources {
		p := g.portion(src)
		p.mention = g.newMention(src)
		f := &g.result.Fragments[p.fragment]
		f.Mentions = append(f.Mentions, p.mention)
	}
	for _, src := range sources {
		p := g.portion(src)
		for _, l := range p.links {
			if g.portion(l.to.Source).mention != nil {
				p.mention.Links = append(p.mention.Links, g.newLink(resolve.ColumnRef{Source: src, Column: l.column}, l.to))
			}
		}
	}
}

func (g *gatherer) newMention(src *resolve.Source) *plan.Mention {
	p := g.portion(src)
	m := &plan.Mention{Table: src.Table, Fragment: p.fragment, From: tableAs(g.SQL, src), Where: conjunction(p.filters), Share: 1}
	m.PlainWhere = conjunction(slices.DeleteFunc(slices.Clone(p.filters), func(f filter) bool { return f.hasSubquery }))
	if p.collapsed != nil && !p.collapsed.where.Empty() {
		m.Narrowing, m.Share = plan.Filtered, passOther
	}
	var fixed []*schema.Column
	for _, f := range p.filters {
		m.Narrowing, fixed = max(m.Narrowing, plan.Filtered), append(fixed, f.equals)
		switch {
		case f.hasSubquery:
			m.Share *= passSubquery
		case f.equals != nil && f.equals == src.Table.Key:
			m.Narrowing = max(m.Narrowing, plan.ByShardKey)
		case f.equals != nil && startsIndex(src.Definition(), f.equals):
			m.Narrowing = max(m.Narrowing, plan.ByIndex)
		case f.equals != nil:
			m.Share *= passEquality
		case len(f.columns) > 1 || !startsIndex(src.Definition(), f.columns[0]):
			m.Share *= passOther
		}
	}
	if hasUniqueKey(src, fixed) {
		m.Narrowing = plan.ByUniqueKey
	}
	return m
}

// hasUniqueKey reports whether rows that agree in some columns are few: one at each site, at most.
func hasUniqueKey(src *resolve.Source, columns []*schema.Column) bool {
	d := src.Definition()
	return slices.ContainsFunc(d.Uniques, func(u schema.Unique) bool {
		return !u.Partial && !slices.ContainsFunc(u.Columns, func(name string) bool { return !slices.Contains(columns, d.Column(name)) })
	})
}

func isUnique(ref resolve.ColumnRef) bool {
	return hasUniqueKey(ref.Source, []*schema.Column{ref.Column})
}

func startsIndex(d *schema.Definition, column *schema.Column) bool {
	return slices.ContainsFunc(d.Indexes, func(index []string) bool { return len(index) > 0 && index[0] == column.Name })
}

func (g *gatherer) newLink(own, to resolve.ColumnRef) plan.Link {
	p, other := g.portion(own.Source), g.portion(to.Source)
	link := plan.Link{
		Own: linkEnd(own), Other: linkEnd(to), To: other.mention,
		IsBeside: !g.result.Locks && isBeside(own, to), // a locking read must not rely on a subquery, which would read an older snapshot
	}
	if other.fragment != p.fragment {
		link.Positions = g.positionsOf(to)
	}
	switch isLead := own.Reach == g.result.Fragments[p.fragment].Reach; {
	case !own.Sharded():
	case route.Places(own.Table, own.Column) && (isLead || p.collapsed.isBelow):
		link.Keyed = own.Table.KeyedBy(own.Table.Key)
	case isLead:
		link.Keyed = own.Table.KeyedBy(own.Column)
		if !g.result.Locks { // or it would have to lock entries while it holds its connections
			link.Way = g.WayBy(own)
		}
	}
	return link
}

// positionsOf returns the places in its fragment that have values of a column: its own, and those of the shards' MINs and MAXs.
func (g *gatherer) positionsOf(ref resolve.ColumnRef) (positions []int) {
	p := g.portion(ref.Source)
	if i := slices.Index(p.copy.Columns, ref.Column); i >= 0 {
		positions = append(positions, p.offset+i)
	}
	f := &g.result.Fragments[p.fragment]
	for i, column := range f.Partials {
		if column == ref.Column && p.collapsed != nil {
			positions = append(positions, f.Width-len(f.Partials)+i)
		}
	}
	return positions
}

func linkEnd(ref resolve.ColumnRef) plan.LinkEnd {
	return plan.LinkEnd{SQL: syntax.Qualified(ref.Alias, ref.Column), IsIndexed: startsIndex(ref.Definition(), ref.Column), IsUnique: isUnique(ref)}
}

// isBeside reports whether the site of a row has all the rows of another source that equal it. MySQL cannot open a temporary table twice in a query.
func isBeside(own, other resolve.ColumnRef) bool {
	sharesPart := other.Table.Split == nil || other.Table.SplitAlike(own.Table) && route.IsSoleKey(own) && route.IsSoleKey(other)
	return isWhereverIs(other.Source, own.Source) && !other.Table.Temporary || route.AreTogether(own, other) && sharesPart
}
