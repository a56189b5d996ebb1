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
	"shardgate/internal/marks"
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

var (
	errReadOnly  = errors.New("is read-only")
	errMayBeTorn = errors.New("it may be one of the torn transactions of")
)

// An outcome is what the shards say of a transaction.
type outcome string

const (
	committed  outcome = "committed"
	rolledBack outcome = "rolled back"
	undecided  outcome = "undecided" // its coordinator is still at work
	forgotten  outcome = "forgotten" // it has no commit row, but may have had one
	unknown    outcome = "unknown"   // a shard that may have committed it cannot be asked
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

// An inquiry finds out what has become of transactions. It is for one goroutine and a short time, as it tries no shard again that has failed.
type inquiry struct {
	*Coordinator
	down   map[*backend.Shard]error
	silent map[*backend.Backend]bool
}

func (c *Coordinator) newInquiry() *inquiry {
	return &inquiry{c, map[*backend.Shard]error{}, map[*backend.Backend]bool{}}
}

func (q *inquiry) unlessDown(shard *backend.Shard, work func() error) error {
	if q.down[shard] == nil {
		q.down[shard] = work()
	}
	return q.down[shard]
}

func (q *inquiry) onPrimary(ctx context.Context, shard *backend.Shard, work func(context.Context, primary) error) error {
	return q.unlessDown(shard, func() error { return onPrimary(ctx, shard, work) })
}

// lookUp reads the outcome of a transaction that is prepared on the given shards, and changes nothing.
// A commit row is final on whichever backend it is found.
func (c *Coordinator) lookUp(ctx context.Context, gtrid string, holders []*backend.Shard) (outcome, error) {
	q, decider := c.newInquiry(), c.shardAt(gtrid)
	o, err := q.askDecider(ctx, gtrid, primary.outcomeOf)
	if o != committed && o != undecided && len(holders) > 0 {
		o, err = q.askPeers(ctx, gtrid, holders[0]).weigh(o, err)
	}
	if bulk := c.losses.Load().mayHide(gtrid, decider); bulk != "" && o == rolledBack && len(holders) == 0 {
		return unknown, fmt.Errorf("%w '%s'", errMayBeTorn, bulk)
	}
	if o == unknown && decider != nil && slices.ContainsFunc(decider.Backends(), func(b *backend.Backend) (found bool) {
		ctx, cancel := context.WithTimeout(ctx, controlTimeout)
		defer cancel()
		return b.Control.QueryRowContext(ctx, "SELECT committed FROM "+b.Table(catalog.DecisionTable)+" WHERE gtrid = ?", gtrid).Scan(&found) == nil && found
	}) {
		return committed, nil
	}
	return o, err
}

// weigh returns the outcome of a transaction whose decider has shown no commit.
func (t testimony) weigh(ofDecider outcome, obstacle error) (outcome, error) {
	switch {
	case t.hasCommitted:
		return committed, nil
	case obstacle == nil && t.obstacle != nil:
		return unknown, t.obstacle
	case errors.Is(t.obstacle, errPeerIsUp):
		return unknown, fmt.Errorf("%w; %w", obstacle, t.obstacle)
	case ofDecider == forgotten && t.mayHaveFolded, ofDecider == rolledBack && t.sumsDiffer:
		return unknown, errFolded
	}
	return ofDecider, obstacle
}

// settle is lookUp for one who will act on the answer. holder is a shard with a branch of the transaction.
// It records a rollback, which only a server that still is the decider's primary can do.
func (q *inquiry) settle(ctx context.Context, gtrid string, holder *backend.Shard) (outcome, error) {
	o, err := q.askDecider(ctx, gtrid, primary.outcomeOf)
	if o == committed || o == undecided {
		return o, nil
	}
	t := q.askPeers(ctx, gtrid, holder)
	switch o, err = t.weigh(o, err); o {
	case committed:
		q.restoreDecision(ctx, gtrid, t.writers)
	case rolledBack, forgotten:
		return q.askDecider(ctx, gtrid, primary.recordRollback)
	}
	return o, err
}

func (p primary) recordRollback(ctx context.Context, gtrid string) (outcome, error) {
	_, err := p.ExecContext(ctx, "INSERT IGNORE INTO "+p.Table(catalog.DecisionTable)+" "+decisionColumns+" VALUES (?, FALSE, '', UTC_TIMESTAMP(6))", gtrid)
	if err != nil {
		return unknown, err
	}
	return p.outcomeOf(ctx, gtrid)
}

// restoreDecision gives a decider the row that it has lost, so that it tells the truth once no branch is left.
func (q *inquiry) restoreDecision(ctx context.Context, gtrid string, writers []marks.Peer) {
	decider := q.shardAt(gtrid)
	if decider == nil {
		return
	}
	_ = q.onPrimary(ctx, decider, func(ctx context.Context, p primary) error { // the peers go on telling if this fails
		return p.recordCommits(ctx, []string{commitRow(gtrid, writers)})
	})
}

func (p primary) recordCommits(ctx context.Context, rows []string) error {
	return execAll(ctx, p.Conn, "REPLACE INTO "+p.Table(catalog.DecisionTable)+" "+decisionColumns+" VALUES "+strings.Join(rows, ", "))
}

func commitRow(gtrid string, writers []marks.Peer) string {
	var labels []string
	for _, peer := range writers {
		labels = append(labels, labelOf(peer))
	}
	return fmt.Sprintf("(%s, TRUE, %s, UTC_TIMESTAMP(6))", quote(gtrid), quote(strings.Join(labels, " ")))
}

func (q *inquiry) askDecider(ctx context.Context, gtrid string, ask func(primary, context.Context, string) (outcome, error)) (o outcome, err error) {
	decider := q.shardAt(gtrid)
	if decider == nil {
		return unknown, errors.New("its deciding shard is not one that this proxy has reached")
	}
	if err = q.onPrimary(ctx, decider, func(ctx context.Context, p primary) error {
		o, err = ask(p, ctx, gtrid)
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

// awaitOutcome is for a coordinator that has lost its decider's reply. Another proxy may have committed a branch since, on the word of a lost decider.
func (c *Coordinator) awaitOutcome(ctx context.Context, gtrid string, participant *backend.Shard) outcome {
	ctx, cancel := context.WithTimeout(ctx, outcomeTimeout)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(retryInterval) {
		if o, _ := c.newInquiry().settle(ctx, gtrid, participant); o != undecided && o != unknown { // recovery reports what is in the way
			return o
		}
	}
	return unknown
}
