package integration

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTablesAreCreatedSideBySide(t *testing.T) {
	m := newMigration(t, booksSQL)
	m.sync()
	first := m.Source.Connect(t)
	_, err := first.Exec(t.Context(), "BEGIN; CREATE TABLE early (id int PRIMARY KEY)")
	require.NoError(t, err)
	m.Source.Exec(t, `SET statement_timeout = '20s'; CREATE TABLE late (n int); INSERT INTO late VALUES (1), (2);
		UPDATE late SET n = 3 WHERE n = 2; ALTER TABLE late ADD note text; CREATE TABLE gone (n int)`)
	sync := m.start("sync", "--until-caught-up")
	m.Target.Await(t, "SELECT to_regclass('late') IS NOT NULL")
	m.Source.Exec(t, "DROP TABLE gone")
	_, err = first.Exec(t.Context(), "COMMIT")
	require.NoError(t, err)
	sync.Wait(t).Require(t, 0)
	requireTrue(t, m.Target, "sum(n) = 4 FROM late")

	m.Source.Exec(t, "UPDATE late SET n = n + 1")
	require.Zero(t, m.copied("sync", "--until-caught-up").TablesCopied)
	m.RequireSame(t)
}

func TestACopyGivesWayToAMigration(t *testing.T) {
	m := newMigration(t, slowSQL)
	m.sync()
	resync := m.start("resync", "--table", "slow", "--rate-limit", "10kB")
	m.Target.Await(t, copyingSlow)
	m.Source.Exec(t, "SET lock_timeout = '20s'; ALTER TABLE slow ADD n int; DELETE FROM slow WHERE id > 5")
	resync.Wait(t).Require(t, 0)
	m.sync()
	m.RequireSame(t)
}

func TestTamperingIsNoticedAmidSchemaChanges(t *testing.T) {
	r := sharedRig(t)
	r.catchUp()
	r.Source.Exec(t, "ALTER PUBLICATION "+r.slot()+" DROP TABLE journal")
	r.Source.Exec(t, "INSERT INTO journal VALUES ('missed')")
	r.Source.Exec(t, "ALTER PUBLICATION "+r.slot()+" ADD TABLE journal")

	holder := r.Target.Connect(t)
	_, err := holder.Exec(t.Context(), "BEGIN; SELECT FROM counter FOR UPDATE")
	require.NoError(t, err)
	r.write()
	sync := r.start("sync", "--until-caught-up")
	r.awaitWriter("wait_event_type = 'Lock'")
	r.Source.Exec(t, "COMMENT ON TABLE counter IS 'after the look began'")
	require.NoError(t, holder.Close(t.Context()))
	sync.Wait(t).Require(t, 0)
	r.RequireSameRows(t)
}

func TestDropSaysThatATableWasBeingCopied(t *testing.T) {
	m := newMigration(t, slowSQL)
	m.sync()
	resync := m.start("resync", "--table", "slow", "--rate-limit", "10kB")
	m.Target.Await(t, copyingSlow)
	resync.Kill(t)
	require.True(t, m.drop().Unfinished)
}
