package sequence

import (
	"math/bits"
	"sync/atomic"

	"shardgate/internal/backend"
)

// A block is the ids that a proxy has taken from the counter, and what it knows of the counter since.
type block struct {
	used, end    uint64 // it is the ids after the one, up to and with the other
	spare        uint64
	extendedFrom uint64 // its end before the last renewal, if nobody else has had a block since; otherwise 0
	renewed      backend.Moment
	expires      backend.Moment // for new ids
	tenancy      *tenancy
	isShared     bool // another proxy had touched the counter before the last renewal

	// From othersDone on, no other proxy generates an id up to end. That is true already up to settled.
	othersDone backend.Moment
	settled    uint64
	view       view

	// The counter has been checked against the shards under this run of its server, and this tenure of the shard.
	run      string
	tenure   uint64
	floor    uint64 // the highest id that may be in use, by that check
	resets   int    // how many such checks it has had
	resolved doubt  // by that check, unless a block has been taken since
}

// A tenancy is a series of blocks between which no other proxy has touched the counter.
type tenancy struct {
	until atomic.Int64 // the backend.Moment before which no other proxy stores an id that it was given, if that is in these blocks
}

// serves reports whether the block can answer a request. With wary set, a given id too needs recent word from the counter, which may have gone back.
func (b *block) serves(r Request, now backend.Moment, wary bool) bool {
	_, _, fits := r.place(b.used, b.end)
	if r.Count > 0 {
		return fits && now < b.expires
	}
	return fits && (!wary || b.isRecent(now))
}

func (b *block) isRecent(now backend.Moment) bool { return b.renewed != 0 && now < b.renewed+idLease }

// resize sets the spare of the next block. One that ran out within its lease was too small; one that outlived it was too large.
func (b *block) resize(now backend.Moment) {
	if b.isRecent(now) {
		b.spare = min(2*b.spare+1, maxSpare)
	} else {
		b.spare /= 2
	}
}

// place returns the request's first new id above used, and the last id that is in use then. That must not pass limit.
func (r Request) place(used, limit uint64) (first, last uint64, fits bool) {
	used = max(used, r.Given, r.after)
	if r.band != nil {
		return r.band.place(r, used, limit)
	}
	return r.placeAbove(used, limit)
}

func (r Request) placeAbove(used, limit uint64) (first, last uint64, fits bool) {
	if r.Count == 0 || used >= limit {
		return 0, used, r.Count == 0 && used <= limit
	}
	gap := r.Step - (used%r.Step+r.Step-r.Offset%r.Step)%r.Step
	overflow, span := bits.Mul64(r.Count-1, r.Step)
	if room := limit - used; overflow != 0 || gap > room || span > room-gap {
		return 0, 0, false
	}
	return used + gap, used + gap + span, true
}
