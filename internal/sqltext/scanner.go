package sqltext

import (
	"bytes"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

// Scanner yields the tokens of a text one at a time.
type Scanner struct {
	text    []byte
	dialect Dialect
	pos     int
	last    Token

	inVersionComment bool
	afterQualifier   bool // the last token was the dot of a.b, so digits start a name
	err              error
}

// NewScanner scans text from the given offset. It overwrites the marks of version comments.
func NewScanner(text []byte, offset int, dialect Dialect) Scanner {
	return Scanner{text: text, pos: offset, dialect: dialect}
}

// Err returns the fault that ended the scan early, if any.
func (s *Scanner) Err() error { return s.err }

// Next returns the next token, which is of kind End when there are no more.
func (s *Scanner) Next() Token {
	s.skipBlanks()
	start := s.pos
	kind := s.scan()
	if s.err != nil {
		kind = End
	}
	s.afterQualifier = kind == Symbol && s.text[start] == '.'
	s.last = Token{kind, int32(start), int32(s.pos)}
	return s.last
}

func (s *Scanner) peek(ahead int) byte {
	if s.pos+ahead < len(s.text) {
		return s.text[s.pos+ahead]
	}
	return 0
}

func (s *Scanner) fail(start int) {
	if s.err == nil {
		s.err = SyntaxError(s.text, start)
	}
	s.pos = len(s.text)
}

// SyntaxError is the server's complaint about text from the given offset on.
func SyntaxError(text []byte, offset int) error {
	return wire.Errorf(mysql.ER_PARSE_ERROR, "You have an error in your SQL syntax near '%.80s' at line %d",
		text[offset:], 1+bytes.Count(text[:offset], []byte("\n")))
}

func (s *Scanner) scan() Kind {
	if s.pos >= len(s.text) {
		if s.inVersionComment {
			s.fail(s.pos)
		}
		return End
	}
	switch c := s.text[s.pos]; {
	case isDigit(c) && !s.followsQualifier():
		return s.number()
	case isNamePart(c):
		return s.word()
	case c == '\'' || c == '"' && s.dialect.Mode&ANSIQuotes == 0:
		s.quoted(s.dialect.Mode&NoBackslashEscapes == 0)
		return String
	case c == '`' || c == '"':
		s.quoted(false)
		return QuotedName
	case c == '.' && isDigit(s.peek(1)) && !s.followsName():
		return s.number()
	case c == '@':
		return s.variable()
	case c == '?':
		s.pos++
		return Marker
	case c == '/' && s.peek(1) == '*': // the one comment that skipBlanks leaves
		s.pos = s.commentEnd(s.pos)
		return Hint
	default:
		s.pos += s.symbolLength()
		return Symbol
	}
}

func (s *Scanner) followsQualifier() bool { return s.afterQualifier && int(s.last.End) == s.pos }

func (s *Scanner) followsName() bool { return s.last.Kind == Word && int(s.last.End) == s.pos }

func (s *Scanner) symbolLength() int {
	switch s.text[s.pos] {
	case '<', '>', '!', '&', '|', ':', '-':
		rest := s.text[s.pos:]
		for _, operator := range [...]string{"<=>", "->>", "<=", ">=", "<>", "!=", "<<", ">>", "&&", "||", ":=", "->"} {
			if len(rest) >= len(operator) && string(rest[:len(operator)]) == operator {
				return len(operator)
			}
		}
	}
	return 1
}

func (s *Scanner) word() Kind {
	if c := upper(s.peek(0)); s.peek(1) == '\'' && (c == 'X' || c == 'B') && !s.followsQualifier() {
		start := s.pos
		length := bytes.IndexByte(s.text[start+2:], '\'')
		s.pos += length + 3
		if length < 0 {
			s.fail(start)
		}
		if c == 'X' {
			return Hex
		}
		return Bits
	}
	s.skipName()
	return Word
}

func (s *Scanner) skipName() {
	for s.pos < len(s.text) && isNamePart(s.text[s.pos]) {
		s.pos += s.dialect.charLength(s.text, s.pos)
	}
}

func (s *Scanner) skipWhile(matches func(byte) bool) {
	for s.pos < len(s.text) && matches(s.text[s.pos]) {
		s.pos++
	}
}

// number scans a token that starts with a digit or a point. It may turn out to be a name, such as 1st.
func (s *Scanner) number() Kind {
	kind := Integer
	switch {
	case s.peek(0) == '0' && s.peek(1) == 'x' && isHexDigit(s.peek(2)):
		kind, s.pos = Hex, s.pos+2
		s.skipWhile(isHexDigit)
	case s.peek(0) == '0' && s.peek(1) == 'b' && isBit(s.peek(2)):
		kind, s.pos = Bits, s.pos+2
		s.skipWhile(isBit)
	default:
		s.skipWhile(isDigit)
		if s.peek(0) == '.' {
			kind, s.pos = Number, s.pos+1
			s.skipWhile(isDigit)
		}
		if sign := s.peek(1); upper(s.peek(0)) == 'E' && (isDigit(sign) || (sign == '+' || sign == '-') && isDigit(s.peek(2))) {
			kind, s.pos = Number, s.pos+2
			s.skipWhile(isDigit)
		}
	}
	if kind != Number && isNamePart(s.peek(0)) {
		s.skipName()
		return Word
	}
	return kind
}

func (s *Scanner) quoted(backslashEscapes bool) {
	start, quote := s.pos, s.text[s.pos]
	for i := start + 1; i < len(s.text); {
		switch c := s.text[i]; {
		case c == quote && (i+1 == len(s.text) || s.text[i+1] != quote):
			s.pos = i + 1
			return
		case c == quote || c == '\\' && backslashEscapes:
			i += 2
		default:
			i += s.dialect.charLength(s.text, i)
		}
	}
	s.fail(start)
}

func (s *Scanner) variable() Kind {
	kind := UserVariable
	s.pos++
	if s.peek(0) == '@' {
		kind, s.pos = SystemVariable, s.pos+1
	}
	for s.skipName(); s.peek(0) == '.'; s.skipName() {
		s.pos++
	}
	if before := s.text[s.pos-1]; before == '@' || before == '.' && kind == SystemVariable {
		if c := s.peek(0); c == '`' || c == '"' || c == '\'' {
			isName := c == '`' || c == '"' && s.dialect.Mode&ANSIQuotes != 0
			s.quoted(!isName && s.dialect.Mode&NoBackslashEscapes == 0)
		}
	}
	return kind
}

// charLength is the size of the character at text[i], as far as it matters for finding quotes.
func (d Dialect) charLength(text []byte, i int) int {
	if d.Mode&GBK != 0 && 0x81 <= text[i] && text[i] <= 0xfe && i+1 < len(text) {
		if second := text[i+1]; 0x40 <= second && second <= 0xfe && second != 0x7f {
			return 2
		}
	}
	return 1
}

func isBit(c byte) bool      { return c == '0' || c == '1' }
func isDigit(c byte) bool    { return '0' <= c && c <= '9' }
func isHexDigit(c byte) bool { return isDigit(c) || 'A' <= upper(c) && upper(c) <= 'F' }
func isNamePart(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || isDigit(c) || c == '_' || c == '$' || c >= 0x80
}
