package merge

import (
	"container/heap"

	"shardgate/internal/job"
	"shardgate/internal/plan"
)

// sureBytes is how much of a key a server's sort surely looks at.
func sureBytes(j *job.Job) int {
	length := j.Session.Settings.MaxSortLength
	if j.Statement.Dialect.MariaDB { // with LIMIT, it may see only half
		return length / 2
	}
	return length - length%6 // whole weights, of two or three bytes
}

// A sortedMerge yields the rows of sorted streams in one order. Ties go to the earlier site.
type sortedMerge struct {
	order   order
	streams []*stream
	heads   []int // a heap of the streams that have a row

	sureBytes int // of a key, that a server's sort looks at

	last heldRow // the last row's keys, to check the next against
}

func (s *scatter) newSortedMerge(o order) (*sortedMerge, error) {
	m := &sortedMerge{order: o, streams: s.streams, sureBytes: sureBytes(s.Job), last: heldRow{account: s.Memory}}
	for i, stream := range s.streams {
		if r, err := stream.next(); err != nil {
			return nil, err
		} else if r != nil {
			m.heads = append(m.heads, i)
		}
	}
	heap.Init(m)
	return m, nil
}

var errOutOfOrder = plan.NeedsGather("this order or grouping over several shards",
	"the proxy cannot be sure to sort the values as the shards do",
	"if they are long and start alike, raise max_sort_length; otherwise CAST them to a plain type")

func (m *sortedMerge) next() (*row, error) {
	started := m.last.cells != nil
	if started && len(m.heads) > 0 {
		if r, err := m.streams[m.heads[0]].next(); err != nil {
			return nil, err
		} else if r == nil {
			heap.Pop(m)
		} else {
			heap.Fix(m, 0)
		}
	}
	if len(m.heads) == 0 {
		return nil, nil
	}
	first := m.streams[m.heads[0]]
	r := &first.row
	first.isNeeded = true
	if started && !m.order.surelyFollows(m.last.cells, r.cells, m.sureBytes) {
		return nil, errOutOfOrder
	}
	if err := m.last.holdKeys(m.order, r.cells); err != nil {
		return nil, err
	}
	return r, nil
}

func (m *sortedMerge) Len() int      { return len(m.heads) }
func (m *sortedMerge) Swap(i, j int) { m.heads[i], m.heads[j] = m.heads[j], m.heads[i] }
func (m *sortedMerge) Push(any)      { panic("merge: streams only ever leave the heap") }

func (m *sortedMerge) Pop() any {
	m.heads = m.heads[:len(m.heads)-1]
	return nil
}

func (m *sortedMerge) Less(i, j int) bool {
	a, b := m.heads[i], m.heads[j]
	c := m.order.compare(m.streams[a].row.cells, m.streams[b].row.cells)
	return c < 0 || c == 0 && a < b
}
