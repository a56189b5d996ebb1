package collation

import (
	"bytes"
	"unicode/utf8"
)

// A contraction is a few characters that have one weight, as a letter and its accent may.
type contraction struct{ text, weight []byte }

// contractions are listed by their first character.
type contractions map[rune][]contraction

func (all contractions) with(c contraction) contractions {
	if all == nil {
		all = contractions{}
	}
	first, _ := utf8.DecodeRune(c.text)
	all[first] = append(all[first], c)
	return all
}

// longest returns the one that a server takes at the start of text, or nil. first is the text's first character.
func (all contractions) longest(first rune, text []byte) (found *contraction) {
	candidates := all[first]
	for i := range candidates {
		if c := &candidates[i]; bytes.HasPrefix(text, c.text) && (found == nil || len(c.text) > len(found.text)) {
			found = c
		}
	}
	return found
}
