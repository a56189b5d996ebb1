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
		strays = append(strays, stray{tupleOf(t.primary, cells), string(cells[len(t.primary)].Data)})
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
	for some := range slices.Chunk(copies, rowsPerCondition) {
		if err := m.deleteUnchanged(ctx, l, some); err != nil {
			return nil, err
		}
	}
	return kept, nil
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
		for _, p := range t.own.places {
			query := "SELECT " + schema.Digest(t.stored) + " FROM " + m.sqlName(p) + " WHERE " + condition + " AND NOT (" + t.own.foreignAt(p) + ")"
			err := scan(ctx, m.links[p.shard].reader, query, func(cells []wire.Value) error {
				digests[string(cells[0].Data)] = true
				return nil
			})
			if err != nil {
				return nil, err
			}
		}
	}
	return digests, nil
}

// deleteUnchanged deletes some strays, and returns errChanged unless all were still as they had been read.
func (m *mover) deleteUnchanged(ctx context.Context, l *leftover, strays []stray) error {
	digests := make([]string, len(strays))
	for i, s := range strays {
		digests[i] = sqltext.QuoteText(s.digest)
	}
	t := l.table
	deleted, err := m.delete(ctx, l.place, conditions(t.primary, primariesOf(strays))[0]+" AND "+schema.Digest(t.stored)+" IN ("+strings.Join(digests, ",")+")")
	if err == nil && deleted < int64(len(strays)) {
		return errChanged
	}
	return err
}
