package engine

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/memory"
	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/wire"
	"shardgate/xa"
)

const (
	maxReplans = 4 // so that a statement outlasts changes to a few shards in quick succession

	maxRaces     = 20
	maxRacePause = 200 * time.Millisecond

	reroutingPause   = 10 * time.Millisecond
	reroutingRecheck = 500 * time.Millisecond // for a shard whose record the proxies have yet to bring up to date
)

// A scope is one statement, over all its attempts.
type scope struct {
	*Engine
	statement Statement
	before    checkpoint
	first     *plan.Plan // of the last attempt, or of the one that has asked for it to be gathered

	gathers        bool
	notGathered    error // the error if that cannot be done
	races, replans int
	rerouted       backend.Moment // when it first was
	rechecked      backend.Moment
}

// A checkpoint is what a statement goes back to before another attempt.
type checkpoint struct {
	sequence     uint8
	memory       memory.Mark
	outcome      job.Outcome
	settings     *session.Settings
	lastInsertID uint64
}

// untilSettled is the one loop in which statements are run again.
func (e *Engine) untilSettled(statement Statement, v visit) error {
	e.depth++
	defer func() { e.depth-- }()
	j := e.job
	s := scope{Engine: e, statement: statement}
	s.before = checkpoint{j.Sink.Sequence(), j.Memory.Mark(), j.Outcome, j.Session.Settings, j.Session.LastInsertID}
	for {
		err := s.attempt(v)
		if err == nil {
			return nil
		}
		if !s.recovers(err) {
			return cmp.Or(s.stoppedInRace(err), final(err))
		}
		s.restore(errors.Is(err, xa.ErrAgain))
	}
}

func (s *scope) attempt(v visit) error {
	j, statement := s.job, &s.statement
	p, err := s.planner.Plan(*statement, s.gathers)
	if err != nil || p == nil {
		return cmp.Or(err, s.notGathered)
	}
	if !s.gathers {
		s.first = p
	}
	j.Bind(p, statement.Text, statement.Params, statement.Prepared)
	j.WrittenIn, j.Races = statement.Database, s.races
	if err := j.Memory.Reserve(j.Footprint()); err != nil {
		return err
	}
	return v(s.Engine)
}

// recovers reports whether an error calls for another attempt, and has then done what must come before that.
// What lies with the servers or the catalog is for the outermost scope, since only a whole statement can be undone for it.
func (s *scope) recovers(err error) bool {
	if needed, ok := errors.AsType[*plan.GatherNeeded](err); ok {
		return s.afterGatherNeeded(needed)
	}
	if _, ok := errors.AsType[*job.Race](err); ok {
		return s.afterRace()
	}
	switch {
	case errors.Is(err, xa.ErrAgain):
		return s.afterHalfCommit()
	case s.depth > 1 || s.job.Plan == nil:
		return false
	case backend.IsRerouted(err):
		return s.afterRerouting()
	case backend.Blame(err) != nil || s.mayBeOwnDeadlock(err):
		return s.rewind() && s.job.Shards.Retry(err) && s.startOver()
	}
	return s.mayBeStale(err) && s.afterStaleness(err)
}

// final returns an error as the client is to get it, and as no outer scope will act on it.
func final(err error) error {
	if needed, ok := errors.AsType[*plan.GatherNeeded](err); ok {
		return needed.Why
	}
	if race, ok := errors.AsType[*job.Race](err); ok {
		return race.Final
	}
	return err
}

// rewind takes back what the attempt has written, unless some of that has left for the client.
func (s *scope) rewind() bool {
	if s.job.HasReadFile && !s.before.outcome.HasReadFile {
		return false
	}
	wroteNothing := s.job.Sink.Sequence() == s.before.sequence && !s.job.HasRows
	return wroteNothing || s.job.Sink.Rewind(s.before.sequence)
}

// startOver has the next attempt begin with the cheapest plan. It reports true.
func (s *scope) startOver() bool {
	s.gathers = false
	return true
}

// restore keeps the statement's clock for an attempt that must be compared with the last.
func (s *scope) restore(keepsClock bool) {
	j := s.job
	if s.depth == 1 && !keepsClock {
		j.Reset()
	}
	j.Batch.Release()
	j.Memory.Release(s.before.memory)
	j.Outcome, j.Session.Settings, j.Session.LastInsertID = s.before.outcome, s.before.settings, s.before.lastInsertID
}

func (s *scope) afterGatherNeeded(needed *plan.GatherNeeded) bool {
	if s.gathers || !s.rewind() {
		return false
	}
	s.gathers, s.notGathered = true, needed.Why
	return true
}

// afterHalfCommit reports true, as that error comes before any row, and not for ever. Only a gather can read the heads in the query itself.
func (s *scope) afterHalfCommit() bool {
	if !s.gathers && s.job.Shards.WantsGather() {
		p, err := s.planner.Plan(s.statement, true)
		s.gathers, s.notGathered = err == nil && p != nil, xa.ErrHalf
	}
	return true
}

// afterRace pauses for a random time, since both racers may have been undone.
func (s *scope) afterRace() bool {
	s.races++
	if s.races == maxRaces || !s.rewind() {
		return false
	}
	time.Sleep(rand.N(min(time.Millisecond<<s.races, maxRacePause)))
	return s.job.Shards.CheckTime() == nil
}

// stoppedInRace returns the error of KILL or the time-out, if that has ended a series of races.
func (s *scope) stoppedInRace(err error) error {
	if _, ok := errors.AsType[*job.Race](err); ok {
		return s.job.Shards.CheckTime()
	}
	return nil
}

// mayBeOwnDeadlock reports whether an error may be a deadlock that one server would not have had: with the mover, with an index's builder or over entries.
func (s *scope) mayBeOwnDeadlock(err error) bool {
	d := s.job.Plan.Database
	return wire.Code(err) == mysql.ER_LOCK_DEADLOCK && (d.Moving || d.Building || s.job.KeepsConstraints)
}

// afterRerouting is for shards that have another placement than the plan was made for. It waits for the proxy to have that too.
func (s *scope) afterRerouting() bool {
	j, now := s.job, backend.Now()
	if s.rerouted == 0 {
		s.rerouted, s.rechecked = now, now
	}
	if now-s.rerouted >= j.Patience || j.Shards.CheckTime() != nil || !s.rewind() {
		return false
	}
	j.Shards.Restart()
	if now-s.rechecked > reroutingRecheck {
		s.planner.Recheck()
		s.rechecked = backend.Now()
	} else if !s.planner.HasChanged() {
		time.Sleep(reroutingPause)
	}
	return s.startOver()
}
