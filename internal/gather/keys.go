package gather

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// Past either of these, a column's values no longer restrict another fragment.
const (
	maxKeys     = 20_000
	maxKeyBytes = 1 << 20
)

// A place is a column of a fragment.
type place struct{ fragment, position int }

// A keySet is the values that a column has in a copy.
type keySet struct {
	column *schema.Column
	values map[string]bool // nil once it is of no use
	bytes  int

	isUsed, hasGrown bool // it has restricted a fragment, and has got another value after that
}

func (r *Run) wantKeys() {
	r.keys = map[place]*keySet{}
	for _, f := range r.Fragments {
		for _, link := range f.Links {
			r.keys[place{link.Fragment, link.Position}] = &keySet{values: map[string]bool{}}
		}
	}
}

// add does nothing on a nil set.
func (k *keySet) add(column *schema.Column, v *wire.Value) {
	if k == nil || k.values == nil || v.Null || k.values[string(v.Data)] {
		return
	}
	k.column, k.values[string(v.Data)], k.bytes = column, true, k.bytes+len(v.Data)
	k.hasGrown = k.isUsed
	moment, _ := wire.ParseMoment(v.Data)
	// a zero date's literal can be an error
	if _, exists := moment.Time(); len(k.values) > maxKeys || k.bytes > maxKeyBytes || column.KeyKind() == schema.TimeKey && !exists {
		k.values = nil
	}
}

// forgoKeys is for a fragment whose keys will not be known in time.
func (r *Run) forgoKeys(index int) {
	for at, k := range r.keys {
		if at.fragment == index {
			k.values = nil
		}
	}
}

func (r *Run) hasNewKeys() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(r.keys)), func(k *keySet) bool { return k.hasGrown })
}

// usable returns the keys that restrict a fragment by a link, if they are known.
func (r *Run) usable(link plan.Link) *keySet {
	if k := r.keys[place{link.Fragment, link.Position}]; r.loaded[link.Fragment] && k.values != nil {
		return k
	}
	return nil
}

// cheapest returns the fragment to load next: the one likely to have the fewest rows, which may then restrict the others.
func (r *Run) cheapest() (best int) {
	const unindexedFactor = 100
	least := math.Inf(1)
	for i, f := range r.Fragments {
		rows, mayShrink := f.Guess, false
		for _, link := range f.Links {
			if k := r.usable(link); k != nil && link.Indexed {
				rows = min(rows, float64(len(k.values)))
			} else if k != nil {
				rows = min(rows, float64(len(k.values))*unindexedFactor)
			}
			mayShrink = mayShrink || !r.loaded[link.Fragment]
		}
		if mayShrink {
			rows = 2*rows + 1
		}
		if !r.loaded[i] && rows < least {
			best, least = i, rows
		}
	}
	return best
}

// An ask is a fragment's query to one physical table.
type ask struct {
	site   schema.Site
	conn   *backend.Conn
	bounds string
}

// bounds returns the sites that may have rows of a fragment, each with the keys that it may have. At least one is asked.
func (r *Run) bounds(index int) (asks []ask) {
	f := &r.Fragments[index]
	shards := r.Snapshot.Cluster(f.Database).Shards
	conditions := map[schema.Site][]string{}
	possible := slices.Clone(r.sites[index])
	for _, link := range f.Links {
		if k := r.usable(link); k != nil {
			k.isUsed = true
			literals := r.lookUp(k, link.Way, possible)
			if literals == nil {
				literals = k.bySite(link.Keyed, possible)
			}
			possible = slices.DeleteFunc(possible, func(site schema.Site) bool { return literals[site] == nil })
			for _, site := range possible {
				conditions[site] = append(conditions[site], link.SQL+" IN ("+strings.Join(literals[site], ", ")+")")
			}
		}
	}
	for _, site := range possible {
		asks = append(asks, ask{site, r.conns[shards[site.Shard]], cmp.Or(strings.Join(conditions[site], " AND "), "TRUE")})
	}
	if first := r.sites[index][0]; asks == nil {
		return []ask{{first, r.conns[shards[first.Shard]], "FALSE"}}
	}
	return asks
}

// unbounded is bounds without any keys.
func (r *Run) unbounded(index int) (asks []ask) {
	shards := r.Snapshot.Cluster(r.Fragments[index].Database).Shards
	for _, site := range r.sites[index] {
		asks = append(asks, ask{site, r.conns[shards[site.Shard]], "TRUE"})
	}
	return asks
}

// bySite returns the literals of the keys that each of some sites may have. keyed is what they are the keys of: a table, its split, or both.
func (k *keySet) bySite(keyed []*schema.Table, among []schema.Site) map[schema.Site][]string {
	literals := map[schema.Site][]string{}
	var everyShard, everyPart schema.ShardSet
	for _, site := range among {
		everyShard.Add(site.Shard)
		everyPart.Add(site.Part)
	}
	var shardList, partList []int
	for _, value := range slices.Sorted(maps.Keys(k.values)) {
		cell := &wire.Value{Data: []byte(value)}
		shards, parts := everyShard, everyPart
		for _, level := range keyed {
			var owners schema.ShardSet
			switch {
			case !level.AddEqual(&owners, k.column.Constant(cell)):
			case level.IsSplit:
				parts = owners
			default:
				shards = owners
			}
		}
		literal := string(k.column.Literal(nil, cell))
		shardList, partList = shards.Append(shardList[:0]), parts.Append(partList[:0])
		for _, shard := range shardList {
			for _, part := range partList {
				site := schema.Site{Shard: shard, Part: part}
				literals[site] = append(literals[site], literal)
			}
		}
	}
	return literals
}

// turns divides asks so that those of a turn have a connection each. Locks are taken in the sites' order.
func turns(asks []ask, locking bool) (all [][]ask) {
	sites := make([]schema.Site, len(asks))
	for i, ask := range asks {
		sites[i] = ask.site
	}
	if locking && plan.SharesShard(sites) {
		return slices.Collect(slices.Chunk(asks, 1))
	}
	for n, round := range plan.Rounds(sites) {
		all = append(all, nil)
		for _, i := range round {
			all[n] = append(all[n], asks[i])
		}
	}
	return all
}
