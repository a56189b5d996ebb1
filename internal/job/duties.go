package job

import (
	"slices"

	"shardgate/internal/plan"
)

// BeginWrite counts a step for the fences of package catalog. It fails if its plan may lack a duty that writers have been given since.
func (j *Job) BeginWrite() error {
	j.EndWrite()
	j.writing = j.Cluster().BeginWrite()
	if j.writing == j.Snapshot {
		return nil
	}
	for _, planned := range j.Snapshot.Databases {
		now := j.writing.Database(planned.Name)
		if now == nil || now.Generation == planned.Generation {
			continue
		}
		hasDuties := func(awaited plan.LockedName) bool {
			t := now.Table(awaited.Table)
			isTied := t.References != nil || t.Referrers != nil || t.Lineage != nil || t.Heirs != nil
			return awaited.Database == planned && (isTied || t.Indexes != nil)
		}
		if j.Held.Locked != nil || slices.ContainsFunc(j.Plan.Awaits, hasDuties) { // Awaits lacks the tables that the session has locked
			return errOtherTriggers
		}
	}
	return nil
}

// EndWrite undoes BeginWrite, if that has been called. Shards calls both itself.
func (j *Job) EndWrite() {
	if j.writing != nil {
		j.writing.EndWrite()
		j.writing = nil
	}
}
