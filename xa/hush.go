package xa

import (
	"context"
	"database/sql"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
)

// A cluster has a door on each of its servers: a named lock. Just before it decides, a commit waits until that is free, for up to a second.
// A reader that has met half of a commit shuts the doors, so that its next try succeeds. No answer rests on them: the marks judge that try too.

const (
	hushLimit = 200 * time.Millisecond // for which commits are held back while snapshots are opened
	maxHushes = 4                      // of one proxy that take doors at a time; any further reader gains by theirs
)

func doorOf(shard *backend.Shard) string { return "'shardgate:door:" + shard.Identity().Cluster + "'" }

// passDoor returns the statement by which a commit waits at its decider's door.
func passDoor(decider *backend.Shard) string {
	door := doorOf(decider)
	return "DO IS_FREE_LOCK(" + door + ") OR GET_LOCK(" + door + ", 1) AND RELEASE_LOCK(" + door + ")"
}

// A hush holds back the commits on some shards: this proxy's at its barrier, and those of others at the doors. A nil one is over.
type hush struct {
	ctx  context.Context
	stop context.CancelFunc
}

// startHush returns once no further commit can begin to show, or it has tried for a while. The hush ends by itself after the limit.
func (c *Coordinator) startHush(statement context.Context, shards []*backend.Shard, shutsDoors bool, limit time.Duration) *hush {
	leave := c.barrier.tryOpening(statement, shards) // first, as a commit waits at the door inside the barrier
	h := &hush{}
	h.ctx, h.stop = context.WithTimeout(statement, limit)
	context.AfterFunc(h.ctx, leave)
	if !shutsDoors || !c.hushes.TryAcquire(1) {
		return h
	}
	doors := c.doorsOf(shards)
	tried := make(chan struct{}, len(doors))
	guard.Go(func() {
		defer c.hushes.Release(1)
		guard.Each(doors, func(_ int, d door) error {
			d.keepShut(h.ctx, sync.OnceFunc(func() { tried <- struct{}{} }))
			return nil
		})
	})
	for range doors {
		select {
		case <-tried:
		case <-h.ctx.Done():
		}
	}
	return h
}

func (h *hush) isOn() bool { return h != nil && h.ctx.Err() == nil }

func (h *hush) end() {
	if h != nil {
		h.stop()
	}
}

type door struct {
	pool *sql.DB
	name string // as SQL
}

// doorsOf returns all the doors of the shards' clusters, as a commit between two shards may be decided on a third.
func (c *Coordinator) doorsOf(shards []*backend.Shard) (doors []door) {
	for _, shard := range c.fleet.Shards() {
		isWanted := shard.SeemsUp() && slices.ContainsFunc(shards, func(s *backend.Shard) bool { return s.Database == shard.Database })
		if d := (door{shard.Primary().Leased, doorOf(shard)}); isWanted && !slices.Contains(doors, d) {
			doors = append(doors, d)
		}
	}
	return doors
}

// withDeciders adds the shards that have decided some commits, which may be of other databases.
func (c *Coordinator) withDeciders(shards []*backend.Shard, skews []skew) []*backend.Shard {
	for _, s := range skews {
		if decider := c.shardAt(s.gtrid); decider != nil && !slices.Contains(shards, decider) {
			shards = append(shards, decider)
		}
	}
	return shards
}

// keepShut holds the door until the hush is over. If another reader has it, it is shut already, and this one queues behind the commits.
// The connection is on the lease, so the door opens if this proxy freezes.
func (d door) keepShut(hush context.Context, tried func()) {
	defer tried()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(hush), backend.Lease) // the end of the hush would cost the connection
	defer cancel()
	conn, err := d.pool.Conn(ctx)
	if err != nil {
		return
	}
	defer conn.Close()
	var isHeld bool
	err = conn.QueryRowContext(ctx, "SELECT GET_LOCK("+d.name+", 0)").Scan(&isHeld)
	tried()
	if err == nil && !isHeld {
		err = conn.QueryRowContext(ctx, "SELECT GET_LOCK("+d.name+", 1)").Scan(&isHeld)
	}
	if err == nil && isHeld {
		<-hush.Done()
		err = execAll(ctx, conn, "DO RELEASE_LOCK("+d.name+")")
	}
	if err != nil {
		backend.Discard(conn)
	}
}

// A recency is when something last happened.
type recency struct{ until atomic.Int64 }

const recently = 2 * time.Second

func (r *recency) note()          { r.until.Store(int64(backend.Now() + recently)) }
func (r *recency) isRecent() bool { return backend.Now() < backend.Moment(r.until.Load()) }
