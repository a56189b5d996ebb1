package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"shardgate/internal/sandbox"
)

const (
	minCommitsOfRelease = 0.85
	minSumsOfRelease    = 2
	minReplicaShare     = 0.9
	steadyCommits       = 50 // a second
)

func (r *rig) buildRelease(ctx context.Context) (program string, err error) {
	dir, err := os.MkdirTemp(r.box.Dir, "release")
	if err != nil {
		return "", err
	}
	return sandbox.BuildFirstRelease(ctx, dir)
}

// againstRelease compares the CPU of a point select with that of the first release.
func againstRelease(ctx context.Context, r *rig) error {
	release, err := r.buildRelease(ctx)
	if err != nil {
		return err
	}
	return r.comparePointSelects(ctx, release)
}

// serveBank starts two proxies on accounts of their own.
func (r *rig) serveBank(ctx context.Context, program, name, settings string) (proxies []*endpoint, err error) {
	if err := errors.Join(r.recreate(ctx, name, shards), r.openAccounts(ctx, name)); err != nil {
		return nil, err
	}
	for range 2 {
		e, err := r.serveProgram(ctx, program, settings, r.layout(name, shards, "accounts: {key: id, algorithm: mod}"))
		if err != nil {
			return nil, err
		}
		proxies = append(proxies, e)
	}
	return proxies, nil
}

// snapshots compares the default settings with the first release: commits with its own default, and sums with its "snapshots: cluster".
func snapshots(ctx context.Context, r *rig) error {
	release, err := r.buildRelease(ctx)
	if err != nil {
		return err
	}
	today, err1 := r.serveBank(ctx, *binary, "today", "")
	loose, err2 := r.serveBank(ctx, release, "loose", "")
	locking, err3 := r.serveBank(ctx, release, "locking", "transactions: {snapshots: cluster}\n")
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	fmt.Println("\n| Load | Proxies | Transfers/s | In the release | Ratio | Sums/s | In the release | Ratio |\n|---|---|---|---|---|---|---|---|")
	for _, load := range []struct{ writers, readers, proxies int }{{1, 0, 1}, {writers, 0, 1}, {writers, readers, 1}, {writers, readers, 2}} {
		other := loose
		if load.readers > 0 {
			other = locking
		}
		var transfers, sums [2][]float64
		for range *rounds {
			for i, proxies := range [][]*endpoint{today, other} {
				transferred, summed, err := r.mixedLoad(ctx, load.writers, load.readers, proxies[:load.proxies]...)
				if err != nil {
					return err
				}
				transfers[i], sums[i] = append(transfers[i], transferred), append(sums[i], summed)
			}
		}
		name := fmt.Sprintf("%d writing, %d summing", load.writers, load.readers)
		ofTransfers, ofSums := median(transfers[0])/median(transfers[1]), median(sums[0])/median(sums[1])
		fmt.Printf("| %s | %d | %.0f | %.0f | %.2f |", name, load.proxies, median(transfers[0]), median(transfers[1]), ofTransfers)
		if load.readers == 0 {
			fmt.Println(" | | |")
			r.require(ofTransfers >= minCommitsOfRelease, "%s: %.2f of the release's commits", name, ofTransfers)
			continue
		}
		fmt.Printf(" %.0f | %.0f | %.2f |\n", median(sums[0]), median(sums[1]), ofSums)
		r.require(ofSums >= minSumsOfRelease, "%s, through %d: %.2f times the release's sums", name, load.proxies, ofSums)
	}
	return nil
}

// replicaSums counts the sums that replicas answer, while another proxy commits at a steady rate. It uses servers of its own.
func replicaSums(ctx context.Context, outer *rig) error {
	r := &rig{box: outer.box}
	defer func() { outer.missed = append(outer.missed, r.missed...) }()
	defer r.cleanUp()
	servers, err := r.box.StartMany(ctx, 2*2, "--sync-binlog=1")
	if err != nil {
		return err
	}
	for _, server := range servers {
		defer server.Kill()
	}
	r.apart, r.replicas = []*sandbox.Server{servers[0], servers[1], servers[0], servers[1]}, []*sandbox.Server{servers[2], servers[3], servers[2], servers[3]}
	if err := errors.Join(servers[2].Follow(ctx, servers[0]), servers[3].Follow(ctx, servers[1])); err != nil {
		return err
	}
	proxies, err := r.serveBank(ctx, *binary, "replicated", "")
	if err != nil {
		return err
	}
	const toReplicas = `shardgate_reads_total{reason="fresh",target="replica"}`
	reader, s := proxies[1], r.session(ctx, proxies[1])
	for n := 0.0; n < shards && s.err == nil && err == nil; n, err = reader.metric(toReplicas) { // until the replicas take reads
		s.run("SELECT SUM(balance) FROM accounts")
	}
	before, errBefore := reader.readsOfPrimaries()
	sums, errLoad := r.sumBesideSteadyCommits(ctx, proxies[0], s, time.Duration(*rounds**seconds)*time.Second)
	after, errAfter := reader.readsOfPrimaries()
	share := 1 - (after-before)/shards/sums
	fmt.Printf("\nBeside %d commits a second, replicas answered %.1f%% of %.0f sums.\n", steadyCommits, 100*share, sums)
	r.require(share >= minReplicaShare, "replicas answered %.1f%% of the sums", 100*share)
	return errors.Join(err, errBefore, errLoad, errAfter, s.close())
}

func (e *endpoint) readsOfPrimaries() (all float64, err error) {
	for _, reason := range []string{"unavailable", "lag", "own_write"} {
		n, failure := e.metric(`shardgate_reads_total{reason="` + reason + `",target="primary"}`)
		all, err = all+n, errors.Join(err, failure)
	}
	return all, err
}

// sumBesideSteadyCommits sums at a steady rate too. In a loop, the sums that need no wait would crowd out the others.
func (r *rig) sumBesideSteadyCommits(ctx context.Context, committer *endpoint, summer *session, duration time.Duration) (sums float64, err error) {
	const sumInterval = 7 * time.Millisecond
	s, end := r.session(ctx, committer), time.Now().Add(duration)
	var committing sync.WaitGroup
	committing.Go(func() {
		for i, ticks := 0, time.Tick(time.Second/steadyCommits); (<-ticks).Before(end); i++ {
			s.transfer(i%100, i%100+1)
		}
	})
	for ticks := time.Tick(sumInterval); (<-ticks).Before(end); sums++ {
		summer.run("SELECT SUM(balance) FROM accounts")
	}
	committing.Wait()
	return sums, s.close()
}
