package sqltext

import "bytes"

// takePrimary blanks the proxy's own hint PRIMARY in a comment of hints, of which a server would warn.
// It reports whether there was one, and whether others are left.
func takePrimary(comment []byte) (found, others bool) {
	hints, depth := comment[len("/*+"):max(len(comment)-len("*/"), len("/*+"))], 0
	for i := 0; i < len(hints); {
		word := hints[i:]
		if end := bytes.IndexAny(word, " \t\r\n,()"); end >= 0 {
			word = word[:max(end, 1)]
		}
		depth += nestingStep(word[0])
		if depth == 0 && EqualWord(word, "PRIMARY") {
			found = true
			copy(word, "       ")
		}
		i += len(word)
	}
	others = !found || len(bytes.TrimSpace(hints)) > 0
	if !others {
		copy(comment, "   ")
		copy(comment[len(comment)-len("*/"):], "  ")
	}
	return found, others
}
