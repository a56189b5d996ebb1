package main

import (
	"context"
	"flag"
	"fmt"
)

const maxCostOverBuild = 1.05

var against = flag.String("against", "", "another build of shardgate, with which the benchmarks builds and ids compare")

// serveBuilds starts this build of shardgate and any other, each on databases of its own.
func (r *rig) serveBuilds(ctx context.Context, name string, tables ...string) ([]*endpoint, error) {
	return r.servePrograms(ctx, []string{*binary, *against}, name, tables...)
}

func (r *rig) servePrograms(ctx context.Context, programs []string, name string, tables ...string) (endpoints []*endpoint, err error) {
	for i, program := range programs {
		if program == "" {
			continue
		}
		prefix := fmt.Sprint(name, i)
		if err := r.recreate(ctx, prefix, shards); err != nil {
			return nil, err
		}
		e, err := r.serveProgram(ctx, program, "", r.layout(prefix, shards, tables...))
		if err != nil {
			return nil, err
		}
		endpoints = append(endpoints, e)
	}
	return endpoints, nil
}

// againstBuild compares the CPU that two builds spend on a point select.
func againstBuild(ctx context.Context, r *rig) error {
	if *against == "" {
		return nil
	}
	return r.comparePointSelects(ctx, *against)
}

func (r *rig) comparePointSelects(ctx context.Context, other string) error {
	builds, err := r.servePrograms(ctx, []string{*binary, other}, "build", benchTables...)
	if err == nil {
		err = r.loadSysbench(ctx, builds...)
	}
	if err != nil {
		return err
	}
	fmt.Println("\n| Point select | µs | With the other build | Ratio |\n|---|---|---|---|")
	for _, protocol := range protocols {
		for _, threads := range []int{1, manyThreads} {
			l := r.pointLoad(threads, protocol.option)
			costs, err := interleave(ctx, *rounds, trial{builds[0], l}, trial{builds[1], l})
			if err != nil {
				return err
			}
			work, ratio := fmt.Sprintf("%s, %d at once", protocol.name, threads), costs[0].micros/costs[1].micros
			fmt.Printf("| %s | %.1f | %.1f | %.2f |\n", work, costs[0].micros, costs[1].micros, ratio)
			r.require(ratio <= maxCostOverBuild, "%s: %.2f times the other build's CPU", work, ratio)
		}
	}
	return nil
}
