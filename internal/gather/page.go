package gather

import (
	"bytes"
	"errors"
	"math"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/merge"
)

// For a batch of n rows, each site of a page's driver sends its first few. A site has sent all its rows that come strictly before its last.
// So those that come before every such last row, and before the (n + 1)th of all, are the table's first, with all that tie with one of them.

const (
	maxBatch  = maxKeys // a larger one could not restrict its partners
	minGrowth = 2
	maxGrowth = 16
)

// firstBatch returns 0 if the gather has no page, or one that is too deep to gain by.
func firstBatch(j *job.Job, g *plan.Gather) uint64 {
	if g.Page == nil {
		return 0
	}
	offset, count, err := j.Window(g.Page.Limit)
	if err != nil || offset+count > maxBatch { // the workbench reports the error
		return 0
	}
	needed := max(1, offset+count)
	batch := needed
	for link := range g.Fragments[g.Page.Fragment].Links { // which may remove some rows
		isTest := g.Fragments[link.To.Fragment].Distinct // as under EXISTS
		if !link.IsBeside && (isTest || link.To.Narrowing != plan.Unfiltered) {
			batch = 2 * needed
		}
	}
	return min(batch, maxBatch)
}

// shareOfSite returns how many rows each of some sites is to send for a batch. Where they are placed at random, few sites have many more than their share.
func (p *progress) shareOfSite(table *schema.Table, sites int) uint64 {
	if p.isSkewed || sites < 2 || table.Rule.Ranges != nil || table.Split != nil {
		return p.batch + 1
	}
	const deviations = 3.5
	mean := float64(p.batch) / float64(sites)
	return min(uint64(mean+deviations*math.Sqrt(mean))+2, p.batch+1)
}

func (p *progress) drives(fragment int) bool { return p.batch > 0 && p.page.Fragment == fragment }

// A batch is the first rows of a driver, while they are being found.
type batch struct {
	run      *Run
	comparer *merge.Comparer
	rows     []heldRow
	latest   []wire.Value // the row that was added last
	bound    []wire.Value // the first after which some site may have more
	bytes    int
	covered  int
}

type heldRow struct {
	payload []byte
	cells   []wire.Value
}

// add keeps a copy of a row. Its fragment's columns are those from one to another.
func (b *batch) add(conn *backend.Conn, payload []byte, columns []wire.Column, packed bool, from, to int) error {
	const bytesPerCell = 48
	r := b.run
	b.bytes += len(payload) + bytesPerCell*len(columns)
	if r.Memory.Cover(&b.covered, b.bytes) != nil {
		return r.giveUpPage()
	}
	payload = bytes.Clone(payload)
	cells, err := wire.ParseRow(make([]wire.Value, 0, len(columns)), payload, columns, packed)
	if err != nil {
		return err
	}
	cells = cells[from:to]
	if b.comparer == nil {
		hidden := len(cells) - len(r.Fragments[r.Page.Fragment].Partials) - r.Page.Hidden
		b.comparer, err = merge.NewComparer(r.Job, conn, r.Page.Order, columns[from:to], hidden, cells, packed)
	}
	if _, isUnsure := errors.AsType[*plan.GatherNeeded](err); isUnsure || err == nil && !b.comparer.IsSure(cells) {
		return r.giveUpPage()
	} else if err != nil {
		return err
	}
	b.rows, b.latest = append(b.rows, heldRow{payload, cells}), cells
	if len(b.rows) > max(fewRows, 2*int(r.batch+1)) {
		before := len(b.rows)
		b.keepFirst()
		b.bytes = b.bytes / before * len(b.rows)
	}
	return nil
}

func (b *batch) keepFirst() {
	slices.SortStableFunc(b.rows, func(x, y heldRow) int { return b.comparer.Compare(x.cells, y.cells) })
	if wanted := int(b.run.batch) + 1; len(b.rows) > wanted {
		b.rows = slices.Delete(b.rows, wanted, len(b.rows))
	}
}

// noteLimit says that the latest row's site has sent as many as it was allowed.
func (b *batch) noteLimit() {
	if b.bound == nil || b.comparer.Compare(b.latest, b.bound) < 0 {
		b.bound = b.latest
	}
}

// cut returns the rows to copy, and notes whether the table has more.
func (b *batch) cut() ([]heldRow, error) {
	b.keepFirst()
	r, end := b.run, len(b.rows)
	isBySite := b.bound != nil
	if end > int(r.batch) && (b.bound == nil || b.comparer.Compare(b.rows[end-1].cells, b.bound) <= 0) {
		b.bound, isBySite = b.rows[end-1].cells, false
	}
	for b.bound != nil && end > 0 && b.comparer.Compare(b.rows[end-1].cells, b.bound) >= 0 {
		end--
	}
	if isBySite && !r.isSkewed {
		r.isSkewed = true
		return nil, errRunAgain
	}
	r.isCut = b.bound != nil
	return b.rows[:end], nil
}

func (r *Run) giveUpPage() error {
	r.batch = 0
	return errRunAgain
}

// checkFull returns errRunAgain unless so many rows fill the page.
func (r *Run) checkFull(found uint64) error {
	offset, count, err := r.Window(r.Page.Limit)
	if err != nil || found >= count {
		return err
	}
	growth := uint64(maxGrowth)
	if found > 0 {
		growth = min(max(2*(offset+count)/(offset+found), minGrowth), maxGrowth)
	}
	if r.batch == maxBatch {
		return r.giveUpPage()
	}
	r.batch = min(r.batch*growth, maxBatch)
	return errRunAgain
}

// answer is the work of a read.
func (r *Run) answer() error {
	if err := r.observeWorkbench(); err != nil {
		return err
	}
	defer r.Step("gather: answer from the copies")()
	if r.isCut && r.Page.Probe != nil {
		if err := r.probe(); err != nil {
			return err
		}
	}
	columns, err := r.Start()
	switch {
	case err != nil || columns == nil:
	case r.isCut && r.Page.Probe == nil:
		err = r.relayIfFull(columns)
	default:
		if err = r.WriteColumns(columns); err == nil {
			err = r.RelayRows(r.bench)
		}
	}
	if err != nil {
		return r.Absorb(r.bench, err)
	}
	return r.Finish()
}

// probe runs the block of a page that is only a part of the statement.
func (r *Run) probe() error {
	q := r.Query(r.Page.Probe, 0)
	q.Prepared, q.Once = len(q.Params) > 0, true
	n, err := r.bench.Ask(q)
	if err != nil {
		return err
	}
	before := r.bench.RowsRead // after the replies that were due, some of which have rows
	if _, err := r.bench.ReadColumns(n); err != nil {
		return err
	}
	if err := r.bench.SkipRows(); err != nil {
		return err
	}
	return r.checkFull(uint64(r.bench.RowsRead - before))
}

// relayIfFull holds back the rows of a page until it has seen them all.
func (r *Run) relayIfFull(columns []wire.Column) error {
	held, found := r.Memory.NewRecords(deferredInMemory), uint64(0)
	defer held.Close()
	row, err := r.bench.ReadRow()
	for ; row != nil; row, err = r.bench.ReadRow() {
		if err := held.Add(row); err != nil {
			return err
		}
		found++
	}
	if err == nil {
		err = r.checkFull(found)
	}
	if err != nil {
		return err
	}
	rows, err := held.Cut()
	if err == nil {
		err = r.WriteColumns(columns)
	}
	for ; err == nil && found > 0; found-- {
		if row, err = rows.Next(); err == nil {
			err = r.WriteRow(row)
		}
	}
	return err
}
