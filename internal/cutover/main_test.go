package cutover_test

import (
	"log"
	"testing"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

var shared pgtest.Shared

func TestMain(m *testing.M) {
	m.Run()
	if err := shared.Close(); err != nil {
		log.Fatal(err)
	}
}
