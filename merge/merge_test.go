package merge

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"shardgate/internal/job/jobtest"
	"shardgate/internal/madeup"
	"shardgate/internal/memory"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// rowsOf makes shards that each have some rows, with semicolons between them.
func rowsOf(t *testing.T, letters string, shards ...string) *jobtest.Bench {
	return jobtest.New(t, len(shards), func(shard int, _ string) madeup.Reply {
		return madeup.Reply{Columns: madeup.Columns(letters), Rows: strings.FieldsFunc(shards[shard], func(r rune) bool { return r == ';' })}
	})
}

// run merges, with a LIMIT of the numbers in limit: a count, or an offset and a count.
func run(b *jobtest.Bench, m plan.Merge, limit string, sites ...schema.Site) error {
	m.Part = plan.Template{{Text: "part "}, {Kind: plan.RowLimit}}
	if n := len(strings.Fields(limit)); n > 0 {
		m.Limit = plan.Limit{Offset: sqltext.Span{To: n - 1}, Count: sqltext.Span{From: n - 1, To: n}}
	}
	b.Bind(&m, limit+" x")
	if sites == nil {
		sites = b.EverySite()
	}
	return Run(b.Job, &m, sites)
}

func TestOperators(t *testing.T) {
	byHidden := []plan.SortKey{{Column: 0}}
	grouped := func(aggregates ...plan.Aggregate) *plan.Grouping {
		return &plan.Grouping{Keys: 1, Visible: 2, Aggregates: aggregates}
	}
	byFirst := []plan.SortKey{{Column: -2}}
	for _, c := range []struct {
		name, letters string
		shards        []string
		merge         plan.Merge
		limit, want   string
	}{
		{name: "concatenate", letters: "i", shards: []string{"1;2", "", "3"}, want: "1; 2; 3"},
		{name: "a window of them", letters: "i", shards: []string{"1;2", "3;4", "5"}, limit: "1 3", want: "2; 3; 4"},
		{name: "past the end", letters: "i", shards: []string{"1", "2"}, limit: "5 3"},
		{
			name: "numbers are not ordered as text, and NULL is least", letters: "bi", merge: plan.Merge{Hidden: 1, Order: byHidden},
			shards: []string{"a NULL;b 9;c 10", "d -3;e 9"}, want: "a; d; b; e; c",
		},
		{
			name: "descending", letters: "bd", merge: plan.Merge{Hidden: 1, Order: []plan.SortKey{{Descending: true}}},
			shards: []string{"a 10.50;b -1.25;c NULL", "d 9.75;e 0.00"}, limit: "4", want: "a; d; e; b",
		},
		{
			name: "weights are padded", letters: "ib", merge: plan.Merge{Hidden: 1, Order: []plan.SortKey{{Form: plan.Weights, Collation: "x"}}},
			shards: []string{"1 A", "2 A\x01;3 B"}, want: "2; 1; 3",
		},
		{
			name: "count", letters: "ii", merge: plan.Merge{Order: byFirst, Grouping: grouped(plan.Aggregate{Function: plan.Count, Column: -1})},
			shards: []string{"NULL 1;1 2;3 1", "NULL 4;2 7;3 5"}, want: "NULL 5; 1 2; 2 7; 3 6",
		},
		{
			name: "exact sum", letters: "idd", shards: []string{"1 0.10 0.10;2 NULL NULL", "1 0.20 0.20;2 NULL NULL"}, want: "1 0.30; 2 NULL",
			merge: plan.Merge{Hidden: 1, Order: byFirst, Grouping: grouped(plan.Aggregate{Function: plan.Sum, Column: -1})},
		},
		{
			name: "an average is weighted", letters: "iddi", shards: []string{"1 1.00 3 3", "1 5.00 5 1"}, want: "1 2.00",
			merge: plan.Merge{Hidden: 2, Order: byFirst, Grouping: grouped(plan.Aggregate{Function: plan.Average, Column: -1, Count: 1})},
		},
		{
			name: "floating sum", letters: "iff", shards: []string{"1 0.5 0.5", "1 2 2"}, want: "1 2.5",
			merge: plan.Merge{Hidden: 1, Order: byFirst, Grouping: grouped(plan.Aggregate{Function: plan.Sum, Column: -1})},
		},
		{
			name: "max", letters: "iii", shards: []string{"1 9 9;2 NULL NULL", "1 10 10;2 -4 -4"}, want: "1 10; 2 -4",
			merge: plan.Merge{Hidden: 1, Order: byFirst, Grouping: grouped(plan.Aggregate{Function: plan.Max, Column: -1})},
		},
		{
			name: "bits", letters: "ii", merge: plan.Merge{Order: byFirst, Grouping: grouped(plan.Aggregate{Function: plan.BitXor, Column: -1})},
			shards: []string{"1 6", "1 3"}, want: "1 5",
		},
		{
			name: "a distinct value counts once", letters: "iii", shards: []string{"1 1 7;1 1 8", "1 1 8;2 1 8"}, want: "1 2; 2 1",
			merge: plan.Merge{Hidden: 1, Order: byFirst, Grouping: grouped(plan.Aggregate{Function: plan.Count, Column: -1, Distinct: byHidden})},
		},
		{
			name: "groups in the order of their counts", letters: "ii", shards: []string{"1 1;2 2;3 3", "1 9;2 0"}, limit: "2", want: "1 10; 3 3",
			merge: plan.Merge{Order: byFirst, Grouping: &plan.Grouping{
				Keys: 1, Visible: 2, Aggregates: []plan.Aggregate{{Function: plan.Count, Column: -1}}, Resort: []plan.SortKey{{Column: -1, Descending: true}},
			}},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := rowsOf(t, c.letters, c.shards...)
			if err := run(b, c.merge, c.limit); err != nil || b.Sink.String() != c.want {
				t.Errorf("got %q, %v; want %q", b.Sink, err, c.want)
			}
		})
	}
}

func TestRandomRowsComeOutAsOneSortGivesThem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 50 {
		var all []int
		var sites []schema.Site
		queues := make([][][]string, 1+random.IntN(3)) // by shard and part
		for shard := range queues {
			for part := range 2 + random.IntN(2) {
				values := random.Perm(30)[:random.IntN(8)]
				slices.Sort(values)
				var rows []string
				for _, v := range values {
					rows = append(rows, fmt.Sprint(v, " ", v))
				}
				all, sites, queues[shard] = append(all, values...), append(sites, schema.Site{Shard: shard, Part: part}), append(queues[shard], rows)
			}
		}
		b := jobtest.New(t, len(queues), func(shard int, _ string) madeup.Reply {
			rows := queues[shard][0]
			queues[shard] = queues[shard][1:]
			return madeup.Reply{Columns: madeup.Columns("ii"), Rows: rows}
		})
		b.Job.Memory = memory.NewBudget(1 << 30).Open()
		offset, count := random.IntN(10), 1+random.IntN(20)
		err := run(b, plan.Merge{Hidden: 1, Order: []plan.SortKey{{}}}, fmt.Sprint(offset, " ", count), sites...)
		slices.Sort(all)
		want := all[min(offset, len(all)):min(offset+count, len(all))]
		if err != nil || fmt.Sprint(b.Sink.Rows) != fmt.Sprint(want) {
			t.Fatalf("got %v, %v; want %v", b.Sink.Rows, err, want)
		}
	}
}

func TestRowsOutOfOrderAreGatheredRatherThanMerged(t *testing.T) {
	err := run(rowsOf(t, "ii", "2 2;1 1", "3 3"), plan.Merge{Hidden: 1, Order: []plan.SortKey{{}}}, "")
	if _, ok := errors.AsType[*plan.GatherNeeded](err); !ok {
		t.Errorf("got %v", err)
	}
}

func TestAFaultOnAnyShardFailsTheResult(t *testing.T) {
	for code, fault := range map[uint16]madeup.Reply{
		1317: {Columns: madeup.Columns("i"), Rows: []string{"2"}, Err: wire.Errorf(1317, "interrupted")},
		1430: {HangsUp: true},
		1412: {Columns: madeup.Columns("ii")},
	} {
		b := jobtest.New(t, 2, func(shard int, _ string) madeup.Reply {
			return []madeup.Reply{{Columns: madeup.Columns("i"), Rows: []string{"1"}}, fault}[shard]
		})
		if err := run(b, plan.Merge{}, ""); wire.Code(err) != code || b.Shards.Outcomes[0] == nil {
			t.Errorf("got %v; want error %d", err, code)
		}
	}
}

func TestASequenceAsksOnlyAsManyShardsAsItNeeds(t *testing.T) {
	inSequence := plan.Merge{Sequence: []int{4, 3, 2, 1, 0}}
	for _, c := range []struct {
		limit, want string
		heard       []string
		fanOuts     int
	}{
		{"1", "4", []string{"", "", "", "", "part 1"}, 1},
		{"2", "4; 3", []string{"", "", "", "part 1", "part 2"}, 2},
		{"4", "4; 3; 2; 1", []string{"part 2", "part 2", "part 2", "part 3", "part 4"}, 3},
	} {
		b := rowsOf(t, "i", "0", "1", "2", "3", "4")
		err := run(b, inSequence, c.limit)
		if err != nil || b.Sink.String() != c.want || !slices.Equal(b.Heard(), c.heard) || b.Shards.FanOuts != c.fanOuts {
			t.Errorf("LIMIT %s: got %q, %v, from %q in %d rounds", c.limit, b.Sink, err, b.Heard(), b.Shards.FanOuts)
		}
	}
}

func TestWarningsAreReadFromAllShardsAtOnce(t *testing.T) {
	b := jobtest.New(t, 3, func(shard int, sql string) madeup.Reply {
		if strings.HasPrefix(sql, "SHOW WARNINGS") {
			return madeup.Warning(1292, fmt.Sprint("of", shard))
		}
		return madeup.Reply{Columns: madeup.Columns("i"), OK: wire.OK{Warnings: 1}}
	})
	err := run(b, plan.Merge{}, "")
	if d := b.Job.Diagnostics; err != nil || d.Count != 3 || d.Conditions[2].Message != "of2" || b.Shards.FanOuts != 2 {
		t.Errorf("got %+v, %v, in %d rounds", d, err, b.Shards.FanOuts)
	}
}
