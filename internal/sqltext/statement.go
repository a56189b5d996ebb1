package sqltext

import (
	"bytes"
	"cmp"
	"unsafe"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/memory"
	"shardgate/internal/wire"
)

// Limits on one statement. The rows of an INSERT count as one token where they are folded.
const (
	MaxTokens  = 2_000_000
	MaxNesting = 200
)

// Statement is a text and its tokens. Read reuses its memory.
type Statement struct {
	Text    []byte
	Dialect Dialect
	Tokens  []Token
	Hints   []Token // optimizer hints, which are not among Tokens
	Markers []int32 // the offset of every ?, also inside folded rows

	WantsPrimary bool // it had the hint PRIMARY

	// Shape is the same for statements that differ only in data, spacing and comments.
	Shape []byte

	// Memory is where it reserves its tokens, and where whoever plans or binds it reserves. Read leaves it as it is.
	Memory *memory.Account

	rows    int   // that are folded
	refusal error // of Memory, while it is being read
}

// Read splits text into tokens. The statement keeps text, and may blank comments in it.
func (s *Statement) Read(text []byte, dialect Dialect) error {
	_, err := s.read(text, dialect, false)
	return err
}

// ReadFirst is Read for the first of several statements. It returns the others, or nil.
func (s *Statement) ReadFirst(text []byte, dialect Dialect) (rest []byte, err error) {
	return s.read(text, dialect, true)
}

func (s *Statement) read(text []byte, dialect Dialect, splits bool) (rest []byte, err error) {
	*s = Statement{Text: text, Dialect: dialect, Tokens: s.Tokens[:0], Hints: s.Hints[:0], Markers: s.Markers[:0], Shape: s.Shape[:0], Memory: s.Memory}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, errEmpty
	}
	scanner := NewScanner(text, 0, dialect)
	depth := 0
	for t := scanner.Next(); t.Kind != End && s.refusal == nil; t = scanner.Next() {
		if splits && s.IsSymbol(t, ';') && !scanner.inVersionComment && !s.isInsideProgram() {
			s.Text, rest = text[:t.Start], bytes.TrimLeft(text[t.End:], "; \t\r\n")
			if len(rest) == 0 {
				rest = nil
			}
			break
		}
		switch t.Kind {
		case Hint:
			primary, others := takePrimary(s.Bytes(t))
			s.WantsPrimary = s.WantsPrimary || primary
			if others {
				push(s, &s.Hints, t)
				push(s, &s.Shape, s.Bytes(t)...)
			}
			continue
		case Marker:
			push(s, &s.Markers, t.Start)
		case Symbol:
			if text[t.Start] == '(' && depth == 0 && s.awaitsRows() && s.foldRows(&scanner, &t) {
				break
			}
			depth += nestingStep(text[t.Start])
			if depth > MaxNesting {
				return nil, errTooDeep
			}
		}
		if len(s.Tokens) == MaxTokens {
			return nil, errTooLong
		}
		s.add(t)
	}
	for s.Is(len(s.Tokens)-1, ";") {
		s.Tokens = s.Tokens[:len(s.Tokens)-1]
	}
	return rest, cmp.Or(s.refusal, scanner.Err())
}

var (
	errEmpty   = wire.Errorf(mysql.ER_EMPTY_QUERY, "Query was empty")
	errTooDeep = wire.Errorf(mysql.ER_TOO_HIGH_LEVEL_OF_NESTING_FOR_SELECT, "The statement nests parentheses more than %d deep", MaxNesting)
	errTooLong = wire.Errorf(mysql.ER_TOO_BIG_SELECT, "The statement has more than %d tokens; send it in smaller parts", MaxTokens)
)

func nestingStep(symbol byte) int {
	switch symbol {
	case '(':
		return 1
	case ')':
		return -1
	}
	return 0
}

func (s *Statement) add(t Token) {
	const touchesLast = 0x80 // COUNT(*) is not COUNT (*), nor N'a' N 'a'
	tag := byte(t.Kind)
	if n := len(s.Tokens); n > 0 && s.Tokens[n-1].Kind == Word && s.Tokens[n-1].End == t.Start {
		tag |= touchesLast
	}
	const maxLengthBytes = 9
	size := 1
	if t.Kind < Marker {
		size += maxLengthBytes + int(t.End-t.Start)
	}
	if len(s.Tokens) == cap(s.Tokens) && !makeRoom(s, &s.Tokens, min(s.predict(len(s.Tokens), t), MaxTokens-len(s.Tokens))) {
		return
	}
	if len(s.Shape)+size > cap(s.Shape) && !makeRoom(s, &s.Shape, size+s.predict(len(s.Shape), t)) {
		return
	}
	s.Shape = append(s.Shape, tag)
	if t.Kind < Marker {
		s.Shape = append(mysql.AppendLengthEncodedInteger(s.Shape, uint64(t.End-t.Start)), s.Bytes(t)...)
	}
	s.Tokens = append(s.Tokens, t)
}

// predict returns by how much a list that has n elements before token t should grow.
// A long one gets what the rest of the text suggests, since each step would leave the last as garbage.
func (s *Statement) predict(n int, t Token) int {
	const long, mostGrowth = 2048, 32
	if n < long {
		return 1
	}
	rest := float64(len(s.Text)-int(t.End)) / float64(t.End)
	return int(float64(n)*min(1.1*rest, mostGrowth)) + 1
}

// makeRoom reports whether one of the statement's lists can take n more elements. If not, the reading is to end.
func makeRoom[T any](s *Statement, list *[]T, n int) bool {
	if s.refusal == nil {
		*list, s.refusal = memory.Grow(s.Memory, *list, n)
	}
	return s.refusal == nil
}

func push[T any](s *Statement, list *[]T, elements ...T) {
	if makeRoom(s, list, len(elements)) {
		*list = append(*list, elements...)
	}
}

// Size returns the bytes that the text and its tokens take.
func (s *Statement) Size() int {
	return len(s.Text) + cap(s.Shape) + (cap(s.Tokens)+cap(s.Hints))*int(unsafe.Sizeof(Token{})) + cap(s.Markers)*int(unsafe.Sizeof(int32(0)))
}

// Shrink gives back the memory that a large statement took, and forgets the text.
func (s *Statement) Shrink() {
	s.Text = nil
	if cap(s.Tokens) > 4096 || cap(s.Markers) > 4096 || cap(s.Shape) > 64<<10 || cap(s.Hints) > 64 {
		*s = Statement{Memory: s.Memory}
	}
}

// Bytes returns the text of a token.
func (s *Statement) Bytes(t Token) []byte { return s.Text[t.Start:t.End] }

// All spans the whole statement.
func (s *Statement) All() Span { return Span{0, len(s.Tokens)} }

// At returns token i, or a token of kind End if there is none.
func (s *Statement) At(i int) Token {
	if i < 0 || i >= len(s.Tokens) {
		return Token{}
	}
	return s.Tokens[i]
}

// Source returns the text that a span covers.
func (s *Statement) Source(span Span) []byte {
	if span.Empty() {
		return nil
	}
	return s.Text[s.Tokens[span.From].Start:s.Tokens[span.To-1].End]
}

// Is reports whether token i is one of the given symbols or upper-case keywords.
func (s *Statement) Is(i int, words ...string) bool {
	t := s.At(i)
	if t.Kind != Word && t.Kind != Symbol {
		return false
	}
	for _, word := range words {
		if EqualWord(s.Bytes(t), word) {
			return t.Kind == Symbol || !s.isDot(i-1) // after a dot, a keyword is a name
		}
	}
	return false
}

func (s *Statement) isDot(i int) bool {
	return s.At(i).Kind == Symbol && s.Text[s.At(i).Start] == '.'
}

// HasPhrase reports whether the tokens from i on are the given words.
func (s *Statement) HasPhrase(i int, words ...string) bool {
	for n, word := range words {
		if !s.Is(i+n, word) {
			return false
		}
	}
	return true
}

// Skip returns the index after the phrase if it stands at i, and i otherwise.
func (s *Statement) Skip(i int, phrase ...string) int {
	if s.HasPhrase(i, phrase...) {
		return i + len(phrase)
	}
	return i
}

// IsName reports whether token i could name a table or a column.
func (s *Statement) IsName(i int) bool { return s.At(i).Kind == Word || s.At(i).Kind == QuotedName }

// After returns the index after token i or, if that opens parentheses, after they close.
func (s *Statement) After(i int) int {
	for depth := 0; i < len(s.Tokens); {
		if t := s.Tokens[i]; t.Kind == Symbol {
			depth += nestingStep(s.Text[t.Start])
		}
		i++
		if depth <= 0 {
			break
		}
	}
	return i
}

// Inside spans what stands between the parenthesis at i and its partner.
func (s *Statement) Inside(i int) Span { return Span{i + 1, s.After(i) - 1} }

// Find returns the first of the words in span outside parentheses, or span.To.
func (s *Statement) Find(span Span, words ...string) int {
	for i := span.From; i < span.To; i = s.After(i) {
		if s.Is(i, words...) {
			return i
		}
	}
	return span.To
}

// Split cuts a span at the commas that stand outside parentheses.
func (s *Statement) Split(span Span) []Span {
	var items []Span
	if tokens := span.To - span.From; tokens > 1024 { // growing a long list would leave several times its size as garbage
		items = make([]Span, 0, tokens/2+1)
	}
	for !span.Empty() {
		comma := s.Find(span, ",")
		items = append(items, Span{span.From, comma})
		span.From = comma + 1
	}
	return items
}
