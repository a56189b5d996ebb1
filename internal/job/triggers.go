package job

import (
	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

var errOtherTriggers = &Race{Final: wire.Errorf(mysql.ER_TABLE_DEF_CHANGED, "Table definition has changed, please retry transaction")}

// checkTriggers fails if a table has other triggers or keys than the statement was planned for, as when it has waited for CREATE TRIGGER.
func (j *Job) checkTriggers() error {
	latest := j.Cluster().Latest()
	for _, awaited := range j.Plan.Awaits {
		now, then := latest.Database(awaited.Database.Name), awaited.Database
		if now != nil && now != then && (!now.HasSameTriggers(then, awaited.Table) || !now.HasSameKeys(then, awaited.Table)) {
			return errOtherTriggers
		}
	}
	return nil
}
