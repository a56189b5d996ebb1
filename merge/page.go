package merge

import (
	"bytes"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// nearEnough is how many rows are cheaper to fetch and drop than to probe for.
const nearEnough = 64

// fetchPage finds a deep page without moving the rows before it, and then fetches from there.
func (s *scatter) fetchPage() (source, error) {
	p := &pager{scatter: s}
	done := s.Step(s.DescribeProbes())
	cursor, left, found, err := locate(p, len(s.streams), s.Offset, min(nearEnough, uint64(s.Tuning.TwoPhaseOffset)))
	done()
	if err != nil {
		return nil, err
	}
	if !found {
		s.Count = 0 // the shards are still asked for the columns
	}
	s.Offset, s.RowLimit, s.Hidden, s.Order = left, left+s.Count, s.Paging.Hidden, s.Paging.Order
	fetch := func(of *stream) wire.Query {
		i := slices.Index(s.streams, of)
		return p.query(i, s.Paging.Fetch, p.from(cursor, i), 0)
	}
	for _, round := range s.inRounds() {
		if err := s.start(round, fetch); err != nil {
			return nil, err
		}
	}
	return s.combine()
}

// A pager is the shards of a scatter as an index.
type pager struct {
	*scatter
	keys order
}

// A mark is the keys of a row. Rows with equal keys are at different sites, and in the order of those.
type mark struct {
	stream   int
	cells    []wire.Value
	literals []string // for each key, "" for NULL; nil if some key has no exact literal
}

func (p *pager) query(stream int, template plan.Template, bounds string, offset uint64) wire.Query {
	p.Bounds, p.RowOffset = bounds, offset
	q := p.QueryAt(template, p.streams[stream].site)
	q.Once = true
	return q
}

// askAll has each stream answer a small query, unless that is empty.
func (p *pager) askAll(query func(stream int) wire.Query, use func(stream int, result backend.Result) error) error {
	results := make([]backend.Result, len(p.streams))
	err := p.Shards.FanOut(connsOf(p.streams), xa.Once, func(i int) (err error) {
		if q := p.OwnQuery(func() wire.Query { return query(i) }); q.SQL != nil {
			results[i], err = p.streams[i].conn.Fetch(q)
		}
		return err
	})
	for i := 0; err == nil && i < len(results); i++ {
		if results[i].Columns != nil {
			err = use(i, results[i])
		}
	}
	return err
}

func (p *pager) probe(cursor *mark, quotas []uint64) ([]*mark, error) {
	marks := make([]*mark, len(quotas))
	return marks, p.askAll(func(i int) wire.Query {
		return p.query(i, p.Paging.Probe, p.from(cursor, i), quotas[i])
	}, func(i int, result backend.Result) (err error) {
		if p.keys == nil {
			p.keys, err = p.newOrder(p.Paging.Order, result.Columns, 0, nil)
		}
		if err == nil && len(result.Rows) > 0 {
			marks[i] = &mark{i, result.Rows[0], p.literals(result)}
		}
		return err
	})
}

func (p *pager) count(stretches []stretch[mark]) ([]uint64, error) {
	counts := make([]uint64, len(stretches))
	return counts, p.askAll(func(i int) wire.Query {
		if s := stretches[i]; s.to != nil {
			return p.query(i, p.Paging.Count, p.from(s.from, i)+" AND "+p.beyond(s.to, false, i < s.to.stream), 0)
		}
		return wire.Query{}
	}, func(i int, result backend.Result) error {
		counts[i] = integer(&result.Rows[0][0])
		return nil
	})
}

func (p *pager) less(a, b *mark) bool {
	c := p.keys.compare(a.cells, b.cells)
	return c < 0 || c == 0 && a.stream < b.stream
}

func (p *pager) usable(m *mark) bool { return m.literals != nil }

func (p *pager) literals(probe backend.Result) []string {
	cells := probe.Rows[0]
	literals := make([]string, len(p.keys))
	for i, key := range p.Paging.Keys {
		value := cells[p.Paging.Hidden+i]
		switch text := string(value.Data); {
		case cells[p.keys[i].column].Null:
		case value.Null:
			return nil
		case key.Literal == plan.TextLiteral:
			literals[i] = "_" + key.Charset + " " + sqltext.QuoteBytes(value.Data)
		case key.Literal == plan.DateLiteral:
			moment, _ := wire.ParseMoment(value.Data)
			if _, exists := moment.Time(); !exists { // sql_mode may forbid comparing with it
				return nil
			}
			literals[i] = sqltext.QuoteText(text)
		case key.Literal == plan.TimeLiteral:
			literals[i] = "TIME" + sqltext.QuoteText(text)
		case key.Literal == plan.FloatLiteral && !bytes.ContainsRune(value.Data, 'e'):
			literals[i] = text + "e0"
		default:
			literals[i] = text
		}
	}
	return literals
}

// from is the condition for a stream's rows from a mark on.
func (p *pager) from(m *mark, stream int) string {
	if m == nil {
		return "TRUE"
	}
	return p.beyond(m, true, stream >= m.stream)
}

// beyond is the condition for the rows after a mark, or those before it. It is spelled out
// key by key, since a server uses no index for (a, b) > (x, y), which also knows neither DESC nor NULL.
func (p *pager) beyond(m *mark, after, inclusive bool) string {
	var condition string
	for i, key := range slices.Backward(p.Paging.Keys) {
		value, greater := m.literals[i], after != p.keys[i].descending
		if condition == "" {
			condition = compare(key, value, greater, inclusive)
			continue
		}
		equal := key.SQL + " = " + value
		if value == "" {
			equal = key.SQL + " IS NULL"
		}
		condition = "(" + compare(key, value, greater, false) + " OR " + equal + " AND " + condition + ")"
	}
	return condition
}

// compare is the condition for a key above or below a value, which is "" for NULL, the least of all.
func compare(key plan.PageKey, value string, greater, orEqual bool) string {
	switch {
	case value == "" && greater && orEqual:
		return "TRUE"
	case value == "" && greater:
		return key.SQL + " IS NOT NULL"
	case value == "" && orEqual:
		return key.SQL + " IS NULL"
	case value == "":
		return "FALSE"
	}
	operator := " <"
	if greater {
		operator = " >"
	}
	if orEqual {
		operator += "="
	}
	if key.Nullable && !greater {
		return "(" + key.SQL + operator + " " + value + " OR " + key.SQL + " IS NULL)"
	}
	return key.SQL + operator + " " + value
}
