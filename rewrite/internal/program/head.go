package program

import (
	"cmp"
	"strconv"
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/syntax"
)

// A head is what stands before the body of a program.
type head struct {
	kind       string // "PROCEDURE", "FUNCTION" or "TRIGGER", and empty for a compound statement
	title      string // for messages
	parameters []parameter
	events     sqltext.Span // of a trigger, such as BEFORE INSERT
	table      string       // of a trigger
	body       int          // the first token of that
}

type parameter struct {
	name     int          // its token
	declared sqltext.Span // its type
	isInput  bool         // and nothing else
}

// readHead reads the statement that defines a program, or a compound one.
func readHead(s *syntax.SQL) head {
	kind := s.Program()
	if kind == 0 {
		return head{title: "this compound statement"}
	}
	end := s.EndOfName(s.Skip(kind+1, "IF", "NOT", "EXISTS"))
	h := head{kind: strings.ToUpper(s.Name(kind)), title: "the " + strings.ToLower(s.Name(kind)) + " " + s.Name(end-1), body: s.After(end)}
	if rest := syntax.Span(end, len(s.Tokens)); h.kind == "TRIGGER" {
		h.events = syntax.Span(end, s.Find(rest, "ON"))
		h.table, h.body = s.Name(s.EndOfName(h.events.To+1)-1), s.Find(rest, "ROW")+1
		return h
	}
	for _, item := range s.Split(s.Inside(end)) {
		name := s.Skip(s.Skip(s.Skip(item.From, "IN"), "OUT"), "INOUT")
		h.parameters = append(h.parameters, parameter{name, syntax.Span(name+1, item.To), !s.Mentions(item, "OUT", "INOUT")})
	}
	return h
}

func (h head) refuse(reason string) error {
	return wire.Refuse(h.title, reason, "keep it to the rows of one shard key, or to tables that are whole on one shard, and to reads of global tables")
}

// isRowField reports whether NEW. or OLD. starts at token i.
func isRowField(s *syntax.SQL, i int) bool {
	return s.IsQualifier(i) && (strings.EqualFold(s.Name(i), "NEW") || strings.EqualFold(s.Name(i), "OLD"))
}

// column returns a parameter as a column that is compared with a key, or nil unless the two are compared as the key's own values are.
// charset is that of the program's strings, or empty if it is not known yet.
func (p parameter) column(s *syntax.SQL, key *schema.Column, charset string) *schema.Column {
	c := &schema.Column{Name: s.Name(p.name), Type: strings.ToLower(s.Name(p.declared.From)), Collation: key.Collation, Length: 1}
	c.Unsigned = s.Mentions(p.declared, "UNSIGNED", "ZEROFILL")
	if c.Type == "integer" {
		c.Type = "int"
	}
	if s.Is(p.declared.From+1, "(") {
		c.Length, _ = strconv.Atoi(string(s.Bytes(s.At(p.declared.From + 2)))) // a server checks it
	}
	charset = cmp.Or(p.charset(s), charset)
	if key.Collation == "" && c.KeyKind() == schema.IntegerKey {
		c.Length = 0
	}
	isOtherCharset := key.Collation != "" && charset != "" && !strings.HasPrefix(key.Collation, charset+"_")
	if c.KeyKind() != key.KeyKind() || c.KeyKind() == schema.TimeKey || isOtherCharset {
		return nil
	}
	return c
}

// charset returns the character set that a parameter's type names, in any of the ways to do so, or "".
func (p parameter) charset(s *syntax.SQL) string {
	switch i := s.Find(p.declared, "CHARSET", "SET", "COLLATE", "ASCII", "UNICODE", "BYTE"); {
	case i == p.declared.To:
		return ""
	case s.Is(i, "ASCII"):
		return "latin1"
	case s.Is(i, "UNICODE"):
		return "ucs2"
	case s.Is(i, "BYTE"):
		return "binary"
	default:
		charset, _, _ := strings.Cut(strings.ToLower(s.Name(i+1)), "_")
		return charset
	}
}
