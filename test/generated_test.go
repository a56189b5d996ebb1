package test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"shardgate/internal/sqldiff"
)

var (
	seed   = flag.Uint64("seed", 1, "of the generated queries")
	rounds = flag.Int("rounds", 1, "how many times the usual number of queries to generate")
)

// A generator makes random SQL. With prepared set, some of its values become parameters.
type generator struct {
	*rand.Rand
	prepared bool
	args     []any
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *generator) maybe(text func() string) string {
	if g.IntN(2) == 0 {
		return ""
	}
	return text()
}

func (g *generator) param(value any, literal string) string {
	if !g.prepared || g.IntN(3) == 0 {
		return literal
	}
	// Parts are not made in the order of the text, so each marker says which value it is for.
	g.args = append(g.args, value)
	return fmt.Sprintf("\x00%d\x00", len(g.args)-1)
}

// statement runs build, and returns its SQL with the arguments, which are nil for the text protocol.
func (g *generator) statement(build func() string) (sql string, args []any) {
	g.prepared, g.args = g.IntN(3) == 0, nil
	if g.prepared {
		args = []any{}
	}
	for i, part := range strings.Split(build(), "\x00") {
		if i%2 == 1 {
			n, _ := strconv.Atoi(part)
			part, args = "?", append(args, g.args[n])
		}
		sql += part
	}
	return sql, args
}

// A twin runs statements through the proxy and on the oracle.
type twin struct {
	*testing.T
	*sqldiff.Pair
	verdicts map[string]int
	failures int
	explains bool // its refusals

	plainPlans string // a SET that turns off the server's cleverer plans, if a query may be tried again under it
}

// typedByPlan matches what a server itself gives one type or another, depending on whether its plan has a temporary table.
var typedByPlan = regexp.MustCompile(`(MIN|MAX)\(t\.(e|s|tx|bl)\)|t\.dt IS NULL.*GROUP BY`)

// mayUseTemporaryTable matches a query with groups or DISTINCT, or with a subquery's value in rows that are sorted.
var mayUseTemporaryTable = regexp.MustCompile(`GROUP BY|^SELECT DISTINCT|, \(SELECT (MIN|MAX)\(.*ORDER BY`)

// differByTemporaryTable reports whether a query's types differ only as they do on a server with and without one.
func differByTemporaryTable(sql, detail string) bool {
	detail = strings.ReplaceAll(detail, "BIGINT", "INT")
	if strings.Contains(sql, "ROLLUP") {
		detail = strings.ReplaceAll(detail, "VARCHAR", "CHAR")
	}
	got, want, _ := strings.Cut(strings.TrimPrefix(detail, "got types "), "; want ")
	return got == want && mayUseTemporaryTable.MatchString(sql)
}

func (g *runningProxy) twin() *twin {
	pair, err := sqldiff.NewPair(g.oracleDSN(), g.dsn())
	must(g.T, err)
	g.Cleanup(pair.Close)
	return &twin{T: g.T, Pair: pair, verdicts: map[string]int{}}
}

// check fails the test unless the answers are the same, or the proxy refuses. It reports whether they are the same.
func (w *twin) check(sql string, ordered bool, args []any) bool {
	w.Helper()
	grade, oracleErr := w.Compare(sql, ordered, args)
	if grade.Verdict == "wrong" && w.plainPlans != "" && w.agreesWithPlainPlans(sql, ordered, args) {
		w.Logf("the server's answer depends on its plan: %s %v", sql, args)
		w.verdicts["by the server's plan"]++
		return true
	}
	if errorNumber(oracleErr) == 1525 && w.plainPlans != "" { // MySQL fails on a zero date of its own making, for IS NULL over a set operation
		w.verdicts["without an answer from the server"]++
		return false
	}
	w.verdicts[grade.Verdict]++
	if oracleErr != nil {
		w.Fatalf("the oracle rejects %s %v: %v", sql, args, oracleErr)
	}
	if grade.Verdict == "metadata" && (typedByPlan.MatchString(sql) || differByTemporaryTable(sql, grade.Detail)) {
		return true
	}
	if grade.Verdict == "refused" && w.explains {
		w.Log(sql, args, grade.Detail)
	}
	if grade.Verdict != "same" && !strings.Contains(grade.Detail, "Error 1235") {
		w.Errorf("%s: %s %v\n%s", grade.Verdict, sql, args, grade.Detail)
		w.failures++
		if w.failures == 5 {
			w.FailNow()
		}
	}
	return grade.Verdict == "same"
}

// agreesWithPlainPlans tells a server's own wrong answers from the proxy's, since the rows that it gathers do not depend on these settings.
func (w *twin) agreesWithPlainPlans(sql string, ordered bool, args []any) bool {
	w.same(w.plainPlans)
	defer w.same(regexp.MustCompile(`= [^ ]*[^, ]`).ReplaceAllString(w.plainPlans, "= DEFAULT"))
	grade, _ := w.Compare(sql, ordered, args)
	return grade.Verdict == "same"
}

func (w *twin) same(statements ...string) {
	w.Helper()
	for _, sql := range statements {
		if !w.check(sql, false, nil) {
			w.Fatalf("refused: %.200s", sql)
		}
	}
}

// answered fails the test if so much was refused that it has shown little.
func (w *twin) answered(share float64) {
	w.Log(w.verdicts)
	if float64(w.verdicts["same"]) < share*float64(w.verdicts["same"]+w.verdicts["refused"]) {
		w.Fail()
	}
}

// routeGenerator makes joins, subqueries and conditions on keys, to catch pruning that loses rows.
type routeGenerator struct {
	generator
	aliases int
}

func (g *routeGenerator) value() string {
	n := int64(g.IntN(14) - 3)
	switch g.IntN(12) {
	case 0:
		return g.param(nil, "NULL")
	case 1:
		return g.param(fmt.Sprint(n), fmt.Sprintf("'%d'", n))
	case 2:
		return g.pick("2.5", "4.0", "1 + 2", "TRUE", "-(1)", "(6)", "3e0")
	}
	return g.param(n, fmt.Sprint(n))
}

func (g *routeGenerator) column(aliases []string) string {
	return g.pick(aliases...) + g.pick(".k", ".k", ".k", ".k", ".v")
}

func (g *routeGenerator) condition(aliases []string, depth int) string {
	switch column := g.column(aliases); g.IntN(8 + 7*min(depth, 1)) {
	case 0, 1:
		return column + g.pick(" = ", " = ", " <=> ") + g.value()
	case 2:
		return column + g.pick(" IN (", " IN (", " NOT IN (") + g.value() + ", " + g.value() + ", " + g.value() + ")"
	case 3:
		return g.value() + g.pick(" < ", " <= ", " > ", " >= ", " <> ") + column
	case 4:
		return column + g.pick(" BETWEEN ", " BETWEEN ", " NOT BETWEEN ") + g.value() + " AND " + g.value()
	case 5:
		return column + g.pick(" IS NULL", " IS NOT NULL")
	case 6, 7:
		return column + g.pick(" = ", " = ", " <=> ") + g.column(aliases)
	case 8, 9, 10:
		return "(" + g.condition(aliases, depth-1) + g.pick(" AND ", " AND ", " OR ", " XOR ") + g.condition(aliases, depth-1) + ")"
	case 11:
		return "NOT (" + g.condition(aliases, depth-1) + ")"
	case 12:
		from, inner := g.from(1)
		return column + g.pick(" IN ", " IN ", " NOT IN ") + "(SELECT " + g.column(inner) + " FROM " + from + " WHERE " + g.condition(inner, 0) + ")"
	default:
		from, inner := g.from(1 + g.IntN(2))
		return g.pick("", "NOT ") + "EXISTS (SELECT 1 FROM " + from + " WHERE " + g.column(inner) + " = " + column +
			g.maybe(func() string { return " AND " + g.condition(append(inner, aliases...), 0) }) + ")"
	}
}

func (g *routeGenerator) from(tables int) (sql string, aliases []string) {
	if tables == 1 {
		g.aliases++
		alias := fmt.Sprint("t", g.aliases)
		return g.pick("m1", "m1", "m1", "m2", "m2", "m2", "r", "h", "g", "g", "p") + " " + alias, []string{alias}
	}
	n := 1 + g.IntN(tables-1)
	left, leftAliases := g.from(n)
	right, rightAliases := g.from(tables - n)
	aliases = slices.Concat(leftAliases, rightAliases)
	on := g.column(leftAliases) + " = " + g.column(rightAliases) + g.maybe(func() string { return g.pick(" AND ", " AND ", " OR ") + g.condition(aliases, 0) })
	return "(" + left + g.pick(" JOIN ", " LEFT JOIN ", " RIGHT JOIN ") + right + " ON " + on + ")", aliases
}

func (g *routeGenerator) query() string {
	from, aliases := g.from(1 + g.IntN(3))
	return "SELECT " + strings.Join(aliases, ".n, ") + ".n FROM " + from + " WHERE " + g.condition(aliases, 2) +
		g.maybe(func() string { return " AND " + g.condition(aliases, 0) })
}

func TestGeneratedJoinsAndFilters(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w := s.cluster(t, `m1: {key: k, algorithm: mod}
			m2: {key: k, algorithm: mod}
			r: {key: k, algorithm: range, ranges: [{below: 0, shard: s3}, {below: 3, shard: s1}, {below: 7, shard: s0}, {shard: s1}]}
			h: {key: k, algorithm: hash}
			g: {global: true}
			p: {shard: s2}`).serve().twin()
		g := &routeGenerator{generator: generator{Rand: rand.New(rand.NewPCG(*seed, 0))}}
		for _, table := range []string{"m1", "m2", "r", "h", "g", "p"} {
			var rows []string
			for n := range 16 {
				rows = append(rows, fmt.Sprintf("(%d, %s, %s)", n, g.value(), g.value()))
			}
			w.same("CREATE TABLE "+table+" (n INT, k INT, v INT)", "INSERT INTO "+table+" VALUES "+strings.Join(rows, ", "))
		}
		for range 1500 * *rounds {
			sql, args := g.statement(g.query)
			w.check(sql, false, args)
		}
		for range 200 * *rounds {
			table := g.pick("m1", "r", "h")
			sql, args := g.statement(func() string {
				return g.pick("DELETE FROM "+table, "UPDATE "+table+" SET v = 1") + " WHERE " + g.condition([]string{table}, 0) + g.pick(" OR ", " AND ") + g.condition([]string{table}, 0)
			})
			w.same("BEGIN")
			if w.check(sql, false, args) {
				w.same("SELECT * FROM " + table)
			}
			w.same("ROLLBACK")
		}
		w.same("CREATE TEMPORARY TABLE keeps_its_connections (id INT)", committedReads, "BEGIN") // so each shard gets one query for a gather
		for range 500 * *rounds {
			sql, args := g.statement(g.query)
			w.check(sql, false, args)
		}
		w.answered(0.5)
	})
}

// alike checks that statements have the server's outcome, which may be an error other than one of syntax.
func (w *twin) alike(statements ...string) {
	w.Helper()
	for _, sql := range statements {
		if grade, err := w.Compare(sql, strings.Contains(sql, "ORDER BY"), nil); grade.Verdict != "same" || errorNumber(err) == 1064 {
			w.Errorf("%s: %s %s (the server: %v)", sql, grade.Verdict, grade.Detail, err)
		}
	}
}
