package plan

import (
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// MaxSought is how many values a table's rows are looked up by. More would lead to most shards anyway.
const MaxSought = 1000

// A Lookup says that a row matters only if it has a value of one of the Seeks, or passes one of the Filters.
type Lookup struct {
	Seeks       []Seek
	Filters     []*Filter
	IsExclusive bool // the statement changes the rows, or locks them FOR UPDATE
}

// A Way leads from a value to the sites of a table's rows: by an index of its own, or by that of its parent's primary key.
type Way struct {
	Index   *schema.Index
	Lineage *schema.Lineage // nil for one of its own
}

// A Seek is some values that a Way can look up.
type Seek struct {
	Way
	Values       [][]sqltext.Span // each has a span for each of the index's parts
	MatchesNulls bool             // some part is compared by <=>
}

// Sought is one value that a running statement looks up.
type Sought struct {
	Way
	Cells       []wire.Value
	Name        string // of its entry
	Shard       int    // which keeps that
	IsExclusive bool   // as in Lookup
	Sites       []schema.Site

	reach int
}

// lookups is what a Binding knows of its route's.
type lookups struct {
	// Sought has the values that the statement goes by, and Unsure those whose entries must be seen again once it has read its rows.
	Sought, Unsure []Sought
	// MeetsStrays says that the Sites may have strays which no condition on a shard key keeps out.
	MeetsStrays bool

	isSought []bool          // by reach
	found    [][]schema.Site // likewise; nil for one that may be anywhere
}

// SoughtFor returns a value that has no NULL as one to look up.
func (w Way) SoughtFor(d *schema.Database, cells []wire.Value) Sought {
	name := w.Index.EntryName(cells)
	shard, _ := d.Entries.Place(schema.Constant{Kind: schema.Binary, Bytes: []byte(name)}) // a ring has a place for any bytes
	return Sought{Way: w, Cells: cells, Name: name, Shard: shard}
}

// Seek fills in Sought, and reports whether looking those up can spare the statement some sites.
// If so, they must be given their Sites, and Learn must follow.
func (b *Binding) Seek(r *Route) bool {
	_, chooses := b.Plan.Action.(*Choose)
	b.lookups = lookups{}
	if chooses && len(b.Sites(r)) <= 1 {
		return false
	}
	b.ShardsFor(r)
	b.isSought = make([]bool, len(r.Tables))
	for i, reach := range r.Tables {
		if reach.Lookup != nil && b.isSpread(r, i) {
			b.isSought[i] = b.seekAll(reach.Lookup, i)
		}
	}
	if !slices.Contains(b.isSought, true) || chooses && len(r.Tables) > 1 && !b.canGain(r) {
		b.lookups = lookups{}
	}
	return b.isSought != nil
}

// isSpread reports whether a reach has several sites. It must follow ShardsFor.
func (b *Binding) isSpread(r *Route, reach int) bool {
	shards := &b.reaches[reach]
	if shards.Len() != 1 || r.Tables[reach].Table.Split == nil {
		return shards.Len() > 1
	}
	parts := b.parts(r, reach, shards.First())
	return parts.Len() > 1
}

// canGain reports whether the statement would have fewer sites if no value were found.
func (b *Binding) canGain(r *Route) bool {
	without := len(b.Sites(r))
	b.Learn(r)
	with := len(b.Sites(r))
	b.found = nil
	return with < without
}

// seekAll adds a lookup's values. It reports false, and adds none, if only a server can tell what one of them equals.
func (b *Binding) seekAll(l *Lookup, reach int) bool {
	all := b.Sought
	for i := range l.Seeks {
		values, ok := b.cellsOf(&l.Seeks[i])
		if !ok {
			return false
		}
		for _, cells := range values {
			s := l.Seeks[i].SoughtFor(b.Plan.Database, cells)
			s.reach, s.IsExclusive = reach, l.IsExclusive && s.Lineage == nil
			all = append(all, s)
		}
	}
	b.Sought = all
	return true
}

// cellsOf returns the values of a seek, less those with a NULL, which equal nothing.
func (b *Binding) cellsOf(s *Seek) (values [][]wire.Value, ok bool) {
	values = make([][]wire.Value, len(s.Values))
	for i, part := range s.Index.Parts {
		var kinds kindsOfList
		for n, spans := range s.Values {
			value := b.key(spans[i])
			cell, ok := part.Sought(value)
			if !ok || cell.Null && s.MatchesNulls {
				return nil, false
			}
			kinds.add(part.Column, value)
			values[n] = append(values[n], cell)
		}
		if kinds.areComparedRoughly() {
			return nil, false
		}
	}
	return slices.DeleteFunc(values, schema.HasNull), true
}

// Learn has the route go by the Sites of the Sought values, until the next Bind or Seek.
func (b *Binding) Learn(r *Route) {
	b.found = make([][]schema.Site, len(r.Tables))
	for i, reach := range r.Tables {
		if b.isSought[i] {
			b.found[i] = b.sitesByKeys(reach.Table, reach.Lookup.Filters)
		}
	}
	for _, s := range b.Sought {
		b.found[s.reach] = append(b.found[s.reach], s.Sites...)
	}
	for _, f := range r.Follows {
		if f.SharesPart && b.found[f.Follower] == nil {
			b.found[f.Follower] = b.found[f.Leader]
		}
	}
}

// Forgo has the route do without its lookups.
func (b *Binding) Forgo() { b.lookups = lookups{} }

// sitesByKeys returns those where a row may pass one of some filters. The result is not nil.
func (b *Binding) sitesByKeys(t *schema.Table, filters []*Filter) []schema.Site {
	if filters == nil {
		return []schema.Site{}
	}
	shards := t.Holders
	b.narrow(&shards, &Filter{Op: AnyOf, Table: t, Children: filters}, t, everyShard)
	return slices.DeleteFunc(t.Sites(), func(site schema.Site) bool { return !shards.Has(site.Shard) })
}

// keepFound removes the shards, or with parts set the parts on those, where the lookups have not found a reach's rows.
func (b *Binding) keepFound(set *schema.ShardSet, reach int, on *schema.ShardSet, parts bool) {
	if b.found == nil || b.found[reach] == nil {
		return
	}
	var kept schema.ShardSet
	for _, site := range b.found[reach] {
		if !parts {
			kept.Add(site.Shard)
		} else if on.Has(site.Shard) {
			kept.Add(site.Part)
		}
	}
	set.Intersect(&kept)
}

// idleShard returns where a statement runs that no row matters to: one of some shards, and if possible one that it has asked already.
func (b *Binding) idleShard(among *schema.ShardSet) int {
	if b.found != nil && len(b.Sought) > 0 && among.Has(b.Sought[0].Shard) {
		return b.Sought[0].Shard
	}
	return among.First()
}

// HasStrays reports whether some table of a route may have strays on one of some shards.
func (r *Route) HasStrays(shards []int) bool {
	return slices.ContainsFunc(r.Tables, func(reach Reach) bool { return slices.ContainsFunc(shards, reach.Table.Strays.Has) })
}

// Child returns the node of a Choose for its Sites.
func (b *Binding) Child(c *Choose, sites []schema.Site) Node {
	if len(sites) <= 1 && !b.MeetsStrays {
		return c.One
	}
	if err := b.CheckSearches(&c.Route); err != nil {
		return &Replan{Why: err}
	}
	if locate, ok := c.Several.(*Locate); ok && b.found != nil { // which could find no fewer
		return locate.Several
	}
	return c.Several
}
