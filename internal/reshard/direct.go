package reshard

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/wire"
)

// No proxy writes to a stray, but a program that is connected to a shard directly can. Then that row is no copy.
// So from the first copy to the end of the move, the binary logs are read for such writes. A stray is known to be a copy
// if they tell of none to it, or if it equals the row that statements see.

// maxWritten bounds the rows of a leftover that the progress lists. Past it, all its strays are doubted instead.
const maxWritten = 1000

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

// findPosition makes a link's position one that its server has. If that leaves a gap after the switch, the strays are doubted.
func (m *mover) findPosition(ctx context.Context, l *link, leftovers []*leftover) error {
	saved := m.positionOf(l)
	if usable, err := l.canResume(ctx, saved); usable || err != nil {
		return err
	}
	from, err := l.translate(ctx, saved)
	if err == nil && from.File == "" {
		from, err = l.end(ctx)
		for i := 0; err == nil && m.Switched && i < len(leftovers); i++ {
			m.Doubted[leftovers[i].name] = "the binary log of " + l.backends[0].Server.Addr + " does not reach back to the switch"
		}
	}
	if err == nil {
		m.setPosition(l, from)
		m.Clearing = false // the server may have strays again that were deleted
	}
	return err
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
	for m.wish == hasSwitched {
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

// listDirectWrites takes from the changes those rows that are strays, and puts them in the progress.
func (m *mover) listDirectWrites(ctx context.Context) error {
	for _, l := range m.leftovers {
		rows, isChanged := m.changed[l.written]
		if !isChanged {
			continue
		}
		written := slices.Clone(m.Written[l.name])
		for _, condition := range conditions(l.table.primary, slices.Collect(maps.Keys(rows))) {
			err := m.eachStray(ctx, l.table, l.place, region{condition: condition}, exports(l.table.primary), func(cells []wire.Value) error {
				written = append(written, tupleOf(l.table.primary, cells))
				return nil
			})
			if err != nil {
				return err
			}
		}
		slices.Sort(written)
		switch written = slices.Compact(written); {
		case rows == nil:
			m.Doubted[l.name] = "the binary log tells of a change to the table, and not of its rows"
		case len(written) > maxWritten:
			m.Doubted[l.name] = fmt.Sprintf("more than %d have been written on the shard directly", maxWritten)
		case len(written) > 0:
			if m.Written[l.name] == nil {
				m.Log.Warn("rows that no statement sees are being written on a shard directly", "database", m.From.Name, "table", l.name)
			}
			m.Written[l.name] = written
		}
		delete(m.changed, l.written)
	}
	return nil
}

// settleDirectWrites deletes the strays that were written directly and are copies all the same. It halts at any other.
func (m *mover) settleDirectWrites(ctx context.Context) error {
	for _, l := range m.leftovers {
		var kept []tuple
		for _, condition := range conditions(l.table.primary, m.Written[l.name]) {
			strays, err := m.readStrays(ctx, l, region{condition: condition})
			if err != nil {
				return err
			}
			others, err := m.removeCopies(ctx, l, strays)
			if err != nil {
				return err
			}
			kept = append(kept, others...)
		}
		if kept != nil {
			m.Written[l.name] = kept
			return m.haltAt(l, kept, "they have been written on the shard directly")
		}
		delete(m.Written, l.name)
	}
	return nil
}

// checkCopies halts a move before it overwrites what has been written to its copies directly.
func (m *mover) checkCopies(ctx context.Context) error {
	if err := m.listDirectWrites(ctx); err != nil {
		return err
	}
	for _, l := range m.leftovers {
		if reason := m.Doubted[l.name]; reason != "" {
			return halt{fmt.Errorf("%s may have rows that are no copies: %s. Save what you need of them; then RESHARD DISCARD and RESHARD RESUME",
				l.name, reason)}
		}
		for _, row := range m.Written[l.name] {
			m.changed.add(l.table.byPrimary, row)
		}
	}
	return m.settleDirectWrites(ctx)
}

// A halt stops a move at rows that it must not delete, until the operator has dealt with them.
type halt struct{ error }

func (h halt) Unwrap() error { return h.error }

// namedRows is how many rows a halt names.
const namedRows = 10

func (m *mover) haltAt(l *leftover, rows []tuple, reason string) error {
	verb := "RESUME"
	if m.wish.isEnding() {
		verb = strings.ToUpper(string(m.wish))
	}
	return halt{fmt.Errorf("table %s on shard %s has rows that differ from those served, and they are kept: %s. "+
		"Write the same through the proxy, delete them on the shard, or give them up with RESHARD DISCARD; then RESHARD %s. They include those with %w",
		l.place.name, m.From.Shards[l.shard], reason, verb, private(conditions(l.table.primary, rows[:min(len(rows), namedRows)])[0]))}
}

// discard forgets the direct writes and doubts that have been found so far, so that those rows count as copies.
func (m *mover) discard(ctx context.Context) error {
	clear(m.Written)
	clear(m.Doubted)
	clear(m.Copied)
	if m.Switched {
		m.Fingerprints = orEmpty(m.Fingerprints)
		for _, name := range m.Tables {
			m.Fingerprints[name] = "taken for copied"
		}
	} else {
		clear(m.Positions) // so that those writes are not read again, and all is verified
	}
	if err := m.save(ctx); err != nil {
		return err
	}
	return resting(m.Switched).replace(ctx, m.home(), m.Home(), wishDiscard)
}
