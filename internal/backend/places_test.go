package backend

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnOverloadedQueueRefusesQuicklyAndRecoversAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const patience = 5 * time.Second
		p := NewPlaces(1)
		refusal := func() time.Duration {
			start := time.Now()
			if p.Take(patience) {
				t.Fatal("there is no place to take")
			}
			return time.Since(start)
		}
		for range 2 {
			p.Take(patience)
			if first, second := refusal(), refusal(); first != patience || second != shedPatience {
				t.Errorf("refused after %v, then after %v", first, second)
			}
			p.Give()
		}
	})
}

func TestPlacesAreWithdrawnAsTheyComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPlaces(3)
		takeAll := func() (n int) {
			for synctest.Wait(); p.tryTake(1); {
				n++
			}
			return n
		}
		takeAll()
		p.Resize(1)
		for _, free := range []int{0, 0, 1} {
			synctest.Wait()
			p.Give()
			if takeAll() != free {
				t.Errorf("want %d free places", free)
			}
		}
		p.Resize(5)
		if takeAll() != 4 {
			t.Error("want 4 more")
		}
	})
}

func TestPlacesGrowWhileOthersAreYetToBeWithdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPlaces(3)
		p.tryTake(3)
		p.Resize(1)
		synctest.Wait()
		p.Resize(5)
		if !p.tryTake(2) || p.tryTake(1) {
			t.Error("want 2 free places")
		}
	})
}

func TestPlacesAreNeitherLostNorShared(t *testing.T) {
	const size = 3
	p, backends := NewPlaces(size), [...]*Backend{{}, {}, {}}
	var inside atomic.Int64
	var takers sync.WaitGroup
	for i := range int64(8) {
		n, patience := 1+i%2, [...]time.Duration{time.Microsecond, time.Minute}[i/4]
		takers.Go(func() {
			for range 2000 {
				if !p.tryTake(n) && !p.wait(n, backends[i%3], patience, nil) {
					if patience == time.Minute {
						t.Error("a free place was not handed on")
					}
					continue
				}
				if inside.Add(n) > size {
					t.Error("too many places are taken")
				}
				runtime.Gosched()
				inside.Add(-n)
				for range n {
					p.handOver(backends[i%3])
				}
			}
		})
	}
	takers.Wait()
	if !p.tryTake(size) {
		t.Error("not all the places have come back")
	}
}

func TestAPlaceGoesToWhoWantsItsBackendButNobodyStarves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rare, common := NewPlaces(1), &Backend{}, &Backend{}
		p.tryTake(1)
		admitted := make(chan *Backend)
		queueFor := func(b *Backend) {
			go func() {
				if p.wait(1, b, time.Minute, nil) {
					admitted <- b
				}
			}()
			synctest.Wait()
		}
		queueFor(rare)
		for i := range maxOvertaking + 1 {
			queueFor(common)
			p.handOver(common)
			if <-admitted == rare != (i == maxOvertaking) {
				t.Errorf("place %d has gone to the wrong one", i)
			}
		}
		p.Give()
		<-admitted
	})
}
