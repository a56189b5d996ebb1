package rewrite

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

var update = flag.Bool("update", false, "rewrite the golden plans")

var (
	mysql84     = sqltext.Dialect{Version: 80402, Mode: sqltext.UTF8 | sqltext.Strict | sqltext.OnlyFullGroupBy}
	mariadb1011 = sqltext.Dialect{Version: 101119, MariaDB: true, Mode: sqltext.UTF8 | sqltext.Strict}
)

const examplesFile = "testdata/plans.txt"

// TestGoldenPlans pins the plans of the statements that testdata/plans.txt lists.
func TestGoldenPlans(t *testing.T) {
	var blocks []string
	for _, line := range exampleLines(t) {
		if line == "" || strings.HasPrefix(line, "#") {
			blocks = append(blocks, line+"\n")
		} else {
			blocks = append(blocks, examples.goldenBlock(line))
		}
	}
	compareWithGolden(t, examplesFile, blocks)
}

// TestGoldenPlansOfTheCorpus pins the plan of each read and write of the corpus, on the tables that its set starts with.
func TestGoldenPlansOfTheCorpus(t *testing.T) {
	readOrWrite := regexp.MustCompile(`(?ms)^(?:SELECT|WITH|TABLE|\(|INSERT|REPLACE|UPDATE|DELETE).*?;$`)
	sets, _ := filepath.Glob("../test/corpus/*/tables.yaml")
	if len(sets) == 0 {
		t.Fatal("found no corpus")
	}
	for _, rules := range sets {
		dir := filepath.Dir(rules)
		set := filepath.Base(dir)
		w := newWorld(set, 4, readFile(t, rules), readFile(t, filepath.Join(dir, "schema.sql")))
		files, _ := filepath.Glob(filepath.Join(dir, "*.sql"))
		var blocks []string
		for _, file := range files {
			if filepath.Base(file) == "data.sql" {
				continue
			}
			for _, statement := range readOrWrite.FindAllString(readFile(t, file), -1) {
				block := w.goldenBlock(strings.TrimSuffix(statement, ";"))
				if !slices.Contains(blocks, block) {
					blocks = append(blocks, block)
				}
			}
		}
		if len(blocks) < 20 {
			t.Fatalf("%s has %d statements", dir, len(blocks))
		}
		compareWithGolden(t, "testdata/corpus/"+set+".txt", blocks)
	}
}

func readFile(t testing.TB, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// exampleLines returns the lines of the examples' file, less the indented answers.
func exampleLines(t testing.TB) (lines []string) {
	for line := range strings.Lines(readFile(t, examplesFile)) {
		if !strings.HasPrefix(line, " ") {
			lines = append(lines, strings.TrimSuffix(line, "\n"))
		}
	}
	return lines
}

func compareWithGolden(t *testing.T, path string, blocks []string) {
	got := strings.Join(blocks, "")
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	want := readFile(t, path)
	for _, block := range blocks {
		if !strings.Contains(want, block) {
			t.Errorf("got:\n%s", block)
		}
	}
	if got != want {
		t.Errorf("%s is out of date; run with -update and read the change", path)
	}
}

// goldenBlock returns a statement, its plan on MySQL, and its plan on MariaDB if that is another.
func (w world) goldenBlock(statement string) string {
	onMySQL, onMariaDB := w.describe(mysql84, statement), w.describe(mariadb1011, statement)
	if onMySQL == onMariaDB {
		return statement + "\n" + onMySQL
	}
	return statement + "\n" + onMySQL + " on MariaDB:\n" + onMariaDB
}

func (w world) describe(dialect sqltext.Dialect, statement string) (text string) {
	rows, err := w.explain(dialect, statement)
	if err != nil {
		return fmt.Sprintf("  error %d: %v\n", wire.Code(err), err)
	}
	for i := 0; i < len(rows); {
		step, shards, sql := rows[i][0], rows[i][1], rows[i][2]
		if i == 0 || step != rows[i-1][0] {
			text += "  " + step + "\n"
		}
		for i++; i < len(rows) && rows[i][0] == step && rows[i][2] == sql; i++ {
			shards += ", " + rows[i][1]
		}
		if sql == statement {
			sql = "(as written)"
		}
		text += "    " + shards + ": " + strings.ReplaceAll(sql, "\n", "\n      ") + "\n"
	}
	return text
}
