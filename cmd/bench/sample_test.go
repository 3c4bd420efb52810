//go:build linux

package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestRatioIsOfMedians(t *testing.T) {
	var samples []sample
	for _, round := range [][2]int{{9, 6}, {1, 5}, {2, 50}} {
		samples = append(samples,
			sample{contender: "pgratchet", elapsed: time.Duration(round[0]) * time.Second},
			sample{contender: "subscription", elapsed: time.Duration(round[1]) * time.Second})
	}
	require.Contains(t, tableRows("w", samples), "| w | subscription | 6.00 s | 5.00 s to 50.00 s | **3.00** |")
}

func TestEveryWorkloadHasAScriptThatScales(t *testing.T) {
	for _, w := range workloads() {
		setup, backlog, err := w.sql(0.5)
		require.NoError(t, err, w.name)
		require.NotRegexp(t, scaledNumber, setup+backlog, w.name)
	}
	_, backlog, _ := workload{script: "oltp"}.sql(0.5)
	require.Contains(t, backlog, "1..100000 LOOP")
}
