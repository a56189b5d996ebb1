package write

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/job/jobtest"
	"shardgate/internal/madeup"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

func updated(matched, changed int) madeup.Reply {
	return madeup.Reply{OK: wire.OK{AffectedRows: uint64(changed), Info: fmt.Appendf(nil, "Rows matched: %d  Changed: %d  Warnings: 0", matched, changed)}}
}

func mutate(b *jobtest.Bench, input plan.Input, text string, sites []schema.Site) error {
	m := &plan.Mutate{Input: input}
	b.Bind(m, text)
	return Run(b.Job, m, sites)
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if fmt.Sprintf("%#v", got) != fmt.Sprintf("%#v", want) {
		t.Errorf("got %#v; want %#v", got, want)
	}
}

func TestTheRepliesToAnUpdateAreAddedUp(t *testing.T) {
	b := jobtest.New(t, 3, func(shard int, _ string) madeup.Reply {
		return []madeup.Reply{updated(3, 2), updated(0, 0), updated(1, 0)}[shard]
	})
	equal(t, mutate(b, &plan.Write{}, "UPDATE t", b.EverySite()), nil)
	equal(t, b.Job.AffectedRows, 2)
	equal(t, string(b.Job.Info), "Rows matched: 4  Changed: 2  Warnings: 0")
	equal(t, b.Shards.Unwritten, []string{"s1"})
	equal(t, b.Shards.FanOuts, 1)
}

func TestOneSiteIsARelay(t *testing.T) {
	b := jobtest.New(t, 2, func(int, string) madeup.Reply { return updated(1, 1) })
	equal(t, mutate(b, &plan.Write{}, "UPDATE t", b.EverySite()[1:]), nil)
	equal(t, b.Heard(), []string{"", "UPDATE t"})
	equal(t, b.Shards.Uses, []xa.Use{xa.Write})
	equal(t, b.Shards.FanOuts, 0)
}

func TestAnUpdateThatFindsARowToMoveIsUndoneAndGathered(t *testing.T) {
	for holder, moves := range []bool{true, false} {
		b := jobtest.New(t, 2, func(shard int, _ string) madeup.Reply {
			if shard == holder {
				return updated(1, 1)
			}
			return updated(0, 0)
		})
		err := mutate(b, &plan.Write{NewKeys: []plan.Assignment{{Table: b.Table("t", "id"), Value: sqltext.Span{To: 1}}}}, "7", b.EverySite())
		_, isGathered := errors.AsType[*plan.GatherNeeded](err)
		equal(t, isGathered, moves)
		equal(t, b.Shards.Outcomes[0] != nil, moves)
	}
}

func TestReturnedRowsMakeOneResult(t *testing.T) {
	b := jobtest.New(t, 2, func(shard int, _ string) madeup.Reply {
		return madeup.Reply{Columns: madeup.Columns("i"), Rows: []string{fmt.Sprint(shard)}}
	})
	equal(t, mutate(b, &plan.Write{Returning: true}, "DELETE", []schema.Site{{}, {Part: 1}, {Shard: 1}}), nil)
	equal(t, b.Sink.String(), "0; 0; 1")
}

func TestEveryCopyOfAGlobalTableMustChangeAlike(t *testing.T) {
	for lastChanges, code := range map[int]uint16{2: 0, 1: mysql.ER_CRASHED_ON_USAGE} {
		b := jobtest.New(t, 3, func(shard int, _ string) madeup.Reply { return updated(2, []int{2, 2, lastChanges}[shard]) })
		equal(t, wire.Code(mutate(b, &plan.Write{Global: []string{"g"}}, "UPDATE g", nil)), code)
		equal(t, b.Job.AffectedRows, 2)
		heard := b.Heard()
		equal(t, strings.HasPrefix(heard[0], "INSERT INTO "+catalog.LockTable) && strings.HasSuffix(heard[0], "; UPDATE g"), true)
		equal(t, heard[1:], []string{"UPDATE g", "UPDATE g"})
	}
}

// insertInto runs an INSERT of rows of one column, which is the key.
func insertInto(b *jobtest.Bench, in plan.Insert, rows string) error {
	in.Table, in.Head, in.Given, in.Width = b.Table("t", "id"), plan.SQL("INSERT "), 1, 1
	in.Fields = []plan.Field{{Column: in.Table.Key, Places: []*schema.Table{in.Table}}}
	text := "INSERT INTO t VALUES " + rows
	in.Rows = sqltext.Span{From: 4, To: len(jobtest.Statement(text).Tokens)}
	return mutate(b, &in, text, nil)
}

func TestAnInsertIsDividedAndItsRowsKeepTheirNumbers(t *testing.T) {
	b := jobtest.New(t, 2, func(shard int, sql string) madeup.Reply {
		switch {
		case strings.HasPrefix(sql, "SHOW"):
			return madeup.Warning(1264, "at_row_2")
		case shard == 0:
			return madeup.Reply{}
		}
		return madeup.Reply{OK: wire.OK{AffectedRows: 1, Warnings: 1, Info: []byte("Records: 2  Duplicates: 1  Warnings: 1")}}
	})
	equal(t, insertInto(b, plan.Insert{Ignore: true}, "(1), (2), (3)"), nil)
	equal(t, b.Heard(), []string{"INSERT (2)", "INSERT (1),(3); SHOW WARNINGS LIMIT 1024"})
	equal(t, string(b.Job.Info), "Records: 3  Duplicates: 2  Warnings: 1")
	equal(t, b.Job.Diagnostics.Conditions[0].Message, "at_row_3")
}

func TestAnInsertsErrorNamesTheClientsRow(t *testing.T) {
	b := jobtest.New(t, 2, func(shard int, _ string) madeup.Reply {
		return []madeup.Reply{{Err: wire.Errorf(1264, "Out of range value for column 'id' at row 1")}, {}}[shard]
	})
	equal(t, wire.AsError(insertInto(b, plan.Insert{}, "(1), (3), (4)")).Message, "Out of range value for column 'id' at row 3")
}

func TestReturningKeepsTheOrderOfAnInsertsRows(t *testing.T) {
	b := jobtest.New(t, 2, func(shard int, _ string) madeup.Reply {
		return madeup.Reply{Columns: madeup.Columns("i"), Rows: [][]string{{"2"}, {"1", "3"}}[shard]}
	})
	equal(t, insertInto(b, plan.Insert{Returning: true}, "(1), (2), (3)"), nil)
	equal(t, b.Sink.String(), "1; 2; 3")
}

func TestDutiesSurroundTheWrite(t *testing.T) {
	errWrong := errors.New("wrong")
	for _, c := range []struct {
		checked, maintained error
		heard               string
		outcomes            []error
	}{
		{heard: "UPDATE t", outcomes: []error{nil}},
		{maintained: errWrong, heard: "UPDATE t", outcomes: []error{errWrong}},
		{checked: errWrong},
	} {
		b := jobtest.New(t, 1, func(int, string) madeup.Reply { return updated(1, 1) })
		b.Bind(&plan.Mutate{}, "UPDATE t")
		m := mutation{job: b.Job, database: b.Database, parts: &filteredParts{job: b.Job, write: &plan.Write{}}}
		m.add(duty{mayUndo: true, check: func() error { return c.checked }, maintain: func([]*backend.Conn) error {
			equal(t, b.Job.AffectedRows, 1)
			return c.maintained
		}})
		equal(t, m.run(), cmp.Or(c.checked, c.maintained))
		equal(t, b.Heard()[0], c.heard)
		equal(t, b.Shards.Outcomes, c.outcomes)
		equal(t, slices.Contains(b.Shards.Uses, xa.Write), false)
	}
}
