package reshard

import (
	"context"

	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A stray is such a row as it was when it was read.
type stray struct {
	primary tuple
	digest  string
}

// strayOf makes a stray from the exports of a row's primary key, and its digest.
func (t *table) strayOf(cells []wire.Value) stray {
	return stray{tupleOf(t.primary, cells), string(cells[len(t.primary)].Data)}
}

func primariesOf(strays []stray) (primaries []tuple) {
	for _, s := range strays {
		primaries = append(primaries, s.primary)
	}
	return primaries
}

// eachStray visits the strays of a target. The writer reads them, as the reader may be in a snapshot.
func (j *journal) eachStray(ctx context.Context, t *table, p place, r region, selected string, visit func(cells []wire.Value) error) error {
	return scan(ctx, j.links[p.shard].writer, j.query(t, p, selected, r.and(t.own.foreignAt, p)), func(cells []wire.Value) error {
		if isStray, err := t.isStray(p, cells); err != nil && !j.Switched && !j.desired.isEnding() {
			return err
		} else if !isStray { // a misplaced row outlasts the move, for CHECK SHARDS to show
			return nil
		}
		return visit(cells[len(t.own.keys)+len(t.other.keys):])
	})
}

func (j *journal) readStrays(ctx context.Context, l *leftover, r region) (strays []stray, err error) {
	t := l.table
	err = j.eachStray(ctx, t, l.place, r, exports(t.primary)+", "+schema.Digest(t.stored), func(cells []wire.Value) error {
		strays = append(strays, t.strayOf(cells))
		return nil
	})
	return strays, err
}
