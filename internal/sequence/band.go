package sequence

import (
	"math"
	"math/bits"
	"time"
)

// A time id has, from its highest bit down: the seconds since epoch, a band, and a serial number. docs/ids.md is the reference.
const (
	serialBits = 27
	bandBits   = 4
	secondBits = serialBits + bandBits // those below the seconds

	epoch      = 1577836800 // 2020-01-01 00:00:00 UTC
	lastSecond = math.MaxInt64 >> secondBits

	startBits = 24                           // of the serial number with which a second starts
	maxSpan   = 1<<serialBits - 1<<startBits // of the ids of one statement
)

// A band is the time ids that one counter generates. Each second has a stretch of them.
type band uint64

// bandOf returns the band for the shard of some number in the record. Shards 1, 2, 4, 8 and so on each start a new one,
// so there are few, and yet not all on one server, whether a server has neighbouring shards or every nth.
func bandOf(number int) band { return band(min(bits.Len(uint(number)), 1<<bandBits-1)) }

func secondAt(t time.Time) uint64 { return uint64(min(max(t.Unix()-epoch, 0), lastSecond)) }

// start returns the id after which a second's begin. It is scattered, or a quiet table's ids would all have one remainder.
func (b band) start(second uint64) uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	scattered := second * goldenRatio
	scattered = (scattered ^ scattered>>32) * goldenRatio
	return second<<secondBits | uint64(b)<<serialBits | scattered>>(64-startBits)
}

// place is Request.place within one stretch of the band.
func (b band) place(r Request, used, limit uint64) (first, last uint64, fits bool) {
	for second := used >> secondBits; second <= limit>>secondBits; second++ {
		start := b.start(second)
		end := start | (1<<serialBits - 1)
		first, last, fits = r.placeAbove(max(used, start), min(end, limit))
		if fits || second > used>>secondBits { // a whole stretch has room for any statement
			return first, last, fits
		}
	}
	return 0, 0, false
}
