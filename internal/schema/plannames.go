package schema

import (
	"encoding/json"
	"regexp"
	"strings"

	"shardgate/internal/sqltext"
)

// PlanNames puts logical names into what a server answers to EXPLAIN: a cell of the table, a tree, JSON, or the rewritten query.
// The values in its conditions are left as they are.
type PlanNames struct {
	database *Database
	physical string          // the name of the shard's database
	written  map[string]bool // the statement's own names, such as aliases, which stay even if a shard has them for something else
}

const (
	bareName    = "[^\\s'\"`.,()\\\\<>=|:#@]+" // between the marks that plans have around names
	quoteOfName = "(?:`|\\\\?\")?"             // in JSON, those of ANSI_QUOTES are escaped

	inBackticks   = "`[^`\n]*`"
	inApostrophes = `'(?:[^'\\\n]|\\.)*'`
)

var (
	// These match a value, or a quoted name, which may have an apostrophe.
	quotedInText    = regexp.MustCompile(inBackticks + `|"[^"\n]*"|` + inApostrophes)
	quotedInJSON    = regexp.MustCompile(inBackticks + `|\\"(?:[^\\\n]|\\[^"])*\\"|'(?:[^'\\\n]|\\\\\\?.|\\[^\\])*'`)
	quotedInRawJSON = regexp.MustCompile(inBackticks + `|` + inApostrophes) // MariaDB may write a condition without escapes

	nameInPlan = regexp.MustCompile(bareName)
	// withinName matches the text before a name that is only the end of one, or is qualified itself.
	withinName = regexp.MustCompile(`(?:[\pL\pN_$]|\.` + quoteOfName + `)$`)
	// qualified matches the text after a qualifier. Its groups are the next name, and any dot or parenthesis after that.
	qualified = regexp.MustCompile(`^` + quoteOfName + `\.` + quoteOfName + `(` + bareName + `)?` + quoteOfName + `([.(]?)`)
)

// PlanNames returns those for a statement that has been explained in a shard's database.
func (d *Database) PlanNames(physical string, s *sqltext.Statement) *PlanNames {
	n := &PlanNames{database: d, physical: physical, written: map[string]bool{}}
	for i := range s.Tokens {
		if s.IsName(i) {
			n.written[s.Name(i)] = true
		}
	}
	return n
}

// Logical returns a text with the names that clients know.
func (n *PlanNames) Logical(text string) string {
	quoted := quotedInText
	if strings.HasPrefix(text, "{") {
		const key = `"schema_name": "`
		quoted, text = quotedInRawJSON, strings.ReplaceAll(text, key+n.physical+`"`, key+n.database.Name+`"`)
	}
	if json.Valid([]byte(text)) {
		quoted = quotedInJSON
	}
	var logical strings.Builder
	done := 0
	for _, at := range quoted.FindAllStringIndex(text, -1) {
		if text[at[0]] == '\'' {
			logical.WriteString(n.renameParts(n.renameDatabase(text[done:at[0]])))
			logical.WriteString(text[at[0]:at[1]])
			done = at[1]
		}
	}
	return logical.String() + n.renameParts(n.renameDatabase(text[done:]))
}

func (n *PlanNames) renameDatabase(text string) string {
	const enough = 4 // bytes for a letter, or a dot and a quote
	var logical strings.Builder
	for done := 0; ; {
		before, after, found := strings.Cut(text[done:], n.physical)
		logical.WriteString(before)
		if !found {
			return logical.String()
		}
		at := done + len(before)
		if !withinName.MatchString(text[max(0, at-enough):at]) && n.followsDatabase(after) {
			logical.WriteString(n.database.Name)
		} else {
			logical.WriteString(n.physical)
		}
		done = at + len(n.physical)
	}
}

// followsDatabase is for the text after the name of the shard's database, which the statement may have for one of its tables too.
func (n *PlanNames) followsDatabase(text string) bool {
	groups := qualified.FindStringSubmatch(text)
	if groups == nil {
		return false
	}
	isTable := n.database.Tables[strings.ToLower(n.database.LogicalName(groups[1]))] != nil
	return !n.written[n.physical] || isTable || groups[2] != ""
}

func (n *PlanNames) renameParts(text string) string {
	d := n.database
	if d.Splits == nil {
		return text
	}
	return nameInPlan.ReplaceAllStringFunc(text, func(name string) string {
		if n.written[name] {
			return name
		}
		return d.LogicalConstraint(d.LogicalName(name))
	})
}
