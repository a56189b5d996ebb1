package gather

import (
	"shardgate/internal/backend"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

const exactModes = "ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO"

// ExactSettings returns a session's settings, changed so that a column's Literal is stored as the value that it was, or is an error.
func ExactSettings(s *session.Settings) *session.Settings { return s.With(ExactVariables(true)) }

// ExactVariables returns those changes. Unless they are strict, they also let an ENUM's error value be stored.
func ExactVariables(strict bool) map[string]string {
	modes := exactModes
	if strict {
		modes = "STRICT_ALL_TABLES," + modes
	}
	return map[string]string{
		"character_set_client": "'utf8mb4'", "collation_connection": "'utf8mb4_general_ci'", "time_zone": "'+00:00'",
		"sql_mode": "'" + modes + "'", "sql_safe_updates": "0",
	}
}

// Store runs a write of Literals under a need with ExactSettings. errorValues counts ENUM's among them:
// a strict sql_mode rejects those, and any other warns of each.
func Store(conn *backend.Conn, exact backend.Need, sql string, errorValues int) error {
	if errorValues > 0 {
		exact.Settings = exact.Settings.With(ExactVariables(false))
	}
	if err := conn.Adapt(exact); err != nil {
		return err
	}
	if err := conn.Exec(sql); err != nil {
		return err
	}
	if errorValues > 0 && int(conn.End.Warnings) > errorValues {
		return wire.Refuse("moving an ENUM's error value between servers", "another value would change on the way", "give the column one of its members first")
	}
	return nil
}

func (r *Run) loading() backend.Need {
	return r.need(ExactSettings(r.Session.Settings).With(map[string]string{
		session.ReadOnlyVariable(r.Statement.Dialect): "0", "explicit_defaults_for_timestamp": "1",
	}))
}

func (r *Run) need(settings *session.Settings) backend.Need {
	return backend.Need{Settings: settings, FoundRows: r.Session.FoundRows}
}

func (r *Run) finalSettings() *session.Settings {
	changes := map[string]string{"sql_safe_updates": "0", session.ReadOnlyVariable(r.Statement.Dialect): "0"}
	if r.keepsCopies() { // MySQL does not let it change in a transaction
		changes["explicit_defaults_for_timestamp"] = "1"
	}
	if r.Change != nil { // whose rows a SELECT finds
		changes["sql_select_limit"] = sqltext.NoLimit
	}
	if now := r.Now(); !now.IsZero() && !r.Session.Settings.Has("timestamp") {
		changes["timestamp"] = session.Timestamp(now)
	}
	if r.Judge && r.Session.Settings.Mode&sqltext.OnlyFullGroupBy != 0 && !readsMode(r.Statement) {
		changes["sql_mode"] = r.Session.Settings.ModeWithout("ONLY_FULL_GROUP_BY", "ANSI") // which has it, and whose other parts are listed too
	}
	return r.Session.Settings.With(changes)
}

// readsMode reports whether a statement would notice a change of sql_mode.
func readsMode(s *sqltext.Statement) bool {
	for i, token := range s.Tokens {
		if token.Kind != sqltext.SystemVariable {
			continue
		}
		if _, name := s.Variable(i); name == "sql_mode" {
			return true
		}
	}
	return false
}
