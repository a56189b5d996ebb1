package ddl

import (
	"cmp"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// This file runs the steps that need no hold: those that are the whole of their change, can be undone, or change no answer.

// applyUnheld runs steps one at a time, beside other sessions' statements.
func (r *runner) applyUnheld(steps []step) error {
	for i, s := range steps {
		err := r.runUnheld(s)
		if err != nil && (r.isCommitted || s.on.Lost() && len(steps) > 1) {
			err = r.carryOn(s, err)
		}
		if err != nil {
			return r.explain(err, steps[i:])
		}
		r.isCommitted = true
	}
	return nil
}

// runUnheld runs a step that may have to wait for locks. Each wait is longer than the last, so that it outlasts the table's users.
func (r *runner) runUnheld(s step) error {
	wait := time.Second
	return r.wait.patiently(func(int) error {
		defer func() { wait = min(2*wait, longestWait, max(time.Second, r.wait.patience-time.Since(r.wait.started))) }()
		err := r.checkGates()
		if err != nil {
			return err
		} else if s.mayLast {
			return r.runLasting(s, wait)
		}
		return r.run(s, wait)
	})
}

// runLasting runs a step that must not time out at its end, when it needs the table to itself once more: all its work would
// be lost. It makes sure instead that no session has a READ lock, whose own reads would queue behind it for good.
func (r *runner) runLasting(s step, wait time.Duration) error {
	lock := alteringLock(s.on.Conn, logicalName(r.job.Plan.Database, s.table).Table)
	defer releaseNamed(s.on.Conn, lock)
	err := cmp.Or(r.asClient(s.on, wait), takeNamed(s.on.Conn, "GET_LOCK("+lock+", 1)"))
	if err != nil {
		return err
	}
	probe := &shardConn{Conn: s.on.Conn}
	probe.addLock(s.table, "WRITE")
	err = probe.lock()
	unlockAll(shardConns{probe})
	if isLockConflict(err) || r.job.Tx.Context().Err() != nil && !r.isCommitted { // of any other error, the step has its own
		return cmp.Or(err, error(job.ErrLockTimeout))
	}
	return r.run(s, r.wait.patience)
}

// alteringLock returns SQL for the named lock that keeps LOCK TABLES from a READ lock of a table on one shard.
func alteringLock(conn *backend.Conn, table string) string {
	return sqltext.QuoteText(schema.LockName(conn.Shard.Identity().Cluster, table) + ":alter")
}

// checkGates keeps a change that has paused from going past a LOCK TABLES that has come meanwhile.
func (r *runner) checkGates() error {
	if r.hold.gates != nil || r.isCommitted {
		return nil
	}
	isOpen, err := r.job.PassGates()
	if !isOpen && err == nil {
		return job.ErrLockTimeout
	}
	return err
}
