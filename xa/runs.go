package xa

import (
	"maps"
	"time"

	"shardgate/internal/backend"
)

// Which run of a step under READ COMMITTED stands? One that has met no commit in part does. For the others:
//
// A step that locks all the rows which it finds can only miss those that a commit has brought into its reach. Its next
// run finds them, and the others cannot have changed. If that run gets the same answers, there were none, so it stands, however
// many commits it has met in its turn: unless one could have taken a row out of its reach before it was ever found.
//
// A locking step with several queries for a shard can also meet a commit within that shard. One that may have moved a row from one
// physical table to another leaves marks, as move.go tells. For any other, the step stands when two runs in a row get the same answers.
// Steady inserts or RAND can keep that from ever happening. Then a statement outside a transaction takes gap locks, by running under
// REPEATABLE READ, and any other stands. It has the locks of its earlier runs, so it can only have met commits of rows that are
// all new to it. One server's locking scan takes or misses those by where they lie in its index.

const (
	minRuns     = 3                      // before a step's time counts
	runPatience = 250 * time.Millisecond // for two runs of a locking step to agree
)

// A run is what one try of a step has come to.
type run struct {
	Search
	locks   bool
	isAlone bool // its statement is in no transaction

	answers  map[*backend.Conn]uint64
	took     time.Duration
	isJudged bool // by the marks, which say the next two
	isMisled bool // it may have seen half of a commit
	mayLose  bool // and another run with the same answers would not rule that out
}

// runs are the earlier ones of a step, none of which has stood.
type runs struct {
	count    int
	began    backend.Moment // when the first had ended
	shortest time.Duration

	answers   map[*backend.Conn]uint64 // of the last, if its locks are still held
	wasJudged bool

	// What the next is to do.
	wantsHush, wantsInstant, wantsGapLocks bool
}

// stands reports whether a run gives the step's outcome.
func (rs *runs) stands(r run, now backend.Moment) bool {
	isSame := maps.Equal(r.answers, rs.answers)
	switch {
	case !r.isJudged:
		return false
	case r.isMisled:
		return isSame && rs.wasJudged && !r.mayLose
	case isSame || !r.Several || !r.locks:
		return true
	case r.Varies:
		return rs.count > 0
	}
	return rs.isTiring(now) && (!r.isAlone || rs.wantsGapLocks)
}

func (rs *runs) isTiring(now backend.Moment) bool { return rs.count > 0 && now-rs.began > runPatience }

// add notes a run that has not stood, and plans the next.
func (rs *runs) add(r run, now backend.Moment) {
	rs.wantsGapLocks = r.locks && r.isAlone && rs.isTiring(now)
	if rs.count == 0 {
		rs.began, rs.shortest = now, r.took
	}
	rs.count, rs.shortest, rs.answers, rs.wasJudged = rs.count+1, min(rs.shortest, r.took), r.answers, r.isJudged
	if r.locks { // it may come to wait for a commit that it holds back, so it tries without first
		rs.wantsHush = r.mayLose && rs.count > 1 || r.isMisled && rs.count >= minRuns
		return
	}
	rs.wantsHush, rs.wantsInstant = true, rs.wantsInstant || !rs.fitsHush() || rs.count > 1 && rs.shortest > hushLimit
}

// fitsHush reports whether commits can be held back for a whole run.
func (rs *runs) fitsHush() bool { return rs.shortest < commitPatience }

func (rs *runs) isOverdue(now backend.Moment) bool {
	return rs.count >= minRuns && now-rs.began > openPatience && !rs.wantsGapLocks
}
