package schema

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"math/big"
	"strconv"
	"strings"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// MySQL's JSON has more types than its text shows: 19.99 may be a DECIMAL, and "2024-01-01" a DATE. So a document
// is exported as four lines: its own type, the types of its objects' members, those of its arrays' elements, and its text.
// Members and elements go by their numbers under the paths $**.* and $**[*], which take the containers in the
// order of the text, and all the children of one before those of the next. A type that the text implies is left out.
//
// Its literal is a call of JSON_OBJECT or JSON_ARRAY, in which whatever is exact as text stays text.

// exportJSON has @ for the column. Its CONCAT_WS is NULL past max_allowed_packet.
var exportJSON = "IF(@ IS NULL, NULL, IFNULL(CONCAT_WS(_utf8mb4 X'0a', JSON_TYPE(@), " + typesUnder("$**.*") + ", " +
	typesUnder("$**[*]") + ", @), '" + inexact + "'))"

// typesUnder has a COALESCE because JSON_TABLE rejects the bare column of a grouped query.
func typesUnder(path string) string {
	return "(SELECT IFNULL(JSON_OBJECTAGG(n, JSON_TYPE(v)), JSON_OBJECT()) FROM JSON_TABLE(COALESCE(@), _utf8mb4'" + path +
		"' COLUMNS (n FOR ORDINALITY, v JSON PATH _utf8mb4'$')) t WHERE JSON_TYPE(v) NOT IN ('OBJECT', " +
		"'ARRAY', 'STRING', 'INTEGER', 'DOUBLE', 'BOOLEAN', 'NULL'))"
}

// Each subquery in a literal takes a temporary table, and up to 1 MiB of the server's memory, until its statement ends.
const (
	// MaxSubqueries is the count from which a statement of literals should take no further row.
	MaxSubqueries = 64

	maxDocumentSubqueries = 2000
)

// Subqueries returns how many the Literal of an exported value has at most.
func (c *Column) Subqueries(v *wire.Value) (n int) {
	if c.Type != "json" {
		return 0
	}
	types := v.Data[:max(0, bytes.LastIndexByte(v.Data, '\n'))]
	return bytes.Count(types, []byte("TIMESTAMP")) + bytes.Count(types, []byte("BLOB")) + bytes.Count(types, []byte("BIT"))
}

var (
	errJSONTooLong  = errors.New("its text is longer than the server's max_allowed_packet")
	errJSONMistyped = errors.New("the types that the server reports for it do not fit its text")
)

// children numbers the members of a document's objects, or the elements of its arrays.
type children struct {
	types  map[int]string // by number, from 1
	counts []int          // of each container that has yet to be written, in the order of the text
	taken  int
}

// open returns the number of the next container's first child.
func (c *children) open() int {
	first := c.taken + 1
	c.taken, c.counts = c.taken+c.counts[0], c.counts[1:]
	return first
}

// A jsonWriter turns an exported document into SQL.
type jsonWriter struct {
	sql               []byte
	text              []byte
	decoder           *jsontext.Decoder
	members, elements children
	subqueries        int
}

// appendJSON appends an expression of the type JSON for an exported document. An error says why there is none.
func appendJSON(dst, exported []byte) ([]byte, error) {
	lines := bytes.SplitN(exported, []byte("\n"), 4)
	if len(lines) < 4 {
		return nil, errJSONTooLong
	}
	w := &jsonWriter{sql: dst, text: lines[3]}
	if err := errors.Join(json.Unmarshal(lines[1], &w.members.types), json.Unmarshal(lines[2], &w.elements.types), w.countChildren()); err != nil {
		return nil, err
	}
	w.decoder = w.newDecoder()
	isScalar := !bytes.ContainsAny(w.text[:1], "{[")
	if isScalar {
		w.sql = append(w.sql, "JSON_EXTRACT(JSON_ARRAY("...)
	}
	_, err := w.value(string(lines[0]))
	if isScalar {
		w.sql = append(w.sql, "), _utf8mb4'$[0]')"...)
	}
	if err == nil && w.subqueries > maxDocumentSubqueries {
		err = fmt.Errorf("it holds over %d values of the types TIMESTAMP, BIT, BINARY and BLOB", maxDocumentSubqueries)
	}
	return w.sql, err
}

func (w *jsonWriter) newDecoder() *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(w.text), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
}

func (w *jsonWriter) childrenOf(bracket jsontext.Kind) *children {
	if bracket == '{' || bracket == '}' {
		return &w.members
	}
	return &w.elements
}

func (w *jsonWriter) countChildren() error {
	var open []int // the places in counts of the containers around the next token
	for decoder := w.newDecoder(); ; {
		_, tokens := decoder.StackIndex(decoder.StackDepth())
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) && decoder.InputOffset() > 0 {
			return nil
		} else if err != nil {
			return errJSONMistyped // the decoder's own words would quote the value
		}
		switch kind, all := token.Kind(), w.childrenOf(token.Kind()); kind {
		case '{', '[':
			open, all.counts = append(open, len(all.counts)), append(all.counts, 0)
		case '}', ']':
			if kind == '}' {
				tokens /= 2 // names count too
			}
			all.counts[open[len(open)-1]], open = int(tokens), open[:len(open)-1]
		}
	}
}

// value writes the next value, and reports whether a server would make exactly that of its text.
func (w *jsonWriter) value(jsonType string) (isPlain bool, err error) {
	if kind := w.decoder.PeekKind(); kind == '{' || kind == '[' {
		return w.container(kind)
	}
	raw, err := w.decoder.ReadValue()
	switch {
	case err != nil:
		return false, err
	case raw.Kind() == '0':
		return w.number(string(raw), jsonType)
	case jsonType == "" || jsonType == "STRING" || jsonType == "BOOLEAN" || jsonType == "NULL":
		w.scalar(raw)
		return true, nil
	case raw.Kind() != '"':
		return false, errJSONMistyped
	case jsonType == "DATE" || jsonType == "TIME" || jsonType == "DATETIME" || jsonType == "TIMESTAMP":
		return false, w.time(string(raw[1:len(raw)-1]), jsonType)
	}
	return false, w.opaque(string(raw[1 : len(raw)-1]))
}

func (w *jsonWriter) container(bracket jsontext.Kind) (isPlain bool, err error) {
	_, _ = w.decoder.ReadToken() // countChildren has read every token once
	all, textStart, sqlStart := w.childrenOf(bracket), w.decoder.InputOffset()-1, len(w.sql)
	if bracket == '{' {
		w.sql = append(w.sql, "JSON_OBJECT("...)
	} else {
		w.sql = append(w.sql, "JSON_ARRAY("...)
	}
	isPlain = true
	first := all.open()
	for n, end := first, all.taken; n <= end; n++ {
		if n > first {
			w.sql = append(w.sql, ',')
		}
		if bracket == '{' {
			name, _ := w.decoder.ReadValue()
			w.scalar(name)
			w.sql = append(w.sql, ',')
		}
		isChildPlain, err := w.value(all.types[n])
		if err != nil {
			return false, err
		}
		isPlain = isPlain && isChildPlain
	}
	_, _ = w.decoder.ReadToken()
	if isPlain {
		w.sql = append(w.sql[:sqlStart], "JSON_EXTRACT(_utf8mb4"...)
		w.sql = append(appendString(append(w.sql, ' '), w.text[textStart:w.decoder.InputOffset()]), ", _utf8mb4'$'"...)
	}
	w.sql = append(w.sql, ')')
	return isPlain, nil
}

// scalar writes a string, or one of true, false and null, which SQL spells as JSON does.
func (w *jsonWriter) scalar(raw jsontext.Value) {
	switch {
	case raw.Kind() != '"':
		w.sql = append(w.sql, raw...)
	case bytes.ContainsRune(raw, '\\'):
		w.sql = append(appendString(append(w.sql, "JSON_UNQUOTE(_utf8mb4 "...), raw), ')')
	default:
		w.sql = appendString(append(w.sql, "_utf8mb4 "...), raw[1:len(raw)-1])
	}
}

// exactDigits is as many as MySQL's reader of JSON turns into the nearest double. With more, or an exponent, it may miss by one bit.
const exactDigits = 15

func (w *jsonWriter) number(text, jsonType string) (isPlain bool, err error) {
	hasPoint, hasExponent := strings.Contains(text, "."), strings.Contains(text, "e")
	switch {
	case jsonType == "UNSIGNED INTEGER":
		w.sql = append(w.sql, text+"|0"...)
	case jsonType == "DECIMAL" && !hasPoint:
		w.sql = append(w.sql, "ROUND("+text+".0)"...)
	case jsonType == "DECIMAL":
		w.sql = append(w.sql, text...)
	case jsonType != "" && jsonType != "INTEGER" && jsonType != "DOUBLE":
		return false, errJSONMistyped
	case hasExponent:
		w.sql = append(w.sql, text...)
	case hasPoint:
		w.sql = append(w.sql, text+"e0"...)
		return len(strings.TrimPrefix(text, "-")) <= exactDigits+len("."), nil
	default: // a large integer is read from text as an unsigned one
		w.sql = append(w.sql, text...)
		_, err := strconv.ParseInt(text, 10, 32)
		return err == nil, nil
	}
	return false, nil
}

func (w *jsonWriter) time(text, jsonType string) error {
	if strings.Trim(text, "0123456789 :.-") != "" {
		return errJSONMistyped
	}
	const zero, first, last = "0000-00-00 00:00:00.000000", "1970-01-01 00:00:01", "2038-01-19 03:14:08"
	switch jsonType {
	case "TIME":
		const wraps = 32 // where MySQL starts to garble the hours that it puts into JSON
		hours, _, _ := strings.Cut(strings.TrimPrefix(text, "-"), ":")
		if n, _ := strconv.Atoi(hours); n >= wraps {
			return fmt.Errorf("it holds a TIME of %d hours or more, which MySQL cannot put into JSON again", wraps)
		}
	case "DATETIME":
		jsonType = "TIMESTAMP" // as its literal is called
	case "TIMESTAMP":
		if text != zero && (text < first || text >= last) {
			return errors.New("it holds a TIMESTAMP that is out of range in UTC")
		}
		w.typed("TIMESTAMP(6)", "TIMESTAMP '"+text+"'")
		return nil
	}
	w.sql = append(w.sql, jsonType+" '"+text+"'"...)
	return nil
}

// opaque writes bytes, whose text is base64:typeN:DATA, with the protocol's number for the type of the column that they came from.
func (w *jsonWriter) opaque(text string) error {
	number, encoded, _ := strings.Cut(strings.TrimPrefix(text, "base64:type"), ":")
	data, err := base64.StdEncoding.DecodeString(strings.ReplaceAll(encoded, `\n`, ""))
	if err != nil {
		return errJSONMistyped
	}
	const maxBinary, maxBits = 255, 8
	blobs := map[string]string{"249": "TINYBLOB", "250": "MEDIUMBLOB", "251": "LONGBLOB", "252": "BLOB"}
	switch literal := fmt.Sprintf("X'%x'", data); {
	case number == "15":
		w.sql = append(w.sql, "_binary "+literal...)
	case number == "16" && len(data) > 0 && len(data) <= maxBits:
		w.typed(fmt.Sprintf("BIT(%d)", 8*len(data)), new(big.Int).SetBytes(data).String())
	case number == "254" && len(data) <= maxBinary:
		w.typed(fmt.Sprintf("BINARY(%d)", len(data)), literal)
	case blobs[number] != "":
		w.typed(blobs[number], literal)
	default:
		return errors.New("it holds bytes of a type that SQL has no literal for")
	}
	return nil
}

func (w *jsonWriter) typed(columnType, literal string) {
	w.sql = sqltext.AppendTypedJSON(w.sql, columnType, literal)
	w.subqueries++
}
