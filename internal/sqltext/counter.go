package sqltext

import (
	"regexp"
	"strconv"
)

var counterOption = regexp.MustCompile(`\n\) (?:/\*!\d+ TABLESPACE .*? \*/ )?ENGINE=\w+( AUTO_INCREMENT=(\d+))`)

// CutCounter takes the option AUTO_INCREMENT out of the text of SHOW CREATE TABLE. next is 0 if it has none.
func CutCounter(definition string) (rest string, next uint64) {
	at := counterOption.FindStringSubmatchIndex(definition)
	if at == nil {
		return definition, 0
	}
	next, _ = strconv.ParseUint(definition[at[4]:at[5]], 10, 64) // it is digits, and a server wrote it
	return definition[:at[2]] + definition[at[3]:], next
}
