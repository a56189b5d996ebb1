package write

import "shardgate/internal/job"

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
