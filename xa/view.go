package xa

import (
	"cmp"
	"context"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/marks"
	"shardgate/internal/schema"
)

// Past these, nobody asks what some commits have written, and they count as having written everything.
const maxGapQueries, maxGapCommits = 256, 4000

var headsQuery = marks.HeadsQuery(marks.Table)

// A view is one state of a shard, as a connection sees it.
type view struct {
	conn  *backend.Conn
	reads marks.Footprint
	heads *marks.Heads // nil until they have been asked for
	isNew bool         // the running step is the first to read from it
}

// askHeads has the view's heads read with the connection's next command. That opens a snapshot if there is none.
func (v *view) askHeads() {
	v.heads = marks.NewHeads(marks.PeerOf(v.conn.Shard))
	v.conn.PrependQuery(headsQuery, v.heads.Add)
}

func (v *view) isOnReplica() bool { return v.conn.Backend != v.conn.Shard.Primary() }

// readHeads reads the heads of some views, all at once.
func readHeads(views []*view) error {
	for _, v := range views {
		v.askHeads()
	}
	return confirmSent(connsOfViews(views))
}

// peekHeads reads the present heads for some views on other connections, and so opens none of their snapshots.
func peekHeads(ctx context.Context, views []*view) error {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	return cmp.Or(guard.Each(views, func(_ int, v *view) (err error) {
		v.heads, err = queryHeads(ctx, v.conn.Backend.Leased, v.conn.Backend)
		return err
	})...)
}

func connsOfViews(views []*view) []*backend.Conn {
	conns := make([]*backend.Conn, len(views))
	for i, v := range views {
		conns[i] = v.conn
	}
	return conns
}

func shardsOfViews(views []*view) []*backend.Shard { return shardsOf(plain(connsOfViews(views))) }

// A skew is some commits that one view has and another lacks.
type skew struct {
	marks.Gap
	ahead, behind *view
	halves        []halves // one for each commit, unless the log does not tell them all
	gtrid         string   // of one of them
}

// halves are what a commit has written on the shard that is ahead, and on the one that is behind.
type halves struct{ seen, missed marks.Footprint }

// A harm says whether a commit matters, by what it has done to the rows read on the shard that shows it, and on the one that does not.
type harm func(seen, missed schema.Changes) bool

// anyHalf is the harm to a plain read.
func anyHalf(seen, missed schema.Changes) bool { return seen != 0 && missed != 0 }

// does reports whether one of the skew's commits does some harm.
func (s skew) does(h harm) bool {
	if s.Lane == "" || uint64(len(s.halves)) < s.Size() {
		return len(s.ahead.reads) > 0 && len(s.behind.reads) > 0
	}
	return slices.ContainsFunc(s.halves, func(c halves) bool {
		return h(withoutEntries(c.seen).ChangesTo(withoutEntries(s.ahead.reads)), c.missed.ChangesTo(s.behind.reads))
	})
}

// withoutEntries is for a shard that is ahead, where an entry only leads to more shards.
func withoutEntries(f marks.Footprint) marks.Footprint {
	return only(f, func(t marks.Touch) bool { return t.Table != schema.EntryTable })
}

func doing(skews []skew, h harm) []skew { return only(skews, func(s skew) bool { return s.does(h) }) }

// skewsBetween compares each of some views with each of others. It leaves out the commits that a shard is known to have lost:
// no statement that could touch those is run.
func (c *Coordinator) skewsBetween(ahead, behind []*view) (skews []skew) {
	for _, a := range ahead {
		for _, b := range behind {
			if a.conn.Shard == b.conn.Shard {
				continue
			}
			for _, gap := range only(a.heads.GapsTo(b.heads), c.losses.Load().lacks) {
				skews = append(skews, skew{Gap: gap, ahead: a, behind: b})
				if gap.Lane != "" && !c.lanes.IsOwn(gap.Lane) {
					c.foreignCommits.note()
				}
			}
		}
	}
	return skews
}

// explain reads the commits of some skews from the logs, unless an earlier skew has them. No reply may be due on the views.
func explain(skews, earlier []skew) error {
	known := make(map[marks.Gap]skew, len(earlier))
	for _, s := range earlier {
		known[s.Gap] = s
	}
	var asked []*backend.Conn
	var wanted uint64
	for i := range skews {
		s := &skews[i]
		s.halves, s.gtrid = known[s.Gap].halves, known[s.Gap].gtrid
		if s.halves != nil || s.Lane == "" || len(asked) == maxGapQueries || wanted+s.Size() > maxGapCommits {
			continue
		}
		asked, wanted = append(asked, s.ahead.conn), wanted+s.Size()
		s.ahead.conn.PrependQuery(s.Query(marks.Table), func(row []string) error {
			commit, err := marks.ParseCommit(row, s.Ahead)
			if s.Holds(commit) {
				s.halves, s.gtrid = append(s.halves, halves{commit.Writes[s.Ahead], commit.Writes[s.Behind]}), commit.GTRID
			}
			return err
		})
	}
	return confirmSent(asked)
}
