package sqltext

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
)

var (
	onMySQL   = Dialect{Version: 80402}
	onMariaDB = Dialect{Version: 101106, MariaDB: true}
)

func with(mode Mode) Dialect { return Dialect{Version: 80402, Mode: mode} }

func read(text string, d Dialect) (*Statement, error) {
	s := &Statement{}
	return s, s.Read([]byte(text), d)
}

// describe writes each token as a letter for its kind, and its text.
func describe(s *Statement) string {
	var parts []string
	for _, t := range s.Tokens {
		parts = append(parts, fmt.Sprintf("%c:%s", "-wq.uvh?insxbr"[t.Kind], s.Bytes(t)))
	}
	return strings.Join(parts, " ")
}

func TestTokens(t *testing.T) {
	for _, c := range []struct {
		dialect    Dialect
		text, want string
	}{
		{onMySQL, "1 1.5 .5 1e3 1.e-3 1a 0x1F 0x1G 0b10 x'1f' B'1' t.1e3 t .5",
			"i:1 n:1.5 n:.5 n:1e3 n:1.e-3 w:1a x:0x1F w:0x1G b:0b10 x:x'1f' b:B'1' w:t .:. w:1e3 w:t n:.5"},
		{onMySQL, "a<=>b->>c--1 -- x\n#y\n/* z */;;", "w:a .:<=> w:b .:->> w:c .:- .:- i:1"},
		{onMySQL, "@a.b @'x y' @@global.`m` ?", "u:@a.b u:@'x y' v:@@global.`m` ?:?"},
		{onMySQL, `'a\'' 'b''c' "d" ` + "`e``\\`", `s:'a\'' s:'b''c' s:"d" q:` + "`e``\\`"},
		{with(NoBackslashEscapes | ANSIQuotes), `'a\' "b\"`, `s:'a\' q:"b\"`},
		{with(GBK), "'\x95\\' \x95`", "s:'\x95\\' w:\x95`"},
		{onMySQL, "/*!a*/ /*!50700 b*/ /*!99999 c /* d */ e*/ /*M! f*/ /*T! g*/ /*!080000 h*/ /*!1 i*/", "w:a w:b w:h i:1 w:i"},
		{onMariaDB, "/*!50000 a*/ /*!50700 b*/ /*M!50700 c*/ /*!100500 d*/ /*M!999999 e*/", "w:a w:c w:d"},
		{onMySQL, "SELECT /*+ ' */ a /*+ h */", "w:SELECT w:a"},
		{onMySQL, "INSERT t (a) VALUES (1, -?), (NULL, UNHEX('a')) AS n", "w:INSERT w:t .:( w:a .:) w:VALUES r:(1, -?), (NULL, UNHEX('a')) w:AS w:n"},
		{onMySQL, "INSERT t VALUES (1), (NOW())", "w:INSERT w:t w:VALUES .:( i:1 .:) .:, .:( w:NOW .:( .:) .:)"},
		{onMySQL, "INSERT t VALUES /*!(1), (*/a)", "w:INSERT w:t w:VALUES .:( i:1 .:) .:, .:( w:a .:)"},
		{onMySQL, "INSERT t SET a = VALUES(1)", "w:INSERT w:t w:SET w:a .:= w:VALUES .:( i:1 .:)"},
	} {
		if s, err := read(c.text, c.dialect); err != nil || describe(s) != c.want {
			t.Errorf("%s:\n got %s, %v\nwant %s", c.text, describe(s), err, c.want)
		}
	}
}

func TestShapes(t *testing.T) {
	for pair, same := range map[[2]string]bool{
		{"SELECT 1, 'a' FROM t", "/* c */ SELECT 22,\n'bb'  FROM t"}:       true,
		{"INSERT t VALUES (1)", "INSERT t VALUES (2, 'a'), (3, NULL)"}:     true,
		{"SELECT 1", "SELECT '1'"}:                                         false,
		{"SELECT COUNT(*)", "SELECT COUNT (*)"}:                            false,
		{"SELECT /*+ a */ 1", "SELECT /*+ b */ 1"}:                         false,
		{"SELECT 1 /*!50000 FROM t*/", "SELECT 1 /*!90000 FROM t*/"}:       false,
		{"INSERT t VALUES (1)", "INSERT t VALUES (1), ((SELECT 1))"}:       false,
		{"INSERT t VALUES (1)", "INSERT t VALUES (1), (LAST_INSERT_ID())"}: false,
	} {
		a, _ := read(pair[0], onMySQL)
		b, _ := read(pair[1], onMySQL)
		if bytes.Equal(a.Shape, b.Shape) != same {
			t.Errorf("%q: want the same shape to be %t", pair, same)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{"SELECT 'a\\'', `b`, 1e3 /*!50000 , @@x */ -- c", "INSERT t VALUES (1, (2)), (?, x'00') /*+ h */", "\x95\\'"} {
		f.Add(seed, uint16(0))
		f.Add(seed, uint16(GBK|NoBackslashEscapes))
	}
	f.Fuzz(func(t *testing.T, text string, mode uint16) {
		d := with(Mode(mode))
		if quoted, err := read(string(d.AppendQuoted(nil, []byte(text))), d); err != nil || len(quoted.Tokens) != 1 || quoted.Name(0) != text {
			t.Fatalf("quoting does not keep it text: %s, %v", describe(quoted), err)
		}
		s, err := read(text, d)
		if err != nil || len(s.Tokens) == 0 {
			return
		}
		// What is sent on has no version comments left, so any server reads it alike.
		d.Version, d.MariaDB = 999999, true
		if again, err := read(string(s.Text), d); err != nil || !slices.Equal(again.Tokens, s.Tokens) || !slices.Equal(again.Markers, s.Markers) {
			t.Fatalf("read as %s, but sent on as %s, %v", describe(s), describe(again), err)
		}
		for i, token := range s.Tokens {
			s.Name(i)
			if token.Start >= token.End || token.Start < s.At(i-1).End {
				t.Fatalf("token %d is out of place in %s", i, describe(s))
			}
		}
	})
}

func TestTheHintPrimary(t *testing.T) {
	for text, want := range map[string]string{
		"SELECT /*+ PRIMARY */ 1":               "true SELECT 1",
		"/*+primary*/SELECT 1":                  "true SELECT 1",
		"SELECT /*+ BKA(t) PRIMARY\n*/ 1":       "true SELECT /*+ BKA(t) */ 1",
		"SELECT /*+ INDEX(t PRIMARY) */ 1":      "false SELECT /*+ INDEX(t PRIMARY) */ 1",
		"SELECT /* PRIMARY */ '/*+ PRIMARY */'": "false SELECT /* PRIMARY */ '/*+ PRIMARY */'",
		"SELECT /*+*/ 1":                        "false SELECT /*+*/ 1",
	} {
		var s Statement
		err := s.Read([]byte(text), Dialect{})
		if got := fmt.Sprint(s.WantsPrimary, " ", strings.Join(strings.Fields(string(s.Text)), " ")); got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", text, got, err, want)
		}
	}
}
