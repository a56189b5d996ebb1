package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"shardgate/internal/catalog"
)

const (
	switchPatience = time.Minute
	endPatience    = 10 * time.Second // after which CANCEL and FINISH go on by themselves
	answerInterval = 20 * time.Millisecond
)

// Start records a proposed move that Plan has accepted.
func Start(ctx context.Context, move *catalog.Move) error {
	ctx, cancel := context.WithTimeout(ctx, switchPatience)
	defer cancel()
	return move.Begin(ctx, func(on catalog.Session) error {
		p := newProgress(move.ID)
		return cmp.Or(writeRow(ctx, on, move.Home().Primary(), desiredRow, []byte(wantRun)), p.write(ctx, on, move.Home()))
	})
}

// A command is the desired state that it sets, and the states from which it can.
type command struct {
	desired desiredState
	from    []State
	done    []State // in which it has nothing to do
}

var commands = map[string]command{
	"PAUSE":   {wantPause, []State{Copying, Ready}, []State{Paused}},
	"RESUME":  {wantRun, []State{Paused, Failed}, []State{Copying, Ready}},
	"CANCEL":  {wantCancel, []State{Copying, Ready, Paused, Failed}, nil},
	"SWITCH":  {wantSwitch, []State{Ready}, []State{Switched}},
	"FINISH":  {wantFinish, []State{Switched}, nil},
	"DISCARD": {wantDiscard, []State{Switched, Failed}, nil},
}

// Command does PAUSE, RESUME, CANCEL, SWITCH, FINISH or DISCARD to the moves under way in some databases. Only the
// last four wait for the mover, and none changes anything unless each move is in a state that allows it.
func (r *Resharder) Command(ctx context.Context, verb string, databases []string) error {
	all, err := r.Statuses(ctx, databases)
	if err != nil {
		return err
	}
	c := commands[verb]
	all = slices.DeleteFunc(all, Status.hasEnded)
	if len(all) == 0 {
		return errors.New("no move is under way")
	}
	for _, s := range all {
		if err := c.check(s); err != nil {
			return err
		}
	}
	for _, s := range all {
		if slices.Contains(c.from, s.State) && s.desired != c.desired {
			if s.State == Failed {
				_ = writeNote(ctx, s.home.Control(), s.home, notice{}) // otherwise the mover clears it
			}
			err := c.desired.replace(ctx, s.home.Control(), s.home, s.stored)
			if errors.Is(err, catalog.ErrOvertaken) && s.desired != s.stored { // the mover may just have stored the desired state that holds
				err = c.desired.replace(ctx, s.home.Control(), s.home, s.desired)
			}
			if err != nil {
				return err
			}
		}
	}
	defer r.Catalog.Recheck(context.WithoutCancel(ctx))
	for _, s := range all {
		switch c.desired {
		case wantSwitch:
			err = cmp.Or(err, r.awaitSwitch(ctx, s))
		case wantCancel, wantFinish:
			err = cmp.Or(err, r.awaitEnd(ctx, s, c.desired))
		case wantDiscard:
			r.await(ctx, s, endPatience, func(s Status) bool { return s.desired != wantDiscard })
		}
	}
	return err
}

// check returns why the command cannot be given to a move.
func (c command) check(s Status) error {
	isBusy := slices.Contains([]desiredState{wantCancel, wantSwitch, wantDiscard}, s.desired) || s.desired == wantFinish && c.desired == wantDiscard
	switch {
	case s.desired == c.desired:
	case isBusy:
		return fmt.Errorf("RESHARD %s is at work in database %s", strings.ToUpper(string(s.desired)), s.Database)
	case !slices.Contains(c.from, s.State) && !slices.Contains(c.done, s.State):
		states := strings.ReplaceAll(strings.Trim(fmt.Sprint(c.from), "[]"), " ", " or ")
		return fmt.Errorf("the move of database %s is in the state %s, and must be %s", s.Database, s.State, states)
	}
	return nil
}

// await returns the last status that it could read.
func (r *Resharder) await(ctx context.Context, s Status, patience time.Duration, isOver func(Status) bool) Status {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for ; ctx.Err() == nil; sleep(ctx, answerInterval) {
		if now, err := r.statusOf(ctx, s.home); err == nil {
			s = now
			if isOver(s) {
				break
			}
		}
	}
	return s
}

// awaitEnd fails if the move has halted. One that only takes longer goes on.
func (r *Resharder) awaitEnd(ctx context.Context, s Status, w desiredState) error {
	s.desired = w
	s = r.await(ctx, s, endPatience, func(s Status) bool { return s.hasEnded() || s.desired != w })
	if !s.hasEnded() && s.desired != w {
		return fmt.Errorf("database %s: %s", s.Database, cmp.Or(s.FullNote, "the home shard has lost this statement; repeat it"))
	}
	return nil
}

// awaitSwitch takes the desired state back if it gives up, so that no switch comes later and unlooked for.
func (r *Resharder) awaitSwitch(ctx context.Context, s Status) error {
	s = r.await(ctx, s, switchPatience, func(s Status) bool { return s.desired != wantSwitch })
	if s.desired == wantSwitch {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endPatience)
		defer cancel()
		err := wantRun.replace(ctx, s.home.Control(), s.home, wantSwitch)
		if err == nil || errors.Is(err, catalog.ErrOvertaken) {
			s, err = r.statusOf(ctx, s.home)
		}
		if err != nil {
			return fmt.Errorf("it is not known whether the switch has happened, or still will; see SHOW RESHARD: %w", err)
		}
	}
	if s.State != Switched && s.State != Done {
		return fmt.Errorf("database %s has not switched, and goes on as before: %s",
			s.Database, cmp.Or(s.refusal, s.FullNote, "no proxy has taken the move up"))
	}
	return nil
}
