package reshard

import (
	"cmp"
	"context"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
)

// State is how far a move has come.
type State string

// The values of State.
const (
	Copying   State = "copying"
	Ready     State = "ready"
	Switched  State = "switched"
	Done      State = "done"
	Paused    State = "paused"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// Status describes a database's latest move.
type Status struct {
	State          State
	Database, Step string
	Rows, Estimate int64         // that have been copied, and that there are to copy
	Rate           int64         // rows a second, in this step
	Left           time.Duration // of this step; 0 if that is not known
	Note           string        // without any row's values
	FullNote       string        // for admins

	home    *backend.Shard
	desired desiredState
	stored  desiredState // which the home shard has, and may be behind
	refusal string
}

func (s Status) hasEnded() bool { return s.State == Done || s.State == Cancelled }

// Statuses returns those of the given databases that have had a move.
func (r *Resharder) Statuses(ctx context.Context, databases []string) (all []Status, err error) {
	for _, name := range databases {
		snapshot := r.Catalog.Current()
		d := snapshot.Database(name)
		if d.Unavailable != nil {
			return all, d.Unavailable
		}
		home := snapshot.Cluster(d).Shards[schema.Home]
		if s, err := r.statusOf(ctx, home); err != nil {
			return all, home.Unavailable(err)
		} else if s.desired != "" {
			all = append(all, s)
		}
	}
	return all, nil
}

// statusOf reads the desired state first, so a move that the record lacks after that has ended.
func (r *Resharder) statusOf(ctx context.Context, home *backend.Shard) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, endPatience)
	defer cancel()
	stored, p, err := readState(ctx, home.Control(), home)
	if err != nil {
		return Status{}, err
	}
	stage, err := catalog.ReadStage(ctx, home)
	if known := r.moveOf(home.Database); known != nil && known.ID == stage.ID && known.Switched { // the home shard may have lost that
		stage.Switched = true
	}
	w, isMoving := stored, stage.ID != ""
	if isMoving {
		w, p = reconcile(stage, stored, p)
	}
	s := Status{
		State: Copying, Database: home.Database, Rows: p.Rows[copying], Estimate: p.Estimate, home: home, desired: w, stored: stored, refusal: p.Refusal,
	}
	s.Note, s.FullNote = p.notes()
	switch {
	case !isMoving && w == wantCancel:
		s.State, s.Note, s.FullNote = Cancelled, p.Parting, p.Parting
	case !isMoving:
		s.State, s.Note, s.FullNote = Done, p.Parting, p.Parting
	case stage.Switched:
		s.State = Switched
	case w == hasFailed || w == wantDiscard:
		s.State = Failed
	case w == wantPause || w == wantCancel:
		s.State = Paused
	case p.Ready:
		s.State = Ready
	}
	if isMoving && !w.isIdle() && w != hasSwitched && w != wantDiscard {
		s.describe(p)
	}
	return s, err
}

// notes returns the note for everybody, and that for admins.
func (p *progress) notes() (public, full string) {
	switch {
	case p.Note == "":
		return p.Halt.Public, p.Halt.Full
	case p.MoveID == "": // the first release kept no values out of it
		return withheld, p.Note
	}
	return p.Note, cmp.Or(p.Detail, p.Note)
}

func (s *Status) describe(p progress) {
	switch {
	case len(p.Todo) > 0:
		v, total := p.Todo[0].Verb, p.Estimate
		if v != copying {
			total = p.Rows[copying]
		}
		s.Step, s.Rate = string(v)+" "+p.Todo[0].Table, int64(p.Rate)
		if s.Rate > 0 {
			s.Left = time.Duration(max(1, (total-p.Rows[v])/s.Rate)) * time.Second
		}
	case s.desired.isEnding():
		s.Step = "ending"
	case s.desired == wantSwitch:
		s.Step = "switching"
	case p.Fingerprints == nil:
		s.Step = "preparing"
	default:
		s.Step = "following"
	}
}
