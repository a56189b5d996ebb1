package proxy

import (
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"shardgate/conf"
	"shardgate/internal/schema"
)

func (s *Server) routes() http.Handler {
	ok := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") } // a reader that has gone needs no answer
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", s.underOwnName(promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{})))
	mux.Handle("GET /{$}", s.underOwnName(s.page))
	mux.HandleFunc("GET /healthz", ok)
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		switch {
		case s.draining.Load():
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
		case slices.ContainsFunc(s.catalog.Current().Databases, func(d *schema.Database) bool { return d.Unavailable == nil }):
			ok(w, r)
		default:
			http.Error(w, "no database is available", http.StatusServiceUnavailable)
		}
	})
	return mux
}

// underOwnName answers only requests for a name of the proxy's own. The port has no login, so a web page
// whose owner points its name at this address could otherwise read it through any operator's browser.
func (s *Server) underOwnName(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if host := strings.ToLower((&url.URL{Host: r.Host}).Hostname()); !isOwnName(host, s.config.Load()) {
			http.Error(w, "shardgate does not answer under this host name; add it to http_hosts in the configuration", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// isOwnName allows addresses, and names without a dot, such as localhost: nobody outside can give those out.
func isOwnName(host string, config *conf.Config) bool {
	listensOn, _, _ := net.SplitHostPort(config.HTTP) // conf has checked it
	return net.ParseIP(host) != nil || !strings.Contains(host, ".") || strings.EqualFold(host, listensOn) || slices.Contains(config.HTTPHosts, host)
}
