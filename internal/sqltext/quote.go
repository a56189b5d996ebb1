package sqltext

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strings"
	"unicode/utf8"
)

// QuoteName writes a name so that it stays one name in every sql_mode.
func QuoteName(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// AppendName appends what QuoteName returns.
func AppendName(dst []byte, name string) []byte {
	return append(append(append(dst, '`'), strings.ReplaceAll(name, "`", "``")...), '`')
}

// QuoteText writes UTF-8 text as a literal that means the same in every sql_mode and character set.
func QuoteText(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '\\' }) {
		return "_utf8mb4 " + QuoteBytes([]byte(text))
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

// SystemText writes text with the collation and the coercibility that DATABASE() and USER() have.
func SystemText(text string) string { return "CONCAT(" + QuoteText(text) + ", LEFT(VERSION(), 0))" }

// QuoteBytes writes bytes as a hexadecimal literal.
func QuoteBytes(b []byte) string { return "X'" + hex.EncodeToString(b) + "'" }

// AppendQuoted appends text, which is in the client's character set, as a string literal.
func (d Dialect) AppendQuoted(dst, text []byte) []byte {
	dst = append(dst, '\'')
	for i := 0; i < len(text); {
		if c := text[i]; c == '\'' || c == '\\' && d.Mode&NoBackslashEscapes == 0 {
			dst = append(dst, c)
		}
		n := d.charLength(text, i)
		dst, i = append(dst, text[i:i+n]...), i+n
	}
	return append(dst, '\'')
}

// Name returns what token i says, without its quotes if it has any.
func (s *Statement) Name(i int) string { return string(s.Unquote(s.At(i))) }

// Unquote returns what a name or string says. The result may point into the text.
func (s *Statement) Unquote(t Token) []byte {
	text := s.Bytes(t)
	if t.Kind != String && t.Kind != QuotedName {
		return text
	}
	quote, body := text[0], text[1:len(text)-1]
	escapes := t.Kind == String && s.Dialect.Mode&NoBackslashEscapes == 0
	if bytes.IndexByte(body, quote) < 0 && (!escapes || bytes.IndexByte(body, '\\') < 0) {
		return body
	}
	plain := make([]byte, 0, len(body))
	for i := 0; i < len(body); {
		switch c := body[i]; {
		case c == quote:
			plain, i = append(plain, c), i+2
		case c == '\\' && escapes:
			plain, i = appendEscaped(plain, body[i+1]), i+2
		default:
			n := s.Dialect.charLength(body, i)
			plain, i = append(plain, body[i:i+n]...), i+n
		}
	}
	return plain
}

func appendEscaped(dst []byte, c byte) []byte {
	if c == '%' || c == '_' { // kept for LIKE
		return append(dst, '\\', c)
	}
	if i := strings.IndexByte("0bnrtZ", c); i >= 0 {
		c = "\x00\b\n\r\t\x1a"[i]
	}
	return append(dst, c)
}

// AppendHex appends the bytes of a Hex token, and reports whether it is well formed.
func (s *Statement) AppendHex(dst []byte, t Token) ([]byte, bool) {
	digits := bytes.TrimSuffix(s.Bytes(t)[2:], []byte("'"))
	dst, err := hex.AppendDecode(dst, digits)
	return dst, err == nil
}

// Variable splits a variable token into its scope, such as "session", and its name, both in lower case.
func (s *Statement) Variable(i int) (scope, name string) {
	name = strings.ToLower(strings.TrimLeft(string(s.Bytes(s.Tokens[i])), "@"))
	if before, after, found := strings.Cut(name, "."); found && s.Tokens[i].Kind == SystemVariable {
		scope, name = before, after
	}
	return scope, strings.Trim(name, "`'\"")
}

// IsASCII reports whether text means the same in every character set that a client may use.
func IsASCII(text []byte) bool {
	for _, c := range text {
		if c >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// Misreads reports whether SQL that a server has printed in UTF-8 could mean something else in a statement of this dialect.
func (d Dialect) Misreads(printed []byte) bool {
	isWide := func(r rune) bool { return r >= utf8.RuneError } // or no UTF-8 at all
	switch {
	case d.Mode&NoBackslashEscapes != 0 && bytes.Contains(printed, []byte(`\`)):
		return true
	case d.Mode&UTF8 == 0 || d.Mode&ConvertsLiterals != 0:
		return !IsASCII(printed)
	}
	return d.Mode&UTF8MB3 != 0 && bytes.ContainsFunc(printed, isWide)
}

// NoLimit is the greatest LIMIT or sql_select_limit, which stands for none.
const NoLimit = "18446744073709551615"

// HasSystemVariable reports whether a span names one.
func (s *Statement) HasSystemVariable(span Span) bool {
	return slices.ContainsFunc(s.Tokens[span.From:span.To], func(t Token) bool { return t.Kind == SystemVariable })
}
