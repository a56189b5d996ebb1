package reshard

import (
	"context"
	"strings"
)

// startWatching follows the logs of the leftovers, when no row is to be copied any more.
func (m *mover) startWatching(ctx context.Context) error {
	if m.Positions == nil && !m.Switched {
		return nil
	}
	watches := m.withLeftovers(map[place]*watch{})
	for _, l := range m.links.distinct() {
		leftovers := keep(m.leftovers, func(left *leftover) bool { return m.links[left.shard] == l })
		if leftovers == nil {
			continue
		}
		if err := l.checkLog(ctx); err != nil && (m.Switched || !isLasting(err)) {
			return err
		} else if err != nil { // which may be why the move is cancelled
			if err := m.noteGap(ctx, l, leftovers); err != nil {
				return err
			}
			continue
		}
		if err := m.findPosition(ctx, l, leftovers); err != nil {
			return err
		}
		if err := m.follow(ctx, l, watches); err != nil {
			return err
		}
	}
	return nil
}

// readBacklog finds the direct writes up to now, for a move that is about to follow the logs from later positions than it has.
func (m *mover) readBacklog(ctx context.Context) error {
	if m.Positions == nil {
		return m.audit(ctx, m.leftovers)
	}
	defer m.stopFollowing()
	if err := m.startWatching(ctx); err != nil {
		return err
	}
	return m.watchUpToNow(ctx)
}

// findPosition makes a link's position one that its server has.
func (m *mover) findPosition(ctx context.Context, l *link, leftovers []*leftover) error {
	saved := m.positionOf(l)
	if usable, err := l.canResume(ctx, saved); usable || err != nil {
		return err
	}
	from, err := l.translate(ctx, saved)
	if err == nil && from.File == "" {
		if from, err = l.end(ctx); err == nil {
			err = m.noteGap(ctx, l, leftovers)
		}
	}
	if err == nil {
		m.setPosition(l, from)
		m.Clearing = false // the server may have strays again that were deleted
	}
	return err
}

// noteGap finds the strays that were written directly while a link's log was not read, or after the switch doubts them all.
func (m *mover) noteGap(ctx context.Context, l *link, leftovers []*leftover) error {
	if !m.Switched {
		return m.audit(ctx, leftovers)
	}
	for _, left := range leftovers {
		m.Doubted[left.name] = "the binary log of " + l.backends[0].Server.Addr + " does not reach back to the switch"
	}
	return nil
}

// doubtOriginals doubts the strays of a switched move whose copies cannot be relied on.
func (m *mover) doubtOriginals(ctx context.Context) error {
	loser, err := m.lostCopies(ctx)
	for _, l := range m.leftovers {
		if loser != nil {
			m.Doubted[l.name] = "shard " + loser.Name + " has lost copies since they were verified, so that these may be the only ones left"
		} else if m.Fingerprints[strings.ToLower(l.table.own.Name())] == "" {
			m.Doubted[l.name] = "the move has not copied this table"
		}
	}
	return err
}

// keepWatch reads the logs of a switched move, before they are purged or lost, until the operator asks for something else.
func (m *mover) keepWatch(ctx context.Context) error {
	for m.desired == hasSwitched {
		if err := m.watchUpToNow(ctx); err != nil {
			return err
		}
		if err := m.save(ctx); err != nil {
			return err
		}
		sleep(ctx, idleInterval)
	}
	return nil
}

// watchUpToNow brings the lists of direct writes up to date.
func (m *mover) watchUpToNow(ctx context.Context) error {
	positions, _, err := m.collect(ctx)
	if err == nil {
		err = m.listDirectWrites(ctx)
	}
	if err == nil {
		m.setPositions(positions)
	}
	return err
}
