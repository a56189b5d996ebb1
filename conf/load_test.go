package conf

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
)

const password = "p@ss:w/ord"

func sample(t testing.TB) string {
	text, err := os.ReadFile("testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("APP_PASSWORD", password)
	return string(text)
}

func load(t *testing.T, text string) (*Config, error) {
	dir := t.TempDir()
	for name, content := range map[string]string{"c.yaml": text, "report.secret": "\ufeffhush\r\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	config, err := Load(filepath.Join(dir, "c.yaml"))
	if err == nil {
		config.Path = strings.TrimPrefix(config.Path, dir)
	}
	return config, err
}

func TestAFileAsPeopleSaveIt(t *testing.T) {
	dsn := func(rest string) Secret { return Secret("app:" + password + "@tcp(127.0.0.1:" + rest) }
	want := &Config{
		Path: "/c.yaml", Listen: "127.0.0.1:3307", HTTP: "127.0.0.1:9307",
		Users: []User{
			{Name: "app", Password: password}, {Name: "report", Password: "hush", ReadOnly: true, Databases: []string{"shop"}},
			{Name: "ops", Password: "${literal} 007", Admin: true},
		},
		Pool: Pool{32, 5 * time.Second}, Limits: Limits{64 << 20, 1 << 30, 20_000, 48, 16_382, 10 * time.Second, 10 * time.Minute, time.Hour},
		Log: Log{"text", time.Second, false}, Shutdown: Shutdown{30 * time.Second}, Merge: Merge{64 << 20, 1000}, Gather: Gather{5000, 1 << 20, 2},
		ReplicaReads: ReplicaReads{2 * time.Second, "session", false}, Transactions: Transactions{"proxy", true, time.Hour},
		Databases: []Database{{
			Name:   "shop",
			Shards: []Shard{{"s0", dsn("3310)/shop_0"), []Secret{dsn("3311)/shop_0")}, 1}, {"s1", dsn("3320)/shop_1"), nil, 2}},
			Tables: []Table{
				{Name: "customers", Key: "id", Algorithm: "mod"},
				{Name: "accounts", Key: "email", Algorithm: "hash", VirtualNodes: 512, LocalUnique: true},
				{Name: "invoices", Key: "id", Algorithm: "range", Ranges: []Range{{"1000", "s0"}, {"", "s1"}}},
				{Name: "events", Key: "at", Algorithm: "range", Ranges: []Range{{"2024-01-01 00:00:00", "s1"}}, UnenforcedForeignKeys: true},
				{Name: "clicks", Key: "user_id", Algorithm: "mod", Split: Split{Algorithm: "hash", Key: "user_id", Name: "clicks_{n}", Tables: 8}}, {Name: "products", Global: true}, {Name: "audit", Shard: "s1"},
			},
		}},
	}
	clean := sample(t)
	for name, text := range map[string]string{
		"clean":        clean,
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"markers":      "---\n" + clean + "---\n",
		"quoted":       strings.NewReplacer(": 32", `: "32"`, "1000", "'1000'", "true", `"true"`, "2024-01-01", `"2024-1-1T00:00"`).Replace(clean),
		"letter case":  strings.NewReplacer("algorithm: mod", "Algorithm: MOD", "users:", "USERS:", "true", "Yes", "shard: s1", "shard: S1", "2s", "2 S").Replace(clean),
		"anchors":      strings.NewReplacer("customers: {", "customers: &mod {", "clicks: {key: user_id, algorithm: mod", "clicks: {<<: *mod, key: user_id").Replace(clean),
	} {
		if got, err := load(t, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	encoded, _ := json.Marshal([]any{want.Users, want.Databases})
	if shown := fmt.Sprintf("%v %+v %#v %s", want, want, want, encoded); strings.Contains(shown, password) {
		t.Errorf("a password shows in %s", shown)
	}
}

func TestEveryMistakeIsReportedAtOnceWithItsLine(t *testing.T) {
	mistakes := []struct{ from, to, want string }{
		{"listen: 127.0.0.1:3307", "listen: 3307", `1: "listen" is "3307"`},
		{"http:", "htp:", `2: unknown key "htp"`},
		{`"${APP_PASSWORD}"}`, `"${UNSET_VARIABLE}"}`, "4: the environment variable UNSET_VARIABLE is not set"},
		{"databases: [shop]", "databases: [shoe]", `5: user "report" may use the database "shoe"`},
		{"admin: true", "admin: maybe", `6: "admin" is "maybe"`},
		{"name: ops", "name: app", `6: there is already a user "app"`},
		{": 32", ": 0", `7: "max_connections" is "0"`},
		{"2s", "2", `8: "max_lag" is "2"`},
		{"snapshots: proxy", "snapshots: proxy, Snapshots: off", `9: transactions has "Snapshots" twice`},
		{"@tcp(127.0.0.1:3311)/shop_0", "@127.0.0.1:3311", `15: "replicas" must look like`},
		{"3320)/shop_1", "3310)/shop_0", "17: 127.0.0.1:3310/shop_0 is already used by shard shop.s0"},
		{"key: id, algorithm: mod", "key: id", `20: table "customers" needs "algorithm"`},
		{"algorithm: hash", "algorithm: mod", `21: "virtual_nodes" applies only to the hash algorithm`},
		{"{shard: s1}]", "{below: 1000, shard: s1}]", "22: the ranges of table \"invoices\" must rise"},
		{"2024-01-01", "01/02/2024", `23: "below" is "01/02/2024"`},
		{"{global: true}", "{global: true, shard: s0}", `25: table "products" must have only one of`},
		{"audit: {shard: s1}", "audit: {shard: s9}", `26: database "shop" has no shard "s9"`},
	}
	text := sample(t)
	for _, m := range mistakes {
		text = strings.Replace(text, m.from, m.to, 1)
	}
	_, err := load(t, text)
	lines := strings.Split(fmt.Sprint(err), "\n")
	if len(lines) != len(mistakes) || strings.Contains(err.Error(), "w/ord") {
		t.Fatalf("got:\n%v", err)
	}
	for i, m := range mistakes {
		if !strings.Contains(lines[i], "c.yaml:"+m.want) {
			t.Errorf("got %s; want %s", lines[i], m.want)
		}
	}
}

func TestFilesThatCannotBeRead(t *testing.T) {
	for text, want := range map[string]string{
		"":                                         "1: the file is empty",
		"users:\n\t- name: a":                      "2: found character that cannot start any token; indent with spaces",
		"users: []\npool:\u00a0{}":                 "2: a no-break space",
		"```yaml\nusers: []":                       "1: found character",
		"just words":                               "1: the file must be a mapping",
		"users: []\n---\nusers: []":                "2: a second YAML document",
		"users: [{name: a, password: *hunter}]":    "put it in quotes",
		"users: [{name: a, password: a,hunter}]":   "1: a user has an unknown key without a value",
		"users:\n- name: a\n  password: !hunter x": `3: "password" starts with !`,
		"users: &a {<<: *a}\npool: &b {<<: *b}":    "aliases expand",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%q: got %v; want %s", text, err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(sample(f))
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(strings.ReplaceAll(text, "file:report.secret", ""), "file") || strings.Contains(strings.ToLower(text), "tls") {
			return // it could name any file on the machine
		}
		if config, err := load(t, text); (config == nil) == (err == nil) || err == nil && (len(config.Users) == 0 || len(config.Databases) == 0) {
			t.Errorf("got %v and %v", config, err)
		}
	})
}

// The error for an unknown key lists the known ones, at whatever level it stands.
func TestTheManualHasEveryKey(t *testing.T) {
	manual, err := os.ReadFile("../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	_, err = load(t, "{x: 1}")
	text := "users: [{x: 1}]\ndatabases: {d: {x: 1, shards: [{x: 1}], tables: {t: {x: 1}, r: {key: k, algorithm: range, split: {x: 1}, ranges: [{x: 1}]}}}}\nx: 1\n"
	listed := regexp.MustCompile(`the keys are (.*)`)
	for key := range strings.SplitSeq(listed.FindStringSubmatch(err.Error())[1], ", ") {
		if key != "users" && key != "databases" {
			text += key + ": {x: 1}\n"
		}
	}
	_, err = load(t, text)
	sections := listed.FindAllStringSubmatch(err.Error(), -1)
	if len(sections) < 16 {
		t.Fatalf("found only %d sections: %v", len(sections), err)
	}
	for _, section := range sections {
		for key := range strings.SplitSeq(section[1], ", ") {
			if !regexp.MustCompile("[`.{ \n]" + key + "[`:]").Match(manual) {
				t.Errorf("the manual lacks the key %s", key)
			}
		}
	}
}
