package proxy

import (
	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/catalog"
	"shardgate/internal/engine"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/rewrite"
)

// A planner plans one session's statements by the current catalog. It gives the job the snapshot that a plan was made from.
type planner struct {
	job     *job.Job
	catalog *catalog.Catalog
	metrics *metrics
}

func (p *planner) Plan(s engine.Statement, gathered bool) (*plan.Plan, error) {
	j := p.job
	j.Snapshot = p.catalog.Current()
	scope := plan.Scope{User: j.Session.User, Database: s.Database, Mode: s.Text.Dialect.Mode, Gathered: gathered}
	own := &j.Held.Own
	if len(own.Temporary) == 0 && own.Locked == nil { // only then are its plans like any session's
		if cached := j.Snapshot.Plans.Get(scope, s.Text); cached != nil {
			p.metrics.planHits.Inc()
			return cached, nil
		}
		own = nil
	}
	p.metrics.planMisses.Inc()
	made, err := p.planAnew(s, own, gathered)
	if code := wire.Code(err); code == mysql.ER_NO_SUCH_TABLE || code == mysql.ER_SP_DOES_NOT_EXIST { // it may have been made on the shards directly
		p.Recheck()
		j.Snapshot = p.catalog.Current()
		made, err = p.planAnew(s, own, gathered)
	}
	if made != nil && own == nil {
		j.Snapshot.Plans.Put(scope, s.Text, made)
	}
	return made, err
}

func (p *planner) planAnew(s engine.Statement, own *schema.Own, gathered bool) (*plan.Plan, error) {
	j := p.job
	if err := j.Memory.Reserve(plan.PlanningBytes(s.Text)); err != nil {
		return nil, err
	}
	catalog, asWritten := j.Snapshot.Catalog, *j.Session
	catalog.Own, asWritten.Database = own, s.Database
	return rewrite.Plan(s.Text, &catalog, &asWritten, gathered)
}

func (p *planner) Recheck()            { p.catalog.Recheck(p.job.Tx.Context()) }
func (p *planner) Doubt(of *plan.Plan) { p.catalog.Doubt(p.job.Tx.Context(), of) }
func (p *planner) HasChanged() bool    { return p.catalog.Current() != p.job.Snapshot }
