package test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

// An aim is a kind of generated query.
type aim struct {
	name   string
	weight int
	query  func(*strategyGenerator) (sql string, ordered bool)
}

var aims = []aim{
	{"page", 10, (*strategyGenerator).page},
	{"lookup", 3, (*strategyGenerator).lookup},
	{"arms", 2, (*strategyGenerator).arms},
	{"tenant", 2, (*strategyGenerator).tenant},
	{"null key", 2, (*strategyGenerator).nullKey},
	{"grouped", 2, (*strategyGenerator).grouped},
	{"report", 5, (*strategyGenerator).report},
	{"correlated", 2, (*strategyGenerator).correlated},
	{"distinct", 2, (*strategyGenerator).distinct},
	{"window", 2, (*strategyGenerator).window},
	{"search", 1, (*strategyGenerator).search},
}

// A strategy is known by a pattern in the steps of EXPLAIN ROUTE. One that leaves no word there is known by a plan
// that the queries of some aim, if they match another pattern, would not have without it.
type strategy struct{ name, aim, sql, steps string }

// Only EXPLAIN ROUTE ANALYZE shows this one. It runs the query again, so it is asked only until there are enough.
const (
	growingPage        = "a page in several batches"
	enoughGrowingPages = 10
)

var strategies = []strategy{
	{name: "a page", steps: "a page"},
	{name: growingPage, steps: "(?s)a page.*a page"},
	{name: "partial aggregates below a join", steps: "partial aggregates below the join"},
	{name: "subqueries inside a fragment", steps: "with its subqueries"},
	{name: "conditions that an OR implies", steps: "implied by OR"},
	{name: "a lookup", steps: "by the keys of"},
	{"a key through a global table", "tenant", "", "^direct$"},
	{"a key that is NULL", "null key", "", "^direct$"},
	{"a subquery that is grouped by the key", "grouped", "", "^merge"},
	{"DISTINCT in the order of other columns", "distinct", `ORDER BY (t|e\.u)`, "^merge"},
	{"a window over the key", "window", "", "^merge"},
	{"MATCH as a filter", "search", "FROM by_id", "."},
}

// A strategyWorld is one random schema, on the shards and on the oracle.
type strategyWorld struct {
	*twin
	*strategyGenerator
	explainer *client        // nil while a transaction is open, whose plans another session cannot tell
	reached   map[string]int // the rightly answered queries of each strategy
}

func TestGeneratedWorldsOfLongTables(t *testing.T) {
	const worlds = 2
	onBoth(t, func(t *testing.T, s *site) {
		total, reached := &twin{T: t, verdicts: map[string]int{}}, map[string]int{}
		for world := range uint64(worlds * *rounds) {
			t.Run(fmt.Sprint(world), func(t *testing.T) {
				w := newStrategyWorld(t, s, world)
				w.verdicts, w.reached = total.verdicts, reached
				for range 11 {
					w.askEach()
				}
				w.explainer = nil
				for _, isolation := range []string{"REPEATABLE READ", "READ COMMITTED"} {
					w.askAfterWrites(isolation)
				}
			})
		}
		total.answered(0.98)
		for _, way := range strategies {
			t.Logf("%s: %d", way.name, reached[way.name])
			if reached[way.name] == 0 {
				t.Errorf("no query has reached %s", way.name)
			}
		}
	})
}

func newStrategyWorld(t *testing.T, s *site, world uint64) *strategyWorld {
	g := &strategyGenerator{generator: generator{Rand: rand.New(rand.NewPCG(*seed, world))}}
	split := ""
	if world%2 == 1 {
		split = g.pick("split: 2, ", "split: 3, ", "split: {tables: 2, key: id, algorithm: mod}, ")
	}
	rules, schema := g.rules(split), g.schema()
	proxy := s.cluster(t, rules).serve()
	w := &strategyWorld{twin: proxy.twin(), strategyGenerator: g, explainer: proxy.connect()}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(rules, "\nThe flag -artifacts keeps the tables and their rows.")
			must(t, os.WriteFile(filepath.Join(t.ArtifactDir(), "world.sql"), []byte(strings.Join(schema, ";\n")), 0o600))
		}
	})
	w.same(schema...)
	if g.isLoose = world%3 == 0 || s.flavor == sandbox.MariaDB; g.isLoose {
		const loosen = "SET sql_mode = 'STRICT_TRANS_TABLES'"
		w.same(loosen)
		w.explainer.exec(loosen)
	}
	w.explains, w.plainPlans = true, s.plainPlans()
	return w
}

// askEach checks as many queries of each aim as its weight.
func (w *strategyWorld) askEach(except ...string) {
	for _, a := range aims {
		for i := 0; i < a.weight && !slices.Contains(except, a.name); i++ {
			var ordered bool
			sql, args := w.statement(func() (sql string) {
				sql, ordered = a.query(w.strategyGenerator)
				return sql
			})
			if w.check(sql, ordered, args) && w.explainer != nil {
				w.count(a, sql, args)
			}
		}
	}
}

// askAfterWrites checks queries in a transaction that has changed rows.
func (w *strategyWorld) askAfterWrites(isolation string) {
	w.same("SET SESSION TRANSACTION ISOLATION LEVEL "+isolation, "BEGIN")
	for range 4 {
		w.same(w.write())
	}
	for range 2 {
		w.askEach("search") // a full-text index lacks rows until they commit, and to a shard a row that has moved is new
	}
	w.same("ROLLBACK")
}

// count notes the strategies in a query's plan.
func (w *strategyWorld) count(a aim, sql string, args []any) {
	explain := "EXPLAIN ROUTE "
	if a.name == "page" && args == nil && w.reached[growingPage] < enoughGrowingPages { // MariaDB fails some prepared statements at their second run
		explain += "ANALYZE "
	}
	steps := w.steps(explain+sql, args)
	for _, s := range strategies {
		isAimedAt := s.aim == "" || s.aim == a.name && regexp.MustCompile(s.sql).MatchString(sql)
		if isAimedAt && regexp.MustCompile(s.steps).MatchString(steps) {
			w.reached[s.name]++
		}
	}
}

// steps returns the first column of an explanation, with a line for each row.
func (w *strategyWorld) steps(explain string, args []any) string {
	rows, err := w.explainer.conn.QueryContext(w.Context(), explain, args...)
	if err != nil {
		w.Fatalf("%s %v: %v", explain, args, err)
	}
	defer rows.Close()
	columns, err := rows.Columns()
	must(w.T, err)
	var steps []string
	for rows.Next() {
		var step string
		must(w.T, rows.Scan(append([]any{&step}, slices.Repeat([]any{new(any)}, len(columns)-1)...)...))
		steps = append(steps, step)
	}
	must(w.T, rows.Err())
	return strings.Join(steps, "\n")
}
