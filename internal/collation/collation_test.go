package collation

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"testing"
)

// A change to a table would move stored rows. Only a new table may change this list.
func TestTheTablesAreFrozen(t *testing.T) {
	want := map[string]string{
		"tables/ascii_general_ci.txt.gz":       "475fb8cf307563a2",
		"tables/gbk_chinese_ci.txt.gz":         "39a4ff3f7346a639",
		"tables/latin1_bin.txt.gz":             "23634ada17a9e9c9",
		"tables/latin1_general_ci.txt.gz":      "3be15b4062e9727b",
		"tables/latin1_general_cs.txt.gz":      "1cd95a66246a3a9a",
		"tables/latin1_swedish_ci.txt.gz":      "185c2db9a8c175a8",
		"tables/utf8mb4_0900_ai_ci.txt.gz":     "51eacc985803c8f7",
		"tables/utf8mb4_general_ci.txt.gz":     "a57ab9249091e3b2",
		"tables/utf8mb4_uca1400_ai_ci.txt.gz":  "d0f1adf6e7e0c96d",
		"tables/utf8mb4_unicode_520_ci.txt.gz": "01296702e47c8b29",
		"tables/utf8mb4_unicode_ci.txt.gz":     "426619c462195f21",
	}
	paths, err := fs.Glob(tables, "tables/*")
	if err != nil || len(paths) != len(want) {
		t.Fatalf("found %v: %v", paths, err)
	}
	for _, path := range paths {
		if got := fmt.Sprintf("%.8x", sha256.Sum256(must(tables.ReadFile(path)))); got != want[path] {
			t.Errorf("%s has the digest %s; want %s", path, got, want[path])
		}
	}
}

func TestTextOutsideTheCharacterSetHasNoKey(t *testing.T) {
	for name, text := range map[string]string{"latin1_swedish_ci": "中", "utf8mb3_general_ci": "🙂", "ascii_bin": "é", "utf8mb4_bin": "\xff"} {
		if _, ok := Named(name).AppendCanonical(nil, []byte(text)); ok {
			t.Errorf("%s accepts %q", name, text)
		}
	}
}
