package sequence

import (
	"context"
	"strings"
	"time"

	"shardgate/internal/schema"
)

// The home shard's counter serves a table with and without `ids: time`, so proxies that disagree on that for a moment still share it.
// Its holder says which kind wrote it last. The other kind checks it against every shard, and converts it.

const timedSuffix = "+"

func (s *Sequence) isOfOtherKind(holder string) bool {
	return s.host == s.shards[schema.Home] && strings.HasSuffix(holder, timedSuffix) != (s.band != nil)
}

// convert returns the floor from which the counter goes on, given the highest id in use.
func (s *Sequence) convert(ctx context.Context, floor uint64) (uint64, error) {
	for _, shard := range s.shards[schema.Home+1:] { // plain ids keep to no band, and raise no spare counter
		if err := Restart(ctx, shard, s.stored.Name()); err != nil {
			return 0, shard.Unavailable(err)
		}
	}
	// Plain ids go on in the home shard's band, which lasts until no proxy can be using a spare counter.
	next := (max(floor>>secondBits, secondAt(time.Now())) + uint64(longAgo.Seconds())) << secondBits
	if s.band == nil && floor < next && next < s.greatest {
		return next, nil
	}
	return floor, nil
}
