package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/job"
	"shardgate/internal/job/jobtest"
	"shardgate/internal/madeup"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// A script stands in for the planner and the session. It has a plan for each text.
type script struct {
	*jobtest.Bench
	engine   *Engine
	plans    map[string]plan.Action
	gathered plan.Node
	rechecks int
	changes  bool // the catalog, with each recheck
	command  func() error
}

func newScript(t *testing.T, answer madeup.Script) *script {
	s := &script{Bench: jobtest.New(t, 2, answer), plans: map[string]plan.Action{}}
	s.engine = New(s.Job, s, s)
	return s
}

func (s *script) Plan(statement Statement, gathered bool) (*plan.Plan, error) {
	s.Job.Snapshot = &catalog.Snapshot{}
	p := &plan.Plan{Action: s.plans[string(statement.Text.Text)], Database: s.Database, Width: 1}
	switch {
	case gathered && s.gathered == nil:
		return nil, nil
	case gathered:
		p.Action, p.Direct = s.gathered, plan.SQL("gathered")
	}
	return p, nil
}

func (s *script) Recheck()                              { s.rechecks++ }
func (s *script) Doubt(*plan.Plan)                      { s.rechecks++ }
func (s *script) HasChanged() bool                      { return s.changes }
func (s *script) RunCommand(plan.Action) error          { return s.command() }
func (s *script) WithNamedLocks(run func() error) error { return run() }

func (s *script) run(text string, action plan.Action) error {
	s.plans[text] = action
	s.Job.Reset()
	return s.engine.Run(Statement{Text: jobtest.Statement(text)}, backend.Now())
}

// byKey returns a tree for a statement whose tokens are keys.
func (s *script) byKey(keys int, several plan.Node) *plan.Choose {
	table := s.Table("t", "id")
	filter := &plan.Filter{Table: table}
	for i := range keys {
		filter.Values = append(filter.Values, sqltext.Span{From: i, To: i + 1})
	}
	return &plan.Choose{Route: plan.Route{Tables: []plan.Reach{{Table: table, Filters: []*plan.Filter{filter}}}}, One: &plan.Direct{}, Several: several}
}

func row(values ...string) madeup.Reply {
	return madeup.Reply{Columns: madeup.Columns("b"), Rows: values}
}

func echo(shard int, sql string) madeup.Reply {
	return row(fmt.Sprintf("s%d:%s", shard, strings.ReplaceAll(sql, " ", ",")))
}

func expect(t *testing.T, s *script, err error, code uint16, rows string) {
	t.Helper()
	if wire.Code(err) != code || code == 0 && (err != nil || s.Sink.String() != rows) {
		t.Errorf("got %q, %v; want %q, error %d", s.Sink, err, rows, code)
	}
	s.Sink.Rows = nil
}

var errSpread = wire.Refuse("this", "it spreads", "narrow it")

func TestAChoiceFollowsTheValues(t *testing.T) {
	s := newScript(t, echo)
	expect(t, s, s.run("3 5", s.byKey(2, &plan.Merge{})), 0, "s1:3,5")
	expect(t, s, s.run("3 4", s.byKey(2, &plan.Merge{})), 0, "s0:3,4; s1:3,4")
	expect(t, s, s.run("3 4", s.byKey(2, &plan.Replan{Why: errSpread})), 1235, "")
	s.gathered = &plan.Direct{}
	expect(t, s, s.run("3 4", s.byKey(2, &plan.Replan{Why: errSpread})), 0, "s0:gathered")
	expect(t, s, s.run("3 5", s.byKey(2, &plan.Replan{Why: errSpread})), 0, "s1:3,5")
}

func TestAServersOwnRefusalIsNotGathered(t *testing.T) {
	s := newScript(t, func(int, string) madeup.Reply { return madeup.Reply{Err: wire.Errorf(1235, "LIMIT & IN subquery")} })
	s.gathered = &plan.Direct{}
	expect(t, s, s.run("3", s.byKey(1, nil)), 1235, "")
	if heard := s.Heard(); !slices.Equal(heard, []string{"", "3"}) {
		t.Errorf("the shards heard %q", heard)
	}
}

func TestRowsAreTakenBackBeforeAGatherUnlessTheyHaveLeft(t *testing.T) {
	s := newScript(t, func(shard int, sql string) madeup.Reply {
		if sql == "gathered" {
			return row("whole")
		}
		return madeup.Reply{Columns: madeup.Columns("bi"), Rows: [][]string{{"a 1", "b 2", "c 0"}, nil}[shard]}
	})
	s.gathered = &plan.Direct{}
	unordered := s.byKey(2, &plan.Merge{Hidden: 1, Order: []plan.SortKey{{}}})
	expect(t, s, s.run("1 2", unordered), 0, "whole")
	if s.Job.Sent != 1 {
		t.Errorf("counted %d rows", s.Job.Sent)
	}
	s.Sink.Room = 1
	expect(t, s, s.run("1 2", unordered), 1235, "")
}

// failing returns a command that fails so many times.
func failing(times int, err error) func() error {
	return func() error {
		times--
		if times >= 0 {
			return err
		}
		return nil
	}
}

func TestWhatIsRunAgain(t *testing.T) {
	s := newScript(t, echo)
	race, outage := &job.Race{Final: wire.Errorf(1205, "raced")}, s.Conns[0].Backend.Conflict(wire.Errorf(1213, "victim"))
	for _, c := range []struct {
		name    string
		action  plan.Action
		times   int
		err     error
		retries int
		want    uint16
	}{
		{"a race", &plan.Execute{}, 3, race, 0, 0},
		{"a victim", &plan.Execute{}, 2, outage, 2, 0},
		{"a victim too often", &plan.Execute{}, 3, outage, 2, 1213},
		{"a command that lasts", &plan.Call{}, 1, outage, 2, 1213},
		{"the client's own mistake", &plan.Execute{}, 1, wire.Errorf(1062, "duplicate"), 2, 1062},
	} {
		s.command, s.Shards.RetriesLeft = failing(c.times, c.err), c.retries
		if err := s.run("x", c.action); wire.Code(err) != c.want {
			t.Errorf("%s: got %v; want error %d", c.name, err, c.want)
		}
	}
	s.command, s.Shards.Stopped = failing(1, race), xa.ErrKilled
	expect(t, s, s.run("x", &plan.Execute{}), 1317, "")
}

func TestAnAttemptLeavesNothingInTheSession(t *testing.T) {
	s := newScript(t, echo)
	s.command = func() error {
		s.Job.AffectedRows++
		s.Job.Session.LastInsertID++
		if s.Job.Races == 0 {
			return &job.Race{Final: errSpread}
		}
		return nil
	}
	if err := s.run("x", &plan.Execute{}); err != nil || s.Job.AffectedRows != 1 || s.Job.Session.LastInsertID != 1 {
		t.Errorf("got %d rows and the id %d, %v", s.Job.AffectedRows, s.Job.Session.LastInsertID, err)
	}
}

func TestAStalePlanIsMadeAgainWhileTheCatalogChanges(t *testing.T) {
	s := newScript(t, func(int, string) madeup.Reply {
		return madeup.Reply{Err: wire.Errorf(1054, "Unknown column")}
	})
	expect(t, s, s.run("*", &plan.Direct{}), 1054, "")
	s.changes = true
	expect(t, s, s.run("*", &plan.Direct{}), 1054, "")
	if asked := strings.Count(s.Heard()[0], "*"); asked != 1+1+maxReplans || s.rechecks != 1+maxReplans {
		t.Errorf("the shard was asked %d times, and the catalog %d", asked, s.rechecks)
	}
}

func TestScopesNest(t *testing.T) {
	s := newScript(t, echo)
	s.gathered, s.plans["3 4"] = &plan.Direct{}, s.byKey(2, &plan.Replan{Why: errSpread})
	expect(t, s, s.run("outer", &plan.Expand{SQL: plan.SQL("3 4")}), 0, "s0:gathered")
	if text := string(s.Job.Statement.Text); text != "outer" {
		t.Errorf("the job is left with %q", text)
	}
	expect(t, s, s.run("itself", &plan.Expand{SQL: plan.SQL("itself")}), 1473, "")
	expect(t, s, s.run("3", s.byKey(1, nil)), 0, "s1:3")
}

func TestExplainWalksTheSameTreeAndRunsNothing(t *testing.T) {
	s := newScript(t, echo)
	s.gathered, s.plans["3 4"], s.plans["view"] = &plan.Direct{}, s.byKey(2, &plan.Replan{Why: errSpread}), &plan.Expand{SQL: plan.SQL("3 4")}
	var rows [][]string
	s.command = func() (err error) {
		rows, err = s.engine.Explain(sqltext.Span{From: 1, To: 2})
		return err
	}
	err := s.run("explain view", &plan.ExplainRoute{})
	if err != nil || fmt.Sprint(rows) != "[[direct any gathered]]" || strings.Join(s.Heard(), "") != "" {
		t.Errorf("got %q, %v; the shards heard %q", rows, err, s.Heard())
	}
}

func TestALocatedStatementRunsOnAllShardsIfItsRowHasMoved(t *testing.T) {
	s := newScript(t, func(shard int, _ string) madeup.Reply {
		return madeup.Reply{Columns: madeup.Columns("i"), Rows: slices.Repeat([]string{"1"}, shard)} // only the second has a row
	})
	table := s.Table("t", "id")
	table.Definition.Columns[0].AutoIncrement = true
	tree := &plan.Choose{Route: plan.Route{Tables: []plan.Reach{{Table: table}}}}
	tree.Several = &plan.Locate{Table: table, IDs: []sqltext.Span{{To: 1}}, One: &plan.Direct{}, Several: &plan.Merge{}}
	s.Shards.Located = [][]schema.Site{{{Shard: 0}}, nil}
	if err := s.run("1", tree); err != nil || len(s.Shards.Uses) != 2 || s.Job.Sent != 1 {
		t.Errorf("took %d steps, and sent %d rows: %v", len(s.Shards.Uses), s.Job.Sent, err)
	}
}

func TestARowThatIsFoundStandsForNoOtherThatIsMissing(t *testing.T) {
	s := newScript(t, func(int, string) madeup.Reply { return madeup.Reply{Columns: madeup.Columns("i"), Rows: []string{"1"}} })
	table := s.Table("t", "id")
	table.Definition.Columns[0].AutoIncrement = true
	tree := &plan.Choose{Route: plan.Route{Tables: []plan.Reach{{Table: table}}}}
	tree.Several = &plan.Locate{Table: table, IDs: []sqltext.Span{{To: 1}, {From: 1, To: 2}}, One: &plan.Direct{}, Several: &plan.Merge{}}
	s.Shards.Located = [][]schema.Site{{{Shard: 0}, {Shard: 0}}, {{Shard: 0}}}
	if err := s.run("1 2", tree); err != nil || s.Job.Sent != 2 {
		t.Errorf("sent %d rows; want those of both shards: %v", s.Job.Sent, err)
	}
}
