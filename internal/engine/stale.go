package engine

import (
	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// mayBeStale reports whether a statement has failed, with no effect, in a way that a change of columns behind the proxy's back can cause.
func (s *scope) mayBeStale(err error) bool {
	p, code := s.first, wire.Code(err)
	switch p.Input().(type) {
	case *plan.Insert:
		return code == mysql.ER_WRONG_VALUE_COUNT_ON_ROW
	case *plan.Load:
		return false
	}
	usesColumns := s.job.ShardCount > 1 || p.Splits != nil || p.Width != 0
	ofColumns := code == mysql.ER_TABLE_DEF_CHANGED || code == mysql.ER_BAD_FIELD_ERROR || code == mysql.ER_WRONG_NUMBER_OF_COLUMNS_IN_SELECT
	return p.IsTree() && p.Effects == nil && usesColumns && ofColumns
}

// afterStaleness reads the catalog again, and reports whether that has told anything new.
func (s *scope) afterStaleness(err error) bool {
	j, code := s.job, wire.Code(err)
	if s.replans == maxReplans {
		return false
	}
	s.replans++
	if code != mysql.ER_BAD_FIELD_ERROR {
		s.planner.Recheck()
	} else if restsOnColumns(j.Plan, j.Statement) {
		s.planner.Doubt(s.first)
	}
	// A server says 1412 of a snapshot that is older than the table, and a statement's own is opened anew.
	getsNewSnapshot := code == mysql.ER_TABLE_DEF_CHANGED && !j.Session.InTransaction
	return (s.planner.HasChanged() || getsNewSnapshot) && s.rewind() && s.startOver()
}

// restsOnColumns reports whether a plan may name columns that it has from the catalog. If not, an unknown one is the client's own mistake.
func restsOnColumns(p *plan.Plan, s *sqltext.Statement) bool {
	if _, expands := p.Action.(*plan.Expand); expands || p.Gather() != nil {
		return true
	}
	for i := range s.Tokens {
		if s.Is(i, "NATURAL", "TABLE") || s.Is(i, "*") && !s.Is(i-1, "(") {
			return true
		}
	}
	return false
}
