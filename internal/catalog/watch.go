package catalog

import (
	"cmp"
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
)

// watch refreshes on another goroutine, since a proxy that is slow to answer at the latch is taken for frozen.
func (k *schemaTracker) watch(ctx context.Context) {
	var h holder
	defer h.release()
	var surveys sync.WaitGroup
	defer surveys.Wait()
	var isRefreshing atomic.Bool
	refresh := func(work func()) {
		isRefreshing.Store(true)
		surveys.Go(func() {
			defer isRefreshing.Store(false)
			guard.Try(work)
		})
	}
	var lastRevision int64
	for last, wasShut, wentBack := time.Now(), false, false; ctx.Err() == nil; time.Sleep(h.interval()) {
		cluster := k.cluster.Load()
		revision, latch := cluster.poll(ctx)
		wasShut = wasShut || latch > 0
		wentBack = wentBack || revision > 0 && revision < lastRevision // by a failover or a restore
		lastRevision = cmp.Or(revision, lastRevision)
		switch since := time.Since(last); {
		case isRefreshing.Load():
		// taken now, so that a reload which fails does not pause statements at every poll
		case revision > k.revision.Load() && k.revision.Swap(revision) < revision:
			wasShut = latch > 0
			refresh(func() { k.reload(ctx) })
		case wentBack || latch == 0 && (wasShut || k.needsRefresh(since)):
			last, wasShut, wentBack = time.Now(), false, false
			refresh(func() { k.recheck(ctx, time.Now()) })
		}
		if latch != 0 || h.latch <= 0 || !isRefreshing.Load() { // that refresh opens the other shards' latches
			h.follow(ctx, cluster, latch)
		}
	}
}

// needsRefresh reports whether it is time for a refresh that nothing has asked for.
func (k *schemaTracker) needsRefresh(since time.Duration) bool {
	isRetryDue := since > retryInterval && k.unsettled.Load()
	return since > refreshInterval || isRetryDue || since > unevenInterval && k.hasUnevenTable()
}

// reload has statements wait for a refresh.
func (k *schemaTracker) reload(ctx context.Context) {
	done := make(chan struct{})
	k.catalog.reload.Store(&done)
	defer close(done)
	defer k.catalog.reload.CompareAndSwap(&done, nil)
	k.recheck(ctx, time.Now())
}

func (k *schemaTracker) hasUnevenTable() bool {
	for _, t := range k.cluster.Load().Database.Tables {
		if t.Definition.IsUneven() {
			return true
		}
	}
	return false
}

// poll returns what the home shard says, or zeros if it cannot be asked. It also notes the tables that are changing.
func (c *Cluster) poll(ctx context.Context) (revision int64, latch Latch) {
	if c.Shards == nil {
		return 0, 0
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	home, began := c.Shards[schema.Home], time.Now()
	var changing []string
	read := func(row []string) {
		revision, _ = strconv.ParseInt(row[0], 10, 64) // both are BIGINT
		number, _ := strconv.ParseInt(row[1], 10, 64)
		latch = Latch(number)
		if row[2] != "" {
			changing = append(changing, row[2])
		}
	}
	record := home.Table(backend.RecordTable)
	err := listAll(ctx, home, "SELECT revision, gate, name FROM "+record+" LEFT JOIN "+home.Table(IntentTable)+" ON TRUE", nil, read)
	if backend.LacksTable(err) { // it has been restored to format 1
		_ = listAll(ctx, home, "SELECT revision, gate, '' FROM "+record, nil, read) // the next may do better
	}
	c.tracker.catalog.sightings.add(c.Database.Name, changing, began)
	if revision > 0 {
		c.tracker.polled.Store(int64(backend.Now() - time.Since(began)))
	}
	return revision, latch
}
