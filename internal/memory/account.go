package memory

import (
	"sync"
	"time"
	"unsafe"

	"shardgate/internal/wire"
)

const (
	// allowance is what a statement may hold without asking, and what a session may keep.
	allowance = 128 << 10
	// step is the unit of loans, which spares the budget's lock.
	step = 64 << 10
	// patience is how long one command may wait for memory in all.
	patience = 2 * time.Second
)

// Account is what one session holds. It is for one goroutine, but for Take and Give. The nil account has no bound.
//
// Memory is held in one of three ways:
//   - from Reserve until the command ends, or until Release;
//   - from Take until Give, within one command;
//   - from Keep until Drop, across commands.
type Account struct {
	taking           sync.Mutex // as the connections of a statement may be read at the same time
	budget           *Budget
	running, lasting loan
	reserved         int // the part of running that needs no Give
	ticket           uint64
	waited           time.Duration
	refused, wasHuge bool
}

type loan struct {
	used, lent int
	lasts      bool
}

// due returns how much more must be lent for what is used, or how much less.
func (l *loan) due() int { return (max(l.used-allowance, 0)+step-1)/step*step - l.lent }

// Open returns an account. Close must follow.
func (b *Budget) Open() *Account { return &Account{budget: b, lasting: loan{lasts: true}} }

func (a *Account) lent() int { return a.running.lent + a.lasting.lent }

func (a *Account) add(l *loan, bytes int) error {
	l.used += bytes
	if l.used <= allowance+l.lent {
		return nil
	}
	err := a.borrow(l)
	if err != nil {
		l.used -= bytes
		a.countRefusal()
	}
	return err
}

func (a *Account) borrow(l *loan) error {
	start := time.Now()
	err := a.budget.borrow(a, l, l.due(), patience-a.waited)
	a.waited += time.Since(start)
	a.wasHuge = a.wasHuge || a.running.lent > hugeCommand
	return err
}

// countRefusal counts a command once, though each of its rows may be refused. It has no reason left to wait.
func (a *Account) countRefusal() {
	if !a.refused {
		a.budget.Refusals.Add(1)
	}
	a.refused, a.waited = true, patience
}

func (a *Account) subtract(l *loan, bytes int) {
	l.used -= bytes
	if l.lent > 0 && l.due() < 0 {
		a.budget.adjust(l, l.due())
	}
}

// Take holds bytes until Give.
func (a *Account) Take(bytes int) error {
	if a == nil {
		return nil
	}
	a.taking.Lock()
	defer a.taking.Unlock()
	return a.add(&a.running, bytes)
}

// Give ends a Take.
func (a *Account) Give(bytes int) {
	if a == nil {
		return
	}
	a.taking.Lock()
	defer a.taking.Unlock()
	a.subtract(&a.running, bytes)
}

// Keep holds bytes until Drop.
func (a *Account) Keep(bytes int) error {
	if a == nil {
		return nil
	}
	return a.add(&a.lasting, bytes)
}

// tryKeep is Keep for one who can do without: it does not wait, and counts no refusal.
func (a *Account) tryKeep(bytes int) bool {
	l := &a.lasting
	l.used += bytes
	if l.due() > 0 && a.budget.borrow(a, l, l.due(), 0) != nil {
		l.used -= bytes
		return false
	}
	return true
}

// Drop ends a Keep.
func (a *Account) Drop(bytes int) {
	if a != nil {
		a.subtract(&a.lasting, bytes)
	}
}

// Reserve holds bytes until the command ends.
func (a *Account) Reserve(bytes int) error {
	if a == nil {
		return nil
	}
	err := a.add(&a.running, bytes)
	if err == nil {
		a.reserved += bytes
	}
	return err
}

// Cover is Reserve for memory that is used again and again. It raises covered, which starts at 0, to at least bytes.
func (a *Account) Cover(covered *int, bytes int) error {
	if bytes <= *covered {
		return nil
	}
	err := a.Reserve(bytes - *covered)
	if err == nil {
		*covered = bytes
	}
	return err
}

// Grow returns list with room for n more elements, and reserves what that adds.
func Grow[T any](a *Account, list []T, n int) ([]T, error) {
	if n <= cap(list)-len(list) {
		return list, nil
	}
	size := max(len(list)+n, 2*len(list), cap(list)+cap(list)/4)
	if err := a.Reserve((size - cap(list)) * int(unsafe.Sizeof(*new(T)))); err != nil {
		return list, err
	}
	return append(make([]T, 0, size), list...), nil
}

// Mark is a point in the reservations of a command.
type Mark int

// Mark returns the present point.
func (a *Account) Mark() Mark {
	if a == nil {
		return 0
	}
	return Mark(a.reserved)
}

// Release ends what has been reserved since a mark.
func (a *Account) Release(since Mark) {
	if a != nil {
		a.subtract(&a.running, a.reserved-int(since))
		a.reserved = int(since)
	}
}

// EndCommand ends all reservations, and renews the patience.
func (a *Account) EndCommand() {
	a.Release(0)
	if a.wasHuge {
		askToCollect()
	}
	a.waited, a.refused, a.wasHuge = 0, false, false
}

// Close gives everything back.
func (a *Account) Close() {
	a.subtract(&a.running, a.running.used)
	a.subtract(&a.lasting, a.lasting.used)
}

// Overdrawing returns a meter that waits as the account does, but then takes its bytes anyway.
// It is for the reply to a write, which a refusal would not undo.
func (a *Account) Overdrawing() wire.Meter { return overdraft{a} }

type overdraft struct{ *Account }

func (o overdraft) Take(bytes int) error {
	if o.Account == nil {
		return nil
	}
	o.taking.Lock()
	defer o.taking.Unlock()
	l := &o.running
	l.used += bytes
	if l.due() > 0 && o.borrow(l) != nil {
		o.budget.adjust(l, l.due())
	}
	return nil
}
