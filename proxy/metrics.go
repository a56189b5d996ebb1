package proxy

import (
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	dto "github.com/prometheus/client_model/go"

	"shardgate/internal/shapes"
	"shardgate/internal/status"
	"shardgate/internal/wire"
)

type metrics struct {
	registry *prometheus.Registry

	failedLogins, slow       prometheus.Counter
	mergedRows, gatheredRows prometheus.Counter
	planHits, planMisses     prometheus.Counter
	durations                [shapes.Kinds]prometheus.Observer
	errors, reloads          *prometheus.CounterVec
	reloaded                 prometheus.Gauge
	failed                   atomic.Uint64 // statements
	panics                   atomic.Uint64 // that ended a connection
	hits                     [limits]atomic.Uint64
}

// A limit is one that this package enforces.
type limit uint8

const (
	connectionLimit limit = iota
	userConnectionLimit
	loginLimit
	idleTransactionLimit
	preparedLimit
	limits // is their number
)

func newMetrics(s *Server) *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	ours := prometheus.WrapRegistererWithPrefix("shardgate_", m.registry)
	with := promauto.With(ours)
	m.failedLogins = with.NewCounter(prometheus.CounterOpts{Name: "login_failures_total", Help: "Logins that were refused."})
	m.slow = with.NewCounter(prometheus.CounterOpts{Name: "slow_statements_total", Help: "Statements that took longer than log.slow_threshold."})
	m.mergedRows = with.NewCounter(prometheus.CounterOpts{Name: "merged_rows_total", Help: "Rows that shards sent for reads over several shards."})
	m.gatheredRows = with.NewCounter(prometheus.CounterOpts{Name: "gathered_rows_total", Help: "Rows that were copied from shards into temporary tables."})
	lookups := with.NewCounterVec(prometheus.CounterOpts{Name: "plan_cache_lookups_total", Help: "Lookups in the plan cache."}, []string{"result"})
	m.planHits, m.planMisses = lookups.WithLabelValues("hit"), lookups.WithLabelValues("miss")
	durations := with.NewHistogramVec(prometheus.HistogramOpts{
		Name: "statement_duration_seconds", Help: "Time to run a statement, by its kind of plan.", Buckets: prometheus.ExponentialBuckets(0.0001, 2.5, 15),
	}, []string{"plan"})
	for kind := range shapes.Kinds {
		m.durations[kind] = durations.WithLabelValues(kind.String())
	}
	m.errors = with.NewCounterVec(prometheus.CounterOpts{Name: "statement_errors_total", Help: "Statements that failed, by cause."}, []string{"cause"})
	for _, cause := range []string{"refused", "limit", "unavailable", "sql"} {
		m.errors.WithLabelValues(cause)
	}
	m.reloads = with.NewCounterVec(prometheus.CounterOpts{Name: "config_reloads_total", Help: "Attempts to reload the configuration."}, []string{"result"})
	m.reloads.WithLabelValues("ok")
	m.reloads.WithLabelValues("failed")
	m.reloaded = with.NewGauge(prometheus.GaugeOpts{Name: "config_last_reload_successful",
		Help: "0 if the last attempt to reload the configuration has failed."})
	m.reloaded.Set(1)
	ours.MustRegister(exporter{s})
	return m
}

// hit counts the error of a limit, and returns it.
func (m *metrics) hit(l limit, err error) error {
	m.hits[l].Add(1)
	return err
}

func (m *metrics) noteReload(err error) {
	result, succeeded := "ok", 1.0
	if err != nil {
		result, succeeded = "failed", 0
	}
	m.reloads.WithLabelValues(result).Inc()
	m.reloaded.Set(succeeded)
}

func causeOf(err error) string {
	switch wire.Code(err) {
	case mysql.ER_NOT_SUPPORTED_YET:
		return "refused"
	case mysql.ER_CON_COUNT_ERROR, mysql.ER_TOO_BIG_SELECT, mysql.ER_OUT_OF_SORTMEMORY, mysql.ER_OUT_OF_RESOURCES,
		mysql.ER_MAX_PREPARED_STMT_COUNT_REACHED, wire.CodeQueryTimeout:
		return "limit"
	case mysql.ER_CONNECT_TO_FOREIGN_DATA_SOURCE, mysql.ER_QUERY_ON_FOREIGN_DATA_SOURCE, mysql.ER_OPTION_PREVENTS_STATEMENT,
		mysql.ER_XA_RBROLLBACK, mysql.ER_ERROR_DURING_COMMIT:
		return "unavailable"
	}
	return "sql"
}

// totals sums up the statements so far.
func (m *metrics) totals() (t status.Totals) {
	for _, observer := range m.durations {
		var sample dto.Metric
		_ = observer.(prometheus.Metric).Write(&sample) // a histogram's cannot fail
		t.Statements, t.Seconds = t.Statements+float64(sample.GetHistogram().GetSampleCount()), t.Seconds+sample.GetHistogram().GetSampleSum()
	}
	t.Errors = float64(m.failed.Load())
	return t
}
