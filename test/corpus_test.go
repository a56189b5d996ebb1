package test

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"shardgate/internal/sqldiff"
)

var onlyCases = flag.String("case", "", "grade only the cases of the corpus whose names match this pattern")

func TestCorpus(t *testing.T) {
	t.Parallel()
	sets, err := filepath.Glob("corpus/*/tables.yaml")
	must(t, err)
	if len(sets) == 0 {
		t.Fatal("found no corpus")
	}
	for _, path := range sets {
		dir := filepath.Dir(path)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			onBoth(t, func(t *testing.T, s *site) {
				tables, err := os.ReadFile(path)
				must(t, err)
				rules := strings.TrimPrefix(string(tables), "tables:\n")
				t.Run("unsplit", func(t *testing.T) { runCorpus(t, s, dir, rules) })
				t.Run("split", func(t *testing.T) { runCorpus(t, s, dir, unsplitRule.ReplaceAllString(rules, ": {split: 3, $1")) })
				if filepath.Base(dir) == "shop" { // a move is slow, and the other sets would add little to it
					t.Run("moving", func(t *testing.T) { runCorpusInAMove(t, s, dir, rules) })
				}
			})
		})
	}
}

// unsplitRule matches the rule of a sharded table that has no split of its own.
var unsplitRule = regexp.MustCompile(`(?m): \{(key: (?:[^{\n]|[\[,] ?\{)*)$`)

func runCorpus(t *testing.T, s *site, dir, rules string) {
	judge(t, s, dir, s.namedCluster(t, filepath.Base(dir), rules).serve().loadCorpus(dir))
}

func (g *runningProxy) loadCorpus(dir string) *sqldiff.Set {
	set, err := sqldiff.Load(g.oracleDSN(), g.dsn(), dir)
	must(g.T, err)
	return set
}

// runCorpusInAMove adds a shard, and shifts the ranges, so that all shards have strays on both sides of the switch.
func runCorpusInAMove(t *testing.T, s *site, dir, rules string) {
	c := s.namedCluster(t, filepath.Base(dir), rules)
	g := c.serve()
	set, ops := g.loadCorpus(dir), g.admin()
	c.addShard(s.servers[0])
	g.save(placement{shards: "0*2 1 2 3 4", tables: strings.NewReplacer("shard: s0", "shard: s1", "shard: s1",
		"shard: s4", "shard: s2", "shard: s0").Replace(rules)})
	changeMovingTables := []string{"ddl-existence-errors", "ddl-add-column-sharded", "ddl-add-index-sharded", "ddl-add-column-global", "ddl-truncate-sharded"}
	for _, step := range [][2]string{{"RESHARD START", "ready"}, {"RESHARD SWITCH", "switched"}} {
		ops.exec(step[0])
		ops.reaches(step[1])
		judge(t, s, dir, set, changeMovingTables...)
		ops.reaches(step[1])
	}
}

func judge(t *testing.T, s *site, dir string, set *sqldiff.Set, except ...string) {
	wanted, err := regexp.Compile(*onlyCases)
	must(t, err)
	grades, err := set.Grade(func(name string) bool { return wanted.MatchString(name) && !slices.Contains(except, name) })
	must(t, err)

	refusalLists.Lock()
	defer refusalLists.Unlock()
	path := filepath.Join(dir, "refused.txt")
	text, err := os.ReadFile(path)
	must(t, err)
	list := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	counts := map[string]int{}
	for _, grade := range grades {
		counts[grade.Verdict]++
		i := slices.IndexFunc(list, func(line string) bool { return line == grade.Case || line == grade.Case+" "+string(s.flavor) })
		switch {
		case grade.Verdict == "same" && i < 0:
		case grade.Verdict == "refused" && i >= 0 && strings.Contains(grade.Detail, "Error 1235"):
		case grade.Verdict != "same":
			t.Errorf("%s is %s:\n%s", grade.Case, grade.Verdict, grade.Detail)
		case !*update:
			t.Errorf("%s is no longer refused; run with -update", grade.Case)
		case list[i] == grade.Case:
			list[i] += " " + string(sites[1-slices.Index(sites, s)].flavor)
		default:
			list = slices.Delete(list, i, i+1)
		}
	}
	for _, line := range list {
		if !set.Has(strings.Fields(line)[0]) {
			t.Errorf("%s names %q, which is no case", path, line)
		}
	}
	if *update {
		must(t, os.WriteFile(path, []byte(strings.Join(append(list, ""), "\n")), 0o644))
	}
	t.Logf("%d cases: %v", len(grades), counts)
}

// refusalLists keeps the two flavors from rewriting a list at once.
var refusalLists sync.Mutex
