package sequence

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestABandPlacesAStatementInOneOfItsStretches(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 100_000 {
		b, step := band(random.IntN(1<<bandBits)), uint64(1+random.IntN(1<<random.IntN(17)))
		r := Request{band: &b, Step: step, Offset: 1 + random.Uint64N(step), Count: 1 + random.Uint64N(maxSpan/step)>>random.IntN(28)}
		used := random.Uint64N(1 << 62)
		first, last, fits := r.place(used, math.MaxInt64)
		isInBand := first>>serialBits == last>>serialBits && band(first>>serialBits%(1<<bandBits)) == b
		isInStep := first%step == r.Offset%step && last == first+(r.Count-1)*step
		if !fits || !isInBand || !isInStep || first <= used || first>>secondBits > used>>secondBits+1 {
			t.Fatalf("band %d, %+v above %#x: got %#x to %#x, %v", b, r, used, first, last, fits)
		}
	}
}

func TestABandEndsWithItsColumn(t *testing.T) {
	for _, limit := range []uint64{math.MaxInt64, math.MaxUint64} {
		for _, used := range []uint64{limit, limit - 1, limit - 1<<serialBits} {
			if first, _, fits := (Request{band: new(band(3)), Count: 1, Step: 1, Offset: 1}).place(used, limit); fits {
				t.Errorf("got %#x above %#x", first, used)
			}
		}
	}
}

func TestTheIDsOfAQuietTableSpreadEvenly(t *testing.T) {
	const each = 400
	for _, shards := range []uint64{2, 3, 4, 7, 16, 60, 64} {
		for _, pause := range []uint64{1, 2, 60, 3600, 86400} {
			counts := make([]int, shards)
			for i := range each * shards {
				first, _, _ := Request{band: new(band(0)), Count: 1, Step: 1, Offset: 1}.place((200_000_000+i*pause)<<secondBits, math.MaxInt64)
				counts[first%shards]++
			}
			for _, n := range counts {
				if n < each*3/4 || n > each*5/4 {
					t.Fatalf("an id every %d s over %d shards: %v", pause, shards, counts)
				}
			}
		}
	}
}
