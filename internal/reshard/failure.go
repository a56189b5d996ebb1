package reshard

import (
	"errors"
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/wire"
)

// A failure is trouble that only the operator can end.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func failf(format string, args ...any) error { return failure{fmt.Errorf(format, args...)} }

// isLasting reports whether trying again is of no use.
func isLasting(err error) bool {
	_, failed := errors.AsType[failure](err)
	return failed || !slices.Contains([]uint16{
		0, mysql.ER_LOCK_WAIT_TIMEOUT, mysql.ER_LOCK_DEADLOCK, mysql.ER_QUERY_INTERRUPTED, mysql.ER_SERVER_SHUTDOWN, mysql.ER_CON_COUNT_ERROR,
		mysql.ER_OPTION_PREVENTS_STATEMENT, mysql.ER_READ_ONLY_MODE, mysql.ER_ERROR_DURING_COMMIT, mysql.ER_TABLE_DEF_CHANGED,
		wire.CodeConnectionKilled, wire.CodeIdleTooLong, wire.CodeLockNowait,
	}, backend.ErrorNumber(err))
}
