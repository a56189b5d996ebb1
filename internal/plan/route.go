package plan

import (
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// Route says which shards a statement needs.
type Route struct {
	Tables  []Reach         // one for each mention of a sharded table
	Follows []Follow        // in an order in which one pass is enough
	Pinned  schema.ShardSet // the shards of the tables that are whole

	Computed []Computed     // among the values of its filters and lookups
	Searches []sqltext.Span // what each MATCH on a sharded table looks for

	HasLookups  bool
	FindsOneRow bool // at most, for each value of its one lookup; without that row it neither returns nor changes any
	NeverWaits  bool // for a lock, or not for long: it has NOWAIT, WAIT or SKIP LOCKED
}

// Reach is one mention of a sharded table. Only rows that pass all the filters matter.
type Reach struct {
	Table   *schema.Table
	Filters []*Filter

	PartFilters []*Filter // on the key of its split, or on a key that equals it
	Lookup      *Lookup   // nil for most
}

// Follow says that the rows of one mention matter only on the shards where those of another do.
type Follow struct {
	Follower, Leader int
	SharesPart       bool // both are split, and they matter only in the same part too
}

// Filter is a condition on a shard key.
type Filter struct {
	Op       FilterOp
	Table    *schema.Table
	Children []*Filter // of AllOf and AnyOf

	Values       []sqltext.Span // of In; for Between, its two ends, of which one may be empty
	Exclusive    bool           // for Between
	MatchesNulls bool           // for In: it is the <=> operator
	PlacesNulls  bool           // and it meets no NULLs but the keys of stored rows
}

// FilterOp is the kind of a Filter.
type FilterOp uint8

// The values of FilterOp.
const (
	In FilterOp = iota
	Between
	AllOf
	AnyOf
	IsNull
)

// ShardsFor returns the shards that hold rows which matter, in locking order.
// There are none if any shard will do. The result is valid until the next call.
func (b *Binding) ShardsFor(r *Route) []int {
	b.reaches = b.reaches[:0]
	for i, reach := range r.Tables {
		shards := reach.Table.Holders
		for _, filter := range reach.Filters {
			b.narrow(&shards, filter, filter.Table, everyShard)
		}
		b.keepFound(&shards, i, nil, false)
		b.reaches = append(b.reaches, shards)
	}
	for _, f := range r.Follows {
		b.reaches[f.Follower].Intersect(&b.reaches[f.Leader])
	}
	all := r.Pinned
	for i := range b.reaches {
		all.Unite(&b.reaches[i])
	}
	if b.found != nil && all.Len() == 0 { // not any will do, as it may have strays
		all.Add(b.idleShard(&r.Tables[0].Table.Holders))
	}
	b.shards = all.Append(b.shards[:0])
	return b.shards
}

const everyShard = -1

// narrow removes the shards of t, which are parts if that is a split, on which no row passes the filter.
// Unless within is everyShard, only the rows on that shard matter.
func (b *Binding) narrow(shards *schema.ShardSet, f *Filter, t *schema.Table, within int) {
	var passing schema.ShardSet
	switch f.Op {
	case In:
		values := f.Values
		if within != everyShard && len(values) > 1 {
			values = b.valuesFor(f, within)
		}
		if !b.addEqual(&passing, f, t, values) {
			return
		}
	case Between:
		from, to := b.key(f.Values[0]), b.key(f.Values[1])
		if from.Kind != to.Kind && !f.Values[0].Empty() && !f.Values[1].Empty() && !agree(from, to) ||
			!t.AddBetween(&passing, schema.Bound{Value: from, Exclusive: f.Exclusive}, schema.Bound{Value: to, Exclusive: f.Exclusive}) {
			return
		}
	case IsNull:
		if !addNull(&passing, t) {
			return
		}
	case AllOf:
		for _, child := range f.Children {
			b.narrow(shards, child, t, within)
		}
		return
	case AnyOf:
		var some schema.ShardSet // inside the loop, it would be put on the heap
		for _, child := range f.Children {
			some = t.Holders
			b.narrow(&some, child, t, within)
			passing.Unite(&some)
		}
	}
	shards.Intersect(&passing)
}

// key returns a filter's value. One far longer than any key counts as unknown, since hashing it would take several times its size.
func (b *Binding) key(span sqltext.Span) schema.Constant {
	const maxKeyBytes = 256 << 10
	if len(b.Statement.Source(span)) > maxKeyBytes {
		return schema.Constant{}
	}
	if value, isComputed := b.computed[span]; isComputed {
		return value
	}
	if span.To == span.From+3 && b.Statement.HasPhrase(span.From, "LAST_INSERT_ID", "(", ")") {
		return schema.Constant{Kind: schema.Integer, Magnitude: b.Session.LastInsertID}
	}
	value := b.Constant(span)
	if len(value.Bytes) > maxKeyBytes {
		return schema.Constant{}
	}
	return value
}

// agree reports whether two constants of different kinds compare together as each would alone.
// A mix makes the server compare as DOUBLE, or as whatever an unknown value asks for.
func agree(a, b schema.Constant) bool {
	return a.Kind != schema.Unknown && b.Kind != schema.Unknown && !a.IsLarge() && !b.IsLarge()
}

// addEqual adds the shards of t for some of an In filter's values. It reports false if any shard can have one.
func (b *Binding) addEqual(shards *schema.ShardSet, f *Filter, t *schema.Table, values []sqltext.Span) bool {
	var kinds kindsOfList
	for _, span := range values {
		value := b.key(span)
		if value.Kind == schema.Null && f.MatchesNulls {
			return f.PlacesNulls && addNull(shards, t) // it has no other value
		}
		if !t.AddEqual(shards, value) {
			return false
		}
		if len(f.Values) > 1 {
			kinds.add(t.Key, value)
		}
	}
	return !kinds.areComparedRoughly()
}

// addNull adds the shard of t that has the rows whose key is NULL. It reports false if it cannot tell.
func addNull(shards *schema.ShardSet, t *schema.Table) bool {
	shard, err := t.Place(schema.Constant{Kind: schema.Null})
	if err == nil {
		shards.Add(shard)
	}
	return err == nil
}

// kindsOfList sums up the values that a column is compared with.
type kindsOfList struct {
	last           schema.ConstantKind
	mixed, isLarge bool
}

func (k *kindsOfList) add(column *schema.Column, value schema.Constant) {
	if value.Kind != schema.Null {
		k.mixed = k.mixed || k.last != schema.Unknown && k.last != value.Kind
		k.isLarge = k.isLarge || column.KeyKind() == schema.IntegerKey && value.IsLarge()
		k.last = value.Kind
	}
}

// areComparedRoughly reports whether a server would compare them as DOUBLEs that cannot tell them from their neighbours.
func (k *kindsOfList) areComparedRoughly() bool { return k.mixed && k.isLarge }

// valuesFor returns the values of an In filter that a row on the shard can equal.
// The list is divided once for the statement, not once for each shard.
func (b *Binding) valuesFor(f *Filter, shard int) []sqltext.Span {
	byShard, divided := b.lists[f]
	if !divided {
		var all schema.ShardSet
		if b.addEqual(&all, f, f.Table, f.Values) {
			byShard = map[int][]sqltext.Span{}
			owners := all.Append(nil)
			for _, owner := range owners { // with room for a little more than an even share
				byShard[owner] = make([]sqltext.Span, 0, (len(f.Values)+len(f.Values)/8)/len(owners))
			}
			for _, span := range f.Values {
				var shards schema.ShardSet
				f.Table.AddEqual(&shards, b.key(span))
				owners = shards.Append(owners[:0])
				for _, owner := range owners {
					byShard[owner] = append(byShard[owner], span)
				}
			}
		}
		if b.lists == nil {
			b.lists = map[*Filter]map[int][]sqltext.Span{}
		}
		b.lists[f] = byShard
	}
	switch {
	case byShard == nil:
		return f.Values
	case len(byShard[shard]) == 0:
		return f.Values[:1] // a list cannot be empty, and this value matches nothing here
	}
	return byShard[shard]
}

// RefuseMove is for an UPDATE that has to be gathered, because it gives rows another shard.
func RefuseMove(t *schema.Table) error {
	return NeedsGather("this UPDATE, which may move rows of "+t.Name()+" to another shard", t.Key.Name+" is the "+t.KeyRole(),
		"delete the rows and insert them anew, in one transaction")
}

// Stays reports, for each site, whether the keys that an UPDATE assigns belong there. It is nil if there are no such keys.
// ORMs assign every column, so such an UPDATE runs, and is undone if it finds a row elsewhere.
func (b *Binding) Stays(keys []Assignment, sites []schema.Site) ([]bool, error) {
	if keys == nil {
		return nil, nil
	}
	stays := slices.Repeat([]bool{true}, len(sites))
	for _, key := range keys {
		owner, err := key.Table.Place(b.Constant(key.Value))
		for i, site := range sites {
			stays[i] = stays[i] && owner == b.placeOf(key.Table, site)
		}
		if err != nil || len(sites) > 0 && !slices.Contains(stays, true) { // every row that it finds moves
			return nil, RefuseMove(key.Table)
		}
	}
	return stays, nil
}
