package router_test

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"shardgate/conf"
	"shardgate/router"
)

func shards(n int) (all []conf.Shard) {
	for i := range n {
		all = append(all, conf.Shard{Name: fmt.Sprint("s", i), Weight: 1})
	}
	return all
}

func build(t *testing.T, table conf.Table, shards []conf.Shard) *router.Router {
	t.Helper()
	r, err := router.New(table, shards)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

var hash = conf.Table{Algorithm: "hash", VirtualNodes: 1024}

func place(r *router.Router, keys ...router.Key) (placed []int) {
	for _, key := range keys {
		shard, ok := r.Shard(key)
		if !ok {
			shard = -1
		}
		placed = append(placed, shard)
	}
	return placed
}

func text(t *testing.T, collation, s string) router.Key {
	t.Helper()
	key, err := router.Text(collation, []byte(s))
	if err != nil {
		t.Fatal(err)
	}
	return key
}

// These vectors pin where users' rows are stored. They follow from docs/placement.md, and must never change.
func TestGoldenPlacements(t *testing.T) {
	integers := []router.Key{
		router.Int(0), router.Int(1), router.Uint(7), router.Int(-1), router.Int(-7), router.Int(1000),
		router.Int(math.MinInt64), router.Int(math.MaxInt64), router.Uint(math.MaxUint64),
	}
	strings := []router.Key{
		text(t, "utf8mb4_general_ci", "alice@example.com"), text(t, "utf8mb4_general_ci", "René  "), text(t, "utf8mb4_general_ci", ""),
		text(t, "utf8mb4_bin", "René  "), text(t, "utf8mb4_0900_ai_ci", "Ab "), text(t, "latin1_swedish_ci", "ab"), router.Bytes([]byte{0, 255, 0}),
	}
	const uca = "utf8mb4_uca1400_ai_ci"
	further := []router.Key{
		text(t, uca, "Á  "), text(t, "utf8mb3_uca1400_nopad_as_cs", "a"), text(t, uca, "й"), text(t, uca, "и\u0306"), text(t, uca, "เก"),
		text(t, "latin1_bin", "René "), text(t, "latin1_nopad_bin", "€"), router.Bytes([]byte("\x12\x3e\x45\x67\xe8\x9b\x12\xd3\xa4\x56\x42\x66\x55\x44\x00\x00")),
	}
	weighted := shards(3)
	weighted[1].Weight = 3
	day := func(d int, zone *time.Location) router.Key {
		return router.Time(time.Date(2024, 1, d, 0, 0, 0, 0, zone))
	}
	for name, c := range map[string]struct{ got, want []int }{
		"mod":                   {place(build(t, conf.Table{Algorithm: "mod"}, shards(5)), integers...), []int{0, 1, 2, 4, 3, 0, 2, 2, 0}},
		"hash":                  {place(build(t, hash, shards(8)), integers...), []int{5, 6, 5, 5, 7, 5, 4, 4, 0}},
		"hash of text":          {place(build(t, hash, shards(8)), strings...), []int{7, 0, 0, 1, 1, 2, 2}},
		"hash of further types": {place(build(t, hash, shards(8)), further...), []int{0, 0, 5, 5, 1, 0, 0, 1}},
		"weighted hash":         {place(build(t, conf.Table{Algorithm: "hash", VirtualNodes: 2}, weighted), integers...), []int{0, 0, 0, 2, 1, 2, 1, 1, 2}},
		"range": {
			place(build(t, conf.Table{Algorithm: "range", Ranges: []conf.Range{{Below: "-1", Shard: "s2"}, {Below: "7", Shard: "s0"}, {Below: "9223372036854775808", Shard: "s1"}}}, shards(3)), integers...),
			[]int{0, 0, 1, 0, 2, 1, 2, 1, -1},
		},
		"range of dates": {
			place(build(t, conf.Table{Algorithm: "range", Ranges: []conf.Range{{Below: "2024-01-02 00:00:00", Shard: "s1"}, {Shard: "s0"}}}, shards(2)),
				day(1, time.UTC), day(2, time.UTC), day(2, time.FixedZone("", 3600)), router.Time(time.Time{}), router.Int(1)),
			[]int{1, 0, 0, 1, -1},
		},
	} {
		if !slices.Equal(c.got, c.want) {
			t.Errorf("%s: got %v; want %v", name, c.got, c.want)
		}
	}
}

const keys = 200_000

func TestTheRingIsBalanced(t *testing.T) {
	weighted := shards(4)
	weighted[0].Weight, weighted[3].Weight = 3, 2
	for _, members := range [][]conf.Shard{shards(2), shards(3), shards(4), shards(5), shards(6), shards(7), shards(8), weighted} {
		r, counts, total := build(t, hash, members), make([]float64, len(members)), 0
		for i := range keys {
			counts[place(r, router.Int(int64(i)))[0]]++
		}
		for _, m := range members {
			total += m.Weight
		}
		worst := 0.0
		for i, m := range members {
			worst = max(worst, math.Abs(counts[i]/keys*float64(total)/float64(m.Weight)-1))
		}
		t.Logf("%d shards: within %.1f%%", len(members), 100*worst)
		if worst > 0.1 {
			t.Fail()
		}
	}
}

func TestAFifthShardTakesAFifthOfTheKeys(t *testing.T) {
	four, five, moved := build(t, hash, shards(4)), build(t, hash, shards(5)), 0.0
	for i := range keys {
		key := router.Int(int64(i))
		if from, to := place(four, key)[0], place(five, key)[0]; from != to {
			moved++
			if to != 4 {
				t.Fatalf("key %d moves between the old shards %d and %d", i, from, to)
			}
		}
	}
	t.Logf("%.1f%% move", 100*moved/keys)
	if math.Abs(moved/keys-0.2) > 0.02 {
		t.Fail()
	}
}

func ExampleRouter_Shard() {
	members := []conf.Shard{{Name: "s0"}, {Name: "s1"}, {Name: "s2"}}
	r, err := router.New(conf.Table{Name: "customers", Algorithm: "mod"}, members)
	if err != nil {
		panic(err)
	}
	shard, _ := r.Shard(router.Int(-7))
	fmt.Println(members[shard].Name)
	// Output: s2
}
