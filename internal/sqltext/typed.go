package sqltext

import (
	"bytes"
	"fmt"
	"regexp"
)

// AppendTypedJSON appends SQL for the JSON that MySQL makes of a column with the given type and literal.
// No expression has the types TIMESTAMP, BIT, BINARY or BLOB, so the value passes through a table of one cell.
func AppendTypedJSON(dst []byte, columnType, literal string) []byte {
	return fmt.Appendf(dst, "(SELECT CAST(v AS JSON) FROM JSON_TABLE(CAST(%s AS JSON), _utf8mb4'$' COLUMNS (v %s PATH _utf8mb4'$' ERROR ON ERROR)) t)",
		literal, columnType)
}

// typedJSON matches what AppendTypedJSON writes, after its first parenthesis.
var typedJSON = regexp.MustCompile(`^SELECT CAST\(v AS JSON\) FROM JSON_TABLE\(CAST\((?:X|TIMESTAMP )?(?:'[0-9a-f :.-]*'|\d+) AS JSON\), ` +
	`_utf8mb4'\$' COLUMNS \(v [A-Z]+(?:\(\d+\))? PATH _utf8mb4'\$' ERROR ON ERROR\)\) t\)`)

// asConstant makes one token of a constant that starts with the word just scanned: a time's literal, or the query of AppendTypedJSON.
// Any other word is returned as it is.
func (s *Scanner) asConstant(word Token) Token {
	switch text := s.text[word.Start:word.End]; {
	case EqualWord(text, "SELECT"):
		match := typedJSON.Find(s.text[word.Start:])
		if match == nil {
			return word
		}
		s.pos = int(word.Start) + len(match) - len(")")
	case isTimeType(text) && bytes.HasPrefix(s.text[word.End:], []byte(" '")):
		s.Next()
	default:
		return word
	}
	return Token{String, word.Start, int32(s.pos)}
}

func isTimeType(word []byte) bool {
	return EqualWord(word, "DATE") || EqualWord(word, "TIME") || EqualWord(word, "TIMESTAMP")
}
