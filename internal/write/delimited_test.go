package write

import (
	"bufio"
	"strings"
	"testing"

	"shardgate/internal/plan"
)

// Whatever the fields hold, a file that is written as SELECT ... INTO OUTFILE would write it is read back the same. Any other must end.
func FuzzDelimited(f *testing.F) {
	f.Add("a,\"b\r\n", "NULL", true)
	f.Add("\\N", "\"", false)
	f.Fuzz(func(t *testing.T, first, second string, encloses bool) {
		format := plan.LoadFormat{FieldEnd: ",", Escape: `\`, LineEnd: "\r\n"}
		if encloses {
			format.Enclosure = `"`
		}
		open := func(text string) *delimited {
			return &delimited{Reader: bufio.NewReader(strings.NewReader(text)), LoadFormat: format}
		}
		escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, ",", `\,`, "\r", `\r`)
		quote := func(field string) string { return format.Enclosure + escape.Replace(field) + format.Enclosure }
		fields, hadMore, err := open(quote(first)+","+quote(second)+"\r\n").line(nil, 2)
		if err != nil || hadMore || len(fields) != 2 || fields[0].Null || fields[1].Null || string(fields[0].Data) != first || string(fields[1].Data) != second {
			t.Fatalf("got %v, %v, %v", fields, hadMore, err)
		}
		for file, lines := open(first), 0; len(fields) > 0; lines++ {
			fields, _, err = file.line(nil, 2)
			if err != nil || lines > len(first) {
				t.Fatalf("line %d: %v", lines, err)
			}
		}
	})
}
