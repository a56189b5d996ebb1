package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/xa"
)

// A drainer stops the statements of all proxies, and waits for their connections to leave the shards.
type drainer struct {
	*journal
	log       *slog.Logger
	unclaimed []connection // in the last attempt
}

func (dr *drainer) stopStatements(ctx context.Context, latch catalog.Latch) error {
	if err := dr.checkPrimaries(ctx); err != nil {
		return err
	}
	if asked, err := (-latch).Set(ctx, dr.home(), dr.Home(), 0); !asked {
		return cmp.Or(err, error(obstacle{errors.New("an earlier attempt has yet to be called off")}))
	}
	deadline := time.Now().Add(catalog.DrainTime)
	sleep(ctx, catalog.NoticeTime)
	left, err := dr.awaitVacancy(ctx, deadline)
	if err == nil {
		err = dr.endAbandoned(ctx, left)
	}
	if err != nil {
		return err
	}
	for i, shard := range dr.serving() {
		expected := catalog.Latch(0)
		if i == schema.Home {
			expected = -latch
		}
		if shut, err := latch.Set(ctx, dr.links[i].writer, shard, expected); !shut {
			return cmp.Or(err, error(errBusy))
		}
	}
	if left, err := dr.registered(ctx); left != nil || err != nil {
		return cmp.Or(err, error(errBusy))
	}
	if err := xa.AwaitBranches(ctx, dr.serving(), settleTime); err != nil {
		return obstacle{err}
	}
	return nil
}

// endAbandoned ends the connections that no proxy has claimed in two attempts. Theirs is frozen or
// cut off, and the others may be waiting for its locks. After one attempt, it may only be slow.
func (dr *drainer) endAbandoned(ctx context.Context, left []connection) error {
	claims, err := catalog.TakeClaims(ctx, dr.home(), dr.Home())
	unclaimed := keep(left, func(c connection) bool { return !slices.Contains(claims, catalog.Claim(c.Shard, c.id)) })
	abandoned := keep(unclaimed, func(c connection) bool { return slices.Contains(dr.unclaimed, c) })
	dr.unclaimed = unclaimed
	if err != nil || left == nil {
		return err
	}
	for _, c := range abandoned {
		if _, err := c.Control.ExecContext(ctx, "KILL "+c.id); backend.ErrorNumber(err) == mysql.ER_KILL_DENIED_ERROR {
			return obstacle{errors.New("a proxy that does not answer has connections of another account, which cannot be ended")}
		}
	}
	if abandoned != nil {
		dr.log.Warn("ended the connections of a proxy that does not answer", "database", dr.From.Name, "connections", len(abandoned))
	}
	switch {
	case len(unclaimed) < len(left):
		return errBusy
	case len(abandoned) < len(left):
		return obstacle{errors.New("a proxy has not given up its connections")}
	}
	_, err = dr.awaitVacancy(ctx, time.Now().Add(settleTime))
	return err
}

type connection struct {
	*backend.Backend
	id string
}

func (dr *drainer) awaitVacancy(ctx context.Context, deadline time.Time) ([]connection, error) {
	for ; ; sleep(ctx, lookInterval) {
		if left, err := dr.registered(ctx); left == nil || err != nil || time.Now().After(deadline) {
			return left, err
		}
	}
}

// registered returns the connections that route by the present epoch. A replica that is down is taken to serve no one.
func (dr *drainer) registered(ctx context.Context) (all []connection, err error) {
	asked := map[*backend.Server]bool{}
	for _, shard := range dr.serving() {
		for _, b := range shard.Backends() {
			isPrimary := b == shard.Primary()
			if asked[b.Server] || !isPrimary && dr.splitter.Status(b).Fault != nil {
				continue
			}
			asked[b.Server] = true
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			ids, err := b.Registered(ctx, dr.LockPrefix())
			cancel()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", b, err)
			}
			for _, id := range ids {
				all = append(all, connection{b, id})
			}
		}
	}
	return all, nil
}
