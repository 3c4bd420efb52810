//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// A sample is one contender's result in one round.
type sample struct {
	contender string
	elapsed   time.Duration
	note      string
	// sourceCPU and targetCPU are those of a whole server.
	sourceCPU, targetCPU time.Duration
	// process is pgratchet's own, and nil for the others.
	process *os.ProcessState
}

// clock measures fn, which returns the process that it ran, if there is one to report.
func (l *lab) clock(fn func() (*os.ProcessState, error)) (sample, error) {
	source, target, err := l.cpu()
	if err != nil {
		return sample{}, err
	}
	// A child's peak RSS starts at its parent's, which the proxies' buffers inflate.
	debug.FreeOSMemory()
	if err := os.WriteFile("/proc/self/clear_refs", []byte("5"), 0); err != nil {
		return sample{}, err
	}
	began := time.Now()
	process, err := fn()
	s := sample{elapsed: time.Since(began), process: process}
	sourceAfter, targetAfter, cpuErr := l.cpu()
	s.sourceCPU, s.targetCPU = sourceAfter-source, targetAfter-target
	return s, errors.Join(err, cpuErr)
}

// cpu returns the time used so far by each postmaster and its children, ended ones included.
func (l *lab) cpu() (source, target time.Duration, err error) {
	const tick = 10 * time.Millisecond // USER_HZ
	processes, err := procfs.AllProcs()
	family := map[int]time.Duration{}
	for _, p := range processes {
		if stat, err := p.Stat(); err == nil { // else it has just ended
			used := time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * tick
			family[stat.PID] += used
			family[stat.PPID] += used
		}
	}
	return family[l.source.server.PID()], family[l.target.PID()], err
}

const tableHeader = `| Workload | Run | Median | Range | Over pgratchet | Peak RSS | CPU s: pgratchet | source | target |
|---|---|--:|--:|--:|--:|--:|--:|--:|
`

// tableRows gives each contender a row. CPU is that of its median round, and RSS the highest of any.
func tableRows(workload string, samples []sample) string {
	var order []string
	rounds := map[string][]sample{}
	for _, s := range samples {
		if rounds[s.contender] == nil {
			order = append(order, s.contender)
		}
		rounds[s.contender] = append(rounds[s.contender], s)
	}
	for _, r := range rounds {
		slices.SortFunc(r, func(a, b sample) int { return cmp.Compare(a.elapsed, b.elapsed) })
	}
	ours := rounds[ratchet{}.name()]
	var b strings.Builder
	for _, name := range order {
		r := rounds[name]
		median := r[len(r)/2]
		var ratio, rss, cpu string
		if median.process != nil {
			rss = fmt.Sprintf("%d MB", peakKilobytes(r)>>10)
			cpu = fmt.Sprintf("%.1f", (median.process.UserTime() + median.process.SystemTime()).Seconds())
		} else if ours != nil {
			ratio = fmt.Sprintf("**%.2f**", median.elapsed.Seconds()/ours[len(ours)/2].elapsed.Seconds())
		}
		if median.note != "" {
			name += " (" + median.note + ")"
		}
		fmt.Fprintf(&b, "| %s | %s | %s | %s to %s | %s | %s | %s | %.1f | %.1f |\n", workload, name,
			formatTime(median.elapsed), formatTime(r[0].elapsed), formatTime(r[len(r)-1].elapsed),
			ratio, rss, cpu, median.sourceCPU.Seconds(), median.targetCPU.Seconds())
	}
	return b.String()
}

func peakKilobytes(samples []sample) (peak int64) {
	for _, s := range samples {
		peak = max(peak, s.process.SysUsage().(*syscall.Rusage).Maxrss)
	}
	return peak
}

func formatTime(d time.Duration) string {
	if d < 100*time.Millisecond {
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	}
	return fmt.Sprintf("%.2f s", d.Seconds())
}
