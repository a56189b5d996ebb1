package xa

import (
	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/wire"
)

// read_only does not stop an account with SUPER or the like, and a demoted primary's successor never gets what such an
// account commits on it. So for these accounts the proxy asks the server before each commit, and again after it:
// a server that is still writable then had the commit before it was demoted.

// confirmWritable returns an error if one of the connections' servers has been demoted.
func confirmWritable(conns []*backend.Conn) error {
	isPrivileged := func(conn *backend.Conn) bool { return conn.Backend.Server.IgnoresReadOnly() }
	return askEach(only(conns, isPrivileged), (*backend.Conn).CheckWritable)
}

// confirmCommit follows a commit in one phase. The error says that its outcome is unknown.
func (c *Coordinator) confirmCommit(conn *backend.Conn) error {
	if err := conn.ConfirmWritable(); err != nil {
		return c.unknownOutcome(err)
	}
	return nil
}

func (c *Coordinator) unknownOutcome(cause error) error {
	c.Counts.Unknown.Add(1)
	return wire.Errorf(mysql.ER_ERROR_DURING_COMMIT, "The outcome of the transaction is unknown: it may or may not have been committed. %v", cause)
}

// unlessDemoted leaves a branch to recovery if its server has been made read-only. MySQL would finish it even so, as would
// MariaDB for a privileged account, perhaps after its successor has stopped listening. It could then never follow that.
func unlessDemoted(statements func(branch) []string) func(branch) []string {
	return func(b branch) []string {
		mayBeMySQLDemoted := !b.conn.IsMariaDB() && len(b.conn.Shard.Backends()) > 1
		if b.xid == "" || !mayBeMySQLDemoted && !b.conn.Backend.Server.IgnoresReadOnly() {
			return statements(b)
		}
		return append([]string{"KILL IF(@@read_only, CONNECTION_ID(), 0)"}, statements(b)...) // nobody has the id 0
	}
}
