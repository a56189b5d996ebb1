package reshard

import (
	"cmp"
	"context"
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

const maxRepairs = 5

// A verifier compares copies with their originals, and repairs those that differ.
type verifier struct {
	*journal
	copier *copier
}

// verify compares the checksum of each row of a region with that of its copy. Rows that differ have mostly
// changed a moment ago. They are copied again, and must then agree with the snapshot that they were read from.
func (vf *verifier) verify(ctx context.Context, t *table, r region) (verified int64, err error) {
	verified, differing, err := vf.compare(ctx, t, r)
	for attempt := 0; err == nil && differing != nil; attempt++ {
		if attempt == maxRepairs {
			return 0, failf("the copy of the row of %s with %w differs from it, also when it is made again; see CHECK SHARDS for definitions that differ. "+
				"A STORED column that depends on a session's settings, such as its time zone, must be dropped for the move",
				t.own.Name(), private(conditions(t.primary, differing[:1])[0]))
		}
		differing, err = vf.repair(ctx, t, differing)
	}
	return verified, err
}

func (vf *verifier) repair(ctx context.Context, t *table, rows []tuple) (differing []tuple, err error) {
	for _, l := range vf.links.distinct() {
		defer func() { err = cmp.Or(err, exec(ctx, l.reader, "ROLLBACK")) }()
		if err := exec(ctx, l.reader, "BEGIN"); err != nil {
			return nil, err
		}
	}
	err = vf.copier.refresh(ctx, t, rows)
	for _, condition := range conditions(t.primary, rows) {
		var some []tuple
		if err == nil {
			_, some, err = vf.compare(ctx, t, region{condition: condition})
		}
		differing = append(differing, some...)
	}
	return differing, err
}

// compare returns how many copies a region should have, and the primary keys of those that are wrong, missing or left over.
func (vf *verifier) compare(ctx context.Context, t *table, r region) (n int64, differing []tuple, err error) {
	type copyOf struct {
		place
		key    tuple
		digest string
	}
	balance, selected := map[copyOf]int{}, exports(t.primary)+", "+schema.Digest(slices.Concat(t.stored, t.computed))
	count := func(p place, cells []wire.Value, change int) {
		c := copyOf{p, tupleOf(t.primary, cells), string(cells[len(t.primary)].Data)}
		balance[c] += change
		if balance[c] == 0 {
			delete(balance, c)
		}
	}
	for i := 0; err == nil && i < len(t.sources); i++ {
		err = vf.eachLeaver(ctx, t, t.sources[i], r, selected, func(target place, cells []wire.Value) error {
			count(target, cells, +1)
			n++
			return nil
		})
	}
	for i := 0; err == nil && i < len(t.targets); i++ {
		err = vf.eachStray(ctx, t, t.targets[i], r, selected, func(cells []wire.Value) error {
			count(t.targets[i], cells, -1)
			return nil
		})
	}
	for c := range balance {
		differing = append(differing, c.key)
	}
	slices.Sort(differing)
	return n, slices.Compact(differing), err
}
