// Package status serves the page that shows an operator what the proxy is doing.
//
// The page only reads, has no script, loads nothing else, and shows no value of any statement.
package status

import (
	"context"
	_ "embed"
	"html/template"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/guard"
	"shardgate/internal/reshard"
	"shardgate/internal/shapes"
	"shardgate/readsplit"
	"shardgate/xa"
)

const (
	surveyTimeout = 2 * time.Second
	shownShapes   = 12
	shownReports  = 50
)

//go:embed page.html
var source string

var page = template.Must(template.New("page").Funcs(template.FuncMap{"brief": brief}).Parse(source))

// Page is the status page of one proxy. Run must be running for its plots to fill.
type Page struct {
	Fleet       *backend.Fleet
	Splitter    *readsplit.Splitter
	Catalog     *catalog.Catalog
	Coordinator *xa.Coordinator
	Resharder   *reshard.Resharder
	Shapes      *shapes.Table
	Clients     *atomic.Int64
	Totals      func() Totals

	history history

	mu     sync.Mutex
	survey survey
}

// A survey is what takes queries to find out. It is kept for a while, so that visitors cannot load the servers.
type survey struct {
	Tables     []balance
	Unresolved []xa.Report
	Unshown    int
	Unasked    []error
	Moves      []reshard.Status
	taken      time.Time
}

type backendRow struct {
	*backend.Backend
	readsplit.Status
	Pool backend.Stats
}

func (p *Page) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	costliest := p.Shapes.Costliest()
	view := struct {
		survey
		Now      string
		Clients  int64
		Troubles int
		Torn     int
		Plots    []plot
		Backends []backendRow
		Shapes   []shapes.Cost
	}{
		survey: p.look(), Now: time.Now().UTC().Format(time.DateTime), Clients: p.Clients.Load(), Torn: p.Coordinator.TornCount(),
		Plots: p.history.plots(), Shapes: costliest[:min(len(costliest), shownShapes)],
	}
	for _, shard := range p.Fleet.Shards() {
		for _, b := range shard.Backends() {
			row := backendRow{b, p.Splitter.Status(b), b.Server.Stats()}
			view.Backends = append(view.Backends, row)
			if row.Fault != nil || row.Note != "" {
				view.Troubles++
			}
		}
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:")
	_ = page.Execute(w, view) // a reader that has gone needs no answer
}

func (p *Page) look() survey {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.survey.taken) < sampleInterval {
		return p.survey
	}
	ctx, cancel := context.WithTimeout(context.Background(), surveyTimeout)
	defer cancel()
	var s survey
	var work guard.Group
	work.Go(func() { s.Tables = balances(ctx, p.Catalog.Current()) })
	work.Go(func() { s.Unresolved, s.Unasked = p.Coordinator.Unresolved(ctx) })
	work.Go(func() {
		for _, d := range p.Catalog.Current().Databases {
			moves, _ := p.Resharder.Statuses(ctx, []string{d.Name}) // the backends show what is down
			s.Moves = append(s.Moves, moves...)
		}
	})
	work.Wait()
	s.Unresolved = slices.DeleteFunc(s.Unresolved, func(r xa.Report) bool { return r.Age == 0 }) // a commit under way
	s.Unshown = max(0, len(s.Unresolved)-shownReports)
	s.Unresolved = s.Unresolved[:len(s.Unresolved)-s.Unshown]
	s.taken = time.Now()
	p.survey = s
	return s
}

// brief writes a time with three digits or so.
func brief(d time.Duration) string {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}
