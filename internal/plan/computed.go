package plan

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Computed is an expression that a filter compares a key with, and that has one value throughout the statement.
// A server must tell that value before the filter can narrow the route.
type Computed struct {
	Value sqltext.Span
	Key   *schema.Column
}

// The columns that KeyQuestion has for each value.
const (
	typeCell = iota // always NULL
	bytesCell
	collationCell
	coercibilityCell
	cellsPerValue
)

// maxComputedBytes is more than any key has.
const maxComputedBytes = 4096

// KeyQuestion returns the query for a route's computed values.
func (r *Route) KeyQuestion() (t Template) {
	lead := "SELECT "
	for _, c := range r.Computed {
		value := Wrap("(", Source(c.Value), ")")
		t = Join(t, Wrap(lead+"IF(FALSE, ", value, ", NULL), "), Wrap("LEFT(CAST(", value, fmt.Sprintf(" AS BINARY), %d), ", maxComputedBytes)),
			Wrap("CAST(COLLATION", value, " AS BINARY), "), Wrap("COERCIBILITY", value, ""))
		lead = ", "
	}
	return Join(t, SQL(" LIMIT 1"))
}

// NeedsKeys reports whether a route has computed values, and leads to several sites without them.
func (b *Binding) NeedsKeys(r *Route) bool {
	return r.Computed != nil && len(b.Sites(r)) > 1
}

// LearnKeys takes the answer to KeyQuestion, in the text protocol or the binary one. It holds until the next Bind.
func (b *Binding) LearnKeys(r *Route, row []wire.Value) {
	b.computed, b.lists = map[sqltext.Span]schema.Constant{}, nil
	for i, c := range r.Computed {
		b.computed[c.Value] = computedConstant(c.Key, row[i*cellsPerValue:])
	}
}

// computedConstant returns the literal that a key compares with as it does with a computed value, or an Unknown.
func computedConstant(key *schema.Column, cells []wire.Value) schema.Constant {
	raw := cells[bytesCell].Data
	switch {
	case cells[bytesCell].Null:
		return schema.Constant{Kind: schema.Null}
	case len(raw) == maxComputedBytes:
		return schema.Constant{}
	}
	switch kind := cells[typeCell].Type; kind {
	case mysql.MYSQL_TYPE_TINY, mysql.MYSQL_TYPE_SHORT, mysql.MYSQL_TYPE_INT24, mysql.MYSQL_TYPE_LONG, mysql.MYSQL_TYPE_LONGLONG, mysql.MYSQL_TYPE_NEWDECIMAL:
		return integerConstant(raw)
	case mysql.MYSQL_TYPE_DATE, mysql.MYSQL_TYPE_DATETIME:
		if moment, ok := wire.ParseMoment(raw); ok {
			return timeConstant(moment, kind == mysql.MYSQL_TYPE_DATE)
		}
	case mysql.MYSQL_TYPE_STRING, mysql.MYSQL_TYPE_VAR_STRING, mysql.MYSQL_TYPE_VARCHAR,
		mysql.MYSQL_TYPE_TINY_BLOB, mysql.MYSQL_TYPE_BLOB, mysql.MYSQL_TYPE_MEDIUM_BLOB, mysql.MYSQL_TYPE_LONG_BLOB:
		_, coercibility := cells[coercibilityCell].Integer()
		return computedString(key, bytes.Clone(raw), string(cells[collationCell].Data), coercibility)
	}
	return schema.Constant{}
}

func computedString(key *schema.Column, raw []byte, collation string, coercibility uint64) schema.Constant {
	const ofAColumn = 2 // a value with no more than this may impose its own collation
	charset, _, _ := strings.Cut(collation, "_")
	switch {
	case key.Collation != "" && collation != key.Collation && coercibility <= ofAColumn:
	case charset == "binary":
		return schema.Constant{Kind: schema.Binary, Bytes: raw}
	case strings.HasPrefix(charset, "utf8") && utf8.Valid(raw), (charset == "latin1" || charset == "ascii") && sqltext.IsASCII(raw):
		return schema.Constant{Kind: schema.Text, Bytes: raw}
	}
	return schema.Constant{}
}
