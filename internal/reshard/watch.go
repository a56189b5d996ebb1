package reshard

import "context"

// startWatching follows the logs of the leftovers, when no row is to be copied any more.
func (dw *watcher) startWatching(ctx context.Context) error {
	if dw.Positions == nil && !dw.Switched {
		return nil
	}
	watches := dw.logs.withLeftovers(map[place]*watch{})
	for _, l := range dw.links.distinct() {
		leftovers := keep(dw.leftovers, func(left *leftover) bool { return dw.links[left.shard] == l })
		if leftovers == nil {
			continue
		}
		if err := l.checkLog(ctx); err != nil && (dw.Switched || !isLasting(err)) {
			return err
		} else if err != nil { // which may be why the move is cancelled
			if err := dw.noteGap(ctx, l, leftovers); err != nil {
				return err
			}
			continue
		}
		if err := dw.findPosition(ctx, l, leftovers); err != nil {
			return err
		}
		if err := dw.logs.follow(ctx, l, watches); err != nil {
			return err
		}
	}
	return nil
}

// readBacklog finds the direct writes up to now, for a move that is about to follow the logs from later positions than it has.
func (dw *watcher) readBacklog(ctx context.Context) error {
	if dw.Positions == nil {
		return dw.audit(ctx, dw.leftovers)
	}
	defer dw.logs.stopFollowing()
	if err := dw.startWatching(ctx); err != nil {
		return err
	}
	return dw.watchUpToNow(ctx)
}

// findPosition makes a link's position one that its server has.
func (dw *watcher) findPosition(ctx context.Context, l *link, leftovers []*leftover) error {
	saved := dw.positionOf(l)
	if usable, err := l.canResume(ctx, saved); usable || err != nil {
		return err
	}
	from, err := l.translate(ctx, saved)
	if err == nil && from.File == "" {
		if from, err = l.end(ctx); err == nil {
			err = dw.noteGap(ctx, l, leftovers)
		}
	}
	if err == nil {
		dw.setPosition(l, from)
		dw.Clearing = false // the server may have strays again that were deleted
	}
	return err
}

// noteGap finds the strays that were written directly while a link's log was not read, or after the switch doubts them all.
func (dw *watcher) noteGap(ctx context.Context, l *link, leftovers []*leftover) error {
	if !dw.Switched {
		return dw.audit(ctx, leftovers)
	}
	for _, left := range leftovers {
		dw.Doubted[left.name] = "the binary log of " + l.backends[0].Server.Addr + " does not reach back to the switch"
	}
	return nil
}

// watchUpToNow brings the lists of direct writes up to date.
func (dw *watcher) watchUpToNow(ctx context.Context) error {
	positions, _, err := dw.logs.collect(ctx)
	if err == nil {
		err = dw.listDirectWrites(ctx)
	}
	if err == nil {
		dw.setPositions(positions)
	}
	return err
}

// removeKnownCopies deletes those of a region's strays that are known to be copies, and returns how many they were.
// It reads the logs between reading the rows and deleting them as they were read, so no direct write can slip through.
func (dw *watcher) removeKnownCopies(ctx context.Context, leftovers []*leftover, r region) (removed int64, err error) {
	strays := make([][]stray, len(leftovers))
	for i, l := range leftovers {
		if strays[i], err = dw.readStrays(ctx, l, r); err != nil {
			return 0, err
		}
	}
	if err := dw.watchUpToNow(ctx); err != nil {
		return 0, err
	}
	for i, l := range leftovers {
		kept, err := dw.rows.removeCopies(ctx, l, strays[i])
		if err != nil {
			return 0, err
		}
		removed += int64(len(strays[i]) - len(kept))
	}
	return removed, nil
}
