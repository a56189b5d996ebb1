package plan

import (
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// A pinnedPart is the one physical table of a split that a direct statement needs.
type pinnedPart struct {
	split *schema.Table
	part  int
}

// Sites returns the physical tables on which a statement runs, in locking order. There are none if any shard will do.
// With one site, each split table is at a part of its own; with several, all are at the site's.
// The result is valid until the next call.
func (b *Binding) Sites(r *Route) []schema.Site {
	shards := b.ShardsFor(r)
	b.sites = b.sites[:0]
	b.pinned, b.MeetsStrays = b.pinned[:0], b.found != nil && r.HasStrays(shards)
	if b.Plan.Splits == nil || len(shards) == 1 && !b.MeetsStrays && b.pinParts(r) {
		for _, shard := range shards {
			b.sites = append(b.sites, schema.Site{Shard: shard})
		}
		return b.sites
	}
	for _, shard := range shards {
		var all schema.ShardSet
		for i := range r.Tables {
			if r.Tables[i].Table.Split != nil && b.reaches[i].Has(shard) {
				parts := b.parts(r, i, shard)
				all.Unite(&parts)
			}
		}
		b.sites = appendSites(b.sites, shard, &all)
	}
	return b.sites
}

// appendSites gives a shard at least one site, so that the statement's tables are not taken to be on fewer shards.
func appendSites(sites []schema.Site, shard int, parts *schema.ShardSet) []schema.Site {
	if parts.Len() == 0 {
		parts.Add(0)
	}
	for _, part := range parts.Append(nil) {
		sites = append(sites, schema.Site{Shard: shard, Part: part})
	}
	return sites
}

// parts returns those of a mention of a split table that can have rows which matter.
func (b *Binding) parts(r *Route, i, shard int) schema.ShardSet {
	reach, on := &r.Tables[i], b.reaches[i]
	if shard != everyShard {
		on = schema.Only(shard)
	}
	parts := reach.Table.Split.Holders
	b.keepFound(&parts, i, &on, true)
	for _, filter := range reach.PartFilters {
		within := everyShard
		if t := reach.Table; t.IsSoleKey(t.Key) && t.ColocatedWith(filter.Table) { // a value then tells its shard too
			within = shard
		}
		b.narrow(&parts, filter, reach.Table.Split, within)
	}
	return parts
}

// pinParts reports whether the statement needs only one part of each split table, and if so notes those.
func (b *Binding) pinParts(r *Route) bool {
	for i := range r.Tables {
		reach := &r.Tables[i]
		if reach.Table.Split == nil || b.reaches[i].Len() == 0 {
			continue
		}
		parts := b.parts(r, i, everyShard)
		if parts.Len() == 0 {
			continue
		}
		b.pinned = append(b.pinned, pinnedPart{reach.Table.Split, parts.First()})
		if parts.Len() > 1 || b.placeOf(reach.Table.Split, schema.Site{}) != parts.First() {
			b.pinned = b.pinned[:0]
			return false
		}
	}
	return true
}

// KeepTo is for a statement of one table, all of whose rows that matter have been found at one of several Sites.
func (b *Binding) KeepTo(t *schema.Table, site schema.Site) {
	if t.Split != nil {
		b.pinned = append(b.pinned[:0], pinnedPart{t.Split, site.Part})
	}
}

// SiteFor returns where a table is when the statement runs at one of its Sites.
func (b *Binding) SiteFor(t *schema.Table, site schema.Site) schema.Site {
	if t.Split == nil {
		return schema.Site{Shard: site.Shard}
	}
	return schema.Site{Shard: site.Shard, Part: b.placeOf(t.Split, site)}
}

// placeOf returns the shard of a site or, for a split, the part.
func (b *Binding) placeOf(t *schema.Table, site schema.Site) int {
	if !t.IsSplit {
		return site.Shard
	}
	for _, p := range b.pinned {
		if p.split == t {
			return p.part
		}
	}
	return site.Part
}

// keysAt returns the values of an In filter that a row at a site can equal, and at least one.
func (b *Binding) keysAt(f *Filter, site schema.Site) []sqltext.Span {
	values, split := b.valuesFor(f, b.placeOf(f.Table, site)), f.Table.Split
	if !f.Table.IsSoleKey(f.Table.Key) || split == nil || b.lists[f] == nil {
		return values
	}
	kept := slices.DeleteFunc(slices.Clone(values), func(value sqltext.Span) bool {
		var parts schema.ShardSet
		return split.AddEqual(&parts, b.key(value)) && !parts.Has(b.placeOf(split, site))
	})
	if len(kept) == 0 {
		return values[:1]
	}
	return kept
}

// SharesShard reports whether several of some sites, which are in locking order, are on one shard.
func SharesShard(sites []schema.Site) bool {
	for i := 1; i < len(sites); i++ {
		if sites[i].Shard == sites[i-1].Shard {
			return true
		}
	}
	return false
}

// Rounds divides some sites, which are in locking order, so that each round has at most one on a shard. It returns their indexes.
func Rounds(sites []schema.Site) (rounds [][]int) {
	round := 0
	for i, site := range sites {
		round++
		if i == 0 || site.Shard != sites[i-1].Shard {
			round = 0
		}
		if round == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[round] = append(rounds[round], i)
	}
	return rounds
}
