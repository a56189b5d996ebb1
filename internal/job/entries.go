package job

import (
	"slices"

	"github.com/cespare/xxhash/v2"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/marks"
	"shardgate/internal/schema"
)

// maxLookupRaces is how many races a statement may lose before it asks every shard, where no value can escape it.
const maxLookupRaces = 3

// MayLookUp reports whether the statement may go by global indexes, and so have to run again. A named lock would be taken twice.
func (j *Job) MayLookUp() bool {
	return j.Races < maxLookupRaces && (j.Plan.Effects == nil || !j.Plan.Effects.NamedLocks)
}

// Began returns the catalog as it was when the transaction began, or nil if that is not known.
func (g *Gates) Began() *catalog.Snapshot { return g.began }

// An entryStep is a step that reads or writes entries of global indexes.
type entryStep struct {
	database  *schema.Database
	keepers   []schema.Site
	names     [][]string // for each of keepers
	rowShards schema.ShardSet
}

// TouchEntries says that until restore is called, steps touch the entries of some names on each of some sites,
// and the statement's own tables only on rowShards.
func (j *Job) TouchEntries(d *schema.Database, keepers []schema.Site, names [][]string, rowShards schema.ShardSet) (restore func()) {
	j.atEntries = &entryStep{d, keepers, names, rowShards}
	return func() { j.atEntries = nil }
}

// IsAtEntries reports whether the present step touches entries, and no rows.
func (j *Job) IsAtEntries() bool { return j.atEntries != nil && j.atEntries.rowShards.Len() == 0 }

// addTouches adds the entries of a shard, and reports whether the step touches the statement's tables there too.
func (e *entryStep) addTouches(to *marks.Footprint, shard *backend.Shard, writes bool) bool {
	number := slices.Index(e.database.Shards, shard.Name)
	if shard.Database != e.database.Name || number < 0 {
		return false
	}
	touch := marks.Touch{Table: schema.EntryTable}
	if writes {
		touch.Changes = schema.AddsRows
	}
	if i := slices.Index(e.keepers, schema.Site{Shard: number}); i >= 0 {
		for _, name := range e.names[i] {
			touch.Key = max(1, uint32(xxhash.Sum64String(name)))
			to.Add(touch)
		}
	}
	return e.rowShards.Has(number)
}
