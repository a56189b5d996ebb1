package memory

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

const megabyte = 1 << 20

func holding(t *testing.T, b *Budget, bytes int) *Account {
	t.Helper()
	a := b.Open()
	if err := a.Reserve(bytes); err != nil {
		t.Fatal(err)
	}
	return a
}

// asking starts a reservation, and returns once that has ended or waits.
func asking(a *Account, bytes int) <-chan error {
	done := make(chan error, 1)
	go func() { done <- a.Reserve(bytes) }()
	synctest.Wait()
	return done
}

func expect(t *testing.T, want string, done <-chan error) {
	t.Helper()
	synctest.Wait()
	got := "waiting"
	if len(done) > 0 {
		got = map[bool]string{true: "granted", false: "refused"}[<-done == nil]
	}
	if got != want {
		t.Errorf("the request is %s; want %s", got, want)
	}
}

func TestLargeRequestsTakeTurnsAndModestOnesPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(256 * megabyte)
		holder := holding(t, b, 200*megabyte)
		first, second := asking(b.Open(), 100*megabyte), asking(b.Open(), 10*megabyte)
		expect(t, "waiting", first)
		expect(t, "waiting", second)
		expect(t, "granted", asking(b.Open(), megabyte))
		expect(t, "refused", asking(b.Open(), 250*megabyte))
		holder.EndCommand()
		expect(t, "granted", first)
		expect(t, "granted", second)
	})
}

func TestTheYoungerOfTwoThatWaitForEachOtherIsRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(256 * megabyte)
		older, younger := holding(t, b, 100*megabyte), holding(t, b, 100*megabyte)
		second, first := asking(younger, 100*megabyte), asking(older, 100*megabyte)
		expect(t, "refused", second)
		younger.EndCommand()
		expect(t, "granted", first)
	})
}

func TestACommandWaitsOnlyOnceAndCountsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := NewBudget(256*megabyte), time.Now()
		holder, a := holding(t, b, 200*megabyte), b.Open()
		if a.Reserve(50*megabyte) == nil || a.Take(50*megabyte) == nil || a.Overdrawing().Take(50*megabyte) != nil {
			t.Error("only the overdraft may succeed")
		}
		holder.Close()
		a.Close()
		if lent, _ := b.Usage(); time.Since(start) != patience || b.Refusals.Load() != 1 || lent != 0 {
			t.Errorf("waited %v, with %d refusals, and %d bytes are still lent", time.Since(start), b.Refusals.Load(), lent)
		}
	})
}

func TestASmallStatementNeedsNeitherTheBudgetNorAnAllocation(t *testing.T) {
	a := (*Budget)(nil).Open()
	allocations := testing.AllocsPerRun(100, func() {
		if err := errors.Join(a.Reserve(allowance/2), a.Overdrawing().Take(allowance/2), a.Keep(allowance)); err != nil {
			t.Fatal(err)
		}
		a.Give(allowance / 2)
		a.Drop(allowance)
		a.EndCommand()
	})
	if allocations > 0 {
		t.Errorf("it allocates %v times", allocations)
	}
}
