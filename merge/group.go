package merge

import (
	"slices"
	"unsafe"

	"shardgate/internal/wire"
)

// A grouping folds each run of rows with equal keys into one row.
type grouping struct {
	rows       source
	keys       order
	aggregates []*aggregate
	rowCount   int // the column of COUNT(*), if the other columns must come from a shard that has rows; else -1

	ahead  *row // the first row of the next group
	first  heldRow
	result row
}

// group returns the groups of rows that arrive sorted by keys, in the client's order.
// It returns nil if there must be one group and no shard has sent a row to make it of.
func (s *scatter) group(rows source, keys order) (source, error) {
	p := s.Grouping
	g := &grouping{rows: rows, keys: keys[:p.Keys], rowCount: -1, first: heldRow{account: s.Memory}}
	if p.HasPlain && p.Keys == 0 {
		g.rowCount = s.column(p.RowCount)
	}
	for _, planned := range p.Aggregates {
		a, err := s.newAggregate(planned)
		if err != nil {
			return nil, err
		}
		g.aggregates = append(g.aggregates, a)
	}
	resort, err := s.order(p.Resort)
	if err != nil {
		return nil, err
	}
	g.ahead, err = rows.next()
	if err != nil || g.ahead == nil && p.Keys == 0 && s.Count > 0 {
		return nil, err
	}
	if len(resort) > 0 && s.Count > 0 {
		return s.sortInMemory(g, resort)
	}
	return g, nil
}

func (g *grouping) next() (*row, error) {
	if g.ahead == nil {
		return nil, nil
	}
	if err := g.holdFirst(); err != nil {
		return nil, err
	}
	for _, a := range g.aggregates {
		a.reset()
	}
	for g.ahead != nil && g.keys.compare(g.first.cells, g.ahead.cells) == 0 {
		if g.rowCount >= 0 && integer(&g.first.cells[g.rowCount]) == 0 {
			if err := g.holdFirst(); err != nil {
				return nil, err
			}
		}
		var err error
		for _, a := range g.aggregates {
			if err = a.add(g.ahead.cells); err != nil {
				return nil, err
			}
		}
		if g.ahead, err = g.rows.next(); err != nil {
			return nil, err
		}
	}
	g.result.cells = append(g.result.cells[:0], g.first.cells...)
	for _, a := range g.aggregates {
		if err := a.finish(g.result.cells); err != nil {
			return nil, err
		}
	}
	return &g.result, nil
}

// holdFirst copies the row ahead, but for the values of MIN and MAX. Those may be large, and their aggregates hold them.
func (g *grouping) holdFirst() error {
	cells := g.result.cells[:0]
	cells = append(cells, g.ahead.cells...)
	for _, a := range g.aggregates {
		if a.key != nil && !cells[a.Column].Null {
			cells[a.Column].Data, cells[a.key[0].column].Data = nil, nil
		}
	}
	g.result.cells = cells
	return g.first.holdAll(cells)
}

// sortedRows yields rows that are held in memory.
type sortedRows []*row

func (s *sortedRows) next() (r *row, err error) {
	if len(*s) > 0 {
		r, *s = (*s)[0], (*s)[1:]
	}
	return r, nil
}

// sortInMemory reads all the rows, but keeps only those that LIMIT can still ask for.
func (s *scatter) sortInMemory(rows source, keys order) (source, error) {
	var kept sortedRows
	wanted := s.Offset + s.Count
	trim := func() {
		slices.SortStableFunc(kept, func(a, b *row) int { return keys.compare(a.cells, b.cells) })
		for uint64(len(kept)) > wanted {
			s.budget.used -= kept[len(kept)-1].size()
			kept = slices.Delete(kept, len(kept)-1, len(kept))
		}
	}
	for {
		r, err := rows.next()
		if r == nil {
			trim()
			return &kept, err
		}
		if err := s.Memory.Cover(&s.budget.covered, s.budget.used+sizeOf(r.cells)); err != nil {
			return nil, err
		}
		held := &row{payload: wire.AppendRow(nil, r.cells, s.Prepared)}
		if held.cells, err = wire.ParseRow(make([]wire.Value, 0, len(r.cells)), held.payload, s.columns, s.Prepared); err != nil {
			return nil, err
		}
		kept = append(kept, held)
		if uint64(len(kept))/2 > wanted {
			trim()
		}
		if err := s.budget.take(held.size()); err != nil {
			return nil, err
		}
	}
}

func (r *row) size() int {
	return int(unsafe.Sizeof(*r)) + cap(r.payload) + len(r.cells)*int(unsafe.Sizeof(r.cells[0]))
}
