package reshard

import (
	"context"
	"errors"

	"shardgate/internal/schema"
)

// A logReader follows the binary logs of a move's servers, and gathers the rows that they name.
type logReader struct {
	*journal
	followers []*follower
	changed   changes // that have yet to be dealt with
}

// follow starts to read a link's log from its position.
func (lr *logReader) follow(ctx context.Context, l *link, watches map[place]*watch) error {
	f := &follower{link: l, mover: lr.mark.Mover, watches: map[[2]string]*watch{}}
	for p, w := range watches {
		if lr.links[p.shard] == l {
			f.watches[watchKey(lr.Shards[p.shard].Primary().Schema, p.name)] = w
		}
	}
	if err := f.begin(ctx, lr.positionOf(l)); err != nil {
		return err
	}
	lr.followers = append(lr.followers, f)
	return nil
}

func (lr *logReader) stopFollowing() {
	for _, f := range lr.followers {
		f.close()
	}
	lr.followers = nil
}

// watches returns those of the tables whose changes can change a row that moves.
func (lr *logReader) watches() map[place]*watch {
	all := map[place]*watch{}
	for name, t := range lr.From.Tables {
		if t.Definition == nil {
			continue
		}
		if w := (&watch{columns: t.Definition.Columns, reactions: lr.reactionsTo(name, t)}); w.reactions != nil || t.Moving {
			for _, p := range newSide(t).places {
				all[p] = w
				if t.Rule.Global && p.shard != schema.Home { // the home shard's copy stands for all
					all[p] = &watch{}
				}
			}
			if moving := lr.tables[name]; moving != nil {
				for _, p := range keep(moving.targets, func(p place) bool { return !moving.isShared(p) }) {
					all[p] = w
				}
			}
		}
	}
	return all
}

// withLeftovers adds to some watches those of the leftovers, and of the views through which a statement could reach them.
func (lr *logReader) withLeftovers(all map[place]*watch) map[place]*watch {
	for _, l := range lr.leftovers {
		w := &watch{columns: l.table.own.Definition.Columns, leftover: l}
		if other := all[l.place]; other != nil {
			w.reactions = other.reactions
		}
		all[l.place] = w
	}
	for _, t := range lr.From.Tables {
		if t.ViewText != "" {
			all[place{t.Holders.First(), t.Name()}] = &watch{}
		}
	}
	return all
}

// collect reads the logs up to now. It reports whether they have changes of which they do not tell the rows.
func (lr *logReader) collect(ctx context.Context) (positions map[*link]position, suspects bool, err error) {
	marks := make([]mark, len(lr.followers))
	for i, f := range lr.followers {
		if err := lr.writeMark(ctx, f.reader, f.backends[0], markRow); err != nil { // the writer may have locked a table
			return nil, false, err
		}
		marks[i] = lr.mark
	}
	positions = map[*link]position{}
	for i, f := range lr.followers {
		if err := lr.await(ctx, f, marks[i]); err != nil {
			return nil, false, err
		}
		var suspected bool
		if positions[f.link], suspected, err = f.take(ctx, lr.changed); err != nil {
			return nil, false, err
		}
		suspects = suspects || suspected
	}
	return positions, suspects, nil
}

// await returns when a follower has reached a mark.
func (lr *logReader) await(ctx context.Context, f *follower, k mark) error {
	err := f.await(ctx, k)
	if errors.Is(err, errUnreadable) { // the next mover takes it for a gap
		lr.setPosition(f.link, position{})
		err = errors.Join(err, lr.save(ctx))
	}
	return err
}
