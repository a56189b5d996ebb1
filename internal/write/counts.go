package write

import (
	"fmt"
	"regexp"
	"strconv"

	"shardgate/internal/job"
)

// Duplicates returns how many the INSERT or REPLACE that a job has just run would count among other rows.
func Duplicates(j *job.Job) uint64 {
	switch {
	case len(j.Info) > 0:
		return parseInfo(j.Info)[1]
	case j.AffectedRows == 1: // a server counts nothing for a single row
		return 0
	}
	return 1
}

// Updated returns how many rows the UPDATE that a job has just run has matched and changed.
func Updated(j *job.Job) (matched, changed uint64) {
	counts := parseInfo(j.Info)
	return counts[0], counts[1]
}

// A tally is the first two numbers of an OK packet's text: rows matched and changed, or records and duplicates.
type tally [2]uint64

var number = regexp.MustCompile(`\d+`)

func parseInfo(info []byte) (t tally) {
	for i, digits := range number.FindAll(info, len(t)) {
		t[i], _ = strconv.ParseUint(string(digits), 10, 64) // a server's count fits
	}
	return t
}

func (t *tally) add(other tally) { t[0], t[1] = t[0]+other[0], t[1]+other[1] }

// report gives an UPDATE the text of its OK packet.
func (t *tally) report(j *job.Job) {
	j.Info = fmt.Appendf(j.Info[:0], "Rows matched: %d  Changed: %d  Warnings: %d", t[0], t[1], j.Diagnostics.Count)
}
