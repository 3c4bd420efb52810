package identity

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/fault"
)

func TestProve(t *testing.T) {
	on := func(timeline uint32, history ...Fork) Pin {
		return Pin{SystemID: "7", DatabaseOID: 5, Database: "shop", Timeline: timeline, History: history}
	}
	first := Fork{1, 10}
	// The target took data up to 100 and was idle up to 200.
	claim := Claim{Pin: on(2, first), Data: 100, LSN: 200}
	promotedAt := func(at, confirmed LSN) func(*Server) {
		return func(s *Server) { s.Pin, s.Slot.Confirmed = on(3, first, Fork{2, at}), confirmed }
	}
	for _, c := range []struct {
		name    string
		change  func(*Server)
		resume  LSN
		refusal fault.Code
	}{
		{"nothing changed", func(*Server) {}, 200, ""},
		{"database renamed", func(s *Server) { s.Pin.Database = "store" }, 200, ""},
		{"slot behind", func(s *Server) { s.Slot.Confirmed = 50 }, 200, ""},
		{"WAL ends at the position", func(s *Server) { s.Flushed = 200 }, 200, ""},
		{"promoted past the position", promotedAt(250, 200), 200, ""},
		{"promoted while idle", promotedAt(150, 150), 150, ""},
		{"promoted at the last commit", promotedAt(100, 90), 100, ""},
		{"promoted twice", func(s *Server) { s.Pin = on(5, first, Fork{2, 220}, Fork{4, 260}) }, 200, ""},

		{"another cluster", func(s *Server) { s.Pin.SystemID = "8" }, 0, IdentityChanged},
		{"database made anew", func(s *Server) { s.Pin.DatabaseOID = 6 }, 0, IdentityChanged},
		{"former primary", func(s *Server) { s.Pin = on(1) }, 0, TimelineChanged},
		{"sibling timeline", func(s *Server) { s.Pin = on(3, first) }, 0, TimelineChanged},
		{"same number, another promotion", func(s *Server) { s.Pin = on(2, Fork{1, 11}) }, 0, TimelineChanged},
		{"child of another promotion", func(s *Server) { s.Pin = on(3, Fork{1, 11}, Fork{2, 250}) }, 0, TimelineChanged},
		{"child of a sibling", func(s *Server) { s.Pin = on(4, first, Fork{3, 250}) }, 0, TimelineChanged},
		{"history file missing", func(s *Server) { s.Pin = on(3) }, 0, TimelineChanged},
		{"promoted before the last commit", promotedAt(99, 90), 0, HistoryForked},
		{"WAL ends before the position", func(s *Server) { s.Flushed = 199 }, 0, SourceRestored},
		{"no slot", func(s *Server) { s.Slot = Slot{} }, 0, SlotMissing},
		{"slot invalidated", func(s *Server) { s.Slot.Invalid = "wal_removed" }, 0, SlotLost},
		{"slot past the position", func(s *Server) { s.Slot.Confirmed = 201 }, 0, SlotAhead},
		{"slot past the fork", promotedAt(150, 151), 0, SlotAhead},
	} {
		t.Run(c.name, func(t *testing.T) {
			server := Server{Pin: claim.Pin, Flushed: 300, Slot: Slot{Exists: true, Confirmed: 200}}
			c.change(&server)
			resume, err := Prove(claim, server)
			if c.refusal != "" {
				require.True(t, fault.Is(err, c.refusal), "got %v", err)
				return
			}
			require.NoError(t, err)
			require.Equal(t, c.resume, resume)
		})
	}
}

func TestParseHistory(t *testing.T) {
	history, err := ParseHistory("1\t0/3000060\tno recovery target specified\n\n# a note\n3\t1A/0\tat restore point \"x\"")
	require.NoError(t, err)
	require.Equal(t, []Fork{{1, 0x3000060}, {3, 0x1A << 32}}, history)

	for _, file := range []string{"1", "one\t0/1", "1\t01", "4294967296\t0/1"} {
		_, err := ParseHistory(file)
		require.Error(t, err, file)
	}
}

func TestParseLSN(t *testing.T) {
	for text, want := range map[string]LSN{"0/0": 0, "16/B374D848": 0x16B374D848, "FFFFFFFF/FFFFFFFF": EndOfTime} {
		lsn, err := ParseLSN(text)
		require.NoError(t, err)
		require.Equal(t, want, lsn)
		require.Equal(t, text, lsn.String())
	}
	for _, text := range []string{"", "16", "16/", "/1", "1/2/3", "-1/0", "0/100000000", "0x1/0"} {
		_, err := ParseLSN(text)
		require.Error(t, err, text)
	}
}
