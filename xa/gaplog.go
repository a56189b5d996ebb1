package xa

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"shardgate/internal/marks"
)

const (
	maxListed  = 10_000 // lost commits that are told apart; of any further gap, only the tables are kept
	maxScanned = 50_000 // rows of the log for one gap, which otherwise counts as having written everything
)

// A gapLog is what the log of the shard that is ahead says of a gap.
type gapLog struct {
	commits []marks.Commit // the latest first; nil unless it has them all, and they were wanted
	tables  marks.Writes
	first   string // the gtrid of the earliest; empty if the log no longer has that
	isWhole bool
}

// gapLogs keeps them from one audit to the next, as they do not change.
type gapLogs struct{ used, unused map[gapQuery]*gapLog }

type gapQuery struct {
	marks.Gap
	isListed bool
}

func (ls *gapLogs) forgetUnused() { ls.used, ls.unused = map[gapQuery]*gapLog{}, ls.used }

// tearBetween returns the commits that one shard has lost of another, or nil. It lists no more than a budget, and lessens that.
func (ls *gapLogs) tearBetween(ctx context.Context, ahead reading, behind *inspection, budget *uint64) (*tear, error) {
	gaps := behind.gapsFrom(ahead)
	if gaps == nil {
		return nil, nil
	}
	slices.SortFunc(gaps, func(a, b marks.Gap) int { return strings.Compare(a.Lane, b.Lane) }) // so that all proxies list the same
	t := &tear{
		pair: pair{ahead.Of, behind.Of}, ahead: ahead.from.Shard, behind: behind.from.Shard, heads: ahead.Heads,
		gaps: map[string]lostGap{}, accepted: behind.accepted, floor: behind.Folded.Latest, since: time.Now(),
	}
	err := onPrimary(ctx, t.ahead, func(ctx context.Context, p primary) error {
		for _, gap := range gaps {
			log, err := ls.read(ctx, p, gapQuery{gap, gap.Size() <= *budget})
			if err != nil {
				return err
			}
			*budget -= uint64(len(log.commits))
			t.add(gap, log, behind.prepared[log.first])
		}
		return t.addUnlisted(ctx, p, behind.Heads)
	})
	if err != nil || len(t.gaps) == 0 {
		return nil, err
	}
	return t, nil
}

// add takes a gap, without a commit that is still prepared on the shard that is behind. Only the earliest can be, as it locks the lane's head.
func (t *tear) add(gap marks.Gap, log *gapLog, isPrepared bool) {
	lost := lostGap{Gap: gap, commits: log.commits}
	if isPrepared {
		lost.Had++
		lost.commits = only(log.commits, lost.Holds)
	}
	if isPrepared && lost.Size() == 0 {
		return
	}
	if lost.commits == nil {
		lost.tables = marks.Writes{}
		lost.tables.AddTables(log.tables, gap.Ahead, gap.Behind)
	}
	if !log.isWhole {
		lost.evidence = t.evidenceName(lost.Gap)
	}
	t.gaps[gap.Lane] = lost
}

func (ls *gapLogs) read(ctx context.Context, p primary, q gapQuery) (log *gapLog, err error) {
	name := q
	name.Latest = 0 // which rises while the lane is used on other shards
	if ls.used[name] == nil {
		log = ls.unused[name]
		if log == nil {
			log, err = p.readGap(ctx, q)
		}
		ls.used[name] = log
	}
	return ls.used[name], err
}

// readGap returns nil with an error.
func (p primary) readGap(ctx context.Context, q gapQuery) (*gapLog, error) {
	log := &gapLog{tables: marks.Writes{}}
	if q.Lane == "" {
		return log, nil
	}
	latest, count := q.Gap, uint64(0)
	latest.Had = q.Has - min(q.Size(), maxScanned)
	err := p.eachRow(ctx, latest.Query(p.Table(marks.Table)), func(row []string) error {
		commit, err := marks.ParseCommit(row, q.Ahead)
		if err != nil || !q.Holds(commit) {
			return err
		}
		count++
		log.tables.AddTables(commit.Writes, q.Ahead, q.Behind)
		if q.isListed {
			log.commits = append(log.commits, commit)
		}
		if commit.Counts[q.Behind] == q.Had+1 {
			log.first = commit.GTRID
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	log.isWhole = count == q.Size()
	if !log.isWhole {
		log.commits = nil
	}
	if !log.isWhole && count == maxScanned {
		maps.Copy(log.tables, marks.Writes{q.Ahead: marks.Everything(), q.Behind: marks.Everything()})
	}
	return log, nil
}
