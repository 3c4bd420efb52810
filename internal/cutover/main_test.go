package cutover_test

import (
	"testing"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

var shared pgtest.Shared

func TestMain(m *testing.M) { shared.Main(m) }
