// Package shapes adds up what statements cost, by their shape: their text without its values.
//
// Its table has a fixed size and no locks. A new shape takes the place of one that has cost little.
package shapes

import (
	"cmp"
	"hash/maphash"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

const sets, ways = 512, 4

// Table is the shapes that have cost most since the proxy started.
type Table struct {
	seed  maphash.Seed
	slots [sets][ways]atomic.Pointer[entry]
}

type entry struct {
	hash     uint64
	database string
	text     atomic.Pointer[string]
	proven   atomic.Bool // it has succeeded, so its names are no values

	kind                                    atomic.Uint32
	count, failures, shards, total, longest atomic.Int64
}

// Kind is the way in which a statement was run.
type Kind uint8

// The values of Kind.
const (
	Local Kind = iota // by the proxy itself
	Direct
	Merge
	Gather
	Write // on several shards
	Kinds // is their number
)

func (k Kind) String() string { return [Kinds]string{"local", "direct", "merge", "gather", "write"}[k] }

// Run is one execution.
type Run struct {
	Kind    Kind
	Shards  int
	Took    time.Duration
	Failed  bool
	Catalog *schema.Catalog // the present one, if it has failed
}

// NewTable returns an empty table.
func NewTable() *Table { return &Table{seed: maphash.MakeSeed()} }

// Add counts an execution.
func (t *Table) Add(database string, s *sqltext.Statement, run Run) {
	e := t.find(database, s)
	if !e.proven.Load() {
		e.describe(s, run)
	}
	count := e.count.Add(1)
	e.shards.Add(int64(run.Shards))
	e.total.Add(int64(run.Took))
	if int64(run.Took) > e.longest.Load() {
		e.longest.Store(int64(run.Took))
	}
	if (!run.Failed || e.failures.Add(1) == count) && e.kind.Load() != uint32(run.Kind) {
		e.kind.Store(uint32(run.Kind))
	}
}

// Text returns what may be shown of the statement that has run.
func (r Run) Text(s *sqltext.Statement) string {
	if r.Failed {
		return failedText(s, r.Catalog)
	}
	return text(s, func(int) bool { return true })
}

func (e *entry) describe(s *sqltext.Statement, run Run) {
	if !run.Failed {
		e.text.Store(new(run.Text(s)))
		e.proven.Store(true)
	} else if e.text.Load() == nil {
		e.text.CompareAndSwap(nil, new(run.Text(s)))
	}
}

func (t *Table) find(database string, s *sqltext.Statement) *entry {
	hash := maphash.Bytes(t.seed, s.Shape) ^ maphash.String(t.seed, database)
	set := &t.slots[hash%sets]
	for i := range set {
		if e := set[i].Load(); e != nil && e.hash == hash {
			return e
		}
	}
	victim, least := 0, int64(math.MaxInt64)
	for i := range set {
		cost := int64(-1)
		if e := set[i].Load(); e != nil {
			cost = e.total.Load()
		}
		if cost < least {
			victim, least = i, cost
		}
	}
	e := &entry{hash: hash, database: database}
	set[victim].Store(e)
	return e
}

// Cost is the sum of a shape's executions.
type Cost struct {
	Database, Text          string
	Kind                    Kind // of the last that succeeded or, if none has, of the last
	Count, Failures, Shards int64
	Total, Longest          time.Duration
}

// Mean returns the time of an average execution.
func (c Cost) Mean() time.Duration { return c.Total / time.Duration(c.Count) }

// MeanShards returns how many shards it used.
func (c Cost) MeanShards() float64 { return float64(c.Shards) / float64(c.Count) }

// Costliest returns the shapes by their total time. Those with the same Text count as one.
func (t *Table) Costliest() []Cost {
	sums := map[[2]string]Cost{}
	for set := range t.slots {
		for way := range ways {
			if e := t.slots[set][way].Load(); e != nil && e.count.Load() > 0 {
				key := [2]string{e.database, *e.text.Load()}
				c := sums[key]
				sums[key] = Cost{
					Database: e.database, Text: key[1], Kind: max(c.Kind, Kind(e.kind.Load())),
					Count: c.Count + e.count.Load(), Failures: c.Failures + e.failures.Load(), Shards: c.Shards + e.shards.Load(),
					Total: c.Total + time.Duration(e.total.Load()), Longest: max(c.Longest, time.Duration(e.longest.Load())),
				}
			}
		}
	}
	return slices.SortedFunc(maps.Values(sums), func(a, b Cost) int { return cmp.Compare(b.Total, a.Total) })
}
