package write

import (
	"shardgate/internal/job"
	"shardgate/internal/session"
)

// With unique_checks and foreign_key_checks off, as in a dump, MariaDB fills an empty table in a bulk mode. That locks the whole
// table, which a probe would take for a rival's row, and cannot undo one statement alone. So writes to shards keep out of it.

func mayUseBulkMode(s *session.State) bool {
	return s.MariaDB && s.Settings.IsOff("unique_checks") && s.Settings.IsOff("foreign_key_checks")
}

// checkUniqueKeys turns unique_checks on for the running statement, until restore is called.
func checkUniqueKeys(j *job.Job) (restore func()) {
	before := j.Session.Settings
	checked := before.With(map[string]string{"unique_checks": "1"})
	j.Session.Settings = checked
	return func() { j.Session.Settings = j.Session.Settings.Undo(before, checked) }
}
