// Package index keeps the global indexes, by which a value leads to the shards that have it.
//
// A value's entry is a row of schema.EntryTable. It lists the value's holders: the keys of the rows that may have it.
//
//   - Whoever stores a value, or gives its row another key, enters the pair in the same transaction, and so locks the entry.
//   - Nothing else changes an entry, so it may have holders that are stale. A row's own shard has the truth.
//   - The sweeper removes a stale holder once no snapshot and no replica can still show its row.
package index

import (
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// maxHolders is how many an entry lists. A value with more is on most shards anyway.
const maxHolders = 64

// An Entry is what an index knows of one value.
type Entry struct {
	Name    string   // from Index.EntryName
	Value   string   // the packed cells of the first value that had this name
	Holders []string // each the packed cells of a row's KeyParts
	IsFull  bool     // it has had too many to list, so the value may be on any shard
}

// Entries are some entries by their names.
type Entries map[string]*Entry

// Add notes that the row with some keys has a value, unless that has a NULL. It returns the entry's name, or "".
func (all Entries) Add(x *schema.Index, value, keys []wire.Value) string {
	if schema.HasNull(value) {
		return ""
	}
	name := x.EntryName(value)
	if all[name] == nil {
		all[name] = &Entry{Name: name, Value: schema.Pack(value)}
	}
	all[name].add(schema.Pack(keys))
	return name
}

// add reports whether that has changed the entry.
func (e *Entry) add(holder string) bool {
	switch {
	case e.IsFull || slices.Contains(e.Holders, holder):
		return false
	case len(e.Holders) == maxHolders:
		e.Holders, e.IsFull = nil, true
	default:
		e.Holders = append(e.Holders, holder)
	}
	return true
}

// with returns the entry as it is once it has another's holders too, and whether that differs.
func (e *Entry) with(other *Entry) (_ *Entry, differs bool) {
	both := &Entry{e.Name, e.Value, slices.Clone(e.Holders), e.IsFull || other.IsFull}
	for _, holder := range other.Holders {
		differs = both.add(holder) || differs
	}
	return both, differs || both.IsFull != e.IsFull
}

// Sites returns those at which an index's table may have the entry's value, in locking order. e is nil for a value without an entry.
func (e *Entry) Sites(x *schema.Index) []schema.Site {
	return e.sites(x, x.Table, func(keys []wire.Value) (schema.Site, error) { return x.Table.SiteOfCells(keys) })
}

// ChildSites is Sites for the rows that have the value as their parent's key.
func (e *Entry) ChildSites(l *schema.Lineage) []schema.Site {
	x := l.Index()
	sites := e.sites(x, l.Child, func(keys []wire.Value) (schema.Site, error) { return l.Child.SiteOfCells(keys[:1]) })
	if x.Table.Key.Nullable && x.Table.Lineage == nil { // the children of a root without a key have the value that places it
		sites = append(sites, e.sites(x, l.Child, func(keys []wire.Value) (site schema.Site, err error) {
			site.Shard, err = x.Table.Place(x.Table.KeyParts()[0].Constant(keys[0]))
			return site, err
		})...)
	}
	return inOrder(sites)
}

func (e *Entry) sites(x *schema.Index, t *schema.Table, place func(keys []wire.Value) (schema.Site, error)) (sites []schema.Site) {
	if !x.Ready || e != nil && e.IsFull {
		return t.Sites()
	}
	for i := 0; e != nil && i < len(e.Holders); i++ {
		keys := schema.Unpack(e.Holders[i])
		if len(keys) != len(x.Table.KeyColumns()) {
			return t.Sites()
		}
		site, err := place(keys)
		if err != nil {
			return t.Sites()
		}
		sites = append(sites, site)
	}
	return inOrder(sites)
}

func inOrder(sites []schema.Site) []schema.Site {
	slices.SortFunc(sites, schema.Site.Compare)
	return slices.Compact(sites)
}

// parseEntry reads the columns name and holders.
func parseEntry(name []byte, holders wire.Value) *Entry {
	e := &Entry{Name: string(name), IsFull: holders.Null}
	for _, cell := range schema.Unpack(string(holders.Data)) {
		e.Holders = append(e.Holders, string(cell.Data))
	}
	return e
}

// packedHolders returns the column holders.
func (e *Entry) packedHolders() wire.Value {
	cells := make([]wire.Value, len(e.Holders))
	for i, holder := range e.Holders {
		cells[i].Data = []byte(holder)
	}
	return wire.Value{Null: e.IsFull, Data: []byte(schema.Pack(cells))}
}
