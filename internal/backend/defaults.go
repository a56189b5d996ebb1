package backend

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// DefaultsStamp returns a text that changes when the result of ReadDefaults may have. It takes no new connection.
func (b *Backend) DefaultsStamp(ctx context.Context, d sqltext.Dialect) (string, error) {
	always, optional := session.Followed(d)
	names := strings.Join(slices.Concat(always, optional, session.CharsetVariables), "', '")
	stamp := b.Address()
	err := EachRow(ctx, b.Control, "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('init_connect', 'system_time_zone', '"+names+"')", nil, func(row []string) {
		stamp += fmt.Sprint(row)
	})
	return stamp, err
}

// ReadDefaults logs in as a client would, and returns the session that it gets, with the variables of the DSN.
// That has a character set only where the server overrules its clients' choice.
func (b *Backend) ReadDefaults() (*session.Settings, error) {
	seen, err := b.sample(ownCollation)
	if err != nil {
		return nil, err
	}
	other, err := b.sample("latin1_swedish_ci")
	if err != nil {
		return nil, err
	}
	for _, name := range session.CharsetVariables {
		if seen.atLogin[name] != other.atLogin[name] {
			delete(seen.atLogin, name)
		}
		if seen.afterReset[name] != other.afterReset[name] {
			delete(seen.afterReset, name)
		}
	}
	return session.NewDefaults(seen.atLogin, seen.afterReset, seen.systemZone).Settings().With(seen.ofUser), nil
}

// A sample is the variables of one new connection.
type sample struct {
	atLogin, afterReset map[string]string
	ofUser              map[string]string // that init_connect has set
	systemZone          session.Zone
}

func (b *Backend) sample(collation string) (s sample, err error) {
	c, err := b.logIn(context.Background(), false, collation)
	if err != nil {
		return s, err
	}
	defer c.Quit()
	always, optional := session.Followed(c.dialect())
	followed := slices.Concat(always, c.Settable(optional), session.CharsetVariables)
	if s.atLogin, err = c.readAsLoggedIn(followed); err != nil {
		return s, err
	}
	if err := c.Exec(neutralStatement(nil)); err != nil {
		return s, err
	}
	facts, err := c.Fetch(wire.Query{SQL: []byte("SELECT @@init_connect, " + session.ZoneSQL + " AS zone")})
	if err != nil {
		return s, err
	}
	s.systemZone = session.Zone(facts.Rows[0][1].Data)
	if initConnect := string(facts.Rows[0][0].Data); initConnect != "" {
		ofSystem, errSystem := c.readChanged(followed)
		s.ofUser, err = c.readUserVariables(initConnect)
		if err = cmp.Or(errSystem, err); err != nil {
			return s, err
		}
		maps.Copy(s.atLogin, ofSystem)
	}
	c.command(mysql.COM_RESET_CONNECTION, nil)
	if _, err := c.Await(); err != nil {
		return s, err
	}
	s.afterReset, err = c.readAsLoggedIn(followed)
	return s, err
}

// readAsLoggedIn sets the variables of the DSN, as its driver would, and then reads some.
func (c *Conn) readAsLoggedIn(names []string) (map[string]string, error) {
	if err := c.set(c.login.variables); err != nil {
		return nil, err
	}
	return c.ReadVariables(names, c.dialect())
}

// notInherited starts the names of the variables that describe one connection, or that a session has under other names.
var notInherited = regexp.MustCompile(`^(character_set_|collation_|gtid_|storage_engine|transaction_)`)

// readChanged returns the further system variables in which a neutral connection differs from the global ones.
func (c *Conn) readChanged(known []string) (map[string]string, error) {
	global, errGlobal := c.showVariables("GLOBAL")
	own, err := c.showVariables("SESSION")
	if err = cmp.Or(errGlobal, err); err != nil {
		return nil, err
	}
	var changed []string
	for name, value := range global {
		isKnown := slices.Contains(known, name) || neutralValue(name, c.dialect()) != "" || c.login.variables[name] != "" || notInherited.MatchString(name)
		if own[name] != value && !isKnown {
			changed = append(changed, name)
		}
	}
	return c.ReadVariables(c.Settable(changed), c.dialect())
}

func (c *Conn) showVariables(scope string) (map[string]string, error) {
	result, err := c.Fetch(wire.Query{SQL: []byte("SHOW " + scope + " VARIABLES")})
	values := map[string]string{}
	for _, row := range result.Rows {
		values[strings.ToLower(string(row[0].Data))] = string(row[1].Data)
	}
	return values, err
}

var userVariable = regexp.MustCompile(`@[\w.$]+`)

// readUserVariables returns those that some SQL may name, and that have a value.
func (c *Conn) readUserVariables(sql string) (map[string]string, error) {
	values, err := c.ReadVariables(userVariable.FindAllString(strings.ToLower(sql), -1), c.dialect())
	maps.DeleteFunc(values, func(_, value string) bool { return value == "NULL" })
	return values, err
}

// Settable returns the variables that the server has, and lets the account set. It changes none. A loss shows in the next call.
func (c *Conn) Settable(names []string) (settable []string) {
	for _, name := range names {
		c.queries([]string{session.Statement(map[string]string{name: session.Reference(name)})})
	}
	for _, name := range names {
		if _, err := c.Await(); err == nil {
			settable = append(settable, name)
		}
	}
	return settable
}
