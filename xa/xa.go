// Package xa runs a session's transactions over one shard or many. It is not for use outside shardgate.
//
// The first shard that a transaction touches, the decider, runs a plain local
// transaction; the others are XA branches. A commit with several writers is decided by
// a row that the decider commits together with its own changes; see commit.go.
// A branch's name leads to that row, so any proxy can finish any commit; see recovery.go.
// Such a commit leaves marks on its shards, by which no reader sees half of it; see snapshot.go.
//
// Each step of a statement calls [Transaction.Enter] for its connections, uses them through
// [Transaction.FanOut], and calls [Transaction.Leave] with its outcome. Between the two it is
// atomic over its shards, and the watch may interrupt it for a deadlock, or because its client has gone.
package xa

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/marks"
	"shardgate/readsplit"
)

// Coordinator is what the transactions of one proxy share.
type Coordinator struct {
	Counts Counts

	id       string
	config   atomic.Pointer[conf.Config]
	fleet    *backend.Fleet
	splitter *readsplit.Splitter
	hasLeft  func(marks.Peer) bool
	log      *slog.Logger

	barrier     *barrier // nil if snapshots are off
	checksMarks bool
	lanes       *marks.Lanes
	losses      atomic.Pointer[losses]
	hushes      *semaphore.Weighted
	waryCredits byShape // see wary.go

	// What has happened lately tells readers how much care is worth its cost.
	foreignCommits, skewedReads, slowReplicas recency

	auditor    auditor
	watch      watch
	inDoubt    inDoubtSet
	contention byShape      // the Moment until which statements go through their shards in order
	kills      atomic.Int32 // on their way to the servers
	recoverers sync.Map     // *backend.Server → *recoverer
}

// Counts say how often something has happened since the proxy started.
type Counts struct {
	OnePhase, TwoPhase, Unknown                           atomic.Uint64 // commits of transactions that wrote
	RecoveredCommits, RecoveredAborts                     atomic.Uint64 // branches
	Deadlocks, AbandonedByTheirClients, Retries, Timeouts atomic.Uint64 // statements
	HalvesMet, HalvesRefused                              atomic.Uint64 // tries that were repeated for half of a commit, and transactions that got ErrHalf
}

// NewCoordinator returns a coordinator for a fleet's shards. hasLeft reports whether another shard is gone for good. Run must follow.
func NewCoordinator(config *conf.Config, fleet *backend.Fleet, splitter *readsplit.Splitter, hasLeft func(marks.Peer) bool, log *slog.Logger) *Coordinator {
	c := &Coordinator{id: rand.Text()[:16], fleet: fleet, splitter: splitter, hasLeft: hasLeft, log: log}
	c.auditor.last, c.auditor.logs.used = map[*backend.Shard]reading{}, map[gapQuery]*gapLog{}
	c.watch.suspicion = make(chan struct{}, 1)
	c.watch.queued.Store(new(map[*backend.Server]bool))
	c.config.Store(config)
	c.lanes, c.hushes, c.checksMarks = marks.NewLanes(), semaphore.NewWeighted(maxHushes), config.Transactions.Snapshots == "cluster"
	if config.Transactions.Snapshots != "off" {
		c.barrier = &barrier{}
	}
	return c
}

// Update takes up a new configuration, with the same transactions.snapshots.
func (c *Coordinator) Update(config *conf.Config) { c.config.Store(config) }

// Run recovers branches, looks for lost commits, clears away old decisions and marks, and watches statements, until ctx ends.
func (c *Coordinator) Run(ctx context.Context) {
	crew := guard.NewCrew(ctx)
	crew.Go(c.runRecoverers)
	crew.Go(c.breakDeadlocks)
	crew.Go(func(ctx context.Context) { every(ctx, watchInterval, c.inspect) })
	crew.Go(func(ctx context.Context) {
		every(ctx, min(c.config.Load().Transactions.KeepDecisions, time.Minute), func() { c.forgetDecisions(ctx) })
	})
	crew.Go(func(ctx context.Context) { every(ctx, auditInterval, func() { c.Audit(ctx) }) })
	crew.Go(func(ctx context.Context) {
		every(ctx, min(c.config.Load().Transactions.KeepDecisions, sweepInterval), func() { c.sweepMarks(ctx) })
	})
	crew.Go(func(ctx context.Context) { every(ctx, metadataPatience/2, func() { c.findQueues(ctx) }) })
	<-ctx.Done()
	crew.Stop()
	for c.kills.Load() > 0 { // or their statements would outlive the process
		time.Sleep(watchInterval)
	}
}

func every(ctx context.Context, interval time.Duration, work func()) {
	for ticks := time.Tick(interval); ; work() {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
