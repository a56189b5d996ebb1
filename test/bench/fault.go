package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/sandbox"
)

// faults measures how long it takes to get over each kind.
func faults(ctx context.Context, r *rig) error {
	if err := r.openAccounts(ctx, "bench"); err != nil {
		return err
	}
	fmt.Println("\n| Time until | Median, ms | Worst, ms |\n|---|---|---|")
	for _, f := range []struct {
		name    string
		limit   float64
		measure func() (float64, error)
	}{
		{"a deadlock in one proxy ends", 1000, func() (float64, error) { return r.deadlock(ctx, 1) }},
		{"a deadlock across proxies ends", 1000, func() (float64, error) { return r.deadlock(ctx, 2) }},
		{"a new proxy has recovered a killed one's branches", 5000, func() (float64, error) { return r.recovery(ctx, (*sandbox.Process).Kill) }},
		{"a new proxy has recovered a frozen one's branches", 5000, func() (float64, error) { return r.recovery(ctx, (*sandbox.Process).Freeze) }},
	} {
		var millis []float64
		for range slowRounds {
			took, err := f.measure()
			if err != nil {
				return err
			}
			millis = append(millis, took)
		}
		fmt.Printf("| %s | %.0f | %.0f |\n", f.name, median(millis), slices.Max(millis))
		r.require(slices.Max(millis) <= f.limit, "%.0f ms until %s", slices.Max(millis), f.name)
	}
	return nil
}

func (r *rig) deadlock(ctx context.Context, proxies int) (millis float64, err error) {
	var sessions [2]*session
	var e *endpoint
	for i := range sessions {
		if i < proxies {
			if e, err = r.shardgate(ctx, ""); err != nil {
				return 0, err
			}
			defer e.process.Kill()
		}
		sessions[i] = r.session(ctx, e)
		sessions[i].run("BEGIN")
		sessions[i].add(i, 1)
	}
	var waiting sync.WaitGroup
	start := time.Now()
	for i, s := range sessions {
		waiting.Go(func() { s.add(1-i, 1) })
	}
	waiting.Wait()
	millis = millisSince(start)
	if a, b := sessions[0].close(), sessions[1].close(); a != nil && b != nil || backend.ErrorNumber(errors.Join(a, b)) != mysql.ER_LOCK_DEADLOCK {
		return 0, errors.Join(errors.New("a deadlock did not have one victim"), a, b)
	}
	return millis, nil
}

// recovery stops a proxy under load, again and again until that leaves a branch prepared.
func (r *rig) recovery(ctx context.Context, stop func(*sandbox.Process)) (float64, error) {
	doomed, err := r.shardgate(ctx, "")
	if err != nil {
		return 0, err
	}
	var load sync.WaitGroup
	defer load.Wait()
	defer doomed.process.Kill()
	load.Go(func() { _, _, _ = r.mixedLoad(ctx, writers, readers, doomed) }) // which is meant to fail
	time.Sleep(time.Duration(*seconds) * time.Second / 2)
	stop(doomed.process)
	start := time.Now()
	time.Sleep(50 * time.Millisecond) // for the statements that were under way
	if n, err := r.preparedBranches(ctx); err != nil {
		return 0, err
	} else if n == 0 {
		doomed.process.Kill()
		return r.recovery(ctx, stop)
	}
	heir, err := r.shardgate(ctx, "")
	if err != nil {
		return 0, err
	}
	defer heir.process.Kill()
	err = heir.process.Await(ctx, func(ctx context.Context) error {
		if n, err := r.preparedBranches(ctx); err != nil || n > 0 {
			return errors.Join(errors.New("branches are left prepared"), err)
		}
		return nil
	})
	return millisSince(start), err
}

func (r *rig) preparedBranches(ctx context.Context) (n int, err error) {
	err = backend.EachRow(ctx, r.server.Root, "XA RECOVER", nil, func([]string) { n++ })
	return n, err
}
