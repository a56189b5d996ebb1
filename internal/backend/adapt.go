package backend

import (
	"cmp"
	"errors"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/session"
)

// Each variable of a connection has the value that valueUnder gives for the connection's settings. A new connection is
// reset like one that is wiped, so neither the server's defaults nor its init_connect can make them differ.

// ErrOtherZone is the fault of a server that cannot be given a session's time zone.
var ErrOtherZone = errors.New("its host has another time zone than the home shard's, and the session's time_zone is SYSTEM; " +
	"give the hosts one zone, or set time_zone on the home shard's server or in its DSN")

// reset takes the connection to session.None, or closes it.
func (c *Conn) reset() error {
	c.command(mysql.COM_RESET_CONNECTION, nil)
	c.Post(c.login.setUp...)
	c.settings, c.prepared, c.spoilt, c.tag, c.isUnlogged, c.tables = session.None, statementCache{}, false, "", false, nil
	c.noteLock("")
	for c.Busy() && !c.lost {
		if _, err := c.Await(); err != nil {
			c.Close()
			return err
		}
	}
	return c.loss
}

// wipe resets the connection if SET cannot remove every trace of the last session.
func (c *Conn) wipe(next *session.Settings) error {
	if !c.spoilt && (c.settings.ID() == next.ID() || next.CanFollow(c.settings)) {
		return nil
	}
	return c.reset()
}

// Spoil notes that the client's SQL may have set more than the connection knows. It is reset before it is lent again.
func (c *Conn) Spoil() { c.spoilt = true }

// Adapt brings the connection to a session's settings, with at most one SET.
func (c *Conn) Adapt(need Need) error {
	if c.catalog != need.Catalog {
		c.catalog = need.Catalog
		c.closeStatements()
	}
	if c.settings.ID() != need.Settings.ID() {
		if err := c.transition(need.Settings); err != nil {
			return err
		}
	}
	c.settings = need.Settings
	return nil
}

func (c *Conn) transition(next *session.Settings) error {
	changes := map[string]string{}
	for _, name := range append(next.Differences(c.settings), "time_zone") { // in which SYSTEM may have come to mean another
		isOutOfReach := slices.Contains(c.unsettable, name) && !next.HasSet(name)
		if value := c.valueUnder(next, name); value != c.valueUnder(c.settings, name) && !isOutOfReach {
			changes[name] = value
		}
	}
	for name, other := range session.SetsAlso {
		if changes[name] != "" {
			changes[other] = c.valueUnder(next, other)
		}
	}
	return c.set(changes)
}

// set closes the connection if it fails, since some of the variables may have been set.
func (c *Conn) set(values map[string]string) error {
	if zone, isSet := values["time_zone"]; isSet && zone == "" {
		c.Close()
		return c.Backend.Unavailable(ErrOtherZone)
	}
	if len(values) == 0 {
		return nil
	}
	if c.IsManual() || c.isWorkbench { // so nothing that follows can outlast the connection
		c.Prepend(session.Statement(values))
		return nil
	}
	err := c.Exec(session.Statement(values))
	if err != nil {
		c.Close()
	}
	return err
}

// valueUnder returns SQL for the value that the connection must have under some settings, or "" if it cannot have it.
func (c *Conn) valueUnder(s *session.Settings, name string) string {
	switch value := s.Value(name); {
	case name[0] == '@':
		return cmp.Or(value, "NULL")
	case value == "" || name == "autocommit" || session.IsTimeOut(name):
		return cmp.Or(neutralValue(name, c.dialect()), c.login.variables[name], "DEFAULT")
	case name == "time_zone" && value == session.SystemTimeZone && s.SystemZone() != c.systemZone:
		offset, _ := s.SystemZone().Offset()
		return offset
	default:
		return value
	}
}

// Override sets some variables until restore is called.
func (c *Conn) Override(changes map[string]string) (restore func() error, err error) {
	before := Need{Settings: c.settings, Catalog: c.catalog}
	return func() error { return c.Adapt(before) }, c.Adapt(Need{Settings: c.settings.With(changes), Catalog: c.catalog})
}

// Carries notes variables that the client's own SQL has set on the connection, and takes back those that it must not have.
func (c *Conn) Carries(changes map[string]string) error {
	c.settings = c.settings.With(changes)
	corrections := map[string]string{}
	for name, value := range changes {
		if wanted := c.valueUnder(c.settings, name); value != "" && value != wanted {
			corrections[name] = wanted
		}
	}
	return c.set(corrections)
}

// Revert gives variables that the client's SQL may have set the values that they have in some settings.
func (c *Conn) Revert(names []string, settings *session.Settings) error {
	c.Spoil() // a user variable cannot be unset
	values := map[string]string{}
	for _, name := range names {
		values[name] = settings.Value(name)
	}
	c.settings = c.settings.With(values)
	for _, name := range names {
		values[name] = c.valueUnder(c.settings, name)
	}
	return c.set(values)
}

// ApplyDefaults follows a client's SET of variables to DEFAULT. A server knows neither the values that are fixed, nor those of the DSN.
func (c *Conn) ApplyDefaults(names []string) error {
	values := map[string]string{}
	for _, name := range names {
		if session.IsFixed(name) {
			values[name] = neutralValue(name, c.dialect())
		} else if value := c.login.variables[name]; value != "" {
			values[name] = value
		}
	}
	return c.set(values)
}
