package pgtest

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/cluster"
	"github.com/pgratchet/pgratchet/internal/pgtest/compare"
)

// The variables that choose the major versions of a Pair.
const (
	sourceVariable = "PGRATCHET_TEST_SOURCE"
	targetVariable = "PGRATCHET_TEST_TARGET"
)

// SourceVersion returns the major version that sources should have.
func SourceVersion(t testing.TB) int { return EnvInt(t, sourceVariable, defaultVersion) }

// TargetVersion returns the major version that targets should have.
func TargetVersion(t testing.TB) int { return EnvInt(t, targetVariable, defaultVersion) }

// EnvInt returns the number in an environment variable, or fallback if it is empty.
func EnvInt(t testing.TB, name string, fallback int) int {
	t.Helper()
	if os.Getenv(name) == "" {
		return fallback
	}
	n, err := strconv.Atoi(os.Getenv(name))
	require.NoError(t, err, name)
	return n
}

// A Pair is the two ends of a stream.
type Pair struct{ Source, Target *DB }

// StartPair returns empty databases on two new clusters with the given
// settings, for a test that stops a server or changes it as a whole.
func StartPair(t testing.TB, settings map[string]string) Pair {
	t.Helper()
	return Pair{
		Source: Start(t, Options{Version: SourceVersion(t), Settings: settings}).NewDB(t),
		Target: Start(t, Options{Version: TargetVersion(t), Settings: settings}).NewDB(t),
	}
}

// Shared holds clusters for all the tests of a package, each started on first
// use. The zero value is ready, and TestMain must call Main, or Close.
//
// A test must leave them running. It must not hold a transaction open for long
// either, since creating a slot in any database waits for it.
type Shared struct {
	mu       sync.Mutex
	clusters map[string]*Cluster
}

// Pair returns an empty database on the shared source and one on the shared target.
func (s *Shared) Pair(t testing.TB) Pair {
	t.Helper()
	return Pair{Source: s.Source(t).NewDB(t), Target: s.Target(t).NewDB(t)}
}

// Source returns the cluster of SourceVersion.
func (s *Shared) Source(t testing.TB) *Cluster {
	t.Helper()
	return s.Cluster(t, "source", Options{Version: SourceVersion(t)})
}

// Target returns the cluster of TargetVersion.
func (s *Shared) Target(t testing.TB) *Cluster {
	t.Helper()
	return s.Cluster(t, "target", Options{Version: TargetVersion(t)})
}

// Cluster returns the cluster of that name. Only the first caller's options count.
func (s *Shared) Cluster(t testing.TB, name string, opts Options) *Cluster {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clusters[name] == nil {
		c, err := launch(context.Background(), opts)
		require.NoError(t, err)
		c.shared = true
		if s.clusters == nil {
			s.clusters = map[string]*Cluster{}
		}
		s.clusters[name] = c
	}
	return s.clusters[name]
}

// Main is the body of a TestMain: it runs the tests, and then removes the clusters.
func (s *Shared) Main(m *testing.M) {
	cluster.ForgetUserSettings()
	m.Run()
	if err := s.Close(); err != nil {
		log.Fatal(err)
	}
}

// Close removes the clusters.
func (s *Shared) Close() error {
	var err error
	for _, c := range s.clusters {
		err = errors.Join(err, c.server.Remove())
	}
	return err
}

// Args returns a command line that runs a pgratchet command on the pair.
func (p Pair) Args(command string, flags ...string) []string {
	return append([]string{command, "--source", p.Source.URL, "--target", p.Target.URL}, flags...)
}

// CompareRows returns nil if every table has the same multiset of rows on both sides.
func (p Pair) CompareRows() error {
	return compare.Rows(context.Background(), p.Source.URL, p.Target.URL)
}

// RequireSameRows fails the test unless CompareRows returns nil.
func (p Pair) RequireSameRows(t testing.TB) {
	t.Helper()
	require.NoError(t, p.CompareRows())
}

// AwaitSameRows waits until CompareRows returns nil.
func (p Pair) AwaitSameRows(t testing.TB) {
	t.Helper()
	Eventually(t, p.CompareRows)
}

// RequireSameSequences fails the test unless each sequence would give the same next value on both sides.
func (p Pair) RequireSameSequences(t testing.TB) {
	t.Helper()
	require.NoError(t, compare.Sequences(t.Context(), p.Source.URL, p.Target.URL))
}

// RequireSameSchema fails the test unless both sides dump alike, but for what a stream adds.
func (p Pair) RequireSameSchema(t testing.TB) {
	t.Helper()
	newer := p.Target.Cluster
	if p.Source.Cluster.Version > newer.Version {
		newer = p.Source.Cluster
	}
	source, target := p.Source.schemaOn(t, newer), p.Target.schemaOn(t, newer)
	if p.Source.Cluster.Version != p.Target.Cluster.Version {
		source, target = source.WithoutNotNullNames(), target.WithoutNotNullNames()
	}
	require.NoError(t, compare.Schemas(source, target))
}

// schemaOn returns the schema as c's version prints it, since versions word the same view differently.
func (db *DB) schemaOn(t testing.TB, c *Cluster) compare.Schema {
	t.Helper()
	install, err := cluster.Find(t.Context(), c.Version)
	require.NoError(t, err)
	schema, err := compare.Dump(t.Context(), install.Path("pg_dump"), db.URL)
	require.NoError(t, err)
	if db.Cluster.Version == c.Version {
		return schema
	}
	scratch := c.NewDB(t)
	scratch.Exec(t, schema.SQL())
	return scratch.schemaOn(t, c)
}

// RequireSame fails the test unless schema, rows and sequences are all the same.
func (p Pair) RequireSame(t testing.TB) {
	t.Helper()
	p.RequireSameSchema(t)
	p.RequireSameRows(t)
	p.RequireSameSequences(t)
}

// drop removes a database of a shared cluster with its slots, which would hold back WAL for all.
func (db *DB) drop() error {
	admin := db.Cluster.DB("postgres")
	return poll(func() error {
		err := admin.Try(`SELECT CASE WHEN active THEN pg_terminate_backend(active_pid)::text
			ELSE pg_drop_replication_slot(slot_name)::text END
			FROM pg_replication_slots WHERE database = $1`, db.Name)
		return errors.Join(err, admin.Try(fmt.Sprintf("DROP DATABASE IF EXISTS %s (FORCE)", db.Name)))
	})
}
