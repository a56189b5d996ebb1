package proxy

import (
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/wire"
)

// sessionChanges returns what the OK packet of a statement reports under CLIENT_SESSION_TRACK.
// A server has said which variables the client's SET or CALL has assigned. The rest only the proxy knows.
func (c *client) sessionChanges() (changes wire.Changes) {
	j := &c.job
	if !c.tracksSession() || j.Plan == nil {
		return nil
	}
	switch action := j.Plan.Action.(type) {
	case *plan.SetForStatement: // whose variables have their old values again
		return nil
	case *plan.Use:
		return c.databaseChange()
	case *plan.Set:
		if !action.Own["autocommit"].Empty() && c.tracksVariable("autocommit") {
			value, _ := c.session.Variable("autocommit")
			changes = changes.WithVariable("autocommit", value)
		}
	}
	for name, value := range j.Changes.Variables {
		changes = changes.WithVariable(name, value)
	}
	if c.leavesState() {
		return c.withStateChange(changes)
	}
	return changes
}

// databaseChange reports the session's new default database.
func (c *client) databaseChange() (changes wire.Changes) {
	if !c.tracksSession() || c.session.Database == "" {
		return nil
	}
	if c.isOn("session_track_schema", true) {
		changes = changes.WithSchema(c.session.Database)
	}
	return c.withStateChange(changes)
}

func (c *client) withStateChange(changes wire.Changes) wire.Changes {
	if !c.isOn("session_track_state_change", false) {
		return changes
	}
	return changes.WithStateChange()
}

// leavesState reports whether the statement leaves a variable, a prepared statement or a temporary table.
func (c *client) leavesState() bool {
	j := &c.job
	switch j.Plan.Action.(type) {
	case *plan.Set, *plan.Prepare:
		return true
	case *plan.Choose, *plan.Mutate:
		return j.Plan.Effects != nil && j.Plan.Effects.Variables != nil
	}
	return len(j.Changes) > 0 || j.Statement.Is(1, "TEMPORARY") || j.Statement.Is(0, "SET")
}

func (c *client) tracksSession() bool { return c.login.Capabilities&mysql.CLIENT_SESSION_TRACK != 0 }

func (c *client) isOn(variable string, byDefault bool) bool {
	value := c.session.Settings.Value(variable)
	return value == "1" || value == "ON" || value == "" && byDefault
}

// tracksVariable is for a variable that servers track by default.
func (c *client) tracksVariable(name string) bool {
	list := c.session.Settings.Value("session_track_system_variables")
	return list == "" || strings.Contains(list, "*") || strings.Contains(strings.ToLower(list), name)
}
