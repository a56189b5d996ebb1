package marks

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"shardgate/internal/schema"
)

var x, y, z, foreign = Peer{"a", 0}, Peer{"a", 1}, Peer{"a", 2}, Peer{"b", 0}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v; want %+v", got, want)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestALaneCountsByPeer(t *testing.T) {
	lanes := NewLanes()
	lane := lanes.Take(Writes{x: nil, y: nil})
	first := lane.Mark("g1", Writes{x: nil, y: nil})
	second := lane.Mark("g2", Writes{x: nil, y: nil, foreign: nil})
	equal(t, []uint64{first[x].Rows, second[x].Rows, second[foreign].Rows}, []uint64{2, 3, 2})
	equal(t, strings.Contains(second[x].SQL, "' 1=2 b:0=1'"), true)
	equal(t, strings.Contains(second[foreign].SQL, "' a:0=1 a:1=1'"), true)
	equal(t, []bool{lanes.IsOwn(lane.name), NewLanes().IsOwn(lane.name)}, []bool{true, false})
}

func TestWhenALaneIsUsedAgain(t *testing.T) {
	both := Writes{x: nil, y: nil}
	for name, c := range map[string]struct {
		between func(*Lanes, *Lane)
		want    bool
	}{
		"given back":         {func(ls *Lanes, l *Lane) { ls.Give(l) }, true},
		"kept":               {func(*Lanes, *Lane) {}, false},
		"retired while free": {func(ls *Lanes, l *Lane) { ls.Give(l); ls.Retire() }, false},
		"retired while used": {func(ls *Lanes, l *Lane) { ls.Retire(); ls.Give(l) }, false},
		"rested on a shard":  {func(ls *Lanes, l *Lane) { l.heads[y].written = time.Now().Add(-2 * LaneRest); ls.Give(l) }, false},
	} {
		lanes := NewLanes()
		lane := lanes.Take(both)
		lane.Mark("g", both)
		c.between(lanes, lane)
		if got := lanes.Take(both) == lane; got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func anyTouch(random *rand.Rand, keys int) Touch {
	tables := []string{"t", "u", "v", "it's, a/b é:="}
	return Touch{tables[random.IntN(len(tables))], uint32(random.IntN(keys)), schema.Changes(1) << random.IntN(32)}
}

func TestAFootprintErrsOnTheLargeSide(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		var f Footprint
		var added []Touch
		for range random.IntN(300) {
			added = append(added, anyTouch(random, 500))
			f.Add(added[len(added)-1])
		}
		stored := must(ParseWrites(Writes{x: f, foreign: f}.Text(y), y))
		for _, touch := range added {
			for _, form := range []Footprint{f, stored[x], stored[foreign]} {
				equal(t, form.ChangesTo(Footprint{touch})&touch.Changes, touch.Changes)
			}
		}
		equal(t, f.ChangesTo(Footprint{{Table: "other"}}), 0)
		equal(t, len(f) <= maxTouches+4, true)
	}
}

func TestLongWritesLoseTheirKeysAndThenTheirTables(t *testing.T) {
	writes := func(tables, keys int) Writes {
		var f Footprint
		for i := range tables * keys {
			f = append(f, Touch{fmt.Sprint("table", i/keys), uint32(1 + i), schema.AddsRows})
		}
		return must(ParseWrites(Writes{x: f}.Text(x), x))
	}
	equal(t, writes(1, 2)[x], Footprint{{"table0", 1, schema.AddsRows}, {"table0", 2, schema.AddsRows}})
	equal(t, writes(1, 1000)[x], Footprint{{"table0", 0, schema.AddsRows}})
	equal(t, writes(1000, 1)[x], Everything())
}

func TestAnIndexFindsWhatMeets(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	touch := func() Touch {
		if random.IntN(20) == 0 {
			return Everything()[0]
		}
		return anyTouch(random, 5)
	}
	for range 2000 {
		var index Index[Touch]
		var written []Touch
		for range random.IntN(4) {
			w := touch()
			written = append(written, w)
			index.Add(Writes{x: {w}}, &w)
		}
		read := touch()
		found := index.Find(x, read)
		equal(t, found != nil && found.Meets(read), slices.ContainsFunc(written, read.Meets))
		equal(t, found != nil, slices.ContainsFunc(written, read.Meets))
		equal(t, index.Find(y, read), nil)
	}
}

func TestTrimmedRowsLeaveTheirTables(t *testing.T) {
	trimmed := Trimmed{}
	trimmed.Add(Commit{Number: 20, Writes: Writes{x: {{Table: "a,b", Key: 7}}, foreign: {{Table: "u"}}}})
	trimmed.Add(Commit{Number: 10, Writes: Writes{x: {{Table: "a,b"}, {Table: "old"}}}})
	stored := must(ParseTrimmed(trimmed.Text(x), x))
	equal(t, stored, trimmed)
	equal(t, stored.Since(11, x), Footprint{{Table: "a,b", Changes: schema.AnyChange}})
	equal(t, stored.Since(21, foreign), nil)
	for i := range 10_000 {
		trimmed.Add(Commit{Number: 30, Writes: Writes{y: {{Table: fmt.Sprint("table", i)}}}})
	}
	equal(t, must(ParseTrimmed(trimmed.Text(x), x)).Since(30, y), Everything())
}

// FuzzParsers requires that whatever is taken is stored again as it was understood.
func FuzzParsers(f *testing.F) {
	for _, seed := range []string{" 1=17 b:2=4", " 0,accounts/2b/40 1,a%2Cb/0/ffffffff,/0/1", " 0,accounts/5f3a b:1,/1", "=", ",//", ":"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if counts, err := ParseCounts(text, x); err == nil {
			equal(t, must(ParseCounts(counts.Text(x), x)), counts)
		}
		if writes, err := ParseWrites(text, x); err == nil && len(text) < maxWritesBytes/4 {
			equal(t, must(ParseWrites(writes.Text(x), x)), writes)
		}
		if trimmed, err := ParseTrimmed(text, x); err == nil && len(text) < maxTrimmedBytes/4 {
			equal(t, must(ParseTrimmed(trimmed.Text(x), x)), trimmed)
		}
		_, _ = ParseCommit([]string{"lane", text, "gtrid", text, text}, x) // it must only return
		if heads := NewHeads(x); heads.Add([]string{"lane", "1", text}) == nil {
			equal(t, slices.Collect(maps.Keys(heads.Lanes)), []string{"lane"})
			heads.GapsTo(NewHeads(y))
		}
	})
}
