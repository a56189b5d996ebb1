package sqldiff

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A kind says what a statement may change. Cases run in this order.
type kind int

const (
	readsOnly kind = iota
	changesData
	changesSchema
)

type statement struct {
	sql      string
	ordered  bool // row order is compared
	fails    bool // MySQL answers with an error
	prepared bool
	args     []any
}

// insertID is an argument that stands for the id in the connection's latest
// OK packet that carried one.
type insertID struct{}

type testCase struct {
	name       string
	only       string // "mysql" or "mariadb", if the case is for that server alone
	statements []statement
	kind       kind
	tables     []*table // the tables of the set that the case names
	scratch    []string // DROP statements for whatever the case creates
}

type table struct {
	name    string
	create  string
	inserts []string
	autoInc string // the AUTO_INCREMENT column, if any
	initial result // the rows before any case has run
}

type corpus struct {
	tables []*table
	cases  []*testCase
}

var (
	verbRE    = regexp.MustCompile(`(?s)^(?:\s|\(|/\*.*?\*/|(?:#|-- )[^\n]*\n)*(\w+)`)
	cteDMLRE  = regexp.MustCompile(`(?i)\)\s*(UPDATE|DELETE)\s`)
	createRE  = regexp.MustCompile("(?i)^CREATE (?:OR REPLACE )?(TABLE|VIEW) (?:IF NOT EXISTS )?`?(\\w+)")
	renameRE  = regexp.MustCompile("(?i)\\bRENAME (?:TABLE \\S+ )?TO `?(\\w+)")
	insertRE  = regexp.MustCompile("^INSERT INTO `?(\\w+)")
	autoIncRE = regexp.MustCompile("(?m)^\\s*`?(\\w+)`? .*AUTO_INCREMENT")
	wordRE    = regexp.MustCompile(`\w+`)
)

func (s statement) verb() string {
	m := verbRE.FindStringSubmatch(s.sql)
	if m == nil {
		return ""
	}
	if dml := cteDMLRE.FindStringSubmatch(s.sql); dml != nil && strings.EqualFold(m[1], "WITH") {
		m = dml
	}
	return strings.ToUpper(m[1])
}

func (s statement) kind() kind {
	switch s.verb() {
	case "INSERT", "REPLACE", "UPDATE", "DELETE", "TRUNCATE":
		return changesData
	case "CREATE", "ALTER", "DROP", "RENAME":
		return changesSchema
	}
	return readsOnly
}

// countsRows reports whether the statement's affected-row count is part of its
// answer. The count of a schema change only reflects how the server made it.
func (s statement) countsRows() bool { return s.kind() == changesData }

func isServer(name string) bool { return name == "mysql" || name == "mariadb" }

func readCorpus(dir string) (*corpus, error) {
	c := &corpus{}
	if err := c.readTables(dir); err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	files, err := filepath.Glob(filepath.Join(dir, "*.sql"))
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		category := strings.TrimSuffix(filepath.Base(file), ".sql")
		if category == "schema" || category == "data" {
			continue
		}
		cases, err := readFile(file)
		if err != nil {
			return nil, err
		}
		for _, tc := range cases {
			if tc.name == "" || seen[tc.name] || len(tc.statements) == 0 {
				return nil, fmt.Errorf("%s.sql: case %q is unnamed, repeated or empty", category, tc.name)
			}
			seen[tc.name] = true
			if isServer(category) {
				tc.only = category
			}
			c.describe(tc)
			c.cases = append(c.cases, tc)
		}
	}
	slices.SortStableFunc(c.cases, func(a, b *testCase) int { return int(a.kind - b.kind) })
	return c, nil
}

func (c *corpus) readTables(dir string) error {
	for _, file := range []string{"schema.sql", "data.sql"} {
		parts, err := readFile(filepath.Join(dir, file))
		if err != nil {
			return err
		}
		if len(parts) != 1 {
			return fmt.Errorf("%s: want a plain list of statements", file)
		}
		for _, s := range parts[0].statements {
			if m := createRE.FindStringSubmatch(s.sql); m != nil {
				t := &table{name: m[2], create: s.sql}
				if m := autoIncRE.FindStringSubmatch(s.sql); m != nil {
					t.autoInc = m[1]
				}
				c.tables = append(c.tables, t)
			} else if m := insertRE.FindStringSubmatch(s.sql); m != nil && c.table(m[1]) != nil {
				t := c.table(m[1])
				t.inserts = append(t.inserts, s.sql)
			} else {
				return fmt.Errorf("%s: want CREATE TABLE or INSERT INTO, got %.60q", file, s.sql)
			}
		}
	}
	return nil
}

func (c *corpus) table(name string) *table {
	for _, t := range c.tables {
		if t.name == name {
			return t
		}
	}
	return nil
}

// describe works out what a case may change.
func (c *corpus) describe(tc *testCase) {
	for _, s := range tc.statements {
		tc.kind = max(tc.kind, s.kind())
		for _, word := range wordRE.FindAllString(s.sql, -1) {
			if t := c.table(word); t != nil && !slices.Contains(tc.tables, t) {
				tc.tables = append(tc.tables, t)
			}
		}
		if m := createRE.FindStringSubmatch(s.sql); m != nil && c.table(m[2]) == nil {
			tc.scratch = append(tc.scratch, "DROP "+m[1]+" IF EXISTS `"+m[2]+"`")
		}
		if m := renameRE.FindStringSubmatch(s.sql); m != nil && c.table(m[1]) == nil {
			tc.scratch = append(tc.scratch, "DROP TABLE IF EXISTS `"+m[1]+"`")
		}
	}
}

// readFile parses a case file. Statements before the first "-- case:" line
// form a case with no name.
func readFile(path string) ([]*testCase, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var cases []*testCase
	var next statement
	for i, line := range strings.Split(string(text), "\n") {
		line = strings.TrimRight(line, " \t\r")
		if next.sql != "" && strings.HasPrefix(line, "-- case:") {
			return nil, fmt.Errorf("%s:%d: the statement above has no closing semicolon", path, i+1)
		}
		if next.sql == "" && (line == "" || strings.HasPrefix(line, "--")) {
			if name, ok := strings.CutPrefix(line, "-- case:"); ok {
				cases = append(cases, &testCase{name: strings.TrimSpace(name)})
			} else if only, ok := strings.CutPrefix(line, "-- only: "); ok {
				if len(cases) == 0 || !isServer(only) {
					return nil, fmt.Errorf("%s:%d: want mysql or mariadb, within a case", path, i+1)
				}
				cases[len(cases)-1].only = only
			} else if list, ok := strings.CutPrefix(line, "-- args:"); ok {
				next.prepared = true
				if next.args, err = parseArgs(list); err != nil {
					return nil, fmt.Errorf("%s:%d: %w", path, i+1, err)
				}
			}
			next.ordered = next.ordered || line == "-- ordered"
			next.fails = next.fails || line == "-- error"
			continue
		}
		body, done := strings.CutSuffix(line, ";")
		next.sql += body
		if !done {
			next.sql += "\n"
			continue
		}
		if len(cases) == 0 {
			cases = append(cases, &testCase{})
		}
		last := cases[len(cases)-1]
		last.statements = append(last.statements, next)
		next = statement{}
	}
	if next.sql != "" {
		return nil, fmt.Errorf("%s: the last statement has no closing semicolon", path)
	}
	return cases, nil
}

func parseArgs(list string) ([]any, error) {
	dec := json.NewDecoder(strings.NewReader(list))
	dec.UseNumber()
	var args []any
	err := dec.Decode(&args)
	for i := 0; err == nil && i < len(args); i++ {
		args[i], err = parseArg(args[i])
	}
	return args, err
}

func parseArg(arg any) (any, error) {
	switch v := arg.(type) {
	case nil, bool, string:
		return v, nil
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n, nil
		}
		if n, err := strconv.ParseUint(v.String(), 10, 64); err == nil {
			return n, nil
		}
		return v.Float64()
	case map[string]any:
		if digits, ok := v["hex"].(string); ok {
			return hex.DecodeString(digits)
		}
		if v["insert_id"] == true {
			return insertID{}, nil
		}
	}
	return nil, fmt.Errorf("unsupported argument %v", arg)
}
