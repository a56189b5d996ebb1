package engine

import (
	"bytes"
	"cmp"

	"shardgate/internal/backend"
	"shardgate/internal/index"
	"shardgate/internal/job"
	"shardgate/internal/plan"
)

// seeks reports whether the statement is to look up some values, which are then its Sought.
func seeks(j *job.Job) bool {
	route := j.Plan.Route()
	if route == nil || !route.HasLookups || !j.MayLookUp() {
		return false
	}
	if _, listsRows := j.Plan.Input().(*plan.Insert); listsRows { // which decide where it runs
		return false
	}
	if j.Seek(route) && index.AreWithinReach(j, j.Sought) {
		return true
	}
	j.Forgo()
	return false
}

// A lookup runs a tree at the sites of its Sought values.
type lookup struct {
	*Engine
	tree  plan.Node
	route *plan.Route
	locks bool // the rows that it reads
}

// runTree runs the bound read or write.
func (e *Engine) runTree(tree plan.Node) error {
	j := e.job
	if !seeks(j) {
		return e.run(tree, nil)
	}
	l := lookup{e, tree, j.Plan.Route(), j.Plan.LocksRows() || j.Shards.MayLockReads() && !j.Session.CommitsByItself()}
	switch {
	case len(j.Sought) == 0: // all were NULL
		return l.runThere()
	case !l.locks && j.Tx.AlignsSnapshots():
		return l.recall()
	case len(j.Sought) == 1 && l.route.FindsOneRow && j.Plan.Gather() == nil && j.Races == 0:
		return l.tryNewest()
	}
	return l.runSurely()
}

// keepsLocks reports whether the statement must keep others from storing its values after it has ended.
func (l lookup) keepsLocks() bool { return l.locks && l.job.Shards.KeepsGapLocks() }

func (l lookup) runThere() error {
	l.job.Learn(l.route)
	return l.run(l.tree, nil)
}

// runEverywhere follows a failure to read the entries, unless that is also the statement's own.
func (l lookup) runEverywhere(cause error) error {
	if backend.IsRerouted(cause) || isInterruption(cause) {
		return cause
	}
	if err := l.job.Shards.CheckTime(); err != nil {
		return err
	}
	l.job.Forgo()
	return l.run(l.tree, nil)
}

func (l lookup) runSurely() error {
	j := l.job
	switch canRunAgain := !l.locks || j.Plan.Gather() != nil || l.route.NeverWaits; {
	case l.route.NeverWaits && l.keepsLocks() && !j.Plan.Search.IsLoose: // it could have to wait for an entry
		return l.runEverywhere(nil)
	case canRunAgain && (!l.keepsLocks() || l.route.NeverWaits):
		return l.peekAndConfirm()
	case j.Session.CommitsByItself():
		return j.Shards.Together(l.hold)
	}
	return l.hold()
}

func (l lookup) hold() error {
	entries, err := index.Hold(l.job, l.job.Sought)
	if err != nil {
		return err
	}
	entries.Place(l.job.Sought)
	return l.runThere()
}

func (l lookup) recall() error {
	j := l.job
	peeked, err := index.Glance(j, j.Sought)
	if err != nil {
		return l.runEverywhere(err)
	}
	if err := index.Recall(j, j.Sought, peeked); err != nil {
		return err
	}
	return l.runThere()
}

// peekAndConfirm leaves the latter to a gather, which has then neither answered nor written anything.
func (l lookup) peekAndConfirm() error {
	j := l.job
	entries, err := index.Glance(j, j.Sought)
	if err != nil {
		return l.runEverywhere(err)
	}
	entries.Place(j.Sought)
	j.Unsure = j.Sought
	if j.Plan.Gather() != nil {
		return l.runThere()
	}
	if err := j.Withhold(); err != nil {
		return err
	}
	if err := l.runThere(); err != nil {
		return err
	}
	return index.Confirm(j)
}

// tryNewest is for one value of a unique index. A row that has it is the only one, so the entry need be neither locked nor confirmed.
// Nor need it if there is none: then no row had the value when the statement began.
func (l lookup) tryNewest() error {
	j := l.job
	s := &j.Sought[0]
	entries, err := index.Guess(j, j.Sought)
	if err != nil {
		return l.runEverywhere(err)
	}
	entry, before := entries[s.Name], j.Outcome
	if entry == nil && l.keepsLocks() {
		return l.runSurely()
	}
	s.Sites = entry.Newest().Sites(s.Index)
	hasOthers := entry != nil && len(entry.Holders) > 1 && entries.Exceed(j.Sought)
	if hasOthers {
		err = j.Withhold()
	}
	if err == nil {
		err = l.runThere()
	}
	switch {
	case err != nil || entry == nil || hasFound(&j.Outcome, &before):
		return err
	case hasOthers:
		j.DropWithheld()
		j.Outcome = before
		return l.runSurely()
	case l.keepsLocks() && !l.route.NeverWaits:
		entries, err = index.Hold(j, j.Sought)
		return cmp.Or(err, unlessKeptTo(entries, j.Sought))
	}
	j.Unsure = j.Sought
	return index.Confirm(j)
}

func unlessKeptTo(entries index.Entries, sought []plan.Sought) error {
	if entries.Exceed(sought) {
		return index.ErrPassed
	}
	return nil
}

// hasFound reports whether a statement has met a row. An UPDATE that left it as it was shows that only in the first number of its message.
func hasFound(after, before *job.Outcome) bool {
	first := bytes.IndexAny(after.Info, "0123456789")
	return after.Sent > before.Sent || after.AffectedRows > before.AffectedRows || first >= 0 && after.Info[first] != '0'
}

// lookUpToExplain finds the sites that the statement would go to now.
func lookUpToExplain(j *job.Job) {
	if !seeks(j) {
		return
	}
	entries, err := index.Glance(j, j.Sought)
	if err != nil {
		j.Forgo()
		return
	}
	entries.Place(j.Sought)
	j.Learn(j.Plan.Route())
}
