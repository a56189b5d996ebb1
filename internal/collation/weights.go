package collation

import (
	"compress/gzip"
	"embed"
	"encoding/hex"
	"fmt"
	"io"
	"sort"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Each line of a table is a run of characters, in hexadecimal: the first, the
// last, the step and the first one's weight. From one character to the next, the
// last byte of the weight rises by the step. Characters in no run are not in the
// character set. A line that starts with = is a contraction: its UTF-8, and its weight.
//
//go:embed tables/*.txt.gz
var tables embed.FS

// A table has the weights of a collation.
type table struct {
	weights      weights
	contractions contractions
}

type run struct {
	first, last rune
	step        byte
	weight      []byte
}

// weights are those of single characters. The nil list weighs a character as its own UTF-8.
type weights []run

func (w weights) append(dst []byte, r rune) ([]byte, bool) {
	if w == nil {
		return utf8.AppendRune(dst, r), true
	}
	i := sort.Search(len(w), func(i int) bool { return w[i].last >= r })
	if i == len(w) || w[i].first > r {
		return dst, false
	}
	dst = append(dst, w[i].weight...)
	if w[i].step != 0 {
		dst[len(dst)-1] += w[i].step * byte(r-w[i].first)
	}
	return dst, true
}

// loadTable panics on a fault, as only a damaged binary can have one.
func loadTable(name string) *table {
	file := must(tables.Open("tables/" + name + ".txt.gz"))
	text := must(io.ReadAll(must(gzip.NewReader(file))))
	number := func(digits string) rune { return rune(must(strconv.ParseInt(digits, 16, 32))) }
	t := &table{}
	for line := range strings.Lines(string(text)) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), " ")
		if fields[0] == "=" {
			t.contractions = t.contractions.with(contraction{must(hex.DecodeString(fields[1])), must(hex.DecodeString(fields[2]))})
		} else {
			t.weights = append(t.weights, run{number(fields[0]), number(fields[1]), byte(number(fields[2])), must(hex.DecodeString(fields[3]))})
		}
	}
	return t
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Errorf("reading an embedded weight table: %w", err))
	}
	return value
}
