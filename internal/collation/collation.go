// Package collation reduces text to bytes that are the same for all the strings
// that a collation holds equal, so that they hash to one shard.
//
// The weight tables define where rows are stored. They are frozen: a table may
// be added, but never changed.
package collation

//go:generate go run ./generate

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

// Collation is one that a shard key may have.
type Collation struct {
	highest rune          // the last character of the character set
	table   func() *table // nil where characters are equal only to themselves

	// coarser, unless it is empty, is the collation whose weights are used. It ignores accents
	// and case, so it holds equal all that this one does.
	coarser string
}

const (
	lastOfASCII = utf8.RuneSelf - 1
	lastOfBMP   = 0xffff
)

// Tables that serve several collations.
var (
	ascii      = frozen("ascii_general_ci")
	general    = frozen("utf8mb4_general_ci")
	latin1     = frozen("latin1_swedish_ci")
	latin1Bin  = frozen("latin1_bin")
	unicode400 = frozen("utf8mb4_unicode_ci")
	unicode520 = frozen("utf8mb4_unicode_520_ci")
	unicode900 = frozen("utf8mb4_0900_ai_ci")
	uca1400    = frozen("utf8mb4_uca1400_ai_ci")
)

// ofMySQL holds the collations that MySQL has. MariaDB has them too, but for those of Unicode 9.0.0.
var ofMySQL = map[string]*Collation{
	"ascii_bin":              {highest: lastOfASCII},
	"ascii_general_ci":       {highest: lastOfASCII, table: ascii},
	"gbk_chinese_ci":         {highest: lastOfBMP, table: frozen("gbk_chinese_ci")},
	"latin1_bin":             {highest: lastOfBMP, table: latin1Bin},
	"latin1_general_ci":      {highest: lastOfBMP, table: frozen("latin1_general_ci")},
	"latin1_general_cs":      {highest: lastOfBMP, table: frozen("latin1_general_cs")},
	"latin1_swedish_ci":      {highest: lastOfBMP, table: latin1},
	"utf8mb3_bin":            {highest: lastOfBMP},
	"utf8mb3_general_ci":     {highest: lastOfBMP, table: general},
	"utf8mb3_unicode_520_ci": {highest: lastOfBMP, table: unicode520},
	"utf8mb3_unicode_ci":     {highest: lastOfBMP, table: unicode400},
	"utf8mb4_0900_ai_ci":     {highest: utf8.MaxRune, table: unicode900},
	"utf8mb4_0900_as_ci":     {highest: utf8.MaxRune, table: unicode900, coarser: "utf8mb4_0900_ai_ci"},
	"utf8mb4_0900_as_cs":     {highest: utf8.MaxRune, table: unicode900, coarser: "utf8mb4_0900_ai_ci"},
	"utf8mb4_0900_bin":       {highest: utf8.MaxRune},
	"utf8mb4_bin":            {highest: utf8.MaxRune},
	"utf8mb4_general_ci":     {highest: utf8.MaxRune, table: general},
	"utf8mb4_unicode_520_ci": {highest: utf8.MaxRune, table: unicode520},
	"utf8mb4_unicode_ci":     {highest: utf8.MaxRune, table: unicode400},
}

// ofMariaDB holds those that only MariaDB has. A nopad collation hashes like its padding twin, which holds more strings equal.
var ofMariaDB = func() map[string]*Collation {
	all := map[string]*Collation{}
	for _, name := range []string{
		"ascii_bin", "ascii_general_ci", "latin1_bin", "latin1_swedish_ci", "utf8mb3_bin", "utf8mb3_general_ci", "utf8mb3_unicode_520_ci",
		"utf8mb3_unicode_ci", "utf8mb4_bin", "utf8mb4_general_ci", "utf8mb4_unicode_520_ci", "utf8mb4_unicode_ci",
	} {
		last := strings.LastIndex(name, "_")
		all[name[:last]+"_nopad"+name[last:]] = ofMySQL[name]
	}
	for charset, highest := range map[string]rune{"utf8mb3": lastOfBMP, "utf8mb4": utf8.MaxRune} {
		for _, levels := range []string{"ai_ci", "ai_cs", "as_ci", "as_cs", "nopad_ai_ci", "nopad_ai_cs", "nopad_as_ci", "nopad_as_cs"} {
			all[charset+"_uca1400_"+levels] = &Collation{highest: highest, table: uca1400, coarser: charset + "_uca1400_ai_ci"}
		}
	}
	return all
}()

func frozen(name string) func() *table {
	return sync.OnceValue(func() *table { return loadTable(name) })
}

// Named returns a collation, or nil if a shard key cannot have it.
func Named(name string) *Collation {
	if c := ofMySQL[name]; c != nil {
		return c
	}
	return ofMariaDB[name]
}

// Names lists the collations of MySQL that a shard key may have.
func Names() []string { return slices.Sorted(maps.Keys(ofMySQL)) }

// AppendCanonical appends the weights of UTF-8 text, less those of trailing spaces.
// It reports false if the text is not valid or has a character that the character set lacks.
func (c *Collation) AppendCanonical(dst, text []byte) ([]byte, bool) {
	var t table
	if c.table != nil {
		t = *c.table()
	}
	start := len(dst)
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		if joined := t.contractions.longest(r, text); joined != nil && r <= c.highest {
			dst, text = append(dst, joined.weight...), text[len(joined.text):]
			continue
		}
		ok := r <= c.highest && (r != utf8.RuneError || size > 1)
		if ok {
			dst, ok = t.weights.append(dst, r)
		}
		if !ok {
			return dst, false
		}
		text = text[size:]
	}
	var buffer [4]byte
	space, _ := t.weights.append(buffer[:0], ' ')
	for bytes.HasSuffix(dst[start:], space) {
		dst = dst[:len(dst)-len(space)]
	}
	return dst, true
}

// CanonicalSQL is AppendCanonical as an expression over a value that has this collation.
func (c *Collation) CanonicalSQL(value string) string {
	if c.table == nil {
		return "TRIM(TRAILING X'20' FROM CAST(" + value + " AS BINARY))"
	}
	if c.coarser != "" {
		value += " COLLATE " + c.coarser
	}
	space, _ := c.table().weights.append(nil, ' ')
	return fmt.Sprintf("TRIM(TRAILING X'%x' FROM WEIGHT_STRING(%s))", space, value)
}
