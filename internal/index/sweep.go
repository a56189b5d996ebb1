package index

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A sweep removes the holders that no row needs. It compares entries with scans, since no query finds all the values that share a name.
//
//  1. A first scan fills a filter, and the entries that have a holder outside that are the suspects. Each is read with its stamp.
//  2. The writers that have set those stamps end, on every shard.
//  3. A second scan shows which of the suspects' holders are live. Whoever brings back another, from step 1 on, changes the stamp.
//  4. The replicas get as far as that scan, and then every transaction ends that may show an earlier state.
//  5. Each suspect that still has its stamp is given the holders that were live.

const (
	maxSuspects   = 100_000
	maxFilterBits = 1 << 28
)

var hashSeed = maphash.MakeSeed()

func hashOf(text string) uint64 { return maphash.String(hashSeed, text) }

// A suspect is an entry as it was read, and what the second scan has found of its value.
type suspect struct {
	*Entry
	stamp string
	live  Entry
	heirs Entry
}

// A sweep is of one index's entries. x is nil for an index that no longer exists.
type sweep struct {
	*survey
	id       string
	x        *schema.Index
	salt     string // so that another sweep's filter has other faults
	filter   []uint64
	suspects map[string]*suspect
}

// sweepIndex reports whether there may be more to remove at once. awaitReaders is step 4.
func (s *survey) sweepIndex(ctx context.Context, id string, awaitReaders func(context.Context) error) (hasMore bool, err error) {
	w := &sweep{survey: s, id: id, x: indexWith(s.cluster.Database, id), salt: fmt.Sprint(rand.Int64()), suspects: map[string]*suspect{}}
	if w.x != nil && (!w.x.Ready || !isUsable(w.x.Table)) {
		return false, nil
	}
	if w.x != nil {
		w.filter = make([]uint64, min(max(16*estimateRows(ctx, s.cluster, w.x.Table), 1<<23), maxFilterBits)/64)
	}
	for _, step := range []func(context.Context) error{w.fillFilter, w.findSuspects, w.findLive, awaitReaders, w.checkIndex, w.remove} {
		if err := step(ctx); errors.Is(err, errEnough) {
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	return len(w.suspects) >= maxSuspects, nil
}

// isUsable reports whether this proxy knows where the rows of a table and of its heirs are.
func isUsable(t *schema.Table) bool {
	return t.Unusable == nil && !slices.ContainsFunc(t.Heirs, func(l *schema.Lineage) bool { return l.Child.Unusable != nil })
}

func indexWith(d *schema.Database, id string) *schema.Index {
	for _, t := range d.Tables {
		if i := slices.IndexFunc(t.Indexes, func(x *schema.Index) bool { return x.ID == id }); i >= 0 {
			return t.Indexes[i]
		}
	}
	return nil
}

// eachPair visits the rows that the index must lead to.
func (w *sweep) eachPair(ctx context.Context, visit func(name string, p pair, isHeir bool)) error {
	for _, b := range w.cluster.Builds() {
		if b.Index != w.x || w.x == nil {
			continue
		}
		if err := w.eachBatch(ctx, sourceOf(b.Index, b.Heir), func(pairs []pair) error {
			for _, p := range pairs {
				visit(w.x.EntryName(p.value), p, b.Heir != nil)
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

func (w *sweep) bitOf(name, holder string) (word *uint64, bit uint64) {
	hash := hashOf(w.salt + name + holder)
	return &w.filter[hash/64%uint64(len(w.filter))], 1 << (hash % 64)
}

func (w *sweep) fillFilter(ctx context.Context) error {
	return w.eachPair(ctx, func(name string, p pair, _ bool) {
		word, bit := w.bitOf(name, schema.Pack(holderOf(w.x, p)))
		*word |= bit
	})
}

func (w *sweep) isSuspect(e *Entry) bool {
	return w.x == nil || e.IsFull || slices.ContainsFunc(e.Holders, func(holder string) bool {
		word, bit := w.bitOf(e.Name, holder)
		return *word&bit == 0
	})
}

// findSuspects starts at a random shard, so that none is always left out.
func (w *sweep) findSuspects(ctx context.Context) error {
	for _, shard := range rand.Perm(len(w.cluster.Shards)) {
		site := schema.Site{Shard: shard}
		for after, isDone := w.id, false; !isDone && len(w.suspects) < maxSuspects; {
			query := fmt.Sprintf("SELECT name, holders, stamp FROM %s WHERE name >= %s AND name <= %s ORDER BY name LIMIT %d",
				w.nameAt(w.cluster.Database.Entries, site), sqltext.QuoteBytes([]byte(after)), sqltext.QuoteBytes([]byte(lastName(w.id))), batchRows)
			read := 0
			if err := w.eachRow(ctx, w.readers[shard], site, query, func(cells []wire.Value) error {
				e := parseEntry(cells[0].Data, cells[1])
				if w.isSuspect(e) {
					w.suspects[e.Name] = &suspect{Entry: e, stamp: string(cells[2].Data)}
				}
				after, read = e.Name+"\x00", read+1
				return nil
			}); err != nil {
				return err
			}
			isDone = read < batchRows
		}
	}
	w.filter = nil
	return w.endIfNoSuspect()
}

// lastName is above those of all an index's entries, and below those of any later index.
func lastName(id string) string { return id + strings.Repeat("\xff", 64-schema.IDLength) }

func (w *sweep) endIfNoSuspect() error {
	if len(w.suspects) == 0 {
		return errEnough
	}
	return nil
}

func (w *sweep) primaries() (all []*backend.Backend) {
	for _, shard := range w.cluster.Shards {
		all = append(all, shard.Primary())
	}
	return all
}

// findLive takes steps 2 and 3, and keeps the suspects that would change.
func (w *sweep) findLive(ctx context.Context) error {
	if w.x == nil {
		return nil
	}
	if err := awaitOlder(ctx, w.cluster, w.primaries(), true); err != nil {
		return err
	}
	err := w.eachPair(ctx, func(name string, p pair, isHeir bool) {
		if e := w.suspects[name]; e != nil && isHeir {
			e.heirs.add(schema.Pack(holderOf(w.x, p)))
		} else if e != nil {
			e.live.add(schema.Pack(p.keys))
		}
	})
	if err != nil {
		return err
	}
	maps.DeleteFunc(w.suspects, func(_ string, e *suspect) bool { return !e.settle(w.x) })
	return w.endIfNoSuspect()
}

// settle makes live all that the entry is to list, and reports whether that is less than it does.
func (e *suspect) settle(x *schema.Index) bool {
	for _, holder := range e.heirs.Holders {
		if root := (pair{keys: schema.Unpack(holder)[:1]}); !e.live.lists(x, root, true) {
			e.live.add(holder)
		}
	}
	return !e.live.IsFull && !e.heirs.IsFull && (e.IsFull || len(e.live.Holders) < len(e.Holders))
}

// checkIndex makes sure that the index is what it was, and has no further heirs.
func (w *sweep) checkIndex(ctx context.Context) error {
	ofIndex := func(c *catalog.Cluster) (builds []string) {
		for _, b := range c.Builds() {
			if b.Index != nil && b.Index.ID == w.id {
				builds = append(builds, fmt.Sprint(b.Key, b.State, b.Since))
			}
		}
		return builds
	}
	if now := w.cluster.Recheck(ctx); !slices.Equal(ofIndex(now), ofIndex(w.cluster)) || w.x == nil && now.HasBuildsOf(w.id) {
		return errEnough
	}
	return nil
}

// remove leaves the entries that are locked to the next sweep.
func (w *sweep) remove(ctx context.Context) error {
	sites, groups := ByShard(w.cluster.Database, slices.Collect(maps.Keys(w.suspects)))
	for i, site := range sites {
		for names := range slices.Chunk(groups[i], namesPerQuery) {
			if err := w.withConn(ctx, site.Shard, func(conn *backend.Conn) error {
				conn.Prepend("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
				return inTransaction(conn, func() error { return w.removeAt(conn, names) })
			}); err != nil {
				return err
			}
			pause(ctx, busyPause)
		}
	}
	return nil
}

func (w *sweep) removeAt(conn *backend.Conn, names []string) error {
	result, err := conn.Fetch(wire.Query{SQL: []byte("SELECT name, stamp FROM " + byName(names) + " FOR UPDATE SKIP LOCKED")})
	var emptied, rows []string
	for _, cells := range result.Rows {
		switch e := w.suspects[string(cells[0].Data)]; {
		case e.stamp != string(cells[1].Data):
		case e.live.Holders == nil:
			emptied = append(emptied, e.Name)
		default:
			e.live.Name = e.Name
			rows = append(rows, e.live.row(rand.Int64()))
		}
	}
	if err == nil && emptied != nil {
		err = conn.Exec("DELETE " + schema.EntryTable + " FROM " + byName(emptied))
	}
	if err == nil && rows != nil {
		err = conn.Exec(insertOf(rows) + " ON DUPLICATE KEY UPDATE holders = VALUES(holders), stamp = VALUES(stamp)")
	}
	return err
}

func byName(names []string) string {
	return sqltext.ByKey(schema.EntryTable+" FORCE INDEX (PRIMARY)", schema.EntryKey, strings.Split(listOf(names), ", "))
}

// storedIDs returns those of the indexes that have entries.
func storedIDs(ctx context.Context, c *catalog.Cluster) (ids []string, err error) {
	for _, shard := range c.Shards {
		for after, isDone := "", false; !isDone; {
			isDone = true
			query := fmt.Sprintf("SELECT LEFT(name, %d) FROM %s WHERE name > %s ORDER BY name LIMIT 1",
				schema.IDLength, shard.Table(schema.EntryTable), sqltext.QuoteBytes([]byte(after)))
			if err := backend.EachRow(ctx, shard.Control(), query, nil, func(row []string) {
				ids, after, isDone = append(ids, row[0]), lastName(row[0]), false
			}); err != nil {
				return nil, shard.Unavailable(err)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(ids))), nil
}
