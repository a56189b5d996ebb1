package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"shardgate/internal/marks"
)

const (
	proxyLife   = 20 * time.Second
	markSamples = 20
)

// A markCount is the rows of the marks on all shards at one moment.
type markCount struct{ heads, log, commits float64 }

// boundedMarks makes transfers through two proxies that are killed and started again in turn.
func boundedMarks(ctx context.Context, r *rig) error {
	if err := errors.Join(r.recreate(ctx, "bench", shards), r.openAccounts(ctx, "bench")); err != nil {
		return err
	}
	var proxies [2]*endpoint
	for i := range proxies {
		e, err := r.shardgate(ctx, "")
		if err != nil {
			return err
		}
		proxies[i] = e
	}
	running, stop := context.WithTimeout(ctx, *soakFor)
	defer stop()
	work, running := errgroup.WithContext(running)
	var commits atomic.Int64
	for i := range writers {
		work.Go(func() error {
			r.keepTransferring(running, proxies[i%2], &commits)
			return nil
		})
	}
	work.Go(func() error {
		for turn := 0; isRunningAfter(running, proxyLife/2); turn++ {
			proxies[turn%2].process.Kill()
			if err := r.launch(ctx, proxies[turn%2]); err != nil {
				return err
			}
		}
		return nil
	})
	var counts []markCount
	work.Go(func() (err error) {
		counts, err = r.sampleMarks(running, &commits)
		return err
	})
	if err := work.Wait(); err != nil {
		return err
	}
	r.requirePlateau(counts)
	torn, err := proxies[0].metric("shardgate_xa_torn_transactions")
	r.require(torn == 0, "%v transactions are called torn", torn)
	return err
}

func isRunningAfter(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}

// keepTransferring connects again after any error.
func (r *rig) keepTransferring(ctx context.Context, e *endpoint, commits *atomic.Int64) {
	for isRunningAfter(ctx, 50*time.Millisecond) {
		s := r.session(ctx, e)
		for s.err == nil {
			from := rand.IntN(100*shards - 1)
			s.transfer(from, from+1)
			if s.err == nil {
				commits.Add(1)
			}
		}
		_ = s.close() // its proxy has been killed
	}
}

func (r *rig) sampleMarks(running context.Context, commits *atomic.Int64) (counts []markCount, err error) {
	fmt.Printf("\nRows of %s on all shards, under transfers through two proxies that each restart every %v\n\n", marks.Table, proxyLife)
	fmt.Println("| Seconds | Commits | Heads | Log |\n|---|---|---|---|")
	for start := time.Now(); isRunningAfter(running, *soakFor/(markSamples+1)); {
		count := markCount{commits: float64(commits.Load())}
		for i := range shards {
			var heads, log float64
			query := fmt.Sprintf("SELECT COUNT(NULLIF(kind, %s)), COUNT(NULLIF(kind, %s)) FROM bench_%d.%s", marks.LogKind, marks.HeadKind, i, marks.Table)
			if err := r.serverOf(i).Root.QueryRowContext(context.WithoutCancel(running), query).Scan(&heads, &log); err != nil {
				return nil, err
			}
			count.heads, count.log = count.heads+heads, count.log+log
		}
		counts = append(counts, count)
		fmt.Printf("| %.0f | %.0f | %.0f | %.0f |\n", time.Since(start).Seconds(), count.commits, count.heads, count.log)
	}
	return counts, nil
}

// requirePlateau holds each count against what was added in the time for which marks are kept, as the rate of commits varies.
func (r *rig) requirePlateau(counts []markCount) {
	const allowance = marks.Retention + 30*time.Second
	window := int(allowance/(*soakFor/(markSamples+1))) + 1 // samples
	if len(counts) <= window {
		fmt.Println("\nThe run is too short to show a plateau.")
		return
	}
	mostHeads := slices.MaxFunc(counts[:window], func(a, b markCount) int { return int(a.heads - b.heads) }).heads
	for i, count := range counts[window:] {
		const rowsOfTransfer = 2
		r.require(count.log <= rowsOfTransfer*(count.commits-counts[i].commits), "the log has %v rows, some from before %v ago", count.log, allowance)
		r.require(count.heads <= 1.25*mostHeads, "the heads have grown from %v to %v", mostHeads, count.heads)
	}
}
