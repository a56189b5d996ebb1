package catalog

import (
	"context"
	"crypto/rand"
	"database/sql"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
)

// Latch is the column "gate" of the record, by which a change of epoch stops statements. It is 0 at other times.
//
// An attempt picks a positive number. It sets the home shard's latch to minus that, which asks the proxies to
// start nothing and to close their connections as they come free. It then sets each shard's latch to the number, which
// no new connection gets past. A proxy that cannot give up some connections claims them, to show that it is alive.
// Any proxy can call the attempt off by opening the home shard's latch, until it has committed.
type Latch int64

const (
	// DrainTime is how long a proxy holds statements for its transactions to end. Then it calls the attempt off.
	DrainTime = 600 * time.Millisecond
	// longestHold is when it does so in any case, since the proxy that made the attempt may have died.
	longestHold  = 3 * time.Second
	heldInterval = 5 * time.Millisecond
)

// Set changes a shard's latch if that is as expected, and reports whether it has. It leaves a read-only server alone.
func (g Latch) Set(ctx context.Context, on Session, shard *backend.Shard, expected Latch) (bool, error) {
	return changesRow(on.ExecContext(ctx, "UPDATE "+shard.Table(backend.RecordTable)+" SET gate = ? WHERE gate = ? AND "+backend.Writable, g, expected))
}

func changesRow(result sql.Result, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	n, err := result.RowsAffected()
	return n > 0, err
}

// A holder is one proxy's part in such attempts.
type holder struct {
	latch  Latch
	since  time.Time
	shards []*backend.Shard

	claimed bool
}

func (h *holder) interval() time.Duration {
	if h.latch != 0 {
		return heldInterval
	}
	return pollInterval
}

func (h *holder) release() {
	for _, shard := range h.shards {
		shard.Release()
	}
	*h = holder{}
}

func (h *holder) follow(ctx context.Context, c *Cluster, latch Latch) {
	if latch != h.latch && latch != -h.latch {
		h.release()
		h.since = time.Now()
	}
	h.latch = latch
	if latch == 0 {
		return
	}
	if h.shards == nil {
		h.shards = c.Shards
	}
	var busy []string
	for _, shard := range h.shards {
		shard.Hold()
		for _, id := range shard.Vacate() {
			busy = append(busy, Claim(shard, id))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	switch home, held := h.shards[schema.Home], time.Since(h.since); { // what fails is tried again at the next poll
	case held > DrainTime/2 && held <= DrainTime && busy != nil && !h.claimed:
		_, err := home.Primary().Leased.ExecContext(ctx, "INSERT INTO "+home.Table(MoveTable)+" VALUES (?, ?)",
			claimRow+rand.Text()[:10], strings.Join(busy, " "))
		h.claimed = err == nil
	case held > longestHold || held > DrainTime && latch < 0 && busy != nil:
		_, _ = Latch(0).Set(ctx, home.Control(), home, latch)
	}
}

// claimRow starts the names of the rows of MoveTable in which proxies list the connections that they are still using.
const claimRow = "claim "

// Claim names a connection to one of a shard's servers.
func Claim(shard *backend.Shard, id string) string { return shard.Name + ":" + id }

// TakeClaims returns the connections that live proxies have listed since it was last called.
func TakeClaims(ctx context.Context, on Session, home *backend.Shard) (claims []string, err error) {
	rows := " FROM " + home.Table(MoveTable) + " WHERE name LIKE '" + claimRow + "%'"
	if err = backend.EachRow(ctx, on, "SELECT value"+rows, nil, func(row []string) { claims = append(claims, strings.Fields(row[0])...) }); err == nil {
		_, err = on.ExecContext(ctx, "DELETE"+rows)
	}
	return claims, err
}

// reopen opens the latches that an attempt has left shut when it was called off.
func (cs *census) reopen(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	read := func(shard *backend.Shard) (latch Latch, epoch int64, ok bool) {
		err := shard.Control().QueryRowContext(ctx, "SELECT gate, epoch FROM "+shard.Table(backend.RecordTable)).Scan(&latch, &epoch)
		return latch, epoch, err == nil
	}
	for _, shard := range cs.up() {
		if latch, epoch, _ := read(shard); latch > 0 {
			if atHome, epochAtHome, ok := read(cs.shards[cs.next.Shards[schema.Home].Name]); ok && atHome != latch && epochAtHome == epoch {
				_, _ = Latch(0).Set(ctx, shard.Control(), shard, latch) // the next refresh tries again
			}
		}
	}
}
