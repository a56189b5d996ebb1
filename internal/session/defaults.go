package session

import (
	"cmp"
	"crypto/sha256"
	"fmt"
)

// Defaults is the system variables with which a server starts a session. Many Settings share one.
type Defaults struct {
	values     map[string]string
	systemZone Zone
	afterReset *Defaults
	id         string
}

// NewDefaults returns the defaults of a new connection. afterReset is those that
// COM_RESET_CONNECTION leaves, which does not run init_connect again. Values are SQL.
func NewDefaults(values, afterReset map[string]string, systemZone Zone) *Defaults {
	d := newDefaults(values, systemZone)
	d.afterReset = newDefaults(afterReset, systemZone)
	d.afterReset.afterReset = d.afterReset
	return d
}

func newDefaults(values map[string]string, systemZone Zone) *Defaults {
	id := sha256.Sum256(fmt.Append(nil, assignments(values), systemZone))
	return &Defaults{values: values, systemZone: systemZone, id: string(id[:])}
}

// Settings returns those of a session that has set nothing.
func (d *Defaults) Settings() *Settings { return (&Settings{defaults: d}).With(nil) }

// AfterReset returns what COM_RESET_CONNECTION makes of a session's first settings. The character set stays, unless the server overrules it.
func (s *Settings) AfterReset() *Settings {
	reset, kept := s.defaults.afterReset.Settings(), map[string]string{}
	for _, name := range CharsetVariables {
		kept[name] = cmp.Or(reset.Value(name), s.Value(name))
	}
	return reset.With(kept)
}

// SystemZone returns what the time zone SYSTEM means to the session.
func (s *Settings) SystemZone() Zone { return s.defaults.systemZone }

// StartsInAutocommit reports whether a new session with these settings is in autocommit.
func (s *Settings) StartsInAutocommit() bool { return s.Value("autocommit") != "0" }
