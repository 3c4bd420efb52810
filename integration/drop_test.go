package integration

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
)

func TestDropAfterAKillAtEachCommit(t *testing.T) {
	t.Parallel()
	for side, stride := range map[pg.Side]int{pg.Target: 3, pg.Source: 3} {
		t.Run(string(side), func(t *testing.T) {
			t.Parallel()
			source := shared.Source(t).NewDB(t)
			source.Exec(t, booksSQL)
			for n, killed := 1, true; killed; n += stride {
				m := migrationOn(t, pgtest.Pair{Source: source, Target: shared.Target(t).NewDB(t)}, "")
				killed = m.killAt(side, n, "sync", "--until-caught-up")
				m.drop()
				requireClean(t, m.Source, m.Target)
			}
		})
	}
}

func TestDropOfALiveStream(t *testing.T) {
	m := newMigration(t, echoSQL)
	require.Empty(t, m.drop().ID)
	stream := m.follow()
	m.start("drop").Wait(t).Require(t, 2)
	m.refused("stream_active", "drop", "--yes")
	m.refused("stream_active", "drop", "--yes", "--only", "source")
	stream.Kill(t)

	stranger := m
	stranger.from = shared.Source(t).NewDB(t).URL
	stranger.start("drop", "--yes").Wait(t).Require(t, 3)

	for n := 1; m.killAt(pg.Source, n, "drop", "--yes"); n++ {
		m.Source.Exec(t, "UPDATE notes SET n = n")
	}
	m.RequireSame(t)
	requireClean(t, m.Source, m.Target)
}

func TestDropOfAKilledCopy(t *testing.T) {
	m := newMigration(t, largeSQL)
	m.killDuringCopy("copy", 1)
	require.True(t, m.drop().Unfinished)
	requireClean(t, m.Source, m.Target)
}

func TestDropWhenOneSideIsGone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		cutover []string
		swap    bool
	}{
		"streaming": {},
		"finished":  {cutover: []string{}},
		"reversed":  {cutover: []string{"--reverse"}},
		"opposite":  {cutover: []string{"--reverse"}, swap: true},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMigration(t, echoSQL)
			m.sync()
			if c.cutover != nil {
				m.cutover(c.cutover...)
			}
			if c.swap {
				m = m.swapped()
			}
			sourceLeft, targetLeft := m, m
			sourceLeft.to, targetLeft.from = m.Target.Cluster.DB("gone").URL, m.Source.Cluster.DB("gone").URL
			require.NotZero(t, targetLeft.start("drop", "--yes").Wait(t).Code)

			onSource := sourceLeft.drop("--only", "source")
			requireClean(t, m.Source)
			require.NotEmpty(t, traces(t, m.Target))
			onTarget := targetLeft.drop("--only", "target")
			requireClean(t, m.Target)
			require.Equal(t, c.cutover != nil && !c.swap, onSource.FenceLifted)
			require.Equal(t, c.swap, onTarget.FenceLifted)
			m.RequireSameSchema(t)
		})
	}
}

func TestDropKeepsTheWayBack(t *testing.T) {
	m := newMigration(t, echoSQL)
	m.sync()
	m.cutover("--reverse")
	dropped := m.drop()
	require.True(t, dropped.OppositeKept)
	require.False(t, dropped.FenceLifted)
	requireFenced(t, m.Source)

	m.Target.Exec(t, oneWrite)
	m.swapped().sync()
	m.RequireSameRows(t)
	require.True(t, m.swapped().drop().FenceLifted)
	m.RequireSameSchema(t)
	requireClean(t, m.Source, m.Target)
}

func TestDropLeavesOtherTargetsAlone(t *testing.T) {
	m := newMigration(t, booksSQL)
	rehearsal := migrationOn(t, pgtest.Pair{Source: m.Source, Target: shared.Target(t).NewDB(t)}, "")
	m.sync()
	rehearsal.sync()
	id := rehearsal.status().ID
	require.Contains(t, rehearsal.refused("stream_ambiguous", "drop", "--yes", "--only", "source"), id)
	rehearsal.drop("--only", "source", "--name", id)

	m.Source.Exec(t, "UPDATE notes SET n = 4; ALTER TABLE notes ADD extra int")
	m.sync()
	m.RequireSame(t)
}
