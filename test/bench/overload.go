package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-sql-driver/mysql"
	"golang.org/x/sync/errgroup"
)

// overload sends statements at a fixed rate, whether or not the earlier ones have been answered.
func overload(ctx context.Context, r *rig) error {
	const pool, work, length = 16, 100 * time.Millisecond, 15 * time.Second
	const capacity = pool * time.Second / work // statements per second
	if err := r.openAccounts(ctx, "bench"); err != nil {
		return err
	}
	e, err := r.shardgate(ctx, fmt.Sprintf("pool: {max_connections: %d}\n", pool))
	if err != nil {
		return err
	}
	defer e.process.Kill()
	db, err := r.open(e)
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxIdleConns(10_000)
	ask := func() (millis float64, err error) {
		start := time.Now()
		_, err = db.ExecContext(ctx, fmt.Sprintf("SELECT SLEEP(%v) FROM accounts WHERE id = 1", work.Seconds()))
		return millisSince(start), err
	}

	var mu sync.Mutex
	var served, refused []float64
	var clients errgroup.Group
	start := time.Now()
	for i := range int(10 * capacity * length / time.Second) {
		time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / (10 * capacity))))
		clients.Go(func() error {
			millis, err := ask()
			mu.Lock()
			defer mu.Unlock()
			if refusal, ok := errors.AsType[*mysql.MySQLError](err); ok && refusal.Number == 1040 {
				refused = append(refused, millis)
				return nil
			}
			served = append(served, millis)
			return err
		})
	}
	time.Sleep(2 * work)
	afterwards, err := ask()
	err = errors.Join(err, clients.Wait())
	if err != nil || refused == nil {
		return cmp.Or(err, errors.New("nothing was refused"))
	}
	slices.Sort(refused)
	fmt.Printf("\nTen times the pool's capacity of %d/s, for %v: %.0f/s served; %d refused, after a median of %.0f ms and at most %.0f ms; a statement %v after the end took %.0f ms for its %v\n",
		capacity, length, float64(len(served))/length.Seconds(), len(refused), median(refused), refused[len(refused)-1], 2*work, afterwards, work)
	r.require(median(refused) < 2*float64(work.Milliseconds()) && afterwards < 2*float64(work.Milliseconds()), "an overload is refused or left slowly")
	return nil
}
