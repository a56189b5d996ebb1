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

const maxSamples = 4 // of a fragment's sites

// A size is an estimate for a mention, over all its sites.
type size struct{ total, scanned, matching float64 }

type sizes map[*plan.Mention]size

// An inquiry is one shard's EXPLAIN of two queries for each of some mentions: without its filters, and with them.
type inquiry struct {
	conn     *backend.Conn
	query    wire.Query
	mentions []*plan.Mention
	weights  []float64 // how many sites each stands for
	result   backend.Result
}

// measure gives the course its sizes.
func (r *Run) measure() error {
	defer r.Step("gather: ask for counts of rows")()
	inquiries, err := r.planInquiries()
	if err != nil {
		return err
	}
	conns := make([]*backend.Conn, len(inquiries))
	for i, s := range inquiries {
		conns[i] = s.conn
	}
	if err := cmp.Or(r.Shards.FanOut(conns, xa.Aside, func(i int) error { return inquiries[i].run() }), r.shards.confirm()); err != nil {
		return err
	}
	r.sizes = sizes{}
	for _, s := range inquiries {
		s.addTo(r.sizes, r.mayWaitForLocks())
	}
	return nil
}

func (r *Run) planInquiries() (inquiries []*inquiry, err error) {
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
			i := slices.IndexFunc(inquiries, func(s *inquiry) bool { return s.conn == a.conn })
			if i < 0 {
				i, inquiries = len(inquiries), append(inquiries, &inquiry{conn: a.conn})
			}
			inquiries[i].add(m, r.QueryAt(r.question(m), a.site), float64(len(r.sites[a.fragment]))/float64(samples[a.fragment]))
		}
	}
	return inquiries, nil
}

// question leaves out the filters if the statement locks: EXPLAIN may read a row, and so open a snapshot before the locks are had.
func (r *Run) question(m *plan.Mention) plan.Template {
	all, filters := plan.Wrap("SELECT 1 FROM ", m.From, ""), m.PlainWhere
	if r.mayWaitForLocks() {
		filters = nil
	}
	return plan.Join(all, plan.SQL(" UNION ALL "), all, plan.Wrap(" WHERE ", filters, "TRUE"))
}

func (s *inquiry) add(m *plan.Mention, q wire.Query, weight float64) {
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

func (s *inquiry) run() (err error) {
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

func (s *inquiry) addTo(all sizes, lacksFilters bool) {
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
