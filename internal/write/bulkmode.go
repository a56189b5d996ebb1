package write

import (
	"shardgate/internal/session"
)

// With unique_checks and foreign_key_checks off, as in a dump, MariaDB fills an empty table in a bulk mode. That locks the whole
// table, which a probe would take for a rival's row, and cannot undo one statement alone. So writes to shards keep out of it.

var uniqueChecks = map[string]string{"unique_checks": "1"}

func mayUseBulkMode(s *session.State) bool {
	return s.MariaDB && s.Settings.IsOff("unique_checks") && s.Settings.IsOff("foreign_key_checks")
}
