package reshard

import (
	"context"
	"errors"
	"slices"
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// errChanged means that rows have changed between a look at them and their deletion.
var errChanged = errors.New("rows that are to be deleted have just been changed")

// removeCopies deletes some strays, but for those that it returns, which are not known to be copies.
func (rw *rowWriter) removeCopies(ctx context.Context, l *leftover, strays []stray) (kept []tuple, err error) {
	written := slices.Sorted(slices.Values(rw.Written[l.name]))
	isSuspect := func(s stray) bool {
		_, isWritten := slices.BinarySearch(written, s.primary)
		return isWritten || rw.isDoubted(l)
	}
	served, err := rw.servedDigests(ctx, l.table, primariesOf(keep(strays, isSuspect)))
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
	return kept, rw.deleteUnchanged(ctx, l, copies)
}

// deleteUnchanged deletes some strays, and returns errChanged unless all were still as they had been read.
// So it never deletes a client's row that has taken a stray's primary key since.
func (rw *rowWriter) deleteUnchanged(ctx context.Context, l *leftover, strays []stray) error {
	t := l.table
	for some := range slices.Chunk(strays, rowsPerCondition) {
		digests := make([]string, len(some))
		for i, s := range some {
			digests[i] = sqltext.QuoteText(s.digest)
		}
		deleted, err := rw.delete(ctx, t, l.place,
			conditions(t.primary, primariesOf(some))[0]+" AND "+schema.Digest(t.stored)+" IN ("+strings.Join(digests, ",")+")")
		if err != nil {
			return err
		}
		if deleted < int64(len(some)) {
			return errChanged
		}
	}
	return nil
}
