package write

import (
	"cmp"
	"errors"
	"slices"

	"shardgate/internal/enforce"
	"shardgate/internal/job"
	"shardgate/internal/schema"
)

// Where the proxy keeps constraints, rows are written in stretches, each judged by the state that it leaves. A stretch that
// meets any trouble is undone and halved. So the row that fails, or needs care, comes by itself and after all before it, as on one server.

// longestStretch bounds the work that is lost with one.
const longestStretch = 1000

// errTrouble undoes a stretch whose rows cannot be judged together.
var errTrouble = errors.New("the rows must be written one by one")

func isTrouble(err error) bool { return errors.Is(err, errTrouble) || enforce.IsViolation(err) }

// inStretches has write take all of some rows, in order. That must undo a stretch for which it fails, and reports whether the next may be longer.
func inStretches(j *job.Job, rows, longest int, write func(from, to int) (wasEasy bool, err error)) error {
	for done, size := 0, longest; done < rows; {
		if err := j.Shards.CheckTime(); err != nil {
			return err
		}
		size = min(size, rows-done)
		wasEasy, err := write(done, done+size)
		switch {
		case size > 1 && isTrouble(err):
			size /= 2
		case err != nil:
			return err
		case wasEasy:
			done, size = done+size, min(2*size, longest)
		default:
			done += size
		}
	}
	return nil
}

// attempt does some work of a statement. If that fails, neither the shards nor the statement's outcome show it.
func attempt(j *job.Job, work func() error) error {
	outcome, settings, lastInsertID := j.Outcome, j.Session.Settings, j.Session.LastInsertID
	outcome.Info = slices.Clone(j.Info)
	err := j.Shards.Together(work)
	if err != nil {
		j.Outcome, j.Session.Settings, j.Session.LastInsertID = outcome, settings, lastInsertID
	}
	return err
}

// keep runs a write that has duties, as one piece.
func keep(j *job.Job, d *schema.Database, duties schema.Duties, write func(*enforce.Enforcer) error) error {
	e := enforce.New(j, d, &carrier{j, d}, duties)
	if duties.ChecksOff {
		defer j.Session.Override(noForeignKeyChecks)()
	}
	j.FixClock()
	j.KeepsConstraints = true
	return j.Shards.Together(func() error { return write(e) })
}

// needsRows reports whether a write has duties that the session has not switched off.
func needsRows(j *job.Job, duties schema.Duties) bool {
	return duties.Maintains || duties.NeedRows() && enforce.ChecksKeys(j.Session)
}

// firstViolation follows an INSERT that has failed for a key at one of several sites, and has been undone. A row of another site may come before that one.
// So it sends the rows again, in stretches, to find the error that one server would give.
func (in *insertion) firstViolation(found error) error {
	in.Batch.Restart()
	err := attempt(in.Job, func() error {
		return cmp.Or(inStretches(in.Job, in.Batch.Rows, in.Batch.Rows/2, in.tryStretch), errTried)
	})
	if errors.Is(err, errTried) {
		return found
	}
	return err
}

func (in *insertion) tryStretch(_, to int) (wasEasy bool, err error) {
	start := in.Batch.Bookmark()
	if err := in.Batch.DivideUpTo(to, nil); err != nil {
		return false, err
	}
	m := in.mutation()
	m.isPiece = true
	if err = in.run(m); err != nil { // which has undone it
		in.Batch.Return(start)
	}
	return true, err
}
