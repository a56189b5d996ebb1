package xa

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/wire"
)

const (
	controlTimeout = 2 * time.Second // for one piece of work on a control connection
	outcomeTimeout = 5 * time.Second // for which a client waits to hear what became of its commit
	retryInterval  = 100 * time.Millisecond

	decisionColumns = "(gtrid, committed, branches, decided_at)"

	// forgottenRow is the gtrid of the row whose branches hold the greatest gtrid that has been deleted.
	forgottenRow = ""
)

var errReadOnly = errors.New("is read-only")

// An outcome is what a decider says of a transaction.
type outcome string

const (
	committed  outcome = "committed"
	rolledBack outcome = "rolled back"
	undecided  outcome = "undecided" // its coordinator is still at work
	forgotten  outcome = "forgotten" // it has no commit row, but may have had one
	unknown    outcome = "unknown"   // the decider cannot be asked
)

// A primary is a control connection on which a server has just confirmed that it is a shard's primary.
// A replica lists prepared branches too, and finishing one there would break replication.
type primary struct {
	*sql.Conn
	*backend.Backend
}

func onPrimary(ctx context.Context, shard *backend.Shard, work func(context.Context, primary) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	p := primary{Backend: shard.Primary()}
	if p.Conn, err = p.Control.Conn(ctx); err != nil {
		return err
	}
	defer p.Close()
	if err := p.confirm(ctx); err != nil {
		return err
	}
	return work(ctx, p)
}

func (p primary) confirm(ctx context.Context) error {
	var cluster, name string
	var writable bool
	switch err := p.QueryRowContext(ctx, "SELECT cluster, shard, "+backend.Writable+" FROM "+p.Table(backend.RecordTable)).Scan(&cluster, &name, &writable); {
	case err != nil:
		return err
	case cluster != p.Shard.Identity().Cluster || name != p.Shard.Name:
		return fmt.Errorf("the DSN of %s leads to another shard", p.Backend)
	case !writable:
		return fmt.Errorf("%s %w", p.Backend, errReadOnly)
	}
	return nil
}

// lookUp reads a transaction's outcome, and changes nothing. A commit row is final on whichever backend it is found.
func lookUp(ctx context.Context, decider *backend.Shard, gtrid string) (outcome, error) {
	o, err := askDecider(ctx, decider, func(ctx context.Context, p primary) (outcome, error) { return p.outcomeOf(ctx, gtrid) })
	if o == unknown && decider != nil && slices.ContainsFunc(decider.Backends(), func(b *backend.Backend) (found bool) {
		ctx, cancel := context.WithTimeout(ctx, controlTimeout)
		defer cancel()
		return b.Control.QueryRowContext(ctx, "SELECT committed FROM "+b.Table(catalog.DecisionTable)+" WHERE gtrid = ?", gtrid).Scan(&found) == nil && found
	}) {
		return committed, nil
	}
	return o, err
}

// settle is lookUp for one who will act on the answer. It records a rollback, which only a server that still is the primary can do.
func settle(ctx context.Context, decider *backend.Shard, gtrid string) (outcome, error) {
	return askDecider(ctx, decider, func(ctx context.Context, p primary) (outcome, error) {
		if o, err := p.outcomeOf(ctx, gtrid); err != nil || o == committed || o == undecided {
			return o, err
		}
		if _, err := p.ExecContext(ctx, "INSERT IGNORE INTO "+p.Table(catalog.DecisionTable)+" "+decisionColumns+" VALUES (?, FALSE, '', UTC_TIMESTAMP(6))", gtrid); err != nil {
			return unknown, err
		}
		return p.outcomeOf(ctx, gtrid)
	})
}

func askDecider(ctx context.Context, decider *backend.Shard, ask func(context.Context, primary) (outcome, error)) (o outcome, err error) {
	if decider == nil {
		return unknown, errors.New("its deciding shard is not one that this proxy has reached")
	}
	if err = onPrimary(ctx, decider, func(ctx context.Context, p primary) error {
		o, err = ask(ctx, p)
		return err
	}); err != nil {
		return unknown, fmt.Errorf("shard %s decides it: %w", decider.Name, err)
	}
	return o, nil
}

func (p primary) outcomeOf(ctx context.Context, gtrid string) (outcome, error) {
	var isCommitted, isForgotten bool
	table := p.Table(catalog.DecisionTable)
	err := p.QueryRowContext(ctx, "SELECT committed FROM "+table+" WHERE gtrid = ? FOR UPDATE NOWAIT", gtrid).Scan(&isCommitted)
	switch number := backend.ErrorNumber(err); {
	case number == wire.CodeLockNowait || number == mysql.ER_LOCK_WAIT_TIMEOUT:
		return undecided, nil
	case isCommitted:
		return committed, nil
	case err != nil && !errors.Is(err, sql.ErrNoRows):
		return unknown, err
	}
	err = p.QueryRowContext(ctx, "SELECT COUNT(*) FROM "+table+" WHERE gtrid = ? AND branches >= ?", forgottenRow, gtrid).Scan(&isForgotten)
	if isForgotten {
		return forgotten, err
	}
	return rolledBack, err
}

// awaitOutcome is for a coordinator that has lost its decider's reply.
func awaitOutcome(ctx context.Context, decider *backend.Shard, gtrid string) outcome {
	ctx, cancel := context.WithTimeout(ctx, outcomeTimeout)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(retryInterval) {
		if o, _ := settle(ctx, decider, gtrid); o != undecided && o != unknown { // recovery reports what is in the way
			return o
		}
	}
	return unknown
}
