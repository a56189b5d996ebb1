package sqltext

import "strings"

// QuoteNames returns SQL for a list of names, with commas between them.
func QuoteNames(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = QuoteName(name)
	}
	return strings.Join(quoted, ", ")
}
