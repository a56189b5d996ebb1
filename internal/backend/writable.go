package backend

import (
	"errors"
	"regexp"
	"slices"

	"shardgate/internal/wire"
)

// Writable is an SQL condition that holds on a server that takes writes. A reader of Aurora has only innodb_read_only.
const Writable = "(CONCAT(@@read_only) IN ('0', 'OFF') AND CONCAT(@@innodb_read_only) IN ('0', 'OFF'))"

// ErrDemoted is why a shard cannot be used when its server is no longer Writable.
var ErrDemoted = errors.New("its primary has been made read-only")

// readOnlyOverride matches a line of SHOW GRANTS with a privilege that lets its holder write in spite of read_only.
var readOnlyOverride = regexp.MustCompile(`^GRANT (.*, ?)?(ALL PRIVILEGES|SUPER|READ_ONLY ADMIN|CONNECTION_ADMIN)(,.*)? ON \*\.\* TO `)

// noteGrants finds out whether read_only stops the connection's account. Only SHOW GRANTS includes what its roles give.
func (c *Conn) noteGrants() error {
	result, err := c.Fetch(wire.Query{SQL: []byte("SHOW GRANTS")})
	if c.Lost() {
		return err
	}
	overrides := func(row []wire.Value) bool { return readOnlyOverride.Match(row[0].Data) }
	if err != nil || slices.ContainsFunc(result.Rows, overrides) { // a server that checks no grants refuses to show them
		c.Backend.Server.privileged.Store(true)
	}
	return nil
}

// IgnoresReadOnly reports whether the proxy has logged in to the server with an account that read_only does not stop.
// It stays so after a REVOKE, which open connections do not notice.
func (s *Server) IgnoresReadOnly() bool { return s.privileged.Load() }

// ConfirmWritable does what read_only fails to do for such an account: it returns an error if the server has been demoted.
// For other accounts it sends nothing. No reply may be due.
func (c *Conn) ConfirmWritable() error {
	if !c.Backend.Server.IgnoresReadOnly() {
		return nil
	}
	return c.CheckWritable()
}

// CheckWritable asks whether the server has been demoted, and returns an error if so. No reply may be due.
func (c *Conn) CheckWritable() error {
	result, err := c.Fetch(wire.Query{SQL: []byte("SELECT 1 FROM DUAL WHERE " + Writable + " LIMIT 1")})
	if err == nil && len(result.Rows) == 0 {
		return c.Backend.ReadOnly(ErrDemoted)
	}
	return err
}
