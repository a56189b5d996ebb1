package ddl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// finishTimeout is how long a change that cannot be undone waits for a shard that has failed.
const finishTimeout = 30 * time.Second

// A step is one statement that changes a shard.
type step struct {
	on    *shardConn
	table string // the physical one, if it is for one
	query wire.Query

	// hasHappened looks whether the step has had its effect, after its reply was lost. It is nil if the step can be repeated.
	hasHappened   func() (bool, error)
	mayLast       bool   // it works on the rows, beside other sessions
	isPreparatory bool   // it is not the client's statement, whose reply is yet to come
	copied        uint64 // the rows that it says it has
}

// A runner runs a change's steps, and carries on with those that fail by their server's fault.
type runner struct {
	*progress
	job     *job.Job
	shards  shardConns
	wait    *waiter
	intents *intentLog
	hold    *holder

	variables map[string]string // of the session whose change it completes
	skipsKeys bool              // the shards are not to check foreign keys, as some cross them
}

// run runs a step, which waits for a lock no longer than given. The client hears the reply to the first, and further warnings.
func (r *runner) run(s step, wait time.Duration) error {
	hasReplied := slices.ContainsFunc(r.done, func(done step) bool { return !done.isPreparatory })
	if hasReplied || s.isPreparatory {
		warnings, err := r.runQuietly(&s, wait)
		if err == nil {
			r.noteDone(s, warnings)
		}
		return err
	}
	err := r.asClient(s.on, wait)
	if err == nil {
		err = r.job.Relay(s.on.Conn, s.query)
	}
	if err == nil {
		s.copied = r.job.AffectedRows
		r.noteDone(s, session.Diagnostics{})
	}
	return err
}

func (r *runner) runQuietly(s *step, wait time.Duration) (warnings session.Diagnostics, err error) {
	err = r.asClient(s.on, wait)
	if err == nil {
		_, err = s.on.Fetch(s.query)
	}
	if err != nil {
		return warnings, err
	}
	s.copied = s.on.End.AffectedRows
	warnings, _ = s.on.Diagnostics() // the step stands without them
	return warnings, nil
}

// noteDone keeps the warnings that are about this shard's rows, and leaves out those that every shard gives.
func (r *runner) noteDone(s step, warnings session.Diagnostics) {
	r.done = append(r.done, s)
	earlier := r.job.Diagnostics.Conditions
	for _, warning := range warnings.Conditions {
		if s.copied > 0 && !slices.Contains(earlier, warning) {
			r.job.Diagnostics.Add(warning)
		}
	}
}

// applyHeld runs steps whose tables are held: the first alone, and if that succeeds, those of all shards at once.
func (r *runner) applyHeld(steps []step) error {
	if len(steps) == 0 {
		return nil
	}
	err := checkReady(r.job, r.shards)
	if err != nil {
		return err
	}
	err = r.run(steps[0], longestWait)
	if err != nil && steps[0].on.Lost() {
		err = r.resolve(steps[0], err)
	}
	if err != nil {
		return r.explain(err, steps[:1])
	}
	r.isCommitted = true
	rest := steps[1:]
	warnings, failures := make([]session.Diagnostics, len(rest)), make([]error, len(rest))
	guard.Each(r.shards, func(_ int, on *shardConn) error {
		for i := range rest {
			if rest[i].on == on {
				warnings[i], failures[i] = r.runQuietly(&rest[i], longestWait)
			}
		}
		return nil
	})
	var lacking []step
	for i, s := range rest {
		if failures[i] == nil {
			r.noteDone(s, warnings[i])
			continue
		}
		failures[i] = r.carryOn(s, failures[i])
		if failures[i] != nil {
			lacking = append(lacking, s)
		}
	}
	return r.explain(cmp.Or(failures...), lacking)
}

// meetRefusal runs a first step that a foreign key forbids, for the server's own error, and otherwise returns the rest.
// It needs no intent, and one that it left could never be completed.
func (r *runner) meetRefusal(steps []step) (rest []step, err error) {
	err = r.run(steps[0], longestWait)
	r.isCommitted = err == nil
	return steps[1:], err
}

// checkReady is the last chance to give a change up.
func checkReady(j *job.Job, shards shardConns) error {
	if stopped := j.Tx.Context(); stopped.Err() != nil {
		return context.Cause(stopped)
	}
	return cmp.Or(guard.Each(shards, func(_ int, on *shardConn) error { return on.Ping() })...)
}

// resolve is carryOn for a step whose reply was lost, while nothing else stands.
func (r *runner) resolve(s step, failure error) error {
	failure = r.carryOn(s, failure)
	r.isInDoubt = mayPass(failure) || errors.Is(failure, errSuperseded)
	return failure
}

// mayPass reports whether an error is the fault of a server, or of a lock.
func mayPass(err error) bool { return backend.Blame(err) != nil || isLockConflict(err) }

// carryOn tries a step again for as long as it fails by its server's fault, or for a lock.
func (r *runner) carryOn(s step, failure error) error {
	for tries := 0; mayPass(failure); tries++ {
		if r.wait.hasGivenUp() {
			break
		}
		if tries > 0 {
			time.Sleep(lockPause)
		}
		failure = r.retry(s)
	}
	return failure
}

func (r *runner) retry(s step) (err error) {
	if s.on.Lost() || s.on.Backend != s.on.Shard.Primary() {
		err = s.on.reconnect()
	}
	if err == nil && !s.on.isLocked {
		err = r.holdAgain(s.on)
	}
	hasHappened := false
	if err == nil && s.hasHappened != nil {
		hasHappened, err = s.hasHappened()
	}
	if err != nil {
		return err
	} else if hasHappened {
		r.noteDone(s, session.Diagnostics{})
		return nil
	}
	return r.run(s, time.Second)
}

// holdAgain takes the locks that were lost with a connection, which also waits for a step that its server is still at.
// Whoever takes a change over needs those locks too, so nobody can once this has found that nobody has.
func (r *runner) holdAgain(on *shardConn) error {
	err := cmp.Or(on.adapt(ownVariables(r.job.Statement.Dialect)), on.lock())
	if err != nil && wire.Code(err) != mysql.ER_NO_SUCH_TABLE { // as after DROP
		return err
	}
	err = checkStanding(r.job, r.intents.stored...)
	if err != nil {
		unlockAll(shardConns{on})
	}
	return err
}

// explain adds to an error what stands, unless that is nothing.
func (r *runner) explain(err error, lacking []step) error {
	if err == nil || errors.Is(err, errSuperseded) || !r.isCommitted && !r.isInDoubt && !lacking[0].on.Lost() {
		return err
	}
	e := *wire.AsError(err)
	if r.isCommitted {
		e.Message = fmt.Sprintf("%s. The statement has succeeded on %s, but not on %s; remove the cause and run it again to complete it",
			e.Message, places(r.job.Plan.Database, r.done), places(r.job.Plan.Database, lacking))
	} else {
		e.Message = fmt.Sprintf("%s. The statement may have succeeded on %s, and has changed nothing else; run it again",
			e.Message, places(r.job.Plan.Database, lacking[:1]))
	}
	if isLockConflict(err) { // a client would take that to mean that nothing has changed
		e.Code, e.State = mysql.ER_UNKNOWN_ERROR, mysql.DEFAULT_MYSQL_STATE
	}
	return &e
}

// places names the shards of some steps, and the parts where a table is split.
func places(d *schema.Database, steps []step) string {
	var names []string
	for _, s := range steps {
		name := s.on.Shard.Name
		if table := d.SplitTableOf(s.table); table != nil {
			name += "/" + s.table
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}

// asClient readies a connection for the client's SQL, which then waits for a lock no longer than given.
func (r *runner) asClient(on *shardConn, wait time.Duration) error {
	seconds := strconv.Itoa(max(1, int(wait.Seconds())))
	changes := map[string]string{"lock_wait_timeout": seconds, "innodb_lock_wait_timeout": seconds}
	maps.Copy(changes, r.variables)
	if r.skipsKeys {
		changes["foreign_key_checks"] = "0"
	}
	changes["sql_quote_show_create"] = "1" // by which a server writes out the text of a view
	if r.job.Statement.Dialect.MariaDB && r.isCommitted {
		changes["max_statement_time"] = "0"
	}
	return on.adapt(changes)
}
