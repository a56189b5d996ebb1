package merge

import (
	"math/bits"
	"slices"
)

// An index is the rows of several shards in one order, seen only through probes and counts.
// A mark is one row's place in that order; the nil mark lies before all rows.
type index[Mark any] interface {
	// probe returns, for each shard, the row that follows quotas[shard] rows from the cursor on, or nil.
	probe(cursor *Mark, quotas []uint64) ([]*Mark, error)
	// count returns how many rows each shard has in its stretch. A stretch without an end is not counted.
	count(stretches []stretch[Mark]) ([]uint64, error)
	less(a, b *Mark) bool
	// usable reports whether queries can refer to a mark.
	usable(mark *Mark) bool
}

// A stretch is the rows from one mark up to, but without, another.
type stretch[Mark any] struct{ from, to *Mark }

// pilotShare is what the offset is divided by for the first round of a long search.
const pilotShare = 32

// locate moves a cursor towards an offset until at most nearEnough rows are left to skip.
// It returns the cursor and what is left; found is false if the offset is past the last row.
//
// In each round the shards get quotas that add up to no more than what is left, and each names
// the row after its quota. The first of those is the pivot. No shard has more than its quota before
// the pivot, so moving the cursor there never passes the offset, however the rows are spread.
func locate[Mark any](rows index[Mark], shards int, offset, nearEnough uint64) (cursor *Mark, left uint64, found bool, err error) {
	passed := make([]uint64, shards)
	for left = offset; left > max(nearEnough, uint64(shards)); {
		quotas := divide(left, passed)
		if cursor == nil && left > pilotShare*nearEnough { // a short first round shows how the rows are spread, at little cost
			quotas = divide(max(left/pilotShare, uint64(shards)), passed)
		}
		probes, err := rows.probe(cursor, quotas)
		if err != nil {
			return nil, 0, false, err
		}
		var pivot *Mark
		for _, probe := range probes {
			if probe != nil && (pivot == nil || rows.less(probe, pivot)) {
				pivot = probe
			}
		}
		if pivot == nil {
			return nil, 0, false, nil
		}
		if !rows.usable(pivot) {
			break
		}
		// The rows from the pivot to a shard's probe are usually far fewer than those before the pivot.
		stretches := make([]stretch[Mark], shards)
		for i, probe := range probes {
			if probe == nil || !rows.usable(probe) {
				stretches[i] = stretch[Mark]{cursor, pivot}
			} else if probe != pivot {
				stretches[i] = stretch[Mark]{pivot, probe}
			}
		}
		if passed, err = rows.count(stretches); err != nil {
			return nil, 0, false, err
		}
		before := left
		for i := range passed {
			if passed[i] > quotas[i] {
				return nil, 0, false, errOutOfOrder
			}
			if stretches[i].to != pivot {
				passed[i] = quotas[i] - passed[i]
			}
			left -= passed[i]
		}
		if progress := before - left; progress < before/2 && cursor != nil { // the pivot's shard has come into a run of rows
			passed[slices.Index(probes, pivot)] += 2 * progress
		}
		cursor = pivot
	}
	return cursor, left, true, nil
}

// divide shares out rows in proportion to how many each shard had in the last round.
// Each gets a small quota all the same, so that every round moves on.
func divide(rows uint64, weights []uint64) []uint64 {
	shards := uint64(len(weights))
	var total uint64
	for _, weight := range weights {
		total += weight
	}
	least := max(1, rows/(5*shards))
	quotas := make([]uint64, shards)
	for i, weight := range weights {
		quotas[i] = rows / shards
		if total > 0 {
			high, low := bits.Mul64(rows-least*shards, weight)
			share, _ := bits.Div64(high, low, total)
			quotas[i] = least + share
		}
	}
	return quotas
}
