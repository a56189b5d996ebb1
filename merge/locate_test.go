package merge

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// sliceIndex is shards of distinct, sorted numbers.
type sliceIndex struct {
	shards   [][]int
	unusable func(int) bool
	rounds   int
}

func (s *sliceIndex) position(shard int, mark *int) int {
	if mark == nil {
		return 0
	}
	i, _ := slices.BinarySearch(s.shards[shard], *mark)
	return i
}

func (s *sliceIndex) probe(cursor *int, quotas []uint64) ([]*int, error) {
	s.rounds++
	marks := make([]*int, len(quotas))
	for shard, quota := range quotas {
		if i := s.position(shard, cursor) + int(quota); i < len(s.shards[shard]) {
			marks[shard] = &s.shards[shard][i]
		}
	}
	return marks, nil
}

func (s *sliceIndex) count(stretches []stretch[int]) ([]uint64, error) {
	counts := make([]uint64, len(stretches))
	for shard, stretch := range stretches {
		if stretch.to != nil {
			if stretch.from != nil && !s.usable(stretch.from) || !s.usable(stretch.to) {
				panic("a query refers to an unusable mark")
			}
			counts[shard] = uint64(s.position(shard, stretch.to) - s.position(shard, stretch.from))
		}
	}
	return counts, nil
}

func (s *sliceIndex) less(a, b *int) bool   { return *a < *b }
func (s *sliceIndex) usable(mark *int) bool { return s.unusable == nil || !s.unusable(*mark) }

// rowAt returns the row at an offset, or -1, and how many rows were left to skip.
func (s *sliceIndex) rowAt(t *testing.T, offset, nearEnough int) (row, skipped int) {
	cursor, left, found, err := locate(s, len(s.shards), uint64(offset), uint64(nearEnough))
	if err != nil {
		t.Fatal(err)
	}
	var fetched []int
	for shard, rows := range s.shards {
		rows = rows[s.position(shard, cursor):]
		fetched = append(fetched, rows[:min(len(rows), int(left)+1)]...)
	}
	slices.Sort(fetched)
	if !found || int(left) >= len(fetched) {
		return -1, int(left)
	}
	return fetched[left], int(left)
}

// The textbook method probes each shard at offset/2, reads again from the least row, and answers 4 here.
func TestTheTextbookCounterExample(t *testing.T) {
	if row, _ := (&sliceIndex{shards: [][]int{{4, 5}, {1, 2, 3}}}).rowAt(t, 2, 0); row != 3 {
		t.Errorf("got %d; want 3", row)
	}
}

func TestEverySmallDistribution(t *testing.T) {
	const rows, shards, distributions = 8, 3, 6561
	for distribution := range distributions {
		s := &sliceIndex{shards: make([][]int, shards)}
		for row, rest := 0, distribution; row < rows; row, rest = row+1, rest/shards {
			s.shards[rest%shards] = append(s.shards[rest%shards], row)
		}
		for offset := range rows + 3 {
			if row, _ := s.rowAt(t, offset, 0); offset < rows && row != offset || offset >= rows && row != -1 {
				t.Fatalf("%v at offset %d: got %d", s.shards, offset, row)
			}
		}
	}
}

func TestRandomDistributions(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for trial := range 300 {
		s := &sliceIndex{shards: make([][]int, 1+random.IntN(12))}
		rows, runLength, skew := random.IntN(20_000), 1<<random.IntN(14), random.Float64()
		for row, shard := 0, 0; row < rows; row++ {
			if row%runLength == 0 {
				shard = random.IntN(len(s.shards))
				if random.Float64() < skew {
					shard = 0
				}
			}
			s.shards[shard] = append(s.shards[shard], row)
		}
		if trial%5 == 0 {
			s.unusable = func(row int) bool { return row%7 == 0 }
		}
		offset := random.IntN(rows + rows/10 + 1)
		row, skipped := s.rowAt(t, offset, nearEnough)
		if offset < rows && row != offset || offset >= rows && row != -1 || s.unusable == nil && (skipped > nearEnough || s.rounds > 6*len(s.shards)) {
			t.Fatalf("trial %d, offset %d of %d: got row %d, skipping %d after %d rounds", trial, offset, rows, row, skipped, s.rounds)
		}
	}
}
