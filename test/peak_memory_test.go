package test

import (
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/prometheus/procfs"
)

// defaultMemoryLimit is that of a file which names none.
const defaultMemoryLimit = 1 << 30

// peakMemory returns the most that a proxy's process has had resident, in bytes.
func (r *release) peakMemory() uint64 {
	process, err := procfs.NewProc(r.PID())
	must(r.T, err)
	status, err := process.NewStatus()
	must(r.T, err)
	return status.VmHWM
}

func TestThePeakMemoryOfAProcessWithTheDefaultLimit(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it reads /proc")
	}
	program := build(t)
	onBoth(t, func(t *testing.T, s *site) {
		serve := func(t *testing.T, extra string) (*release, *client) {
			c := s.cluster(t, "")
			c.extra = extra
			r := c.serveRelease(program, placement{shards: "0 1", tables: "t: {key: id, algorithm: mod}"})
			first := connect(t, r.dsn)
			first.exec("CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB)", "INSERT INTO t VALUES (0, ''), (1, '')")
			return r, first
		}

		t.Run("an aggregate of large values", func(t *testing.T) {
			const size = 50_000_000
			r, c := serve(t, "")
			c.exec("UPDATE t SET b = REPEAT(id, 50000000)")
			equal(t, c.text("SELECT MAX(b) FROM t") == strings.Repeat("1", size), true)
			if peak := r.peakMemory(); peak > 8*size {
				t.Errorf("the process has taken %d MB for two values of %d MB", peak/1e6, size/1_000_000)
			}
		})

		// The lists pile up in the proxy, since a transaction has the only connections. That spares the servers the work.
		t.Run("a crowd with long lists", func(t *testing.T) {
			r, holder := serve(t, "pool: {max_connections: 1, wait_timeout: 15s}")
			holder.exec("BEGIN", "SELECT * FROM t FOR UPDATE")
			list := "SELECT COUNT(*) FROM t WHERE id IN (" + strings.Repeat("100000,100001,", 460_000) + "0)"
			var crowd sync.WaitGroup
			for range 36 {
				c := connect(t, r.dsn)
				crowd.Go(func() {
					if err := c.try(list); errorNumber(err) != mysql.ER_OUT_OF_RESOURCES && errorNumber(err) != mysql.ER_CON_COUNT_ERROR {
						t.Errorf("got %v; want a refusal", err)
					}
				})
			}
			crowd.Wait()
			holder.expect("2", "SELECT COUNT(*) FROM t")
			if peak := r.peakMemory(); peak > 2*defaultMemoryLimit {
				t.Errorf("the process has taken %d MB, over twice the limit", peak/1e6)
			}
		})
	})
}
