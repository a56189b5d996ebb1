package shapes

import (
	"regexp"
	"strings"

	"github.com/pingcap/tidb/pkg/parser"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

const maxTextBytes = 1024

// failedText is text for a statement that no server has accepted. Its quotes may be broken, and its values
// then look like names. So it shows only the words of SQL, and the names that the catalog has.
func failedText(s *sqltext.Statement, catalog *schema.Catalog) string {
	known := map[string]bool{}
	for i := range min(len(s.Tokens), maxTextBytes) {
		if s.IsName(i) {
			noteNames(known, strings.ToLower(s.Name(i)), catalog)
		}
	}
	return text(s, func(i int) bool {
		name := strings.ToLower(s.Name(i))
		return s.Tokens[i].Kind == sqltext.Symbol || s.IsName(i) && (known[name] || keywords[name] || sqltext.FunctionOf([]byte(name)) != sqltext.Unknown)
	})
}

// noteNames notes a name that is a database's or a table's, and that table's columns.
func noteNames(known map[string]bool, name string, catalog *schema.Catalog) {
	if known[name] {
		return
	}
	for _, d := range catalog.Databases {
		known[strings.ToLower(d.Name)] = true
		if t := d.Tables[name]; t != nil && t.Definition != nil {
			known[name] = true
			for _, column := range t.Definition.Columns {
				known[strings.ToLower(column.Name)] = true
			}
		}
	}
}

var keywords = func() map[string]bool {
	all := map[string]bool{}
	for _, keyword := range parser.Keywords {
		all[strings.ToLower(keyword.Word)] = true
	}
	return all
}()

// text returns the start of a statement without its comments, with ? for each value and ... for more of a list.
func text(s *sqltext.Statement, shows func(token int) bool) string {
	var text []byte
	for i := 0; i < len(s.Tokens) && len(text) < maxTextBytes; i++ {
		t := s.Tokens[i]
		if i > 0 && !clings(s, i) {
			text = append(text, ' ')
		}
		switch {
		case t.Kind == sqltext.Rows:
			text = append(text, "(...)"...)
		case t.Kind < sqltext.Marker && shows(i):
			text = append(text, s.Bytes(t)[:min(t.End-t.Start, maxTextBytes)]...)
		case s.HasPhrase(i-2, "IN", "(") && s.Is(i+1, ",", ")"):
			text = append(text, "..."...)
			for s.Is(i+1, ",") && s.At(i+2).Kind >= sqltext.Marker {
				i += 2
			}
		default:
			text = append(text, '?')
		}
	}
	return strings.ToValidUTF8(string(text), "?")
}

// MayHavePassword reports whether a statement's text must not be shown with its values.
func MayHavePassword(s *sqltext.Statement) bool {
	return password.Match(s.Text)
}

var password = regexp.MustCompile(`(?i)passw|identified`)

// clings reports whether a token is written without a space before it.
func clings(s *sqltext.Statement, i int) bool {
	opensCall := s.Is(i, "(") && s.Tokens[i-1].End >= s.Tokens[i].Start
	return opensCall || s.Is(i, ",", ")", ".") || s.Is(i-1, "(", ".")
}
