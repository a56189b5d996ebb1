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

// A walker works through the tasks of the progress, a chunk of rows at a time.
type walker struct {
	*journal
	copier    *copier
	verifier  *verifier
	rows      *rowWriter
	direct    *watcher
	maxLag    func() time.Duration
	chunkRows int
}

// doChunk does a part of the first task, unless it must wait.
func (wk *walker) doChunk(ctx context.Context) error {
	verb, t, start := wk.Todo[0].Verb, wk.tables[wk.Todo[0].Table], time.Now()
	if t == nil {
		return failf("the table %s has gone", wk.Todo[0].Table)
	}
	places := slices.Concat(t.sources, t.targets)
	switch verb {
	case adopting:
		places = t.own.places
	case checking:
		places = keep(t.targets, t.isShared)
	case removing:
		places = nil
		for _, l := range wk.clearedByRow(t) {
			places = append(places, l.place)
		}
	}
	wk.Note = wk.lagging(places)
	if wk.Note != "" {
		return nil
	}
	chunk, rest, err := wk.nextChunk(ctx, t, places)
	if err != nil {
		return err
	}
	n, err := wk.pass(ctx, verb, t, places, region{chunk, true})
	if err != nil {
		wk.chunkRows = max(1, wk.chunkRows/2) // so that it fits between clients' locks
		return wk.copier.tolerate(err)
	}
	took := max(time.Since(start), time.Millisecond)
	wk.Rows[verb] += n
	wk.Rate += (float64(n)/took.Seconds() - wk.Rate) / 2
	wk.Cursor = rest
	if rest == "" {
		wk.Todo, wk.chunkRows = wk.Todo[1:], firstChunkRows
	} else {
		fitting := max(int(time.Duration(wk.chunkRows)*chunkTime/took), smallChunkRows)
		wk.chunkRows = max(1, min(fitting, 4*wk.chunkRows, mostChunkRows/len(places)))
	}
	return nil
}

// pass adopts, checks, copies, verifies or removes a region's rows, and returns how many they were.
func (wk *walker) pass(ctx context.Context, v verb, t *table, places []place, r region) (n int64, err error) {
	switch v {
	case adopting:
		return wk.rows.fillRoots(ctx, t, r)
	case checking: // no stray has been made yet
		for i := 0; err == nil && i < len(places); i++ {
			err = wk.eachStray(ctx, t, places[i], r, "1", func([]wire.Value) error { return t.errMisplaced() })
		}
		return 0, err
	case copying:
		if err := wk.copier.removeStale(ctx, t, r); err != nil {
			return 0, err
		}
		return wk.rows.insert(ctx, t, r)
	case verifying:
		return wk.verifier.verify(ctx, t, r)
	}
	return wk.direct.removeKnownCopies(ctx, wk.clearedByRow(t), r)
}

// nextChunk returns SQL for the rows from the cursor up to where the first place has had its share, and for the rest if there is any.
func (wk *walker) nextChunk(ctx context.Context, t *table, places []place) (chunk, rest string, err error) {
	key, from := schema.ChunkKey(t.primary), cmp.Or(wk.Cursor, "TRUE")
	chunk = from
	for _, p := range places {
		if err := scan(ctx, wk.links[p.shard].reader, key.EndQuery(wk.sqlName(p), chunk, wk.chunkRows), func(cells []wire.Value) error {
			chunk, rest = key.Cut(from, cells)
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
func (wk *walker) lagging(places []place) string {
	for _, p := range places {
		for _, b := range wk.Shards[p.shard].Backends() {
			if status := wk.splitter.Status(b); status.Follows && status.LagKnown && status.Lag > wk.maxLag() {
				return fmt.Sprintf("waiting for the replica %s, which is more than max_lag behind", b.Server.Addr)
			}
		}
	}
	return ""
}

// work does a chunk while no log is followed.
func (wk *walker) work(ctx context.Context) error {
	wk.Note, wk.Detail = "", ""
	if err := wk.doChunk(ctx); err != nil {
		return err
	}
	sleep(ctx, wk.pause())
	return wk.save(ctx)
}
