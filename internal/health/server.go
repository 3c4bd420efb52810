// Package health tells operators and their tools how a stream is doing: as a
// verdict in words, and over HTTP as probes, metrics, JSON and a page.
//
// It learns from two places. Events say what this process is doing, at no cost.
// Status says what the databases hold, whichever process drives the stream; it
// costs queries, so all requests share one recent reading. Nothing served
// changes anything.
package health

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	stdlog "log"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/rs/zerolog"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/report"
)

const (
	statusMaxAge  = time.Second
	statusTimeout = 4 * time.Second
	clientTimeout = 30 * time.Second
	retryAfter    = "5" // seconds

	// Table names and error messages reach the page, so it may run nothing but its own script.
	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

//go:embed page
var page embed.FS

// A Server serves the health of one stream.
type Server struct {
	http    *http.Server
	addr    net.Addr
	log     zerolog.Logger
	status  *statusCache
	process *process
	cancel  context.CancelFunc // ends a reading of the status
	serving sync.WaitGroup
}

// Listen serves on addr until Close. It calls status at most about once a
// second, never twice at once, and only when asked.
func Listen(addr string, status func(context.Context) (report.Status, error), log zerolog.Logger) (*Server, error) {
	if _, _, err := net.SplitHostPort(addr); err != nil {
		return nil, fault.Usage("--listen", "give a host and a port, such as 127.0.0.1:9187, or :9187 for every interface")
	}
	ctx, cancel := context.WithCancel(context.Background())
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		cancel()
		if errors.Is(err, syscall.EADDRINUSE) { // its holder may be a predecessor on its way out
			return nil, fmt.Errorf("serve health: %w", err)
		}
		return nil, fault.Usage("--listen", "%v", err)
	}

	s := &Server{addr: listener.Addr(), log: log, process: newProcess(), cancel: cancel}
	s.status = &statusCache{read: func() (report.Status, error) {
		ctx, cancel := context.WithTimeout(ctx, statusTimeout)
		defer cancel()
		return status(ctx)
	}}
	s.http = &http.Server{
		Handler:     s.routes(),
		ReadTimeout: clientTimeout, WriteTimeout: clientTimeout, IdleTimeout: 4 * clientTimeout,
		ErrorLog: stdlog.New(log, "", 0),
	}
	s.serving.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error().Err(err).Msg("stopped serving health")
		}
	})
	log.Info().Stringer("address", s.addr).Msg("serving health, metrics and the status page")
	return s, nil
}

// Addr is the address in use, with the port that the system chose for port 0.
func (s *Server) Addr() net.Addr { return s.addr }

// Observe takes note of an event. It does not block.
func (s *Server) Observe(event report.Event) { s.process.observe(event) }

// Close stops serving. Once it returns, status is not called again.
func (s *Server) Close() {
	s.cancel()
	if err := s.http.Close(); err != nil {
		s.log.Warn().Err(err).Msg("could not close the health listener")
	}
	s.status.close()
	s.serving.Wait()
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeText(w, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", s.serveReady)
	mux.HandleFunc("GET /status", s.serveStatus)
	mux.HandleFunc("GET /page.json", s.serveOverview)
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.registry(), promhttp.HandlerOpts{}))
	for pattern, file := range map[string]string{"/{$}": "page.html", "/page.css": "page.css", "/page.js": "page.js"} {
		mux.HandleFunc("GET "+pattern, func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, page, "page/"+file) })
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func (s *Server) serveReady(w http.ResponseWriter, _ *http.Request) {
	// The process is asked first: during an outage it answers at once, and the databases do not.
	reason := s.process.snapshot().unready()
	if reason == "" {
		reason = unreachable(s.status.get())
	}
	if reason != "" {
		writeText(w, http.StatusServiceUnavailable, reason)
		return
	}
	writeText(w, http.StatusOK, "ready")
}

// unreachable says which side could not be read, or is empty if both could.
func unreachable(status report.Status, err error) string {
	switch {
	case err != nil:
		return "the status cannot be read: " + err.Error()
	case status.SourceError != "":
		return "the source cannot be reached: " + status.SourceError
	case status.TargetError != "":
		return "the target cannot be reached: " + status.TargetError
	}
	return ""
}

func (s *Server) serveStatus(w http.ResponseWriter, _ *http.Request) {
	status, err := s.status.get()
	if err != nil {
		writeJSON(w, http.StatusServiceUnavailable, map[string]map[string]string{"error": {"code": "failed", "cause": err.Error(), "fix": ""}})
		return
	}
	writeJSON(w, http.StatusOK, status)
}

// An overview is all that the page shows. Its form is private to the page.
type overview struct {
	Verdict Verdict        `json:"verdict"`
	Process activity       `json:"process"`
	Status  *report.Status `json:"status"`
}

func (s *Server) serveOverview(w http.ResponseWriter, _ *http.Request) {
	status, err := s.status.get()
	o := overview{Process: s.process.snapshot()}
	if err != nil {
		o.Verdict = Verdict{Failing, "Neither database can be read: " + err.Error(), reachAdvice}
	} else {
		o.Verdict, o.Status = Judge(status), &status
		if o.Process.Retry != "" && o.Verdict.Level == Healthy {
			o.Verdict = Verdict{Attention, "This process is retrying: " + o.Process.Retry, "It goes on by itself. If this lasts, read its log."}
		}
	}
	writeJSON(w, http.StatusOK, o)
}

// A failed write means that the client has gone, and there is nobody to tell.

func writeText(w http.ResponseWriter, code int, text string) {
	writeHeader(w, code, "text/plain; charset=utf-8")
	_, _ = fmt.Fprintln(w, text)
}

func writeJSON[T any](w http.ResponseWriter, code int, value T) {
	writeHeader(w, code, "application/json")
	_ = json.NewEncoder(w).Encode(value)
}

func writeHeader(w http.ResponseWriter, code int, contentType string) {
	w.Header().Set("Content-Type", contentType)
	if code == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", retryAfter)
	}
	w.WriteHeader(code)
}
