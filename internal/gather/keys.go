package gather

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// Past one of these, a column's values no longer restrict another fragment.
const (
	maxKeys     = 100_000
	maxKeyBytes = 1 << 20

	maxWholeKeys = 20_000 // if they are those of a whole table, which most of its partners' rows will have
)

// A place is a column of a fragment.
type place struct{ fragment, position int }

// A keySet is the values that a column has in a copy.
type keySet struct {
	column *schema.Column
	values map[string]bool // nil once it is of no use
	bytes  int

	listed []string // their literals, in order, once they have been wanted

	isWhole          bool // they are those of all its table's rows, and so unlikely to restrict much
	isUsed, hasGrown bool // it has restricted a fragment, and has got another value after that
}

func (p *progress) wantKeys(link *plan.Link) {
	if link.Positions == nil || p.keys[place{link.To.Fragment, link.Positions[0]}] != nil {
		return
	}
	k := &keySet{values: map[string]bool{}}
	for _, position := range link.Positions {
		p.keys[place{link.To.Fragment, position}] = k
	}
}

// bytesPerEntry is what a string takes in a map, besides its bytes.
const bytesPerEntry = 48

// add returns the memory that the value will take, with its literal. It does nothing on a nil set.
func (k *keySet) add(column *schema.Column, v *wire.Value) (bytes int) {
	if k == nil || k.values == nil || v.Null || k.values[string(v.Data)] {
		return 0
	}
	k.column, k.values[string(v.Data)], k.bytes = column, true, k.bytes+len(v.Data)
	k.hasGrown = k.isUsed
	if len(k.values) > maxKeys || k.isWhole && len(k.values) > maxWholeKeys || k.bytes > maxKeyBytes || column.KeyKind() == schema.TimeKey && !isRealDate(v) {
		k.values = nil
	}
	return 2*bytesPerEntry + 4*len(v.Data)
}

// isRealDate is false for a zero date, whose literal can be an error.
func isRealDate(v *wire.Value) bool {
	moment, _ := wire.ParseMoment(v.Data)
	_, exists := moment.Time()
	return exists
}

// noteLoading precedes the first row of a fragment.
func (p *progress) noteLoading(index int) {
	isWhole := p.isWhole(index)
	for at, k := range p.keys {
		if at.fragment == index {
			k.isWhole = isWhole
		}
	}
}

// forgoKeys is for a fragment whose keys will not be known in time.
func (p *progress) forgoKeys(index int) {
	for at, k := range p.keys {
		if at.fragment == index {
			k.values = nil
		}
	}
}

func (p *progress) hasNewKeys() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(p.keys)), func(k *keySet) bool { return k.hasGrown })
}

// usable returns the keys that restrict a fragment by a link, if they are known.
func (p *progress) usable(link *plan.Link) *keySet {
	if link.Positions == nil || !p.loaded[link.To.Fragment] {
		return nil
	}
	if k := p.keys[place{link.To.Fragment, link.Positions[0]}]; k.values != nil {
		return k
	}
	return nil
}

// sorted returns the values in an order that does not change from run to run, and in which numbers rise.
func (k *keySet) sorted() []string {
	return slices.SortedFunc(maps.Keys(k.values), func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
}

func (k *keySet) literal(value string) string {
	return string(k.column.Literal(nil, &wire.Value{Data: []byte(value)}))
}

func (k *keySet) literals() []string {
	if k.listed == nil {
		for _, value := range k.sorted() {
			k.listed = append(k.listed, k.literal(value))
		}
	}
	return k.listed
}

// bySite returns the literals of the keys that each of some sites may have. keyed is what they are the keys of: a table, its split, or both.
func (k *keySet) bySite(keyed []*schema.Table, among []schema.Site) map[schema.Site][]string {
	literals := map[schema.Site][]string{}
	var everyShard, everyPart schema.ShardSet
	for _, site := range among {
		everyShard.Add(site.Shard)
		everyPart.Add(site.Part)
		if keyed == nil {
			literals[site] = k.literals()
		}
	}
	if keyed == nil {
		return literals
	}
	var shardList, partList []int
	for _, value := range k.sorted() {
		key := k.column.Constant(&wire.Value{Data: []byte(value)})
		shards, parts := everyShard, everyPart
		for _, level := range keyed {
			var owners schema.ShardSet
			switch {
			case !level.AddEqual(&owners, key):
			case level.IsSplit:
				parts = owners
			default:
				shards = owners
			}
		}
		literal := k.literal(value)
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
