package admin

import (
	"cmp"
	"context"
	"time"

	"shardgate/internal/guard"
	"shardgate/internal/job"
)

// interruptibly runs work with a context that KILL, or the loss of the client, ends. work must leave the job alone.
func interruptibly(j *job.Job, work func(context.Context) error) (err error) {
	const interval = 20 * time.Millisecond
	ctx, cancel := context.WithCancel(context.Background())
	cause := make(chan error)
	guard.Go(func() {
		var err error
		defer func() { cause <- err }()
		defer cancel()
		err = j.Tx.Poll(0, func() (bool, error) {
			select {
			case <-ctx.Done():
				return true, nil
			case <-time.After(interval):
				return false, nil
			}
		})
	})
	defer func() {
		cancel()
		err = cmp.Or(<-cause, err)
	}()
	return work(ctx)
}
