package reshard

import (
	"cmp"
	"context"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
)

// A wish is what the operator has last asked for.
type wish string

const (
	wishRun     wish = "run"
	wishPause   wish = "pause"
	wishCancel  wish = "cancel"
	wishSwitch  wish = "switch"
	wishFinish  wish = "finish"
	wishDiscard wish = "discard"

	// The mover sets these.
	hasFailed   wish = "failed"
	hasSwitched wish = "switched"
)

func (w wish) isIdle() bool   { return w == wishPause || w == hasFailed }
func (w wish) isEnding() bool { return w == wishCancel || w == wishFinish }

// resting returns the wish of a move that waits for the operator after it has stopped.
func resting(switched bool) wish {
	if switched {
		return hasSwitched
	}
	return hasFailed
}

// reconcile returns the wish and the progress that hold at a stage of a move. Every shard has the record, and only the
// home shard has these two. So after it has lost its last commits, they can be those of an earlier stage or an earlier move.
func reconcile(stage catalog.Stage, w wish, p progress) (wish, progress) {
	isOfSwitched := w == hasSwitched || w == wishFinish
	if w == "" || p.MoveID != "" && p.MoveID != stage.ID || isOfSwitched && !stage.Switched {
		w, p, isOfSwitched = wishRun, newProgress(stage.ID), false
	}
	if stage.Switched && !isOfSwitched && w != wishDiscard {
		w = hasSwitched
	}
	return w, p
}

// replace sets the wish if it is another one, and returns catalog.ErrOvertaken if not.
func (w wish) replace(ctx context.Context, on catalog.Session, home *backend.Shard, old wish) error {
	result, err := on.ExecContext(ctx, "UPDATE "+home.Table(catalog.MoveTable)+" SET value = ? WHERE name = ? AND value = ? AND "+backend.Writable,
		w, wishRow, old)
	if err != nil {
		return err
	}
	if n, err := result.RowsAffected(); n == 0 {
		return cmp.Or(err, catalog.ErrOvertaken)
	}
	return nil
}
