package reshard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A chunk has as many rows of each place as take about chunkTime, so that the binary logs are never left for long.
const (
	firstChunkRows = 500
	smallChunkRows = 250     // only clients' locks make one smaller, as most of its time is then round trips
	mostChunkRows  = 100_000 // of all places together
	chunkTime      = 300 * time.Millisecond
)

// plan replaces the tasks by a pass over every table for each of some verbs.
func (m *mover) plan(verbs ...verb) {
	m.Todo, m.Cursor = nil, ""
	for _, v := range verbs {
		for _, name := range m.Tables {
			m.Todo = append(m.Todo, task{v, name})
		}
	}
}

// doChunk does a part of the first task, unless it must wait.
func (m *mover) doChunk(ctx context.Context) error {
	verb, t, start := m.Todo[0].Verb, m.tables[m.Todo[0].Table], time.Now()
	if t == nil {
		return failf("the table %s has gone", m.Todo[0].Table)
	}
	places := slices.Concat(t.sources, t.targets)
	switch verb {
	case checking:
		places = keep(t.targets, t.isShared)
	case removing:
		places = nil
		for _, l := range m.clearedByRow(t) {
			places = append(places, l.place)
		}
	}
	m.Note = m.lagging(places)
	if m.Note != "" {
		return nil
	}
	chunk, rest, err := m.nextChunk(ctx, t, places)
	if err != nil {
		return err
	}
	n, err := m.pass(ctx, verb, t, places, region{chunk, true})
	if err != nil {
		m.chunkRows = max(1, m.chunkRows/2) // so that it fits between clients' locks
		return m.tolerate(err)
	}
	took := max(time.Since(start), time.Millisecond)
	m.Rows[verb] += n
	m.Rate += (float64(n)/took.Seconds() - m.Rate) / 2
	m.Cursor = rest
	if rest == "" {
		m.Todo, m.chunkRows = m.Todo[1:], firstChunkRows
	} else {
		fitting := max(int(time.Duration(m.chunkRows)*chunkTime/took), smallChunkRows)
		m.chunkRows = max(1, min(fitting, 4*m.chunkRows, mostChunkRows/len(places)))
	}
	return nil
}

// pass returns how many rows it has dealt with.
func (m *mover) pass(ctx context.Context, v verb, t *table, places []place, r region) (n int64, err error) {
	switch v {
	case checking: // no stray has been made yet
		for i := 0; err == nil && i < len(places); i++ {
			err = m.eachStray(ctx, t, places[i], r, "1", func([]wire.Value) error { return t.errMisplaced() })
		}
		return 0, err
	case copying:
		if err := m.removeStale(ctx, t, r); err != nil {
			return 0, err
		}
		return m.insert(ctx, t, r)
	case verifying:
		return m.verify(ctx, t, r)
	}
	return m.removeKnownCopies(ctx, m.clearedByRow(t), r)
}

// nextChunk returns SQL for the rows from the cursor up to where the first place has had its share, and for the rest if there is any.
// The servers compare the keys, as only they know each collation.
func (m *mover) nextChunk(ctx context.Context, t *table, places []place) (chunk, rest string, err error) {
	from := cmp.Or(m.Cursor, "TRUE")
	chunk = from
	for _, p := range places {
		query := fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %s LIMIT %d, 1", exports(t.primary), m.sqlName(p), chunk, names(t.primary), m.chunkRows-1)
		if err := scan(ctx, m.links[p.shard].reader, query, func(cells []wire.Value) error {
			end := tupleOf(t.primary, cells).literals()
			chunk, rest = from+" AND "+schema.Compare(t.primary, end, "<", "<="), schema.Compare(t.primary, end, ">", ">")
			return nil
		}); err != nil {
			return "", "", err
		}
	}
	if rest == from { // a value that is not equal to its own literal
		return from, "", nil
	}
	return chunk, rest, nil
}

// lagging says which replica must catch up before more is written, if any.
func (m *mover) lagging(places []place) string {
	for _, p := range places {
		for _, b := range m.Shards[p.shard].Backends() {
			if status := m.Splitter.Status(b); status.Follows && status.LagKnown && status.Lag > m.MaxLag() {
				return fmt.Sprintf("waiting for the replica %s, which is more than max_lag behind", b.Server.Addr)
			}
		}
	}
	return ""
}
