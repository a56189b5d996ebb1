// Package memory bounds what all statements together hold.
//
// Each session has an [Account], on which it reserves memory before it allocates. An account turns to the
// shared [Budget] only past a small allowance, so ordinary statements take no lock and never wait.
//
// The budget serves the oldest statement first, and keeps a part for modest ones. No wait outlasts a short patience.
// Where those who wait hold so much that the oldest could never go on, the youngest are refused at once.
package memory

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

// Budget is limits.max_memory_bytes, and who waits for it.
type Budget struct {
	Refusals atomic.Uint64

	fileBytes atomic.Int64 // of all spills

	mu      sync.Mutex
	limit   int
	lent    int
	kept    int // the part of lent that outlasts statements
	tickets uint64
	queue   []*request // oldest first
}

// A request is for more of one of an account's two loans. While it is queued, the account belongs to the budget.
type request struct {
	account *Account
	loan    *loan
	bytes   int
	granted chan bool
}

// NewBudget returns a budget of limit bytes.
func NewBudget(limit int) *Budget { return &Budget{limit: limit} }

// Resize changes the limit. What has been lent stays lent.
func (b *Budget) Resize(limit int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit = limit
	b.serve()
}

// Usage returns the bytes that are lent, and the limit.
func (b *Budget) Usage() (lent, limit int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lent, b.limit
}

// borrow adds bytes to a loan, or says why it has not within patience.
func (b *Budget) borrow(a *Account, l *loan, bytes int, patience time.Duration) error {
	r := &request{a, l, bytes, make(chan bool, 1)}
	if err := b.enqueue(r); err != nil {
		return err
	}
	var granted bool
	select {
	case granted = <-r.granted:
	case <-time.After(patience):
		b.withdraw(r)
		granted = <-r.granted
	}
	if granted {
		return nil
	}
	_, limit := b.Usage()
	return wire.Errorf(mysql.ER_OUT_OF_RESOURCES,
		"The proxy has no memory for this statement now, as limits.max_memory_bytes, which is %d, is in use; "+
			"try again, send less at once, or raise the setting", limit)
}

func (b *Budget) enqueue(r *request) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	a := r.account
	if a.lent()+r.bytes > b.ceiling(r) || r.loan.lasts && r.loan.lent+r.bytes > b.mostKept() {
		return wire.Errorf(mysql.ER_OUT_OF_RESOURCES,
			"The statement needs more memory than limits.max_memory_bytes, which is %d, leaves for one session; "+
				"send or ask for less at once, or raise the setting", b.limit)
	}
	if a.running.lent == 0 {
		b.tickets++
		a.ticket = b.tickets
	}
	i, _ := slices.BinarySearchFunc(b.queue, a.ticket, func(r *request, ticket uint64) int { return cmp.Compare(r.account.ticket, ticket) })
	b.queue = slices.Insert(b.queue, i, r)
	b.serve()
	return nil
}

// withdraw refuses a request, unless it has been answered.
func (b *Budget) withdraw(r *request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.Index(b.queue, r); i >= 0 {
		b.answer(i, false)
		b.serve()
	}
}

// adjust changes a loan without asking. bytes is negative for a repayment.
func (b *Budget) adjust(l *loan, bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.book(l, bytes)
	b.serve()
}

func (b *Budget) book(l *loan, bytes int) {
	l.lent += bytes
	b.lent += bytes
	if l.lasts {
		b.kept += bytes
	}
}

// isModest reports whether a request may pass larger ones, and use the part of the limit that they may not.
func (b *Budget) isModest(r *request) bool { return r.loan.lent+r.bytes <= b.limit/256 }

// ceiling returns how much may be lent in all once a request is granted.
func (b *Budget) ceiling(r *request) int {
	if b.isModest(r) {
		return b.limit
	}
	return b.limit - b.limit/8
}

// mostKept bounds what sessions keep between statements, so that idle ones cannot shut out those at work.
func (b *Budget) mostKept() int { return b.limit / 2 }

// serve grants what can be granted. It needs b.mu.
func (b *Budget) serve() {
	var blocked *request // the oldest that does not fit
	for i := 0; i < len(b.queue); {
		switch r := b.queue[i]; {
		case r.loan.lasts && b.kept+r.bytes > b.mostKept(), blocked != nil && !b.isModest(r):
			i++
		case b.lent+r.bytes > b.ceiling(r):
			blocked = cmp.Or(blocked, r)
			i++
		default:
			b.book(r.loan, r.bytes)
			b.answer(i, true)
		}
	}
	if blocked != nil {
		b.endDeadlock(blocked)
	}
}

// endDeadlock refuses the youngest requests until what the others hold while they wait leaves room for first.
func (b *Budget) endDeadlock(first *request) {
	excess := first.bytes - b.ceiling(first)
	for _, r := range b.queue {
		excess += r.account.lent()
	}
	for i := len(b.queue) - 1; i >= 0 && excess > 0; i-- {
		if r := b.queue[i]; r != first && r.account.lent() > 0 {
			excess -= r.account.lent()
			b.answer(i, false)
		}
	}
}

func (b *Budget) answer(i int, granted bool) {
	b.queue[i].granted <- granted
	b.queue = slices.Delete(b.queue, i, i+1)
}
