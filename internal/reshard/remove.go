package reshard

import (
	"context"
	"errors"
	"slices"
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// errChanged means that rows have changed between a look at them and their deletion.
var errChanged = errors.New("rows that are to be deleted have just been changed")

// A stray is such a row as it was when it was read.
type stray struct {
	primary tuple
	digest  string
}

// strayOf takes the exports of a row's primary key, and its digest.
func (t *table) strayOf(cells []wire.Value) stray {
	return stray{tupleOf(t.primary, cells), string(cells[len(t.primary)].Data)}
}

// removeStale deletes the copies in some regions, which are to be made again. Like removeKnownCopies, it reads the logs in between.
func (m *mover) removeStale(ctx context.Context, t *table, regions ...region) error {
	copies := map[*leftover][]stray{}
	targets := keep(m.leftovers, func(l *leftover) bool { return l.table == t && slices.Contains(t.targets, l.place) })
	for _, l := range targets {
		for _, r := range regions {
			some, err := m.readStrays(ctx, l, r)
			if err != nil {
				return err
			}
			copies[l] = append(copies[l], some...)
		}
	}
	err := m.checkUnwritten(ctx, keep(targets, func(l *leftover) bool { return copies[l] != nil }))
	for i := 0; err == nil && i < len(targets); i++ {
		err = m.deleteUnchanged(ctx, targets[i], copies[targets[i]])
	}
	return err
}

// removeKnownCopies deletes those of a region's strays that are known to be copies, and returns how many they were.
// It reads the logs between reading the rows and deleting them as they were read, so no direct write can slip through.
func (m *mover) removeKnownCopies(ctx context.Context, leftovers []*leftover, r region) (removed int64, err error) {
	strays := make([][]stray, len(leftovers))
	for i, l := range leftovers {
		if strays[i], err = m.readStrays(ctx, l, r); err != nil {
			return 0, err
		}
	}
	if err := m.watchUpToNow(ctx); err != nil {
		return 0, err
	}
	for i, l := range leftovers {
		kept, err := m.removeCopies(ctx, l, strays[i])
		if err != nil {
			return 0, err
		}
		removed += int64(len(strays[i]) - len(kept))
	}
	return removed, nil
}

func (m *mover) readStrays(ctx context.Context, l *leftover, r region) (strays []stray, err error) {
	t := l.table
	err = m.eachStray(ctx, t, l.place, r, exports(t.primary)+", "+schema.Digest(t.stored), func(cells []wire.Value) error {
		strays = append(strays, t.strayOf(cells))
		return nil
	})
	return strays, err
}

// isDoubted reports whether a leftover's strays count as copies only if they equal the rows that statements see.
func (m *mover) isDoubted(l *leftover) bool {
	return m.Doubted[l.name] != "" || m.Positions == nil && !m.Switched
}

// removeCopies deletes some strays, but for those that it returns, which are not known to be copies.
func (m *mover) removeCopies(ctx context.Context, l *leftover, strays []stray) (kept []tuple, err error) {
	written := slices.Sorted(slices.Values(m.Written[l.name]))
	isSuspect := func(s stray) bool {
		_, isWritten := slices.BinarySearch(written, s.primary)
		return isWritten || m.isDoubted(l)
	}
	served, err := m.servedDigests(ctx, l.table, primariesOf(keep(strays, isSuspect)))
	if err != nil {
		return nil, err
	}
	var copies []stray
	for _, s := range strays {
		if isSuspect(s) && !served[s.digest] {
			kept = append(kept, s.primary)
		} else {
			copies = append(copies, s)
		}
	}
	return kept, m.deleteUnchanged(ctx, l, copies)
}

func primariesOf(strays []stray) (primaries []tuple) {
	for _, s := range strays {
		primaries = append(primaries, s.primary)
	}
	return primaries
}

// servedDigests returns those of the rows that statements find under some primary keys.
func (m *mover) servedDigests(ctx context.Context, t *table, rows []tuple) (map[string]bool, error) {
	digests := map[string]bool{}
	for _, condition := range conditions(t.primary, rows) {
		if err := m.eachServed(ctx, t, t.own.places, condition, schema.Digest(t.stored), func(cells []wire.Value) {
			digests[string(cells[0].Data)] = true
		}); err != nil {
			return nil, err
		}
	}
	return digests, nil
}

// eachServed visits the rows that statements find at some places under a condition.
func (m *mover) eachServed(ctx context.Context, t *table, places []place, condition, selected string, visit func(cells []wire.Value)) error {
	for _, p := range places {
		query := "SELECT " + selected + " FROM " + m.sqlName(p) + " WHERE " + condition + " AND NOT (" + t.own.foreignAt(p) + ")"
		if err := scan(ctx, m.links[p.shard].reader, query, func(cells []wire.Value) error {
			visit(cells)
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// deleteUnchanged deletes some strays, and returns errChanged unless all were still as they had been read.
// So it never deletes a client's row that has taken a stray's primary key since.
func (m *mover) deleteUnchanged(ctx context.Context, l *leftover, strays []stray) error {
	t := l.table
	for some := range slices.Chunk(strays, rowsPerCondition) {
		digests := make([]string, len(some))
		for i, s := range some {
			digests[i] = sqltext.QuoteText(s.digest)
		}
		deleted, err := m.delete(ctx, t, l.place, conditions(t.primary, primariesOf(some))[0]+" AND "+schema.Digest(t.stored)+" IN ("+strings.Join(digests, ",")+")")
		if err != nil {
			return err
		}
		if deleted < int64(len(some)) {
			return errChanged
		}
	}
	return nil
}
