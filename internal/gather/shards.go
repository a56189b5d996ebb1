package gather

import (
	"errors"
	"maps"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/xa"
)

// maxMisses is how many runs may fail to come to a further shard. The next takes all that it could need and that seem to be up.
const maxMisses = 2

// A shardSet is the shards that a run has entered. A plain read begins with those that it is sure to need.
type shardSet struct {
	run   *Run
	conns map[*backend.Shard]*backend.Conn

	isEntered bool
	isWidened bool // and that has yet to be confirmed
	hasGrown  bool
}

func newShardSet(r *Run) *shardSet {
	s := &shardSet{run: r, conns: map[*backend.Shard]*backend.Conn{}}
	r.ShardsFor(&r.Route)
	for i := range r.Fragments {
		r.sites[i] = r.SitesOf(r.Gather, &r.Fragments[i])
	}
	return s
}

func (s *shardSet) shardAt(fragment int, site schema.Site) *backend.Shard {
	return s.run.Snapshot.Cluster(s.run.Fragments[fragment].Database).Shards[site.Shard]
}

// enteredSites returns those of a fragment that it can ask without more ado.
func (s *shardSet) enteredSites(fragment int) []schema.Site {
	return slices.DeleteFunc(slices.Clone(s.run.sites[fragment]), func(site schema.Site) bool { return s.conns[s.shardAt(fragment, site)] == nil })
}

// anySite returns one of a fragment's, for a query that any can answer.
func (s *shardSet) anySite(fragment int) schema.Site {
	if entered := s.enteredSites(fragment); len(entered) > 0 {
		return entered[0]
	}
	sites := s.run.sites[fragment]
	return sites[max(0, slices.IndexFunc(sites, func(site schema.Site) bool { return s.shardAt(fragment, site).SeemsUp() }))]
}

func (s *shardSet) enterFirst() error {
	r := s.run
	wanted := slices.Concat(r.needed, s.firstShards())
	if r.Judge && r.Route.Pinned.Len() > 0 {
		wanted = append(wanted, r.Cluster().Shards[r.Route.Pinned.First()])
	}
	if !r.takesAllShards() {
		wanted = s.placeGlobals(wanted)
	}
	if len(wanted) == 0 && len(r.sites) > 0 {
		wanted = append(wanted, s.shardAt(0, s.anySite(0)))
	} else if len(wanted) == 0 {
		wanted = r.Cluster().Shards[:1:1]
	}
	asked := s.shardsWhere(func(*plan.Fragment, int, *backend.Shard) bool { return true })
	mayWiden := slices.ContainsFunc(asked, func(shard *backend.Shard) bool { return !slices.Contains(wanted, shard) })
	return s.enter(inOrder(wanted), mayWiden || len(inOrder(asked)) < len(asked))
}

func (r *Run) takesAllShards() bool { return r.locks() || r.isOneRun }

// firstShards returns those that the fragments need from the start. Unless it takes all, it leaves out global tables.
func (s *shardSet) firstShards() []*backend.Shard {
	r, round := s.run, []int(nil)
	takesLive := r.misses >= maxMisses || !r.Tx.MayWiden()
	if !takesLive {
		round = r.obviousRound()
	}
	return s.shardsWhere(func(f *plan.Fragment, place int, shard *backend.Shard) bool {
		isSure := !f.CanBeConfined() || slices.ContainsFunc(round, func(i int) bool { return f == &r.Fragments[i] })
		isSampled := round == nil && place < maxSamples // for their counts of rows
		return r.takesAllShards() || !isEverywhere(f) && (isSure || (takesLive || isSampled) && shard.SeemsUp())
	})
}

// shardsWhere returns the shard of each site that is chosen. place is the site's among those of its fragment.
func (s *shardSet) shardsWhere(isChosen func(f *plan.Fragment, place int, shard *backend.Shard) bool) (shards []*backend.Shard) {
	for i, sites := range s.run.sites {
		for place, site := range sites {
			if shard := s.shardAt(i, site); isChosen(&s.run.Fragments[i], place, shard) {
				shards = append(shards, shard)
			}
		}
	}
	return shards
}

func isEverywhere(f *plan.Fragment) bool { return f.Reach < 0 && f.Holders.Len() > 1 }

// placeGlobals has global tables read on a shard that is wanted anyway. It returns the shards that are wanted then.
func (s *shardSet) placeGlobals(wanted []*backend.Shard) []*backend.Shard {
	for i := range s.run.sites {
		f := &s.run.Fragments[i]
		if !isEverywhere(f) {
			continue
		}
		s.run.sites[i] = nil
		for _, shard := range f.Holders.Append(nil) {
			s.run.sites[i] = append(s.run.sites[i], schema.Site{Shard: shard})
		}
		site := s.anySite(i)
		if n := slices.IndexFunc(s.run.sites[i], func(site schema.Site) bool { return slices.Contains(wanted, s.shardAt(i, site)) }); n >= 0 {
			site = s.run.sites[i][n]
		}
		s.run.sites[i], wanted = []schema.Site{site}, append(wanted, s.shardAt(i, site))
	}
	return wanted
}

func inOrder(shards []*backend.Shard) []*backend.Shard {
	return slices.Compact(slices.SortedFunc(slices.Values(shards), func(a, b *backend.Shard) int { return a.Index - b.Index }))
}

// enter begins a step. several says that some shard may get more than one query.
func (s *shardSet) enter(shards []*backend.Shard, several bool) error {
	r, use := s.run, xa.Reread
	if r.locks() {
		use = xa.Share
	} else if r.Peeks {
		use = xa.Peek
	}
	r.FixClock()
	conns, err := r.Searching(xa.Search{Several: several, IsGather: true}, func() ([]*backend.Conn, error) { return r.EnterShards(shards, use) })
	s.isEntered = err == nil
	s.add(conns)
	return err
}

func (s *shardSet) add(conns []*backend.Conn) {
	for _, conn := range conns {
		s.conns[conn.Shard] = conn
	}
	s.run.ShardCount = max(s.run.ShardCount, len(s.conns))
}

// connect gives some asks their connections. confirm must follow their replies.
func (s *shardSet) connect(asks []*ask) error {
	var missing []*backend.Shard
	for _, a := range asks {
		if shard := s.shardAt(a.fragment, a.site); s.conns[shard] == nil {
			missing = append(missing, shard)
		}
	}
	if missing != nil {
		if err := s.grow(inOrder(missing)); err != nil {
			return err
		}
	}
	for _, a := range asks {
		a.conn = s.conns[s.shardAt(a.fragment, a.site)]
	}
	return nil
}

func (s *shardSet) grow(missing []*backend.Shard) error {
	r := s.run
	r.needed, s.hasGrown = inOrder(slices.Concat(r.needed, missing, slices.Collect(maps.Keys(s.conns)))), true
	if err := r.confirmSnapshots(); err != nil {
		return err
	}
	if r.Tx.KeepsSnapshots() && r.bench == nil { // which the next step would not watch
		s.isEntered = false
		if err := r.Tx.Leave(nil); err != nil {
			return err
		}
		return s.enter(r.needed, true)
	}
	conns, err := r.Widen(missing)
	s.add(conns)
	s.isWidened = true
	return missed(err)
}

func (s *shardSet) confirm() error {
	if !s.isWidened {
		return nil
	}
	s.isWidened = false
	return missed(s.run.Tx.ConfirmWidened())
}

var errMissed = errors.New("a further shard could not be joined to the others")

func missed(err error) error {
	if errors.Is(err, xa.ErrAgain) {
		return errMissed
	}
	return err
}

// leave ends the step, and returns the run's outcome.
func (s *shardSet) leave(err error) error {
	r, outcome := s.run, err
	isRepeated := errors.Is(err, errMissed) || errors.Is(err, errRunAgain)
	if isRepeated {
		outcome = xa.ErrAgain
	}
	if s.isEntered {
		outcome = r.Tx.Leave(outcome)
	}
	switch {
	case isRepeated && errors.Is(outcome, xa.ErrAgain):
		if errors.Is(err, errMissed) {
			r.misses++
		}
	case errors.Is(outcome, xa.ErrHalf) && s.hasGrown && r.mayRestart && r.misses < maxMisses: // snapshots that are opened at once do not fail so
		r.Tx.Restart()
		r.misses = maxMisses
	default:
		return outcome
	}
	return errRunAgain
}

// judge returns a connection to a shard that has all the statement's tables.
func (s *shardSet) judge() *backend.Conn {
	r := s.run
	if r.Judge && r.Route.Pinned.Len() > 0 {
		return s.conns[r.Cluster().Shards[r.Route.Pinned.First()]]
	}
	for i := range s.run.sites {
		if entered := s.enteredSites(i); len(entered) > 0 {
			return s.conns[s.shardAt(i, entered[0])]
		}
	}
	return s.conns[inOrder(slices.Collect(maps.Keys(s.conns)))[0]]
}
