package job

import (
	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

var errOtherTriggers = &Race{Final: wire.Errorf(mysql.ER_TABLE_DEF_CHANGED, "Table definition has changed, please retry transaction")}

// checkTriggers fails if a table has other triggers than the statement was planned for, as when it has waited for CREATE TRIGGER.
func (j *Job) checkTriggers() error {
	latest := j.Cluster().Latest()
	for _, awaited := range j.Plan.Awaits {
		if now := latest.Database(awaited.Database.Name); now != nil && now != awaited.Database && !now.HasSameTriggers(awaited.Database, awaited.Table) {
			return errOtherTriggers
		}
	}
	return nil
}
