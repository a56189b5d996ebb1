package job

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// A table's gate is a named lock on the home shard. While a session has it, the statements of others that need
// the table wait in their proxies, which learn from the catalog which gates to look at. A second named lock
// leaves the gate ajar, for the transactions that the session is waiting for: they must be able to end.

const (
	// GatePause is the time between two looks at a gate.
	GatePause   = 50 * time.Millisecond
	gateTimeout = time.Minute // for one look
)

// ErrLockTimeout ends a wait that has lasted for the session's lock_wait_timeout.
var ErrLockTimeout = wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT, "Lock wait timeout exceeded; try restarting transaction")

// GateLock returns SQL for the name of a table's gate. table is in lower case.
func GateLock(home *backend.Shard, table string) string {
	return sqltext.QuoteText(schema.LockName(home.Identity().Cluster, table))
}

// AjarLock returns SQL for the name of the lock that leaves a table's gate ajar.
func AjarLock(home *backend.Shard, table string) string {
	return sqltext.QuoteText(schema.LockName(home.Identity().Cluster, table) + ":ajar")
}

// Gates is where a session stands towards the gates of tables.
type Gates struct {
	Filling schema.TableName // the table that the running statement has made, and whose gate it has

	began  *catalog.Snapshot  // when the transaction began
	passed []schema.TableName // the gates that it has found open since
}

// isInside reports whether the transaction may have come to a table before its gate was closed.
func (g *Gates) isInside(name schema.TableName) bool {
	return g.began == nil || !mayBeLocked(g.began, name) || slices.Contains(g.passed, name)
}

func mayBeLocked(s *catalog.Snapshot, name schema.TableName) bool {
	d := s.Database(name.Database)
	return d != nil && d.Locked[name.Table]
}

// AwaitTables waits until the gates of the plan's tables are open. It precedes a statement.
func (j *Job) AwaitTables() error {
	if !j.Tx.HasBranches() {
		j.Gates.began, j.Gates.passed = j.Snapshot, j.Gates.passed[:0]
	}
	if !slices.ContainsFunc(j.Plan.Awaits, plan.LockedName.MayBeLocked) {
		return nil
	}
	return j.Patiently(GatePause, j.PassGates)
}

// enterPastGates is Tx.Enter for a statement that may have been slow to get here, so that a gate has closed behind it.
func (j *Job) enterPastGates(shards []*backend.Shard, use xa.Use) ([]*backend.Conn, error) {
	for {
		conns, err := j.enter(shards, use)
		if err != nil || use <= xa.Peek || j.Plan.Awaits == nil {
			return conns, err
		}
		isOpen, err := j.PassGates()
		if isOpen {
			return conns, nil
		}
		err = j.Tx.Leave(err) // the gate's holder may need the connections
		if err == nil {
			err = j.Patiently(GatePause, j.PassGates)
		}
		if err != nil {
			return nil, err
		}
	}
}

// PassGates reports whether no gate is in the statement's way. It asks only about those that the catalog names.
func (j *Job) PassGates() (bool, error) {
	latest := j.Cluster().Latest()
	for _, awaited := range j.Plan.Awaits {
		if latest == j.Snapshot && !awaited.MayBeLocked() {
			continue
		}
		name := schema.TableName{Database: awaited.Database.Name, Table: awaited.Table}
		if !mayBeLocked(latest, name) || name == j.Gates.Filling {
			continue
		}
		passes, err := j.passGate(latest.Cluster(latest.Database(name.Database)).Shards[schema.Home], name)
		if !passes {
			return false, err
		}
	}
	return true, nil
}

func (j *Job) passGate(home *backend.Shard, name schema.TableName) (bool, error) {
	ctx, cancel := context.WithTimeout(context.Background(), gateTimeout)
	defer cancel()
	var isOpen, isAjar bool
	query := "SELECT IS_FREE_LOCK(" + GateLock(home, name.Table) + "), NOT IS_FREE_LOCK(" + AjarLock(home, name.Table) + ")"
	err := home.Control().QueryRowContext(ctx, query).Scan(&isOpen, &isAjar)
	if err != nil {
		return false, home.Unavailable(err)
	}
	if isOpen && !j.Gates.isInside(name) {
		j.Gates.passed = append(j.Gates.passed, name)
	}
	return isOpen || isAjar && j.Gates.isInside(name), nil
}

// LockDeadline returns a test of whether the session's lock_wait_timeout has passed since now.
func (j *Job) LockDeadline() (isOverdue func() bool) {
	start := time.Now()
	seconds, errUnset := strconv.Atoi(j.Session.Settings.Value("lock_wait_timeout"))
	return func() bool { return errUnset == nil && time.Since(start) >= time.Duration(seconds)*time.Second }
}

// Patiently is Tx.Poll for as long as the session's lock_wait_timeout allows.
func (j *Job) Patiently(pause time.Duration, attempt func() (done bool, err error)) error {
	isOverdue := j.LockDeadline()
	return j.Tx.Poll(pause, func() (bool, error) {
		done, err := attempt()
		if !done && err == nil && isOverdue() {
			err = ErrLockTimeout
		}
		return done, err
	})
}
