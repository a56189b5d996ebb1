package ddl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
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

// run runs a step, which waits for a lock no longer than given. The client hears the reply to the first, and further warnings.
func (c *change) run(s step, wait time.Duration) error {
	hasReplied := slices.ContainsFunc(c.done, func(done step) bool { return !done.isPreparatory })
	if hasReplied || s.isPreparatory {
		warnings, err := c.runQuietly(&s, wait)
		if err == nil {
			c.noteDone(s, warnings)
		}
		return err
	}
	err := c.asClient(s.on, wait)
	if err == nil {
		err = c.Relay(s.on.Conn, s.query)
	}
	if err == nil {
		s.copied = c.AffectedRows
		c.noteDone(s, session.Diagnostics{})
	}
	return err
}

func (c *change) runQuietly(s *step, wait time.Duration) (warnings session.Diagnostics, err error) {
	err = c.asClient(s.on, wait)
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
func (c *change) noteDone(s step, warnings session.Diagnostics) {
	c.done = append(c.done, s)
	earlier := c.Diagnostics.Conditions
	for _, warning := range warnings.Conditions {
		if s.copied > 0 && !slices.Contains(earlier, warning) {
			c.Diagnostics.Add(warning)
		}
	}
}

// applyHeld runs steps whose tables are held: the first alone, and if that succeeds, those of all shards at once.
func (c *change) applyHeld(steps []step) error {
	if len(steps) == 0 {
		return nil
	}
	err := c.checkReady()
	if err != nil {
		return err
	}
	err = c.run(steps[0], longestWait)
	if err != nil && steps[0].on.Lost() {
		err = c.resolve(steps[0], err)
	}
	if err != nil {
		return c.explain(err, steps[:1])
	}
	c.isCommitted = true
	rest := steps[1:]
	warnings, failures := make([]session.Diagnostics, len(rest)), make([]error, len(rest))
	guard.Each(c.shards, func(_ int, on *shardConn) error {
		for i := range rest {
			if rest[i].on == on {
				warnings[i], failures[i] = c.runQuietly(&rest[i], longestWait)
			}
		}
		return nil
	})
	var lacking []step
	for i, s := range rest {
		if failures[i] == nil {
			c.noteDone(s, warnings[i])
			continue
		}
		failures[i] = c.carryOn(s, failures[i])
		if failures[i] != nil {
			lacking = append(lacking, s)
		}
	}
	return c.explain(cmp.Or(failures...), lacking)
}

// meetRefusal runs a first step that a foreign key forbids, for the server's own error, and otherwise returns the rest.
// It needs no intent, and one that it left could never be completed.
func (c *change) meetRefusal(steps []step) (rest []step, err error) {
	err = c.run(steps[0], longestWait)
	c.isCommitted = err == nil
	return steps[1:], err
}

// checkReady is the last chance to give a change up.
func (c *change) checkReady() error {
	if stopped := c.Tx.Context(); stopped.Err() != nil {
		return context.Cause(stopped)
	}
	return cmp.Or(guard.Each(c.shards, func(_ int, on *shardConn) error { return on.Ping() })...)
}

func (c *change) hasGivenUp() bool {
	if c.givesUp.IsZero() {
		c.givesUp = time.Now().Add(finishTimeout)
	}
	return time.Now().After(c.givesUp)
}

// resolve is carryOn for a step whose reply was lost, while nothing else stands.
func (c *change) resolve(s step, failure error) error {
	failure = c.carryOn(s, failure)
	c.isInDoubt = mayPass(failure) || errors.Is(failure, errSuperseded)
	return failure
}

// mayPass reports whether an error is the fault of a server, or of a lock.
func mayPass(err error) bool { return backend.Blame(err) != nil || isLockConflict(err) }

// carryOn tries a step again for as long as it fails by its server's fault, or for a lock.
func (c *change) carryOn(s step, failure error) error {
	for tries := 0; mayPass(failure); tries++ {
		if c.hasGivenUp() {
			break
		}
		if tries > 0 {
			time.Sleep(lockPause)
		}
		failure = c.retry(s)
	}
	return failure
}

func (c *change) retry(s step) (err error) {
	if s.on.Lost() || s.on.Backend != s.on.Shard.Primary() {
		err = c.reconnect(s.on)
	}
	if err == nil && !s.on.isLocked {
		err = c.holdAgain(s.on)
	}
	hasHappened := false
	if err == nil && s.hasHappened != nil {
		hasHappened, err = s.hasHappened()
	}
	if err != nil {
		return err
	} else if hasHappened {
		c.noteDone(s, session.Diagnostics{})
		return nil
	}
	return c.run(s, time.Second)
}

// holdAgain takes the locks that were lost with a connection, which also waits for a step that its server is still at.
// Whoever takes a change over needs those locks too, so nobody can once this has found that nobody has.
func (c *change) holdAgain(on *shardConn) error {
	err := cmp.Or(c.adapt(on, ownVariables(c.Statement.Dialect)), on.lock())
	if err != nil && wire.Code(err) != mysql.ER_NO_SUCH_TABLE { // as after DROP
		return err
	}
	err = checkStanding(c.Job, c.stored...)
	if err != nil {
		unlockAll([]*shardConn{on})
	}
	return err
}

// reconnect replaces a connection, and ends it on its server too, which may not have noticed the loss.
func (c *change) reconnect(on *shardConn) error {
	kill := on.Interrupt()
	on.Close()
	kill() // if the server is down, it has ended already
	on.isLocked = false
	conn, err := c.Tx.BorrowApart(on.Shard, backend.Need{Settings: c.Session.Settings, FoundRows: c.Session.FoundRows, Catalog: c.Snapshot.Version})
	if err != nil {
		return err
	}
	on.Conn, c.replacement = conn, append(c.replacement, conn)
	return nil
}

// explain adds to an error what stands, unless that is nothing.
func (c *change) explain(err error, lacking []step) error {
	if err == nil || errors.Is(err, errSuperseded) || !c.isCommitted && !c.isInDoubt && !lacking[0].on.Lost() {
		return err
	}
	e := *wire.AsError(err)
	if c.isCommitted {
		e.Message = fmt.Sprintf("%s. The statement has succeeded on %s, but not on %s; remove the cause and run it again to complete it",
			e.Message, c.places(c.done), c.places(lacking))
	} else {
		e.Message = fmt.Sprintf("%s. The statement may have succeeded on %s, and has changed nothing else; run it again", e.Message, c.places(lacking[:1]))
	}
	if isLockConflict(err) { // a client would take that to mean that nothing has changed
		e.Code, e.State = mysql.ER_UNKNOWN_ERROR, mysql.DEFAULT_MYSQL_STATE
	}
	return &e
}

// places names the shards of some steps, and the parts where a table is split.
func (c *change) places(steps []step) string {
	var names []string
	for _, s := range steps {
		name := s.on.Shard.Name
		if table := c.Plan.Database.SplitTableOf(s.table); table != nil {
			name += "/" + s.table
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}
