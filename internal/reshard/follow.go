package reshard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// startFollowing reads the binary logs from the saved positions. If one of those is of no use, or a shard has lost copies,
// it starts from now, and has all tables verified, which finds what has changed meanwhile and what is missing.
func (m *mover) startFollowing(ctx context.Context) error {
	loser, err := m.lostCopies(ctx)
	canResume := loser == nil
	for _, l := range m.links.distinct() {
		if canResume && err == nil {
			canResume, err = l.canResume(ctx, m.positionOf(l))
		}
	}
	if !canResume && err == nil {
		err = m.startAfresh(ctx)
	}
	watches := m.withLeftovers(m.watches())
	for _, l := range m.links.distinct() {
		if err == nil {
			err = m.follow(ctx, l, watches)
		}
	}
	return err
}

// follow starts to read a link's log from its position.
func (m *mover) follow(ctx context.Context, l *link, watches map[place]*watch) error {
	f := &follower{link: l, mover: m.mark.Mover, watches: map[[2]string]*watch{}}
	for p, w := range watches {
		if m.links[p.shard] == l {
			f.watches[watchKey(m.Shards[p.shard].Primary().Schema, p.name)] = w
		}
	}
	if err := f.begin(ctx, m.positionOf(l)); err != nil {
		return err
	}
	m.followers = append(m.followers, f)
	return nil
}

func (m *mover) stopFollowing() {
	for _, f := range m.followers {
		f.close()
	}
	m.followers = nil
}

// positionOf returns the zero position unless the link's shards agree on one.
func (m *mover) positionOf(l *link) (agreed position) {
	for _, b := range l.backends {
		if p, ok := m.Positions[b.Shard.Name]; ok && agreed != (position{}) && p != agreed {
			return position{}
		} else if ok {
			agreed = p
		}
	}
	return agreed
}

func (m *mover) setPosition(l *link, p position) {
	m.Positions = orEmpty(m.Positions)
	for _, b := range l.backends {
		m.Positions[b.Shard.Name] = p
	}
}

func (m *mover) setPositions(positions map[*link]position) {
	for l, p := range positions {
		m.setPosition(l, p)
	}
}

// watches returns those of the tables whose changes can change a row that moves.
func (m *mover) watches() map[place]*watch {
	all := map[place]*watch{}
	for name, t := range m.From.Tables {
		if t.Definition == nil {
			continue
		}
		if w := (&watch{columns: t.Definition.Columns, reactions: m.reactionsTo(name, t)}); w.reactions != nil || t.Moving {
			for _, p := range newSide(t).places {
				all[p] = w
				if t.Rule.Global && p.shard != schema.Home { // the home shard's copy stands for all
					all[p] = &watch{}
				}
			}
			if moving := m.tables[name]; moving != nil {
				for _, p := range keep(moving.targets, func(p place) bool { return !moving.isShared(p) }) {
					all[p] = w
				}
			}
		}
	}
	return all
}

// withLeftovers adds to some watches those of the leftovers, and of the views through which a statement could reach them.
func (m *mover) withLeftovers(all map[place]*watch) map[place]*watch {
	for _, l := range m.leftovers {
		w := &watch{columns: l.table.own.Definition.Columns, leftover: l}
		if other := all[l.place]; other != nil {
			w.reactions = other.reactions
		}
		all[l.place] = w
	}
	for _, t := range m.From.Tables {
		if t.ViewText != "" {
			all[place{t.Holders.First(), t.Name()}] = &watch{}
		}
	}
	return all
}

// startAfresh takes positions between commits, so that no branch is prepared before them and committed after.
func (m *mover) startAfresh(ctx context.Context) error {
	positions := map[*link]position{}
	if err := xa.BetweenCommits(ctx, m.serving(), func(context.Context) (err error) {
		for _, l := range m.links.distinct() {
			if positions[l], err = l.end(ctx); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	if err := m.readBacklog(ctx); err != nil {
		return err
	}
	m.doubtAll()
	m.setPositions(positions)
	clear(m.Copied)
	return m.save(ctx)
}

func (m *mover) doubtAll() {
	for _, name := range m.Tables {
		m.doubt(name)
	}
}

func (m *mover) serving() []*backend.Shard { return m.Shards[:m.Serving().All.Len()] }

// catchUp copies the rows that have changed up to now. It reports whether it could copy all.
func (m *mover) catchUp(ctx context.Context) (inStep bool, err error) {
	positions, suspects, err := m.collect(ctx)
	if err == nil && suspects { // by TRUNCATE, say, or in statement format
		m.doubtAll()
		err = m.checkDefinitions(ctx)
	}
	if err == nil {
		err = m.checkCopies(ctx)
	}
	if err == nil {
		err = m.resolve(ctx)
	}
	for _, name := range m.Tables {
		if t := m.tables[name]; err == nil && m.changed[t.byPrimary] != nil {
			if err = m.refresh(ctx, t, slices.Sorted(maps.Keys(m.changed[t.byPrimary]))); err == nil {
				delete(m.changed, t.byPrimary)
			}
			err = m.tolerate(err)
		}
	}
	inStep = err == nil && len(m.changed) == 0
	if inStep {
		m.setPositions(positions)
	}
	return inStep, err
}

// collect reads the logs up to now. It reports whether they have changes of which they do not tell the rows.
func (m *mover) collect(ctx context.Context) (positions map[*link]position, suspects bool, err error) {
	marks := make([]mark, len(m.followers))
	for i, f := range m.followers {
		if err := m.writeMark(ctx, f.reader, f.backends[0], markRow); err != nil { // the writer may have locked a table
			return nil, false, err
		}
		marks[i] = m.mark
	}
	positions = map[*link]position{}
	for i, f := range m.followers {
		if err := m.await(ctx, f, marks[i]); err != nil {
			return nil, false, err
		}
		var suspected bool
		if positions[f.link], suspected, err = f.take(ctx, m.changed); err != nil {
			return nil, false, err
		}
		suspects = suspects || suspected
	}
	return positions, suspects, nil
}

// await returns when a follower has reached a mark.
func (m *mover) await(ctx context.Context, f *follower, k mark) error {
	err := f.await(ctx, k)
	if errors.Is(err, errUnreadable) { // the next mover takes it for a gap
		m.setPosition(f.link, position{})
		err = errors.Join(err, m.save(ctx))
	}
	return err
}

// resolve turns all changes into primary keys, or doubts. The rows that a foreign key
// has changed are found by their old values among the copies, and by their new ones among the sources.
func (m *mover) resolve(ctx context.Context) error {
	for _, s := range slices.Collect(maps.Keys(m.changed)) {
		t := s.table
		if s == t.byPrimary || m.changed[s] == nil {
			continue
		}
		for _, condition := range conditions(s.columns, slices.Collect(maps.Keys(m.changed[s]))) {
			for _, p := range slices.Concat(t.sources, t.targets) {
				query := fmt.Sprintf("SELECT %s FROM %s WHERE %s LIMIT %d", exports(t.primary), m.sqlName(p), condition, maxChanges+1)
				if err := scan(ctx, m.links[p.shard].reader, query, func(cells []wire.Value) error {
					m.changed.add(t.byPrimary, tupleOf(t.primary, cells))
					return nil
				}); err != nil {
					return err
				}
			}
		}
		delete(m.changed, s)
	}
	for s, tuples := range m.changed {
		if tuples == nil {
			m.doubt(strings.ToLower(s.table.own.Name()))
			delete(m.changed, s)
		}
	}
	return nil
}
