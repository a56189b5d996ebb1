package test

import (
	"database/sql"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var checks = flag.Bool("checks", false, "run CHECK SHARDS after every generated transaction, to find the one that leaves a fault")

// A keyedWorld runs a keyGenerator's statements through the proxy and on the oracle, and compares the tables after each write.
type keyedWorld struct {
	*testing.T
	*keyGenerator
	proxy, oracle *client
	dsns          [2]string // of those
	tally         map[string]int
	otherErrors   int // statements whose error or warnings name other constraints than one server's

	// A failure can be reproduced from these.
	settings  []string
	committed map[*keyedTable][][]any
	sinceThen []keyedStatement
}

// An outcome is what a client sees of a statement.
type outcome struct {
	err      error
	affected int64
	rows     []string // in any order
	warnings []string // each once, since their count may differ
}

func (o outcome) String() string {
	if o.err != nil {
		return o.err.Error()
	}
	return fmt.Sprintf("%d affected, rows %q, warnings %q", o.affected, o.rows, o.warnings)
}

// TestGeneratedKeys runs 500 statements a round on each server.
func TestGeneratedKeys(t *testing.T) {
	const worlds, statements = 2, 250
	onBoth(t, func(t *testing.T, s *site) {
		s.setGlobal(t, "local_infile = ON")
		tally, otherErrors := map[string]int{}, 0
		for world := range uint64(worlds * *rounds) {
			t.Run(fmt.Sprint(world), func(t *testing.T) {
				w := &keyedWorld{T: t, keyGenerator: &keyGenerator{generator: generator{Rand: rand.New(rand.NewPCG(*seed, world))}}, tally: tally}
				g := w.create(s, world%2 == 1)
				admin := g.admin()
				for left := statements; left > 0; {
					left -= w.episode(world%3 == 1)
					if *checks {
						w.checkShards(g.name, admin)
					}
				}
				otherErrors += w.otherErrors
				w.compare(w.tables)
				w.forget()
				w.checkShards(g.name, admin)
			})
		}
		var all, refusals int
		for _, kind := range slices.Sorted(maps.Keys(tally)) {
			t.Logf("%7d %s", tally[kind], kind)
			all += tally[kind]
			if strings.HasPrefix(kind, "refused") {
				refusals += tally[kind]
			}
		}
		t.Logf("of %d statements, %d were refused, and %d named another constraint than one server", all, refusals, otherErrors)
		if refusals > all/50 || otherErrors > 1+all/500 {
			t.Error("those are too many")
		}
	})
}

func (w *keyedWorld) create(s *site, splits bool) *runningProxy {
	w.text, w.splits = keyType{w.pick(textTypes...), textValues}, []string{""}
	if splits {
		w.splits = []string{"", "", "split: 2, ", "split: {tables: 2, key: id, algorithm: mod}, "}
	}
	c := s.cluster(w.T, "")
	params := w.pick("", "", "", "clientFoundRows=true")
	w.settings = []string{"SET SESSION TRANSACTION ISOLATION LEVEL " + w.pick("REPEATABLE READ", "READ COMMITTED") + " /* " + params + " */"}
	w.oracle = connect(w.T, c.oracleDSN())
	for len(w.tables) < worldTables {
		if t := w.newTable(); w.oracle.try(t.create) == nil {
			w.tables, c.tables = append(w.tables, t), c.tables+t.name+": "+t.rule+"\n"
		}
	}
	g := c.serve()
	w.dsns = [2]string{g.dsn(params), c.oracleDSN() + "?" + params}
	w.connect()
	for _, t := range w.tables {
		if err := w.proxy.try(t.create); err != nil {
			w.fail(w.tables, "CREATE TABLE %s: %v", t.name, err)
		}
	}
	return g
}

func (w *keyedWorld) connect() {
	w.proxy, w.oracle = connect(w.T, w.dsns[0]), connect(w.T, w.dsns[1])
	w.proxy.exec(w.settings...)
	w.oracle.exec(w.settings...)
}

// forget starts the script of a failure from the present rows.
func (w *keyedWorld) forget() {
	w.committed, w.sinceThen = map[*keyedTable][][]any{}, nil
	for _, t := range w.tables {
		w.committed[t] = t.rows
	}
}

// episode runs one statement, or some in a transaction or without checks of foreign keys. It returns how many.
func (w *keyedWorld) episode(mayOrphan bool) (count int) {
	w.forget()
	some := func(most int) {
		for range 1 + w.IntN(most) {
			w.run(w.next(w.sinceThen == nil))
			count++
		}
	}
	say := func(sql string) {
		w.run(keyedStatement{sql: sql})
		if strings.HasPrefix(sql, "ROLLBACK") {
			w.compare(w.tables)
		}
	}
	switch n := w.IntN(20); {
	case n == 0 && mayOrphan:
		say("SET foreign_key_checks = 0")
		some(3)
		say("SET foreign_key_checks = 1")
	case n < 4:
		say("BEGIN")
		some(3)
		if w.oneIn(2) {
			say("SAVEPOINT here")
			some(3)
			say("ROLLBACK TO here")
			some(2)
		}
		say(w.pick("COMMIT", "COMMIT", "ROLLBACK"))
	default:
		some(1)
	}
	return count
}

var namesAndNumbers = regexp.MustCompile(`\bt\d\w*|\d+`)

func (w *keyedWorld) run(s keyedStatement) {
	w.sinceThen = append(w.sinceThen, s)
	var changed []*keyedTable
	if s.writes != nil {
		changed = w.downFrom(s.writes)
	}
	got := w.send(w.proxy, s)
	if s.file != "" && got.err != nil { // the driver hangs up then
		if len(w.sinceThen) > 1 {
			w.fail(nil, "LOAD DATA that ignores errors has failed: %v", got.err)
		}
		w.connect()
	}
	if errorNumber(got.err) == refused {
		_, reason, _ := strings.Cut(got.err.Error(), "does not support ")
		w.tally["refused: "+namesAndNumbers.ReplaceAllString(reason, "_")]++
		w.compare(changed)
		return
	}
	want := w.send(w.oracle, s)
	if s.file != "" && want.err != nil {
		w.connect()
	}
	isSame := got.String() == want.String() || s.isUnordered && want.err != nil && errorNumber(got.err) == errorNumber(want.err)
	if !isSame && s.mayBreakSeveral() && got.withoutNames() == want.withoutNames() {
		w.otherErrors++
	} else if !isSame {
		w.report(nil, "wrong outcome\n got %v\nwant %v", got, want) // the world goes on if its tables are still right
	}
	if s.writes != nil || s.reads != nil {
		kind := strings.Fields(s.sql)[0]
		if s.file != "" {
			kind = "LOAD"
		}
		w.tally[fmt.Sprint(kind, " with error ", errorNumber(want.err))]++
	}
	w.compare(changed)
}

// mayBreakSeveral reports whether a statement changes old rows. If that breaks several constraints, the proxy may name any of them.
func (s keyedStatement) mayBreakSeveral() bool {
	return !strings.HasPrefix(s.sql, "INSERT") && s.file == "" || strings.Contains(s.sql, "ON DUPLICATE KEY")
}

var violation = regexp.MustCompile(`^(Error|Warning) (1062|1451|1452|1761) `)

// withoutNames is String, but does not tell which constraints have been broken.
func (o outcome) withoutNames() string {
	if o.err != nil && violation.MatchString(o.err.Error()) {
		return "a violation"
	}
	others := slices.DeleteFunc(slices.Clone(o.warnings), violation.MatchString)
	return fmt.Sprint(outcome{o.err, o.affected, o.rows, others}, len(others) < len(o.warnings))
}

func (w *keyedWorld) send(c *client, s keyedStatement) (o outcome) {
	if s.writes == nil && s.reads != nil {
		var text string
		text, o.err = c.tryText(s.sql, s.args...)
		o.rows = slices.Sorted(strings.SplitSeq(text, "; "))
		return o
	}
	if s.file != "" {
		s.sql = file(w.T, s.file) + s.sql
	}
	var result sql.Result
	if result, o.err = c.conn.ExecContext(w.Context(), s.sql, s.args...); o.err == nil {
		o.affected, _ = result.RowsAffected() // the driver always knows
		warnings := slices.DeleteFunc(strings.Split(c.text("SHOW WARNINGS"), "; "), isAboutTheServer)
		o.warnings = slices.Compact(slices.Sorted(slices.Values(warnings)))
	}
	return o
}

// isAboutTheServer reports whether a warning is that VALUES() is deprecated, or that a statement is unsafe for the binary log.
func isAboutTheServer(warning string) bool {
	return warning == "" || strings.Contains(warning, " 1287 ") || strings.Contains(warning, " 1592 ")
}

func (w *keyedWorld) compare(tables []*keyedTable) {
	for _, t := range tables {
		t.rows = w.rowsOf(w.oracle, t)
		got, want := tuplesOf(w.rowsOf(w.proxy, t)), tuplesOf(t.rows)
		if !slices.Equal(got, want) {
			without := func(some, others []string) []string {
				return slices.DeleteFunc(slices.Clone(some), func(row string) bool { return slices.Contains(others, row) })
			}
			w.fail([]*keyedTable{t}, "wrong rows: %s has %d for %d\n  extra %s\nmissing %s", t.name, len(got), len(want), without(got, want), without(want, got))
		}
	}
}

func (w *keyedWorld) rowsOf(c *client, t *keyedTable) (all [][]any) {
	rows, err := c.conn.QueryContext(w.Context(), "SELECT "+listed(keyedColumns)+" FROM "+t.name+" ORDER BY id, k")
	if err != nil {
		w.fail([]*keyedTable{t}, "reading %s: %v", t.name, err)
	}
	defer rows.Close()
	for rows.Next() {
		cells, targets := make([]sql.NullString, len(keyedColumns)), make([]any, len(keyedColumns))
		for i := range cells {
			targets[i] = &cells[i]
		}
		must(w.T, rows.Scan(targets...))
		row := make([]any, len(cells))
		for i, cell := range cells {
			if n, err := strconv.ParseInt(cell.String, 10, 64); err == nil && keyedColumns[i] != "x" {
				row[i] = n
			} else if cell.Valid {
				row[i] = strings.TrimRight(cell.String, "\x00")
			}
		}
		all = append(all, row)
	}
	must(w.T, rows.Err())
	return all
}

func tuplesOf(rows [][]any) (tuples []string) {
	for _, row := range rows {
		var cells []string
		for _, value := range row {
			cells = append(cells, literalOf(value))
		}
		tuples = append(tuples, "("+strings.Join(cells, ",")+")")
	}
	return tuples
}

// checkShards expects no fault but orphans, in just the tables in which the oracle has some.
func (w *keyedWorld) checkShards(database string, admin *client) {
	want, got := map[string]bool{}, map[string]bool{}
	for _, t := range w.tables {
		for _, r := range t.references {
			query := fmt.Sprintf("SELECT 1 FROM %s c WHERE CONCAT(c.%s) IS NOT NULL AND NOT EXISTS (SELECT 1 FROM %s up WHERE (up.%s) = (c.%s)) LIMIT 1",
				t.name, strings.Join(r.columns, ", c."), r.parent.name, strings.Join(r.parentColumns, ", up."), strings.Join(r.columns, ", c."))
			if r.isDeclared && w.oracle.text(query) != "" {
				want[t.name+" orphan"] = true
			}
		}
	}
	report := admin.text("CHECK SHARDS")
	for _, fault := range regexp.MustCompile(`(?:^|; )`+database+` (\S+ \S+)`).FindAllStringSubmatch(report, -1) {
		got[fault[1]] = true
	}
	if !maps.Equal(got, want) {
		w.fail(w.tables, "CHECK SHARDS says %q; want %v", report, want)
	}
}

func (w *keyedWorld) fail(tables []*keyedTable, format string, args ...any) {
	w.Helper()
	w.report(tables, format, args...)
	w.FailNow()
}

// report gives a script that leads to the fault, unless that depends on entries which earlier statements have left.
func (w *keyedWorld) report(tables []*keyedTable, format string, args ...any) {
	w.Helper()
	var rules, script, statements []string
	for _, s := range w.sinceThen {
		tables = append(tables, s.reads...)
		if s.writes != nil {
			tables = append(tables, w.downFrom(s.writes)...)
		}
		if s.file != "" {
			s.sql = fmt.Sprintf("LOAD DATA LOCAL INFILE /* %q */ %s", s.file, s.sql)
		}
		if len(s.args) > 0 {
			s.sql += " /* prepared with " + tuplesOf([][]any{s.args})[0] + " */"
		}
		statements = append(statements, s.sql)
	}
	fill := []string{"SET foreign_key_checks = 0"}
	for _, t := range w.withParents(tables) {
		rules, script = append(rules, t.name+": "+t.rule), append(script, t.create)
		if rows := w.committed[t]; rows != nil {
			fill = append(fill, "INSERT INTO "+t.name+" ("+listed(keyedColumns)+") VALUES "+listed(tuplesOf(rows)))
		}
	}
	script = slices.Concat(script, fill, []string{"SET foreign_key_checks = 1"}, w.settings, statements)
	w.Errorf("%s\n%s\n%s;\nagain: go test ./test -run '%s$' -seed %d -rounds %d",
		fmt.Sprintf(format, args...), strings.Join(rules, "\n"), strings.Join(script, ";\n"), w.Name(), *seed, *rounds)
}
