// Package sqltext splits SQL into tokens as the server would, without parsing it.
//
// Tokens are positions in the client's own text, so that the SQL for a shard can
// be spliced from it. Version comments are resolved by blanking them in that
// text: a server never runs anything that the tokens do not show.
package sqltext

import (
	"strings"
)

// Kind classifies a token.
type Kind uint8

// The kinds of token. Those from Integer on stand for data, and are left out of a statement's Shape.
const (
	End Kind = iota
	Word
	QuotedName
	Symbol
	UserVariable
	SystemVariable
	Hint
	Marker // the ? of a prepared statement

	Integer
	Number // with a point or an exponent
	String
	Hex
	Bits
	Rows // all the rows of an INSERT, when they need no planning
)

// Token is a range of a statement's text.
type Token struct {
	Kind       Kind
	Start, End int32
}

// Span is the tokens from one index up to, but without, another.
type Span struct{ From, To int }

// Empty reports whether the span has no tokens.
func (s Span) Empty() bool { return s.From >= s.To }

// Contains reports whether other lies within s.
func (s Span) Contains(other Span) bool { return s.From <= other.From && other.To <= s.To }

// Mode is the set of session settings that change how SQL is read or planned.
type Mode uint16

// The bits of a Mode. Most are named after a word of sql_mode.
const (
	ANSIQuotes Mode = 1 << iota
	NoBackslashEscapes
	PipesAsConcat
	HighNotPrecedence
	NoAutoValueOnZero
	OnlyFullGroupBy
	Strict
	IgnoreSpace      // a function's name may stand apart from its parenthesis
	GBK              // the second byte of a character may look like a backslash or a backtick
	UTF8             // names are in the catalog's character set
	UTF8MB3          // and that has no characters of four bytes
	ConvertsLiterals // to another character set than the client's
	SimultaneousAssignment
)

// Dialect is all that decides how a text is split into tokens.
type Dialect struct {
	Mode    Mode
	Version int // as in a version comment: 80402 for 8.4.2
	MariaDB bool
}

// ParseMode reads the value of sql_mode as a server reports it.
func ParseMode(sqlMode string) Mode {
	bits := map[string]Mode{
		"ANSI_QUOTES": ANSIQuotes, "NO_BACKSLASH_ESCAPES": NoBackslashEscapes, "PIPES_AS_CONCAT": PipesAsConcat,
		"HIGH_NOT_PRECEDENCE": HighNotPrecedence, "NO_AUTO_VALUE_ON_ZERO": NoAutoValueOnZero, "ONLY_FULL_GROUP_BY": OnlyFullGroupBy,
		"STRICT_TRANS_TABLES": Strict, "STRICT_ALL_TABLES": Strict, "IGNORE_SPACE": IgnoreSpace, "SIMULTANEOUS_ASSIGNMENT": SimultaneousAssignment,
	}
	var mode Mode
	for word := range strings.SplitSeq(sqlMode, ",") {
		mode |= bits[word]
	}
	return mode
}

// EqualWord reports whether text is the given word, in any letter case. word is in upper case.
func EqualWord(text []byte, word string) bool {
	if len(text) != len(word) {
		return false
	}
	for i, c := range text {
		if upper(c) != word[i] {
			return false
		}
	}
	return true
}

func upper(c byte) byte {
	if 'a' <= c && c <= 'z' {
		return c - 'a' + 'A'
	}
	return c
}
