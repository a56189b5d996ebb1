package xa

import (
	"strings"
	"testing"
	"time"

	"shardgate/internal/backend"
)

// A run is written as its answer, then ! if it has met half of a commit, or !! if that may have hidden a row, or ? if the marks were not read.
func TestWhichRunStands(t *testing.T) {
	const slow = runPatience + time.Millisecond
	plain, locking, several := run{}, run{locks: true}, Search{Several: true}
	for _, c := range []struct {
		kind       run
		runs, want string
	}{
		{plain, "a", "stands"},
		{plain, "a!! a!! b", "hush hush stands"},
		{run{took: 2 * commitPatience}, "a!! b", "instant stands"},
		{run{took: 2 * hushLimit}, "a!! a!! b", "hush instant stands"},
		{run{Search: Search{Several: true, Varies: true}, locks: true}, "a b", "again stands"},
		{run{locks: true, took: 2 * commitPatience}, "a!! a!!", "again again"},
		{locking, "a! a!", "again stands"},
		{locking, "a! b! c! c!", "again again hush stands"},
		{locking, "a!! a!! a", "again hush stands"},
		{locking, "a? a! a!", "again again stands"},
		{run{Search: several, locks: true}, "a b c c", "again again again stands"},
		{run{Search: several, locks: true, took: slow}, "a b", "again stands"},
		{run{Search: several, locks: true, took: slow}, "a b! c", "again again stands"},
		{run{Search: several, locks: true, took: slow, isAlone: true}, "a b c", "again gaps stands"},
		{run{locks: true, took: slow, isAlone: true}, "a!! a!!", "again gaps"},
	} {
		var rs runs
		var now backend.Moment
		var got []string
		for text := range strings.FieldsSeq(c.runs) {
			r := c.kind
			r.answers, now = map[*backend.Conn]uint64{nil: uint64(text[0])}, now+r.took
			r.isJudged, r.isMisled, r.mayLose = !strings.Contains(text, "?"), strings.Contains(text, "!"), strings.Contains(text, "!!")
			got = append(got, verdictOn(&rs, r, now))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v, %s: got %v; want %s", c.kind, c.runs, got, c.want)
		}
	}
}

func verdictOn(rs *runs, r run, now backend.Moment) string {
	if rs.stands(r, now) {
		return "stands"
	}
	rs.add(r, now)
	switch {
	case rs.wantsGapLocks:
		return "gaps"
	case rs.wantsInstant:
		return "instant"
	case rs.wantsHush && rs.fitsHush():
		return "hush"
	}
	return "again"
}
