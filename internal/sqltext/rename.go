package sqltext

import "strings"

// Rename gives each name of a statement another, in the same quotes. An empty one removes it.
// It copies from the original, which has the comments that reading blanks out.
func (s *Statement) Rename(original string, newName func(token int) string) string {
	var text []byte
	var done int32
	for i, t := range s.Tokens {
		if !s.IsName(i) {
			continue
		}
		switch name, quote := newName(i), string(s.Text[t.Start]); {
		case name == s.Name(i):
			continue
		case name == "":
			text = append(text, original[done:s.Tokens[i-1].End]...)
		case t.Kind == QuotedName:
			text = append(append(text, original[done:t.Start]...), quote+strings.ReplaceAll(name, quote, quote+quote)+quote...)
		default:
			text = append(append(text, original[done:t.Start]...), name...)
		}
		done = t.End
	}
	return string(append(text, original[done:]...))
}
