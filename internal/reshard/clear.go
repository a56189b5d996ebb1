package reshard

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"shardgate/internal/catalog"
	"shardgate/internal/wire"
)

// A cleaner removes what a finished or cancelled move leaves behind.
type cleaner struct {
	*journal
	walker   *walker
	direct   *watcher
	logs     *logReader
	receipts *receipts
}

// clear deletes the strays, and drops the tables that only the other side has.
// It halts at any row that is not known to be a copy; see direct.go.
func (cl *cleaner) clear(ctx context.Context) error {
	if !cl.Clearing {
		cl.Clearing, cl.Ready = true, false
		cl.plan()
		if cl.Fenced { // otherwise nothing has been copied
			cl.plan(removing)
		}
	}
	for _, step := range []func(context.Context) error{cl.checkDirectWrites, cl.removeStrays, cl.checkAndDrop, cl.save} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// checkAndDrop takes the last look for direct writes, and drops the tables that only the move needed.
func (cl *cleaner) checkAndDrop(ctx context.Context) error {
	evicted, err := cl.countEvicted(ctx)
	if err == nil {
		err = cl.checkDirectWrites(ctx)
	}
	if err == nil {
		err = cl.checkDoubted(ctx)
	}
	if err == nil {
		err = cl.dropEvicted(ctx, evicted)
	}
	if err != nil {
		return err
	}
	return cl.dropTables(ctx)
}

func (cl *cleaner) checkDirectWrites(ctx context.Context) error {
	if err := cl.direct.watchUpToNow(ctx); err != nil {
		return err
	}
	return cl.direct.settleDirectWrites(ctx)
}

func (cl *cleaner) removeStrays(ctx context.Context) error {
	for len(cl.Todo) > 0 {
		if err := cl.walker.work(ctx); err != nil {
			return err
		}
		if !cl.desired.isEnding() {
			return catalog.ErrOvertaken
		}
	}
	return nil
}

// checkDoubted halts if a doubted leftover has kept some strays.
func (cl *cleaner) checkDoubted(ctx context.Context) error {
	for _, l := range cl.leftovers {
		if reason := cl.Doubted[l.name]; reason != "" {
			if err := cl.checkEmpty(ctx, l, reason); err != nil {
				return err
			}
			if err := cl.direct.checkEvicted(ctx, l, fmt.Sprint("TRUE LIMIT ", maxChanges), reason); err != nil {
				return err
			}
		}
	}
	return nil
}

func (cl *cleaner) checkEmpty(ctx context.Context, l *leftover, reason string) error {
	var rows []tuple
	err := cl.eachStray(ctx, l.table, l.place, region{"TRUE", true}, exports(l.table.primary), func(cells []wire.Value) error {
		rows = append(rows, tupleOf(l.table.primary, cells))
		if len(rows) == namedRows {
			return errSearched
		}
		return nil
	})
	if rows != nil {
		return cl.haltAt(l.table, l.place, rows, reason)
	}
	return err
}

func (cl *cleaner) dropTables(ctx context.Context) error {
	for _, l := range cl.leftovers {
		if !l.isShared() {
			if err := cl.drop(ctx, l.place, func() error { return cl.checkUntouched(ctx, l) }); err != nil {
				return err
			}
		}
	}
	cl.logs.stopFollowing()
	if err := cl.receipts.dropReceiptTables(ctx); err != nil {
		return err
	}
	for i := len(cl.serving()); i < len(cl.Shards); i++ {
		if cl.links[i] == nil {
			cl.Parting = fmt.Sprintf("%s could not be reached, and keeps its tables; drop them by hand", cl.Shards[i])
		} else if err := catalog.DropOwnTables(ctx, cl.links[i].writer, cl.Shards[i]); err != nil {
			return err
		}
	}
	return nil
}

// checkUntouched makes sure that nothing was written to a leftover since the last look.
func (cl *cleaner) checkUntouched(ctx context.Context, l *leftover) error {
	if _, _, err := cl.logs.collect(ctx); err != nil {
		return err
	}
	switch {
	case cl.logs.changed.has(l.written) || cl.logs.changed.has(l.updated) || cl.logs.changed.has(l.deleted) || cl.logs.changed.has(l.untold):
		return errChanged
	case cl.isDoubted(l):
		return cl.checkEmpty(ctx, l, cmp.Or(cl.Doubted[l.name], "the move had yet to copy any, so only deleting them will do"))
	}
	return nil
}

// doubtOriginals doubts the strays of a switched move whose copies cannot be relied on.
func (cl *cleaner) doubtOriginals(ctx context.Context) error {
	loser, err := cl.lostCopies(ctx)
	for _, l := range cl.leftovers {
		if loser != nil {
			cl.Doubted[l.name] = "shard " + loser.Name + " has lost copies since they were verified, so that these may be the only ones left"
		} else if cl.Fingerprints[strings.ToLower(l.table.own.Name())] == "" {
			cl.Doubted[l.name] = "the move has not copied this table"
		}
	}
	return err
}
