package job

import (
	"cmp"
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

// GatePause is the time between two looks at a gate.
const GatePause = 50 * time.Millisecond

// ErrLockTimeout ends a wait that has lasted for the session's lock_wait_timeout.
var ErrLockTimeout = wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT, "Lock wait timeout exceeded; try restarting transaction")

// GateLock returns SQL for the name of a table's gate. table is in lower case.
func GateLock(home *backend.Shard, table string) string {
	return sqltext.QuoteText(schema.LockName(home.Identity().Cluster, table))
}

// AjarLock returns SQL for the name of the lock that leaves a table's gate ajar.
func AjarLock(home *backend.Shard, table string) string {
	return sqltext.QuoteText(schema.AjarLockName(home.Identity().Cluster, table))
}

// Gates is where a session stands towards the gates of tables.
type Gates struct {
	Filling schema.TableName // the table that the running statement has made, and whose gate it has

	began    *catalog.Snapshot  // when the transaction began
	changing catalog.Changing   // then
	passed   []schema.TableName // the gates that it has found open since
}

// isInside reports whether the transaction may have come to a table before its gate was closed.
func (g *Gates) isInside(name schema.TableName) bool {
	return g.began == nil || !mayBeLocked(g.began, name) && !g.changing[name] || slices.Contains(g.passed, name)
}

func mayBeLocked(s *catalog.Snapshot, name schema.TableName) bool {
	d := s.Database(name.Database)
	return d != nil && d.Locked[name.Table]
}

// AwaitTables waits until the gates of the plan's tables are open. It precedes a statement.
func (j *Job) AwaitTables() error {
	if !j.Tx.HasBranches() {
		j.Gates.began, j.Gates.changing, j.Gates.passed = j.Snapshot, j.Snapshot.Changing(), j.Gates.passed[:0]
	}
	if !j.mayMeetGate() {
		return nil
	}
	return j.Patiently(GatePause, j.PassGates)
}

func (j *Job) mayMeetGate() bool {
	changing := j.Snapshot.Changing()
	return slices.ContainsFunc(j.Plan.Awaits, func(table plan.LockedName) bool {
		return table.MayBeLocked() || changing != nil && changing[table.Name()]
	})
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
	changing := latest.Changing()
	for _, awaited := range j.Plan.Awaits {
		if latest == j.Snapshot && changing == nil && !awaited.MayBeLocked() {
			continue
		}
		name := awaited.Name()
		if !mayBeLocked(latest, name) && !changing[name] || !j.heeds(awaited) {
			continue
		}
		intents := j.Snapshot.Cluster(awaited.Database).Intents()
		passes, err := j.passGate(intents, name)
		if passes && latest.Changing()[name] {
			passes, err = j.passIntent(intents, name)
		}
		if err != nil {
			return false, cmp.Or(j.Tx.CheckTime(), err)
		} else if !passes {
			return false, nil
		}
	}
	return true, nil
}

// heeds reports whether a table's gate and its intent concern the statement.
func (j *Job) heeds(table plan.LockedName) bool {
	return table.Database.Unavailable == nil && table.Name() != j.Gates.Filling
}

func (j *Job) passGate(intents catalog.Intents, name schema.TableName) (bool, error) {
	gate, err := intents.GateOf(j.Tx.Context(), name.Table)
	if gate == catalog.GateOpen && !j.Gates.isInside(name) {
		j.Gates.passed = append(j.Gates.passed, name)
	}
	return gate == catalog.GateOpen || gate == catalog.GateAjar && j.Gates.isInside(name), err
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
