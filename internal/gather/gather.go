// Package gather runs a statement on one server, the workbench, after copying the rows that it needs into temporary tables there.
//
// The proxy computes nothing. It reads the fragments in rounds, so that the keys of one can restrict the next, and comes to a shard
// only when it needs that. All share the statement's snapshots and see its transaction's writes. The workbench is in none of
// the session's transactions, and is sent no statement that names a real table.
package gather

import (
	"errors"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/index"
	"shardgate/internal/job"
	"shardgate/internal/memory"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// Run is a gather while it runs.
type Run struct {
	*job.Job
	*plan.Gather

	// Origins has, for the fragment of each target, where its rows came from.
	Origins map[int][]Origin
	Packed  bool // the rows that follow Start are in the binary protocol

	*progress
	shards     *shardSet
	bench      *backend.Conn
	leave      func()          // gives up its place among those who gather
	deferred   *memory.Records // what the workbench is to be sent, while the run has none; see workbench.go
	created    []*plan.Copy
	layouts    []string // of each of created, as CREATE TABLE takes it
	described  []wire.Column
	warnings   session.Diagnostics // of the fragments
	isCut      bool                // the driver of its page has further rows
	isAnalyzed bool
	rows       int
	bytes      int
	keyBytes   int // by keys, and by the rows that are looked at for repeats
	covered    int // of the session's memory, for those and for the INSERTs into the copies
}

// A course is what the runs of one statement have learnt. A read may take several.
type course struct {
	batch    uint64 // how many rows of the page's driver to copy, or 0 for all
	isSkewed bool   // so one site may have all of those
	sizes    sizes
	needed   []*backend.Shard
	misses   int // how often a run has failed to come to a further shard
	runs     int // that have ended

	mayRestart bool // nothing has been read from its transaction's snapshots before, not even to look up its values
	isOneRun   bool // so that must take every shard that it could need
}

// errRunAgain ends a run that has noted in its course what the next must do differently.
var errRunAgain = errors.New("the gather must run again")

// Origin is a row that has been copied.
type Origin struct {
	schema.Site
	Identity string // a condition that only it meets, in a session with ExactSettings
}

// Read answers a query.
func Read(j *job.Job, g *plan.Gather) error {
	c, unsure, reserved := &course{batch: firstBatch(j, g), mayRestart: j.Tx.IsUntouched()}, j.Unsure, j.Memory.Mark()
	for ; ; c.runs++ {
		if err := c.run(j, g, (*Run).answer); !errors.Is(err, errRunAgain) {
			return err
		}
		j.Unsure = unsure
		j.Memory.Release(reserved)
	}
}

// Do fills the copies, and has work use them.
func Do(j *job.Job, g *plan.Gather, work func(*Run) error) error {
	return (&course{isOneRun: true}).run(j, g, work)
}

func (c *course) run(j *job.Job, g *plan.Gather, work func(*Run) error) error {
	if err := j.CheckSearches(&g.Route); err != nil {
		return err
	}
	j.Gathered, j.SourcesAreUnlocked = true, g.LocksOnlySources && j.Tx.GuardsCommittedReads()
	defer func() { j.SourcesAreUnlocked = false }()
	r := &Run{Job: j, Gather: g, progress: newProgress(c, g), Origins: map[int][]Origin{}}
	r.deferred = j.Memory.NewRecords(deferredInMemory)
	defer r.clearUp()
	if !r.mayWaitForLocks() {
		if err := r.admit(); err != nil {
			return err
		}
	}
	r.shards = newShardSet(r)
	err := r.shards.enterFirst()
	if err == nil {
		err = r.fill()
	}
	if err == nil {
		err = r.blameLoading(work(r))
		if err != nil && r.Plan.Effects != nil { // it may have left some
			r.bench.Close()
		}
	}
	j.GatheredRows += r.rows
	return r.restoreNames(r.shards.leave(err))
}

func (r *Run) locks() bool { return r.Locks && !r.SourcesAreUnlocked }

func (r *Run) mayWaitForLocks() bool { return r.locks() || r.Tx.MayLockReads() }

func (r *Run) locksRowsOf(f *plan.Fragment) bool { return f.Locking && r.locks() }

func (r *Run) writes() bool { return r.Change != nil || r.Into != nil }

// confirmSnapshots must precede anything but the fragments' queries, which can travel with their opening.
func (r *Run) confirmSnapshots() error { return r.Shards.FanOut(nil, xa.Once, nil) }

func (r *Run) fill() error {
	if err := r.judge(); err != nil {
		return err
	}
	if err := r.checkSafeUpdates(); err != nil {
		return err
	}
	if err := r.loadAll(); err != nil {
		return err
	}
	if err := r.confirmSnapshots(); err != nil {
		return err
	}
	if err := r.Tx.EndSearch(); err != nil {
		return err
	}
	if r.writes() || r.Plan.Effects != nil { // otherwise it can be done while the workbench runs the statement
		if err := index.ConfirmWithin(r.Job); err != nil {
			return err
		}
	}
	if r.Into != nil {
		r.create(r.Into.Copy, "")
	}
	if err := r.catchUp(); err != nil {
		return err
	}
	r.analyze()
	return r.bench.Adapt(r.need(r.finalSettings()))
}

// judge has a shard check the statement as written, and describe its result.
func (r *Run) judge() error {
	if r.described = r.Verdict.Recall(r.Session.Settings); !r.Judge || r.described != nil {
		return nil
	}
	defer r.Step("gather: check the statement")()
	if err := r.confirmSnapshots(); err != nil {
		return err
	}
	judge := r.shards.judge()
	statement, err := judge.DescribeOnce(r.QueryOn(judge, r.Plan.Direct).SQL)
	if err != nil {
		return err
	}
	r.described = statement.Columns
	r.Verdict.Note(r.Session.Settings, r.described)
	return nil
}

func (r *Run) loadAll() error {
	u := r.newUnion()
	for slices.Contains(r.loaded, false) {
		round, err := r.nextRound()
		switch {
		case err != nil:
		case u == nil:
			err = r.load(round)
		case u.takes(round[0]):
			err = u.include(round[0])
		default:
			err = r.load(round[:1])
		}
		if err != nil {
			return err
		}
	}
	if u == nil {
		return nil
	}
	return u.load()
}
