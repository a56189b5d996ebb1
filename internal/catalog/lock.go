package catalog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
)

// holderPatience is how long a server leaves a lock to a proxy that has fallen silent.
const holderPatience = 10 * time.Second

// ErrLockTaken means that somebody else is doing the work.
var ErrLockTaken = errors.New("another session is at work on it")

func (c *Cluster) lockName(name string) string {
	return fmt.Sprintf("shardgate:work:%.20x", sha256.Sum256([]byte(c.record.Cluster+name)))
}

// TryLock takes a named lock on the home shard, or returns ErrLockTaken. It may be lost unnoticed, so it only keeps work from being done twice.
func (c *Cluster) TryLock(ctx context.Context, name string) (release func(), err error) {
	home := c.Shards[schema.Home]
	conn, err := home.Primary().Leased.Conn(ctx)
	if err != nil {
		return nil, home.Unavailable(err)
	}
	var granted sql.NullBool
	err = conn.QueryRowContext(ctx, "SELECT GET_LOCK(?, 0)", c.lockName(name)).Scan(&granted)
	if err == nil && !granted.Bool {
		return nil, cmp.Or(conn.Close(), ErrLockTaken)
	}
	if err == nil {
		_, err = conn.ExecContext(ctx, fmt.Sprint("SET wait_timeout = ", holderPatience.Seconds()))
	}
	if err != nil {
		backend.Discard(conn)
		return nil, home.Unavailable(err)
	}
	kept, release := context.WithCancel(context.WithoutCancel(ctx))
	guard.Go(func() {
		defer backend.Discard(conn)
		for conn.PingContext(kept) == nil {
			pause(kept, time.Second)
		}
	})
	return release, nil
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
