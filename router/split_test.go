package router_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"shardgate/conf"
	"shardgate/router"
)

func buildSplit(t *testing.T, split conf.Split, shards int) *router.Router {
	t.Helper()
	r, err := router.NewSplit(split, shards)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// Like those of TestGoldenPlacements, these vectors follow from docs/placement.md, and must never change.
func TestGoldenSplits(t *testing.T) {
	integers := []router.Key{
		router.Int(0), router.Int(1), router.Uint(7), router.Int(-1), router.Int(-7), router.Int(1000),
		router.Int(math.MinInt64), router.Int(math.MaxInt64), router.Uint(math.MaxUint64),
	}
	at := func(text string) router.Key {
		moment, err := time.Parse(time.DateTime, text)
		if err != nil {
			t.Fatal(err)
		}
		return router.Time(moment)
	}
	byHash := buildSplit(t, conf.Split{Algorithm: "hash", Tables: 7}, 3)
	for name, c := range map[string]struct{ got, want []int }{
		"hash": {place(byHash, integers...), []int{0, 4, 4, 2, 2, 2, 1, 4, 0}},
		"hash of times and strings": {
			place(byHash, at("2024-01-02 00:00:00"), at("2024-01-02 03:04:05.6"), router.Time(time.Time{}), text(t, "utf8mb4_bin", "René  "), router.Bytes([]byte{0, 255, 0})),
			[]int{1, 4, 4, 1, 1},
		},
		"mod":      {place(buildSplit(t, conf.Split{Algorithm: "mod", Tables: 16}, 3), integers...), []int{0, 1, 7, 15, 9, 8, 0, 15, 15}},
		"quotient": {place(buildSplit(t, conf.Split{Algorithm: "quotient", Tables: 5}, 3), integers...), []int{0, 0, 2, 4, 2, 3, 2, 2, 0}},
		"month": {
			place(buildSplit(t, conf.Split{Algorithm: "month", From: "2025-12", Tables: 3}, 3), router.Time(time.Time{}),
				at("2025-11-30 23:59:59.999999"), at("2025-12-01 00:00:00"), at("2026-01-31 23:59:59.999999"), at("2026-02-01 00:00:00"), at("2026-03-01 00:00:00")),
			[]int{-1, -1, 0, 1, 2, -1},
		},
	} {
		if !slices.Equal(c.got, c.want) {
			t.Errorf("%s: got %v; want %v", name, c.got, c.want)
		}
	}
}

func TestASplitIsEvenWithinEveryShard(t *testing.T) {
	const n, tables = 4, 8
	split := buildSplit(t, conf.Split{Algorithm: "hash", Tables: tables}, n)
	for _, table := range []conf.Table{{Algorithm: "mod"}, hash} {
		r := build(t, table, shards(n))
		var counts [n][tables]float64
		var totals [n]float64
		for i := range int64(keys) {
			shard, _ := r.Shard(router.Int(i))
			part, _ := split.Shard(router.Int(i))
			counts[shard][part]++
			totals[shard]++
		}
		var worst float64
		for shard := range counts {
			for _, count := range counts[shard] {
				worst = max(worst, math.Abs(count*tables/totals[shard]-1))
			}
		}
		t.Logf("under %s, each table is within %.1f%% of its share", table.Algorithm, 100*worst)
		if worst > 0.05 {
			t.Fail()
		}
	}
}
