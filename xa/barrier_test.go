package xa

import (
	"testing"
	"testing/synctest"
	"time"

	"shardgate/internal/backend"
)

var shards = [4]backend.Shard{}

func on(indexes ...int) (some []*backend.Shard) {
	for _, i := range indexes {
		some = append(some, &shards[i])
	}
	return some
}

// The clock here is synctest's, which moves only when everything waits.
func TestTheBarrier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b barrier
		waits := func(want time.Duration, some []*backend.Shard, commits bool) *pass {
			t.Helper()
			start := time.Now()
			p := b.admit(t.Context(), some, commits, map[bool]time.Duration{false: openPatience, true: commitPatience}[commits])
			if waited := time.Since(start); waited != want {
				t.Errorf("waited %v; want %v", waited, want)
			}
			return p
		}
		reader, other := waits(0, on(0, 1, 2), false), waits(0, on(0, 1), false)
		b.leave(other)
		b.leave(waits(0, on(2, 3), true)) // one shard in common cannot tear

		time.AfterFunc(time.Millisecond, func() {
			if b.leave(reader) {
				t.Error("a reader that was waited for has been overtaken")
			}
		})
		stuck := waits(time.Millisecond, on(0, 1), true)
		if waits(openPatience, on(0, 1, 3), false) != nil {
			t.Error("a snapshot opened in the middle of a commit")
		}
		b.leave(stuck)

		first := waits(0, on(0, 1), false)
		go func() { b.leave(b.admit(t.Context(), on(0, 1), true, commitPatience)) }()
		time.Sleep(openingLead)
		b.leave(waits(0, on(0, 1), false))
		time.Sleep(time.Millisecond)
		time.AfterFunc(time.Millisecond, func() { b.leave(first) })
		b.leave(waits(time.Millisecond, on(0, 1), false)) // or openings could keep the commit out for ever

		frozen := waits(0, on(0, 1, 2, 3), false)
		b.leave(waits(commitPatience, on(0, 1), true))
		b.leave(waits(0, on(0, 1), true))
		if !b.leave(frozen) || len(b.passes) > 0 {
			t.Error("an overtaken reader may use its snapshot, or a pass is left over")
		}
	})
}
