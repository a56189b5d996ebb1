package catalog

import (
	"context"
	"fmt"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// sessionDefaults is the session that a database's home shard gives a direct connection. All its shards get that one.
type sessionDefaults struct {
	settings *session.Settings
	stamp    string // see backend.DefaultsStamp
}

// readSessionDefaults keeps them up to date. Another shard stands in for the home only until that has been reached.
func (iv *inventory) readSessionDefaults(ctx context.Context) error {
	known := iv.sessions.Load()
	if known != nil && iv.leader().Name != iv.next.Shards[schema.Home].Name {
		return nil
	}
	source := iv.leader().Primary()
	stamp, err := source.DefaultsStamp(ctx, iv.profile.Dialect)
	if err != nil || known != nil && known.stamp == stamp {
		return err
	}
	settings, err := source.ReadDefaults()
	switch {
	case err == nil:
		read := &sessionDefaults{settings, stamp}
		iv.sessions.Store(read)
		iv.profile.sessions.Store(read)
	case known == nil: // any others serve until the next refresh
		return fmt.Errorf("%s: %w", source, err)
	}
	return nil
}

// unlikeDefaults returns an error for each server that cannot be given the time zone of a new session.
func (iv *inventory) unlikeDefaults(ctx context.Context) (problems []error) {
	settings := iv.sessions.Load().settings
	if _, isFixed := settings.SystemZone().Offset(); isFixed || settings.Value("time_zone") != session.SystemTimeZone {
		return nil
	}
	for _, shard := range iv.up() {
		for _, b := range shard.Backends() {
			var zone session.Zone
			ctx, cancel := context.WithTimeout(ctx, probeTimeout)
			err := b.Control.QueryRowContext(ctx, "SELECT "+session.ZoneSQL).Scan(&zone)
			cancel()
			if err == nil && zone != settings.SystemZone() { // one that fails has been reported
				problems = append(problems, fmt.Errorf("%s: %w", b, backend.ErrOtherZone))
			}
		}
	}
	return problems
}

// SessionFor returns the settings of a new session, once there is a Profile. They are those of the login's database, or of the first.
func (c *Catalog) SessionFor(login wire.Login) *session.Settings {
	settings := c.defaultsOf(login.Database)
	changes := map[string]string{"autocommit": c.defaultsOf("").Value("autocommit")} // which the greeting has told, before a database was named
	for name, value := range c.Profile().charsetFor(login.Collation) {
		if !settings.Has(name) {
			changes[name] = value
		}
	}
	if modes := strings.Trim(settings.Value("sql_mode"), "'"); login.Capabilities&mysql.CLIENT_IGNORE_SPACE != 0 {
		changes["sql_mode"] = sqltext.QuoteText(strings.TrimPrefix(modes+",IGNORE_SPACE", ","))
	}
	return settings.With(changes)
}

func (c *Catalog) defaultsOf(database string) *session.Settings {
	var first *sessionDefaults
	for _, k := range c.all() {
		defaults := k.sessions.Load()
		if defaults != nil && k.cluster.Load().Database.Name == database {
			return defaults.settings
		}
		if first == nil {
			first = defaults
		}
	}
	if first == nil { // a reload has left only databases that have not been reached
		first = c.Profile().sessions.Load()
	}
	return first.settings
}
