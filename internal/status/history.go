package status

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"
)

const (
	sampleInterval = 2 * time.Second
	samples        = 150 // five minutes
	plotHeight     = 40
)

// Totals sums up the statements since the proxy started.
type Totals struct{ Statements, Seconds, Errors float64 }

// A history holds what each of the last intervals has added to the totals.
type history struct {
	mu    sync.Mutex
	steps []Totals
}

// Run samples the totals until ctx ends.
func (p *Page) Run(ctx context.Context) {
	for last, ticks, h := p.Totals(), time.Tick(sampleInterval), &p.history; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		now := p.Totals()
		h.mu.Lock()
		h.steps = append(h.steps[max(0, len(h.steps)+1-samples):],
			Totals{now.Statements - last.Statements, now.Seconds - last.Seconds, now.Errors - last.Errors})
		h.mu.Unlock()
		last = now
	}
}

type plot struct {
	Title, Latest, Peak, Span string
	Points                    string // of a line in a box of samples by plotHeight
}

func (h *history) plots() []plot {
	h.mu.Lock()
	defer h.mu.Unlock()
	rate := func(n float64) string { return fmt.Sprintf("%.0f", math.Ceil(n/sampleInterval.Seconds())) }
	return []plot{
		h.plot("Statements per second", func(t Totals) float64 { return t.Statements }, rate),
		h.plot("Mean latency", func(t Totals) float64 { return t.Seconds / max(t.Statements, 1) },
			func(seconds float64) string { return brief(time.Duration(seconds * float64(time.Second))) }),
		h.plot("Errors per second", func(t Totals) float64 { return t.Errors }, rate),
	}
}

func (h *history) plot(title string, value func(Totals) float64, format func(float64) string) plot {
	var latest, peak float64
	for _, step := range h.steps {
		latest = value(step)
		peak = max(peak, latest)
	}
	var points strings.Builder
	for i, step := range h.steps {
		fmt.Fprintf(&points, "%.1f,%.1f ", float64(samples*i)/float64(max(1, len(h.steps)-1)), plotHeight-1-(plotHeight-2)*value(step)/cmp.Or(peak, 1))
	}
	return plot{title, format(latest), format(peak), (time.Duration(len(h.steps)) * sampleInterval).String(), points.String()}
}
