// Command bench measures shardgate against a direct connection, a TCP relay and MariaDB Spider, all in one run.
// docs/performance.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"shardgate/internal/sandbox"
)

var (
	binary  = flag.String("shardgate", "bin/shardgate", "the program to measure")
	flavor  = flag.String("server", "mysql", "mysql or mariadb")
	only    = flag.String("only", "", "comma-separated `names` of the benchmarks to run")
	rounds  = flag.Int("rounds", 21, "how many interleaved runs each median is of")
	soakFor = flag.Duration("soak", 10*time.Minute, "length of the mixed run, and of that with proxies that restart")
	seconds = flag.Int("seconds", 1, "length of one run")
)

// slowRounds bounds -rounds where one takes several seconds.
const slowRounds = 7

var benchmarks = []struct {
	name string
	run  func(context.Context, *rig) error
}{
	{"point", pointSelects},
	{"builds", againstBuild},
	{"connections", connections},
	{"prepare", preparingEachTime},
	{"spider", againstSpider},
	{"flood", flooding},
	{"bulk", bulkInserts},
	{"ids", numberedInserts},
	{"keys", keys},
	{"memory", memoryLimit},
	{"scan", scanning},
	{"stream", streaming},
	{"page", deepPages},
	{"gather", gathers},
	{"joins", joins},
	{"reports", reports},
	{"commit", commits},
	{"snapshots", snapshots},
	{"replicasums", replicaSums},
	{"release", againstRelease},
	{"fault", faults},
	{"replica", replicaReads},
	{"move", moves},
	{"idle", idleClients},
	{"overload", overload},
	{"soak", soak},
	{"marks", boundedMarks},
	{"scale", scaling},
}

func main() {
	flag.Parse()
	_ = mysql.SetLogger(&mysql.NopLogger{}) // proxies are killed on purpose
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Hour)
	defer cancel()
	r, err := newRig(ctx, sandbox.Flavor(*flavor))
	if err != nil {
		return err
	}
	defer r.close()
	fmt.Printf("%s, %d shards, %d cores, medians of %d\n", r.version, shards, runtime.NumCPU(), *rounds)
	for _, b := range benchmarks {
		if *only == "" || slices.Contains(strings.Split(*only, ","), b.name) {
			err := b.run(ctx, r)
			r.cleanUp()
			if err != nil {
				return fmt.Errorf("%s: %w", b.name, err)
			}
		}
	}
	return errors.Join(r.missed...)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
