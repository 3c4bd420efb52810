package health

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
)

// registry is private, so that one program can run several streams and keep its own metrics apart.
func (s *Server) registry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

type collector struct{ server *Server }

// Describe sends nothing, because the set of metrics varies: one whose value is
// unknown is left out, since a zero would read as good news.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	samples(out).status(c.server.status.get())
	samples(out).activity(c.server.process.snapshot())
}

type samples chan<- prometheus.Metric

func (s samples) activity(a activity) {
	s.gauge("active", "Whether this process drives the stream.", truth(a.Role == roleActive))
	s.gauge("standby", "Whether this process waits to take the stream over.", truth(a.Role == roleStandby))
	s.counter("changes_total", "Row changes that this process made durable on the target.", float64(a.Changes))
	s.counter("batches_total", "Batches of changes that this process committed.", float64(a.Batches))
	s.counter("retries_total", "Passing errors that interrupted the work.", float64(a.Retries))
	s.counter("promotions_total", "Times that the stream followed the source to a new timeline.", float64(a.Promotions))
	s.counter("slot_losses_total", "Times that the slot was found gone or invalid.", float64(a.SlotLosses))
	for _, state := range []string{breakerClosed, "half-open", breakerOpen} {
		s.gauge("breaker_state", "The state of the circuit breaker.", truth(state == a.Breaker), label{"state", state})
	}
	s.gauge("copy_done_bytes", "Bytes copied in the present or last copy.", float64(a.CopyDone))
	s.gauge("copy_total_bytes", "The size of that copy: an estimate until it ends.", float64(a.CopyTotal))
	for side, w := range a.PoolWaits {
		s.counter("pool_waits_total", "Waits for a connection.", float64(w.count), label{"side", side})
		s.counter("pool_wait_seconds_total", "Time spent waiting for a connection.", w.total.Seconds(), label{"side", side})
	}
}

func (s samples) status(status report.Status, err error) {
	const reachable = "Whether a side could be read."
	s.gauge("reachable", reachable, truth(err == nil && status.SourceError == ""), label{"side", "source"})
	s.gauge("reachable", reachable, truth(err == nil && status.TargetError == ""), label{"side", "target"})
	if err != nil {
		return
	}
	if status.LagBytes != nil {
		s.gauge("lag_bytes", "WAL between the target's position and the source's end.", float64(*status.LagBytes))
	}
	if status.LagSeconds != nil {
		s.gauge("lag_seconds", "How long the target has lacked a commit of the source's.", *status.LagSeconds)
	}
	if slot := status.Slot; slot != nil {
		s.gauge("slot_lost", "Whether the slot is gone or invalid.", truth(slotLost(status)))
		s.gauge("wal_retained_bytes", "WAL that the slot holds on the source.", float64(slot.RetainedBytes))
		if slot.MaxSlotWALKeepSize >= 0 {
			s.gauge("wal_limit_bytes", "The source's max_slot_wal_keep_size.", float64(slot.MaxSlotWALKeepSize))
		}
		if slot.SafeWALSize != nil {
			s.gauge("wal_safe_bytes", "WAL that the source may yet write before the slot is lost.", float64(*slot.SafeWALSize))
		}
	}
	if status.TargetError != "" {
		return
	}
	for _, phase := range []position.Phase{
		report.PhaseAbsent, position.Preparing, position.Copying, position.Streaming, position.CuttingOver, position.Finished,
	} {
		s.gauge("phase", "The phase of the stream.", truth(string(phase) == status.Phase), label{"phase", string(phase)})
	}
	s.gauge("running", "Whether any process drives the stream.", truth(status.Running))
	s.gauge("schema_differences", "Schema differences that do not affect rows.", float64(len(status.Drift)))
	counts := map[position.TableState]int{position.TableReady: 0, position.TableCopying: 0, position.TableRebuilding: 0}
	for _, table := range status.Tables {
		counts[position.TableState(table.State)]++
	}
	for state, n := range counts {
		s.gauge("tables", "Tables in the stream, by state.", float64(n), label{"state", string(state)})
	}
}

type label struct{ name, value string }

func (s samples) gauge(name, help string, value float64, labels ...label) {
	s.send(prometheus.GaugeValue, name, help, value, labels)
}

func (s samples) counter(name, help string, value float64, labels ...label) {
	s.send(prometheus.CounterValue, name, help, value, labels)
}

func (s samples) send(kind prometheus.ValueType, name, help string, value float64, labels []label) {
	set := prometheus.Labels{}
	for _, l := range labels {
		set[l.name] = l.value
	}
	desc := prometheus.NewDesc("pgratchet_"+name, help, nil, set)
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s <- metric
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
