package xa

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/wire"
)

const (
	longestPause  = time.Second      // then the commits go on, and the attempt has failed
	pausePatience = 10 * time.Second // for all attempts
	drainPatience = 250 * time.Millisecond
	drainInterval = 2 * time.Millisecond
)

// A pause keeps every proxy from starting a commit over several shards, whatever its settings, and costs commits nothing at other times.
//
// Such a commit first inserts its decision, and so holds the table of decisions until it is decided. One whose
// entries go first holds it too. The pause locks that table on every shard, and then waits for the decided branches to finish.
// Its connections are on the lease. The doors would not do: a commit waits there for a second at most.
type pause struct {
	shards []*backend.Shard
	holds  []*hold // in the order of locking
}

// A hold is the shards that one connection can lock.
type hold struct {
	conn     *sql.Conn
	backends []*backend.Backend
}

// BetweenCommits calls work at a time when the shards have no prepared branch, and no commit in two phases can begin.
// work must be quick, and may be called again. Transactions with one writing shard go on meanwhile.
func BetweenCommits(ctx context.Context, shards []*backend.Shard, work func(context.Context) error) error {
	for deadline := time.Now().Add(pausePatience); ; {
		p := pause{shards: shards}
		err := p.attempt(ctx, work)
		if _, passing := errors.AsType[obstacle](err); !passing {
			return err
		}
		if time.Now().After(deadline) {
			return wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT, "No moment between commits was found in time: %v", err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(longestPause): // recovery needs the decisions too
		}
	}
}

// An obstacle is a failure that a later attempt may not meet.
type obstacle struct{ error }

func (p *pause) attempt(ctx context.Context, work func(context.Context) error) error {
	defer p.end()
	if err := p.connect(ctx); err != nil {
		return err
	}
	// A stranded branch is waited for with no commit held.
	if err := p.drain(ctx, backend.Lease/2); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, longestPause)
	defer cancel()
	err := p.onEach(ctx, func(h *hold) string {
		var tables []string
		for i, b := range h.backends {
			tables = append(tables, fmt.Sprintf("%s AS d%d WRITE", b.Table(catalog.DecisionTable), i)) // READ would never get its turn
		}
		return "LOCK TABLES " + strings.Join(tables, ", ")
	})
	if err == nil {
		err = p.drain(ctx, drainPatience)
	}
	if err == nil {
		err = work(ctx)
	}
	if err == nil { // a connection that answers has had its locks throughout
		err = p.onEach(ctx, func(*hold) string { return "UNLOCK TABLES" })
	}
	if err != nil && ctx.Err() != nil {
		return obstacle{err}
	}
	return err
}

func (p *pause) connect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, outcomeTimeout)
	defer cancel()
	for _, shard := range inLockOrder(p.shards) {
		b := shard.Primary()
		if err := onPrimary(ctx, shard, func(context.Context, primary) error { return nil }); err != nil {
			return shard.Unavailable(err)
		}
		if p.join(b) {
			continue
		}
		conn, err := b.Leased.Conn(ctx)
		if err == nil {
			p.holds = append(p.holds, &hold{conn, []*backend.Backend{b}})
			err = execAll(ctx, conn, fmt.Sprint("SET lock_wait_timeout = ", longestPause.Seconds()))
		}
		if err != nil {
			return shard.Unavailable(err)
		}
	}
	return nil
}

func (p *pause) onEach(ctx context.Context, statement func(*hold) string) error {
	for _, h := range p.holds {
		err := execAll(ctx, h.conn, statement(h))
		switch number := backend.ErrorNumber(err); {
		case number == mysql.ER_DBACCESS_DENIED_ERROR || number == mysql.ER_TABLEACCESS_DENIED_ERROR:
			return h.backends[0].Unavailable(err)
		case err != nil:
			return obstacle{fmt.Errorf("commits on %s could not be held: %w", h.backends[0], err)}
		}
	}
	return nil
}

// drain waits until the branches that are prepared now have finished.
func (p *pause) drain(ctx context.Context, patience time.Duration) error {
	deadline := time.Now().Add(patience)
	for _, h := range p.holds {
		var shards []*backend.Shard
		for _, b := range h.backends {
			shards = append(shards, b.Shard)
		}
		left, _, err := listPrepared(ctx, shards)
		for interval := drainInterval; err == nil && left != nil; interval = min(interval+drainInterval, retryInterval) {
			if time.Now().After(deadline) {
				return obstacle{fmt.Errorf("transaction '%s' is still prepared on shard %s; see SHOW XA TRANSACTIONS", left[0].gtrid, left[0].shard.Name)}
			}
			time.Sleep(interval)
			var listed []prepared
			listed, _, err = listPrepared(ctx, shards)
			left = only(left, func(b prepared) bool { return slices.Contains(listed, b) })
		}
		if err != nil {
			return shards[0].Unavailable(fmt.Errorf("XA RECOVER: %w", err))
		}
	}
	return nil
}

func (p *pause) end() {
	for _, h := range p.holds {
		backend.Discard(h.conn)
	}
}

// AwaitBranches waits until the branches that are prepared on some shards now have finished.
func AwaitBranches(ctx context.Context, shards []*backend.Shard, patience time.Duration) error {
	var p pause
	for _, shard := range shards {
		if b := shard.Primary(); !p.join(b) {
			p.holds = append(p.holds, &hold{backends: []*backend.Backend{b}})
		}
	}
	return p.drain(ctx, patience)
}

// join adds a backend to the hold whose connection can lock it, if there is one.
func (p *pause) join(b *backend.Backend) bool {
	i := slices.IndexFunc(p.holds, func(h *hold) bool { return h.backends[0].Leased == b.Leased })
	if i >= 0 {
		p.holds[i].backends = append(p.holds[i].backends, b)
	}
	return i >= 0
}
