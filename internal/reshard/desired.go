package reshard

import (
	"cmp"
	"context"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
)

// A desiredState is what the operator has last asked for.
type desiredState string

const (
	wantRun     desiredState = "run"
	wantPause   desiredState = "pause"
	wantCancel  desiredState = "cancel"
	wantSwitch  desiredState = "switch"
	wantFinish  desiredState = "finish"
	wantDiscard desiredState = "discard"

	// The mover sets these.
	hasFailed   desiredState = "failed"
	hasSwitched desiredState = "switched"
)

func (w desiredState) isIdle() bool   { return w == wantPause || w == hasFailed }
func (w desiredState) isEnding() bool { return w == wantCancel || w == wantFinish }

// resting returns the desired state of a move that waits for the operator after it has stopped.
func resting(switched bool) desiredState {
	if switched {
		return hasSwitched
	}
	return hasFailed
}

// reconcile returns the desired state and the progress that hold at a stage of a move. Every shard has the record, and only the
// home shard has these two. So after it has lost its last commits, they can be those of an earlier stage or an earlier move.
func reconcile(stage catalog.Stage, w desiredState, p progress) (desiredState, progress) {
	isOfSwitched := w == hasSwitched || w == wantFinish
	isOfOtherMove := p.MoveID != "" && p.MoveID != stage.ID
	if w == "" || isOfOtherMove || isOfSwitched && !stage.Switched {
		w, p, isOfSwitched = wantRun, newProgress(stage.ID), false
	}
	if stage.Switched && !isOfSwitched && w != wantDiscard {
		w = hasSwitched
	}
	return w, p
}

// replace sets the desired state if it is another one, and returns catalog.ErrOvertaken if not.
func (w desiredState) replace(ctx context.Context, on catalog.Session, home *backend.Shard, old desiredState) error {
	result, err := on.ExecContext(ctx, "UPDATE "+home.Table(catalog.MoveTable)+" SET value = ? WHERE name = ? AND value = ? AND "+backend.Writable,
		w, desiredRow, old)
	if err != nil {
		return err
	}
	if n, err := result.RowsAffected(); n == 0 {
		return cmp.Or(err, catalog.ErrOvertaken)
	}
	return nil
}
