package gather

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// The shards' optimizers say how many rows the tables have, and how many pass their filters. That only puts the fragments in order.

const (
	maxSamples  = 4  // of a fragment's sites
	scanFactor  = 20 // a shard reads so many rows in the time that one takes to move
	passedOver  = 3  // rows that a shard reads by an index for each that it sends
	unknownRows = 1e6
)

// A size is an estimate for a mention, over all its sites.
type size struct{ total, scanned, matching float64 }

type sizes map[*plan.Mention]size

// A survey is one shard's EXPLAIN of two queries for each of some mentions: without its filters, and with them.
type survey struct {
	conn     *backend.Conn
	query    wire.Query
	mentions []*plan.Mention
	weights  []float64 // how many sites each stands for
	result   backend.Result
}

// measure gives the course its sizes.
func (r *Run) measure() error {
	defer r.Step("gather: ask for counts of rows")()
	surveys, err := r.planSurveys()
	if err != nil {
		return err
	}
	conns := make([]*backend.Conn, len(surveys))
	for i, s := range surveys {
		conns[i] = s.conn
	}
	if err := cmp.Or(r.Shards.FanOut(conns, xa.Aside, func(i int) error { return surveys[i].run() }), r.shards.confirm()); err != nil {
		return err
	}
	r.sizes = sizes{}
	for _, s := range surveys {
		s.addTo(r.sizes, r.mayWaitForLocks())
	}
	return nil
}

func (r *Run) planSurveys() (surveys []*survey, err error) {
	var asks []*ask
	samples := make([]int, len(r.Fragments))
	for i := range r.Fragments {
		sites := r.shards.enteredSites(i)
		if len(sites) == 0 {
			sites = append(sites, r.shards.anySite(i))
		}
		samples[i] = min(len(sites), maxSamples)
		for n := range samples[i] {
			asks = append(asks, &ask{fragment: i, site: sites[n*len(sites)/samples[i]]})
		}
	}
	if err := r.shards.connect(asks); err != nil {
		return nil, err
	}
	for _, a := range asks {
		for _, m := range r.Fragments[a.fragment].Mentions {
			if m.Table.Definition.Engine == "" || m.Table.Temporary { // a view's plan has rows of its own, and MySQL opens the other only once
				continue
			}
			i := slices.IndexFunc(surveys, func(s *survey) bool { return s.conn == a.conn })
			if i < 0 {
				i, surveys = len(surveys), append(surveys, &survey{conn: a.conn})
			}
			surveys[i].add(m, r.QueryAt(r.question(m), a.site), float64(len(r.shards.sites[a.fragment]))/float64(samples[a.fragment]))
		}
	}
	return surveys, nil
}

// question leaves out the filters if the statement locks: EXPLAIN may read a row, and so open a snapshot before the locks are had.
func (r *Run) question(m *plan.Mention) plan.Template {
	all, filters := plan.Wrap("SELECT 1 FROM ", m.From, ""), m.PlainWhere
	if r.mayWaitForLocks() {
		filters = nil
	}
	return plan.Join(all, plan.SQL(" UNION ALL "), all, plan.Wrap(" WHERE ", filters, "TRUE"))
}

func (s *survey) add(m *plan.Mention, q wire.Query, weight float64) {
	const room = 512 << 10 // well within a packet
	lead := " UNION ALL "
	switch {
	case len(s.query.SQL)+len(q.SQL) > room || len(s.query.Params)+len(q.Params) > 1000:
		return
	case s.mentions == nil && s.conn.IsMariaDB():
		lead = "EXPLAIN EXTENDED "
	case s.mentions == nil:
		lead = "EXPLAIN FORMAT = TRADITIONAL "
	}
	s.query.SQL, s.query.Params = append(append(s.query.SQL, lead...), q.SQL...), append(s.query.Params, q.Params...)
	s.mentions, s.weights = append(s.mentions, m), append(s.weights, weight)
}

func (s *survey) run() (err error) {
	if s.mentions == nil {
		return nil
	}
	defer s.conn.Aside()()
	s.query.Prepared, s.query.Once = len(s.query.Params) > 0, true
	s.result, err = s.conn.Fetch(s.query)
	if code := wire.Code(err); s.conn.Lost() || xa.MayEndTransaction(err) || code == mysql.ER_LOCK_DEADLOCK || code == mysql.ER_QUERY_INTERRUPTED {
		return err
	}
	return nil // guesses will do
}

func (s *survey) addTo(all sizes, lacksFilters bool) {
	const afterRows = 3 // columns: rows, filtered and Extra end both servers' results
	for i := 0; i < len(s.mentions) && len(s.result.Rows) >= 2*len(s.mentions); i++ {
		m, unfiltered, filtered := s.mentions[i], s.result.Rows[2*i], s.result.Rows[2*i+1]
		at := len(filtered) - afterRows
		total, scanned, share := number(&unfiltered[at]), number(&filtered[at]), min(number(&filtered[at+1])/100, m.Share)
		if lacksFilters {
			scanned, share = guess(m, total), m.Share
		}
		sum, weight := all[m], s.weights[i]
		all[m] = size{sum.total + weight*total, sum.scanned + weight*scanned, sum.matching + weight*scanned*share}
	}
}

func number(v *wire.Value) float64 {
	switch {
	case v.Null:
		return 0
	case v.Packed && wire.ClassOf(v.Type) == wire.Integer:
		_, n := v.Integer()
		return float64(n)
	case v.Packed && wire.ClassOf(v.Type) == wire.Float:
		return v.Float()
	}
	n, _ := strconv.ParseFloat(string(v.Data), 64) // it is only an estimate
	return n
}

// guess returns how many of a table's rows a shard may have to read for a mention, where it cannot be asked.
func guess(m *plan.Mention, total float64) float64 {
	switch m.Narrowing {
	case plan.ByUniqueKey:
		return min(total, 1)
	case plan.ByIndex, plan.ByShardKey:
		return min(total, 10+total/100)
	case plan.Filtered:
		return total / 3
	}
	return total
}

func (all sizes) of(m *plan.Mention) size {
	s, isKnown := all[m]
	if !isKnown {
		s.total = unknownRows
		if !m.Table.Sharded() { // it would be, if it were large
			s.total /= 100
		}
		s.scanned = guess(m, s.total)
		s.matching = s.scanned * m.Share
	}
	s.total = max(s.total, s.scanned, 1)
	return s
}

// costOf estimates the time that a fragment would take if it were read now, as a number of rows moved.
func (r *Run) costOf(index int) float64 {
	f, sites := &r.Fragments[index], float64(len(r.shards.sites[index]))
	seen, share, total, scanned := slices.Clone(f.Mentions), 1.0, 0.0, 0.0
	for _, m := range f.Mentions {
		s := r.sizes.of(m)
		share, total, scanned = share*r.shareOf(m, &seen), max(total, s.total), max(scanned, s.scanned)
	}
	rows := share * total
	for link := range f.Links {
		if link.Own.IsIndexed && (link.IsBeside || r.usable(link) != nil) {
			scanned = min(scanned, passedOver*rows)
		}
	}
	if batch := float64(r.batch) * sites; r.drives(index) && batch < rows {
		if r.Page.IsIndexed {
			scanned *= batch / rows
		}
		rows = batch
	} else if share > 0.99 { // it is unlikely to restrict another, and could gain by waiting
		rows *= 4
	}
	for _, joined := range seen[len(f.Mentions):] { // on the shard
		if s := r.sizes.of(joined); s.total > total {
			scanned += min(s.scanned, rows*passedOver)
		}
	}
	return rows + scanned/scanFactor
}

// shareOf estimates the share of a mention's rows that pass its filters and what its links would now ask of them.
func (r *Run) shareOf(m *plan.Mention, seen *[]*plan.Mention) float64 {
	own := r.sizes.of(m)
	share := own.matching / own.total
	for i := range m.Links {
		link := &m.Links[i]
		if k := r.usable(link); k != nil {
			share *= r.shareWithKeys(own, link, float64(len(k.values)))
		} else if link.IsBeside && !slices.Contains(*seen, link.To) {
			*seen = append(*seen, link.To)
			partners := 1.0
			if !link.Other.IsUnique { // of which one is enough
				partners = max(1, r.sizes.of(link.To).total/own.total)
			}
			share *= min(1, partners*r.shareOf(link.To, seen))
		}
	}
	return share
}

// shareWithKeys takes a link for a foreign key: the side that is unique tells how many values there are.
func (r *Run) shareWithKeys(own size, link *plan.Link, keys float64) float64 {
	other := r.sizes.of(link.To)
	switch {
	case link.Own.IsUnique:
		return min(1, keys/own.total)
	case link.Other.IsUnique:
		return min(1, keys/other.total)
	}
	copied := float64(r.counts[r.Fragments[link.To.Fragment].Copies[0]])
	return min(1, max(keys/min(own.total, other.total), copied/other.total))
}
