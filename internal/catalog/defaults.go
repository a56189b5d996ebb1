package catalog

import (
	"context"

	"shardgate/internal/session"
	"shardgate/internal/wire"
)

type sessionDefaults struct{}

func (s *survey) readSessionDefaults(context.Context) error { return nil }

func (s *survey) unlikeDefaults(context.Context) []error { return nil }

// SessionFor returns the settings of a new session.
func (c *Catalog) SessionFor(login wire.Login) *session.Settings {
	return c.Profile().Settings(login.Collation)
}
