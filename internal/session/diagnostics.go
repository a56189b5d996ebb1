package session

import (
	"math"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// maxConditions is MySQL's default for max_error_count.
const maxConditions = 1024

// Condition is a row of SHOW WARNINGS.
type Condition struct {
	Level   string
	Code    uint16
	Message string
}

// Diagnostics is the warnings and errors of one statement.
type Diagnostics struct {
	Count      int // may exceed len(Conditions)
	Conditions []Condition
}

// Warnings returns the count as a packet holds it.
func (d *Diagnostics) Warnings() uint16 { return uint16(min(d.Count, math.MaxUint16)) }

// Errors counts the conditions that are errors.
func (d *Diagnostics) Errors() (n int) {
	for _, c := range d.Conditions {
		if c.Level == "Error" {
			n++
		}
	}
	return n
}

// Add records one condition.
func (d *Diagnostics) Add(c Condition) {
	d.Count++
	if len(d.Conditions) < maxConditions {
		d.Conditions = append(d.Conditions, c)
	}
}

// Merge adds what another shard said about the same statement. What every shard
// says about the statement's text, rather than about a row, counts once.
func (d *Diagnostics) Merge(other Diagnostics) {
	earlier := d.Conditions
	d.Count += other.Count - len(other.Conditions)
	for _, c := range other.Conditions {
		if !c.concernsText() || !slices.Contains(earlier, c) {
			d.Add(c)
		}
	}
}

func (c Condition) concernsText() bool {
	const unresolvedHint, conflictingHint, utf8Alias = 3128, 3126, 3719
	switch c.Code {
	case mysql.ER_WARN_DEPRECATED_SYNTAX, mysql.ER_WARN_DEPRECATED_SYNTAX_NO_REPLACEMENT, mysql.ER_PARSE_ERROR,
		mysql.ER_NO_DEFAULT_FOR_FIELD, mysql.ER_TRUNCATED_WRONG_VALUE, unresolvedHint, conflictingHint, utf8Alias:
		return true
	}
	return false
}
