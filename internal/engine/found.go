package engine

import (
	"math"

	"shardgate/internal/job"
	"shardgate/internal/wire"
)

// unknownFound stands for the FOUND_ROWS() of a query whose OFFSET lay past its last row. No shard has said how many rows it skipped.
const unknownFound = math.MaxUint64

// countSkipped adds the rows before a query's OFFSET to its FOUND_ROWS(), as a server does.
func countSkipped(j *job.Job) {
	if j.Plan.Offset.Empty() || j.HasFound || !j.HasRows {
		return
	}
	offset := j.Constant(j.Plan.Offset).Magnitude
	j.Found, j.HasFound = j.Sent+offset, true
	if j.Sent == 0 && offset > 0 {
		j.Found = unknownFound
	}
}

// checkFound refuses a statement that asks for an unknown FOUND_ROWS().
func checkFound(j *job.Job) error {
	if j.Session.Found != unknownFound {
		return nil
	}
	for i := range j.Statement.Tokens {
		if j.Statement.HasPhrase(i, "FOUND_ROWS", "(") && !j.Statement.Is(0, "CREATE", "ALTER") {
			return wire.Refuse("FOUND_ROWS() after a LIMIT that starts past the last row", "the rows before it were not counted",
				"add SQL_CALC_FOUND_ROWS to that query")
		}
	}
	return nil
}
