package job

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/wire"
)

// Prime precedes the client's SQL on a connection, if its plan leaves traces.
func (j *Job) Prime(conn *backend.Conn) error {
	if j.Plan.Effects == nil || !j.Plan.Effects.InsertID {
		return nil
	}
	conn.HasInsertID = true
	return conn.Exec(backend.Do(fmt.Sprintf("LAST_INSERT_ID(%d)", j.Session.LastInsertID)))
}

// Absorb gives the session the traces that the client's SQL has left, also if that has failed. It returns the failure.
func (j *Job) Absorb(conn *backend.Conn, failure error) error {
	traces := j.Plan.Effects
	if traces == nil || conn.Lost() {
		return failure
	}
	if _, isDropped := errors.AsType[*wire.Dropped](failure); isDropped { // the connection is sound
		conn.Drain()
	}
	if conn.Busy() {
		conn.Close()
		return failure
	}
	if traces.InsertID || traces.FoundRows && failure == nil {
		result, err := conn.Fetch(wire.Query{SQL: []byte("SELECT LAST_INSERT_ID(), FOUND_ROWS() LIMIT 1")})
		if err != nil {
			return cmp.Or(failure, err)
		}
		if traces.InsertID {
			_, j.Session.LastInsertID = result.Rows[0][0].Integer()
		}
		if traces.FoundRows {
			_, j.Found = result.Rows[0][1].Integer()
			j.HasFound = true
		}
	}
	if traces.Variables == nil {
		return failure
	}
	changes, err := conn.ReadVariables(traces.Variables, j.Statement.Dialect)
	if err != nil {
		return cmp.Or(failure, j.Disown(conn, traces.Variables, err))
	}
	return cmp.Or(j.Adopt(conn, changes), failure)
}

// Disown takes back variables that the client's SQL has set on a connection, and that the session cannot have. It returns the cause.
func (j *Job) Disown(conn *backend.Conn, names []string, cause error) error {
	_ = conn.Revert(names, j.Session.Settings) // if it fails, the connection is closed
	return cause
}

// Adopt gives the session the variables that its SQL has set on a connection.
func (j *Job) Adopt(conn *backend.Conn, changes map[string]string) error {
	if err := conn.Carries(changes); err != nil {
		return err
	}
	for name, value := range changes {
		if name[0] == '@' && value == "NULL" { // the session forgets it, while this connection keeps its type
			changes[name] = ""
		}
	}
	settings := j.Session.Settings.With(changes)
	if err := j.AdmitSettings(settings); err != nil {
		return j.Disown(conn, slices.Collect(maps.Keys(changes)), err)
	}
	j.Session.Settings = settings
	return nil
}
